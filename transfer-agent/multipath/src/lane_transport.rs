//! What a lane runs on. The engine reaches a transport's data path only through this enum.

use std::time::{Duration, Instant};

use bytes::Bytes;

use crate::{
    lane_event::LaneEvent,
    quic::{Connector, QuicLane},
    rdma::RdmaLane,
    streams::send_buffer::FrameId,
};

pub(crate) enum LaneTransport {
    Quic(Box<QuicLane>),
    Rdma(Box<RdmaLane>),
}

macro_rules! either {
    ($transport:expr, $lane:ident => $call:expr) => {
        match $transport {
            LaneTransport::Quic($lane) => $call,
            LaneTransport::Rdma($lane) => $call,
        }
    };
}

impl LaneTransport {
    pub(crate) fn is_rdma(&self) -> bool {
        matches!(self, Self::Rdma(_))
    }

    pub(crate) fn quic(&mut self) -> Option<&mut QuicLane> {
        if let Self::Quic(lane) = self { Some(lane) } else { None }
    }

    pub(crate) fn rdma(&self) -> Option<&RdmaLane> {
        if let Self::Rdma(lane) = self { Some(lane) } else { None }
    }

    pub(crate) fn rdma_mut(&mut self) -> Option<&mut RdmaLane> {
        if let Self::Rdma(lane) = self { Some(lane) } else { None }
    }

    pub(crate) fn rtt(&self) -> Duration {
        either!(self, lane => lane.rtt())
    }

    /// RDMA's round trips are of whole writes, and are read when the thread next runs, so they vary far more than
    /// QUIC's.
    pub(crate) fn jitter(&self) -> Duration {
        self.rdma().map_or(Duration::ZERO, RdmaLane::jitter)
    }

    /// How long an answer may take.
    pub(crate) fn longest_rtt(&self) -> Duration {
        self.rtt() + 4 * self.jitter()
    }

    /// The largest IP packet that it sends.
    pub(crate) fn mtu(&self) -> usize {
        either!(self, lane => lane.mtu())
    }

    /// Bytes taken but not yet sent.
    pub(crate) fn backlog(&self) -> usize {
        either!(self, lane => lane.backlog())
    }

    pub(crate) fn in_flight(&self) -> f64 {
        either!(self, lane => lane.in_flight())
    }

    /// The bytes in flight that CUBIC would allow.
    pub(crate) fn cubic_window(&self) -> f64 {
        if let Self::Quic(lane) = self { lane.cubic_window() } else { 0.0 }
    }

    /// Packets sent and lost.
    pub(crate) fn packets(&self) -> (u64, u64) {
        either!(self, lane => lane.packets())
    }

    /// Those that it has taken and not delivered.
    pub(crate) fn pending_frames(&self) -> impl Iterator<Item = FrameId> {
        let quic = if let Self::Quic(lane) = self { Some(lane.pending_frames()) } else { None };
        quic.into_iter().flatten().chain(self.rdma().into_iter().flat_map(RdmaLane::pending_frames))
    }

    /// The higher `priority` goes first. False if it takes nothing for now.
    pub(crate) fn send(&mut self, frame_id: Option<FrameId>, chunks: &[Bytes], priority: u8) -> bool {
        match self {
            Self::Quic(lane) => return lane.send(frame_id, chunks, priority),
            Self::Rdma(lane) => lane.send(frame_id, chunks, priority),
        }
        true
    }

    /// Stops sending a frame that another lane delivered.
    pub(crate) fn abandon(&mut self, frame_id: FrameId) {
        either!(self, lane => lane.abandon(frame_id));
    }

    pub(crate) fn ping(&mut self) {
        either!(self, lane => lane.ping());
    }

    /// Runs timers and collects all that has happened. True if there may be something new to send.
    pub(crate) fn poll(&mut self, now: Instant, connector: &mut Connector, events: &mut Vec<LaneEvent>) -> bool {
        match self {
            Self::Quic(lane) => lane.poll(now, &mut connector.endpoint, events),
            Self::Rdma(lane) => lane.poll(now, events),
        }
    }
}
