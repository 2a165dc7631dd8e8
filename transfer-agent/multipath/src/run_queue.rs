//! How long a session's thread waits for a core each time that it wakes, as the kernel has counted.

use std::{fs::File, os::unix::fs::FileExt, time::Duration};

/// The weight of the mean so far, against 1 for the latest period. One busy period alone is more often a hiccup.
const INERTIA: u32 = 3;

pub(crate) struct RunQueue {
    /// A kernel that keeps no such counts has no such file.
    counts: Option<File>,
    /// The nanoseconds that it had waited by the last look, and how often it had run.
    before: (u64, u64),
    mean_wait: Duration,
}

impl RunQueue {
    pub(crate) fn of_this_thread() -> Self {
        Self { counts: File::open("/proc/thread-self/schedstat").ok(), before: (0, 0), mean_wait: Duration::ZERO }
    }

    fn read(&self) -> Option<(u64, u64)> {
        let mut text = [0; 64];
        let len = self.counts.as_ref()?.read_at(&mut text, 0).ok()?;
        let mut numbers = str::from_utf8(&text[..len]).ok()?.split_whitespace().skip(1).map(|it| it.parse().ok());
        numbers.next()?.zip(numbers.next()?)
    }

    /// Over the last few calls.
    pub(crate) fn mean_wait(&mut self) -> Duration {
        if let Some((waited, runs)) = self.read().filter(|(_, runs)| *runs > self.before.1) {
            let latest = Duration::from_nanos(waited.saturating_sub(self.before.0) / (runs - self.before.1));
            (self.before, self.mean_wait) = ((waited, runs), (self.mean_wait * INERTIA + latest) / (INERTIA + 1));
        }
        self.mean_wait
    }
}
