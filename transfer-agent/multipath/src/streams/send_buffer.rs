//! Cuts streams into flowlets, and keeps each until some lane has delivered it.
//!
//! The sender bounds the receiver's memory, since only it knows at once how much is unread. An idle stream therefore
//! ties up nothing, and a new one need not wait a round trip for permission to send.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Instant,
};

use bytes::Bytes;

use crate::frame::{ChannelId, End, Header, OWN_WINDOW, StreamId};

pub(crate) type FrameId = u64;
pub(crate) type LaneId = u64;

/// A live stream with no more than this waiting has a message, and not bulk data.
const SMALL_MESSAGE: usize = 16 << 10;
/// A channel's bulk streams together get this many times less than a live one, when both have data.
const BULK_COST: u64 = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum StreamClass {
    Urgent,
    /// Urgent while it has little to send.
    Prompt,
    /// The same, and somebody waits for each of its messages.
    Live,
    #[default]
    Bulk,
}

/// A frame that no lane has delivered yet.
#[derive(Debug)]
pub(crate) struct PendingFrame {
    /// The header, then the payload.
    pub(crate) chunks: Vec<Bytes>,
    pub(crate) len: usize,
    /// Goes ahead of bulk data, and may use a path with no allocation.
    pub(crate) urgent: bool,
    /// Every lane that was given a copy.
    pub(crate) lanes: Vec<LaneId>,
    pub(crate) last_sent: Instant,
}

impl PendingFrame {
    /// The higher goes first on a lane.
    pub(crate) fn priority(&self) -> u8 {
        if self.urgent { 2 } else { u8::from(!self.lanes.is_empty()) }
    }
}

#[derive(Debug, Default)]
struct Stream {
    class: StreamClass,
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
    place: Option<Place>,
}

/// Where a stream stands in line: whether it is not urgent, and when it is due.
type Place = (bool, u64, StreamId);

impl Stream {
    /// What it takes from the pool.
    fn borrowed(&self) -> u64 {
        (self.offset - self.consumed).saturating_sub(OWN_WINDOW)
    }

    fn is_urgent(&self) -> bool {
        self.class == StreamClass::Urgent || (self.class != StreamClass::Bulk && self.queued <= SMALL_MESSAGE)
    }
}

/// The stream whose turn it is.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ReadyStream {
    pub(crate) stream: StreamId,
    pub(crate) queued: usize,
    pub(crate) urgent: bool,
}

#[derive(Debug, Default)]
pub(crate) struct SendBuffer {
    streams: BTreeMap<StreamId, Stream>,
    /// Those with something to send.
    active: BTreeSet<StreamId>,
    /// The same, in the order of their turns, since there may be thousands.
    line: BTreeSet<Place>,
    paused: BTreeSet<ChannelId>,
    /// How far one stream may run ahead of its reader.
    pub(crate) window: u64,
    /// How far all may together, beyond their own windows.
    pub(crate) pool: u64,
    borrowed: u64,
    queued: usize,
    fair_time: u64,
    /// When a live stream last sent a message, as opposed to the tail of bulk data.
    pub(crate) last_message: Option<Instant>,
    pending_frames: BTreeMap<FrameId, PendingFrame>,
    last_frame_id: FrameId,
    /// Frames that may need a lane, or another one. The oldest holds up the receiver, so it goes first.
    pub(crate) needs_lane: BTreeSet<FrameId>,
}

impl SendBuffer {
    pub(crate) fn open(&mut self, stream: StreamId, class: StreamClass) {
        self.streams.entry(stream).or_default().class = class;
    }

    /// A stream that is open, and is about to have something to send.
    fn wake(&mut self, id: StreamId) -> Option<&mut Stream> {
        let stream = self.streams.get_mut(&id).filter(|stream| !stream.sealed)?;
        self.active.insert(id);
        stream.due = stream.due.max(self.fair_time);
        Some(stream)
    }

