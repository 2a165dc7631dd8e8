//! The source's workers. Each takes work from the dealer, reads and hashes it, and writes it to a stream of its own.
//!
//! A copy starts with one worker, and gets more as its rate grows or as its storage keeps the streams waiting.

use std::{
    io,
    sync::atomic::{AtomicBool, AtomicU8, Ordering::SeqCst},
    thread::{self, Scope},
    time::{Duration, Instant},
};

use spanlease_codec::Layout;
use spanlease_model::options::AutoOrOff;
use spanlease_storage::{BLOCK, BatchRunner, Extent, FileReader, Tree, TreePath, WRITEBACK_WITHIN_S};
use tokio_util::sync::CancellationToken;

use crate::{
    attempt::Attempt,
    block_writer::{BlockHash, BlockWriter, Budget},
    checksum::{TRIES, kept_changing, read_into_memory, read_once},
    dealer::{BatchSize, Block, Dealer, OpenFile, Work},
    delta::{FileHints, Found, Offerer, Step},
    digest::{BlockSet, Hash},
    error::CopyError,
    modes::SourceFiles,
    range_reader::{OpenFiles, read_layout},
    requests::RequestedFile,
    small_files,
    wire::{self, BlockRecord, Reading, RecordReader, RecordWriter},
    workers::Workers,
};

/// What suits a kind of storage.
#[derive(Clone, Copy)]
struct Tuning {
    /// Files are read several at a time, since each may mean a wait.
    batch: BatchSize,
    /// In bytes per second. One worker keeps up with this much, at both ends.
    rate_per_worker: usize,
}

const FILE_SYSTEM: Tuning = Tuning {
    batch: BatchSize { largest: small_files::LARGEST, files: 64, bytes: BLOCK },
    rate_per_worker: 190_000_000,
};
const OBJECT_STORE: Tuning =
    Tuning { batch: BatchSize { largest: BLOCK / 4, files: 16, bytes: BLOCK / 2 }, rate_per_worker: 40_000_000 };

/// A worker that has waited for its stream for less than half of this time asks for another.
const JUDGED_EVERY: Duration = Duration::from_millis(50);
/// A worker on an object store holds a block, and all of them together at most this part of the agent's memory.
const PART_OF_MEMORY: u64 = 8;

struct BlockSender<'a> {
    attempt: &'a Attempt,
    tree: &'a dyn Tree,
    files: SourceFiles<'a>,
    dealer: Dealer<'a>,
    workers: Workers,
    tuning: Tuning,
    started: AtomicU8,
    most_workers: u8,
    budget: Budget<'a>,
    offerer: Offerer,
    /// Most copies make no offer, and never read the stream of answers.
    reads_answers: AtomicBool,
    all_finished: CancellationToken,
}

/// What one worker has to itself.
struct Worker<'s> {
    writer: BlockWriter<'s>,
    runner: BatchRunner,
    base_files: OpenFiles<TreePath>,
}

/// Sends the files once the transfer is admitted.
pub(crate) fn send_blocks(
    attempt: &Attempt,
    tree: &dyn Tree,
    requested: impl Iterator<Item = io::Result<RequestedFile>> + Send,
    base: Found,
) -> Result<(), CopyError> {
    let (tuning, most) = match tree.is_file_system() {
        true => (FILE_SYSTEM, attempt.runtime.metrics().num_workers() as u64),
        false => (OBJECT_STORE, attempt.context.memory_bytes / PART_OF_MEMORY / BLOCK),
    };
    let (workers, misses_base) = (Workers::of(attempt), matches!(base, Found::Missing));
    let sender = BlockSender {
        attempt,
        tree,
        files: SourceFiles::new(attempt, tree),
        dealer: Dealer::new(&workers, requested),
        all_finished: workers.stop.child_token(),
        workers,
        tuning,
        started: 1.into(),
        most_workers: most.clamp(2, wire::BLOCKS.len() as u64) as u8,
        budget: Budget::new(attempt),
        offerer: Offerer::new(base),
        reads_answers: false.into(),
    };
    // By the time that it is used, it knows the rate.
    let mut first = sender.open_stream(wire::BLOCKS.start)?;
    attempt.wait_for(|permit| permit.admitted)?;
    if misses_base {
        first.record(&BlockRecord::NoBase)?;
    }
    thread::scope(|scope| sender.workers.run(|| sender.work(scope, first)));
    sender.workers.result()
}

