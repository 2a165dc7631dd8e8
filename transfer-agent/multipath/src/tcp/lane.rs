//! Frames over one TCP connection.
//!
//! The kernel's acknowledgements say that the path works, even while a loss holds up the stream, and so answer the
//! heartbeats. They do not say that the peer has a frame. For that the peer counts the frames, and sends receipts.

use std::{
    cell::Cell,
    collections::VecDeque,
    time::{Duration, Instant},
};

use bytes::Bytes;
use spanlease_model::path_health::Transport;

use super::{
    port::{TcpInfo, TcpPort},
    send_queue::SendQueue,
};
use crate::{
    congestion::rate_control::Acked,
    frame::{HEADER_LEN, Header, MAX_FLOWLET, MIN_FLOWLET, ProtocolViolation},
    lane_event::LaneEvent,
    lane_transport::{LaneTransport, PollContext, SendBudget, Sent, Throughput},
    partial_frame::PartialFrame,
    streams::send_buffer::FrameId,
};

const TLS_RECORD: usize = 16 << 10;
const TLS_OVERHEAD: usize = 22;
/// Asking the kernel takes the socket's lock.
const INFO_EVERY: Duration = Duration::from_millis(1);
/// A peer's kernel answers for a process that has stopped, so it is believed only this long after the peer last wrote.
const TRUST_KERNEL_FOR: Duration = Duration::from_secs(1);
/// Receipts are at least this far apart, and far enough to take a fifth of their direction's rate.
const RECEIPT_EVERY: Duration = Duration::from_millis(2);
const RECEIPT_COST: f64 = 500.0;
/// The kernel only smooths what the path's token bucket has let through, and must not become a second queue.
const PACE_HEADROOM: f64 = 1.05;
const SHORTEST_ROUND: Duration = Duration::from_millis(100);
/// In bytes per second.
const LEAST_LIMIT: f64 = 4000.0;
/// What was let through at a higher rate has this long to leave at that rate, until it is down to so many seconds of
/// the new one. Otherwise the lane closes, which drops it.
const DRAIN_WITHIN: Duration = Duration::from_millis(100);
const DRAINED: f64 = 0.02;
/// A peer that reads and sends no receipts must not fill this end's memory. The kernel's window is what normally holds.
const UNCONFIRMED_WINDOWS: f64 = 4.0;
const LEAST_UNCONFIRMED: f64 = 8e6;
const CONFIRM_WITHIN: Duration = Duration::from_secs(60);
const READS_PER_POLL: usize = 256;

/// A frame that has been written, and has no receipt yet.
struct Unconfirmed {
    id: Option<FrameId>,
    len: usize,
    sent: Instant,
}

/// One measurement of the throughput.
struct Round {
    since: Instant,
    before: TcpInfo,
    /// How long data has had to wait for the socket.
    blocked: Duration,
}

pub(crate) struct TcpLane {
    port: Box<dyn TcpPort>,
    /// The peer's certificate, until the engine has been told of it.
    unannounced: Option<Bytes>,
    queue: SendQueue,
    unconfirmed: VecDeque<Unconfirmed>,
    unconfirmed_bytes: usize,
    partial: PartialFrame,
    /// How many frames the peer has confirmed, and how many have come from it.
    confirmed: u64,
    received: u64,
    ping_wanted: bool,
    receipt_owed: bool,
    next_receipt: Instant,
    delivery_time: Duration,
    /// The policer has stopped the reading until then.
    resume_at: Option<Instant>,
    info: TcpInfo,
    info_at: Instant,
    peer_wrote_at: Instant,
    packets: (u64, u64),
    /// What the kernel has sent again, and the path has not been charged for.
    uncharged: usize,
    /// The path's allowed rate, and when it fell if the kernel has yet to be told.
    pace: f64,
    slowed_at: Option<Instant>,
    is_blocked: Cell<bool>,
    polled_at: Instant,
    round: Round,
    throughput: Throughput,
}

impl TcpLane {
    /// `throughput` is what is expected of it until it has measured its own.
    pub(crate) fn new(port: Box<dyn TcpPort>, peer: Bytes, throughput: Throughput, now: Instant) -> Self {
        let info = port.info().unwrap_or_default();
        Self {
            port,
            unannounced: Some(peer),
            queue: SendQueue::default(),
            unconfirmed_bytes: 0,
            partial: PartialFrame::default(),
            unconfirmed: VecDeque::new(),
            confirmed: 0,
            received: 0,
            ping_wanted: false,
            receipt_owed: false,
            next_receipt: now,
            delivery_time: info.rtt,
            resume_at: None,
            info,
            info_at: now,
            peer_wrote_at: now,
            packets: (0, 0),
            uncharged: 0,
            pace: 0.0,
            slowed_at: None,
            is_blocked: Cell::new(false),
            polled_at: now,
            round: Round { since: now, before: info, blocked: Duration::ZERO },
            throughput,
        }
    }

    /// The size at the IP level of so many bytes of the TCP stream.
    fn with_headers(&self, bytes: usize) -> usize {
        bytes + bytes.div_ceil(self.info.mss.max(1)) * self.info.headers
    }

