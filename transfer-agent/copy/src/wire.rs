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
use spanlease_codec::{Chunk, Encoded, Method};
use spanlease_relay::{LEAST_PARCEL, Parcel};
use spanlease_storage::{BLOCK, FileVersion, Timestamp, TreePath, read_frame, write_frame};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::{
    digest::{Hash, Subtree},
    error::stopped,
    stream::{Input, Output},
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
/// From the destination, to deltas and queries.
pub(crate) const ANSWERS: u8 = 2;

/// No file is begun until the one so many before it is concluded.
pub(crate) const FILES_IN_FLIGHT: u64 = 2048;

/// The most records in a delta.
pub(crate) const MAX_DELTA_RECORDS: usize = 1 << 15;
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
    /// It leaves the next `skip` items, and wants the `take` after them. If it `has_basis`, it may be able to make them
    /// from deltas.
    Run { skip: u64, take: u64, has_basis: bool },
    /// The same for one item, of which it wants only some blocks.
    Part { skip: u64, part: Box<Part>, has_basis: bool },
    /// Some files of its base, by which the source can find the same version.
    Base(Vec<Fingerprint>),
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Fingerprint {
    /// Empty if the base is this one file.
    pub(crate) path: TreePath,
    pub(crate) size: u64,
    pub(crate) modified: Timestamp,
    /// Of a few slices of it.
    pub(crate) hash: Hash,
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
    /// Begins a block that refers to the destination's files. It counts only if the destination answers that it has it.
    Delta(Reading, u64),
    /// This many bytes follow the record.
    Data(u64),
    Compressed(Piece),
    /// Only in a delta: so many bytes of a file at the destination.
    Reuse(Origin, u64),
    /// Only in a delta: the same, XORed with what follows.
    Xor(Origin, Piece),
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
    Query(Query),
    /// The source has looked for its own copy of the base in vain.
    NoBase,
}

/// The `encoded` bytes that follow its record stand for `len`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Piece {
    pub(crate) method: Method,
    pub(crate) len: u32,
    pub(crate) encoded: u32,
}

impl Piece {
    pub(crate) fn of(encoded: &Encoded) -> Self {
        Self { method: encoded.method, len: encoded.len as u32, encoded: encoded.bytes.len() as u32 }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Origin {
    /// A file of the base. Without one it is the basis: the earlier version of the file that is being sent.
    pub(crate) file: Option<TreePath>,
    pub(crate) offset: u64,
}

/// Asks which of a block's chunks the basis has.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Query {
    pub(crate) file: u64,
    pub(crate) block: u64,
    /// Where in the basis the block most likely begins.
    pub(crate) near: u64,
    pub(crate) chunks: Vec<Chunk>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Answer {
    pub(crate) file: u64,
    pub(crate) block: u64,
    pub(crate) reply: Reply,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Reply {
    /// The delta has given the block's hash.
    Accepted,
    Refused,
    /// In order.
    Found(Vec<Match>),
    NoBasis,
}

/// So many bytes from `start` in a block are those from `offset` in the basis.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Match {
    pub(crate) start: u32,
    pub(crate) len: u32,
    pub(crate) offset: u64,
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

/// Blocking, buffered writing to a stream.
pub(crate) struct RecordWriter {
    stream: Output,
    /// It is flushed once it holds this much.
    size: usize,
    buffer: Vec<u8>,
    stop: Option<CancellationToken>,
    waited: Duration,
    /// Where in the listing its file bytes are, in blocks.
    rank: u32,
}

impl RecordWriter {
    pub(crate) fn new(stream: Output, size: usize) -> Self {
        Self { stream, size, buffer: Vec::new(), stop: None, waited: Duration::ZERO, rank: 0 }
    }

    pub(crate) fn until(self, stop: &CancellationToken) -> Self {
        Self { stop: Some(stop.clone()), ..self }
    }

    /// In bytes per second, over all streams.
    pub(crate) fn likely_rate(&self) -> usize {
        self.stream.likely_rate()
    }

    /// How long it has waited for its stream since the last call.
    pub(crate) fn take_waited(&mut self) -> Duration {
        std::mem::take(&mut self.waited)
    }

    /// How much is worth reading ahead for it, which follows the rate.
    pub(crate) fn write_ahead(&self) -> u64 {
        self.stream.write_ahead() as u64
    }

    pub(crate) fn record(&mut self, record: &impl Serialize) -> io::Result<()> {
        write_frame(&mut self.buffer, record)?;
        self.flush_if_full()
    }

    /// The file bytes from now on come after so many in the listing.
    pub(crate) fn set_listed_offset(&mut self, offset: u64) {
        self.rank = (offset / BLOCK).try_into().unwrap_or(u32::MAX);
    }

    pub(crate) fn parcel(&mut self, parcel: &Parcel) -> io::Result<()> {
        if parcel.bytes().len() < LEAST_PARCEL {
            return self.plain(parcel.bytes().clone());
        }
        self.flush()?;
        let (Output::Tunnel(stream), began) = (&self.stream, Instant::now()) else {
            return self.write(parcel.bytes().clone());
        };
        wait(self.stop.as_ref(), stream.write_parcel(parcel, self.rank))?;
        self.waited += began.elapsed();
        Ok(())
    }

    /// Plain or encoded, and other destinations may need them too. Along trees they wait until the transfer has a rate.
    pub(crate) fn file_bytes(&mut self, bytes: Bytes) -> io::Result<()> {
        match self.stream {
            // A copy, since a slice would keep its whole buffer in the cache.
            Output::Tunnel(_) => {
                Parcel::split(&Bytes::copy_from_slice(&bytes)).iter().try_for_each(|parcel| self.parcel(parcel))
            }
            Output::Channel(_) => self.plain(bytes),
        }
    }

    /// For this stream's reader alone.
    pub(crate) fn plain(&mut self, bytes: Bytes) -> io::Result<()> {
        if bytes.len() >= LARGE {
            self.flush()?;
            return self.write(bytes);
        }
        self.buffer.extend_from_slice(&bytes);
        self.flush_if_full()
    }

    fn write(&mut self, bytes: Bytes) -> io::Result<()> {
        let began = Instant::now();
        wait(self.stop.as_ref(), self.stream.write(bytes))?;
        self.waited += began.elapsed();
        Ok(())
    }

    fn flush_if_full(&mut self) -> io::Result<()> {
        if self.buffer.len() >= self.size { self.flush() } else { Ok(()) }
    }

    pub(crate) fn flush(&mut self) -> io::Result<()> {
        let mut copy = Buffer::new(self.buffer.len());
        copy.append(&self.buffer);
        self.buffer.clear();
        self.write(copy.freeze())
    }

    pub(crate) fn finish(mut self) -> io::Result<()> {
        self.flush()?;
        self.stream.finish()
    }
}

/// Blocking reading from a stream.
pub(crate) struct RecordReader {
    stream: Input,
    current: Bytes,
    body: Vec<u8>,
    stop: Option<CancellationToken>,
}

impl RecordReader {
    pub(crate) fn new(stream: Input) -> Self {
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

    /// Exactly so many, which the caller bounds.
    pub(crate) fn exactly(&mut self, len: usize) -> io::Result<Bytes> {
        if self.current.len() >= len {
            return Ok(self.current.split_to(len));
        }
        let mut buffer = Buffer::new(len);
        self.read_exact(buffer.unfilled())?;
        buffer.advance(len);
        Ok(buffer.freeze())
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
