//! A destination in a file system, while it is written.

use std::{
    fs::File,
    io::{self, Write},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering},
    },
};

use parking_lot::Mutex;
use rustix::{
    fs::{AtFlags, Mode, OFlags, RenameFlags},
    io::Errno,
};

use super::{
    Folder, LocalTree,
    destination::{JOURNAL, TREE, fence, old_areas},
    draft::LocalDraft,
    tree::Trail,
};
use crate::{
    pool::Pool,
    storage::{Attributes, Draft, Entry, Facts, Kind, Site, Staging, Tree, TreePath, Turn, if_there},
};

/// How many changed directories may wait for their sync, each with a descriptor.
const MAX_UNSYNCED: usize = 32;

pub(super) struct LocalStaging {
    site: Site,
    turn: Turn,
    holder: Folder,
    tree: LocalTree,
    target: Arc<Target>,
    area: OnceLock<Arc<Area>>,
    drafts: AtomicU64,
}

/// The tree as it is changed.
pub(super) struct Target {
    base: Arc<Folder>,
    /// For the directories that are created.
    new_mode: u32,
    trail: Trail,
    unsynced: Mutex<Unsynced>,
}

#[derive(Default)]
struct Unsynced {
    folders: Vec<Arc<Folder>>,
    error: Option<io::Error>,
    pool: Pool,
}

pub(super) struct Area {
    pub(super) staging: Folder,
    pub(super) name: String,
    pub(super) folder: Folder,
    pub(super) target: Arc<Target>,
    journal: File,
}

impl Unsynced {
    fn sync(&mut self) {
        let synced = self.pool.map(&std::mem::take(&mut self.folders), |folder| folder.sync());
        self.error = self.error.take().or(synced.into_iter().find_map(Result::err));
    }
}

impl Target {
    /// Opens a directory for writing, creating it if need be.
    pub(super) fn folder(&self, directory: &[u8]) -> io::Result<Arc<Folder>> {
        self.trail.follow(&self.base, directory, |parent, name| {
            let (child, created) = parent.create(name, self.new_mode)?;
            if created {
                self.changed(parent)
            } else {
                child.unlock()
            }
            Ok(child)
        })
    }

    pub(super) fn changed(&self, folder: &Arc<Folder>) {
        let mut unsynced = self.unsynced.lock();
        if !unsynced.folders.iter().any(|known| Arc::ptr_eq(known, folder)) {
            unsynced.folders.push(folder.clone());
        }
        if unsynced.folders.len() >= MAX_UNSYNCED {
            unsynced.sync();
        }
    }
}

/// A rename that replaces nothing.
pub(super) fn rename_to_new(from: &Folder, old: &[u8], to: &Folder, new: &[u8]) -> io::Result<()> {
    match rustix::fs::renameat_with(from, old, to, new, RenameFlags::NOREPLACE) {
        // NFS cannot promise that, so it gets a look first.
        Err(Errno::INVAL | Errno::NOSYS) if if_there(to.stat(new))?.is_some() => Err(Errno::EXIST.into()),
        Err(Errno::INVAL | Errno::NOSYS) => Ok(rustix::fs::renameat(from, old, to, new)?),
        renamed => Ok(renamed?),
    }
}

impl LocalStaging {
    pub(super) fn new(site: Site, turn: Turn, holder: Folder, tree: LocalTree, new_mode: u32) -> io::Result<Self> {
        let base = tree.base.clone().ok_or(io::ErrorKind::NotFound)?;
        let target = Arc::new(Target { base, new_mode, trail: Trail::default(), unsynced: Mutex::default() });
        // An attempt that was killed may have placed files here that now count as stored.
        target.changed(&target.base);
        Ok(Self { site, turn, holder, tree, target, area: OnceLock::new(), drafts: AtomicU64::new(1) })
    }

    fn area(&self) -> io::Result<&Arc<Area>> {
        self.area.get().ok_or_else(|| io::Error::other("nothing was to be staged"))
    }

    /// No name is ever used twice in one transfer, so a journal's handle means one draft.
    fn draft(&self, path: &TreePath, attributes: Attributes) -> io::Result<LocalDraft> {
        let name = format!("{}.{}", self.turn, self.drafts.fetch_add(1, Ordering::Relaxed));
        Ok(LocalDraft {
            area: self.area()?.clone(),
            name,
            file: None,
            path: path.clone(),
            attributes: Some(attributes),
        })
    }
}

impl Staging for LocalStaging {
    fn tree(&self) -> &dyn Tree {
        &self.tree
    }

    fn enter(&self) -> io::Result<()> {
        let (staging, _) = self.holder.create(self.site.staging_name().as_bytes(), 0o700)?;
        let name = self.turn.to_string();
        let (folder, _) = staging.create(name.as_bytes(), 0o700)?;
        fence(&staging, self.turn)?;
        let journal = folder.create_file(JOURNAL)?;
        folder.sync().and(staging.sync()).and(self.holder.sync())?;
        self.area.get_or_init(|| Arc::new(Area { staging, name, folder, target: self.target.clone(), journal }));
        Ok(())
    }

    fn sees(&self, pair: u8) -> bool {
        let name = Turn { pair, ..self.turn }.to_string();
        // Reading the directory gets past a network file system's memory of a name that was missing.
        let names = self.area().and_then(|area| area.staging.names());
        names.is_ok_and(|names| names.flatten().any(|found| found == name.as_bytes()))
    }

