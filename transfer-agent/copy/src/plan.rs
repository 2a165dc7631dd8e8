//! Decides what happens to each file, and what space that takes. The plan is on disk, since it may have a step for
//! each.
//!
//! A crash loses the plan, and the next attempt makes another.

use std::{
    collections::{BTreeMap, HashSet},
    io,
    ops::Range,
};

use serde::{Deserialize, Serialize};
use spanlease_model::files::{FileKind, Outcome};
use spanlease_storage::{
    Attributes, BLOCK, Destination, Entry, EntryKind, ExternalSorter, FileVersion, Inode, Sorted, SpillFile,
    SpillWriter, Timestamp, TreePath,
};

use crate::{
    attempt::Attempt,
    delta::BaseSurvey,
    digest::{BlockSet, Hash, block_count},
    journal::Staged,
    marker_names::MarkerNames,
    partition::{MAX_STRIPED_FILES, stripe_of},
    policy::{CompareResult, refuse_overwrite},
    reports::ReportRow,
    requests::Requester,
    results::ResultRecorder,
    tally::Tally,
    wire::{Part, protocol_error},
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
    pub(crate) existing: Option<Entry>,
    pub(crate) compared: CompareResult,
    /// What is there has another mode, time or metadata.
    pub(crate) is_stale: bool,
    /// What is there is this transfer's own copy.
    pub(crate) earlier: Option<ReportRow>,
    pub(crate) staged: Option<Staged>,
    /// The version of which every pair copies a stripe.
    pub(crate) striped: Option<Box<FileVersion>>,
    /// Why the source cannot open it, where the scan knows that.
    pub(crate) unreadable: Option<String>,
}

pub(crate) enum Decision {
    /// What is there stays as it is.
    Keep(ReportRow),
    Touch(ReportRow),
    Copy,
}

/// A name that is to be written, and what the scan has seen there.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct PlannedFile {
    pub(crate) entry: Entry,
    pub(crate) seen: Option<Entry>,
}

/// A file that the source is asked for.
#[derive(Serialize, Deserialize)]
pub(crate) struct FileStep {
    pub(crate) index: u64,
    pub(crate) planned: PlannedFile,
    pub(crate) staged: Option<Box<Staged>>,
    /// Its place among the plan's stripes.
    pub(crate) stripe: Option<usize>,
    /// Other names will be linked to it.
    pub(crate) link_target: bool,
    /// What it is expected to send.
    pub(crate) bytes_to_send: u64,
}

/// This pair's part in one file.
pub(crate) struct Stripe {
    pub(crate) planned: PlannedFile,
    /// The one that the scan has found. No other goes into the staged file.
    pub(crate) version: FileVersion,
    pub(crate) blocks: Range<u64>,
    /// What earlier attempts have stored, of all stripes.
    pub(crate) staged: Option<Staged>,
}

impl Stripe {
    pub(crate) fn held(&self) -> BlockSet {
        self.staged.as_ref().map_or(BlockSet::new(self.version.size), |staged| staged.blocks.clone())
    }

    pub(crate) fn path(&self) -> &TreePath {
        &self.planned.entry.path
    }
}

/// A file of which only the mode, time or metadata differ.
#[derive(Serialize, Deserialize)]
pub(crate) struct Touch {
    pub(crate) entry: Entry,
    pub(crate) seen: Entry,
    pub(crate) row: ReportRow,
}

/// Another name for a file.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct HardLink {
    /// The link target's.
    pub(crate) index: u64,
    pub(crate) planned: PlannedFile,
    /// Set if the link target is there already.
    pub(crate) stored: Option<LinkTarget>,
}

/// A file at the destination whose bytes are known to be the source's.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct LinkTarget {
    pub(crate) path: TreePath,
    pub(crate) size: u64,
    /// It has one of these, unless somebody has changed it.
    pub(crate) times: [Timestamp; 2],
    pub(crate) hash: Option<Hash>,
}

pub(crate) struct Plan {
    pub(crate) files: SpillFile<FileStep>,
    pub(crate) stripes: Vec<Stripe>,
    pub(crate) touches: SpillFile<Touch>,
    /// The symbolic links to make, and in a dry run the marker files too.
    pub(crate) markers: SpillFile<PlannedFile>,
    pub(crate) marker_count: usize,
    /// In the order of their link targets.
    pub(crate) links: Sorted<HardLink>,
    pub(crate) directories: SpillFile<Entry>,
    /// Every path that the source has, and whether it is a directory.
    pub(crate) paths: SpillFile<(TreePath, bool)>,
    /// For the destination's own directory and each other file system below it: the free space that the copy needs
    /// there at its fullest.
    pub(crate) space: Vec<(TreePath, u64)>,
    /// About what all pairs need together, if the files that striped ones replace stay until the end. `None` if none does.
    pub(crate) space_with_stripes: Option<u64>,
    /// The handles of the earlier attempts' staged files that some pair may go on from.
    pub(crate) staged_handles: HashSet<String>,
}

