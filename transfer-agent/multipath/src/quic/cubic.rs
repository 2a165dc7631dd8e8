//! CUBIC for a shared link, made to give way as a TCP flow would.
//!
//! An evenly paced flow meets far fewer of a full queue's drops than the bursts of the TCP flows beside it, and plain
//! CUBIC then takes about three quarters of the link. So a full queue counts as a loss here, and growth is slower.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use quinn_proto::{
    RttEstimator,
    congestion::{Controller, ControllerFactory, CubicConfig},
};

/// The speed of the clock that CUBIC grows by.
const CLOCK_SPEED: f64 = 0.5;
/// A loss with less of a queue than this says nothing about how long the queue can get.
const LEAST_QUEUE: Duration = Duration::from_millis(5);

pub(super) struct TcpFriendlyCubic {
    cubic: Box<dyn Controller>,
    created: Instant,
    queue: Duration,
    /// The queue at the last loss.
    full_queue: Duration,
    /// The queue has drained since the last cut, so its next peak is a new one.
    armed: bool,
    /// Whether enough was in flight to put the window to the test. If not, it must not grow.
    is_window_limited: bool,
}

impl Clone for TcpFriendlyCubic {
    fn clone(&self) -> Self {
        Self { cubic: self.cubic.clone_box(), ..*self }
    }
}

impl TcpFriendlyCubic {
    pub(super) fn new(now: Instant, mtu: u16) -> Self {
        let cubic = Arc::new(CubicConfig::default()).build(now, mtu);
        Self {
            cubic,
            created: now,
            queue: Duration::ZERO,
            full_queue: Duration::ZERO,
            armed: false,
            is_window_limited: true,
        }
    }

    fn slowed(&self, time: Instant) -> Instant {
        self.created + time.saturating_duration_since(self.created).mul_f64(CLOCK_SPEED)
    }

    pub(super) fn window(&self) -> u64 {
        self.cubic.window()
    }

    pub(super) fn set_mtu(&mut self, mtu: u16) {
        self.cubic.on_mtu_update(mtu);
    }

    pub(super) fn acked(&mut self, now: Instant, sent: Instant, bytes: u64, rtt: &RttEstimator) {
        self.queue = rtt.get().saturating_sub(rtt.min());
        if self.is_window_limited {
            self.cubic.on_ack(self.slowed(now), self.slowed(sent), bytes, false, rtt);
        }
    }

    /// `in_flight` is what was outstanding before the acknowledgement.
    pub(super) fn acks_ended(&mut self, now: Instant, in_flight: u64) {
        self.is_window_limited = 2 * in_flight >= self.window();
        self.armed |= self.queue < self.full_queue.mul_f64(0.7);
        if self.armed && self.full_queue >= LEAST_QUEUE && self.queue >= self.full_queue.mul_f64(0.95) {
            self.armed = false;
            self.cubic.on_congestion_event(self.slowed(now), self.slowed(now), false, 0);
        }
    }

    pub(super) fn lost(&mut self, now: Instant, sent: Instant, persistent: bool, bytes: u64) {
        // Losses go on for a moment while the queue is already draining, so the mark falls only slowly.
        (self.full_queue, self.armed) = (self.queue.max(self.full_queue.mul_f64(0.98)), false);
        self.cubic.on_congestion_event(self.slowed(now), self.slowed(sent), persistent, bytes);
    }
}
