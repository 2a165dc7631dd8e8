//! What agents last said about their grants. Agents belong to tenants, so their numbers are never trusted to be sane.
//!
//! A report is a whole state and not a change, so one that a crash loses is made good by the next.

use std::{borrow::Cow, collections::BTreeMap};

use chrono::TimeDelta;
use spanlease_model::{
    Time,
    path_health::PathState,
    progress::{Limit, MAX_LISTED_PROBLEMS},
};
use spanlease_protocol::message::{CopyStats, GrantStatus, Report, Stage};
use uuid::Uuid;

use super::{member::AgentState, pairing::Pairing};

/// An agent that is away, and that its peer cannot reach either, pauses its task after this long.
const PAUSE_AFTER: TimeDelta = TimeDelta::seconds(2);
/// With no such evidence, the data may still be flowing, and only the grant's own life is a reason to stop.
const GIVE_UP_AFTER: TimeDelta = TimeDelta::minutes(15);

static NO_REPORT: LastReport = LastReport { report: None, refusal: None, stopped: false };

/// What one agent last said about a grant.
#[derive(Clone, Debug, Default)]
pub struct LastReport {
    pub report: Option<(Report, Time)>,
    pub refusal: Option<String>,
    pub stopped: bool,
}

impl LastReport {
    /// A refusal stands until the agent reports under another version of the grant.
    pub fn update(&mut self, status: GrantStatus, at: Time) {
        match status {
            GrantStatus::Report(report) => {
                self.refusal.take_if(|_| self.report.as_ref().is_none_or(|(last, _)| last.version != report.version));
                self.report = Some((*report, at));
            }
            GrantStatus::GrantRefused { reason, .. } => self.refusal = Some(reason),
            GrantStatus::Stopped { .. } => self.stopped = true,
        }
    }

    pub(crate) fn of_attempt(&self, attempt: u32) -> Option<&(Report, Time)> {
        self.report.as_ref().filter(|(report, _)| report.attempt == attempt)
    }
}

/// The agents that matter to an operation, and what they have said.
#[derive(Default)]
pub struct AgentSnapshot {
    pub agents: Vec<AgentState>,
    /// By grant and agent.
    pub reports: BTreeMap<(Uuid, Uuid), LastReport>,
}

impl AgentSnapshot {
    /// Whether all of a task's agents have said something.
    pub(crate) fn has_heard(&self, pairing: &Pairing) -> bool {
        self.by_pair(pairing).into_iter().flatten().all(|last| !std::ptr::eq(last, &NO_REPORT))
    }

    /// For each pair: from the source, then from the destination.
    pub(crate) fn by_pair(&self, pairing: &Pairing) -> Vec<[&LastReport; 2]> {
        let last = |pair, agent| self.reports.get(&(pairing.grant_id(pair), agent)).unwrap_or(&NO_REPORT);
        let pairs = (0..).zip(pairing.pairs());
        pairs.map(|(pair, members)| members.each_ref().map(|member| last(pair, member.party.agent))).collect()
    }
}

/// What a task's source and destination last said, as if it had one pair.
pub(crate) struct Reports<'a> {
    last: [Cow<'a, LastReport>; 2],
    attempt: u32,
}

impl Reports<'_> {
    /// By side, of whichever attempt.
    pub(crate) fn last(&self) -> [&LastReport; 2] {
        [&self.last[0], &self.last[1]]
    }

    /// One side's report on the attempt under way, and when it came.
    pub(crate) fn timed(&self, side: usize) -> Option<&(Report, Time)> {
        self.last[side].of_attempt(self.attempt)
    }

    /// By side, on the attempt under way.
    pub(crate) fn current(&self) -> [Option<&Report>; 2] {
        [0, 1].map(|side| self.timed(side).map(|(report, _)| report))
    }

    pub(crate) fn busy_ports(&self) -> impl Iterator<Item = u16> {
        self.current().into_iter().flatten().flat_map(|report| report.busy_ports.iter().copied())
    }

    /// The side whose attempt is over, and how. One side's failure often interrupts the other, and is the real news.
    pub(crate) fn ending(&self) -> Option<(usize, &Stage)> {
        let stages = (0..2).filter_map(|side| Some((side, &self.current()[side]?.stage)));
        let ended = stages.filter(|(_, stage)| !matches!(stage, Stage::Scanning | Stage::Scanned | Stage::Stored));
        ended.min_by_key(|(_, stage)| matches!(stage, Stage::Interrupted(_)))
    }

    /// Whether this side's peer says that all their paths are down.
    pub(crate) fn is_cut_off(&self, side: usize) -> bool {
        let report = self.last[1 - side].report.as_ref();
        report.is_some_and(|(report, _)| report.paths.iter().all(|path| path.health.state == PathState::Down))
    }

    /// The side that has been `away` long enough to pause the task. `is_lost` adds to the peer's own evidence.
    pub(crate) fn gone(&self, away: [TimeDelta; 2], is_lost: impl Fn(usize) -> bool) -> Option<usize> {
        (0..2)
            .find(|&side| away[side] > if is_lost(side) || self.is_cut_off(side) { PAUSE_AFTER } else { GIVE_UP_AFTER })
    }
}

