//! The driver's end of every channel's readers and writers.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use bytes::Bytes;
use tokio::sync::{Semaphore, mpsc::UnboundedSender};

use crate::{
    engine::Engine,
    frame::{ChannelId, End, StreamId},
    streams::send_buffer::StreamClass,
};

pub(crate) type Chunk = (Bytes, Option<End>);

/// How much more a writer may queue. Dropping it wakes the writer with an error.
pub(crate) struct WriteCredit(pub(crate) Arc<Semaphore>);

impl Drop for WriteCredit {
    fn drop(&mut self) {
        self.0.close();
    }
}

pub(crate) enum StreamCommand {
    Open(ChannelId),
    Pause(ChannelId, bool),
    Release(ChannelId),
    Cancel(ChannelId),
    OpenWriter(StreamId, StreamClass, WriteCredit),
    Write(StreamId, Bytes),
    Finish(StreamId),
    OpenReader(StreamId, UnboundedSender<Chunk>),
    Consumed(StreamId, usize),
    /// The credit is dropped once the peer has let go of the channel.
    Watch(ChannelId, WriteCredit),
}

enum Reader {
    /// What arrived before the stream was opened here.
    Expected(Vec<Chunk>),
    Open(UnboundedSender<Chunk>),
}

pub(crate) struct StreamIo {
    writers: BTreeMap<StreamId, WriteCredit>,
    readers: BTreeMap<StreamId, Reader>,
    watchers: BTreeMap<ChannelId, WriteCredit>,
    incoming_channels: UnboundedSender<ChannelId>,
}

impl StreamIo {
    pub(crate) fn new(incoming_channels: UnboundedSender<ChannelId>) -> Self {
        Self { writers: BTreeMap::new(), readers: BTreeMap::new(), watchers: BTreeMap::new(), incoming_channels }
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
            StreamCommand::Watch(channel, credit) if is_read(engine, channel) => {
                drop(self.watchers.insert(channel, credit))
            }
            StreamCommand::OpenWriter(stream, class, credit) if is_read(engine, stream.channel) => {
                engine.send_buffer().open(stream, class);
                self.writers.insert(stream, credit);
            }
            StreamCommand::Watch(..) | StreamCommand::OpenWriter(..) => {}
            StreamCommand::Write(stream, data) => engine.send_buffer().write(stream, data),
            StreamCommand::Finish(stream) => engine.send_buffer().end(stream, End::Finished),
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
        self.writers.get(&stream).into_iter().for_each(|credit| credit.0.add_permits(bytes));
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
