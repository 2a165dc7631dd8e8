//! A task's allocations: one for each path and pair of agents, with its steering, its health and its controllers'
//! leases.
//!
//! An allocation stays for as long as anything may be held under it, so that no rate is handed out twice. The
//! sequence number only rises, so that controllers and agents can refuse what is older than what they have.

mod path;
mod provision;
mod split;

use std::{collections::BTreeMap, ops::Deref};

use chrono::TimeDelta;
use rand::Rng;
use spanlease_api_types::{event::EventKind, state::State};
use spanlease_model::{
    Name, Rate, Time,
    controller::{self, Enforcer, Prefixes, Steering, Version},
    path_health::PathHealth,
    problem::{Code, Failure},
    rates::reverse_of,
};
use spanlease_planner::{Booking, Claim, FreeCapacity, Route, new_id};
use spanlease_protocol::{grant::Grant, message::Report};
use uuid::Uuid;

pub use self::provision::Answer;
pub(crate) use self::{path::Allocation, split::Split};
use crate::{
    agents::{Pairing, Ports, data_addresses},
    context::PlanContext,
    header::Header,
    lifecycle::Lifecycle,
    settings::Settings,
};

/// How many paths that have failed a leg remembers, so as not to go back to them.
const MAX_TROUBLED: usize = 4;

/// The allocations that a controller may be holding, each with its version if no call is under way.
pub type Holdings = BTreeMap<Uuid, Option<Version>>;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Allocations {
    list: Vec<Allocation>,
    /// They have the same rate each way, as a reservation's do. Otherwise only acknowledgements go back.
    symmetric: bool,
    /// The revision of the settings that the routes follow.
    settings_revision: i64,
    /// The last sequence number used, for a grant or a controller.
    sequence: u64,
}

/// What the planner has given a task for this moment, by allocation.
pub(crate) struct Targets {
    pub(crate) claim: Claim,
    pub(crate) rates: Vec<Rate>,
    /// The most that all transfers at the busiest of its gateways can have, in multiples of its own part.
    pub(crate) sharers: u32,
}

/// What a reservation adds to its calls to controllers. A transfer has the default.
#[derive(Default)]
pub(crate) struct LeaseTerms {
    /// Without one, leases are short and are renewed.
    pub(crate) until: Option<Time>,
    /// For each allocation, its rank among those that carry the reservation's prefixes.
    pub(crate) preferences: Vec<Option<u8>>,
}

/// What all tasks share while one step of the reconciler moves them toward their targets.
pub(crate) struct Round<'a> {
    pub(crate) settings: &'a Settings,
    /// What no task holds of each link.
    pub(crate) unheld: FreeCapacity,
    /// How many tasks share each link's control rate.
    pub(crate) control_users: BTreeMap<Name, u64>,
    /// The calls that are owed, each with its controller.
    pub(crate) calls: Vec<(Name, controller::Allocation)>,
    pub(crate) epoch: u64,
    pub(crate) now: Time,
}

impl Deref for Allocations {
    type Target = [Allocation];

    fn deref(&self) -> &[Allocation] {
        &self.list
    }
}

fn reverse_rate(symmetric: bool, forward: Rate) -> Rate {
    if symmetric { forward } else { reverse_of(forward) }
}

impl Allocations {
    pub(crate) fn new(list: Vec<Allocation>, symmetric: bool, settings_revision: i64, sequence: u64) -> Self {
        Self { list, symmetric, settings_revision, sequence }
    }

    pub(crate) fn is_symmetric(&self) -> bool {
        self.symmetric
    }

    pub(crate) fn reverse_rate(&self, forward: Rate) -> Rate {
        reverse_rate(self.symmetric, forward)
    }

    pub(crate) fn settings_revision(&self) -> i64 {
        self.settings_revision
    }

    pub(crate) fn sequence(&self) -> u64 {
        self.sequence
    }

    /// How long their controllers may need to put a rate in force.
    pub(crate) fn lead(&self, settings: &Settings) -> TimeDelta {
        settings.lead(self.iter().map(|allocation| &allocation.route))
    }

    pub(crate) fn links(&self) -> impl Iterator<Item = &Name> {
        self.iter().flat_map(|allocation| &allocation.route.hops).map(|hop| &hop.link)
    }

    pub(crate) fn hold_anything(&self) -> bool {
        self.iter().any(|allocation| !allocation.held().is_zero())
    }

    /// Whether nothing about them is under way or in trouble.
    pub(crate) fn are_steady(&self) -> bool {
        self.iter().all(Allocation::is_steady)
    }

    /// Whether a source may still be sending at a rate that has been lowered.
    pub(crate) fn await_obedience(&self) -> bool {
        self.iter().any(|allocation| allocation.lingering.is_some())
    }

