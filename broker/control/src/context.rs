//! What a task is planned against: the operator's settings, and the calendar and routes that follow from them.

use std::collections::{BTreeMap, BTreeSet};

use chrono::TimeDelta;
use rand::rngs::StdRng;
use spanlease_api_types::{
    network::{Condition, Drain, LinkStatus},
    tariff::Tariff,
    tenant::Terms,
};
use spanlease_model::{
    Name, Rate, Time,
    topology::{Link, Topology},
};
use spanlease_planner::{Calendar, FreeCapacity, Layer, Margins, Resource, Route, RouteTable};
use uuid::Uuid;

/// What an endpoint is taken to manage when nobody has declared it.
pub(crate) const ASSUMED_RATE: Rate = Rate::mbit(10_000);
pub(crate) const ASSUMED_FILES_PER_S: u32 = 2000;
/// Stands for the end of a drain that has none.
const FOR_EVER: TimeDelta = TimeDelta::days(36_600);

#[derive(Clone, Copy, Debug, Default)]
pub struct EndpointLimits {
    pub rate: Option<Rate>,
    pub files_per_s: Option<u32>,
}

/// How a controller works.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ControllerTiming {
    pub lead: TimeDelta,
    /// The least time between two changes to one allocation.
    pub interval: TimeDelta,
    /// It holds an allocation until it is told to release it, whatever its time.
    pub keeps: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub revision: i64,
    pub topology: Topology,
    pub conditions: BTreeMap<Name, Condition>,
    pub timings: BTreeMap<Name, ControllerTiming>,
    pub endpoints: BTreeMap<Uuid, EndpointLimits>,
    pub tenants: BTreeMap<Uuid, Terms>,
    pub tariffs: BTreeMap<Name, Tariff>,
}

impl Settings {
    pub fn timing(&self, controller: &Name) -> ControllerTiming {
        self.timings.get(controller).copied().unwrap_or_default()
    }

    /// How long it may take to put a rate in force on any of these routes. Another task's may have to go down first,
    /// and that may have to wait for the change before it.
    pub fn lead<'a>(&self, routes: impl IntoIterator<Item = &'a Route>) -> TimeDelta {
        let timings = routes.into_iter().flat_map(|route| &route.controllers).map(|name| self.timing(name));
        timings.map(|timing| timing.lead * 2 + timing.lead.max(timing.interval)).max().unwrap_or_default()
    }

    pub fn limits(&self, endpoint: Uuid) -> EndpointLimits {
        self.endpoints.get(&endpoint).copied().unwrap_or_default()
    }

    pub fn terms(&self, tenant: Uuid) -> Terms {
        self.tenants.get(&tenant).cloned().unwrap_or_default()
    }

    pub fn tariff(&self, tenant: Uuid) -> Option<&Tariff> {
        let name = self.terms(tenant).tariff.or("default".parse().ok())?;
        self.tariffs.get(&name)
    }

    /// It has failed, or is drained until further notice.
    fn is_closed(&self, link: &Link) -> bool {
        self.conditions.get(&link.name).is_some_and(|it| it.down || it.drain == Some(Drain::default()))
    }

    fn capacity(&self, link: &Link) -> Rate {
        let reported = self.conditions.get(&link.name).and_then(|it| it.reported_capacity_bps);
        if self.is_closed(link) { Rate::ZERO } else { link.capacity_bps.min(reported.unwrap_or(Rate::MAX)) }
    }

    pub fn drained(&self, now: Time) -> impl Iterator<Item = &Name> {
        let holds = move |drain: Drain| drain.start <= Some(now) && drain.end.is_none_or(|end| now < end);
        self.conditions.iter().filter(move |(_, condition)| condition.drain.is_some_and(holds)).map(|(link, _)| link)
    }

    /// Why a link carries less than the topology says, at some time from `now` on.
    pub fn trouble(&self, link: &Name, now: Time) -> Option<String> {
        match self.conditions.get(link)? {
            Condition { down: true, .. } => Some("down".into()),
            Condition { drain: Some(drain), .. } if drain.end.is_none_or(|end| now < end) => Some("drained".into()),
            condition => condition.reported_capacity_bps.map(|rate| format!("down to {rate}")),
        }
    }

    /// The links on which a route that was made under `old` may no longer be what it was.
    pub fn altered_since(&self, old: &Self) -> BTreeSet<Name> {
        let shape = |link: &Link| Link { capacity_bps: Rate::ZERO, base_rate_bps: None, ..link.clone() };
        let new: BTreeMap<&Name, &Link> = self.topology.links.iter().map(|link| (&link.name, link)).collect();
        let altered =
            old.topology.links.iter().filter(|link| new.get(&link.name).is_none_or(|new| shape(new) != shape(link)));
        altered.map(|link| link.name.clone()).collect()
    }
}

