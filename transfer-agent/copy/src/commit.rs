//! Makes verified bytes durable, a batch at a time: sync, write the journal, rename, sync the directories, and count.
//!
//! Just before each rename it looks at what has the name now, and judges again if that is not what the scan saw.

use std::{
    collections::BTreeSet,
    io,
    sync::{Arc, OnceLock, mpsc},
    thread,
    time::Duration,
};

use spanlease_model::{
    files::{FileKind, Outcome},
    options::Overwrite,
};
use spanlease_storage::{Destination, Draft, Entry, Kind, Pool, Sorted, Sorter, Spooled, Staging, TreePath};

use crate::{
    attempt::Attempt,
    digest::Hash,
    error::Halt,
    journal::{Checkpoint, Event, Journal},
    name_collisions::{other_names, taken_for},
    plan::{Original, Slot},
    policy::{conflict, protects, spares},
    reports::Row,
    results::Results,
};

/// Changes in a round of syncs. Twice this many may hold descriptors at once.
pub(crate) const BATCH: usize = 56;
/// A round costs about the same for one file as for many, so a small one waits this long for more.
const LINGER: Duration = Duration::from_millis(1);
/// Further files whose names have been taken since the scan fail.
const MAX_CONTESTED: usize = 20_000;

/// A draft, and the first error that it met. A sync that has failed may succeed the next time with its data lost, so
/// after an error nothing more is believed of it.
pub(crate) struct Arrival {
    pub(crate) draft: Arc<dyn Draft>,
    pub(crate) error: OnceLock<io::Error>,
}

pub(crate) struct Change {
    pub(crate) arrival: Arc<Arrival>,
    pub(crate) action: Action,
    /// How many bytes had been written when it was queued.
    pub(crate) written: u64,
}

pub(crate) enum Action {
    Secure(TreePath, Checkpoint),
    Place(Box<Placement>),
    Discard,
}

#[derive(Clone)]
pub(crate) struct Placement {
    /// Its entry is the version that was read.
    pub(crate) slot: Slot,
    pub(crate) hash: Option<Hash>,
    /// The place in the listing of a file whose other names are waiting for it.
    pub(crate) original: Option<u64>,
}

enum Placed {
    Yes,
    /// What is there stays, and this is the result.
    No(Row),
    /// Something has taken its name since the scan, and may be another of this transfer's files.
    Contested,
}

pub(crate) struct Committer<'a> {
    attempt: &'a Attempt,
    destination: &'a dyn Destination,
    staging: &'a dyn Staging,
    results: &'a Results,
    journal: &'a Journal<'a>,
    /// For syncing, and for placing.
    pools: [Pool; 2],
    contested: Vec<(Arc<Arrival>, Placement)>,
    originals: Sorter<(u64, Original)>,
}

impl Arrival {
    pub(crate) fn new(draft: Arc<dyn Draft>) -> Arc<Self> {
        Arc::new(Self { draft, error: OnceLock::new() })
    }

    /// `None` if this has failed, or anything before it.
    pub(crate) fn try_to<T>(&self, job: impl FnOnce(&dyn Draft) -> io::Result<T>) -> Option<T> {
        self.error.get().is_none().then(|| job(&*self.draft))?.map_err(|error| self.error.set(error)).ok()
    }
}

impl Placement {
    pub(crate) fn row(&self) -> Row {
        Row { hash: self.hash, ..Row::new(&self.slot.entry, Outcome::Copied) }
    }
}

impl<'a> Committer<'a> {
    pub(crate) fn new(journal: &'a Journal<'a>, destination: &'a dyn Destination, results: &'a Results) -> Self {
        let (&Journal { attempt, staging, .. }, pools, contested) = (journal, Default::default(), Vec::new());
        let originals = Sorter::new(&attempt.context.storage.scratch);
        Self { attempt, destination, staging, results, journal, pools, contested, originals }
    }

