//! The records of a copy, and their framing on a stream.
//!
//! A frame is a 32-bit big-endian word and a body. The word's top bit marks file bytes; otherwise the body is a record
//! in postcard. The protocol's version is in the lanes' ALPN name. Variants may be added only at the end.

use std::io::{self, Read};

use bytes::{Buf, Bytes};
use futures_executor::block_on;
use rustix::fs::{Stat, Timespec, Timestamps, UTIME_OMIT};
use serde::{Deserialize, Serialize};

use crate::multipath::{StreamReader, StreamWriter};

/// From the source.
pub(super) const LISTING: u8 = 0;
/// From the source.
pub(super) const CONTENTS: u8 = 1;
/// From the destination: a bit for each file and link in the listing, lowest bit first.
pub(super) const WANTS: u8 = 0;

/// The deepest that directories may nest below a transfer's own.
pub(super) const MAX_DEPTH: usize = 100;
const MAX_RECORD: usize = 16 << 10;
const RAW: u32 = 1 << 31;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Attributes {
    pub(super) mode: u32,
    pub(super) modified: (i64, u32),
}

impl Attributes {
    // The widths of these fields differ between platforms.
    #[allow(clippy::unnecessary_cast)]
    pub(super) fn of(stat: &Stat) -> Self {
        Self { mode: stat.st_mode as u32 & 0o7777, modified: (stat.st_mtime as i64, stat.st_mtime_nsec as u32) }
    }

