//! Copies a directory tree over a session.
//!
//! The source lists its tree, and the destination answers with one bit for each file that it wants. Once the
//! transfer is admitted, the source sends those files. The destination stages each, checks its BLAKE3 hash, syncs it,
//! renames it, syncs its directory, and only then counts it. A crash can lose staged files, and nothing else.

mod commit;
mod compare;
mod list;
mod progress;
mod receive;
mod send;
mod wire;

use std::io;

use futures_executor::block_on;
use spanlease_model::problem::Failure;
use tokio::sync::watch;

pub(crate) use self::{progress::Progress, receive::receive, send::send};

/// Why a copy stopped short.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Halt {
    /// The session ended or the peer made no sense. Another attempt may do better.
    #[error(transparent)]
    Interrupted(#[from] io::Error),
    #[error(transparent)]
    Failed(#[from] Failure),
}

/// The grant's leave to read and write file contents.
#[derive(Clone)]
pub(crate) struct Permit(watch::Receiver<bool>);

impl Permit {
    /// Sending `true` gives leave, and dropping the sender withdraws it.
    pub(crate) fn new() -> (watch::Sender<bool>, Self) {
        let (sender, receiver) = watch::channel(false);
        (sender, Self(receiver))
    }

    fn wait(&mut self) -> io::Result<()> {
        block_on(self.0.wait_for(|admitted| *admitted)).map(drop).map_err(io::Error::other)
    }

    fn is_withdrawn(&self) -> bool {
        self.0.has_changed().is_err()
    }
}
