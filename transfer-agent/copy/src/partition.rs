//! Divides a tree's files among a transfer's pairs.
//!
//! Every pair lists the whole tree and assigns its files in the same way. That is sound only if they all saw the same
//! tree, so each reports a digest, and the broker falls back on one pair if those differ.

use spanlease_storage::{Entry, EntryKind};

/// What a file costs beyond its bytes.
const OVERHEAD: u64 = 32 << 10;

pub(crate) struct Partitioner {
    loads: Vec<u64>,
    seen: blake3::Hasher,
}

impl Partitioner {
    pub(crate) fn new(other_pairs: u8) -> Self {
        Self { loads: vec![0; usize::from(other_pairs) + 1], seen: blake3::Hasher::new() }
    }

    /// For anything but a directory.
    pub(crate) fn assign(&mut self, entry: &Entry) -> u8 {
        let pairs = self.loads.len();
        if pairs == 1 {
            return 0;
        }
        let pair = match entry.kind {
            // All names of one file must meet, to be linked.
            EntryKind::File { linked: Some(inode), .. } => {
                usize::from(blake3::hash(&inode.number.to_le_bytes()).as_bytes()[0]) % pairs
            }
            EntryKind::File { .. } | EntryKind::Symlink(_) => {
                (0..pairs).min_by_key(|&pair| self.loads[pair]).unwrap_or(0)
            }
            _ => 0,
        };
        // Only the leading bits count, so that a file that grows between two scans seldom changes the assignment.
        let cost = entry.allocated_bytes().saturating_add(OVERHEAD);
        let dropped = cost.ilog2() - 4;
        self.loads[pair] = self.loads[pair].saturating_add(cost >> dropped << dropped);
        self.seen.update(&entry.path).update(&[0, pair as u8, entry.file_kind() as u8]);
        pair as u8
    }

    pub(crate) fn digest(&self) -> String {
        self.seen.finalize().to_hex()[..32].into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use spanlease_storage::TreePath;

    fn partition(sizes: &[u64]) -> ([u64; 3], String) {
        let (mut partitioner, mut shares) = (Partitioner::new(2), [0; 3]);
        for (index, &size) in sizes.iter().enumerate() {
            let entry =
                Entry::bare(TreePath(index.to_string().into()), EntryKind::File { size, holes: 0, linked: None });
            shares[usize::from(partitioner.assign(&entry))] += size;
        }
        (shares, partitioner.digest())
    }

    #[test]
    fn pairs_get_even_shares_and_notice_a_file_that_one_of_them_missed() {
        let sizes: Vec<u64> = (0..300).map(|index| (index * 7919 % 101) << 20).collect();
        let (shares, digest) = partition(&sizes);
        assert!(shares.iter().max().unwrap() * 100 < shares.iter().min().unwrap() * 105, "{shares:?}");
        assert_ne!(partition(&sizes[..299]).1, digest);
    }
}
