//! Deals the files that the destination wants out to the source's workers: small ones in batches, and large ones by the
//! block.
//!
//! It owns the large files that are open, and knows which of their blocks have been sent. What follows an unfinished file
//! waits at the destination for its turn, so it deals only a little beyond the oldest. It also keeps the blocks whose offers
//! await an answer, and deals each again when that has come.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    io,
    ops::Range,
    sync::Arc,
};

use spanlease_storage::{BLOCK, FileReader, Lookahead};

use crate::{
    delta::{FileHints, Offer},
    digest::{BlockSet, Hash, Subtree, block_bytes, block_count},
    requests::RequestedFile,
    wire::{Answer, FILES_IN_FLIGHT, Reading, Reply, protocol_error},
    workers::{Monitor, Workers},
};

/// For each worker.
const BYTES_AHEAD: u64 = 4 * BLOCK;
/// Of the blocks that are offered and not dealt again. The window grows by each block that is answered, so that a wrong base
/// wastes little.
const OFFERED_BYTES: Range<u64> = 2 * BLOCK..32 * BLOCK;
/// Each may keep a file open.
const MAX_OFFERS: usize = 128;

pub(crate) enum Work {
    Files(Vec<RequestedFile>),
    Block(Block),
    Answered(Block, Offer, Reply),
}

pub(crate) struct Block {
    pub(crate) reading: Reading,
    pub(crate) number: u64,
    listed_offset: u64,
    pub(crate) reader: Box<dyn FileReader>,
    pub(crate) hints: Arc<FileHints>,
}

impl Work {
    /// The bytes that are listed before it.
    pub(crate) fn listed_offset(&self) -> u64 {
        match self {
            Self::Files(files) => files.first().map_or(0, |file| file.listed_offset),
            Self::Block(block) | Self::Answered(block, ..) => block.listed_offset,
        }
    }
}

impl Block {
    pub(crate) fn bytes(&self) -> Range<u64> {
        block_bytes(self.reading.version.size, self.number)
    }

    fn size(&self) -> u64 {
        self.bytes().end - self.bytes().start
    }
}

#[derive(Default)]
struct Offers {
    /// By file and block.
    open: BTreeMap<(u64, u64), (Block, Offer)>,
    /// An answer may be quicker than the worker that has made the offer.
    early: BTreeMap<(u64, u64), Reply>,
    answered: VecDeque<(Block, Offer, Reply)>,
    bytes: u64,
    answered_bytes: u64,
    /// New work and answers take turns, so that neither waits for all of the other.
    is_turn_of_answers: bool,
}

/// Files of up to `largest` bytes go together, until there are so many or they have that many bytes.
#[derive(Clone, Copy)]
pub(crate) struct BatchSize {
    pub(crate) largest: u64,
    pub(crate) files: usize,
    pub(crate) bytes: u64,
}

/// One reading of a file that has several blocks, tensors or a basis.
pub(crate) struct OpenFile {
    pub(crate) file: RequestedFile,
    pub(crate) reading: Reading,
    pub(crate) reader: Box<dyn FileReader>,
    /// Those that the destination has, or has been sent.
    pub(crate) blocks: BlockSet,
    /// False once it has changed.
    pub(crate) is_intact: io::Result<bool>,
    hints: Arc<FileHints>,
    undealt: Range<u64>,
    in_hand: usize,
}

type Files<'a> = Lookahead<RequestedFile, Box<dyn Iterator<Item = io::Result<RequestedFile>> + Send + 'a>>;

struct State<'a> {
    files: Files<'a>,
    /// Those that have been dealt, and whose last record is yet to be written.
    unfinished: BTreeSet<u64>,
    open: BTreeMap<u64, OpenFile>,
    /// The bytes dealt of each file beyond the oldest unfinished one, and their sum.
    ahead: (BTreeMap<u64, u64>, u64),
    offers: Offers,
}

pub(crate) struct Dealer<'a>(Monitor<State<'a>>);

impl OpenFile {
    pub(crate) fn new(
        file: RequestedFile,
        reading: Reading,
        reader: Box<dyn FileReader>,
        blocks: BlockSet,
        hints: FileHints,
    ) -> Self {
        let count = block_count(reading.version.size);
        let undealt = file.stripe().map_or(0..count, |stripe| stripe.start..stripe.end.min(count));
        Self { file, reading, reader, blocks, is_intact: Ok(true), hints: hints.into(), undealt, in_hand: 0 }
    }

    fn next_block(&self) -> Option<u64> {
        self.blocks.first_missing(self.undealt.clone()).filter(|_| matches!(self.is_intact, Ok(true)))
    }

    fn deal(&mut self) -> Option<Block> {
        let number = self.next_block()?;
        (self.undealt.start, self.in_hand) = (number + 1, self.in_hand + 1);
        let reader = self.reader.range(block_bytes(self.reading.version.size, number));
        let listed_offset = self.file.listed_offset.saturating_add(number * BLOCK);
        Some(Block { reading: self.reading, number, listed_offset, reader, hints: self.hints.clone() })
    }
}

impl Offers {
    fn has_room(&self) -> bool {
        let window = OFFERED_BYTES.end.min(OFFERED_BYTES.start + self.answered_bytes);
        self.bytes < window && self.open.len() + self.answered.len() < MAX_OFFERS
    }

    fn deal(&mut self) -> Option<Work> {
        let (block, offer, reply) = self.answered.pop_front()?;
        (self.bytes, self.answered_bytes) = (self.bytes - block.size(), self.answered_bytes + block.size());
        self.is_turn_of_answers = false;
        Some(Work::Answered(block, offer, reply))
    }
}

