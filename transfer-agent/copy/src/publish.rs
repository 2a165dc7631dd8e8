//! An atomic copy's dealings with what is there already: a directory of its name, and older versions beside that.
//!
//! All that will go is found and checked during the scan. It is renamed into the staging once the new directory has its
//! name, and is deleted with that.

use std::{io, time::Duration};

use spanlease_model::{
    RootedPath,
    files::{FileKind, Outcome},
    inert,
    options::{Compare, DEFAULT_MAX_DELETE},
    problem::{Code, Failure},
};
use spanlease_storage::{
    CopyTarget, Destination, Entry, EntryKind, Lookahead, SpillFile, SpillWriter, TreePath, Version, Versions,
};

use crate::{
    attempt::Attempt,
    error::CopyError,
    listing::{Item, ListingHeader},
    overlap::OverlapCheck,
    policy::{CompareResult, conflict},
    reports::ReportRow,
    requests::Requester,
    results::{ResultRecorder, earlier_rows},
};

/// For a reader that has opened a directory just before it was renamed away.
const READERS_FINISH_WITHIN: Duration = Duration::from_millis(500);

pub(crate) struct Publication<'a> {
    attempt: &'a Attempt,
    versions: Versions,
    /// The directory that it is swapped with, and what only that has.
    replaced: Option<(Version, SpillFile<Entry>)>,
    surplus: Vec<Version>,
    /// An older publication is being repeated, which must not undo a newer one.
    is_superseded: bool,
}

pub(crate) fn differs(attempt: &Attempt, how: &str) -> CopyError {
    let (path, advice) = (inert(attempt.to.to_string()), "--replace swaps it for the new one");
    Failure::new(Code::AlreadyExists, format!("destination {path} exists and differs: {how}; {advice}")).into()
}

/// As far as a listing shows. What it cannot show is left to the comparison, unless a difference means a swap.
fn difference(attempt: &Attempt, source: &Entry, existing: &Entry, destination: &dyn Destination) -> Option<String> {
    let (compare, replaces) = (attempt.compare_by(), attempt.terms.options.replace);
    if source.file_kind() != existing.file_kind() || source.is_directory() {
        return conflict(source.file_kind(), existing);
    }
    let by = match compare {
        _ if replaces => Compare::SizeAndTime,
        Compare::Checksum => Compare::Size,
        other => other,
    };
    let keeps_time = || destination.keeps_time(existing, source.attributes.modified);
    let compared = CompareResult::of((source, None), (existing, None), by, keeps_time);
    let may_differ = compared == CompareResult::Unknown
        || compare == Compare::Checksum
        || source.linked_inode().is_some() != existing.linked_inode().is_some()
        || (source.file_kind() == FileKind::File && source.attributes.file_mode() != existing.attributes.file_mode());
    compared.difference().or((replaces && may_differ).then_some("it may differ")).map(String::from)
}

/// Why a directory with this in it cannot be deleted whole.
fn obstacle(entry: &Entry) -> Option<String> {
    match &entry.kind {
        EntryKind::Unreadable(reason) => Some(reason.clone()),
        _ => entry.file_id.is_volume.then(|| "it is another file system".into()),
    }
}

fn row_of(version: &Version, outcome: Outcome) -> ReportRow {
    ReportRow::new(&Entry::bare(TreePath(format!("../{}", version.name).into()), EntryKind::Directory), outcome)
}

impl<'a> Publication<'a> {
    /// `None` for an ordinary copy.
    pub(crate) fn of(attempt: &'a Attempt) -> Result<Option<Self>, CopyError> {
        let (options, about) = (&attempt.terms.options, |error| attempt.destination_error(&error, None));
        if !options.atomic {
            return Ok(None);
        }
        let versions = attempt.context.storage.versions(&attempt.copy_target()).map_err(about)?;
        options.latest.iter().try_for_each(|name| versions.check_link(name)).map_err(about)?;
        Ok(Some(Self { attempt, versions, replaced: None, surplus: Vec::new(), is_superseded: false }))
    }

