//! Changes that follow from a transfer's agents: finding them, their reports, and the end of an attempt.

use rand::Rng;
use spanlease_api_types::{event::EventKind, state::State};
use spanlease_model::{
    Name, Time,
    path_health::PathState,
    problem::{Code, Failure},
    progress::FileCounts,
    units::format_size,
};
use spanlease_protocol::message::{Report, Stage};

use crate::{
    agents::{AgentState, Member, Reports},
    task::{Booked, Observation, Reconcile, blocked_ports, too_many_interruptions},
    transfer::{
        Transfer,
        liveness::{self, SCAN_WAITS},
    },
    workload::Volume,
};

impl Transfer {
    /// Fails unless both endpoints have an agent that can do its part. One that a reservation carries only checks that.
    pub(crate) fn find_agents(&mut self, agents: &[AgentState], rng: &mut impl Rng, now: Time) -> Result<(), Failure> {
        if !self.has_own_paths() {
            return Member::choose_pair(self.header().ends(), agents, self.storage_needs(), now).map(drop);
        }
        self.task.pair(self.storage_needs(), agents, self.start(), now)?;
        self.task.pairing.set_pairs(liveness::possible_pairs(self, agents, Time::UNIX_EPOCH, now));
        self.task.allocations.match_pairs(&self.task.pairing, rng, now);
        Ok(())
    }

    /// Until it has found its agents, it waits for them while it has a promise or time.
    pub(super) fn on_no_agents(&mut self, failure: Failure, agents: &[AgentState], now: Time) {
        if now < self.start() {
            return;
        }
        self.waits.set_absent(self.task.offline_end(agents));
        let waits = self.is_booked() || self.has_time(now) || now <= self.header().created_at + SCAN_WAITS;
        if failure.code != Code::EndpointOffline || !waits {
            self.fail(failure, now);
        }
    }

    /// Takes the agents of its carrier.
    pub(in crate::transfer) fn take_agents(&mut self, members: [Member; 2], now: Time) -> Result<(), Failure> {
        (0..2)
            .try_for_each(|side| self.storage_needs()[side].check(self.header().ends()[side], &members[side].hello))?;
        let changed = self.task.pairing.pairs().first().and_then(|old| (0..2).find(|&side| old[side] != members[side]));
        self.task.pairing.set_pairs(vec![members]);
        if let Some(side) = changed {
            self.restart(&self.task.agent_restarted(side), now);
        }
        Ok(())
    }

    /// From now on, one pair does all the work.
    pub(super) fn keep_one_pair(&mut self, pair: usize, why: &str, now: Time) {
        let moved = self.task.pairing.keep_only(pair);
        self.task.allocations.keep_first_pair(moved);
        self.restart(&format!("{why}, so one pair of agents does all the work"), now);
    }

    /// Pauses for an agent that is gone, or for agents that cannot meet, and fails if there is no time for that.
    pub(super) fn watch_liveness(&mut self, seen: &Observation) {
        let (liveness, now) = (liveness::assess(self, seen), seen.now);
        if liveness.returned {
            self.task.pairing.begin_attempt_at(now);
        }
        self.waits.set_liveness(liveness.absent, liveness.long_absent, liveness.silent);
        if let Some(pair) = liveness.only_pair {
            return self.keep_one_pair(pair.into(), &blocked_ports(&self.task), now);
        }
        let unreachable = liveness.failure.as_ref().filter(|failure| failure.code == Code::Unreachable);
        self.waits.set_unreachable(unreachable.map(|failure| failure.detail.clone()));
        if let Some(failure) = liveness.failure.filter(|_| !self.has_time(now)) {
            self.fail(failure, now);
        }
    }

