//! Compares the source's listing with what the destination holds, and makes a plan. It changes nothing there.

use std::{collections::HashMap, io};

use spanlease_model::{
    files::{FileKind, Outcome},
    options::{Compare, Overwrite},
};

use super::{
    Attempt, Halt,
    digest::Hash,
    journal::{Checkpoint, History, Past},
    listing::{Item, ListingReader, Standing},
    plan::{Link, Original, Plan, Step},
    results::{Results, Row},
    send::HASHED_TOGETHER,
    wants::Wants,
    wire::Sink,
};
use crate::{
    pool::Pool,
    spool::{Lookahead, Spool},
    storage::{Destination, Entry, Inode, Kind, Tree, TreePath},
};

const BATCH: usize = 128;
/// About how much memory goes to files that have several names. Those past it are copied once for each name.
const ORIGINALS_BYTES: usize = 32 << 20;

/// What the destination has at an item's path, with its hash if the comparison needs that.
type Found = io::Result<Option<(Entry, Option<Hash>)>>;

pub(super) struct Comparison<'a> {
    attempt: &'a Attempt,
    destination: &'a dyn Destination,
    results: &'a Results,
    wants: Wants,
    steps: Spool<Step>,
    links: Spool<Link>,
    directories: Spool<Entry>,
    originals: HashMap<Inode, Original>,
    originals_bytes: usize,
    /// A directory that has something in its way, so that all below it fails for this reason.
    obstructed: Option<(TreePath, String)>,
    growth: u64,
    largest_replaced: u64,
}

fn conflict(source: &Entry, there: &Entry) -> Option<String> {
    let describe = |entry: &Entry| match entry.file_kind() {
        FileKind::Directory => "a directory",
        FileKind::File => "a file",
        FileKind::Symlink => "a symbolic link",
        FileKind::Other => "a special file",
    };
    (source.file_kind() != there.file_kind())
        .then(|| format!("the destination has {} where the source has {}", describe(there), describe(source)))
}

/// How two files, or two symbolic links, differ.
fn difference(
    (source, hash): (&Entry, Option<Hash>),
    (there, their_hash): (&Entry, Option<Hash>),
    compare: Compare,
) -> Option<&'static str> {
    match (&source.kind, compare) {
        (_, Compare::Existence) => None,
        (Kind::Symlink(_), _) => (there.kind != source.kind).then_some("its target differs"),
        _ if there.size() != source.size() => Some("its size differs"),
        (_, Compare::Size) => None,
        (_, Compare::SizeAndTime) => {
            (!there.attributes.keeps_time(source.attributes.modified)).then_some("its time differs")
        }
        (_, Compare::Checksum) => (hash.is_none() || hash != their_hash).then_some("its contents differ"),
    }
}

impl<'a> Comparison<'a> {
    pub(super) fn new(
        attempt: &'a Attempt,
        destination: &'a dyn Destination,
        results: &'a Results,
        wants: Sink,
    ) -> io::Result<Self> {
        let scratch = &attempt.agent.storage.scratch;
        Ok(Self {
            attempt,
            destination,
            results,
            wants: Wants::new(wants),
            steps: Spool::new(scratch)?,
            links: Spool::new(scratch)?,
            directories: Spool::new(scratch)?,
            originals: HashMap::new(),
            originals_bytes: 0,
            obstructed: None,
            growth: 0,
            largest_replaced: 0,
        })
    }

    pub(super) fn run(mut self, listing: &mut ListingReader, mut history: History) -> Result<Plan, Halt> {
        let (attempt, tree, results) = (self.attempt, self.destination.tree(), self.results);
        let (mut items, mut pool, mut index) = (Lookahead::new(listing), Pool::default(), 0);
        let (mut paths, deletes) =
            (Spool::new(&attempt.agent.storage.scratch)?, attempt.leads() && attempt.terms.options.delete);
        let deleted_earlier = |row: Row| {
            attempt.progress.count(|tally| tally.to_delete += u64::from(deletes));
            if deletes { results.record(&row) } else { Ok(()) }
        };
        while items.peek()?.is_some() {
            let hashed =
                |item: &Item| if matches!(item.standing, Standing::Own(Some(_))) { item.entry.size() } else { 0 };
            let batch = items.batch(BATCH, HASHED_TOGETHER, hashed)?;
            let found = pool.map(&batch, |item| look(attempt, tree, item));
            attempt.go_on()?;
            for (item, found) in batch.into_iter().zip(found) {
                if let Err(error) = &found {
                    attempt.check(error, tree)?;
                }
                if deletes {
                    paths.push(&(item.entry.path.clone(), item.entry.is_directory()))?;
                }
                let past = history.at(Some(&item.entry.path), deleted_earlier)?;
                self.take(index, item, found, past)?;
                index += 1;
            }
        }
        history.at(None, deleted_earlier)?;
        self.wants.finish()?;
        Ok(Plan {
            steps: self.steps.finish()?,
            links: self.links.finish()?,
            directories: self.directories.finish()?,
            paths: paths.finish()?,
            space: self.growth.saturating_add(self.largest_replaced),
        })
    }

