//! Compares the source's listing with what the destination holds. It writes nothing.

use std::io::{self, Read};

use rustix::fs::{FileType, Stat};

use super::{
    Progress,
    progress::join,
    wire::{self, Attributes, MAX_DEPTH, Record, Sink, nonsense},
};
use crate::storage::{Folder, file_type};

/// What the destination has where the source has a directory.
enum Counterpart {
    Present(Folder),
    Missing,
    /// Something is in the way, so everything below fails for this reason.
    Blocked(String),
}

pub(super) struct Comparison {
    /// For the destination directory, if it has to be created.
    pub(super) mode: u32,
    /// The free space that the copy needs at its fullest.
    pub(super) space: u64,
}

/// What is there under `name`, if it is of the wanted type. Anything else is a conflict, and is kept.
fn existing(parent: &Counterpart, name: &[u8], wanted: FileType) -> Result<Option<Stat>, String> {
    let describe = |kind| match kind {
        FileType::Directory => "a directory",
        FileType::RegularFile => "a file",
        FileType::Symlink => "a symbolic link",
        _ => "a special file",
    };
    match parent {
        Counterpart::Missing => Ok(None),
        Counterpart::Blocked(reason) => Err(reason.clone()),
        Counterpart::Present(folder) => match folder.stat(name) {
            Ok(stat) if file_type(&stat) == wanted => Ok(Some(stat)),
            Ok(stat) => Err(format!(
                "the destination has {} where the source has {}",
                describe(file_type(&stat)),
                describe(wanted)
            )),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error.to_string()),
        },
    }
}

pub(super) fn compare(
    listing: &mut impl Read,
    base: Option<Folder>,
    mut wants: Sink,
    progress: &Progress,
) -> io::Result<Comparison> {
    let Some(Record::Start { mode }) = wire::read_record(listing)? else {
        return Err(nonsense("a listing with no start"));
    };
    let mut stack = vec![(base.map_or(Counterpart::Missing, Counterpart::Present), Vec::new())];
    let (mut bits, mut answered) = (0u8, 0u64);
    let (mut growth, mut largest_replaced) = (0u64, 0u64);
    while let Some(record) = wire::read_record(listing)? {
        let (parent, path) = stack.last().ok_or_else(|| nonsense("an unbalanced listing"))?;
        let (name, size, unchanged) = match record {
            Record::Enter { name, .. } if stack.len() <= MAX_DEPTH => {
                let counterpart = match (existing(parent, &name, FileType::Directory), parent) {
                    (Ok(Some(_)), Counterpart::Present(folder)) => folder
                        .child(&name)
                        .map_or_else(|error| Counterpart::Blocked(error.to_string()), Counterpart::Present),
                    (Ok(_), _) => Counterpart::Missing,
                    (Err(reason), _) => Counterpart::Blocked(reason),
                };
                stack.push((counterpart, join(path, &name)));
                continue;
            }
            Record::Leave => {
                stack.pop();
                continue;
            }
            Record::Special { name } => {
                progress.count(|tally| tally.files.found += 1);
                progress.skipped(&join(path, &name));
                continue;
            }
            Record::Unreadable { name, reason } => {
                progress.count(|tally| tally.files.found += 1);
                progress.failed(&join(path, &name), format!("at the source: {reason}"));
                continue;
            }
            Record::File { name, attributes, size } => {
                let unchanged = existing(parent, &name, FileType::RegularFile).map(|stat| {
                    let old = stat.map_or(0, |stat| stat.st_size as u64);
                    let same =
                        stat.is_some_and(|stat| old == size && Attributes::of(&stat).modified == attributes.modified);
                    if !same {
                        // The old version stays until the new one is whole.
                        (growth, largest_replaced) =
                            (growth.saturating_add(size.saturating_sub(old)), largest_replaced.max(old.min(size)));
                    }
                    same
                });
                (name, size, unchanged)
            }
            Record::Link { name, target, .. } => {
                let same = |_| matches!(parent, Counterpart::Present(folder) if folder.read_link(&name).is_ok_and(|old| old == target));
                let unchanged = existing(parent, &name, FileType::Symlink).map(|stat| stat.is_some_and(same));
                (name, 0, unchanged)
            }
            _ => return Err(nonsense("a record that does not belong in a listing")),
        };
        progress.count(|tally| {
            tally.files.found += 1;
            tally.files.unchanged += u64::from(unchanged == Ok(true));
            if unchanged == Ok(false) {
                tally.needed_files += 1;
                tally.needed_bytes = tally.needed_bytes.saturating_add(size);
            }
        });
        bits |= u8::from(unchanged == Ok(false)) << (answered % 8);
        answered += 1;
        if answered % 8 == 0 {
            wants.buffer()?.push(std::mem::take(&mut bits));
        }
        if let Err(reason) = unchanged {
            progress.failed(&join(path, &name), reason);
        }
    }
    wants.buffer()?.push(bits);
    wants.finish()?;
    Ok(Comparison { mode, space: growth.saturating_add(largest_replaced) })
}
