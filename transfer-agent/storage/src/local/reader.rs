//! Reads one version of a file, around its holes.

use std::{
    fs::File,
    io,
    ops::Range,
    os::fd::{AsFd, AsRawFd},
    sync::Arc,
};

use nix::libc;
use rustix::{
    fs::{AtFlags, FileType, SeekFrom, Statx, StatxFlags, seek},
    io::{Errno, pread, retry_on_intr},
};
use spanlease_buffers::Buffer;

use super::folder::{Folder, fresh_stat};
use crate::{
    entry::{Attributes, FileVersion},
    traits::{BLOCK, Extent, FileReader, WRITEBACK_WITHIN_S},
};

const READ: u64 = 512 << 10;
pub(super) const TMPFS: u32 = 0x0102_1994;
/// tmpfs, ramfs and hugetlbfs, whose pages are never written back.
const IN_MEMORY: [u32; 3] = [TMPFS, 0x8584_58f6, 0x9584_58f6];

#[derive(Clone)]
struct LocalReader {
    file: Arc<File>,
    version: FileVersion,
    /// There is no hole within this.
    data: Range<u64>,
    /// A write through a memory map might leave its times as they are.
    may_hide_writes: bool,
    had_writers: bool,
    /// A range counts as several.
    reads: u64,
}

fn version(stat: &Statx) -> FileVersion {
    let change_id = (stat.stx_ino, (stat.stx_ctime.tv_sec, stat.stx_ctime.tv_nsec));
    FileVersion { attributes: Attributes::of(stat), size: stat.stx_size, change_id }
}

pub(super) fn file_system_type(at: impl AsFd) -> u32 {
    rustix::fs::fstatfs(at).map_or(0, |volume| volume.f_type as u32)
}

/// A read lease is granted only while nobody has the file open for writing, or mapped so. It is also refused to all
/// but the owner, and by most network file systems.
#[allow(unsafe_code)]
fn may_have_writers(file: &File) -> bool {
    // SAFETY: this command takes an integer, and the descriptor is open.
    let lease = |kind: libc::c_int| unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, kind) } == 0;
    !(lease(libc::F_RDLCK) && lease(libc::F_UNLCK))
}

/// Where the next data begins and ends. Storage that cannot say has no holes.
fn next_data(file: &File, from: u64, size: u64) -> (u64, u64) {
    match seek(file, SeekFrom::Data(from)) {
        Ok(start) => (start.clamp(from, size), seek(file, SeekFrom::Hole(start)).unwrap_or(size).max(from + 1)),
        Err(Errno::NXIO) => (size, size),
        Err(_) => (from, size),
    }
}

pub(super) fn open(folder: &Folder, name: &[u8]) -> io::Result<Box<dyn FileReader>> {
    let file = folder.open_file(name)?;
    let stat = fresh_stat(&file, b"")?;
    if !FileType::from_raw_mode(stat.stx_mode.into()).is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let version = version(&stat);
    let data = 0..if stat.stx_blocks.saturating_mul(512) < version.size { 0 } else { version.size };
    let is_recent = stat.stx_ctime.tv_sec > chrono::Utc::now().timestamp() - WRITEBACK_WITHIN_S;
    let may_hide_writes = version.size > 0 && (is_recent || IN_MEMORY.contains(&file_system_type(&file)));
    let had_writers = may_hide_writes && may_have_writers(&file);
    Ok(Box::new(LocalReader { file: file.into(), version, data, may_hide_writes, had_writers, reads: 0 }))
}

impl LocalReader {
    fn read_extent(&mut self, offset: u64, most: u64) -> io::Result<Extent> {
        if !self.data.contains(&offset) {
            let (start, end) = next_data(&self.file, offset, self.version.size);
            if start > offset {
                return Ok(Extent::Hole(most.min(start - offset)));
            }
            self.data = offset..end;
        }
        let mut buffer = Buffer::new(most.min(READ).min(self.data.end - offset) as usize);
        let read = retry_on_intr(|| pread(&self.file, buffer.unfilled(), offset))?;
        buffer.advance(read);
        Ok(if read == 0 { Extent::Changed } else { Extent::Data(buffer.freeze()) })
    }
}

impl FileReader for LocalReader {
    fn version(&self) -> FileVersion {
        self.version
    }

    /// Checked after every read. At the end of a block, before which nothing is kept, a file server is asked too.
    fn read(&mut self, offset: u64, most: u64) -> io::Result<Extent> {
        let piece = self.read_extent(offset, most)?;
        self.reads += 1;
        let end = match &piece {
            Extent::Data(bytes) => offset + bytes.len() as u64,
            Extent::Hole(len) => offset + len,
            Extent::Changed => return Ok(piece),
        };
        let now = match end == self.version.size || end.is_multiple_of(BLOCK) {
            true => fresh_stat(&self.file, b"")?,
            false => rustix::fs::statx(&self.file, "", AtFlags::EMPTY_PATH, StatxFlags::BASIC_STATS)?,
        };
        Ok(if version(&now) == self.version { piece } else { Extent::Changed })
    }

    fn range(&mut self, _: Range<u64>) -> Box<dyn FileReader> {
        self.reads += 2;
        Box::new(self.clone())
    }

    fn may_have_missed_writes(&self) -> bool {
        self.had_writers || (self.may_hide_writes && self.reads > 1 && may_have_writers(&self.file))
    }
}
