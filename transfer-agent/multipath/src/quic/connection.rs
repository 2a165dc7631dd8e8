//! Frames over one QUIC connection, each on a short stream of its own.
//!
//! QUIC's acknowledgement counts as delivery. That is sound because [`QuicLane::poll`] empties every readable stream
//! before the connection is next allowed to send.

use std::{
    collections::{BTreeMap, HashMap},
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use quinn_proto::{
    Connection, ConnectionEvent, ConnectionHandle, Dir, Endpoint, EndpointEvent, Event, ReadError, StreamEvent,
    StreamId, Transmit, VarInt,
};
use rustls::pki_types::CertificateDer;
use spanlease_model::path_health::Transport;

use super::controller::{Feedback, FeedbackQueue};
use crate::{
    congestion::rate_control::Acked,
    frame::HEADER_LEN,
    lane_event::LaneEvent,
    lane_transport::{LaneTransport, PollContext, SendBudget, Sent},
    partial_frame::PartialFrame,
    path_spec::PathSpec,
    streams::send_buffer::FrameId,
};

/// A little more than QUIC adds to a packet, so that the backlog is never underestimated.
const PACKET_OVERHEAD: usize = 36;

/// Streams of one rank would take turns, so within a priority each has a rank of its own, and the oldest goes first.
const RANKS_PER_PRIORITY: i32 = 1 << 28;

/// So many packets are worth waking another thread for.
const LOADED_FROM: usize = 32;

/// Ten packets, until CUBIC has spoken.
const INITIAL_WINDOW: u64 = 12_000;

const CONCURRENT_FLOWLETS: (f64, f64) = (128.0, 4096.0);

/// Enough for a path that is full of the smallest messages. quinn sets memory aside for each.
pub(super) fn concurrent_flowlets(path: &PathSpec) -> VarInt {
    let in_flight = path.send_rate.max(path.receive_rate).bytes_per_second() * (2.0 * path.rtt.as_secs_f64() + 0.1);
    VarInt::from_u32((in_flight / HEADER_LEN as f64).clamp(CONCURRENT_FLOWLETS.0, CONCURRENT_FLOWLETS.1) as u32)
}

pub(crate) struct QuicLane {
    handle: ConnectionHandle,
    connection: Connection,
    feedback_queue: Arc<FeedbackQueue>,
    /// Each undelivered frame's id, if it has one, and its length.
    sending: BTreeMap<StreamId, (Option<FrameId>, usize)>,
    undelivered: usize,
    receiving: HashMap<StreamId, PartialFrame>,
    /// An estimate of the bytes written or lost but not yet sent, which quinn does not tell.
    backlog: usize,
    /// Nothing has been sent since the last write.
    unsent_since_write: bool,
    in_flight: u64,
    cubic_window: u64,
    ip_header: usize,
    last_mtu: u16,
    /// Packets sent and lost until the handshake ended. One that came before the peer listened says nothing of the path.
    handshake_packets: Option<(u64, u64)>,
    /// Packets that have yet to be decrypted, and what has come of those that have been.
    undigested: Vec<ConnectionEvent>,
    digested: Vec<LaneEvent>,
}

impl QuicLane {
    pub(super) fn new(handle: ConnectionHandle, connection: Connection, feedback_queue: Arc<FeedbackQueue>) -> Self {
        let ip_header = if connection.remote_address().is_ipv4() { 28 } else { 48 };
        Self {
            handle,
            connection,
            feedback_queue,
            sending: BTreeMap::new(),
            undelivered: 0,
            receiving: HashMap::new(),
            backlog: 0,
            last_mtu: 0,
            handshake_packets: None,
            undigested: Vec::new(),
            digested: Vec::new(),
            unsent_since_write: false,
            in_flight: 0,
            cubic_window: INITIAL_WINDOW,
            ip_header,
        }
    }

    pub(crate) fn handle(&self) -> ConnectionHandle {
        self.handle
    }

    /// The host's own address, where the kernel has said which, and the peer's.
    pub(crate) fn addresses(&self) -> (Option<IpAddr>, SocketAddr) {
        (self.connection.local_ip(), self.connection.remote_address())
    }

    pub(crate) fn receive(&mut self, event: ConnectionEvent) {
        self.connection.handle_event(event);
    }

    /// Keeps it for [`Self::digest`], or else for the next poll.
    pub(crate) fn receive_later(&mut self, event: ConnectionEvent) {
        self.undigested.push(event);
    }

    pub(crate) fn is_loaded(&self) -> bool {
        self.undigested.len() >= LOADED_FROM
    }

    /// Decrypts what has arrived and puts its frames together, which needs nothing that other lanes use.
    pub(crate) fn digest(&mut self) {
        self.undigested.drain(..).for_each(|event| self.connection.handle_event(event));
        let mut events = std::mem::take(&mut self.digested);
        while let Some(event) = self.connection.poll() {
            match event {
                Event::Connected => {
                    let path = self.connection.stats().path;
                    self.handshake_packets = Some((path.sent_packets, path.lost_packets));
                    events.push(self.peer_certificate().map_or(LaneEvent::Closed, LaneEvent::Connected))
                }
                Event::ConnectionLost { reason } => {
                    tracing::debug!(%reason, "lane closed");
                    events.push(LaneEvent::Closed);
                }
                Event::Stream(StreamEvent::Opened { dir }) => {
                    while let Some(id) = self.connection.streams().accept(dir) {
                        self.receiving.insert(id, PartialFrame::default());
                        events.extend(self.read(id));
                    }
                }
                Event::Stream(StreamEvent::Readable { id }) => events.extend(self.read(id)),
                Event::Stream(StreamEvent::Finished { id }) => {
                    if let Some((frame_id, len)) = self.sending.remove(&id) {
                        self.undelivered -= len;
                        events.extend(frame_id.map(LaneEvent::Delivered));
                    }
                }
                _ => {}
            }
        }
        self.digested = events;
    }

    pub(crate) fn follow_grant(&mut self, path: &PathSpec) {
        self.connection.set_max_concurrent_streams(Dir::Uni, concurrent_flowlets(path));
    }

    /// Two secrets that only the ends of this connection can derive, by RFC 8446's exporter.
    pub(crate) fn export_secret(&self, context: &[u8]) -> Option<[[u8; 32]; 2]> {
        let (mut secret, session) = ([[0; 32]; 2], self.connection.crypto_session());
        session.export_keying_material(secret.as_flattened_mut(), b"EXPORTER-spanlease-rdma-2", context).ok()?;
        Some(secret)
    }

    fn peer_certificate(&self) -> Option<Bytes> {
        let chain =
            self.connection.crypto_session().peer_identity()?.downcast::<Vec<CertificateDer<'static>>>().ok()?;
        Some(Bytes::copy_from_slice(chain.first()?))
    }

    fn read(&mut self, id: StreamId) -> Option<LaneEvent> {
        let partial = self.receiving.get_mut(&id)?;
        let mut stream = self.connection.recv_stream(id);
        let mut chunks = stream.read(true).ok()?;
        let complete = loop {
            match chunks.next(usize::MAX) {
                Ok(Some(chunk)) => {
                    if let Err(violation) = partial.extend(&chunk.bytes) {
                        return Some(LaneEvent::Violated(violation));
                    }
                }
                Ok(None) => break true,
                Err(ReadError::Reset(_)) => break false,
                Err(ReadError::Blocked) => return None,
            }
        };
        self.receiving.remove(&id).filter(|_| complete).map(PartialFrame::complete)
    }

    /// Forgets the connection. Returns a last datagram that tells the peer, if one is due.
    pub(crate) fn close(&mut self, now: Instant, endpoint: &mut Endpoint) -> Option<(Transmit, Vec<u8>)> {
        let mut buffer = Vec::new();
        let open = !self.connection.is_closed();
        self.connection.close(now, 0u32.into(), Bytes::new());
        let close_packet = self.connection.poll_transmit(now, 1, &mut buffer).filter(|_| open);
        if !self.connection.is_drained() {
            endpoint.handle_event(self.handle, EndpointEvent::drained());
        }
        close_packet.map(|transmit| (transmit, buffer))
    }
}

impl LaneTransport for QuicLane {
    fn kind(&self) -> Transport {
        Transport::Quic
    }

    fn probes_mtu_when_idle(&self) -> bool {
        true
    }

    fn rtt(&self) -> Duration {
        self.connection.rtt()
    }

    fn mtu(&self) -> usize {
        usize::from(self.connection.current_mtu()) + self.ip_header
    }

    fn backlog(&self) -> usize {
        self.backlog
    }

    fn in_flight(&self) -> f64 {
        self.in_flight as f64
    }

    fn cubic_window(&self) -> f64 {
        self.cubic_window as f64
    }

    fn packets(&self) -> (u64, u64) {
        let path = self.connection.stats().path;
        self.handshake_packets.map_or((0, 0), |(sent, lost)| (path.sent_packets - sent, path.lost_packets - lost))
    }

    fn pending_frames(&self) -> Box<dyn Iterator<Item = FrameId> + '_> {
        Box::new(self.sending.values().filter_map(|(frame_id, _)| *frame_id))
    }

    fn ping(&mut self) {
        self.connection.ping();
    }

    fn send(&mut self, frame_id: Option<FrameId>, chunks: &[Bytes], priority: u8) -> bool {
        let Some(id) = self.connection.streams().open(Dir::Uni) else { return false };
        let len = chunks.iter().map(Bytes::len).sum();
        let mut stream = self.connection.send_stream(id);
        let rank = i32::from(priority) * RANKS_PER_PRIORITY - (id.index() % RANKS_PER_PRIORITY as u64) as i32;
        let whole = stream.set_priority(rank).is_ok()
            && stream.write_chunks(&mut chunks.to_vec()).is_ok_and(|written| written.bytes == len)
            && stream.finish().is_ok();
        if whole {
            self.sending.insert(id, (frame_id, len));
            self.undelivered += len;
            self.backlog += len;
            self.unsent_since_write = true;
        } else {
            let _ = stream.reset(0u32.into());
        }
        whole
    }

    fn abandon(&mut self, frame_id: FrameId) {
        for (id, (_, len)) in self.sending.extract_if(.., |_, (own, _)| *own == Some(frame_id)) {
            let _ = self.connection.send_stream(id).reset(0u32.into());
            self.undelivered -= len;
        }
        self.backlog = self.backlog.min(self.undelivered);
    }

    fn timeout(&mut self) -> Option<Instant> {
        self.connection.poll_timeout()
    }

    fn poll(&mut self, now: Instant, context: PollContext<'_>, events: &mut Vec<LaneEvent>) -> bool {
        self.digest();
        let fired = self.timeout().is_some_and(|at| at <= now);
        if fired {
            self.connection.handle_timeout(now);
        }
        while let Some(event) = self.connection.poll_endpoint_events() {
            if let Some(reply) = context.endpoint.handle_event(self.handle, event) {
                self.connection.handle_event(reply);
            }
        }
        self.digest();
        events.append(&mut self.digested);
        for feedback in self.feedback_queue.events.lock().drain(..) {
            events.push(match feedback {
                Feedback::Acked { at, sent, bytes, packets, in_flight, cubic } => {
                    (self.in_flight, self.cubic_window) = (in_flight, cubic);
                    LaneEvent::Acked(Acked { at, sent, bytes: (bytes + packets * self.ip_header as u64) as f64 })
                }
                Feedback::Lost { sent, bytes, cubic } => {
                    (self.in_flight, self.cubic_window) = (self.in_flight.saturating_sub(bytes), cubic);
                    self.backlog += bytes as usize;
                    LaneEvent::Lost { sent, bytes: bytes as f64 }
                }
            });
        }
        if std::mem::replace(&mut self.last_mtu, self.connection.current_mtu()) > self.last_mtu {
            events.push(LaneEvent::MtuReduced);
        }
        self.backlog = self.backlog.min(self.undelivered);
        fired
    }

    fn transmit(&mut self, now: Instant, budget: SendBudget, buffer: &mut Vec<u8>) -> Option<Sent> {
        buffer.clear();
        let Some(transmit) = self.connection.poll_transmit(now, budget.packets.max(1), buffer) else {
            // If nothing came of a write, QUIC itself is holding it back, as it does until a new address is validated.
            if !self.unsent_since_write {
                self.backlog = 0;
            }
            return None;
        };
        self.unsent_since_write = false;
        let count = transmit.segment_size.map_or(1, |size| transmit.size.div_ceil(size));
        self.backlog = self.backlog.saturating_sub(transmit.size.saturating_sub(count * PACKET_OVERHEAD));
        self.in_flight += transmit.size as u64;
        let on_wire = transmit.size + count * self.ip_header;
        Some(Sent { datagrams: Some(transmit), on_wire })
    }
}
