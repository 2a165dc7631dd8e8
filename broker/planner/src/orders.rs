//! Derives the orders of carriers' circuits from the calendar, and books transfers where they cost least.
//!
//! Bookings are made against the highest tier. What a carrier cannot give in time, or has refused, stands in the calendar
//! as a firm entry on [`Resource::Circuit`], so that nothing is promised there.

use std::collections::BTreeSet;

use chrono::{SubsecRound, TimeDelta};
use spanlease_model::{Name, Rate, Time, rates::RateStep, topology::Link};
use uuid::Uuid;

use crate::{
    Booking, Calendar, Entry, FreeCapacity, Layer, PathDemand, Request, Resource, Segment,
    admit::latest_up_to,
    circuits::{Circuit, Profile, Tiers},
    demand::Usage,
    request::HORIZON,
};

/// Orders stay as they are unless others would save this part of their cheapest raise. Each change is a call to the carrier.
const WORTH_A_CHANGE: f64 = 0.02;
/// What is merely kept up is extended this long before it would have to be lowered.
const EXTEND_AHEAD: TimeDelta = TimeDelta::seconds(5);

/// Which of the transfers that are booked for later would use spare capacity now.
pub type Backlog<'a> = &'a dyn Fn(Uuid) -> bool;

impl Calendar {
    /// Call it after [`Self::set_capacities`]. It replaces all circuits, and each then needs [`Self::limit_circuit`].
    pub fn set_circuits<'a>(&mut self, circuits: impl IntoIterator<Item = (&'a Link, &'a Tiers)>) {
        std::mem::take(&mut self.circuits).into_values().for_each(|old| drop(self.remove(old.key)));
        for (link, tiers) in circuits {
            let mut slots = |resource: fn(_) -> Resource| link.hops().map(|hop| self.slot(resource(hop)));
            let (link_slots, floors, slots) =
                (slots(Resource::Link), slots(Resource::Floors), slots(Resource::Circuit));
            for (slot, floors) in slots.into_iter().zip(floors) {
                self.capacity.0[slot.0] = self.margins.bookable(tiers.highest()).0;
                // Work with no deadline is no reason to pay for more than the lowest tier.
                self.capacity.0[floors.0] = self.capacity.0[floors.0].min(tiers.lowest().0 / 2);
            }
            let key = Uuid::from_u128(2 << 32 | slots[0].0 as u128);
            let (orders, usable) = Default::default();
            self.circuits
                .insert(link.name.clone(), Circuit { tiers: tiers.clone(), slots, link_slots, key, orders, usable });
        }
    }

    /// Says how a circuit stands now. `lower` takes what its carrier has refused out of the most that it could have.
    pub fn limit_circuit(
        &mut self,
        link: &Name,
        (orders, in_force): (&Profile, Rate),
        lower: impl FnOnce(Profile) -> Profile,
        now: Time,
    ) {
        let (Some(circuit), now) = (self.circuits.get_mut(link), now.trunc_subsecs(3)) else { return };
        let (tiers, margins) = (&circuit.tiers, self.margins);
        (circuit.orders, circuit.usable) = (orders.clone(), tiers.usable(orders, in_force, now));
        let all = Profile::flat(now, now + HORIZON * 2, tiers.highest());
        let ceiling = lower(all.capped((now, now + tiers.notice()), &tiers.within_notice(orders, in_force, now)));
        let missing = all.combine(&ceiling, |all, most| margins.bookable(all).saturating_sub(margins.bookable(most)));
        let segment = |it: &RateStep| Segment { start: it.start, end: it.end, rates: vec![(Uuid::nil(), it.rate_bps)] };
        let usages = circuit.slots.map(|slot| (slot, Usage::Full)).into();
        let (key, path) = (circuit.key, PathDemand { id: Uuid::nil(), usages, hops: 1, cap: Rate::MAX });
        self.put(key, Entry::firm(vec![path], missing.iter().map(segment).collect()));
    }

    /// Leaves of each circuit only what is in force.
    pub fn keep_to_circuits(&self, free: &mut FreeCapacity) {
        for (slot, circuit) in self.circuits.values().flat_map(|it| it.slots.map(|slot| (slot, it))) {
            free.0[slot.0] = free.0[slot.0].min(self.margins.bookable(circuit.usable).0);
        }
    }

    /// Whether some booking is about to need more than its circuit has on order.
    pub fn is_short_of_circuits(&self, now: Time) -> bool {
        let is_short = |it: &Circuit| {
            it.slots.iter().any(|slot| !self.has_room(*slot, 0, (now, now + it.tiers.notice()), Layer::All))
        };
        self.circuits.values().any(is_short)
    }

    /// What is booked in the busier direction from now on, apart from the entries `without`.
    fn load(&mut self, circuit: &Circuit, without: &[Uuid], now: Time) -> Profile {
        let mark = self.mark();
        without.iter().chain([&circuit.key]).for_each(|key| drop(self.remove(*key)));
        let [there, back] = circuit.slots.map(|slot| {
            let (steps, mut cuts) = (self.booked[slot.0].steps(), vec![now.timestamp_millis()]);
            steps.changes(cuts[0], i64::MAX, usize::MAX, &mut cuts);
            let times = Vec::from_iter(cuts.iter().filter_map(|cut| Time::from_timestamp_millis(*cut)));
            let (mut load, mut spans) = (Profile::default(), times.windows(2));
            steps.peaks(&cuts, Layer::All, |peak| {
                spans.next().into_iter().for_each(|it| load.push(it[0], it[1], Rate(peak)))
            });
            load
        });
        self.undo(mark);
        there.max(&back)
    }

    /// The lowest tier that holds a load at each moment.
    fn tiers_for(&self, tiers: &Tiers, load: &Profile) -> Profile {
        let holding =
            |load: Rate| tiers.rates().find(|rate| self.margins.bookable(*rate) >= load).unwrap_or(tiers.highest());
        load.combine(&Profile::default(), |load, _| if load.is_zero() { load } else { holding(load) })
    }

    /// The tier that a link's bookings need from now on.
    pub fn circuit_demand(&mut self, link: &Name, now: Time) -> Profile {
        let Some(circuit) = self.circuits.get(link).cloned() else { return Profile::default() };
        let load = self.load(&circuit, &[], now);
        self.tiers_for(&circuit.tiers, &load)
    }

    /// The same, but only for the times of the bookings that have been made or changed since the `mark`.
    pub fn new_circuit_demand(&mut self, link: &Name, mark: usize, now: Time) -> Profile {
        let Some(circuit) = self.circuits.get(link) else { return Profile::default() };
        let added = |key: Uuid| {
            let load =
                |entry: Option<&Entry>| entry.map(|it| circuit.load_of(&it.paths, &it.booking)).unwrap_or_default();
            load(self.get(key)).combine(&load(self.as_of(mark, key)), Rate::saturating_sub).to_vec()
        };
        let added: Profile =
            self.changed_since(mark).into_iter().filter(|key| *key != circuit.key).flat_map(added).collect();
        if added.is_empty() {
            return added;
        }
        self.circuit_demand(link, now).combine(&added, |tier, added| if added.is_zero() { added } else { tier })
    }

    fn cost_of(&self, circuit: &Circuit, demand: &Profile, now: Time) -> f64 {
        let tiers = &circuit.tiers;
        tiers.cost(&tiers.cover(&tiers.needs(demand, now), &circuit.orders, now), now)
    }

    /// A raised link may finish its backlog now, at its tier or a higher one, for less than that costs where it is booked.
    fn keep_for_backlog(&mut self, circuit: &Circuit, demand: &Profile, backlog: Backlog<'_>, now: Time) -> Profile {
        let (tiers, ordered, mut waiting) = (&circuit.tiers, circuit.orders.at(now), Vec::new());
        for (key, entry, request) in self.movable().filter(|(key, ..)| !ordered.is_zero() && backlog(*key)) {
            let Some(path) = entry.used().find(|path| circuit.is_on(path)) else { continue };
            let fastest = self.bottleneck_rate(path).min(request.max_rate).max(Rate::MIN);
            waiting.push((key, request.bits as f64, request.bits as f64 / fastest.0 as f64));
        }
        if waiting.is_empty() {
            return Profile::default();
        }
        let others = self.load(circuit, &Vec::from_iter(waiting.iter().map(|it| it.0)), now);
        let (others, bits) = (self.tiers_for(tiers, &others), waiting.iter().map(|it| it.1).sum::<f64>());
        let at_once = |tier: Rate| {
            let seconds = waiting.iter().map(|it| it.2).fold(bits / self.margins.bookable(tier).0 as f64, f64::max);
            let begins = if tiers.due(&circuit.orders, now) >= tier { now } else { now + tiers.notice() };
            let lasts = TimeDelta::milliseconds((seconds.min(HORIZON.as_seconds_f64()) * 1e3) as i64);
            let kept = Profile::flat(if tier == ordered { now } else { begins }, begins + lasts, tier);
            (self.cost_of(circuit, &others.max(&kept), now), kept)
        };
        let cheapest = tiers.rates().filter(|tier| *tier >= ordered).map(at_once).min_by(|a, b| a.0.total_cmp(&b.0));
        cheapest
            .filter(|(cost, _)| *cost <= self.cost_of(circuit, demand, now))
            .map(|(_, kept)| kept)
            .unwrap_or_default()
    }

    /// The orders that a link's bookings need, if they are worth having in place of the present ones.
    ///
    /// `awaited` is demand that is not booked yet, and `standing` a tier that is needed until further notice. `lower`
    /// takes out what the carrier has refused. Of the orders that have been placed, no more than `given` has to be paid for.
    pub fn plan_circuit(
        &mut self,
        link: &Name,
        (awaited, standing): (&Profile, &Profile),
        backlog: Backlog<'_>,
        (lower, given): (impl Fn(Profile) -> Profile, Rate),
        now: Time,
    ) -> Option<Profile> {
        let (circuit, now) = (self.circuits.get(link)?.clone(), now.trunc_subsecs(3));
        let (tiers, present) = (&circuit.tiers, &circuit.orders);
        let demand = self.circuit_demand(link, now).max(awaited);
        let kept = self.keep_for_backlog(&circuit, &demand, backlog, now).max(standing);
        let placed = present.combine(&Profile::default(), |rate, _| rate.min(given));
        let orders = lower(tiers.cover(&tiers.needs(&demand.max(&kept), now), &placed, now));
        let soon = kept.between(now, now + tiers.notice() + EXTEND_AHEAD);
        let needed = lower(tiers.needs(&demand.max(&soon), now)).between(now, Time::MAX_UTC);
        let raises = present.chunk_by(|a, b| a.end == b.start).filter(|steps| steps.iter().any(|it| it.end > now));
        let least = raises.map(|steps| tiers.cost(&steps.iter().copied().collect(), now)).fold(f64::MAX, f64::min);
        let saves = tiers.cost(present, now) - tiers.cost(&orders, now) > WORTH_A_CHANGE * least;
        let is_sold = |step: &RateStep| tiers.rates().any(|rate| rate == step.rate_bps);
        let is_void = !present.iter().all(is_sold)
            || present.last().is_some_and(|last| last.end <= now)
            || lower(present.clone()) != *present;
        ((saves || is_void || !present.covers(&needed)) && orders != *present).then_some(orders)
    }

    /// What a new booking adds to a circuit's bill, if the transfer runs ahead of it on what the circuit has at rest.
    fn cost_with(&self, circuit: &Circuit, load: &Profile, (request, booking): (&Request, &Booking), now: Time) -> f64 {
        let (opens, mut left) = (request.start.max(now), booking.clone());
        // Its booking shrinks meanwhile, and so starts later still.
        for _ in 0..4 {
            let waits = left.segments().first().map_or(0, |first| (first.start - opens).num_milliseconds().max(0));
            let free = u128::from(circuit.tiers.resting().min(booking.peak()).0) * waits as u128 / 1000;
            left = booking.trimmed(request.bits.saturating_sub(free), now, now);
        }
        let load = load.combine(&circuit.load_of(&request.paths, &left), |booked, new| booked + new);
        self.cost_of(circuit, &self.tiers_for(&circuit.tiers, &load), now)
    }
}

