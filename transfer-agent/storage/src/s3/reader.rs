//! Reads one version of an object, in several ranges at once.

use std::{collections::VecDeque, io, ops::Range, sync::Arc};

use bytes::Bytes;
use object_store::{GetOptions, GetResult, ObjectStore, path::Path};
use tokio::task::JoinHandle;

use super::{
    bucket::Bucket,
    keys::{self, MAX_TARGET},
};
use crate::{
    entry::FileVersion,
    traits::{BLOCK, Extent, FileReader},
};

/// The most that one read returns.
const PIECE: u64 = 1 << 20;
/// It asks for one range more each time that it has to wait for one.
const RANGES_AHEAD: Range<usize> = 2..8;

struct S3Reader {
    bucket: Arc<Bucket>,
    key: Path,
    version: FileVersion,
    tag: Option<String>,
    /// The bytes at `offset`, and the requests for what follows them up to `requested`, which stops at `end`.
    current: Bytes,
    offset: u64,
    ahead: VecDeque<JoinHandle<object_store::Result<(FileVersion, Bytes)>>>,
    requested: u64,
    end: u64,
    most_ahead: usize,
}

fn version(object: &GetResult) -> FileVersion {
    let meta = &object.meta;
    let tag = blake3::hash(meta.e_tag.as_deref().unwrap_or_default().as_bytes());
    let change_id = (u64::from_le_bytes(tag.as_bytes().as_chunks().0[0]), (meta.last_modified.timestamp(), 0));
    FileVersion { attributes: keys::attributes(&object.attributes, meta.last_modified).0, size: meta.size, change_id }
}

pub(super) fn open(bucket: &Arc<Bucket>, key: Path) -> io::Result<Box<dyn FileReader>> {
    let first = GetOptions { range: Some((0..BLOCK).into()), ..GetOptions::default() };
    let (version, tag, current) = match bucket.run(bucket.store.get_opts(&key, first)) {
        Ok(object)
            if keys::attributes(&object.attributes, object.meta.last_modified).1 && object.meta.size <= MAX_TARGET =>
        {
            return Err(io::Error::other("it is not a regular file"));
        }
        Ok(object) => (version(&object), object.meta.e_tag.clone(), bucket.run(object.bytes())?),
        // An empty object has no range at all.
        Err(error) => {
            (version(&bucket.head(&key)?.filter(|head| head.meta.size == 0).ok_or(error)?), None, Bytes::new())
        }
    };
    let requested = current.len() as u64;
    Ok(Box::new(S3Reader {
        bucket: bucket.clone(),
        key,
        version,
        tag,
        current,
        offset: 0,
        ahead: VecDeque::new(),
        requested,
        end: version.size,
        most_ahead: RANGES_AHEAD.start,
    }))
}

impl S3Reader {
    fn request(&mut self, range: Range<u64>) {
        self.requested = range.end;
        let options = GetOptions { range: Some(range.into()), if_match: self.tag.clone(), ..GetOptions::default() };
        let (store, key) = (self.bucket.store.clone(), self.key.clone());
        self.ahead.push_back(self.bucket.runtime.spawn(async move {
            let object = store.get_opts(&key, options).await?;
            Ok((version(&object), object.bytes().await?))
        }));
    }
}

impl FileReader for S3Reader {
    fn version(&self) -> FileVersion {
        self.version
    }

    fn read(&mut self, offset: u64, most: u64) -> io::Result<Extent> {
        if offset != self.offset {
            self.ahead.drain(..).for_each(|request| request.abort());
            (self.current, self.offset, self.requested) = (Bytes::new(), offset, offset);
        }
        while self.ahead.len() < self.most_ahead && self.requested < self.end {
            self.request(self.requested..self.end.min(self.requested + BLOCK));
        }
        if self.current.is_empty() {
            let request = self.ahead.pop_front().ok_or(io::ErrorKind::UnexpectedEof)?;
            self.most_ahead = RANGES_AHEAD.end.min(self.most_ahead + usize::from(!request.is_finished()));
            self.current = match self.bucket.run(async { request.await? }) {
                // Not every store heeds `If-Match`.
                Ok((version, bytes)) if version == self.version && !bytes.is_empty() => bytes,
                Err(error) if error.kind() != io::ErrorKind::StaleNetworkFileHandle => return Err(error),
                _ => return Ok(Extent::Changed),
            };
        }
        let bytes = self.current.split_to(most.min(PIECE).min(self.current.len() as u64) as usize);
        self.offset += bytes.len() as u64;
        Ok(Extent::Data(bytes))
    }

    fn range(&mut self, bytes: Range<u64>) -> Box<dyn FileReader> {
        // The first block came with the answer that gave the version.
        let current =
            Some(std::mem::take(&mut self.current)).filter(|_| bytes.start == self.offset).unwrap_or_default();
        Box::new(Self {
            bucket: self.bucket.clone(),
            key: self.key.clone(),
            tag: self.tag.clone(),
            offset: bytes.start,
            requested: bytes.start + current.len() as u64,
            end: bytes.end,
            current,
            ahead: VecDeque::new(),
            ..*self
        })
    }
}

impl Drop for S3Reader {
    fn drop(&mut self) {
        self.ahead.iter().for_each(JoinHandle::abort);
    }
}