#[derive(Default)]
struct Space {
    growth: u64,
    largest_replaced: u64,
}

impl Space {
    /// A file has `left` to take, and frees `old` when it is placed.
    fn add(&mut self, left: u64, old: u64) {
        self.growth = self.growth.saturating_add(left.saturating_sub(old));
        self.largest_replaced = self.largest_replaced.max(old.min(left));
    }

    fn at_its_fullest(&self) -> u64 {
        self.growth.saturating_add(self.largest_replaced)
    }
}

pub(crate) struct Planner<'a, 'p> {
    pub(crate) attempt: &'a Attempt,
    pub(crate) destination: &'a dyn Destination,
    pub(crate) results: &'a ResultRecorder,
    pub(crate) requests: &'p mut Requester,
    files: SpillWriter<FileStep>,
    stripes: Vec<Stripe>,
    touches: SpillWriter<Touch>,
    markers: SpillWriter<PlannedFile>,
    marker_count: usize,
    marker_names: MarkerNames,
    links: ExternalSorter<HardLink>,
    space: BTreeMap<TreePath, Space>,
    /// On any file system: what the striped files have left to take, and what the others need.
    striped_space: u64,
    unstriped_space: Space,
    staged_handles: HashSet<String>,
    block: u64,
    /// Otherwise the whole size of a file may have to be sent.
    source_counts_holes: bool,
    base: BaseSurvey<'a>,
}

