//! A file's BLAKE3 hash, put together from its blocks in any order, and without reading any of them twice.

use std::{collections::BTreeMap, ops::Range};

use blake3::{
    Hasher,
    hazmat::{HasherExt, Mode, merge_subtrees_non_root, merge_subtrees_root},
};
use serde::{Deserialize, Serialize};
use spanlease_storage::{BLOCK, Extent};

pub(crate) type Hash = [u8; 32];

static ZEROS: [u8; 64 << 10] = [0; _];

pub(crate) fn hash_mismatch() -> std::io::Error {
    std::io::Error::other("its BLAKE3 hash differs from the source's")
}

/// Even an empty file has one.
pub(crate) fn block_count(size: u64) -> u64 {
    size.div_ceil(BLOCK).max(1)
}

/// The bytes of a file that are in one of its blocks.
pub(crate) fn block_bytes(size: u64, block: u64) -> Range<u64> {
    block * BLOCK..size.min((block * BLOCK).saturating_add(BLOCK))
}

/// Hashes one block, from front to back.
pub(crate) struct BlockHasher {
    hasher: Hasher,
    bytes: Range<u64>,
    is_whole_file: bool,
}

impl BlockHasher {
    pub(crate) fn new(size: u64, block: u64) -> Self {
        let (mut hasher, bytes) = (Hasher::new(), block_bytes(size, block));
        hasher.set_input_offset(bytes.start);
        Self { hasher, bytes, is_whole_file: size <= BLOCK }
    }

    /// In the file.
    pub(crate) fn offset(&self) -> u64 {
        self.bytes.start + self.hasher.count()
    }

    pub(crate) fn left(&self) -> u64 {
        self.bytes.end - self.offset()
    }

    pub(crate) fn update(&mut self, bytes: &[u8]) {
        self.hasher.update(bytes);
    }

    pub(crate) fn update_zeros(&mut self, len: u64) {
        (0..len).step_by(ZEROS.len()).for_each(|at| self.update(&ZEROS[..ZEROS.len().min((len - at) as usize)]));
    }

    pub(crate) fn add(&mut self, extent: &Extent) {
        match extent {
            Extent::Data(bytes) => self.update(bytes),
            Extent::Hole(len) => self.update_zeros(*len),
            Extent::Changed => {}
        }
    }

    /// Of a file with one block, that is the file's hash.
    pub(crate) fn finish(&self) -> Hash {
        if self.is_whole_file { self.hasher.finalize().into() } else { self.hasher.finalize_non_root() }
    }
}

/// A node of BLAKE3's tree, over 2 to the power of `level` blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Subtree {
    pub(crate) first: u64,
    pub(crate) level: u8,
    pub(crate) hash: Hash,
}

impl Subtree {
    pub(crate) fn of_block(first: u64, hash: Hash) -> Self {
        Self { first, level: 0, hash }
    }

    fn end(&self) -> u64 {
        self.first + (1 << self.level)
    }
}

/// Which blocks of a file there are, and their hashes. It is a bitmap whose runs are folded into subtrees, so its size
/// goes with the number of gaps and not with the file's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct BlockSet {
    count: u64,
    subtrees: BTreeMap<u64, Subtree>,
}

impl BlockSet {
    pub(crate) fn new(size: u64) -> Self {
        Self { count: block_count(size), subtrees: BTreeMap::new() }
    }

    /// `None` unless such a file has all these subtrees.
    pub(crate) fn of(size: u64, subtrees: &[Subtree]) -> Option<Self> {
        let mut set = Self::new(size);
        subtrees.iter().try_for_each(|subtree| set.insert(*subtree)).map(|()| set)
    }

    pub(crate) fn subtrees(&self) -> Vec<Subtree> {
        self.subtrees.values().copied().collect()
    }

    /// The root is hashed in a way of its own, so it is no subtree.
    fn fits(&self, first: u64, level: u8) -> bool {
        let len = 1u64.checked_shl(level.into()).filter(|len| *len < self.count.max(2));
        len.is_some_and(|len| first.is_multiple_of(len) && first <= self.count - len)
    }

    fn covering(&self, block: u64) -> Option<&Subtree> {
        self.subtrees.range(..=block).next_back().map(|(_, subtree)| subtree).filter(|subtree| block < subtree.end())
    }

    pub(crate) fn contains(&self, block: u64) -> bool {
        self.covering(block).is_some()
    }

    pub(crate) fn has_all_of(&self, subtree: &Subtree) -> bool {
        self.covering(subtree.first).is_some_and(|own| own.level >= subtree.level)
    }

