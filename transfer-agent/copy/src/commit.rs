//! Makes verified bytes durable, a batch at a time: sync, write the journal, rename, sync the directories, and count.
//!
//! Just before each rename it looks at what has the name now, and judges again if that is not what the scan saw.
//!
//! It owns the order of those steps. A crash between any two loses at most the batch, and never a file that has been
//! counted.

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
use spanlease_storage::{
    BatchRunner, Destination, Entry, EntryKind, ExternalSorter, Sorted, SpillFile, StagedFile, Staging, TreePath,
};

use crate::{
    attempt::Attempt,
    digest::Hash,
    error::CopyError,
    journal::{Checkpoint, Event, Journal},
    name_collisions::{collision_message, other_names},
    plan::{LinkTarget, PlannedFile},
    policy::{conflict, keep_existing, refuse_overwrite},
    reports::ReportRow,
    results::ResultRecorder,
};

/// Groups of changes in a round of syncs. A group holds one descriptor at most, and two rounds may be open at once.
pub(crate) const BATCH: usize = 56;
/// A round in an object store takes several requests' time, whatever its size.
const OBJECT_STORE_BATCH: usize = 256;
/// A round costs about the same for one file as for many, so a small one waits this long for more.
const LINGER: Duration = Duration::from_millis(1);
/// Further files whose names have been taken since the scan fail.
const MAX_NAME_CONFLICTS: usize = 20_000;

/// A staged file, and the first error that it met. A sync that has failed may succeed the next time with its data lost,
/// so after an error nothing more is believed of it.
pub(crate) struct ReceivedFile {
    pub(crate) staged: Arc<dyn StagedFile>,
    pub(crate) error: OnceLock<io::Error>,
}

pub(crate) struct CommitOp {
    pub(crate) received: Arc<ReceivedFile>,
    pub(crate) action: Action,
    /// How many bytes had been written when it was queued.
    pub(crate) written: u64,
}

pub(crate) enum Action {
    Checkpoint(TreePath, Checkpoint),
    Place(Box<Placement>),
    Discard,
}

#[derive(Clone)]
pub(crate) struct Placement {
    /// Its entry is the version that was read.
    pub(crate) planned: PlannedFile,
    pub(crate) hash: Option<Hash>,
    /// The place in the listing of a file whose other names are waiting for it.
    pub(crate) link_target: Option<u64>,
}

enum Placed {
    Yes,
    /// What is there stays, and this is the result.
    No(ReportRow),
    /// Something has taken its name since the scan, and may be another of this transfer's files.
    NameTaken,
}

pub(crate) struct Committer<'a> {
    attempt: &'a Attempt,
    destination: &'a dyn Destination,
    staging: &'a dyn Staging,
    results: &'a ResultRecorder,
    journal: &'a Journal<'a>,
    /// For syncing, and for placing.
    runners: [BatchRunner; 2],
    name_conflicts: Vec<(Arc<ReceivedFile>, Placement)>,
    link_targets: ExternalSorter<(u64, LinkTarget)>,
}

impl ReceivedFile {
    pub(crate) fn new(staged: Arc<dyn StagedFile>) -> Arc<Self> {
        Arc::new(Self { staged, error: OnceLock::new() })
    }

    /// `None` if this has failed, or anything before it.
    pub(crate) fn try_to<T>(&self, job: impl FnOnce(&dyn StagedFile) -> io::Result<T>) -> Option<T> {
        self.error.get().is_none().then(|| job(&*self.staged))?.map_err(|error| self.error.set(error)).ok()
    }
}

impl Placement {
    pub(crate) fn row(&self) -> ReportRow {
        ReportRow { hash: self.hash, ..ReportRow::new(&self.planned.entry, Outcome::Copied) }
    }
}

impl<'a> Committer<'a> {
    pub(crate) fn new(journal: &'a Journal<'a>, destination: &'a dyn Destination, results: &'a ResultRecorder) -> Self {
        let (&Journal { attempt, staging, .. }, name_conflicts) = (journal, Vec::new());
        let runners = [(); 2].map(|()| BatchRunner::of(staging.tree()));
        let link_targets = ExternalSorter::new(&attempt.context.storage.scratch);
        Self { attempt, destination, staging, results, journal, runners, name_conflicts, link_targets }
    }

    /// How many groups of changes it takes in a round.
    pub(crate) fn round_size(&self) -> usize {
        if self.staging.tree().is_file_system() { BATCH } else { OBJECT_STORE_BATCH }
    }

