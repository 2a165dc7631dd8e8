//! Folds what the agents say into a task. Agents belong to tenants, so their numbers are never trusted to be sane.

use chrono::TimeDelta;
use spanlease_model::{
    Rate, Time,
    control::{Report, Stage},
    problem::{Code, Failure},
    transfer::{EventKind, Limit, PathState, State},
    units::{MAX_BYTES, format_size},
};

use super::{AgentState, Kind, Scan, Task, grants::SPARE_LASTS};

const MAX_INTERRUPTIONS: u32 = 5;
/// Beyond the controllers' lead time, how long a new task's agents have to reach each other.
const MEET_WITHIN: TimeDelta = TimeDelta::seconds(6);
/// An agent that is away, and that its peer cannot reach either, pauses its task after this long.
const PAUSE_AFTER: TimeDelta = TimeDelta::seconds(2);
/// With no such evidence, the data may still be flowing, and only the grant's own life is a reason to stop.
const GIVE_UP_AFTER: TimeDelta = TimeDelta::minutes(15);
/// A task that has not been scanned yet waits this long for an agent.
const SCAN_WAITS: TimeDelta = TimeDelta::seconds(60);

/// A gateway that holds a transfer back for this long is planned for.
const SLOW_AFTER: TimeDelta = TimeDelta::seconds(3);

/// What one agent last said about a grant.
#[derive(Clone, Debug, Default)]
pub(crate) struct Heard {
    pub(crate) report: Option<(Report, Time)>,
    pub(crate) refusal: Option<String>,
    pub(crate) stopped: bool,
}

impl Task {
    /// `heard` is from the source, then from the destination.
    pub(crate) fn absorb(&mut self, heard: [&Heard; 2], now: Time) {
        let reports =
            heard.map(|heard| heard.report.as_ref().filter(|(report, _)| report.attempt == self.pairing.attempt));
        if !self.is_final() {
            self.absorb_refusal(heard, now);
            if let Some((source, _)) = reports[0].filter(|_| self.leg().is_none()) {
                self.absorb_health(source, now);
            }
            if let Some((destination, at)) = reports[1] {
                self.absorb_tally(destination, *at, now);
            }
            let [source, destination] = reports.map(|report| report.and_then(|(report, _)| report.limited_by));
            self.status.limited_by =
                destination.filter(|limit| *limit == Limit::Cpu && source != Some(Limit::Grant)).or(source);
            self.absorb_slowness(now);
            for (report, _) in reports.into_iter().flatten() {
                self.avoid_ports(&report.busy_ports);
            }
            let mut stages: Vec<(usize, &Stage)> =
                (0..2).filter_map(|side| Some((side, &reports[side]?.0.stage))).collect();
            // One side's failure often interrupts the other, and is the real news.
            stages.sort_by_key(|(_, stage)| matches!(stage, Stage::Interrupted(_)));
            if let Some(&(side, stage)) =
                stages.iter().find(|(_, stage)| !matches!(stage, Stage::Scanning | Stage::Scanned))
            {
                self.absorb_ending(side, stage, now);
            }
        }
        self.absorb_obedience(heard);
    }

    fn absorb_refusal(&mut self, heard: [&Heard; 2], now: Time) {
        let ends = [&self.source.name, &self.destination.name];
        let refusal = heard.iter().zip(ends).find_map(|(heard, end)| {
            Some(format!("the agent of {end} refuses its grant: {}", heard.refusal.as_ref()?))
        });
        if let Some(message) = refusal.clone().filter(|_| self.status.grant_refusal.is_none()) {
            self.note(EventKind::GrantRefused, message, now);
        }
        self.status.grant_refusal = refusal;
    }

    /// Measures a gateway whose disk or processor is slower than its grant.
    fn absorb_slowness(&mut self, now: Time) {
        let granted: Rate = self.allocations.iter().map(|allocation| allocation.granted).sum();
        let status = &mut self.status;
        let running = status.state == State::Running && status.scanned;
        let Some(cause) = status.limited_by.filter(|limit| running && !matches!(limit, Limit::Grant | Limit::Path))
        else {
            status.slow_since = None;
            status.ceiling.take_if(|(rate, _)| status.limited_by == Some(Limit::Grant) && granted.0 / 3 * 2 >= rate.0);
            return;
        };
        let seen = Rate(status.rate.0.saturating_add(status.rate.0 / 20)).clamp(Rate::MIN, Rate::MAX);
        let differs = status.ceiling.is_none_or(|(rate, _)| rate.0.abs_diff(seen.0) > rate.0 / 5);
        if now >= *status.slow_since.get_or_insert(now) + SLOW_AFTER && differs {
            status.ceiling = Some((seen, cause));
        }
    }

