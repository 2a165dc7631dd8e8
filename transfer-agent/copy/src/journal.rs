//! What a transfer has stored so far. It is kept in the staging, where any agent that takes over finds it.
//!
//! A journal is a series of pieces: a length in 32 big-endian bits, a BLAKE3 hash, and then a version byte and notes.
//! A piece that a crash has torn fails its hash, and ends the journal.

use std::{
    io::{self, Read},
    sync::atomic::{AtomicU64, Ordering},
};

use serde::{Deserialize, Serialize};
use spanlease_model::files::Outcome;
use spanlease_storage::{Destination, Entry, Lookahead, Sorted, Sorter, Staging, TreePath, read_frame, write_frame};

use crate::{attempt::Attempt, reports::Row, results::earlier_rows, wire::Position};

const VERSION: u8 = 1;
const MAX_PIECE: u64 = 16 << 20;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Note {
    pub(crate) path: TreePath,
    /// The attempt, and a count within it.
    pub(crate) order: (u32, u64),
    pub(crate) event: Event,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Event {
    /// A copy or a deletion is noted just before it is made, so this holds only if the destination shows it.
    Done(Row),
    Secured(Checkpoint),
}

/// The first part of a draft, verified and durable.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    pub(crate) handle: String,
    pub(crate) position: Position,
    /// How much of that part is not holes.
    pub(crate) bytes: u64,
    /// In a note, that of the last stride. Otherwise, all of them.
    pub(crate) receipts: Vec<String>,
}

pub(crate) fn encode(notes: &[Note]) -> io::Result<Vec<u8>> {
    let mut body = vec![VERSION];
    notes.iter().try_for_each(|note| write_frame(&mut body, note))?;
    Ok([&(body.len() as u32).to_be_bytes()[..], blake3::hash(&body).as_bytes(), &body].concat())
}

/// A journal of another version is passed over, which costs only what it would have saved.
pub(crate) fn decode(input: &mut dyn Read, mut each: impl FnMut(Note) -> io::Result<()>) -> io::Result<()> {
    let (mut head, mut body, mut frame) = (Vec::new(), Vec::new(), Vec::new());
    loop {
        head.clear();
        body.clear();
        input.take(36).read_to_end(&mut head)?;
        let Some((len, hash)) = head.split_first_chunk() else { return Ok(()) };
        input.take(MAX_PIECE.min(u32::from_be_bytes(*len).into())).read_to_end(&mut body)?;
        let Some(mut notes) = body.strip_prefix(&[VERSION]).filter(|_| blake3::hash(&body) == *hash) else {
            return Ok(());
        };
        while let Some(note) = read_frame(&mut notes, &mut frame)? {
            each(note)?;
        }
    }
}

/// This attempt's own.
pub(crate) struct Journal<'a> {
    pub(crate) attempt: &'a Attempt,
    pub(crate) staging: &'a dyn Staging,
    notes: AtomicU64,
}

impl<'a> Journal<'a> {
    pub(crate) fn new(attempt: &'a Attempt, staging: &'a dyn Staging) -> Self {
        Self { attempt, staging, notes: AtomicU64::new(1) }
    }

    /// Returns once they are durable.
    pub(crate) fn note(&self, events: impl Iterator<Item = (TreePath, Event)>) -> io::Result<()> {
        let order = || (self.attempt.number, self.notes.fetch_add(1, Ordering::Relaxed));
        let notes: Vec<Note> = events.map(|(path, event)| Note { path, order: order(), event }).collect();
        if notes.is_empty() { Ok(()) } else { self.staging.note(&encode(&notes)?) }
    }
}

/// All that earlier attempts have noted, in the order of the paths.
pub(crate) struct History(Lookahead<Note, Sorted<Note>>);

/// What they have noted about one path.
#[derive(Default)]
pub(crate) struct Past {
    copies: Vec<Row>,
    pub(crate) draft: Option<Checkpoint>,
}

