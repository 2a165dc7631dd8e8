//! One file at the destination, from its first block until it is handed to the committer.
//!
//! Its blocks arrive in any order and on any stream, and so may those of a reading that the source has given up. It owns
//! the latest reading's staged file, and knows which blocks of that are verified.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    ops::Range,
    sync::{Arc, mpsc},
};

use spanlease_storage::{BLOCK, Destination, Entry, EntryKind, FileVersion, Staging, TreePath};

use crate::{
    attempt::Attempt,
    commit::CommitOp,
    digest::{BlockSet, Hash, Subtree, block_count, hash_mismatch},
    error::{CopyError, stopped},
    journal::{Event, Interval, Staged},
    pace::Pace,
    place::Placement,
    plan::FileStep,
    received_file::ReceivedFile,
    reports::ReportRow,
    results::ResultRecorder,
    stripes::SharedFile,
    tally::Tally,
    unsynced::Held,
    wire::{Reading, protocol_error},
};

/// Where the destination's workers put what they receive.
pub(crate) struct Sink<'a> {
    pub(crate) attempt: &'a Attempt,
    pub(crate) destination: &'a dyn Destination,
    pub(crate) staging: &'a dyn Staging,
    pub(crate) results: &'a ResultRecorder,
    pub(crate) shared_files: &'a [SharedFile<'a>],
    pub(crate) commits: mpsc::SyncSender<Vec<CommitOp>>,
    pub(crate) pace: Pace<'a>,
}

pub(crate) struct IncomingFile {
    number: u64,
    /// `None` once it is concluded.
    step: Option<FileStep>,
    draft: Option<Draft>,
}

/// What has come of one reading.
struct Draft {
    reading: Reading,
    /// Its blocks are taken off the streams even if there is nowhere to put them.
    received: io::Result<Arc<ReceivedFile>>,
    /// Those that this pair is to bring.
    wanted: Range<u64>,
    verified: BlockSet,
    in_hand: BTreeSet<u64>,
    open_intervals: BTreeMap<u64, OpenInterval>,
    /// In the verified blocks, from any attempt.
    tally: Tally,
    /// Set once the source has said that it is whole, to the hash that came with that.
    vouched: Option<Option<Hash>>,
}

struct OpenInterval {
    blocks: BlockSet,
    tally: Tally,
    held: Held,
}

/// A block that has been written.
pub(crate) struct WrittenBlock {
    pub(crate) subtree: Subtree,
    pub(crate) tally: Tally,
    pub(crate) held: Held,
}

impl Sink<'_> {
    pub(crate) fn queue(&self, ops: Vec<CommitOp>) -> io::Result<()> {
        self.commits.send(ops).map_err(|_| stopped())
    }

    /// This may wait for other copies.
    pub(crate) fn count(&self, tally: Tally) -> io::Result<()> {
        self.attempt.progress.count_received(tally);
        self.pace.on_moved(tally.bytes, tally.savings.total() > 0)
    }

    pub(crate) fn count_as_discarded(&self, Tally { bytes, savings }: Tally) {
        self.attempt.progress.update(|stats| {
            stats.savings = stats.savings.combine(savings, u64::saturating_sub);
            stats.received_bytes = stats.received_bytes.saturating_sub(bytes);
            stats.discarded_bytes += bytes;
        });
    }

    /// Records that a file could not be staged. The committer must still hear of its turn.
    pub(crate) fn fail(&self, entry: &Entry, error: &io::Error) -> Result<(), CopyError> {
        self.attempt.check_fatal(error, self.staging.tree())?;
        Ok(self.results.record(&ReportRow::failed(entry, error))?)
    }

    fn reopen(&self, entry: &Entry, staged: &Staged) -> io::Result<Arc<ReceivedFile>> {
        self.staging.reopen(&entry.path, &staged.version, &staged.handle, &staged.part_tags).map(ReceivedFile::new)
    }

    fn discard(&self, received: io::Result<Arc<ReceivedFile>>, tally: Tally) -> io::Result<()> {
        self.count_as_discarded(tally);
        received.map_or(Ok(()), |received| self.queue(vec![CommitOp::Discard(received)]))
    }

    /// The scan could only estimate what a file would send.
    fn correct_need(&self, step: &FileStep, bytes: u64) {
        self.attempt.progress.update(|stats| {
            stats.needed_bytes = stats.needed_bytes.saturating_sub(step.bytes_to_send).saturating_add(bytes)
        });
    }

    fn placement(&self, step: FileStep, version: FileVersion, tally: Tally, hash: Hash) -> Placement {
        self.correct_need(&step, tally.bytes);
        let (FileVersion { size, attributes, change_id }, mut planned) = (version, step.planned);
        // If another file has taken this name at the source, the other names never had these bytes.
        let inode = planned.entry.linked_inode().filter(|inode| step.link_target && inode.number == change_id.0);
        (planned.entry.kind, planned.entry.attributes) = (EntryKind::File { size, holes: 0, linked: None }, attributes);
        Placement { planned, hash: Some(hash), link_target: inode.map(|_| step.index), savings: tally.savings }
    }
}

