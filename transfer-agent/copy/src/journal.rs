//! What a transfer has stored so far. It is kept in the staging, where any agent that takes over finds it.
//!
//! A journal is a series of pieces: a length in 32 big-endian bits, a BLAKE3 hash, and then a version byte and records.
//! A piece that a crash has torn fails its hash, and ends the journal.

use std::{
    collections::BTreeMap,
    io::{self, Read},
    sync::atomic::{AtomicU64, Ordering},
};

use serde::{Deserialize, Serialize};
use spanlease_model::{files::Outcome, progress::Savings};
use spanlease_storage::{
    BLOCK, Destination, Entry, ExternalSorter, FileVersion, Lookahead, Sorted, Staging, TreePath, read_frame,
    write_frame,
};

use crate::{
    attempt::Attempt,
    digest::{BlockSet, Hash, Subtree},
    reports::ReportRow,
    results::earlier_rows,
    tally::{Tally, none_if_missing},
};

/// Version 1 has only the first two kinds of event.
const VERSION: u8 = 2;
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

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Event {
    /// A copy or a deletion is journalled just before it is made, so this holds only if the destination shows it.
    Done(ReportRow),
    Prefix(Prefix),
    Interval(Interval),
    /// The first pair has staged a striped file.
    Shared {
        handle: String,
        version: FileVersion,
    },
    /// It will share no more in this attempt. This has no path.
    AllShared,
    /// A striped file's blocks must add up to this hash.
    Vouched(Hash),
    /// No later attempt stripes a file. This has no path.
    Unstriped,
}

/// Blocks of a staged file that are verified and durable.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Interval {
    pub(crate) handle: String,
    pub(crate) version: FileVersion,
    pub(crate) index: u64,
    pub(crate) subtrees: Vec<Subtree>,
    /// How much of it is not holes.
    pub(crate) bytes: u64,
    pub(crate) part_tag: Option<String>,
    #[serde(deserialize_with = "none_if_missing")]
    pub(crate) savings: Savings,
}

/// What version 1 has in place of an interval: all of a staged file up to the interval's end.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Prefix {
    handle: String,
    version: FileVersion,
    end: u64,
    /// Largest first.
    subtrees: Vec<Hash>,
    bytes: u64,
    part_tags: Vec<String>,
}

/// All that the journals have of one staged file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Staged {
    pub(crate) handle: String,
    pub(crate) version: FileVersion,
    pub(crate) blocks: BlockSet,
    /// How much of them is not holes.
    pub(crate) bytes: u64,
    pub(crate) savings: Savings,
    pub(crate) part_tags: BTreeMap<u64, String>,
}

impl Prefix {
    /// `earlier` is what its file had before.
    fn last_interval(mut self, earlier: Option<&Staged>) -> Interval {
        let (blocks, earlier) = (self.end / BLOCK, earlier.filter(|earlier| earlier.handle == self.handle));
        let levels = (0..64u8).rev().filter(|level| blocks >> level & 1 == 1);
        let subtree = |(level, hash)| Subtree { first: blocks >> level >> 1 << 1 << level, level, hash };
        Interval {
            index: earlier.map_or(0, |earlier| earlier.part_tags.len() as u64),
            subtrees: levels.zip(self.subtrees).map(subtree).collect(),
            bytes: self.bytes.saturating_sub(earlier.map_or(0, |earlier| earlier.bytes)),
            part_tag: self.part_tags.pop(),
            savings: Savings::default(),
            handle: self.handle,
            version: self.version,
        }
    }
}

impl Staged {
    pub(crate) fn new(handle: String, version: FileVersion) -> Self {
        Self {
            handle,
            version,
            blocks: BlockSet::new(version.size),
            bytes: 0,
            savings: Savings::default(),
            part_tags: BTreeMap::new(),
        }
    }

    pub(crate) fn tally(&self) -> Tally {
        Tally { bytes: self.bytes, savings: self.savings }
    }

    pub(crate) fn is_file_of(&self, interval: &Interval) -> bool {
        (&self.handle, self.version) == (&interval.handle, interval.version)
    }

    pub(crate) fn add(&mut self, Interval { index, subtrees, bytes, part_tag, savings, .. }: Interval) {
        // Two attempts may have synced the same one.
        let is_new = subtrees.last().is_some_and(|last| !self.blocks.has_all_of(last));
        if is_new && BlockSet::of(self.version.size, &subtrees).is_some() {
            subtrees.into_iter().for_each(|subtree| _ = self.blocks.insert(subtree));
            self.bytes = self.bytes.saturating_add(bytes);
            self.savings += savings;
            self.part_tags.extend(part_tag.map(|tag| (index, tag)));
        }
    }
}

pub(crate) fn encode(records: &[JournalRecord]) -> io::Result<Vec<u8>> {
    let mut body = vec![VERSION];
    records.iter().try_for_each(|record| write_frame(&mut body, record))?;
    Ok([&(body.len() as u32).to_be_bytes()[..], blake3::hash(&body).as_bytes(), &body].concat())
}

