//! Writes blocks to one of the source's streams, and compresses their pieces while that pays.

use std::{
    io,
    time::{Duration, Instant},
};

use bytes::Bytes;
use parking_lot::Mutex;
use spanlease_codec::{Encoder, Layout, MAX_PIECE};
use spanlease_model::{Rate, options::AutoOrOff};
use spanlease_storage::{BLOCK, Extent, FileReader};

use crate::{
    attempt::Attempt,
    checksum::read_block,
    digest::Hash,
    governor::Governor,
    pace::Pace,
    wire::{BlockRecord, Piece, Reading, RecordWriter},
};

/// How far each may fall behind plain sending. A delta's bytes count a block at a time, and a round trip late.
const COMPRESSION_LAG: Duration = Duration::from_millis(10);
const DELTA_LAG: Duration = Duration::from_millis(500);

/// What the source's workers share: whether compression and deltas keep up, and the pace.
pub(crate) struct Budget<'a> {
    attempt: &'a Attempt,
    compression: Mutex<Governor>,
    deltas: Mutex<Governor>,
    pace: Pace<'a>,
}

/// How some file bytes have been sent.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sent {
    pub(crate) bytes: u64,
    pub(crate) saved: bool,
    pub(crate) compressing: Duration,
    /// A delta was tried for them.
    pub(crate) were_offered: bool,
}

pub(crate) struct BlockWriter<'a> {
    pub(crate) out: RecordWriter,
    pub(crate) encoder: Encoder,
    budget: &'a Budget<'a>,
}

impl<'a> Budget<'a> {
    pub(crate) fn new(attempt: &'a Attempt) -> Self {
        let [compression, deltas] = [COMPRESSION_LAG, DELTA_LAG].map(|lag| Governor::new(lag, Instant::now()).into());
        Self { attempt, compression, deltas, pace: Pace::new(attempt) }
    }

    fn allows_compression(&self) -> bool {
        self.attempt.terms.options.compress == AutoOrOff::Auto && self.compression.lock().allows()
    }

    pub(crate) fn allows_deltas(&self) -> bool {
        self.attempt.uses_deltas() && self.deltas.lock().allows()
    }
}

impl<'a> BlockWriter<'a> {
    pub(crate) fn new(out: RecordWriter, budget: &'a Budget<'a>) -> Self {
        Self { out, encoder: Encoder::default(), budget }
    }

    /// This may wait for other copies.
    pub(crate) fn count(&self, Sent { bytes, saved, compressing, were_offered }: Sent) -> io::Result<()> {
        let (Budget { attempt, compression, deltas, pace }, now) = (self.budget, Instant::now());
        let permit = *attempt.permit.borrow();
        let granted = permit.granted.map_or(self.out.likely_rate() as f64, Rate::bytes_per_second);
        // Decoding is taken to cost as much again.
        compression.lock().on_sent(bytes, 2 * compressing, granted, now);
        // Whoever names a base wants the saving, and gives it up only for the promise.
        let least = if attempt.terms.options.base.is_some() { permit.guaranteed.bytes_per_second() } else { granted };
        deltas.lock().on_sent(bytes, if were_offered { Duration::MAX } else { Duration::ZERO }, least, now);
        pace.on_moved(bytes, saved)
    }

    /// Writes the bytes at `offset` of a file.
    pub(crate) fn data(&mut self, offset: u64, bytes: Bytes, layout: &Layout) -> io::Result<Sent> {
        let mut sent = Sent { bytes: bytes.len() as u64, ..Sent::default() };
        if bytes.len() > MAX_PIECE || !self.budget.allows_compression() {
            return self.plain(bytes).map(|()| sent);
        }
        for (run, width) in layout.runs(offset..offset + sent.bytes) {
            let (piece, began) =
                (bytes.slice((run.start - offset) as usize..(run.end - offset) as usize), Instant::now());
            let encoded = self.encoder.compress(&piece, width)?;
            (sent.compressing, sent.saved) = (sent.compressing + began.elapsed(), sent.saved || encoded.is_some());
            match encoded {
                Some(it) => {
                    self.out.record(&BlockRecord::Compressed(Piece::of(&it))).and_then(|()| self.out.bytes(it.bytes))?
                }
                None => self.plain(piece)?,
            }
        }
        Ok(sent)
    }

    fn plain(&mut self, bytes: Bytes) -> io::Result<()> {
        self.out.record(&BlockRecord::Data(bytes.len() as u64)).and_then(|()| self.out.bytes(bytes))
    }

    /// Writes and counts an extent of a block that is no delta, and moves `offset` past it.
    fn extent(&mut self, offset: &mut u64, extent: Extent, layout: &Layout, were_offered: bool) -> io::Result<()> {
        let start = std::mem::replace(offset, *offset + extent.size());
        match extent {
            Extent::Data(bytes) => {
                self.data(start, bytes, layout).and_then(|sent| self.count(Sent { were_offered, ..sent }))
            }
            Extent::Hole(len) => self.out.record(&BlockRecord::Hole(len)),
            Extent::Changed => Ok(()),
        }
    }

    /// All but the last record of a block that has been read.
    pub(crate) fn extents(
        &mut self,
        (reading, block): (Reading, u64),
        extents: Vec<Extent>,
        layout: &Layout,
    ) -> io::Result<()> {
        let mut offset = block * BLOCK;
        self.out.record(&BlockRecord::Begin(reading, block))?;
        extents.into_iter().try_for_each(|extent| self.extent(&mut offset, extent, layout, false))
    }

    /// The same while it is read. The outer error is the stream's, and the inner one is this file's alone.
    pub(crate) fn block(
        &mut self,
        (reading, block): (Reading, u64),
        reader: &mut dyn FileReader,
        layout: &Layout,
        were_offered: bool,
    ) -> io::Result<io::Result<Option<Hash>>> {
        // BLAKE3 is fastest on a power of two.
        let piece = |out: &RecordWriter| 1 << (out.write_ahead() / 4).ilog2();
        self.out.record(&BlockRecord::Begin(reading, block))?;
        let mut offset = block * BLOCK;
        read_block(reader, block, piece(&self.out), |extent| {
            self.extent(&mut offset, extent, layout, were_offered).map(|()| piece(&self.out))
        })
    }
}
