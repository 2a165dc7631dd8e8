//! Reads of a file at the source, kept open between requests so that a sequential reader's next bytes are on their way.

use std::{
    collections::VecDeque,
    io,
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures_util::{FutureExt, Stream, stream};
use parking_lot::Mutex;
use spanlease_multipath::{Channel, StreamWriter};

use super::wire::{self, ByteRange, KeyQuery, RecordReader, Reply, Request, Version};
use crate::service::Service;

/// Read-ahead starts with a reader's second request, and doubles with each one after it.
const AHEAD: (u64, u64) = (1 << 20, 32 << 20);
const MAX_IDLE: usize = 64;
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Cursor {
    pub(super) version: Version,
    path: Vec<u8>,
    channel: Channel,
    records: RecordReader,
    more: StreamWriter,
    /// What has been asked of the source and not yet taken.
    asked: Range<u64>,
    ahead: u64,
}

pub(super) enum Opened {
    File(Cursor),
    /// Anything else, and what follows it.
    Other(Reply, RecordReader),
}

pub(super) struct Cursors {
    service: Arc<Service>,
    /// Oldest first.
    idle: Mutex<VecDeque<(Cursor, Instant)>>,
}

impl Cursor {
    /// Moves on to a range that begins within what has been asked for.
    async fn advance(&mut self, range: Range<u64>) -> io::Result<()> {
        self.ahead = (2 * self.ahead.max(range.end - range.start)).clamp(AHEAD.0, AHEAD.1);
        let until = range.end.saturating_add(self.ahead).min(self.version.size);
        if until > self.asked.end {
            wire::send(&self.more, &until).await?;
            self.asked.end = until;
        }
        while self.asked.start < range.start {
            self.next(range.start).await?;
        }
        // If the file has changed, that shows now, while a fresh read can still take this one's place.
        self.records.has_more().await.map(drop)
    }

    async fn next(&mut self, end: u64) -> io::Result<Bytes> {
        let bytes = self.records.bytes(end - self.asked.start).await?;
        self.asked.start += bytes.len() as u64;
        Ok(bytes)
    }

    /// The source closes a read whose file has changed.
    fn is_current(&self) -> bool {
        self.channel.closed().now_or_never().is_none()
    }
}

impl Cursors {
    pub(super) fn new(service: Arc<Service>) -> Self {
        Self { service, idle: Mutex::default() }
    }

    /// A file's cursor stands at the start of the span.
    pub(super) async fn open(&self, path: &[u8], wanted: ByteRange) -> io::Result<Opened> {
        if let Some(mut cursor) = self.take_idle(path, wanted)
            && cursor.advance(wanted.of(cursor.version.size)).await.is_ok()
        {
            return Ok(Opened::File(cursor));
        }
        let channel = self.service.open_channel(&Request::Read { path: path.into(), wanted }).await?;
        let mut records = RecordReader::new(channel.reader(wire::REPLIES)?);
        Ok(match records.record().await? {
            Reply::File(version) => {
                let (asked, more) = (wanted.of(version.size), channel.writer(wire::MORE, true)?);
                Opened::File(Cursor { version, path: path.into(), channel, records, more, asked, ahead: 0 })
            }
            other => Opened::Other(other, records),
        })
    }

    pub(super) async fn keys(&self, query: KeyQuery) -> io::Result<Reply> {
        let channel = self.service.open_channel(&Request::Keys(query)).await?;
        RecordReader::new(channel.reader(wire::REPLIES)?).record().await
    }

    fn take_idle(&self, path: &[u8], wanted: ByteRange) -> Option<Cursor> {
        let mut idle = self.idle.lock();
        let continues = |(cursor, _): &(Cursor, _)| {
            let range = wanted.of(cursor.version.size);
            cursor.path == path && !range.is_empty() && (cursor.asked.start..=cursor.asked.end).contains(&range.start)
        };
        let index = idle.iter().rposition(continues)?;
        idle.remove(index).map(|(cursor, _)| cursor).filter(Cursor::is_current)
    }

    /// The cursor's bytes up to `end`. It is set aside before the last of them goes out, in time for the next request.
    pub(super) fn read(self: Arc<Self>, cursor: Cursor, end: u64) -> impl Stream<Item = io::Result<Bytes>> {
        stream::try_unfold(Some(cursor), move |cursor| {
            let cursors = self.clone();
            async move {
                let Some(mut cursor) = cursor.filter(|cursor| cursor.asked.start < end) else { return Ok(None) };
                let bytes = cursor.next(end).await?;
                if cursor.asked.start < end || end == cursor.version.size {
                    return Ok(Some((bytes, Some(cursor))));
                }
                let mut idle = cursors.idle.lock();
                idle.push_back((cursor, Instant::now()));
                let excess = idle.len().saturating_sub(MAX_IDLE);
                idle.drain(..excess);
                Ok(Some((bytes, None)))
            }
        })
    }

    /// Frees what was read ahead for readers that have not come back. It never returns.
    pub(super) async fn expire_idle(&self) -> std::convert::Infallible {
        loop {
            tokio::time::sleep(IDLE_TIMEOUT / 10).await;
            self.idle.lock().retain(|(cursor, since)| since.elapsed() < IDLE_TIMEOUT && cursor.is_current());
        }
    }
}
