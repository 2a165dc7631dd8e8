//! Markers tell a reader that something is complete, and so are placed after it, and not if it failed.
//!
//! A marker file, such as `_SUCCESS`, vouches for its directory, and a symbolic link for what it leads to. The first pair
//! has them all. It stages the files with the others, and a crash loses nothing but that.

use std::{collections::BTreeSet, io};

use spanlease_model::{
    files::{FileKind, Outcome},
    inert,
};
use spanlease_storage::{Destination, Entry, EntryKind, ExternalSorter, SpillFile, Staging, Tree, TreePath};

use crate::{attempt::Attempt, plan::PlannedFile, reports::ReportRow, results::ResultRecorder};

/// With more than this, every directory is opened to readers before the markers are placed.
const MAX_SCOPES: usize = 100_000;

/// What a marker vouches for. `None` for a link out of the tree.
fn scope(marker: &Entry) -> Option<TreePath> {
    match &marker.kind {
        EntryKind::Symlink(target) => marker.path.link_target(target),
        _ => Some(marker.path.parent()),
    }
}

/// Markers of one rank do not vouch for each other, and lower ranks go first.
pub(crate) type Rank = (u16, u8);

/// Links to files go first. Then, from the innermost directory outward: its other links, its marker files, and the links
/// to it.
fn rank(marker: &Entry, tree: &dyn Tree) -> Rank {
    let level = |path: &TreePath| u16::MAX - if path.is_empty() { 0 } else { path.depth().min(1000) as u16 };
    let target = scope(marker).filter(|it| marker.file_kind() == FileKind::Symlink && it.is_valid());
    match target.map(|it| (tree.stat(&it).ok().flatten().map(|found| found.file_kind()), it)) {
        Some((Some(FileKind::File), _)) => (0, 0),
        Some((Some(FileKind::Directory), target)) => (level(&target), 2),
        // A bucket shows no directories.
        Some((None, target)) if !tree.is_file_system() => (level(&target), 2),
        _ => (level(&marker.path.parent()), u8::from(marker.file_kind() == FileKind::File)),
    }
}

pub(crate) fn in_order(
    attempt: &Attempt,
    markers: impl Iterator<Item = io::Result<PlannedFile>>,
    tree: &dyn Tree,
) -> io::Result<impl Iterator<Item = io::Result<(Rank, PlannedFile)>>> {
    let mut sorter = ExternalSorter::new(&attempt.context.storage.scratch);
    for marker in markers {
        let marker = marker?;
        attempt.check_cancelled()?;
        let heap = 4 * marker.entry.path.len();
        sorter.push((rank(&marker.entry, tree), marker), heap)?;
    }
    sorter.finish()
}

/// The directories from which a mirror deletes. Their marker files wait for that, or readers would take old files for new.
pub(crate) struct Stale {
    directories: BTreeSet<TreePath>,
}

impl Stale {
    pub(crate) fn find(extraneous: Option<&SpillFile<Entry>>) -> io::Result<Self> {
        let mut directories = BTreeSet::new();
        for entry in extraneous.iter().flat_map(|it| it.read()) {
            directories.insert(entry?.path.parent());
            if directories.len() > MAX_SCOPES {
                break;
            }
        }
        Ok(Self { directories })
    }

    pub(crate) fn holds_up(&self, marker: &Entry) -> bool {
        let scope = marker.path.parent();
        let is_within = |it: &TreePath| *it == scope || it.is_below(&scope);
        marker.file_kind() == FileKind::File
            && (self.directories.len() > MAX_SCOPES || self.directories.range(&scope..).next().is_some_and(is_within))
    }
}

/// What is known when markers are placed, beyond the gaps.
#[derive(Clone, Copy, Default)]
pub(crate) struct Doubts {
    /// Of the other pairs' failures, only their number is known.
    pub(crate) others_failures: u64,
    /// The deletions that these markers have waited for were called off.
    pub(crate) stale_files_stay: bool,
}

/// The result for a marker that may not be placed.
pub(crate) fn withheld(marker: &Entry, results: &ResultRecorder, doubts: Doubts) -> Option<ReportRow> {
    let scope = scope(marker)?;
    let (outcome, why) = match results.gap_at(&scope) {
        Some((path, Outcome::Skipped)) => (Outcome::Skipped, format!("{} was left out", inert(&path.0))),
        Some((path, _)) => (Outcome::Failed, format!("{} failed", inert(&path.0))),
        None if doubts.stale_files_stay => {
            (Outcome::Failed, "files that the source lacks stay in its directory".into())
        }
        None if doubts.others_failures > 0 => (Outcome::Failed, "files of another pair of agents failed".into()),
        None => return None,
    };
    results.note_gap(&marker.path, outcome);
    Some(ReportRow::new(marker, outcome).because(outcome, format_args!("it is a marker, and is held back since {why}")))
}

/// Records what a real run would do with these.
pub(crate) fn predict_markers(
    attempt: &Attempt,
    markers: impl Iterator<Item = io::Result<PlannedFile>>,
    destination: &dyn Destination,
    results: &ResultRecorder,
    doubts: Doubts,
) -> io::Result<()> {
    in_order(attempt, markers, destination.tree())?.try_for_each(|marker| {
        let entry = marker?.1.entry;
        results.record(&withheld(&entry, results, doubts).unwrap_or_else(|| ReportRow::new(&entry, Outcome::WouldCopy)))
    })
}

/// New directories are the agent's alone so far, and empty ones are not there. Those that the markers lead to or vouch for
/// get their modes now, but stay writable. What goes wrong shows again when all are finished.
pub(crate) fn open_directories(
    markers: impl Iterator<Item = io::Result<PlannedFile>>,
    directories: &SpillFile<Entry>,
    staging: &dyn Staging,
) -> io::Result<()> {
    let mut scopes = BTreeSet::new();
    for marker in markers {
        scopes.extend(scope(&marker?.entry));
        if scopes.len() > MAX_SCOPES {
            scopes = [TreePath::default()].into();
            break;
        }
    }
    for directory in directories.read().take_while(|_| !scopes.is_empty()) {
        let mut directory = directory?;
        let path = &directory.path;
        let is_on_the_way = scopes.range(path..).next().is_some_and(|it| it == path || it.is_below(path));
        if is_on_the_way || path.ancestors().chain([TreePath::default()]).any(|it| scopes.contains(&it)) {
            directory.attributes.mode |= 0o700;
            let _ = staging.finish_directory(&directory, false);
        }
    }
    Ok(())
}
