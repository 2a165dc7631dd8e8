//! The congestion controller that quinn sees. It passes what quinn learns to the lane, and sets no rate itself.

use std::{
    any::Any,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Instant,
};

use parking_lot::Mutex;
use quinn_proto::{
    RttEstimator,
    congestion::{Controller, ControllerFactory, CubicConfig},
};

#[derive(Clone, Copy, Debug)]
pub(super) enum Feedback {
    Acked {
        at: Instant,
        sent: Instant,
        bytes: u64,
        packets: u64,
        in_flight: u64,
    },
    /// No bytes means an ECN mark.
    Lost {
        sent: Instant,
        bytes: u64,
    },
}

/// Shared by a lane and its controller, which quinn owns and may rebuild when the peer's address changes.
#[derive(Debug)]
pub(super) struct Window {
    /// The safety bound on bytes in flight.
    pub(super) bound: AtomicU64,
    /// On a shared link, CUBIC decides below the bound.
    pub(super) cubic: AtomicBool,
    pub(super) feedback: Mutex<Vec<Feedback>>,
}

impl Window {
    pub(super) const MIN: u64 = 64 << 10;

    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self { bound: AtomicU64::new(Self::MIN), cubic: AtomicBool::new(false), feedback: Mutex::default() })
    }
}

impl ControllerFactory for Window {
    fn build(self: Arc<Self>, now: Instant, mtu: u16) -> Box<dyn Controller> {
        Box::new(Observer { window: self, cubic: Arc::new(CubicConfig::default()).build(now, mtu), batch: None })
    }
}

struct Observer {
    window: Arc<Window>,
    cubic: Box<dyn Controller>,
    /// The newest send time, the bytes and the packets of the acknowledgement being processed.
    batch: Option<(Instant, u64, u64)>,
}

impl Controller for Observer {
    fn on_ack(&mut self, now: Instant, sent: Instant, bytes: u64, app_limited: bool, rtt: &RttEstimator) {
        let (newest, total, packets) = self.batch.unwrap_or((sent, 0, 0));
        self.batch = Some((newest.max(sent), total + bytes, packets + 1));
        if self.window.cubic.load(Relaxed) {
            // Held back by the grant, CUBIC would otherwise grow a window that it never tested.
            let capped = self.cubic.window() >= self.window.bound.load(Relaxed);
            self.cubic.on_ack(now, sent, bytes, app_limited || capped, rtt);
        }
    }

    fn on_end_acks(&mut self, now: Instant, in_flight: u64, _: bool, _: Option<u64>) {
        if let Some((sent, bytes, packets)) = self.batch.take() {
            self.window.feedback.lock().push(Feedback::Acked { at: now, sent, bytes, packets, in_flight });
        }
    }

    fn on_congestion_event(&mut self, now: Instant, sent: Instant, persistent: bool, bytes: u64) {
        self.window.feedback.lock().push(Feedback::Lost { sent, bytes });
        if self.window.cubic.load(Relaxed) {
            self.cubic.on_congestion_event(now, sent, persistent, bytes);
        }
    }

    fn on_mtu_update(&mut self, mtu: u16) {
        self.cubic.on_mtu_update(mtu);
    }

    fn window(&self) -> u64 {
        let bound = self.window.bound.load(Relaxed);
        if self.window.cubic.load(Relaxed) { bound.min(self.cubic.window()) } else { bound }
    }

    fn clone_box(&self) -> Box<dyn Controller> {
        Box::new(Self { window: self.window.clone(), cubic: self.cubic.clone_box(), batch: None })
    }

    fn initial_window(&self) -> u64 {
        self.window()
    }

    fn into_any(self: Box<Self>) -> Box<dyn Any> {
        self
    }
}
