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
    ledger::Ledger,
    way::{Draw, UNLIMITED, slots_of},
};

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
    /// For each hop: its link, data and floors, and the link and data of its reverse.
    hop_slots: HashMap<Hop, [Slot; 5]>,
    resources: Vec<Resource>,
    pub(super) capacity: Free,
    /// Empty for a slot that sets no limit.
    pub(super) booked: Vec<Ledger>,
    entries: BTreeMap<Uuid, Arc<Entry>>,
    /// Each change's key, and the entry before it.
    journal: Vec<(Uuid, Option<Arc<Entry>>)>,
}

impl Calendar {
    pub(crate) fn new(margins: Margins) -> Self {
        Self {
            margins,
            repacks: 0,
            slots: HashMap::new(),
            hop_slots: HashMap::new(),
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
            self.booked.push(Ledger::default());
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
                .for_each(|(steps, _)| *steps = Ledger::default());
            for entry in Vec::from_iter(self.entries.values().cloned()) {
                self.adjust(&entry, 1, |slot| flipped.get(slot.0) == Some(&true));
            }
        }
    }

    pub(crate) fn way(&mut self, id: Uuid, hops: &[Hop], owner: Option<Owner>, traffic: Traffic) -> Way {
        let mut draws = Vec::with_capacity(4 * hops.len() + 5);
        let (elastic, acks) = (matches!(traffic, Traffic::Transfer | Traffic::Floor), self.margins.acknowledgements);
        for hop in hops {
            let [link, data, floors, back, back_data] = self.hop_slots.get(hop).copied().unwrap_or_else(|| {
                let (there, back) = (|| hop.clone(), || hop.reversed());
                let parts = [
                    Resource::Link(there()),
                    Resource::Data(there()),
                    Resource::Floors(there()),
                    Resource::Link(back()),
                    Resource::Data(back()),
                ];
                let slots = parts.map(|resource| self.slot(resource));
                *self.hop_slots.entry(hop.clone()).or_insert(slots)
            });
            draws.push((link, Draw::Full));
            if !elastic {
                draws.extend([(back, Draw::Full), (data, Draw::DataPart), (back_data, Draw::DataPart)]);
            } else if acks {
                draws.extend([(data, Draw::Full), (back, Draw::Acks)]);
            }
            draws.extend((traffic == Traffic::Floor).then_some((floors, Draw::Full)));
        }
        let mut draw = |resource, draw| draws.push((self.slot(resource), draw));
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
        Rate(self.booked[slot.0].steps().peak(from.timestamp_millis(), to.timestamp_millis(), layer))
    }

    /// Whether this much of a slot is free throughout a span.
    pub(super) fn has_room(&self, slot: Slot, amount: u64, (from, to): (Time, Time), layer: Layer) -> bool {
        let exceeds = |most| self.booked[slot.0].exceeds(from.timestamp_millis(), to.timestamp_millis(), layer, most);
        self.capacity.0[slot.0].checked_sub(amount).is_some_and(|most| !exceeds(most))
    }

    /// `None` if the way has room for `rate` throughout, and otherwise when the last obstacle ends.
    pub(super) fn busy_until(&self, way: &Way, rate: Rate, from: Time, to: Time) -> Option<Time> {
        let until =
            way.draws.iter().filter(|(slot, _)| self.capacity.0[slot.0] != UNLIMITED).filter_map(|(slot, draw)| {
                let Some(most) = self.capacity.0[slot.0].checked_sub(draw.of(rate)) else { return Some(i64::MAX) };
                self.booked[slot.0].steps().busy_until(from.timestamp_millis(), to.timestamp_millis(), most)
            });
        until.max().map(|at| Time::from_timestamp_millis(at).unwrap_or(Time::MAX_UTC))
    }

    pub(super) fn link_has_room(&self, link: &Link, rate: Rate, from: Time, to: Time, layer: Layer) -> bool {
        let room = |hop| {
            self.slots.get(&Resource::Link(hop)).is_some_and(|slot| self.has_room(*slot, rate.0, (from, to), layer))
        };
        link.hops().into_iter().all(room)
    }

    /// When the last booking on these ways ends.
    pub(super) fn last_change(&self, ways: &[Way]) -> Option<Time> {
        let ends = slots_of(ways).into_iter().filter_map(|slot| self.booked[slot.0].steps().extent());
        Time::from_timestamp_millis(ends.map(|(_, last)| last).max()?)
    }

    fn adjust(&mut self, entry: &Entry, sign: i64, wanted: impl Fn(Slot) -> bool) {
        for way in entry.used() {
            let runs: Vec<_> = entry.booking.runs(way.id, 0).collect();
            for (slot, draw) in
                way.draws.iter().filter(|(slot, _)| self.capacity.0[slot.0] != UNLIMITED && wanted(*slot))
            {
                let spans = runs.iter().map(|&(start, end, rate)| (start, end, sign * draw.of(rate) as i64));
                self.booked[slot.0].add(spans, entry.request.is_none());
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
                runs.iter().any(|&(start, end, _)| {
                    self.booked[slot.0].exceeds(start, end, Layer::All, self.capacity.0[slot.0])
                })
            })
        })
    }

    pub(crate) fn overbooks(&self, key: Uuid, now: Time) -> bool {
        self.overbooked(key, now).next().is_some()
    }

    /// The entries that use a slot which is booked beyond its capacity at some time, though perhaps not at theirs.
    pub(crate) fn suspects(&self, now: Time) -> BTreeSet<Uuid> {
        let over = |(slot, capacity): (usize, &u64)| {
            self.booked[slot].exceeds(now.timestamp_millis(), i64::MAX, Layer::All, *capacity)
        };
        let over: Vec<bool> = self.capacity.0.iter().enumerate().map(over).collect();
        let touches = |entry: &Entry| entry.used().any(|way| way.slots().any(|slot| over[slot.0]));
        self.entries.iter().filter(|(_, entry)| touches(entry)).map(|(key, _)| *key).collect()
    }
}
