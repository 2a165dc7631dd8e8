//! Two members that a transfer's trees join: their allocations, their grant, and whether they hear each other.

use chrono::TimeDelta;
use spanlease_model::{Rate, Time, path_health::PathState};
use spanlease_planner::{Booking, Claim, Route, Traffic};
use spanlease_protocol::{
    grant::{HopTerms, Work},
    message::Report,
};
use uuid::Uuid;

use crate::{
    agents::{AgentSnapshot, Member},
    allocation::{Allocation, LeaseTerms, Round, Targets},
    context::PlanContext,
    stored::{Stored, format, stored_enum},
    task::{ClaimState, GrantTerms, Observation, Reconcile, Task},
    transfer::liveness::MEET_WITHIN,
};

/// An agent that is alive says within this long that it has lost its peer too.
const AGREE_WITHIN: TimeDelta = TimeDelta::milliseconds(500);
/// The least time between two attempts, after one has been interrupted.
const RESTART_EVERY: TimeDelta = TimeDelta::seconds(1);

/// What one end says of its paths to the other.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Contact {
    #[default]
    Awaited,
    Up,
    Down,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Hop {
    pub(super) task: Task,
    start: Time,
    pub(super) terms: HopTerms,
    /// By allocation, what its trees have been given, and the part of that which is booked.
    pub(super) rates: Vec<(Uuid, Rate)>,
    pub(super) guarantee: Booking,
    /// A destination behind it has listings to compare.
    pub(super) scans: bool,
    contact: [Contact; 2],
    contact_since: Time,
}

stored_enum!(Contact as Contact { Awaited, Up, Down });

impl Stored for Hop {
    type Form = format::Hop;

    fn store(&self) -> Self::Form {
        let Self { start, scans, contact_since, .. } = *self;
        let (terms, rates, guarantee, contact) =
            (self.terms.store(), self.rates.store(), self.guarantee.store(), self.contact.store());
        let task = self.task.store(format::Kind::Hop, format::Status::default());
        format::Hop { task, start, terms, rates, guarantee, scans, contact, contact_since }
    }

    fn restore(
        format::Hop { task, start, terms, rates, guarantee, scans, contact, contact_since }: Self::Form,
    ) -> Self {
        let (terms, guarantee, contact) =
            (Stored::restore(terms), Stored::restore(guarantee), Stored::restore(contact));
        Self { task: Task::restore(task).0, start, terms, rates, guarantee, scans, contact, contact_since }
    }
}

impl Contact {
    fn of(report: &Report) -> Self {
        let states = || report.paths.iter().map(|path| path.health.state);
        match () {
            () if states().any(|it| matches!(it, PathState::Up | PathState::Degraded | PathState::Recovering)) => {
                Self::Up
            }
            () if states().any(|it| it == PathState::Down) => Self::Down,
            () => Self::Awaited,
        }
    }
}

impl Hop {
    pub(super) fn new(task: Task, start: Time) -> Self {
        let (terms, rates, guarantee, contact) = Default::default();
        Self { contact_since: task.header.created_at, task, start, terms, rates, guarantee, scans: true, contact }
    }

    pub(super) fn ends(&self) -> [Uuid; 2] {
        self.task.header.ends().map(|end| end.endpoint)
    }

    pub(super) fn allocation(&self, route: &Route) -> Option<&Allocation> {
        self.task.allocations.iter().find(|it| !it.retired && it.route.is_same_as(route))
    }

    pub(super) fn is_up(&self) -> bool {
        self.contact == [Contact::Up; 2]
    }

    /// Whether the other side hears this one.
    pub(super) fn hears(&self, side: usize) -> bool {
        self.contact[1 - side] == Contact::Up
    }

    /// The other side has lost it, and it has not said the same of the other.
    pub(super) fn is_silent(&self, side: usize, now: Time) -> bool {
        self.contact[1 - side] == Contact::Down
            && self.contact[side] != Contact::Down
            && now >= self.contact_since + AGREE_WITHIN
    }

    /// Whether one of its paths is down, or has never answered.
    pub(super) fn is_failing(&self, path: &Allocation, seen: &Observation) -> bool {
        let (lead, now) = (self.task.allocations.lead(&seen.context.settings), seen.now);
        if path.is_unanswered() && path.health.rtt_us.is_none() {
            let began = self.task.pairing.attempt_began().max(seen.watching_since).max(path.created_at());
            let lit_in = seen.context.settings.time_to_light(path.route.hops.iter().map(|hop| &hop.link));
            return !path.is_dark && now > began + MEET_WITHIN + lead + lit_in + seen.context.report_every;
        }
        let is_one_sided = self.contact[0] != self.contact[1] && now < self.contact_since + AGREE_WITHIN;
        path.is_down(lead, now) && !is_one_sided
    }

