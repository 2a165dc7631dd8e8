//! Reads one version of a file and hashes it, at either end.

use std::io;

use spanlease_storage::{Piece, Reading, Tree, TreePath};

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
        let mut reading = tree.open(path)?;
        if let Some(hash) = read_through(&mut *reading, Digest::new(), |_| attempt.go_on())??
            && (!reading.is_doubtful() || reads_the_same(attempt, tree, path, hash)?)
        {
            return Ok(hash);
        }
    }
    Err(kept_changing())
}

/// Where a file's times cannot vouch for it, a second reading must.
pub(crate) fn reads_the_same(attempt: &Attempt, tree: &dyn Tree, path: &TreePath, hash: Hash) -> io::Result<bool> {
    Ok(read_through(&mut *tree.open(path)?, Digest::new(), |_| attempt.go_on())?? == Some(hash))
}

pub(crate) enum Step {
    Data(bytes::Bytes),
    Hole(u64),
    Block(Hash),
}

/// Reads the rest of a file, and returns its hash, or `None` if it has changed. The outer error is `each`'s.
pub(crate) fn read_through(
    reading: &mut dyn Reading,
    mut digest: Digest,
    mut each: impl FnMut(Step) -> io::Result<()>,
) -> io::Result<io::Result<Option<Hash>>> {
    let size = reading.facts().size;
    while digest.offset() < size {
        if digest.room() == 0 {
            each(Step::Block(digest.close_block()))?;
        }
        match reading.read(digest.offset(), digest.room().min(size - digest.offset())) {
            Ok(Piece::Data(bytes)) => {
                digest.update(&bytes);
                each(Step::Data(bytes))?;
            }
            Ok(Piece::Hole(len)) => {
                digest.update_zeros(len);
                each(Step::Hole(len))?;
            }
            Ok(Piece::Changed) => return Ok(Ok(None)),
            Err(error) => return Ok(Err(error)),
        }
    }
    Ok(Ok(Some(digest.finish())))
}
