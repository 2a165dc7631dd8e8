//! A destination in a file system, while it is written.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufReader, Read, Write},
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
    staged_file::{LocalStagedFile, takes_stripes},
    staging_layout::{JOURNAL, clear_volumes, is_handle, old_work_dirs},
    tree::{LocalTree, describe},
    tree_writer::TreeWriter,
    work_dirs::WorkDirs,
};
use crate::{
    entry::{Attributes, Entry, EntryKind, FileVersion, TreePath},
    error::if_exists,
    staging_name::{AttemptId, CopyTarget},
    traits::{StagedFile, Staging, Tree, WriteOptions},
};

pub(super) struct LocalStaging {
    copy_target: CopyTarget,
    attempt_id: AttemptId,
    staging_parent: Folder,
    tree: LocalTree,
    writer: Arc<TreeWriter>,
    work_dirs: OnceLock<Arc<WorkDirs>>,
    staged_count: AtomicU64,
}

fn open_staged(work_dir: &Folder, handle: &str) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::openat(work_dir, handle, flags, Mode::empty())?.into())
}

impl LocalStaging {
    pub(super) fn new(
        copy_target: CopyTarget,
        attempt_id: AttemptId,
        staging_parent: Folder,
        tree: LocalTree,
        options: WriteOptions,
    ) -> io::Result<Self> {
        let writer = TreeWriter::new(tree.folder(b"")?, options).into();
        Ok(Self {
            copy_target,
            attempt_id,
            staging_parent,
            tree,
            writer,
            work_dirs: OnceLock::new(),
            staged_count: AtomicU64::new(1),
        })
    }

    fn work_dirs(&self) -> io::Result<&Arc<WorkDirs>> {
        self.work_dirs.get().ok_or_else(|| io::Error::other("nothing was to be staged"))
    }

    /// No name is ever used twice in one transfer, so a journal's handle means one staged file.
    fn new_file(&self, path: &TreePath, attributes: Attributes, size: u64) -> io::Result<LocalStagedFile> {
        let (work_dirs, name) = (
            self.work_dirs()?.clone(),
            format!("{}.{}", self.attempt_id, self.staged_count.fetch_add(1, Ordering::Relaxed)),
        );
        let (work_dir, file, metadata) = (work_dirs.of(path)?, Default::default(), OnceLock::new());
        Ok(LocalStagedFile {
            work_dirs,
            work_dir,
            name,
            file,
            closed: OnceLock::new(),
            is_entered: false.into(),
            size,
            path: path.clone(),
            attributes: Some(attributes),
            metadata,
        })
    }
}

impl Staging for LocalStaging {
    fn tree(&self) -> &dyn Tree {
        &self.tree
    }

    fn create_work_dir(&self) -> io::Result<()> {
        if self.work_dirs.get().is_none() {
            let work_dirs = WorkDirs::create(
                &self.staging_parent,
                self.copy_target.staging_name(),
                self.attempt_id,
                self.writer.clone(),
            )?;
            self.work_dirs.get_or_init(|| work_dirs.into());
        }
        Ok(())
    }

    fn sees_pair(&self, pair: u8) -> bool {
        let name = AttemptId { pair, ..self.attempt_id }.to_string();
        // Reading the directory gets past a network file system's memory of a name that was missing.
        let names = self.work_dirs().and_then(|work_dirs| work_dirs.main.staging.names());
        names.is_ok_and(|names| names.flatten().any(|found| found == name.as_bytes()))
    }

    fn append_journal(&self, notes: &[u8]) -> io::Result<()> {
        let mut journal = &self.work_dirs()?.journal;
        journal.write_all(notes).and_then(|()| journal.sync_data())
    }

    fn read_journal(&self, pair: u8, read: &mut dyn FnMut(&mut dyn Read) -> io::Result<()>) -> io::Result<()> {
        let work_dir =
            self.work_dirs()?.main.staging.child(AttemptId { pair, ..self.attempt_id }.to_string().as_bytes());
        let journal = if_exists(work_dir.and_then(|work_dir| work_dir.open_file(JOURNAL)))?;
        journal.map_or(Ok(()), |journal| read(&mut BufReader::new(journal)))
    }

    fn create(&self, path: &TreePath, version: &FileVersion) -> io::Result<Arc<dyn StagedFile>> {
        let staged = self.new_file(path, version.attributes, version.size)?;
        Ok(Arc::new(LocalStagedFile {
            file: Some(staged.work_dir.folder.create_file(staged.name.as_bytes())?).into(),
            ..staged
        }))
    }

    fn reopen(
        &self,
        path: &TreePath,
        version: &FileVersion,
        handle: &str,
        _: &BTreeMap<u64, String>,
    ) -> io::Result<Arc<dyn StagedFile>> {
        let staged = self.new_file(path, version.attributes, version.size)?;
        let work_dir = &staged.work_dir;
        for old in old_work_dirs(&work_dir.staging)? {
            let old = work_dir.staging.child(&old)?;
            if_exists(rustix::fs::renameat(&old, handle, &work_dir.folder, handle).map_err(Into::into))?;
        }
        // It may have been finished with a mode that forbids writing. If that stays, opening it says so.
        if file_type(&work_dir.folder.stat(handle.as_bytes())?).is_file() {
            let _ = rustix::fs::chmodat(&work_dir.folder, handle, Mode::RUSR | Mode::WUSR, AtFlags::empty());
        }
        let file = Some(open_staged(&work_dir.folder, handle)?).into();
        Ok(Arc::new(LocalStagedFile { name: handle.into(), file, ..staged }))
    }

