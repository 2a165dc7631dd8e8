//! Every booking, and what they add up to on each link, endpoint and quota.
//!
//! Changes go into a journal, so that a plan can be tried and taken back.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use spanlease_model::{
    Name, Rate, Time,
    topology::{Hop, Link},
};
use uuid::Uuid;

use crate::{
    Booking, FreeCapacity, Layer, Margins, Owner, PathDemand, Request, Resource, Slot, Traffic,
    circuits::Circuit,
    demand::{LEAST_RATE, UNLIMITED, Usage, WHOLE, slots_of},
    load::Load,
};

/// The part of each link that transfers with no deadline may book, as a divisor.
const FLOORS: u64 = 10;

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub paths: Vec<PathDemand>,
    pub booking: Booking,
    /// What the booking is for, if the planner may move it.
    pub request: Option<Request>,
}

impl Entry {
    pub fn firm(paths: Vec<PathDemand>, booking: Booking) -> Self {
        Self { paths, booking, request: None }
    }

    /// Only a promise of a deadline is movable. A floor is small, and a promise that is already broken takes no more
    /// harm.
    pub fn elastic(request: &Request, booking: Booking) -> Self {
        let movable = request.deadline.is_some() && booking.end() <= request.deadline;
        Self { paths: request.paths.clone(), booking, request: movable.then(|| request.clone()) }
    }

    /// The paths that it is booked on.
    pub(crate) fn used(&self) -> impl Iterator<Item = &PathDemand> {
        self.paths.iter().filter(|path| self.booking.uses(path.id))
    }
}

#[derive(Debug)]
pub struct Calendar {
    pub margins: Margins,
    /// How many more re-packs may be tried. Whoever starts an operation sets this, to bound its time.
    pub repacks: u32,
    /// How long the linear programme may run. The solver times itself, so a test that must repeat makes this long.
    pub solver_limit: Duration,
    slots: HashMap<Resource, Slot>,
    /// For each hop: its link, data and floors, and the link and data of its reverse.
    hop_slots: HashMap<Hop, [Slot; 5]>,
    /// The two directions of each link that has a capacity.
    link_slots: HashMap<Name, [Slot; 2]>,
    pub(crate) circuits: BTreeMap<Name, Circuit>,
    resources: Vec<Resource>,
    pub(crate) capacity: FreeCapacity,
    /// Empty for a slot that sets no limit.
    pub(crate) booked: Vec<Load>,
    entries: BTreeMap<Uuid, Arc<Entry>>,
    /// Each change's key, and the entry before it.
    journal: Vec<(Uuid, Option<Arc<Entry>>)>,
}

impl Calendar {
    pub fn new(margins: Margins, solver_limit: Duration) -> Self {
        Self {
            margins,
            repacks: 0,
            solver_limit,
            slots: HashMap::new(),
            hop_slots: HashMap::new(),
            link_slots: HashMap::new(),
            circuits: BTreeMap::new(),
            resources: Vec::new(),
            capacity: FreeCapacity(Vec::new()),
            booked: Vec::new(),
            entries: BTreeMap::new(),
            journal: Vec::new(),
        }
    }

    /// Its capacity until it is given one.
    fn unset(resource: &Resource) -> u64 {
        match resource {
            Resource::Link(_) | Resource::Data(_) | Resource::Floors(_) | Resource::Circuit(_) => 0,
            Resource::Host(_) | Resource::Volume(_) | Resource::Memory(_) => WHOLE,
            Resource::EndpointFloors(_) => WHOLE / FLOORS,
            Resource::Gateway(..) | Resource::Quota(_) => UNLIMITED,
        }
    }

    pub fn slot(&mut self, resource: Resource) -> Slot {
        *self.slots.entry(resource).or_insert_with_key(|resource| {
            self.resources.push(resource.clone());
            self.capacity.0.push(Self::unset(resource));
            self.booked.push(Load::default());
            Slot(self.resources.len() - 1)
        })
    }

