//! Compares the source's listing with what the destination holds, and hands each file to the planner.
//!
//! It changes nothing there, apart from probes.

use std::io;

use spanlease_model::{
    files::{FileKind, Outcome},
    options::Compare,
};
use spanlease_storage::{
    Attributes, BLOCK, BatchRunner, Destination, Entry, EntryKind, FileVersion, Lookahead, SpillWriter, TreePath,
};

use crate::{
    attempt::Attempt,
    checksum::{HASHED_TOGETHER, hash_file},
    digest::Hash,
    error::CopyError,
    hard_links::Deferred,
    journal::{History, PathHistory},
    listing::{Assignment, Item},
    name_collisions::{CollisionDetector, collision_message},
    overlap::OverlapCheck,
    plan::{Candidate, Plan, Planner},
    policy::{CompareResult, conflict},
    reports::ReportRow,
    results::ResultRecorder,
    wire::protocol_error,
};

const BATCH: usize = 128;

/// What the destination has at an item's path, with its hash if the comparison needs that.
type Existing = Option<(Entry, Option<Hash>)>;
type Found = io::Result<Existing>;

pub(crate) struct Comparison<'a, 'p> {
    attempt: &'a Attempt,
    destination: &'a dyn Destination,
    results: &'a ResultRecorder,
    planner: Planner<'a, 'p>,
    deferred: Deferred,
    /// `None` for a verification, which changes nothing.
    overlap: Option<&'a OverlapCheck<'a>>,
    takes_stripes: bool,
    collisions: CollisionDetector,
    directories: SpillWriter<Entry>,
    /// A directory that has something in its way, so that all below it fails for this reason.
    blocked_directory: Option<(TreePath, String)>,
}

impl<'a, 'p> Comparison<'a, 'p> {
    pub(crate) fn new(
        planner: Planner<'a, 'p>,
        overlap: Option<&'a OverlapCheck<'a>>,
        takes_stripes: bool,
    ) -> io::Result<Self> {
        let Planner { attempt, destination, results, .. } = planner;
        let scratch = &attempt.context.storage.scratch;
        let (deferred, collisions, directories) =
            (Deferred::new(scratch), CollisionDetector::new(scratch)?, SpillWriter::new(scratch)?);
        Ok(Self {
            attempt,
            destination,
            results,
            planner,
            deferred,
            overlap,
            takes_stripes,
            collisions,
            directories,
            blocked_directory: None,
        })
    }

    pub(crate) fn run(
        mut self,
        listing: impl Iterator<Item = io::Result<Item>>,
        mut history: History,
    ) -> Result<Plan, CopyError> {
        let (attempt, tree, results) = (self.attempt, self.destination.tree(), self.results);
        let (mut items, mut runner, mut index) = (
            Lookahead::new(listing),
            if attempt.compare_by() == Compare::Checksum { BatchRunner::default() } else { BatchRunner::of(tree) },
            0,
        );
        let (mut paths, deletes) = (
            SpillWriter::new(&attempt.context.storage.scratch)?,
            attempt.is_first_pair() && attempt.terms.options.delete,
        );
        // A deletion is journalled before it is made.
        let deleted_earlier = |row: ReportRow| {
            let is_gone = deletes && tree.stat(&row.path).is_ok_and(|existing| existing.is_none());
            attempt.progress.update(|stats| stats.to_delete += u64::from(is_gone));
            if is_gone { results.record(&row) } else { Ok(()) }
        };
        while items.peek()?.is_some() {
            let hashed =
                |item: &Item| if matches!(item.assignment, Assignment::Own(Some(_))) { item.entry.size() } else { 0 };
            let batch = items.batch(BATCH, HASHED_TOGETHER, hashed)?;
            let absent = tree.known_absent(&Vec::from_iter(batch.iter().map(|item| &item.entry.path)));
            let found = runner.map(&Vec::from_iter(batch.iter().zip(absent)), |&(item, is_absent)| match is_absent {
                true => Ok(None),
                false => look_up(attempt, self.destination, item),
            });
            attempt.check_cancelled()?;
            for (item, found) in batch.into_iter().zip(found) {
                if let Err(error) = &found {
                    attempt.check_fatal(error, tree)?;
                }
                paths.push(&(item.entry.path.clone(), item.entry.is_directory()))?;
                let path_history = history.at(Some(&item.entry.path), deleted_earlier)?;
                self.take(index, item, found, path_history)?;
                index += 1;
            }
        }
        history.at(None, deleted_earlier)?;
        self.deferred.resolve(&mut self.planner)?;
        Ok(self.planner.finish(self.directories.finish()?, paths.finish()?)?)
    }