fn not_asked_for() -> io::Error {
    protocol_error("a file or a block that was not asked for")
}

impl IncomingFile {
    pub(crate) fn new(number: u64, step: FileStep) -> Self {
        Self { number, step: Some(step), draft: None }
    }

    pub(crate) fn is_concluded(&self) -> bool {
        self.step.is_none()
    }

    /// `None` once it is concluded.
    pub(crate) fn path(&self) -> Option<&TreePath> {
        self.step.as_ref().map(|step| &step.planned.entry.path)
    }

    pub(crate) fn is_striped(&self) -> bool {
        self.step.as_ref().is_some_and(|step| step.stripe.is_some())
    }

    /// Throws away all that has been staged, in any attempt.
    fn start_over(&mut self, sink: &Sink<'_>) -> io::Result<()> {
        let step = self.step.as_mut().filter(|step| step.stripe.is_none()).ok_or_else(not_asked_for)?;
        if let Some(stale) = step.staged.take() {
            sink.discard(sink.reopen(&step.planned.entry, &stale), stale.tally())?;
        }
        self.draft.take().map_or(Ok(()), |draft| sink.discard(draft.received, draft.tally))
    }

    /// That of this reading, if it is the latest.
    fn draft_of(&mut self, reading: &Reading) -> Option<&mut Draft> {
        self.draft.as_mut().filter(|draft| draft.reading == *reading)
    }

    /// The same, but a later reading takes the place of what there is.
    fn turn_to(&mut self, sink: &Sink<'_>, reading: &Reading) -> io::Result<Option<&mut Draft>> {
        if self.is_concluded() || self.draft.as_ref().is_some_and(|draft| draft.reading.number >= reading.number) {
            return Ok(self.draft_of(reading));
        }
        if !reading.resumes {
            self.start_over(sink)?;
        }
        let step = self.step.as_mut().filter(|step| step.index == reading.index).ok_or_else(not_asked_for)?;
        let (entry, version, all) = (&step.planned.entry, reading.version, 0..block_count(reading.version.size));
        let (received, wanted, verified, tally) =
            match (step.stripe.map(|it| &sink.shared_files[it]), step.staged.take()) {
                _ if !reading.resumes => {
                    let created = sink.staging.create(&entry.path, &version).map(ReceivedFile::new);
                    (created, all, BlockSet::new(version.size), Tally::default())
                }
                (Some(SharedFile { stripe, received }), _) if stripe.version == version && self.draft.is_none() => {
                    (Ok(received.clone()), stripe.blocks.clone(), stripe.held(), Tally::default())
                }
                (None, Some(staged)) if staged.version == version => {
                    let tally = staged.tally();
                    (sink.reopen(entry, &staged), all, staged.blocks, tally)
                }
                _ => return Err(not_asked_for()),
            };
        let (in_hand, open_intervals) = Default::default();
        let draft =
            Draft { reading: *reading, received, wanted, verified, in_hand, open_intervals, tally, vouched: None };
        Ok(Some(self.draft.insert(draft)))
    }

    /// Returns where to write the block, if anywhere.
    pub(crate) fn begin_block(
        &mut self,
        sink: &Sink<'_>,
        reading: &Reading,
        block: u64,
    ) -> Result<Option<Arc<ReceivedFile>>, CopyError> {
        let Some(draft) = self.turn_to(sink, reading)? else { return Ok(None) };
        if !draft.wanted.contains(&block) || draft.verified.contains(block) || !draft.in_hand.insert(block) {
            return Err(not_asked_for().into());
        }
        match &draft.received {
            // If the disk is full, the rest would cross the WAN for nothing.
            Err(error) => sink.attempt.check_fatal(error, sink.staging.tree()).map(|()| None),
            Ok(received) => Ok(Some(received.clone())),
        }
    }

