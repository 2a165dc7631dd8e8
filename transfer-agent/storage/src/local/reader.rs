//! Reads one version of a file, around its holes.

use std::{
    fs::File,
    io,
    os::{
        fd::{AsFd, AsRawFd},
        unix::fs::FileExt,
    },
};

use nix::libc;
use rustix::{
    fs::{AtFlags, FileType, SeekFrom, Statx, StatxFlags, seek},
    io::Errno,
};

use super::folder::{Folder, fresh_stat};
use crate::{
    entry::{Attributes, Facts},
    traits::{BLOCK, Piece, Reading, WRITEBACK_WITHIN_S},
};

const READ: u64 = 512 << 10;
pub(super) const TMPFS: u32 = 0x0102_1994;
/// tmpfs, ramfs and hugetlbfs, whose pages are never written back.
const IN_MEMORY: [u32; 3] = [TMPFS, 0x8584_58f6, 0x9584_58f6];

struct LocalReading {
    file: File,
    facts: Facts,
    /// There is no hole before this offset.
    data_end: u64,
    /// A write through a memory map might leave its times as they are.
    may_hide_writes: bool,
    had_writers: bool,
}

fn facts(stat: &Statx) -> Facts {
    let version = (stat.stx_ino, (stat.stx_ctime.tv_sec, stat.stx_ctime.tv_nsec));
    Facts { attributes: Attributes::of(stat), size: stat.stx_size, version }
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

pub(super) fn open(folder: &Folder, name: &[u8]) -> io::Result<Box<dyn Reading>> {
    let file = folder.open_file(name)?;
    let stat = fresh_stat(&file, b"")?;
    if !FileType::from_raw_mode(stat.stx_mode.into()).is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let facts = facts(&stat);
    let data_end = if stat.stx_blocks.saturating_mul(512) < facts.size { 0 } else { facts.size };
    let is_recent = stat.stx_ctime.tv_sec > chrono::Utc::now().timestamp() - WRITEBACK_WITHIN_S;
    let may_hide_writes = facts.size > 0 && (is_recent || IN_MEMORY.contains(&file_system_type(&file)));
    let had_writers = may_hide_writes && may_have_writers(&file);
    Ok(Box::new(LocalReading { file, facts, data_end, may_hide_writes, had_writers }))
}

impl LocalReading {
    fn piece(&mut self, offset: u64, most: u64) -> io::Result<Piece> {
        if offset >= self.data_end {
            let (start, end) = next_data(&self.file, offset, self.facts.size);
            if start > offset {
                return Ok(Piece::Hole(most.min(start - offset)));
            }
            self.data_end = end;
        }
        let mut bytes = vec![0; most.min(READ).min(self.data_end - offset) as usize];
        match self.file.read_exact_at(&mut bytes, offset) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(Piece::Changed),
            read => read.map(|()| Piece::Data(bytes.into())),
        }
    }
}

impl Reading for LocalReading {
    fn facts(&self) -> Facts {
        self.facts
    }

    /// Checked after every read. At the end of a block, before which nothing is kept, a file server is asked too.
    fn read(&mut self, offset: u64, most: u64) -> io::Result<Piece> {
        let piece = self.piece(offset, most)?;
        let end = match &piece {
            Piece::Data(bytes) => offset + bytes.len() as u64,
            Piece::Hole(len) => offset + len,
            Piece::Changed => return Ok(piece),
        };
        let now = match end == self.facts.size || end.is_multiple_of(BLOCK) {
            true => fresh_stat(&self.file, b"")?,
            false => rustix::fs::statx(&self.file, "", AtFlags::EMPTY_PATH, StatxFlags::BASIC_STATS)?,
        };
        Ok(if facts(&now) == self.facts { piece } else { Piece::Changed })
    }

    fn is_doubtful(&self) -> bool {
        self.had_writers || (self.may_hide_writes && self.facts.size > READ && may_have_writers(&self.file))
    }
}
