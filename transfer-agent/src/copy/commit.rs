//! Makes verified bytes durable, a batch at a time: sync, write the journal, rename, sync the directories, and count.

use std::{
    collections::HashMap,
    io,
    sync::{Arc, OnceLock, mpsc},
    thread,
    time::Duration,
};

use spanlease_model::{files::Outcome, options::Overwrite};

use super::{
    Attempt, Halt,
    digest::Hash,
    journal::{self, Checkpoint, Event, Note},
    results::{Results, Row},
};
use crate::{
    pool::Pool,
    storage::{Draft, Inode, Staging, TreePath},
};

/// Changes in a round of syncs. Twice this many may hold descriptors at once.
pub(super) const BATCH: usize = 56;
/// A round costs about the same for one file as for many, so a small one waits this long for more.
const LINGER: Duration = Duration::from_millis(1);

/// A draft, and the first error that it met. A sync that has failed may succeed the next time with its data lost, so
/// after an error nothing more is believed of it.
pub(super) struct Arrival {
    pub(super) draft: Arc<dyn Draft>,
    pub(super) error: OnceLock<io::Error>,
}

pub(super) struct Change {
    pub(super) arrival: Arc<Arrival>,
    pub(super) action: Action,
    /// How many bytes had been written when it was queued.
    pub(super) written: u64,
}

pub(super) enum Action {
    Secure(TreePath, Checkpoint),
    /// With the inode of a file whose other names are waiting for it.
    Place(Row, Option<Inode>),
    Discard,
}

pub(super) struct Committer<'a> {
    attempt: &'a Attempt,
    staging: &'a dyn Staging,
    results: &'a Results,
    /// For syncing, and for placing.
    pools: [Pool; 2],
    notes: u64,
    /// The hashes of the originals that have been placed.
    pub(super) originals: HashMap<Inode, Option<Hash>>,
}

impl Arrival {
    pub(super) fn new(draft: Arc<dyn Draft>) -> Arc<Self> {
        Arc::new(Self { draft, error: OnceLock::new() })
    }

    /// `None` if this has failed, or anything before it.
    pub(super) fn try_to<T>(&self, job: impl FnOnce(&dyn Draft) -> io::Result<T>) -> Option<T> {
        self.error.get().is_none().then(|| job(&*self.draft))?.map_err(|error| self.error.set(error)).ok()
    }
}

impl<'a> Committer<'a> {
    pub(super) fn new(attempt: &'a Attempt, staging: &'a dyn Staging, results: &'a Results) -> Self {
        Self { attempt, staging, results, pools: Default::default(), notes: 0, originals: HashMap::new() }
    }

    /// Runs until the queue closes. `durable` hears how many of the bytes written are safe.
    pub(super) fn run(&mut self, queue: mpsc::Receiver<Change>, durable: mpsc::Sender<u64>) -> Result<(), Halt> {
        while let Ok(first) = queue.recv() {
            let mut batch: Vec<Change> = [first].into_iter().chain(queue.try_iter()).take(BATCH).collect();
            if batch.len() < BATCH / 2 {
                thread::sleep(LINGER);
                batch.extend(queue.try_iter().take(BATCH - batch.len()));
            }
            self.commit(&batch)?;
            let _ = durable.send(batch.last().map_or(0, |change| change.written));
        }
        Ok(())
    }

    pub(super) fn commit(&mut self, batch: &[Change]) -> Result<(), Halt> {
        let (attempt, staging, tree) = (self.attempt, self.staging, self.staging.tree());
        let receipts = self.pools[0].map(batch, |Change { arrival, action, .. }| match action {
            Action::Secure(_, checkpoint) => arrival.try_to(|draft| draft.secure(checkpoint.position.offset))?,
            Action::Place(..) => arrival.try_to(|draft| draft.seal().map(|()| None))?,
            Action::Discard => None,
        });
        // Data first: a resumed transfer never asks again for what the journal lists.
        let mut notes = Vec::new();
        for (change, receipt) in batch.iter().zip(receipts).filter(|(change, _)| change.arrival.error.get().is_none()) {
            let (path, event) = match &change.action {
                Action::Secure(path, checkpoint) => {
                    (path, Event::Secured(Checkpoint { receipts: Vec::from_iter(receipt), ..checkpoint.clone() }))
                }
                Action::Place(row, _) => (&row.path, Event::Done(row.clone())),
                Action::Discard => continue,
            };
            self.notes += 1;
            notes.push(Note { path: path.clone(), order: (attempt.number, self.notes), event });
        }
        if !notes.is_empty() {
            staging.note(&journal::encode(&notes)?).map_err(|error| attempt.about_destination(&error, Some(tree)))?;
        }

        attempt.go_on()?;
        let replace = attempt.terms.options.overwrite != Overwrite::Never;
        self.pools[1].map(batch, |Change { arrival, action, .. }| {
            matches!(action, Action::Place(..)).then(|| arrival.try_to(|draft| draft.place(replace)))
        });
        let unsettled = staging.settle().err();
        for Change { arrival, action, .. } in batch {
            let error = arrival.error.get().or(unsettled.as_ref());
            error.map_or(Ok(()), |error| attempt.check(error, tree))?;
            match (action, error) {
                (Action::Secure(..), _) => {}
                (Action::Discard, _) => arrival.draft.discard(),
                (Action::Place(row, inode), None) => {
                    self.originals.extend(inode.map(|inode| (inode, row.hash)));
                    self.results.record(row)?;
                }
                (Action::Place(row, _), Some(error)) => {
                    arrival.draft.discard();
                    let taken = !replace && error.kind() == io::ErrorKind::AlreadyExists;
                    self.results.record(&match taken {
                        true => {
                            row.clone().because(Outcome::Skipped, "it has appeared, and nothing may be overwritten")
                        }
                        false => row.clone().because(Outcome::Failed, error),
                    })?;
                }
            }
        }
        Ok(())
    }
}
