//! The records of a copy, and the streams that carry them. The protocol's version is in the lanes' ALPN name.

use std::io::{self, Read};

use bytes::{Buf, Bytes};
use futures_executor::block_on;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use spanlease_multipath::{StreamReader, StreamWriter};
use spanlease_storage::{FileVersion, TreePath, read_frame, write_frame};
use uuid::Uuid;

use crate::digest::Hash;

/// From the source.
pub(crate) const LISTING: u8 = 0;
/// From the source.
pub(crate) const CONTENTS: u8 = 1;
/// From the destination.
pub(crate) const REQUESTS: u8 = 0;
/// From the source, to the questions among the requests.
pub(crate) const REPLIES: u8 = 2;

/// Bytes of a file go to the stream as they are, and are not copied, from this many on.
const LARGE: usize = 64 << 10;

/// The destination's answer to the listing, item by item.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    /// It leaves the next `skip` items, and wants the `take` after them.
    Run { skip: u64, take: u64 },
    /// The same for one item, of which it has a part.
    Rest { skip: u64, from: Box<ResumePoint> },
    /// It goes through the listing once more, from the top.
    Rewind,
    /// Has this probe appeared in this directory? The answer is a `bool`.
    Probe { directory: TreePath, id: Uuid },
    /// Only after the listing's end. The answer is an `Option<Hash>` for each of these items.
    Hashes(Vec<u64>),
}

/// How far one version of a file has come.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct ResumePoint {
    pub(crate) version: FileVersion,
    pub(crate) offset: u64,
    pub(crate) subtrees: Vec<Hash>,
}

/// A wanted file is any number of tries from `Begin` to `Abandon`, and then one up to `End`, or else `Unreadable`.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ContentRecord {
    /// `index` counts the listing's items.
    Begin {
        index: u64,
        version: FileVersion,
        offset: u64,
    },
    /// This many bytes follow the record. Neither they nor a hole go past the end of a block.
    Data(u64),
    Hole(u64),
    /// Follows each block but the last.
    Block(Hash),
    End(Hash),
    Abandon,
    Unreadable(String),
}

pub(crate) fn protocol_error(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the peer sent {what}"))
}

/// Blocking, buffered writing to a stream. By default it has no stream, and only buffers.
#[derive(Default)]
pub(crate) struct RecordWriter {
    stream: Option<(StreamWriter, usize)>,
    buffer: Vec<u8>,
}

impl RecordWriter {
    pub(crate) fn new(stream: StreamWriter, size: usize) -> Self {
        Self { stream: Some((stream, size)), buffer: Vec::new() }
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

    fn write(&self, bytes: Bytes) -> io::Result<()> {
        self.stream.as_ref().map_or(Ok(()), |(stream, _)| block_on(stream.write(bytes)))
    }

    fn flush_if_full(&mut self) -> io::Result<()> {
        if self.stream.as_ref().is_some_and(|(_, size)| self.buffer.len() >= *size) { self.flush() } else { Ok(()) }
    }

    pub(crate) fn flush(&mut self) -> io::Result<()> {
        if self.stream.is_some() {
            self.write(Bytes::copy_from_slice(&self.buffer))?;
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
}

impl RecordReader {
    pub(crate) fn new(stream: StreamReader) -> Self {
        Self { stream, current: Bytes::new(), body: Vec::new() }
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
            self.current = block_on(self.stream.read())?.unwrap_or_default();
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
