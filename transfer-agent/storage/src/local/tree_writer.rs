//! Creates a destination's directories, sets modes and times, and syncs the directories that have changed.
//!
//! It owns the list of those directories. Until they are synced, a crash can undo a rename or a deletion in them.

use std::{
    collections::BTreeSet,
    fs::File,
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use parking_lot::Mutex;
use rustix::{
    fs::{AtFlags, Mode},
    io::Errno,
};
use spanlease_model::options::MetadataKind;

use super::{
    folder::{Folder, fresh_stat},
    folder_cache::FolderCache,
    metadata,
};
use crate::{
    entry::{Attributes, Metadata, TreePath},
    parallel::BatchRunner,
    traits::WriteOptions,
};

/// How many changed directories may wait for their sync, each with a descriptor.
const MAX_UNSYNCED: usize = 32;

pub(super) struct TreeWriter {
    base: Arc<Folder>,
    /// For the directories that are created.
    new_mode: u32,
    add_only: bool,
    volumes: BTreeSet<TreePath>,
    metadata: Vec<MetadataKind>,
    folders: FolderCache,
    unsynced: Mutex<Unsynced>,
    modes_refused: AtomicBool,
    times_refused: AtomicBool,
}

#[derive(Default)]
struct Unsynced {
    folders: Vec<Arc<Folder>>,
    error: Option<io::Error>,
    runner: BatchRunner,
}

impl Unsynced {
    fn sync(&mut self) {
        let synced = self.runner.map(&std::mem::take(&mut self.folders), |folder| folder.sync());
        self.error = self.error.take().or(synced.into_iter().find_map(Result::err));
    }
}

/// Storage that is somebody else's, or has no such thing, still holds the data.
fn tolerate(result: rustix::io::Result<()>, refused: &AtomicBool) -> io::Result<()> {
    match result {
        Err(
            Errno::PERM
            | Errno::ACCESS
            | Errno::OPNOTSUPP
            | Errno::NOSYS
            | Errno::INVAL
            | Errno::OVERFLOW
            | Errno::RANGE,
        ) => {
            refused.store(true, Ordering::Relaxed);
            Ok(())
        }
        result => Ok(result?),
    }
}

impl TreeWriter {
    pub(super) fn new(base: Arc<Folder>, options: WriteOptions) -> Self {
        let writer = Self {
            base,
            // A directory is the owner's alone until its real mode is set.
            new_mode: if options.mode.is_some() && !options.add_only { 0o700 } else { 0o777 },
            add_only: options.add_only,
            volumes: options.volumes.into_iter().collect(),
            metadata: options.metadata,
            folders: FolderCache::default(),
            unsynced: Mutex::default(),
            modes_refused: AtomicBool::new(false),
            times_refused: AtomicBool::new(false),
        };
        // An attempt that was killed may have placed files here that now count as stored.
        writer.mark_dirty(&writer.base);
        writer
    }

    /// The innermost other file system that holds this path.
    pub(super) fn volume_of(&self, path: &TreePath) -> Option<TreePath> {
        if self.volumes.is_empty() { None } else { path.ancestors().filter(|it| self.volumes.contains(it)).last() }
    }

    /// Opens a directory for writing, creating it if need be.
    pub(super) fn folder(&self, directory: &[u8]) -> io::Result<Arc<Folder>> {
        self.folders.open(&self.base, directory, |parent, name, path| {
            let was_volume = !self.volumes.is_empty() && self.volumes.contains(&TreePath(path.into()));
            if was_volume && !parent.is_volume(&fresh_stat(parent, name)?) {
                return Err(io::Error::other("its file system has been unmounted"));
            }
            let (child, created) = parent.create(name, self.new_mode)?;
            if created {
                self.mark_dirty(parent)
            } else if !self.add_only {
                child.make_writable()
            }
            Ok(child)
        })
    }

    pub(super) fn mark_dirty(&self, folder: &Arc<Folder>) {
        let mut unsynced = self.unsynced.lock();
        if !unsynced.folders.iter().any(|known| Arc::ptr_eq(known, folder)) {
            unsynced.folders.push(folder.clone());
        }
        if unsynced.folders.len() >= MAX_UNSYNCED {
            unsynced.sync();
        }
    }

    pub(super) fn sync_directories(&self) -> io::Result<()> {
        let mut unsynced = self.unsynced.lock();
        unsynced.sync();
        unsynced.error.take().map_or(Ok(()), Err)
    }

    /// For an open file or directory. What is `current` already is left alone.
    pub(super) fn apply_attributes(
        &self,
        file: &File,
        (wanted, current): (Attributes, Option<Attributes>),
        metadata: Option<&Metadata>,
    ) -> io::Result<()> {
        // Attributes need the right to write, which the mode or the owner may take away.
        metadata.map_or(Ok(()), |metadata| metadata::set_xattrs(file, metadata, &self.metadata))?;
        if metadata.is_some() || current.is_none_or(|current| current.mode != wanted.mode) {
            tolerate(rustix::fs::fchmod(file, Mode::from_raw_mode(wanted.mode)), &self.modes_refused)?;
        }
        if current.is_none_or(|current| current.modified != wanted.modified) {
            tolerate(rustix::fs::futimens(file, &wanted.timestamps()), &self.times_refused)?;
        }
        metadata.map_or(Ok(()), |metadata| metadata::set_owner(file, "", metadata, &self.metadata))
    }

    pub(super) fn apply_symlink_attributes(
        &self,
        (folder, name): (&Folder, &str),
        wanted: Attributes,
        metadata: Option<&Metadata>,
    ) -> io::Result<()> {
        let set = rustix::fs::utimensat(folder, name, &wanted.timestamps(), AtFlags::SYMLINK_NOFOLLOW);
        tolerate(set, &self.times_refused)?;
        metadata.map_or(Ok(()), |metadata| metadata::set_owner(folder, name, metadata, &self.metadata))
    }

    pub(super) fn refuse_mode(&self) {
        self.modes_refused.store(true, Ordering::Relaxed);
    }

    pub(super) fn attribute_warning(&self) -> Option<String> {
        let what = match [&self.modes_refused, &self.times_refused].map(|refused| refused.load(Ordering::Relaxed)) {
            [false, false] => return None,
            [true, false] => "modes",
            [false, true] => "modification times",
            [true, true] => "modes and modification times",
        };
        Some(format!("some {what} were not kept, since the destination does not let the agent set them"))
    }
}
