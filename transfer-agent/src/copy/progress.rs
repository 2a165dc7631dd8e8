//! The tally of a copy, shared between its threads and the job that reports it.

use parking_lot::Mutex;
use spanlease_model::{
    control::{Stage, Tally},
    inert,
    transfer::{FileProblem, MAX_LISTED_PROBLEMS},
};
use tokio::sync::Notify;

use super::Halt;

/// The longest path or reason that is reported, in characters.
const MAX_TEXT: usize = 1024;

#[derive(Default)]
pub(crate) struct Progress {
    state: Mutex<(Stage, Tally)>,
    changed: Notify,
}

/// The path of `name` in the directory `parent`, for reports.
pub(super) fn join(parent: &[u8], name: &[u8]) -> Vec<u8> {
    if parent.is_empty() { name.into() } else { [parent, b"/", name].concat() }
}

impl Progress {
    pub(crate) fn snapshot(&self) -> (Stage, Tally) {
        self.state.lock().clone()
    }

    pub(crate) async fn stage_changed(&self) {
        self.changed.notified().await;
    }

    /// Records why the copy stopped, if it stopped short.
    pub(crate) fn settle(&self, result: Result<(), Halt>) {
        match result {
            Ok(()) => {}
            Err(Halt::Interrupted(error)) => self.reach(Stage::Interrupted(error.to_string())),
            Err(Halt::Failed(failure)) => self.reach(Stage::Failed(failure)),
        }
    }

    pub(super) fn reach(&self, stage: Stage) {
        self.state.lock().0 = stage;
        self.changed.notify_one();
    }

    pub(super) fn count(&self, change: impl FnOnce(&mut Tally)) {
        change(&mut self.state.lock().1);
    }

    pub(super) fn failed(&self, path: &[u8], reason: impl ToString) {
        self.problem(path, false, &reason.to_string());
    }

    /// A directory is counted among the files only when it fails.
    pub(super) fn directory_failed(&self, path: &[u8], reason: impl ToString) {
        self.count(|tally| tally.files.found += 1);
        self.failed(path, reason);
    }

    pub(super) fn skipped(&self, path: &[u8]) {
        self.problem(path, true, "not a file, directory or symbolic link");
    }

    fn problem(&self, path: &[u8], skipped: bool, reason: &str) {
        let text = |bytes: &[u8]| inert(bytes).chars().take(MAX_TEXT).collect();
        self.count(|tally| {
            *(if skipped { &mut tally.files.skipped } else { &mut tally.files.failed }) += 1;
            // Failures matter more than skipped files, and take their places in a full list.
            if !skipped
                && tally.problems.len() == MAX_LISTED_PROBLEMS
                && let Some(index) = tally.problems.iter().rposition(|it| it.skipped)
            {
                tally.problems.remove(index);
            }
            if tally.problems.len() < MAX_LISTED_PROBLEMS {
                tally.problems.push(FileProblem { path: text(path), skipped, reason: text(reason.as_bytes()) });
            }
        });
    }
}
