//! What the two ends of a share say. A record is a 32-bit big-endian length and a body in postcard.

use std::{
    io,
    ops::Range,
    time::{Duration, SystemTime},
};

use bytes::{Buf, Bytes, BytesMut};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use spanlease_multipath::{StreamReader, StreamWriter};
use spanlease_storage::write_frame;

/// From the source: a [`Reply`], and then a file's bytes or batches of [`Entry`].
pub(super) const REPLIES: u8 = 0;
/// To the source: records that each hold the offset up to which the file is now wanted.
pub(super) const MORE: u8 = 0;
const MAX_RECORD: usize = 2 << 20;

/// The most that an S3 listing has on a page, and the longest key.
pub(super) const MAX_KEYS: usize = 1000;
pub(super) const MAX_KEY: usize = 1024;

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Request {
    Read {
        /// Below the share.
        path: Vec<u8>,
        wanted: ByteRange,
    },
    Keys(KeyQuery),
}

/// For a page of an S3 listing.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct KeyQuery {
    pub(super) prefix: String,
    /// A directory stands for all that is in it.
    pub(super) is_shallow: bool,
    pub(super) from: Position,
    pub(super) most: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Position {
    After(String),
    /// The continuation token of the bucket that is shared.
    Token(String),
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct KeyPage {
    /// A directory's ends with a slash, and has no version.
    pub(super) keys: Vec<(String, Option<Version>)>,
    pub(super) next: Option<Position>,
    /// Something that it should have had can be no key, or may not be read.
    pub(super) is_incomplete: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum ByteRange {
    /// Only the answer.
    Nothing,
    /// From the first offset up to the second.
    Between(u64, u64),
    Last(u64),
}

impl ByteRange {
    pub(super) const ALL: Self = Self::Between(0, u64::MAX);

    /// The part of a file of this size.
    pub(super) fn of(self, size: u64) -> Range<u64> {
        match self {
            Self::Nothing => 0..0,
            Self::Between(start, end) => start.min(size)..end.max(start).min(size),
            Self::Last(count) => size.saturating_sub(count)..size,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Version {
    pub(super) size: u64,
    /// In seconds since 1970.
    pub(super) modified: i64,
    /// Changes whenever the file may have.
    pub(super) tag: u128,
}

impl Version {
    /// `identity` is whatever changes with the file.
    pub(super) fn new(size: u64, modified: i64, identity: impl std::fmt::Debug) -> Self {
        let hash = blake3::hash(format!("{identity:?}").as_bytes());
        Self { size, modified, tag: u128::from_be_bytes(hash.as_bytes().as_chunks().0[0]) }
    }

    /// As far as an HTTP date can say it.
    pub(super) fn time(&self) -> SystemTime {
        const LAST_DATE: i64 = 253_402_300_799;
        SystemTime::UNIX_EPOCH + Duration::from_secs(self.modified.clamp(0, LAST_DATE) as u64)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Reply {
    File(Version),
    Directory,
    Keys(KeyPage),
    Missing,
    Forbidden,
    Failed(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Entry {
    pub(super) name: Vec<u8>,
    /// `None` for a directory.
    pub(super) size: Option<u64>,
    pub(super) modified: i64,
}

pub(super) async fn send(writer: &StreamWriter, record: &impl Serialize) -> io::Result<()> {
    let mut buffer = Vec::new();
    write_frame(&mut buffer, record)?;
    writer.write(buffer.into()).await
}

pub(super) struct RecordReader {
    reader: StreamReader,
    current: Bytes,
}

impl RecordReader {
    pub(super) fn new(reader: StreamReader) -> Self {
        Self { reader, current: Bytes::new() }
    }

    /// False at the end of the stream.
    pub(super) async fn has_more(&mut self) -> io::Result<bool> {
        if self.current.is_empty() {
            self.current = self.reader.read().await?.unwrap_or_default();
        }
        Ok(!self.current.is_empty())
    }

    /// At least one byte, and at most `most`.
    pub(super) async fn bytes(&mut self, most: u64) -> io::Result<Bytes> {
        if !self.has_more().await? {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(self.current.split_to(most.min(self.current.len() as u64) as usize))
    }

    async fn exactly(&mut self, len: usize) -> io::Result<BytesMut> {
        let mut all = BytesMut::new();
        while all.len() < len {
            all.extend_from_slice(&self.bytes((len - all.len()) as u64).await?);
        }
        Ok(all)
    }

    pub(super) async fn record<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let len = self.exactly(4).await?.get_u32() as usize;
        if len > MAX_RECORD {
            return Err(io::Error::other("the other agent sent an oversized record"));
        }
        postcard::from_bytes(&self.exactly(len).await?).map_err(io::Error::other)
    }
}
