//! The source's side of a copy.

use std::{io, thread};

use spanlease_model::{inert, options::Compare};

use super::{
    Attempt, Halt, Obstacle,
    digest::{Digest, Hash},
    division::Division,
    listing::{Closing, Item, ListingWriter, Opening, Standing},
    wants::{Wanted, wanted},
    wire::{self, Content, Sink, Tap, Want},
};
use crate::{
    pool::Pool,
    spool::{Lookahead, Spool, Spooled},
    storage::{BLOCK, Entry, Kind, Piece, Reading, Tree, TreePath, failure},
};

/// How often a file that changes while it is read is tried.
const TRIES: usize = 3;
/// How many files, or how many bytes of them, are read or hashed together.
const BATCH: usize = 64;
const READ_TOGETHER: u64 = 12 << 20;
pub(super) const HASHED_TOGETHER: u64 = 256 << 20;

fn kept_changing() -> io::Error {
    io::Error::other(format!("it changed each of the {TRIES} times that it was read"))
}

impl Attempt {
    pub(super) fn send(&self) -> Result<(), Halt> {
        let had_files = self.terms.found_before > Some(0);
        let (tree, only) = self.agent.storage.tree(&self.from).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound if had_files => Halt::Blocked(Obstacle::SourceEmptied),
            _ => self.about_source(&error),
        })?;
        // The destination answers while the listing is still under way, and must never have to wait for that.
        let (mut answers, mut wants) =
            (Tap::new(self.channel.reader(wire::WANTS)?), Spool::new(&self.agent.storage.scratch)?);
        let wants = thread::Builder::new().name("wants".into()).spawn(move || {
            while let Some(want) = answers.record::<Want>()? {
                wants.push(&want)?;
            }
            wants.finish()
        })?;
        let listed = self.list(&*tree, only.as_ref(), had_files)?;
        let wants = wants.join().map_err(|_| io::Error::other("a thread panicked"))??;

        self.wait_for(|leave| leave.admitted)?;
        let mut out = Sink::new(self.channel.writer(wire::CONTENTS, false)?, 256 << 10);
        let (mut files, mut pool) = (Lookahead::new(wanted(&listed, &wants)), Pool::default());
        // Small files are read several at a time, since each may mean a wait.
        let small = if tree.is_file_system() { 256 << 10 } else { BLOCK / 2 };
        while files.peek()?.is_some() {
            let batch = files.batch(BATCH, READ_TOGETHER, |file| file.size)?;
            let gathered = pool.map(&batch, |file| {
                let mut gathered = Sink::default();
                (file.size <= small && matches!(try_file(&*tree, file, small, &mut gathered), Ok(Ok(true))))
                    .then_some(gathered)
            });
            for (file, gathered) in batch.iter().zip(gathered) {
                match gathered {
                    Some(gathered) => out.append(gathered)?,
                    None => self.send_file(&*tree, file, &mut out)?,
                }
            }
            out.flush()?;
        }
        Ok(out.finish()?)
    }

    fn about_source(&self, error: &io::Error) -> Halt {
        match self.agent.storage.absence() {
            Some(_) => Halt::Blocked(Obstacle::StorageLost),
            None => failure(format_args!("source {}", inert(self.from.to_string())), error).into(),
        }
    }

    /// Sends the listing, and keeps each item's path and size, so that what is sent is what was compared and booked.
    fn list(
        &self,
        tree: &dyn Tree,
        only: Option<&TreePath>,
        had_files: bool,
    ) -> Result<Spooled<(TreePath, u64)>, Halt> {
        let opening = Opening { mode: tree.mode().filter(|_| only.is_none()) };
        let mut listing = ListingWriter::new(Sink::new(self.channel.writer(wire::LISTING, false)?, 16 << 10), opening)?;
        let (mut kept, mut pool) = (Spool::new(&self.agent.storage.scratch)?, Pool::default());
        let hashes = self.terms.verify || self.terms.options.compare == Compare::Checksum;
        let mut pass_on = |batch: Vec<Item>| {
            let unhashed =
                |item: &Item| matches!((&item.standing, &item.entry.kind), (Standing::Own(_), Kind::File { .. }));
            let hashed = pool.map(&batch, |item| (hashes && unhashed(item)).then(|| self.hash(tree, &item.entry.path)));
            for (mut item, hashed) in batch.into_iter().zip(hashed) {
                match hashed {
                    Some(Ok(hash)) => item.standing = Standing::Own(Some(hash.into())),
                    Some(Err(error)) => item.entry = Entry::unreadable(item.entry.path, error),
                    None => {}
                }
                if matches!(item.entry.kind, Kind::Unreadable(_)) && tree.is_lost() {
                    return Err(Halt::Blocked(Obstacle::StorageLost).into());
                }
                kept.push(&(item.entry.path.clone(), item.entry.size()))?;
                listing.push(item)?;
            }
            if hashes { listing.flush().and(self.go_on()) } else { self.go_on() }
        };

        let (mut division, cutoff) = (Division::new(self.terms.other_pairs), self.cutoff());
        let (mut batch, mut weight, mut files) = (Vec::new(), 0u64, 0);
        let mut emit = |entry: Entry| {
            files += u64::from(!entry.is_directory());
            let dated = matches!(entry.kind, Kind::File { .. } | Kind::Symlink(_));
            let standing = match entry.is_directory() {
                true => Some(Standing::Own(None)),
                false if dated && cutoff.is_some_and(|cutoff| entry.attributes.modified.0 > cutoff) => {
                    self.leads().then_some(Standing::Young)
                }
                false if division.assign(&entry) == self.terms.pair => Some(Standing::Own(None)),
                false => (self.leads() && self.terms.options.delete).then_some(Standing::Foreign),
            };
            weight = weight.saturating_add(if hashes && standing.is_some() { entry.size() } else { 0 });
            batch.extend(standing.map(|standing| Item { entry, standing }));
            if batch.len() >= BATCH || weight >= HASHED_TOGETHER {
                self.progress.count(|tally| tally.listed = files);
                weight = 0;
                pass_on(std::mem::take(&mut batch))?;
            }
            Ok(())
        };
        self.select(tree, only, &mut emit)?.map_err(|error| self.about_source(&error))?;
        pass_on(batch)?;
        if tree.is_lost() {
            return Err(Halt::Blocked(Obstacle::StorageLost));
        }
        // Most likely its storage was not mounted when the gateway came back, and copying nothing is no success.
        if had_files && files == 0 {
            return Err(Halt::Blocked(Obstacle::SourceEmptied));
        }
        listing.finish(Closing { files, digest: division.digest() })?;
        Ok(kept.finish()?)
    }

    /// Reads one version of a file, for its hash alone.
    pub(super) fn hash(&self, tree: &dyn Tree, path: &TreePath) -> io::Result<Hash> {
        for _ in 0..TRIES {
            if let Some(hash) = read_through(&mut *tree.open(path)?, Digest::new(), |_| self.go_on())?? {
                return Ok(hash);
            }
        }
        Err(kept_changing())
    }

    fn send_file(&self, tree: &dyn Tree, file: &Wanted, out: &mut Sink) -> Result<(), Halt> {
        let mut tries = (0..TRIES).map(|_| try_file(tree, file, u64::MAX, out));
        let Err(error) = tries.find(|tried| !matches!(tried, Ok(Ok(false)))).unwrap_or(Ok(Err(kept_changing())))?
        else {
            return Ok(());
        };
        self.check(&error, tree)?;
        Ok(out.record(&Content::Unreadable(error.to_string()))?)
    }
}