    pub(super) fn on_progress(&mut self, reports: &Reports, now: Time) {
        self.task.on_refusals(reports, now);
        if let Some((source, _)) = reports.timed(0) {
            self.task.allocations.on_health(source, &mut self.task.lifecycle, now);
        }
        let measured_before = self.throughput.measured_at();
        if let Some((destination, at)) = reports.timed(1).filter(|(report, _)| !self.progress.would_go_back(report)) {
            self.on_delivery(destination, *at, now);
        }
        let current = reports.current();
        if let Some(source) = current[0] {
            self.progress.on_listed(&source.stats);
        }
        let blocked = (0..2).find_map(|side| Some((side, current[side]?.stats.blocked.as_ref()?)));
        self.waits
            .set_storage(blocked.map(|(side, cause)| format!("at {}, {cause}", self.task.header.ends()[side].name)));
        let granted = self.task.allocations.iter().map(|allocation| allocation.granted).sum();
        let running = self.task.lifecycle.state() == State::Running && self.progress.is_scanned();
        self.throughput.on_limits(current.map(|report| report?.limited_by), granted, running, now);
        if self.throughput.measured_at() != measured_before {
            self.note_limit();
        }
        if let Some((side, stage)) = reports.ending() {
            self.on_attempt_ended(side, stage, now);
        }
    }

    fn on_delivery(&mut self, report: &Report, at: Time, now: Time) {
        let (stats, scan_ended) = (&report.stats, self.progress.on_report(report));
        self.task.allocations.on_delivery(report);
        self.throughput.on_stall(report.longest_stall_us);
        if self.progress.is_scanned() {
            self.throughput.on_received(stats.received_bytes, self.progress.savings().total(), at);
        }
        if !scan_ended || self.spec.verify {
            return;
        }
        let (is_first, Volume { bytes, files, .. }) =
            (self.progress.on_scanned(), self.progress.remaining().unwrap_or_default());
        let found = format!("{files} of {} files to copy, {}", stats.files.found, format_size(bytes));
        self.task.lifecycle.note(EventKind::Scanned, found, now);
        let (needed, free) = stats.space_bytes;
        if is_first && needed > free {
            let ([needed, free, missing], end) =
                ([needed, free, needed - free].map(format_size), &self.header().destination.name);
            let detail = format!("at {end}, the destination needs {needed} and has {free} free; {missing} is missing");
            self.fail(Failure::new(Code::NoSpace, detail), now);
        }
    }

    fn on_attempt_ended(&mut self, side: usize, stage: &Stage, now: Time) {
        let end = self.header().ends()[side].name.clone();
        match stage {
            Stage::Finished if side == 1 && (self.promise.quote.is_some() || self.spec.verify) => {
                let FileCounts { copied, unchanged, skipped, failed, .. } = self.progress.files();
                let message = format!("{copied} copied, {unchanged} unchanged, {skipped} skipped, {failed} failed");
                self.enter(if failed == 0 { State::Succeeded } else { State::Partial }, message, now);
            }
            Stage::Failed(failure) => {
                self.fail(Failure::new(failure.code, format!("at {end}, {}", failure.detail)), now)
            }
            Stage::Unshared if self.task.pairing.other_pairs() > 0 => {
                self.keep_one_pair(0, &format!("the agents of {end} do not share their storage"), now)
            }
            Stage::Interrupted(reason) => self.on_interrupted(&end, reason, now),
            _ => {}
        }
    }

    /// The next attempt follows at once, after a pause, or not at all.
    fn on_interrupted(&mut self, end: &Name, reason: &str, now: Time) {
        if self.waits.retry_at().is_none() {
            // An outage is waited out, however long it lasts.
            let cut_off = self.task.allocations.iter().all(|it| it.retired || it.health.state == PathState::Down);
            let excused = self.progress.has_advanced() || self.waits.for_storage() || (cut_off && self.is_booked());
            let (count, in_excess) = self.task.pairing.count_interruption(excused);
            let cause = too_many_interruptions(count, end, reason);
            match in_excess {
                0 => {}
                _ if self.has_time(now) => self.waits.back_off(in_excess, &cause, now),
                _ => return self.fail(Failure::new(Code::Internal, cause), now),
            }
        }
        if self.waits.retry_at().is_none_or(|at| now >= at) {
            self.restart(&format!("interrupted at {end}: {reason}"), now);
        }
    }
}
