//! The endpoint's files. Everything is reached from an open directory, so nothing outside the root can be touched.
//!
//! A transfer's own path may go through links that stay within the root. Below it, no link is ever followed.

use std::{
    fs::{self, File},
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::PathBuf,
};

use cap_std::{ambient_authority, fs::DirBuilderExt};
use rustix::fs::{AtFlags, FileType, Mode, OFlags, Stat};
use serde::{Deserialize, Serialize};
use spanlease_model::{
    RootedPath,
    problem::{Code, Failure},
};
use uuid::Uuid;

use crate::{Config, write_private};

const STAGING_PREFIX: &str = ".spanlease-";
const NOTE_PREFIX: &str = "staging-";
const READ_DIR: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

pub(crate) struct Storage {
    root: Option<PathBuf>,
    read_only: bool,
    state_dir: PathBuf,
    /// The agent's own directory holds its key, and is out of bounds even if it lies within the root.
    private: Stat,
}

/// An open directory.
pub(crate) struct Folder {
    fd: OwnedFd,
    private: Stat,
}

/// A note in the state directory of where a staging directory is, so that a crash leaves nothing behind.
#[derive(Serialize, Deserialize)]
struct StagingNote {
    version: u32,
    destination: RootedPath,
}

/// Where files are written until they are verified. It is removed when dropped.
pub(crate) struct Staging {
    pub(crate) folder: Folder,
    parent: cap_std::fs::Dir,
    name: String,
    note: PathBuf,
}

/// Explains a storage error about `what`.
pub(crate) fn failure(what: impl std::fmt::Display, error: &io::Error) -> Failure {
    let code = match error.kind() {
        io::ErrorKind::NotFound => Code::NotFound,
        io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => Code::Forbidden,
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Code::NoSpace,
        io::ErrorKind::NotADirectory => Code::InvalidRequest,
        _ => Code::StorageError,
    };
    Failure::new(code, format!("{what}: {error}"))
}

/// Whether this is the name of some transfer's staging directory.
pub(crate) fn is_staging(name: &[u8]) -> bool {
    name.strip_prefix(STAGING_PREFIX.as_bytes())
        .and_then(|rest| rest.get(..36))
        .is_some_and(|id| Uuid::try_parse_ascii(id).is_ok())
}

pub(crate) fn file_type(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

impl Storage {
    pub(crate) fn open(config: &Config) -> anyhow::Result<Self> {
        if let Some(root) = &config.root {
            fs::read_dir(root)
                .map_err(|error| Failure::new(Code::InvalidRequest, format!("--root {}: {error}", root.display())))?;
        }

        Ok(Self {
            root: config.root.clone(),
            read_only: config.read_only,
            state_dir: config.dir.clone(),
            private: rustix::fs::stat(&config.dir)?,
        })
    }

    /// Opened anew each time, since storage may be remounted while the agent runs.
    fn root(&self) -> io::Result<cap_std::fs::Dir> {
        let root = self
            .root
            .as_ref()
            .ok_or_else(|| io::Error::new(io::ErrorKind::PermissionDenied, "the agent has no --root"))?;
        cap_std::fs::Dir::open_ambient_dir(root, ambient_authority())
            .map_err(|error| io::Error::other(format!("the agent's root cannot be opened: {error}")))
    }

    fn folder(&self, dir: impl AsFd) -> io::Result<Folder> {
        Folder::open(dir.as_fd(), b".", self.private)
    }

    /// The directory to copy from and, if `path` names something else, that entry's name in it.
    pub(crate) fn source<'p>(&self, path: &'p RootedPath) -> io::Result<(Folder, Option<&'p str>)> {
        let root = self.root()?;
        match root.open_dir(path.relative()) {
            Err(error) if error.kind() == io::ErrorKind::NotADirectory => {
                let (parent, name) = path.relative().rsplit_once('/').unwrap_or((".", path.relative()));
                Ok((self.folder(root.open_dir(parent)?)?, Some(name)))
            }
            opened => Ok((self.folder(opened?)?, None)),
        }
    }

    /// The directory to copy into if it exists, and the bytes free there. Nothing is written.
    pub(crate) fn destination(&self, path: &RootedPath) -> io::Result<(Option<Folder>, u64)> {
        if self.read_only {
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, "the agent runs with --read-only"));
        }
        let root = self.root()?;
        for (depth, ancestor) in std::path::Path::new(".").join(path.relative()).ancestors().enumerate() {
            match root.open_dir(ancestor) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                opened => {
                    let folder = self.folder(opened?)?;
                    let volume = rustix::fs::fstatvfs(&folder)?;
                    // Some network file systems report no sizes at all.
                    let free =
                        if volume.f_blocks == 0 { u64::MAX } else { volume.f_bavail.saturating_mul(volume.f_frsize) };
                    return Ok(((depth == 0).then_some(folder), free));
                }
            }
        }
        Err(io::ErrorKind::NotFound.into())
    }

    /// Creates the directory to copy into, durably, with `mode` if it is new.
    pub(crate) fn create_destination(&self, path: &RootedPath, mode: u32) -> io::Result<Folder> {
        let (root, mut reached) = (self.root()?, PathBuf::from("."));
        for name in path.components() {
            let parent = self.folder(root.open_dir(&reached)?)?;
            reached.push(name);
            let mode = if reached.strip_prefix(".").is_ok_and(|so_far| so_far.as_os_str() == path.relative()) {
                mode | 0o700
            } else {
                0o777
            };
            match root.create_dir_with(&reached, cap_std::fs::DirBuilder::new().mode(mode)) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                created => created.and_then(|()| parent.sync())?,
            }
        }
        self.folder(root.open_dir(&reached)?)
    }

    /// `label` is the grant's id and the attempt, so no two writers share a staging directory.
    pub(crate) fn stage(&self, destination: &RootedPath, base: &Folder, label: &str) -> io::Result<Staging> {
        let (name, note) = (format!("{STAGING_PREFIX}{label}"), self.state_dir.join(format!("{NOTE_PREFIX}{label}")));
        write_private(&note, &serde_json::to_vec(&StagingNote { version: 1, destination: destination.clone() })?)?;
        let folder = base.create(name.as_bytes())?;
        Ok(Staging { folder, parent: base.fd.try_clone()?.into(), name, note })
    }

    /// Removes the staging directories that an earlier run left.
    pub(crate) fn remove_leftovers(&self) {
        for entry in fs::read_dir(&self.state_dir).into_iter().flatten().flatten() {
            let Some(label) = entry.file_name().to_string_lossy().strip_prefix(NOTE_PREFIX).map(str::to_owned) else {
                continue;
            };
            let removed = fs::read(entry.path()).and_then(|file| {
                let Ok(note) = serde_json::from_slice::<StagingNote>(&file) else { return Ok(()) };
                let name = format!("{STAGING_PREFIX}{label}");
                self.root()?.open_dir(note.destination.relative())?.remove_dir_all(name)
            });
            forget_note(removed, &entry.path());
        }
    }

    /// An unnamed file for what is too large to keep in memory.
    pub(crate) fn scratch(&self) -> io::Result<File> {
        tempfile::tempfile_in(&self.state_dir)
    }
}

