//! What is free along some paths over a span of time, interval by interval.

use spanlease_model::{Rate, Time};

use crate::{
    Calendar, FreeCapacity, Layer, PathDemand, Slot,
    demand::{UNLIMITED, Usage, slots_of},
};

/// With more changes than this in a span, it is looked at through a grid, each cell as full as its fullest moment.
const MAX_CUTS: usize = 64;
/// More than the least acknowledgements of every path take together.
const AMPLE: Rate = Rate::mbit(2);
/// The most cells of such a grid.
const CELLS: u64 = 32;

/// What is free of some slots, interval by interval.
pub(crate) struct FreeProfile {
    pub(crate) cuts: Vec<i64>,
    pub(crate) slots: Vec<Slot>,
    /// By slot, then by interval.
    rooms: Vec<u64>,
    scratch: FreeCapacity,
}

impl FreeProfile {
    pub(crate) fn intervals(&self) -> std::ops::Range<usize> {
        0..self.cuts.len().saturating_sub(1)
    }

    /// `slot` is an index into `slots`.
    pub(crate) fn room(&self, slot: usize, interval: usize) -> u64 {
        self.rooms[slot * (self.cuts.len() - 1) + interval]
    }

    /// Fills the paths in one interval. Returns their rates, and what is then left.
    pub(crate) fn fill(&mut self, interval: usize, paths: &[PathDemand], limit: Rate) -> (Vec<Rate>, &FreeCapacity) {
        for slot in 0..self.slots.len() {
            self.scratch.0[self.slots[slot].0] = self.room(slot, interval);
        }
        let mut rates = vec![Rate::ZERO; paths.len()];
        self.scratch.fill(paths, &mut rates, limit);
        (rates, &self.scratch)
    }
}

impl Calendar {
    /// What these paths could carry together throughout a span or, without one, if nothing were booked.
    pub fn free(&self, paths: &[PathDemand], span: Option<(Time, Time)>) -> Rate {
        let mut free = self.capacity.clone();
        for (slot, (from, to)) in slots_of(paths).into_iter().filter_map(|slot| Some((slot, span?))) {
            free.0[slot.0] = free.0[slot.0].saturating_sub(self.peak(slot, from, to, Layer::All).0);
        }
        free.take_all(paths)
    }

    /// What is free along these paths on average over a span. What is full keeps a little, since bookings can be moved.
    pub fn mean_free<'a>(
        &self,
        paths: impl IntoIterator<Item = &'a PathDemand>,
        (from, to): (Time, Time),
    ) -> FreeCapacity {
        let (mut free, from) = (self.capacity.clone(), from.timestamp_millis());
        let cell = ((to.timestamp_millis() - from) / CELLS as i64).max(1);
        let cuts = Vec::from_iter((0..=CELLS as i64).map(|index| from + index * cell));
        for slot in slots_of(paths).into_iter().filter(|slot| self.capacity.0[slot.0] != UNLIMITED) {
            let (capacity, mut booked) = (self.capacity.0[slot.0], 0);
            self.booked[slot.0].steps().peaks(&cuts, Layer::All, |peak| booked += peak.min(capacity) / CELLS);
            free.0[slot.0] = (capacity - booked).max(capacity / 20);
        }
        free
    }

    /// The resources of these paths, except those that always have room for `limit` on all the paths together.
    pub(crate) fn scarce_slots<'a>(
        &self,
        paths: impl IntoIterator<Item = &'a PathDemand>,
        limit: Rate,
        layer: Layer,
    ) -> Vec<Slot> {
        let is_scarce = |(slot, usage): &&(Slot, Usage)| {
            let capacity = self.capacity.0[slot.0];
            let ample = match usage {
                Usage::AllAt(_) => usage.of(limit + AMPLE),
                Usage::Times(..) => usage.of(limit + AMPLE).max((limit + AMPLE).0),
                _ => (limit + AMPLE).0,
            };

            capacity != UNLIMITED
                && capacity.checked_sub(ample).is_none_or(|most| self.booked[slot.0].ever_exceeds(layer, most))
        };
        let mut usages =
            Vec::from_iter(paths.into_iter().filter(|path| !path.cap.is_zero()).flat_map(|path| path.usages.iter()));
        usages.sort_unstable_by_key(|(slot, _)| *slot);
        usages.dedup();
        let mut slots = Vec::from_iter(usages.into_iter().filter(is_scarce).map(|(slot, _)| *slot));
        slots.dedup();
        slots
    }

    /// The span is cut at `also` and wherever these slots change, or else by a grid.
    pub(crate) fn cuts(&self, slots: &[Slot], (from, to): (Time, Time), also: &[i64]) -> Vec<i64> {
        let (from, to) = ((from.timestamp_micros() + 999).div_euclid(1000), to.timestamp_millis());
        let mut cuts: Vec<i64> = Vec::new();
        for slot in slots {
            let mut own = Vec::new();
            self.booked[slot.0].steps().changes(from, to, MAX_CUTS, &mut own);
            own.retain(|cut| !cuts.contains(cut));
            cuts.extend(own);
            if cuts.len() > MAX_CUTS {
                break;
            }
        }
        if cuts.len() > MAX_CUTS {
            let (mut first, mut last) = (to, from);
            for slot in slots {
                if first <= from && last >= to {
                    break;
                }
                (first, last) = self.booked[slot.0].widen((first, last));
            }
            let (first, last) = (first.max(from), last.min(to));
            // Cells of a power of two line up between requests, which keeps the steps few.
            let cell = ((last - first) as u64 / CELLS + 1).next_power_of_two() as i64;
            cuts = (first.div_euclid(cell)..=last.div_euclid(cell) + 1).map(|index| index * cell).collect();
        }
        cuts.extend(also.iter().chain([&from, &to]));
        cuts.retain(|cut| (from..=to).contains(cut));
        cuts.sort_unstable();
        cuts.dedup();
        cuts
    }

    /// Every scarce resource of these paths, in every interval of a span that is also cut at `also`.
    pub(crate) fn free_profile<'a>(
        &self,
        (paths, limit): (impl IntoIterator<Item = &'a PathDemand>, Rate),
        span: (Time, Time),
        also: &[i64],
        layer: Layer,
    ) -> FreeProfile {
        let slots = self.scarce_slots(paths, limit, layer);
        let cuts = self.cuts(&slots, span, also);
        let mut rooms = Vec::with_capacity(slots.len() * cuts.len());
        for slot in &slots {
            self.booked[slot.0]
                .steps()
                .peaks(&cuts, layer, |peak| rooms.push(self.capacity.0[slot.0].saturating_sub(peak)));
        }
        FreeProfile { cuts, slots, rooms, scratch: FreeCapacity(vec![UNLIMITED; self.capacity.0.len()]) }
    }
}
