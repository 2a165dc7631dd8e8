//! The directory in which an agent keeps its transfers' reports, and their format.
//!
//! ```text
//! reports/TASK.ATTEMPT-PAIR    a header, and then records: a row, or the hash of a chunk
//! reports/chunk-HASH           the rows of some unchanged files
//! ```
//!
//! Where a chunk ends depends only on the paths, so repeated runs share nearly all their chunks. A chunk is dated by
//! the last report that has it, and so outlasts them all.

use std::{
    fs::{self, File},
    io::{self, BufReader, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use spanlease_model::{
    Page,
    files::{FileKind, FilePath, FileResult, Outcome},
    problem::{Code, Failure},
    progress::Savings,
};
use spanlease_storage::{AttemptId, Entry, Timestamp, TreePath, failure, read_frame};
use uuid::Uuid;

use crate::{digest::Hash, tally::none_if_missing};

pub(crate) const HEADER: &[u8] = b"spanlease report 2\n";
/// Version 1 has nothing but rows.
pub(crate) const HEADER_1: &[u8] = b"spanlease report 1\n";
const KEPT_FOR: Duration = Duration::from_secs(30 * 86_400);

/// The result for one file. Reports and journals store it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct ReportRow {
    pub(crate) path: TreePath,
    pub(crate) kind: FileKind,
    pub(crate) outcome: Outcome,
    pub(crate) size: u64,
    pub(crate) modified: Timestamp,
    pub(crate) hash: Option<Hash>,
    pub(crate) reason: Option<String>,
    #[serde(deserialize_with = "none_if_missing")]
    pub(crate) savings: Savings,
}

impl ReportRow {
    pub(crate) fn new(entry: &Entry, outcome: Outcome) -> Self {
        let (path, kind, modified) = (entry.path.clone(), entry.file_kind(), entry.attributes.modified);
        Self {
            path,
            kind,
            outcome,
            size: entry.size(),
            modified,
            hash: None,
            reason: None,
            savings: Savings::default(),
        }
    }

    pub(crate) fn because(self, outcome: Outcome, reason: impl ToString) -> Self {
        Self { outcome, hash: None, reason: Some(reason.to_string().chars().take(1024).collect()), ..self }
    }

    pub(crate) fn failed(entry: &Entry, reason: impl ToString) -> Self {
        Self::new(entry, Outcome::Failed).because(Outcome::Failed, reason)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Record<R> {
    ReportRow(R),
    Chunk(Hash),
}

pub(crate) fn directory(state: &Path) -> PathBuf {
    state.join("reports")
}

pub(crate) fn chunk_path(directory: &Path, hash: Hash) -> PathBuf {
    directory.join(format!("chunk-{}", blake3::Hash::from(hash)))
}

fn name_of(entry: &fs::DirEntry) -> Option<(Uuid, AttemptId)> {
    let name = entry.file_name();
    let (task, attempt_id) = name.to_str()?.split_once('.')?;
    Some((task.parse().ok()?, AttemptId::parse(attempt_id.as_bytes())?))
}

/// A transfer's reports on this agent, oldest first.
pub(crate) fn reports_of(state: &Path, task: Uuid) -> Vec<(AttemptId, PathBuf)> {
    let own = |entry: fs::DirEntry| {
        name_of(&entry).filter(|(it, _)| *it == task).map(|(_, attempt_id)| (attempt_id, entry.path()))
    };
    let mut reports: Vec<_> = fs::read_dir(directory(state)).into_iter().flatten().flatten().filter_map(own).collect();
    reports.sort();
    reports
}

/// Removes what has expired, and then the oldest until the rest fits into `most` bytes. Running transfers keep theirs.
pub(crate) fn prune(state: &Path, most: u64, is_running: impl Fn(Uuid) -> bool) {
    let described = |entry: fs::DirEntry| {
        let (metadata, task) = (entry.metadata().ok()?, name_of(&entry).map(|(task, _)| task));
        Some((metadata.modified().ok()?, task.is_none(), metadata.len().next_multiple_of(4096), task, entry.path()))
    };
    let mut files: Vec<_> =
        fs::read_dir(directory(state)).into_iter().flatten().flatten().filter_map(described).collect();
    files.sort();
    let mut total: u64 = files.iter().map(|file| file.2).sum();
    for (modified, _, size, task, path) in files {
        let has_expired = modified.elapsed().is_ok_and(|age| age > KEPT_FOR);
        if (total > most || has_expired) && !task.is_some_and(&is_running) {
            total -= fs::remove_file(path).map_or(0, |()| size);
        }
    }
}

pub(crate) struct Reader {
    input: BufReader<File>,
    has_chunks: bool,
    body: Vec<u8>,
}

impl Reader {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        let (mut input, mut header) = (BufReader::new(File::open(path)?), [0; HEADER.len()]);
        input.read_exact(&mut header)?;
        match &header[..] {
            HEADER | HEADER_1 => Ok(Self { input, has_chunks: header == HEADER, body: Vec::new() }),
            _ => Err(io::Error::other("it is not in a format that this release reads")),
        }
    }

    /// A crash may have cut the last one short.
    pub(crate) fn next(&mut self) -> io::Result<Option<Record<ReportRow>>> {
        let (input, body) = (&mut self.input, &mut self.body);
        match if self.has_chunks {
            read_frame(input, body)
        } else {
            read_frame(input, body).map(|it| it.map(Record::ReportRow))
        } {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
            record => record,
        }
    }
}

fn rows_of_chunk(directory: &Path, hash: Hash) -> io::Result<Vec<ReportRow>> {
    let chunk = fs::read(chunk_path(directory, hash))?;
    if blake3::hash(&chunk) != hash {
        return Err(io::Error::other("a part of it is damaged"));
    }
    let (mut rest, mut body) = (&chunk[..], Vec::new());
    std::iter::from_fn(|| read_frame(&mut rest, &mut body).transpose()).collect()
}

fn described(row: ReportRow) -> FileResult {
    FileResult {
        path: FilePath::new(&row.path),
        kind: row.kind,
        result: row.outcome,
        size_bytes: row.size,
        saved_bytes: row.savings.total(),
        blake3: row.hash.map(|hash| blake3::Hash::from(hash).to_string()),
        reason: row.reason,
    }
}

/// A page of what a pair's last attempt on this agent has recorded. The cursor is the offset of a record, and how many
/// of that record's rows have been seen.
pub fn report_page(
    state: &Path,
    (task, pair): (Uuid, u8),
    cursor: Option<&str>,
    limit: usize,
) -> Result<Page<FileResult>, Failure> {
    let newest = reports_of(state, task).into_iter().rfind(|(attempt_id, _)| attempt_id.pair == pair);
    let (_, path) = newest.ok_or_else(|| {
        let detail =
            "the destination's agent has no report: no scan began, it is over 30 days old, or it made room for others";
        Failure::new(Code::NotFound, detail)
    })?;
    let about = |error: io::Error| failure("the report", &error);
    let (mut reader, mut items, mut seen) = (Reader::open(&path).map_err(about)?, Vec::new(), 0);
    if let Some(cursor) = cursor {
        let place = cursor.split_once('.').and_then(|(offset, seen)| Some((offset.parse().ok()?, seen.parse().ok()?)));
        let (offset, rows) =
            place.ok_or_else(|| Failure::invalid("cursor", "pass the `next_cursor` of the page before"))?;
        reader.input.seek(SeekFrom::Start(offset)).map_err(about)?;
        seen = rows;
    }
    let mut offset = reader.input.stream_position().map_err(about)?;
    while let Some(record) = reader.next().map_err(about)? {
        let rows = match record {
            Record::ReportRow(row) => vec![row],
            Record::Chunk(hash) => rows_of_chunk(&directory(state), hash).map_err(about)?,
        };
        for (number, row) in rows.into_iter().enumerate().skip(std::mem::take(&mut seen)) {
            if items.len() == limit {
                return Ok(Page { items, next_cursor: Some(format!("{offset}.{number}")) });
            }
            items.push(described(row));
        }
        offset += 4 + reader.body.len() as u64;
    }
    Ok(Page { items, next_cursor: None })
}
