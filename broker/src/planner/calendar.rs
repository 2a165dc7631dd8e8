//! Every booking, and what they add up to on each link, endpoint and quota.
//!
//! Changes go into a journal, so that a plan can be tried and taken back.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use spanlease_model::{
    Rate, Time,
    topology::{Hop, Link},
};
use uuid::Uuid;

use super::{
    Booking, Free, Layer, Margins, Owner, Request, Resource, Slot, Traffic, Way,
    booking::Segment,
    steps::Steps,
    way::{Draw, UNLIMITED, slots_of},
};

/// With more changes than this in a span, it is looked at through a grid, each cell as full as its fullest moment.
const MAX_CUTS: usize = 64;
/// The most cells of such a grid.
const CELLS: u64 = 32;
/// The part of each link that transfers with no deadline may book, as a divisor.
const FLOORS: u64 = 10;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Entry {
    pub(crate) ways: Vec<Way>,
    pub(crate) booking: Booking,
    /// What the booking is for, if the planner may move it.
    pub(crate) request: Option<Request>,
}

impl Entry {
    pub(crate) fn firm(ways: Vec<Way>, booking: Booking) -> Self {
        Self { ways, booking, request: None }
    }

    /// Only a promise of a deadline is movable. A floor is small, and a promise that is already broken takes no more harm.
    pub(crate) fn elastic(request: &Request, booking: Booking) -> Self {
        let movable = request.deadline.is_some() && booking.end() <= request.deadline;
        Self { ways: request.ways.clone(), booking, request: movable.then(|| request.clone()) }
    }

    /// The ways that it is booked on.
    pub(super) fn used(&self) -> impl Iterator<Item = &Way> {
        self.ways.iter().filter(|way| self.booking.uses(way.id))
    }
}

#[derive(Debug)]
pub(crate) struct Calendar {
    pub(crate) margins: Margins,
    /// How many more re-packs may be tried. Whoever starts an operation sets this, to bound its time.
    pub(crate) repacks: u32,
    slots: HashMap<Resource, Slot>,
    resources: Vec<Resource>,
    capacity: Free,
    /// Empty for a slot that sets no limit.
    booked: Vec<Steps>,
    entries: BTreeMap<Uuid, Arc<Entry>>,
    /// Each change's key, and the entry before it.
    journal: Vec<(Uuid, Option<Arc<Entry>>)>,
}

/// What is free of some slots, interval by interval.
pub(super) struct Outlook {
    pub(super) cuts: Vec<i64>,
    pub(super) slots: Vec<Slot>,
    /// By slot, then by interval.
    rooms: Vec<u64>,
    scratch: Free,
}

impl Outlook {
    pub(super) fn intervals(&self) -> std::ops::Range<usize> {
        0..self.cuts.len().saturating_sub(1)
    }

    /// `slot` is an index into `slots`.
    pub(super) fn room(&self, slot: usize, interval: usize) -> u64 {
        self.rooms[slot * (self.cuts.len() - 1) + interval]
    }

    /// Fills the ways in one interval. Returns their rates, and what is then left.
    pub(super) fn fill(&mut self, interval: usize, ways: &[Way], limit: Rate) -> (Vec<Rate>, &Free) {
        for slot in 0..self.slots.len() {
            self.scratch.0[self.slots[slot].0] = self.room(slot, interval);
        }
        let mut rates = vec![Rate::ZERO; ways.len()];
        self.scratch.fill(ways, &mut rates, limit);
        (rates, &self.scratch)
    }

    /// The most that each interval offers.
    pub(super) fn offers(mut self, ways: &[Way], limit: Rate) -> impl DoubleEndedIterator<Item = Segment> {
        self.intervals().filter_map(move |interval| {
            let (rates, _) = self.fill(interval, ways, limit);
            Segment::new(self.cuts[interval], self.cuts[interval + 1], ways, &rates)
        })
    }
}

impl Calendar {
    pub(crate) fn new(margins: Margins) -> Self {
        Self {
            margins,
            repacks: 0,
            slots: HashMap::new(),
            resources: Vec::new(),
            capacity: Free(Vec::new()),
            booked: Vec::new(),
            entries: BTreeMap::new(),
            journal: Vec::new(),
        }
    }

    /// Until it is given a capacity, a link carries nothing and anything else sets no limit.
    fn unset(resource: &Resource) -> u64 {
        if matches!(resource, Resource::Link(_) | Resource::Data(_) | Resource::Floors(_)) { 0 } else { UNLIMITED }
    }

