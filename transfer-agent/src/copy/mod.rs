//! Copies a tree over a channel.
//!
//! The source lists its tree in order, and the destination answers with the files that it wants. Once the transfer is
//! admitted, the source sends those. The destination stages each, checks its BLAKE3 hash, syncs it, writes it in the
//! journal, renames it, syncs its directory, and only then counts it. Deletions and directories' modes come last.
//!
//! A crash loses at most the 64 MiB that were staged and not yet in the journal. The next attempt lists and compares
//! again, and learns from the journal what the transfer has stored so far.

mod aliases;
mod commit;
mod compare;
mod conclude;
mod delete;
mod digest;
mod division;
mod extras;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzzing;
mod journal;
mod leftovers;
mod links;
mod listing;
mod overlap;
mod plan;
mod policy;
mod progress;
mod receive;
mod reports;
mod results;
mod select;
mod send;
#[cfg(test)]
mod tests;
mod wants;
mod wire;
mod write;

use std::{
    io,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::{Duration, Instant},
};

use spanlease_model::{
    RootedPath,
    control::Stage,
    filter::{Filters, Verdict},
    grant::{CopyTerms, Side},
    problem::{Code, Failure},
    units::format_size,
};
use tokio::{runtime::Handle, sync::watch};
use uuid::Uuid;

pub(crate) use self::{leftovers::Leftovers, progress::Progress, reports::report_page};
use crate::{
    Agent,
    multipath::Channel,
    spool::is_in_scratch,
    storage::{Site, Tree, TreePath, Turn, failure},
};

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// Storage that is full but claims to have room, as under a quota, is tried again after this long.
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(30);
/// An agent's own directory that was full needs this much more before the next attempt.
const SCRATCH_ROOM: u64 = 1 << 20;

/// One end of one pair, in one attempt.
pub(crate) struct Attempt {
    pub(crate) agent: Arc<Agent>,
    pub(crate) runtime: Handle,
    pub(crate) side: Side,
    pub(crate) task: Uuid,
    pub(crate) number: u32,
    pub(crate) from: RootedPath,
    pub(crate) to: RootedPath,
    pub(crate) terms: CopyTerms,
    pub(crate) channel: Channel,
    /// The sender is dropped when the grant is withdrawn.
    pub(crate) leave: watch::Receiver<Leave>,
    pub(crate) progress: Arc<Progress>,
}

/// What the grant allows by now.
#[derive(Clone, Copy, Default)]
pub(crate) struct Leave {
    pub(crate) admitted: bool,
    /// How many files have failed, once every pair has stored its own.
    pub(crate) all_stored: Option<u64>,
}

