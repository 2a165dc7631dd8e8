//! A tail-drop queue that drains at a given rate.

use std::time::{Duration, Instant};

use spanlease_model::Rate;

/// However slow a queue is, it holds this many bytes.
const MIN_DEPTH: usize = 12_000;

#[derive(Debug, Default)]
pub(crate) struct Queue {
    busy_until: Option<Instant>,
    rate: Rate,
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
        // After a rise, new packets wait only as long as the backlog takes at the new rate.
        let before = std::mem::replace(&mut self.rate, rate);
        if let Some(busy) = self.busy_until.as_mut().filter(|busy| rate > before && **busy > now) {
            *busy = now + (*busy - now).mul_f64(before.0 as f64 / rate.0 as f64);
        }
        let earliest = now.checked_sub(burst).unwrap_or(now);
        let start = self.busy_until.map_or(earliest, |busy| busy.max(earliest));
        let time_for = |bytes: usize| Duration::from_nanos(bytes as u64 * 8_000_000_000 / rate.0);
        if rate.is_zero() || start > now + depth.max(time_for(MIN_DEPTH)) {
            return None;
        }
        let done = start + time_for(bytes);
        self.busy_until = Some(done);
        Some(done.max(now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[allow(clippy::disallowed_methods, reason = "an Instant can only come from the clock")]
    fn a_backlog_from_a_low_rate_does_not_block_a_higher_one() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        let mut admit = |rate| queue.admit(now, 1250, rate, Duration::from_millis(20), Duration::ZERO);
        let slow: Vec<Instant> = std::iter::from_fn(|| admit(Rate(100_000))).collect();
        assert_eq!(slow.last(), Some(&(now + Duration::from_secs(1))));
        assert_eq!(admit(Rate::mbit(100)), Some(now + Duration::from_micros(1100)));
    }
}
