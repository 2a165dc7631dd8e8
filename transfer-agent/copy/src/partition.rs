//! Divides a tree's files among a transfer's pairs.
//!
//! Every pair lists the whole tree and assigns its files in the same way. That is sound only if they all saw the same
//! tree, so each reports a digest, and the broker falls back on one pair if those differ.

use std::ops::Range;

use spanlease_storage::{BLOCK, Entry, EntryKind};

use crate::digest::block_count;

/// What a file costs beyond its bytes.
const OVERHEAD: u64 = 32 << 10;
/// A file is striped if that gives each pair this many bytes, and if giving it to one pair would add more than one part
/// in so many to its load.
const LEAST_STRIPE: u64 = 32 << 20;
const UNEVEN: u64 = 4;
/// In one attempt. Each keeps a descriptor, and any file that it replaces, until the end.
pub(crate) const MAX_STRIPED_FILES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Share {
    Whole(u8),
    Striped,
}

pub(crate) struct Partitioner {
    stripes_left: usize,
    loads: Vec<u64>,
    seen: blake3::Hasher,
}

/// Stripes are whole intervals, and as equal as that allows.
pub(crate) fn stripe_of(size: u64, interval: u64, pair: u8, other_pairs: u8) -> Range<u64> {
    let start = |pair: u64| {
        let intervals = size.div_ceil(interval) * pair / (u64::from(other_pairs) + 1);
        (intervals * (interval / BLOCK)).min(block_count(size))
    };
    start(pair.into())..start(u64::from(pair) + 1)
}

impl Partitioner {
    pub(crate) fn new(other_pairs: u8, takes_stripes: bool) -> Self {
        let stripes_left = if takes_stripes { MAX_STRIPED_FILES } else { 0 };
        Self { stripes_left, loads: vec![0; usize::from(other_pairs) + 1], seen: blake3::Hasher::new() }
    }

    /// For anything but a directory.
    pub(crate) fn assign(&mut self, entry: &Entry, is_marker: bool) -> Share {
        let pairs = self.loads.len();
        if pairs == 1 {
            return Share::Whole(0);
        }
        // Only the leading bits count, so that a file that grows between two scans seldom changes the assignment.
        let cost = entry.allocated_bytes().saturating_add(OVERHEAD);
        let (dropped, idlest) = (cost.ilog2() - 4, (0..pairs).min_by_key(|&pair| self.loads[pair]).unwrap_or(0));
        let cost = cost >> dropped << dropped;
        let is_large = cost / pairs as u64 >= LEAST_STRIPE && cost > self.loads[idlest] / UNEVEN;
        let pair = match entry.kind {
            _ if is_marker => Some(0),
            // All names of one file must meet, to be linked.
            EntryKind::File { linked: Some(inode), .. } => {
                Some(usize::from(blake3::hash(&inode.number.to_le_bytes()).as_bytes()[0]) % pairs)
            }
            EntryKind::File { .. } if is_large && self.stripes_left > 0 => None,
            EntryKind::File { .. } => Some(idlest),
            _ => Some(0),
        };
        let loads = pair.map_or(0..pairs, |pair| pair..pair + 1);
        let each = cost / loads.len() as u64;
        self.loads[loads].iter_mut().for_each(|load| *load = load.saturating_add(each));
        self.stripes_left -= usize::from(pair.is_none());
        self.seen.update(&entry.path).update(&[0, pair.map_or(u8::MAX, |pair| pair as u8), entry.file_kind() as u8]);
        pair.map_or(Share::Striped, |pair| Share::Whole(pair as u8))
    }

    pub(crate) fn digest(&self) -> String {
        self.seen.finalize().to_hex()[..32].into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use spanlease_storage::TreePath;

    /// Each pair's bytes, how many files are striped, and the digest.
    fn partition(sizes: &[u64], takes_stripes: bool) -> ([u64; 3], usize, String) {
        let (mut partitioner, mut shares, mut striped) = (Partitioner::new(2, takes_stripes), [0; 3], 0);
        for (index, &size) in sizes.iter().enumerate() {
            let entry =
                Entry::bare(TreePath(index.to_string().into()), EntryKind::File { size, holes: 0, linked: None });
            match partitioner.assign(&entry, false) {
                Share::Whole(pair) => shares[usize::from(pair)] += size,
                Share::Striped => (shares, striped) = (shares.map(|share| share + size / 3), striped + 1),
            }
        }
        (shares, striped, partitioner.digest())
    }

    #[test]
    fn pairs_get_even_shares_and_notice_a_file_that_one_of_them_missed() {
        let sizes: Vec<u64> = (0..300).map(|index| (index * 7919 % 101) << 20).collect();
        let (shares, _, digest) = partition(&sizes, false);
        assert!(shares.iter().max().unwrap() * 100 < shares.iter().min().unwrap() * 105, "{shares:?}");
        assert_ne!(partition(&sizes[..299], false).2, digest);
    }

    #[test]
    fn only_files_that_would_leave_a_pair_idle_are_striped_and_pairs_notice_if_they_differ_on_that() {
        let (shares, striped, digest) = partition(&[3 << 30], true);
        assert_eq!((shares, striped), ([1 << 30; 3], 1));
        assert_ne!(partition(&[3 << 30], false).2, digest);
        assert_eq!(partition(&[3 << 30; 1000], true).1, 12);
        assert_eq!(partition(&[90 << 20; 1000], true).1, 0);
        assert_eq!(
            partition(&Vec::from_iter((0..70).map(|index| 1.2e9f64 * 1.2f64.powi(index)).map(|it| it as u64)), true).1,
            64
        );
    }

    #[test]
    fn stripes_cover_a_file_once_and_split_no_interval() {
        for (size, interval) in [(1, BLOCK), (9 * BLOCK, BLOCK), (100 * BLOCK + 1, 3 * BLOCK), (50 << 40, 656 * BLOCK)]
        {
            for other_pairs in 0..8 {
                let stripes =
                    Vec::from_iter((0..=other_pairs).map(|pair| stripe_of(size, interval, pair, other_pairs)));
                assert_eq!((stripes[0].start, stripes[usize::from(other_pairs)].end), (0, block_count(size)));
                assert!(stripes.windows(2).all(|pair| pair[0].end == pair[1].start), "{stripes:?}");
                assert!(stripes.iter().all(|stripe| (stripe.start * BLOCK).is_multiple_of(interval)), "{stripes:?}");
                let lengths = stripes.iter().map(|stripe| (stripe.end - stripe.start) * BLOCK);
                assert!(lengths.clone().max().unwrap() - lengths.min().unwrap() < 2 * interval, "{stripes:?}");
            }
        }
    }
}