    fn take(&mut self, index: u64, Item { entry, standing }: Item, found: Found, past: Past) -> io::Result<()> {
        self.obstructed.take_if(|(directory, _)| !entry.path.is_below(directory));
        let found = match (&self.obstructed, found) {
            (Some((_, reason)), _) => Err(reason.clone()),
            (None, Ok(Some((there, hash)))) => conflict(&entry, &there).map_or(Ok(Some((there, hash))), Err),
            (None, found) => found.map_err(|error| error.to_string()),
        };
        if entry.is_directory() {
            return self.take_directory(entry, found.map(|there| there.is_some()));
        }
        let skipped = |reason: &str| Row::new(&entry, Outcome::Skipped).because(Outcome::Skipped, reason);
        let row = match (&entry.kind, standing, found) {
            (_, Standing::Foreign, _) => return Ok(()),
            (_, Standing::Young, _) => Some(skipped("it is younger than the minimum age")),
            (Kind::Special, ..) => Some(skipped("not a file, directory or symbolic link")),
            // A later transfer's path could go through it, and so out of the inbox.
            (Kind::Symlink(_), ..) if self.attempt.terms.guest => {
                Some(Row::failed(&entry, "an inbox takes no symbolic links"))
            }
            (Kind::Unreadable(reason), ..) => Some(Row::failed(&entry, format_args!("at the source: {reason}"))),
            (_, _, Err(reason)) => Some(Row::failed(&entry, reason)),
            (_, Standing::Own(hash), Ok(there)) => self.take_file(index, entry, hash.map(|hash| *hash), there, past)?,
        };
        self.attempt.progress.count(|tally| tally.files.found += 1);
        row.map_or(Ok(()), |row| self.results.record(&row))
    }

    fn take_directory(&mut self, entry: Entry, exists: Result<bool, String>) -> io::Result<()> {
        let Attempt { terms, .. } = self.attempt;
        let counts = self.attempt.leads() && self.destination.tree().is_file_system();
        match exists {
            Ok(false) if counts && terms.verify => self.results.also_failed(&entry, "it is missing at the destination"),
            Ok(_) if counts => self.directories.push(&entry),
            Ok(_) => Ok(()),
            Err(reason) => {
                self.obstructed.get_or_insert((entry.path.clone(), reason.clone()));
                if counts { self.results.also_failed(&entry, reason) } else { Ok(()) }
            }
        }
    }

