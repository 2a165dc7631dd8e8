//! A destination in a file system, while it is written.

use std::{
    fs::File,
    io::{self, Write},
    os::fd::AsFd,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering},
    },
};

use rustix::{
    fs::{AtFlags, Mode, OFlags},
    io::Errno,
};

use super::{
    folder::{Folder, file_type, fresh_stat},
    staged_file::{LocalDraft, rename_to_new},
    staging_layout::{TREE, clear_volumes, old_areas},
    tree::{LocalTree, describe},
    tree_writer::Target,
    work_dirs::Areas,
};
use crate::{
    entry::{Attributes, Entry, Facts, Kind, TreePath},
    error::if_there,
    staging_name::{Site, Turn},
    traits::{Draft, Layout, Staging, Tree},
};

pub(super) struct LocalStaging {
    site: Site,
    turn: Turn,
    holder: Folder,
    tree: LocalTree,
    target: Arc<Target>,
    areas: OnceLock<Arc<Areas>>,
    drafts: AtomicU64,
}

impl LocalStaging {
    pub(super) fn new(site: Site, turn: Turn, holder: Folder, tree: LocalTree, layout: Layout) -> io::Result<Self> {
        let target = Target::new(tree.folder(b"")?, layout).into();
        Ok(Self { site, turn, holder, tree, target, areas: OnceLock::new(), drafts: AtomicU64::new(1) })
    }

    fn areas(&self) -> io::Result<&Arc<Areas>> {
        self.areas.get().ok_or_else(|| io::Error::other("nothing was to be staged"))
    }

    /// No name is ever used twice in one transfer, so a journal's handle means one draft.
    fn draft(&self, path: &TreePath, attributes: Attributes) -> io::Result<LocalDraft> {
        let (areas, name) =
            (self.areas()?.clone(), format!("{}.{}", self.turn, self.drafts.fetch_add(1, Ordering::Relaxed)));
        let (area, file, metadata) = (areas.of(path)?, Default::default(), OnceLock::new());
        Ok(LocalDraft { areas, area, name, file, path: path.clone(), attributes: Some(attributes), metadata })
    }
}

impl Staging for LocalStaging {
    fn tree(&self) -> &dyn Tree {
        &self.tree
    }

    fn enter(&self) -> io::Result<()> {
        if self.areas.get().is_none() {
            let areas = Areas::enter(&self.holder, self.site.staging_name(), self.turn, self.target.clone())?;
            self.areas.get_or_init(|| areas.into());
        }
        Ok(())
    }

    fn sees(&self, pair: u8) -> bool {
        let name = Turn { pair, ..self.turn }.to_string();
        // Reading the directory gets past a network file system's memory of a name that was missing.
        let names = self.areas().and_then(|areas| areas.main.staging.names());
        names.is_ok_and(|names| names.flatten().any(|found| found == name.as_bytes()))
    }

    fn note(&self, notes: &[u8]) -> io::Result<()> {
        let mut journal = &self.areas()?.journal;
        journal.write_all(notes).and_then(|()| journal.sync_data())
    }

    fn create(&self, path: &TreePath, facts: &Facts) -> io::Result<Arc<dyn Draft>> {
        let draft = self.draft(path, facts.attributes)?;
        Ok(Arc::new(LocalDraft { file: Some(draft.area.folder.create_file(draft.name.as_bytes())?).into(), ..draft }))
    }

    fn reopen(&self, path: &TreePath, facts: &Facts, handle: &str, _: &[String]) -> io::Result<Arc<dyn Draft>> {
        let draft = self.draft(path, facts.attributes)?;
        let area = &draft.area;
        for old in old_areas(&area.staging)? {
            let old = area.staging.child(&old)?;
            if_there(rustix::fs::renameat(&old, handle, &area.folder, handle).map_err(Into::into))?;
        }
        // It may have been sealed with a mode that forbids writing. If that stays, opening it says so.
        if file_type(&area.folder.stat(handle.as_bytes())?).is_file() {
            let _ = rustix::fs::chmodat(&area.folder, handle, Mode::RUSR | Mode::WUSR, AtFlags::empty());
        }
        let flags = OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = Some(File::from(rustix::fs::openat(&area.folder, handle, flags, Mode::empty())?)).into();
        Ok(Arc::new(LocalDraft { name: handle.into(), file, ..draft }))
    }

