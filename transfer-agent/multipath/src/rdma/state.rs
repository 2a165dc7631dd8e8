//! RDMA's state on one path: why it has no lane, and when to try again.

use std::time::{Duration, Instant};

use super::selector::TransportSelector;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);
/// For what only an operator can fix.
const PERMANENT_FAILURE_PAUSE: Duration = Duration::from_secs(30);
/// A lane that has worked this long has earned a quick replacement.
const PROVEN_AFTER: Duration = Duration::from_secs(10);
/// In characters, since a peer may supply one.
const LONGEST_REASON: usize = 300;

pub(crate) struct RdmaState {
    /// One of the two ends allows no data on QUIC.
    pub(crate) required: bool,
    pub(crate) selector: TransportSelector,
    /// The largest IP packet that the path's QUIC lanes have got through.
    pub(crate) largest_packet: usize,
    /// A pair has failed, so the port's MTU may be more than the path's.
    pub(crate) doubts_mtu: bool,
    /// The follower has asked, and heard nothing since.
    pub(crate) asked: bool,
    /// The last note that was logged.
    pub(crate) logged_note: Option<String>,
    failure: Option<String>,
    permanent: bool,
    up_since: Option<Instant>,
    ever_up: bool,
    failures: u32,
    retry_at: Option<Instant>,
    serial: u32,
}

impl RdmaState {
    pub(crate) fn new() -> Self {
        Self {
            required: false,
            selector: TransportSelector::default(),
            largest_packet: 0,
            doubts_mtu: false,
            asked: false,
            logged_note: None,
            failure: None,
            permanent: false,
            up_since: None,
            ever_up: false,
            failures: 0,
            retry_at: None,
            // So that a leader which has started afresh does not repeat the numbers that its peer still holds.
            // The scenarios on a virtual clock must run the same way every time.
            serial: if cfg!(test) { u32::MAX - 2 } else { rand::random() },
        }
    }

    pub(crate) fn next_serial(&mut self) -> u32 {
        self.serial = self.serial.wrapping_add(1);
        self.serial
    }

    /// Why the path has no working lane, once that is known.
    pub(crate) fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }

    /// Why the path will never carry data, if that is so.
    pub(crate) fn refusal(&self) -> Option<&str> {
        self.failure().filter(|_| self.required && self.permanent)
    }

    pub(crate) fn may_try(&self, now: Instant) -> bool {
        self.retry_at.is_none_or(|at| at <= now)
    }

    pub(crate) fn try_at_once(&mut self) {
        self.retry_at = None;
    }

    /// Pauses for longer each time.
    pub(crate) fn pause(&mut self, rtt: Duration, now: Instant) {
        self.retry_at = Some(now + 2 * rtt + (FIRST_PAUSE * (1 << self.failures.min(8))).min(LONGEST_PAUSE));
        self.failures += 1;
    }

    /// One pair of a working lane has failed.
    pub(crate) fn on_pair_failure(&mut self, now: Instant) {
        self.doubts_mtu = true;
        self.retry_at = self.retry_at.max(Some(now + FIRST_PAUSE));
    }

    pub(crate) fn on_lane_up(&mut self, now: Instant) {
        (self.failure, self.permanent, self.retry_at) = (None, false, None);
        (self.up_since, self.ever_up) = (Some(now), true);
    }

    /// The path has no lane. An address vanishes with its link, so nothing counts as `permanent` where RDMA has worked.
    pub(crate) fn failed(&mut self, reason: &str, permanent: bool, now: Instant) {
        if self.up_since.take().is_some_and(|since| now > since + PROVEN_AFTER) {
            self.failures = 0;
        }
        self.failure = Some(reason.chars().take(LONGEST_REASON).collect());
        self.permanent = permanent && !self.ever_up;
        self.pause(Duration::ZERO, now);
        if self.permanent {
            self.retry_at = Some(now + PERMANENT_FAILURE_PAUSE);
        }
    }
}
