//! The records of a copy, and the streams that carry them. The protocol's version is in the lanes' ALPN name.

use std::{
    io::{self, Read},
    ops::Range,
    time::{Duration, Instant},
};

use bytes::{Buf, Bytes};
use futures_executor::block_on;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use spanlease_buffers::Buffer;
use spanlease_multipath::{StreamReader, StreamWriter};
use spanlease_storage::{FileVersion, TreePath, read_frame, write_frame};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::{
    digest::{Hash, Subtree},
    workers::stopped,
};

/// From the source.
pub(crate) const LISTING: u8 = 0;
/// From the source, to the questions among the requests.
pub(crate) const REPLIES: u8 = 1;
/// From the source, one for each of its workers.
pub(crate) const BLOCKS: Range<u8> = 2..31;
/// From the destination.
pub(crate) const REQUESTS: u8 = 0;
/// From the destination.
pub(crate) const ABILITIES: u8 = 1;

/// No file is begun until the one so many before it is concluded.
pub(crate) const FILES_IN_FLIGHT: u64 = 2048;

/// Bytes of a file go to the stream as they are, and are not copied, from this many on.
const LARGE: usize = 16 << 10;

/// What the destination says of itself before the scan.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Abilities {
    /// All pairs may write to one file.
    pub(crate) takes_stripes: bool,
    /// It has nothing to compare a file's time and mode with.
    pub(crate) is_empty: bool,
}

/// The destination's answer to the listing, item by item.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    /// It leaves the next `skip` items, and wants the `take` after them.
    Run { skip: u64, take: u64 },
    /// The same for one item, of which it wants only some blocks.
    Part { skip: u64, part: Box<Part> },
    /// It goes through the listing once more, from the top.
    Rewind,
    /// Has this probe appeared in this directory? The answer is a `bool`.
    Probe { directory: TreePath, id: Uuid },
    /// Only after the listing's end. The answer is an `Option<Hash>` for each of these items.
    Hashes(Vec<u64>),
}

/// The blocks of one version of a file that the destination lacks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Part {
    pub(crate) version: FileVersion,
    pub(crate) held: Vec<Subtree>,
    /// Other pairs bring the blocks outside this.
    pub(crate) stripe: Option<Range<u64>>,
}

/// One try at reading one file. A later one voids it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Reading {
    /// It counts the files that were requested, and `index` the listing's items.
    pub(crate) file: u64,
    pub(crate) index: u64,
    pub(crate) number: u8,
    pub(crate) version: FileVersion,
    /// It sends only the [`Part`] that was requested.
    pub(crate) resumes: bool,
}

/// A block is `Begin`, its data and holes, and `End` or `Abandon`. Blocks of one file go on any streams, in any order.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum BlockRecord {
    Begin(Reading, u64),
    /// This many bytes follow the record.
    Data(u64),
    Hole(u64),
    /// The block's hash. That concludes a file with one block.
    End(Hash),
    Abandon,
    /// Concludes a file with several blocks, some of which may still be on their way. It has the file's hash, if the
    /// source knows that.
    Whole(Reading, Option<Hash>),
    /// Concludes a file of any size.
    Unreadable {
        file: u64,
        reason: String,
    },
    /// Blocks come on this stream too.
    Stream(u8),
}

/// Waits for a stream, unless the workers are stopped.
fn wait<T>(stop: Option<&CancellationToken>, call: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    match stop {
        Some(stop) => block_on(stop.run_until_cancelled(call)).ok_or_else(stopped)?,
        None => block_on(call),
    }
}

pub(crate) fn protocol_error(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the peer sent {what}"))
}

/// Blocking, buffered writing to a stream. By default it has no stream, and only buffers.
#[derive(Default)]
pub(crate) struct RecordWriter {
    stream: Option<(StreamWriter, usize)>,
    buffer: Vec<u8>,
    stop: Option<CancellationToken>,
    waited: Duration,
}

impl RecordWriter {
    pub(crate) fn new(stream: StreamWriter, size: usize) -> Self {
        Self { stream: Some((stream, size)), ..Self::default() }
    }

