//! The destination's side of a copy, up to the point where a file is staged and verified.

use std::{
    fs::File,
    io::{self, Write},
    sync::{Arc, mpsc},
    thread,
};

use spanlease_model::{
    RootedPath,
    control::Stage,
    inert,
    problem::{Code, Failure},
    units::format_size,
};

use super::{
    Halt, Permit, Progress,
    commit::{self, Change, Staged},
    compare::compare,
    progress::join,
    wire::{self, Attributes, Frame, MAX_DEPTH, Record, Sink, Tap, nonsense},
};
use crate::{
    multipath::Channel,
    storage::{Folder, Storage, failure},
};

/// Writing to the device starts each time this much has gathered, so that the final sync is short.
const WRITE_BACK: u64 = 8 << 20;

pub(crate) fn receive(
    storage: &Storage,
    path: &RootedPath,
    label: &str,
    channel: &Channel,
    mut permit: Permit,
    progress: &Progress,
) -> Result<(), Halt> {
    let place = format!("destination {}", inert(path.to_string()));
    let about = |error: io::Error| failure(&place, &error);
    let (existing, free) = storage.destination(path).map_err(about)?;
    let (mut listing, mut contents) =
        (Tap::new(channel.reader(wire::LISTING)?), Tap::new(channel.reader(wire::CONTENTS)?));
    let needs = compare(&mut listing, existing, Sink::new(channel.writer(wire::WANTS, true)?, 1 << 10), progress)?;
    if needs.space > free {
        let [needed, free, missing] = [needs.space, free, needs.space - free].map(format_size);
        return Err(Failure::new(
            Code::NoSpace,
            format!("{place} needs {needed} and has {free} free; {missing} is missing"),
        )
        .into());
    }
    progress.reach(Stage::Scanned);

    permit.wait()?;
    let base = Arc::new(storage.create_destination(path, needs.mode & 0o777).map_err(about)?);
    let staging = (progress.snapshot().1.needed_files > 0)
        .then(|| storage.stage(path, &base, label))
        .transpose()
        .map_err(about)?;
    let area = staging.as_ref().map(|staging| &staging.folder);
    thread::scope(|scope| {
        let (changes, queue) = mpsc::sync_channel(commit::BATCH);
        let permit = &permit;
        thread::Builder::new()
            .name("commit".into())
            .spawn_scoped(scope, move || commit::run(&queue, area, permit, progress))?;
        Writer { contents: &mut contents, area, changes, progress, place: &place, staged: 0 }.run(base.clone())
    })?;
    drop(staging);
    base.sync().map_err(about)?;

    let files = progress.snapshot().1.files;
    if files.found != files.copied + files.unchanged + files.skipped + files.failed {
        return Err(io::Error::other("not every listed file was accounted for").into());
    }
    progress.reach(Stage::Finished);
    Ok(())
}

/// A directory that is being filled.
struct Level {
    folder: Result<Arc<Folder>, String>,
    path: Vec<u8>,
    attributes: Option<Attributes>,
}

struct Writer<'a> {
    contents: &'a mut Tap,
    area: Option<&'a Folder>,
    changes: mpsc::SyncSender<Change>,
    progress: &'a Progress,
    place: &'a str,
    /// How many names in the staging directory have been used.
    staged: u64,
}

impl<'a> Writer<'a> {
    fn run(mut self, base: Arc<Folder>) -> Result<(), Halt> {
        let mut levels = vec![Level { folder: Ok(base), path: Vec::new(), attributes: None }];
        while let Some(record) = wire::read_record(self.contents)? {
            let level = levels.last().ok_or_else(|| nonsense("unbalanced directories"))?;
            match record {
                Record::Enter { name, attributes } if levels.len() <= MAX_DEPTH => {
                    let folder = level.folder.clone().and_then(|parent| match parent.create(&name) {
                        Ok(folder) => Ok(Arc::new(folder)),
                        Err(error) if error.kind() == io::ErrorKind::NotADirectory => {
                            Err("the destination has something else there".into())
                        }
                        Err(error) => Err(error.to_string()),
                    });
                    levels.push(Level { folder, path: join(&level.path, &name), attributes: Some(attributes) });
                }
                Record::Leave => match levels.pop() {
                    Some(Level { folder: Ok(folder), path, attributes: Some(attributes) }) => {
                        self.queue(Change::Close { folder, path, attributes })?
                    }
                    Some(Level { folder: Err(reason), path, .. }) => self.progress.directory_failed(&path, reason),
                    _ => return Err(nonsense("unbalanced directories").into()),
                },
                Record::Unreadable { name, reason } => {
                    self.progress.failed(&join(&level.path, &name), format!("at the source: {reason}"))
                }
                Record::File { name, attributes, size } => {
                    let (area, temporary) = self.next_name()?;
                    let written = self.write_file(area.create_file(&temporary), size)?;
                    let Some(written) = written else {
                        area.remove_file(&temporary);
                        continue;
                    };
                    self.place(level, name, temporary, attributes, written.map(|file| Some((file, size))))?;
                }
                Record::Link { name, attributes, target } => {
                    let (area, temporary) = self.next_name()?;
                    let made = rustix::fs::symlinkat(target, area, &temporary).map(|()| None).map_err(Into::into);
                    self.place(level, name, temporary, attributes, made)?;
                }
                _ => return Err(nonsense("a record that does not belong among the contents").into()),
            }
        }
        Ok(())
    }

