//! The destination's end of deltas: the files that they refer to, and the answers.
//!
//! It only reads. A file that is missing, unreadable or changing makes a delta fail, and the source then sends more.

use std::{
    collections::BTreeMap,
    io,
    sync::{Arc, OnceLock},
};

use bytes::Bytes;
use parking_lot::Mutex;
use spanlease_storage::{BLOCK, TreePath};

use super::{base::Base, matching::ChunkIndex};
use crate::{
    attempt::Attempt,
    range_reader::{OpenFiles, RangeReader},
    wire::{self, Answer, Origin, Query, RecordWriter, Reply, protocol_error},
    workers::Workers,
};

const MAX_INDEXES: usize = 8;
/// Twice as many as a block of the shortest chunks has.
const MAX_CHUNKS: usize = 8192;

/// What all workers share. Nothing is opened until a delta needs it.
pub(crate) struct Bases<'a> {
    attempt: &'a Attempt,
    workers: &'a Workers,
    /// The base that was named, and the destination's own directory, as far as they are there.
    trees: OnceLock<[Option<Base>; 2]>,
    /// By the number of the file.
    indexes: Mutex<BTreeMap<u64, Arc<Mutex<ChunkIndex>>>>,
    answers: Mutex<Option<RecordWriter>>,
}

/// One worker's open files, each by its path and whether it is a basis.
pub(crate) type BasisFiles = OpenFiles<(TreePath, bool)>;

impl<'a> Bases<'a> {
    pub(crate) fn new(attempt: &'a Attempt, workers: &'a Workers) -> Self {
        Self { attempt, workers, trees: OnceLock::new(), indexes: Mutex::default(), answers: Mutex::default() }
    }

    /// Call it before anything else is done for a delta or a query.
    pub(crate) fn check_allowed(&self) -> io::Result<()> {
        self.attempt
            .uses_deltas()
            .then_some(())
            .ok_or_else(|| protocol_error("a delta, which this transfer does not take"))
    }

    /// A basis is the base's file of that path if there is one, and otherwise the destination's own.
    fn open(&self, (path, is_basis): &(TreePath, bool)) -> io::Result<RangeReader> {
        let open = |path: Option<_>| Base::open(self.attempt, path?);
        let trees =
            self.trees.get_or_init(|| [self.attempt.terms.options.base.as_ref(), Some(&self.attempt.to)].map(open));
        let mut files = trees.iter().flatten().take(if *is_basis { 2 } else { 1 }).map(|base| base.read(path));
        files.find(Result::is_ok).unwrap_or(Err(io::ErrorKind::NotFound.into()))
    }

    /// For a delta of the file at `path`.
    pub(crate) fn read(&self, files: &mut BasisFiles, path: &TreePath, origin: &Origin, len: u64) -> io::Result<Bytes> {
        let key = (origin.file.as_ref().unwrap_or(path).clone(), origin.file.is_none());
        files.with(&key, || self.open(&key), |file| file.read_at(origin.offset, len))
    }

    /// `path` is `None` for a file that is concluded.
    pub(crate) fn answer_query(&self, files: &mut BasisFiles, path: Option<TreePath>, query: &Query) -> io::Result<()> {
        let lengths = query.chunks.iter().map(|chunk| u64::from(chunk.len));
        if query.chunks.len() > MAX_CHUNKS || lengths.sum::<u64>() > BLOCK {
            return Err(protocol_error("a query for more than a block"));
        }
        let index = {
            let mut indexes = self.indexes.lock();
            if indexes.len() >= MAX_INDEXES && !indexes.contains_key(&query.file) {
                indexes.pop_first();
            }
            indexes.entry(query.file).or_default().clone()
        };
        let find =
            |key| files.with(&key, || self.open(&key), |it| index.lock().find(it, query.near, &query.chunks)).ok();
        self.answer(
            query.file,
            query.block,
            path.map(|path| (path, true)).and_then(find).map_or(Reply::NoBasis, Reply::Found),
        )
    }

    pub(crate) fn answer(&self, file: u64, block: u64, reply: Reply) -> io::Result<()> {
        let mut answers = self.answers.lock();
        let out = match &mut *answers {
            Some(out) => out,
            none => none.insert(
                RecordWriter::new(self.attempt.carrier.writer(wire::ANSWERS, true)?, 0).until(&self.workers.stop),
            ),
        };
        out.record(&Answer { file, block, reply })
    }
}