    fn symlink(&self, path: &TreePath, target: &[u8], attributes: Attributes) -> io::Result<Arc<dyn Draft>> {
        let draft = self.draft(path, attributes)?;
        rustix::fs::symlinkat(target, &draft.area.folder, &draft.name)?;
        Ok(Arc::new(draft))
    }

    fn hard_link(&self, path: &TreePath, original: &TreePath) -> io::Result<Arc<dyn Draft>> {
        let (directory, name) = original.split();
        let folder = self.tree.folder(directory)?;
        let draft = self.draft(path, Attributes::of(&fresh_stat(&folder, name)?))?;
        match rustix::fs::linkat(&folder, name, &draft.area.folder, &draft.name, AtFlags::empty()) {
            Ok(()) => Ok(Arc::new(LocalDraft { attributes: None, ..draft })),
            // Storage that has no hard links, or no more for this file, gets a copy.
            Err(Errno::PERM | Errno::OPNOTSUPP | Errno::NOSYS | Errno::MLINK | Errno::XDEV) => {
                let mut file = draft.area.folder.create_file(draft.name.as_bytes())?;
                io::copy(&mut folder.open_file(name)?, &mut file)?;
                Ok(Arc::new(LocalDraft { file: Some(file).into(), ..draft }))
            }
            Err(error) => Err(error.into()),
        }
    }

    fn settle(&self) -> io::Result<()> {
        self.target.settle()
    }

    fn touch(&self, entry: &Entry, seen: &Entry) -> io::Result<()> {
        let (directory, name) = entry.path.split();
        let file = match self.tree.folder(directory).and_then(|folder| folder.open_file(name)) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied && entry.metadata.is_none() => {
                self.target.refuse_mode();
                return Ok(());
            }
            opened => opened?,
        };
        let now = describe(&fresh_stat(&file, b"")?, entry.path.clone(), None);
        let names = |entry: &Entry| entry.shared().map_or(1, |inode| inode.names);
        // The source's time on a file that somebody has edited would hide that edit for good.
        if !now.is_unchanged_since(seen) || names(&now) > names(seen) {
            return Err(io::Error::other("it has changed at the destination since the scan"));
        }
        let wanted = Attributes { mode: entry.attributes.file_mode(), ..entry.attributes };
        self.target.dress(&file, (wanted, Some(now.attributes)), entry.metadata.as_deref())?;
        file.sync_all()
    }

    fn not_kept(&self) -> Option<String> {
        self.target.not_kept()
    }

    fn clear_volumes(&self) -> io::Result<()> {
        let name = self.site.staging_name();
        if_there(self.holder.child(name.as_bytes()))?
            .map_or(Ok(()), |staging| clear_volumes(&staging, &name, |volume| self.tree.folder(volume)))
    }

    fn close_directory(&self, entry: &Entry, sync: bool) -> io::Result<()> {
        let folder = match if_there(self.tree.folder(&entry.path))? {
            Some(folder) => folder,
            None => self.target.folder(&entry.path)?,
        };
        let current = Attributes::of(&fresh_stat(&folder, b"")?);
        let wanted = Attributes { mode: entry.attributes.mode & 0o3777, ..entry.attributes };
        let differs = entry.kind == Kind::Directory && (current != wanted || entry.metadata.is_some());
        if differs {
            let file = folder.as_fd().try_clone_to_owned()?.into();
            self.target.dress(&file, (wanted, Some(current)), entry.metadata.as_deref())?;
        }
        if sync || differs {
            self.target.changed(&folder);
        }
        Ok(())
    }

    fn remove(&self, entry: &Entry) -> io::Result<bool> {
        let Some(now) = self.tree.stat(&entry.path)? else { return Ok(false) };
        if !(now.is_directory() && entry.is_directory() || now.is_unchanged_since(entry)) || now.identity.is_volume {
            return Ok(false);
        }
        let (directory, name) = entry.path.split();
        let folder = self.tree.folder(directory)?;
        let flags = if entry.is_directory() { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        let removed = match rustix::fs::unlinkat(&folder, name, flags) {
            Err(Errno::ACCESS) if !directory.is_empty() => {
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