    fn queue(&self, change: Change) -> io::Result<()> {
        self.changes.send(change).map_err(|_| io::Error::other("the grant was withdrawn"))
    }

    fn place(
        &self,
        level: &Level,
        name: Vec<u8>,
        temporary: Vec<u8>,
        attributes: Attributes,
        staged: io::Result<Option<(File, u64)>>,
    ) -> Result<(), Halt> {
        let path = join(&level.path, &name);
        match (staged.map_err(|error| error.to_string()), level.folder.clone()) {
            (Ok(file), Ok(parent)) => {
                self.queue(Change::Place(Staged { file, temporary, parent, name, path, attributes }))?
            }
            (Err(reason), _) | (_, Err(reason)) => {
                self.area.inspect(|area| area.remove_file(&temporary));
                self.progress.failed(&path, reason);
            }
        }
        Ok(())
    }

    /// Takes one file's bytes off the stream, even if they cannot be stored. `None` if the source abandons it.
    fn write_file(&mut self, mut file: io::Result<File>, size: u64) -> Result<Option<io::Result<File>>, Halt> {
        let mut hasher = blake3::Hasher::new();
        let mut written_back = 0;
        loop {
            match wire::read_frame(self.contents)? {
                Some(Frame::Raw(mut left)) => {
                    while left > 0 {
                        let bytes = self.contents.take_bytes(left)?;
                        if bytes.is_empty() {
                            return Err(nonsense("a file that ends early").into());
                        }
                        left -= bytes.len();
                        hasher.update(&bytes);
                        file = file.and_then(|mut file| file.write_all(&bytes).map(|()| file));
                        self.progress.count(|tally| tally.received_bytes += bytes.len() as u64);
                    }
                }
                Some(Frame::Record(Record::Hash(hash))) if hasher.count() == size && hasher.finalize() == hash => {
                    return Ok(Some(file));
                }
                Some(Frame::Record(Record::Hash(_))) => {
                    return Ok(Some(Err(io::Error::other("its BLAKE3 hash differs from the source's"))));
                }
                Some(Frame::Record(Record::Abandon)) => {
                    self.progress.count(|tally| tally.received_bytes -= hasher.count());
                    return Ok(None);
                }
                _ => return Err(nonsense("a file that ends early").into()),
            }
            match &file {
                Ok(file) if hasher.count() >= written_back + WRITE_BACK => {
                    start_write_back(file, written_back.saturating_sub(8 * WRITE_BACK), hasher.count());
                    written_back = hasher.count();
                }
                // Every later file would fail too, after crossing the WAN for nothing.
                Err(error) if failure("", error).code == Code::NoSpace => return Err(failure(self.place, error).into()),
                _ => {}
            }
        }
    }

    fn next_name(&mut self) -> io::Result<(&'a Folder, Vec<u8>)> {
        self.staged += 1;
        Ok((self.area.ok_or_else(|| nonsense("a file that was not asked for"))?, self.staged.to_string().into_bytes()))
    }
}

/// Starts writing dirty pages in the range, and drops the clean ones from the cache.
#[cfg(target_os = "linux")]
fn start_write_back(file: &File, from: u64, to: u64) {
    let _ = rustix::fs::fadvise(file, from, std::num::NonZeroU64::new(to - from), rustix::fs::Advice::DontNeed);
}

#[cfg(not(target_os = "linux"))]
fn start_write_back(_: &File, _: u64, _: u64) {}
