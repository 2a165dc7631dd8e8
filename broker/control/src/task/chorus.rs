//! Makes one report for each end out of those of a transfer's pairs.

use std::borrow::Cow;

use spanlease_model::{
    Time,
    progress::{Limit, MAX_LISTED_PROBLEMS},
};
use spanlease_protocol::message::{Report, Stage, Tally};

use super::{LastReport, Task};

fn add(sum: &mut Tally, part: &Tally) {
    for (sum, part) in [
        (&mut sum.files.found, part.files.found),
        (&mut sum.files.copied, part.files.copied),
        (&mut sum.files.unchanged, part.files.unchanged),
        (&mut sum.files.skipped, part.files.skipped),
        (&mut sum.files.failed, part.files.failed),
        (&mut sum.needed_files, part.needed_files),
        (&mut sum.needed_bytes, part.needed_bytes),
        (&mut sum.received_bytes, part.received_bytes),
        (&mut sum.discarded_bytes, part.discarded_bytes),
        (&mut sum.space_bytes.0, part.space_bytes.0),
        (&mut sum.to_delete, part.to_delete),
        (&mut sum.deleted, part.deleted),
    ] {
        *sum = sum.saturating_add(part);
    }
    (sum.listed, sum.space_bytes.1) = (sum.listed.max(part.listed), sum.space_bytes.1.max(part.space_bytes.1));
    sum.blocked = sum.blocked.take().or(part.blocked.clone());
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

impl Task {
    fn current<'a>(&self, heard: &'a LastReport) -> Option<&'a (Report, Time)> {
        heard.report.as_ref().filter(|(report, _)| report.attempt == self.pairing.attempt)
    }

    /// `pairs` has what each pair's source and destination have said.
    pub fn in_unison<'a>(&self, pairs: &[[&'a LastReport; 2]]) -> [Cow<'a, LastReport>; 2] {
        if let [only] = pairs {
            return only.map(Cow::Borrowed);
        }
        [0, 1].map(|side| {
            let reports: Vec<_> = pairs.iter().map(|pair| self.current(pair[side])).collect();
            let stages: Vec<_> = reports.iter().map(|it| it.map_or(&Stage::Scanning, |(it, _)| &it.stage)).collect();
            let mut all = Report {
                attempt: self.pairing.attempt,
                version: reports.iter().map(|it| it.map(|(it, _)| it.version)).min().flatten().unwrap_or_default(),
                stage: common_stage(&stages),
                ..Report::default()
            };
            for (pair, report) in (0..).zip(&reports).filter_map(|(pair, report)| Some((pair, &report.as_ref()?.0))) {
                let at_work = !self.pairing.stored.contains(&pair);
                add(&mut all.tally, &report.tally);
                // A pair that is done has no allocation, and what becomes of its lanes says nothing of the paths.
                let own = report
                    .paths
                    .iter()
                    .filter(|path| self.allocations.iter().any(|it| (it.id, it.pair) == (path.allocation, pair)));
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
        })
    }

    /// Notes which pairs are done, and falls back on one if their sources have not seen the same tree.
    pub fn compare_pairs(&mut self, pairs: &[[&LastReport; 2]], now: Time) {
        if pairs.len() < 2 || self.is_final() {
            return;
        }
        let reports: Vec<Option<&Report>> = pairs.iter().map(|pair| self.current(pair[1]).map(|(it, _)| it)).collect();
        let stored = (0..).zip(&reports).filter(|(_, it)| it.is_some_and(|it| it.stage == Stage::Stored));
        self.pairing.stored.extend(stored.map(|(pair, _)| pair));
        let mut digests: Vec<_> = reports.iter().map(|it| it.and_then(|it| it.tally.listing_digest.as_ref())).collect();
        digests.dedup();
        if digests.len() > 1 && !digests.contains(&None) {
            let fullest = (0..pairs.len()).rev().max_by_key(|&pair| reports[pair].map(|it| it.tally.listed));
            let why = format!("the agents of {} did not see the same files", self.source.name);
            self.go_alone(fullest.unwrap_or(0), &why, now);
        }
    }
}