fn forget_note(removed: io::Result<()>, note: &std::path::Path) {
    match removed {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            tracing::warn!(%error, "cannot remove a staging directory")
        }
        _ => drop(fs::remove_file(note)),
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        forget_note(self.parent.remove_dir_all(&self.name), &self.note);
    }
}

impl Folder {
    fn open(parent: BorrowedFd<'_>, name: &[u8], private: Stat) -> io::Result<Self> {
        let fd = rustix::fs::openat(parent, name, READ_DIR, Mode::empty())?;
        let stat = rustix::fs::fstat(&fd)?;
        if (stat.st_dev, stat.st_ino) == (private.st_dev, private.st_ino) {
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, "this is the agent's own --dir"));
        }
        Ok(Self { fd, private })
    }

    /// `name` must be one component.
    pub(crate) fn child(&self, name: &[u8]) -> io::Result<Self> {
        Self::open(self.fd.as_fd(), name, self.private)
    }

    /// Opens a child for writing, creating it if need be. It is the owner's alone until its real mode is set.
    pub(crate) fn create(&self, name: &[u8]) -> io::Result<Self> {
        match rustix::fs::mkdirat(self, name, Mode::RWXU) {
            Ok(()) => self.child(name),
            Err(rustix::io::Errno::EXIST) => {
                let child = self.child(name)?;
                let mode = Mode::from_raw_mode(rustix::fs::fstat(&child)?.st_mode);
                if !mode.contains(Mode::RWXU) {
                    // If this fails, so does each write below it, with its own report.
                    let _ = rustix::fs::fchmod(&child, mode | Mode::RWXU);
                }
                Ok(child)
            }
            Err(error) => Err(error.into()),
        }
    }

    pub(crate) fn stat(&self, name: &[u8]) -> io::Result<Stat> {
        Ok(rustix::fs::statat(self, name, AtFlags::SYMLINK_NOFOLLOW)?)
    }

    pub(crate) fn read_link(&self, name: &[u8]) -> io::Result<Vec<u8>> {
        Ok(rustix::fs::readlinkat(self, name, Vec::new())?.into_bytes())
    }

    /// Never blocks on a FIFO that has taken a file's place.
    pub(crate) fn open_file(&self, name: &[u8]) -> io::Result<File> {
        Ok(rustix::fs::openat(
            self,
            name,
            OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC,
            Mode::empty(),
        )?
        .into())
    }

    pub(crate) fn create_file(&self, name: &[u8]) -> io::Result<File> {
        Ok(rustix::fs::openat(
            self,
            name,
            OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC,
            Mode::RUSR | Mode::WUSR,
        )?
        .into())
    }

    pub(crate) fn remove_file(&self, name: &[u8]) {
        let _ = rustix::fs::unlinkat(self, name, AtFlags::empty());
    }

    pub(crate) fn sync(&self) -> io::Result<()> {
        Ok(rustix::fs::fsync(self)?)
    }
}

impl AsFd for Folder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
