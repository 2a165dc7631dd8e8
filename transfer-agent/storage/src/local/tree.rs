//! Reads a directory tree, in memory and descriptors that do not grow with it.

use std::{
    io,
    sync::{Arc, OnceLock},
};

use rustix::fs::{Access, AtFlags, FileType};
use spanlease_model::options::MetadataKind;
use uuid::Uuid;

use super::{
    folder::{Folder, device, fresh_stat},
    folder_cache::FolderCache,
    metadata,
    mounts::MountPoints,
    reader,
    root::Root,
    staging_layout::is_in_use,
};
use crate::{
    entry::{Attributes, Entry, EntryKind, FileId, Inode, MAX_DEPTH, Metadata, TreePath},
    error::if_exists,
    parallel::BatchRunner,
    spill::{ExternalSorter, Lookahead},
    staging_name::{hidden_name, is_staging},
    traits::{FileReader, Tree, Visitor},
};

/// How many entries of a directory are looked at together.
const BATCH: usize = 128;
/// ext4, XFS, Btrfs and tmpfs. Elsewhere a file with few blocks may be compressed, or on tape.
const COUNT_HOLES: [u32; 4] = [0xef53, 0x5846_5342, 0x9123_683e, reader::TMPFS];

pub(super) struct LocalTree {
    root: Arc<Root>,
    /// From the root.
    path: String,
    pub(super) base: Option<Arc<Folder>>,
    pub(super) folders: FolderCache,
    /// What was mounted at, above and below it when it was opened.
    mounts: MountPoints,
    /// Set if any other transfer's staging that is in use makes its directory unreadable.
    own_staging: OnceLock<String>,
}

/// Describes what `folder` has under the last name of `path`, or itself for the empty path.
///
/// No file is opened, since storage that keeps files on tape would fetch them.
pub(super) fn entry(folder: &Folder, path: TreePath) -> io::Result<Entry> {
    let name = path.split().1;
    let stat = fresh_stat(folder, name)?;
    let link =
        FileType::from_raw_mode(stat.stx_mode.into()).is_symlink().then(|| folder.read_link(name)).transpose()?;
    let mut entry = describe(&stat, path, link);
    entry.file_id.is_volume = folder.is_volume(&stat);
    Ok(entry)
}

/// `link` is a symbolic link's target.
pub(super) fn describe(stat: &rustix::fs::Statx, path: TreePath, link: Option<Vec<u8>>) -> Entry {
    let changed = (stat.stx_ctime.tv_sec, stat.stx_ctime.tv_nsec);
    let file_id = FileId { device: device(stat), inode: stat.stx_ino, changed, ..FileId::default() };
    let kind = match (FileType::from_raw_mode(stat.stx_mode.into()), link) {
        (_, Some(target)) => EntryKind::Symlink(target),
        (FileType::Directory, _) => EntryKind::Directory,
        (FileType::RegularFile, _) => {
            let inode = Inode { device: file_id.device, number: stat.stx_ino, link_count: stat.stx_nlink.into() };
            let (size, holes) = (stat.stx_size, stat.stx_size.saturating_sub(stat.stx_blocks.saturating_mul(512)));
            EntryKind::File { size, holes, linked: Some(inode).filter(|inode| inode.link_count > 1) }
        }
        _ => EntryKind::Special,
    };
    Entry { path, kind, attributes: Attributes::of(stat), file_id, metadata: None }
}

impl LocalTree {
    pub(super) fn new(root: &Arc<Root>, path: &str, base: Option<Folder>) -> Self {
        let (base, mounts) = (base.map(Arc::new), MountPoints::around(&root.real_path(path)));
        Self {
            root: root.clone(),
            path: path.into(),
            base,
            folders: FolderCache::default(),
            mounts,
            own_staging: OnceLock::new(),
        }
    }

    pub(super) fn folder(&self, directory: &[u8]) -> io::Result<Arc<Folder>> {
        let base = self.base.as_ref().ok_or(io::ErrorKind::NotFound)?;
        self.folders.open(base, directory, |parent, name, _| parent.child(name))
    }