    /// For a file or a symbolic link. Returns its result, unless that comes later.
    fn take_file(
        &mut self,
        index: u64,
        entry: Entry,
        hash: Option<Hash>,
        there: Option<(Entry, Option<Hash>)>,
        past: Past,
    ) -> io::Result<Option<Row>> {
        let (terms, file_system) = (&self.attempt.terms, self.destination.tree().is_file_system());
        let inode = if let Kind::File { shared, .. } = entry.kind { shared.filter(|_| file_system) } else { None };
        let original = inode.and_then(|inode| self.originals.get(&inode).cloned());
        let weight = if original.is_some() { 0 } else { entry.weight() };
        let compare = if terms.verify { Compare::Checksum } else { terms.options.compare };
        if let Some((there, their_hash)) = &there {
            let same_time = there.attributes.keeps_time(entry.attributes.modified);
            let differs = difference((&entry, hash), (there, *their_hash), compare);
            let earlier = past.copy_of(there);
            let kept = match terms.options.overwrite {
                _ if earlier.is_some() => None,
                Overwrite::Never => Some("it differs, and nothing may be overwritten"),
                Overwrite::UnlessNewer if there.attributes.modified > entry.attributes.modified => {
                    Some("the destination's is newer")
                }
                _ => None,
            };
            match (differs, earlier, kept) {
                (Some(how), ..) if terms.verify => return Ok(Some(Row::failed(&entry, how))),
                (Some(_), _, Some(why)) => {
                    return Ok(Some(Row::new(&entry, Outcome::Skipped).because(Outcome::Skipped, why)));
                }
                (Some(_), ..) => {}
                (None, Some(row), _) => {
                    self.need(weight, weight);
                    self.remember(inode, &entry, Some(row.hash));
                    return Ok(Some(row.clone()));
                }
                (None, None, _) => {
                    if matches!(compare, Compare::SizeAndTime | Compare::Checksum) {
                        self.remember(inode, &entry, Some(hash));
                        let stale = !same_time || there.attributes.file_mode() != entry.attributes.file_mode();
                        if stale && kept.is_none() && file_system && entry.file_kind() == FileKind::File {
                            self.steps.push(&Step::Touch(entry.clone()))?;
                        }
                    }
                    return Ok(Some(Row { hash, ..Row::new(&entry, Outcome::Unchanged) }));
                }
            }
        } else if terms.verify {
            return Ok(Some(Row::failed(&entry, "it is missing at the destination")));
        }

        let row = terms.dry_run.then(|| Row::new(&entry, Outcome::WouldCopy));
        let holds = |draft: &Checkpoint| self.destination.holds(&entry.path, &draft.handle, draft.position.offset);
        let draft =
            past.draft.filter(|draft| original.is_none() && entry.file_kind() == FileKind::File && holds(draft));
        let (staged, old) =
            (draft.as_ref().map_or(0, |draft| draft.bytes), there.map_or(0, |(there, _)| there.weight()));
        self.need(weight, staged);
        // The old version stays until the new one is whole.
        let left = weight.saturating_sub(staged);
        (self.growth, self.largest_replaced) =
            (self.growth.saturating_add(left.saturating_sub(old)), self.largest_replaced.max(old.min(left)));
        match (original, &entry.kind) {
            (Some(original), _) => self.links.push(&Link { entry, original })?,
            (None, Kind::Symlink(_)) => self.steps.push(&Step::Symlink(entry))?,
            (None, _) => {
                self.wants.add(index, draft.as_ref().map(|draft| &draft.position))?;
                let original = self.remember(inode, &entry, None);
                self.steps.push(&Step::File { index, entry, draft: draft.map(Box::new), original })?;
            }
        }
        Ok(row)
    }

    fn need(&self, bytes: u64, received: u64) {
        self.attempt.progress.count(|tally| {
            tally.needed_files += 1;
            tally.needed_bytes = tally.needed_bytes.saturating_add(bytes);
            tally.received_bytes = tally.received_bytes.saturating_add(received);
        });
    }

    /// Returns whether the entry has become its file's original.
    fn remember(&mut self, inode: Option<Inode>, entry: &Entry, stored: Option<Option<Hash>>) -> bool {
        let new = |inode: &Inode| self.originals_bytes < ORIGINALS_BYTES && !self.originals.contains_key(inode);
        let Some(inode) = inode.filter(new) else { return false };
        self.originals_bytes += size_of::<(Inode, Original)>() + entry.path.len();
        self.originals.insert(inode, Original { path: entry.path.clone(), stored });
        true
    }
}

fn look(attempt: &Attempt, tree: &dyn Tree, Item { entry, standing }: &Item) -> Found {
    let comparable = match entry.kind {
        Kind::File { .. } | Kind::Symlink(_) => true,
        Kind::Directory | Kind::Prefix => tree.is_file_system(),
        Kind::Special | Kind::Unreadable(_) => false,
    };
    let (Standing::Own(hash), true) = (standing, comparable) else { return Ok(None) };
    let Some(there) = tree.stat(&entry.path)? else { return Ok(None) };
    let worth_reading = hash.is_some() && there.file_kind() == FileKind::File && there.size() == entry.size();
    let hash = worth_reading.then(|| attempt.hash(tree, &entry.path)).transpose()?;
    Ok(Some((there, hash)))
}
