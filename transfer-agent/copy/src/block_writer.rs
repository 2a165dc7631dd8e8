//! Writes blocks to one of the source's streams, and compresses their pieces while that pays.

use std::{
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use parking_lot::Mutex;
use spanlease_codec::{Encoder, Layout, MAX_PIECE};
use spanlease_model::{Rate, options::AutoOrOff};
use spanlease_relay::Parcel;
use spanlease_storage::{BLOCK, Extent, FileReader, TreePath};

use crate::{
    attempt::Attempt,
    carrier::Carrier,
    checksum::read_block,
    digest::Hash,
    governor::Governor,
    pace::Pace,
    shared_blocks::{BlockKey, EncodedBlock},
    wire::{BlockRecord, Piece, Reading, RecordWriter},
};

/// How far each may fall behind plain sending. A delta's bytes count a block at a time, and a round trip late.
const COMPRESSION_LAG: Duration = Duration::from_millis(10);
const DELTA_LAG: Duration = Duration::from_millis(500);

/// `None` if the file has changed.
pub(crate) type BlockHash = io::Result<Option<Hash>>;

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
    /// While a block is encoded for several destinations, its records go here, with the time that compressing has taken.
    shared: Option<(EncodedBlock, Duration)>,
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
        let encoder = if budget.attempt.carrier.is_tunnel() { Encoder::stateless() } else { Encoder::default() };
        Self { out, encoder, budget, shared: None }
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
                Some(it) => self.write(BlockRecord::Compressed(Piece::of(&it)), it.bytes)?,
                None => self.plain(piece)?,
            }
        }
        Ok(sent)
    }

    fn plain(&mut self, bytes: Bytes) -> io::Result<()> {
        self.write(BlockRecord::Data(bytes.len() as u64), bytes)
    }

    fn write(&mut self, record: BlockRecord, bytes: Bytes) -> io::Result<()> {
        match &mut self.shared {
            Some((block, _)) => {
                // Much of a compressed piece's buffer is empty, and the cache would keep all of it.
                let is_plain = matches!(record, BlockRecord::Data(_));
                block
                    .records
                    .push((record, Parcel::split(&if is_plain { bytes } else { Bytes::copy_from_slice(&bytes) })));
            }
            None => self.out.record(&record).and_then(|()| self.out.file_bytes(bytes))?,
        }
        Ok(())
    }

    /// Writes and counts an extent of a block that is no delta, and moves `offset` past it.
    fn extent(&mut self, offset: &mut u64, extent: Extent, layout: &Layout, were_offered: bool) -> io::Result<()> {
        let start = std::mem::replace(offset, *offset + extent.size());
        match extent {
            Extent::Data(bytes) => {
                let sent = self.data(start, bytes, layout)?;
                let Some((block, compressing)) = &mut self.shared else {
                    return self.count(Sent { were_offered, ..sent });
                };
                (block.data_bytes, block.saves) = (block.data_bytes + sent.bytes, block.saves || sent.saved);
                *compressing += sent.compressing;
                Ok(())
            }
            Extent::Hole(len) => self.write(BlockRecord::Hole(len), Bytes::new()),
            Extent::Changed => Ok(()),
        }
    }

    /// Writes what `encode` does, unless another destination's worker has done that already. It also says whether
    /// others may rely on what it has read.
    fn once_for_all(
        &mut self,
        key: impl FnOnce() -> Option<BlockKey>,
        (size, were_offered): (u64, bool),
        encode: impl FnOnce(&mut Self) -> io::Result<(BlockHash, bool)>,
    ) -> io::Result<BlockHash> {
        let Carrier::Tunnel(tunnel, blocks) = &self.budget.attempt.carrier else { return Ok(encode(self)?.0) };
        let entry = key().map(|key| blocks.entry(key, size, tunnel.cache_bytes())).unwrap_or_default();
        let mut known = entry.lock();
        let (block, compressing, error) = match &*known {
            Some(block) => (block.clone(), Duration::ZERO, None),
            None => {
                self.shared = Some(Default::default());
                let (encoded, (block, compressing)) = (encode(self), self.shared.take().unwrap_or_default());
                let (read, is_reliable) = encoded?;
                let block = Arc::new(EncodedBlock { hash: read.as_ref().ok().copied().flatten(), ..block });
                *known = (is_reliable && block.hash.is_some()).then(|| block.clone());
                (block, compressing, read.err())
            }
        };
        drop(known);
        for (record, parcels) in &block.records {
            self.out.record(record)?;
            parcels.iter().try_for_each(|parcel| self.out.parcel(parcel))?;
        }
        self.count(Sent { bytes: block.data_bytes, saved: block.saves, compressing, were_offered })?;
        Ok(error.map_or(Ok(block.hash), Err))
    }

    /// All but the last record of a block that has been read.
    pub(crate) fn extents(
        &mut self,
        (reading, block): (Reading, u64),
        (extents, hash): (Vec<Extent>, Option<Hash>),
        layout: &Layout,
    ) -> io::Result<()> {
        let (mut offset, size) = (block * BLOCK, extents.iter().map(Extent::size).sum());
        self.out.record(&BlockRecord::Begin(reading, block))?;
        let encode = |writer: &mut Self| {
            extents.into_iter().try_for_each(|extent| writer.extent(&mut offset, extent, layout, false))?;
            Ok((Ok(hash), true))
        };
        self.once_for_all(|| hash.map(BlockKey::Read), (size, false), encode).map(drop)
    }

    /// The same while it is read. The outer error is the stream's, and the inner one is this file's alone.
    pub(crate) fn block(
        &mut self,
        (reading, block): (Reading, u64),
        (path, reader): (&TreePath, &mut dyn FileReader),
        layout: &Layout,
        were_offered: bool,
    ) -> io::Result<BlockHash> {
        // BLAKE3 is fastest on a power of two. Parcels must be cut alike whatever the rate.
        let piece = |writer: &Self| {
            if writer.shared.is_some() { u64::MAX } else { 1 << (writer.out.write_ahead() / 4).ilog2() }
        };
        self.out.record(&BlockRecord::Begin(reading, block))?;
        let (mut offset, size) = (block * BLOCK, reading.version.size.saturating_sub(block * BLOCK).min(BLOCK));
        let encode = |writer: &mut Self| {
            let read = read_block(reader, block, piece(writer), |extent| {
                writer.extent(&mut offset, extent, layout, were_offered).map(|()| piece(writer))
            })?;
            Ok((read, writer.shared.is_some() && !reader.may_have_missed_writes()))
        };
        let key = || (reading.number == 0).then(|| BlockKey::Unread(path.clone(), reading.version, block));
        self.once_for_all(key, (size, were_offered), encode)
    }
}
