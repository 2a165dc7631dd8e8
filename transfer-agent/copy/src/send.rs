//! The source's side of a copy.
//!
//! It only reads, and keeps its listing in spill files. After a crash the next attempt lists again.

use std::{io, sync::Arc, thread};

use spanlease_model::{inert, options::Compare};
use spanlease_storage::{
    BLOCK, BatchRunner, Entry, EntryKind, FileId, Lookahead, Tree, TreePath, WRITEBACK_WITHIN_S, failure,
};

use crate::{
    attempt::Attempt,
    checksum::{HASHED_TOGETHER, Step, TRIES, hash_file, kept_changing, read_through, reads_the_same},
    digest::Digest,
    error::{BlockReason, CopyError},
    listing::{Assignment, Item, ListingHeader, ListingTrailer, ListingWriter},
    partition::Partitioner,
    requests::{Listed, RequestedFile, Responder, StoredListing},
    select::select_files,
    small_files,
    wire::{self, ContentRecord, RecordWriter},
};

/// How many files are listed or hashed together.
const BATCH: usize = 64;

/// Files are read several at a time, since each may mean a wait.
struct ReadAhead {
    largest: u64,
    files: usize,
    /// How many times the stream's own write-ahead they may add up to.
    write_aheads: u64,
}

const FROM_FILE_SYSTEM: ReadAhead = ReadAhead { largest: small_files::LARGEST, files: BATCH, write_aheads: 1 };
const FROM_OBJECT_STORE: ReadAhead = ReadAhead { largest: BLOCK, files: 256, write_aheads: 8 };

/// A batch takes at most this part of the agent's memory.
const BATCHES_IN_MEMORY: u64 = 32;

/// Each with its records, if it has been read ahead.
type Batch = Vec<(RequestedFile, Option<RecordWriter>)>;

pub(crate) fn send(attempt: &Attempt) -> Result<(), CopyError> {
    let had_files = attempt.terms.found_before > Some(0);
    let (tree, only) = attempt.context.storage.tree(&attempt.from).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound if had_files => CopyError::Blocked(BlockReason::SourceEmptied),
        _ => source_error(attempt, &error),
    })?;
    let tree: Arc<dyn Tree> = tree.into();
    attempt.avoid_other_writers(&*tree);
    // The destination answers while the listing is still under way, and must never have to wait for that.
    let mut responder = Responder::new(&attempt.channel, tree.clone(), &attempt.context.storage.scratch)?;
    let responding =
        thread::Builder::new().name("wants".into()).spawn(move || (responder.next_request(), responder))?;
    let listed = send_listing(attempt, &*tree, only.as_ref(), had_files)?;
    let (mut request, mut responder) = responding.join().map_err(|_| io::Error::other("a thread panicked"))?;
    while let Some(items) = request? {
        responder.reply(
            BatchRunner::default()
                .map(&items, |item| listed.path(*item).and_then(|path| hash_file(attempt, &*tree, &path)).ok()),
        )?;
        request = responder.next_request();
    }
    let requests = responder.finish()?;

    attempt.wait_for(|permit| permit.admitted)?;
    send_contents(attempt, &*tree, listed.requested(&requests))
}

fn send_contents(
    attempt: &Attempt,
    tree: &dyn Tree,
    files: impl Iterator<Item = io::Result<RequestedFile>> + Send,
) -> Result<(), CopyError> {
    let mut out = RecordWriter::new(attempt.channel.writer(wire::CONTENTS, false)?, 256 << 10);
    let (mut files, mut runner) = (Lookahead::new(files), BatchRunner::of(tree));
    let ReadAhead { largest, files: most_files, write_aheads } =
        if tree.is_file_system() { FROM_FILE_SYSTEM } else { FROM_OBJECT_STORE };
    let most_bytes = attempt.context.memory_bytes / BATCHES_IN_MEMORY;
    let mut read_batch = |write_ahead: u64| -> io::Result<Batch> {
        let batch = files.batch(most_files, most_bytes.min(write_aheads * write_ahead), |file| file.size)?;
        let buffered = runner.map(&batch, |file| {
            let mut buffered = RecordWriter::default();
            (file.size <= largest
                && matches!(try_file(attempt, tree, file, (largest, true), &mut buffered), Ok(Ok(true))))
            .then_some(buffered)
        });
        Ok(batch.into_iter().zip(buffered).collect())
    };
    let mut batch = read_batch(out.write_ahead())?;
    while !batch.is_empty() {
        let write_ahead = out.write_ahead();
        batch = if tree.is_file_system() {
            send_batch(attempt, tree, batch, &mut out)?;
            read_batch(write_ahead)?
        } else {
            // An object store's batch takes longer to come than the stream's own queue lasts.
            thread::scope(|scope| {
                let next =
                    thread::Builder::new().name("prefetch".into()).spawn_scoped(scope, || read_batch(write_ahead))?;
                send_batch(attempt, tree, batch, &mut out)?;
                Ok::<_, CopyError>(next.join().map_err(|_| io::Error::other("a thread panicked"))??)
            })?
        };
    }
    Ok(out.finish()?)
}