impl State<'_> {
    fn next_file(&mut self, largest: u64) -> io::Result<Option<RequestedFile>> {
        let end = self.unfinished.first().map_or(u64::MAX, |oldest| oldest + FILES_IN_FLIGHT);
        let file = self.files.next_if(|file| file.number < end && file.size <= largest)?;
        self.unfinished.extend(file.as_ref().map(|file| file.number));
        Ok(file)
    }

    fn count_ahead(&mut self, number: u64, bytes: u64) {
        if self.unfinished.first().is_some_and(|oldest| *oldest < number) {
            *self.ahead.0.entry(number).or_default() += bytes;
            self.ahead.1 += bytes;
        }
    }

    fn deal(&mut self, size: BatchSize, workers: u8) -> io::Result<Option<Work>> {
        let is_due = std::mem::replace(&mut self.offers.is_turn_of_answers, true) && !self.offers.answered.is_empty();
        let new = if is_due || !self.offers.has_room() { None } else { self.deal_new(size, workers)? };
        Ok(new.or_else(|| self.offers.deal()))
    }

    fn deal_new(&mut self, size: BatchSize, workers: u8) -> io::Result<Option<Work>> {
        let has_room = self.ahead.1 < u64::from(workers) * BYTES_AHEAD;
        let last = self.unfinished.first().filter(|_| !has_room).map_or(u64::MAX, |oldest| *oldest);
        if let Some((number, block)) = self.open.range_mut(..=last).find_map(|(it, file)| Some((*it, file.deal()?))) {
            // A file with one block has been counted with its batch.
            self.count_ahead(number, if block.reading.version.size > BLOCK { BLOCK } else { 0 });
            return Ok(Some(Work::Block(block)));
        }
        if !has_room {
            return Ok(None);
        }
        let Some(first) = self.next_file(u64::MAX)? else { return Ok(None) };
        let (is_small, mut bytes, mut batch) = (first.size <= size.largest, first.size, vec![first]);
        while is_small
            && batch.len() < size.files
            && bytes < size.bytes
            && let Some(file) = self.next_file(size.largest)?
        {
            bytes += file.size;
            batch.push(file);
        }
        batch.iter().filter(|file| file.size <= BLOCK).for_each(|file| self.count_ahead(file.number, file.size));
        Ok(Some(Work::Files(batch)))
    }

    fn take_if_done(&mut self, number: u64) -> Option<OpenFile> {
        self.open
            .extract_if(number..=number, |_, it| it.in_hand == 0 && it.next_block().is_none())
            .next()
            .map(|it| it.1)
    }
}

impl<'a> Dealer<'a> {
    pub(crate) fn new(workers: &Workers, files: impl Iterator<Item = io::Result<RequestedFile>> + Send + 'a) -> Self {
        let files: Files<'a> = Lookahead::new(Box::new(files));
        Self(workers.monitor(State {
            files,
            unfinished: BTreeSet::new(),
            open: BTreeMap::new(),
            ahead: Default::default(),
            offers: Offers::default(),
        }))
    }

    /// Waits for work. `None` once every file is finished.
    pub(crate) fn deal(&self, size: BatchSize, workers: u8) -> io::Result<Option<Work>> {
        self.0.wait_for(|state| match state.deal(size, workers) {
            Ok(None) if !state.unfinished.is_empty() => None,
            dealt => Some(dealt),
        })?
    }

    /// Whether one more worker would find something to do.
    pub(crate) fn has_more(&self) -> bool {
        self.0.with(|state| {
            !state.offers.answered.is_empty()
                || state.open.values().any(|file| file.next_block().is_some())
                || matches!(state.files.peek(), Ok(Some(_)))
        })
    }

    /// It comes back at once if it has no block to send.
    pub(crate) fn add(&self, file: OpenFile) -> Option<OpenFile> {
        self.0.change(|state| {
            let number = file.file.number;
            state.open.insert(number, file);
            state.take_if_done(number)
        })
    }

    /// Keeps a block until the answer to its offer has come.
    pub(crate) fn await_answer(&self, block: Block, offer: Offer) {
        self.0.change(|State { offers, .. }| {
            let key = (block.reading.file, block.number);
            offers.bytes += block.size();
            match offers.early.remove(&key) {
                Some(reply) => offers.answered.push_back((block, offer, reply)),
                None => _ = offers.open.insert(key, (block, offer)),
            }
        });
    }

    pub(crate) fn on_answer(&self, Answer { file, block, reply }: Answer) -> io::Result<()> {
        self.0.change(|State { offers, .. }| {
            match offers.open.remove(&(file, block)) {
                Some((block, offer)) => offers.answered.push_back((block, offer, reply)),
                None if offers.early.len() < MAX_OFFERS => _ = offers.early.insert((file, block), reply),
                None => return Err(protocol_error("answers to offers that were not made")),
            }
            Ok(())
        })
    }

    /// Takes a block's hash, or `None` if the file has changed. The file comes back with the last of its blocks.
    pub(crate) fn finish_block(&self, number: u64, block: u64, read: io::Result<Option<Hash>>) -> Option<OpenFile> {
        self.0.with(|state| {
            let file = state.open.get_mut(&number)?;
            file.in_hand -= 1;
            match read {
                Ok(Some(hash)) => _ = file.blocks.insert(Subtree::of_block(block, hash)),
                _ if file.is_intact.is_err() => {}
                trouble => file.is_intact = trouble.map(|_| false),
            }
            state.take_if_done(number)
        })
    }

    pub(crate) fn finish_file(&self, number: u64) {
        self.0.change(|State { unfinished, ahead: (files, bytes), .. }| {
            unfinished.remove(&number);
            let caught_up = ..=unfinished.first().copied().unwrap_or(u64::MAX);
            *bytes -= files.extract_if(caught_up, |_, _| true).map(|(_, bytes)| bytes).sum::<u64>();
        });
    }
}