    /// What was found, or why the entry cannot go there.
    fn check_path(&mut self, entry: &Entry, found: Found) -> io::Result<Result<Existing, String>> {
        let tree = self.destination.tree();
        self.blocked_directory.take_if(|(directory, _)| !entry.path.is_below(directory));
        Ok(match (&self.blocked_directory, found) {
            (Some((_, reason)), _) => Err(reason.clone()),
            (None, Ok(Some((existing, hash)))) => {
                let first = if tree.is_file_system() { self.collisions.earlier_name(tree, &existing)? } else { None };
                let problem = first.as_ref().map(collision_message).or_else(|| conflict(entry.file_kind(), &existing));
                problem.map_or(Ok(Some((existing, hash))), Err)
            }
            (None, found) => found.map_err(|error| error.to_string()),
        })
    }

    fn take(&mut self, index: u64, item: Item, found: Found, path_history: PathHistory) -> Result<(), CopyError> {
        let Item { entry, assignment, mut striped, unreadable } = item;
        let answers_for_it = self.planner.answers_for(striped.as_deref());
        // The source has found out since that it cannot be read.
        if striped.take_if(|_| entry.file_kind() != FileKind::File || unreadable.is_some()).is_some() && !answers_for_it
        {
            return Ok(());
        }
        let fits = |it: &FileVersion| (it.size, it.attributes) == (entry.size(), entry.attributes) && it.size > BLOCK;
        if striped.as_deref().is_some_and(|it| !self.takes_stripes || !fits(it) || entry.linked_inode().is_some()) {
            return Err(protocol_error("a file that cannot be striped").into());
        }
        let (found, terms) = (self.check_path(&entry, found)?, &self.attempt.terms);
        if entry.is_directory() {
            return self.take_directory(entry, found.map(|found| found.map(|(existing, _)| existing)));
        }
        let skipped = |reason: &str| ReportRow::new(&entry, Outcome::Skipped).because(Outcome::Skipped, reason);
        let row = match (&entry.kind, assignment, found) {
            (_, Assignment::OtherPair, _) => {
                self.planner.keep_staged_file(path_history.staged.as_ref());
                return Ok(());
            }
            (_, Assignment::TooRecent, _) if terms.options.atomic => Some(ReportRow::failed(
                &entry,
                "it is younger than the minimum age, and an atomic copy is whole or not made",
            )),
            (_, Assignment::TooRecent, _) => {
                self.results.note_gap(&entry.path, Outcome::Skipped);
                Some(skipped("it is younger than the minimum age"))
            }
            (EntryKind::Special, ..) => Some(skipped("not a file, directory or symbolic link")),
            // A later transfer's path could go through it, and so out of the inbox.
            (EntryKind::Symlink(_), ..) if terms.guest => {
                Some(ReportRow::failed(&entry, "an inbox takes no symbolic links"))
            }
            (EntryKind::Unreadable(reason), ..) => {
                Some(ReportRow::failed(&entry, format_args!("at the source: {reason}")))
            }
            (_, _, Err(reason)) => Some(ReportRow::failed(&entry, reason)),
            (_, Assignment::Own(hash), Ok(existing)) => {
                let candidate = Candidate {
                    striped,
                    unreadable,
                    ..self.candidate(index, entry, hash.map(|hash| *hash), existing, path_history)
                };
                if candidate.file.is_some() || candidate.compared == CompareResult::Unknown {
                    self.deferred.push(candidate)?;
                } else {
                    self.planner.take(candidate)?;
                }
                None
            }
        };
        self.attempt.progress.update(|stats| stats.files.found += u64::from(answers_for_it));
        Ok(row.filter(|_| answers_for_it).map_or(Ok(()), |row| self.results.record(&row))?)
    }