fn send_batch(attempt: &Attempt, tree: &dyn Tree, batch: Batch, out: &mut RecordWriter) -> Result<(), CopyError> {
    for (file, buffered) in batch {
        match buffered {
            Some(buffered) => out.append(buffered)?,
            None => send_file(attempt, tree, &file, out)?,
        }
    }
    Ok(out.flush()?)
}

fn source_error(attempt: &Attempt, error: &io::Error) -> CopyError {
    match attempt.unavailable_reason() {
        Some(_) => CopyError::Blocked(BlockReason::StorageLost),
        None => failure(format_args!("source {}", inert(attempt.from.to_string())), error).into(),
    }
}

/// Adds what the destination needs to know of an entry beyond what a walk says.
fn complete_item(attempt: &Attempt, tree: &dyn Tree, Item { entry, assignment, .. }: &Item) -> io::Result<Item> {
    let (mut item, terms) =
        (Item { entry: entry.clone(), assignment: assignment.clone(), unreadable: None }, &attempt.terms);
    let (kinds, is_file) = (terms.options.metadata(), matches!(entry.kind, EntryKind::File { .. }));
    if !matches!(assignment, Assignment::Own(_)) {
        return Ok(item);
    }
    if !kinds.is_empty()
        && !terms.verify
        && matches!(entry.kind, EntryKind::File { .. } | EntryKind::Directory | EntryKind::Symlink(_))
    {
        item.entry.metadata = tree.metadata(entry, &kinds)?;
    }
    if is_file && attempt.compare_by() == Compare::Checksum {
        item.assignment = Assignment::Own(Some(hash_file(attempt, tree, &entry.path)?.into()));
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
) -> Result<StoredListing, CopyError> {
    let top = tree.root_entry().map_err(|error| source_error(attempt, &error))?;
    let header = ListingHeader {
        mode: (top.kind == EntryKind::Directory && only.is_none()).then_some(top.attributes.mode & 0o777),
        file_id: tree.identify(&top),
        is_one_file: only.is_some(),
        counts_holes: tree.counts_holes(),
    };
    let mut listing =
        ListingWriter::new(RecordWriter::new(attempt.channel.writer(wire::LISTING, false)?, 16 << 10), header)?;
    let (mut stored, mut runner) = (Listed::new(&attempt.context.storage.scratch)?, BatchRunner::default());
    let hashes = attempt.compare_by() == Compare::Checksum;
    let completes = hashes || attempt.terms.dry_run || !attempt.terms.options.metadata().is_empty();
    let mut list_batch = |batch: Vec<Item>| {
        let completed = runner.map(&batch, |item| completes.then(|| complete_item(attempt, tree, item)));
        for (mut item, completed) in batch.into_iter().zip(completed) {
            match completed {
                Some(Ok(completed)) => item = completed,
                Some(Err(error)) => item.entry = Entry::unreadable(item.entry.path, error),
                None => {}
            }
            if matches!(item.entry.kind, EntryKind::Unreadable(_)) && tree.is_unavailable() {
                return Err(CopyError::Blocked(BlockReason::StorageLost).into());
            }
            if item.entry.file_id.is_archived {
                item.unreadable = Some("it is archived, as in Glacier; restore it first".into());
            }
            // A file's would double the listing's size, and is of no use at the destination.
            item.entry.file_id = if item.entry.is_directory() { tree.identify(&item.entry) } else { FileId::default() };
            stored.push(item.entry.path.clone(), item.entry.size())?;
            listing.push(item)?;
        }
        if hashes { listing.flush().and(attempt.check_cancelled()) } else { attempt.check_cancelled() }
    };

    let (mut partitioner, cutoff) = (Partitioner::new(attempt.terms.other_pairs), attempt.cutoff());
    let (mut batch, mut weight, mut files) = (Vec::new(), 0u64, 0);
    let mut emit = |entry: Entry| {
        files += u64::from(!entry.is_directory());
        let dated = matches!(entry.kind, EntryKind::File { .. } | EntryKind::Symlink(_));
        let is_too_recent = dated && cutoff.is_some_and(|cutoff| entry.attributes.modified.0 > cutoff);
        // In a dry run the first pair has all, since whether it would delete depends on every file.
        let pair = (!entry.is_directory() && !is_too_recent)
            .then(|| partitioner.assign(&entry))
            .filter(|_| !attempt.terms.dry_run);
        let assignment = match pair.unwrap_or(0) == attempt.terms.pair {
            true if is_too_recent => Assignment::TooRecent,
            is_own if is_own || entry.is_directory() => Assignment::Own(None),
            _ => Assignment::OtherPair,
        };
        weight = weight.saturating_add(if hashes && assignment != Assignment::OtherPair { entry.size() } else { 0 });
        batch.push(Item { entry, assignment, unreadable: None });
        if batch.len() >= BATCH || weight >= HASHED_TOGETHER {
            attempt.progress.update(|stats| stats.listed = files);
            weight = 0;
            list_batch(std::mem::take(&mut batch))?;
        }
        Ok(())
    };
    select_files(attempt, tree, only, &mut emit)?.map_err(|error| source_error(attempt, &error))?;
    list_batch(batch)?;
    if tree.is_unavailable() || (tree.is_file_system() && attempt.unavailable_reason().is_some()) {
        return Err(CopyError::Blocked(BlockReason::StorageLost));
    }
    // Most likely its storage was not mounted when the gateway came back, and copying nothing is no success.
    if had_files && files == 0 {
        return Err(CopyError::Blocked(BlockReason::SourceEmptied));
    }
    listing.finish(ListingTrailer { files, digest: partitioner.digest() })?;
    Ok(stored.finish()?)
}

fn send_file(
    attempt: &Attempt,
    tree: &dyn Tree,
    file: &RequestedFile,
    out: &mut RecordWriter,
) -> Result<(), CopyError> {
    let mut tries = (0..TRIES).map(|tried| try_file(attempt, tree, file, (u64::MAX, tried == 0), out));
    let Err(error) = tries.find(|tried| !matches!(tried, Ok(Ok(false)))).unwrap_or(Ok(Err(kept_changing())))? else {
        return Ok(());
    };
    attempt.check_fatal(&error, tree)?;
    Ok(out.record(&ContentRecord::Unreadable(error.to_string()))?)
}

/// Sends a file once, unless it is larger than `most`. False if it has changed meanwhile.
/// The outer error is the stream's, and the inner one is this file's alone.
fn try_file(
    attempt: &Attempt,
    tree: &dyn Tree,
    file: &RequestedFile,
    (most, is_first): (u64, bool),
    out: &mut RecordWriter,
) -> io::Result<io::Result<bool>> {
    let mut reader = match tree.open(&file.path) {
        Ok(reader) if reader.version().size <= most => reader,
        opened => return Ok(opened.map(|_| false)),
    };
    let version = reader.version();
    // What the destination has is worth something only if it came from this very version.
    let from = file.from.as_ref().filter(|from| is_first && from.version == version && from.offset < version.size);
    let digest = from.and_then(|from| Digest::resume(from.offset, &from.subtrees)).unwrap_or_else(Digest::new);
    // It may have been written through a memory map while no attempt was reading it.
    let is_recent =
        tree.is_file_system() && version.change_id.1.0 > attempt.terms.began_at.timestamp() - WRITEBACK_WITHIN_S;
    let may_have_missed_writes = digest.offset() > 0 && is_recent;
    out.record(&ContentRecord::Begin { index: file.index, version, offset: digest.offset() })?;
    let read = read_through(&mut *reader, digest, |step| {
        match step {
            Step::Data(bytes) => out.record(&ContentRecord::Data(bytes.len() as u64)).and_then(|()| out.bytes(bytes)),
            Step::Hole(len) => out.record(&ContentRecord::Hole(len)),
            Step::Block(hash) => out.record(&ContentRecord::Block(hash)).and_then(|()| out.flush()),
        }?;
        // BLAKE3 is fastest on a power of two.
        Ok(1 << (out.write_ahead() / 2).ilog2())
    })?;
    let read = read.and_then(|hash| match hash {
        Some(hash) if may_have_missed_writes || reader.may_have_missed_writes() => {
            Ok(reads_the_same(attempt, tree, &file.path, hash)?.then_some(hash))
        }
        hash => Ok(hash),
    });
    out.record(&read.as_ref().ok().copied().flatten().map_or(ContentRecord::Abandon, ContentRecord::End))?;
    Ok(read.map(|hash| hash.is_some()))
}
