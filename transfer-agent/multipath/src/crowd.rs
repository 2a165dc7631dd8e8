//! Lets an agent's sessions wake less often when it has many, since waking up is most of what a slow one costs.

use std::{sync::Arc, time::Duration};

/// So many sessions keep the usual timers. Each as many more add that time again.
const FOR_TIMERS: usize = 50;
/// The same for the size of a batch.
const FOR_BATCHES: usize = 8;

/// Each session of an agent has a clone, and so counts.
#[derive(Clone, Debug, Default)]
pub struct Crowd(Arc<()>);

impl Crowd {
    pub(crate) fn slowdown(&self) -> Slowdown {
        let sessions = Arc::strong_count(&self.0) - 1;
        let [timers, batches] = [FOR_TIMERS, FOR_BATCHES].map(|step| sessions.div_ceil(step).max(1) as u32);
        Slowdown { timers, batches, ..Slowdown::NONE }
    }
}

/// How many times their usual length these are.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slowdown {
    pub(crate) timers: u32,
    pub(crate) batches: u32,
    /// The least time between the thread's turns, on a host whose cores are all taken. Otherwise it is zero.
    pub(crate) turn: Duration,
    /// Somebody waits for small messages, so batches shrink instead.
    pub(crate) has_messages: bool,
}

impl Slowdown {
    pub(crate) const NONE: Self = Self { timers: 1, batches: 1, turn: Duration::ZERO, has_messages: false };

    /// It lengthens no timer beyond `most`.
    pub(crate) fn of(self, time: Duration, most: Duration) -> Duration {
        time.saturating_mul(self.timers).min(most).max(time)
    }
}
