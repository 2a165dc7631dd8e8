//! Cuts streams into flowlets, and keeps each until some lane has delivered it.
//!
//! The sender bounds the receiver's memory, since only it knows at once how much is unread. An idle stream therefore
//! ties up nothing, and a new one need not wait a round trip for leave to send.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Instant,
};

use bytes::Bytes;

use crate::frame::{ChannelId, End, Header, OWN_WINDOW, POOLED_WINDOWS, StreamId};

pub(crate) type FlightId = u64;
pub(crate) type LaneId = u64;

/// A live stream with no more than this waiting has a message, and not bulk data.
const SMALL_MESSAGE: usize = 16 << 10;
/// A bulk stream gets this many times less than a live one, when both have data.
const BULK_COST: u64 = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Class {
    Urgent,
    /// Urgent while it has little to send.
    Live,
    #[default]
    Bulk,
}

/// A frame that no lane has delivered yet.
#[derive(Debug)]
pub(crate) struct Flight {
    /// The header, then the payload.
    pub(crate) chunks: Vec<Bytes>,
    pub(crate) len: usize,
    /// Goes ahead of bulk data, and may use a path with no allocation.
    pub(crate) urgent: bool,
    /// Every lane that was given a copy.
    pub(crate) lanes: Vec<LaneId>,
    pub(crate) last_sent: Instant,
}

impl Flight {
    /// The higher goes first on a lane.
    pub(crate) fn priority(&self) -> u8 {
        if self.urgent { 2 } else { u8::from(!self.lanes.is_empty()) }
    }
}

#[derive(Debug, Default)]
struct Stream {
    class: Class,
    queue: VecDeque<Bytes>,
    queued: usize,
    offset: u64,
    consumed: u64,
    /// Nothing more is written.
    sealed: bool,
    unsent_end: Option<End>,
    /// Its queue has held more than a message since it was last empty.
    backed_up: bool,
    /// The fair queue's time at which its next flowlet is due.
    due: u64,
}

impl Stream {
    /// What it takes from the pool.
    fn borrowed(&self) -> u64 {
        (self.offset - self.consumed).saturating_sub(OWN_WINDOW)
    }

    fn is_urgent(&self) -> bool {
        self.class == Class::Urgent || (self.class == Class::Live && self.queued <= SMALL_MESSAGE)
    }
}

/// The stream whose turn it is.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Waiting {
    pub(crate) stream: StreamId,
    pub(crate) queued: usize,
    pub(crate) urgent: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Outbox {
    streams: BTreeMap<StreamId, Stream>,
    /// Those with something to send.
    active: BTreeSet<StreamId>,
    paused: BTreeSet<ChannelId>,
    /// How far one stream may run ahead of its reader.
    pub(crate) window: u64,
    borrowed: u64,
    queued: usize,
    fair_time: u64,
    /// When a live stream last sent a message, as opposed to the tail of bulk data.
    pub(crate) last_message: Option<Instant>,
    flights: BTreeMap<FlightId, Flight>,
    next_flight: FlightId,
    /// Flights that may need a lane, or another one. The oldest holds up the receiver, so it goes first.
    pub(crate) stranded: BTreeSet<FlightId>,
}

impl Outbox {
    pub(crate) fn open(&mut self, stream: StreamId, class: Class) {
        self.streams.entry(stream).or_default().class = class;
    }

    /// A stream that is open, and is about to have something to send.
    fn wake(&mut self, id: StreamId) -> Option<&mut Stream> {
        let stream = self.streams.get_mut(&id).filter(|stream| !stream.sealed)?;
        self.active.insert(id);
        stream.due = stream.due.max(self.fair_time);
        Some(stream)
    }

    /// `data` must not be empty.
    pub(crate) fn write(&mut self, id: StreamId, data: Bytes) {
        let len = data.len();
        let Some(stream) = self.wake(id) else { return };
        stream.queued += len;
        stream.backed_up |= stream.queued > SMALL_MESSAGE;
        stream.queue.push_back(data);
        self.queued += len;
    }

    pub(crate) fn end(&mut self, id: StreamId, end: End) {
        if let Some(stream) = self.wake(id) {
            (stream.sealed, stream.unsent_end) = (true, Some(end));
        }
    }

