//! A destination in a file system, before anything is written to it.

use std::{
    collections::HashSet,
    io::{self, BufReader, Read},
    sync::Arc,
};

use rustix::{
    fs::{Access, AtFlags, StatxAttributes},
    io::Errno,
};
use spanlease_model::RootedPath;
use uuid::Uuid;

use super::{
    folder::{Folder, fresh_stat},
    root::Root,
    staged_file::takes_stripes,
    staging::LocalStaging,
    staging_layout::{JOURNAL, TREE, VOLUMES, clear_volumes, fence, is_handle, old_work_dirs, volumes},
    timestamps::{Probe, TimeResolutions},
    tree::{LocalTree, entry},
};
use crate::{
    entry::{Entry, Timestamp, TreePath},
    error::if_exists,
    staging_name::{AttemptId, CopyTarget},
    traits::{AncestorDir, Destination, Staging, Tree, WriteOptions},
};

struct LocalDestination {
    root: Arc<Root>,
    copy_target: CopyTarget,
    attempt_id: AttemptId,
    tree: LocalTree,
    published: bool,
    resolutions: TimeResolutions,
}

/// The directory that holds a transfer's staging.
pub(super) fn staging_parent(copy_target: &CopyTarget) -> RootedPath {
    copy_target
        .destination
        .split_last()
        .filter(|_| copy_target.atomic)
        .map_or(copy_target.destination.clone(), |(parent, _)| parent)
}

fn hidden_tree(copy_target: &CopyTarget) -> String {
    format!("{}/{}/{TREE}", staging_parent(copy_target).relative(), copy_target.staging_name())
}

/// An atomic copy that `replaces` its directory is staged as if that were not there.
pub(crate) fn open(
    root: &Arc<Root>,
    copy_target: &CopyTarget,
    attempt_id: AttemptId,
    replaces: bool,
) -> io::Result<Box<dyn Destination>> {
    let path = copy_target.destination.relative();
    let existing = if replaces { None } else { if_exists(root.folder(path))? };
    let (published, hidden) = (copy_target.atomic && existing.is_some(), hidden_tree(copy_target));
    let tree = match copy_target.atomic && !published {
        true => LocalTree::new(root, &hidden, if_exists(root.folder(&hidden))?),
        false => LocalTree::new(root, path, existing),
    };
    let (root, copy_target, resolutions) = (root.clone(), copy_target.clone(), TimeResolutions::default());
    Ok(Box::new(LocalDestination { root, copy_target, attempt_id, tree, published, resolutions }))
}

pub(super) fn remove_staging(root: &Arc<Root>, copy_target: &CopyTarget) -> io::Result<()> {
    let (path, name) = (staging_parent(copy_target), copy_target.staging_name());
    if let Some(reason) = root.unavailable_reason().or_else(|| root.unmounted(&path, &|_, _| false)) {
        return Err(io::Error::other(reason));
    }
    let tree = LocalTree::new(root, path.relative(), if_exists(root.folder(path.relative()))?);
    let Some(staging_parent) = &tree.base else { return Ok(()) };
    let Some(staging) = if_exists(staging_parent.child(name.as_bytes()))? else { return Ok(()) };
    let volumes = volumes(&staging)?;
    if let Some(reason) = root.unmounted(&path, &|mount, _| volumes.contains(mount)) {
        return Err(io::Error::other(reason));
    }
    clear_volumes(&staging, &name, |volume| tree.folder(volume))?;
    if_exists(staging_parent.remove_all(name.as_bytes()))?.map_or(Ok(()), |()| staging_parent.sync())
}

impl LocalDestination {
    fn staging(&self) -> io::Result<Option<Folder>> {
        let staging_parent = self.root.folder(staging_parent(&self.copy_target).relative());
        if_exists(
            staging_parent.and_then(|staging_parent| staging_parent.child(self.copy_target.staging_name().as_bytes())),
        )
    }

    /// Each staging with its directory, the outermost first.
    fn stagings(&self) -> io::Result<impl Iterator<Item = (TreePath, Folder)>> {
        let main = self.staging()?;
        let open = |volume: TreePath| {
            let staging = self.tree.folder(&volume).and_then(|it| it.child(self.copy_target.staging_name().as_bytes()));
            Some((volume, staging.ok()?))
        };
        let others = main.as_ref().map(volumes).transpose()?.into_iter().flatten().filter_map(open);
        Ok(main.map(|main| (TreePath::default(), main)).into_iter().chain(others))
    }

    /// The destination's directory or else the nearest one above it, and the path from there.
    fn nearest(&self) -> io::Result<(Arc<Folder>, TreePath)> {
        let (mut path, mut rest) = (self.copy_target.destination.clone(), Vec::new());
        loop {
            if let Some(folder) = if_exists(self.root.folder(path.relative()))? {
                return Ok((folder.into(), TreePath(rest.join("/").into())));
            }
            let (parent, name) = path.split_last().ok_or(io::ErrorKind::NotFound)?;
            rest.insert(0, name.to_owned());
            path = parent;
        }
    }

    /// The same for a directory below the destination's. The flag says that it is that one, or above it.
    fn nearest_to(&self, directory: &TreePath) -> io::Result<(Arc<Folder>, bool)> {
        match directory.is_empty() {
            true => Ok((self.nearest()?.0, true)),
            false => match if_exists(self.tree.folder(directory))? {
                Some(folder) => Ok((folder, false)),
                None => self.nearest_to(&directory.parent()),
            },
        }
    }
}

impl Destination for LocalDestination {
    fn tree(&self) -> &dyn Tree {
        &self.tree
    }

    fn is_published(&self) -> bool {
        self.published
    }

