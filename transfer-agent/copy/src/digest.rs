//! A file's BLAKE3 hash, in a form that can be stored after any block and taken up again without reading.

use blake3::{
    Hasher,
    hazmat::{HasherExt, Mode, merge_subtrees_non_root, merge_subtrees_root},
};
use spanlease_storage::BLOCK;

pub(crate) type Hash = [u8; 32];

static ZEROS: [u8; 64 << 10] = [0; _];

pub(crate) struct Digest {
    /// The whole subtrees over the blocks that have been closed, largest first.
    subtrees: Vec<Hash>,
    closed: u64,
    block: Hasher,
}

pub(crate) fn hash_mismatch() -> std::io::Error {
    std::io::Error::other("its BLAKE3 hash differs from the source's")
}

/// Always a new hasher, since `reset` keeps a part of the old offset.
fn block_at(offset: u64) -> Hasher {
    Hasher::new().set_input_offset(offset).clone()
}

impl Digest {
    pub(crate) fn new() -> Self {
        Self { subtrees: Vec::new(), closed: 0, block: Hasher::new() }
    }

    /// `None` unless these are the subtrees for that many bytes.
    pub(crate) fn resume(offset: u64, subtrees: &[Hash]) -> Option<Self> {
        let fits = offset.is_multiple_of(BLOCK) && (offset / BLOCK).count_ones() as usize == subtrees.len();
        fits.then(|| Self { subtrees: subtrees.into(), closed: offset, block: block_at(offset) })
    }

    pub(crate) fn offset(&self) -> u64 {
        self.closed + self.block.count()
    }

    /// How much more the open block takes.
    pub(crate) fn room(&self) -> u64 {
        BLOCK - self.block.count()
    }

    pub(crate) fn subtrees(&self) -> &[Hash] {
        &self.subtrees
    }

    pub(crate) fn update(&mut self, bytes: &[u8]) {
        self.block.update(bytes);
    }

    pub(crate) fn update_zeros(&mut self, len: u64) {
        (0..len).step_by(ZEROS.len()).for_each(|at| self.update(&ZEROS[..ZEROS.len().min((len - at) as usize)]));
    }

    /// For a full block that is not the file's last. Returns a hash that covers it.
    pub(crate) fn close_block(&mut self) -> Hash {
        let mut top = self.block.finalize_non_root();
        self.closed += BLOCK;
        let kept = self.subtrees.len() - (self.closed / BLOCK).trailing_zeros() as usize;
        for left in self.subtrees.drain(kept..).rev() {
            top = merge_subtrees_non_root(&left, &top, Mode::Hash);
        }
        self.subtrees.push(top);
        self.block = block_at(self.closed);
        top
    }

    pub(crate) fn finish(&self) -> Hash {
        let Some((first, rest)) = self.subtrees.split_first() else { return self.block.finalize().into() };
        let last = self.block.finalize_non_root();
        let right = rest.iter().rfold(last, |right, left| merge_subtrees_non_root(left, &right, Mode::Hash));
        merge_subtrees_root(first, &right, Mode::Hash).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_plain_blake3_wherever_it_was_taken_up_again() {
        let mut bytes = vec![0; 7 * BLOCK as usize + 1];
        Hasher::new().finalize_xof().fill(&mut bytes);
        for size in [0, 1, BLOCK, BLOCK + 1, 2 * BLOCK, 3 * BLOCK + 5000, 4 * BLOCK, 7 * BLOCK + 1] {
            let (file, mut unbroken, mut resumed) = (&bytes[..size as usize], Digest::new(), Digest::new());
            for block in file.chunks(BLOCK as usize) {
                if resumed.room() == 0 {
                    assert_eq!(unbroken.close_block(), resumed.close_block());
                    resumed = Digest::resume(resumed.offset(), resumed.subtrees()).unwrap();
                }
                unbroken.update(block);
                resumed.update(block);
            }
            assert_eq!([unbroken.finish(), resumed.finish()], [*blake3::hash(file).as_bytes(); 2], "{size}");
        }
        assert!(Digest::resume(3 * BLOCK, &[[0; 32]]).is_none());
    }
}
