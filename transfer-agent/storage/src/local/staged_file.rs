//! A file or link in a work directory, and its rename to the final name.

use std::{
    fs::File,
    io,
    num::NonZeroU64,
    os::unix::fs::FileExt,
    sync::{Arc, OnceLock},
};

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use rustix::{
    fs::{AtFlags, FileType, Mode, RenameFlags},
    io::Errno,
};

use super::{
    folder::{Folder, file_type, fresh_stat},
    reader::{TMPFS, file_system_type},
    work_dirs::{WorkDir, WorkDirs},
};
use crate::{
    entry::{Attributes, Metadata, TreePath},
    error::if_exists,
    traits::{BLOCK, StagedFile},
};

/// These are local to one host, or keep their clients' writes to different pages of a file apart. Others, such as a
/// FUSE mount of a bucket, may store one writer's whole file over another's.
const TAKE_STRIPES: [u32; 11] = [
    0xef53,      // ext4
    0x5846_5342, // XFS
    0x9123_683e, // Btrfs
    0x2fc1_2fc1, // ZFS
    TMPFS,
    0x6969,      // NFS
    0x0bd0_0bd0, // Lustre
    0x4750_4653, // GPFS
    0x00c3_6400, // CephFS
    0x1983_0326, // BeeGFS
    0x1803_1977, // Weka
];

pub(super) fn takes_stripes(folder: &Folder) -> bool {
    TAKE_STRIPES.contains(&file_system_type(folder))
}

pub(super) struct LocalStagedFile {
    pub(super) work_dirs: Arc<WorkDirs>,
    pub(super) work_dir: Arc<WorkDir>,
    pub(super) name: String,
    /// `None` for a link, and once it is closed or finished.
    pub(super) file: RwLock<Option<File>>,
    /// Set once it is closed, to its ticket in the group that it becomes durable with, unless it is so already.
    pub(super) closed: OnceLock<Option<u64>>,
    /// Whether its name in the work directory is durable.
    pub(super) is_entered: Mutex<bool>,
    pub(super) size: u64,
    pub(super) path: TreePath,
    /// `None` for a hard link.
    pub(super) attributes: Option<Attributes>,
    pub(super) metadata: OnceLock<Metadata>,
}

/// A rename that replaces nothing.
pub(super) fn rename_to_new(from: &Folder, old: &[u8], to: &Folder, new: &[u8]) -> io::Result<()> {
    match rustix::fs::renameat_with(from, old, to, new, RenameFlags::NOREPLACE) {
        // NFS cannot promise that, so it gets a look first.
        Err(Errno::INVAL | Errno::NOSYS) if if_exists(to.stat(new))?.is_some() => Err(Errno::EXIST.into()),
        Err(Errno::INVAL | Errno::NOSYS) => Ok(rustix::fs::renameat(from, old, to, new)?),
        renamed => Ok(renamed?),
    }
}

impl LocalStagedFile {
    fn with_file<T>(&self, job: impl FnOnce(&File) -> io::Result<T>) -> io::Result<T> {
        job(self.file.read().as_ref().ok_or_else(|| io::Error::other("it is not open"))?)
    }

    fn sync_name(&self) -> io::Result<()> {
        let mut is_entered = self.is_entered.lock();
        if *is_entered { Ok(()) } else { self.work_dir.folder.sync().inspect(|()| *is_entered = true) }
    }

    fn apply_attributes(&self, file: &File, attributes: Attributes) -> io::Result<()> {
        let wanted = Attributes { mode: attributes.file_mode(), ..attributes };
        self.work_dirs.writer.apply_attributes(file, (wanted, None), self.metadata.get())
    }

    fn rename(&self, replace: bool) -> io::Result<()> {
        let WorkDir { staging, name: work_dir, .. } = &*self.work_dir;
        let ((directory, name), from) = (self.path.split(), format!("{work_dir}/{}", self.name));
        let parent = self.work_dirs.writer.folder(directory)?;
        match replace {
            true => rustix::fs::renameat(staging, &from, &parent, name)?,
            false => rename_to_new(staging, from.as_bytes(), &parent, name)?,
        }
        self.work_dirs.writer.mark_dirty(&parent);
        Ok(())
    }