pub struct PlanContext {
    pub settings: Settings,
    pub calendar: Calendar,
    pub route_table: RouteTable,
    /// For ids and ports. The caller seeds it.
    pub(crate) rng: StdRng,
}

/// The calendar's key for the drain of the topology's `index`th link. No task's id is this small.
fn drain_key(index: usize) -> Uuid {
    Uuid::from_u128(index as u128 + 1)
}

impl PlanContext {
    pub fn new(margins: Margins, rng: StdRng) -> Self {
        Self {
            settings: Settings::default(),
            calendar: Calendar::new(margins, crate::SOLVER_LIMIT),
            route_table: RouteTable::default(),
            rng,
        }
    }

    /// Returns the settings that were in force. The bookings stay, whether or not they still fit.
    pub fn configure(&mut self, new: Settings) -> Settings {
        let old = std::mem::replace(&mut self.settings, new);
        let (settings, links) = (&self.settings, &self.settings.topology.links);
        if (&old.topology, &old.conditions) != (&settings.topology, &settings.conditions) {
            self.route_table = RouteTable::new(links, |link| settings.is_closed(link));
        }
        let endpoints = settings.endpoints.iter().flat_map(|(id, limits)| {
            [true, false].map(|sends| {
                limits
                    .rate
                    .map_or((Resource::Storage(*id, sends), ASSUMED_RATE), |rate| (Resource::Gateway(*id, sends), rate))
            })
        });
        let quotas = settings.tenants.iter().filter_map(|(id, terms)| Some((Resource::Quota(*id), terms.quota_bps?)));
        self.calendar.set_capacities(links.iter().map(|link| (link, settings.capacity(link))), endpoints.chain(quotas));

        (0..old.topology.links.len()).for_each(|index| drop(self.calendar.remove(drain_key(index))));
        for (index, link) in links.iter().enumerate().filter(|(_, link)| !settings.is_closed(link)) {
            if let Some(drain) = settings.conditions.get(&link.name).and_then(|condition| condition.drain) {
                let start = drain.start.unwrap_or(Time::UNIX_EPOCH);
                let entry = self.calendar.drain_entry(link, start, drain.end.unwrap_or(start + FOR_EVER));
                self.calendar.put(drain_key(index), entry);
            }
        }
        old
    }

    /// What there is to hand out at this moment.
    pub fn capacity(&self, now: Time) -> FreeCapacity {
        let mut free = self.calendar.capacity(|_| true);
        let drains = (0..self.settings.topology.links.len()).filter_map(|index| self.calendar.get(drain_key(index)));
        for drain in drains.filter(|drain| drain.booking.at(now).is_some()) {
            drain.paths.iter().for_each(|way| free.take(way, Rate::ZERO, Rate::MAX));
        }
        free
    }

    /// From when until when a link is drained.
    pub fn drain(&self, link: &Name) -> Option<(Time, Time)> {
        let drain = self.settings.conditions.get(link)?.drain?;
        Some((drain.start.unwrap_or(Time::UNIX_EPOCH), drain.end.unwrap_or(Time::MAX_UTC)))
    }

    /// The most that is booked each way in a span, outside the link's drain.
    pub fn booked(&mut self, link: &Link, (from, to): (Time, Time), layer: Layer) -> [Rate; 2] {
        // A drain is in the calendar as a rate above any real one.
        let (closes, opens) = self.drain(&link.name).unwrap_or((to, to));
        link.hops().map(|hop| {
            let slot = self.calendar.slot(Resource::Link(hop));
            let spans = [(from, closes.min(to)), (opens.max(from), to)].into_iter().filter(|(from, to)| from < to);
            spans.map(|(from, to)| self.calendar.peak(slot, from, to, layer)).max().unwrap_or_default()
        })
    }

    /// Without their load, which the tasks know.
    pub fn links(&mut self, now: Time) -> Vec<LinkStatus> {
        let links = self.settings.topology.links.clone();
        let status = |link: Link| {
            let mut condition = self.settings.conditions.get(&link.name).cloned().unwrap_or_default();
            condition.drain.take_if(|drain| drain.end.is_some_and(|end| end <= now));
            let mut peak = |until| self.booked(&link, (now, until), Layer::All).into_iter().max().unwrap_or_default();
            LinkStatus {
                booked_bps: peak(now + TimeDelta::milliseconds(1)),
                peak_booked_bps: peak(Time::MAX_UTC),
                name: link.name,
                capacity_bps: link.capacity_bps,
                condition,
                load: Default::default(),
            }
        };
        links.into_iter().map(status).collect()
    }
}