    /// Runs until the queue closes. `durable` hears how many of the bytes written are synced.
    pub(crate) fn run(
        &mut self,
        queue: mpsc::Receiver<Vec<CommitOp>>,
        durable: mpsc::Sender<u64>,
    ) -> Result<(), CopyError> {
        let most = self.round_size();
        while let Ok(first) = queue.recv() {
            let mut groups: Vec<_> = [first].into_iter().chain(queue.try_iter()).take(most).collect();
            if groups.len() < most / 2 {
                thread::sleep(LINGER);
                groups.extend(queue.try_iter().take(most - groups.len()));
            }
            let batch: Vec<CommitOp> = groups.into_iter().flatten().collect();
            self.commit(&batch)?;
            let _ = durable.send(batch.last().map_or(0, |change| change.written));
        }
        Ok(())
    }

    pub(crate) fn commit(&mut self, batch: &[CommitOp]) -> Result<(), CopyError> {
        let (attempt, tree) = (self.attempt, self.staging.tree());
        let part_tags = self.runners[0].map(batch, |CommitOp { received, action, .. }| match action {
            Action::Checkpoint(_, checkpoint) => {
                received.try_to(|staged| staged.sync_to(checkpoint.position.offset))?
            }
            Action::Place(placement) => received.try_to(|staged| {
                placement.planned.entry.metadata.iter().for_each(|metadata| staged.set_metadata(metadata));
                staged.finish().map(|()| None)
            })?,
            Action::Discard => None,
        });
        // Data first: a resumed transfer never asks again for what the journal lists.
        let without_error = batch.iter().zip(part_tags).filter(|(change, _)| change.received.error.get().is_none());
        let events = without_error.filter_map(|(change, part_tag)| match &change.action {
            Action::Checkpoint(path, checkpoint) => Some((
                path.clone(),
                Event::Checkpoint(Checkpoint { part_tags: Vec::from_iter(part_tag), ..checkpoint.clone() }),
            )),
            Action::Place(placement) => Some((placement.planned.entry.path.clone(), Event::Done(placement.row()))),
            Action::Discard => None,
        });
        self.journal.append(events).map_err(|error| attempt.destination_error(&error, Some(tree)))?;

        attempt.check_cancelled()?;
        let mut runner = std::mem::take(&mut self.runners[1]);
        let objects_in_the_way =
            if tree.is_file_system() { Vec::new() } else { self.objects_above(batch, &mut runner) };
        let place = |CommitOp { received, action, .. }: &CommitOp| match action {
            Action::Place(placement) => received.try_to(|staged| {
                match objects_in_the_way.iter().find(|(directory, _)| placement.planned.entry.path.is_below(directory))
                {
                    Some((_, reason)) => Err(io::Error::other(reason.clone())),
                    None => self.place(staged, &placement.planned),
                }
            }),
            _ => None,
        };
        // Of two names that a file system takes for one, the first must win. It would take renames in turn anyway.
        let placed = if tree.is_file_system() { batch.iter().map(place).collect() } else { runner.map(batch, place) };
        self.runners[1] = runner;
        let sync_error = self.staging.sync_directories().err();
        for (CommitOp { received, action, .. }, placed) in batch.iter().zip(placed) {
            let error = received.error.get().or(sync_error.as_ref());
            error.map_or(Ok(()), |error| attempt.check_fatal(error, tree))?;
            match action {
                Action::Checkpoint(..) => {}
                Action::Discard => received.staged.discard(),
                Action::Place(placement) => self.record_result(received, placement, placed, error)?,
            }
        }
        Ok(())
    }

    /// A bucket does not refuse a key below an object's own, and some stores then destroy that object.
    fn objects_above(&self, batch: &[CommitOp], runner: &mut BatchRunner) -> Vec<(TreePath, String)> {
        let placed = batch
            .iter()
            .filter_map(|it| if let Action::Place(placement) = &it.action { Some(placement) } else { None });
        let directories =
            Vec::from_iter(placed.flat_map(|it| it.planned.entry.path.ancestors()).collect::<BTreeSet<_>>());
        let found = runner.map(&directories, |directory| match self.staging.tree().stat(directory) {
            Ok(existing) => conflict(FileKind::Directory, &existing?),
            Err(error) => Some(error.to_string()),
        });
        directories.into_iter().zip(found).filter_map(|(directory, reason)| Some((directory, reason?))).collect()
    }

