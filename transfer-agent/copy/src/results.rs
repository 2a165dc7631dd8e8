//! Counts each file's result, and writes it into this attempt's report.
//!
//! It owns the open report, which is synced before the broker hears of an end. A crash can lose its last rows, and the
//! next attempt recovers those for copies and deletions from the journal.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use parking_lot::Mutex;
use spanlease_model::files::Outcome;
use spanlease_storage::{BatchRunner, Entry, TreePath, read_frame, scratch_error, write_frame};

use crate::{
    attempt::Attempt,
    digest::Hash,
    progress::Progress,
    reports::{self, HEADER, Reader, Record, ReportRow, chunk_path, reports_of},
};

/// A chunk ends after one path in this many, once it has the least size, or else at the largest.
const CHUNK_ROWS: u32 = 1024;
const CHUNK_BYTES: std::ops::Range<usize> = 4 << 10..512 << 10;

/// Beyond this many, a gap is taken to be everywhere.
const MAX_GAPS: usize = 100_000;

pub(crate) struct ResultRecorder {
    progress: Arc<Progress>,
    directory: PathBuf,
    report: Mutex<Report>,
    /// What has failed, or is left out for its age.
    gaps: Mutex<BTreeMap<TreePath, Outcome>>,
}

struct Report {
    file: BufWriter<File>,
    frame: Vec<u8>,
    /// The rows of unchanged files that are in no chunk yet.
    open_chunk: Vec<u8>,
    /// Each with whether it has yet to be synced.
    chunks: Vec<(Hash, bool)>,
}

/// FNV-1a, since it must never change.
fn ends_a_chunk(path: &[u8]) -> bool {
    let hash = path.iter().fold(0x811c_9dc5u32, |hash, byte| (hash ^ u32::from(*byte)).wrapping_mul(0x0100_0193));
    (hash ^ hash >> 16).is_multiple_of(CHUNK_ROWS)
}

impl Report {
    fn write(&mut self, record: &Record<&ReportRow>) -> io::Result<()> {
        self.frame.clear();
        write_frame(&mut self.frame, record).and_then(|()| self.file.write_all(&self.frame))
    }

    fn close_chunk(&mut self, directory: &Path) -> io::Result<()> {
        let chunk = std::mem::take(&mut self.open_chunk);
        if chunk.len() < CHUNK_BYTES.start {
            let (mut rest, mut body) = (&chunk[..], Vec::new());
            while let Some(row) = read_frame(&mut rest, &mut body)? {
                self.write(&Record::ReportRow(&row))?;
            }
            return Ok(());
        }
        let hash = blake3::hash(&chunk).into();
        let path = chunk_path(directory, hash);
        let is_new = !fs::read(&path).is_ok_and(|stored| stored == chunk);
        if is_new {
            let mut file = tempfile::NamedTempFile::new_in(directory)?;
            file.write_all(&chunk)?;
            file.persist(path)?;
        } else {
            File::open(path)?.set_modified(SystemTime::now())?;
        }
        self.chunks.push((hash, is_new));
        self.write(&Record::Chunk(hash))
    }
}

pub(crate) fn start_results(attempt: &Attempt) -> io::Result<ResultRecorder> {
    let context = &attempt.context;
    let directory = reports::directory(&context.state_dir);
    reports::prune(&context.state_dir, context.max_reports_bytes, |task| context.staging_registry.is_active(task));
    let create = || {
        fs::create_dir_all(&directory)?;
        let mut file = File::create_new(directory.join(format!("{}.{}", attempt.task, attempt.attempt_id())))?;
        file.write_all(HEADER).map(|()| BufWriter::with_capacity(64 << 10, file))
    };
    let file = create().map_err(|error| match error.kind() {
        // The broker has yet to notice the restart. The attempt's names in the staging are used already.
        io::ErrorKind::AlreadyExists => io::Error::other("the agent was restarted"),
        _ => scratch_error(error),
    })?;
    let report = Mutex::new(Report { file, frame: Vec::new(), open_chunk: Vec::new(), chunks: Vec::new() });
    Ok(ResultRecorder { progress: attempt.progress.clone(), directory, report, gaps: Mutex::default() })
}

