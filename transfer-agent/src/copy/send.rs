//! The source's side of a copy.

use std::{io, sync::Arc, thread};

use spanlease_model::{inert, options::Compare};

use super::{
    Attempt, Halt, Obstacle,
    digest::{Digest, Hash},
    division::Division,
    listing::{Closing, Item, ListingWriter, Opening, Standing},
    wants::{KeptListing, Listed, Responder, Wanted},
    wire::{self, Content, Sink},
};
use crate::{
    pool::Pool,
    spool::Lookahead,
    storage::{BLOCK, Entry, Identity, Kind, Piece, Reading, Tree, TreePath, WRITEBACK_WITHIN_S, failure},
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
        let tree: Arc<dyn Tree> = tree.into();
        self.guard_mirror(&*tree);
        // The destination answers while the listing is still under way, and must never have to wait for that.
        let mut responder = Responder::new(&self.channel, tree.clone(), &self.agent.storage.scratch)?;
        let responding =
            thread::Builder::new().name("wants".into()).spawn(move || (responder.next_request(), responder))?;
        let listed = self.list(&*tree, only.as_ref(), had_files)?;
        let (mut request, mut responder) = responding.join().map_err(|_| io::Error::other("a thread panicked"))?;
        while let Some(items) = request? {
            responder.answer(
                Pool::default().map(&items, |item| listed.path(*item).and_then(|path| self.hash(&*tree, &path)).ok()),
            )?;
            request = responder.next_request();
        }
        let wants = responder.finish()?;

        self.wait_for(|leave| leave.admitted)?;
        let mut out = Sink::new(self.channel.writer(wire::CONTENTS, false)?, 256 << 10);
        let (mut files, mut pool) = (Lookahead::new(listed.wanted(&wants)), Pool::default());
        // Small files are read several at a time, since each may mean a wait.
        let small = if tree.is_file_system() { 256 << 10 } else { BLOCK / 2 };
        while files.peek()?.is_some() {
            let batch = files.batch(BATCH, READ_TOGETHER, |file| file.size)?;
            let gathered = pool.map(&batch, |file| {
                let mut gathered = Sink::default();
                (file.size <= small
                    && matches!(self.try_file(&*tree, file, (small, true), &mut gathered), Ok(Ok(true))))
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
        match self.absence() {
            Some(_) => Halt::Blocked(Obstacle::StorageLost),
            None => failure(format_args!("source {}", inert(self.from.to_string())), error).into(),
        }
    }

    /// Adds what the destination needs to know of an entry beyond what a walk says.
    fn complete(&self, tree: &dyn Tree, Item { entry, standing, .. }: &Item) -> io::Result<Item> {
        let (mut item, terms) =
            (Item { entry: entry.clone(), standing: standing.clone(), unreadable: None }, &self.terms);
        let (kinds, is_file) = (terms.options.metadata(), matches!(entry.kind, Kind::File { .. }));
        if !matches!(standing, Standing::Own(_)) {
            return Ok(item);
        }
        if !kinds.is_empty()
            && !terms.verify
            && matches!(entry.kind, Kind::File { .. } | Kind::Directory | Kind::Symlink(_))
        {
            item.entry.metadata = tree.metadata(entry, &kinds)?;
        }
        if is_file && self.compare_by() == Compare::Checksum {
            item.standing = Standing::Own(Some(self.hash(tree, &entry.path)?.into()));
        } else if is_file && terms.dry_run {
            item.unreadable = tree.check_readable(&entry.path).err().map(|error| error.to_string());
        }
        Ok(item)
    }

    /// Sends the listing.
    fn list(&self, tree: &dyn Tree, only: Option<&TreePath>, had_files: bool) -> Result<KeptListing, Halt> {
        let top = tree.top().map_err(|error| self.about_source(&error))?;
        let opening = Opening {
            mode: (top.kind == Kind::Directory && only.is_none()).then_some(top.attributes.mode & 0o777),
            identity: tree.identify(&top),
            is_one_file: only.is_some(),
            counts_holes: tree.counts_holes(),
        };
        let mut listing = ListingWriter::new(Sink::new(self.channel.writer(wire::LISTING, false)?, 16 << 10), opening)?;
        let (mut kept, mut pool) = (Listed::new(&self.agent.storage.scratch)?, Pool::default());
        let hashes = self.compare_by() == Compare::Checksum;
        let completes = hashes || self.terms.dry_run || !self.terms.options.metadata().is_empty();
        let mut pass_on = |batch: Vec<Item>| {
            let completed = pool.map(&batch, |item| completes.then(|| self.complete(tree, item)));
            for (mut item, completed) in batch.into_iter().zip(completed) {
                match completed {
                    Some(Ok(completed)) => item = completed,
                    Some(Err(error)) => item.entry = Entry::unreadable(item.entry.path, error),
                    None => {}
                }
                if matches!(item.entry.kind, Kind::Unreadable(_)) && tree.is_lost() {
                    return Err(Halt::Blocked(Obstacle::StorageLost).into());
                }
                if item.entry.identity.is_archived {
                    item.unreadable = Some("it is archived, as in Glacier; restore it first".into());
                }
                // A file's would double the listing's size, and is of no use at the destination.
                item.entry.identity =
                    if item.entry.is_directory() { tree.identify(&item.entry) } else { Identity::default() };
                kept.push(item.entry.path.clone(), item.entry.size())?;
                listing.push(item)?;
            }
            if hashes { listing.flush().and(self.go_on()) } else { self.go_on() }
        };

        let (mut division, cutoff) = (Division::new(self.terms.other_pairs), self.cutoff());
        let (mut batch, mut weight, mut files) = (Vec::new(), 0u64, 0);
        let mut emit = |entry: Entry| {
            files += u64::from(!entry.is_directory());
            let dated = matches!(entry.kind, Kind::File { .. } | Kind::Symlink(_));
            let is_young = dated && cutoff.is_some_and(|cutoff| entry.attributes.modified.0 > cutoff);
            // In a dry run the first pair has all, since whether it would delete depends on every file.
            let pair =
                (!entry.is_directory() && !is_young).then(|| division.assign(&entry)).filter(|_| !self.terms.dry_run);
            let standing = match pair.unwrap_or(0) == self.terms.pair {
                true if is_young => Standing::Young,
                is_own if is_own || entry.is_directory() => Standing::Own(None),
                _ => Standing::Foreign,
            };
            weight = weight.saturating_add(if hashes && standing != Standing::Foreign { entry.size() } else { 0 });
            batch.push(Item { entry, standing, unreadable: None });
            if batch.len() >= BATCH || weight >= HASHED_TOGETHER {
                self.progress.count(|tally| tally.listed = files);
                weight = 0;
                pass_on(std::mem::take(&mut batch))?;
            }
            Ok(())
        };
        self.select(tree, only, &mut emit)?.map_err(|error| self.about_source(&error))?;
        pass_on(batch)?;
        if tree.is_lost() || (tree.is_file_system() && self.absence().is_some()) {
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
            let mut reading = tree.open(path)?;
            if let Some(hash) = read_through(&mut *reading, Digest::new(), |_| self.go_on())??
                && (!reading.is_doubtful() || self.reads_the_same(tree, path, hash)?)
            {
                return Ok(hash);
            }
        }
        Err(kept_changing())
    }

    /// Where a file's times cannot vouch for it, a second reading must.
    fn reads_the_same(&self, tree: &dyn Tree, path: &TreePath, hash: Hash) -> io::Result<bool> {
        Ok(read_through(&mut *tree.open(path)?, Digest::new(), |_| self.go_on())?? == Some(hash))
    }

    fn send_file(&self, tree: &dyn Tree, file: &Wanted, out: &mut Sink) -> Result<(), Halt> {
        let mut tries = (0..TRIES).map(|tried| self.try_file(tree, file, (u64::MAX, tried == 0), out));
        let Err(error) = tries.find(|tried| !matches!(tried, Ok(Ok(false)))).unwrap_or(Ok(Err(kept_changing())))?
        else {
            return Ok(());
        };
        self.check(&error, tree)?;
        Ok(out.record(&Content::Unreadable(error.to_string()))?)
    }

    /// Sends a file once, unless it is larger than `most`. False if it has changed meanwhile.
    /// The outer error is the stream's, and the inner one is this file's alone.
    fn try_file(
        &self,
        tree: &dyn Tree,
        file: &Wanted,
        (most, is_first): (u64, bool),
        out: &mut Sink,
    ) -> io::Result<io::Result<bool>> {
        let mut reading = match tree.open(&file.path) {
            Ok(reading) if reading.facts().size <= most => reading,
            opened => return Ok(opened.map(|_| false)),
        };
        let facts = reading.facts();
        // What the destination has is worth something only if it came from this very version.
        let from = file.from.as_ref().filter(|from| is_first && from.facts == facts && from.offset < facts.size);
        let digest = from.and_then(|from| Digest::resume(from.offset, &from.subtrees)).unwrap_or_else(Digest::new);
        // It may have been written through a memory map while no attempt was reading it.
        let is_recent =
            tree.is_file_system() && facts.version.1.0 > self.terms.began_at.timestamp() - WRITEBACK_WITHIN_S;
        let is_doubtful = digest.offset() > 0 && is_recent;
        out.record(&Content::Begin { index: file.index, facts, offset: digest.offset() })?;
        let read = read_through(&mut *reading, digest, |step| match step {
            Step::Data(bytes) => out.record(&Content::Data(bytes.len() as u64)).and_then(|()| out.bytes(bytes)),
            Step::Hole(len) => out.record(&Content::Hole(len)),
            Step::Block(hash) => out.record(&Content::Block(hash)).and_then(|()| out.flush()),
        })?;
        let read = read.and_then(|hash| match hash {
            Some(hash) if is_doubtful || reading.is_doubtful() => {
                Ok(self.reads_the_same(tree, &file.path, hash)?.then_some(hash))
            }
            hash => Ok(hash),
        });
        out.record(&read.as_ref().ok().copied().flatten().map_or(Content::Abandon, Content::End))?;
        Ok(read.map(|hash| hash.is_some()))
    }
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