/// The reports count too, since the staging may have gone just before a crash.
pub(crate) fn read_history(attempt: &Attempt, destination: &dyn Destination) -> io::Result<History> {
    let mut sorter = Sorter::new(&attempt.context.storage.scratch);
    let mut add = |note: Note| {
        let heap = 2 * note.path.len() + if matches!(note.event, Event::Secured(_)) { 512 } else { 0 };
        sorter.push(note, heap)
    };
    if attempt.number > 1 && !attempt.terms.verify {
        destination.take_over(&mut |journal| decode(journal, &mut add))?;
        for row in earlier_rows(attempt).filter(|row| matches!(row.outcome, Outcome::Copied | Outcome::Deleted)) {
            add(Note { path: row.path.clone(), order: (0, 0), event: Event::Done(row) })?;
        }
    }
    Ok(History(Lookahead::new(sorter.finish()?)))
}

impl History {
    /// Moves on to `path`, or without one to the end, and hands over each deletion on the way.
    pub(crate) fn at(
        &mut self,
        path: Option<&TreePath>,
        mut deleted: impl FnMut(Row) -> io::Result<()>,
    ) -> io::Result<Past> {
        let (mut past, mut last_deleted) = (Past::default(), None);
        while let Some(note) = self.0.next_if(|note| path.is_none_or(|path| note.path <= *path))? {
            match (note.event, Some(&note.path) == path) {
                (Event::Done(row), false) if row.outcome == Outcome::Deleted => {
                    let is_new = last_deleted.replace(note.path).as_ref() != Some(&row.path);
                    if is_new {
                        deleted(row)?;
                    }
                }
                (Event::Done(row), true) if row.outcome == Outcome::Copied => past.copies.push(row),
                (Event::Secured(mut later), true) => match past.draft.take().filter(|it| it.handle == later.handle) {
                    // Two attempts have secured the same stride.
                    Some(earlier) if earlier.position.offset >= later.position.offset => past.draft = Some(earlier),
                    earlier => {
                        let mut receipts = earlier.map(|earlier| earlier.receipts).unwrap_or_default();
                        receipts.append(&mut later.receipts);
                        past.draft = Some(Checkpoint { receipts, ..later });
                    }
                },
                _ => {}
            }
        }
        Ok(past)
    }
}

impl Past {
    /// The copy that this transfer made, if `there` is it.
    pub(crate) fn copy_of(&self, there: &Entry, destination: &dyn Destination) -> Option<&Row> {
        let is_it = |row: &&Row| {
            (row.kind, row.size) == (there.file_kind(), there.size())
                && destination.keeps_time(there, row.modified) != Some(false)
        };
        self.copies.iter().rfind(is_it)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use spanlease_storage::Kind;

    fn notes_in(mut journal: &[u8]) -> Vec<Note> {
        let mut notes = Vec::new();
        let keep = |note| {
            notes.push(note);
            Ok(())
        };
        decode(&mut journal, keep).unwrap();
        notes
    }

    #[test]
    fn a_journal_of_the_first_release_is_read() {
        let notes = notes_in(include_bytes!("../../../tests/formats/1/journal"));
        let [Note { path, order: (2, 7), event: Event::Secured(draft) }] = &notes[..] else { panic!("{notes:?}") };
        assert_eq!((&path[..], draft.handle.as_str(), draft.bytes), (&b"a/b"[..], "draft", 1000));
        assert_eq!((draft.position.facts.size, draft.position.offset), (100 << 20, 64 << 20));
        assert_eq!((draft.position.subtrees.len(), &draft.receipts[..]), (1, &["tag".to_owned()][..]));
    }

    #[test]
    fn a_journal_that_is_cut_or_damaged_anywhere_gives_only_whole_pieces_from_before() {
        let note = |count| {
            let entry = Entry::bare(TreePath("a".into()), Kind::Directory);
            Note { event: Event::Done(Row::new(&entry, Outcome::Copied)), path: entry.path, order: (1, count) }
        };
        let pieces = [encode(&[note(1), note(2)]).unwrap(), encode(&[note(3)]).unwrap()];
        let read = |journal: &[u8]| Vec::from_iter(notes_in(journal).iter().map(|note| note.order.1));
        assert_eq!(read(&pieces.concat()), [1, 2, 3]);
        for at in 0..pieces.concat().len() {
            let (mut damaged, before) = (pieces.concat(), if at < pieces[0].len() { &[][..] } else { &[1, 2] });
            assert_eq!(read(&damaged[..at]), before);
            damaged[at] ^= 0x10;
            assert!(read(&damaged) == before || (pieces[0].len()..pieces[0].len() + 4).contains(&at), "{at}");
        }
    }
}