impl BlockSender<'_> {
    fn open_stream(&self, number: u8) -> io::Result<RecordWriter> {
        Ok(RecordWriter::new(self.attempt.carrier.writer(number, false)?, 256 << 10).until(&self.workers.stop))
    }

    fn work<'s>(&'s self, scope: &'s Scope<'s, '_>, out: RecordWriter) -> Result<(), CopyError> {
        let (writer, runner) = (BlockWriter::new(out, &self.budget), BatchRunner::of(self.tree));
        let mut worker = Worker { writer, runner, base_files: OpenFiles::default() };
        let (mut busy, Tuning { batch, rate_per_worker }) = (Duration::ZERO, self.tuning);
        let batch = |out: &RecordWriter| BatchSize { bytes: batch.bytes.min(out.write_ahead()), ..batch };
        while let Some(work) = self.dealer.deal(batch(&worker.writer.out), self.started.load(SeqCst))? {
            let out = &mut worker.writer.out;
            let is_starved = busy >= JUDGED_EVERY && out.take_waited() < std::mem::take(&mut busy) / 2;
            if is_starved || out.likely_rate() > usize::from(self.started.load(SeqCst)) * rate_per_worker {
                self.add_worker(scope, out)?;
            }
            let (began, offset) = (Instant::now(), work.listed_offset());
            out.set_listed_offset(offset);
            self.attempt.progress.update(|stats| {
                stats.needs.iter_mut().for_each(|it| it.listed_bytes_left = it.listed_bytes.saturating_sub(offset))
            });
            match work {
                Work::Files(files) => self.send_files(files, &mut worker)?,
                Work::Block(block) => self.send_block(scope, block, Step::First, &mut worker)?,
                Work::Answered(block, offer, reply) => match block.hints.on_reply(block.bytes(), &offer, reply)? {
                    Some(step) => self.send_block(scope, block, step, &mut worker)?,
                    None => {
                        self.finish_block(&block, Ok(Some(offer.hash)), &mut worker.writer)?;
                        worker.writer.count(offer.sent)?;
                    }
                },
            }
            worker.writer.out.flush()?;
            busy += began.elapsed();
        }
        self.all_finished.cancel();
        Ok(worker.writer.out.finish()?)
    }

    fn add_worker<'s>(&'s self, scope: &'s Scope<'s, '_>, out: &mut RecordWriter) -> io::Result<()> {
        let one_more = |started| (started < self.most_workers && self.dealer.has_more()).then_some(started + 1);
        let Ok(started) = self.started.fetch_update(SeqCst, SeqCst, one_more) else { return Ok(()) };
        let number = wire::BLOCKS.start + started;
        let stream = self.open_stream(number)?;
        out.record(&BlockRecord::Stream(number)).and_then(|()| out.flush())?;
        let work = move || self.workers.run(|| self.work(scope, stream));
        thread::Builder::new().name("blocks".into()).spawn_scoped(scope, work).map(drop)
    }

    fn read_answers(&self) -> Result<(), CopyError> {
        let mut input = RecordReader::new(self.attempt.carrier.reader(wire::ANSWERS)?).until(&self.all_finished);
        loop {
            match input.expect() {
                Ok(answer) => self.dealer.on_answer(answer)?,

                Err(_) if self.all_finished.is_cancelled() => return Ok(()),
                Err(error) => return Err(error.into()),
            }
        }
    }

    fn send_block<'s>(
        &'s self,
        scope: &'s Scope<'s, '_>,
        mut block: Block,
        step: Step,
        worker: &mut Worker<'s>,
    ) -> Result<(), CopyError> {
        let (reading, number, hints, writer) = (block.reading, block.number, block.hints.clone(), &mut worker.writer);
        let was_offered = !matches!(step, Step::First);
        if matches!(step, Step::Plain) || !(was_offered || (hints.may_gain() && self.budget.allows_deltas())) {
            let read =
                writer.block((reading, number), (&hints.path, &mut *block.reader), &hints.layout, was_offered)?;
            let read = self.vouch(&hints.path, &*block.reader, read);
            return self.end_block(&block, read, writer);
        }
        let (extents, read) = match read_into_memory(&mut *block.reader, number) {
            Ok(Some((extents, hash))) => (extents, self.vouch(&hints.path, &*block.reader, Ok(Some(hash)))),
            trouble => (Vec::new(), trouble.map(|_| None)),
        };
        if let Ok(Some(hash)) = read
            && let Some(offer) = self.offerer.offer(
                (reading, number, &hints),
                step,
                (&extents, hash),
                (writer, &mut worker.base_files),
            )?
        {
            if !self.reads_answers.swap(true, SeqCst) {
                thread::Builder::new()
                    .name("answers".into())
                    .spawn_scoped(scope, || self.workers.run(|| self.read_answers()))?;
            }
            self.dealer.await_answer(block, offer);
            return Ok(());
        }
        writer.extents((reading, number), (extents, read.as_ref().ok().copied().flatten()), &hints.layout)?;
        self.end_block(&block, read, writer)
    }

    fn end_block(&self, block: &Block, read: BlockHash, writer: &mut BlockWriter<'_>) -> Result<(), CopyError> {
        // An abandoned block costs all that is staged of its file, which an outage must not.
        read.as_ref().err().map_or(Ok(()), |error| self.attempt.check_fatal(error, self.tree))?;
        writer.out.record(&block_end(&read))?;
        self.finish_block(block, read, writer)
    }

    fn finish_block(&self, block: &Block, read: BlockHash, writer: &mut BlockWriter<'_>) -> Result<(), CopyError> {
        self.dealer
            .finish_block(block.reading.file, block.number, read)
            .map_or(Ok(()), |open| self.conclude(open, writer))
    }

    /// Whether it has to go through the dealer, even with one block.
    fn needs_hints(&self, file: &RequestedFile) -> bool {
        (file.has_basis && self.budget.allows_deltas()) || self.may_have_tensors(file)
    }

    fn may_have_tensors(&self, file: &RequestedFile) -> bool {
        let matters = file.has_basis || self.attempt.terms.options.compress == AutoOrOff::Auto;
        matters && file.size > small_files::LARGEST && Layout::may_have(&file.path)
    }

    fn send_files(
        &self,
        files: Vec<RequestedFile>,
        Worker { writer, runner, .. }: &mut Worker<'_>,
    ) -> Result<(), CopyError> {
        let read_ahead = |file: &RequestedFile| -> Option<(Reading, Vec<Extent>, Hash)> {
            let mut reader =
                (file.part.is_none() && !self.needs_hints(file)).then(|| self.files.open(&file.path).ok())??;
            let version = Some(reader.version()).filter(|version| version.size <= self.tuning.batch.largest)?;
            let (extents, hash) = read_into_memory(&mut *reader, 0).ok()??;
            Some((file.reading(0, version), extents, self.vouch(&file.path, &*reader, Ok(Some(hash))).ok()??))
        };
        let mut read = if files.len() > 1 { runner.map(&files, read_ahead) } else { Vec::new() }.into_iter();
        for file in files {
            let Some((reading, extents, hash)) = read.next().flatten() else {
                self.send_file(file, 0, writer)?;
                continue;
            };
            writer.extents((reading, 0), (extents, Some(hash)), &Layout::default())?;
            writer.out.record(&BlockRecord::End(hash))?;
            self.dealer.finish_file(file.number);
        }
        Ok(())
    }

    /// Sends a plain file that has one block, and leaves any other with the dealer.
    fn send_file(&self, file: RequestedFile, tries_used: u8, writer: &mut BlockWriter<'_>) -> Result<(), CopyError> {
        for number in tries_used..TRIES {
            let mut reader = match self.files.open(&file.path) {
                Ok(reader) => reader,
                Err(error) => return self.give_up(&file, &error, writer),
            };
            let version = reader.version();
            // What the destination has is worth something only if it came from this very version.
            let part = file.part.as_ref().filter(|part| number == 0 && part.version == version);
            let held = part.and_then(|part| BlockSet::of(version.size, &part.held));
            if file.stripe().is_some() && held.is_none() {
                return self.give_up(&file, &io::Error::other("it has changed since the scan"), writer);
            }
            if version.size > BLOCK || self.needs_hints(&file) {
                let reading = Reading { resumes: held.is_some(), ..file.reading(number, version) };
                let layout = if self.may_have_tensors(&file) {
                    read_layout(reader.range(0..version.size))
                } else {
                    Layout::default()
                };
                let hints = FileHints::new(file.path.clone(), layout, file.has_basis);
                let open = OpenFile::new(file, reading, reader, held.unwrap_or(BlockSet::new(version.size)), hints);
                return self.dealer.add(open).map_or(Ok(()), |open| self.conclude(open, writer));
            }
            let read = writer.block(
                (file.reading(number, version), 0),
                (&file.path, &mut *reader),
                &Layout::default(),
                false,
            )?;
            let read = self.vouch(&file.path, &*reader, read);
            writer.out.record(&block_end(&read))?;
            match read {
                Ok(Some(_)) => {
                    self.dealer.finish_file(file.number);
                    return Ok(());
                }
                Ok(None) => {}
                Err(error) => return self.give_up(&file, &error, writer),
            }
        }
        self.give_up(&file, &kept_changing(), writer)
    }

    /// The end of its only block concludes a file, so a second read must come first if its times cannot vouch for it.
    fn vouch(&self, path: &TreePath, reader: &dyn FileReader, read: BlockHash) -> BlockHash {
        match read? {
            Some(hash) if reader.version().size <= BLOCK && reader.may_have_missed_writes() => {
                Ok(self.read_again(path)?.filter(|again| *again == hash))
            }
            hash => Ok(hash),
        }
    }

    fn read_again(&self, path: &TreePath) -> BlockHash {
        read_once(&mut *self.files.open(path)?, || self.workers.check_stopped())
    }

    /// Says that a file whose blocks have all been sent is whole, or else tries it again.
    fn conclude(&self, open: OpenFile, writer: &mut BlockWriter<'_>) -> Result<(), CopyError> {
        let OpenFile { file, reading, reader, blocks, is_intact, .. } = open;
        if reading.version.size <= BLOCK && matches!(is_intact, Ok(true)) {
            self.dealer.finish_file(file.number);
            return Ok(());
        }
        // It may have been written through a memory map while no attempt was reading it.
        let is_recent = self.tree.is_file_system()
            && reading.version.change_id.1.0 > self.attempt.terms.began_at.timestamp() - WRITEBACK_WITHIN_S;
        let was_resumed = reading.resumes && file.part.as_ref().is_some_and(|part| !part.held.is_empty());
        let (sent, needs_second_read) = (blocks.root(), (was_resumed && is_recent) || reader.may_have_missed_writes());
        let vouched = is_intact.and_then(|is_intact| match is_intact && needs_second_read {
            // A stripe's pair has not seen the other blocks, and leaves it to the destination to compare.
            true => Ok(self.read_again(&file.path)?.filter(|again| sent.is_none_or(|sent| sent == *again)).map(Some)),
            false => Ok(is_intact.then_some(sent)),
        });
        match vouched {
            Ok(Some(hash)) => {
                writer.out.record(&BlockRecord::Whole(reading, hash))?;
                self.dealer.finish_file(file.number);
                Ok(())
            }
            Ok(None) => self.send_file(file, reading.number + 1, writer),
            Err(error) => self.give_up(&file, &error, writer),
        }
    }

    fn give_up(&self, file: &RequestedFile, error: &io::Error, writer: &mut BlockWriter<'_>) -> Result<(), CopyError> {
        self.workers.check_stopped()?;
        self.attempt.check_fatal(error, self.tree)?;
        writer.out.record(&BlockRecord::Unreadable { file: file.number, reason: error.to_string() })?;
        self.dealer.finish_file(file.number);
        Ok(())
    }
}

fn block_end(read: &BlockHash) -> BlockRecord {
    read.as_ref().ok().copied().flatten().map_or(BlockRecord::Abandon, BlockRecord::End)
}
