//! A tail-drop queue that drains at a fixed rate.

use std::time::{Duration, Instant};

use spanlease_model::Rate;

/// However slow a queue is, it holds this many bytes.
const LEAST_DEPTH: usize = 12_000;

#[derive(Debug, Default)]
pub(crate) struct Queue {
    busy_until: Option<Instant>,
}

impl Queue {
    /// When the packet will have left, or `None` if it finds more than `depth` ahead of it. After an idle time,
    /// `burst` worth of packets leaves at once, as from a token-bucket shaper.
    pub(crate) fn admit(
        &mut self,
        now: Instant,
        bytes: usize,
        rate: Rate,
        depth: Duration,
        burst: Duration,
    ) -> Option<Instant> {
        let earliest = now.checked_sub(burst).unwrap_or(now);
        let start = self.busy_until.map_or(earliest, |busy| busy.max(earliest));
        let time_for = |bytes: usize| Duration::from_nanos(bytes as u64 * 8_000_000_000 / rate.0);
        if rate.is_zero() || start > now + depth.max(time_for(LEAST_DEPTH)) {
            return None;
        }
        let done = start + time_for(bytes);
        self.busy_until = Some(done);
        Some(done.max(now))
    }
}
