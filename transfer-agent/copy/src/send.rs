//! The source's side of a copy.

use std::{io, sync::Arc, thread};

use spanlease_model::{inert, options::Compare};
use spanlease_storage::{BLOCK, Entry, Identity, Kind, Lookahead, Pool, Tree, TreePath, WRITEBACK_WITHIN_S, failure};

use crate::{
    attempt::Attempt,
    checksum::{HASHED_TOGETHER, Step, TRIES, hash_file, kept_changing, read_through, reads_the_same},
    digest::Digest,
    error::{Halt, Obstacle},
    listing::{Closing, Item, ListingWriter, Opening, Standing},
    partition::Division,
    requests::{KeptListing, Listed, Responder, Wanted},
    select::select_files,
    wire::{self, Content, Sink},
};

/// How many files, or how many bytes of them, are read or hashed together.
const BATCH: usize = 64;
const READ_TOGETHER: u64 = 12 << 20;

pub(crate) fn send(attempt: &Attempt) -> Result<(), Halt> {
    let had_files = attempt.terms.found_before > Some(0);
    let (tree, only) = attempt.context.storage.tree(&attempt.from).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound if had_files => Halt::Blocked(Obstacle::SourceEmptied),
        _ => about_source(attempt, &error),
    })?;
    let tree: Arc<dyn Tree> = tree.into();
    attempt.guard_mirror(&*tree);
    // The destination answers while the listing is still under way, and must never have to wait for that.
    let mut responder = Responder::new(&attempt.channel, tree.clone(), &attempt.context.storage.scratch)?;
    let responding =
        thread::Builder::new().name("wants".into()).spawn(move || (responder.next_request(), responder))?;
    let listed = send_listing(attempt, &*tree, only.as_ref(), had_files)?;
    let (mut request, mut responder) = responding.join().map_err(|_| io::Error::other("a thread panicked"))?;
    while let Some(items) = request? {
        responder.answer(
            Pool::default()
                .map(&items, |item| listed.path(*item).and_then(|path| hash_file(attempt, &*tree, &path)).ok()),
        )?;
        request = responder.next_request();
    }
    let wants = responder.finish()?;

    attempt.wait_for(|leave| leave.admitted)?;
    let mut out = Sink::new(attempt.channel.writer(wire::CONTENTS, false)?, 256 << 10);
    let (mut files, mut pool) = (Lookahead::new(listed.wanted(&wants)), Pool::default());
    // Small files are read several at a time, since each may mean a wait.
    let small = if tree.is_file_system() { 256 << 10 } else { BLOCK / 2 };
    while files.peek()?.is_some() {
        let batch = files.batch(BATCH, READ_TOGETHER, |file| file.size)?;
        let gathered = pool.map(&batch, |file| {
            let mut gathered = Sink::default();
            (file.size <= small
                && matches!(try_file(attempt, &*tree, file, (small, true), &mut gathered), Ok(Ok(true))))
            .then_some(gathered)
        });
        for (file, gathered) in batch.iter().zip(gathered) {
            match gathered {
                Some(gathered) => out.append(gathered)?,
                None => send_file(attempt, &*tree, file, &mut out)?,
            }
        }
        out.flush()?;
    }
    Ok(out.finish()?)
}

fn about_source(attempt: &Attempt, error: &io::Error) -> Halt {
    match attempt.absence() {
        Some(_) => Halt::Blocked(Obstacle::StorageLost),
        None => failure(format_args!("source {}", inert(attempt.from.to_string())), error).into(),
    }
}

/// Adds what the destination needs to know of an entry beyond what a walk says.
fn complete_item(attempt: &Attempt, tree: &dyn Tree, Item { entry, standing, .. }: &Item) -> io::Result<Item> {
    let (mut item, terms) =
        (Item { entry: entry.clone(), standing: standing.clone(), unreadable: None }, &attempt.terms);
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
    if is_file && attempt.compare_by() == Compare::Checksum {
        item.standing = Standing::Own(Some(hash_file(attempt, tree, &entry.path)?.into()));
    } else if is_file && terms.dry_run {
        item.unreadable = tree.check_readable(&entry.path).err().map(|error| error.to_string());
    }
    Ok(item)
}

