//! Takes files off the stream into staged files, and checks their hashes.
//!
//! It owns the small files that wait in memory for others, and waits while too much is written and not yet synced. Those
//! two are all that a crash makes the source send again.

use std::{
    io,
    sync::{Arc, mpsc},
    thread,
};

use spanlease_storage::{BatchRunner, Destination, Entry, EntryKind, FileVersion, Lookahead, StagedFile, Staging};

use crate::{
    attempt::Attempt,
    commit::{self, Action, CommitOp, Committer, Placement, ReceivedFile},
    digest::{Digest, Hash, hash_mismatch},
    error::CopyError,
    journal::{Checkpoint, Journal},
    plan::{HardLink, LinkTarget, Plan, PlannedFile, Step},
    reports::ReportRow,
    results::ResultRecorder,
    small_files::{self, Contents, SmallFile},
    unsynced::Unsynced,
    wire::{ContentRecord, RecordReader, ResumePoint, protocol_error},
};

struct Writer<'a> {
    attempt: &'a Attempt,
    staging: &'a dyn Staging,
    results: &'a ResultRecorder,
    contents: RecordReader,
    changes: mpsc::SyncSender<Vec<CommitOp>>,
    unsynced: Unsynced,
    /// They are staged before anything that follows them, so that names are placed in the order of the listing.
    small_files: Vec<SmallFile>,
    runner: BatchRunner,
}

/// One try at one file.
struct Incoming<'a> {
    entry: &'a Entry,
    version: FileVersion,
    /// Its bytes are taken off the stream even if there is nowhere to put them.
    received: io::Result<Arc<ReceivedFile>>,
    digest: Digest,
    /// What has arrived of it, in any attempt, not counting holes.
    bytes: u64,
}

fn stopped() -> io::Error {
    io::Error::other("nothing more is being stored")
}