    /// `None` unless the file has such a subtree. Blocks that are there already are no error.
    pub(crate) fn insert(&mut self, mut new: Subtree) -> Option<()> {
        self.fits(new.first, new.level).then_some(())?;
        if self.has_all_of(&new) {
            return Some(());
        }
        self.subtrees.extract_if(new.first..new.end(), |_, _| true).for_each(drop);
        while let Some(&sibling) = self.subtrees.get(&(new.first ^ 1 << new.level))
            && sibling.level == new.level
            && self.fits(new.first.min(sibling.first), new.level + 1)
        {
            self.subtrees.remove(&sibling.first);
            let (left, right) = (new.min(sibling), new.max(sibling));
            let hash = merge_subtrees_non_root(&left.hash, &right.hash, Mode::Hash);
            new = Subtree { first: left.first, level: left.level + 1, hash };
        }
        self.subtrees.insert(new.first, new);
        Some(())
    }

    pub(crate) fn first_missing(&self, mut among: Range<u64>) -> Option<u64> {
        while let Some(subtree) = self.covering(among.start).filter(|_| !among.is_empty()) {
            among.start = subtree.end();
        }
        among.next()
    }

    pub(crate) fn count_missing(&self, among: Range<u64>) -> u64 {
        let held = self.subtrees.values().map(|it| it.end().min(among.end).saturating_sub(it.first.max(among.start)));
        among.end - among.start - held.sum::<u64>()
    }

    /// The block after the last one that is there.
    pub(crate) fn end(&self) -> u64 {
        self.subtrees.last_key_value().map_or(0, |(_, last)| last.end())
    }

    /// The file's hash, once every block is there.
    pub(crate) fn root(&self) -> Option<Hash> {
        let mut hashes = self.subtrees.values().map(|subtree| subtree.hash);
        let first = hashes.next().filter(|_| self.first_missing(0..self.count).is_none())?;
        let right = hashes.rev().reduce(|right, left| merge_subtrees_non_root(&left, &right, Mode::Hash));
        Some(right.map_or(first, |right| merge_subtrees_root(&first, &right, Mode::Hash).into()))
    }
}

#[cfg(test)]
mod tests {
    use rand::{SeedableRng, rngs::StdRng, seq::SliceRandom};

    use super::*;

    #[test]
    fn it_is_plain_blake3_in_any_order_with_repeats_and_wherever_it_was_taken_up_again() {
        let (mut bytes, mut random) = (vec![0; 7 * BLOCK as usize + 1], StdRng::seed_from_u64(1));
        Hasher::new().finalize_xof().fill(&mut bytes);
        for size in
            [0, 1, BLOCK, BLOCK + 1, 2 * BLOCK, 3 * BLOCK, 3 * BLOCK + 5000, 4 * BLOCK, 6 * BLOCK, 7 * BLOCK + 1]
        {
            let leaf = |block| {
                let (mut hasher, Range { start, end }) = (BlockHasher::new(size, block), block_bytes(size, block));
                hasher.update(&bytes[start as usize..end as usize]);
                Subtree::of_block(block, hasher.finish())
            };
            let (all, expected) = (0..block_count(size), blake3::hash(&bytes[..size as usize]));
            let mut leaves = Vec::from_iter(all.clone().map(leaf));
            for _ in 0..50 {
                leaves.shuffle(&mut random);
                let (mut set, mut earlier) = (BlockSet::new(size), Vec::new());
                for (done, leaf) in leaves.iter().enumerate() {
                    let missing = leaves[done..].iter().map(|leaf| leaf.first);
                    assert_eq!((set.root(), set.first_missing(all.clone())), (None, missing.clone().min()));
                    assert_eq!(set.count_missing(all.clone()), missing.count() as u64);
                    set.insert(*leaf).unwrap();
                    earlier.extend(set.subtrees());
                    earlier.shuffle(&mut random);
                    assert_eq!(BlockSet::of(size, &earlier).as_ref(), Some(&set));
                }
                assert_eq!(set.root(), Some(*expected.as_bytes()), "{size}");
            }
        }
    }

    #[test]
    fn a_subtree_that_the_file_cannot_have_is_refused() {
        let has =
            |blocks, first, level| BlockSet::of(blocks * BLOCK, &[Subtree { first, level, hash: [0; 32] }]).is_some();
        assert!(has(4, 2, 1) && has(5, 0, 2) && has(1, 0, 0));
        for (blocks, first, level) in
            [(4, 0, 2), (4, 1, 1), (3, 2, 1), (4, 4, 0), (4, u64::MAX, 0), (4, 0, 200), (1, 1, 0)]
        {
            assert!(!has(blocks, first, level), "{blocks} {first} {level}");
        }
    }
}
