//! The destination's workers, one for each of the source's. Each takes blocks off its stream, checks their hashes, and
//! writes them at their offsets.
//!
//! They own the small files that wait in memory for others, and wait while too much is written and not yet synced. A
//! crash makes the source send both again.

use std::{
    collections::BTreeMap,
    io,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
    thread::{self, Scope},
};

use parking_lot::Mutex;
use spanlease_storage::{BatchRunner, Extent, SpillReader, StagedFile, TreePath};

use crate::{
    block_reader::{BlockReader, Next},
    commit::CommitOp,
    delta::{Bases, BasisFiles},
    digest::{BlockHasher, Subtree, block_count, hash_mismatch},
    error::CopyError,
    incoming::{IncomingFile, Sink, WrittenBlock},
    plan::FileStep,
    received_file::write_extent,
    small_files::{self, Contents, SmallFile},
    tally::Tally,
    unsynced::Unsynced,
    wire::{self, BlockRecord, FILES_IN_FLIGHT, Reading, RecordReader, Reply, protocol_error},
    workers::{Monitor, Workers},
};

type File = Arc<Mutex<IncomingFile>>;

/// The files that are not concluded, as far as the source has got.
struct InFlight {
    files: BTreeMap<u64, File>,
    rest: SpillReader<FileStep>,
    next: u64,
}

struct BlockReceiver<'a> {
    sink: Sink<'a>,
    workers: &'a Workers,
    in_flight: Monitor<InFlight>,
    unsynced: Unsynced,
    bases: Bases<'a>,
    /// A bit for each stream that has a worker.
    streams: AtomicU32,
}

struct Worker<'a> {
    shared: &'a BlockReceiver<'a>,
    reader: BlockReader,
    basis_files: BasisFiles,
    small_files: Vec<SmallFile>,
    runner: BatchRunner,
}

/// Returns once every file has been handed to the committer, or has failed. An error is left with `workers`.
pub(crate) fn receive_blocks(sink: Sink<'_>, workers: &Workers, steps: SpillReader<FileStep>) {
    let unsynced = Unsynced::new(workers, sink.attempt.context.memory_bytes, sink.staging.tree().is_file_system());
    let in_flight = workers.monitor(InFlight { files: BTreeMap::new(), rest: steps, next: 0 });
    let receiver = BlockReceiver {
        bases: Bases::new(sink.attempt, workers),
        sink,
        workers,
        in_flight,
        unsynced,
        streams: 0.into(),
    };
    thread::scope(|scope| workers.run(|| receiver.work(scope, wire::BLOCKS.start)));
    let is_complete = receiver.in_flight.with(|it| it.files.is_empty() && it.rest.next().is_none());
    workers.run(|| if is_complete { Ok(()) } else { Err(protocol_error("streams that end early").into()) });
}

fn check_block(reading: &Reading, block: u64) -> io::Result<()> {
    (block < block_count(reading.version.size))
        .then_some(())
        .ok_or_else(|| protocol_error("a block beyond its file's end"))
}

impl InFlight {
    fn has_room_for(&self, number: u64) -> bool {
        number < self.files.first_key_value().map_or(self.next, |(oldest, _)| *oldest) + FILES_IN_FLIGHT
    }

    /// `None` if it is concluded.
    fn file(&mut self, number: u64) -> io::Result<Option<File>> {
        while self.next <= number {
            let step = self.rest.next().ok_or_else(|| protocol_error("a file that was not asked for"))??;
            self.files.insert(self.next, Arc::new(IncomingFile::new(self.next, step).into()));
            self.next += 1;
        }
        Ok(self.files.get(&number).cloned())
    }
}

