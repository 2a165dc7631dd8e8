//! The source's side of a copy.

use std::{
    io::{self, BufReader, BufWriter, Read, Seek, Write},
    thread,
};

use rustix::fs::{FileType, Stat, fstat};
use spanlease_model::{RootedPath, inert};

use super::{
    Halt, Permit, list,
    wire::{self, Attributes, Record, Sink, Tap, nonsense},
};
use crate::{
    multipath::Channel,
    storage::{Folder, Storage, failure, file_type},
};

/// How often a file that changes while it is read is tried.
const TRIES: usize = 3;

pub(crate) fn send(storage: &Storage, path: &RootedPath, channel: &Channel, mut permit: Permit) -> Result<(), Halt> {
    let about_source = |error: io::Error| failure(format_args!("source {}", inert(path.to_string())), &error);
    let about_scratch = |error: io::Error| failure("the source agent's --dir", &error);
    let (base, only) = storage.source(path).map_err(about_source)?;
    let mode = if only.is_some() {
        0o777
    } else {
        Attributes::of(&fstat(&base).map_err(|error| about_source(error.into()))?).mode & 0o777
    };

    let mut answers = Tap::new(channel.reader(wire::WANTS)?);
    let wants = thread::Builder::new().name("wants".into()).spawn(move || {
        let mut bits = Vec::new();
        answers.read_to_end(&mut bits).map(|_| bits)
    })?;

    // The listing is kept on disk, so that the files sent are exactly those that were compared and booked.
    let mut spool = BufWriter::new(storage.scratch().map_err(about_scratch)?);
    let mut listing = Sink::new(channel.writer(wire::LISTING, false)?, 16 << 10);
    let mut spooled = Ok(());
    let mut emit = |record: Record| {
        let buffer = listing.buffer()?;
        let start = buffer.len();
        record.encode(buffer)?;
        if spooled.is_ok() {
            spooled = spool.write_all(&buffer[start..]);
        }
        Ok(())
    };
    emit(Record::Start { mode })?;
    match only {
        Some(name) => list::entry(&base, name.as_bytes(), 0, &mut emit)?,
        None => list::children(&base, 0, &mut emit)?.map_err(about_source)?,
    }
    let mut spool = spooled.and_then(|()| Ok(spool.into_inner()?)).map_err(about_scratch)?;
    spool.rewind().map_err(about_scratch)?;
    listing.finish()?;

    let wants = wants.join().map_err(|_| io::Error::other("a thread panicked"))??;
    permit.wait()?;
    let mut contents = Sink::new(channel.writer(wire::CONTENTS, false)?, 512 << 10);
    replay(&mut BufReader::new(spool), &wants, base, &mut contents)?;
    Ok(contents.finish()?)
}

/// Goes through the listing again, and sends the directories and all that is wanted.
fn replay(listing: &mut impl Read, wants: &[u8], base: Folder, out: &mut Sink) -> io::Result<()> {
    let mut wanted = wants.iter().flat_map(|byte| (0..8).map(move |bit| byte >> bit & 1 == 1));
    let mut folders: Vec<Result<Folder, String>> = vec![Ok(base)];
    while let Some(record) = wire::read_record(listing)? {
        let parent = folders
            .last()
            .ok_or_else(|| io::Error::other("the kept listing is damaged"))?
            .as_ref()
            .map_err(String::clone);
        match &record {
            Record::Enter { name, .. } => {
                folders.push(parent.and_then(|parent| parent.child(name).map_err(|error| error.to_string())));
                out.record(&record)?;
            }
            Record::Leave => {
                folders.pop();
                out.record(&record)?;
            }
            Record::File { .. } | Record::Link { .. }
                if !wanted.next().ok_or_else(|| nonsense("too few answers"))? => {}
            Record::Link { .. } => out.record(&record)?,
            Record::File { name, .. } => {
                let sent = match parent {
                    Ok(parent) => send_file(parent, name, out)?.map_err(|error| error.to_string()),
                    Err(reason) => Err(reason),
                };
                if let Err(reason) = sent {
                    out.record(&Record::Unreadable { name: name.clone(), reason })?;
                }
            }
            _ => {}
        }
    }
    Ok(())
}

/// The outer error is the stream's, and the inner one is this file's alone.
fn send_file(parent: &Folder, name: &[u8], out: &mut Sink) -> io::Result<io::Result<()>> {
    let version = |stat: &Stat| (stat.st_size, stat.st_mtime, stat.st_mtime_nsec, stat.st_ctime, stat.st_ctime_nsec);
    for _ in 0..TRIES {
        let (file, before) = match parent.open_file(name).and_then(|file| Ok((fstat(&file)?, file))) {
            Ok((stat, file)) if file_type(&stat) == FileType::RegularFile => (file, stat),
            Ok(_) => return Ok(Err(io::Error::other("it is no longer a regular file"))),
            Err(error) => return Ok(Err(error)),
        };
        let size = before.st_size as u64;
        out.record(&Record::File { name: name.into(), attributes: Attributes::of(&before), size })?;
        let mut hasher = blake3::Hasher::new();
        // Checked after every read, so that a large file is given up as soon as it changes.
        let unchanged = loop {
            let read = out.read_from(&file)?.map(|bytes| {
                hasher.update(bytes);
                !bytes.is_empty()
            });
            match read.and_then(|more| Ok((more, version(&fstat(&file)?) == version(&before)))) {
                Ok((true, true)) if hasher.count() < size => {}
                Ok((_, same)) => break Ok(same && hasher.count() == size),
                Err(error) => break Err(error),
            }
        };
        if let Ok(true) = unchanged {
            return out.record(&Record::Hash(hasher.finalize().into())).map(Ok);
        }
        out.record(&Record::Abandon)?;
        if let Err(error) = unchanged {
            return Ok(Err(error));
        }
    }
    Ok(Err(io::Error::other(format!("it changed each of the {TRIES} times that it was read"))))
}
