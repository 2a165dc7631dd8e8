//! Reads one version of a file and hashes it, at either end.

use std::io;

use spanlease_storage::{Extent, FileReader, Tree, TreePath};

use crate::{
    attempt::Attempt,
    digest::{Digest, Hash},
    small_files,
};

/// How often a file that changes while it is read is tried.
pub(crate) const TRIES: usize = 3;

/// Of a file that is not small, before the rate is known.
const FIRST_PIECE: u64 = 32 << 10;

pub(crate) const HASHED_TOGETHER: u64 = 256 << 20;

pub(crate) fn kept_changing() -> io::Error {
    io::Error::other(format!("it changed each of the {TRIES} times that it was read"))
}

fn at_any_pace(attempt: &Attempt) -> io::Result<u64> {
    attempt.check_cancelled().map(|()| u64::MAX)
}

/// Reads one version of a file, for its hash alone.
pub(crate) fn hash_file(attempt: &Attempt, tree: &dyn Tree, path: &TreePath) -> io::Result<Hash> {
    for _ in 0..TRIES {
        let mut reader = tree.open(path)?;
        if let Some(hash) = read_through(&mut *reader, Digest::new(), |_| at_any_pace(attempt))??
            && (!reader.may_have_missed_writes() || reads_the_same(attempt, tree, path, hash)?)
        {
            return Ok(hash);
        }
    }
    Err(kept_changing())
}

/// Where a file's times cannot vouch for it, a second read must.
pub(crate) fn reads_the_same(attempt: &Attempt, tree: &dyn Tree, path: &TreePath, hash: Hash) -> io::Result<bool> {
    Ok(read_through(&mut *tree.open(path)?, Digest::new(), |_| at_any_pace(attempt))?? == Some(hash))
}

pub(crate) enum Step {
    Data(bytes::Bytes),
    Hole(u64),
    Block(Hash),
}

/// Reads the rest of a file, and returns its hash, or `None` if it has changed. The outer error is `each`'s,
/// which also says how much to read next.
pub(crate) fn read_through(
    reader: &mut dyn FileReader,
    mut digest: Digest,
    mut each: impl FnMut(Step) -> io::Result<u64>,
) -> io::Result<io::Result<Option<Hash>>> {
    let size = reader.version().size;
    let mut piece = if size <= small_files::LARGEST { size } else { FIRST_PIECE };
    while digest.offset() < size {
        if digest.room() == 0 {
            each(Step::Block(digest.close_block()))?;
        }
        match reader.read(digest.offset(), digest.room().min(size - digest.offset()).min(piece)) {
            Ok(Extent::Data(bytes)) => {
                digest.update(&bytes);
                piece = each(Step::Data(bytes))?;
            }
            Ok(Extent::Hole(len)) => {
                digest.update_zeros(len);
                each(Step::Hole(len))?;
                piece = u64::MAX;
            }
            Ok(Extent::Changed) => return Ok(Ok(None)),
            Err(error) => return Ok(Err(error)),
        }
    }
    Ok(Ok(Some(digest.finish())))
}
