//! Small files, which are gathered in memory and then staged together, since each takes several calls that may wait.

use std::{io, sync::Arc};

use bytes::Bytes;
use spanlease_storage::{Extent, FileVersion, Staging};

use crate::{
    block_reader::{BlockReader, Next},
    checksum::READ_WHOLE,
    digest::{BlockHasher, Hash, hash_mismatch},
    incoming::Sink,
    place::Placement,
    received_file::{ReceivedFile, write_extent},
    tally::Tally,
    wire::protocol_error,
};

pub(crate) const LARGEST: u64 = READ_WHOLE;
pub(crate) const STAGED_TOGETHER: usize = 64;
/// More than such a file has even if every other sector of it is a hole.
const MAX_EXTENTS: usize = 1024;

/// What has arrived of one reading of a file.
#[derive(Default)]
pub(crate) struct Contents {
    extents: Vec<Extent>,
    pub(crate) tally: Tally,
}

impl Contents {
    /// Returns the source's hash, or `None` if the source abandons the file.
    pub(crate) fn read(&mut self, from: &mut BlockReader, size: u64, sink: &Sink<'_>) -> io::Result<Option<Hash>> {
        // A copy, since a slice would keep its whole flowlet in memory.
        let (mut left, mut data) = (size, Vec::with_capacity(size as usize));
        while self.extents.len() <= MAX_EXTENTS {
            let next = from.next(left)?;
            if !matches!(next, Next::Extent(Extent::Data(_), _)) && !data.is_empty() {
                data.shrink_to_fit();
                self.extents.push(Extent::Data(Bytes::from(std::mem::take(&mut data))));
            }
            let (extent, tally) = match next {
                Next::Extent(extent, tally) => (extent, tally),
                Next::End(hash) => return Ok(hash),
            };
            left -= extent.size();
            self.tally += tally;
            sink.count(tally)?;
            match extent {
                Extent::Data(bytes) => data.extend_from_slice(&bytes),
                hole => self.extents.push(hole),
            }
        }
        Err(protocol_error("a small file in too many pieces"))
    }
}

pub(crate) struct SmallFile {
    pub(crate) number: u64,
    pub(crate) contents: Contents,
    pub(crate) version: FileVersion,
    pub(crate) placement: Placement,
}

impl SmallFile {
    /// What it returns holds no descriptor.
    pub(crate) fn stage(&self, staging: &dyn Staging) -> io::Result<Arc<ReceivedFile>> {
        let (entry, mut hasher) = (&self.placement.planned.entry, BlockHasher::new(self.version.size, 0));
        let staged = staging.create(&entry.path, &self.version)?;
        let mut write = |extent: &Extent| {
            let offset = hasher.offset();
            hasher.add(extent);
            write_extent(&*staged, offset, extent)
        };
        let written = self.contents.extents.iter().try_for_each(&mut write).and_then(|()| {
            if self.placement.hash != Some(hasher.finish()) {
                return Err(hash_mismatch());
            }
            entry.metadata.iter().for_each(|metadata| staged.set_metadata(metadata));
            staged.close()
        });
        written.inspect_err(|_| staged.discard()).map(|()| ReceivedFile::new(staged))
    }
}
