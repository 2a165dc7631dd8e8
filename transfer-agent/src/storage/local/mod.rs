//! A root in a file system.
//!
//! A transfer's own path may go through links that stay within the root. Below it, no link is ever followed.

mod areas;
mod clock;
mod destination;
mod draft;
mod folder;
mod metadata;
mod mounts;
mod pages;
mod reading;
mod staging;
mod target;
mod tree;

use std::{
    fs, io,
    os::fd::AsFd,
    path::{Path, PathBuf},
    sync::Arc,
};

use cap_std::{ambient_authority, fs::DirBuilderExt};
use rustix::fs::Stat;
use serde::{Deserialize, Serialize};
use spanlease_model::RootedPath;
use tokio::signal::unix::{SignalKind, signal};

pub(crate) use self::folder::{Folder, file_type};
use self::{pages::Listings, tree::LocalTree};
use super::{Tree, TreePath};
use crate::{spool::Scratch, write_private};

const SEEN: &str = "root.json";

pub(super) struct Root {
    path: PathBuf,
    private: Stat,
    scratch: Scratch,
    listings: Listings,
}

/// Which directory the root was when it last had something in it.
#[derive(PartialEq, Serialize, Deserialize)]
struct Seen {
    version: u32,
    path: String,
    identity: (u64, u64),
}

impl Root {
    pub(super) fn open(path: &Path, scratch: &Scratch) -> io::Result<Self> {
        fs::read_dir(path)?;
        // A lease that is broken in the moment that it is held raises this signal, which would end the process.
        drop(signal(SignalKind::io())?);
        let (private, listings) = (rustix::fs::stat(&scratch.0)?, Listings::default());
        let root = Self { path: path.into(), private, scratch: scratch.clone(), listings };
        root.remember_mounts();
        root.absence().into_iter().for_each(|absence| tracing::warn!("{absence}"));
        Ok(root)
    }

    /// Opened anew each time, since storage may be remounted while the agent runs.
    fn dir(&self) -> io::Result<cap_std::fs::Dir> {
        cap_std::fs::Dir::open_ambient_dir(&self.path, ambient_authority())
            .map_err(|error| io::Error::other(format!("the agent's root cannot be opened: {error}")))
    }

    fn folder(&self, path: impl AsRef<Path>) -> io::Result<Folder> {
        Folder::open(self.dir()?.open_dir(path)?.as_fd(), b".", self.private)
    }

    /// A root that is empty, and is not the directory that last held its files, is a bare mount point.
    pub(super) fn absence(&self) -> Option<String> {
        let look = |root: Folder| Ok((root.identity()?, root.names()?.next().transpose()?.is_none()));
        let (identity, empty) = match self.folder(".").and_then(look) {
            Ok(found) => found,
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return None,
            Err(error) => return Some(error.to_string()),
        };
        let (file, now) =
            (self.scratch.0.join(SEEN), Seen { version: 1, path: self.path.display().to_string(), identity });
        let seen = fs::read(&file).ok().and_then(|json| serde_json::from_slice::<Seen>(&json).ok());
        match seen.filter(|seen| seen.path == now.path) {
            Some(seen) if empty && seen != now => {
                return Some(format!(
                    "the agent's root is empty, and is not the directory that held its files; \
                     mount its storage, or if that is meant, remove {SEEN} from the agent's --dir"
                ));
            }
            Some(_) if empty => drop(fs::remove_file(file)),
            seen if !empty && seen.as_ref() != Some(&now) => {
                let _ = serde_json::to_vec(&now).map(|json| write_private(&file, &json));
            }
            _ => {}
        }
        None
    }

    pub(super) fn source<'p>(&self, path: &'p RootedPath) -> io::Result<(Folder, Option<&'p str>)> {
        match (self.folder(path.relative()), path.split_last()) {
            (Err(error), Some((parent, name))) if error.kind() == io::ErrorKind::NotADirectory => {
                Ok((self.folder(parent.relative())?, Some(name)))
            }
            (opened, _) => Ok((opened?, None)),
        }
    }

    pub(super) fn tree(self: &Arc<Self>, path: &RootedPath) -> io::Result<(Box<dyn Tree>, Option<TreePath>)> {
        let (folder, name) = self.source(path)?;
        let path = path.split_last().filter(|_| name.is_some()).map_or(path.clone(), |(parent, _)| parent);
        Ok((Box::new(LocalTree::new(self, path.relative(), Some(folder))), name.map(|name| TreePath(name.into()))))
    }

    /// Creates a directory and those that lead to it, durably. `mode` is for the last, if it is new.
    fn create(&self, path: &RootedPath, mode: u32) -> io::Result<Folder> {
        let (root, mut reached, mut left) = (self.dir()?, PathBuf::from("."), path.components().count());
        for name in path.components() {
            let parent = self.folder(&reached)?;
            reached.push(name);
            left -= 1;
            let mode = if left == 0 { mode | 0o700 } else { 0o777 };
            match root.create_dir_with(&reached, cap_std::fs::DirBuilder::new().mode(mode)) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
                // One that is there may have been made by an attempt that was killed before it could sync.
                Err(_) => drop(parent.sync()),
                Ok(()) => parent.sync()?,
            }
        }
        self.folder(&reached)
    }
}
