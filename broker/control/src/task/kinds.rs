//! What the reconciler's step asks of each kind of task.

use chrono::TimeDelta;
use spanlease_model::Time;
use spanlease_planner::Claim;
use uuid::Uuid;

use super::Task;
use crate::{
    agents::{AgentSnapshot, AgentState, Ports},
    allocation::{Round, Targets},
    context::PlanContext,
    settings::Settings,
};

/// Beyond the controllers' lead time, how long before its start a task finds its agents and ports.
const PREPARE: TimeDelta = TimeDelta::seconds(2);

/// What all tasks share while one step brings them up to date with their agents.
pub(crate) struct Observation<'a> {
    pub(crate) snapshot: &'a AgentSnapshot,
    pub(crate) context: &'a mut PlanContext,
    pub(crate) ports: &'a mut Ports,
    /// When this broker began to plan. An agent's absence counts only from then.
    pub(crate) watching_since: Time,
    pub(crate) now: Time,
}

impl<'a> Observation<'a> {
    pub(crate) fn agents(&self) -> &'a [AgentState] {
        &self.snapshot.agents
    }
}

/// A transfer, a hop, a checkup or a leg. A step calls the transitions in the order in which they stand here.
pub(crate) trait Reconcile {
    fn task(&self) -> &Task;
    fn task_mut(&mut self) -> &mut Task;

    /// It carries nothing before this.
    fn start(&self) -> Time;

    /// Whether its agents have work to do that needs no allocation, such as comparing listings.
    fn uses_control_rate(&self) -> bool;

    /// One of its agents is away, so what was last heard of its paths says nothing about them.
    fn misses_an_agent(&self) -> bool {
        false
    }

    /// False of a branch, and of a transfer that a reservation carries. Those have their carrier's agents and paths.
    fn has_own_paths(&self) -> bool {
        true
    }

    /// Until then it has only a booking, and the reconciler need not look at it.
    fn wakes_at(&self, settings: &Settings) -> Time {
        let Task { allocations, lifecycle, .. } = self.task();
        let awake = allocations.hold_anything() || lifecycle.is_final();
        if awake { Time::UNIX_EPOCH } else { self.start() - allocations.lead(settings) - PREPARE }
    }

    /// It runs as planned, so that only a report or [`Self::next_change`] can give the reconciler anything to do.
    fn is_steady(&self) -> bool {
        false
    }

    /// The next time at which something changes for it by the clock alone.
    fn next_change(&self, settings: &Settings, now: Time) -> Option<Time> {
        self.task().next_change(settings, now).into_iter().chain(Some(self.start()).filter(|start| *start > now)).min()
    }

    fn follow_topology(&mut self, context: &mut PlanContext, now: Time) {
        self.task_mut().follow_topology(context, now);
    }

    fn on_reports(&mut self, snapshot: &AgentSnapshot, now: Time);

    /// Finds agents and ports, and follows agents that restart, go away or join.
    fn follow_agents(&mut self, seen: &mut Observation);

    /// What it asks of the capacity that there is now.
    fn claim(&self, context: &mut PlanContext, now: Time) -> Claim;

    /// Moves its allocations and its grant toward what it has been given, and adds its calls to the round's.
    fn converge(&mut self, targets: Targets, snapshot: &AgentSnapshot, round: &mut Round);

    /// Begins the next attempt.
    fn restart(&mut self, why: &str, now: Time);

    fn uses_agent(&self, agent: Uuid) -> bool {
        !self.task().is_final() && self.task().pairing.includes(agent)
    }

    fn on_agent_revoked(&mut self, agent: Uuid, now: Time) {
        revoke(self, agent, now);
    }
}

pub(crate) fn revoke(it: &mut (impl Reconcile + ?Sized), agent: Uuid, now: Time) {
    if it.uses_agent(agent) {
        it.task_mut().pairing.revoke(agent);
        it.restart("one of its agents has been revoked", now);
    }
}

/// A transfer or a leg, whose booking has to be kept in step with the network.
pub(crate) trait Booked: Reconcile {
    /// It has been promised bandwidth of its own, and has not ended.
    fn is_booked(&self) -> bool;

    /// Puts the booking in the calendar, or takes it out if there is none.
    fn book(&self, context: &mut PlanContext, now: Time);

    /// Whether the booking lies on paths that can be counted on, and overbooks nothing.
    fn is_sound(&self, context: &mut PlanContext, now: Time) -> bool;

    /// Plans again when the booking no longer keeps the promise. A step calls this between the agents and the claims.
    fn maintain(&mut self, context: &mut PlanContext, now: Time);

    /// Takes a booking that keeps the promise, if there is one.
    fn find_booking(&mut self, context: &mut PlanContext, now: Time) -> bool;

    /// Takes the best booking that there still is, and returns the risk in words.
    fn find_best_effort(&mut self, context: &mut PlanContext, now: Time) -> String;

    fn set_risk(&mut self, risk: Option<String>, now: Time);

    /// Tries for a booking that keeps the promise. If there is none, the task is left with no entry in the calendar.
    fn rebook(&mut self, context: &mut PlanContext, now: Time) -> bool {
        context.calendar.remove(self.task().header.id);
        let kept = self.find_booking(context, now);
        if kept {
            self.task_mut().guarantee.on_promise_kept();
            self.set_risk(None, now);
            self.book(context, now);
        }
        kept
    }

    /// Books the best that can still be done, and says that the promise is at risk.
    fn book_best_effort(&mut self, context: &mut PlanContext, now: Time) {
        let risk = self.find_best_effort(context, now);
        self.set_risk(Some(risk), now);
        self.book(context, now);
    }

    /// Plans again if the booking is unsound, at risk or `behind` the work. Returns whether it did.
    fn repair(&mut self, behind: bool, context: &mut PlanContext, now: Time) -> bool {
        let guarantee = &self.task().guarantee;
        let (due, at_risk) = (guarantee.may_rebook(now), guarantee.risk().is_some());
        let broken = (due || !at_risk) && !self.is_sound(context, now);
        let replans = broken || (due && (at_risk || behind));
        if replans {
            let before = guarantee.booking().clone();
            if !self.rebook(context, now) {
                self.book_best_effort(context, now);
            }
            let (begun, guarantee) = (now >= self.start(), &mut self.task_mut().guarantee);
            if begun && (*guarantee.booking() != before || guarantee.risk().is_some()) {
                guarantee.on_rebooked(now);
            }
        }
        replans
    }
}