    pub(crate) fn holdings(&self, controller: &Name) -> impl Iterator<Item = (Uuid, Option<Version>)> {
        self.iter().filter_map(|allocation| Some((allocation.id, allocation.holding(controller)?)))
    }

    fn find(&mut self, id: Uuid) -> Option<&mut Allocation> {
        self.list.iter_mut().find(|allocation| allocation.id == id)
    }

    /// For those whose routes have just been chosen.
    pub(crate) fn set_settings_revision(&mut self, revision: i64) {
        self.settings_revision = revision;
    }

    pub(crate) fn next_version(&mut self, epoch: u64) -> Version {
        self.sequence += 1;
        Version { epoch, sequence: self.sequence }
    }

    /// Retires those whose routes have gone. Returns the links of any that the `booking` uses.
    pub(crate) fn refresh_routes(&mut self, listed: &[Route], booking: &Booking, context: &PlanContext) -> Vec<Name> {
        let mut lost = Vec::new();
        for allocation in &mut self.list {
            let (same, booked) = (|route: &_| allocation.route.is_same_as(route), booking.uses(allocation.id));
            let current = listed.iter().find(|route| same(route)).cloned().or_else(|| {
                let unlisted = context.route_table.refresh(&allocation.route).filter(|_| booked);
                unlisted.filter(|route| same(route) && route.enforced_by == Enforcer::Controller)
            });
            allocation.retired = current.is_none();
            match current {
                Some(route) => allocation.route = route,
                None if booked => lost.extend(allocation.route.links()),
                None => {}
            }
        }
        self.list.retain(|it| !it.retired || !it.held().is_zero() || it.delivered != (0, 0));
        self.settings_revision = context.settings.revision;
        lost
    }

    /// Gives every pair one on each of these routes, best first.
    pub(crate) fn cover_routes(&mut self, routes: &[Route], pairing: &Pairing, rng: &mut impl Rng, now: Time) {
        for route in routes {
            if !self.iter().any(|it| it.pair == 0 && it.route.is_same_as(route)) {
                self.list.push(Allocation::new(new_id(now, rng), route.clone(), 0));
            }
        }
        self.match_pairs(pairing, rng, now);
        self.list.sort_by_key(|it| (it.pair, it.retired, it.route.is_shared(), it.route.rtt_us));
    }

    /// Only a transfer may count on a forecast.
    pub(crate) fn follow_forecasts(&mut self, settings: &Settings) {
        self.list.iter_mut().for_each(|allocation| allocation.follow_forecasts(settings));
    }

    pub(crate) fn follow_circuits(&mut self, settings: &Settings, now: Time) {
        self.list.iter_mut().for_each(|allocation| allocation.follow_circuits(settings, now));
    }

    /// Gives every pair one on each of the first pair's routes, and retires those of pairs that have gone.
    pub(crate) fn match_pairs(&mut self, pairing: &Pairing, rng: &mut impl Rng, now: Time) {
        self.retire_other_pairs();
        for index in 0..self.len() {
            let in_use = self[index].pair == 0 && !self[index].retired;
            for pair in (1..=pairing.other_pairs()).filter(|_| in_use) {
                let route = self[index].route.clone();
                match self.list.iter_mut().find(|it| it.pair == pair && it.route.is_same_as(&route)) {
                    Some(allocation) => (allocation.route, allocation.retired) = (route, false),
                    None => self.list.push(self[index].for_pair(new_id(now, rng), pair)),
                }
            }
        }
    }

    /// A transfer that goes along trees has one for each, to book it by. They hold nothing, since its hops do.
    pub(crate) fn stand_for_trees(&mut self, trees: impl Iterator<Item = (Uuid, Route)>) {
        self.list = trees.map(|(id, route)| Allocation::new(id, route, 0)).collect();
    }

    /// The paths that a leg is booked on come first, in this order.
    pub(crate) fn put_first(&mut self, paths: impl Iterator<Item = (Uuid, Route)>) {
        for (rank, (id, route)) in paths.enumerate() {
            let known = self.iter().position(|it| it.id == id).map(|index| self.list.remove(index));
            self.list.insert(rank, known.unwrap_or_else(|| Allocation::new(id, route, 0)));
        }
    }

    /// Keeps the booked ones, a few that have failed and, if it is `wanted`, one healthy standby. Returns whether a
    /// standby should be added.
    pub(crate) fn prune(&mut self, booking: &Booking, mut wanted: bool, lead: TimeDelta, now: Time) -> bool {
        let mut troubled = 0;
        self.list.retain_mut(|it| {
            if booking.uses(it.id) {
                return true;
            }
            let healthy = it.promise_limit(lead, now) == Rate::MAX;
            troubled += usize::from(!healthy && !it.retired);
            let kept = if healthy { std::mem::take(&mut wanted) } else { !it.retired && troubled <= MAX_TROUBLED };
            it.needs_probe = kept && it.steering.is_some();
            kept || !it.held().is_zero()
        });
        wanted && troubled < MAX_TROUBLED
    }

