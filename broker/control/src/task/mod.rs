//! What a transfer, a checkup and a leg of a reservation have in common: work between two endpoints.
//!
//! A [`Task`] is a private part of each. It holds the shared components, which keep their own fields private, and has
//! the transitions that touch several of them at once. A task is stored whole after each change, before any grant or
//! call that follows from the change is sent.

mod constraints;
mod explain;
mod grant;
mod guarantee;
mod kinds;
mod load;
mod meter;
mod stored;

use std::collections::BTreeMap;

use chrono::TimeDelta;
use rand::Rng;
use spanlease_api_types::{event::EventKind, state::State, transfer::TransferPath};
use spanlease_model::{
    Name, Rate, Time,
    controller::{self, Version},
    path_health::PathState,
    problem::Failure,
    rates::RateStep,
    topology::Hop,
};
use spanlease_planner::{Booking, Calendar, Claim, Entry, PathDemand, Route, Traffic};
use spanlease_protocol::grant::Grant;
use uuid::Uuid;

pub use self::meter::{Meter, Span};
pub(crate) use self::{
    constraints::{describe_figure, describe_slots},
    explain::{
        TIME_TO_RESUBMIT, blocked_ports, causes_of_risk, path_notice, three_figures, too_many_interruptions,
        without_names,
    },
    grant::{GrantTerms, SPARE_LASTS},
    kinds::{Booked, Observation, Reconcile, revoke},
    load::{Load, PartLoad, TreeLoad},
};
use self::{grant::Grants, guarantee::Guarantee};
use crate::{
    agents::{AgentSnapshot, AgentState, Member, Pairing, PortUse, Ports, Reports, StorageNeed, merge_reports},
    allocation::{Allocation, Allocations, Answer, Holdings, LeaseTerms, Round, Split, Targets},
    context::PlanContext,
    header::Header,
    lifecycle::Lifecycle,
    settings::Settings,
};

/// A guarantee is asked for this long, plus the controllers' lead time, before it starts.
pub(crate) const LOOK_AHEAD: TimeDelta = TimeDelta::milliseconds(300);

#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    pub(crate) header: Header,
    pub(crate) lifecycle: Lifecycle,
    pub(crate) pairing: Pairing,
    pub(crate) allocations: Allocations,
    pub(crate) guarantee: Guarantee,
    pub(crate) grants: Grants,
    pub(crate) meter: Meter,
    /// It is paused on request.
    paused: bool,
    finished_at: Option<Time>,
    error: Option<Failure>,
}

impl Task {
    pub(crate) fn new(header: Header, symmetric: bool, rng: &mut impl Rng) -> Self {
        Self {
            lifecycle: Lifecycle::new(State::Scanning),
            pairing: Pairing::new(rng, header.created_at),
            allocations: Allocations::new(Vec::new(), symmetric, 0, 0),
            guarantee: Guarantee::default(),
            grants: Grants::default(),
            meter: Meter::default(),
            paused: false,
            finished_at: None,
            error: None,
            header,
        }
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    pub fn meter(&self) -> &Meter {
        &self.meter
    }

    pub fn is_final(&self) -> bool {
        self.lifecycle.is_final()
    }

    /// It rises with each new grant and each new call to a controller.
    pub fn sequence(&self) -> u64 {
        self.allocations.sequence()
    }

    pub fn grant_id(&self, pair: u8) -> Uuid {
        self.pairing.grant_id(pair)
    }

    /// The latest grant, with the paths of all pairs. It stays after the task ends, until the agents have stopped.
    pub fn issued(&self) -> Option<&Grant> {
        self.grants.issued()
    }

    /// Each pair's part of the latest grant.
    pub fn grants(&self) -> Vec<Grant> {
        self.grants.by_pair(&self.pairing, &self.allocations)
    }

    /// Each rate that it is guaranteed, with the hops of its path. A task that has ended has none.
    pub fn booked(&self) -> impl Iterator<Item = (&[Hop], RateStep)> {
        let segments = self.booking().segments().iter().filter(|_| !self.is_final());
        segments.flat_map(|it| {
            let step = |path: &Allocation| RateStep { start: it.start, end: it.end, rate_bps: it.rate(path.id) };
            self.allocations
                .iter()
                .map(move |path| (&path.route.hops[..], step(path)))
                .filter(|(_, step)| !step.rate_bps.is_zero())
        })
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.paused
    }

    pub(crate) fn finished_at(&self) -> Option<Time> {
        self.finished_at
    }

    pub(crate) fn error(&self) -> Option<&Failure> {
        self.error.as_ref()
    }

    pub(crate) fn booking(&self) -> &Booking {
        self.guarantee.booking()
    }

    /// Whether the reconciler still has work here.
    pub(crate) fn is_live(&self) -> bool {
        !self.is_final() || self.issued().is_some() || self.allocations.hold_anything()
    }

    pub(crate) fn split(&self) -> Split<'_> {
        Split { allocations: &self.allocations, pairing: &self.pairing }
    }

