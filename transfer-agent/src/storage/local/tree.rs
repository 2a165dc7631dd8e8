//! Reads a directory tree, in memory and descriptors that do not grow with it.

use std::{io, sync::Arc};

use parking_lot::Mutex;
use rustix::fs::FileType;

use super::{Folder, Root, reading};
use crate::{
    pool::Pool,
    spool::{Lookahead, Sorter},
    storage::{Attributes, Entry, Inode, Kind, MAX_DEPTH, Reading, Tree, TreePath, Visit, if_there, is_staging},
};

/// How many entries of a directory are looked at together.
const BATCH: usize = 128;

pub(super) struct LocalTree {
    root: Arc<Root>,
    /// From the root.
    path: String,
    pub(super) base: Option<Arc<Folder>>,
    pub(super) trail: Trail,
}

/// The directories that lead to the last path. Paths come in order, so the next one is near.
#[derive(Default)]
pub(super) struct Trail(Mutex<Vec<(Vec<u8>, Arc<Folder>)>>);

impl Trail {
    /// Goes from `base` to a directory below it. `step` opens each one that is not open yet.
    pub(super) fn follow(
        &self,
        base: &Arc<Folder>,
        directory: &[u8],
        step: impl Fn(&Arc<Folder>, &[u8]) -> io::Result<Folder>,
    ) -> io::Result<Arc<Folder>> {
        let (mut open, mut reached) = (self.0.lock(), base.clone());
        for (depth, name) in directory.split(|&byte| byte == b'/').filter(|name| !name.is_empty()).enumerate() {
            if open.get(depth).is_none_or(|(known, _)| known != name) {
                open.truncate(depth);
                open.push((name.into(), Arc::new(step(&reached, name)?)));
            }
            reached = open[depth].1.clone();
        }
        Ok(reached)
    }

    pub(super) fn clear(&self) {
        self.0.lock().clear();
    }
}

/// Describes what `folder` has under the last name of `path`.
#[allow(clippy::unnecessary_cast)]
pub(super) fn entry(folder: &Folder, path: TreePath) -> io::Result<Entry> {
    let name = path.split().1;
    let stat = folder.stat(name)?;
    let kind = match FileType::from_raw_mode(stat.st_mode) {
        FileType::Directory => Kind::Directory,
        FileType::Symlink => Kind::Symlink(folder.read_link(name)?),
        FileType::RegularFile => {
            let inode = Inode { device: stat.st_dev as u64, number: stat.st_ino as u64, names: stat.st_nlink as u64 };
            let (size, holes) = (stat.st_size as u64, reading::holes(folder, name, &stat));
            Kind::File { size, holes, shared: Some(inode).filter(|inode| inode.names > 1) }
        }
        _ => Kind::Special,
    };
    Ok(Entry { path, kind, attributes: Attributes::of(&stat) })
}

impl LocalTree {
    pub(super) fn new(root: &Arc<Root>, path: &str, base: Option<Folder>) -> Self {
        Self { root: root.clone(), path: path.into(), base: base.map(Arc::new), trail: Trail::default() }
    }

    pub(super) fn folder(&self, directory: &[u8]) -> io::Result<Arc<Folder>> {
        self.trail
            .follow(self.base.as_ref().ok_or(io::ErrorKind::NotFound)?, directory, |parent, name| parent.child(name))
    }

    fn descend(&self, folder: &Folder, at: &TreePath, pool: &mut Pool, visit: Visit<'_>) -> io::Result<io::Result<()>> {
        let mut sorter = Sorter::new(&self.root.scratch);
        let mut read = || {
            for name in folder.names()? {
                let name = TreePath(name?);
                if !is_staging(&name) {
                    let heap = name.len();
                    if let Err(error) = sorter.push(name, heap) {
                        return Ok(Err(error));
                    }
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
                if_there(entry(folder, at.join(name)))
                    .unwrap_or_else(|error| Some(Entry::unreadable(at.join(name), error)))
            };
            for found in pool.map(&names.batch(BATCH, 1, |_| 0)?, describe).into_iter().flatten() {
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
                    Ok(child) => self.descend(&child, &path, pool, visit)?,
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
    fn walk(&self, directory: &TreePath, visit: Visit<'_>) -> io::Result<io::Result<()>> {
        match self.folder(directory) {
            Ok(folder) => self.descend(&folder, directory, &mut Pool::default(), visit),
            Err(error) => Ok(Err(error)),
        }
    }

    fn stat(&self, path: &TreePath) -> io::Result<Option<Entry>> {
        if_there(self.folder(path.split().0).and_then(|folder| entry(&folder, path.clone())))
    }

    fn open(&self, path: &TreePath) -> io::Result<Box<dyn Reading>> {
        let (directory, name) = path.split();
        reading::open(&*self.folder(directory)?, name)
    }

    fn is_file_system(&self) -> bool {
        true
    }

    fn mode(&self) -> Option<u32> {
        self.base.as_ref().map(|base| rustix::fs::fstat(base).map_or(0o700, |stat| Attributes::of(&stat).mode & 0o777))
    }

    fn is_lost(&self) -> bool {
        let Some(base) = &self.base else { return self.root.absence().is_some() };
        let now = self.root.folder(&self.path).and_then(|folder| folder.identity());
        !matches!((base.identity(), now), (Ok(before), Ok(now)) if before == now)
    }
}
