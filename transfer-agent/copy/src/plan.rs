//! Decides what happens to each file, and what space that takes. The plan is on disk, since it may have a step for each.

use std::{
    collections::{BTreeMap, HashSet},
    io,
};

use serde::{Deserialize, Serialize};
use spanlease_model::files::{FileKind, Outcome};
use spanlease_storage::{Attributes, Destination, Entry, Inode, Sorted, Sorter, Spool, Spooled, Stamp, TreePath};

use crate::{
    attempt::Attempt,
    digest::Hash,
    journal::Checkpoint,
    policy::{Likeness, protects},
    reports::Row,
    requests::Wants,
    results::Results,
};

/// A source's file or symbolic link, beside what the destination has under its name.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Candidate {
    /// The same for all names of one version of a file, if it has several and the destination can link them.
    pub(crate) file: Option<(Inode, u64, Attributes)>,
    /// It counts the listing's items.
    pub(crate) index: u64,
    pub(crate) entry: Entry,
    /// The source's, if it has been read.
    pub(crate) hash: Option<Hash>,
    pub(crate) there: Option<Entry>,
    pub(crate) likeness: Likeness,
    /// What is there has another mode, time or metadata.
    pub(crate) is_stale: bool,
    /// What is there is this transfer's own copy.
    pub(crate) earlier: Option<Row>,
    pub(crate) draft: Option<Checkpoint>,
    /// Why the source cannot open it, where the scan knows that.
    pub(crate) unreadable: Option<String>,
}

pub(crate) enum Decision {
    /// What is there stays as it is.
    Leave(Row),
    Touch(Row),
    Copy,
}

/// A name that is to be written, and what the scan has seen there.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Slot {
    pub(crate) entry: Entry,
    pub(crate) seen: Option<Entry>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Step {
    /// An original is what its file's other names will be linked to. `weight` is what the file is expected to send.
    File {
        index: u64,
        slot: Slot,
        draft: Option<Box<Checkpoint>>,
        original: bool,
        weight: u64,
    },
    Symlink(Slot),
    /// Only its mode, time or metadata differ.
    Touch(Slot, Row),
}

/// Another name for a file.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Link {
    /// The original's.
    pub(crate) index: u64,
    pub(crate) slot: Slot,
    /// Set if the original is there already.
    pub(crate) stored: Option<Original>,
}

/// A file at the destination whose bytes are known to be the source's.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Original {
    pub(crate) path: TreePath,
    pub(crate) size: u64,
    /// It has one of these, unless somebody has changed it.
    pub(crate) times: [Stamp; 2],
    pub(crate) hash: Option<Hash>,
}

pub(crate) struct Plan {
    pub(crate) steps: Spooled<Step>,
    /// In the order of their originals.
    pub(crate) links: Sorted<Link>,
    pub(crate) directories: Spooled<Entry>,
    /// Every path that the source has, and whether it is a directory.
    pub(crate) paths: Spooled<(TreePath, bool)>,
    /// For the destination's own directory and each other file system below it: the free space that the copy needs there
    /// at its fullest.
    pub(crate) space: Vec<(TreePath, u64)>,
    /// The handles of the earlier attempts' drafts that some pair may go on from.
    pub(crate) drafts: HashSet<String>,
}

#[derive(Default)]
struct Space {
    growth: u64,
    largest_replaced: u64,
}

pub(crate) struct Planner<'a, 'p> {
    pub(crate) attempt: &'a Attempt,
    pub(crate) destination: &'a dyn Destination,
    pub(crate) results: &'a Results,
    pub(crate) wants: &'p mut Wants,
    steps: Spool<Step>,
    links: Sorter<Link>,
    space: BTreeMap<TreePath, Space>,
    drafts: HashSet<String>,
    block: u64,
    /// Otherwise the whole size of a file may have to be sent.
    source_counts_holes: bool,
}

