//! What a task is planned against: the operator's settings, the endpoints' capacities, and the calendar and routes.
//!
//! Those last two are not stored. After a crash they are built again from the settings and the tasks.

use std::{collections::BTreeMap, sync::Arc};

use chrono::TimeDelta;
use rand::rngs::StdRng;
use spanlease_api_types::{endpoint::Capacity, network::LinkStatus};
use spanlease_model::{Name, Rate, Time, capacity::Figure, topology::Link};
use spanlease_planner::{
    self as planner, Calendar, Entry, FreeCapacity, Layer, Margins, PairRequest, Placement, Profile, Resource, Route,
    RouteTable, Shortfall, Traffic,
};
use uuid::Uuid;

use crate::{
    capacity::Capacities,
    circuit::{Circuit, CircuitId},
    header::Header,
    settings::Settings,
};

/// Stands for the end of a drain that has none.
const FOR_EVER: TimeDelta = TimeDelta::days(36_600);

pub(crate) struct PlanContext {
    pub(crate) settings: Settings,
    pub(crate) calendar: Calendar,
    pub(crate) route_table: RouteTable,
    pub(crate) capacities: Capacities,
    /// How often agents report on a task that runs as planned.
    pub(crate) report_every: TimeDelta,
    /// When the calendar was last told how the circuits stand.
    pub(crate) circuits_at: Time,
    /// For ids and ports. The caller seeds it.
    pub(crate) rng: StdRng,
}

/// The calendar's key for the drain of the topology's `index`th link. No task's id is this small.
fn drain_key(index: usize) -> Uuid {
    Uuid::from_u128(index as u128 + 1)
}

/// The same for the traffic that others are expected to send on it.
fn forecast_key(index: usize) -> Uuid {
    Uuid::from_u128(1 << 32 | index as u128)
}

impl PlanContext {
    pub(crate) fn new(margins: Margins, rng: StdRng) -> Self {
        Self {
            settings: Settings::default(),
            calendar: Calendar::new(margins, crate::SOLVER_LIMIT),
            route_table: RouteTable::default(),
            capacities: Capacities::default(),
            report_every: TimeDelta::zero(),
            circuits_at: Time::UNIX_EPOCH,
            rng,
        }
    }

    /// Returns the settings that were in force. The bookings stay, whether or not they still fit.
    pub(crate) fn configure(&mut self, new: Settings) -> Settings {
        let old = std::mem::replace(&mut self.settings, new);
        let (settings, links) = (&self.settings, &self.settings.topology.links);
        if (&old.topology, &old.conditions, &old.carriers)
            != (&settings.topology, &settings.conditions, &settings.carriers)
        {
            self.route_table = RouteTable::new(&settings.links_to_route(), |link| settings.is_closed(link));
        }
        let declared = settings.endpoints.iter().filter_map(|(id, limits)| Some((*id, limits.rate?)));
        let endpoints = declared.flat_map(|(id, rate)| [true, false].map(|sends| (Resource::Gateway(id, sends), rate)));
        let quotas = settings.tenants.iter().filter_map(|(id, terms)| Some((Resource::Quota(*id), terms.quota_bps?)));
        self.calendar.set_capacities(links.iter().map(|link| (link, settings.capacity(link))), endpoints.chain(quotas));

        (0..old.topology.links.len())
            .flat_map(|index| [drain_key(index), forecast_key(index)])
            .for_each(|key| drop(self.calendar.remove(key)));
        for (index, link) in links.iter().enumerate().filter(|(_, link)| !settings.is_closed(link)) {
            if let Some(drain) = settings.conditions.get(&link.name).and_then(|condition| condition.drain) {
                let start = drain.start.unwrap_or(Time::UNIX_EPOCH);
                let entry = self.calendar.drain_entry(link, start, drain.end.unwrap_or(start + FOR_EVER));
                self.calendar.put(drain_key(index), entry);
            }
            if let Some(other) = settings.other_traffic.get(&link.name) {
                let both_ways = self.calendar.path_demand(Uuid::nil(), &link.hops()[..1], None, Traffic::Reservation);
                let booking = other.booking(self.calendar.margins.bookable(settings.capacity(link)), FOR_EVER);
                self.calendar.put(forecast_key(index), Entry::firm(vec![both_ways], booking));
            }
        }
        self.calendar.set_circuits(settings.carried().map(|(_, link, tiers)| (link, tiers)));
        self.follow_circuits(self.circuits_at);
        old
    }

