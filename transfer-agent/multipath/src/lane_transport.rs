//! What a lane runs on. The engine reaches a transport's data path only through this trait.

use std::{
    any::Any,
    time::{Duration, Instant},
};

use bytes::Bytes;
use quinn_proto::{Endpoint, Transmit};
use spanlease_model::path_health::Transport;

use crate::{congestion::token_bucket::TokenBucket, lane_event::LaneEvent, streams::send_buffer::FrameId};

/// What a lane shares with others.
pub(crate) struct PollContext<'a> {
    pub(crate) endpoint: &'a mut Endpoint,
    /// The receiver's half of enforcing the path's grant.
    pub(crate) policer: &'a mut TokenBucket,
}

/// What a lane may send in one turn.
#[derive(Clone, Copy)]
pub(crate) struct SendBudget {
    /// Zero for a heartbeat alone.
    pub(crate) packets: usize,
    /// In bytes per second.
    pub(crate) rate: f64,
}

pub(crate) struct Sent {
    /// A device or the kernel sends its own packets, so only QUIC gives datagrams.
    pub(crate) datagrams: Option<Transmit>,
    /// Its size at the IP level.
    pub(crate) on_wire: usize,
}

/// What a transport with a congestion control of its own has found.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Throughput {
    /// In bytes per second. `None` while it takes all that it is given.
    pub(crate) limit: Option<f64>,
    /// It meets loss or a queue, so the limit is the network's and not the hosts'.
    pub(crate) is_congested: bool,
}

pub(crate) trait LaneTransport: Any + Send {
    fn kind(&self) -> Transport;

    fn rtt(&self) -> Duration;

    /// How much its round trips differ, where that is far more than QUIC's do.
    fn jitter(&self) -> Duration {
        Duration::ZERO
    }

    /// From sending a frame to hearing that it is delivered.
    fn delivery_time(&self) -> Duration {
        self.rtt()
    }

    /// The largest IP packet that it sends.
    fn mtu(&self) -> usize;

    /// Whether it has to run empty now and then to find that size.
    fn probes_mtu_when_idle(&self) -> bool {
        false
    }

    /// Bytes taken but not yet sent.
    fn backlog(&self) -> usize;

    fn in_flight(&self) -> f64;

    /// Whether more data may be sent.
    fn is_open(&self, window: f64) -> bool {
        self.in_flight() < window
    }

    /// The bytes in flight that CUBIC would allow.
    fn cubic_window(&self) -> f64 {
        0.0
    }

    /// `None` if it leaves congestion to the lane's rate control.
    fn throughput(&self) -> Option<Throughput> {
        None
    }

    /// Packets sent and lost.
    fn packets(&self) -> (u64, u64);

    /// Those that it has taken and not delivered.
    fn pending_frames(&self) -> Box<dyn Iterator<Item = FrameId> + '_>;

    /// The higher `priority` goes first. False if it takes nothing for now.
    fn send(&mut self, frame_id: Option<FrameId>, chunks: &[Bytes], priority: u8) -> bool;

    /// Stops sending a frame that another lane delivered, as far as it can.
    fn abandon(&mut self, frame_id: FrameId);

    fn ping(&mut self);

    /// When it wants a heartbeat sent for a reason of its own.
    fn ping_due(&self) -> Option<Instant> {
        None
    }

    /// When it has to be polled, even if nothing arrives.
    fn timeout(&mut self) -> Option<Instant> {
        None
    }

    /// Runs timers and collects all that has happened. True if there may be something new to send.
    fn poll(&mut self, now: Instant, context: PollContext<'_>, events: &mut Vec<LaneEvent>) -> bool;

    /// `None` if it has nothing to send. Datagrams are built in `buffer`.
    fn transmit(&mut self, now: Instant, budget: SendBudget, buffer: &mut Vec<u8>) -> Option<Sent>;
}

impl dyn LaneTransport {
    /// How long an answer may take.
    pub(crate) fn longest_rtt(&self) -> Duration {
        self.rtt() + 4 * self.jitter()
    }

    /// For opening and closing a lane, which each transport does in its own way.
    pub(crate) fn downcast<T: LaneTransport>(&self) -> Option<&T> {
        (self as &dyn Any).downcast_ref()
    }

    pub(crate) fn downcast_mut<T: LaneTransport>(&mut self) -> Option<&mut T> {
        (self as &mut dyn Any).downcast_mut()
    }
}