    /// Call this after each change to what a stream has queued, or to when it is due.
    fn line_up(&mut self, id: StreamId) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        let place = self.active.contains(&id).then(|| (!stream.is_urgent(), stream.due, id));
        if stream.place != place {
            std::mem::replace(&mut stream.place, place).inspect(|old| _ = self.line.remove(old));
            self.line.extend(place);
        }
    }

    /// `data` must not be empty.
    pub(crate) fn write(&mut self, id: StreamId, data: Bytes) {
        let len = data.len();
        let Some(stream) = self.wake(id) else { return };
        stream.queued += len;
        stream.backed_up |= stream.queued > SMALL_MESSAGE;
        stream.queue.push_back(data);
        self.queued += len;
        self.line_up(id);
    }

    pub(crate) fn end(&mut self, id: StreamId, end: End) {
        if let Some(stream) = self.wake(id) {
            (stream.sealed, stream.unsent_end) = (true, Some(end));
            self.line_up(id);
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
            stream.place.inspect(|place| _ = self.line.remove(place));
            self.queued -= stream.queued;
            self.borrowed -= stream.borrowed();
        }
    }

    /// For a new peer. Frame ids go on, so that no old lane's news is taken for a new frame's.
    pub(crate) fn clear(&mut self) {
        *self = Self { last_frame_id: self.last_frame_id, ..Self::default() };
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
        let free = self.pool.saturating_sub(self.borrowed);
        self.window.min(free).max(OWN_WINDOW).saturating_sub(stream.offset - stream.consumed)
    }

    /// Urgent streams first, and otherwise the one that has had least lately.
    pub(crate) fn next_stream(&self) -> Option<ReadyStream> {
        let line = self.line.iter().filter(|(.., id)| !self.paused.contains(&id.channel));
        let mut streams = line.filter_map(|(.., id)| Some((*id, self.streams.get(id)?)));
        let (id, stream) = streams.find(|(_, stream)| stream.queued == 0 || self.room(stream) > 0)?;
        Some(ReadyStream { stream: id, queued: stream.queued, urgent: stream.is_urgent() })
    }

    /// Takes up to `size` bytes off the waiting stream as a new frame, and says how many.
    pub(crate) fn take_flowlet(&mut self, ready: ReadyStream, size: usize, now: Instant) -> (FrameId, usize) {
        let id = ready.stream;
        let room = self.streams.get(&id).map_or(0, |stream| self.room(stream));
        let siblings = self.active.range(StreamId::all_of(id.channel)).count() as u64;
        let stream = self.streams.entry(id).or_default();
        let len = size.min(stream.queued).min(room as usize);
        stream.queued -= len;
        self.queued -= len;
        if stream.class == StreamClass::Live && !stream.backed_up {
            self.last_message = Some(now);
        }
        if stream.queued == 0 {
            stream.backed_up = false;
            self.active.remove(&id);
        }
        let end = stream.unsent_end.take_if(|_| stream.queued == 0);
        let header = Header::Data { stream: id, offset: stream.offset, len: len as u32, end };
        let chunks = header.with_payload_from(&mut stream.queue);
        self.borrowed -= stream.borrowed();
        stream.offset += len as u64;
        self.borrowed += stream.borrowed();
        // A stream that was held back has no claim to what it missed.
        stream.due = stream.due.max(self.fair_time);
        if !ready.urgent {
            self.fair_time = stream.due;
            stream.due += len as u64 * if stream.class == StreamClass::Bulk { BULK_COST * siblings } else { 1 };
        }
        self.line_up(id);
        (self.add_frame(chunks, ready.urgent, now), len)
    }

    /// Queues a frame with no payload.
    pub(crate) fn push_control(&mut self, header: Header, now: Instant) {
        let id = self.add_frame(vec![header.encode()], true, now);
        self.needs_lane.insert(id);
    }

    fn add_frame(&mut self, chunks: Vec<Bytes>, urgent: bool, now: Instant) -> FrameId {
        let len = chunks.iter().map(Bytes::len).sum();
        self.last_frame_id += 1;
        self.pending_frames
            .insert(self.last_frame_id, PendingFrame { chunks, len, urgent, lanes: Vec::new(), last_sent: now });
        self.last_frame_id
    }

    pub(crate) fn get(&self, id: FrameId) -> Option<&PendingFrame> {
        self.pending_frames.get(&id)
    }

    pub(crate) fn frame_mut(&mut self, id: FrameId) -> Option<&mut PendingFrame> {
        self.pending_frames.get_mut(&id)
    }

    /// Oldest first.
    pub(crate) fn pending_frames(&self) -> impl Iterator<Item = (FrameId, &PendingFrame)> {
        self.pending_frames.iter().map(|(&id, frame)| (id, frame))
    }

    pub(crate) fn delivered(&mut self, id: FrameId) -> Option<PendingFrame> {
        self.needs_lane.remove(&id);
        self.pending_frames.remove(&id)
    }
}