    pub(crate) fn add_standby(&mut self, route: Route, rng: &mut impl Rng, now: Time) {
        self.list.push(Allocation::new(new_id(now, rng), route, 0));
    }

    /// Gives addresses and ports to those that have none, or whose port turned out to be taken.
    pub(crate) fn steer(
        &mut self,
        header: &Header,
        pairing: &Pairing,
        dscp: u8,
        ports: &mut Ports,
    ) -> Result<(), Failure> {
        let (busy, mut outcome) = (pairing.busy_ports(), Ok(()));
        for allocation in self.list.iter_mut().filter(|allocation| !allocation.retired) {
            let Some(members) = pairing.pairs().get(usize::from(allocation.pair)) else { continue };
            let Some(addresses) = data_addresses(members, allocation.route.addresses) else {
                let cause = "the two agents have no address family in common; give one --advertise";
                outcome = Err(Failure::new(Code::Unreachable, cause));
                continue;
            };
            let is_busy = |it: &Steering| {
                members[0].should_leave(it.source_port, busy) || members[1].should_leave(it.destination_port, busy)
            };
            if allocation.steering.is_some_and(|it| !is_busy(&it) && pairing.can_use(allocation.pair, &it)) {
                continue;
            }
            let is_steered = allocation.route.is_steered();
            match ports.assign(members, addresses, busy, (dscp, is_steered)) {
                Ok(steering) => allocation.steering = Some(steering),
                Err(side) => {
                    let end = &header.ends()[side].name;
                    let rule = match is_steered {
                        true => "each path with a controller takes one of its agent's --ports",
                        false => "paths with no controller need one of its agent's --ports to share",
                    };
                    let cause = format!("endpoint {end} has no free port: {rule}");
                    outcome = Err(Failure::new(Code::LimitReached, cause));
                }
            }
        }
        outcome
    }

    /// For pairs whose agents have `moved`. The old steering stays wherever no new one can be found, since
    /// controllers are told in terms of it.
    pub(crate) fn steer_anew(&mut self, moved: &[u8], header: &Header, pairing: &Pairing, dscp: u8, ports: &mut Ports) {
        let old: Vec<_> = self.iter().map(|allocation| allocation.steering).collect();
        self.clear_steering(moved);
        let _ = self.steer(header, pairing, dscp, ports);
        self.list.iter_mut().zip(old).for_each(|(allocation, old)| allocation.steering = allocation.steering.or(old));
    }

    /// Retires those of the other pairs. If the first pair has `moved`, it needs new addresses.
    pub(crate) fn keep_first_pair(&mut self, moved: bool) {
        self.retire_other_pairs();
        self.clear_steering(if moved { &[0] } else { &[] });
    }

    fn retire_other_pairs(&mut self) {
        self.list.iter_mut().filter(|it| it.pair > 0).for_each(|it| it.retired = true);
    }

    fn clear_steering(&mut self, pairs: &[u8]) {
        self.list.iter_mut().filter(|it| pairs.contains(&it.pair)).for_each(|it| it.steering = None);
    }

    /// Takes in the source's view of the paths.
    pub(crate) fn on_health(&mut self, source: &Report, lifecycle: &mut Lifecycle, now: Time) {
        for path in &source.paths {
            if let Some(allocation) = self.find(path.allocation) {
                allocation.on_health(&path.health, lifecycle, now);
            }
        }
    }

    /// Takes in what has arrived over each path.
    pub(crate) fn on_delivery(&mut self, destination: &Report) {
        for path in &destination.paths {
            if let Some(allocation) = self.find(path.allocation) {
                (allocation.delivered.1, allocation.dialled_back) = (path.delivered_bytes, path.health.dialled);
            }
        }
    }

    /// A leg's path shows its busier direction's rate, and the bytes of both.
    pub(crate) fn on_both_directions(&mut self, source: &Report, destination: &Report) {
        for back in &destination.paths {
            let forth = source.paths.iter().find(|path| path.allocation == back.allocation);
            if let Some((path, forth)) = self.find(back.allocation).zip(forth) {
                path.health.rate_bps = forth.health.rate_bps.max(back.health.rate_bps);
                path.delivered.1 = forth.delivered_bytes.saturating_add(back.delivered_bytes);
            }
        }
    }

    pub(crate) fn forget_health(&mut self) {
        self.list.iter_mut().for_each(|it| (it.health, it.down_since) = (PathHealth::default(), None));
    }