    /// Runs until the queue closes. `durable` hears how many of the bytes written are safe.
    pub(crate) fn run(&mut self, queue: mpsc::Receiver<Change>, durable: mpsc::Sender<u64>) -> Result<(), Halt> {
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

    pub(crate) fn commit(&mut self, batch: &[Change]) -> Result<(), Halt> {
        let (attempt, tree) = (self.attempt, self.staging.tree());
        let receipts = self.pools[0].map(batch, |Change { arrival, action, .. }| match action {
            Action::Secure(_, checkpoint) => arrival.try_to(|draft| draft.secure(checkpoint.position.offset))?,
            Action::Place(placement) => arrival.try_to(|draft| {
                placement.slot.entry.metadata.iter().for_each(|metadata| draft.set_metadata(metadata));
                draft.seal().map(|()| None)
            })?,
            Action::Discard => None,
        });
        // Data first: a resumed transfer never asks again for what the journal lists.
        let sound = batch.iter().zip(receipts).filter(|(change, _)| change.arrival.error.get().is_none());
        let events = sound.filter_map(|(change, receipt)| match &change.action {
            Action::Secure(path, checkpoint) => Some((
                path.clone(),
                Event::Secured(Checkpoint { receipts: Vec::from_iter(receipt), ..checkpoint.clone() }),
            )),
            Action::Place(placement) => Some((placement.slot.entry.path.clone(), Event::Done(placement.row()))),
            Action::Discard => None,
        });
        self.journal.note(events).map_err(|error| attempt.about_destination(&error, Some(tree)))?;

        attempt.go_on()?;
        let mut pool = std::mem::take(&mut self.pools[1]);
        let obstacles = if tree.is_file_system() { Vec::new() } else { self.objects_above(batch, &mut pool) };
        let place = |Change { arrival, action, .. }: &Change| match action {
            Action::Place(placement) => arrival.try_to(|draft| {
                match obstacles.iter().find(|(directory, _)| placement.slot.entry.path.is_below(directory)) {
                    Some((_, reason)) => Err(io::Error::other(reason.clone())),
                    None => self.place(draft, &placement.slot),
                }
            }),
            _ => None,
        };
        // Of two names that a file system takes for one, the first must win. It would take renames in turn anyway.
        let placed = if tree.is_file_system() { batch.iter().map(place).collect() } else { pool.map(batch, place) };
        self.pools[1] = pool;
        let unsettled = self.staging.settle().err();
        for (Change { arrival, action, .. }, placed) in batch.iter().zip(placed) {
            let error = arrival.error.get().or(unsettled.as_ref());
            error.map_or(Ok(()), |error| attempt.check(error, tree))?;
            match action {
                Action::Secure(..) => {}
                Action::Discard => arrival.draft.discard(),
                Action::Place(placement) => self.count(arrival, placement, placed, error)?,
            }
        }
        Ok(())
    }

    /// A bucket does not refuse a key below an object's own, and some stores then destroy that object.
    fn objects_above(&self, batch: &[Change], pool: &mut Pool) -> Vec<(TreePath, String)> {
        let placed = batch
            .iter()
            .filter_map(|it| if let Action::Place(placement) = &it.action { Some(placement) } else { None });
        let directories = Vec::from_iter(placed.flat_map(|it| it.slot.entry.path.ancestors()).collect::<BTreeSet<_>>());
        let found = pool.map(&directories, |directory| match self.staging.tree().stat(directory) {
            Ok(there) => conflict(FileKind::Directory, &there?),
            Err(error) => Some(error.to_string()),
        });
        directories.into_iter().zip(found).filter_map(|(directory, reason)| Some((directory, reason?))).collect()
    }

    fn place(&self, draft: &dyn Draft, Slot { entry, seen }: &Slot) -> io::Result<Placed> {
        let (tree, terms) = (self.staging.tree(), &self.attempt.terms);
        let now = if seen.is_none() && tree.is_file_system() { None } else { tree.stat(&entry.path)? };
        match now {
            Some(now) if seen.as_ref().is_some_and(|seen| now.is_unchanged_since(seen)) => {
                // The version that was read may be older than the one that was listed.
                let goes_by_time = terms.options.overwrite == Overwrite::UnlessNewer;
                match goes_by_time.then(|| protects(self.attempt, entry, &now, self.destination)).flatten() {
                    Some(row) => Ok(Placed::No(row)),
                    None => draft.place(true).map(|()| Placed::Yes),
                }
            }
            Some(now) => self.replace(draft, entry, &now),
            None if tree.has_prefix(&entry.path)? => {
                self.replace(draft, entry, &Entry::bare(entry.path.clone(), Kind::Prefix))
            }
            // Not every store takes a condition, so it is given one only where a policy needs it.
            None if !tree.is_file_system() && terms.options.overwrite == Overwrite::Always && !terms.add_only => {
                draft.place(true).map(|()| Placed::Yes)
            }
            None => match draft.place(false) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(Placed::Contested),
                placed => placed.map(|()| Placed::Yes),
            },
        }
    }

