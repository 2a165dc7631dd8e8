//! When one of an agent's copies was last behind its guarantee.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

const YIELD_FOR: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Contention(Mutex<Option<Instant>>);

impl Contention {
    pub(crate) fn on_behind(&self, now: Instant) {
        *self.0.lock() = Some(now);
    }

    pub(crate) fn is_on(&self, now: Instant) -> bool {
        self.0.lock().is_some_and(|at| now < at + YIELD_FOR)
    }
}