#[cfg(test)]
#[allow(clippy::disallowed_methods)]
mod tests {
    use super::*;
    use crate::frame::POOLED_WINDOWS;

    const WINDOW: u64 = 16 << 20;

    fn stream(channel: ChannelId) -> StreamId {
        StreamId { channel, number: 0 }
    }

    fn fill(send_buffer: &mut SendBuffer, channel: ChannelId, class: StreamClass, bytes: usize) {
        (send_buffer.window, send_buffer.pool) = (WINDOW, POOLED_WINDOWS * WINDOW);
        send_buffer.open(stream(channel), class);
        send_buffer.write(stream(channel), vec![0; bytes].into());
    }

    /// The bytes that each channel sends in so many turns.
    fn drain(send_buffer: &mut SendBuffer, turns: usize) -> BTreeMap<ChannelId, u64> {
        let mut sent = BTreeMap::new();
        for _ in 0..turns {
            let Some(ready) = send_buffer.next_stream() else { break };
            *sent.entry(ready.stream.channel).or_default() +=
                send_buffer.take_flowlet(ready, 64 << 10, Instant::now()).1 as u64;
        }
        sent
    }

    #[test]
    fn a_message_goes_first_and_a_copy_gets_an_eighth_of_a_live_stream() {
        let mut send_buffer = SendBuffer::default();
        fill(&mut send_buffer, 1, StreamClass::Bulk, 8 << 20);
        fill(&mut send_buffer, 2, StreamClass::Live, 8 << 20);
        assert_eq!(drain(&mut send_buffer, 90), [(1, 10 << 16), (2, 80 << 16)].into());
        fill(&mut send_buffer, 3, StreamClass::Live, 100);
        assert_eq!(drain(&mut send_buffer, 1), [(3, 100)].into());
    }

    #[test]
    fn a_copy_gets_no_more_with_several_streams() {
        let mut send_buffer = SendBuffer::default();
        fill(&mut send_buffer, 1, StreamClass::Bulk, 8 << 20);
        fill(&mut send_buffer, 2, StreamClass::Live, 8 << 20);
        send_buffer.open(StreamId { channel: 1, number: 1 }, StreamClass::Bulk);
        send_buffer.write(StreamId { channel: 1, number: 1 }, vec![0; 8 << 20].into());
        assert_eq!(drain(&mut send_buffer, 90), [(1, 10 << 16), (2, 80 << 16)].into());
    }

    #[test]
    fn the_tail_of_bulk_data_is_no_message() {
        let mut send_buffer = SendBuffer::default();
        fill(&mut send_buffer, 1, StreamClass::Live, (64 << 10) + 100);
        fill(&mut send_buffer, 2, StreamClass::Urgent, 100);
        fill(&mut send_buffer, 3, StreamClass::Prompt, 100);
        drain(&mut send_buffer, usize::MAX);
        assert_eq!(send_buffer.last_message, None);
        fill(&mut send_buffer, 1, StreamClass::Live, 100);
        drain(&mut send_buffer, 1);
        assert!(send_buffer.last_message.is_some());
    }

    #[test]
    fn stalled_streams_hold_a_bounded_amount_and_never_stop_another() {
        let mut send_buffer = SendBuffer::default();
        let mut held = 0;
        for channel in 0..20 {
            fill(&mut send_buffer, channel, StreamClass::Live, 20 << 20);
            let sent = drain(&mut send_buffer, usize::MAX)[&channel];
            assert!((OWN_WINDOW..=WINDOW).contains(&sent), "{sent}");
            held += sent;
        }
        assert!(held <= POOLED_WINDOWS * WINDOW + 20 * OWN_WINDOW, "{held}");
        (0..20).for_each(|channel| send_buffer.discard(channel));
        fill(&mut send_buffer, 20, StreamClass::Live, 20 << 20);
        assert_eq!(drain(&mut send_buffer, usize::MAX), [(20, WINDOW)].into());
    }
}
