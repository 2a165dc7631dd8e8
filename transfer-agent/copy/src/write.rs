//! Takes files off the stream into drafts, and checks their hashes.

use std::{
    io,
    sync::{Arc, mpsc},
    thread,
};

use spanlease_storage::{Destination, Draft, Entry, Facts, Kind, Lookahead, Staging};

use crate::{
    attempt::Attempt,
    commit::{self, Action, Arrival, Change, Committer, Placement},
    digest::{Digest, Hash},
    error::Halt,
    journal::{Checkpoint, Journal},
    plan::{Link, Original, Plan, Slot, Step},
    reports::Row,
    results::Results,
    wire::{Content, Position, Tap, nonsense},
};

/// The most that is written and not yet safe, and so the most that a crash makes the source send again.
const UNSAFE_BYTES: u64 = 64 << 20;

struct Writer<'a> {
    attempt: &'a Attempt,
    staging: &'a dyn Staging,
    results: &'a Results,
    contents: Tap,
    changes: mpsc::SyncSender<Change>,
    durable: mpsc::Receiver<u64>,
    /// The bytes that have gone into drafts, and how many of those are safe.
    written: u64,
    safe: u64,
}

/// One try at one file.
struct Incoming<'a> {
    entry: &'a Entry,
    facts: Facts,
    /// Its bytes are taken off the stream even if there is nowhere to put them.
    arrival: io::Result<Arc<Arrival>>,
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
    contents: Tap,
    (destination, journal): (&dyn Destination, &Journal<'_>),
    results: &Results,
) -> Result<(), Halt> {
    let (staging, mut committer) = (journal.staging, Committer::new(journal, destination, results));
    thread::scope(|scope| {
        let ((changes, queue), (told, durable)) = (mpsc::sync_channel(commit::BATCH), mpsc::channel());
        let commits =
            thread::Builder::new().name("commit".into()).spawn_scoped(scope, || committer.run(queue, told))?;
        let mut writer = Writer { attempt, staging, results, contents, changes, durable, written: 0, safe: 0 };
        let written = plan.steps.read().try_for_each(|step| writer.take(step?));
        drop(writer);
        // If both have stopped, the committer has stopped the writer.
        commits.join().map_err(|_| io::Error::other("a thread panicked"))?.and(written)
    })?;
    committer.settle_contests(&plan.paths)?;

    let (mut links, mut placed) = (Lookahead::new(&mut plan.links), Lookahead::new(committer.take_originals()?));
    while links.peek()?.is_some() {
        let mut batch = Vec::new();
        for Link { index, slot, stored } in links.batch(commit::BATCH, 1, |_| 0)? {
            while placed.next_if(|(earlier, _)| *earlier < index)?.is_some() {}
            let sent = placed.peek()?.filter(|(own, _)| *own == index).map(|(_, original)| original);
            let original = stored
                .as_ref()
                .or(sent)
                .ok_or_else(|| io::Error::other("its file was not copied under its first name"));
            match original.and_then(|original| Ok((original.hash, link(destination, staging, &slot.entry, original)?)))
            {
                Ok((hash, draft)) => {
                    let action = Action::Place(Placement { slot, hash, original: None }.into());
                    batch.push(Change { arrival: Arrival::new(draft), action, written: 0 });
                }
                Err(error) => {
                    attempt.check(&error, staging.tree())?;
                    results.record(&Row::failed(&slot.entry, error))?;
                }
            }
        }
        committer.commit(&batch)?;
    }
    committer.settle_contests(&plan.paths)
}

/// Stages another name for a file, unless somebody has changed that file since its bytes were verified.
fn link(
    destination: &dyn Destination,
    staging: &dyn Staging,
    entry: &Entry,
    original: &Original,
) -> io::Result<Arc<dyn Draft>> {
    let draft = staging.hard_link(&entry.path, &original.path)?;
    let is_intact = |now: Entry| {
        let has_time =
            |time: &_| now.attributes.modified == *time || destination.keeps_time(&now, *time) != Some(false);
        matches!(now.kind, Kind::File { size, .. } if size == original.size) && original.times.iter().any(has_time)
    };
    if staging.tree().stat(&original.path).is_ok_and(|now| now.is_some_and(is_intact)) {
        return Ok(draft);
    }
    draft.discard();
    Err(io::Error::other("its file has changed at the destination, under another name"))
}