impl<'a, 'p> Planner<'a, 'p> {
    pub(crate) fn new(
        attempt: &'a Attempt,
        destination: &'a dyn Destination,
        results: &'a Results,
        wants: &'p mut Wants,
        source_counts_holes: bool,
    ) -> io::Result<Self> {
        let scratch = &attempt.context.storage.scratch;
        Ok(Self {
            attempt,
            destination,
            results,
            wants,
            steps: Spool::new(scratch)?,
            links: Sorter::new(scratch),
            space: [Default::default()].into(),
            drafts: HashSet::new(),
            block: destination.block_size(),
            source_counts_holes,
        })
    }

    pub(crate) fn add_volume(&mut self, directory: TreePath) {
        self.space.entry(directory).or_default();
    }

    pub(crate) fn keep_draft(&mut self, draft: Option<&Checkpoint>) {
        self.drafts.extend(draft.map(|draft| draft.handle.clone()));
    }

    /// `names` is how many of the names of what is there will get the same mode and time.
    pub(crate) fn decide(&self, candidate: &Candidate, names: u64) -> Decision {
        let (Candidate { entry, hash, earlier, .. }, verifies) = (candidate, self.attempt.terms.verify);
        let Some(there) = &candidate.there else {
            return if verifies {
                Decision::Leave(Row::failed(entry, "it is missing at the destination"))
            } else {
                Decision::Copy
            };
        };
        let protected = || earlier.is_none().then(|| protects(self.attempt, entry, there, self.destination)).flatten();
        let unchanged = Row { hash: *hash, ..Row::new(entry, Outcome::Unchanged) };
        match (candidate.likeness.difference(), earlier) {
            (Some(how), _) if verifies => Decision::Leave(Row::failed(entry, how)),
            (Some(_), _) => protected().map_or(Decision::Copy, Decision::Leave),
            (None, Some(row)) => Decision::Leave(row.clone()),
            (None, None) if !candidate.is_stale || protected().is_some() => Decision::Leave(unchanged),
            // A mode or time belongs to all names of a file, and some may be outside this tree.
            (None, None) if there.shared().is_some_and(|inode| inode.names > names) => Decision::Copy,
            (None, None) if entry.file_kind() == FileKind::Symlink || !self.destination.tree().is_file_system() => {
                Decision::Copy
            }
            (None, None) => Decision::Touch(unchanged),
        }
    }

    /// For a file whose other names are of no concern.
    pub(crate) fn take(&mut self, candidate: Candidate) -> io::Result<()> {
        match self.decide(&candidate, 1) {
            Decision::Leave(row) => self.leave(&candidate, &row, true),
            Decision::Touch(row) => self.touch(candidate, row),
            Decision::Copy => self.copy(candidate, false),
        }
    }

    /// If it is an earlier attempt's copy, `was_sent` is false for a link.
    pub(crate) fn leave(&mut self, candidate: &Candidate, row: &Row, was_sent: bool) -> io::Result<()> {
        if row.outcome == Outcome::Copied {
            let weight = if was_sent { self.weight(&candidate.entry) } else { 0 };
            self.need(weight, weight);
        }
        self.results.record(row)
    }

    pub(crate) fn touch(&mut self, Candidate { entry, there: seen, .. }: Candidate, row: Row) -> io::Result<()> {
        if self.attempt.terms.dry_run {
            self.results.record(&row)
        } else {
            self.steps.push(&Step::Touch(Slot { entry, seen }, row))
        }
    }

    /// Records a failure that is known already, and in a dry run what would happen. False for a failure.
    fn foresee(&self, Candidate { entry, unreadable, .. }: &Candidate) -> io::Result<bool> {
        let dry_run = self.attempt.terms.dry_run;
        let unwritable =
            || dry_run.then(|| self.destination.check_writable(&entry.path))?.err().map(|error| error.to_string());
        match unreadable.as_ref().map(|reason| format!("at the source: {reason}")).or_else(unwritable) {
            Some(reason) => self.results.record(&Row::failed(entry, reason)).map(|()| false),
            None if dry_run => self.results.record(&Row::new(entry, Outcome::WouldCopy)).map(|()| true),
            None => Ok(true),
        }
    }

