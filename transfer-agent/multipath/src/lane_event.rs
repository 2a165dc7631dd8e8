//! What a transport tells the engine about one lane.

use std::time::Instant;

use bytes::Bytes;

use crate::{
    congestion::rate_control::Acked,
    frame::{End, Header, ProtocolViolation, StreamId},
    streams::send_buffer::FrameId,
};

#[derive(Debug)]
pub(crate) enum LaneEvent {
    /// A TLS handshake is complete, with this certificate of the peer.
    Connected(Bytes),
    /// The first queue pair works.
    Ready,
    Closed,
    Acked(Acked),
    /// No bytes means an ECN mark.
    Lost {
        sent: Instant,
        bytes: f64,
    },
    /// Large packets have begun to vanish, and smaller ones are used now.
    MtuReduced,
    Delivered(FrameId),
    Frame(Header, Bytes),
    /// A `Data` frame whose payload lies in several places. No piece is empty.
    Flowlet {
        stream: StreamId,
        offset: u64,
        end: Option<End>,
        pieces: Vec<Bytes>,
    },
    Violated(ProtocolViolation),
}
