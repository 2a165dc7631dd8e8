//! Each file's result. The destination's agent keeps them in its own directory, one file for each pair and attempt.

use std::{
    fs::{self, File},
    io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use spanlease_model::{
    Page,
    files::{FileKind, FilePath, FileResult, Outcome},
    problem::{Code, Failure},
};
use uuid::Uuid;

use super::{Attempt, Progress, digest::Hash};
use crate::{
    spool::{in_scratch, read_frame, write_frame},
    storage::{Entry, Stamp, TreePath, Turn, failure},
};

pub(super) const HEADER: &[u8] = b"spanlease report 1\n";
const KEPT_FOR: Duration = Duration::from_secs(30 * 86_400);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Row {
    pub(super) path: TreePath,
    pub(super) kind: FileKind,
    pub(super) outcome: Outcome,
    pub(super) size: u64,
    pub(super) modified: Stamp,
    pub(super) hash: Option<Hash>,
    pub(super) reason: Option<String>,
}

impl Row {
    pub(super) fn new(entry: &Entry, outcome: Outcome) -> Self {
        let (path, kind, modified) = (entry.path.clone(), entry.file_kind(), entry.attributes.modified);
        Self { path, kind, outcome, size: entry.size(), modified, hash: None, reason: None }
    }

    pub(super) fn because(self, outcome: Outcome, reason: impl ToString) -> Self {
        Self { outcome, hash: None, reason: Some(reason.to_string().chars().take(1024).collect()), ..self }
    }

    pub(super) fn failed(entry: &Entry, reason: impl ToString) -> Self {
        Self::new(entry, Outcome::Failed).because(Outcome::Failed, reason)
    }
}

pub(super) struct Results {
    progress: Arc<Progress>,
    file: Mutex<(BufWriter<File>, Vec<u8>)>,
}

pub(super) fn directory(state: &Path) -> PathBuf {
    state.join("reports")
}

/// A transfer's reports on this agent, oldest first.
fn reports_of(state: &Path, task: Uuid) -> Vec<(Turn, PathBuf)> {
    let own = |entry: fs::DirEntry| {
        Some((Turn::parse(entry.file_name().to_str()?.strip_prefix(&format!("{task}."))?.as_bytes())?, entry.path()))
    };
    let mut reports: Vec<_> = fs::read_dir(directory(state)).into_iter().flatten().flatten().filter_map(own).collect();
    reports.sort();
    reports
}

fn open(path: &Path) -> io::Result<BufReader<File>> {
    let (mut input, mut header) = (BufReader::new(File::open(path)?), [0; HEADER.len()]);
    input.read_exact(&mut header)?;
    if header == HEADER { Ok(input) } else { Err(io::Error::other("it is not in a format that this release reads")) }
}

impl Attempt {
    pub(super) fn start_results(&self) -> io::Result<Results> {
        let directory = directory(&self.agent.config.dir);
        for entry in fs::read_dir(&directory).into_iter().flatten().flatten() {
            if entry
                .metadata()
                .and_then(|it| it.modified())
                .is_ok_and(|at| at.elapsed().is_ok_and(|age| age > KEPT_FOR))
            {
                let _ = fs::remove_file(entry.path());
            }
        }
        let create = || {
            fs::create_dir_all(&directory)?;
            let mut file = File::create_new(directory.join(format!("{}.{}", self.task, self.turn())))?;
            file.write_all(HEADER).map(|()| BufWriter::with_capacity(64 << 10, file))
        };
        let file = create().map_err(|error| match error.kind() {
            // The broker has yet to notice the restart. The attempt's names in the staging are used already.
            io::ErrorKind::AlreadyExists => io::Error::other("the agent was restarted"),
            _ => in_scratch(error),
        })?;
        Ok(Results { progress: self.progress.clone(), file: Mutex::new((file, Vec::new())) })
    }

    /// What earlier attempts on this agent have recorded. A crash may have cut one short.
    pub(super) fn earlier_rows(&self) -> impl Iterator<Item = Row> {
        let earlier = self.earlier_reports().filter_map(|path| open(&path).ok());
        earlier.flat_map(|mut input| std::iter::from_fn(move || read_frame(&mut input, &mut Vec::new()).ok()?))
    }

    pub(super) fn forget_earlier_results(&self) {
        self.earlier_reports().for_each(|path| drop(fs::remove_file(path)));
    }

    fn earlier_reports(&self) -> impl Iterator<Item = PathBuf> {
        let reports = if self.number > 1 { reports_of(&self.agent.config.dir, self.task) } else { Vec::new() };
        reports.into_iter().filter(|(turn, _)| turn.attempt < self.number).map(|(_, path)| path)
    }
}

impl Results {
    /// For something that has been counted as found.
    pub(super) fn record(&self, row: &Row) -> io::Result<()> {
        self.progress.count(|tally| match row.outcome {
            Outcome::Copied => tally.files.copied += 1,
            Outcome::Unchanged => tally.files.unchanged += 1,
            Outcome::Skipped => tally.files.skipped += 1,
            Outcome::Failed => tally.files.failed += 1,
            Outcome::Deleted => tally.deleted += 1,
            Outcome::WouldCopy | Outcome::WouldDelete => {}
        });
        if let Some(reason) = &row.reason {
            self.progress.mention(&row.path, row.outcome == Outcome::Skipped, reason);
        }
        let (file, frame) = &mut *self.file.lock();
        frame.clear();
        write_frame(frame, row).and_then(|()| file.write_all(frame)).map_err(in_scratch)
    }

    /// For a failure of something else, such as a directory.
    pub(super) fn also_failed(&self, entry: &Entry, reason: impl ToString) -> io::Result<()> {
        self.progress.count(|tally| tally.files.found += 1);
        self.record(&Row::failed(entry, reason))
    }

    pub(super) fn flush(&self) -> io::Result<()> {
        self.file.lock().0.flush().map_err(in_scratch)
    }

    pub(super) fn sync(&self) -> io::Result<()> {
        self.flush()?;
        self.file.lock().0.get_ref().sync_data().map_err(in_scratch)
    }
}

/// A page of what a pair's last attempt on this agent has recorded. The cursor is an offset in the file.
pub(crate) fn report_page(
    state: &Path,
    (task, pair): (Uuid, u8),
    cursor: Option<&str>,
    limit: usize,
) -> Result<Page<FileResult>, Failure> {
    let newest = reports_of(state, task).into_iter().rfind(|(turn, _)| turn.pair == pair);
    let (_, path) = newest.ok_or_else(|| {
        Failure::new(Code::NotFound, "the destination's agent has no report: no scan began, or it is over 30 days old")
    })?;
    let about = |error: io::Error| failure("the report", &error);
    let (mut input, mut body, mut items) = (open(&path).map_err(about)?, Vec::new(), Vec::new());
    if let Some(cursor) = cursor {
        let offset =
            cursor.parse().map_err(|_| Failure::invalid("cursor", "pass the `next_cursor` of the page before"))?;
        input.seek(SeekFrom::Start(offset)).map_err(about)?;
    }
    while items.len() < limit {
        let row: Row = match read_frame(&mut input, &mut body) {
            Ok(Some(row)) => row,
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => return Err(about(error)),
            _ => return Ok(Page { items, next_cursor: None }),
        };
        items.push(FileResult {
            path: FilePath::new(&row.path),
            kind: row.kind,
            result: row.outcome,
            size_bytes: row.size,
            blake3: row.hash.map(|hash| blake3::Hash::from(hash).to_string()),
            reason: row.reason,
        });
    }
    Ok(Page { items, next_cursor: Some(input.stream_position().map_err(about)?.to_string()) })
}