    /// Follows the path's allowed rate, in bytes per second.
    pub(crate) fn set_pace(&mut self, rate: f64, now: Instant) {
        let before = std::mem::replace(&mut self.pace, rate);
        if rate < before {
            (self.slowed_at, self.uncharged) = (self.slowed_at.or(Some(now)), 0);
        }
        let is_due = match self.slowed_at {
            Some(_) => self.port.unsent() <= MIN_FLOWLET.max((rate * DRAINED) as usize),
            None => rate > before,
        };
        if is_due {
            self.slowed_at = None;
            self.port.set_pace(PACE_HEADROOM * rate * self.info.mss as f64 / self.mtu().max(1) as f64);
        }
    }

    /// About 2 ms of what it carries, in bytes.
    fn turn(&self) -> usize {
        let rate = self.throughput.limit.map_or(self.pace, |limit| limit.min(self.pace));
        ((rate * 0.002) as usize).clamp(MIN_FLOWLET / 4, MAX_FLOWLET)
    }

    fn await_receipt(&mut self, id: Option<FrameId>, chunks: &[Bytes], now: Instant) {
        let len = chunks.iter().map(Bytes::len).sum();
        self.unconfirmed.push_back(Unconfirmed { id, len, sent: now });
        self.unconfirmed_bytes += len;
    }

    fn on_frame(&mut self, header: Header, payload: Bytes) -> Option<LaneEvent> {
        (self.received, self.receipt_owed) = (self.received + 1, true);
        let Header::Part { is_last, .. } = header else { return Some(LaneEvent::Frame(header, payload)) };
        match self.partial.extend(&payload) {
            Ok(()) => is_last.then(|| std::mem::take(&mut self.partial).complete()),
            Err(violation) => Some(LaneEvent::Violated(violation)),
        }
    }

    /// Gives the size at the IP level.
    fn write(&mut self, chunks: Vec<Bytes>) -> usize {
        let len: usize = chunks.iter().map(Bytes::len).sum();
        self.port.write(chunks);
        self.with_headers(len + len.div_ceil(TLS_RECORD) * TLS_OVERHEAD)
    }

    fn on_receipt(&mut self, frames: u64, now: Instant, events: &mut Vec<LaneEvent>) {
        let Some(count) = frames.checked_sub(self.confirmed).filter(|count| *count <= self.unconfirmed.len() as u64)
        else {
            return events.push(LaneEvent::Violated(ProtocolViolation("confirmed a frame that was not sent")));
        };
        self.confirmed = frames;
        let mut newest = None;
        for frame in self.unconfirmed.drain(..count as usize) {
            self.delivery_time = (7 * self.delivery_time + (now - frame.sent)) / 8;
            self.unconfirmed_bytes -= frame.len;
            events.extend(frame.id.map(LaneEvent::Delivered));
            newest = Some(frame.sent);
        }
        events.extend(newest.map(|sent| LaneEvent::Acked(Acked { at: now, sent, bytes: 0.0 })));
    }

    fn read(&mut self, now: Instant, context: PollContext<'_>, events: &mut Vec<LaneEvent>) {
        for _ in 0..READS_PER_POLL {
            // A peer above its grant is slowed by TCP's own flow control.
            self.resume_at = Some(context.policer.ready_at(0.0)).filter(|at| *at > now);
            let (header, payload) = match self.resume_at.is_none().then(|| self.port.read()).flatten() {
                Some(LaneEvent::Frame(header, payload)) => (header, payload),
                end => return events.extend(end),
            };
            context.policer.charge(HEADER_LEN + payload.len(), now);
            if let Header::Receipt { frames } = header {
                self.on_receipt(frames, now, events);
            } else {
                events.extend(self.on_frame(header, payload));
            }
        }
        self.resume_at = Some(now);
    }

    fn ask_kernel(&mut self, now: Instant, events: &mut Vec<LaneEvent>) {
        let Some(info) = self.port.info() else { return };
        let before = std::mem::replace(&mut self.info, info);
        self.info_at = now;
        if info.received_bytes != before.received_bytes {
            self.peer_wrote_at = now;
        }
        let sent = now.checked_sub(info.rtt).unwrap_or(now);
        let acked = (info.acked_bytes - before.acked_bytes) as usize;
        if (acked > 0 || info.delivered_packets != before.delivered_packets)
            && now < self.peer_wrote_at + TRUST_KERNEL_FOR + 4 * info.rtt
        {
            events.push(LaneEvent::Acked(Acked { at: now, sent, bytes: self.with_headers(acked) as f64 }));
        }
        let resent = info.resent_packets.wrapping_sub(before.resent_packets);
        self.packets.0 += u64::from(info.sent_packets.wrapping_sub(before.sent_packets));
        self.packets.1 += u64::from(resent);
        if resent > 0 {
            // On a lane that has only heartbeats, they are small.
            let bytes = (resent as usize * self.mtu()).min(self.with_headers(self.in_flight() as usize));
            self.uncharged += bytes;
            events.extend((bytes > 0).then_some(LaneEvent::Lost { sent, bytes: bytes as f64 }));
        }
        if now >= self.round.since + SHORTEST_ROUND.max(4 * info.rtt) {
            self.end_round(now);
        }
    }

