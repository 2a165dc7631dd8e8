//! Every change to a transfer. This file has those of its state, and its part in a step of the reconciler.

mod agents;
mod learning;
mod promise;

use chrono::TimeDelta;
use rand::Rng;
use spanlease_api_types::{sharing::Permission, state::State};
use spanlease_model::{
    Time,
    problem::{Code, Failure},
    refusal::Refusal,
};
use spanlease_planner::Claim;
use uuid::Uuid;

use super::{Transfer, TransferSpec, admission::LAST_MOMENT, liveness, request, view::derive_state};
use crate::{
    agents::AgentSnapshot,
    allocation::{LeaseTerms, Round, Targets},
    context::PlanContext,
    header::Header,
    lifecycle::Action,
    settings::Settings,
    task::{Booked, Observation, Reconcile, Task, revoke},
};

impl Transfer {
    pub(crate) fn new(header: Header, spec: TransferSpec, rng: &mut impl Rng) -> Self {
        let (promise, progress, throughput, waits) = Default::default();
        Self { task: Task::new(header, false, rng), spec, promise, progress, throughput, waits, fanout: None }
    }

    pub(super) fn enter(&mut self, state: State, message: impl Into<String>, now: Time) {
        if self.task.enter(state, message, now) {
            self.on_ended(now);
        }
    }

    pub(super) fn fail(&mut self, failure: Failure, now: Time) {
        if self.task.fail(failure, now) {
            self.on_ended(now);
        }
    }

    pub(crate) fn refuse(&mut self, refusal: Refusal, now: Time) {
        self.enter(State::Refused, refusal.detail.clone(), now);
        self.promise.refusal = Some(refusal);
    }

    fn on_ended(&mut self, now: Time) {
        self.promise.late |= self.promise.quote.is_some() && self.spec.deadline.is_some_and(|deadline| now > deadline);
        self.throughput.on_ended();
    }

    fn update_state(&mut self, now: Time) {
        let (state, message) = derive_state(self, now);
        self.enter(state, message, now);
    }

    /// Asking twice changes nothing.
    pub(crate) fn act(&mut self, action: Action, who: &str, now: Time) {
        if !matches!(action, Action::Pause | Action::Resume) {
            return self.enter(State::Cancelled, format!("cancelled by {who}"), now);
        }
        self.task.set_paused(action == Action::Pause);
        self.task.guarantee.rebook_soon();
        self.update_state(now);
    }

    /// Call this after each change, before it is stored. What a carrier carries is counted there.
    pub(crate) fn conclude(&mut self, now: Time) {
        self.conclude_hops(now);
        if !self.spec.dry_run && !self.spec.verify && self.has_own_paths() {
            match &self.fanout {
                Some(fanout) => self.task.meter.follow_transfer(None, fanout.wan_bytes(now), false, now),
                None => self.task.meter_grant(self.progress.wan_bytes(), now),
            }
        }
    }

    /// The host of its inbox now allows this.
    pub(crate) fn follow_inbox(&mut self, allowed: Permission, now: Time) {
        // Agents plan what to replace when they begin, so a transfer that has begun gains nothing, and stops if it
        // loses.
        let (before, begun) = (self.header().destination.allowed, self.task.issued().is_some());
        self.task.header.destination.allowed = if begun { allowed.min(before) } else { allowed };
        self.check_inbox(now);
        if begun && allowed < Permission::Replace && before >= Permission::Replace && !self.spec.verify {
            let cause = "the inbox's host no longer allows replacing; run it again to add the files that are missing";
            self.fail(Failure::new(Code::Forbidden, cause), now);
        }
    }

    /// Fails a mirror that may not delete. A verification only counts what it would delete.
    fn check_inbox(&mut self, now: Time) {
        if let Err(failure) = self.header().destination.check_deletion(self.spec.options.deletes() && !self.spec.verify)
        {
            self.fail(failure, now);
        }
    }

    /// `overlap` names the transfer that has to end first. With none, this one may take the lock on its trees.
    pub(crate) fn queue_behind(&mut self, overlap: Option<&str>, now: Time) {
        if overlap.is_none() && self.waits.is_queued() {
            self.task.pairing.begin_attempt_at(now);
            self.task.guarantee.rebook_soon();
        }
        let missed = self.promise.quote.is_none() && self.spec.deadline.is_some_and(|deadline| now > deadline);
        if let Some(overlap) = overlap.filter(|_| missed) {
            let detail = format!("its deadline passed while it waited for {overlap}");
            self.refuse(Refusal { detail, ..Refusal::default() }, now);
        }
        self.waits.set_queued(overlap);
    }
}

