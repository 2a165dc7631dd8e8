//! Frames over one queue pair, as records in the peer's receive buffers.
//!
//! A record is one RDMA SEND: a body, a byte for its [`Kind`], and a tag if it is sealed. The device's
//! acknowledgement says only that the bytes reached a buffer. A frame counts as delivered, and its room is used again,
//! once a receipt says that the peer has read and opened it.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use bytes::Bytes;

use super::{
    cipher::{RecordCipher, TAG_LEN},
    fabric::{DEPTH, QueuePair, Route},
    frames::FrameReader,
    messages::{PairParameters, Secret},
    ring::{ALIGN, Ring},
};
use crate::{lane_event::LaneEvent, streams::send_buffer::FrameId};

/// Data leaves the other records free, so that two full windows cannot keep each other's receipts out.
const DATA_RECORDS: usize = 16;
/// Likewise, in bytes of the staging area.
const KEPT_FOR_RECEIPTS: usize = 2048;

/// The data records hold at least the window. Each costs time, so beyond the least window they grow four times as fast as
/// that takes, up to 256 KiB.
pub(super) fn buffer_len(window: usize) -> usize {
    let least = window / DATA_RECORDS;
    least.max((4 * least).saturating_sub(6 << 10).min(256 << 10)).next_multiple_of(ALIGN)
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Frames,
    Receipt,
}

#[derive(Clone)]
pub(super) struct Frame {
    pub(super) frame_id: Option<FrameId>,
    pub(super) chunks: Vec<Bytes>,
    pub(super) len: usize,
    pub(super) priority: u8,
}

/// A frame that the peer has not read yet.
pub(super) struct UnreadFrame {
    pub(super) frame: Frame,
    pub(super) unsent: usize,
    /// Another pair has been given a copy.
    pub(super) duplicated: bool,
    /// How many records had been written after its latest part.
    records: u64,
}

pub(super) struct Record {
    pub(super) posted: Instant,
    /// At the IP level.
    pub(super) on_wire: usize,
    /// It is thought to have been sent twice.
    pub(super) resent: bool,
    position: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum State {
    /// The peer has not accepted it yet.
    Offered,
    /// Nothing has crossed yet.
    Connected,
    Ready,
}

pub(super) struct Pair {
    pub(super) serial: u32,
    pub(super) slot: u8,
    pub(super) state: State,
    pub(super) opened: Instant,
    /// This end's.
    pub(super) parameters: PairParameters,
    /// The bytes each way that it was made for, even if it got less.
    pub(super) wanted: [usize; 2],
    pub(super) mtu: usize,
    /// IP, UDP and transport headers, and the checksum.
    pub(super) packet_headers: usize,
    pub(super) frames: VecDeque<UnreadFrame>,
    /// The IP bytes that the peer's device has not acknowledged.
    pub(super) in_flight: usize,
    pub(super) least_rtt: Duration,
    pub(super) last_rtt: Duration,
    /// How many of the peer's records have been read, and how many of them it has been told of.
    pub(super) read: u64,
    pub(super) told: u64,
    queue: Box<dyn QueuePair>,
    /// For writing and for reading.
    ciphers: Option<[RecordCipher; 2]>,
    outgoing: Ring,
    /// The largest record that the peer takes.
    peer_buffer_len: usize,
    incoming: FrameReader,
    /// From number `released` on.
    records: VecDeque<Record>,
    released: u64,
    acknowledged: u64,
    receipted: u64,
}

impl Pair {
    pub(super) fn new(
        (slot, serial): (u8, u32),
        queue: Box<dyn QueuePair>,
        parameters: PairParameters,
        secret: &Secret,
        now: Instant,
    ) -> Self {
        Self {
            serial,
            slot,
            state: State::Offered,
            opened: now,
            parameters,
            wanted: [0; 2],
            mtu: parameters.mtu.into(),
            packet_headers: if parameters.host.is_ipv4() { 44 } else { 64 },
            frames: VecDeque::new(),
            in_flight: 0,
            least_rtt: Duration::MAX,
            last_rtt: Duration::ZERO,
            read: 0,
            told: 0,
            queue,
            ciphers: Some(secret.each_ref().map(|secret| RecordCipher::new(secret))),
            outgoing: Ring::new(parameters.staging_len as usize),
            peer_buffer_len: 0,
            incoming: FrameReader::default(),
            records: VecDeque::new(),
            released: 0,
            acknowledged: 0,
            receipted: 0,
        }
    }

