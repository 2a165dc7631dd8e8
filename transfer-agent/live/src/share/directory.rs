//! A shared directory, and where paths in it lead.

use std::{
    io,
    os::{fd::AsFd, unix::ffi::OsStrExt},
    path::{Component, Path},
    sync::Arc,
};

use rustix::fs::{FileType, Stat};
use spanlease_model::{RootedPath, options::Links};
use spanlease_storage::{EntryKind, Folder, Storage, TreePath, file_type, is_staging};

/// How many entries are looked at for links, so that a large share starts at once.
const LOOKED_AT: usize = 10_000;

pub(super) struct SharedDirectory {
    storage: Arc<Storage>,
    path: RootedPath,
    links: Links,
    folder: Folder,
}

impl SharedDirectory {
    pub(super) fn open(storage: Arc<Storage>, path: RootedPath, links: Links) -> io::Result<Self> {
        let (folder, None) = storage.open_folder(&path)? else { return Err(io::ErrorKind::NotADirectory.into()) };
        Ok(Self { storage, path, links, folder })
    }

    /// The directory that holds what a path leads to, and its name there. Links are followed while they stay in the share,
    /// or if that was asked for, in the endpoint's root.
    pub(super) fn locate(&self, path: &Path) -> io::Result<(Folder, Vec<u8>)> {
        let only_descends = path.components().all(|it| matches!(it, Component::Normal(_)));
        let (mut folder, real) = if self.links != Links::Keep && only_descends {
            let real = self.storage.resolve(&self.path, path.as_os_str().as_bytes())?;
            (self.storage.open_folder(&RootedPath::default())?.0, std::ffi::OsStr::from_bytes(&real).into())
        } else {
            let share = cap_std::fs::Dir::from(self.folder.as_fd().try_clone_to_owned()?);
            (self.folder.child(b".")?, share.canonicalize(Path::new(".").join(path))?)
        };
        let mut name = b".".as_slice();
        for component in real.components().filter(|component| *component != Component::CurDir) {
            folder = folder.child(name)?;
            name = match component {
                Component::Normal(name) if !is_staging(name.as_bytes()) => name.as_bytes(),
                _ => return Err(io::ErrorKind::NotFound.into()),
            };
        }
        Ok((folder, name.into()))
    }

    /// Of what an entry leads to. `path` is its folder's.
    pub(super) fn stat(&self, folder: &Folder, path: &Path, name: &[u8]) -> io::Result<Stat> {
        match folder.stat(name)? {
            link if file_type(&link) == FileType::Symlink => {
                let (folder, name) = self.locate(&path.join(std::ffi::OsStr::from_bytes(name)))?;
                folder.stat(&name)
            }
            stat => Ok(stat),
        }
    }

    /// Says how many links are not served, in words that name no file.
    pub(super) fn warning(&self) -> Option<String> {
        let (tree, _) = self.storage.tree(&self.path).ok().filter(|_| self.links == Links::Keep)?;
        let (mut seen, mut outside) = (0, 0);
        let walked = tree.walk(&TreePath::default(), &mut |entry| {
            seen += 1;
            outside +=
                usize::from(matches!(&entry.kind, EntryKind::Symlink(it) if entry.path.link_target(it).is_none()));
            if seen < LOOKED_AT { Ok(true) } else { Err(io::ErrorKind::Interrupted.into()) }
        });
        let count = format!("{}{outside}", if walked.is_err() { "at least " } else { "" });
        (outside > 0).then(|| {
            format!("links that point outside the share are left out, {count} of them; --links outside serves them")
        })
    }
}
