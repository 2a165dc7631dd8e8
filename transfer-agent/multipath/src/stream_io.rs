//! The driver's end of every channel's readers and writers.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use bytes::Bytes;
use tokio::sync::{Semaphore, mpsc::UnboundedSender};

use crate::{
    engine::Engine,
    frame::{ChannelId, End, StreamId},
    streams::send_buffer::Class,
};

pub(crate) type Piece = (Bytes, Option<End>);

/// How much more a writer may queue. Dropping it wakes the writer with an error.
pub(crate) struct Room(pub(crate) Arc<Semaphore>);

impl Drop for Room {
    fn drop(&mut self) {
        self.0.close();
    }
}

pub(crate) enum StreamCommand {
    Open(ChannelId),
    Pause(ChannelId, bool),
    Release(ChannelId),
    Cancel(ChannelId),
    OpenWriter(StreamId, Class, Room),
    Write(StreamId, Bytes),
    Finish(StreamId),
    OpenReader(StreamId, UnboundedSender<Piece>),
    Consumed(StreamId, usize),
    /// The room is dropped once the peer has let go of the channel.
    Watch(ChannelId, Room),
}

enum Reader {
    /// What arrived before the stream was opened here.
    Expected(Vec<Piece>),
    Open(UnboundedSender<Piece>),
}

pub(crate) struct Handles {
    writers: BTreeMap<StreamId, Room>,
    readers: BTreeMap<StreamId, Reader>,
    watchers: BTreeMap<ChannelId, Room>,
    offers: UnboundedSender<ChannelId>,
}

impl Handles {
    pub(crate) fn new(offers: UnboundedSender<ChannelId>) -> Self {
        Self { writers: BTreeMap::new(), readers: BTreeMap::new(), watchers: BTreeMap::new(), offers }
    }

    pub(crate) fn obey(&mut self, command: StreamCommand, engine: &mut Engine, now: Instant) {
        let held = |engine: &Engine, channel| engine.standing(channel).filter(|it| !it.released);
        let is_read = |engine: &Engine, channel| held(engine, channel).is_some_and(|it| it.closed.is_none());
        match command {
            StreamCommand::Open(channel) => engine.open_channel(channel),
            StreamCommand::Pause(channel, paused) => {
                let paused = paused && is_read(engine, channel);
                engine.outbox().pause(channel, paused);
            }
            StreamCommand::Cancel(channel) => {
                engine.outbox().discard(channel);
                self.obey(StreamCommand::Release(channel), engine, now);
            }
            StreamCommand::Release(channel) => {
                engine.release(channel, now);
                self.close(channel, 0);
            }
            StreamCommand::Watch(channel, room) if is_read(engine, channel) => {
                drop(self.watchers.insert(channel, room))
            }
            StreamCommand::OpenWriter(stream, class, room) if is_read(engine, stream.channel) => {
                engine.outbox().open(stream, class);
                self.writers.insert(stream, room);
            }
            StreamCommand::Watch(..) | StreamCommand::OpenWriter(..) => {}
            StreamCommand::Write(stream, data) => engine.outbox().write(stream, data),
            StreamCommand::Finish(stream) => engine.outbox().end(stream, End::Finished),
            StreamCommand::OpenReader(stream, reader) => {
                if let Some(Reader::Expected(early)) = self.readers.remove(&stream) {
                    early.into_iter().for_each(|piece| drop(reader.send(piece)));
                }
                let standing = held(engine, stream.channel);
                if standing.is_some_and(|it| it.closed.is_none_or(|written| written & stream.bit() != 0)) {
                    self.readers.insert(stream, Reader::Open(reader));
                }
            }
            StreamCommand::Consumed(stream, bytes) => engine.consumed(stream, bytes, now),
        }
    }

    pub(crate) fn deliver(&mut self, stream: StreamId, piece: Piece) {
        match self.readers.entry(stream).or_insert(Reader::Expected(Vec::new())) {
            Reader::Expected(early) => early.push(piece),
            Reader::Open(reader) => drop(reader.send(piece)),
        }
    }

    pub(crate) fn taken(&mut self, stream: StreamId, bytes: usize) {
        self.writers.get(&stream).into_iter().for_each(|room| room.0.add_permits(bytes));
    }

    pub(crate) fn offer(&mut self, channel: ChannelId) {
        let _ = self.offers.send(channel);
    }

    /// Fails the channel's writers, and the readers of all but the set of streams `spared`.
    pub(crate) fn close(&mut self, channel: ChannelId, spared: u64) {
        self.watchers.remove(&channel);
        self.writers.extract_if(StreamId::all_of(channel), |_, _| true).for_each(drop);
        self.readers.extract_if(StreamId::all_of(channel), |stream, _| spared & stream.bit() == 0).for_each(drop);
    }
}