    pub(crate) fn slot(&mut self, resource: Resource) -> Slot {
        *self.slots.entry(resource).or_insert_with_key(|resource| {
            self.resources.push(resource.clone());
            self.capacity.0.push(Self::unset(resource));
            self.booked.push(Steps::default());
            Slot(self.resources.len() - 1)
        })
    }

    pub(crate) fn resource(&self, slot: Slot) -> &Resource {
        &self.resources[slot.0]
    }

    /// Replaces every capacity. The bookings stay, and may then be more than there is.
    pub(crate) fn set_capacities<'a>(
        &mut self,
        links: impl IntoIterator<Item = (&'a Link, Rate)>,
        others: impl IntoIterator<Item = (Resource, Rate)>,
    ) {
        let before = std::mem::replace(&mut self.capacity, Free(self.resources.iter().map(Self::unset).collect()));
        let margins = self.margins;
        let parts = links.into_iter().flat_map(|(link, capacity)| {
            let bookable = margins.bookable(capacity).0;
            link.hops().into_iter().flat_map(move |hop| {
                let (data, floors) =
                    (Draw::DataPart.of(Rate(bookable)), (bookable / FLOORS).max(Rate::MIN.0.min(bookable)));
                [
                    (Resource::Link(hop.clone()), bookable),
                    (Resource::Data(hop.clone()), data),
                    (Resource::Floors(hop), floors),
                ]
            })
        });
        for (resource, capacity) in parts.chain(others.into_iter().map(|(resource, rate)| (resource, rate.0))) {
            let slot = self.slot(resource);
            self.capacity.0[slot.0] = capacity;
        }
        let flipped: Vec<bool> = before
            .0
            .iter()
            .zip(&self.capacity.0)
            .map(|(old, new)| (*old == UNLIMITED) != (*new == UNLIMITED))
            .collect();
        if flipped.contains(&true) {
            self.booked
                .iter_mut()
                .zip(&flipped)
                .filter(|(_, flipped)| **flipped)
                .for_each(|(steps, _)| *steps = Steps::default());
            for entry in Vec::from_iter(self.entries.values().cloned()) {
                self.adjust(&entry, 1, |slot| flipped.get(slot.0) == Some(&true));
            }
        }
    }

    pub(crate) fn way(&mut self, id: Uuid, hops: &[Hop], owner: Option<Owner>, traffic: Traffic) -> Way {
        let mut draws = Vec::with_capacity(4 * hops.len() + 5);
        let (elastic, acks) = (matches!(traffic, Traffic::Transfer | Traffic::Floor), self.margins.acknowledgements);
        let mut draw = |resource, draw| draws.push((self.slot(resource), draw));
        for hop in hops {
            draw(Resource::Link(hop.clone()), Draw::Full);
            if !elastic {
                draw(Resource::Link(hop.reversed()), Draw::Full);
                draw(Resource::Data(hop.clone()), Draw::DataPart);
                draw(Resource::Data(hop.reversed()), Draw::DataPart);
            } else if acks {
                draw(Resource::Data(hop.clone()), Draw::Full);
                draw(Resource::Link(hop.reversed()), Draw::Acks);
            }
            if traffic == Traffic::Floor {
                draw(Resource::Floors(hop.clone()), Draw::Full);
            }
        }
        if let Some(Owner { tenant, source, destination }) = owner {
            let part = if traffic == Traffic::Protected { Draw::Half } else { Draw::Full };
            draw(Resource::Quota(tenant), part);
            for (endpoint, sends) in [(source, true), (destination, false)] {
                draw(Resource::Gateway(endpoint, sends), part);
                draw(
                    if elastic { Resource::Storage(endpoint, sends) } else { Resource::Gateway(endpoint, !sends) },
                    part,
                );
            }
        }
        Way { id, draws: draws.into(), hops: hops.len(), cap: Rate::MAX }
    }

    /// A firm entry that leaves nothing of a link for a while, whatever its capacity becomes.
    pub(crate) fn blocker(&mut self, link: &Link, start: Time, end: Time) -> Entry {
        let draws = link.hops().map(|hop| (self.slot(Resource::Link(hop)), Draw::Full));
        let way = Way { id: Uuid::nil(), draws: draws.into(), hops: 1, cap: Rate::MAX };
        Entry::firm(vec![way], Booking::flat([Uuid::nil()], Rate::MAX, start, end))
    }

