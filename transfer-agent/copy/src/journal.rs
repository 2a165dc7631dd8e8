//! What a transfer has stored so far. It is kept in the staging, where any agent that takes over finds it.
//!
//! A journal is a series of pieces: a length in 32 big-endian bits, a BLAKE3 hash, and then a version byte and records.
//! A piece that a crash has torn fails its hash, and ends the journal.

use std::{
    io::{self, Read},
    sync::atomic::{AtomicU64, Ordering},
};

use serde::{Deserialize, Serialize};
use spanlease_model::files::Outcome;
use spanlease_storage::{
    Destination, Entry, ExternalSorter, Lookahead, Sorted, Staging, TreePath, read_frame, write_frame,
};

use crate::{attempt::Attempt, reports::ReportRow, results::earlier_rows, wire::ResumePoint};

const VERSION: u8 = 1;
const MAX_PIECE: u64 = 16 << 20;
/// So many fit a piece even if each has the largest size that a record may have.
const RECORDS_PER_PIECE: usize = 56;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct JournalRecord {
    pub(crate) path: TreePath,
    /// The attempt, and a count within it.
    pub(crate) order: (u32, u64),
    pub(crate) event: Event,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Event {
    /// A copy or a deletion is journalled just before it is made, so this holds only if the destination shows it.
    Done(ReportRow),
    Checkpoint(Checkpoint),
}

/// The first part of a staged file, verified and durable.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    pub(crate) handle: String,
    pub(crate) position: ResumePoint,
    /// How much of that part is not holes.
    pub(crate) bytes: u64,
    /// In a record, that of the last interval. Otherwise, all of them.
    pub(crate) part_tags: Vec<String>,
}

pub(crate) fn encode(records: &[JournalRecord]) -> io::Result<Vec<u8>> {
    let mut body = vec![VERSION];
    records.iter().try_for_each(|record| write_frame(&mut body, record))?;
    Ok([&(body.len() as u32).to_be_bytes()[..], blake3::hash(&body).as_bytes(), &body].concat())
}

/// A journal of another version is passed over, which costs only what it would have saved.
pub(crate) fn decode(input: &mut dyn Read, mut each: impl FnMut(JournalRecord) -> io::Result<()>) -> io::Result<()> {
    let (mut head, mut body, mut frame) = (Vec::new(), Vec::new(), Vec::new());
    loop {
        head.clear();
        body.clear();
        input.take(36).read_to_end(&mut head)?;
        let Some((len, hash)) = head.split_first_chunk() else { return Ok(()) };
        input.take(MAX_PIECE.min(u32::from_be_bytes(*len).into())).read_to_end(&mut body)?;
        let Some(mut records) = body.strip_prefix(&[VERSION]).filter(|_| blake3::hash(&body) == *hash) else {
            return Ok(());
        };
        while let Some(record) = read_frame(&mut records, &mut frame)? {
            each(record)?;
        }
    }
}

/// This attempt's own.
pub(crate) struct Journal<'a> {
    pub(crate) attempt: &'a Attempt,
    pub(crate) staging: &'a dyn Staging,
    records: AtomicU64,
}

impl<'a> Journal<'a> {
    pub(crate) fn new(attempt: &'a Attempt, staging: &'a dyn Staging) -> Self {
        Self { attempt, staging, records: AtomicU64::new(1) }
    }

    /// Returns once they are durable.
    pub(crate) fn append(&self, events: impl Iterator<Item = (TreePath, Event)>) -> io::Result<()> {
        let order = || (self.attempt.number, self.records.fetch_add(1, Ordering::Relaxed));
        let records: Vec<JournalRecord> =
            events.map(|(path, event)| JournalRecord { path, order: order(), event }).collect();
        let pieces = records.chunks(RECORDS_PER_PIECE).map(encode).collect::<io::Result<Vec<_>>>()?;
        if pieces.is_empty() { Ok(()) } else { self.staging.append_journal(&pieces.concat()) }
    }
}

/// All that earlier attempts have journalled, in the order of the paths.
pub(crate) struct History(Lookahead<JournalRecord, Sorted<JournalRecord>>);

/// What they have journalled about one path.
#[derive(Default)]
pub(crate) struct PathHistory {
    copies: Vec<ReportRow>,
    pub(crate) staged: Option<Checkpoint>,
}

