//! The congestion controller that quinn sees. It passes what quinn learns to the lane, and holds nothing back.
//!
//! With a window this large quinn neither blocks nor paces, so a connection that sends nothing has nothing to send.
//! The lane does both itself, before a packet is built.

use std::{any::Any, sync::Arc, time::Instant};

use parking_lot::Mutex;
use quinn_proto::{
    RttEstimator,
    congestion::{Controller, ControllerFactory},
};

use super::cubic::TcpFriendlyCubic;

const UNLIMITED: u64 = 1 << 40;

#[derive(Clone, Copy, Debug)]
pub(super) enum Feedback {
    /// `cubic` is the window that CUBIC would allow.
    Acked { at: Instant, sent: Instant, bytes: u64, packets: u64, in_flight: u64, cubic: u64 },
    /// No bytes means an ECN mark.
    Lost { sent: Instant, bytes: u64, cubic: u64 },
}

/// Shared by a lane and its controller, which quinn owns and may rebuild when the peer's address changes.
#[derive(Debug, Default)]
pub(super) struct FeedbackQueue {
    pub(super) events: Mutex<Vec<Feedback>>,
}

impl ControllerFactory for FeedbackQueue {
    fn build(self: Arc<Self>, now: Instant, mtu: u16) -> Box<dyn Controller> {
        Box::new(Observer { queue: self, cubic: TcpFriendlyCubic::new(now, mtu), batch: None })
    }
}

#[derive(Clone)]
struct Observer {
    queue: Arc<FeedbackQueue>,
    cubic: TcpFriendlyCubic,
    /// The newest send time, the bytes and the packets of the acknowledgement being processed.
    batch: Option<(Instant, u64, u64)>,
}

impl Controller for Observer {
    fn on_ack(&mut self, now: Instant, sent: Instant, bytes: u64, _: bool, rtt: &RttEstimator) {
        let (newest, total, packets) = self.batch.unwrap_or((sent, 0, 0));
        self.batch = Some((newest.max(sent), total + bytes, packets + 1));
        self.cubic.acked(now, sent, bytes, rtt);
    }

    fn on_end_acks(&mut self, now: Instant, in_flight: u64, _: bool, _: Option<u64>) {
        if let Some((sent, bytes, packets)) = self.batch.take() {
            self.cubic.acks_ended(now, in_flight + bytes);
            let cubic = self.cubic.window();
            self.queue.events.lock().push(Feedback::Acked { at: now, sent, bytes, packets, in_flight, cubic });
        }
    }

    fn on_congestion_event(&mut self, now: Instant, sent: Instant, persistent: bool, bytes: u64) {
        self.cubic.lost(now, sent, persistent, bytes);
        self.queue.events.lock().push(Feedback::Lost { sent, bytes, cubic: self.cubic.window() });
    }

    fn on_mtu_update(&mut self, mtu: u16) {
        self.cubic.set_mtu(mtu);
    }

    fn window(&self) -> u64 {
        UNLIMITED
    }

    fn clone_box(&self) -> Box<dyn Controller> {
        Box::new(self.clone())
    }

    fn initial_window(&self) -> u64 {
        UNLIMITED
    }

    fn into_any(self: Box<Self>) -> Box<dyn Any> {
        self
    }
}