/// Carries out the plan, but for directories.
pub(crate) fn write_files(
    attempt: &Attempt,
    plan: &mut Plan,
    contents: RecordReader,
    (destination, journal): (&dyn Destination, &Journal<'_>),
    results: &ResultRecorder,
) -> Result<(), CopyError> {
    let (staging, mut committer) = (journal.staging, Committer::new(journal, destination, results));
    thread::scope(|scope| {
        let ((changes, queue), (on_durable, durable)) = (mpsc::sync_channel(committer.round_size()), mpsc::channel());
        let commits =
            thread::Builder::new().name("commit".into()).spawn_scoped(scope, || committer.run(queue, on_durable))?;
        let (unsynced, small_files, runner) =
            (Unsynced::new(durable, attempt.context.memory_bytes), Vec::new(), BatchRunner::default());
        let mut writer = Writer { attempt, staging, results, contents, changes, unsynced, small_files, runner };
        let written =
            plan.steps.read().try_for_each(|step| writer.take(step?)).and_then(|()| writer.stage_small_files());
        drop(writer);
        // If both have stopped, the committer has stopped the writer.
        commits.join().map_err(|_| io::Error::other("a thread panicked"))?.and(written)
    })?;
    committer.resolve_name_conflicts(&plan.paths)?;

    let (mut links, mut placed) = (Lookahead::new(&mut plan.links), Lookahead::new(committer.take_link_targets()?));
    while links.peek()?.is_some() {
        let mut batch = Vec::new();
        for HardLink { index, planned, stored } in links.batch(commit::BATCH, 1, |_| 0)? {
            while placed.next_if(|(earlier, _)| *earlier < index)?.is_some() {}
            let sent = placed.peek()?.filter(|(own, _)| *own == index).map(|(_, link_target)| link_target);
            let link_target = stored
                .as_ref()
                .or(sent)
                .ok_or_else(|| io::Error::other("its file was not copied under its first name"));
            match link_target.and_then(|link_target| {
                Ok((link_target.hash, link(destination, staging, &planned.entry, link_target)?))
            }) {
                Ok((hash, staged)) => {
                    let action = Action::Place(Placement { planned, hash, link_target: None }.into());
                    batch.push(CommitOp { received: ReceivedFile::new(staged), action, written: 0 });
                }
                Err(error) => {
                    attempt.check_fatal(&error, staging.tree())?;
                    results.record(&ReportRow::failed(&planned.entry, error))?;
                }
            }
        }
        committer.commit(&batch)?;
    }
    committer.resolve_name_conflicts(&plan.paths)
}

/// Stages another name for a file, unless somebody has changed that file since its bytes were verified.
fn link(
    destination: &dyn Destination,
    staging: &dyn Staging,
    entry: &Entry,
    link_target: &LinkTarget,
) -> io::Result<Arc<dyn StagedFile>> {
    let staged = staging.hard_link(&entry.path, &link_target.path)?;
    let is_intact = |now: Entry| {
        let has_time =
            |time: &_| now.attributes.modified == *time || destination.keeps_time(&now, *time) != Some(false);
        matches!(now.kind, EntryKind::File { size, .. } if size == link_target.size)
            && link_target.times.iter().any(has_time)
    };
    if staging.tree().stat(&link_target.path).is_ok_and(|now| now.is_some_and(is_intact)) {
        return Ok(staged);
    }
    staged.discard();
    Err(io::Error::other("its file has changed at the destination, under another name"))
}

impl Writer<'_> {
    fn take(&mut self, step: Step) -> Result<(), CopyError> {
        self.attempt.check_cancelled()?;
        let joins = |bytes| self.small_files.len() < small_files::STAGED_TOGETHER && self.contents.has_arrived(bytes);
        if !matches!(&step, Step::File { staged: None, bytes_to_send, .. } if joins(*bytes_to_send)) {
            self.stage_small_files()?;
        }
        match step {
            Step::File { index, planned, staged, link_target, bytes_to_send } => {
                self.take_file(index, planned, staged, (link_target, bytes_to_send))
            }
            Step::Symlink(planned) => {
                let EntryKind::Symlink(target) = &planned.entry.kind else { return Err(stopped().into()) };
                let received =
                    self.staging.symlink(&planned.entry.path, target, planned.entry.attributes).map(ReceivedFile::new);
                self.place(received, Placement { planned, hash: None, link_target: None })
            }
            Step::Touch(PlannedFile { entry, seen }, row) => {
                let Err(error) = self.staging.set_attributes(&entry, &seen.ok_or_else(stopped)?) else {
                    return Ok(self.results.record(&row)?);
                };
                self.attempt.check_fatal(&error, self.staging.tree())?;
                Ok(self
                    .results
                    .record(&ReportRow::failed(&entry, format_args!("its mode and time are not set: {error}")))?)
            }
        }
    }

    fn queue(&self, received: &Arc<ReceivedFile>, action: Action) -> io::Result<()> {
        let change = CommitOp { received: received.clone(), action, written: self.unsynced.written() };
        self.changes.send(vec![change]).map_err(|_| stopped())
    }

    fn stage_small_files(&mut self) -> Result<(), CopyError> {
        let (files, staging) = (std::mem::take(&mut self.small_files), self.staging);
        if files.is_empty() {
            return Ok(());
        }
        let bytes = files.iter().map(|file| file.contents.bytes).sum();
        self.unsynced.add(bytes, 0).ok_or_else(stopped)?;
        let (staged, mut changes) = (self.runner.map(&files, |file| file.stage(staging)), Vec::new());
        let (written, mut fatal) = (self.unsynced.written(), Ok(()));
        for (SmallFile { placement, .. }, staged) in files.into_iter().zip(staged) {
            match staged {
                Ok(received) => changes.push(CommitOp { received, action: Action::Place(placement.into()), written }),
                Err(error) => fatal = fatal.and_then(|()| self.place(Err(error), placement)),
            }
        }
        if changes.is_empty() {
            self.unsynced.take_back(bytes);
        } else {
            self.changes.send(changes).map_err(|_| stopped())?;
        }
        fatal
    }

    fn place(&self, received: io::Result<Arc<ReceivedFile>>, placement: Placement) -> Result<(), CopyError> {
        match received {
            Ok(received) => self.queue(&received, Action::Place(placement.into()))?,
            Err(error) => {
                self.attempt.check_fatal(&error, self.staging.tree())?;
                self.results.record(&ReportRow::failed(&placement.planned.entry, error))?;
            }
        }
        Ok(())
    }

    fn count_as_discarded(&self, bytes: u64) {
        self.attempt.progress.update(|stats| {
            stats.received_bytes = stats.received_bytes.saturating_sub(bytes);
            stats.discarded_bytes += bytes;
        });
    }

    fn discard(&self, received: io::Result<Arc<ReceivedFile>>, bytes: u64) -> io::Result<()> {
        self.count_as_discarded(bytes);
        received.map_or(Ok(()), |received| self.queue(&received, Action::Discard))
    }

    fn reopen(&self, entry: &Entry, staged: &Checkpoint) -> io::Result<Arc<ReceivedFile>> {
        self.staging
            .reopen(&entry.path, &staged.position.version, &staged.handle, &staged.part_tags)
            .map(ReceivedFile::new)
    }

    fn take_file(
        &mut self,
        expected: u64,
        planned: PlannedFile,
        mut earlier: Option<Box<Checkpoint>>,
        (is_link_target, bytes_to_send): (bool, u64),
    ) -> Result<(), CopyError> {
        let progress = &self.attempt.progress;
        let placement = |mut planned: PlannedFile, FileVersion { size, attributes, change_id }, bytes, hash| {
            progress.update(|stats| {
                stats.needed_bytes = stats.needed_bytes.saturating_sub(bytes_to_send).saturating_add(bytes)
            });
            // If another file has taken this name at the source, the other names never had these bytes.
            let inode = planned.entry.linked_inode().filter(|inode| is_link_target && inode.number == change_id.0);
            (planned.entry.kind, planned.entry.attributes) =
                (EntryKind::File { size, holes: 0, linked: None }, attributes);
            Placement { planned, hash: Some(hash), link_target: inode.map(|_| expected) }
        };
        loop {
            let entry = &planned.entry;
            let record = self.contents.expect()?;
            let resumes = |staged: &mut Box<Checkpoint>| matches!(record, ContentRecord::Begin { version, offset, .. } if (version, offset) == (staged.position.version, staged.position.offset));
            let resumed = earlier.take_if(resumes);
            if let Some(stale) = earlier.take() {
                self.discard(self.reopen(entry, &stale), stale.bytes)?;
            }
            let mut file = match (record, resumed) {
                (ContentRecord::Unreadable(reason), _) => {
                    return Ok(self
                        .results
                        .record(&ReportRow::failed(entry, format_args!("at the source: {reason}")))?);
                }
                (ContentRecord::Begin { index, version, offset: 0 }, None) if index == expected => {
                    if version.size <= small_files::LARGEST && self.staging.tree().is_file_system() {
                        let mut contents = Contents::default();
                        let Some(hash) = contents.read(&mut self.contents, version.size, progress)? else {
                            self.count_as_discarded(contents.bytes);
                            continue;
                        };
                        let placement = placement(planned, version, contents.bytes, hash);
                        self.small_files.push(SmallFile { contents, version, placement });
                        return Ok(());
                    }
                    self.stage_small_files()?;
                    let received = self.staging.create(&entry.path, &version).map(ReceivedFile::new);
                    Incoming { entry, version, received, digest: Digest::new(), bytes: 0 }
                }
                (ContentRecord::Begin { index, version, offset }, Some(staged)) if index == expected => {
                    let digest = Digest::resume(offset, &staged.position.subtrees).ok_or_else(stopped)?;
                    Incoming { entry, version, received: self.reopen(entry, &staged), digest, bytes: staged.bytes }
                }
                _ => return Err(protocol_error("a file that was not asked for").into()),
            };
            let Some(hash) = self.take_contents(&mut file)? else {
                self.discard(file.received, file.bytes)?;
                continue;
            };
            let Incoming { version, received, bytes, .. } = file;
            return self.place(received, placement(planned, version, bytes, hash));
        }
    }

    /// Returns the file's hash, or `None` if the source abandons it.
    fn take_contents(&mut self, file: &mut Incoming<'_>) -> Result<Option<Hash>, CopyError> {
        let mut error_checked = false;
        loop {
            let (offset, left) = (file.digest.offset(), file.version.size - file.digest.offset());
            let room = file.digest.room().min(left);
            match self.contents.expect()? {
                ContentRecord::Data(len) if len <= room => {
                    while file.digest.offset() < offset + len {
                        let at = file.digest.offset();
                        let bytes = self.contents.bytes(offset + len - at)?;
                        let count = bytes.len() as u64;
                        self.make_room(file, count)?;
                        file.digest.update(&bytes);
                        file.bytes += count;
                        file.try_to(|staged| staged.write(at, bytes));
                        self.attempt.progress.update(|stats| stats.received_bytes += count);
                    }
                }
                ContentRecord::Hole(len) if len <= room => {
                    // An object store is sent the zeros, and holds them until then.
                    self.make_room(file, if self.staging.tree().is_file_system() { 0 } else { len })?;
                    file.digest.update_zeros(len);
                    file.try_to(|staged| staged.write_hole(offset, len));
                }
                ContentRecord::Block(hash) if room == 0 && left > 0 => {
                    let own = file.digest.close_block();
                    file.expect(own, hash);
                    self.checkpoint(file)?;
                }
                ContentRecord::End(hash) if left == 0 => {
                    file.expect(file.digest.finish(), hash);
                    return Ok(Some(hash));
                }
                ContentRecord::Abandon => return Ok(None),
                _ => return Err(protocol_error("a record that does not belong in a file").into()),
            }
            // If the disk is full, the rest would cross the WAN for nothing.
            let error = file.received.as_ref().map_or_else(Some, |received| received.error.get());
            if let Some(error) = error.filter(|_| !error_checked) {
                error_checked = true;
                self.attempt.check_fatal(error, self.staging.tree())?;
            }
        }
    }

    /// Waits until this many more bytes may be written.
    fn make_room(&mut self, file: &Incoming<'_>, bytes: u64) -> io::Result<()> {
        let Ok(received) = &file.received else { return Ok(()) };
        self.unsynced.add(bytes, 2 * received.staged.checkpoint_interval()).ok_or_else(stopped)
    }

    fn checkpoint(&self, file: &Incoming<'_>) -> io::Result<()> {
        let offset = file.digest.offset();
        let Some(received) =
            file.received.as_ref().ok().filter(|it| offset.is_multiple_of(it.staged.checkpoint_interval()))
        else {
            return Ok(());
        };
        let position = ResumePoint { version: file.version, offset, subtrees: file.digest.subtrees().into() };
        let checkpoint =
            Checkpoint { handle: received.staged.handle(), position, bytes: file.bytes, part_tags: Vec::new() };
        self.queue(received, Action::Checkpoint(file.entry.path.clone(), checkpoint))
    }
}

impl Incoming<'_> {
    fn try_to(&self, job: impl FnOnce(&dyn StagedFile) -> io::Result<()>) {
        self.received.as_ref().ok().and_then(|received| received.try_to(job));
    }

    fn expect(&self, own: Hash, source: Hash) {
        if own != source {
            self.try_to(|_| Err(hash_mismatch()));
        }
    }
}