    pub(crate) fn end_block(
        &mut self,
        sink: &Sink<'_>,
        reading: &Reading,
        block: WrittenBlock,
    ) -> Result<(), CopyError> {
        let WrittenBlock { subtree, tally, held } = block;
        let (Some(step), Some(draft)) = (&self.step, self.draft.as_mut().filter(|it| it.reading == *reading)) else {
            sink.count_as_discarded(tally);
            return Ok(());
        };
        let size = reading.version.size;
        draft.in_hand.remove(&subtree.first);
        draft.verified.insert(subtree);
        draft.tally += tally;
        if size <= BLOCK {
            draft.vouched = Some(None);
            return self.conclude_if_whole(sink, Some(held.queued()));
        }
        let per_interval = sink.destination.checkpoint_interval(size) / BLOCK;
        let index = subtree.first / per_interval;
        let mut interval = OpenInterval { blocks: BlockSet::new(size), tally, held };
        if let Some(earlier) = draft.open_intervals.remove(&index) {
            interval.blocks = earlier.blocks;
            interval.tally += earlier.tally;
            interval.held.absorb(earlier.held);
        }
        interval.blocks.insert(subtree);
        let blocks = index * per_interval..block_count(size).min((index + 1) * per_interval);
        if interval.blocks.first_missing(blocks).is_some() {
            draft.open_intervals.insert(index, OpenInterval { held: interval.held.parked(), ..interval });
        } else if let Ok(received) = &draft.received {
            let (OpenInterval { blocks, tally: Tally { bytes, savings }, held }, handle) =
                (interval, received.staged.handle());
            let interval = Interval {
                handle,
                version: reading.version,
                index,
                subtrees: blocks.subtrees(),
                bytes,
                part_tag: None,
                savings,
            };
            let (received, path) = (received.clone(), step.planned.entry.path.clone());
            sink.queue(vec![CommitOp::Journal {
                received,
                path,
                event: Event::Interval(interval),
                held: Some(held.queued()),
            }])?;
        }
        self.conclude_if_whole(sink, None)
    }

    /// The source has given this reading up in the middle of a block, of which it has sent this much.
    pub(crate) fn abandon(&mut self, sink: &Sink<'_>, reading: &Reading, tally: Tally) -> Result<(), CopyError> {
        sink.count_as_discarded(tally);
        let given_up = || io::Error::other("it has changed at the source, or cannot be read");
        if self.is_striped() {
            return Err(CopyError::Unstriped(given_up()));
        }
        let Some(draft) = self.draft_of(reading) else { return Ok(()) };
        draft.open_intervals.clear();
        Ok(sink.discard(std::mem::replace(&mut draft.received, Err(given_up())), std::mem::take(&mut draft.tally))?)
    }

    /// The source has sent all blocks of this reading, and the file has not changed.
    pub(crate) fn vouch(&mut self, sink: &Sink<'_>, reading: &Reading, hash: Option<Hash>) -> Result<(), CopyError> {
        self.turn_to(sink, reading)?.ok_or_else(not_asked_for)?.vouched = Some(hash);
        self.conclude_if_whole(sink, None)
    }

    fn conclude_if_whole(&mut self, sink: &Sink<'_>, held: Option<Held>) -> Result<(), CopyError> {
        let is_whole = |it: &mut Draft| it.vouched.is_some() && it.verified.first_missing(it.wanted.clone()).is_none();
        let Some(Draft { reading, received, verified, tally, vouched, .. }) = self.draft.take_if(is_whole) else {
            return Ok(());
        };
        let (step, stated) = (self.step.take().ok_or_else(not_asked_for)?, vouched.flatten());
        let mut ops = vec![CommitOp::Pass(self.number)];
        match (received, verified.root()) {
            (Err(error), _) => sink.fail(&step.planned.entry, &error)?,
            (Ok(received), Some(hash)) if step.stripe.is_none() => {
                if stated.is_some_and(|stated| stated != hash) {
                    received.fail(hash_mismatch());
                }
                let placement = sink.placement(step, reading.version, tally, hash).into();
                ops = vec![CommitOp::Place { received, placement, turn: Some(self.number), held }];
            }
            (Ok(received), _) => {
                sink.correct_need(&step, tally.bytes);
                let (path, event) = (step.planned.entry.path, stated.map(Event::Vouched));
                ops.extend(event.map(|event| CommitOp::Journal { received, path, event, held: None }));
            }
        }
        Ok(sink.queue(ops)?)
    }

    /// For a small file that has arrived whole, and is staged by the worker that has it.
    pub(crate) fn conclude_in_memory(
        &mut self,
        sink: &Sink<'_>,
        reading: &Reading,
        (tally, hash): (Tally, Hash),
    ) -> io::Result<Placement> {
        self.start_over(sink)?;
        let step = self.step.take().filter(|step| step.index == reading.index).ok_or_else(not_asked_for)?;
        Ok(sink.placement(step, reading.version, tally, hash))
    }

    pub(crate) fn conclude_as_unreadable(&mut self, sink: &Sink<'_>, reason: &str) -> Result<(), CopyError> {
        if self.is_striped() {
            return Err(CopyError::Unstriped(io::Error::other(format!("at the source: {reason}"))));
        }
        self.start_over(sink)?;
        let step = self.step.take().ok_or_else(not_asked_for)?;
        sink.results.record(&ReportRow::failed(&step.planned.entry, format_args!("at the source: {reason}")))?;
        Ok(sink.queue(vec![CommitOp::Pass(self.number)])?)
    }
}