impl Reconcile for Transfer {
    fn task(&self) -> &Task {
        &self.task
    }

    fn task_mut(&mut self) -> &mut Task {
        &mut self.task
    }

    fn start(&self) -> Time {
        self.spec.start.unwrap_or(Time::UNIX_EPOCH)
    }

    fn uses_control_rate(&self) -> bool {
        let is_at_work = !self.is_final() && !self.waits.is_queued() && self.fanout.is_none();
        is_at_work && (!self.progress.is_scanned() || self.progress.needs_no_bandwidth())
    }

    fn has_own_paths(&self) -> bool {
        self.spec.on_reservation.is_none() && self.spec.part_of.is_none()
    }

    fn misses_an_agent(&self) -> bool {
        self.waits.misses_an_agent()
    }

    fn is_steady(&self) -> bool {
        self.task.is_steady() && self.is_booked() && self.progress.is_scanned() && self.waits == Default::default()
    }

    fn next_change(&self, settings: &Settings, now: Time) -> Option<Time> {
        let deadline =
            self.open_deadline().into_iter().flat_map(|at| [at - LAST_MOMENT, at + TimeDelta::milliseconds(1)]);
        deadline.chain([self.start()]).filter(|at| *at > now).chain(self.task.next_change(settings, now)).min()
    }

    fn follow_topology(&mut self, context: &mut PlanContext, now: Time) {
        match self.fanout {
            Some(_) => self.repack(true, context, now),
            None => self.task.follow_topology(context, now),
        }
    }

    fn on_reports(&mut self, snapshot: &AgentSnapshot, now: Time) {
        if self.fanout.is_some() {
            return;
        }
        if self.task.pairing.other_pairs() > 0 && !self.is_final() {
            let (stored, fullest) = liveness::compare_pairs(self, snapshot);
            self.task.pairing.mark_stored(stored);
            if let Some(pair) = fullest {
                let why = format!("the agents of {} did not see the same files", self.header().source.name);
                self.keep_one_pair(pair, &why, now);
            }
        }
        let reports = self.task.reports(snapshot);
        if !self.is_final() {
            self.on_progress(&reports, now);
        }
        self.task.on_obedience(&reports, self.waits.is_stalled());
    }

    fn follow_agents(&mut self, seen: &mut Observation) {
        if self.fanout.is_some() {
            return self.follow_members(seen);
        }
        if !self.task.pairing.is_paired()
            && let Err(failure) = self.find_agents(seen.agents(), &mut seen.context.rng, seen.now)
        {
            return self.on_no_agents(failure, seen.agents(), seen.now);
        }
        if let Some((pairs, why)) = liveness::better_pairs(self, seen) {
            let Task { header, pairing, allocations, .. } = &mut self.task;
            let moved = pairing.set_pairs(pairs);
            allocations.match_pairs(pairing, &mut seen.context.rng, seen.now);
            allocations.steer_anew(&moved, header, pairing, 0, seen.ports);
            self.restart(&why, seen.now);
        }
        let _ = self.task.steer(0, seen.ports);
        if !self.waits.is_queued() {
            self.watch_liveness(seen);
        }
    }

    fn claim(&self, context: &mut PlanContext, now: Time) -> Claim {
        request::claim(self, context, now)
    }

    fn converge(&mut self, targets: Targets, snapshot: &AgentSnapshot, round: &mut Round) {
        if self.fanout.is_some() {
            self.spread_over_hops(&targets.rates, round.now);
            return self.update_state(round.now);
        }
        let sharers = targets.sharers;
        self.task.converge(targets, &LeaseTerms::default(), round);
        self.update_state(round.now);
        self.follow_grant(sharers, round.now);
        if self.is_final() {
            self.task.drop_grant(snapshot, round.now);
        } else {
            self.check_inbox(round.now);
            if round.now >= self.start() && !self.waits.is_queued() && !self.is_final() {
                self.task.renew_grant(request::grant_terms(self), round);
            }
        }
        self.task.allocations.take_calls(&self.task.header, |_| None, round);
    }

    fn uses_agent(&self, agent: Uuid) -> bool {
        !self.is_final() && self.fanout.as_ref().map_or(self.task.pairing.includes(agent), |it| it.has_agent(agent))
    }

    fn on_agent_revoked(&mut self, agent: Uuid, now: Time) {
        match &mut self.fanout {
            Some(fanout) => fanout.forget_agent(agent),
            None => revoke(self, agent, now),
        }
    }

    fn restart(&mut self, why: &str, now: Time) {
        self.progress.on_new_attempt();
        self.throughput.on_new_attempt();
        self.waits.on_new_attempt();
        self.task.next_attempt(why, now);
    }
}