    /// Both ends come to the same MTU and sealing from their two sets of parameters.
    pub(super) fn connect(&mut self, peer: &PairParameters, route: Route) -> Result<(), String> {
        let mtu = self.parameters.mtu.min(peer.mtu);
        self.queue.connect(&Route { mtu, ..route })?;
        self.peer_buffer_len = buffer_len(peer.window as usize);
        self.ciphers.take_if(|_| self.parameters.plaintext && peer.plaintext);
        if self.parameters.prefers_chacha && peer.prefers_chacha {
            self.ciphers.iter_mut().flatten().for_each(RecordCipher::use_chacha);
        }
        (self.mtu, self.state) = (mtu.into(), State::Connected);
        Ok(())
    }

    pub(super) fn is_sealed(&self) -> bool {
        self.ciphers.is_some()
    }

    fn trailer(&self) -> usize {
        1 + if self.is_sealed() { TAG_LEN } else { 0 }
    }

    pub(super) fn on_wire(&self, record: usize) -> usize {
        record.next_multiple_of(4) + record.div_ceil(self.mtu) * self.packet_headers
    }

    /// The writes that the peer's device has not acknowledged, oldest first.
    pub(super) fn unacknowledged(&mut self) -> impl Iterator<Item = &mut Record> {
        self.records.range_mut((self.acknowledged - self.released) as usize..)
    }

    pub(super) fn oldest_unacknowledged(&self) -> Option<Instant> {
        self.records.get((self.acknowledged - self.released) as usize).map(|record| record.posted)
    }

    pub(super) fn waits_since_before(&self, horizon: Option<Instant>) -> bool {
        self.oldest_unacknowledged().is_some_and(|posted| Some(posted) < horizon)
    }

    /// The frame that is partly written.
    pub(super) fn unfinished(&self) -> Option<&UnreadFrame> {
        self.frames.back().filter(|unread| unread.unsent > 0)
    }

    /// How much of `unsent` the next record would take, at about `budget` bytes a record, if there is room for it.
    pub(super) fn next_part(&self, unsent: usize, budget: usize) -> Option<usize> {
        let most =
            (self.state == State::Ready && self.records.len() < DATA_RECORDS).then(|| self.largest_body(budget))?;
        Some(unsent.div_ceil(unsent.div_ceil(most))).filter(|part| self.has_room(*part))
    }

    fn largest_body(&self, budget: usize) -> usize {
        (budget + budget / 4).min(self.outgoing.largest_record().min(self.peer_buffer_len) - self.trailer())
    }

    fn has_room(&self, body: usize) -> bool {
        self.outgoing.has_room(body + self.trailer(), KEPT_FOR_RECEIPTS)
    }

    pub(super) fn begin(&mut self, frame: Frame) {
        self.frames.push_back(UnreadFrame { unsent: frame.len, frame, duplicated: false, records: 0 });
    }

    /// Writes the next `part` bytes of the unfinished frame, and gives the record's size at the IP level. If that ends the
    /// frame, those at the front of the `queue` go along as far as they fit whole, since records are few.
    pub(super) fn write_part(
        &mut self,
        (part, budget): (usize, usize),
        queue: &mut VecDeque<Frame>,
        now: Instant,
    ) -> Result<usize, String> {
        let records = self.released + self.records.len() as u64 + 1;
        let Some(unread) = self.frames.back_mut() else { return Ok(0) };
        let (mut chunks, skip) = (unread.frame.chunks.clone(), unread.frame.len - unread.unsent);
        (unread.unsent, unread.records) = (unread.unsent - part, records);
        let (is_whole, mut len) = (unread.unsent == 0, part);
        let most = if is_whole { self.largest_body(budget) } else { 0 };
        while let Some(frame) = queue.pop_front_if(|next| len + next.len <= most && self.has_room(len + next.len)) {
            len += frame.len;
            chunks.extend_from_slice(&frame.chunks);
            self.frames.push_back(UnreadFrame { frame, unsent: 0, duplicated: false, records });
        }
        self.write(Kind::Frames, &chunks, skip, len, now)
    }