    pub(super) fn absorb_health(&mut self, report: &Report, now: Time) {
        for path in &report.paths {
            let Some(allocation) = self.allocations.iter_mut().find(|allocation| allocation.id == path.allocation)
            else {
                continue;
            };
            let (before, state) = (allocation.health.state, path.health.state);
            allocation.health = path.health.clone();
            allocation.needs_probe |= state == PathState::Down;
            allocation.down_since = (state == PathState::Down).then(|| allocation.down_since.unwrap_or(now));
            if state != before
                && !matches!((before, state), (PathState::Connecting, PathState::Up) | (_, PathState::Connecting))
            {
                let message = format!("{} is {state}", allocation.route.label());
                self.note(EventKind::PathChanged, message, now);
            }
        }
    }

    fn absorb_tally(&mut self, report: &Report, at: Time, now: Time) {
        if self.status.scanned && report.stage == Stage::Scanning {
            // The agent has restarted, and is about to get a new attempt.
            return;
        }
        for path in &report.paths {
            if let Some(allocation) = self.allocations.iter_mut().find(|allocation| allocation.id == path.allocation) {
                (allocation.delivered.1, allocation.dialled_back) = (path.delivered_bytes, path.health.dialled);
            }
        }
        let status = &mut self.status;
        let tally = &report.tally;
        status.tally = tally.clone();
        status.longest_stall_us = status.longest_stall_us.max(report.longest_stall_us);
        let (since, before) = *status.rate_sample.get_or_insert((at, tally.received_bytes));
        let span = (at - since).to_std().unwrap_or_default();
        if span.as_millis() >= if status.rate.is_zero() { 150 } else { 900 } {
            status.rate = Rate::of(tally.received_bytes.saturating_sub(before), span);
            status.rate_sample = Some((at, tally.received_bytes));
        }
        if !matches!(report.stage, Stage::Scanned | Stage::Finished) || !matches!(self.kind, Kind::Transfer(_)) {
            return;
        }
        let files_left = tally.needed_files.saturating_sub(tally.files.copied);
        status.remaining = Some((tally.needed_bytes.saturating_sub(tally.received_bytes).min(MAX_BYTES), files_left));
        if !std::mem::replace(&mut status.scanned, true) {
            let message = format!(
                "{} of {} files to copy, {}",
                tally.needed_files,
                tally.files.found,
                format_size(tally.needed_bytes)
            );
            self.note(EventKind::Scanned, message, now);
            let scan =
                Scan { found: tally.files.found, unchanged: tally.files.unchanged, needed_bytes: tally.needed_bytes };
            let first = *self.status.first_scan.get_or_insert(scan);
            // Exact, where the last report of an attempt that was killed may have been behind.
            self.status.carried =
                (first.needed_bytes.saturating_sub(scan.needed_bytes), scan.unchanged.saturating_sub(first.unchanged));
            // Most likely its storage was not mounted when the gateway came back, and copying nothing is no success.
            if first.found > 0 && scan.found == 0 {
                let detail = format!(
                    "the source at {} had files and is now empty; check that its storage is mounted, and copy again",
                    self.source.name
                );
                self.fail(Failure::new(Code::StorageError, detail), now);
            }
        }
    }

    fn absorb_ending(&mut self, side: usize, stage: &Stage, now: Time) {
        let end = [&self.source.name, &self.destination.name][side].clone();
        match stage {
            Stage::Finished if side == 1 && self.status.quote.is_some() => {
                let files = self.files();
                let message = format!(
                    "{} copied, {} unchanged, {} skipped, {} failed",
                    files.copied, files.unchanged, files.skipped, files.failed
                );
                self.enter(if files.failed == 0 { State::Succeeded } else { State::Partial }, message, now);
            }
            // Only its tenant or its window ends a reservation.
            Stage::Failed(_) if self.leg().is_some() => {}
            Stage::Failed(failure) => {
                self.fail(Failure::new(failure.code, format!("at {end}, {}", failure.detail)), now)
            }
            Stage::Interrupted(reason) => {
                // An outage is waited out, however long it lasts.
                let cut_off = self.allocations.iter().all(|it| it.retired || it.health.state == PathState::Down);
                let excused =
                    self.status.tally.files.copied > 0 || self.leg().is_some() || (cut_off && self.is_booked());
                self.pairing.interruptions = if excused { 1 } else { self.pairing.interruptions + 1 };
                if self.pairing.interruptions > MAX_INTERRUPTIONS {
                    self.fail(
                        Failure::new(
                            Code::Internal,
                            format!("{MAX_INTERRUPTIONS} attempts in a row were interrupted at {end}: {reason}"),
                        ),
                        now,
                    );
                } else {
                    self.restart(format!("interrupted at {end}: {reason}"), now);
                }
            }
            _ => {}
        }
    }