    /// Every resource as if nothing were booked, except that those which `keep` rejects set no limit.
    pub(crate) fn capacity(&self, keep: impl Fn(&Resource) -> bool) -> Free {
        let limit = |(resource, capacity): (&Resource, &u64)| if keep(resource) { *capacity } else { UNLIMITED };
        Free(self.resources.iter().zip(&self.capacity.0).map(limit).collect())
    }

    /// The most that a way could carry if nothing were booked.
    pub(crate) fn width(&self, way: &Way) -> Rate {
        let limits = way.draws.iter().filter(|(slot, _)| !matches!(self.resource(*slot), Resource::Floors(_)));
        limits.map(|(slot, draw)| draw.reach(self.capacity.0[slot.0])).fold(way.cap, Rate::min)
    }

    pub(crate) fn peak(&self, slot: Slot, from: Time, to: Time, layer: Layer) -> Rate {
        Rate(self.booked[slot.0].peak(from.timestamp_millis(), to.timestamp_millis(), layer))
    }

    /// The least that is free of a slot in a span.
    pub(super) fn room(&self, slot: Slot, from: Time, to: Time, layer: Layer) -> u64 {
        match self.capacity.0[slot.0] {
            UNLIMITED => UNLIMITED,
            capacity => capacity.saturating_sub(self.peak(slot, from, to, layer).0),
        }
    }

    /// `None` if the way has room for `rate` throughout, and otherwise when the last obstacle ends.
    pub(super) fn busy_until(&self, way: &Way, rate: Rate, from: Time, to: Time) -> Option<Time> {
        let until =
            way.draws.iter().filter(|(slot, _)| self.capacity.0[slot.0] != UNLIMITED).filter_map(|(slot, draw)| {
                let Some(most) = self.capacity.0[slot.0].checked_sub(draw.of(rate)) else { return Some(i64::MAX) };
                self.booked[slot.0].busy_until(from.timestamp_millis(), to.timestamp_millis(), most)
            });
        until.max().map(|at| Time::from_timestamp_millis(at).unwrap_or(Time::MAX_UTC))
    }

    pub(super) fn link_has_room(&self, link: &Link, rate: Rate, from: Time, to: Time, layer: Layer) -> bool {
        let room =
            |hop| self.slots.get(&Resource::Link(hop)).is_some_and(|slot| self.room(*slot, from, to, layer) >= rate.0);
        link.hops().into_iter().all(room)
    }

    /// When the last booking on these ways ends.
    pub(super) fn last_change(&self, ways: &[Way]) -> Option<Time> {
        let ends =
            slots_of(ways).into_iter().filter_map(|slot| self.booked[slot.0].changes(i64::MIN, i64::MAX).next_back());
        Time::from_timestamp_millis(ends.max()?)
    }