    fn is_empty(&self) -> bool {
        self.tree.base.as_ref().is_none_or(|base| base.names().is_ok_and(|mut names| names.next().is_none()))
    }

    fn takes_stripes(&self) -> bool {
        self.nearest().is_ok_and(|(folder, _)| takes_stripes(&folder))
    }

    fn free_bytes(&self, directory: &TreePath) -> io::Result<u64> {
        self.nearest_to(directory)?.0.free_bytes()
    }

    fn block_size(&self) -> u64 {
        self.nearest().map_or(1, |(folder, _)| folder.block_size())
    }

    fn keeps_time(&self, existing: &Entry, original: Timestamp) -> Option<bool> {
        self.resolutions.keeps_time(&self.tree, existing, original)
    }

    fn ancestor_dirs(&self) -> io::Result<Vec<AncestorDir>> {
        let (folder, destination) = self.nearest()?;
        Ok(vec![AncestorDir {
            file_id: entry(&folder, TreePath::default())?.file_id,
            destination,
            probe: TreePath::default(),
        }])
    }

    fn create_probe(&self, directory: &TreePath, id: Uuid) -> io::Result<Box<dyn Send>> {
        Ok(Box::new(Probe::named(self.nearest_to(directory)?.0, id)?))
    }

    fn check_writable(&self, path: &TreePath) -> io::Result<()> {
        let ((folder, is_top), user) = (self.nearest_to(&path.parent())?, rustix::process::geteuid());
        let directory = fresh_stat(&folder, b"")?;
        match rustix::fs::accessat(&folder, ".", Access::WRITE_OK | Access::EXEC_OK, AtFlags::EACCESS) {
            // Its owner opens it up for the time being.
            Err(Errno::ACCESS) if !is_top && directory.stx_uid == user.as_raw() => {}
            allowed => allowed?,
        }
        let existing = (!path.is_empty()).then(|| fresh_stat(self.tree.folder(path.split().0)?, path.split().1));
        let Some(existing) = if_exists(existing.transpose())?.flatten() else { return Ok(()) };
        let is_sticky =
            directory.stx_mode & 0o1000 != 0 && ![0, directory.stx_uid, existing.stx_uid].contains(&user.as_raw());
        let is_locked = existing.stx_attributes.intersects(StatxAttributes::IMMUTABLE | StatxAttributes::APPEND);
        if is_sticky || is_locked { Err(Errno::PERM.into()) } else { Ok(()) }
    }

    fn take_over(&self, read: &mut dyn FnMut(&mut dyn Read) -> io::Result<()>) -> io::Result<()> {
        let Some(staging) = self.staging()? else { return Ok(()) };
        fence(&staging, self.attempt_id)?;
        self.stagings()?.skip(1).try_for_each(|(_, staging)| fence(&staging, self.attempt_id))?;
        for work_dir in old_work_dirs(&staging)? {
            if let Some(journal) = if_exists(staging.child(&work_dir).and_then(|work_dir| work_dir.open_file(JOURNAL)))?
            {
                read(&mut BufReader::new(journal))?;
            }
        }
        Ok(())
    }

    fn staged_bytes(&self, path: &TreePath, handle: &str, bytes: u64) -> Option<u64> {
        if !is_handle(handle) {
            return None;
        }
        let is_volume = |it: &TreePath| self.tree.stat(it).is_ok_and(|it| it.is_some_and(|it| it.file_id.is_volume));
        let volume = path.ancestors().filter(is_volume).last().unwrap_or_default();
        let (_, staging) = self.stagings().ok()?.find(|(directory, _)| *directory == volume)?;
        let stat = |work_dir: Vec<u8>| {
            staging.child(&work_dir).and_then(|work_dir| fresh_stat(work_dir, handle.as_bytes())).ok()
        };
        let found = old_work_dirs(&staging).ok()?.into_iter().find_map(stat)?;
        (found.stx_size >= bytes).then(|| found.stx_blocks.saturating_mul(512))
    }

    fn discard_staged_files(&self, kept: &HashSet<String>) -> io::Result<()> {
        for (_, staging) in self.stagings()? {
            for work_dir in old_work_dirs(&staging)? {
                let work_dir = staging.child(&work_dir)?;
                for name in work_dir.names()? {
                    let name = name?;
                    if ![JOURNAL, VOLUMES].contains(&&name[..]) && !kept.contains(&*String::from_utf8_lossy(&name)) {
                        work_dir.remove_file(&name);
                    }
                }
            }
        }
        Ok(())
    }

    fn begin(&self, options: WriteOptions) -> io::Result<Box<dyn Staging>> {
        let mode = options.mode.map_or(0o777, |mode| mode & 0o777);
        self.tree.folders.clear();
        let (root, copy_target) = (&self.root, &self.copy_target);
        let staging_parent =
            root.create(&staging_parent(copy_target), if copy_target.atomic { 0o777 } else { mode })?;
        let tree = if copy_target.atomic && !self.published {
            let (staging, _) = staging_parent.create(copy_target.staging_name().as_bytes(), 0o700)?;
            let (tree, _) = staging.create(TREE.as_bytes(), mode | 0o700)?;
            staging.sync().and(staging_parent.sync())?;
            LocalTree::new(root, &hidden_tree(copy_target), Some(tree))
        } else {
            LocalTree::new(
                root,
                copy_target.destination.relative(),
                Some(root.folder(copy_target.destination.relative())?),
            )
        };
        // A root that had nothing in it may have now.
        root.unavailable_reason();
        Ok(Box::new(LocalStaging::new(copy_target.clone(), self.attempt_id, staging_parent, tree, options)?))
    }
}