    /// What a carrier can still give in time changes with the clock, so each transaction begins with this.
    pub(crate) fn follow_circuits(&mut self, now: Time) {
        let unknown = Circuit::default();
        for (id, link, tiers) in self.settings.carried() {
            let circuit = self.settings.circuits.get(&id).unwrap_or(&unknown);
            self.calendar.limit_circuit(&link.name, circuit.state(), |most| circuit.promisable(most, tiers), now);
        }
        self.circuits_at = now;
    }

    /// What carriers with a calendar must confirm, for the bookings that have been made since the `mark`.
    pub(crate) fn unbooked(&mut self, mark: usize, now: Time) -> BTreeMap<CircuitId, Profile> {
        let booked_ahead = self.settings.carried().filter(|(.., tiers)| tiers.has_calendar);
        let demands = booked_ahead.map(|(id, link, _)| (id, self.calendar.new_circuit_demand(&link.name, mark, now)));
        let is_booked =
            |id: &CircuitId, demand: &Profile| self.settings.circuits.get(id).is_some_and(|it| it.has_booked(demand));
        demands.filter(|(id, demand)| !demand.is_empty() && !is_booked(id, demand)).collect()
    }

    pub(crate) fn figure(&self, endpoint: Uuid, figure: Figure) -> Capacity {
        self.capacities.get(endpoint).figure(figure, self.settings.limits(endpoint))
    }

    /// The best few between a task's sites.
    pub(crate) fn routes(&mut self, header: &Header) -> Arc<[Route]> {
        self.route_table.routes(&header.source.site, &header.destination.site)
    }

    /// Books all these pairs, or says which is the first to find no room.
    pub(crate) fn reserve(&mut self, pairs: &[PairRequest], now: Time) -> Result<Vec<Placement>, usize> {
        planner::reserve(&mut self.calendar, &mut self.route_table, pairs, &mut self.rng, now)
    }

    /// Why the last of these pairs finds no room beside the others.
    pub(crate) fn shortfall(&mut self, pairs: &[PairRequest], now: Time) -> Shortfall {
        planner::shortfall(&mut self.calendar, &mut self.route_table, pairs, &mut self.rng, now)
    }

    /// What there is to hand out at this moment.
    pub(crate) fn capacity(&self, now: Time) -> FreeCapacity {
        let mut free = self.calendar.capacity(|_| true);
        self.calendar.keep_to_circuits(&mut free);
        let drains = (0..self.settings.topology.links.len()).filter_map(|index| self.calendar.get(drain_key(index)));
        for drain in drains.filter(|drain| drain.booking.at(now).is_some()) {
            drain.paths.iter().for_each(|path| free.take(path, Rate::ZERO, Rate::MAX));
        }
        free
    }

    /// From when until when a link is drained.
    pub(crate) fn drain(&self, link: &Name) -> Option<(Time, Time)> {
        let drain = self.settings.conditions.get(link)?.drain?;
        Some((drain.start.unwrap_or(Time::UNIX_EPOCH), drain.end.unwrap_or(Time::MAX_UTC)))
    }

    /// The most that is booked each way in a span, outside the link's drain.
    pub(crate) fn booked(&mut self, link: &Link, (from, to): (Time, Time), layer: Layer) -> [Rate; 2] {
        // A drain is in the calendar as a rate above any real one.
        let (closes, opens) = self.drain(&link.name).unwrap_or((to, to));
        link.hops().map(|hop| {
            let slot = self.calendar.slot(Resource::Link(hop));
            let spans = [(from, closes.min(to)), (opens.max(from), to)].into_iter().filter(|(from, to)| from < to);
            spans.map(|(from, to)| self.calendar.peak(slot, from, to, layer)).max().unwrap_or_default()
        })
    }

    /// Without their load, which the tasks know.
    pub(crate) fn links(&mut self, now: Time) -> Vec<LinkStatus> {
        let links = self.settings.topology.links.clone();
        let status = |link: Link| {
            let mut condition = self.settings.conditions.get(&link.name).cloned().unwrap_or_default();
            condition.drain.take_if(|drain| drain.end.is_some_and(|end| end <= now));
            let mut peak = |until| self.booked(&link, (now, until), Layer::All).into_iter().max().unwrap_or_default();
            LinkStatus {
                booked_bps: peak(now + TimeDelta::milliseconds(1)),
                peak_booked_bps: peak(Time::MAX_UTC),
                forecast_bps: self.settings.other_traffic.get(&link.name).map(|other| other.at(now)),
                name: link.name,
                capacity_bps: link.capacity_bps,
                condition,
                load: Default::default(),
            }
        };
        links.into_iter().map(status).collect()
    }
}
