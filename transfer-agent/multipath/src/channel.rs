//! A group of streams within a session, with their readers and writers.

use std::{io, sync::Arc};

use bytes::Bytes;
use tokio::sync::{
    Semaphore,
    mpsc::{UnboundedReceiver, unbounded_channel},
};

use crate::{
    commands::{Command, CommandSender},
    frame::{ChannelId, End, StreamId},
    stream_io::{Chunk, CloseSignal, LEAST_WRITE_AHEAD, StreamCommand},
    streams::send_buffer::StreamClass,
    write_queue::{QueueDrain, WriteQueue},
};

/// A reader tells the peer of its progress in steps of this size.
pub(crate) const CONSUMED_STEP: usize = 256 << 10;

fn broken() -> io::Error {
    io::Error::new(io::ErrorKind::ConnectionAborted, "the other agent has let go, or the session has ended")
}

/// Ordered, reliable streams, numbered from 0 to 31 in each direction. Clones, readers and writers share the channel.
///
/// When the last of them is dropped, the peer's writers fail, and its readers do once they have read what was written.
/// Until then the peer learns nothing of a reader or writer that was dropped.
#[derive(Clone)]
pub struct Channel(Arc<ChannelInner>);

struct ChannelInner {
    commands: Arc<CommandSender>,
    id: ChannelId,
    closed: Arc<Semaphore>,
}

impl Drop for ChannelInner {
    fn drop(&mut self) {
        let _ = self.commands.send(Command::Stream(StreamCommand::Release(self.id)));
    }
}

impl Channel {
    pub(crate) fn new(commands: Arc<CommandSender>, id: ChannelId) -> Self {
        let channel = Self(Arc::new(ChannelInner { commands, id, closed: Arc::new(Semaphore::new(0)) }));
        let _ = channel.send(StreamCommand::Watch(id, CloseSignal(channel.0.closed.clone())));
        channel
    }

    fn send(&self, command: StreamCommand) -> io::Result<()> {
        self.0.commands.send(Command::Stream(command)).ok_or_else(broken)
    }

    fn stream(&self, number: u8) -> StreamId {
        StreamId { channel: self.0.id, number }
    }

    /// An urgent stream goes ahead of the others, and may use paths that have no allocation.
    pub fn writer(&self, number: u8, urgent: bool) -> io::Result<StreamWriter> {
        self.open_writer(number, if urgent { StreamClass::Urgent } else { StreamClass::Bulk })
    }

    /// A stream that somebody is waiting on. Its small messages are urgent, and its bulk outweighs a copy's.
    pub fn live_writer(&self, number: u8) -> io::Result<StreamWriter> {
        self.open_writer(number, StreamClass::Live)
    }

    /// It goes ahead as a live stream does, but the session spends no processor time or rate to shorten its wait.
    pub fn prompt_writer(&self, number: u8) -> io::Result<StreamWriter> {
        self.open_writer(number, StreamClass::Prompt)
    }

    fn open_writer(&self, number: u8, class: StreamClass) -> io::Result<StreamWriter> {
        let (stream, queue) =
            (self.stream(number), WriteQueue::new(LEAST_WRITE_AHEAD, self.0.commands.queued_bytes.clone()));
        self.send(StreamCommand::OpenWriter(stream, class, QueueDrain(queue.clone())))?;
        Ok(StreamWriter { channel: self.clone(), stream, queue })
    }

    pub fn reader(&self, number: u8) -> io::Result<StreamReader> {
        let (stream, (sender, pieces)) = (self.stream(number), unbounded_channel());
        self.send(StreamCommand::OpenReader(stream, sender))?;
        Ok(StreamReader { channel: self.clone(), stream, pieces, unreported: 0, end: None })
    }

    /// While it is paused, what is written waits at this end.
    pub fn pause(&self, paused: bool) {
        let _ = self.send(StreamCommand::Pause(self.0.id, paused));
    }

    /// Lets go of the channel now, whoever else holds it, and drops what has not been sent.
    pub fn cancel(&self) {
        let _ = self.send(StreamCommand::Cancel(self.0.id));
    }

    /// Returns once the peer has let go of the channel, or the session has ended. There may be more to read.
    pub async fn closed(&self) {
        let _ = self.0.closed.acquire().await;
    }
}

pub struct StreamWriter {
    channel: Channel,
    stream: StreamId,
    queue: Arc<WriteQueue>,
}

impl StreamWriter {
    /// How much it queues ahead of the lanes, which follows their rate. Whoever reads ahead for it needs no more.
    pub fn write_ahead(&self) -> usize {
        self.queue.limit()
    }

    /// The rate at which the session may well send next, in bytes per second.
    pub fn likely_rate(&self) -> usize {
        self.queue.rate()
    }

    /// What has been written and no lane has taken yet.
    pub fn queued(&self) -> usize {
        self.queue.queued()
    }

    /// How much it would take without waiting.
    pub fn room(&self) -> usize {
        self.queue.room()
    }

    pub async fn write(&self, mut data: Bytes) -> io::Result<()> {
        while !data.is_empty() {
            self.queue.wait_for_room().await;
            self.push(data.split_to(data.len().min(self.write_ahead() / 4)))?;
        }
        Ok(())
    }

    /// Writes without waiting, for a caller that bounds what is [queued](Self::queued) by itself.
    pub fn push(&self, data: Bytes) -> io::Result<()> {
        match self.queue.add(data.len()) {
            true if data.is_empty() => Ok(()),
            true => self.channel.send(StreamCommand::Write(self.stream, data)),
            false => Err(broken()),
        }
    }

    pub fn finish(self) -> io::Result<()> {
        self.channel.send(StreamCommand::Finish(self.stream))
    }
}

pub struct StreamReader {
    channel: Channel,
    stream: StreamId,
    pieces: UnboundedReceiver<Chunk>,
    unreported: usize,
    end: Option<End>,
}

impl StreamReader {
    /// Whether more has arrived than has been read.
    pub fn has_more(&self) -> bool {
        !self.pieces.is_empty()
    }

    /// The next bytes, or `None` at the end of a stream that was finished. Any other end is an error.
    pub async fn read(&mut self) -> io::Result<Option<Bytes>> {
        while self.end.is_none() {
            let (data, end) = self.pieces.recv().await.ok_or_else(broken)?;
            self.end = end;
            self.unreported += data.len();
            if self.unreported >= CONSUMED_STEP {
                self.channel.send(StreamCommand::Consumed(self.stream, std::mem::take(&mut self.unreported)))?;
            }
            if !data.is_empty() {
                return Ok(Some(data));
            }
        }
        if self.end == Some(End::Finished) { Ok(None) } else { Err(broken()) }
    }
}
