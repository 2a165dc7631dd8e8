//! Compares the source's listing with what the destination holds, and hands each file to the planner.
//!
//! It changes nothing there, apart from probes.

use std::io;

use spanlease_model::{
    files::{FileKind, Outcome},
    options::Compare,
};
use spanlease_storage::{Attributes, Destination, Entry, Kind, Lookahead, Pool, Spool, TreePath};

use crate::{
    attempt::Attempt,
    checksum::{HASHED_TOGETHER, hash_file},
    digest::Hash,
    error::Halt,
    hard_links::Deferred,
    journal::{History, Past},
    listing::{Item, ListingReader, Standing},
    name_collisions::{Aliases, taken_for},
    overlap::Overlap,
    plan::{Candidate, Plan, Planner},
    policy::{Likeness, conflict},
    reports::Row,
    results::Results,
};

const BATCH: usize = 128;

/// What the destination has at an item's path, with its hash if the comparison needs that.
type There = Option<(Entry, Option<Hash>)>;
type Found = io::Result<There>;

pub(crate) struct Comparison<'a, 'p> {
    attempt: &'a Attempt,
    destination: &'a dyn Destination,
    results: &'a Results,
    planner: Planner<'a, 'p>,
    deferred: Deferred,
    /// `None` for a verification, which changes nothing.
    overlap: Option<&'a Overlap<'a>>,
    aliases: Aliases,
    directories: Spool<Entry>,
    /// A directory that has something in its way, so that all below it fails for this reason.
    obstructed: Option<(TreePath, String)>,
}

impl<'a, 'p> Comparison<'a, 'p> {
    pub(crate) fn new(planner: Planner<'a, 'p>, overlap: Option<&'a Overlap<'a>>) -> io::Result<Self> {
        let Planner { attempt, destination, results, .. } = planner;
        let scratch = &attempt.context.storage.scratch;
        let (deferred, aliases, directories) = (Deferred::new(scratch), Aliases::new(scratch)?, Spool::new(scratch)?);
        Ok(Self { attempt, destination, results, planner, deferred, overlap, aliases, directories, obstructed: None })
    }

    pub(crate) fn run(mut self, listing: &mut ListingReader, mut history: History) -> Result<Plan, Halt> {
        let (attempt, tree, results) = (self.attempt, self.destination.tree(), self.results);
        let (mut items, mut pool, mut index) = (Lookahead::new(listing), Pool::default(), 0);
        let (mut paths, deletes) =
            (Spool::new(&attempt.context.storage.scratch)?, attempt.leads() && attempt.terms.options.delete);
        // A deletion is noted before it is made.
        let deleted_earlier = |row: Row| {
            let is_gone = deletes && tree.stat(&row.path).is_ok_and(|there| there.is_none());
            attempt.progress.count(|tally| tally.to_delete += u64::from(is_gone));
            if is_gone { results.record(&row) } else { Ok(()) }
        };
        while items.peek()?.is_some() {
            let hashed =
                |item: &Item| if matches!(item.standing, Standing::Own(Some(_))) { item.entry.size() } else { 0 };
            let batch = items.batch(BATCH, HASHED_TOGETHER, hashed)?;
            let found = pool.map(&batch, |item| look(attempt, self.destination, item));
            attempt.go_on()?;
            for (item, found) in batch.into_iter().zip(found) {
                if let Err(error) = &found {
                    attempt.check(error, tree)?;
                }
                paths.push(&(item.entry.path.clone(), item.entry.is_directory()))?;
                let past = history.at(Some(&item.entry.path), deleted_earlier)?;
                self.take(index, item, found, past)?;
                index += 1;
            }
        }
        history.at(None, deleted_earlier)?;
        self.deferred.resolve(&mut self.planner)?;
        Ok(self.planner.finish(self.directories.finish()?, paths.finish()?)?)
    }

    /// What was found, or why the entry cannot go there.
    fn clear_way(&mut self, entry: &Entry, found: Found) -> io::Result<Result<There, String>> {
        let tree = self.destination.tree();
        self.obstructed.take_if(|(directory, _)| !entry.path.is_below(directory));
        Ok(match (&self.obstructed, found) {
            (Some((_, reason)), _) => Err(reason.clone()),
            (None, Ok(Some((there, hash)))) => {
                let first = if tree.is_file_system() { self.aliases.earlier_name(tree, &there)? } else { None };
                let trouble = first.as_ref().map(taken_for).or_else(|| conflict(entry.file_kind(), &there));
                trouble.map_or(Ok(Some((there, hash))), Err)
            }
            (None, found) => found.map_err(|error| error.to_string()),
        })
    }

