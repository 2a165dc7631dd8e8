//! What is done once, when every pair has stored its files: directories get their modes and times.

use std::io;

use spanlease_model::problem::{Code, Failure};
use spanlease_storage::{Entry, EntryKind, SpillFile, Staging};

use crate::{
    attempt::Attempt,
    error::{BlockReason, CopyError},
    name_collisions::{CollisionDetector, collision_message},
    results::ResultRecorder,
};

/// Takes directories in the order of their paths, and hands each over after all that are in it.
fn innermost_first(
    directories: impl Iterator<Item = io::Result<Entry>>,
    mut each: impl FnMut(&Entry) -> Result<(), CopyError>,
) -> Result<(), CopyError> {
    let mut open: Vec<Entry> = Vec::new();
    for directory in directories {
        let directory = directory?;
        while let Some(done) = open.pop_if(|outer| !directory.path.is_below(&outer.path)) {
            each(&done)?;
        }
        open.push(directory);
    }
    open.iter().rev().try_for_each(each)
}

pub(crate) fn finish_directories(
    attempt: &Attempt,
    directories: &SpillFile<Entry>,
    staging: &dyn Staging,
    results: &ResultRecorder,
) -> Result<(), CopyError> {
    let (tree, mut collisions) = (staging.tree(), CollisionDetector::new(&attempt.context.storage.scratch)?);
    // Removing it changes its directory's time.
    staging.clear_volumes().map_err(|error| attempt.destination_error(&error, Some(tree)))?;
    // Two new directories that the destination takes for one show only now.
    let mut is_distinct = |directory: &Entry| {
        let existing = match tree.stat(&directory.path) {
            Ok(None) => staging
                .finish_directory(&Entry { kind: EntryKind::Prefix, ..directory.clone() }, false)
                .and_then(|()| tree.stat(&directory.path)),
            existing => existing,
        };
        let Ok(Some(existing)) = existing else { return Ok(true) };
        collisions.earlier_name(tree, &existing)?.map_or(Ok(true), |first| {
            results.record_unlisted_failure(directory, collision_message(&first)).map(|()| false)
        })
    };
    let distinct =
        |directory: io::Result<Entry>| directory.and_then(|it| Ok(is_distinct(&it)?.then_some(it))).transpose();
    innermost_first(directories.read().filter_map(distinct), |directory| {
        attempt.check_cancelled()?;
        let Err(error) = staging.finish_directory(directory, attempt.number > 1) else { return Ok(()) };
        attempt.check_fatal(&error, staging.tree())?;
        Ok(results.record_unlisted_failure(directory, error)?)
    })?;
    staging.sync_directories().map_err(|error| attempt.destination_error(&error, Some(staging.tree())))?;
    // What has been written is in a directory that no longer has the destination's path.
    if staging.tree().is_unavailable() { Err(CopyError::Blocked(BlockReason::StorageLost)) } else { Ok(()) }
}

/// Ends an atomic copy of which this many files have failed.
pub(crate) fn refuse_to_publish(attempt: &Attempt, failed: u64) -> Result<(), Failure> {
    match attempt.terms.options.atomic && failed > 0 {
        true => Err(Failure::new(Code::StorageError, format!("{failed} failed, so the atomic copy is not made"))),
        false => Ok(()),
    }
}