    pub(crate) fn pause(&mut self, channel: ChannelId, paused: bool) {
        _ = if paused { self.paused.insert(channel) } else { self.paused.remove(&channel) };
    }

    /// Aborts the channel's unfinished streams, after what they have queued. Returns the set of all its streams.
    pub(crate) fn abort(&mut self, channel: ChannelId) -> u64 {
        self.paused.remove(&channel);
        let ids: Vec<StreamId> = self.streams.range(StreamId::all_of(channel)).map(|(id, _)| *id).collect();
        ids.iter().for_each(|id| self.end(*id, End::Aborted));
        ids.iter().fold(0, |set, id| set | id.bit())
    }

    /// Nobody reads the channel any more.
    pub(crate) fn discard(&mut self, channel: ChannelId) {
        for (id, stream) in self.streams.extract_if(StreamId::all_of(channel), |_, _| true) {
            self.active.remove(&id);
            self.queued -= stream.queued;
            self.borrowed -= stream.borrowed();
        }
    }

    /// For a new peer. Flight ids go on, so that no old lane's news is taken for a new flight's.
    pub(crate) fn clear(&mut self) {
        *self = Self { next_flight: self.next_flight, window: self.window, ..Self::default() };
    }

    pub(crate) fn consumed(&mut self, id: StreamId, offset: u64) {
        if let Some(stream) = self.streams.get_mut(&id) {
            self.borrowed -= stream.borrowed();
            stream.consumed = offset.clamp(stream.consumed, stream.offset);
            self.borrowed += stream.borrowed();
        }
    }

    pub(crate) fn queued(&self) -> usize {
        self.queued
    }

    /// No stream borrows more than the pool has left, so stalled ones never empty it.
    fn room(&self, stream: &Stream) -> u64 {
        let free = (POOLED_WINDOWS * self.window).saturating_sub(self.borrowed);
        self.window.min(free).max(OWN_WINDOW).saturating_sub(stream.offset - stream.consumed)
    }

    /// Urgent streams first, and otherwise the one that has had least lately.
    pub(crate) fn waiting(&self) -> Option<Waiting> {
        let active = self.active.iter().filter(|id| !self.paused.contains(&id.channel));
        let streams = active.filter_map(|id| Some((*id, self.streams.get(id)?)));
        let sendable = streams.filter(|(_, stream)| stream.queued == 0 || self.room(stream) > 0);
        let (id, stream) = sendable.min_by_key(|(_, stream)| (!stream.is_urgent(), stream.due))?;
        Some(Waiting { stream: id, queued: stream.queued, urgent: stream.is_urgent() })
    }

    /// Takes up to `size` bytes off the waiting stream as a new flight, and says how many.
    pub(crate) fn cut(&mut self, waiting: Waiting, size: usize, now: Instant) -> (FlightId, usize) {
        let id = waiting.stream;
        let room = self.streams.get(&id).map_or(0, |stream| self.room(stream));
        let stream = self.streams.entry(id).or_default();
        let len = size.min(stream.queued).min(room as usize);
        stream.queued -= len;
        self.queued -= len;
        if stream.class == Class::Live && !stream.backed_up {
            self.last_message = Some(now);
        }
        if stream.queued == 0 {
            stream.backed_up = false;
            self.active.remove(&id);
        }
        let end = stream.unsent_end.take_if(|_| stream.queued == 0);
        let mut chunks = vec![Header::Data { stream: id, offset: stream.offset, len: len as u32, end }.encode()];
        self.borrowed -= stream.borrowed();
        stream.offset += len as u64;
        self.borrowed += stream.borrowed();
        let mut missing = len;
        while let Some(front) = stream.queue.front_mut().filter(|_| missing > 0) {
            let piece = front.split_to(missing.min(front.len()));
            missing -= piece.len();
            chunks.push(piece);
            stream.queue.pop_front_if(|front| front.is_empty());
        }
        // A stream that was held back has no claim to what it missed.
        stream.due = stream.due.max(self.fair_time);
        if !waiting.urgent {
            self.fair_time = stream.due;
            stream.due += len as u64 * if stream.class == Class::Bulk { BULK_COST } else { 1 };
        }
        (self.launch(chunks, waiting.urgent, now), len)
    }