impl Writer<'_> {
    fn take(&mut self, step: Step) -> Result<(), Halt> {
        self.attempt.go_on()?;
        match step {
            Step::File { index, slot, draft, original, weight } => {
                self.take_file(index, slot, draft, (original, weight))
            }
            Step::Symlink(slot) => {
                let Kind::Symlink(target) = &slot.entry.kind else { return Err(stopped().into()) };
                let arrival = self.staging.symlink(&slot.entry.path, target, slot.entry.attributes).map(Arrival::new);
                self.place(arrival, Placement { slot, hash: None, original: None })
            }
            Step::Touch(Slot { entry, seen }, row) => {
                let Err(error) = self.staging.touch(&entry, &seen.ok_or_else(stopped)?) else {
                    return Ok(self.results.record(&row)?);
                };
                self.attempt.check(&error, self.staging.tree())?;
                Ok(self.results.record(&Row::failed(&entry, format_args!("its mode and time are not set: {error}")))?)
            }
        }
    }

    fn queue(&self, arrival: &Arc<Arrival>, action: Action) -> io::Result<()> {
        self.changes.send(Change { arrival: arrival.clone(), action, written: self.written }).map_err(|_| stopped())
    }

    fn place(&self, arrival: io::Result<Arc<Arrival>>, placement: Placement) -> Result<(), Halt> {
        match arrival {
            Ok(arrival) => self.queue(&arrival, Action::Place(placement.into()))?,
            Err(error) => {
                self.attempt.check(&error, self.staging.tree())?;
                self.results.record(&Row::failed(&placement.slot.entry, error))?;
            }
        }
        Ok(())
    }

    fn discard(&self, arrival: io::Result<Arc<Arrival>>, bytes: u64) -> io::Result<()> {
        self.attempt.progress.count(|tally| {
            tally.received_bytes = tally.received_bytes.saturating_sub(bytes);
            tally.discarded_bytes += bytes;
        });
        arrival.map_or(Ok(()), |arrival| self.queue(&arrival, Action::Discard))
    }

    fn reopen(&self, entry: &Entry, draft: &Checkpoint) -> io::Result<Arc<Arrival>> {
        self.staging.reopen(&entry.path, &draft.position.facts, &draft.handle, &draft.receipts).map(Arrival::new)
    }

    fn take_file(
        &mut self,
        expected: u64,
        mut slot: Slot,
        mut earlier: Option<Box<Checkpoint>>,
        (is_original, weight): (bool, u64),
    ) -> Result<(), Halt> {
        loop {
            let entry = &slot.entry;
            let record = self.contents.expect()?;
            let resumes = |draft: &mut Box<Checkpoint>| matches!(record, Content::Begin { facts, offset, .. } if (facts, offset) == (draft.position.facts, draft.position.offset));
            let resumed = earlier.take_if(resumes);
            if let Some(stale) = earlier.take() {
                self.discard(self.reopen(entry, &stale), stale.bytes)?;
            }
            let mut file = match (record, resumed) {
                (Content::Unreadable(reason), _) => {
                    return Ok(self.results.record(&Row::failed(entry, format_args!("at the source: {reason}")))?);
                }
                (Content::Begin { index, facts, offset: 0 }, None) if index == expected => {
                    let arrival = self.staging.create(&entry.path, &facts).map(Arrival::new);
                    Incoming { entry, facts, arrival, digest: Digest::new(), bytes: 0 }
                }
                (Content::Begin { index, facts, offset }, Some(draft)) if index == expected => {
                    let digest = Digest::resume(offset, &draft.position.subtrees).ok_or_else(stopped)?;
                    Incoming { entry, facts, arrival: self.reopen(entry, &draft), digest, bytes: draft.bytes }
                }
                _ => return Err(nonsense("a file that was not asked for").into()),
            };
            let Some(hash) = self.take_contents(&mut file)? else {
                self.discard(file.arrival, file.bytes)?;
                continue;
            };
            let Incoming { facts: Facts { size, attributes, version }, arrival, bytes, .. } = file;
            self.attempt
                .progress
                .count(|tally| tally.needed_bytes = tally.needed_bytes.saturating_sub(weight).saturating_add(bytes));
            // If another file has taken this name at the source, the other names never had these bytes.
            let original = entry.shared().filter(|inode| is_original && inode.number == version.0).map(|_| expected);
            (slot.entry.kind, slot.entry.attributes) = (Kind::File { size, holes: 0, shared: None }, attributes);
            return self.place(arrival, Placement { slot, hash: Some(hash), original });
        }
    }

    /// Returns the file's hash, or `None` if the source abandons it.
    fn take_contents(&mut self, file: &mut Incoming<'_>) -> Result<Option<Hash>, Halt> {
        let mut troubled = false;
        loop {
            let (offset, left) = (file.digest.offset(), file.facts.size - file.digest.offset());
            let room = file.digest.room().min(left);
            match self.contents.expect()? {
                Content::Data(len) if len <= room => {
                    while file.digest.offset() < offset + len {
                        let at = file.digest.offset();
                        let bytes = self.contents.bytes(offset + len - at)?;
                        let count = bytes.len() as u64;
                        self.make_room(file, count)?;
                        file.digest.update(&bytes);
                        file.bytes += count;
                        file.try_to(|draft| draft.write(at, bytes));
                        self.attempt.progress.count(|tally| tally.received_bytes += count);
                    }
                }
                Content::Hole(len) if len <= room => {
                    // An object store is sent the zeros, and holds them until then.
                    self.make_room(file, if self.staging.tree().is_file_system() { 0 } else { len })?;
                    file.digest.update_zeros(len);
                    file.try_to(|draft| draft.write_hole(offset, len));
                }
                Content::Block(hash) if room == 0 && left > 0 => {
                    let own = file.digest.close_block();
                    file.expect(own, hash);
                    self.secure(file)?;
                }
                Content::End(hash) if left == 0 => {
                    file.expect(file.digest.finish(), hash);
                    return Ok(Some(hash));
                }
                Content::Abandon => return Ok(None),
                _ => return Err(nonsense("a record that does not belong in a file").into()),
            }
            // If the disk is full, the rest would cross the WAN for nothing.
            let error = file.arrival.as_ref().map_or_else(Some, |arrival| arrival.error.get());
            if let Some(error) = error.filter(|_| !troubled) {
                troubled = true;
                self.attempt.check(error, self.staging.tree())?;
            }
        }
    }

    /// Waits until this many more bytes may be written.
    fn make_room(&mut self, file: &Incoming<'_>, bytes: u64) -> io::Result<()> {
        let Ok(arrival) = &file.arrival else { return Ok(()) };
        self.written += bytes;
        self.safe = self.durable.try_iter().last().unwrap_or(self.safe);
        while self.written - self.safe > UNSAFE_BYTES.max(2 * arrival.draft.stride()) {
            self.safe = self.durable.recv().map_err(|_| stopped())?;
        }
        Ok(())
    }

    fn secure(&self, file: &Incoming<'_>) -> io::Result<()> {
        let offset = file.digest.offset();
        let Some(arrival) = file.arrival.as_ref().ok().filter(|it| offset.is_multiple_of(it.draft.stride())) else {
            return Ok(());
        };
        let position = Position { facts: file.facts, offset, subtrees: file.digest.subtrees().into() };
        let checkpoint =
            Checkpoint { handle: arrival.draft.handle(), position, bytes: file.bytes, receipts: Vec::new() };
        self.queue(arrival, Action::Secure(file.entry.path.clone(), checkpoint))
    }
}

impl Incoming<'_> {
    fn try_to(&self, job: impl FnOnce(&dyn Draft) -> io::Result<()>) {
        self.arrival.as_ref().ok().and_then(|arrival| arrival.try_to(job));
    }

    fn expect(&self, own: Hash, source: Hash) {
        if own != source {
            self.try_to(|_| Err(io::Error::other("its BLAKE3 hash differs from the source's")));
        }
    }
}
