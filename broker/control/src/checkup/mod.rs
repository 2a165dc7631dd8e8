//! A checkup: two agents probe every path between their endpoints for a few seconds, and the results are judged.
//!
//! It books nothing. After a crash it is judged on the next reports.

mod findings;
mod rdma;

use chrono::TimeDelta;
use spanlease_api_types::{
    checkup::{self as api, Check, Finding, Verdict},
    state::State,
};
use spanlease_model::{
    Name, Time,
    problem::{Code, Failure},
};
use spanlease_planner::{Claim, Traffic};
use spanlease_protocol::{grant::Work, message::Stage};

use crate::{
    agents::{AgentSnapshot, AgentState, StorageNeed},
    allocation::{LeaseTerms, Round, Targets},
    context::PlanContext,
    header::Header,
    stored::{Stored, format},
    task::{ClaimState, GrantTerms, Observation, Reconcile, Task, too_many_interruptions},
};

/// Long enough to give up on a blocked path, and to search down from a jumbo MTU. Long paths add round trips.
const PROBE_FOR: TimeDelta = TimeDelta::seconds(4);
const PROBE_ROUND_TRIPS: i64 = 40;

#[derive(Clone, Debug, PartialEq)]
pub struct Checkup {
    task: Task,
    /// Empty until it has ended.
    findings: Vec<Finding>,
    /// The endpoint whose agent is away.
    waiting_for: Option<Name>,
}

fn finding(check: Check, subject: &str, detail: String, problem: Option<(Verdict, String)>) -> Finding {
    let (verdict, fix) = problem.map_or((Verdict::Ok, None), |(verdict, fix)| (verdict, Some(fix)));
    Finding { check, verdict, subject: subject.into(), detail, fix }
}

impl Checkup {
    /// Fails unless both endpoints have an agent now.
    pub(crate) fn submit(
        header: Header,
        agents: &[AgentState],
        context: &mut PlanContext,
        now: Time,
    ) -> Result<Self, Failure> {
        let mut task = Task::new(header, false, &mut context.rng);
        task.note_submission(now);
        task.follow_topology(context, now);
        task.pair([StorageNeed::Nothing; 2], agents, now, now)?;
        Ok(Self { task, findings: Vec::new(), waiting_for: None })
    }

    pub fn view(&self) -> api::Checkup {
        let Self { task, findings, .. } = self;
        api::Checkup {
            id: task.header.id,
            done: task.is_final(),
            findings: findings.clone(),
            paths: task.path_views(false),
        }
    }

    fn probes_until(&self, lead: TimeDelta) -> Time {
        let allocations = &self.task.allocations;
        let rtts = allocations.iter().map(|it| it.health.rtt_us.unwrap_or(0).max(it.route.rtt_us).min(500_000));
        let round_trips = TimeDelta::microseconds(rtts.max().unwrap_or(0) as i64 * PROBE_ROUND_TRIPS);
        let needs_rate = allocations.iter().any(|it| !it.probe_rate(true).is_zero());
        let allocating = if needs_rate { lead + PROBE_FOR / 2 } else { TimeDelta::zero() };
        self.task.header.created_at + PROBE_FOR + allocating + round_trips
    }

    fn on_ending(&mut self, side: usize, stage: &Stage, now: Time) {
        let end = self.task.header.ends()[side].name.clone();
        let failure = match stage {
            Stage::Failed(failure) => Failure::new(failure.code, format!("at {end}, {}", failure.detail)),
            Stage::Interrupted(reason) => match self.task.pairing.count_interruption(false) {
                (_, 0) => return self.restart(&format!("interrupted at {end}: {reason}"), now),
                (count, _) => Failure::new(Code::Internal, too_many_interruptions(count, &end, reason)),
            },
            _ => return,
        };
        self.task.fail(failure, now);
    }

    pub(crate) fn store(&self) -> format::Task {
        let status = format::Status { waiting_for: self.waiting_for.clone(), ..Default::default() };
        self.task.store(format::Kind::Checkup { findings: self.findings.store() }, status)
    }

    pub(crate) fn restore(task: Task, findings: Vec<format::Finding>, status: format::Status) -> Self {
        Self { task, findings: Stored::restore(findings), waiting_for: status.waiting_for }
    }
}

impl Reconcile for Checkup {
    fn task(&self) -> &Task {
        &self.task
    }

    fn task_mut(&mut self) -> &mut Task {
        &mut self.task
    }

    fn start(&self) -> Time {
        Time::UNIX_EPOCH
    }

    fn uses_control_rate(&self) -> bool {
        !self.task.is_final()
    }

    fn on_reports(&mut self, snapshot: &AgentSnapshot, now: Time) {
        let reports = self.task.reports(snapshot);
        if !self.task.is_final() {
            self.task.on_refusals(&reports, now);
            if let Some((source, _)) = reports.timed(0) {
                self.task.allocations.on_health(source, &mut self.task.lifecycle, now);
            }
            if let Some((destination, _)) = reports.timed(1) {
                self.task.allocations.on_delivery(destination);
            }
            if let Some((side, stage)) = reports.ending() {
                self.on_ending(side, stage, now);
            }
        }
        self.task.on_obedience(&reports, self.waiting_for.is_some());
    }

    fn follow_agents(&mut self, seen: &mut Observation) {
        for side in 0..2 {
            if self.task.follow_agent(side, 0, seen).is_some() {
                self.restart(&self.task.agent_restarted(side), seen.now);
            }
        }
        let _ = self.task.steer(0, seen.ports);

        let name = |side: usize| &self.task.header.ends()[side].name;
        let away = self.task.pairing.absence(seen.agents(), seen.watching_since, seen.now);
        let gone = self.task.reports(seen.snapshot).gone(away, |side| self.waiting_for.as_ref() == Some(name(side)));
        self.waiting_for = gone.map(name).cloned();

        let settings = &seen.context.settings;
        if seen.now >= self.probes_until(self.task.allocations.lead(settings)) {
            self.findings = findings::judge(&self.task, &settings.topology, seen.agents());
            self.task.enter(State::Succeeded, "checked", seen.now);
        }
    }

    fn claim(&self, context: &mut PlanContext, now: Time) -> Claim {
        let active = !self.task.is_final() && self.waiting_for.is_none();
        self.task.base_claim(
            &Traffic::Floor.into(),
            ClaimState { active, sending: false, scanning: true },
            context,
            now,
        )
    }

    fn converge(&mut self, targets: Targets, snapshot: &AgentSnapshot, round: &mut Round) {
        let task = &mut self.task;
        task.converge(targets, &LeaseTerms::default(), round);
        if task.is_final() {
            task.drop_grant(snapshot, round.now);
        } else {
            task.renew_grant(GrantTerms::new(Work::Probe, true), round);
        }
        task.allocations.take_calls(&task.header, |_| None, round);
    }

    fn restart(&mut self, why: &str, now: Time) {
        self.task.next_attempt(why, now);
    }
}