    /// Queues a frame with no payload.
    pub(crate) fn signal(&mut self, header: Header, now: Instant) {
        let id = self.launch(vec![header.encode()], true, now);
        self.stranded.insert(id);
    }

    fn launch(&mut self, chunks: Vec<Bytes>, urgent: bool, now: Instant) -> FlightId {
        let len = chunks.iter().map(Bytes::len).sum();
        self.next_flight += 1;
        self.flights.insert(self.next_flight, Flight { chunks, len, urgent, lanes: Vec::new(), last_sent: now });
        self.next_flight
    }

    pub(crate) fn get(&self, id: FlightId) -> Option<&Flight> {
        self.flights.get(&id)
    }

    pub(crate) fn flight(&mut self, id: FlightId) -> Option<&mut Flight> {
        self.flights.get_mut(&id)
    }

    /// Oldest first.
    pub(crate) fn flights(&self) -> impl Iterator<Item = (FlightId, &Flight)> {
        self.flights.iter().map(|(&id, flight)| (id, flight))
    }

    pub(crate) fn delivered(&mut self, id: FlightId) -> Option<Flight> {
        self.stranded.remove(&id);
        self.flights.remove(&id)
    }
}

#[cfg(test)]
#[allow(clippy::disallowed_methods)]
mod tests {
    use super::*;

    const WINDOW: u64 = 16 << 20;

    fn stream(channel: ChannelId) -> StreamId {
        StreamId { channel, number: 0 }
    }

    fn fill(outbox: &mut Outbox, channel: ChannelId, class: Class, bytes: usize) {
        outbox.window = WINDOW;
        outbox.open(stream(channel), class);
        outbox.write(stream(channel), vec![0; bytes].into());
    }

    /// The bytes that each channel sends in so many turns.
    fn drain(outbox: &mut Outbox, turns: usize) -> BTreeMap<ChannelId, u64> {
        let mut sent = BTreeMap::new();
        for _ in 0..turns {
            let Some(waiting) = outbox.waiting() else { break };
            *sent.entry(waiting.stream.channel).or_default() += outbox.cut(waiting, 64 << 10, Instant::now()).1 as u64;
        }
        sent
    }

    #[test]
    fn a_message_goes_first_and_a_copy_gets_an_eighth_of_a_live_stream() {
        let mut outbox = Outbox::default();
        fill(&mut outbox, 1, Class::Bulk, 8 << 20);
        fill(&mut outbox, 2, Class::Live, 8 << 20);
        assert_eq!(drain(&mut outbox, 90), [(1, 10 << 16), (2, 80 << 16)].into());
        fill(&mut outbox, 3, Class::Live, 100);
        assert_eq!(drain(&mut outbox, 1), [(3, 100)].into());
    }

    #[test]
    fn the_tail_of_bulk_data_is_no_message() {
        let mut outbox = Outbox::default();
        fill(&mut outbox, 1, Class::Live, (64 << 10) + 100);
        fill(&mut outbox, 2, Class::Urgent, 100);
        drain(&mut outbox, usize::MAX);
        assert_eq!(outbox.last_message, None);
        fill(&mut outbox, 1, Class::Live, 100);
        drain(&mut outbox, 1);
        assert!(outbox.last_message.is_some());
    }

    #[test]
    fn stalled_streams_hold_a_bounded_amount_and_never_stop_another() {
        let mut outbox = Outbox::default();
        let mut held = 0;
        for channel in 0..20 {
            fill(&mut outbox, channel, Class::Live, 20 << 20);
            let sent = drain(&mut outbox, usize::MAX)[&channel];
            assert!((OWN_WINDOW..=WINDOW).contains(&sent), "{sent}");
            held += sent;
        }
        assert!(held <= POOLED_WINDOWS * WINDOW + 20 * OWN_WINDOW, "{held}");
        (0..20).for_each(|channel| outbox.discard(channel));
        fill(&mut outbox, 20, Class::Live, 20 << 20);
        assert_eq!(drain(&mut outbox, usize::MAX), [(20, WINDOW)].into());
    }
}