    fn note(&self, notes: &[u8]) -> io::Result<()> {
        let mut journal = &self.area()?.journal;
        journal.write_all(notes).and_then(|()| journal.sync_data())
    }

    fn create(&self, path: &TreePath, facts: &Facts) -> io::Result<Arc<dyn Draft>> {
        let draft = self.draft(path, facts.attributes)?;
        Ok(Arc::new(LocalDraft { file: Some(draft.area.folder.create_file(draft.name.as_bytes())?), ..draft }))
    }

    fn reopen(&self, path: &TreePath, facts: &Facts, handle: &str, _: &[String]) -> io::Result<Arc<dyn Draft>> {
        let area = self.area()?;
        for old in old_areas(&area.staging)? {
            let old = area.staging.child(&old)?;
            if_there(rustix::fs::renameat(&old, handle, &area.folder, handle).map_err(Into::into))?;
        }
        // It may have been sealed with a mode that forbids writing.
        if rustix::fs::FileType::from_raw_mode(area.folder.stat(handle.as_bytes())?.st_mode).is_file() {
            rustix::fs::chmodat(&area.folder, handle, Mode::RUSR | Mode::WUSR, AtFlags::empty())?;
        }
        let flags = OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = Some(rustix::fs::openat(&area.folder, handle, flags, Mode::empty())?.into());
        Ok(Arc::new(LocalDraft { name: handle.into(), file, ..self.draft(path, facts.attributes)? }))
    }

    fn symlink(&self, path: &TreePath, target: &[u8], attributes: Attributes) -> io::Result<Arc<dyn Draft>> {
        let draft = self.draft(path, attributes)?;
        rustix::fs::symlinkat(target, &draft.area.folder, &draft.name)?;
        Ok(Arc::new(draft))
    }

    fn hard_link(&self, path: &TreePath, original: &TreePath) -> io::Result<Arc<dyn Draft>> {
        let (directory, name) = original.split();
        let folder = self.tree.folder(directory)?;
        let draft = self.draft(path, Attributes::of(&folder.stat(name)?))?;
        match rustix::fs::linkat(&folder, name, &draft.area.folder, &draft.name, AtFlags::empty()) {
            Ok(()) => Ok(Arc::new(LocalDraft { attributes: None, ..draft })),
            // Storage that has no hard links, or no more for this file, gets a copy.
            Err(Errno::PERM | Errno::OPNOTSUPP | Errno::NOSYS | Errno::MLINK | Errno::XDEV) => {
                let mut file = draft.area.folder.create_file(draft.name.as_bytes())?;
                io::copy(&mut folder.open_file(name)?, &mut file)?;
                Ok(Arc::new(LocalDraft { file: Some(file), ..draft }))
            }
            Err(error) => Err(error.into()),
        }
    }

    fn settle(&self) -> io::Result<()> {
        let mut unsynced = self.target.unsynced.lock();
        unsynced.sync();
        unsynced.error.take().map_or(Ok(()), Err)
    }

    fn touch(&self, entry: &Entry) -> io::Result<()> {
        let (directory, name) = entry.path.split();
        super::draft::seal_file(&self.tree.folder(directory)?.open_file(name)?, &entry.attributes)
    }

    fn close_directory(&self, entry: &Entry, mut sync: bool) -> io::Result<()> {
        let folder = match if_there(self.tree.folder(&entry.path))? {
            Some(folder) => folder,
            None => self.target.folder(&entry.path)?,
        };
        let current = Attributes::of(&rustix::fs::fstat(&folder)?);
        let mode = entry.attributes.mode & 0o3777;
        if entry.kind == Kind::Directory && current.mode != mode {
            rustix::fs::fchmod(&folder, Mode::from_raw_mode(mode as _))?;
            sync = true;
        }
        if entry.kind == Kind::Directory && !current.keeps_time(entry.attributes.modified) {
            rustix::fs::futimens(&folder, &entry.attributes.timestamps())?;
            sync = true;
        }
        if sync {
            self.target.changed(&folder);
        }
        Ok(())
    }

    fn remove(&self, entry: &Entry) -> io::Result<bool> {
        let Some(now) = self.tree.stat(&entry.path)? else { return Ok(false) };
        if (now.file_kind(), now.size()) != (entry.file_kind(), entry.size())
            || (!now.is_directory() && now.attributes != entry.attributes)
        {
            return Ok(false);
        }
        let (directory, name) = entry.path.split();
        let folder = self.tree.folder(directory)?;
        let flags = if entry.is_directory() { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        let removed = match rustix::fs::unlinkat(&folder, name, flags) {
            Err(Errno::ACCESS) => {
                folder.unlock();
                rustix::fs::unlinkat(&folder, name, flags)
            }
            removed => removed,
        };
        if removed == Err(Errno::NOTEMPTY) {
            return Ok(false);
        }
        removed?;
        self.target.changed(&folder);
        Ok(true)
    }

    fn publish(&self) -> io::Result<()> {
        let (_, name) = self.site.destination.split_last().ok_or(io::ErrorKind::AlreadyExists)?;
        let staging = self.holder.child(self.site.staging_name().as_bytes())?;
        rename_to_new(&staging, TREE.as_bytes(), &self.holder, name.as_bytes())?;
        staging.sync().and(self.holder.sync())
    }
}
