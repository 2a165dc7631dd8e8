//! The driver's end of every channel's readers and writers.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Instant,
};

use bytes::Bytes;
use tokio::sync::{Semaphore, mpsc::UnboundedSender};

use crate::{
    engine::Engine,
    frame::{ChannelId, End, StreamId},
    streams::send_buffer::StreamClass,
    write_queue::QueueDrain,
};

pub(crate) type Chunk = (Bytes, Option<End>);

/// A writer queues this many seconds of the session's rate ahead of the lanes, within these bounds.
const WRITE_AHEAD: f64 = 0.08;
pub(crate) const LEAST_WRITE_AHEAD: usize = 64 << 10;
const USUAL_WRITE_AHEAD: usize = 8 << 20;
/// Beyond that bound it still queues this many seconds.
const SHORTEST_WRITE_AHEAD: f64 = 0.004;
/// A channel's bulk streams divide that among them, but no further than this.
const LEAST_PART: usize = 2 << 20;
/// Live streams are many, and each has this much at any rate.
const LIVE_WRITE_AHEAD: usize = 1 << 20;

/// Dropping it says that the peer has let go of a channel.
pub(crate) struct CloseSignal(pub(crate) Arc<Semaphore>);

impl Drop for CloseSignal {
    fn drop(&mut self) {
        self.0.close();
    }
}

pub(crate) enum StreamCommand {
    Open(ChannelId),
    Pause(ChannelId, bool),
    Release(ChannelId),
    Cancel(ChannelId),
    OpenWriter(StreamId, StreamClass, QueueDrain),
    Write(StreamId, Bytes),
    Finish(StreamId),
    OpenReader(StreamId, UnboundedSender<Chunk>),
    Consumed(StreamId, usize),
    Watch(ChannelId, CloseSignal),
}

enum Reader {
    /// What arrived before the stream was opened here.
    Expected(Vec<Chunk>),
    Open(UnboundedSender<Chunk>),
}

pub(crate) struct StreamIo {
    writers: BTreeMap<StreamId, (StreamClass, QueueDrain)>,
    /// In bytes per second.
    rate: usize,
    readers: BTreeMap<StreamId, Reader>,
    watchers: BTreeMap<ChannelId, CloseSignal>,
    incoming_channels: UnboundedSender<ChannelId>,
}

impl StreamIo {
    pub(crate) fn new(incoming_channels: UnboundedSender<ChannelId>) -> Self {
        Self {
            writers: BTreeMap::new(),
            readers: BTreeMap::new(),
            watchers: BTreeMap::new(),
            incoming_channels,
            rate: 0,
        }
    }

    /// `rate` is in bytes per second.
    pub(crate) fn follow_rate(&mut self, rate: f64) {
        if (rate as usize).abs_diff(self.rate) > self.rate / 8 {
            self.rate = rate as usize;
            let channels: BTreeSet<ChannelId> = self.writers.keys().map(|stream| stream.channel).collect();
            channels.into_iter().for_each(|channel| self.set_write_ahead(channel));
        }
    }

    fn set_write_ahead(&self, channel: ChannelId) {
        let (rate, writers) = (self.rate as f64, self.writers.range(StreamId::all_of(channel)).map(|(_, it)| it));
        let usual = ((rate * WRITE_AHEAD) as usize).clamp(LEAST_WRITE_AHEAD, USUAL_WRITE_AHEAD);
        let whole = usual.max((rate * SHORTEST_WRITE_AHEAD) as usize);
        let bulk = writers.clone().filter(|(class, _)| *class == StreamClass::Bulk).count();
        let part = (whole / bulk.max(1)).max(whole.min(LEAST_PART));
        for (class, queue) in writers {
            let is_one_of_many = matches!(class, StreamClass::Prompt | StreamClass::Live);
            queue.set_limit(if is_one_of_many { LIVE_WRITE_AHEAD } else { part }, self.rate);
        }
    }

    pub(crate) fn apply(&mut self, command: StreamCommand, engine: &mut Engine, now: Instant) {
        let open_state = |engine: &Engine, channel| engine.channel_state(channel).filter(|it| !it.released);
        let is_read = |engine: &Engine, channel| open_state(engine, channel).is_some_and(|it| it.closed.is_none());
        match command {
            StreamCommand::Open(channel) => engine.open_channel(channel),
            StreamCommand::Pause(channel, paused) => {
                let paused = paused && is_read(engine, channel);
                engine.send_buffer().pause(channel, paused);
            }
            StreamCommand::Cancel(channel) => {
                engine.send_buffer().discard(channel);
                self.apply(StreamCommand::Release(channel), engine, now);
            }
            StreamCommand::Release(channel) => {
                engine.release(channel, now);
                self.close(channel, 0);
            }
            StreamCommand::Watch(channel, signal) if is_read(engine, channel) => {
                drop(self.watchers.insert(channel, signal))
            }
            StreamCommand::OpenWriter(stream, class, queue) if is_read(engine, stream.channel) => {
                engine.send_buffer().open(stream, class);
                self.writers.insert(stream, (class, queue));
                self.set_write_ahead(stream.channel);
            }
            StreamCommand::Watch(..) | StreamCommand::OpenWriter(..) => {}
            StreamCommand::Write(stream, data) => engine.send_buffer().write(stream, data),
            StreamCommand::Finish(stream) => {
                engine.send_buffer().end(stream, End::Finished);
                self.writers.remove(&stream);
                self.set_write_ahead(stream.channel);
            }
            StreamCommand::OpenReader(stream, reader) => {
                if let Some(Reader::Expected(early)) = self.readers.remove(&stream) {
                    early.into_iter().for_each(|piece| drop(reader.send(piece)));
                }
                let state = open_state(engine, stream.channel);
                if state.is_some_and(|it| it.closed.is_none_or(|written| written & stream.bit() != 0)) {
                    self.readers.insert(stream, Reader::Open(reader));
                }
            }
            StreamCommand::Consumed(stream, bytes) => engine.consumed(stream, bytes, now),
        }
    }

    pub(crate) fn deliver(&mut self, stream: StreamId, piece: Chunk) {
        match self.readers.entry(stream).or_insert(Reader::Expected(Vec::new())) {
            Reader::Expected(early) => early.push(piece),
            Reader::Open(reader) => drop(reader.send(piece)),
        }
    }

    pub(crate) fn taken(&mut self, stream: StreamId, bytes: usize) {
        self.writers.get(&stream).into_iter().for_each(|(_, queue)| queue.taken(bytes));
    }

    pub(crate) fn on_incoming_channel(&mut self, channel: ChannelId) {
        let _ = self.incoming_channels.send(channel);
    }

    /// Fails the channel's writers, and the readers of all but the set of streams `still_open`.
    pub(crate) fn close(&mut self, channel: ChannelId, still_open: u64) {
        self.watchers.remove(&channel);
        self.writers.extract_if(StreamId::all_of(channel), |_, _| true).for_each(drop);
        self.readers.extract_if(StreamId::all_of(channel), |stream, _| still_open & stream.bit() == 0).for_each(drop);
    }
}