    fn take(&mut self, index: u64, item: Item, found: Found, past: Past) -> Result<(), Halt> {
        let Item { entry, standing, unreadable } = item;
        let (found, terms) = (self.clear_way(&entry, found)?, &self.attempt.terms);
        if entry.is_directory() {
            return self.take_directory(entry, found.map(|found| found.map(|(there, _)| there)));
        }
        let skipped = |reason: &str| Row::new(&entry, Outcome::Skipped).because(Outcome::Skipped, reason);
        let row = match (&entry.kind, standing, found) {
            (_, Standing::Foreign, _) => {
                self.planner.keep_draft(past.draft.as_ref());
                return Ok(());
            }
            (_, Standing::Young, _) if terms.options.atomic => {
                Some(Row::failed(&entry, "it is younger than the minimum age, and an atomic copy is whole or not made"))
            }
            (_, Standing::Young, _) => Some(skipped("it is younger than the minimum age")),
            (Kind::Special, ..) => Some(skipped("not a file, directory or symbolic link")),
            // A later transfer's path could go through it, and so out of the inbox.
            (Kind::Symlink(_), ..) if terms.guest => Some(Row::failed(&entry, "an inbox takes no symbolic links")),
            (Kind::Unreadable(reason), ..) => Some(Row::failed(&entry, format_args!("at the source: {reason}"))),
            (_, _, Err(reason)) => Some(Row::failed(&entry, reason)),
            (_, Standing::Own(hash), Ok(there)) => {
                let candidate =
                    Candidate { unreadable, ..self.candidate(index, entry, hash.map(|hash| *hash), there, past) };
                if candidate.file.is_some() || candidate.likeness == Likeness::Unknown {
                    self.deferred.push(candidate)?;
                } else {
                    self.planner.take(candidate)?;
                }
                None
            }
        };
        self.attempt.progress.count(|tally| tally.files.found += 1);
        Ok(row.map_or(Ok(()), |row| self.results.record(&row))?)
    }

    fn take_directory(&mut self, entry: Entry, there: Result<Option<Entry>, String>) -> Result<(), Halt> {
        let Attempt { terms, .. } = self.attempt;
        if let Some(overlap) = self.overlap {
            overlap.check_source(&entry.path, entry.identity, self.planner.wants)?;
            there.iter().flatten().try_for_each(|there| overlap.check_destination(there, false, self.planner.wants))?;
        }
        let (leads, is_made) = (self.attempt.leads(), self.destination.tree().is_file_system());
        let trouble = match there {
            Ok(Some(there)) => {
                if there.identity.is_volume {
                    self.planner.add_volume(there.path);
                }
                if terms.add_only {
                    return Ok(());
                }
                None
            }
            Ok(None) if is_made && terms.verify => Some("it is missing at the destination".into()),
            Ok(None) if is_made && terms.dry_run => {
                self.destination.check_writable(&entry.path).err().map(|it| it.to_string())
            }
            Ok(None) => None,
            Err(reason) => {
                self.obstructed.get_or_insert((entry.path.clone(), reason.clone()));
                Some(reason)
            }
        };
        match trouble {
            Some(reason) if leads => self.results.also_failed(&entry, reason)?,
            None if leads && is_made => self.directories.push(&entry)?,
            _ => {}
        }
        Ok(())
    }

    /// For a file or a symbolic link.
    fn candidate(&self, index: u64, entry: Entry, hash: Option<Hash>, there: There, past: Past) -> Candidate {
        let (compare, is_file_system) = (self.attempt.compare_by(), self.destination.tree().is_file_system());
        let (mut likeness, mut is_stale, mut earlier) = (Likeness::Same, false, None);
        if let Some((there, their_hash)) = &there {
            let measured = std::cell::OnceCell::new();
            let keeps_time = || *measured.get_or_init(|| self.destination.keeps_time(there, entry.attributes.modified));
            likeness = Likeness::of((&entry, hash), (there, *their_hash), compare, keeps_time);
            earlier = past.copy_of(there, self.destination).cloned();
            let is_mended = matches!(compare, Compare::SizeAndTime | Compare::Checksum) && !self.attempt.terms.verify;
            let is_file = entry.file_kind() == FileKind::File;
            let has_mode = there.attributes.mode & Attributes::NO_MODE == 0;
            let differs_outwardly = || {
                (has_mode && there.attributes.file_mode() != entry.attributes.file_mode())
                    || (is_file_system && keeps_time() != Some(true))
            };
            is_stale = is_mended
                && likeness.difference().is_none()
                && (entry.metadata != there.metadata || (is_file && differs_outwardly()));
        }
        let file = entry.shared().filter(|_| is_file_system && !self.attempt.terms.verify);
        let (file, there) = (file.map(|inode| (inode, entry.size(), entry.attributes)), there.map(|(there, _)| there));
        Candidate { file, index, entry, hash, there, likeness, is_stale, earlier, draft: past.draft, unreadable: None }
    }
}

fn look(attempt: &Attempt, destination: &dyn Destination, Item { entry, standing, .. }: &Item) -> Found {
    let tree = destination.tree();
    let hash = match (&entry.kind, standing) {
        (Kind::Special | Kind::Unreadable(_), _) => return Ok(None),
        (_, Standing::Own(hash)) => hash.as_ref(),
        // It may be another name of one that is this pair's.
        _ if tree.is_file_system() => None,
        _ => return Ok(None),
    };
    let Some(mut there) = tree.stat(&entry.path)? else {
        return Ok(tree.has_prefix(&entry.path)?.then(|| (Entry::bare(entry.path.clone(), Kind::Prefix), None)));
    };
    if entry.metadata.is_some() && !entry.is_directory() {
        there.metadata = tree.metadata(&there, &attempt.terms.options.metadata())?;
    }
    let worth_reading = hash.is_some() && there.file_kind() == FileKind::File && there.size() == entry.size();
    let hash = worth_reading.then(|| hash_file(attempt, tree, &entry.path)).transpose()?;
    Ok(Some((there, hash)))
}