/// The reports count too, since the staging may have gone just before a crash.
pub(crate) fn read_history(attempt: &Attempt, destination: &dyn Destination) -> io::Result<History> {
    let mut sorter = ExternalSorter::new(&attempt.context.storage.scratch);
    let mut add = |record: JournalRecord| {
        let heap = 2 * record.path.len() + if matches!(record.event, Event::Checkpoint(_)) { 512 } else { 0 };
        sorter.push(record, heap)
    };
    if attempt.number > 1 && !attempt.terms.verify {
        destination.take_over(&mut |journal| decode(journal, &mut add))?;
        for row in earlier_rows(attempt).filter(|row| matches!(row.outcome, Outcome::Copied | Outcome::Deleted)) {
            add(JournalRecord { path: row.path.clone(), order: (0, 0), event: Event::Done(row) })?;
        }
    }
    Ok(History(Lookahead::new(sorter.finish()?)))
}

impl History {
    /// Moves on to `path`, or without one to the end, and hands over each deletion on the way.
    pub(crate) fn at(
        &mut self,
        path: Option<&TreePath>,
        mut deleted: impl FnMut(ReportRow) -> io::Result<()>,
    ) -> io::Result<PathHistory> {
        let (mut path_history, mut last_deleted) = (PathHistory::default(), None);
        while let Some(record) = self.0.next_if(|record| path.is_none_or(|path| record.path <= *path))? {
            match (record.event, Some(&record.path) == path) {
                (Event::Done(row), false) if row.outcome == Outcome::Deleted => {
                    let is_new = last_deleted.replace(record.path).as_ref() != Some(&row.path);
                    if is_new {
                        deleted(row)?;
                    }
                }
                (Event::Done(row), true) if row.outcome == Outcome::Copied => path_history.copies.push(row),
                (Event::Checkpoint(mut later), true) => {
                    match path_history.staged.take().filter(|it| it.handle == later.handle) {
                        // Two attempts have synced the same interval.
                        Some(earlier) if earlier.position.offset >= later.position.offset => {
                            path_history.staged = Some(earlier)
                        }
                        earlier => {
                            let mut part_tags = earlier.map(|earlier| earlier.part_tags).unwrap_or_default();
                            part_tags.append(&mut later.part_tags);
                            path_history.staged = Some(Checkpoint { part_tags, ..later });
                        }
                    }
                }
                _ => {}
            }
        }
        Ok(path_history)
    }
}

impl PathHistory {
    /// The copy that this transfer made, if `existing` is it.
    pub(crate) fn copy_of(&self, existing: &Entry, destination: &dyn Destination) -> Option<&ReportRow> {
        let is_it = |row: &&ReportRow| {
            (row.kind, row.size) == (existing.file_kind(), existing.size())
                && destination.keeps_time(existing, row.modified) != Some(false)
        };
        self.copies.iter().rfind(is_it)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use spanlease_storage::EntryKind;

    fn records_in(mut journal: &[u8]) -> Vec<JournalRecord> {
        let mut records = Vec::new();
        let keep = |record| {
            records.push(record);
            Ok(())
        };
        decode(&mut journal, keep).unwrap();
        records
    }

    #[test]
    fn a_journal_of_the_first_release_is_read() {
        let records = records_in(include_bytes!("../../../tests/formats/1/journal"));
        let [JournalRecord { path, order: (2, 7), event: Event::Checkpoint(staged) }] = &records[..] else {
            panic!("{records:?}")
        };
        assert_eq!((&path[..], staged.handle.as_str(), staged.bytes), (&b"a/b"[..], "draft", 1000));
        assert_eq!((staged.position.version.size, staged.position.offset), (100 << 20, 64 << 20));
        assert_eq!((staged.position.subtrees.len(), &staged.part_tags[..]), (1, &["tag".to_owned()][..]));
    }

    #[test]
    fn a_journal_that_is_cut_or_damaged_anywhere_gives_only_whole_pieces_from_before() {
        let record = |count| {
            let entry = Entry::bare(TreePath("a".into()), EntryKind::Directory);
            JournalRecord {
                event: Event::Done(ReportRow::new(&entry, Outcome::Copied)),
                path: entry.path,
                order: (1, count),
            }
        };
        let pieces = [encode(&[record(1), record(2)]).unwrap(), encode(&[record(3)]).unwrap()];
        let read = |journal: &[u8]| Vec::from_iter(records_in(journal).iter().map(|record| record.order.1));
        assert_eq!(read(&pieces.concat()), [1, 2, 3]);
        for at in 0..pieces.concat().len() {
            let (mut damaged, before) = (pieces.concat(), if at < pieces[0].len() { &[][..] } else { &[1, 2] });
            assert_eq!(read(&damaged[..at]), before);
            damaged[at] ^= 0x10;
            assert!(read(&damaged) == before || (pieces[0].len()..pieces[0].len() + 4).contains(&at), "{at}");
        }
    }
}