/// Sends the listing.
fn send_listing(
    attempt: &Attempt,
    tree: &dyn Tree,
    only: Option<&TreePath>,
    had_files: bool,
) -> Result<KeptListing, Halt> {
    let top = tree.top().map_err(|error| about_source(attempt, &error))?;
    let opening = Opening {
        mode: (top.kind == Kind::Directory && only.is_none()).then_some(top.attributes.mode & 0o777),
        identity: tree.identify(&top),
        is_one_file: only.is_some(),
        counts_holes: tree.counts_holes(),
    };
    let mut listing = ListingWriter::new(Sink::new(attempt.channel.writer(wire::LISTING, false)?, 16 << 10), opening)?;
    let (mut kept, mut pool) = (Listed::new(&attempt.context.storage.scratch)?, Pool::default());
    let hashes = attempt.compare_by() == Compare::Checksum;
    let completes = hashes || attempt.terms.dry_run || !attempt.terms.options.metadata().is_empty();
    let mut pass_on = |batch: Vec<Item>| {
        let completed = pool.map(&batch, |item| completes.then(|| complete_item(attempt, tree, item)));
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
        if hashes { listing.flush().and(attempt.go_on()) } else { attempt.go_on() }
    };

    let (mut division, cutoff) = (Division::new(attempt.terms.other_pairs), attempt.cutoff());
    let (mut batch, mut weight, mut files) = (Vec::new(), 0u64, 0);
    let mut emit = |entry: Entry| {
        files += u64::from(!entry.is_directory());
        let dated = matches!(entry.kind, Kind::File { .. } | Kind::Symlink(_));
        let is_young = dated && cutoff.is_some_and(|cutoff| entry.attributes.modified.0 > cutoff);
        // In a dry run the first pair has all, since whether it would delete depends on every file.
        let pair =
            (!entry.is_directory() && !is_young).then(|| division.assign(&entry)).filter(|_| !attempt.terms.dry_run);
        let standing = match pair.unwrap_or(0) == attempt.terms.pair {
            true if is_young => Standing::Young,
            is_own if is_own || entry.is_directory() => Standing::Own(None),
            _ => Standing::Foreign,
        };
        weight = weight.saturating_add(if hashes && standing != Standing::Foreign { entry.size() } else { 0 });
        batch.push(Item { entry, standing, unreadable: None });
        if batch.len() >= BATCH || weight >= HASHED_TOGETHER {
            attempt.progress.count(|tally| tally.listed = files);
            weight = 0;
            pass_on(std::mem::take(&mut batch))?;
        }
        Ok(())
    };
    select_files(attempt, tree, only, &mut emit)?.map_err(|error| about_source(attempt, &error))?;
    pass_on(batch)?;
    if tree.is_lost() || (tree.is_file_system() && attempt.absence().is_some()) {
        return Err(Halt::Blocked(Obstacle::StorageLost));
    }
    // Most likely its storage was not mounted when the gateway came back, and copying nothing is no success.
    if had_files && files == 0 {
        return Err(Halt::Blocked(Obstacle::SourceEmptied));
    }
    listing.finish(Closing { files, digest: division.digest() })?;
    Ok(kept.finish()?)
}

fn send_file(attempt: &Attempt, tree: &dyn Tree, file: &Wanted, out: &mut Sink) -> Result<(), Halt> {
    let mut tries = (0..TRIES).map(|tried| try_file(attempt, tree, file, (u64::MAX, tried == 0), out));
    let Err(error) = tries.find(|tried| !matches!(tried, Ok(Ok(false)))).unwrap_or(Ok(Err(kept_changing())))? else {
        return Ok(());
    };
    attempt.check(&error, tree)?;
    Ok(out.record(&Content::Unreadable(error.to_string()))?)
}

/// Sends a file once, unless it is larger than `most`. False if it has changed meanwhile.
/// The outer error is the stream's, and the inner one is this file's alone.
fn try_file(
    attempt: &Attempt,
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
        tree.is_file_system() && facts.version.1.0 > attempt.terms.began_at.timestamp() - WRITEBACK_WITHIN_S;
    let is_doubtful = digest.offset() > 0 && is_recent;
    out.record(&Content::Begin { index: file.index, facts, offset: digest.offset() })?;
    let read = read_through(&mut *reading, digest, |step| match step {
        Step::Data(bytes) => out.record(&Content::Data(bytes.len() as u64)).and_then(|()| out.bytes(bytes)),
        Step::Hole(len) => out.record(&Content::Hole(len)),
        Step::Block(hash) => out.record(&Content::Block(hash)).and_then(|()| out.flush()),
    })?;
    let read = read.and_then(|hash| match hash {
        Some(hash) if is_doubtful || reading.is_doubtful() => {
            Ok(reads_the_same(attempt, tree, &file.path, hash)?.then_some(hash))
        }
        hash => Ok(hash),
    });
    out.record(&read.as_ref().ok().copied().flatten().map_or(Content::Abandon, Content::End))?;
    Ok(read.map(|hash| hash.is_some()))
}
