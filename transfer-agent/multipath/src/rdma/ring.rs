//! Where records lie in a queue pair's staging area, which is used as a ring.

use std::ops::Range;

/// Records begin on a cache line.
pub(super) const ALIGN: usize = 64;

/// Positions count all the bytes ever used, so they only rise.
#[derive(Debug)]
pub(super) struct Ring {
    len: u64,
    head: u64,
    tail: u64,
}

impl Ring {
    pub(super) fn new(len: usize) -> Self {
        Self { len: (len - len % ALIGN) as u64, head: 0, tail: 0 }
    }

    /// So that several records are under way at once, and one always fits an empty ring.
    pub(super) fn largest_record(&self) -> usize {
        self.len as usize / 4
    }

    /// A record is never split: one that would pass the end begins at the start.
    fn span(&self, record: usize) -> Range<u64> {
        let (size, left) = (record.next_multiple_of(ALIGN) as u64, self.len - self.head % self.len);
        let start = if size > left { self.head + left } else { self.head };
        start..start + size
    }

    /// Whether a record fits, with `spare` bytes left over.
    pub(super) fn has_room(&self, record: usize, spare: usize) -> bool {
        self.span(record).end + spare as u64 <= self.tail + self.len
    }

    /// The next record's place, and the position to release once it has been read.
    pub(super) fn push(&mut self, record: usize) -> (Range<usize>, u64) {
        let span = self.span(record);
        self.head = span.end;
        let start = (span.start % self.len) as usize;
        (start..start + record, span.end)
    }

    pub(super) fn release(&mut self, position: u64) {
        self.tail = position;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), ..ProptestConfig::default() })]

        #[test]
        fn unread_records_stay_inside_the_ring_and_never_overlap(
            len in 4096usize..20_000,
            records in prop::collection::vec(1usize..=1024, 1..300),
        ) {
            let (mut ring, mut unread) = (Ring::new(len), VecDeque::<(Range<usize>, u64)>::new());
            for record in records {
                while !ring.has_room(record, 0) {
                    ring.release(unread.pop_front().expect("an empty ring has room").1);
                }
                let (place, position) = ring.push(record);
                prop_assert!(place.end <= len && place.len() == record);
                prop_assert!(unread.iter().all(|(other, _)| other.end <= place.start || place.end <= other.start));
                unread.push_back((place, position));
            }
        }
    }
}