    fn replace(&self, draft: &dyn Draft, entry: &Entry, now: &Entry) -> io::Result<Placed> {
        match spares(self.attempt, entry, now, self.destination) {
            Some(row) => Ok(Placed::No(row)),
            None => draft.place(true).map(|()| Placed::Yes),
        }
    }

    fn count(
        &mut self,
        arrival: &Arc<Arrival>,
        placement: &Placement,
        placed: Option<Placed>,
        error: Option<&io::Error>,
    ) -> io::Result<()> {
        let entry = &placement.slot.entry;
        let row = match (error, placed) {
            (Some(error), _) => Row::failed(entry, error),
            (None, Some(Placed::Yes)) => {
                if let Some(index) = placement.original {
                    let (path, times) = (entry.path.clone(), [entry.attributes.modified; 2]);
                    self.originals.push(
                        (index, Original { path, size: entry.size(), times, hash: placement.hash }),
                        entry.path.len(),
                    )?;
                }
                return self.results.record(&placement.row());
            }
            (None, Some(Placed::No(row))) => row,
            (None, Some(Placed::Contested)) if self.contested.len() < MAX_CONTESTED => {
                self.contested.push((arrival.clone(), placement.clone()));
                return Ok(());
            }
            (None, _) => {
                Row::failed(entry, "its name has been taken since the scan, perhaps by another spelling of it")
            }
        };
        arrival.draft.discard();
        self.results.record(&row)
    }

    /// Judges the files whose names had been taken. `paths` are all that the source has.
    pub(crate) fn settle_contests(&mut self, paths: &Spooled<(TreePath, bool)>) -> Result<(), Halt> {
        let (contested, tree) = (std::mem::take(&mut self.contested), self.staging.tree());
        let now: Vec<_> = contested.iter().map(|(_, it)| tree.stat(&it.slot.entry.path).ok().flatten()).collect();
        let there: Vec<&Entry> = now.iter().flatten().filter(|_| tree.is_file_system()).collect();
        let mut others = if there.is_empty() { Vec::new() } else { other_names(tree, &there, paths)? }.into_iter();
        for ((arrival, placement), now) in contested.iter().zip(&now) {
            self.attempt.go_on()?;
            let entry = &placement.slot.entry;
            let placed = arrival.try_to(|draft| match now.as_ref().and_then(|_| others.next()?) {
                Some(other) => Ok(Placed::No(Row::failed(entry, taken_for(&other)))),
                None => match tree.stat(&entry.path)? {
                    Some(now) => self.replace(draft, entry, &now),
                    None => draft.place(false).map(|()| Placed::Yes),
                },
            });
            let unsettled = self.staging.settle().err();
            let error = arrival.error.get().or(unsettled.as_ref());
            error.map_or(Ok(()), |error| self.attempt.check(error, tree))?;
            self.count(arrival, placement, placed, error)?;
        }
        Ok(())
    }

    /// Those that have been placed, by their places in the listing.
    pub(crate) fn take_originals(&mut self) -> io::Result<Sorted<(u64, Original)>> {
        std::mem::replace(&mut self.originals, Sorter::new(&self.attempt.context.storage.scratch)).finish()
    }
}
