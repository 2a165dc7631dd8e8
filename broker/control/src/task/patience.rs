//! How long a transfer waits out what may pass: an agent that is away, agents that cannot meet, and broken attempts.

use chrono::TimeDelta;
use spanlease_model::{
    Name, Time,
    path_health::PathState,
    problem::{Code, Failure},
};

use super::{AgentState, LastReport, Task, grants::SPARE_LASTS, pairing::Member, timestamp};

/// So many attempts in a row follow each other at once.
const MAX_INTERRUPTIONS: u32 = 5;
/// The pause before each further one doubles, up to this.
const LONGEST_PAUSE: TimeDelta = TimeDelta::seconds(60);
/// Nobody is there to submit a schedule's run or a booking again, so with no deadline it has this long.
const UNATTENDED_WAITS: TimeDelta = TimeDelta::hours(24);
/// An agent reports as soon as it has a grant, and then at least every second.
const FIRST_REPORT_WITHIN: TimeDelta = TimeDelta::seconds(1);
const REPORT_WITHIN: TimeDelta = TimeDelta::seconds(3);
/// Beyond the controllers' lead time, how long a new task's agents have to reach each other.
const MEET_WITHIN: TimeDelta = TimeDelta::seconds(6);
/// An agent that is away, and that its peer cannot reach either, pauses its task after this long.
const PAUSE_AFTER: TimeDelta = TimeDelta::seconds(2);
/// With no such evidence, the data may still be flowing, and only the grant's own life is a reason to stop.
const GIVE_UP_AFTER: TimeDelta = TimeDelta::minutes(15);
/// A task that has been neither scanned nor admitted yet waits this long for an agent.
const SCAN_WAITS: TimeDelta = TimeDelta::seconds(60);

pub(super) fn not_answering(end: &Name) -> String {
    format!("the agent of {end} does not answer the broker")
}

impl Task {
    /// While this holds, nothing that may pass fails it.
    pub(super) fn has_time(&self, now: Time) -> bool {
        let Some(spec) = self.transfer().filter(|spec| !spec.dry_run) else { return false };
        let unattended = spec.schedule.is_some() || spec.start.is_some();
        let until = spec.deadline.or(unattended.then(|| self.created_at.max(self.start()) + UNATTENDED_WAITS));
        until.is_some_and(|until| now < until)
    }

    /// Follows an attempt that was interrupted with the next: at once, after a pause, or not at all.
    pub(super) fn retry(&mut self, end: &Name, reason: &str, now: Time) {
        let too_many = self.pairing.interruptions.saturating_sub(MAX_INTERRUPTIONS);
        let cause = format!("{} attempts in a row were interrupted at {end}: {reason}", self.pairing.interruptions);
        match self.status.retry {
            Some((at, _)) if now < at => {}
            None if too_many > 0 && self.has_time(now) => {
                let at = now + TimeDelta::seconds(1 << too_many.min(8)).min(LONGEST_PAUSE);
                self.status.retry = Some((at, format!("{cause}; the next is at {}", timestamp(at))));
            }
            None if too_many > 0 => self.fail(Failure::new(Code::Internal, cause), now),
            _ => self.restart(format!("interrupted at {end}: {reason}"), now),
        }
    }

    /// Whether an agent that should be reporting on this attempt is not, as when its process is stopped.
    fn is_silent(&self, heard: &LastReport, now: Time) -> bool {
        let report = heard.report.as_ref().filter(|(report, _)| report.attempt == self.pairing.attempt);
        let due = report.map_or(self.pairing.attempt_began + FIRST_REPORT_WITHIN, |(_, at)| *at + REPORT_WITHIN);
        heard.refusal.is_none() && now > due
    }

