//! Folds what the agents say into a task. Agents belong to tenants, so their numbers are never trusted to be sane.

use chrono::TimeDelta;
use spanlease_api_types::{event::EventKind, state::State};
use spanlease_model::{
    Rate, Time,
    path_health::{PathHealth, PathState, Transport},
    problem::{Code, Failure},
    progress::Limit,
    units::{MAX_BYTES, format_size},
};
use spanlease_protocol::message::{Report, Stage, Tally};

use super::{Kind, Scan, Task};

/// An attempt that has received more than this has made some of it durable.
const UNSAFE_BYTES: u64 = 64 << 20;
/// In characters.
const LONGEST_NOTE: usize = 300;

/// A gateway that holds a transfer back for this long is planned for.
const SLOW_AFTER: TimeDelta = TimeDelta::seconds(3);

/// What one agent last said about a grant.
#[derive(Clone, Debug, Default)]
pub struct LastReport {
    pub report: Option<(Report, Time)>,
    pub refusal: Option<String>,
    pub stopped: bool,
}

/// A path's first choice of transport is no news.
fn transport_change(before: &PathHealth, after: &PathHealth) -> Option<String> {
    match (before.transport, after.transport) {
        (Transport::Rdma, Transport::Quic) => {
            Some(format!("QUIC: {}", after.transport_note.as_ref()?.chars().take(LONGEST_NOTE).collect::<String>()))
        }
        (Transport::Quic, Transport::Rdma) => after.rdma.and(before.transport_note.as_ref()).map(|_| "RDMA".into()),
        _ => None,
    }
}