impl BlockReceiver<'_> {
    fn work<'s>(&'s self, scope: &'s Scope<'s, '_>, stream: u8) -> Result<(), CopyError> {
        if !wire::BLOCKS.contains(&stream) || self.streams.fetch_or(1 << stream, SeqCst) & 1 << stream != 0 {
            return Err(protocol_error("a stream that is not allowed").into());
        }
        let input = RecordReader::new(self.sink.attempt.carrier.reader(stream)?).until(&self.workers.stop);
        let mut worker = Worker {
            shared: self,
            reader: BlockReader::new(input),
            basis_files: BasisFiles::default(),
            small_files: Vec::new(),
            runner: BatchRunner::default(),
        };
        while let Some(record) = worker.next_record()? {
            match record {
                BlockRecord::Stream(stream) => {
                    let work = move || self.workers.run(|| self.work(scope, stream));
                    thread::Builder::new().name("blocks".into()).spawn_scoped(scope, work)?;
                }
                BlockRecord::Begin(reading, block) => worker.take_block(&reading, block)?,
                BlockRecord::Delta(reading, block) => worker.take_delta(&reading, block)?,
BlockRecord::Query(query) => {
    let path = worker.path_for_delta(query.file)?;
    self.bases.answer_query(&mut worker.basis_files, path, &query)?; worker.basis_files.close_local(); }
BlockRecord::NoBase => self.sink.attempt.progress.warn("the source has no copy of the base, so changed tensors are sent whole; if it has one, name it with --source-base"),
BlockRecord::Whole(reading, hash) => {
                    worker.conclude(reading.file, |file| file.vouch(&self.sink, &reading, hash))?
                }
                BlockRecord::Unreadable { file, reason } => {
                    worker.conclude(file, |file| file.conclude_as_unreadable(&self.sink, &reason))?
                }
                _ => return Err(protocol_error("a record outside a block").into()),
            }
        }
        worker.stage_small_files()
    }

    /// For whatever may conclude a file.
    fn update<T>(&self, number: u64, file: &File, change: impl FnOnce(&mut IncomingFile) -> T) -> T {
        let mut file = file.lock();
        let result = change(&mut file);
        if file.is_concluded() {
            self.in_flight.change(|in_flight| in_flight.files.remove(&number));
        }
        result
    }
}