    /// Pauses for an agent that is gone, or for agents that cannot meet, and fails a new task that has no time for that.
    /// Absence counts only from `watching_since`, since a broker that was down could not have seen anyone.
    pub fn watch_agents(
        &mut self,
        agents: &[AgentState],
        heard: [&LastReport; 2],
        lead: TimeDelta,
        watching_since: Time,
        now: Time,
    ) {
        let cut_off = |heard: &LastReport| {
            heard
                .report
                .as_ref()
                .is_some_and(|(report, _)| report.paths.iter().all(|path| path.health.state == PathState::Down))
        };
        if self.pairing.members.is_none() || self.status.behind.is_some() {
            return;
        }
        let absence = |member: &Member| match agents.iter().find(|agent| agent.id == member.party.agent) {
            Some(agent) if agent.online => TimeDelta::zero(),
            agent => now - agent.map_or(watching_since, |agent| agent.last_seen.max(watching_since)),
        };
        let away = [0, 1].map(|side| self.pairing.pairs().map(|pair| absence(&pair[side])).max().unwrap_or_default());
        let name = |side: usize| &[&self.source, &self.destination][side].name;
        if self.leg().is_some() {
            let absent = (0..2).find(|&side| !away[side].is_zero());
            return self.watch_leg(heard, absent.map(name).cloned(), now);
        }
        let before_scan = self.status.remaining.is_none() && self.transfer().is_some();
        let never_met = before_scan
            && self
                .allocations
                .iter()
                .all(|it| it.delivered == (0, 0) && matches!(it.health.state, PathState::Down | PathState::Connecting));
        // A pause changes the paths that the peer reports, so only the agent's return ends it.
        let awaited = |side: usize| self.status.waiting_for.as_ref() == Some(name(side));
        let is_lost = |side: usize| never_met || awaited(side) || cut_off(heard[1 - side]);
        let patience = |side: usize| if is_lost(side) { PAUSE_AFTER } else { GIVE_UP_AFTER };
        let gone = (0..2).find(|&side| away[side] > patience(side));
        let is_missed = |side: usize| never_met || (self.transfer().is_some() && cut_off(heard[1 - side]));
        let silent = (0..2).find(|&side| is_missed(side) && self.is_silent(heard[side], now));
        if never_met && gone.or(silent).is_none() && (self.status.waiting_for.is_some() || self.status.silent.is_some())
        {
            // Only now can the agents begin to look for each other.
            self.pairing.attempt_began = now;
        }
        self.status.waiting_for = gone.map(name).cloned();
        self.status.silent = silent.map(name).cloned();
        self.status.unattended = away.iter().any(|away| *away > SPARE_LASTS);
        let began = self.pairing.attempt_began.max(watching_since);
        let overdue = now > began + MEET_WITHIN + lead;
        let (apart, met): (Vec<u8>, Vec<u8>) =
            (0..self.pairing.pairs().count() as u8).partition(|&pair| self.is_out_of_touch(pair));
        if let (Some(&pair), true) =
            (met.first(), overdue && !self.status.scanned && !apart.is_empty() && away.iter().all(TimeDelta::is_zero))
        {
            return self.go_alone(pair.into(), &self.blocked_ports(), now);
        }
        // One that has a promise waits for its agents, however far its scan has come.
        let may_give_up = before_scan && !self.is_booked();
        let present = away.iter().all(TimeDelta::is_zero);
        let failure = match ((0..2).find(|&side| away[side] > SCAN_WAITS), silent) {
            (Some(side), _) if may_give_up => {
                Some(Failure::new(Code::EndpointOffline, format!("endpoint {} has no agent connected", name(side))))
            }
            (_, Some(side)) if may_give_up && never_met && present && now > began + SCAN_WAITS => {
                Some(Failure::new(Code::EndpointOffline, not_answering(name(side))))
            }
            (_, None) if never_met && overdue && present => {
                let cause = self.status.grant_refusal.clone().unwrap_or_else(|| self.blocked_ports());
                Some(Failure::new(Code::Unreachable, cause))
            }
            _ => None,
        };
        let unreachable = failure.as_ref().filter(|failure| failure.code == Code::Unreachable);
        self.status.unreachable = unreachable.map(|failure| failure.detail.clone());
        if let Some(failure) = failure.filter(|_| !self.has_time(now)) {
            self.fail(failure, now);
        }
    }

    /// A transfer that has yet to find its agents waits for them while it has a promise or time.
    pub fn miss_agents(&mut self, failure: Failure, agents: &[AgentState], now: Time) {
        let absent = |end: &&super::End| !agents.iter().any(|agent| agent.endpoint == end.endpoint && agent.online);
        let absent = [&self.source, &self.destination].into_iter().find(absent).map(|end| end.name.clone());
        if self.leg().is_some() {
            return self.status.absent = absent;
        }
        if now < self.start() {
            return;
        }
        self.status.waiting_for = absent;
        let waits = self.is_booked() || self.has_time(now) || now <= self.created_at + SCAN_WAITS;
        if failure.code != Code::EndpointOffline || !waits {
            self.fail(failure, now);
        }
    }

    pub(super) fn blocked_ports(&self) -> String {
        if let Some(cause) = self.allocations.iter().find_map(|it| it.health.missing_rdma()) {
            return format!("an agent runs with --transport rdma, and {cause}");
        }
        if !self.allocations.is_empty() && self.allocations.iter().all(|it| it.steering.is_none()) {
            return "its agents have no free port, or no address family in common".into();
        }
        let describe = |it: &super::Allocation| {
            it.steering
                .map(|steering| format!("{} and {} ({})", steering.destination(), steering.source(), it.route.label()))
        };
        let silent =
            |it: &&super::Allocation| !it.retired && matches!(it.health.state, PathState::Down | PathState::Connecting);
        let sockets: Vec<String> = self.allocations.iter().filter(silent).filter_map(describe).collect();
        let mut message = format!(
            "no UDP gets through between {} and {}: nothing answers at {}",
            self.source.name,
            self.destination.name,
            sockets.join(", nor at ")
        );
        if let Some(error) = self.allocations.iter().find_map(|allocation| allocation.controller_error()) {
            message += &format!("; {error}");
        }
        message
    }
}