/// What earlier attempts on this agent have recorded, but for unchanged files.
pub(crate) fn earlier_rows(attempt: &Attempt) -> impl Iterator<Item = ReportRow> {
    let earlier = earlier_reports(attempt).filter_map(|path| Reader::open(&path).ok());
    let records = earlier.flat_map(|mut reader| std::iter::from_fn(move || reader.next().ok()?));
    records.filter_map(|record| if let Record::ReportRow(row) = record { Some(row) } else { None })
}

pub(crate) fn forget_earlier_results(attempt: &Attempt) {
    earlier_reports(attempt).for_each(|path| drop(fs::remove_file(path)));
}

fn earlier_reports(attempt: &Attempt) -> impl Iterator<Item = PathBuf> {
    let reports = if attempt.number > 1 { reports_of(&attempt.context.state_dir, attempt.task) } else { Vec::new() };
    reports.into_iter().filter(|(attempt_id, _)| attempt_id.attempt < attempt.number).map(|(_, path)| path)
}

impl ResultRecorder {
    /// For something that has been counted as found.
    pub(crate) fn record(&self, row: &ReportRow) -> io::Result<()> {
        self.progress.update(|stats| match row.outcome {
            Outcome::Copied => stats.files.copied += 1,
            Outcome::Unchanged => stats.files.unchanged += 1,
            Outcome::Skipped => stats.files.skipped += 1,
            Outcome::Failed => stats.files.failed += 1,
            Outcome::Deleted => stats.deleted += 1,
            Outcome::WouldCopy | Outcome::WouldDelete => {}
        });
        if row.outcome == Outcome::Failed {
            self.note_gap(&row.path, row.outcome);
        }
        if let Some(reason) = &row.reason {
            self.progress.list_problem(&row.path, row.outcome == Outcome::Skipped, reason);
        }
        let mut report = self.report.lock();
        if row.outcome != Outcome::Unchanged {
            return report.write(&Record::ReportRow(row)).map_err(scratch_error);
        }
        write_frame(&mut report.open_chunk, row)?;
        let len = report.open_chunk.len();
        let is_full = len >= CHUNK_BYTES.end || (len >= CHUNK_BYTES.start && ends_a_chunk(&row.path));
        if is_full { report.close_chunk(&self.directory).map_err(scratch_error) } else { Ok(()) }
    }

    /// The destination lacks the source's version of this.
    pub(crate) fn note_gap(&self, path: &TreePath, outcome: Outcome) {
        let mut gaps = self.gaps.lock();
        let path = if gaps.len() < MAX_GAPS { path.clone() } else { TreePath::default() };
        gaps.insert(path, outcome);
    }

    /// A gap at, below or above a path. The empty one stands for the whole tree.
    pub(crate) fn gap_at(&self, path: &TreePath) -> Option<(TreePath, Outcome)> {
        let gaps = self.gaps.lock();
        let within = gaps.range(path..).next().filter(|(gap, _)| *gap == path || gap.is_below(path));
        let above = || path.ancestors().chain([TreePath::default()]).find_map(|it| gaps.get_key_value(&it));
        let (gap, outcome) = within.or_else(above)?;
        Some((if gap.is_empty() { TreePath("much else".into()) } else { gap.clone() }, *outcome))
    }

    /// For a failure of something else, such as a directory.
    pub(crate) fn record_unlisted_failure(&self, entry: &Entry, reason: impl ToString) -> io::Result<()> {
        self.progress.update(|stats| stats.files.found += 1);
        self.record(&ReportRow::failed(entry, reason))
    }

    pub(crate) fn flush(&self) -> io::Result<()> {
        let mut report = self.report.lock();
        report.close_chunk(&self.directory).and_then(|()| report.file.flush()).map_err(scratch_error)
    }

    pub(crate) fn sync(&self) -> io::Result<()> {
        self.flush()?;
        let (mut report, now) = (self.report.lock(), SystemTime::now());
        let synced = BatchRunner::default().map(&report.chunks, |(hash, is_new)| {
            // One that has had to make room for other reports is no reason to fail the transfer.
            let Ok(chunk) = File::open(chunk_path(&self.directory, *hash)) else { return Ok(()) };
            chunk.set_modified(now).and_then(|()| if *is_new { chunk.sync_data() } else { Ok(()) })
        });
        report.chunks.iter_mut().for_each(|(_, is_new)| *is_new = false);
        synced
            .into_iter()
            .collect::<io::Result<()>>()
            .and_then(|()| report.file.get_ref().sync_data())
            .map_err(scratch_error)
    }
}
