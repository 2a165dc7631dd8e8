//! Takes files off the stream into staged files, and checks their hashes.
//!
//! It owns the bound on what is written and not yet synced, which is all that a crash makes the source send again.

use std::{
    io,
    sync::{Arc, mpsc},
    thread,
};

use spanlease_storage::{Destination, Entry, EntryKind, FileVersion, Lookahead, StagedFile, Staging};

use crate::{
    attempt::Attempt,
    commit::{self, Action, CommitOp, Committer, Placement, ReceivedFile},
    digest::{Digest, Hash},
    error::CopyError,
    journal::{Checkpoint, Journal},
    plan::{HardLink, LinkTarget, Plan, PlannedFile, Step},
    reports::ReportRow,
    results::ResultRecorder,
    wire::{ContentRecord, RecordReader, ResumePoint, protocol_error},
};

/// The most that is written and not yet synced, and so the most that a crash makes the source send again.
const MAX_UNSYNCED_BYTES: u64 = 64 << 20;

struct Writer<'a> {
    attempt: &'a Attempt,
    staging: &'a dyn Staging,
    results: &'a ResultRecorder,
    contents: RecordReader,
    changes: mpsc::SyncSender<CommitOp>,
    durable: mpsc::Receiver<u64>,
    /// The bytes that have gone into staged files, and how many of those are synced.
    written: u64,
    synced: u64,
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
        let ((changes, queue), (on_durable, durable)) = (mpsc::sync_channel(commit::BATCH), mpsc::channel());
        let commits =
            thread::Builder::new().name("commit".into()).spawn_scoped(scope, || committer.run(queue, on_durable))?;
        let mut writer = Writer { attempt, staging, results, contents, changes, durable, written: 0, synced: 0 };
        let written = plan.steps.read().try_for_each(|step| writer.take(step?));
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
        self.changes.send(CommitOp { received: received.clone(), action, written: self.written }).map_err(|_| stopped())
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

    fn discard(&self, received: io::Result<Arc<ReceivedFile>>, bytes: u64) -> io::Result<()> {
        self.attempt.progress.update(|stats| {
            stats.received_bytes = stats.received_bytes.saturating_sub(bytes);
            stats.discarded_bytes += bytes;
        });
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
        mut planned: PlannedFile,
        mut earlier: Option<Box<Checkpoint>>,
        (is_link_target, bytes_to_send): (bool, u64),
    ) -> Result<(), CopyError> {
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
            let Incoming { version: FileVersion { size, attributes, change_id }, received, bytes, .. } = file;
            self.attempt.progress.update(|stats| {
                stats.needed_bytes = stats.needed_bytes.saturating_sub(bytes_to_send).saturating_add(bytes)
            });
            // If another file has taken this name at the source, the other names never had these bytes.
            let link_target =
                entry.linked_inode().filter(|inode| is_link_target && inode.number == change_id.0).map(|_| expected);
            (planned.entry.kind, planned.entry.attributes) =
                (EntryKind::File { size, holes: 0, linked: None }, attributes);
            return self.place(received, Placement { planned, hash: Some(hash), link_target });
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
        self.written += bytes;
        self.synced = self.durable.try_iter().last().unwrap_or(self.synced);
        while self.written - self.synced > MAX_UNSYNCED_BYTES.max(2 * received.staged.checkpoint_interval()) {
            self.synced = self.durable.recv().map_err(|_| stopped())?;
        }
        Ok(())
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
            self.try_to(|_| Err(io::Error::other("its BLAKE3 hash differs from the source's")));
        }
    }
}