    fn descend(
        &self,
        folder: &Folder,
        at: &TreePath,
        runner: &mut BatchRunner,
        visit: Visitor<'_>,
    ) -> io::Result<io::Result<()>> {
        let mut sorter = ExternalSorter::new(&self.root.scratch);
        let mut read = || {
            for name in folder.names()? {
                let name = TreePath(name?);
                if !is_staging(&name) {
                    let heap = name.len();
                    if let Err(error) = sorter.push(name, heap) {
                        return Ok(Err(error));
                    }
                } else if self.own_staging.get().is_some_and(|own| *name != *own.as_bytes()) && is_in_use(folder, &name)
                {
                    return Err(io::Error::other("another transfer is writing in it; mirror it when that has ended"));
                }
            }
            Ok(Ok(()))
        };
        match read() {
            Ok(spilled) => spilled?,
            Err(error) => return Ok(Err(error)),
        }
        let mut names = Lookahead::new(sorter.finish()?);
        while names.peek()?.is_some() {
            // What has gone since the directory was read is simply not there.
            let describe = |name: &TreePath| {
                if_exists(entry(folder, at.join(name)))
                    .unwrap_or_else(|error| Some(Entry::unreadable(at.join(name), error)))
            };
            for found in runner.map(&names.batch(BATCH, 1, |_| 0)?, describe).into_iter().flatten() {
                let Some(path) = found.is_directory().then(|| found.path.clone()) else {
                    visit(found)?;
                    continue;
                };
                if !visit(found)? {
                    continue;
                }
                let listed = match folder.child(path.split().1) {
                    Ok(_) if path.depth() > MAX_DEPTH => {
                        Err(io::Error::other(format!("nested more than {MAX_DEPTH} deep")))
                    }
                    Ok(child) => self.descend(&child, &path, runner, visit)?,
                    Err(error) => Err(error),
                };
                if let Err(error) = listed {
                    visit(Entry::unreadable(path, error))?;
                }
            }
        }
        Ok(Ok(()))
    }
}

impl Tree for LocalTree {
    fn walk(&self, directory: &TreePath, visit: Visitor<'_>) -> io::Result<io::Result<()>> {
        match self.folder(directory) {
            Ok(folder) => self.descend(&folder, directory, &mut BatchRunner::default(), visit),
            Err(error) => Ok(Err(error)),
        }
    }

    fn stat(&self, path: &TreePath) -> io::Result<Option<Entry>> {
        if_exists(self.folder(path.split().0).and_then(|folder| entry(&folder, path.clone())))
    }

    fn avoid_other_writers(&self, task: Uuid) {
        self.own_staging.get_or_init(|| hidden_name(task));
    }

    fn metadata(&self, entry: &Entry, kinds: &[MetadataKind]) -> io::Result<Option<Box<Metadata>>> {
        let (directory, name) = entry.path.split();
        metadata::read(&*self.folder(directory)?, name, kinds).map(|metadata| Some(metadata.into()))
    }

    fn lists_both(&self, directory: &TreePath, names: [&[u8]; 2]) -> io::Result<bool> {
        let found =
            self.folder(directory)?.names()?.filter(|name| name.as_ref().map_or(true, |it| names.contains(&&it[..])));
        Ok(found.collect::<io::Result<Vec<_>>>()?.len() == 2)
    }

    fn has_probe(&self, directory: &TreePath, id: Uuid) -> io::Result<bool> {
        Ok(self.stat(&directory.join(hidden_name(id).as_bytes()))?.is_some())
    }

    fn check_readable(&self, path: &TreePath) -> io::Result<()> {
        let (directory, name) = path.split();
        Ok(rustix::fs::accessat(&*self.folder(directory)?, name, Access::READ_OK, AtFlags::EACCESS)?)
    }

    fn open(&self, path: &TreePath) -> io::Result<Box<dyn FileReader>> {
        let (directory, name) = path.split();
        reader::open(&*self.folder(directory)?, name)
    }

    fn is_file_system(&self) -> bool {
        true
    }

    fn counts_holes(&self) -> bool {
        self.base.as_ref().is_some_and(|base| COUNT_HOLES.contains(&reader::file_system_type(base)))
    }

    fn root_entry(&self) -> io::Result<Entry> {
        entry(&*self.folder(b"")?, TreePath::default())
    }

    fn is_unavailable(&self) -> bool {
        if !self.mounts.are_all_there() {
            return true;
        }
        let Some(base) = &self.base else { return self.root.unavailable_reason().is_some() };
        let now = self.root.folder(&self.path).and_then(|folder| folder.identity());
        !matches!((base.identity(), now), (Ok(before), Ok(now)) if before == now)
    }
}