    fn take_directory(&mut self, entry: Entry, existing: Result<Option<Entry>, String>) -> Result<(), CopyError> {
        let Attempt { terms, .. } = self.attempt;
        if let Some(overlap) = self.overlap {
            overlap.check_source(&entry.path, entry.file_id, self.planner.requests)?;
            existing
                .iter()
                .flatten()
                .try_for_each(|existing| overlap.check_destination(existing, false, self.planner.requests))?;
        }
        let (is_first_pair, is_made) = (self.attempt.is_first_pair(), self.destination.tree().is_file_system());
        let problem = match existing {
            Ok(Some(existing)) => {
                if existing.file_id.is_volume {
                    self.planner.add_volume(existing.path);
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
                self.blocked_directory.get_or_insert((entry.path.clone(), reason.clone()));
                Some(reason)
            }
        };
        match problem {
            Some(reason) if is_first_pair => self.results.record_unlisted_failure(&entry, reason)?,
            None if is_first_pair && is_made => self.directories.push(&entry)?,
            _ => {}
        }
        Ok(())
    }

    /// For a file or a symbolic link.
    fn candidate(
        &self,
        index: u64,
        entry: Entry,
        hash: Option<Hash>,
        existing: Existing,
        path_history: PathHistory,
    ) -> Candidate {
        let (compare, is_file_system) = (self.attempt.compare_by(), self.destination.tree().is_file_system());
        let (mut compared, mut is_stale, mut earlier) = (CompareResult::Same, false, None);
        if let Some((existing, their_hash)) = &existing {
            let measured = std::cell::OnceCell::new();
            let keeps_time =
                || *measured.get_or_init(|| self.destination.keeps_time(existing, entry.attributes.modified));
            compared = CompareResult::of((&entry, hash), (existing, *their_hash), compare, keeps_time);
            earlier = path_history.copy_of(existing, self.destination).cloned();
            let fixes_attributes =
                matches!(compare, Compare::SizeAndTime | Compare::Checksum) && !self.attempt.terms.verify;
            let is_file = entry.file_kind() == FileKind::File;
            let has_mode = existing.attributes.mode & Attributes::NO_MODE == 0;
            let attributes_differ = || {
                (has_mode && existing.attributes.file_mode() != entry.attributes.file_mode())
                    || (is_file_system && keeps_time() != Some(true))
            };
            is_stale = fixes_attributes
                && compared.difference().is_none()
                && (entry.metadata != existing.metadata || (is_file && attributes_differ()));
        }
        let file = entry.linked_inode().filter(|_| is_file_system && !self.attempt.terms.verify);
        let (file, existing) =
            (file.map(|inode| (inode, entry.size(), entry.attributes)), existing.map(|(existing, _)| existing));
        Candidate {
            file,
            index,
            entry,
            hash,
            existing,
            compared,
            is_stale,
            earlier,
            staged: path_history.staged,
            striped: None,
            unreadable: None,
        }
    }
}

fn look_up(attempt: &Attempt, destination: &dyn Destination, Item { entry, assignment, .. }: &Item) -> Found {
    let tree = destination.tree();
    let hash = match (&entry.kind, assignment) {
        (EntryKind::Special | EntryKind::Unreadable(_), _) => return Ok(None),
        (_, Assignment::Own(hash)) => hash.as_ref(),
        // It may be another name of one that is this pair's.
        _ if tree.is_file_system() => None,
        _ => return Ok(None),
    };
    let Some(mut existing) = tree.stat(&entry.path)? else {
        return Ok(tree.has_prefix(&entry.path)?.then(|| (Entry::bare(entry.path.clone(), EntryKind::Prefix), None)));
    };
    if entry.metadata.is_some() && !entry.is_directory() {
        existing.metadata = tree.metadata(&existing, &attempt.terms.options.metadata())?;
    }
    let worth_reading = hash.is_some() && existing.file_kind() == FileKind::File && existing.size() == entry.size();
    let hash = worth_reading.then(|| hash_file(attempt, tree, &entry.path)).transpose()?;
    Ok(Some((existing, hash)))
}
