//! What is booked of one resource: a step function in bit/s over half-open intervals of milliseconds.

/// Which bookings count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Layer {
    All,
    /// Only those that the planner may not move.
    Firm,
}

#[derive(Clone, Copy, Debug)]
struct Step {
    at: i64,
    /// By layer, from `at` until the next step.
    booked: [u64; 2],
}

#[derive(Clone, Debug, Default)]
pub(super) struct Steps(Vec<Step>);

impl Steps {
    /// The index of the first step after `at`.
    fn after(&self, at: i64) -> usize {
        self.0.partition_point(|step| step.at <= at)
    }

    fn before(&self, index: usize) -> [u64; 2] {
        index.checked_sub(1).map_or([0; 2], |index| self.0[index].booked)
    }

    fn split(&mut self, at: i64) -> usize {
        let index = self.0.partition_point(|step| step.at < at);
        if self.0.get(index).is_none_or(|step| step.at != at) {
            self.0.insert(index, Step { at, booked: self.before(index) });
        }
        index
    }

    /// A negative rate takes back what was added.
    pub(super) fn add(&mut self, start: i64, end: i64, rate: i64, firm: bool) {
        let (first, last) = (self.split(start), self.split(end));
        let change = [rate, if firm { rate } else { 0 }];
        for step in &mut self.0[first..last] {
            step.booked = [0, 1].map(|layer| step.booked[layer].wrapping_add_signed(change[layer]));
        }
        for index in [last, first] {
            if self.0.get(index).is_some_and(|step| step.booked == self.before(index)) {
                self.0.remove(index);
            }
        }
    }

    /// The times strictly between two others at which something changes.
    pub(super) fn changes(&self, from: i64, to: i64) -> impl ExactSizeIterator<Item = i64> + DoubleEndedIterator {
        let first = self.after(from);
        self.0[first..self.after(to - 1).max(first)].iter().map(|step| step.at)
    }

    pub(super) fn peak(&self, from: i64, to: i64, layer: Layer) -> u64 {
        let first = self.after(from);
        let later = self.0[first..].iter().take_while(|step| step.at < to).map(|step| step.booked[layer as usize]);
        later.fold(self.before(first)[layer as usize], u64::max)
    }

    /// The peak between each cut and the next.
    pub(super) fn peaks(&self, cuts: &[i64], layer: Layer) -> impl Iterator<Item = u64> {
        let mut next = cuts.first().map_or(0, |first| self.after(*first));
        cuts.windows(2).map(move |span| {
            next += usize::from(self.0.get(next).is_some_and(|step| step.at == span[0]));
            let mut peak = self.before(next)[layer as usize];
            while let Some(step) = self.0.get(next).filter(|step| step.at < span[1]) {
                (peak, next) = (peak.max(step.booked[layer as usize]), next + 1);
            }
            peak
        })
    }

    /// The end of the last stretch that starts before `to` and in which more than `most` is booked.
    pub(super) fn busy_until(&self, from: i64, to: i64, most: u64) -> Option<i64> {
        let touched = self.after(from).saturating_sub(1)..self.after(to - 1);
        let last = touched.rev().find(|&index| self.0[index].booked[0] > most)?;
        self.0[last..].iter().find(|step| step.booked[0] <= most).map(|step| step.at)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Default::default() })]

        #[test]
        fn steps_agree_with_a_table_of_every_millisecond(
            spans in prop::collection::vec((0..30i64, 1..10i64, 1..5i64, any::<bool>(), any::<bool>()), 0..20),
            cuts in prop::collection::btree_set(0..45i64, 2..8),
        ) {
            let (mut steps, mut table) = (Steps::default(), [[0u64; 45]; 2]);
            spans.iter().for_each(|&(start, len, rate, firm, _)| steps.add(start, start + len, rate, firm));
            for &(start, len, rate, firm, kept) in &spans {
                if !kept {
                    steps.add(start, start + len, -rate, firm);
                }
                for row in &mut table[..usize::from(kept) * (1 + usize::from(firm))] {
                    row[start as usize..][..len as usize].iter_mut().for_each(|cell| *cell += rate as u64);
                }
            }
            let cuts = Vec::from_iter(cuts);
            for layer in [Layer::All, Layer::Firm] {
                let naive = |span: &[i64]| *table[layer as usize][span[0] as usize..span[1] as usize].iter().max().unwrap();
                prop_assert_eq!(Vec::from_iter(steps.peaks(&cuts, layer)), Vec::from_iter(cuts.windows(2).map(naive)));
                prop_assert_eq!(steps.peak(cuts[0], cuts[1], layer), naive(&cuts));
            }
            let busy = (cuts[0]..cuts[1]).rev().find(|&at| table[0][at as usize] > 3);
            prop_assert_eq!(steps.busy_until(cuts[0], cuts[1], 3), busy.and_then(|busy| (busy..45).find(|&at| table[0][at as usize] <= 3)));
            prop_assert!(spans.iter().any(|span| span.4) || steps.0.is_empty());
        }
    }
}
