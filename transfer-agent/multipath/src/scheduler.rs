//! Which lane takes the next flowlet, and how a path's grant is shared among its lanes.

use std::time::{Duration, Instant};

use crate::frame::{MAX_FLOWLET, MIN_FLOWLET};

/// What the scheduler knows of a lane, whatever its transport.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LaneEstimate {
    /// Bytes per second.
    pub(crate) rate: f64,
    /// Bytes taken but not yet sent.
    pub(crate) backlog: f64,
    pub(crate) rtt: Duration,
    pub(crate) loss: f64,
    pub(crate) has_room: bool,
}

impl LaneEstimate {
    /// About 2 ms of the lane's rate. On a slow lane even the usual least would hold up the receiver, so it shrinks.
    pub(crate) fn flowlet_size(&self) -> usize {
        let least = ((self.rate * 0.008) as usize).clamp(MIN_FLOWLET / 4, MIN_FLOWLET);
        ((self.rate * 0.002) as usize).clamp(least, MAX_FLOWLET)
    }

    /// Seconds until `bytes` more would have arrived, with the likely wait for a resend.
    pub(crate) fn arrival(&self, bytes: usize) -> f64 {
        let resend_chance = (self.loss * (bytes as f64 / 1400.0).ceil()).min(1.0);
        (self.backlog + bytes as f64) / self.rate + self.rtt.as_secs_f64() * (0.5 + resend_chance)
    }
}

/// The lane with room that would deliver a flowlet soonest, unless a lane that is busy now could deliver all of
/// `queued` before then. That keeps the tail of a stream, and a small message, off a slow path.
pub(crate) fn choose<K: Copy>(lanes: &[(K, LaneEstimate)], queued: usize) -> Option<(K, LaneEstimate)> {
    let next = |estimate: &LaneEstimate| estimate.arrival(estimate.flowlet_size().min(queued));
    let best =
        lanes.iter().filter(|(_, estimate)| estimate.has_room).min_by(|a, b| next(&a.1).total_cmp(&next(&b.1)))?;
    lanes.iter().all(|(_, other)| other.has_room || other.arrival(queued) >= next(&best.1)).then_some(*best)
}

/// Decides when a path that stays below its grant tries another source port, and so another ECMP member.
#[derive(Debug, Default)]
pub(crate) struct EcmpExplorer {
    /// The last try, or the start of the shortfall.
    since: Option<Instant>,
    best: f64,
    tries_without_gain: u32,
}

impl EcmpExplorer {
    /// Lanes beyond this replace the slowest.
    pub(crate) const LANES: usize = 8;
    const MAX_FAST_TRIES: u32 = 40;
    const SLOW_PACE: Duration = Duration::from_secs(5);

    /// Where every try costs packets, they come much more rarely.
    pub(crate) fn pace(rtt: Duration, shallow: bool) -> Duration {
        (rtt * 6).max(Duration::from_millis(60)) * if shallow { 10 } else { 1 }
    }

    /// `shortfall` is the rate that the path reaches, while that is too little. Each try disturbs the lanes that are
    /// there, so they come quickly only if the path is `far_short`. True when it is time to try.
    pub(crate) fn due(&mut self, now: Instant, pace: Duration, shortfall: Option<f64>, far_short: bool) -> bool {
        let Some(rate) = shortfall else {
            self.since = None;
            return false;
        };
        let wait =
            if far_short && self.tries_without_gain < Self::MAX_FAST_TRIES { pace } else { pace.max(Self::SLOW_PACE) };
        if now < *self.since.get_or_insert(now + pace) + wait {
            return false;
        }
        // A clear gain means that there is more to find, and a clear fall that the path has changed.
        if rate > self.best * 1.15 || rate < self.best * 0.6 {
            (self.best, self.tries_without_gain) = (rate, 0);
        }
        self.tries_without_gain += 1;
        self.since = Some(now);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lane(mbit: f64, rtt_ms: u64, has_room: bool) -> LaneEstimate {
        LaneEstimate {
            rate: mbit * 125e3,
            backlog: if has_room { 0.0 } else { 100e3 },
            rtt: Duration::from_millis(rtt_ms),
            loss: 0.0,
            has_room,
        }
    }

    #[test]
    fn bulk_data_uses_a_long_path_but_the_tail_waits_for_the_short_one() {
        let lanes = [("short", lane(600.0, 5, false)), ("long", lane(300.0, 40, true))];
        assert_eq!(choose(&lanes, 8 << 20).map(|(name, _)| name), Some("long"));
        assert!(choose(&lanes, 200 << 10).is_none());
    }

    #[test]
    fn of_two_free_lanes_the_sooner_arrival_wins() {
        let lossy = LaneEstimate { loss: 0.1, ..lane(600.0, 5, true) };
        assert_eq!(choose(&[("lossy", lossy), ("clean", lane(600.0, 8, true))], 1 << 20).unwrap().0, "clean");
    }
}