    /// Whether one of its paths can be promised under half of what it has been given.
    pub(super) fn is_slow(&self, path: &Allocation, seen: &Observation) -> bool {
        let given = self.rates.iter().find(|(id, _)| *id == path.id).map_or(0, |(_, rate)| rate.0);
        let limit = path.promise_limit(self.task.allocations.lead(&seen.context.settings), seen.now);
        path.down_since.is_none() && path.health.rtt_us.is_some() && path.is_bookable() && limit.0 < given / 2
    }

    /// Takes these agents, and begins afresh if they are others or have restarted.
    pub(super) fn take_members(&mut self, members: [Member; 2], seen: &mut Observation) {
        let Task { header, pairing, allocations, .. } = &mut self.task;
        let changed = pairing.pairs().first().map(|old| (0..2).find(|&side| old[side] != members[side]));
        let moved = if changed == Some(None) { return } else { pairing.set_pairs(vec![members]) };
        allocations.steer_anew(&moved, header, pairing, 0, seen.ports);
        match changed.flatten() {
            Some(side) => self.restart(&self.task.agent_restarted(side), seen.now),
            None => pairing.begin_attempt_at(seen.now.max(self.start)),
        }
    }
}

impl Reconcile for Hop {
    fn task(&self) -> &Task {
        &self.task
    }

    fn task_mut(&mut self) -> &mut Task {
        &mut self.task
    }

    fn start(&self) -> Time {
        self.start
    }

    fn uses_control_rate(&self) -> bool {
        self.scans && !self.task.is_final()
    }

    /// Its routes are its trees', and change with those.
    fn follow_topology(&mut self, _: &mut PlanContext, _: Time) {}

    fn on_reports(&mut self, snapshot: &AgentSnapshot, now: Time) {
        let reports = self.task.reports(snapshot);
        let current @ [parent, child] = reports.current();
        child.into_iter().for_each(|it| self.task.allocations.on_delivery(it));
        if !self.task.is_final() {
            self.task.on_refusals(&reports, now);
            parent.into_iter().for_each(|it| self.task.allocations.on_health(it, &mut self.task.lifecycle, now));
            let contact = current.map(|report| report.map(Contact::of).unwrap_or_default());
            if std::mem::replace(&mut self.contact, contact) != contact {
                self.contact_since = now;
            }
            if let Some((side, stage)) =
                reports.ending().filter(|_| now >= self.task.pairing.attempt_began() + RESTART_EVERY)
            {
                let (end, reason) = (&self.task.header.ends()[side].name, stage.trouble().unwrap_or_default());
                self.restart(&format!("interrupted at {end}: {reason}"), now);
            }
        }
        self.task.on_obedience(&reports, self.contact[1] == Contact::Down);
    }

    fn follow_agents(&mut self, seen: &mut Observation) {
        let _ = self.task.steer(0, seen.ports);
    }

    /// Its transfer claims for its trees.
    fn claim(&self, context: &mut PlanContext, now: Time) -> Claim {
        let state = ClaimState { active: !self.task.is_final(), sending: false, scanning: self.scans };
        self.task.base_claim(&Traffic::Transfer.into(), state, context, now)
    }

    fn converge(&mut self, mut targets: Targets, snapshot: &AgentSnapshot, round: &mut Round) {
        for (index, path) in self.task.allocations.iter().enumerate() {
            let given = self.rates.iter().find(|(id, _)| *id == path.id).map_or(Rate::ZERO, |(_, rate)| *rate);
            targets.rates[index] = targets.rates[index].max(given.min(targets.claim.paths[index].cap));
            targets.claim.due[index] = self.guarantee.peak_on(path.id, round.now, round.now);
        }
        self.task.converge(targets, &LeaseTerms::default(), round);
        if self.task.is_final() {
            self.task.drop_grant(snapshot, round.now);
        } else if round.now >= self.start {
            let terms = GrantTerms::new(Work::Relay { terms: self.terms.clone().into() }, self.scans);
            self.task.renew_grant(GrantTerms { booking: Some(self.guarantee.clone()), ..terms }, round);
        }
        self.task.allocations.take_calls(&self.task.header, |_| None, round);
    }

    fn restart(&mut self, why: &str, now: Time) {
        (self.contact, self.contact_since) = (Default::default(), now);
        self.task.next_attempt(why, now);
    }
}