pub(crate) fn add_stats(sum: &mut CopyStats, part: &CopyStats) {
    for (sum, part) in [
        (&mut sum.files.found, part.files.found),
        (&mut sum.files.copied, part.files.copied),
        (&mut sum.files.unchanged, part.files.unchanged),
        (&mut sum.files.skipped, part.files.skipped),
        (&mut sum.files.failed, part.files.failed),
        (&mut sum.needed_files, part.needed_files),
        (&mut sum.needed_bytes, part.needed_bytes),
        (&mut sum.received_bytes, part.received_bytes),
        (&mut sum.needed_hole_bytes, part.needed_hole_bytes),
        (&mut sum.received_hole_bytes, part.received_hole_bytes),
        (&mut sum.discarded_bytes, part.discarded_bytes),
        (&mut sum.space_bytes.0, part.space_bytes.0),
        (&mut sum.to_delete, part.to_delete),
        (&mut sum.deleted, part.deleted),
    ] {
        *sum = sum.saturating_add(part);
    }
    (sum.listed, sum.space_bytes.1) = (sum.listed.max(part.listed), sum.space_bytes.1.max(part.space_bytes.1));
    sum.savings += part.savings;
    sum.blocked = sum.blocked.take().or(part.blocked.clone());
    for warning in &part.warnings {
        if !sum.warnings.contains(warning) {
            sum.warnings.push(warning.clone());
        }
    }
    sum.not_kept = sum.not_kept.take().or(part.not_kept.clone());
    sum.problems.extend(part.problems.iter().cloned());
    sum.problems.sort_by_key(|problem| problem.skipped);
    sum.problems.truncate(MAX_LISTED_PROBLEMS);
}

/// Trouble anywhere is trouble for all, and otherwise they have come as far as the slowest.
fn common_stage(stages: &[&Stage]) -> Stage {
    let urgency = |stage: &&&Stage| match stage {
        Stage::Failed(_) => 0,
        Stage::Unshared => 1,
        Stage::Interrupted(_) => 2,
        Stage::Scanning => 3,
        Stage::Scanned => 4,
        Stage::Finished => 5,
        Stage::Stored => 6,
    };
    stages.iter().min_by_key(urgency).map_or(Stage::Scanning, |stage| (*stage).clone())
}

/// Makes one report for each side out of those of all pairs. `pair_of` says whose an allocation is.
pub(crate) fn merge_reports<'a>(
    snapshot: &'a AgentSnapshot,
    pairing: &Pairing,
    pair_of: impl Fn(Uuid) -> Option<u8>,
) -> Reports<'a> {
    let (pairs, attempt) = (snapshot.by_pair(pairing), pairing.attempt());
    if let [only] = pairs[..] {
        return Reports { last: only.map(Cow::Borrowed), attempt };
    }
    let last = [0, 1].map(|side| {
        let reports: Vec<_> = pairs.iter().map(|pair| pair[side].of_attempt(attempt)).collect();
        let stages: Vec<_> = reports.iter().map(|it| it.map_or(&Stage::Scanning, |(it, _)| &it.stage)).collect();
        let version = reports.iter().map(|it| it.map(|(it, _)| it.version)).min().flatten().unwrap_or_default();
        let mut all = Report { attempt, version, stage: common_stage(&stages), ..Report::default() };
        for (pair, report) in (0..).zip(&reports).filter_map(|(pair, report)| Some((pair, &report.as_ref()?.0))) {
            let at_work = !pairing.has_stored(pair);
            add_stats(&mut all.stats, &report.stats);
            // A pair that is done has no allocation, and what becomes of its lanes says nothing of the paths.
            let own = report.paths.iter().filter(|path| pair_of(path.allocation) == Some(pair));
            all.paths.extend(own.filter(|_| at_work || side == 1).cloned());
            all.busy_ports.extend(&report.busy_ports);
            all.longest_stall_us = all.longest_stall_us.max(report.longest_stall_us);
            if at_work && all.limited_by != Some(Limit::Grant) {
                all.limited_by = report.limited_by.or(all.limited_by);
            }
        }
        Cow::Owned(LastReport {
            report: reports.iter().flatten().map(|(_, at)| *at).max().map(|at| (all, at)),
            refusal: pairs.iter().find_map(|pair| pair[side].refusal.clone()),
            stopped: pairs.iter().all(|pair| pair[side].stopped),
        })
    });
    Reports { last, attempt }
}