/// Why a copy stopped short.
#[derive(Debug, thiserror::Error)]
enum Halt {
    /// The session ended or the peer made no sense. Another attempt may do better.
    #[error(transparent)]
    Interrupted(#[from] io::Error),
    #[error(transparent)]
    Failed(#[from] Failure),
    /// The next attempt follows once the obstacle has gone.
    #[error("its storage cannot be used for now")]
    Blocked(Obstacle),
    #[error("the destinations do not share their storage")]
    Unshared,
}

#[derive(Debug)]
enum Obstacle {
    StorageLost,
    /// The source had files, and has none now.
    SourceEmptied,
    /// The destination needs this many bytes free, on the file system of this directory.
    Full(TreePath, u64),
    /// The agent's own directory is full.
    ScratchFull,
}

/// Lets a halt pass through code that knows only I/O errors.
impl From<Halt> for io::Error {
    fn from(halt: Halt) -> Self {
        Self::other(halt)
    }
}

impl Attempt {
    pub(crate) fn run(&self) {
        let _working = self.agent.leftovers.work_on(self.task, &self.agent.uplink);
        let work = || match self.side {
            _ if self.is_withdrawn() => Ok(()),
            _ if self.absence().is_some() => Err(Halt::Blocked(Obstacle::StorageLost)),
            Side::Source => self.send(),
            Side::Destination => self.receive(),
        };
        // Otherwise the transfer would hold its bandwidth, and wait for this thread for ever.
        let ended = catch_unwind(AssertUnwindSafe(work));
        let halt = match ended.unwrap_or_else(|_| Err(io::Error::other("a bug; see the agent's log").into())) {
            Ok(()) => return,
            Err(Halt::Interrupted(error)) => error.downcast::<Halt>().unwrap_or_else(Halt::Interrupted),
            Err(halt) => halt,
        };
        let halt = match halt {
            Halt::Interrupted(error) if is_in_scratch(&error) && is_lack_of_space(&error) => {
                Halt::Blocked(Obstacle::ScratchFull)
            }
            halt => halt,
        };
        self.progress.reach(match halt {
            Halt::Interrupted(error) if is_in_scratch(&error) => {
                Stage::Failed(Failure::new(Code::StorageError, error.to_string()))
            }
            Halt::Interrupted(error) => Stage::Interrupted(error.to_string()),
            Halt::Failed(failure) => Stage::Failed(failure),
            Halt::Unshared => Stage::Unshared,
            Halt::Blocked(obstacle) => {
                let waited = self.wait_out(&obstacle).err();
                Stage::Interrupted(waited.map_or("its storage can be used again".into(), |error| error.to_string()))
            }
        });
    }

    /// Why this end's storage is out of reach, in words that name no file.
    fn absence(&self) -> Option<String> {
        let (storage, is_source) = (&self.agent.storage, self.side == Side::Source);
        let matters = |mount: &TreePath, is_left: bool| {
            let takes = |filters: Filters| {
                mount.ancestors().chain([mount.clone()]).all(|it| filters.judge(&it, true) != Verdict::Leave)
            };
            // Without its mount point, it is only a directory that the source no longer has.
            (is_left || !is_source || self.terms.options.delete) && self.filters().map_or(true, takes)
        };
        storage.absence().or_else(|| storage.unmounted(if is_source { &self.from } else { &self.to }, &matters))
    }

    /// What the attempt had spooled is gone by now, so some room says nothing. There must be more than that.
    fn wait_for_scratch(&self) -> io::Result<()> {
        let free =
            || rustix::fs::statvfs(&self.agent.config.dir).map_or(0, |it| it.f_bavail.saturating_mul(it.f_frsize));
        let (before, since) = (free(), Instant::now());
        while free() < SCRATCH_ROOM + if since.elapsed() < TRY_AGAIN_AFTER { before } else { 0 } {
            self.progress.block("the agent's --dir is full".into());
            self.sleep(LOOK_EVERY)?;
        }
        Ok(())
    }

    fn wait_out(&self, obstacle: &Obstacle) -> io::Result<()> {
        if matches!(obstacle, Obstacle::ScratchFull) {
            self.wait_for_scratch()?;
        }
        if matches!(obstacle, Obstacle::Full(..)) && self.describe(obstacle).is_none() {
            self.progress.block("the destination takes no more, as when a quota is used up".into());
            self.sleep(TRY_AGAIN_AFTER)?;
        }
        while let Some(cause) = self.describe(obstacle) {
            self.progress.block(cause);
            self.sleep(LOOK_EVERY)?;
        }
        Ok(())
    }

    /// `None` once the obstacle has gone.
    fn describe(&self, obstacle: &Obstacle) -> Option<String> {
        let storage = &self.agent.storage;
        self.absence().or_else(|| match obstacle {
            Obstacle::StorageLost | Obstacle::ScratchFull => None,
            Obstacle::SourceEmptied => (!self.source_has_files())
                .then(|| "the source had files and is now empty; check that its storage is mounted".into()),
            Obstacle::Full(volume, needed) => {
                let free =
                    storage.destination(&self.site(), self.turn(), true).and_then(|it| it.free_bytes(volume)).ok()?;
                let missing = needed.checked_sub(free).filter(|missing| *missing > 0)?;
                Some(format!("the destination is full; {} is missing", format_size(missing)))
            }
        })
    }

    /// Whether an error is more than one file's trouble.
    fn check(&self, error: &io::Error, tree: &dyn Tree) -> Result<(), Halt> {
        if is_lack_of_space(error) {
            // The next attempt works out exactly what it needs, and where.
            let full = Obstacle::Full(TreePath::default(), self.progress.space_left().max(1));
            return Err(Halt::Blocked(if is_in_scratch(error) { Obstacle::ScratchFull } else { full }));
        }
        if tree.is_lost() { Err(Halt::Blocked(Obstacle::StorageLost)) } else { Ok(()) }
    }

    /// A mirror would take what has yet to arrive, or has just arrived, for something to delete.
    fn guard_mirror(&self, tree: &dyn Tree) {
        if self.terms.options.delete && !self.terms.dry_run && !self.terms.verify {
            tree.avoid_other_writers(self.task);
        }
    }

    fn site(&self) -> Site {
        Site { task: self.task, destination: self.to.clone(), atomic: self.terms.options.atomic }
    }

    fn turn(&self) -> Turn {
        Turn { attempt: self.number, pair: self.terms.pair }
    }

    /// The first pair sees to all that is done once: directories, deletion, and what cannot be copied.
    fn leads(&self) -> bool {
        self.terms.pair == 0
    }

    /// A file that was modified after this second is too young.
    fn cutoff(&self) -> Option<i64> {
        self.terms.options.min_age_s.map(|age| self.terms.began_at.timestamp().saturating_sub_unsigned(age))
    }

    fn is_withdrawn(&self) -> bool {
        self.leave.has_changed().is_err()
    }

    fn go_on(&self) -> io::Result<()> {
        if self.is_withdrawn() { Err(withdrawn()) } else { Ok(()) }
    }

    fn wait_for(&self, allowed: impl Fn(&Leave) -> bool) -> io::Result<Leave> {
        self.runtime.block_on(self.leave.clone().wait_for(allowed)).map(|leave| *leave).map_err(|_| withdrawn())
    }

    fn sleep(&self, time: Duration) -> io::Result<()> {
        let mut leave = self.leave.clone();
        self.runtime.block_on(async { drop(tokio::time::timeout(time, leave.wait_for(|_| false)).await) });
        self.go_on()
    }
}

fn is_lack_of_space(error: &io::Error) -> bool {
    failure("", error).code == Code::NoSpace
}

fn withdrawn() -> io::Error {
    io::Error::other("the grant was withdrawn")
}
