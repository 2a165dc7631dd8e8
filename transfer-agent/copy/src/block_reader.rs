//! Reads the blocks of one of the destination's streams, and decodes them.
//!
//! No record may stand for more than is left of its block, nor a compressed one for more than a piece.

use std::{collections::VecDeque, io};

use bytes::Bytes;
use spanlease_buffers::Buffer;
use spanlease_codec::{Decoder, MAX_PIECE, encoded_bound, xor};
use spanlease_model::progress::Savings;
use spanlease_storage::Extent;

use crate::{
    digest::{BlockHasher, Hash},
    tally::Tally,
    wire::{BlockRecord, MAX_DELTA_RECORDS, Origin, Piece, RecordReader, protocol_error},
};

/// What is reused is read in pieces of this size.
const REUSED_PIECE: u64 = 512 << 10;

pub(crate) enum Next {
    Extent(Extent, Tally),
    /// Without a hash, the source has abandoned the block.
    End(Option<Hash>),
}

pub(crate) struct BlockReader {
    pub(crate) input: RecordReader,
    decoder: Decoder,
    /// What is yet to be read of a `Data` record.
    unread: u64,
    /// The rest of a delta that has been decoded.
    decoded: VecDeque<Next>,
}

fn misplaced() -> io::Error {
    protocol_error("a record that does not belong in a block")
}

fn data(bytes: Bytes, savings: Savings) -> Next {
    let tally = Tally { bytes: bytes.len() as u64, savings };
    Next::Extent(Extent::Data(bytes), tally)
}

fn saved(piece: Piece) -> u64 {
    piece.len.saturating_sub(piece.encoded).into()
}

impl BlockReader {
    pub(crate) fn new(input: RecordReader) -> Self {
        Self { input, decoder: Decoder::default(), unread: 0, decoded: VecDeque::new() }
    }

    fn decode(&mut self, Piece { method, len, encoded }: Piece, left: u64) -> io::Result<Buffer> {
        let (len, encoded) = (len as usize, encoded as usize);
        if !(1..=MAX_PIECE.min(left as usize)).contains(&len) || encoded > encoded_bound(len) {
            return Err(protocol_error("a compressed piece of a size that is not allowed"));
        }
        let (encoded, mut out) = (self.input.exactly(encoded)?, Buffer::new(len));
        self.decoder.decode(method, &encoded, out.unfilled()).map(|()| out)
    }

    /// For the records that any block may have.
    fn take(&mut self, record: BlockRecord, left: u64) -> io::Result<Next> {
        Ok(match record {
            BlockRecord::Data(len) if (1..=left).contains(&len) => {
                data(self.input.exactly(len as usize)?, Savings::default())
            }
            BlockRecord::Compressed(piece) => {
                let mut out = self.decode(piece, left)?;
                out.advance(piece.len as usize);
                data(out.freeze(), Savings { compression_bytes: saved(piece), delta_bytes: 0 })
            }
            BlockRecord::Hole(len) if (1..=left).contains(&len) => Next::Extent(Extent::Hole(len), Tally::default()),
            BlockRecord::End(hash) if left == 0 => Next::End(Some(hash)),
            BlockRecord::Abandon => Next::End(None),
            _ => return Err(misplaced()),
        })
    }

    /// Of a block that has `left` bytes to come.  Plain data comes as it has arrived, and is not copied.
    pub(crate) fn next(&mut self, left: u64) -> io::Result<Next> {
        if let Some(next) = self.decoded.pop_front() {
            return Ok(next);
        }
        if self.unread == 0 {
            match self.input.expect()? {
                BlockRecord::Data(len) if (1..=left).contains(&len) => self.unread = len,
                record => return self.take(record, left),
            }
        }
        let bytes = self.input.bytes(self.unread)?;
        self.unread -= bytes.len() as u64;
        Ok(data(bytes, Savings::default()))
    }

    /// Reads a delta to its end. If it gives its hash, [`Self::next`] then has the block. Otherwise the inner error is the
    /// number of bytes that have crossed the WAN in vain.
    pub(crate) fn decode_delta(
        &mut self,
        mut hasher: BlockHasher,
        mut read: impl FnMut(&Origin, u64) -> io::Result<Bytes>,
    ) -> io::Result<Result<(), u64>> {
        let (mut left, mut parts, mut is_whole, mut crossed) = (hasher.left(), VecDeque::new(), true, 0);
        for _ in 0..MAX_DELTA_RECORDS {
            let next = match self.input.expect()? {
                BlockRecord::Reuse(mut origin, len) if (1..=left).contains(&len) => {
                    left -= len;
                    for size in (0..len).step_by(REUSED_PIECE as usize).map(|done| REUSED_PIECE.min(len - done)) {
                        let bytes = is_whole.then(|| read(&origin, size).ok()).flatten();
                        (is_whole, origin.offset) = (bytes.is_some(), origin.offset.saturating_add(size));
                        // A short slice would keep a bucket's whole range in memory.
                        let owned = |it: Bytes| if size < REUSED_PIECE { Bytes::copy_from_slice(&it) } else { it };
                        parts.extend(
                            bytes.map(|it| data(owned(it), Savings { compression_bytes: 0, delta_bytes: size })),
                        );
                    }
                    continue;
                }
                BlockRecord::Xor(origin, piece) => {
                    let mut out = self.decode(piece, left)?;
                    is_whole = is_whole
                        && read(&origin, piece.len.into()).map(|earlier| xor(out.unfilled(), &earlier)).is_ok();
                    out.advance(piece.len as usize);
                    data(out.freeze(), Savings { compression_bytes: 0, delta_bytes: saved(piece) })
                }
                record => self.take(record, left)?,
            };
            let (extent, tally) = match &next {
                Next::Extent(extent, tally) => (extent, tally),
                Next::End(hash) => {
                    let extents =
                        parts.iter().filter_map(|it| if let Next::Extent(it, _) = it { Some(it) } else { None });
                    extents.filter(|_| is_whole).for_each(|extent| hasher.add(extent));
                    if !is_whole || hasher.left() > 0 || *hash != Some(hasher.finish()) {
                        return Ok(Err(crossed));
                    }
                    parts.push_back(next);
                    self.decoded = parts;
                    return Ok(Ok(()));
                }
            };
            (left, crossed) = (left - extent.size(), crossed + tally.bytes - tally.savings.total());
            parts.push_back(next);
        }
        Err(protocol_error("a delta in too many pieces"))
    }
}