impl<'a, 'p> Planner<'a, 'p> {
    pub(crate) fn new(
        attempt: &'a Attempt,
        destination: &'a dyn Destination,
        results: &'a ResultRecorder,
        requests: &'p mut Requester,
        (source_counts_holes, base): (bool, BaseSurvey<'a>),
    ) -> io::Result<Self> {
        let scratch = &attempt.context.storage.scratch;
        Ok(Self {
            attempt,
            destination,
            results,
            requests,
            files: SpillWriter::new(scratch)?,
            stripes: Vec::new(),
            touches: SpillWriter::new(scratch)?,
            markers: SpillWriter::new(scratch)?,
            marker_count: 0,
            marker_names: MarkerNames::of(attempt),
            links: ExternalSorter::new(scratch),
            space: [Default::default()].into(),
            striped_space: 0,
            unstriped_space: Space::default(),
            staged_handles: HashSet::new(),
            block: destination.block_size(),
            source_counts_holes,
            base,
        })
    }

    pub(crate) fn add_volume(&mut self, directory: TreePath) {
        self.space.entry(directory).or_default();
    }

    pub(crate) fn keep_staged_file(&mut self, staged: Option<&Staged>) {
        self.staged_handles.extend(staged.map(|staged| staged.handle.clone()));
    }

    /// The first pair answers for a striped file. The others only bring blocks, and count nothing else of it.
    pub(crate) fn answers_for(&self, striped: Option<&FileVersion>) -> bool {
        striped.is_none() || self.attempt.is_first_pair()
    }

    /// `names` is how many of the names of what is there will get the same mode and time.
    pub(crate) fn decide(&self, candidate: &Candidate, names: u64) -> Decision {
        let (Candidate { entry, hash, earlier, .. }, verifies) = (candidate, self.attempt.terms.verify);
        let Some(existing) = &candidate.existing else {
            return if verifies {
                Decision::Keep(ReportRow::failed(entry, "it is missing at the destination"))
            } else {
                Decision::Copy
            };
        };
        let protected =
            || earlier.is_none().then(|| refuse_overwrite(self.attempt, entry, existing, self.destination)).flatten();
        let unchanged = ReportRow { hash: *hash, ..ReportRow::new(entry, Outcome::Unchanged) };
        match (candidate.compared.difference(), earlier) {
            (Some(how), _) if verifies => Decision::Keep(ReportRow::failed(entry, how)),
            (Some(_), _) => protected().map_or(Decision::Copy, Decision::Keep),
            (None, Some(row)) => Decision::Keep(row.clone()),
            (None, None) if !candidate.is_stale || protected().is_some() => Decision::Keep(unchanged),
            // A mode or time belongs to all names of a file, and some may be outside this tree.
            (None, None) if existing.linked_inode().is_some_and(|inode| inode.link_count > names) => Decision::Copy,
            (None, None) if entry.file_kind() == FileKind::Symlink || !self.destination.tree().is_file_system() => {
                Decision::Copy
            }
            (None, None) => Decision::Touch(unchanged),
        }
    }

    /// For a file whose other names are of no concern.
    pub(crate) fn take(&mut self, candidate: Candidate) -> io::Result<()> {
        match self.decide(&candidate, 1) {
            Decision::Keep(row) => self.keep(&candidate, &row, true),
            Decision::Touch(row) => self.touch(candidate, row),
            Decision::Copy => self.copy(candidate, false),
        }
    }

    /// If it is an earlier attempt's copy, `was_sent` is false for a link.
    pub(crate) fn keep(&mut self, candidate: &Candidate, row: &ReportRow, was_sent: bool) -> io::Result<()> {
        if !self.answers_for(candidate.striped.as_deref()) {
            return Ok(());
        }
        if row.outcome == Outcome::Copied {
            let bytes_to_send = if was_sent { self.bytes_to_send(&candidate.entry) } else { 0 };
            self.need(bytes_to_send, Tally { bytes: bytes_to_send, savings: row.savings });
        }
        self.results.record(row)
    }

    pub(crate) fn touch(&mut self, candidate: Candidate, row: ReportRow) -> io::Result<()> {
        let Candidate { entry, existing, striped, .. } = candidate;
        match existing.filter(|_| !self.attempt.terms.dry_run) {
            _ if !self.answers_for(striped.as_deref()) => Ok(()),
            Some(seen) => self.touches.push(&Touch { entry, seen, row }),
            None => self.results.record(&row),
        }
    }

    /// Records a failure that is known already, and in a dry run what would happen. False for a failure.
    fn predict(&self, Candidate { entry, unreadable, .. }: &Candidate) -> io::Result<bool> {
        let dry_run = self.attempt.terms.dry_run;
        let unwritable =
            || dry_run.then(|| self.destination.check_writable(&entry.path))?.err().map(|error| error.to_string());
        match unreadable.as_ref().map(|reason| format!("at the source: {reason}")).or_else(unwritable) {
            Some(reason) => self.results.record(&ReportRow::failed(entry, reason)).map(|()| false),
            None if dry_run && !self.marker_names.is_marker(entry) => {
                self.results.record(&ReportRow::new(entry, Outcome::WouldCopy)).map(|()| true)
            }
            None => Ok(true),
        }
    }

    /// Files must come in the order of the listing, which may be gone through twice.
    pub(crate) fn copy(&mut self, candidate: Candidate, link_target: bool) -> io::Result<()> {
        if !self.predict(&candidate)? {
            return Ok(());
        }
        let Candidate { index, entry, existing: seen, staged, striped, .. } = candidate;
        let is_resumable = |Staged { version, .. }: &Staged| {
            entry.file_kind() == FileKind::File
                && (version.size, version.attributes) == (entry.size(), entry.attributes)
                && striped.as_ref().is_none_or(|striped| **striped == *version)
        };
        let held = |staged: Staged| {
            let end = entry.size().min(staged.blocks.end().saturating_mul(BLOCK));
            Some((self.destination.staged_bytes(&entry.path, &staged.handle, end)?, staged))
        };
        let (taken, staged) = staged.filter(is_resumable).and_then(held).unzip();
        let (bytes_to_send, planned) = (self.bytes_to_send(&entry), PlannedFile { entry, seen });
        self.keep_staged_file(staged.as_ref());
        if striped.is_none() || self.attempt.is_first_pair() {
            let holes = planned.entry.size().saturating_sub(bytes_to_send);
            self.attempt
                .progress
                .update(|stats| stats.needed_hole_bytes = stats.needed_hole_bytes.saturating_add(holes));
        }
        if let Some(version) = striped {
            return self.copy_stripe(index, planned, *version, (staged, taken.unwrap_or(0)));
        }
        self.need(bytes_to_send, staged.as_ref().map(Staged::tally).unwrap_or_default());
        let (left, old) = self.reserve(&planned, taken.unwrap_or(0));
        self.unstriped_space.add(left, old);
        let is_link = matches!(planned.entry.kind, EntryKind::Symlink(_));
        if is_link || (self.attempt.terms.dry_run && self.marker_names.is_marker(&planned.entry)) {
            self.marker_count += 1;
            return self.markers.push(&planned);
        }
        let part = |staged: &Staged| Part { version: staged.version, held: staged.blocks.subtrees(), stripe: None };
        self.requests.add(index, staged.as_ref().map(part), self.base.note(&planned.entry, planned.seen.as_ref()))?;
        let staged = staged.map(Box::new);
        self.files.push(&FileStep { index, planned, staged, stripe: None, link_target, bytes_to_send })
    }

    fn copy_stripe(
        &mut self,
        index: u64,
        planned: PlannedFile,
        version: FileVersion,
        (staged, taken): (Option<Staged>, u64),
    ) -> io::Result<()> {
        if self.stripes.len() == MAX_STRIPED_FILES {
            return Err(protocol_error("too many striped files"));
        }
        let (terms, earlier) = (&self.attempt.terms, staged.as_ref().map(Staged::tally).unwrap_or_default());
        let interval = self.destination.checkpoint_interval(version.size);
        let blocks = stripe_of(version.size, interval, terms.pair, terms.other_pairs);
        let stripe = Stripe { planned: planned.clone(), version, blocks: blocks.clone(), staged };
        let (held, left) = (stripe.held(), self.bytes_to_send(&planned.entry).saturating_sub(earlier.bytes));
        // Taken as a difference, so that the pairs' parts add up exactly.
        let before = |block| {
            let all = held.count_missing(0..block_count(version.size)).max(1);
            (u128::from(left) * u128::from(held.count_missing(0..block)) / u128::from(all)) as u64
        };
        let bytes_to_send = before(blocks.end) - before(blocks.start);
        self.attempt.progress.update(|stats| stats.needed_bytes = stats.needed_bytes.saturating_add(bytes_to_send));
        if self.attempt.is_first_pair() {
            self.need(earlier.bytes, earlier);
            let (left, _) = self.reserve(&planned, taken);
            self.striped_space = self.striped_space.saturating_add(left);
        }
        let has_basis = self.base.note(&planned.entry, planned.seen.as_ref());
        self.requests.add(index, Some(Part { version, held: held.subtrees(), stripe: Some(blocks) }), has_basis)?;
        self.stripes.push(stripe);
        let stripe = Some(self.stripes.len() - 1);
        self.files.push(&FileStep { index, planned, staged: None, stripe, link_target: false, bytes_to_send })
    }

    pub(crate) fn link(&mut self, mut candidate: Candidate, index: u64, stored: Option<LinkTarget>) -> io::Result<()> {
        candidate.unreadable.take_if(|_| stored.is_some());
        if !self.predict(&candidate)? {
            return Ok(());
        }
        self.need(0, Tally::default());
        let heap = 3 * candidate.entry.path.len();
        self.links.push(
            HardLink { index, planned: PlannedFile { entry: candidate.entry, seen: candidate.existing }, stored },
            heap,
        )
    }

    fn bytes_to_send(&self, entry: &Entry) -> u64 {
        if self.source_counts_holes { entry.allocated_bytes() } else { entry.size() }
    }

    fn need(&self, bytes: u64, received: Tally) {
        self.attempt.progress.count_received(received);
        self.attempt.progress.update(|stats| {
            stats.needed_files += 1;
            stats.needed_bytes = stats.needed_bytes.saturating_add(bytes);
        });
    }

    /// `taken` is the space that its staged file has already. Returns what it has left to take, and what it frees.
    fn reserve(&mut self, PlannedFile { entry, seen }: &PlannedFile, taken: u64) -> (u64, u64) {
        let blocks = |entry: &Entry| entry.allocated_bytes().checked_next_multiple_of(self.block).unwrap_or(u64::MAX);
        // The old version stays until the new one is whole, and for good if it has another name.
        let (left, old) = (
            blocks(entry).saturating_sub(taken),
            seen.as_ref().filter(|it| it.linked_inode().is_none()).map_or(0, blocks),
        );
        self.attempt.progress.pad(blocks(entry) - entry.allocated_bytes());
        let volume =
            (self.space.len() > 1).then(|| entry.path.ancestors().filter(|it| self.space.contains_key(it)).last());
        self.space.entry(volume.flatten().unwrap_or_default()).or_default().add(left, old);
        (left, old)
    }

    pub(crate) fn finish(self, directories: SpillFile<Entry>, paths: SpillFile<(TreePath, bool)>) -> io::Result<Plan> {
        self.requests.describe_base(self.base.fingerprints())?;
        let space = self.space.into_iter().map(|(volume, it)| (volume, it.at_its_fullest())).collect();
        let unstriped =
            self.unstriped_space.at_its_fullest().saturating_mul(1 + u64::from(self.attempt.terms.other_pairs));
        let replaces = self.stripes.iter().any(|stripe| stripe.planned.seen.is_some());
        let space_with_stripes = replaces.then_some(self.striped_space.saturating_add(unstriped));
        Ok(Plan {
            files: self.files.finish()?,
            stripes: self.stripes,
            touches: self.touches.finish()?,
            markers: self.markers.finish()?,
            marker_count: self.marker_count,
            links: self.links.finish()?,
            directories,
            paths,
            space,
            space_with_stripes,
            staged_handles: self.staged_handles,
        })
    }
}