/// A journal of a later version is passed over, which costs only what it would have saved.
pub(crate) fn decode(input: &mut dyn Read, mut each: impl FnMut(JournalRecord) -> io::Result<()>) -> io::Result<()> {
    let (mut head, mut body, mut frame) = (Vec::new(), Vec::new(), Vec::new());
    loop {
        head.clear();
        body.clear();
        input.take(36).read_to_end(&mut head)?;
        let Some((len, hash)) = head.split_first_chunk() else { return Ok(()) };
        input.take(MAX_PIECE.min(u32::from_be_bytes(*len).into())).read_to_end(&mut body)?;
        let Some((&(1..=VERSION), mut records)) = body.split_first().filter(|_| blake3::hash(&body) == *hash) else {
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

    /// What a pair has journalled so far in this attempt.
    pub(crate) fn read_pair(&self, pair: u8, mut each: impl FnMut(JournalRecord)) -> io::Result<()> {
        let mut take = |record| {
            each(record);
            Ok(())
        };
        self.staging.read_journal(pair, &mut |journal| decode(journal, &mut take))
    }
}

/// All that earlier attempts have journalled, in the order of the paths.
pub(crate) struct History {
    records: Lookahead<JournalRecord, Sorted<JournalRecord>>,
    pub(crate) allows_stripes: bool,
}

/// What they have journalled about one path.
#[derive(Default)]
pub(crate) struct PathHistory {
    copies: Vec<ReportRow>,
    pub(crate) staged: Option<Staged>,
}

/// The reports count too, since the staging may have gone just before a crash.
pub(crate) fn read_history(attempt: &Attempt, destination: &dyn Destination) -> io::Result<History> {
    let (mut sorter, mut allows_stripes) = (ExternalSorter::new(&attempt.context.storage.scratch), true);
    let mut add = |record: JournalRecord| {
        allows_stripes &= record.event != Event::Unstriped;
        let heap = 2 * record.path.len() + if matches!(record.event, Event::Done(_)) { 0 } else { 512 };
        sorter.push(record, heap)
    };
    if attempt.number > 1 && !attempt.terms.verify {
        destination.take_over(&mut |journal| decode(journal, &mut add))?;
        for row in earlier_rows(attempt).filter(|row| matches!(row.outcome, Outcome::Copied | Outcome::Deleted)) {
            add(JournalRecord { path: row.path.clone(), order: (0, 0), event: Event::Done(row) })?;
        }
    }
    Ok(History { records: Lookahead::new(sorter.finish()?), allows_stripes })
}

impl History {
    /// Moves on to `path`, or without one to the end, and hands over each deletion on the way.
    pub(crate) fn at(
        &mut self,
        path: Option<&TreePath>,
        mut deleted: impl FnMut(ReportRow) -> io::Result<()>,
    ) -> io::Result<PathHistory> {
        let (mut path_history, mut last_deleted) = (PathHistory::default(), None);
        while let Some(record) = self.records.next_if(|record| path.is_none_or(|path| record.path <= *path))? {
            match (record.event, Some(&record.path) == path) {
                (Event::Done(row), false) if row.outcome == Outcome::Deleted => {
                    let is_new = last_deleted.replace(record.path).as_ref() != Some(&row.path);
                    if is_new {
                        deleted(row)?;
                    }
                }
                (Event::Done(row), true) if row.outcome == Outcome::Copied => path_history.copies.push(row),
                (Event::Prefix(prefix), true) => path_history.add(prefix.last_interval(path_history.staged.as_ref())),
                (Event::Interval(interval), true) => path_history.add(interval),
                _ => {}
            }
        }
        Ok(path_history)
    }
}

impl PathHistory {
    /// Only the latest staged file counts.
    fn add(&mut self, interval: Interval) {
        self.staged.take_if(|staged| !staged.is_file_of(&interval));
        self.staged.get_or_insert_with(|| Staged::new(interval.handle.clone(), interval.version)).add(interval);
    }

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
        let [JournalRecord { path, order: (2, 7), event: Event::Prefix(prefix) }] = &records[..] else {
            panic!("{records:?}")
        };
        let mut history = PathHistory::default();
        history.add(prefix.clone().last_interval(None));
        let staged = history.staged.unwrap();
        assert_eq!((&path[..], staged.handle.as_str(), staged.bytes), (&b"a/b"[..], "draft", 1000));
        assert_eq!((staged.version.size, staged.blocks.first_missing(0..13)), (100 << 20, Some(8)));
        assert_eq!((staged.blocks.subtrees().len(), staged.part_tags), (1, [(0, "tag".into())].into()));
    }

    #[test]
    fn the_first_release_s_prefixes_and_later_intervals_add_up_to_the_file_however_they_repeat() {
        let version = FileVersion { attributes: Default::default(), size: 7 * BLOCK, change_id: Default::default() };
        let leaves = Vec::from_iter((0..7).map(|block| Subtree::of_block(block, [block as u8; 32])));
        let (mut history, set) =
            (PathHistory::default(), |count| BlockSet::of(version.size, &leaves[..count]).unwrap());
        for blocks in [1, 2, 3, 2, 3, 4, 5] {
            let subtrees = set(blocks).subtrees().iter().map(|subtree| subtree.hash).collect();
            let (end, part_tags) = (blocks as u64 * BLOCK, vec![(blocks - 1).to_string()]);
            let prefix = Prefix { handle: "h".into(), version, end, subtrees, bytes: end, part_tags };
            history.add(prefix.last_interval(history.staged.as_ref()));
        }
        for index in [6, 4, 5, 6] {
            let (subtrees, part_tag) = (vec![leaves[index as usize]], Some(index.to_string()));
            let savings = Savings { compression_bytes: 10, delta_bytes: 1 };
            history.add(Interval { handle: "h".into(), version, index, subtrees, bytes: BLOCK, part_tag, savings });
        }
        let part_tags = (0..7).map(|index| (index, index.to_string())).collect();
        let savings = Savings { compression_bytes: 20, delta_bytes: 2 };
        let whole = Staged { handle: "h".into(), version, blocks: set(7), bytes: version.size, savings, part_tags };
        assert_eq!(history.staged, Some(whole));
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
