//! Reads any bytes of one version of a file, with zeros for its holes.

use std::io::{self, Read, Seek, SeekFrom};

use bytes::Bytes;
use spanlease_buffers::Buffer;
use spanlease_codec::Layout;
use spanlease_storage::{BLOCK, Extent, FileReader, Tree, TreePath};

/// How many files a worker keeps open. A bucket's takes up to three blocks of memory.
const KEPT_OPEN: usize = 2;
/// Enough for most headers.
const HEADER_READ: u64 = 256 << 10;

pub(crate) struct RangeReader {
    file: Box<dyn FileReader>,
    /// No less than this is read at once.
    least: u64,
    /// What was read last, after its offset.
    window: (u64, Bytes),
    position: u64,
}

impl RangeReader {
    pub(crate) fn new(file: Box<dyn FileReader>, least: u64) -> Self {
        Self { file, least, window: (0, Bytes::new()), position: 0 }
    }

    /// A request to an object store costs the same for a few bytes as for many.
    pub(crate) fn open(tree: &dyn Tree, path: &TreePath) -> io::Result<Self> {
        Ok(Self::new(tree.open(path)?, if tree.is_file_system() { 0 } else { BLOCK }))
    }

    pub(crate) fn size(&self) -> u64 {
        self.file.version().size
    }

    /// Exactly so many, which the caller bounds.
    pub(crate) fn read_at(&mut self, offset: u64, len: u64) -> io::Result<Bytes> {
        let end = offset.checked_add(len).filter(|end| *end <= self.size()).ok_or(io::ErrorKind::UnexpectedEof)?;
        if offset < self.window.0 || end > self.window.0 + self.window.1.len() as u64 {
            self.window = (offset, self.fetch(offset, end.max(offset.saturating_add(self.least)).min(self.size()))?);
        }
        Ok(self.window.1.slice((offset - self.window.0) as usize..(end - self.window.0) as usize))
    }

    fn fetch(&mut self, start: u64, end: u64) -> io::Result<Bytes> {
        let (mut range, mut buffer, mut at) = (self.file.range(start..end), None, start);
        while at < end {
            let whole = || Buffer::new((end - start) as usize);
            match range.read(at, end - at)? {
                Extent::Data(bytes) if bytes.len() as u64 == end - start => return Ok(bytes),
                Extent::Data(bytes) => {
                    buffer.get_or_insert_with(whole).append(&bytes);
                    at += bytes.len() as u64;
                }
                Extent::Hole(len) => {
                    buffer.get_or_insert_with(whole).append_zeros(len as usize);
                    at += len;
                }
                Extent::Changed => return Err(io::Error::other("it has changed")),
            }
        }
        Ok(buffer.unwrap_or_default().freeze())
    }
}

impl Read for RangeReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let len = (out.len() as u64).min(self.size().saturating_sub(self.position));
        if len > 0 {
            out[..len as usize].copy_from_slice(&self.read_at(self.position, len)?);
        }
        self.position += len;
        Ok(len as usize)
    }
}

impl Seek for RangeReader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(by) => self.size().checked_add_signed(by),
            SeekFrom::Current(by) => self.position.checked_add_signed(by),
        };
        position.inspect(|position| self.position = *position).ok_or(io::ErrorKind::InvalidInput.into())
    }
}

pub(crate) fn read_layout(file: Box<dyn FileReader>) -> Layout {
    let size = file.version().size;
    Layout::read(RangeReader::new(file, HEADER_READ), size)
}

/// The files that one worker has read last.
pub(crate) struct OpenFiles<K>(Vec<(K, RangeReader)>);

impl<K> Default for OpenFiles<K> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<K: PartialEq + Clone> OpenFiles<K> {
    /// A file that has been replaced keeps its space for as long as it is open. A bucket's objects stay, with what has been read
    /// of them.
    pub(crate) fn close_local(&mut self) {
        self.0.retain(|(_, file)| file.least > 0);
    }

    /// A file with which `job` fails is opened afresh the next time.
    pub(crate) fn with<T>(
        &mut self,
        key: &K,
        open: impl FnOnce() -> io::Result<RangeReader>,
        job: impl FnOnce(&mut RangeReader) -> io::Result<T>,
    ) -> io::Result<T> {
        let kept = self.0.iter().position(|(own, _)| own == key).map(|index| self.0.remove(index));
        let (key, mut file) = kept.map_or_else(|| open().map(|file| (key.clone(), file)), Ok)?;
        let result = job(&mut file)?;
        self.0.truncate(KEPT_OPEN - 1);
        self.0.insert(0, (key, file));
        Ok(result)
    }
}
