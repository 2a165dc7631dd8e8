//! A share's files and directories in a file system.

use std::{ffi::OsStr, fs::File, io, os::unix::ffi::OsStrExt, path::PathBuf};

use bytes::Bytes;
use rustix::fs::{FileType, Stat};
use spanlease_storage::{Folder, file_type, is_staging};

use super::{
    directory::SharedDirectory,
    wire::{Entry, Version},
};

/// A listing is sorted in runs of this many entries, which bounds its memory.
const SORTED_ENTRIES: usize = 20_000;

pub(super) fn version(stat: &Stat) -> Version {
    let identity = (stat.st_ino, stat.st_size, stat.st_mtime, stat.st_mtime_nsec, stat.st_ctime, stat.st_ctime_nsec);
    Version::new(stat.st_size as u64, stat.st_mtime, identity)
}

pub(super) enum Found {
    File(OpenFile),
    Directory(Listing),
}

pub(super) struct OpenFile {
    file: File,
    folder: Folder,
    name: Vec<u8>,
    pub(super) version: Version,
}

impl OpenFile {
    /// Fails if the name no longer stands for the version that was promised, so that no reader gets a mix.
    pub(super) fn check(&self) -> io::Result<()> {
        let same = version(&self.folder.stat(&self.name)?) == self.version;
        if same { Ok(()) } else { Err(io::Error::other("the file has changed")) }
    }

    pub(super) fn read(&self, offset: u64, len: u64) -> io::Result<Bytes> {
        let mut buffer = vec![0; len as usize];
        std::os::unix::fs::FileExt::read_exact_at(&self.file, &mut buffer, offset)?;
        self.check().map(|()| buffer.into())
    }
}

pub(super) struct Listing {
    share: SharedDirectory,
    path: PathBuf,
    folder: Folder,
    entries: rustix::fs::Dir,
}

impl Listing {
    /// Empty at the end. What could not be fetched is left out.
    pub(super) fn next_run(&mut self) -> io::Result<Vec<Entry>> {
        let mut run = Vec::new();
        while run.len() < SORTED_ENTRIES
            && let Some(entry) = self.entries.read().transpose()?
        {
            let name = entry.file_name().to_bytes();
            let stat = self.share.stat(&self.folder, &self.path, name);
            if let Ok(stat) = stat
                && let kind @ (FileType::RegularFile | FileType::Directory) = file_type(&stat)
                && !matches!(name, b"." | b"..")
                && !is_staging(name)
            {
                let size = (kind == FileType::RegularFile).then_some(stat.st_size as u64);
                run.push(Entry { name: name.into(), size, modified: stat.st_mtime });
            }
        }
        run.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(run)
    }
}

pub(super) fn find(share: SharedDirectory, path: &[u8]) -> io::Result<Found> {
    let path = PathBuf::from(OsStr::from_bytes(path));
    let (folder, name) = share.locate(&path)?;
    match file_type(&folder.stat(&name)?) {
        FileType::Directory => {
            let folder = folder.child(&name)?;
            Ok(Found::Directory(Listing { entries: rustix::fs::Dir::read_from(&folder)?, share, path, folder }))
        }
        FileType::RegularFile => {
            let file = folder.open_file(&name)?;
            Ok(Found::File(OpenFile { version: version(&rustix::fs::fstat(&file)?), file, folder, name }))
        }
        _ => Err(io::ErrorKind::NotFound.into()),
    }
}
