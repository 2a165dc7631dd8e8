//! What is done once, when every pair has stored its files.

use std::io;

use spanlease_model::problem::{Code, Failure};

use super::{Attempt, Halt, Obstacle, results::Results};
use crate::{
    spool::Spooled,
    storage::{Entry, Staging},
};

/// Takes directories in the order of their paths, and hands each over after all that are in it.
pub(super) fn innermost_first(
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

impl Attempt {
    pub(super) fn close_directories(
        &self,
        directories: &Spooled<Entry>,
        staging: &dyn Staging,
        results: &Results,
    ) -> Result<(), Halt> {
        innermost_first(directories.read(), |directory| {
            self.go_on()?;
            let Err(error) = staging.close_directory(directory, self.number > 1) else { return Ok(()) };
            self.check(&error, staging.tree())?;
            Ok(results.also_failed(directory, error)?)
        })?;
        staging.settle().map_err(|error| self.about_destination(&error, Some(staging.tree())))?;
        // What has been written is in a directory that no longer has the destination's path.
        if staging.tree().is_lost() { Err(Halt::Blocked(Obstacle::StorageLost)) } else { Ok(()) }
    }

    /// Ends an atomic copy of which this many files have failed.
    pub(super) fn refuse_to_publish(&self, failed: u64) -> Result<(), Failure> {
        match self.terms.options.atomic && failed > 0 && !self.terms.dry_run {
            true => Err(Failure::new(Code::StorageError, format!("{failed} failed, so the atomic copy is not made"))),
            false => Ok(()),
        }
    }
}