    pub(crate) fn replaces(&self) -> bool {
        self.replaced.is_some()
    }

    /// Holds the directory that is there against the whole listing, so that every pair comes to the same answer.
    pub(crate) fn survey(
        &mut self,
        published: &dyn Destination,
        listing: &SpillFile<Item>,
        (overlap, requests): (&OverlapCheck<'_>, &mut Requester),
    ) -> Result<(), CopyError> {
        let (attempt, options) = (self.attempt, &self.attempt.terms.options);
        let is_copied =
            |item: &io::Result<Item>| item.as_ref().map_or(true, |it| it.entry.file_kind() != FileKind::Other);
        let mut source = Lookahead::new(listing.read().filter(is_copied).map(|item| item.map(|item| item.entry)));
        let (mut extraneous, mut count) = (SpillWriter::new(&attempt.context.storage.scratch)?, 0);
        let (mut is_same, mut stays) = (true, None);
        let mut note = |path: &TreePath, how: &str| {
            is_same = false;
            if options.replace { Ok(()) } else { Err(differs(attempt, &format!("{}: {how}", inert(&path.0)))) }
        };
        let walked = published.tree().walk(&TreePath::default(), &mut |existing| {
            attempt.check_cancelled()?;
            while let Some(missing) = source.next_if(|next| next.path < existing.path)? {
                note(&missing.path, "only the source has it")?;
            }
            stays = stays.take().or_else(|| Some(format!("{}: {}", inert(&existing.path.0), obstacle(&existing)?)));
            let listed = source.next_if(|next| next.path == existing.path)?;
            match listed.as_ref().map(|listed| difference(attempt, listed, &existing, published)) {
                Some(how) => how.map_or(Ok(()), |how| note(&existing.path, &how))?,
                None => {
                    note(&existing.path, "only the destination has it")?;
                    count += 1;
                    extraneous.push(&existing)?;
                }
            }
            if existing.is_directory() {
                overlap.check_destination(&existing, listed.is_none(), requests)?;
            }
            Ok(true)
        })?;
        walked.map_err(|error| attempt.destination_error(&error, Some(published.tree())))?;
        source.peek()?.map_or(Ok(()), |missing| note(&missing.path, "only the source has it"))?;
        if is_same {
            return Ok(());
        }
        let most = options.max_delete.unwrap_or(DEFAULT_MAX_DELETE);
        let too_many = || format!("{count} that the source lacks would be deleted, and --max-delete is {most}");
        if let Some(why) = stays.or((count > most).then(too_many)) {
            let detail = format!("destination {} is not replaced: {why}", inert(attempt.to.to_string()));
            return Err(Failure::new(Code::InvalidRequest, detail).into());
        }
        let current = self.versions.current().map_err(|error| attempt.destination_error(&error, None))?;
        attempt.progress.update(|stats| stats.to_delete += if attempt.is_first_pair() { count } else { 0 });
        self.replaced = Some((current, extraneous.finish()?));
        Ok(())
    }

    /// Chooses the old versions that go. None of them is the source, holds it, or has a link beside it that leads there.
    pub(crate) fn find_surplus(&mut self, source: ListingHeader, requests: &mut Requester) -> Result<(), CopyError> {
        let (attempt, options) = (self.attempt, &self.attempt.terms.options);
        let about = |error: io::Error| attempt.destination_error(&error, None);
        self.is_superseded = options.changes_siblings()
            && !self.replaces()
            && self.versions.is_superseded(options.latest.as_deref()).map_err(about)?;
        if self.is_superseded {
            attempt
                .progress
                .warn("a newer version has been published since, so no link is moved and no old version removed");
            return Ok(());
        }
        let Some((keep, (parent, _))) = options.keep.filter(|_| attempt.is_first_pair()).zip(attempt.to.split_last())
        else {
            return Ok(());
        };
        for version in self.versions.surplus(keep).map_err(about)? {
            let Ok(destination) = format!("{parent}/{}", version.name).parse::<RootedPath>() else { continue };
            let copy_target = CopyTarget { task: attempt.task, destination, atomic: false };
            let old = attempt.context.storage.destination(&copy_target, attempt.attempt_id(), true).map_err(about)?;
            let (overlap, mut is_whole) = (OverlapCheck::new(attempt, &*old, source)?, true);
            overlap.check_top(requests)?;
            old.tree().avoid_other_writers(attempt.task);
            let walked = old.tree().walk(&TreePath::default(), &mut |entry| {
                attempt.check_cancelled()?;
                is_whole &= obstacle(&entry).is_none();
                if entry.is_directory() {
                    overlap.check_destination(&entry, true, requests)?;
                }
                Ok(is_whole)
            })?;
            if self.versions.is_linked(&version, options.latest.as_deref()).map_err(about)? {
                attempt.progress.warn("an old version stays beyond --keep, since a link beside it leads there");
            } else if walked.is_err() || !is_whole {
                attempt.progress.warn("an old version stays beyond --keep, since a part of it is in use, unreadable or another file system");
            } else {
                attempt.progress.update(|stats| stats.to_delete += 1);
                self.surplus.push(version);
            }
        }
        Ok(())
    }

    fn record_replaced(&self, outcome: Outcome, results: &ResultRecorder) -> io::Result<()> {
        let mut entries = self.replaced.iter().flat_map(|(_, extraneous)| extraneous.read());
        entries.try_for_each(|entry| results.record(&ReportRow::new(&entry?, outcome)))
    }

    /// Records what a real run would delete.
    pub(crate) fn predict(&self, results: &ResultRecorder) -> io::Result<()> {
        if self.attempt.is_first_pair() {
            self.record_replaced(Outcome::WouldDelete, results)?;
        }
        self.surplus.iter().try_for_each(|version| results.record(&row_of(version, Outcome::WouldDelete)))
    }

    /// Call it before any data is sent.
    pub(crate) fn check_storage(&self) -> io::Result<()> {
        if self.replaces() { self.versions.check_exchange() } else { Ok(()) }
    }

    /// Gives the new directory its name, unless it `has_name` already, moves the link, and renames old versions away.
    pub(crate) fn finish(&self, has_name: bool, results: &ResultRecorder) -> io::Result<()> {
        let (attempt, options) = (self.attempt, &self.attempt.terms.options);
        for row in earlier_rows(attempt).filter(|row| row.outcome == Outcome::Deleted) {
            attempt.progress.update(|stats| stats.to_delete += 1);
            results.record(&row)?;
        }
        if !has_name {
            let replaced = self.replaced.as_ref().map(|(version, _)| version);
            self.versions.publish(replaced, options.keep.map(|_| attempt.terms.began_at))?;
            self.record_replaced(Outcome::Deleted, results).and_then(|()| results.flush())?;
        }
        options.latest.iter().filter(|_| !self.is_superseded).try_for_each(|name| self.versions.link(name))?;
        for version in &self.surplus {
            let retire = |is_linked: bool| if is_linked { Ok(false) } else { self.versions.retire(version) };
            match self.versions.is_linked(version, None).and_then(retire) {
                Ok(true) => results.record(&row_of(version, Outcome::Deleted)).and_then(|()| results.flush())?,
                Ok(false) => {
                    attempt.progress.warn("an old version stays beyond --keep, since it has changed or been linked to")
                }
                Err(error) => {
                    attempt.progress.update(|stats| stats.files.found += 1);
                    let reason = format_args!("it cannot be removed: {error}");
                    results.record(&row_of(version, Outcome::Failed).because(Outcome::Failed, reason))?;
                }
            }
        }
        if self.replaces() || !self.surplus.is_empty() { attempt.sleep(READERS_FINISH_WITHIN) } else { Ok(()) }
    }
}
