//! Cuts streams into flowlets, and keeps each until some lane has delivered it.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Instant,
};

use bytes::Bytes;

use super::frame::{Header, INITIAL_CREDIT, StreamId};

pub(crate) type FlightId = u64;
pub(crate) type LaneId = u64;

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

#[derive(Debug)]
struct Stream {
    queue: VecDeque<Bytes>,
    queued: usize,
    offset: u64,
    credit: u64,
    end_unsent: bool,
    urgent: bool,
}

impl Default for Stream {
    fn default() -> Self {
        Self { queue: VecDeque::new(), queued: 0, offset: 0, credit: INITIAL_CREDIT, end_unsent: false, urgent: false }
    }
}

impl Stream {
    fn sendable(&self) -> bool {
        if self.queued == 0 { self.end_unsent } else { self.offset < self.credit }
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
    last_served: StreamId,
    flights: BTreeMap<FlightId, Flight>,
    next_flight: FlightId,
    /// Flights that may need a lane, or another one. The oldest holds up the receiver, so it goes first.
    pub(crate) stranded: BTreeSet<FlightId>,
}

impl Outbox {
    pub(crate) fn set_urgent(&mut self, stream: StreamId) {
        self.streams.entry(stream).or_default().urgent = true;
    }

    pub(crate) fn write(&mut self, stream: StreamId, data: Bytes) {
        let stream = self.streams.entry(stream).or_default();
        stream.queued += data.len();
        stream.queue.push_back(data);
    }

    pub(crate) fn finish(&mut self, stream: StreamId) {
        self.streams.entry(stream).or_default().end_unsent = true;
    }

    pub(crate) fn credit(&mut self, stream: StreamId, limit: u64) {
        let stream = self.streams.entry(stream).or_default();
        stream.credit = stream.credit.max(limit);
    }

    pub(crate) fn stream_count(&self) -> usize {
        self.streams.len()
    }

    pub(crate) fn queued(&self) -> usize {
        self.streams.values().map(|stream| stream.queued).sum()
    }

    /// Urgent streams first, and otherwise each in turn.
    pub(crate) fn waiting(&self) -> Option<Waiting> {
        let sendable = self.streams.iter().filter(|(_, stream)| stream.sendable());
        let (&id, stream) = sendable.min_by_key(|&(&id, stream)| (!stream.urgent, id <= self.last_served, id))?;
        Some(Waiting { stream: id, queued: stream.queued, urgent: stream.urgent })
    }

    /// Takes up to `size` bytes off a stream as a new flight, and says how many.
    pub(crate) fn cut(&mut self, id: StreamId, size: usize, now: Instant) -> (FlightId, usize) {
        let stream = self.streams.entry(id).or_default();
        let len = size.min(stream.queued).min((stream.credit - stream.offset).try_into().unwrap_or(usize::MAX));
        stream.queued -= len;
        let last = stream.queued == 0 && std::mem::take(&mut stream.end_unsent);
        let mut chunks = vec![Header::Data { stream: id, offset: stream.offset, len: len as u32, last }.encode()];
        stream.offset += len as u64;
        let mut missing = len;
        while let Some(front) = stream.queue.front_mut().filter(|_| missing > 0) {
            let piece = front.split_to(missing.min(front.len()));
            missing -= piece.len();
            chunks.push(piece);
            stream.queue.pop_front_if(|front| front.is_empty());
        }
        let urgent = stream.urgent;
        self.last_served = id;
        (self.launch(chunks, urgent, now), len)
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
