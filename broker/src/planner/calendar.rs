//! What each link and endpoint has booked, as a step function in bit/s over half-open intervals.

use std::collections::{BTreeMap, BTreeSet};

use spanlease_model::{
    Rate, Time,
    grant::{STANDBY_RATE, reverse_of},
    topology::{Hop, Topology},
};
use uuid::Uuid;

use super::Booking;

/// The least that is ever allocated on a path.
pub(super) const LEAST_RATE: Rate = Rate(80_000);
/// The part of each link that is never booked, in hundredths.
const HEADROOM: u64 = 1;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Resource {
    Link(Hop),
    /// The part of a link that transfers' data may be promised. The rest stays open for the acknowledgements of
    /// transfers going the other way, which a full link would otherwise shut out.
    Data(Hop),
    Sending(Uuid),
    Receiving(Uuid),
}

/// One path of one task, as the resources that it draws on.
#[derive(Clone, Debug)]
pub(crate) struct Way {
    /// The allocation's id.
    pub(crate) id: Uuid,
    pub(crate) forward: Vec<Resource>,
    pub(crate) reverse: Vec<Resource>,
    /// The most that it is thought to carry.
    pub(crate) cap: Rate,
}

impl Way {
    pub(crate) fn new(id: Uuid, hops: &[Hop], source: Uuid, destination: Uuid, cap: Rate) -> Self {
        let links = hops.iter().flat_map(|hop| [Resource::Link(hop.clone()), Resource::Data(hop.clone())]);
        Self {
            id,
            forward: links.chain([Resource::Sending(source), Resource::Receiving(destination)]).collect(),
            reverse: hops.iter().map(|hop| Resource::Link(hop.reversed())).collect(),
            cap,
        }
    }

    pub(crate) fn resources(&self) -> impl Iterator<Item = &Resource> {
        self.forward.iter().chain(&self.reverse)
    }

    /// What it takes of each resource at a forward rate.
    pub(super) fn demands(&self, rate: Rate) -> impl Iterator<Item = (&Resource, Rate)> {
        self.forward
            .iter()
            .map(move |resource| (resource, rate))
            .chain(self.reverse.iter().map(move |resource| (resource, reverse_of(rate))))
    }
}

/// What is free of each resource at one time. A resource that is not listed sets no limit.
#[derive(Clone, Debug, Default)]
pub(crate) struct Free(pub(super) BTreeMap<Resource, Rate>);

impl Free {
    /// Only the links remain as limits.
    pub(crate) fn links_only(mut self) -> Self {
        self.0.retain(|resource, _| matches!(resource, Resource::Link(_)));
        self
    }

    /// The highest forward rate, up to `most`, to which a way that already holds `held` can be raised.
    pub(crate) fn reach(&self, way: &Way, held: Rate, most: Rate) -> Rate {
        let forward = way.forward.iter().filter_map(|resource| self.0.get(resource)).map(|free| *free + held);
        let reverse =
            way.reverse.iter().filter_map(|resource| self.0.get(resource)).map(|free| *free + reverse_of(held));
        let reverse =
            reverse.map(|room| if room < STANDBY_RATE { Rate::ZERO } else { Rate(room.0.saturating_mul(50)) });
        let reach = forward.chain(reverse).fold(most, Rate::min);
        if reach < LEAST_RATE { held.min(most) } else { reach }
    }

    /// Records that a way has gone from `held` up to `rate`.
    pub(crate) fn take(&mut self, way: &Way, held: Rate, rate: Rate) {
        for ((resource, before), (_, after)) in way.demands(held).zip(way.demands(rate)) {
            if let Some(free) = self.0.get_mut(resource) {
                *free = free.saturating_sub(after.saturating_sub(before));
            }
        }
    }

