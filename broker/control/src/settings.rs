//! All that operators have set: the topology, links' conditions, controllers, limits and tariffs. Carriers'
//! circuits are kept with them.
//!
//! This is a copy of what the database holds at one revision.

use std::collections::{BTreeMap, BTreeSet};

use chrono::TimeDelta;
use spanlease_api_types::{
    network::{Condition, Drain},
    tariff::Tariff,
    tenant::Terms,
};
use spanlease_model::{
    Name, Rate, Time,
    capacity::Figure,
    topology::{Link, Topology},
};
use spanlease_planner::{Route, Tiers};
use uuid::Uuid;

use crate::{
    circuit::{Circuit, CircuitId},
    header::End,
    other_traffic::OtherTraffic,
};

/// What an operator has declared, which overrides what is measured.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct EndpointLimits {
    pub rate: Option<Rate>,
    pub files_per_s: Option<u32>,
}

impl EndpointLimits {
    pub(crate) fn of(self, figure: Figure) -> Option<u64> {
        match figure {
            Figure::Packets | Figure::Reading | Figure::Writing => self.rate.map(|rate| rate.0),
            Figure::ReadingFiles | Figure::WritingFiles => self.files_per_s.map(u64::from),
            Figure::Hashing | Figure::Listing => None,
        }
    }
}

/// How quickly a controller makes changes, and whether they expire.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ControllerTiming {
    /// How long it needs for one change.
    pub lead: TimeDelta,
    /// The least time between two changes to one allocation.
    pub interval: TimeDelta,
    /// It holds an allocation until it is told to release it, whatever its time.
    pub never_expires: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub revision: i64,
    pub topology: Topology,
    pub conditions: BTreeMap<Name, Condition>,
    pub timings: BTreeMap<Name, ControllerTiming>,
    /// The controllers that sell circuits.
    pub carriers: BTreeMap<Name, Tiers>,
    pub circuits: BTreeMap<CircuitId, Circuit>,
    pub endpoints: BTreeMap<Uuid, EndpointLimits>,
    pub tenants: BTreeMap<Uuid, Terms>,
    pub tariffs: BTreeMap<Name, Tariff>,
    /// By tenant, the endpoints through which any of its transfers may pass.
    pub relays: BTreeMap<Uuid, Vec<End>>,
    /// For the shared links that have enough history.
    pub other_traffic: BTreeMap<Name, OtherTraffic>,
}

impl Settings {
    pub(crate) fn timing(&self, controller: &Name) -> ControllerTiming {
        self.timings.get(controller).copied().unwrap_or_default()
    }

