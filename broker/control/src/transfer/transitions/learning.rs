//! Times a transfer, and turns that into samples of its endpoints' figures.

use chrono::TimeDelta;
use spanlease_api_types::state::State;
use spanlease_model::{Rate, Time, capacity::Figure, options::Compare, path_health::PathState};
use uuid::Uuid;

use crate::{
    agents::AgentSnapshot,
    allocation::Allocation,
    capacity::Sample,
    context::PlanContext,
    task::Reconcile,
    transfer::{
        Contention, Transfer, limits,
        stopwatch::{Stopwatch, TELLING_AFTER},
        throughput::SLOW_AFTER,
    },
    workload::{Blame, Workload},
};

/// A long transfer gives a sample this often, and sooner if it is far slower than planned.
const LAP: TimeDelta = TimeDelta::seconds(60);
const FAR_SLOWER: f64 = 1.5;
/// The scan of fewer files is mostly the time to meet.
const TELLING_FILES: u64 = 1000;
const TROUBLED_LOSS: f64 = 0.005;

impl Transfer {
    /// Call this once its allocations have been moved.
    pub(super) fn follow_grant(&mut self, sharers: u32, now: Time) {
        let granted: Rate = self.task.allocations.iter().filter(|it| it.carries_data()).map(|it| it.granted).sum();
        let runs = self.task.lifecycle.state() == State::Running && self.progress.is_scanned() && !granted.is_zero();
        let stopwatch = self.throughput.stopwatch.take().filter(|_| runs);
        self.throughput.stopwatch = stopwatch
            .or_else(|| runs.then(|| Stopwatch::start((self.progress.done(), self.progress.savings()), granted, now)));
        self.throughput.stopwatch.iter_mut().for_each(|stopwatch| stopwatch.on_granted(granted, sharers, now));
    }

    pub(super) fn note_limit(&mut self) {
        let in_trouble = |it: &Allocation| {
            it.route.is_shared() || it.health.state == PathState::Down || it.health.loss >= TROUBLED_LOSS
        };
        let (limit, trouble) = (self.throughput.limited_by(), self.task.allocations.iter().any(in_trouble));
        self.throughput.stopwatch.iter_mut().for_each(|stopwatch| stopwatch.on_report(limit, trouble));
    }

    pub(crate) fn explain_grant(&mut self, full: &[Contention], context: &PlanContext, now: Time) {
        let runs = self.throughput.stopwatch.is_some() || self.fanout.as_ref().is_some_and(|it| !it.rate().is_zero());
        self.throughput.set_grant_limit(runs.then(|| limits::of_grant(self, full, context, now)).flatten());
    }

    /// What it has shown since it was last asked, by endpoint. `was_scanned` is from before the latest reports.
    pub(crate) fn take_samples(
        &mut self,
        was_scanned: bool,
        snapshot: &AgentSnapshot,
        context: &PlanContext,
    ) -> Vec<(Uuid, Sample)> {
        let Some(at) = self.task.reports(snapshot).timed(1).map(|(_, at)| *at) else { return Vec::new() };
        let mut samples = if was_scanned { self.take_lap(at, context) } else { self.scan_samples(at) };
        // A guest's agent must not be able to lower what its host is promised.
        samples.retain(|(side, sample)| !sample.is_limit || *side == 0 || self.header().destination.host.is_none());
        samples.into_iter().map(|(side, sample)| (self.header().ends()[side].endpoint, sample)).collect()
    }

    fn scan_samples(&self, at: Time) -> Vec<(usize, Sample)> {
        let Some((_, listed)) = self.scanned().filter(|(_, listed)| *listed >= TELLING_FILES) else {
            return Vec::new();
        };
        let took = (at - self.task.pairing.attempt_began().max(self.start())).max(TimeDelta::milliseconds(1));
        let only_lists = !self.spec.verify && self.spec.options.compare != Compare::Checksum;
        let is_limit = only_lists && took >= TELLING_AFTER && self.task.pairing.attempt() == 1 && self.has_own_paths();
        let sample = Sample {
            figure: Figure::Listing,
            value: (listed as f64 / took.as_seconds_f64()) as u64,
            is_limit,
            since: at - took,
        };
        vec![(0, sample), (1, sample)]
    }

    fn take_lap(&mut self, at: Time, context: &PlanContext) -> Vec<(usize, Sample)> {
        let Some(stopwatch) = &self.throughput.stopwatch else { return Vec::new() };
        let (took, done) = stopwatch.read(self.progress.done(), at);
        let work = Workload::as_measured(self.header(), done, self.gateways(), context);
        let saved = stopwatch.saved(self.progress.savings());
        let sent = done.bytes.saturating_sub(saved.total());
        let blame = stopwatch.blame(done, context.calendar.margins.wire_bits(sent, done.files), at);
        // Storage that stalls for a moment says nothing of its speed, until the stall is part of a longer stretch.
        let has_moved = done.bytes > 0 || done.hole_bytes > 0;
        let planned = work.seconds() * f64::from(stopwatch.sharers());
        let is_slow = blame != Blame::Network && took >= SLOW_AFTER && took.as_seconds_f64() > planned * FAR_SLOWER;
        let is_over = self.task.lifecycle.state() == State::Succeeded || took >= LAP || is_slow;
        if !is_over || !has_moved || took <= TimeDelta::zero() {
            return Vec::new();
        }
        // The end of a run is mostly the last sync, so it shows a limit only if it is the whole run or long.
        let is_tail = self.progress.done() != done && took < SLOW_AFTER;
        let mut samples =
            work.samples((at - took, at), if is_tail { Blame::Network } else { blame }, stopwatch.sharers());
        // Figures are of plain copies. Deltas read more than those, and compressed data is fewer packets.
        samples.retain(|_| saved.delta_bytes <= done.bytes / 16);
        for (_, sample) in
            samples.iter_mut().filter(|(_, it)| it.figure == Figure::Packets && !it.is_limit && saved.total() > 0)
        {
            sample.value = (sample.value as f64 * sent as f64 / done.bytes.max(1) as f64) as u64;
        }
        self.throughput.stopwatch = Some(stopwatch.lap((self.progress.done(), self.progress.savings()), at));
        samples
    }
}