    pub fn resource(&self, slot: Slot) -> &Resource {
        &self.resources[slot.0]
    }

    /// Replaces every capacity. The bookings stay, and may then be more than there is.
    pub fn set_capacities<'a>(
        &mut self,
        links: impl IntoIterator<Item = (&'a Link, Rate)>,
        others: impl IntoIterator<Item = (Resource, Rate)>,
    ) {
        let before =
            std::mem::replace(&mut self.capacity, FreeCapacity(self.resources.iter().map(Self::unset).collect()));
        let (margins, links) = (self.margins, Vec::from_iter(links));
        let parts = links.iter().flat_map(|&(link, capacity)| {
            let bookable = margins.bookable(capacity).0;
            link.hops().into_iter().flat_map(move |hop| {
                let (data, floors) =
                    (Usage::DataPart.of(Rate(bookable)), (bookable / FLOORS).max(Rate::MIN.0.min(bookable)));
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
        let slots = |link: &Link| link.hops().map(|hop| self.slots[&Resource::Link(hop)]);
        self.link_slots = links.iter().map(|(link, _)| (link.name.clone(), slots(link))).collect();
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
                .for_each(|(load, _)| *load = Load::default());
            for entry in Vec::from_iter(self.entries.values().cloned()) {
                self.adjust(&entry, 1, |slot| flipped.get(slot.0) == Some(&true));
            }
        }
    }

    pub fn path_demand(&mut self, id: Uuid, hops: &[Hop], owner: Option<Owner>, traffic: Traffic) -> PathDemand {
        let mut usages = Vec::with_capacity(4 * hops.len() + 5);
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
            usages.push((link, Usage::Full));
            if !elastic {
                usages.extend([(back, Usage::Full), (data, Usage::DataPart), (back_data, Usage::DataPart)]);
            } else if acks {
                usages.extend([(data, Usage::Full), (back, Usage::Acks)]);
            }
            if let Some(circuit) = self.circuits.get(&hop.link) {
                let returning = if elastic { acks.then_some(Usage::Acks) } else { Some(Usage::Full) };
                usages.push((circuit.slot(link), Usage::Full));
                usages.extend(returning.map(|usage| (circuit.slot(back), usage)));
            }
            usages.extend((traffic == Traffic::Floor).then_some((floors, Usage::Full)));
        }
        let mut usage = |resource, usage| usages.push((self.slot(resource), usage));
        if let Some(Owner { tenant, source, destination }) = owner {
            let part = if traffic == Traffic::Protected { Usage::Half } else { Usage::Full };
            usage(Resource::Quota(tenant), part);
            for (endpoint, sends) in [(source, true), (destination, false)] {
                usage(Resource::Gateway(endpoint, sends), part);
                if !elastic {
                    usage(Resource::Gateway(endpoint, !sends), part);
                }
            }
        }
        PathDemand { id, usages: usages.into(), hops: hops.len(), cap: Rate::MAX }
    }

    /// The same path for a transfer that also takes time of these resources: all of each, at the rate beside it.
    pub fn with_loads(&mut self, path: &PathDemand, loads: impl IntoIterator<Item = (Resource, Rate)>) -> PathDemand {
        let loads = loads.into_iter().map(|(resource, full)| (self.slot(resource), Usage::AllAt(full.max(LEAST_RATE))));
        PathDemand { usages: path.usages.iter().copied().chain(loads).collect(), ..*path }
    }

    /// What these paths would run out of if nothing were booked. Nothing, if they can carry `limit`.
    pub fn tightest(&self, paths: &[PathDemand], limit: Rate) -> BTreeSet<Slot> {
        let (mut free, mut rates) =
            (self.capacity(|resource| !resource.is_for_floors()), vec![Rate::ZERO; paths.len()]);
        free.fill(paths, &mut rates, limit);
        let short = rates.iter().copied().sum::<Rate>() < limit;
        let open = paths.iter().zip(&rates).filter(|(path, rate)| short && **rate < path.cap);
        open.flat_map(|(path, rate)| free.blockers(path, *rate)).collect()
    }

    /// A firm entry that leaves nothing of a link for a while, whatever its capacity becomes.
    pub fn drain_entry(&mut self, link: &Link, start: Time, end: Time) -> Entry {
        let usages = link.hops().map(|hop| (self.slot(Resource::Link(hop)), Usage::Full));
        let path = PathDemand { id: Uuid::nil(), usages: usages.into(), hops: 1, cap: Rate::MAX };
        Entry::firm(vec![path], Booking::flat([Uuid::nil()], Rate::MAX, start, end))
    }

    /// Every resource as if nothing were booked, except that those which `keep` rejects set no limit.
    pub fn capacity(&self, keep: impl Fn(&Resource) -> bool) -> FreeCapacity {
        let limit = |(resource, capacity): (&Resource, &u64)| if keep(resource) { *capacity } else { UNLIMITED };
        FreeCapacity(self.resources.iter().zip(&self.capacity.0).map(limit).collect())
    }

    /// The most that a path could carry if nothing were booked.
    pub(crate) fn bottleneck_rate(&self, path: &PathDemand) -> Rate {
        let limits = path.usages.iter().filter(|(slot, _)| !self.resource(*slot).is_for_floors());
        limits.map(|(slot, usage)| usage.highest_rate(self.capacity.0[slot.0])).fold(path.cap, Rate::min)
    }

    pub fn peak(&self, slot: Slot, from: Time, to: Time, layer: Layer) -> Rate {
        Rate(self.booked[slot.0].steps().peak(from.timestamp_millis(), to.timestamp_millis(), layer))
    }

    /// Whether this much of a slot is free throughout a span.
    pub(crate) fn has_room(&self, slot: Slot, amount: u64, (from, to): (Time, Time), layer: Layer) -> bool {
        let exceeds = |most| self.booked[slot.0].exceeds(from.timestamp_millis(), to.timestamp_millis(), layer, most);
        self.capacity.0[slot.0].checked_sub(amount).is_some_and(|most| !exceeds(most))
    }

    /// `None` if the path has room for `rate` throughout, and otherwise when the last obstacle ends.
    pub(crate) fn busy_until(&self, path: &PathDemand, rate: Rate, from: Time, to: Time) -> Option<Time> {
        let until =
            path.usages.iter().filter(|(slot, _)| self.capacity.0[slot.0] != UNLIMITED).filter_map(|(slot, usage)| {
                let Some(most) = self.capacity.0[slot.0].checked_sub(usage.of(rate)) else { return Some(i64::MAX) };
                self.booked[slot.0].steps().busy_until(from.timestamp_millis(), to.timestamp_millis(), most)
            });
        until.max().map(|at| Time::from_timestamp_millis(at).unwrap_or(Time::MAX_UTC))
    }

    pub(crate) fn link_has_room(&self, link: &Link, rate: Rate, from: Time, to: Time, layer: Layer) -> bool {
        let room = |slot: &Slot| self.has_room(*slot, rate.0, (from, to), layer);
        self.link_slots.get(&link.name).is_some_and(|slots| slots.iter().all(room))
    }

    /// Whether any booking on these paths ends after a time.
    pub(crate) fn is_booked_after(&self, paths: &[PathDemand], time: Time) -> bool {
        let time = time.timestamp_millis();
        slots_of(paths).into_iter().any(|slot| self.booked[slot.0].exceeds(time, i64::MAX, Layer::All, 0))
    }

    fn adjust(&mut self, entry: &Entry, sign: i64, wanted: impl Fn(Slot) -> bool) {
        for path in entry.used() {
            let runs: Vec<_> = entry.booking.runs(path.id, 0).collect();
            for (slot, usage) in
                path.usages.iter().filter(|(slot, _)| self.capacity.0[slot.0] != UNLIMITED && wanted(*slot))
            {
                let spans = runs.iter().map(|&(start, end, rate)| (start, end, sign * usage.of(rate) as i64));
                self.booked[slot.0].add(spans, entry.request.is_none());
            }
        }
    }

    fn replace(&mut self, key: Uuid, entry: Option<Arc<Entry>>) -> Option<Arc<Entry>> {
        let old = self.entries.remove(&key);
        let same = old.as_deref().zip(entry.as_deref()).is_some_and(|(old, new)| {
            let usages =
                |entry: &Entry| entry.paths.iter().map(|path| (path.id, path.usages.clone())).collect::<Vec<_>>();
            old.booking == new.booking && old.request.is_some() == new.request.is_some() && usages(old) == usages(new)
        });
        if !same {
            old.iter().for_each(|old| self.adjust(old, -1, |_| true));
            entry.iter().for_each(|entry| self.adjust(entry, 1, |_| true));
        }
        self.entries.extend(entry.map(|entry| (key, entry)));
        old
    }

    pub fn put(&mut self, key: Uuid, entry: Entry) {
        let old = self.replace(key, Some(Arc::new(entry)));
        self.journal.push((key, old));
    }

    pub fn remove(&mut self, key: Uuid) -> Option<Arc<Entry>> {
        let old = self.replace(key, None)?;
        self.journal.push((key, Some(old.clone())));
        Some(old)
    }

    pub fn get(&self, key: Uuid) -> Option<&Entry> {
        self.entries.get(&key).map(Arc::as_ref)
    }

    pub(crate) fn movable(&self) -> impl Iterator<Item = (Uuid, &Entry, &Request)> {
        self.entries.iter().filter_map(|(key, entry)| Some((*key, entry.as_ref(), entry.request.as_ref()?)))
    }

    /// A point in the journal to which [`Self::undo`] can return.
    pub fn mark(&self) -> usize {
        self.journal.len()
    }

    pub fn undo(&mut self, mark: usize) {
        // Only each key's oldest state matters.
        for (key, old) in self.journal.split_off(mark).into_iter().rev().collect::<BTreeMap<_, _>>() {
            self.replace(key, old);
        }
    }

    pub fn changed_since(&self, mark: usize) -> BTreeSet<Uuid> {
        self.journal[mark..].iter().map(|(key, _)| *key).collect()
    }

    /// For a key that has changed since the mark.
    pub(crate) fn as_of(&self, mark: usize, key: Uuid) -> Option<&Entry> {
        self.journal[mark..].iter().find(|(changed, _)| *changed == key)?.1.as_deref()
    }

    /// Makes the changes so far final.
    pub fn commit(&mut self) {
        self.journal.clear();
    }

    /// The slots under an entry that are booked beyond their capacity while it uses them, from `now` on.
    pub(crate) fn overbooked(&self, key: Uuid, now: Time) -> impl Iterator<Item = Slot> {
        let used = self.get(key).into_iter().flat_map(|entry| entry.used().map(move |path| (path, &entry.booking)));
        used.flat_map(move |(path, booking)| {
            let runs: Vec<_> = booking.runs(path.id, now.timestamp_millis()).collect();
            path.slots().filter(move |slot| {
                runs.iter().any(|&(start, end, _)| {
                    self.booked[slot.0].exceeds(start, end, Layer::All, self.capacity.0[slot.0])
                })
            })
        })
    }

    pub fn overbooks(&self, key: Uuid, now: Time) -> bool {
        self.overbooked(key, now).next().is_some()
    }

    /// The entries that use a slot which is booked beyond its capacity at some time, though perhaps not at theirs.
    pub fn on_overbooked_resources(&self, now: Time) -> BTreeSet<Uuid> {
        let over = |(slot, capacity): (usize, &u64)| {
            self.booked[slot].exceeds(now.timestamp_millis(), i64::MAX, Layer::All, *capacity)
        };
        let over: Vec<bool> = self.capacity.0.iter().enumerate().map(over).collect();
        let touches = |entry: &Entry| entry.used().any(|path| path.slots().any(|slot| over[slot.0]));
        self.entries.iter().filter(|(_, entry)| touches(entry)).map(|(key, _)| *key).collect()
    }
}