    fn end_round(&mut self, now: Instant) {
        let (info, next) = (self.info, Round { since: now, before: self.info, blocked: Duration::ZERO });
        let Round { since, before, blocked } = std::mem::replace(&mut self.round, next);
        let rate =
            self.with_headers((info.acked_bytes - before.acked_bytes) as usize) as f64 / (now - since).as_secs_f64();
        let limit = match blocked > (now - since) / 2 {
            true => Some(rate.max(LEAST_LIMIT)),
            false => self.throughput.limit.map(|limit| 1.5 * limit.max(rate)).filter(|limit| *limit < self.pace),
        };
        let (sent, resent) = (
            info.sent_packets.wrapping_sub(before.sent_packets),
            info.resent_packets.wrapping_sub(before.resent_packets),
        );
        let is_congested = resent > sent / 1000 || info.rtt > info.least_rtt * 5 / 4 + Duration::from_millis(5);
        self.throughput = Throughput { limit, is_congested };
    }
}

impl LaneTransport for TcpLane {
    fn kind(&self) -> Transport {
        Transport::Tcp
    }

    fn rtt(&self) -> Duration {
        self.info.rtt
    }

    fn delivery_time(&self) -> Duration {
        self.delivery_time.max(self.info.rtt)
    }

    fn mtu(&self) -> usize {
        self.info.mss + self.info.headers
    }

    fn backlog(&self) -> usize {
        self.queue.bytes()
    }

    fn in_flight(&self) -> f64 {
        self.unconfirmed_bytes as f64
    }

    /// The kernel has the window. What waits for it can be neither overtaken nor taken back, so that is kept short.
    fn is_open(&self, window: f64) -> bool {
        let has_room = self.in_flight() < LEAST_UNCONFIRMED + UNCONFIRMED_WINDOWS * window
            && self.port.has_room(self.turn().max(MIN_FLOWLET) + HEADER_LEN + 1);
        self.is_blocked.set(!has_room);
        has_room
    }

    fn throughput(&self) -> Option<Throughput> {
        Some(self.throughput)
    }

    fn packets(&self) -> (u64, u64) {
        self.packets
    }

    fn pending_frames(&self) -> Box<dyn Iterator<Item = FrameId> + '_> {
        Box::new(self.unconfirmed.iter().filter_map(|frame| frame.id).chain(self.queue.ids()))
    }

    fn send(&mut self, id: Option<FrameId>, chunks: &[Bytes], priority: u8) -> bool {
        self.queue.push(id, chunks, priority);
        true
    }

    fn abandon(&mut self, id: FrameId) {
        self.queue.remove(id);
    }

    fn ping(&mut self) {
        self.ping_wanted = true;
    }

    fn timeout(&mut self) -> Option<Instant> {
        let receipt = Some(self.next_receipt).filter(|at| self.receipt_owed && *at > self.polled_at);
        receipt.into_iter().chain(self.resume_at).chain(self.slowed_at.map(|_| self.polled_at + INFO_EVERY)).min()
    }

    fn poll(&mut self, now: Instant, context: PollContext<'_>, events: &mut Vec<LaneEvent>) -> bool {
        events.extend(self.unannounced.take().map(LaneEvent::Connected));
        let elapsed = now.saturating_duration_since(std::mem::replace(&mut self.polled_at, now));
        if self.is_blocked.take() {
            self.round.blocked += elapsed;
        }
        self.read(now, context, events);
        if now >= self.info_at + INFO_EVERY {
            self.ask_kernel(now, events);
        }
        let is_unconfirmed = self.unconfirmed.front().is_some_and(|oldest| now > oldest.sent + CONFIRM_WITHIN);
        if is_unconfirmed || self.slowed_at.is_some_and(|at| now > at + DRAIN_WITHIN) {
            events.push(LaneEvent::Closed);
        }
        self.receipt_owed && now >= self.next_receipt
    }

    fn transmit(&mut self, now: Instant, budget: SendBudget, _: &mut Vec<u8>) -> Option<Sent> {
        let mut chunks = Vec::new();
        if self.receipt_owed && (now >= self.next_receipt || self.ping_wanted) {
            chunks.push(Header::Receipt { frames: self.received }.encode());
            let pause = RECEIPT_EVERY.max(Duration::from_secs_f64(RECEIPT_COST / budget.rate.max(1.0)));
            (self.receipt_owed, self.next_receipt) = (false, now + pause);
        }
        if std::mem::take(&mut self.ping_wanted) {
            let heartbeat = [Header::Heartbeat.encode()];
            self.await_receipt(None, &heartbeat, now);
            chunks.extend(heartbeat);
        }
        if let Some((id, frame)) = (budget.packets > 0).then(|| self.queue.pop(self.turn())).flatten() {
            self.await_receipt(id, &frame, now);
            chunks.extend(frame);
        }
        let on_wire = (!chunks.is_empty()).then(|| self.write(chunks))?;
        Some(Sent { datagrams: None, on_wire: on_wire + std::mem::take(&mut self.uncharged) })
    }
}
