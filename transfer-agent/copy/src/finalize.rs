//! What is done once, when every pair has stored its files.

use std::io;

use spanlease_model::problem::{Code, Failure};
use spanlease_storage::{Entry, Kind, Spooled, Staging};

use crate::{
    attempt::Attempt,
    error::{Halt, Obstacle},
    name_collisions::{Aliases, taken_for},
    results::Results,
};

/// Takes directories in the order of their paths, and hands each over after all that are in it.
fn innermost_first(
    directories: impl Iterator<Item = io::Result<Entry>>,
    mut each: impl FnMut(&Entry) -> Result<(), Halt>,
) -> Result<(), Halt> {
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

pub(crate) fn close_directories(
    attempt: &Attempt,
    directories: &Spooled<Entry>,
    staging: &dyn Staging,
    results: &Results,
) -> Result<(), Halt> {
    let (tree, mut aliases) = (staging.tree(), Aliases::new(&attempt.context.storage.scratch)?);
    // Removing it changes its directory's time.
    staging.clear_volumes().map_err(|error| attempt.about_destination(&error, Some(tree)))?;
    // Two new directories that the destination takes for one show only now.
    let mut is_distinct = |directory: &Entry| {
        let there = match tree.stat(&directory.path) {
            Ok(None) => staging
                .close_directory(&Entry { kind: Kind::Prefix, ..directory.clone() }, false)
                .and_then(|()| tree.stat(&directory.path)),
            there => there,
        };
        let Ok(Some(there)) = there else { return Ok(true) };
        aliases
            .earlier_name(tree, &there)?
            .map_or(Ok(true), |first| results.also_failed(directory, taken_for(&first)).map(|()| false))
    };
    let distinct =
        |directory: io::Result<Entry>| directory.and_then(|it| Ok(is_distinct(&it)?.then_some(it))).transpose();
    innermost_first(directories.read().filter_map(distinct), |directory| {
        attempt.go_on()?;
        let Err(error) = staging.close_directory(directory, attempt.number > 1) else { return Ok(()) };
        attempt.check(&error, staging.tree())?;
        Ok(results.also_failed(directory, error)?)
    })?;
    staging.settle().map_err(|error| attempt.about_destination(&error, Some(staging.tree())))?;
    // What has been written is in a directory that no longer has the destination's path.
    if staging.tree().is_lost() { Err(Halt::Blocked(Obstacle::StorageLost)) } else { Ok(()) }
}

/// Ends an atomic copy of which this many files have failed.
pub(crate) fn refuse_to_publish(attempt: &Attempt, failed: u64) -> Result<(), Failure> {
    match attempt.terms.options.atomic && failed > 0 {
        true => Err(Failure::new(Code::StorageError, format!("{failed} failed, so the atomic copy is not made"))),
        false => Ok(()),
    }
}
