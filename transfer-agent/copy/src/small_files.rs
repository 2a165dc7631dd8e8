//! Small files, which are gathered in memory and then staged together, since each takes several calls that may wait.

use std::{
    io::{self, Read},
    sync::Arc,
};

use spanlease_storage::{Extent, FileVersion, Staging};

use crate::{
    digest::{BlockHasher, Hash, hash_mismatch},
    place::Placement,
    progress::Progress,
    received_file::ReceivedFile,
    wire::{BlockRecord, RecordReader, protocol_error},
};

pub(crate) const LARGEST: u64 = 256 << 10;
pub(crate) const STAGED_TOGETHER: usize = 64;
/// More than such a file has even if every other sector of it is a hole.
const MAX_EXTENTS: usize = 1024;

/// What has arrived of one reading of a file.
#[derive(Default)]
pub(crate) struct Contents {
    extents: Vec<Extent>,
    /// Not counting holes.
    pub(crate) bytes: u64,
}

impl Contents {
    /// Returns the source's hash, or `None` if the source abandons the file.
    pub(crate) fn read(&mut self, from: &mut RecordReader, size: u64, progress: &Progress) -> io::Result<Option<Hash>> {
        let mut left = size;
        while self.extents.len() <= MAX_EXTENTS {
            match from.expect()? {
                BlockRecord::Data(len) if (1..=left).contains(&len) => {
                    // A copy, since a slice would keep its whole flowlet in memory.
                    let mut bytes = vec![0; len as usize];
                    from.read_exact(&mut bytes)?;
                    self.extents.push(Extent::Data(bytes.into()));
                    (left, self.bytes) = (left - len, self.bytes + len);
                    progress.update(|stats| stats.received_bytes += len);
                }
                BlockRecord::Hole(len) if (1..=left).contains(&len) => {
                    left -= len;
                    self.extents.push(Extent::Hole(len));
                }
                BlockRecord::End(hash) if left == 0 => return Ok(Some(hash)),
                BlockRecord::Abandon => return Ok(None),
                _ => return Err(protocol_error("a record that does not belong in a block")),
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
            match extent {
                Extent::Data(bytes) => {
                    hasher.update(bytes);
                    staged.write(offset, bytes.clone())
                }
                Extent::Hole(len) => {
                    hasher.update_zeros(*len);
                    staged.write_hole(offset, *len)
                }
                Extent::Changed => Ok(()),
            }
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
