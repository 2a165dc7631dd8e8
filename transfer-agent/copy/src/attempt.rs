//! What every step of one attempt knows: the grant's terms, the channel to the peer, and the agent's settings.
//!
//! It holds no state of its own apart from the progress that it reports.

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use spanlease_model::{
    Rate, RootedPath,
    filter::{Filters, Verdict},
    inert,
    options::{AutoOrOff, Compare, MetadataKind},
    problem::{Code, Failure},
};

use spanlease_protocol::grant::{CopyTerms, Side};
use spanlease_storage::{AttemptId, CopyTarget, Storage, Tree, TreePath, failure, is_scratch_error};
use tokio::{runtime::Handle, sync::watch};
use uuid::Uuid;

use crate::{
    carrier::Carrier,
    contention::Contention,
    error::{BlockReason, CopyError, is_out_of_space},
    progress::Progress,
    shared_blocks::SharedBlocksRegistry,
    staging_cleanup::StagingRegistry,
};

/// Gives the paths of a file list that the broker holds. It keeps trying while the broker is away.
pub type FetchFileList = Box<dyn Fn(Uuid) -> BoxFuture<'static, Result<Vec<String>, Failure>> + Send + Sync>;

/// What all the copies of one agent share.
pub struct CopyContext {
    pub storage: Arc<Storage>,
    pub staging_registry: StagingRegistry,
    /// The agent's own directory, which holds the reports.
    pub state_dir: PathBuf,
    /// The oldest reports make room beyond this.
    pub max_reports_bytes: u64,
    /// What the agent may fill with data in flight, over all tasks.
    pub memory_bytes: u64,
    /// What transfers may set on their files, beyond modes and times.
    pub allowed_metadata: Vec<MetadataKind>,
    pub fetch_file_list: FetchFileList,
    pub contention: Contention,
    pub shared_blocks: SharedBlocksRegistry,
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
    pub carrier: Carrier,
    /// The sender is dropped when the grant is withdrawn.
    pub permit: watch::Receiver<Permit>,
    pub progress: Arc<Progress>,
}

/// What the grant allows by now.
#[derive(Clone, Copy, Default)]
pub struct Permit {
    pub admitted: bool,
    /// How many files have failed, once every pair has stored its own.
    pub all_stored: Option<u64>,
    /// Over all its paths. A branch, or a copy within a reservation, has no rate of its own.
    pub granted: Option<Rate>,
    pub guaranteed: Rate,
}

impl Attempt {
    /// Why this end's storage is out of reach, in words that name no file.
    pub fn unavailable_reason(&self) -> Option<String> {
        let (storage, is_source) = (&self.context.storage, self.side == Side::Source);
        let matters = |mount: &TreePath, is_left: bool| {
            let takes = |filters: Filters| {
                mount.ancestors().chain([mount.clone()]).all(|it| filters.judge(&it, true) != Verdict::Leave)
            };
            // Without its mount point, it is only a directory that the source no longer has.
            (is_left || !is_source || self.terms.options.delete) && self.filters().map_or(true, takes)
        };
        storage
            .unavailable_reason()
            .or_else(|| storage.unmounted(if is_source { &self.from } else { &self.to }, &matters))
    }

    /// Whether an error is more than one file's trouble.
    pub(crate) fn check_fatal(&self, error: &io::Error, tree: &dyn Tree) -> Result<(), CopyError> {
        if is_out_of_space(error) {
            // The next attempt works out exactly what it needs, and where.
            let full = BlockReason::Full(TreePath::default(), self.progress.space_left().max(1));
            return Err(CopyError::Blocked(if is_scratch_error(error) { BlockReason::ScratchFull } else { full }));
        }
        if tree.is_unavailable() { Err(CopyError::Blocked(BlockReason::StorageLost)) } else { Ok(()) }
    }

    /// A mirror would take what has yet to arrive, or has just arrived, for something to delete.
    pub(crate) fn avoid_other_writers(&self, tree: &dyn Tree) {
        if (self.terms.options.delete || self.terms.options.replace) && !self.terms.dry_run && !self.terms.verify {
            tree.avoid_other_writers(self.task);
        }
    }

    pub(crate) fn source_tree(&self) -> io::Result<(Box<dyn Tree>, Option<TreePath>)> {
        self.context.storage.tree_following(&self.from, self.terms.options.links)
    }

    pub(crate) fn copy_target(&self) -> CopyTarget {
        CopyTarget { task: self.task, destination: self.to.clone(), atomic: self.terms.options.atomic }
    }

    pub fn attempt_id(&self) -> AttemptId {
        AttemptId { attempt: self.number, pair: self.terms.pair }
    }

    /// The first pair does all that is done once: directories, deletion, and what cannot be copied.
    pub(crate) fn is_first_pair(&self) -> bool {
        self.terms.pair == 0
    }

    /// Whether a delta fits would tell a guest what is in files that it may not read.
    pub(crate) fn uses_deltas(&self) -> bool {
        let CopyTerms { options, guest, dry_run, verify, .. } = &self.terms;
        options.delta == AutoOrOff::Auto && !guest && !dry_run && !verify
    }

    /// A file that was modified after this second is too recent.
    pub(crate) fn cutoff(&self) -> Option<i64> {
        self.terms.options.min_age_s.map(|age| self.terms.began_at.timestamp().saturating_sub_unsigned(age))
    }

    pub(crate) fn is_withdrawn(&self) -> bool {
        self.permit.has_changed().is_err()
    }

    pub(crate) fn check_cancelled(&self) -> io::Result<()> {
        if self.is_withdrawn() { Err(withdrawn()) } else { Ok(()) }
    }

    pub(crate) fn wait_for(&self, allowed: impl Fn(&Permit) -> bool) -> io::Result<Permit> {
        self.runtime.block_on(self.permit.clone().wait_for(allowed)).map(|permit| *permit).map_err(|_| withdrawn())
    }

    pub fn sleep(&self, time: Duration) -> io::Result<()> {
        let mut permit = self.permit.clone();
        self.runtime.block_on(async { drop(tokio::time::timeout(time, permit.wait_for(|_| false)).await) });
        self.check_cancelled()
    }

    pub(crate) fn filters(&self) -> Result<Filters, Failure> {
        Filters::new(&self.terms.options.filters).map_err(|error| Failure::new(Code::InvalidRequest, error.0))
    }

    pub(crate) fn compare_by(&self) -> Compare {
        if self.terms.verify { Compare::Checksum } else { self.terms.options.compare }
    }

    /// For an error that stops the whole copy.
    pub(crate) fn destination_error(&self, error: &io::Error, tree: Option<&dyn Tree>) -> CopyError {
        match tree.and_then(|tree| self.check_fatal(error, tree).err()) {
            Some(fatal) => fatal,
            None if self.unavailable_reason().is_some() => CopyError::Blocked(BlockReason::StorageLost),
            None => failure(format_args!("destination {}", inert(self.to.to_string())), error).into(),
        }
    }
}

pub(crate) fn withdrawn() -> io::Error {
    io::Error::other("the grant was withdrawn")
}