/// For a transfer with a deadline that may cross a circuit: of the bookings that each fill one tier, the cheapest.
pub(crate) fn cheapest(calendar: &mut Calendar, request: &Request, now: Time) -> Option<Booking> {
    let crossed = calendar.circuits.values().filter(|it| request.paths.iter().any(|path| it.is_on(path)));
    let circuits = Vec::from_iter(crossed.filter(|_| request.deadline.is_some()).cloned());
    let ceilings = BTreeSet::from_iter(circuits.iter().flat_map(|it| it.tiers.rates()));
    let loads = Vec::from_iter(circuits.iter().map(|circuit| calendar.load(circuit, &[], now)));
    let (window, limit) = (request.window(&calendar.margins, now), request.rate_limit(&calendar.margins));
    let within = |ceiling: Rate| {
        let whole = calendar.capacity.clone();
        for (slot, circuit) in circuits.iter().flat_map(|it| it.link_slots.map(|slot| (slot, it))) {
            let most = calendar.margins.bookable(ceiling.max(circuit.tiers.resting()));
            calendar.capacity.0[slot.0] = whole.0[slot.0].min(most.0);
        }
        let booking = latest_up_to(calendar, request, window, limit, Layer::All);
        calendar.capacity = whole;
        let booking = booking?;
        let costs =
            circuits.iter().zip(&loads).map(|(it, load)| calendar.cost_with(it, load, (request, &booking), now));
        Some((costs.sum::<f64>(), booking))
    };
    ceilings.into_iter().filter_map(within).min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, booking)| booking)
}