    /// How long it may take to put a rate in force on any of these routes. Another task's may have to go down first,
    /// and that may have to wait for the change before it.
    pub(crate) fn lead<'a>(&self, routes: impl IntoIterator<Item = &'a Route>) -> TimeDelta {
        let timings = routes.into_iter().flat_map(|route| &route.controllers).map(|name| self.timing(name));
        timings.map(|timing| timing.lead * 2 + timing.lead.max(timing.interval)).max().unwrap_or_default()
    }

    /// The links that are carriers' circuits.
    pub(crate) fn carried(&self) -> impl Iterator<Item = (CircuitId, &Link, &Tiers)> {
        self.topology.links.iter().filter(|_| !self.carriers.is_empty()).filter_map(|link| {
            let (controller, tiers) = self.carriers.get_key_value(link.controller.as_ref()?)?;
            Some(((controller.clone(), link.name.clone()), link, tiers))
        })
    }

    /// Those that are stored, and a new one for each link that has none yet.
    pub(crate) fn all_circuits(&self) -> BTreeMap<CircuitId, Circuit> {
        self.carried().map(|(id, ..)| (id, Circuit::default())).chain(self.circuits.clone()).collect()
    }

    fn carrier_of(&self, link: &Name) -> Option<(&Name, &Tiers)> {
        let link = (!self.carriers.is_empty()).then(|| self.topology.link(link))??;
        self.carriers.get_key_value(link.controller.as_ref()?)
    }

    pub(crate) fn tiers(&self, link: &Name) -> Option<&Tiers> {
        self.carrier_of(link).map(|(_, tiers)| tiers)
    }

    fn circuit(&self, link: &Name) -> Option<(&Circuit, &Tiers)> {
        let (controller, tiers) = self.carrier_of(link)?;
        Some((self.circuits.get(&(controller.clone(), link.clone()))?, tiers))
    }

    /// How long the carriers of these links need to raise them.
    pub(crate) fn notice<'a>(&self, links: impl IntoIterator<Item = &'a Name>) -> TimeDelta {
        links.into_iter().filter_map(|link| self.tiers(link)).map(Tiers::notice).max().unwrap_or_default()
    }

    /// The same for those of them that carry nothing at all until then.
    pub(crate) fn time_to_light<'a>(&self, links: impl IntoIterator<Item = &'a Name>) -> TimeDelta {
        self.notice(links.into_iter().filter(|link| self.is_switched(link)))
    }

    /// It is a circuit that exists only while it is booked.
    pub(crate) fn is_switched(&self, link: &Name) -> bool {
        self.tiers(link).is_some_and(|tiers| tiers.resting().is_zero())
    }

    /// It is a circuit that has not been ordered for now, so its silence is no failure.
    pub(crate) fn is_dark(&self, link: &Name, now: Time) -> bool {
        self.circuit(link).is_some_and(|(circuit, tiers)| tiers.due(circuit.state().0, now).is_zero())
    }

    /// The links as packets see them. A carrier steers nothing, and may have only its lowest tier to spare 1% of.
    pub(crate) fn links_to_route(&self) -> Vec<Link> {
        let as_routed = |link: &Link| match link.controller.as_ref().and_then(|name| self.carriers.get(name)) {
            Some(tiers) => {
                let base_rate_bps = link.base_rate_bps.or(Some(Rate(tiers.lowest().0 / 50)));
                Link { controller: None, base_rate_bps, ..link.clone() }
            }
            None => link.clone(),
        };
        self.topology.links.iter().map(as_routed).collect()
    }

    /// Whether a deadline can be promised over it: it has no shared link without a forecast.
    pub(crate) fn is_bookable(&self, route: &Route) -> bool {
        let is_known = |link: &Name| {
            self.other_traffic.contains_key(link) || self.topology.link(link).is_some_and(|it| !it.shared)
        };
        !route.is_shared() || route.hops.iter().all(|hop| is_known(&hop.link))
    }

    pub(crate) fn limits(&self, endpoint: Uuid) -> EndpointLimits {
        self.endpoints.get(&endpoint).copied().unwrap_or_default()
    }

    pub fn relays_of(&self, tenant: Uuid) -> &[End] {
        self.relays.get(&tenant).map_or(&[], Vec::as_slice)
    }

    pub fn terms(&self, tenant: Uuid) -> Terms {
        self.tenants.get(&tenant).cloned().unwrap_or_default()
    }

    pub(crate) fn tariff(&self, tenant: Uuid) -> Option<&Tariff> {
        let name = self.terms(tenant).tariff.or("default".parse().ok())?;
        self.tariffs.get(&name)
    }

    /// It has failed, or is drained until further notice.
    pub(crate) fn is_closed(&self, link: &Link) -> bool {
        self.conditions.get(&link.name).is_some_and(|it| it.down || it.drain == Some(Drain::default()))
    }

    pub(crate) fn capacity(&self, link: &Link) -> Rate {
        let reported = self.conditions.get(&link.name).and_then(|it| it.reported_capacity_bps);
        if self.is_closed(link) { Rate::ZERO } else { link.capacity_bps.min(reported.unwrap_or(Rate::MAX)) }
    }

    pub(crate) fn drained(&self, now: Time) -> impl Iterator<Item = &Name> {
        let holds = move |drain: Drain| drain.start <= Some(now) && drain.end.is_none_or(|end| now < end);
        self.conditions.iter().filter(move |(_, condition)| condition.drain.is_some_and(holds)).map(|(link, _)| link)
    }

    /// Why a link carries less than the topology says, at some time from `now` on.
    pub(crate) fn trouble(&self, link: &Name, now: Time) -> Option<String> {
        let reported = self.conditions.get(link).and_then(|condition| match condition {
            Condition { down: true, .. } => Some("down".into()),
            Condition { drain: Some(drain), .. } if drain.end.is_none_or(|end| now < end) => Some("drained".into()),
            condition => condition.reported_capacity_bps.map(|rate| format!("down to {rate}")),
        });
        reported.or_else(|| self.circuit(link).and_then(|(circuit, tiers)| circuit.trouble(tiers, now)))
    }

    /// The endpoints for which something else was declared in `old`.
    pub(crate) fn redeclared_since(&self, old: &Self) -> Vec<Uuid> {
        self.endpoints.iter().filter(|(id, limits)| old.limits(**id) != **limits).map(|(id, _)| *id).collect()
    }

    /// The links on which a route that was made under `old` may no longer be what it was.
    pub(crate) fn altered_since(&self, old: &Self) -> BTreeSet<Name> {
        let shape = |link: &Link| Link { capacity_bps: Rate::ZERO, base_rate_bps: None, ..link.clone() };
        let new: BTreeMap<&Name, &Link> = self.topology.links.iter().map(|link| (&link.name, link)).collect();
        let altered =
            old.topology.links.iter().filter(|link| new.get(&link.name).is_none_or(|new| shape(new) != shape(link)));
        let [before, after] = [old, self].map(|it| BTreeSet::from_iter(it.other_traffic.keys()));
        altered.map(|link| &link.name).chain(before.symmetric_difference(&after).copied()).cloned().collect()
    }
}
