//! What every step of one attempt knows: the grant's terms, the channel to the peer, and the agent's settings.
//!
//! It holds no state of its own apart from the progress that it reports.

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use spanlease_model::{
    RootedPath,
    filter::{Filters, Verdict},
    inert,
    options::{Compare, MetadataKind},
    problem::{Code, Failure},
};
use spanlease_multipath::Channel;
use spanlease_protocol::grant::{CopyTerms, Side};
use spanlease_storage::{Site, Storage, Tree, TreePath, Turn, failure, is_in_scratch};
use tokio::{runtime::Handle, sync::watch};
use uuid::Uuid;

use crate::{
    error::{Halt, Obstacle, is_lack_of_space},
    progress::Progress,
    staging_cleanup::Leftovers,
};

/// Gives the paths of a file list that the broker holds. It keeps trying while the broker is away.
pub type FetchFileList = Box<dyn Fn(Uuid) -> BoxFuture<'static, Result<Vec<String>, Failure>> + Send + Sync>;

/// What all the copies of one agent share.
pub struct CopyContext {
    pub storage: Arc<Storage>,
    pub leftovers: Leftovers,
    /// The agent's own directory, which holds the reports.
    pub state_dir: PathBuf,
    /// The oldest reports make room beyond this.
    pub max_reports_bytes: u64,
    /// What transfers may set on their files, beyond modes and times.
    pub allowed_metadata: Vec<MetadataKind>,
    pub fetch_file_list: FetchFileList,
}

/// One end of one pair, in one attempt.
pub struct Attempt {
    pub context: Arc<CopyContext>,
    pub runtime: Handle,
    pub side: Side,
    pub task: Uuid,
    pub number: u32,
    pub from: RootedPath,
    pub to: RootedPath,
    pub terms: CopyTerms,
    pub channel: Channel,
    /// The sender is dropped when the grant is withdrawn.
    pub leave: watch::Receiver<Leave>,
    pub progress: Arc<Progress>,
}

/// What the grant allows by now.
#[derive(Clone, Copy, Default)]
pub struct Leave {
    pub admitted: bool,
    /// How many files have failed, once every pair has stored its own.
    pub all_stored: Option<u64>,
}

impl Attempt {
    /// Why this end's storage is out of reach, in words that name no file.
    pub fn absence(&self) -> Option<String> {
        let (storage, is_source) = (&self.context.storage, self.side == Side::Source);
        let matters = |mount: &TreePath, is_left: bool| {
            let takes = |filters: Filters| {
                mount.ancestors().chain([mount.clone()]).all(|it| filters.judge(&it, true) != Verdict::Leave)
            };
            // Without its mount point, it is only a directory that the source no longer has.
            (is_left || !is_source || self.terms.options.delete) && self.filters().map_or(true, takes)
        };
        storage.absence().or_else(|| storage.unmounted(if is_source { &self.from } else { &self.to }, &matters))
    }

    /// Whether an error is more than one file's trouble.
    pub(crate) fn check(&self, error: &io::Error, tree: &dyn Tree) -> Result<(), Halt> {
        if is_lack_of_space(error) {
            // The next attempt works out exactly what it needs, and where.
            let full = Obstacle::Full(TreePath::default(), self.progress.space_left().max(1));
            return Err(Halt::Blocked(if is_in_scratch(error) { Obstacle::ScratchFull } else { full }));
        }
        if tree.is_lost() { Err(Halt::Blocked(Obstacle::StorageLost)) } else { Ok(()) }
    }

    /// A mirror would take what has yet to arrive, or has just arrived, for something to delete.
    pub(crate) fn guard_mirror(&self, tree: &dyn Tree) {
        if self.terms.options.delete && !self.terms.dry_run && !self.terms.verify {
            tree.avoid_other_writers(self.task);
        }
    }

    pub(crate) fn site(&self) -> Site {
        Site { task: self.task, destination: self.to.clone(), atomic: self.terms.options.atomic }
    }

    pub fn turn(&self) -> Turn {
        Turn { attempt: self.number, pair: self.terms.pair }
    }

    /// The first pair sees to all that is done once: directories, deletion, and what cannot be copied.
    pub(crate) fn leads(&self) -> bool {
        self.terms.pair == 0
    }

    /// A file that was modified after this second is too young.
    pub(crate) fn cutoff(&self) -> Option<i64> {
        self.terms.options.min_age_s.map(|age| self.terms.began_at.timestamp().saturating_sub_unsigned(age))
    }

    pub(crate) fn is_withdrawn(&self) -> bool {
        self.leave.has_changed().is_err()
    }

    pub(crate) fn go_on(&self) -> io::Result<()> {
        if self.is_withdrawn() { Err(withdrawn()) } else { Ok(()) }
    }

    pub(crate) fn wait_for(&self, allowed: impl Fn(&Leave) -> bool) -> io::Result<Leave> {
        self.runtime.block_on(self.leave.clone().wait_for(allowed)).map(|leave| *leave).map_err(|_| withdrawn())
    }

    pub fn sleep(&self, time: Duration) -> io::Result<()> {
        let mut leave = self.leave.clone();
        self.runtime.block_on(async { drop(tokio::time::timeout(time, leave.wait_for(|_| false)).await) });
        self.go_on()
    }

    pub(crate) fn filters(&self) -> Result<Filters, Failure> {
        Filters::new(&self.terms.options.filters).map_err(|error| Failure::new(Code::InvalidRequest, error.0))
    }

    pub(crate) fn compare_by(&self) -> Compare {
        if self.terms.verify { Compare::Checksum } else { self.terms.options.compare }
    }

    /// For an error that stops the whole copy.
    pub(crate) fn about_destination(&self, error: &io::Error, tree: Option<&dyn Tree>) -> Halt {
        match tree.and_then(|tree| self.check(error, tree).err()) {
            Some(halt) => halt,
            None if self.absence().is_some() => Halt::Blocked(Obstacle::StorageLost),
            None => failure(format_args!("destination {}", inert(self.to.to_string())), error).into(),
        }
    }
}

pub(crate) fn withdrawn() -> io::Error {
    io::Error::other("the grant was withdrawn")
}
