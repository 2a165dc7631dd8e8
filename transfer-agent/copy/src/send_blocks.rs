//! The source's workers. Each takes work from the dealer, reads and hashes it, and writes it to a stream of its own.
//!
//! A copy starts with one worker, and gets more as its rate grows or as its storage keeps the streams waiting.

use std::{
    io,
    sync::atomic::{AtomicU8, Ordering::SeqCst},
    thread::{self, Scope},
    time::{Duration, Instant},
};

use spanlease_storage::{BLOCK, BatchRunner, Extent, FileReader, Tree, WRITEBACK_WITHIN_S};

use crate::{
    attempt::Attempt,
    checksum::{TRIES, kept_changing, read_block, read_once},
    dealer::{BatchSize, Dealer, OpenFile, Work},
    digest::{BlockSet, Hash},
    error::CopyError,
    modes::open_source,
    requests::RequestedFile,
    small_files,
    wire::{self, BlockRecord, Reading, RecordWriter},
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
    dealer: Dealer<'a>,
    workers: Workers,
    tuning: Tuning,
    started: AtomicU8,
    most_workers: u8,
}

/// Sends the files once the transfer is admitted.
pub(crate) fn send_blocks(
    attempt: &Attempt,
    tree: &dyn Tree,
    files: impl Iterator<Item = io::Result<RequestedFile>> + Send,
) -> Result<(), CopyError> {
    let (tuning, most) = match tree.is_file_system() {
        true => (FILE_SYSTEM, attempt.runtime.metrics().num_workers() as u64),
        false => (OBJECT_STORE, attempt.context.memory_bytes / PART_OF_MEMORY / BLOCK),
    };
    let (workers, most_workers) = (Workers::of(attempt), most.clamp(2, wire::BLOCKS.len() as u64) as u8);
    let dealer = Dealer::new(&workers, files);
    let sender = BlockSender { attempt, tree, dealer, workers, tuning, started: 1.into(), most_workers };
    // By the time that it is used, it knows the rate.
    let first = sender.open_stream(wire::BLOCKS.start)?;
    attempt.wait_for(|permit| permit.admitted)?;
    thread::scope(|scope| sender.workers.run(|| sender.work(scope, first)));
    sender.workers.result()
}

