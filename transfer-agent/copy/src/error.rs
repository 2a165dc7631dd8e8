//! Why a copy stops short.

use std::io;

use spanlease_model::problem::{Code, Failure};
use spanlease_storage::{TreePath, failure};

/// Why a copy stopped short.
#[derive(Debug, thiserror::Error)]
pub(crate) enum CopyError {
    /// The session ended or the peer broke the protocol. Another attempt may do better.
    #[error(transparent)]
    Interrupted(#[from] io::Error),
    #[error(transparent)]
    Failed(#[from] Failure),
    /// The next attempt follows once the cause has gone.
    #[error("its storage cannot be used for now")]
    Blocked(BlockReason),
    #[error("the destinations do not share their storage")]
    Unshared,
    /// The cause may name a file, and so stays in the agent's log.
    #[error("a large file could not be copied through several gateways at once, so each file now goes through one")]
    Unstriped(io::Error),
}

#[derive(Debug)]
pub(crate) enum BlockReason {
    StorageLost,
    /// The source had files, and has none now.
    SourceEmptied,
    /// The destination needs this many bytes free, on the file system of this directory.
    Full(TreePath, u64),
    /// The agent's own directory is full.
    ScratchFull,
}

/// Lets a [`CopyError`] pass through code that knows only I/O errors.
impl From<CopyError> for io::Error {
    fn from(cause: CopyError) -> Self {
        Self::other(cause)
    }
}

pub(crate) fn is_out_of_space(error: &io::Error) -> bool {
    failure("", error).code == Code::NoSpace
}

pub(crate) fn stopped() -> io::Error {
    io::Error::other("the copy has stopped")
}
