//! Reads one version of a file and hashes it, at either end.

use std::io;

use spanlease_storage::{Extent, FileReader, Tree, TreePath};

use crate::{
    attempt::Attempt,
    digest::{BlockHasher, BlockSet, Hash, Subtree, block_count},
};

/// How often a file that changes while it is read is tried.
pub(crate) const TRIES: u8 = 3;

/// A file of up to this size is read in one piece.
pub(crate) const READ_WHOLE: u64 = 256 << 10;
pub(crate) const HASHED_TOGETHER: u64 = 256 << 20;

pub(crate) fn kept_changing() -> io::Error {
    io::Error::other(format!("it changed each of the {TRIES} times that it was read"))
}

/// Reads one version of a file, for its hash alone.
pub(crate) fn hash_file(attempt: &Attempt, tree: &dyn Tree, path: &TreePath) -> io::Result<Hash> {
    let read = |reader: &mut dyn FileReader| read_once(reader, || attempt.check_cancelled());
    for _ in 0..TRIES {
        let mut reader = tree.open(path)?;
        // Where a file's times cannot vouch for it, a second read must.
        if let Some(hash) = read(&mut *reader)?
            && (!reader.may_have_missed_writes() || read(&mut *tree.open(path)?)? == Some(hash))
        {
            return Ok(hash);
        }
    }
    Err(kept_changing())
}

/// Returns the file's hash, or `None` if it has changed.
pub(crate) fn read_once(
    reader: &mut dyn FileReader,
    carry_on: impl Fn() -> io::Result<()>,
) -> io::Result<Option<Hash>> {
    let mut blocks = BlockSet::new(reader.version().size);
    for block in 0..block_count(reader.version().size) {
        let Some(hash) = read_block(reader, block, u64::MAX, |_| carry_on().map(|()| u64::MAX))?? else { break };
        blocks.insert(Subtree::of_block(block, hash));
    }
    Ok(blocks.root())
}

/// Returns the block's hash, or `None` if the file has changed. The outer error is `each`'s, which also says how large
/// the next piece may be.
pub(crate) fn read_block(
    reader: &mut dyn FileReader,
    block: u64,
    first_piece: u64,
    mut each: impl FnMut(Extent) -> io::Result<u64>,
) -> io::Result<io::Result<Option<Hash>>> {
    let size = reader.version().size;
    let (mut hasher, mut piece) = (BlockHasher::new(size, block), if size <= READ_WHOLE { size } else { first_piece });
    while hasher.left() > 0 {
        piece = match reader.read(hasher.offset(), hasher.left().min(piece)) {
            Ok(Extent::Data(bytes)) => {
                hasher.update(&bytes);
                each(Extent::Data(bytes))?
            }
            Ok(Extent::Hole(len)) => {
                hasher.update_zeros(len);
                each(Extent::Hole(len)).map(|_| u64::MAX)?
            }
            Ok(Extent::Changed) => return Ok(Ok(None)),
            Err(error) => return Ok(Err(error)),
        };
    }
    Ok(Ok(Some(hasher.finish())))
}

/// A block's extents and its hash, or `None` if the file has changed.
pub(crate) fn read_into_memory(reader: &mut dyn FileReader, block: u64) -> io::Result<Option<(Vec<Extent>, Hash)>> {
    let mut extents = Vec::new();
    let keep = |extent| {
        extents.push(extent);
        Ok(u64::MAX)
    };
    Ok(read_block(reader, block, u64::MAX, keep)??.map(|hash| (extents, hash)))
}
