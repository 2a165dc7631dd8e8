//! The source's side of a copy.
//!
//! It only reads, and keeps its listing in spill files. After a crash the next attempt lists again.

use std::{io, sync::Arc, thread};

use spanlease_model::options::Compare;
use spanlease_protocol::message::Stage;
use spanlease_storage::{BatchRunner, Entry, EntryKind, FileId, FileVersion, Tree, TreePath};

use crate::{
    attempt::Attempt,
    checksum::{HASHED_TOGETHER, hash_file},
    delta::find_base,
    error::{BlockReason, CopyError},
    listing::{Assignment, Item, ListingHeader, ListingTrailer, ListingWriter},
    marker_names::MarkerNames,
    modes::{SourceFiles, change_mode},
    partition::{Partitioner, Share},
    requests::{Listed, Responder, StoredListing},
    select::select_files,
    send_blocks::send_blocks,
    wire::{self, Abilities, RecordReader, RecordWriter},
};

/// How many files are listed or hashed together.
const BATCH: usize = 64;

pub(crate) fn send(attempt: &Attempt) -> Result<(), CopyError> {
    let had_files = attempt.terms.found_before > Some(0);
    let (tree, only) = attempt.source_tree().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound if had_files => CopyError::Blocked(BlockReason::SourceEmptied),
        _ => source_error(attempt, &error),
    })?;
    let tree: Arc<dyn Tree> = tree.into();
    attempt.avoid_other_writers(&*tree);
    // The destination answers while the listing is still under way, and must never have to wait for that.
    let mut responder = Responder::new(&attempt.carrier, tree.clone(), &attempt.context.storage.scratch)?;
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
    let (requests, base) = responder.finish()?;
    if attempt.carrier.is_tunnel() {
        let needs = listed.needs(&requests)?;
        attempt.progress.update(|stats| stats.needs = Some(needs));
        attempt.progress.set_stage(Stage::Scanned);
    }
    send_blocks(attempt, &*tree, listed.requested(&requests), find_base(attempt, only.is_some(), &base))
}

/// A listing need not wait for them unless they would change it.
fn abilities(attempt: &Attempt, tree: &dyn Tree) -> io::Result<Abilities> {
    if attempt.terms.other_pairs == 0 && tree.is_file_system() {
        return Ok(Abilities::default());
    }
    RecordReader::new(attempt.carrier.reader(wire::ABILITIES)?).expect()
}

/// The version that all pairs will read, which the entry is then made to describe.
fn open_for_stripes(files: &SourceFiles<'_>, entry: &mut Entry) -> Option<Box<FileVersion>> {
    let version = files.open(&entry.path).ok()?.version();
    (version.size == entry.size()).then(|| {
        entry.attributes = version.attributes;
        version.into()
    })
}

fn source_error(attempt: &Attempt, error: &io::Error) -> CopyError {
    match attempt.unavailable_reason() {
        Some(_) => CopyError::Blocked(BlockReason::StorageLost),
        None => attempt.context.storage.path_failure("source ", &attempt.from, error).into(),
    }
}

/// Adds what the destination needs to know of an entry beyond what a walk says.
fn complete_item(attempt: &Attempt, tree: &dyn Tree, listed: &Item) -> io::Result<Item> {
    let (Item { entry, assignment, .. }, mut item, terms) = (listed, listed.clone(), &attempt.terms);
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
    let (Abilities { takes_stripes, is_empty }, cutoff) = (abilities(attempt, tree)?, attempt.cutoff());
    if is_empty && cutoff.is_none() {
        tree.skip_attributes();
    }
    let header = ListingHeader {
        mode: (top.kind == EntryKind::Directory && only.is_none()).then_some(top.attributes.mode & 0o777),
        file_id: tree.identify(&top),
        is_one_file: only.is_some(),
        counts_holes: tree.counts_holes(),
    };
    let mut listing =
        ListingWriter::new(RecordWriter::new(attempt.carrier.writer(wire::LISTING, false)?, 16 << 10), header)?;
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

    let mut partitioner = Partitioner::new(attempt.terms.other_pairs, takes_stripes);
    let (mut batch, mut weight, mut files) = (Vec::new(), 0u64, 0);
    let (marker_names, source_files) = (MarkerNames::of(attempt), SourceFiles::new(attempt, tree));
    let mut emit = |mut entry: Entry| {
        if let EntryKind::Symlink(target) = &entry.kind
            && attempt.terms.options.links.follows(entry.path.link_target(target).is_none())
        {
            entry = Entry::unreadable(entry.path, "it is a link, and one in a bucket cannot be followed");
        }
        change_mode(attempt, source_files.chmod.as_ref(), &mut entry);
        let is_marker = marker_names.is_marker(&entry);
        // It is placed last, so no other name can wait for it.
        if let (EntryKind::File { linked, .. }, true) = (&mut entry.kind, is_marker) {
            *linked = None;
        }
        files += u64::from(!entry.is_directory());
        let dated = matches!(entry.kind, EntryKind::File { .. } | EntryKind::Symlink(_));
        let is_too_recent = dated && cutoff.is_some_and(|cutoff| entry.attributes.modified.0 > cutoff);
        // In a dry run the first pair has all, since whether it would delete depends on every file.
        let share = (!entry.is_directory() && !is_too_recent)
            .then(|| partitioner.assign(&entry, is_marker))
            .filter(|_| !attempt.terms.dry_run);
        let striped = (share == Some(Share::Striped)).then(|| open_for_stripes(&source_files, &mut entry)).flatten();
        let pair = if let Some(Share::Whole(pair)) = share { pair } else { 0 };
        let assignment = match pair == attempt.terms.pair || striped.is_some() {
            true if is_too_recent => Assignment::TooRecent,
            is_own if is_own || entry.is_directory() => Assignment::Own(None),
            _ => Assignment::OtherPair,
        };
        weight = weight.saturating_add(if hashes && assignment != Assignment::OtherPair { entry.size() } else { 0 });
        batch.push(Item { entry, assignment, striped, unreadable: None });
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
