//! The stats of a copy, shared between its threads and the job that reports it.

use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use spanlease_model::{
    excerpt,
    progress::{FileProblem, MAX_LISTED_PROBLEMS},
};
use spanlease_protocol::message::{CopyStats, Stage};
use tokio::sync::Notify;

use crate::tally::Tally;

/// The longest path or reason that is reported, in characters.
const MAX_TEXT: usize = 1024;

#[derive(Default)]
pub struct Progress {
    state: Mutex<(Stage, CopyStats)>,
    changed: Notify,
    /// The space that the needed files take beyond their bytes, in their last blocks.
    padding: AtomicU64,
}

impl Progress {
    pub fn snapshot(&self) -> (Stage, CopyStats) {
        self.state.lock().clone()
    }

    pub async fn stage_changed(&self) {
        self.changed.notified().await;
    }

    pub(crate) fn set_stage(&self, stage: Stage) {
        self.state.lock().0 = stage;
        self.changed.notify_one();
    }

    pub(crate) fn set_blocked(&self, cause: String) {
        self.state.lock().1.blocked = Some(cause);
        self.changed.notify_one();
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut CopyStats) -> T) -> T {
        change(&mut self.state.lock().1)
    }

    pub(crate) fn count_received(&self, tally: Tally) {
        self.update(|stats| {
            stats.received_bytes = stats.received_bytes.saturating_add(tally.bytes);
            stats.savings += tally.savings;
        });
    }

    /// Says something once, in words that name no file.
    pub(crate) fn warn(&self, warning: impl Into<String>) {
        let warning = warning.into();
        self.update(|CopyStats { warnings, .. }| {
            if !warnings.contains(&warning) {
                warnings.push(warning);
            }
        });
    }

    pub(crate) fn pad(&self, bytes: u64) {
        self.padding.fetch_add(bytes, Ordering::Relaxed);
    }

    /// About how much space the rest of the copy needs.
    pub(crate) fn space_left(&self) -> u64 {
        self.update(|stats| {
            let padding = self.padding.load(Ordering::Relaxed) / stats.needed_files.max(1);
            let padding = padding.saturating_mul(stats.needed_files.saturating_sub(stats.files.copied));
            stats.needed_bytes.saturating_sub(stats.received_bytes).saturating_add(padding).min(stats.space_bytes.0)
        })
    }

    /// Lists a file by name, if there is room.
    pub(crate) fn list_problem(&self, path: &[u8], skipped: bool, reason: &str) {
        let text = |bytes: &[u8]| excerpt(bytes, MAX_TEXT);
        self.update(|CopyStats { problems, .. }| {
            // Failures matter more than skipped files, and take their places in a full list.
            if !skipped
                && problems.len() == MAX_LISTED_PROBLEMS
                && let Some(index) = problems.iter().rposition(|it| it.skipped)
            {
                problems.remove(index);
            }
            if problems.len() < MAX_LISTED_PROBLEMS {
                problems.push(FileProblem { path: text(path), skipped, reason: text(reason.as_bytes()) });
            }
        });
    }
}
