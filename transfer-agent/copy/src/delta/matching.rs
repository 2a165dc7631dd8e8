//! Finds a block's chunks in a basis.
//!
//! The basis is indexed a block at a time, outward from where a match is expected. So a query reads a few blocks at most,
//! however large the file is, and a copy never stands still for an index.

use std::{
    collections::{BTreeSet, HashMap},
    io,
};

use spanlease_codec::{Chunk, chunk_hash, chunks};
use spanlease_storage::BLOCK;

use crate::{
    digest::{block_bytes, block_count},
    range_reader::RangeReader,
    wire::Match,
};

/// Beyond those where the block is expected, a query that misses much indexes this many more.
const FURTHER_BLOCKS: usize = 2;
/// An index starts again beyond this many blocks, or about 8 MiB of memory.
const MAX_BLOCKS: usize = 256;

#[derive(Default)]
pub(super) struct ChunkIndex {
    blocks: BTreeSet<u64>,
    offsets: HashMap<[u8; 8], u64>,
}

impl ChunkIndex {
    fn add(&mut self, basis: &mut RangeReader, block: u64) -> io::Result<()> {
        if self.blocks.insert(block) {
            let bytes = block_bytes(basis.size(), block);
            chunks(&basis.read_at(bytes.start, bytes.end - bytes.start)?).fold(bytes.start, |offset, chunk| {
                self.offsets.entry(chunk.hash).or_insert(offset);
                offset + u64::from(chunk.len)
            });
        }
        Ok(())
    }

    /// The chunks add up to no more than a block.
    pub(super) fn find(&mut self, basis: &mut RangeReader, near: u64, wanted: &[Chunk]) -> io::Result<Vec<Match>> {
        if self.blocks.len() >= MAX_BLOCKS {
            *self = Self::default();
        }
        let (last, near) = (block_count(basis.size()) - 1, near.min(basis.size()));
        let expected = [near / BLOCK, near.div_ceil(BLOCK)].map(|block| block.min(last));
        expected.into_iter().try_for_each(|block| self.add(basis, block))?;
        let around = (1..MAX_BLOCKS as u64 / 2).flat_map(|by| [Some(expected[1] + by), expected[0].checked_sub(by)]);
        let further = around.flatten().filter(|block| *block <= last && !self.blocks.contains(block));
        for block in Vec::from_iter(further.take(FURTHER_BLOCKS)) {
            if wanted.iter().filter(|chunk| !self.offsets.contains_key(&chunk.hash)).count() > 2 + wanted.len() / 16 {
                self.add(basis, block)?;
            }
        }
        let mut offsets = Vec::from_iter(wanted.iter().map(|chunk| self.offsets.get(&chunk.hash).copied()));
        extend(basis, wanted, &mut offsets);
        Ok(merge(wanted, &offsets))
    }
}

/// Chunks are cut short at the ends of blocks, on both sides. Those lie next to their neighbours, if anywhere.
fn extend(basis: &mut RangeReader, wanted: &[Chunk], offsets: &mut [Option<u64>]) {
    let len = |index: usize| u64::from(wanted[index].len);
    let mut is_at = |index: usize, offset: u64| {
        basis.read_at(offset, len(index)).is_ok_and(|it| chunk_hash(&it) == wanted[index].hash)
    };
    for index in 1..wanted.len() {
        offsets[index] =
            offsets[index].or_else(|| Some(offsets[index - 1]? + len(index - 1)).filter(|it| is_at(index, *it)));
    }
    // Run by run from the front, since a bucket is read ahead and not back.
    for start in 1..wanted.len() {
        for index in (0..start).rev() {
            let before =
                offsets[index + 1].filter(|_| offsets[index].is_none()).and_then(|next| next.checked_sub(len(index)));
            let Some(offset) = before.filter(|offset| is_at(index, *offset)) else { break };
            offsets[index] = Some(offset);
        }
    }
}

fn merge(wanted: &[Chunk], offsets: &[Option<u64>]) -> Vec<Match> {
    let (mut matches, mut start) = (Vec::<Match>::new(), 0);
    for (&Chunk { len, .. }, offset) in wanted.iter().zip(offsets) {
        match (matches.last_mut(), *offset) {
            (Some(last), Some(offset))
                if (last.start + last.len, last.offset + u64::from(last.len)) == (start, offset) =>
            {
                last.len += len
            }
            (_, Some(offset)) => matches.push(Match { start, len, offset }),
            (_, None) => {}
        }
        start += len;
    }
    matches
}
