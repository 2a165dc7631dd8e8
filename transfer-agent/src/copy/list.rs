//! Walks the source tree, in memory that does not grow with it.

use std::io;

use rustix::fs::{Dir, FileType};

use super::wire::{Attributes, MAX_DEPTH, Record};
use crate::storage::{Folder, file_type, is_staging};

/// Lists a directory's entries. The outer error is `emit`'s, and the inner one means that the listing is incomplete.
pub(super) fn children(
    folder: &Folder,
    depth: usize,
    emit: &mut impl FnMut(Record) -> io::Result<()>,
) -> io::Result<io::Result<()>> {
    let entries = match Dir::read_from(folder) {
        Ok(entries) => entries,
        Err(error) => return Ok(Err(error.into())),
    };
    for found in entries {
        match found.as_ref().map(|found| found.file_name().to_bytes()) {
            Ok(b"." | b"..") => {}
            Ok(name) if is_staging(name) => {}
            Ok(name) => entry(folder, name, depth, emit)?,
            Err(&error) => return Ok(Err(error.into())),
        }
    }
    Ok(Ok(()))
}

pub(super) fn entry(
    parent: &Folder,
    name: &[u8],
    depth: usize,
    emit: &mut impl FnMut(Record) -> io::Result<()>,
) -> io::Result<()> {
    let unreadable = |error: io::Error| Record::Unreadable { name: name.into(), reason: error.to_string() };
    let stat = match parent.stat(name) {
        Ok(stat) => stat,
        Err(error) => return emit(unreadable(error)),
    };
    let attributes = Attributes::of(&stat);
    match file_type(&stat) {
        FileType::RegularFile => emit(Record::File { name: name.into(), attributes, size: stat.st_size as u64 }),
        FileType::Symlink => emit(parent.read_link(name).map_or_else(unreadable, |target| Record::Link {
            name: name.into(),
            attributes,
            target,
        })),
        FileType::Directory if depth == MAX_DEPTH => {
            emit(unreadable(io::Error::other(format!("nested more than {MAX_DEPTH} deep"))))
        }
        FileType::Directory => match parent.child(name) {
            Ok(folder) => {
                emit(Record::Enter { name: name.into(), attributes })?;
                let listed = children(&folder, depth + 1, emit)?;
                emit(Record::Leave)?;
                listed.or_else(|error| emit(unreadable(error)))
            }
            Err(error) => emit(unreadable(error)),
        },
        _ => emit(Record::Special { name: name.into() }),
    }
}
