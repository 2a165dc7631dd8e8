//! Reads one version of a file, around its holes.

use std::{fs::File, io, os::unix::fs::FileExt};

use rustix::{
    fs::{FileType, SeekFrom, Stat, fstat, seek},
    io::Errno,
};

use super::Folder;
use crate::storage::{Attributes, Facts, Piece, Reading};

const READ: u64 = 512 << 10;

struct LocalReading {
    file: File,
    facts: Facts,
    /// There is no hole before this offset.
    data_end: u64,
}

#[allow(clippy::unnecessary_cast)]
fn facts(stat: &Stat) -> Facts {
    let version = (stat.st_ino as u64, (stat.st_ctime as i64, stat.st_ctime_nsec as u32));
    Facts { attributes: Attributes::of(stat), size: stat.st_size as u64, version }
}

fn may_be_sparse(stat: &Stat) -> bool {
    (stat.st_blocks as u64).saturating_mul(512) < stat.st_size as u64
}

/// Where the next data begins and ends. Storage that cannot say has no holes.
fn next_data(file: &File, from: u64, size: u64) -> (u64, u64) {
    match seek(file, SeekFrom::Data(from)) {
        Ok(start) => (start.clamp(from, size), seek(file, SeekFrom::Hole(start)).unwrap_or(size).max(from + 1)),
        Err(Errno::NXIO) => (size, size),
        Err(_) => (from, size),
    }
}

/// How many of a file's bytes are holes.
pub(super) fn holes(folder: &Folder, name: &[u8], stat: &Stat) -> u64 {
    let Some(file) = may_be_sparse(stat).then(|| folder.open_file(name).ok()).flatten() else { return 0 };
    let (size, mut at, mut holes) = (stat.st_size as u64, 0, 0);
    while at < size {
        let (start, end) = next_data(&file, at, size);
        (holes, at) = (holes + start - at, end.max(start));
    }
    holes
}

pub(super) fn open(folder: &Folder, name: &[u8]) -> io::Result<Box<dyn Reading>> {
    let file = folder.open_file(name)?;
    let stat = fstat(&file)?;
    if FileType::from_raw_mode(stat.st_mode) != FileType::RegularFile {
        return Err(io::Error::other("it is not a regular file"));
    }
    let facts = facts(&stat);
    Ok(Box::new(LocalReading { file, facts, data_end: if may_be_sparse(&stat) { 0 } else { facts.size } }))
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

    /// Checked after every read, so that no byte of another version is ever handed on.
    fn read(&mut self, offset: u64, most: u64) -> io::Result<Piece> {
        let piece = self.piece(offset, most)?;
        Ok(if facts(&fstat(&self.file)?) == self.facts { piece } else { Piece::Changed })
    }
}