    /// Raises `rates`, one way after another, as far as the ways' caps and a cap on their sum allow.
    pub(super) fn fill(&mut self, ways: &[Way], rates: &mut [Rate], total: Rate) {
        for (index, way) in ways.iter().enumerate() {
            let held = rates[index];
            let most = way.cap.min(held + total.saturating_sub(rates.iter().copied().sum()));
            rates[index] = self.reach(way, held, most).max(held);
            self.take(way, held, rates[index]);
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Calendar {
    capacity: BTreeMap<Resource, Rate>,
    /// Each entry is the rate booked from its time until the next entry.
    booked: BTreeMap<Resource, BTreeMap<Time, Rate>>,
}

impl Calendar {
    pub(crate) fn new(topology: &Topology) -> Self {
        let mut calendar = Self::default();
        for link in &topology.links {
            let bookable = link.capacity_bps.0 / 100 * (100 - HEADROOM);
            for hop in link.hops() {
                calendar.capacity.insert(Resource::Link(hop.clone()), Rate(bookable));
                calendar.capacity.insert(Resource::Data(hop), Rate(bookable / 51 * 50));
            }
        }
        calendar
    }

    pub(crate) fn add_endpoint(&mut self, id: Uuid, rate: Rate) {
        self.capacity.extend([(Resource::Sending(id), rate), (Resource::Receiving(id), rate)]);
    }

    /// Every resource, as if nothing were booked.
    pub(crate) fn capacity(&self) -> Free {
        Free(self.capacity.clone())
    }

    fn booked_at(&self, resource: &Resource, at: Time) -> Rate {
        self.booked.get(resource).and_then(|steps| steps.range(..=at).next_back()).map_or(Rate::ZERO, |(_, rate)| *rate)
    }

    fn capacity_of(&self, resource: &Resource) -> Rate {
        self.capacity.get(resource).copied().unwrap_or_default()
    }

    pub(super) fn free_at(&self, ways: &[Way], at: Time) -> Free {
        let free = |resource: &Resource| {
            (resource.clone(), self.capacity_of(resource).saturating_sub(self.booked_at(resource, at)))
        };
        Free(ways.iter().flat_map(Way::resources).map(free).collect())
    }

    /// Splits a span of time into intervals within which nothing changes for these ways.
    pub(super) fn intervals(&self, ways: &[Way], from: Time, to: Time) -> Vec<(Time, Time)> {
        if from >= to {
            return Vec::new();
        }
        let steps = ways.iter().flat_map(Way::resources).filter_map(|resource| self.booked.get(resource));
        let cuts: BTreeSet<Time> =
            steps.flat_map(|steps| steps.range(from..to).map(|(at, _)| *at)).chain([from, to]).collect();
        cuts.iter().copied().zip(cuts.iter().copied().skip(1)).collect()
    }

    fn adjust(&mut self, ways: &[Way], booking: &Booking, change: fn(Rate, Rate) -> Rate) {
        for segment in booking.segments() {
            for (resource, rate) in
                ways.iter().flat_map(|way| way.demands(segment.rate(way.id))).filter(|(_, rate)| !rate.is_zero())
            {
                let edges = [segment.start, segment.end].map(|at| (at, self.booked_at(resource, at)));
                let steps = self.booked.entry(resource.clone()).or_default();
                steps.extend(edges);
                steps.range_mut(segment.start..segment.end).for_each(|(_, booked)| *booked = change(*booked, rate));
            }
        }
    }

    pub(crate) fn add(&mut self, ways: &[Way], booking: &Booking) {
        self.adjust(ways, booking, |booked, rate| booked + rate);
    }

    pub(crate) fn remove(&mut self, ways: &[Way], booking: &Booking) {
        self.adjust(ways, booking, Rate::saturating_sub);
    }

    /// Whether a booking that is in the calendar lies on something that is now booked beyond its capacity.
    pub(crate) fn overbooks(&self, ways: &[Way], booking: &Booking) -> bool {
        booking.segments().iter().any(|segment| {
            let mut used = ways.iter().filter(|way| !segment.rate(way.id).is_zero()).flat_map(Way::resources);
            used.any(|resource| {
                let later =
                    self.booked.get(resource).into_iter().flat_map(|steps| steps.range(segment.start..segment.end));
                later.map(|(_, rate)| *rate).fold(self.booked_at(resource, segment.start), Rate::max)
                    > self.capacity_of(resource)
            })
        })
    }
}
