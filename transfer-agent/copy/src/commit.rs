//! Makes verified bytes durable, a batch at a time: sync, write the journal, and then have the files placed.
//!
//! It owns the order of those steps. A crash between any two loses at most the batch and the files that wait for their
//! turn, and never a file that has been counted.

use std::{
    collections::BTreeMap,
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use spanlease_storage::{BatchRunner, Destination, TreePath};

use crate::{
    error::CopyError,
    journal::{Event, Interval, Journal},
    place::{Finished, Placement, Placer},
    received_file::ReceivedFile,
    results::ResultRecorder,
    unsynced::Held,
};

/// Groups of changes in a round of syncs. A group holds one descriptor at most, and two rounds may be open at once.
const BATCH: usize = 56;
/// A round in an object store takes several requests' time, whatever its size.
const OBJECT_STORE_BATCH: usize = 256;
/// A round costs about the same for one file as for many, so a small one waits this long for more.
const LINGER: Duration = Duration::from_millis(1);

/// Those of one file are queued in order. What they hold counts as unsynced until the end of their round.
pub(crate) enum CommitOp {
    /// An interval is synced first.
    Journal {
        received: Arc<ReceivedFile>,
        path: TreePath,
        event: Event,
        held: Option<Held>,
    },
    /// `turn` is the file's number among those that are sent.
    Place {
        received: Arc<ReceivedFile>,
        placement: Box<Placement>,
        turn: Option<u64>,
        held: Option<Held>,
    },
    /// The file with this number will not be placed.
    Pass(u64),
    Discard(Arc<ReceivedFile>),
}

pub(crate) struct Committer<'a> {
    journal: &'a Journal<'a>,
    runner: BatchRunner,
    pub(crate) placer: Placer<'a>,
    /// A file system's names are placed in the order of the listing, however they arrive.
    waiting: BTreeMap<u64, Option<Finished>>,
    next_turn: u64,
}

impl CommitOp {
    /// Returns what may then go into the journal, unless the file has an error by the end of the round's syncs.
    fn sync(&self) -> Option<(&ReceivedFile, TreePath, Event)> {
        match self {
            Self::Journal { received, path, event: Event::Interval(interval), .. } => {
                let part_tag = received.try_to(|staged| staged.sync_interval(interval.index))?;
                Some((received, path.clone(), Event::Interval(Interval { part_tag, ..interval.clone() })))
            }
            Self::Journal { received, path, event, .. } => Some((received, path.clone(), event.clone())),
            Self::Place { received, placement, .. } => {
                let entry = &placement.planned.entry;
                received.try_to(|staged| {
                    entry.metadata.iter().for_each(|metadata| staged.set_metadata(metadata));
                    staged.finish()
                })?;
                Some((received, entry.path.clone(), Event::Done(placement.row())))
            }
            Self::Pass(_) | Self::Discard(_) => None,
        }
    }
}

impl<'a> Committer<'a> {
    pub(crate) fn new(journal: &'a Journal<'a>, destination: &'a dyn Destination, results: &'a ResultRecorder) -> Self {
        let (runner, placer) = (BatchRunner::of(journal.staging.tree()), Placer::new(journal, destination, results));
        Self { journal, runner, placer, waiting: BTreeMap::new(), next_turn: 0 }
    }

    /// How many groups of changes it takes in a round.
    pub(crate) fn round_size(&self) -> usize {
        if self.journal.staging.tree().is_file_system() { BATCH } else { OBJECT_STORE_BATCH }
    }

    /// Runs until the queue closes.
    pub(crate) fn run(&mut self, queue: &mpsc::Receiver<Vec<CommitOp>>) -> Result<(), CopyError> {
        let most = self.round_size();
        while let Ok(first) = queue.recv() {
            let mut groups: Vec<_> = [first].into_iter().chain(queue.try_iter()).take(most).collect();
            if groups.len() < most / 2 {
                thread::sleep(LINGER);
                groups.extend(queue.try_iter().take(most - groups.len()));
            }
            self.commit(groups.into_iter().flatten().collect())?;
        }
        Ok(())
    }

    pub(crate) fn commit(&mut self, batch: Vec<CommitOp>) -> Result<(), CopyError> {
        let (attempt, tree) = (self.journal.attempt, self.journal.staging.tree());
        // Data first: a resumed transfer never asks again for what the journal lists.
        let synced = self.runner.map(&Vec::from_iter(&batch), |op| op.sync()).into_iter().flatten();
        let events = synced.filter(|(received, ..)| received.error.get().is_none()).map(|(_, path, it)| (path, it));
        self.journal.append(events).map_err(|error| attempt.destination_error(&error, Some(tree)))?;

        attempt.check_cancelled()?;
        let (mut due, mut all_held) = (Vec::new(), Vec::new());
        for op in batch {
            match op {
                CommitOp::Journal { received, held, .. } => {
                    all_held.push(held);
                    received.error.get().map_or(Ok(()), |error| attempt.check_fatal(error, tree))?;
                }
                CommitOp::Place { received, placement, turn, held } => {
                    all_held.push(held);
                    match turn.filter(|_| tree.is_file_system()) {
                        Some(turn) => _ = self.waiting.insert(turn, Some((received, placement))),
                        None => due.push((received, placement)),
                    }
                }
                CommitOp::Pass(turn) => self.waiting.extend(tree.is_file_system().then_some((turn, None))),
                CommitOp::Discard(received) => received.staged.discard(),
            }
        }
        while let Some(finished) = self.waiting.remove(&self.next_turn) {
            due.extend(finished);
            self.next_turn += 1;
        }
        self.placer.place_all(due)
    }
}