    /// Notes which lowered rates are known to be in force.
    fn absorb_obedience(&mut self, heard: [&Heard; 2]) {
        let Some(issued) = &self.pairing.issued else { return };
        let obeyed = |heard: &Heard| heard.report.as_ref().is_some_and(|(report, _)| report.version >= issued.version);
        // Either end can stop the traffic altogether, but only the source can lower it.
        let quiet = match self.status.state {
            State::Succeeded | State::Partial => true,
            state if state.is_final() => heard.iter().any(|heard| heard.stopped),
            _ if self.status.waiting_for.is_some() => heard.iter().any(|heard| obeyed(heard)),
            _ => obeyed(heard[0]),
        };
        if quiet {
            self.allocations.iter_mut().for_each(|allocation| allocation.lingering = None);
        }
    }

    /// Pauses for an agent that is gone, and fails a new task whose agents cannot meet.
    /// Absence counts only from `watching_since`, since a broker that was down could not have seen anyone.
    pub(crate) fn watch_agents(
        &mut self,
        agents: &[AgentState],
        heard: [&Heard; 2],
        lead: TimeDelta,
        watching_since: Time,
        now: Time,
    ) {
        let cut_off = |heard: &Heard| {
            heard
                .report
                .as_ref()
                .is_some_and(|(report, _)| report.paths.iter().all(|path| path.health.state == PathState::Down))
        };
        let Some(members) = &self.pairing.members else { return };
        let away = members.each_ref().map(|member| match agents.iter().find(|agent| agent.id == member.party.agent) {
            Some(agent) if agent.online => TimeDelta::zero(),
            agent => now - agent.map_or(watching_since, |agent| agent.last_seen.max(watching_since)),
        });
        if self.leg().is_some() {
            let absent = (0..2).find(|&side| !away[side].is_zero());
            return self.watch_leg(heard, absent.map(|side| [&self.source, &self.destination][side].name.clone()), now);
        }
        let gone = (0..2).find(|&side| away[side] > if cut_off(heard[1 - side]) { PAUSE_AFTER } else { GIVE_UP_AFTER });
        self.status.waiting_for = gone.map(|side| [&self.source, &self.destination][side].name.clone());
        self.status.unattended = away.iter().any(|away| *away > SPARE_LASTS);
        if self.status.remaining.is_some() || self.transfer().is_none() {
            return;
        }
        let never_met = self
            .allocations
            .iter()
            .all(|it| it.delivered == (0, 0) && matches!(it.health.state, PathState::Down | PathState::Connecting));
        let overdue = now > self.pairing.attempt_began.max(watching_since) + MEET_WITHIN + lead;
        if let Some(side) =
            (0..2).find(|&side| away[side] > if never_met && overdue { PAUSE_AFTER } else { SCAN_WAITS })
        {
            let end = [&self.source, &self.destination][side];
            self.fail(
                Failure::new(Code::EndpointOffline, format!("endpoint {} has no agent connected", end.name)),
                now,
            );
        } else if never_met && overdue {
            let cause = self.status.grant_refusal.clone().unwrap_or_else(|| self.blocked_ports());
            self.fail(Failure::new(Code::Unreachable, cause), now);
        }
    }

    /// A transfer that was booked ahead or by a schedule waits for its agents, and one with no promise not for long.
    pub(crate) fn miss_agents(&mut self, failure: Failure, agents: &[AgentState], now: Time) {
        let absent = |end: &&super::End| !agents.iter().any(|agent| agent.endpoint == end.endpoint && agent.online);
        let absent = [&self.source, &self.destination].into_iter().find(absent).map(|end| end.name.clone());
        if self.leg().is_some() {
            return self.status.absent = absent;
        }
        if now < self.start() {
            return;
        }
        self.status.waiting_for = absent;
        if failure.code != Code::EndpointOffline || (!self.is_booked() && now > self.created_at + SCAN_WAITS) {
            self.fail(failure, now);
        }
    }

    pub(super) fn blocked_ports(&self) -> String {
        let describe = |it: &super::Allocation| {
            it.steering
                .map(|steering| format!("{} and {} ({})", steering.destination(), steering.source(), it.route.label()))
        };
        let sockets: Vec<String> = self.allocations.iter().filter(|it| !it.retired).filter_map(describe).collect();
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