    /// Files must come in the order of the listing, which may be gone through twice.
    pub(crate) fn copy(&mut self, candidate: Candidate, original: bool) -> io::Result<()> {
        if !self.foresee(&candidate)? {
            return Ok(());
        }
        let Candidate { index, entry, there: seen, draft, .. } = candidate;
        let is_resumable = |draft: &Checkpoint| {
            let facts = draft.position.facts;
            entry.file_kind() == FileKind::File && (facts.size, facts.attributes) == (entry.size(), entry.attributes)
        };
        let held = |draft: Checkpoint| {
            Some((self.destination.holds(&entry.path, &draft.handle, draft.position.offset)?, draft))
        };
        let (taken, draft) = draft.filter(is_resumable).and_then(held).unzip();
        let weight = self.weight(&entry);
        self.need(weight, draft.as_ref().map_or(0, |draft| draft.bytes));
        self.keep_draft(draft.as_ref());
        self.reserve(&entry, seen.as_ref(), taken.unwrap_or(0));
        if entry.file_kind() == FileKind::Symlink {
            return self.steps.push(&Step::Symlink(Slot { entry, seen }));
        }
        self.wants.add(index, draft.as_ref().map(|draft| &draft.position))?;
        self.steps.push(&Step::File { index, slot: Slot { entry, seen }, draft: draft.map(Box::new), original, weight })
    }

    pub(crate) fn link(&mut self, mut candidate: Candidate, index: u64, stored: Option<Original>) -> io::Result<()> {
        candidate.unreadable.take_if(|_| stored.is_some());
        if !self.foresee(&candidate)? {
            return Ok(());
        }
        self.need(0, 0);
        let heap = 3 * candidate.entry.path.len();
        self.links.push(Link { index, slot: Slot { entry: candidate.entry, seen: candidate.there }, stored }, heap)
    }

    fn weight(&self, entry: &Entry) -> u64 {
        if self.source_counts_holes { entry.weight() } else { entry.size() }
    }

    fn need(&self, bytes: u64, received: u64) {
        self.attempt.progress.count(|tally| {
            tally.needed_files += 1;
            tally.needed_bytes = tally.needed_bytes.saturating_add(bytes);
            tally.received_bytes = tally.received_bytes.saturating_add(received);
        });
    }

    /// `taken` is the space that its draft has already.
    fn reserve(&mut self, entry: &Entry, seen: Option<&Entry>, taken: u64) {
        let blocks = |entry: &Entry| entry.weight().checked_next_multiple_of(self.block).unwrap_or(u64::MAX);
        // The old version stays until the new one is whole, and for good if it has another name.
        let (left, old) =
            (blocks(entry).saturating_sub(taken), seen.filter(|it| it.shared().is_none()).map_or(0, blocks));
        self.attempt.progress.pad(blocks(entry) - entry.weight());
        let volume =
            (self.space.len() > 1).then(|| entry.path.ancestors().filter(|it| self.space.contains_key(it)).last());
        let space = self.space.entry(volume.flatten().unwrap_or_default()).or_default();
        space.growth = space.growth.saturating_add(left.saturating_sub(old));
        space.largest_replaced = space.largest_replaced.max(old.min(left));
    }

    pub(crate) fn finish(self, directories: Spooled<Entry>, paths: Spooled<(TreePath, bool)>) -> io::Result<Plan> {
        let space = self
            .space
            .into_iter()
            .map(|(volume, it)| (volume, it.growth.saturating_add(it.largest_replaced)))
            .collect();
        Ok(Plan {
            steps: self.steps.finish()?,
            links: self.links.finish()?,
            directories,
            paths,
            space,
            drafts: self.drafts,
        })
    }
}