    pub(crate) fn reports<'a>(&self, snapshot: &'a AgentSnapshot) -> Reports<'a> {
        merge_reports(snapshot, &self.pairing, |id| self.allocations.iter().find(|it| it.id == id).map(|it| it.pair))
    }

    pub(crate) fn path_views(&self, misses_an_agent: bool) -> Vec<TransferPath> {
        let (ended, has_begun) = (self.is_final(), self.issued().is_some());
        let view = |allocation: &Allocation| {
            let mut path = allocation.view(ended);
            if path.health.state == PathState::Connecting && (ended || !has_begun) {
                path.health.state = PathState::Unused;
            } else if misses_an_agent && !ended {
                (path.health.state, path.health.rate_bps, path.health.usable_bps) =
                    (PathState::Unknown, Rate::ZERO, None);
            }
            path
        };
        self.allocations.iter().map(view).collect()
    }

    /// An endpoint that has no agent connected.
    pub(crate) fn offline_end(&self, agents: &[AgentState]) -> Option<Name> {
        let is_online = |endpoint| agents.iter().any(|agent| agent.endpoint == endpoint && agent.online);
        self.header.ends().into_iter().find(|end| !is_online(end.endpoint)).map(|end| end.name.clone())
    }

    pub(crate) fn ports(&self) -> impl Iterator<Item = PortUse> {
        let uses = |it: &Allocation| {
            Some(PortUse::of(self.pairing.pairs().get(usize::from(it.pair))?, &it.steering?, it.route.is_steered()))
        };
        self.allocations.iter().filter_map(uses).flatten()
    }

    /// One for each allocation, in order.
    pub(crate) fn demands(
        &self,
        load: &Load,
        context: &mut PlanContext,
        cap: impl Fn(&Allocation) -> Rate,
    ) -> Vec<PathDemand> {
        let demand =
            |it: &Allocation| load.on(it.id, &it.route, &self.header, context).capped(self.split().pooled(it, &cap));
        self.allocations.iter().map(demand).collect()
    }

    /// The same, each capped at what a promise may count on.
    pub(crate) fn safe_demands(&self, load: &Load, context: &mut PlanContext, now: Time) -> Vec<PathDemand> {
        let lead = self.allocations.lead(&context.settings);
        self.demands(load, context, |allocation| allocation.promise_limit(lead, now))
    }

    /// Whether the booking lies on paths that can be counted on, and overbooks nothing.
    pub(crate) fn booking_fits(&self, load: &Load, context: &mut PlanContext, now: Time) -> bool {
        self.booking().fits(&self.safe_demands(load, context, now), now)
            && !context.calendar.overbooks(self.header.id, now)
    }

    /// When its booking next changes, or has to be asked for.
    pub(crate) fn next_change(&self, settings: &Settings, now: Time) -> Option<Time> {
        let ahead = self.allocations.lead(settings) + LOOK_AHEAD;
        self.booking()
            .segments()
            .iter()
            .flat_map(|it| [it.start - ahead, it.start, it.end])
            .filter(|at| *at > now)
            .min()
    }

    /// It has a grant, and nothing about it is under way or in trouble.
    pub(crate) fn is_steady(&self) -> bool {
        let untroubled = self.guarantee.risk().is_none() && self.grants.refusal().is_none();
        !self.is_final() && self.issued().is_some() && untroubled && self.allocations.are_steady()
    }

    /// A claim to its probes and, while it is `sending`, to its booking. It asks for no spare capacity.
    pub(crate) fn base_claim(
        &self,
        load: &Load,
        ClaimState { active, sending, scanning }: ClaimState,
        context: &mut PlanContext,
        now: Time,
    ) -> Claim {
        let (lead, tenant) = (self.allocations.lead(&context.settings), self.header.tenant.id);
        let booked =
            |it: &Allocation, until| if sending { self.booking().peak_on(it.id, now, until) } else { Rate::ZERO };
        let probes = |it: &Allocation| self.split().pooled(it, |it| it.probe_rate(scanning));
        // Only a reservation has any use for a path on which no agents meet. On a tree, it is the hops' agents that do.
        let usable = |it: &Allocation| {
            active && (self.allocations.is_symmetric() || load.trees.is_some() || it.steering.is_some())
        };
        let cap = |it: &Allocation| if usable(it) { it.share_limit(lead, now) } else { Rate::ZERO };
        Claim {
            tenant,
            weight: context.settings.tenants.get(&tenant).map_or(1, |terms| terms.weight),
            deadline: None,
            on_track: false,
            paths: self.demands(load, context, cap),
            due: self.allocations.iter().map(|it| booked(it, now)).collect(),
            next: self.allocations.iter().map(|it| booked(it, now + lead + LOOK_AHEAD).max(probes(it))).collect(),
            max_rate: Rate::MAX,
            spare_limit: vec![Rate::ZERO; self.allocations.len()],
        }
    }

    /// Books what should have been given back by now and has not, so that it is promised to nobody else.
    pub(crate) fn book_unreleased(&self, context: &mut PlanContext, now: Time) {
        let (lead, calendar) = (self.allocations.lead(&context.settings), &mut context.calendar);
        let traffic = if self.allocations.is_symmetric() { Traffic::Reservation } else { Traffic::Transfer };
        for allocation in self.allocations.iter() {
            let Some((rate, until)) = allocation.unreleased(lead, now) else {
                calendar.remove(allocation.id);
                continue;
            };
            let demand = calendar.path_demand(allocation.id, &allocation.route.hops, None, traffic);
            calendar.put(allocation.id, Entry::firm(vec![demand], Booking::flat([allocation.id], rate, now, until)));
        }
    }

    pub(crate) fn unbook(&self, calendar: &mut Calendar) {
        let keys = self.allocations.iter().map(|allocation| allocation.id).chain([self.header.id]);
        keys.for_each(|key| drop(calendar.remove(key)));
    }

    /// Returns whether it has ended just now.
    pub(crate) fn enter(&mut self, state: State, message: impl Into<String>, now: Time) -> bool {
        let ended = self.lifecycle.enter(state, message, now) && state.is_final();
        if ended {
            self.finished_at = Some(now);
            self.guarantee.clear_risk();
        }
        ended
    }

    /// Returns whether it has ended just now.
    pub(crate) fn fail(&mut self, failure: Failure, now: Time) -> bool {
        let ended = self.enter(State::Failed, without_names(&failure).detail, now);
        if ended {
            self.error = Some(failure);
        }
        ended
    }

    pub(crate) fn note_submission(&mut self, now: Time) {
        let destinations = Vec::from_iter(self.header.destinations().map(|end| end.name.as_str()));
        let message = format!("from {} to {}", self.header.source.name, destinations.join(", "));
        self.lifecycle.note(EventKind::Submitted, message, now);
    }

    pub(crate) fn set_paused(&mut self, paused: bool) {
        self.paused = paused;
    }

    /// Takes over the booking from the calendar, where a re-pack for another task may have moved it.
    pub(crate) fn adopt_booking(&mut self, calendar: &Calendar) {
        if let Some(entry) = calendar.get(self.header.id).filter(|entry| entry.booking != *self.booking()) {
            self.guarantee.set_booking(entry.booking.clone());
        }
    }

    /// Retires the allocations whose routes have gone. A task that is not a leg gets one on each of the best routes.
    pub(crate) fn follow_topology(&mut self, context: &mut PlanContext, now: Time) {
        self.follow_routes(&context.routes(&self.header), context, now);
    }

    /// The same for just these routes.
    pub(crate) fn follow_routes(&mut self, listed: &[Route], context: &mut PlanContext, now: Time) {
        self.adopt_booking(&context.calendar);
        self.book_unreleased(context, now);
        let lost = self.allocations.refresh_routes(listed, self.guarantee.booking(), context);
        self.guarantee.on_links_lost(lost);
        if !self.allocations.is_symmetric() {
            self.allocations.cover_routes(listed, &self.pairing, &mut context.rng, now);
            self.allocations.follow_forecasts(&context.settings);
        }
    }

    /// Chooses the first pair of agents, who cannot begin before `from`.
    pub(crate) fn pair(
        &mut self,
        needs: [StorageNeed; 2],
        agents: &[AgentState],
        from: Time,
        now: Time,
    ) -> Result<(), Failure> {
        self.pairing.set_pairs(vec![Member::choose_pair(self.header.ends(), agents, needs, now)?]);
        self.pairing.begin_attempt_at(now.max(from));
        Ok(())
    }

    /// A path that gets no port stays out of use until one is free.
    pub(crate) fn steer(&mut self, dscp: u8, ports: &mut Ports) -> Result<(), Failure> {
        self.allocations.steer(&self.header, &self.pairing, dscp, ports)
    }

    /// For a task with one pair: follows one side's agent. Says whether it is another, if it has restarted or gone.
    pub(crate) fn follow_agent(&mut self, side: usize, dscp: u8, seen: &mut Observation) -> Option<bool> {
        let succession = self.pairing.follow_agent(side, self.header.ends()[side], seen.agents(), seen.now)?;
        if succession.moved {
            self.allocations.steer_anew(&[0], &self.header, &self.pairing, dscp, seen.ports);
        }
        Some(succession.replaced)
    }

    pub(crate) fn agent_restarted(&self, side: usize) -> String {
        format!("the agent of {} was restarted or replaced", self.header.ends()[side].name)
    }

    pub(crate) fn next_attempt(&mut self, why: &str, now: Time) {
        self.pairing.next_attempt(now);
        self.allocations.on_new_attempt();
        self.lifecycle.note(EventKind::Restarted, format!("attempt {}: {why}", self.pairing.attempt()), now);
    }

    /// Takes in whether an agent refuses the grant, or cannot have one of its ports.
    pub(crate) fn on_refusals(&mut self, reports: &Reports, now: Time) {
        let refusal = reports.last().into_iter().zip(self.header.ends()).find_map(|(last, end)| {
            Some(format!("the agent of {} refuses its grant: {}", end.name, last.refusal.as_ref()?))
        });
        self.grants.set_refusal(refusal, &mut self.lifecycle, now);
        self.pairing.avoid_ports(reports.busy_ports());
    }

    /// Notes when lowered rates are known to be in force. `stalled` is true of a task that can send nothing.
    pub(crate) fn on_obedience(&mut self, reports: &Reports, stalled: bool) {
        let Some(issued) = self.grants.issued() else { return };
        let obeyed =
            reports.last().map(|last| last.report.as_ref().is_some_and(|(it, _)| it.version >= issued.version));
        // Either end can stop the traffic altogether, but only the source can lower it.
        let in_force = match self.lifecycle.state() {
            State::Succeeded | State::Partial => true,
            state if state.is_final() => reports.last().iter().any(|last| last.stopped),
            _ => obeyed[0] || (stalled && obeyed[1]),
        };
        if in_force {
            self.allocations.on_obeyed();
        }
    }

    pub(crate) fn on_controller_answer(&mut self, answer: &(Name, Uuid, Version, Answer), lead: TimeDelta, now: Time) {
        if let Some((kind, message)) = self.allocations.on_answer(answer, &self.pairing, lead, now) {
            self.lifecycle.note(kind, message, now);
        }
    }

    /// Asks a controller again for what it has not `listed` as it should. `before` is what it held when it was asked.
    pub(crate) fn audit(
        &mut self,
        controller: &Name,
        listed: &BTreeMap<Uuid, controller::Allocation>,
        before: &Holdings,
        now: Time,
    ) {
        self.allocations.audit(controller, (listed, before), &mut self.lifecycle, now);
    }

    /// Moves the allocations a step toward the targets.
    pub(crate) fn converge(&mut self, mut targets: Targets, terms: &LeaseTerms, round: &mut Round) {
        self.split().spread(&mut targets.claim, &mut targets.rates, self.allocations.lead(round.settings), round.now);
        self.allocations.converge(&targets, terms, self.grants.issued(), &mut self.lifecycle, round);
    }

    /// Issues a new grant if the terms have changed, or the last one is due for renewal.
    pub(crate) fn renew_grant(&mut self, terms: GrantTerms, round: &Round) {
        if let Some(draft) = grant::draft(self, terms, round) {
            self.grants.renew(draft, &mut self.allocations, round.now);
        }
    }

    /// Meters what its agents have been granted, and the bytes that they have `delivered`.
    pub(crate) fn meter_grant(&mut self, delivered: u64, now: Time) {
        let grant = self.grants.issued().filter(|_| !self.lifecycle.is_final());
        self.meter.follow_transfer(grant, delivered, self.header.destination.host.is_some(), now);
    }

    /// For a task that has ended: forgets the grant once nothing depends on the agents' answer.
    pub(crate) fn drop_grant(&mut self, snapshot: &AgentSnapshot, now: Time) {
        if !self.allocations.await_obedience() {
            let stopped = self.reports(snapshot).last().iter().all(|last| last.stopped);
            self.grants.withdraw(stopped, self.finished_at, now);
        }
    }
}

/// What a task can do with bandwidth at this moment.
pub(crate) struct ClaimState {
    /// It has not ended, and nothing but the network holds it up.
    pub(crate) active: bool,
    /// It has a use for its booking.
    pub(crate) sending: bool,
    /// Its agents need the control rate to compare listings or to probe.
    pub(crate) scanning: bool,
}
