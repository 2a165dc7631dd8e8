//! A staged file or link.

use std::{fs::File, io, num::NonZeroU64, os::unix::fs::FileExt, sync::Arc};

use bytes::Bytes;
use rustix::fs::{AtFlags, Mode};

use super::staging::{Area, rename_to_new};
use crate::storage::{Attributes, BLOCK, Draft, TreePath};

const STRIDE: u64 = 2 * BLOCK;

pub(super) struct LocalDraft {
    pub(super) area: Arc<Area>,
    pub(super) name: String,
    /// `None` for a link.
    pub(super) file: Option<File>,
    pub(super) path: TreePath,
    /// `None` for a hard link.
    pub(super) attributes: Option<Attributes>,
}

pub(super) fn seal_file(file: &File, attributes: &Attributes) -> io::Result<()> {
    rustix::fs::fchmod(file, Mode::from_raw_mode(attributes.file_mode() as _))?;
    rustix::fs::futimens(file, &attributes.timestamps())?;
    file.sync_all()
}

impl LocalDraft {
    fn file(&self) -> io::Result<&File> {
        self.file.as_ref().ok_or_else(|| io::Error::other("a link has no contents"))
    }
}

impl Draft for LocalDraft {
    fn handle(&self) -> String {
        self.name.clone()
    }

    fn stride(&self) -> u64 {
        STRIDE
    }

    fn write(&self, offset: u64, bytes: Bytes) -> io::Result<()> {
        self.file()?.write_all_at(&bytes, offset)
    }

    /// Never shortens it: an attempt that has been taken over may still hold this file open.
    fn write_hole(&self, offset: u64, len: u64) -> io::Result<()> {
        let file = self.file()?;
        if file.metadata()?.len() < offset + len { file.set_len(offset + len) } else { Ok(()) }
    }

    fn secure(&self, end: u64) -> io::Result<Option<String>> {
        self.file()?.sync_data()?;
        if end <= STRIDE {
            self.area.folder.sync()?;
        }
        // A dataset that is passing through would only push everything else out of the cache.
        #[cfg(target_os = "linux")]
        let _ = rustix::fs::fadvise(self.file()?, 0, NonZeroU64::new(end), rustix::fs::Advice::DontNeed);
        Ok(None)
    }

    fn seal(&self) -> io::Result<()> {
        match (&self.file, &self.attributes) {
            (Some(file), Some(attributes)) => seal_file(file, attributes),
            (None, Some(attributes)) => {
                let times = attributes.timestamps();
                Ok(rustix::fs::utimensat(&self.area.folder, &self.name, &times, AtFlags::SYMLINK_NOFOLLOW)?)
            }
            (_, None) => Ok(()),
        }
    }

    fn place(&self, replace: bool) -> io::Result<()> {
        let Area { staging, name: area, target, .. } = &*self.area;
        let ((directory, name), from) = (self.path.split(), format!("{area}/{}", self.name));
        let parent = target.folder(directory)?;
        let renamed = match replace {
            true => rustix::fs::renameat(staging, &from, &parent, name).map_err(Into::into),
            false => rename_to_new(staging, from.as_bytes(), &parent, name),
        };
        renamed.map(|()| target.changed(&parent)).map_err(|error| match error.kind() {
            io::ErrorKind::CrossesDevices => io::Error::other(
                "its directory is another file system; copy into that directory by a transfer of its own",
            ),
            _ => error,
        })
    }

    fn discard(&self) {
        self.area.folder.remove_file(self.name.as_bytes());
    }
}
