//! The directory that an agent's `--root` names, and whether its storage is still there.
//!
//! It owns `root.json`. If a crash loses the latest change to that, the next look at the root makes it again.

use std::{
    ffi::OsStr,
    fs, io,
    os::{fd::AsFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
};

use cap_std::{ambient_authority, fs::DirBuilderExt};
use rustix::fs::Stat;
use serde::{Deserialize, Serialize};
use spanlease_model::RootedPath;
use tokio::signal::unix::{SignalKind, signal};

use super::{folder::Folder, mounts::MountHistory};
use crate::{entry::TreePath, private_file::write_private, spill::ScratchDir};

const ROOT_FILE: &str = "root.json";

pub(crate) struct Root {
    path: PathBuf,
    private: Stat,
    pub(super) scratch: ScratchDir,
    mounts: MountHistory,
}

/// Which directory the root was when it last had something in it.
#[derive(PartialEq, Serialize, Deserialize)]
struct RootRecord {
    version: u32,
    path: String,
    identity: (u64, u64),
}

impl Root {
    pub(crate) fn open(path: &Path, scratch: &ScratchDir) -> io::Result<Self> {
        fs::read_dir(path)?;
        // A lease that is broken in the moment that it is held raises this signal, which would end the process.
        drop(signal(SignalKind::io())?);
        let (private, mounts) = (rustix::fs::stat(&scratch.0)?, MountHistory::new(&scratch.0));
        let root = Self { path: path.into(), private, scratch: scratch.clone(), mounts };
        root.mounts.update(&root.real_path("."));
        root.unavailable_reason().into_iter().for_each(|reason| tracing::warn!("{reason}"));
        Ok(root)
    }

    /// Opened anew each time, since storage may be remounted while the agent runs.
    fn dir(&self) -> io::Result<cap_std::fs::Dir> {
        cap_std::fs::Dir::open_ambient_dir(&self.path, ambient_authority())
            .map_err(|error| io::Error::other(format!("the agent's root cannot be opened: {error}")))
    }

    pub(super) fn folder(&self, path: impl AsRef<Path>) -> io::Result<Folder> {
        Folder::open(self.dir()?.open_dir(path)?.as_fd(), b".", self.private)
    }

    /// Without links, as far as it exists.
    pub(super) fn real_path(&self, relative: &str) -> PathBuf {
        let path = self.path.join(relative);
        let resolved = |part: &Path| Some(part.canonicalize().ok()?.join(path.strip_prefix(part).ok()?));
        path.ancestors().find_map(resolved).unwrap_or_else(|| path.clone())
    }

    /// What a path leads to, from the root and with no link on the way. The error is the same for what is outside the
    /// root as for what does not exist, so that nothing is learnt of the rest of the gateway.
    pub(crate) fn resolve(&self, path: &[u8]) -> io::Result<TreePath> {
        let real = self.path.join(OsStr::from_bytes(path)).canonicalize().ok();
        let below = real.and_then(|real| {
            Some(TreePath(real.strip_prefix(self.real_path(".")).ok()?.as_os_str().as_bytes().into()))
        });
        below
            .filter(|path| path.is_empty() || path.is_valid())
            .ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, "it leads to nothing within the endpoint's root"))
    }

    /// For a path that was most likely written as the gateway knows it: the same path from the root.
    pub(crate) fn without_own_path(&self, path: &RootedPath) -> Option<RootedPath> {
        let full = PathBuf::from(path.to_string());
        let own = [self.path.clone(), self.real_path(".")].into_iter().find(|own| full.starts_with(own))?;
        let is_there_too = self.folder(Path::new(".").join(own.strip_prefix("/").ok()?)).is_ok();
        full.strip_prefix(own).ok().filter(|_| !is_there_too)?.to_str()?.parse().ok()
    }

    pub(super) fn unmounted(&self, path: &RootedPath, matters: &dyn Fn(&TreePath, bool) -> bool) -> Option<String> {
        self.mounts.unmounted(&self.real_path("."), &self.real_path(path.relative()), matters)
    }

    /// A root that is empty, and is not the directory that last held its files, is a bare mount point.
    pub(super) fn unavailable_reason(&self) -> Option<String> {
        let look = |root: Folder| Ok((root.identity()?, root.names()?.next().transpose()?.is_none()));
        let (identity, empty) = match self.folder(".").and_then(look) {
            Ok(found) => found,
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return None,
            Err(error) => return Some(error.to_string()),
        };
        let (file, now) = (
            self.scratch.0.join(ROOT_FILE),
            RootRecord { version: 1, path: self.path.display().to_string(), identity },
        );
        let seen = fs::read(&file).ok().and_then(|json| serde_json::from_slice::<RootRecord>(&json).ok());
        match seen.filter(|seen| seen.path == now.path) {
            Some(seen) if empty && seen != now => {
                return Some(format!(
                    "the agent's root is empty, and is not the directory that held its files; \
                     mount its storage, or if that is meant, remove {ROOT_FILE} from the agent's --dir"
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

    pub(crate) fn source<'p>(&self, path: &'p RootedPath) -> io::Result<(Folder, Option<&'p str>)> {
        match (self.folder(path.relative()), path.split_last()) {
            (Err(error), Some((parent, name))) if error.kind() == io::ErrorKind::NotADirectory => {
                Ok((self.folder(parent.relative())?, Some(name)))
            }
            (opened, _) => Ok((opened?, None)),
        }
    }

    /// Creates a directory and those that lead to it, durably. `mode` is for the last, if it is new.
    pub(super) fn create(&self, path: &RootedPath, mode: u32) -> io::Result<Folder> {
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