    fn join(&self, path: &TreePath, version: &FileVersion, handle: &str) -> io::Result<Arc<dyn StagedFile>> {
        let staged = self.new_file(path, version.attributes, version.size)?;
        let first = staged.work_dir.staging.child(AttemptId { pair: 0, ..self.attempt_id }.to_string().as_bytes())?;
        if !is_handle(handle) || !takes_stripes(&first) {
            return Err(io::Error::other("it cannot be shared"));
        }
        Ok(Arc::new(LocalStagedFile { file: Some(open_staged(&first, handle)?).into(), name: handle.into(), ..staged }))
    }

    fn symlink(&self, path: &TreePath, target: &[u8], attributes: Attributes) -> io::Result<Arc<dyn StagedFile>> {
        let staged = self.new_file(path, attributes, 0)?;
        rustix::fs::symlinkat(target, &staged.work_dir.folder, &staged.name)?;
        Ok(Arc::new(staged))
    }

    fn hard_link(&self, path: &TreePath, original: &TreePath) -> io::Result<Arc<dyn StagedFile>> {
        let (directory, name) = original.split();
        let folder = self.tree.folder(directory)?;
        let staged = self.new_file(path, Attributes::of(&fresh_stat(&folder, name)?), 0)?;
        match rustix::fs::linkat(&folder, name, &staged.work_dir.folder, &staged.name, AtFlags::empty()) {
            Ok(()) => Ok(Arc::new(LocalStagedFile { attributes: None, ..staged })),
            // Storage that has no hard links, or no more for this file, gets a copy.
            Err(Errno::PERM | Errno::OPNOTSUPP | Errno::NOSYS | Errno::MLINK | Errno::XDEV) => {
                let mut file = staged.work_dir.folder.create_file(staged.name.as_bytes())?;
                io::copy(&mut folder.open_file(name)?, &mut file)?;
                Ok(Arc::new(LocalStagedFile { file: Some(file).into(), ..staged }))
            }
            Err(error) => Err(error.into()),
        }
    }

    fn sync_directories(&self) -> io::Result<()> {
        self.writer.sync_directories()
    }

    fn set_attributes(&self, entry: &Entry, seen: &Entry) -> io::Result<()> {
        let (directory, name) = entry.path.split();
        let file = match self.tree.folder(directory).and_then(|folder| folder.open_file(name)) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied && entry.metadata.is_none() => {
                self.writer.refuse_mode();
                return Ok(());
            }
            opened => opened?,
        };
        let now = describe(&fresh_stat(&file, b"")?, entry.path.clone(), None);
        let names = |entry: &Entry| entry.linked_inode().map_or(1, |inode| inode.link_count);
        // The source's time on a file that somebody has edited would hide that edit for good.
        if !now.is_unchanged_since(seen) || names(&now) > names(seen) {
            return Err(io::Error::other("it has changed at the destination since the scan"));
        }
        let wanted = Attributes { mode: entry.attributes.file_mode(), ..entry.attributes };
        self.writer.apply_attributes(&file, (wanted, Some(now.attributes)), entry.metadata.as_deref())?;
        file.sync_all()
    }

    fn attribute_warning(&self) -> Option<String> {
        self.writer.attribute_warning()
    }

    fn clear_volumes(&self) -> io::Result<()> {
        let name = self.copy_target.staging_name();
        if_exists(self.staging_parent.child(name.as_bytes()))?
            .map_or(Ok(()), |staging| clear_volumes(&staging, &name, |volume| self.tree.folder(volume)))
    }

    fn finish_directory(&self, entry: &Entry, sync: bool) -> io::Result<()> {
        let folder = match if_exists(self.tree.folder(&entry.path))? {
            Some(folder) => folder,
            None => self.writer.folder(&entry.path)?,
        };
        let current = Attributes::of(&fresh_stat(&folder, b"")?);
        let wanted = Attributes { mode: entry.attributes.mode & 0o3777, ..entry.attributes };
        let differs = entry.kind == EntryKind::Directory && (current != wanted || entry.metadata.is_some());
        if differs {
            let file = folder.as_fd().try_clone_to_owned()?.into();
            self.writer.apply_attributes(&file, (wanted, Some(current)), entry.metadata.as_deref())?;
        }
        if sync || differs {
            self.writer.mark_dirty(&folder);
        }
        Ok(())
    }

    fn remove(&self, entry: &Entry) -> io::Result<bool> {
        let Some(now) = self.tree.stat(&entry.path)? else { return Ok(false) };
        if !(now.is_directory() && entry.is_directory() || now.is_unchanged_since(entry)) || now.file_id.is_volume {
            return Ok(false);
        }
        let (directory, name) = entry.path.split();
        let folder = self.tree.folder(directory)?;
        let flags = if entry.is_directory() { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        let removed = match rustix::fs::unlinkat(&folder, name, flags) {
            Err(Errno::ACCESS) if !directory.is_empty() => {
                folder.make_writable();
                rustix::fs::unlinkat(&folder, name, flags)
            }
            removed => removed,
        };
        if removed == Err(Errno::NOTEMPTY) {
            return Ok(false);
        }
        removed?;
        self.writer.mark_dirty(&folder);
        Ok(true)
    }
}
