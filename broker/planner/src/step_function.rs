//! What is booked of one resource: a step function in bit/s over half-open intervals of milliseconds since 1970.
//!
//! It is kept as its changes, in a tree that splits time at powers of two. Each node knows what its changes add up to
//! and how high they lead, so a look at a long span, or at a grid of such cells, touches few nodes.

/// The most changes in a leaf. Tests split early, so that small cases make deep trees.
const LEAF: usize = if cfg!(test) { 3 } else { 56 };

/// Which bookings count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layer {
    All,
    /// Only those that the planner may not move.
    Firm,
}

/// A time, which is not negative, and by how much each layer rises then.
pub(crate) type Change = (i64, [i64; 2]);

/// One change, or a run of them.
#[derive(Clone, Copy, Debug)]
struct Run {
    first: i64,
    last: i64,
    /// By layer: the level after the last change, and the highest after any, both from zero.
    sum: [i64; 2],
    top: [i64; 2],
}

impl Run {
    fn one((at, change): Change) -> Self {
        Self { first: at, last: at, sum: change, top: change }
    }

    fn then(self, later: Self) -> Self {
        let sum = [0, 1].map(|layer| self.sum[layer] + later.sum[layer]);
        let top = [0, 1].map(|layer| self.top[layer].max(self.sum[layer] + later.top[layer]));
        Self { first: self.first, last: later.last, sum, top }
    }
}

#[derive(Debug)]
enum Body {
    Leaf(Vec<Change>),
    /// Those before a time, and the rest. Neither is empty.
    Split(i64, Box<[StepFunction; 2]>),
}

#[derive(Debug)]
pub(crate) struct StepFunction {
    /// `None` if it is empty.
    run: Option<Run>,
    body: Body,
}

impl Default for StepFunction {
    fn default() -> Self {
        Self { run: None, body: Body::Leaf(Vec::new()) }
    }
}

/// The roundest time that has one of these before it, and the other not.
fn boundary(a: i64, b: i64) -> i64 {
    a.max(b) >> (a ^ b).ilog2() << (a ^ b).ilog2()
}

impl StepFunction {
    fn new(body: Body) -> Self {
        let mut steps = Self { run: None, body };
        steps.sum_up();
        steps
    }

    fn sum_up(&mut self) {
        self.run = match &self.body {
            Body::Leaf(changes) => changes.iter().copied().map(Run::one).reduce(Run::then),
            Body::Split(_, halves) => match (halves[0].run, halves[1].run) {
                (Some(earlier), Some(later)) => Some(earlier.then(later)),
                (earlier, later) => earlier.or(later),
            },
        };
    }

    fn of(mut changes: Vec<Change>) -> Self {
        if changes.len() <= LEAF {
            return Self::new(Body::Leaf(changes));
        }
        let middle = boundary(changes[0].0, changes[changes.len() - 1].0);
        let later = changes.split_off(changes.partition_point(|(at, _)| *at < middle));
        Self::new(Body::Split(middle, Box::new([changes, later].map(Self::of))))
    }

    /// Adds changes, which must be in order of time. Their negatives take them back.
    pub(crate) fn apply(&mut self, new: &[Change]) {
        let (Some(&(first, _)), Some(&(last, _))) = (new.first(), new.last()) else { return };
        match &mut self.body {
            Body::Leaf(changes) => {
                let mut index = 0;
                for &(at, change) in new {
                    // A scan lets the processor fetch the whole leaf ahead, which a binary search does not.
                    index += changes[index..].iter().take_while(|(other, _)| *other < at).count();
                    match changes.get_mut(index).filter(|(other, _)| *other == at) {
                        Some((_, kept)) => *kept = [0, 1].map(|layer| kept[layer] + change[layer]),
                        None => changes.insert(index, (at, change)),
                    }
                    if changes[index].1 == [0; 2] {
                        changes.remove(index);
                    }
                }
                if changes.len() > LEAF {
                    *self = Self::of(std::mem::take(changes));
                }
            }
            Body::Split(middle, halves) => {
                // A split covers as much on each side as the lowest bit of its time is worth.
                let farthest = if first ^ *middle > last ^ *middle { first } else { last };
                if (farthest ^ *middle) >> middle.trailing_zeros() > 1 {
                    let (above, before) = (boundary(farthest, *middle), farthest < *middle);
                    let halves = if before {
                        [Self::default(), std::mem::take(self)]
                    } else {
                        [std::mem::take(self), Self::default()]
                    };
                    self.body = Body::Split(above, Box::new(halves));
                    return self.apply(new);
                }
                let (earlier, later) = new.split_at(new.partition_point(|(at, _)| at < middle));
                halves[0].apply(earlier);
                halves[1].apply(later);
                if let Some(empty) = halves.iter().position(|half| half.run.is_none()) {
                    *self = std::mem::take(&mut halves[1 - empty]);
                }
            }
        }
        self.sum_up();
    }

    /// Offers the changes in order, in runs as long as `take` accepts. It must accept a single change.
    fn visit(&self, take: &mut impl FnMut(&Run) -> bool) {
        match &self.body {
            _ if self.run.is_none_or(|run| take(&run)) => {}
            Body::Leaf(changes) => changes.iter().for_each(|change| _ = take(&Run::one(*change))),
            Body::Split(_, halves) => halves.iter().for_each(|half| half.visit(take)),
        }
    }

    /// Adds the times strictly between two others at which something changes, but stops once there are too many.
    pub(crate) fn changes(&self, from: i64, to: i64, most: usize, found: &mut Vec<i64>) {
        self.visit(&mut |run| {
            let unwanted = run.last <= from || run.first >= to || found.len() > most;
            found.extend((!unwanted && run.first == run.last).then_some(run.first));
            unwanted || run.first == run.last
        });
    }