    pub(crate) fn on_new_attempt(&mut self) {
        self.list.iter_mut().for_each(|it| it.delivered = (it.delivered.0.saturating_add(it.delivered.1), 0));
        self.forget_health();
    }

    /// The agents have the latest grant, so lowered rates are in force.
    pub(crate) fn on_obeyed(&mut self) {
        self.list.iter_mut().for_each(|allocation| allocation.lingering = None);
    }

    /// Moves each one a step toward its target. `issued` is the grant that the agents may have.
    pub(crate) fn converge(
        &mut self,
        Targets { claim, rates, .. }: &Targets,
        terms: &LeaseTerms,
        issued: Option<&Grant>,
        lifecycle: &mut Lifecycle,
        round: &mut Round,
    ) {
        let (lead, now) = (self.lead(round.settings), round.now);
        // A destination that has finished has nothing more coming, so there is no need to wait for the source.
        let may_send = !matches!(lifecycle.state(), State::Succeeded | State::Partial);
        let mut version = Version { epoch: round.epoch, sequence: self.sequence };
        for (index, (allocation, demand)) in self.list.iter_mut().zip(&claim.paths).enumerate() {
            let needed = claim.due[index].max(claim.next[index]);
            let wanted = allocation.next_rate(demand, (rates[index], needed), &mut round.unheld, lead);
            if allocation.grant(wanted, issued, may_send, now) && !lifecycle.is_final() {
                let message = format!("{} is now granted {}", allocation.route.label(), allocation.granted);
                lifecycle.note(EventKind::RateChanged, message, now);
            }
            let preference = terms.preferences.get(index).copied().flatten();
            allocation.ask_controllers(wanted, (preference, terms.until), round.settings, &mut version, now);
        }
        self.sequence = version.sequence;
    }

    /// Adds the calls that are due to the round's. `prefixes` are those of a reservation's path of some preference.
    pub(crate) fn take_calls(&mut self, header: &Header, prefixes: impl Fn(u8) -> Option<Prefixes>, round: &mut Round) {
        for allocation in &mut self.list {
            for (controller, lease) in allocation.take_calls(round.now) {
                let call = controller::Allocation {
                    id: allocation.id,
                    version: lease.version,
                    tenant_number: header.tenant.number,
                    hops: allocation.route.hops.clone(),
                    steering: lease.classifier.steering,
                    prefixes: lease.classifier.preference.and_then(&prefixes),
                    forward_bps: lease.rate,
                    reverse_bps: reverse_rate(self.symmetric, lease.rate),
                    until: lease.until,
                };
                round.calls.push((controller, call));
            }
        }
    }

    /// Returns the event to raise if the answer brings a new error.
    pub(crate) fn on_answer(
        &mut self,
        (controller, id, version, answer): &(Name, Uuid, Version, Answer),
        pairing: &Pairing,
        lead: TimeDelta,
        now: Time,
    ) -> Option<(EventKind, String)> {
        let allocation = self.find(*id)?;
        let pair = allocation.pair;
        allocation.on_answer(controller, (*version, answer.clone()), |it| pairing.can_use(pair, it), lead, now)
    }

    /// Those that differ from what a controller has `listed`. What has changed since `before` it was asked is not judged.
    pub(crate) fn drifted(
        &self,
        controller: &Name,
        (listed, before): (&BTreeMap<Uuid, controller::Allocation>, &Holdings),
        now: Time,
    ) -> Vec<Uuid> {
        let differs = |it: &&Allocation| {
            let (holding, found) =
                (it.holding(controller), listed.get(&it.id).map(|it| (it.forward_bps, it.reverse_bps)));
            (it.route.controllers.contains(controller)
                && before.get(&it.id) == holding.as_ref()
                && holding != Some(None))
                && it.confirmed_rate(controller, now).map(|rate| (rate, self.reverse_rate(rate))) != found
        };
        self.iter().filter(differs).map(|it| it.id).collect()
    }

    /// Asks the controller again for each that has drifted.
    pub(crate) fn audit(
        &mut self,
        controller: &Name,
        lists @ (listed, _): (&BTreeMap<Uuid, controller::Allocation>, &Holdings),
        lifecycle: &mut Lifecycle,
        now: Time,
    ) {
        let drifted = self.drifted(controller, lists, now);
        for allocation in self.list.iter_mut().filter(|it| drifted.contains(&it.id)) {
            let found = listed.get(&allocation.id);
            let drift = allocation.on_drift(controller, found, now);
            self.sequence = self.sequence.max(found.map_or(0, |it| it.version.sequence.min(u64::MAX / 2)));
            let message = format!("{}: controller {controller} {drift}, and is asked again", allocation.route.label());
            lifecycle.note(EventKind::ControllerFailed, message, now);
        }
    }
}