impl BlockSender<'_> {
    fn open_stream(&self, number: u8) -> io::Result<RecordWriter> {
        Ok(RecordWriter::new(self.attempt.channel.writer(number, false)?, 256 << 10).until(&self.workers.stop))
    }

    fn work<'s>(&'s self, scope: &'s Scope<'s, '_>, mut out: RecordWriter) -> Result<(), CopyError> {
        let (mut runner, mut busy, Tuning { batch, rate_per_worker }) =
            (BatchRunner::of(self.tree), Duration::ZERO, self.tuning);
        let batch = |out: &RecordWriter| BatchSize { bytes: batch.bytes.min(out.write_ahead()), ..batch };
        while let Some(work) = self.dealer.deal(batch(&out), self.started.load(SeqCst))? {
            let is_starved = busy >= JUDGED_EVERY && out.take_waited() < std::mem::take(&mut busy) / 2;
            if is_starved || out.likely_rate() > usize::from(self.started.load(SeqCst)) * rate_per_worker {
                self.add_worker(scope, &mut out)?;
            }
            let began = Instant::now();
            match work {
                Work::Files(files) => self.send_files(files, &mut runner, &mut out)?,
                Work::Block(reading, block, mut reader) => {
                    let read = write_block(reading, block, &mut *reader, &mut out)?;
                    // An abandoned block costs all that is staged of its file, which an outage must not.
                    read.as_ref().err().map_or(Ok(()), |error| self.attempt.check_fatal(error, self.tree))?;
                    out.record(&block_end(&read))?;
                    if let Some(open) = self.dealer.finish_block(reading.file, block, read) {
                        self.conclude(open, &mut out)?;
                    }
                }
            }
            out.flush()?;
            busy += began.elapsed();
        }
        Ok(out.finish()?)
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

    fn send_files(
        &self,
        files: Vec<RequestedFile>,
        runner: &mut BatchRunner,
        out: &mut RecordWriter,
    ) -> Result<(), CopyError> {
        let read_ahead = |file: &RequestedFile| {
            let (mut reader, mut buffered) =
                (open_source(self.attempt, self.tree, &file.path).ok()?, RecordWriter::default());
            let is_small = reader.version().size <= self.tuning.batch.largest && file.part.is_none();
            (is_small && matches!(self.send_whole(file, 0, &mut *reader, &mut buffered), Ok(Ok(true))))
                .then_some(buffered)
        };
        let mut buffered = if files.len() > 1 { runner.map(&files, read_ahead) } else { Vec::new() }.into_iter();
        for file in files {
            match buffered.next().flatten() {
                Some(buffered) => out.append(buffered).map(|()| self.dealer.finish_file(file.number))?,
                None => self.send_file(file, 0, out)?,
            }
        }
        Ok(())
    }

    /// Sends a file that has one block, and leaves any other with the dealer.
    fn send_file(&self, file: RequestedFile, tries_used: u8, out: &mut RecordWriter) -> Result<(), CopyError> {
        for number in tries_used..TRIES {
            let mut reader = match open_source(self.attempt, self.tree, &file.path) {
                Ok(reader) => reader,
                Err(error) => return self.give_up(&file, &error, out),
            };
            let version = reader.version();
            // What the destination has is worth something only if it came from this very version.
            let part = file.part.as_ref().filter(|part| number == 0 && part.version == version);
            let held = part.and_then(|part| BlockSet::of(version.size, &part.held));
            if file.stripe().is_some() && held.is_none() {
                return self.give_up(&file, &io::Error::other("it has changed since the scan"), out);
            }
            if version.size > BLOCK {
                let reading = Reading { resumes: held.is_some(), ..file.reading(number, version) };
                let open = OpenFile::new(file, reading, reader, held.unwrap_or(BlockSet::new(version.size)));
                return self.dealer.add(open).map_or(Ok(()), |open| self.conclude(open, out));
            }
            match self.send_whole(&file, number, &mut *reader, out)? {
                Ok(true) => {
                    self.dealer.finish_file(file.number);
                    return Ok(());
                }
                Ok(false) => {}
                Err(error) => return self.give_up(&file, &error, out),
            }
        }
        self.give_up(&file, &kept_changing(), out)
    }

    /// For a file with one block. False if it has changed meanwhile. The outer error is the stream's.
    fn send_whole(
        &self,
        file: &RequestedFile,
        number: u8,
        reader: &mut dyn FileReader,
        out: &mut RecordWriter,
    ) -> io::Result<io::Result<bool>> {
        let read = write_block(file.reading(number, reader.version()), 0, reader, out)?.and_then(|hash| match hash {
            Some(hash) if reader.may_have_missed_writes() => Ok(self.read_again(file)?.filter(|again| *again == hash)),
            hash => Ok(hash),
        });
        out.record(&block_end(&read))?;
        Ok(read.map(|hash| hash.is_some()))
    }

    /// Where a file's times cannot vouch for it, a second read must.
    fn read_again(&self, file: &RequestedFile) -> io::Result<Option<Hash>> {
        let carry_on = || self.workers.check_stopped();
        read_once(&mut *open_source(self.attempt, self.tree, &file.path)?, carry_on)
    }

    /// Says that a file whose blocks have all been sent is whole, or else tries it again.
    fn conclude(&self, open: OpenFile, out: &mut RecordWriter) -> Result<(), CopyError> {
        let OpenFile { file, reading, reader, blocks, is_intact, .. } = open;
        // It may have been written through a memory map while no attempt was reading it.
        let is_recent = self.tree.is_file_system()
            && reading.version.change_id.1.0 > self.attempt.terms.began_at.timestamp() - WRITEBACK_WITHIN_S;
        let was_resumed = reading.resumes && file.part.as_ref().is_some_and(|part| !part.held.is_empty());
        let (sent, needs_second_read) = (blocks.root(), (was_resumed && is_recent) || reader.may_have_missed_writes());
        let vouched = is_intact.and_then(|is_intact| match is_intact && needs_second_read {
            // A stripe's pair has not seen the other blocks, and leaves it to the destination to compare.
            true => Ok(self.read_again(&file)?.filter(|again| sent.is_none_or(|sent| sent == *again)).map(Some)),
            false => Ok(is_intact.then_some(sent)),
        });
        match vouched {
            Ok(Some(hash)) => {
                out.record(&BlockRecord::Whole(reading, hash))?;
                self.dealer.finish_file(file.number);
                Ok(())
            }
            Ok(None) => self.send_file(file, reading.number + 1, out),
            Err(error) => self.give_up(&file, &error, out),
        }
    }

    fn give_up(&self, file: &RequestedFile, error: &io::Error, out: &mut RecordWriter) -> Result<(), CopyError> {
        self.workers.check_stopped()?;
        self.attempt.check_fatal(error, self.tree)?;
        out.record(&BlockRecord::Unreadable { file: file.number, reason: error.to_string() })?;
        self.dealer.finish_file(file.number);
        Ok(())
    }
}

/// All but the block's last record. The outer error is the stream's, and the inner one is this file's alone.
fn write_block(
    reading: Reading,
    block: u64,
    reader: &mut dyn FileReader,
    out: &mut RecordWriter,
) -> io::Result<io::Result<Option<Hash>>> {
    // BLAKE3 is fastest on a power of two.
    let piece = |out: &RecordWriter| 1 << (out.write_ahead() / 4).ilog2();
    out.record(&BlockRecord::Begin(reading, block))?;
    read_block(reader, block, piece(out), |extent| {
        match extent {
            Extent::Data(bytes) => {
                out.record(&BlockRecord::Data(bytes.len() as u64)).and_then(|()| out.bytes(bytes))?
            }
            Extent::Hole(len) => out.record(&BlockRecord::Hole(len))?,
            Extent::Changed => {}
        }
        Ok(piece(out))
    })
}

fn block_end(read: &io::Result<Option<Hash>>) -> BlockRecord {
    read.as_ref().ok().copied().flatten().map_or(BlockRecord::Abandon, BlockRecord::End)
}
