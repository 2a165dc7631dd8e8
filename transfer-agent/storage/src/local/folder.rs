//! An open directory. Everything is reached from one, by one name at a time, and no link is ever followed.

use std::{
    fs::File,
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    thread,
    time::{Duration, Instant},
};

use rustix::{
    fs::{AtFlags, Dir, FileType, Mode, OFlags, Stat, Statx, StatxAttributes, StatxFlags},
    io::Errno,
};

const READ_DIR: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);
/// The kernel gives the holder of a lease 45 s by default, and a file server may take longer.
const LEASE_BREAKS_WITHIN: Duration = Duration::from_secs(120);

pub struct Folder {
    fd: OwnedFd,
    device: u64,
    /// The agent's own directory holds its key, and is out of bounds even if it lies within the root.
    private: Stat,
}

#[inline]
pub fn file_type(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

/// Asks the server of a network file system, whose cached answer may be a minute old. An empty name is `at` itself.
pub(super) fn fresh_stat(at: impl AsFd, name: &[u8]) -> io::Result<Statx> {
    let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH | AtFlags::STATX_FORCE_SYNC;
    Ok(rustix::fs::statx(at, name, flags, StatxFlags::BASIC_STATS)?)
}

pub(super) fn device(stat: &Statx) -> u64 {
    rustix::fs::makedev(stat.stx_dev_major, stat.stx_dev_minor)
}

impl Folder {
    pub(super) fn open(parent: BorrowedFd<'_>, name: &[u8], private: Stat) -> io::Result<Self> {
        let fd = rustix::fs::openat(parent, name, READ_DIR, Mode::empty())?;
        let stat = rustix::fs::fstat(&fd)?;
        if (stat.st_dev, stat.st_ino) == (private.st_dev, private.st_ino) {
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, "this is the agent's own --dir"));
        }
        Ok(Self { fd, device: stat.st_dev, private })
    }

    /// `name` must be one component.
    pub fn child(&self, name: &[u8]) -> io::Result<Self> {
        Self::open(self.fd.as_fd(), name, self.private)
    }

    /// Opens a child, and says whether it had to be created.
    pub(super) fn create(&self, name: &[u8], mode: u32) -> io::Result<(Self, bool)> {
        match self.child(name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            opened => return Ok((opened?, false)),
        }
        match rustix::fs::mkdirat(self, name, Mode::from_raw_mode(mode as _)) {
            Ok(()) | Err(Errno::EXIST) => Ok((self.child(name)?, true)),
            Err(error) => Err(error.into()),
        }
    }

    /// Lets the owner write here, until the real mode is set again. If that fails, so does each write, with its cause.
    pub(super) fn make_writable(&self) {
        let mode = rustix::fs::fstat(self).map_or(Mode::RWXU, |stat| Mode::from_raw_mode(stat.st_mode));
        if !mode.contains(Mode::RWXU) {
            let _ = rustix::fs::fchmod(self, mode | Mode::RWXU);
        }
    }

    /// In no order, and without `.` and `..`.
    pub(super) fn names(&self) -> io::Result<impl Iterator<Item = io::Result<Vec<u8>>> + use<>> {
        let names = Dir::read_from(self)?.map(|found| Ok(found?.file_name().to_bytes().to_vec()));
        Ok(names.filter(|name| !matches!(name.as_deref(), Ok(b"." | b".."))))
    }

    /// The device and inode.
    #[allow(clippy::unnecessary_cast)]
    pub(super) fn identity(&self) -> io::Result<(u64, u64)> {
        let stat = rustix::fs::fstat(self)?;
        Ok((stat.st_dev as u64, stat.st_ino as u64))
    }

    /// Whether this child is a mount point or a subvolume. Before Linux 5.8, a bind mount is not noticed.
    pub(super) fn is_volume(&self, child: &Statx) -> bool {
        let is_directory = FileType::from_raw_mode(child.stx_mode.into()).is_dir();
        // An overlay gives its files the devices of its layers.
        child.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) || (is_directory && device(child) != self.device)
    }

    pub(super) fn device(&self) -> u64 {
        self.device
    }

    pub(super) fn free_bytes(&self) -> io::Result<u64> {
        let volume = rustix::fs::fstatvfs(self)?;
        // Some network file systems report no sizes at all.
        Ok(if volume.f_blocks == 0 { u64::MAX } else { volume.f_bavail.saturating_mul(volume.f_frsize) })
    }

    pub(super) fn block_size(&self) -> u64 {
        // A larger figure is the size of a request or the largest record, and a small file takes far less.
        rustix::fs::fstatvfs(self)
            .ok()
            .map(|it| it.f_frsize)
            .filter(|size| (1..=64 << 10).contains(size))
            .unwrap_or(4096)
    }

    /// Removes a child directory and all that is in it, whatever its modes. It stops at another file system.
    pub(super) fn remove_all(&self, name: &[u8]) -> io::Result<()> {
        if self.is_volume(&fresh_stat(self, name)?) {
            return Err(io::Error::other("another file system is mounted in it"));
        }
        let child = self.child(name)?;
        child.make_writable();
        for name in child.names()? {
            let name = name?;
            match rustix::fs::unlinkat(&child, &name, AtFlags::empty()) {
                Ok(()) | Err(Errno::NOENT) => {}
                Err(Errno::ISDIR | Errno::PERM) => child.remove_all(&name)?,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(rustix::fs::unlinkat(self, name, AtFlags::REMOVEDIR)?)
    }

    pub fn stat(&self, name: &[u8]) -> io::Result<Stat> {
        Ok(rustix::fs::statat(self, name, AtFlags::SYMLINK_NOFOLLOW)?)
    }

    pub fn read_link(&self, name: &[u8]) -> io::Result<Vec<u8>> {
        Ok(rustix::fs::readlinkat(self, name, Vec::new())?.into_bytes())
    }

    /// Never blocks on a FIFO that has taken a file's place. It waits for a lease, which the first try starts to break.
    pub fn open_file(&self, name: &[u8]) -> io::Result<File> {
        let (flags, since) = (OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC, Instant::now());
        loop {
            match rustix::fs::openat(self, name, flags, Mode::empty()) {
                Err(Errno::WOULDBLOCK) if since.elapsed() < LEASE_BREAKS_WITHIN => {
                    thread::sleep((since.elapsed() / 8).clamp(Duration::from_millis(1), Duration::from_secs(1)));
                }
                Err(Errno::WOULDBLOCK) => return Err(io::Error::other("another program keeps its lease on it")),
                opened => return Ok(opened?.into()),
            }
        }
    }

    pub(super) fn create_file(&self, name: &[u8]) -> io::Result<File> {
        Ok(rustix::fs::openat(
            self,
            name,
            OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC,
            Mode::RUSR | Mode::WUSR,
        )?
        .into())
    }

    pub(super) fn remove_file(&self, name: &[u8]) {
        let _ = rustix::fs::unlinkat(self, name, AtFlags::empty());
    }

    pub(super) fn sync(&self) -> io::Result<()> {
        Ok(rustix::fs::fsync(self)?)
    }
}

impl AsFd for Folder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