    fn place(&self, staged: &dyn StagedFile, PlannedFile { entry, seen }: &PlannedFile) -> io::Result<Placed> {
        let (tree, terms) = (self.staging.tree(), &self.attempt.terms);
        let now = if seen.is_none() && tree.is_file_system() { None } else { tree.stat(&entry.path)? };
        match now {
            Some(now) if seen.as_ref().is_some_and(|seen| now.is_unchanged_since(seen)) => {
                // The version that was read may be older than the one that was listed.
                let goes_by_time = terms.options.overwrite == Overwrite::UnlessNewer;
                match goes_by_time.then(|| refuse_overwrite(self.attempt, entry, &now, self.destination)).flatten() {
                    Some(row) => Ok(Placed::No(row)),
                    None => staged.place(true).map(|()| Placed::Yes),
                }
            }
            Some(now) => self.replace(staged, entry, &now),
            None if tree.has_prefix(&entry.path)? => {
                self.replace(staged, entry, &Entry::bare(entry.path.clone(), EntryKind::Prefix))
            }
            // Not every store takes a condition, so it is given one only where a policy needs it.
            None if !tree.is_file_system() && terms.options.overwrite == Overwrite::Always && !terms.add_only => {
                staged.place(true).map(|()| Placed::Yes)
            }
            None => match staged.place(false) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(Placed::NameTaken),
                placed => placed.map(|()| Placed::Yes),
            },
        }
    }

    fn replace(&self, staged: &dyn StagedFile, entry: &Entry, now: &Entry) -> io::Result<Placed> {
        match keep_existing(self.attempt, entry, now, self.destination) {
            Some(row) => Ok(Placed::No(row)),
            None => staged.place(true).map(|()| Placed::Yes),
        }
    }

    fn record_result(
        &mut self,
        received: &Arc<ReceivedFile>,
        placement: &Placement,
        placed: Option<Placed>,
        error: Option<&io::Error>,
    ) -> io::Result<()> {
        let entry = &placement.planned.entry;
        let row = match (error, placed) {
            (Some(error), _) => ReportRow::failed(entry, error),
            (None, Some(Placed::Yes)) => {
                if let Some(index) = placement.link_target {
                    let (path, times) = (entry.path.clone(), [entry.attributes.modified; 2]);
                    self.link_targets.push(
                        (index, LinkTarget { path, size: entry.size(), times, hash: placement.hash }),
                        entry.path.len(),
                    )?;
                }
                return self.results.record(&placement.row());
            }
            (None, Some(Placed::No(row))) => row,
            (None, Some(Placed::NameTaken)) if self.name_conflicts.len() < MAX_NAME_CONFLICTS => {
                self.name_conflicts.push((received.clone(), placement.clone()));
                return Ok(());
            }
            (None, _) => {
                ReportRow::failed(entry, "its name has been taken since the scan, perhaps by another spelling of it")
            }
        };
        received.staged.discard();
        self.results.record(&row)
    }

    /// Judges the files whose names had been taken. `paths` are all that the source has.
    pub(crate) fn resolve_name_conflicts(&mut self, paths: &SpillFile<(TreePath, bool)>) -> Result<(), CopyError> {
        let (name_conflicts, tree) = (std::mem::take(&mut self.name_conflicts), self.staging.tree());
        let now: Vec<_> =
            name_conflicts.iter().map(|(_, it)| tree.stat(&it.planned.entry.path).ok().flatten()).collect();
        let existing: Vec<&Entry> = now.iter().flatten().filter(|_| tree.is_file_system()).collect();
        let mut others =
            if existing.is_empty() { Vec::new() } else { other_names(tree, &existing, paths)? }.into_iter();
        for ((received, placement), now) in name_conflicts.iter().zip(&now) {
            self.attempt.check_cancelled()?;
            let entry = &placement.planned.entry;
            let placed = received.try_to(|staged| match now.as_ref().and_then(|_| others.next()?) {
                Some(other) => Ok(Placed::No(ReportRow::failed(entry, collision_message(&other)))),
                None => match tree.stat(&entry.path)? {
                    Some(now) => self.replace(staged, entry, &now),
                    None => staged.place(false).map(|()| Placed::Yes),
                },
            });
            let sync_error = self.staging.sync_directories().err();
            let error = received.error.get().or(sync_error.as_ref());
            error.map_or(Ok(()), |error| self.attempt.check_fatal(error, tree))?;
            self.record_result(received, placement, placed, error)?;
        }
        Ok(())
    }

    /// Those that have been placed, by their places in the listing.
    pub(crate) fn take_link_targets(&mut self) -> io::Result<Sorted<(u64, LinkTarget)>> {
        std::mem::replace(&mut self.link_targets, ExternalSorter::new(&self.attempt.context.storage.scratch)).finish()
    }
}
