//! The most that one task's paths can carry in each interval of a span.
//!
//! The calendar is read only where the answer depends on it. Most resources have ample room at all times, one full
//! link settles a whole path, and a booking seldom needs more than a few of the intervals.

use spanlease_model::{Rate, Time};

use crate::{
    Calendar, Layer, PathDemand, Slot,
    booking::Segment,
    demand::{LEAST_RATE, Usage},
};

/// A resource that may hold the paths back.
struct Limit {
    slot: Slot,
    /// At least this much is free at all times.
    least_room: u64,
    /// What the better paths take of it, in the interval that is being filled.
    taken: u64,
    /// The interval that was last read, and its room.
    read: Option<(usize, u64)>,
}

pub(crate) struct Offers<'a> {
    calendar: &'a Calendar,
    layer: Layer,
    paths: &'a [PathDemand],
    max_rate: Rate,
    cuts: Vec<i64>,
    limits: Vec<Limit>,
    /// By path, what it uses of `limits`. The one that last held it back comes first, since it is likely to again.
    usages: Vec<Vec<(usize, Usage)>>,
    /// By interval, the rates of as many of the best paths as have been filled.
    rates: Vec<Vec<Rate>>,
}

impl<'a> Offers<'a> {
    /// The paths are filled in order, up to `max_rate` on all together.
    pub(crate) fn new(
        calendar: &'a Calendar,
        (paths, max_rate): (&'a [PathDemand], Rate),
        span: (Time, Time),
        layer: Layer,
    ) -> Self {
        let slots = calendar.scarce_slots(paths, max_rate, layer);
        let cuts = calendar.cuts(&slots, span, &[]);
        let scarce = |&(slot, usage): &(Slot, Usage)| Some((slots.binary_search(&slot).ok()?, usage));
        let usages = paths.iter().map(|path| path.usages.iter().filter_map(scarce).collect()).collect();
        let limit = |slot: Slot| {
            let least_room = calendar.capacity.0[slot.0].saturating_sub(calendar.booked[slot.0].upper_bound(layer));
            Limit { slot, least_room, taken: 0, read: None }
        };
        let (limits, rates) = (slots.into_iter().map(limit).collect(), vec![Vec::new(); cuts.len().saturating_sub(1)]);
        Self { calendar, layer, paths, max_rate, cuts, limits, usages, rates }
    }

    /// What the best `count` paths offer, in order of time.
    pub(crate) fn on_best(&mut self, count: usize) -> impl DoubleEndedIterator<Item = Segment> {
        (0..self.rates.len()).filter_map(move |interval| self.offer(interval, count))
    }

    /// What all the paths offer, in order of time.
    pub(crate) fn all(mut self) -> impl Iterator<Item = Segment> {
        (0..self.rates.len()).filter_map(move |interval| self.offer(interval, self.paths.len()))
    }

    /// Whether the limit on the rate has bound in any interval so far.
    pub(crate) fn has_met_limit(&self) -> bool {
        self.rates.iter().any(|rates| rates.iter().copied().sum::<Rate>() + LEAST_RATE > self.max_rate)
    }

    fn offer(&mut self, interval: usize, count: usize) -> Option<Segment> {
        let mut rates = std::mem::take(&mut self.rates[interval]);
        if rates.len() < count {
            for path in 0..count {
                if path == rates.len() {
                    let wanted = self.max_rate.saturating_sub(rates.iter().copied().sum());
                    rates.push(self.highest_rate(path, interval, wanted));
                }
                for &(limit, usage) in self.usages[path].iter().filter(|_| !rates[path].is_zero()) {
                    self.limits[limit].taken += usage.of(rates[path]);
                }
            }
            self.limits.iter_mut().for_each(|limit| limit.taken = 0);
        }
        let segment = Segment::new(self.cuts[interval], self.cuts[interval + 1], self.paths, &rates[..count]);
        self.rates[interval] = rates;
        segment
    }

    fn highest_rate(&mut self, path: usize, interval: usize, wanted: Rate) -> Rate {
        let (mut rate, mut tightest) = (wanted.min(self.paths[path].cap), None);
        for (index, &(limit, usage)) in self.usages[path].iter().enumerate() {
            if rate < LEAST_RATE {
                break;
            }
            let Limit { slot, least_room, taken, read } = &mut self.limits[limit];
            if usage.highest_rate(least_room.saturating_sub(*taken)) >= rate {
                continue;
            }
            read.take_if(|(last, _)| *last != interval);
            let (_, room) = read.get_or_insert_with(|| {
                let steps = self.calendar.booked[slot.0].steps();
                let peak = steps.peak(self.cuts[interval], self.cuts[interval + 1], self.layer);
                (interval, self.calendar.capacity.0[slot.0].saturating_sub(peak))
            });
            let allowed = usage.highest_rate(room.saturating_sub(*taken));
            if allowed < rate {
                (rate, tightest) = (allowed, Some(index));
            }
        }
        tightest.into_iter().for_each(|index| self.usages[path][..=index].rotate_right(1));
        if rate < LEAST_RATE { Rate::ZERO } else { rate }
    }
}
