//! Gives staged files their names, syncs their directories, and counts them.
//!
//! Just before each rename it looks at what has the name now, and judges again if that is not what the scan saw. It owns
//! the files whose names had been taken, until they are judged.

use std::{collections::BTreeSet, io, sync::Arc};

use spanlease_model::{
    files::{FileKind, Outcome},
    options::Overwrite,
    progress::Savings,
};
use spanlease_storage::{
    BLOCK, BatchRunner, Destination, Entry, EntryKind, ExternalSorter, Sorted, SpillFile, StagedFile, Staging, TreePath,
};

use crate::{
    attempt::Attempt,
    digest::Hash,
    error::CopyError,
    journal::Journal,
    marker_names::MarkerNames,
    name_collisions::{collision_message, other_names},
    plan::{LinkTarget, PlannedFile},
    policy::{conflict, keep_existing, refuse_overwrite},
    received_file::ReceivedFile,
    reports::ReportRow,
    results::ResultRecorder,
};

/// Further files whose names have been taken since the scan fail.
const MAX_NAME_CONFLICTS: usize = 20_000;
/// Further marker files fail. One for a bucket waits in memory, with up to a part of its upload.
const MAX_MARKERS: usize = 100_000;
const MAX_MARKER_BYTES: u64 = 64 << 20;

#[derive(Clone)]
pub(crate) struct Placement {
    /// Its entry is the version that was read.
    pub(crate) planned: PlannedFile,
    pub(crate) hash: Option<Hash>,
    /// The place in the listing of a file whose other names are waiting for it.
    pub(crate) link_target: Option<u64>,
    pub(crate) savings: Savings,
}

enum Placed {
    Yes,
    /// What is there stays, and this is the result.
    No(ReportRow),
    /// Something has taken its name since the scan, and may be another of this transfer's files.
    NameTaken,
}

/// A file that is durable and in the journal, unless it has an error.
pub(crate) type Finished = (Arc<ReceivedFile>, Box<Placement>);

pub(crate) struct Placer<'a> {
    attempt: &'a Attempt,
    destination: &'a dyn Destination,
    staging: &'a dyn Staging,
    results: &'a ResultRecorder,
    name_conflicts: Vec<(Arc<ReceivedFile>, Placement)>,
    link_targets: ExternalSorter<(u64, LinkTarget)>,
    /// While this is set, marker files wait in `markers`.
    marker_names: Option<MarkerNames>,
    markers: Vec<Finished>,
    marker_bytes: u64,
}

impl Placement {
    pub(crate) fn row(&self) -> ReportRow {
        ReportRow { hash: self.hash, savings: self.savings, ..ReportRow::new(&self.planned.entry, Outcome::Copied) }
    }
}

impl<'a> Placer<'a> {
    pub(crate) fn new(journal: &Journal<'a>, destination: &'a dyn Destination, results: &'a ResultRecorder) -> Self {
        let &Journal { attempt, staging, .. } = journal;
        let link_targets = ExternalSorter::new(&attempt.context.storage.scratch);
        Self {
            attempt,
            destination,
            staging,
            results,
            name_conflicts: Vec::new(),
            link_targets,
            marker_names: None,
            markers: Vec::new(),
            marker_bytes: 0,
        }
    }

    pub(crate) fn hold_markers(&mut self) {
        self.marker_names = Some(MarkerNames::of(self.attempt));
    }

    pub(crate) fn take_markers(&mut self) -> Vec<Finished> {
        std::mem::take(&mut self.markers)
    }

    /// Returns the file unless it is a marker that now waits.
    fn hold(&mut self, file: Finished) -> Option<Finished> {
        let entry = &file.1.planned.entry;
        if file.0.error.get().is_some() || !self.marker_names.as_ref().is_some_and(|names| names.is_marker(entry)) {
            return Some(file);
        }
        let bytes = if self.staging.tree().is_file_system() { 0 } else { entry.size().min(BLOCK) };
        if self.markers.len() >= MAX_MARKERS || self.marker_bytes + bytes > MAX_MARKER_BYTES {
            let why = format!(
                "a transfer has at most {MAX_MARKERS} marker files, and into a bucket {} MiB of them",
                MAX_MARKER_BYTES >> 20
            );
            file.0.fail(io::Error::other(why));
            return Some(file);
        }
        self.marker_bytes += bytes;
        self.markers.push(file);
        None
    }

    pub(crate) fn place_all(&mut self, files: Vec<Finished>) -> Result<(), CopyError> {
        let files = Vec::from_iter(files.into_iter().filter_map(|file| self.hold(file)));
        if files.is_empty() {
            return Ok(());
        }
        let tree = self.staging.tree();
        // Of two names that a file system takes for one, the first must win. It would take renames in turn anyway.
        let placed = match tree.is_file_system() {
            true => {
                files.iter().map(|(file, it)| file.try_to(|staged| self.place(staged, &it.planned, false))).collect()
            }
            false => self.place_objects(&files),
        };
        let sync_error = self.staging.sync_directories().err();
        for ((received, placement), placed) in files.iter().zip(placed) {
            let error = received.error.get().or(sync_error.as_ref());
            error.map_or(Ok(()), |error| self.attempt.check_fatal(error, tree))?;
            self.record_result(received, placement, placed, error)?;
        }
        Ok(())
    }

    fn place_objects(&self, files: &[Finished]) -> Vec<Option<Placed>> {
        let (tree, paths) = (self.staging.tree(), Vec::from_iter(files.iter().map(|(_, it)| &it.planned.entry.path)));
        let (in_the_way, absent) = std::thread::scope(|scope| {
            let absent = scope.spawn(|| tree.known_absent(&paths));
            (self.objects_above(&paths), absent.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        });
        BatchRunner::of(tree).map(&Vec::from_iter(files.iter().zip(absent)), |((received, placement), is_absent)| {
            received.try_to(|staged| {
                match in_the_way.iter().find(|(it, _)| placement.planned.entry.path.is_below(it)) {
                    Some((_, reason)) => Err(io::Error::other(reason.clone())),
                    None => self.place(staged, &placement.planned, *is_absent),
                }
            })
        })
    }

    /// A bucket does not refuse a key below an object's own, and some stores then destroy that object.
    fn objects_above(&self, paths: &[&TreePath]) -> Vec<(TreePath, String)> {
        let (tree, directories) = (self.staging.tree(), paths.iter().flat_map(|path| path.ancestors()));
        let directories = Vec::from_iter(directories.collect::<BTreeSet<_>>());
        let found = BatchRunner::of(tree).map(&directories, |directory| match tree.stat(directory) {
            Ok(existing) => conflict(FileKind::Directory, &existing?),
            Err(error) => Some(error.to_string()),
        });
        directories.into_iter().zip(found).filter_map(|(directory, reason)| Some((directory, reason?))).collect()
    }

    fn place(&self, staged: &dyn StagedFile, planned: &PlannedFile, is_absent: bool) -> io::Result<Placed> {
        let PlannedFile { entry, seen } = planned;
        let (tree, terms) = (self.staging.tree(), &self.attempt.terms);
        let now = if is_absent || (seen.is_none() && tree.is_file_system()) { None } else { tree.stat(&entry.path)? };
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
            None if !is_absent && tree.has_prefix(&entry.path)? => {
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