    /// The last two records are kept for receipts that give the peer room, or heartbeats could fill both directions for good.
    pub(super) fn takes_receipt(&self, len: usize, has_news: bool) -> bool {
        let most = if has_news { DEPTH } else { DEPTH - 2 };
        self.state == State::Ready && self.records.len() < most && self.outgoing.has_room(len + self.trailer(), 0)
    }

    pub(super) fn write_receipt(&mut self, receipt: &[u8], now: Instant) -> Result<usize, String> {
        self.write(Kind::Receipt, &[receipt], 0, receipt.len(), now)
    }

    /// The body is `len` bytes of `chunks`, after the first `skip`.
    fn write(
        &mut self,
        kind: Kind,
        chunks: &[impl AsRef<[u8]>],
        mut skip: usize,
        len: usize,
        now: Instant,
    ) -> Result<usize, String> {
        let (place, position) = self.outgoing.push(len + self.trailer());
        let record = self.queue.staging(place.clone());
        let mut filled = 0;
        for chunk in chunks.iter().map(AsRef::as_ref) {
            let rest = chunk.get(skip..).unwrap_or_default();
            let piece = &rest[..rest.len().min(len - filled)];
            record[filled..filled + piece.len()].copy_from_slice(piece);
            (skip, filled) = (skip.saturating_sub(chunk.len()), filled + piece.len());
        }
        record[len] = kind as u8;
        if let Some([cipher, _]) = &mut self.ciphers {
            cipher.seal(record).map_err(|_| "a record could not be encrypted")?;
        }
        let on_wire = self.on_wire(place.len());
        self.queue.write(place)?;
        self.records.push_back(Record { posted: now, on_wire, resent: false, position });
        self.in_flight += on_wire;
        Ok(on_wire)
    }

    /// The peer's device has acknowledged the oldest write.
    pub(super) fn acknowledge(&mut self, now: Instant) {
        let Some((posted, on_wire)) = self.unacknowledged().next().map(|it| (it.posted, it.on_wire)) else { return };
        self.last_rtt = now.saturating_duration_since(posted);
        self.least_rtt = self.least_rtt.min(self.last_rtt);
        (self.in_flight, self.state) = (self.in_flight - on_wire, State::Ready);
        self.acknowledged += 1;
        self.release();
    }

    /// The peer has read this many records, counting modulo 2^32. Gives the frames that this delivers.
    pub(super) fn receipt(&mut self, count: u32) -> impl Iterator<Item = FrameId> {
        let news = u64::from(count.wrapping_sub(self.receipted as u32));
        // Receipts cross on different pairs, so an old one can come late.
        if self.receipted + news <= self.released + self.records.len() as u64 {
            self.receipted += news;
            self.release();
        }
        let receipted = self.receipted;
        std::iter::from_fn(move || self.frames.pop_front_if(|it| it.unsent == 0 && it.records <= receipted))
            .filter_map(|unread| unread.frame.frame_id)
    }

    /// The device may read a record again until it is acknowledged, even if the peer has it.
    fn release(&mut self) {
        while self.released < self.acknowledged.min(self.receipted)
            && let Some(record) = self.records.pop_front()
        {
            self.outgoing.release(record.position);
            self.released += 1;
        }
    }

    /// Reads the peer's next record, which is `len` bytes long. Its frames become `events`, and a receipt is returned.
    pub(super) fn read(&mut self, len: usize, events: &mut Vec<LaneEvent>) -> Result<Option<Bytes>, String> {
        let body = len.checked_sub(self.trailer()).ok_or("a record has an impossible length")?;
        let mut record = self.queue.read(len, &mut |record| match &mut self.ciphers {
            Some([_, cipher]) => cipher.open(record).map_err(|_| "a record was changed on its way".into()),
            None => Ok(()),
        })?;
        (self.read, self.state) = (self.read + 1, State::Ready);
        let kind = record[body];
        record.truncate(body);
        match [Kind::Frames, Kind::Receipt].get(usize::from(kind)).ok_or("a record is of an unknown kind")? {
            Kind::Frames => {
                let violation = self.incoming.read(record, events).err();
                events.extend(violation.map(LaneEvent::Violated));
                Ok(None)
            }
            Kind::Receipt => Ok(Some(record)),
        }
    }
}