    /// The span is cut at `also` and wherever these ways' resources change, or else by a grid.
    pub(super) fn outlook<'a>(
        &self,
        ways: impl IntoIterator<Item = &'a Way>,
        (from, to): (Time, Time),
        also: &[i64],
        layer: Layer,
    ) -> Outlook {
        let mut slots = slots_of(ways);
        slots.retain(|slot| self.capacity.0[slot.0] != UNLIMITED);
        let (from, to) = ((from.timestamp_micros() + 999).div_euclid(1000), to.timestamp_millis());
        let changes = || slots.iter().map(|slot| self.booked[slot.0].changes(from, to));
        let mut cuts: Vec<i64> = Vec::new();
        let few = changes().all(|changes| changes.len() <= MAX_CUTS);
        if few {
            cuts.extend(changes().flatten());
            cuts.sort_unstable();
            cuts.dedup();
        }
        if !few || cuts.len() > MAX_CUTS {
            // Cells of a power of two line up between requests, which keeps the steps few.
            let first = changes().filter_map(|mut changes| changes.next()).min().unwrap_or(from);
            let last = changes().filter_map(|mut changes| changes.next_back()).max().unwrap_or(to);
            let cell = ((last - first) as u64 / CELLS + 1).next_power_of_two() as i64;
            cuts = (first.div_euclid(cell)..=last.div_euclid(cell) + 1).map(|index| index * cell).collect();
        }
        cuts.extend(also.iter().chain([&from, &to]));
        cuts.retain(|cut| (from..=to).contains(cut));
        cuts.sort_unstable();
        cuts.dedup();
        let room = |slot: &Slot| {
            let capacity = self.capacity.0[slot.0];
            self.booked[slot.0].peaks(&cuts, layer).map(move |peak| capacity.saturating_sub(peak))
        };
        let rooms = slots.iter().flat_map(room).collect();
        Outlook { cuts, slots, rooms, scratch: Free(vec![UNLIMITED; self.resources.len()]) }
    }

    fn adjust(&mut self, entry: &Entry, sign: i64, wanted: impl Fn(Slot) -> bool) {
        for way in entry.used() {
            let runs: Vec<_> = entry.booking.runs(way.id, i64::MIN).collect();
            for (slot, draw) in
                way.draws.iter().filter(|(slot, _)| self.capacity.0[slot.0] != UNLIMITED && wanted(*slot))
            {
                for &(start, end, rate) in &runs {
                    self.booked[slot.0].add(start, end, sign * draw.of(rate) as i64, entry.request.is_none());
                }
            }
        }
    }

    fn replace(&mut self, key: Uuid, entry: Option<Arc<Entry>>) -> Option<Arc<Entry>> {
        let old = self.entries.remove(&key);
        let same = old.as_deref().zip(entry.as_deref()).is_some_and(|(old, new)| {
            let draws = |entry: &Entry| entry.ways.iter().map(|way| (way.id, way.draws.clone())).collect::<Vec<_>>();
            old.booking == new.booking && old.request.is_some() == new.request.is_some() && draws(old) == draws(new)
        });
        if !same {
            old.iter().for_each(|old| self.adjust(old, -1, |_| true));
            entry.iter().for_each(|entry| self.adjust(entry, 1, |_| true));
        }
        self.entries.extend(entry.map(|entry| (key, entry)));
        old
    }

    pub(crate) fn put(&mut self, key: Uuid, entry: Entry) {
        let old = self.replace(key, Some(Arc::new(entry)));
        self.journal.push((key, old));
    }

    pub(crate) fn remove(&mut self, key: Uuid) -> Option<Arc<Entry>> {
        let old = self.replace(key, None)?;
        self.journal.push((key, Some(old.clone())));
        Some(old)
    }

    pub(crate) fn get(&self, key: Uuid) -> Option<&Entry> {
        self.entries.get(&key).map(Arc::as_ref)
    }

    pub(super) fn movable(&self) -> impl Iterator<Item = (Uuid, &Entry, &Request)> {
        self.entries.iter().filter_map(|(key, entry)| Some((*key, entry.as_ref(), entry.request.as_ref()?)))
    }

    /// A point in the journal to which [`Self::undo`] can return.
    pub(crate) fn mark(&self) -> usize {
        self.journal.len()
    }

    pub(crate) fn undo(&mut self, mark: usize) {
        // Only each key's oldest state matters.
        for (key, old) in self.journal.split_off(mark).into_iter().rev().collect::<BTreeMap<_, _>>() {
            self.replace(key, old);
        }
    }

    pub(crate) fn changed_since(&self, mark: usize) -> BTreeSet<Uuid> {
        self.journal[mark..].iter().map(|(key, _)| *key).collect()
    }

    /// Makes the changes so far final.
    pub(crate) fn settle(&mut self) {
        self.journal.clear();
    }

    /// The slots under an entry that are booked beyond their capacity while it uses them, from `now` on.
    pub(crate) fn overbooked(&self, key: Uuid, now: Time) -> impl Iterator<Item = Slot> {
        let used = self.get(key).into_iter().flat_map(|entry| entry.used().map(move |way| (way, &entry.booking)));
        used.flat_map(move |(way, booking)| {
            let runs: Vec<_> = booking.runs(way.id, now.timestamp_millis()).collect();
            way.slots().filter(move |slot| {
                runs.iter()
                    .any(|&(start, end, _)| self.booked[slot.0].peak(start, end, Layer::All) > self.capacity.0[slot.0])
            })
        })
    }

    pub(crate) fn overbooks(&self, key: Uuid, now: Time) -> bool {
        self.overbooked(key, now).next().is_some()
    }

    /// The entries that use a slot which is booked beyond its capacity at some time, though perhaps not at theirs.
    pub(crate) fn suspects(&self, now: Time) -> BTreeSet<Uuid> {
        let over = |(slot, capacity): (usize, &u64)| {
            *capacity != UNLIMITED && self.peak(Slot(slot), now, Time::MAX_UTC, Layer::All).0 > *capacity
        };
        let over: Vec<bool> = self.capacity.0.iter().enumerate().map(over).collect();
        let touches = |entry: &Entry| entry.used().any(|way| way.slots().any(|slot| over[slot.0]));
        self.entries.iter().filter(|(_, entry)| touches(entry)).map(|(key, _)| *key).collect()
    }
}