/// Sends a file once, unless it is larger than `most`. False if it has changed meanwhile.
/// The outer error is the stream's, and the inner one is this file's alone.
fn try_file(tree: &dyn Tree, file: &Wanted, most: u64, out: &mut Sink) -> io::Result<io::Result<bool>> {
    let mut reading = match tree.open(&file.path) {
        Ok(reading) if reading.facts().size <= most => reading,
        opened => return Ok(opened.map(|_| false)),
    };
    let facts = reading.facts();
    // What the destination has is worth something only if it came from this very version.
    let from = file.from.as_ref().filter(|from| from.facts == facts && from.offset < facts.size);
    let digest = from.and_then(|from| Digest::resume(from.offset, &from.subtrees)).unwrap_or_else(Digest::new);
    out.record(&Content::Begin { index: file.index, facts, offset: digest.offset() })?;
    let read = read_through(&mut *reading, digest, |step| match step {
        Step::Data(bytes) => out.record(&Content::Data(bytes.len() as u64)).and_then(|()| out.bytes(bytes)),
        Step::Hole(len) => out.record(&Content::Hole(len)),
        Step::Block(hash) => out.record(&Content::Block(hash)).and_then(|()| out.flush()),
    })?;
    out.record(&read.as_ref().ok().copied().flatten().map_or(Content::Abandon, Content::End))?;
    Ok(read.map(|hash| hash.is_some()))
}

enum Step {
    Data(bytes::Bytes),
    Hole(u64),
    Block(Hash),
}

/// Reads the rest of a file, and returns its hash, or `None` if it has changed. The outer error is `each`'s.
fn read_through(
    reading: &mut dyn Reading,
    mut digest: Digest,
    mut each: impl FnMut(Step) -> io::Result<()>,
) -> io::Result<io::Result<Option<Hash>>> {
    let size = reading.facts().size;
    while digest.offset() < size {
        if digest.room() == 0 {
            each(Step::Block(digest.close_block()))?;
        }
        match reading.read(digest.offset(), digest.room().min(size - digest.offset())) {
            Ok(Piece::Data(bytes)) => {
                digest.update(&bytes);
                each(Step::Data(bytes))?;
            }
            Ok(Piece::Hole(len)) => {
                digest.update_zeros(len);
                each(Step::Hole(len))?;
            }
            Ok(Piece::Changed) => return Ok(Ok(None)),
            Err(error) => return Ok(Err(error)),
        }
    }
    Ok(Ok(Some(digest.finish())))
}