    pub(crate) fn until(self, stop: &CancellationToken) -> Self {
        Self { stop: Some(stop.clone()), ..self }
    }

    /// In bytes per second, over all streams.
    pub(crate) fn likely_rate(&self) -> usize {
        self.stream.as_ref().map_or(0, |(stream, _)| stream.likely_rate())
    }

    /// How long it has waited for its stream since the last call.
    pub(crate) fn take_waited(&mut self) -> Duration {
        std::mem::take(&mut self.waited)
    }

    /// How much is worth reading ahead for it, which follows the rate.
    pub(crate) fn write_ahead(&self) -> u64 {
        self.stream.as_ref().map_or(u64::MAX, |(stream, _)| stream.write_ahead() as u64)
    }

    pub(crate) fn record(&mut self, record: &impl Serialize) -> io::Result<()> {
        write_frame(&mut self.buffer, record)?;
        self.flush_if_full()
    }

    pub(crate) fn bytes(&mut self, bytes: Bytes) -> io::Result<()> {
        if bytes.len() >= LARGE && self.stream.is_some() {
            self.flush()?;
            return self.write(bytes);
        }
        self.buffer.extend_from_slice(&bytes);
        self.flush_if_full()
    }

    pub(crate) fn append(&mut self, buffered: Self) -> io::Result<()> {
        self.bytes(buffered.buffer.into())
    }

    fn write(&mut self, bytes: Bytes) -> io::Result<()> {
        let began = Instant::now();
        self.stream.iter().try_for_each(|(stream, _)| wait(self.stop.as_ref(), stream.write(bytes.clone())))?;
        self.waited += began.elapsed();
        Ok(())
    }

    fn flush_if_full(&mut self) -> io::Result<()> {
        if self.stream.as_ref().is_some_and(|(_, size)| self.buffer.len() >= *size) { self.flush() } else { Ok(()) }
    }

    pub(crate) fn flush(&mut self) -> io::Result<()> {
        if self.stream.is_some() {
            let mut copy = Buffer::new(self.buffer.len());
            copy.append(&self.buffer);
            self.write(copy.freeze())?;
            self.buffer.clear();
        }
        Ok(())
    }

    pub(crate) fn finish(mut self) -> io::Result<()> {
        self.flush()?;
        self.stream.map_or(Ok(()), |(stream, _)| stream.finish())
    }
}

/// Blocking reading from a stream.
pub(crate) struct RecordReader {
    stream: StreamReader,
    current: Bytes,
    body: Vec<u8>,
    stop: Option<CancellationToken>,
}

impl RecordReader {
    pub(crate) fn new(stream: StreamReader) -> Self {
        Self { stream, current: Bytes::new(), body: Vec::new(), stop: None }
    }

    pub(crate) fn until(self, stop: &CancellationToken) -> Self {
        Self { stop: Some(stop.clone()), ..self }
    }

    /// `None` at a clean end.
    pub(crate) fn record<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        let mut body = std::mem::take(&mut self.body);
        let record = read_frame(self, &mut body);
        self.body = body;
        record
    }

    pub(crate) fn expect<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        self.record()?.ok_or_else(|| protocol_error("a stream that ends early"))
    }

    /// Whether about this many bytes can be read without waiting.
    pub(crate) fn has_arrived(&self, bytes: u64) -> bool {
        self.current.len() as u64 > bytes || self.stream.has_more()
    }

    fn fill(&mut self) -> io::Result<()> {
        if self.current.is_empty() {
            self.current = wait(self.stop.as_ref(), self.stream.read())?.unwrap_or_default();
        }
        Ok(())
    }

    /// Between 1 and `most` bytes, without copying.
    pub(crate) fn bytes(&mut self, most: u64) -> io::Result<Bytes> {
        self.fill()?;
        let bytes = self.current.split_to(most.min(self.current.len() as u64) as usize);
        if bytes.is_empty() { Err(protocol_error("a file that ends early")) } else { Ok(bytes) }
    }
}

impl Read for RecordReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.fill()?;
        let len = out.len().min(self.current.len());
        self.current.copy_to_slice(&mut out[..len]);
        Ok(len)
    }
}