    /// Nothing is renamed into a directory that has a project quota of its own, though it is the same file system.
    fn place_through_a_copy(&self, replace: bool) -> io::Result<()> {
        let (from, name, work_dir) =
            (&self.work_dir.folder, self.name.as_bytes(), self.work_dirs.within(self.path.parent())?);
        let attributes = self.attributes.map_or_else(|| fresh_stat(from, name).map(|it| Attributes::of(&it)), Ok)?;
        let file = match file_type(&from.stat(name)?) {
            FileType::Symlink => rustix::fs::symlinkat(from.read_link(name)?, &work_dir.folder, name).map(|()| None)?,
            _ => {
                if self.attributes.is_some() {
                    let _ = rustix::fs::chmodat(from, name, Mode::RUSR, AtFlags::empty());
                }
                let mut file = work_dir.folder.create_file(name)?;
                io::copy(&mut from.open_file(name)?, &mut file).map(|_| Some(file))?
            }
        };
        let (work_dirs, path, metadata) = (self.work_dirs.clone(), self.path.clone(), self.metadata.clone());
        let copy = Self {
            work_dirs,
            work_dir,
            name: self.name.clone(),
            file: file.into(),
            closed: OnceLock::new(),
            is_entered: false.into(),
            size: self.size,
            path,
            attributes: Some(attributes),
            metadata,
        };
        let placed = copy.finish().and_then(|()| copy.rename(replace));
        if placed.is_ok() {
            self.discard()
        } else {
            copy.discard()
        }
        placed
    }
}

impl StagedFile for LocalStagedFile {
    fn handle(&self) -> String {
        self.name.clone()
    }

    fn share(&self) -> io::Result<()> {
        if !takes_stripes(&self.work_dir.folder) {
            return Err(io::Error::other("its file system does not take several writers"));
        }
        self.sync_name()
    }

    fn write(&self, offset: u64, bytes: Bytes) -> io::Result<()> {
        self.with_file(|file| file.write_all_at(&bytes, offset))
    }

    /// It grows to its full size, since any other could cut off what somebody else has just written.
    fn write_hole(&self, _: u64, _: u64) -> io::Result<()> {
        self.with_file(|file| if file.metadata()?.len() < self.size { file.set_len(self.size) } else { Ok(()) })
    }

    fn sync_interval(&self, index: u64) -> io::Result<Option<String>> {
        // Finishing it, in the same round, has made all of it durable, or has failed.
        let file = self.file.read();
        let Some(file) = &*file else { return Ok(None) };
        file.sync_data().and_then(|()| self.sync_name())?;
        // A dataset that is passing through would only push everything else out of the cache.
        let _ = rustix::fs::fadvise(file, index * BLOCK, NonZeroU64::new(BLOCK), rustix::fs::Advice::DontNeed);
        Ok(None)
    }

    fn set_metadata(&self, metadata: &Metadata) {
        self.metadata.get_or_init(|| metadata.clone());
    }

    fn close(&self) -> io::Result<()> {
        let (Some(file), Some(attributes)) = (self.file.write().take(), self.attributes) else { return Ok(()) };
        self.apply_attributes(&file, attributes)?;
        let in_main = Arc::ptr_eq(&self.work_dir, &self.work_dirs.main);
        let ticket = in_main.then(|| self.work_dirs.group_sync.join()).flatten();
        if ticket.is_none() {
            file.sync_all()?;
        }
        self.closed.get_or_init(|| ticket);
        Ok(())
    }

    fn finish(&self) -> io::Result<()> {
        if let Some(ticket) = self.closed.get() {
            return ticket.map_or(Ok(()), |ticket| self.work_dirs.group_sync.wait(ticket));
        }
        let (writer, metadata) = (&self.work_dirs.writer, self.metadata.get());
        match (self.file.write().take(), self.attributes) {
            (Some(file), Some(attributes)) => self.apply_attributes(&file, attributes).and_then(|()| file.sync_all()),
            (None, Some(attributes)) => {
                writer.apply_symlink_attributes((&self.work_dir.folder, &self.name), attributes, metadata)
            }
            (_, None) => Ok(()),
        }
    }

    fn place(&self, replace: bool) -> io::Result<()> {
        match self.rename(replace) {
            Err(error) if error.kind() == io::ErrorKind::CrossesDevices => self.place_through_a_copy(replace),
            renamed => renamed,
        }
    }

    fn discard(&self) {
        self.work_dir.folder.remove_file(self.name.as_bytes());
    }
}
