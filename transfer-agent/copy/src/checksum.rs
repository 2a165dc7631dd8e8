//! Reads one version of a file and hashes it, at either end.

use std::io;

use spanlease_storage::{Extent, FileReader, Tree, TreePath};

use crate::{
    attempt::Attempt,
    digest::{Digest, Hash},
};

/// How often a file that changes while it is read is tried.
pub(crate) const TRIES: usize = 3;

pub(crate) const HASHED_TOGETHER: u64 = 256 << 20;

pub(crate) fn kept_changing() -> io::Error {
    io::Error::other(format!("it changed each of the {TRIES} times that it was read"))
}

/// Reads one version of a file, for its hash alone.
pub(crate) fn hash_file(attempt: &Attempt, tree: &dyn Tree, path: &TreePath) -> io::Result<Hash> {
    for _ in 0..TRIES {
        let mut reader = tree.open(path)?;
        if let Some(hash) = read_through(&mut *reader, Digest::new(), |_| attempt.check_cancelled())??
            && (!reader.may_have_missed_writes() || reads_the_same(attempt, tree, path, hash)?)
        {
            return Ok(hash);
        }
    }
    Err(kept_changing())
}

/// Where a file's times cannot vouch for it, a second read must.
pub(crate) fn reads_the_same(attempt: &Attempt, tree: &dyn Tree, path: &TreePath, hash: Hash) -> io::Result<bool> {
    Ok(read_through(&mut *tree.open(path)?, Digest::new(), |_| attempt.check_cancelled())?? == Some(hash))
}

pub(crate) enum Step {
    Data(bytes::Bytes),
    Hole(u64),
    Block(Hash),
}

/// Reads the rest of a file, and returns its hash, or `None` if it has changed. The outer error is `each`'s.
pub(crate) fn read_through(
    reader: &mut dyn FileReader,
    mut digest: Digest,
    mut each: impl FnMut(Step) -> io::Result<()>,
) -> io::Result<io::Result<Option<Hash>>> {
    let size = reader.version().size;
    while digest.offset() < size {
        if digest.room() == 0 {
            each(Step::Block(digest.close_block()))?;
        }
        match reader.read(digest.offset(), digest.room().min(size - digest.offset())) {
            Ok(Extent::Data(bytes)) => {
                digest.update(&bytes);
                each(Step::Data(bytes))?;
            }
            Ok(Extent::Hole(len)) => {
                digest.update_zeros(len);
                each(Step::Hole(len))?;
            }
            Ok(Extent::Changed) => return Ok(Ok(None)),
            Err(error) => return Ok(Err(error)),
        }
    }
    Ok(Ok(Some(digest.finish())))
}