    pub(super) fn timestamps(&self) -> Timestamps {
        Timestamps {
            last_access: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
            last_modification: Timespec { tv_sec: self.modified.0, tv_nsec: self.modified.1.min(999_999_999).into() },
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Record {
    /// First in the listing: the mode for the destination directory, if that has to be created.
    Start {
        mode: u32,
    },
    Enter {
        name: Vec<u8>,
        attributes: Attributes,
    },
    Leave,
    /// Among the contents, file bytes follow, and then `Hash` or `Abandon`.
    File {
        name: Vec<u8>,
        attributes: Attributes,
        size: u64,
    },
    Link {
        name: Vec<u8>,
        attributes: Attributes,
        target: Vec<u8>,
    },
    Special {
        name: Vec<u8>,
    },
    Unreadable {
        name: Vec<u8>,
        reason: String,
    },
    Hash([u8; 32]),
    /// Discard this file. It is sent again, or reported as `Unreadable`.
    Abandon,
}

pub(super) fn nonsense(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the peer sent {what}"))
}

impl Record {
    pub(super) fn encode(&self, buffer: &mut Vec<u8>) -> io::Result<()> {
        let start = buffer.len();
        buffer.extend([0; 4]);
        postcard::to_io(self, &mut *buffer).map_err(io::Error::other)?;
        let len = (buffer.len() - start - 4) as u32;
        buffer[start..start + 4].copy_from_slice(&len.to_be_bytes());
        Ok(())
    }

    /// Refuses any name that is not one plain component.
    fn decode(body: &[u8]) -> io::Result<Self> {
        let record: Self = postcard::from_bytes(body).map_err(|_| nonsense("a record that cannot be read"))?;
        if let Self::Enter { name, .. } | Self::File { name, .. } | Self::Link { name, .. } = &record
            && (matches!(name.as_slice(), b"" | b"." | b"..")
                || name.contains(&b'/')
                || name.contains(&0)
                || crate::storage::is_staging(name))
        {
            return Err(nonsense("a name that is not allowed"));
        }
        Ok(record)
    }
}

pub(super) enum Frame {
    Record(Record),
    /// This many file bytes come next.
    Raw(usize),
}

/// `None` at a clean end.
pub(super) fn read_frame(input: &mut impl Read) -> io::Result<Option<Frame>> {
    let mut word = [0; 4];
    if input.read(&mut word[..1])? == 0 {
        return Ok(None);
    }
    input.read_exact(&mut word[1..])?;
    let word = u32::from_be_bytes(word);
    if word & RAW != 0 {
        return Ok(Some(Frame::Raw((word & !RAW) as usize)));
    }
    if word as usize > MAX_RECORD {
        return Err(nonsense("an oversized record"));
    }
    let mut body = vec![0; word as usize];
    input.read_exact(&mut body)?;
    Record::decode(&body).map(|record| Some(Frame::Record(record)))
}

pub(super) fn read_record(input: &mut impl Read) -> io::Result<Option<Record>> {
    match read_frame(input)? {
        Some(Frame::Record(record)) => Ok(Some(record)),
        Some(Frame::Raw(_)) => Err(nonsense("file bytes outside a file")),
        None => Ok(None),
    }
}

/// Blocking, buffered writing to a stream.
pub(super) struct Sink {
    stream: StreamWriter,
    buffer: Vec<u8>,
    size: usize,
}

impl Sink {
    pub(super) fn new(stream: StreamWriter, size: usize) -> Self {
        Self { stream, buffer: Vec::new(), size }
    }

    /// The buffer, with room for any record.
    pub(super) fn buffer(&mut self) -> io::Result<&mut Vec<u8>> {
        if self.buffer.capacity() - self.buffer.len() < MAX_RECORD {
            let full = std::mem::replace(&mut self.buffer, Vec::with_capacity(self.size + MAX_RECORD));
            block_on(self.stream.write(full.into()))?;
        }
        Ok(&mut self.buffer)
    }

    pub(super) fn record(&mut self, record: &Record) -> io::Result<()> {
        record.encode(self.buffer()?)
    }

    /// Reads from a file straight into the stream, and shows what was read. The inner error is the file's.
    pub(super) fn read_from(&mut self, file: &std::fs::File) -> io::Result<io::Result<&[u8]>> {
        let buffer = self.buffer()?;
        let start = buffer.len();
        buffer.extend([0; 4]);
        let read = rustix::io::retry_on_intr(|| rustix::io::read(file, rustix::buffer::spare_capacity(buffer)));
        buffer[start..start + 4].copy_from_slice(&(RAW | read.unwrap_or(0) as u32).to_be_bytes());
        Ok(read.map(|_| &buffer[start + 4..]).map_err(Into::into))
    }

    pub(super) fn finish(self) -> io::Result<()> {
        block_on(self.stream.write(self.buffer.into()))?;
        self.stream.finish()
    }
}

/// Blocking reading from a stream.
pub(super) struct Tap {
    stream: StreamReader,
    current: Bytes,
}

impl Tap {
    pub(super) fn new(stream: StreamReader) -> Self {
        Self { stream, current: Bytes::new() }
    }

    /// Up to `most` bytes, without copying. Empty at the end.
    pub(super) fn take_bytes(&mut self, most: usize) -> io::Result<Bytes> {
        if self.current.is_empty() {
            self.current = block_on(self.stream.read())?.unwrap_or_default();
        }
        Ok(self.current.split_to(most.min(self.current.len())))
    }
}

impl Read for Tap {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let mut bytes = self.take_bytes(out.len())?;
        let len = bytes.len();
        bytes.copy_to_slice(&mut out[..len]);
        Ok(len)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn round_trip(name: &[u8]) -> io::Result<Option<Record>> {
        let mut buffer = Vec::new();
        Record::File { name: name.into(), attributes: Attributes { mode: 0o644, modified: (-1, 5) }, size: 7 }
            .encode(&mut buffer)?;
        read_record(&mut buffer.as_slice())
    }

    #[test]
    fn a_peer_cannot_name_anything_but_a_child() {
        assert!(
            matches!(round_trip(b"caf\xe9\n"), Ok(Some(Record::File { name, size: 7, .. })) if name == b"caf\xe9\n")
        );
        for name in ["", ".", "..", "../x", "/etc/passwd", "a\0b", ".spanlease-00000000-0000-0000-0000-000000000000-1"]
        {
            assert!(round_trip(name.as_bytes()).is_err(), "{name:?}");
        }
    }

    #[test]
    fn a_cut_or_oversized_frame_is_not_a_clean_end() {
        assert!(read_record(&mut [].as_slice()).unwrap().is_none());
        assert!(read_record(&mut [0, 0].as_slice()).is_err());
        assert!(read_record(&mut [0x7f, 0, 0, 0].as_slice()).is_err());
    }
}
