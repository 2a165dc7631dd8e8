//! Where a transfer stages its files in a file system.
//!
//! ```text
//! .spanlease-TASK/            in the destination directory, or beside it for an atomic copy
//!     ATTEMPT-PAIR/           one pair's work directory: its staged files, its journal, its lock, and its list of volumes
//!     old-ATTEMPT-PAIR/       a work directory that a later attempt has taken over
//!     tree/                   an atomic copy, until it is complete
//!     retired/                the directories that it has replaced or outlived, until they are deleted
//! ```
//!
//! A staged file is placed by a path that goes through its work directory's name. Renaming a work directory therefore
//! fences its writer.
//!
//! No rename leaves its file system, so a directory that is another one gets a staging of its own, for staged files
//! only. It is entered in the list of volumes first, so that it is found after a crash.

use std::{
    collections::BTreeSet,
    fs::TryLockError,
    io::{self, BufRead, BufReader, Read},
    sync::Arc,
};

use super::folder::Folder;
use crate::{entry::TreePath, error::if_exists, staging_name::AttemptId};

const OLD: &[u8] = b"old-";
pub(super) const JOURNAL: &[u8] = b"journal";
pub(super) const VOLUMES: &[u8] = b"volumes";
/// Locked while its pair is writing.
pub(super) const LOCK: &[u8] = b"lock";
pub(super) const TREE: &str = "tree";
pub(super) const RETIRED: &[u8] = b"retired";
/// A directory that is being removed takes a staging's name, and may have any file where a list of volumes would be.
const MAX_VOLUMES_BYTES: u64 = 1 << 20;

/// A journal lies where others may be able to write, so its word is taken only for a name in a work directory.
pub(super) fn is_handle(text: &str) -> bool {
    TreePath(text.into()).is_valid() && !text.contains('/')
}

/// The work directories that have been taken over.
pub(super) fn old_work_dirs(staging: &Folder) -> io::Result<Vec<Vec<u8>>> {
    staging.names()?.filter(|name| name.as_ref().map_or(true, |name| name.starts_with(OLD))).collect()
}

/// Takes over the work directories of earlier attempts, and gives way to a later one.
pub(super) fn fence(staging: &Folder, own: AttemptId) -> io::Result<()> {
    for name in staging.names()?.collect::<io::Result<Vec<_>>>()? {
        match AttemptId::parse(&name) {
            Some(attempt_id) if attempt_id.attempt < own.attempt => {
                if_exists(rustix::fs::renameat(staging, &name, staging, [OLD, &name].concat()).map_err(Into::into))?;
            }
            Some(attempt_id) if attempt_id.attempt > own.attempt => {
                return Err(io::Error::other("a later attempt has taken over"));
            }
            _ => {}
        }
    }
    Ok(())
}

/// Whether some pair is writing in this staging now. Storage with no locks cannot say.
pub(super) fn is_in_use(staging_parent: &Folder, staging: &[u8]) -> bool {
    let Ok(staging) = staging_parent.child(staging) else { return false };
    let lock_of = |work_dir: Vec<u8>| {
        AttemptId::parse(&work_dir).and_then(|_| staging.child(&work_dir).and_then(|it| it.open_file(LOCK)).ok())
    };
    let mut locks = staging.names().into_iter().flatten().flatten().filter_map(lock_of);
    locks.any(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// The directories in which any attempt has made a staging of their own.
pub(super) fn volumes(staging: &Folder) -> io::Result<BTreeSet<TreePath>> {
    let mut volumes = BTreeSet::new();
    for work_dir in staging.names()? {
        let work_dir = work_dir?;
        let list = (work_dir != TREE.as_bytes())
            .then(|| staging.child(&work_dir).and_then(|work_dir| work_dir.open_file(VOLUMES)).ok());
        for path in list.flatten().into_iter().flat_map(|list| BufReader::new(list.take(MAX_VOLUMES_BYTES)).split(0)) {
            volumes.extend(Some(TreePath(path?)).filter(TreePath::is_valid));
        }
    }
    Ok(volumes)
}

/// Removes the stagings that those directories have.
pub(super) fn clear_volumes(
    staging: &Folder,
    name: &str,
    open: impl Fn(&TreePath) -> io::Result<Arc<Folder>>,
) -> io::Result<()> {
    for volume in volumes(staging)? {
        if let Some(folder) = if_exists(open(&volume))? {
            if_exists(folder.remove_all(name.as_bytes()))?.map_or(Ok(()), |()| folder.sync())?;
        }
    }
    Ok(())
}