    /// The first and the last change.
    pub(crate) fn extent(&self) -> Option<(i64, i64)> {
        self.run.map(|run| (run.first, run.last))
    }

    /// Gives the peak between each cut and the next, in order.
    pub(crate) fn peaks(&self, cuts: &[i64], layer: Layer, mut give: impl FnMut(u64)) {
        let (layer, mut cuts, mut level, mut peak) = (layer as usize, cuts, 0, 0);
        self.visit(&mut |run| {
            while cuts.len() > 1 && cuts[1] <= run.first {
                give(peak as u64);
                (cuts, peak) = (&cuts[1..], level);
            }
            let [start, end, ..] = *cuts else { return true };
            peak = match run {
                run if run.last <= start => level + run.sum[layer],
                run if run.first < start || run.last >= end => return false,
                run if run.first == start => level + run.top[layer],
                run => peak.max(level + run.top[layer]),
            };
            level += run.sum[layer];
            true
        });
        (1..cuts.len()).for_each(|_| give(std::mem::replace(&mut peak, level) as u64));
    }

    pub(crate) fn peak(&self, from: i64, to: i64, layer: Layer) -> u64 {
        let (layer, mut node, mut level) = (layer as usize, self, 0);
        // A cell of a grid lies on one side of every split down to its own node.
        while let Body::Split(middle, halves) = &node.body
            && (to <= *middle || *middle <= from)
        {
            let later = to > *middle;
            level += halves[0].run.as_ref().filter(|_| later).map_or(0, |run| run.sum[layer]);
            node = &halves[usize::from(later)];
        }
        node.climb(from, to, layer, (level, level)).1 as u64
    }

    /// Carries a level, and its peak since `from`, through the changes before `to`.
    fn climb(&self, from: i64, to: i64, layer: usize, (level, peak): (i64, i64)) -> (i64, i64) {
        let Some(run) = self.run.as_ref().filter(|run| run.first < to) else { return (level, peak) };
        let (after, top) = (level + run.sum[layer], level + run.top[layer]);
        match &self.body {
            _ if run.last < to && run.last <= from => (after, after),
            _ if run.last < to && run.first == from => (after, top),
            _ if run.last < to && run.first > from => (after, peak.max(top)),
            Body::Leaf(changes) => {
                changes.iter().take_while(|(at, _)| *at < to).fold((level, peak), |(level, peak), (at, change)| {
                    let level = level + change[layer];
                    (level, if *at <= from { level } else { peak.max(level) })
                })
            }
            Body::Split(_, halves) => halves[1].climb(from, to, layer, halves[0].climb(from, to, layer, (level, peak))),
        }
    }

    /// The peak of all time.
    pub(crate) fn highest(&self, layer: Layer) -> u64 {
        self.run.map_or(0, |run| run.top[layer as usize] as u64)
    }

    /// The end of the last stretch that touches a span and in which more than `most` is booked.
    pub(crate) fn busy_until(&self, from: i64, to: i64, most: u64) -> Option<i64> {
        let (mut level, mut until, mut done) = (0, None, self.peak(from, to, Layer::All) <= most);
        self.visit(&mut |run| {
            let busy = level as u64 > most;
            done |= !busy && run.first >= to;
            let whole =
                done || run.first == run.last || run.last <= from || (!busy && (level + run.top[0]) as u64 <= most);
            if whole && !done {
                level += run.sum[0];
                until = if busy { Some(run.last) } else { until };
            }
            whole
        });
        until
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
            let (mut steps, mut table) = (StepFunction::default(), [[0u64; 45]; 2]);
            let mut add = |start, end, rate: i64, firm: bool| steps.apply(&[(start, rate), (end, -rate)].map(|(at, rate)| (at, [rate, rate * i64::from(firm)])));
            spans.iter().for_each(|&(start, len, rate, firm, _)| add(start, start + len, rate, firm));
            for &(start, len, rate, firm, kept) in &spans {
                if !kept {
                    add(start, start + len, -rate, firm);
                }
                for row in &mut table[..usize::from(kept) * (1 + usize::from(firm))] {
                    row[start as usize..][..len as usize].iter_mut().for_each(|cell| *cell += rate as u64);
                }
            }
            let cuts = Vec::from_iter(cuts);
            for layer in [Layer::All, Layer::Firm] {
                let naive = |span: &[i64]| *table[layer as usize][span[0] as usize..span[1] as usize].iter().max().unwrap();
                let mut peaks = Vec::new();
                steps.peaks(&cuts, layer, |peak| peaks.push(peak));
                prop_assert_eq!(peaks, Vec::from_iter(cuts.windows(2).map(naive)));
                prop_assert_eq!(steps.peak(cuts[0], cuts[1], layer), naive(&cuts));
            }
            let mut changes = Vec::new();
            steps.changes(cuts[0], cuts[1], 99, &mut changes);
            let differs = |at: &i64| table.iter().any(|row| row[*at as usize] != row[*at as usize - 1]);
            prop_assert_eq!(changes, Vec::from_iter((cuts[0] + 1..cuts[1]).filter(differs)));
            let busy = (cuts[0]..cuts[1]).rev().find(|&at| table[0][at as usize] > 3);
            prop_assert_eq!(steps.busy_until(cuts[0], cuts[1], 3), busy.and_then(|busy| (busy..45).find(|&at| table[0][at as usize] <= 3)));
            prop_assert!(spans.iter().any(|span| span.4) || steps.extent().is_none());
        }
    }
}