impl Task {
    /// `heard` is from the source, then from the destination.
    pub fn absorb(&mut self, heard: [&LastReport; 2], now: Time) {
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
            self.absorb_waiting(reports.map(|report| report.map(|(report, _)| &report.tally)));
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
                stages.iter().find(|(_, stage)| !matches!(stage, Stage::Scanning | Stage::Scanned | Stage::Stored))
            {
                self.absorb_ending(side, stage, now);
            }
        }
        self.absorb_obedience(heard);
    }

    fn absorb_refusal(&mut self, heard: [&LastReport; 2], now: Time) {
        let ends = [&self.source.name, &self.destination.name];
        let refusal = heard.iter().zip(ends).find_map(|(heard, end)| {
            Some(format!("the agent of {end} refuses its grant: {}", heard.refusal.as_ref()?))
        });
        if let Some(message) = refusal.clone().filter(|_| self.status.grant_refusal.is_none()) {
            self.note(EventKind::GrantRefused, message, now);
        }
        self.status.grant_refusal = refusal;
    }

    /// Takes in how far the source's listing has come, and whether either end is waiting for its storage.
    fn absorb_waiting(&mut self, tallies: [Option<&Tally>; 2]) {
        if let Some(source) = tallies[0].filter(|_| !self.status.scanned) {
            self.status.tally.listed = source.listed;
        }
        let mut ends = tallies.into_iter().zip([&self.source.name, &self.destination.name]);
        let blocked = ends.find_map(|(tally, end)| Some(format!("at {end}, {}", tally?.blocked.as_ref()?)));
        self.status.blocked = blocked.filter(|_| self.transfer().is_some());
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
            let moved = transport_change(&allocation.health, &path.health);
            let moved = moved.map(|change| format!("{} moved to {change}", allocation.route.label()));
            allocation.health = path.health.clone();
            allocation.needs_probe |= state == PathState::Down;
            allocation.down_since = (state == PathState::Down).then(|| allocation.down_since.unwrap_or(now));
            if state != before
                && !matches!((before, state), (PathState::Connecting, PathState::Up) | (_, PathState::Connecting))
            {
                let message = format!("{} is {state}", allocation.route.label());
                self.note(EventKind::PathChanged, message, now);
            }
            if let Some(message) = moved {
                self.note(EventKind::PathChanged, message, now);
            }
        }
    }

    fn absorb_tally(&mut self, report: &Report, at: Time, now: Time) {
        if self.status.scanned
            && (report.stage == Stage::Scanning || report.tally.needed_files < self.status.tally.needed_files)
        {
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
        let scan_is_done = matches!(report.stage, Stage::Scanned | Stage::Stored | Stage::Finished);
        if !(scan_is_done || status.scanned) || !matches!(self.kind, Kind::Transfer(_)) {
            return;
        }
        let (since, before) = *status.rate_sample.get_or_insert((at, tally.received_bytes));
        let span = (at - since).to_std().unwrap_or_default();
        if span.as_millis() >= if status.rate.is_zero() { 150 } else { 900 } {
            status.rate = Rate::of(tally.received_bytes.saturating_sub(before), span);
            status.rate_sample = Some((at, tally.received_bytes));
        }
        let files_left = tally.needed_files.saturating_sub(tally.files.copied);
        status.remaining = Some((tally.needed_bytes.saturating_sub(tally.received_bytes).min(MAX_BYTES), files_left));
        if !std::mem::replace(&mut status.scanned, true) && !self.verifies() {
            self.absorb_scan(tally, now);
        }
    }

    fn absorb_scan(&mut self, tally: &Tally, now: Time) {
        let status = &mut self.status;
        status.resent_bytes = status.resent_bytes.saturating_add(status.carried.0.saturating_sub(tally.received_bytes));
        status.carried = (tally.received_bytes, tally.files.copied);
        let (bytes, files) = status.remaining.unwrap_or_default();
        let is_first = status.first_scan.is_none();
        status.first_scan.get_or_insert(Scan { found: tally.listed, needed_bytes: tally.needed_bytes });
        self.note(
            EventKind::Scanned,
            format!("{files} of {} files to copy, {}", tally.files.found, format_size(bytes)),
            now,
        );
        let (needed, free) = tally.space_bytes;
        if is_first && needed > free {
            let [needed, free, missing] = [needed, free, needed - free].map(format_size);
            let detail = format!(
                "at {}, the destination needs {needed} and has {free} free; {missing} is missing",
                self.destination.name
            );
            self.fail(Failure::new(Code::NoSpace, detail), now);
        }
    }

    fn absorb_ending(&mut self, side: usize, stage: &Stage, now: Time) {
        let end = [&self.source.name, &self.destination.name][side].clone();
        match stage {
            Stage::Finished if side == 1 && (self.status.quote.is_some() || self.verifies()) => {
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
            Stage::Unshared if !self.pairing.partners.is_empty() => {
                self.go_alone(0, &format!("the agents of {end} do not share their storage"), now)
            }
            Stage::Interrupted(reason) if self.status.retry.is_some() => self.retry(&end, reason, now),
            Stage::Interrupted(reason) => {
                // An outage is waited out, however long it lasts.
                let cut_off = self.allocations.iter().all(|it| it.retired || it.health.state == PathState::Down);
                let (tally, (bytes, files)) = (&self.status.tally, self.status.carried);
                let progressed = self.status.scanned
                    && (tally.files.copied > files || tally.received_bytes > bytes.saturating_add(UNSAFE_BYTES));
                let excused = progressed
                    || self.status.blocked.is_some()
                    || self.leg().is_some()
                    || (cut_off && self.is_booked());
                self.pairing.interruptions = if excused { 1 } else { self.pairing.interruptions + 1 };
                self.retry(&end, reason, now);
            }
            _ => {}
        }
    }

    /// Notes which lowered rates are known to be in force.
    fn absorb_obedience(&mut self, heard: [&LastReport; 2]) {
        let Some(issued) = &self.pairing.issued else { return };
        let obeyed =
            |heard: &LastReport| heard.report.as_ref().is_some_and(|(report, _)| report.version >= issued.version);
        // Either end can stop the traffic altogether, but only the source can lower it.
        let quiet = match self.status.state {
            State::Succeeded | State::Partial => true,
            state if state.is_final() => heard.iter().any(|heard| heard.stopped),
            _ if self.is_stalled() => heard.iter().any(|heard| obeyed(heard)),
            _ => obeyed(heard[0]),
        };
        if quiet {
            self.allocations.iter_mut().for_each(|allocation| allocation.lingering = None);
        }
    }
}