impl Worker<'_> {
    fn next_record(&mut self) -> Result<Option<BlockRecord>, CopyError> {
        self.shared.workers.check_stopped()?;
        if self.small_files.len() >= small_files::STAGED_TOGETHER || !self.reader.input.has_arrived(0) {
            self.stage_small_files()?;
        }
        Ok(self.reader.input.record()?)
    }

    /// A stream that is far ahead waits here for the others. The source deals no further ahead than that, so what it
    /// waits for is never behind it.
    fn file(&mut self, number: u64) -> Result<Option<File>, CopyError> {
        let (in_flight, file) =
            (&self.shared.in_flight, |it: &mut InFlight| it.has_room_for(number).then(|| it.file(number)));
        match in_flight.with(file) {
            Some(file) => Ok(file?),
            None => self.stage_small_files().and_then(|()| Ok(in_flight.wait_for(file)??)),
        }
    }

    fn conclude<T>(
        &mut self,
        number: u64,
        last_word: impl FnOnce(&mut IncomingFile) -> Result<T, CopyError>,
    ) -> Result<T, CopyError> {
        let file = self.file(number)?.ok_or_else(|| protocol_error("a file twice"))?;
        self.shared.update(number, &file, last_word)
    }

    /// `None` if the file is concluded.
    fn path_for_delta(&mut self, number: u64) -> Result<Option<TreePath>, CopyError> {
        self.shared.bases.check_allowed()?;
        Ok(self.file(number)?.and_then(|file| file.lock().path().cloned()))
    }

    /// Nothing of it is written, counted or believed unless all of it gives its hash.
    fn take_delta(&mut self, reading: &Reading, block: u64) -> Result<(), CopyError> {
        check_block(reading, block)?;
        let (BlockReceiver { sink, bases, .. }, path) = (self.shared, self.path_for_delta(reading.file)?);
        let read = |origin: &_, len| {
            bases.read(&mut self.basis_files, path.as_ref().ok_or(io::ErrorKind::NotFound)?, origin, len)
        };
        let decoded = self.reader.decode_delta(BlockHasher::new(reading.version.size, block), read)?;
        self.basis_files.close_local();
        match decoded {
            Ok(()) => {
                bases.answer(reading.file, block, Reply::Accepted)?;
                self.take_block(reading, block)
            }
            Err(in_vain) => {
                sink.attempt.progress.update(|stats| stats.discarded_bytes += in_vain);
                Ok(bases.answer(reading.file, block, Reply::Refused)?)
            }
        }
    }

    fn take_block(&mut self, reading: &Reading, block: u64) -> Result<(), CopyError> {
        check_block(reading, block)?;
        let (sink, size) = (&self.shared.sink, reading.version.size);
        let is_small = size <= small_files::LARGEST && sink.staging.tree().is_file_system();
        if !is_small || !self.reader.input.has_arrived(size) {
            self.stage_small_files()?;
        }
        if is_small { self.gather(reading) } else { self.write_block(reading, block) }
    }

    fn gather(&mut self, reading: &Reading) -> Result<(), CopyError> {
        let (sink, mut contents) = (&self.shared.sink, Contents::default());
        let Some(hash) = contents.read(&mut self.reader, reading.version.size, sink)? else {
            sink.count_as_discarded(contents.tally);
            return Ok(());
        };
        let placement =
            self.conclude(reading.file, |file| Ok(file.conclude_in_memory(sink, reading, (contents.tally, hash))?))?;
        self.small_files.push(SmallFile { number: reading.file, contents, version: reading.version, placement });
        Ok(())
    }

    fn stage_small_files(&mut self) -> Result<(), CopyError> {
        let (files, BlockReceiver { sink, unsynced, .. }) = (std::mem::take(&mut self.small_files), self.shared);
        if files.is_empty() {
            return Ok(());
        }
        let mut held = Some(unsynced.hold(files.iter().map(|file| file.contents.tally.bytes).sum(), 0)?);
        let (staged, mut ops, mut fatal) =
            (self.runner.map(&files, |file| file.stage(sink.staging)), Vec::new(), Ok(()));
        for (SmallFile { number, placement, .. }, staged) in files.into_iter().zip(staged) {
            ops.push(match staged {
                Ok(received) => {
                    let held = held.take().map(|held| held.queued());
                    CommitOp::Place { received, placement: placement.into(), turn: Some(number), held }
                }
                Err(error) => {
                    fatal = fatal.and_then(|()| sink.fail(&placement.planned.entry, &error));
                    CommitOp::Pass(number)
                }
            });
        }
        sink.queue(ops)?;
        fatal
    }

    fn write_block(&mut self, reading: &Reading, block: u64) -> Result<(), CopyError> {
        let (shared @ BlockReceiver { sink, unsynced, .. }, size) = (self.shared, reading.version.size);
        let (file, mut hasher, mut tally) = (self.file(reading.file)?, BlockHasher::new(size, block), Tally::default());
        let mut held = unsynced.hold(hasher.left(), sink.destination.checkpoint_interval(size))?;
        let (received, is_striped) = match &file {
            Some(file) => shared.update(reading.file, file, |file| {
                file.begin_block(sink, reading, block).map(|received| (received, file.is_striped()))
            })?,
            None => (None, false),
        };
        let store = |job: &dyn Fn(&dyn StagedFile) -> io::Result<()>| received.as_ref().and_then(|it| it.try_to(job));
        let mut error_checked = false;
        let hash = loop {
            let (extent, more) = match self.reader.next(hasher.left())? {
                Next::Extent(extent, more) => (extent, more),
                Next::End(hash) => break hash,
            };
            store(&|staged| write_extent(staged, hasher.offset(), &extent));
            hasher.add(&extent);
            tally += more;
            if let Extent::Hole(len) = extent {
                sink.attempt.progress.update(|stats| stats.received_hole_bytes += len);
                // An object store is sent the zeros, and holds them until then.
                held.release(if sink.staging.tree().is_file_system() { len } else { 0 });
            } else {
                sink.count(more)?;
            }
            // If the disk is full, the rest would cross the WAN for nothing.
            if let Some(error) = received.as_ref().and_then(|it| it.error.get()).filter(|_| !error_checked) {
                error_checked = true;
                sink.attempt.check_fatal(error, sink.staging.tree())?;
                if is_striped {
                    return Err(CopyError::Unstriped(io::Error::other(error.to_string())));
                }
            }
        };
        let Some(file) = file else {
            sink.count_as_discarded(tally);
            return Ok(());
        };
        let Some(hash) = hash else { return file.lock().abandon(sink, reading, tally) };
        if hasher.finish() != hash {
            store(&|_| Err(hash_mismatch()));
        }
        let written = WrittenBlock { subtree: Subtree::of_block(block, hash), tally, held };
        shared.update(reading.file, &file, |file| file.end_block(sink, reading, written))
    }
}
