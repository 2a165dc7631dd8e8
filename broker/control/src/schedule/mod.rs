//! A transfer that recurs. Its runs never overlap, and each one that goes wrong raises an event.
//!
//! A run is stored in the same transaction as the time of the next, so a crash neither doubles nor hides one.

mod advance;
mod recurrence;

use chrono::TimeDelta;
use rand::Rng;
use spanlease_api_types::{
    event::EventKind,
    schedule::{self as api, Run},
    sharing::Permission,
    state::State,
};
use spanlease_model::{Rate, RootedPath, Time, options::CopyOptions, problem::Failure};
use spanlease_planner::new_id;
use uuid::Uuid;

use self::advance::Advance;
pub use self::recurrence::Recurrence;
use crate::{
    header::Header,
    lifecycle::{Action, Lifecycle, timestamp},
    stored::{Stored, format},
    task::Reconcile,
    transfer::{Transfer, TransferSpec},
    workload::Volume,
};

/// How many missed runs are counted at once.
const MAX_MISSED: usize = 10_000;

/// What was asked for.
#[derive(Clone, Debug, PartialEq)]
pub struct ScheduleSpec {
    pub paths: [RootedPath; 2],
    pub recurrence: Recurrence,
    pub within_s: Option<u64>,
    pub max_rate: Option<Rate>,
    pub options: CopyOptions,
    pub file_list: Option<Uuid>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Schedule {
    header: Header,
    spec: ScheduleSpec,
    lifecycle: Lifecycle,
    /// `None` while it is paused, and once it has ended.
    next_run: Option<Time>,
    last_run: Option<Run>,
    /// What the last few runs found to copy, and how many files they listed. Oldest first.
    earlier_runs: Vec<(Volume, u64)>,
    /// How many runs have been scanned.
    run_count: u32,
    advance: Option<Advance>,
    /// Why the next run could not be booked.
    risk: Option<String>,
}

/// What a schedule follows of one of its runs.
pub(crate) struct RunStatus {
    id: Uuid,
    state: State,
    late: bool,
    refusal: Option<String>,
    scanned: Option<(Volume, u64)>,
}

impl RunStatus {
    pub(crate) fn of(transfer: &Transfer) -> Self {
        let refusal = transfer.refusal().map(|refusal| refusal.detail.clone());
        Self {
            id: transfer.header().id,
            state: transfer.task().lifecycle.state(),
            late: transfer.is_late(),
            refusal,
            scanned: transfer.scanned(),
        }
    }
}

impl Schedule {
    pub(crate) fn new(header: Header, spec: ScheduleSpec, now: Time) -> Self {
        let (mut lifecycle, next_run) = (Lifecycle::new(State::Scheduled), spec.recurrence.after(now).next());
        let first = next_run.map(timestamp).unwrap_or_default();
        lifecycle.note(EventKind::Submitted, format!("its first run is at {first}"), now);
        let (last_run, earlier_runs, run_count, advance, risk) = Default::default();
        Self { header, spec, lifecycle, next_run, last_run, earlier_runs, run_count, advance, risk }
    }

    pub(crate) fn header(&self) -> &Header {
        &self.header
    }

    pub(crate) fn spec(&self) -> &ScheduleSpec {
        &self.spec
    }

    pub(crate) fn next_run(&self) -> Option<Time> {
        self.next_run
    }

    pub(crate) fn risk(&self) -> Option<&String> {
        self.risk.as_ref()
    }

    pub(crate) fn lifecycle(&self) -> &Lifecycle {
        &self.lifecycle
    }

    /// For its events.
    pub(crate) fn lifecycle_mut(&mut self) -> &mut Lifecycle {
        &mut self.lifecycle
    }

    /// The host of its inbox now allows this, from the next run on.
    pub(crate) fn follow_inbox(&mut self, allowed: Permission) {
        self.header.destination.allowed = allowed;
    }

    fn running(&self) -> Option<&Run> {
        self.last_run.as_ref().filter(|run| !run.state.is_final())
    }

    /// A run that is under way goes on, whatever is asked.
    pub(crate) fn act(&mut self, action: Action, who: &str, now: Time) {
        let (state, done) = match action {
            Action::Cancel | Action::Release | Action::ForceRelease => (State::Cancelled, "cancelled"),
            Action::Pause => (State::Paused, "paused"),
            Action::Resume if self.lifecycle.state() != State::Paused => return,
            Action::Resume => (if self.running().is_some() { State::Running } else { State::Scheduled }, "resumed"),
        };
        if self.lifecycle.enter(state, format!("{done} by {who}"), now) {
            self.next_run = self.spec.recurrence.after(now).next().filter(|_| action == Action::Resume);
            (self.advance, self.risk) = (None, None);
        }
    }

    /// The transfer to submit now and its scheduled time, if one is due. Of runs that were missed, only the last is
    /// made up.
    pub(crate) fn take_run(&mut self, rng: &mut impl Rng, now: Time) -> Option<(Header, TransferSpec, Time)> {
        let first = self.next_run.filter(|at| *at <= now)?;
        let missed: Vec<Time> =
            self.spec.recurrence.after(first).take_while(|at| *at <= now).take(MAX_MISSED).collect();
        let due = missed.last().copied().unwrap_or(first);
        let next = self.spec.recurrence.after(due).next();
        self.next_run = next;
        if !missed.is_empty() {
            let message =
                format!("{} runs from {} on were missed while the broker was down", missed.len(), timestamp(first));
            self.lifecycle.note(EventKind::RunSkipped, message, now);
        }
        let deadline = self.spec.within_s.map(|seconds| due + TimeDelta::seconds(seconds as i64));
        let obstacle = match self.running() {
            Some(run) => Some(format!("run {} has not finished", run.id)),
            None => (deadline.into_iter().chain(self.next_run).any(|at| at <= now))
                .then(|| "the broker was down until too late".into()),
        };
        if let Some(obstacle) = obstacle {
            self.lifecycle.note(
                EventKind::RunSkipped,
                format!("the run at {} is skipped: {obstacle}", timestamp(due)),
                now,
            );
            return None;
        }
        let [from, to] = self.spec.paths.clone();
        let spec = TransferSpec {
            from,
            to,
            schedule: Some(self.header.id),
            deadline,
            max_rate: self.spec.max_rate,
            options: self.spec.options.clone(),
            file_list: self.spec.file_list,
            ..TransferSpec::default()
        };
        Some((Header { id: new_id(now, rng), created_at: now, ..self.header.clone() }, spec, due))
    }

    /// The run that was due has been submitted as a transfer, or could not be.
    pub(crate) fn on_run_submitted(&mut self, submitted: Result<Uuid, Failure>, scheduled_at: Time, now: Time) {
        let due = timestamp(scheduled_at);
        match submitted {
            Ok(id) => {
                self.lifecycle.set_state(State::Running);
                self.last_run = Some(Run { id, scheduled_at, state: State::Scanning, late: false });
                self.lifecycle.note(EventKind::RunStarted, format!("the run at {due} is transfer {id}"), now);
            }
            Err(failure) => {
                self.lifecycle.note(EventKind::RunRefused, format!("the run at {due} is refused: {failure}"), now)
            }
        }
    }

    pub(crate) fn has_yet_to_follow(&self, transfer: &RunStatus) -> bool {
        self.running()
            .is_some_and(|run| run.id == transfer.id && (run.state, run.late) != (transfer.state, transfer.late))
    }

    /// Follows a run. Operators see events too, so its error is given only by its id.
    pub(crate) fn on_run_changed(&mut self, transfer: &RunStatus, now: Time) {
        let Some(run) = self.last_run.as_mut().filter(|run| run.id == transfer.id && !run.state.is_final()) else {
            return;
        };
        let (id, state, turned_late) = (run.id, transfer.state, transfer.late && !run.late);
        (run.state, run.late) = (state, transfer.late);
        if turned_late {
            self.lifecycle.note(EventKind::RunLate, format!("run {id} has passed its deadline"), now);
        }
        if state.is_final() {
            transfer.scanned.into_iter().for_each(|scanned| self.on_run_scanned(scanned));
            if self.lifecycle.state() == State::Running {
                self.lifecycle.set_state(State::Scheduled);
            }
            let (kind, outcome) = match &transfer.refusal {
                Some(refusal) => (EventKind::RunRefused, format!("is refused: {refusal}")),
                None if state == State::Succeeded => (EventKind::RunSucceeded, "has succeeded".into()),
                None => (EventKind::RunFailed, format!("has ended as {state}")),
            };
            self.lifecycle.note(kind, format!("run {id} {outcome}"), now);
        }
    }

    pub(crate) fn view(&self, for_operator: bool) -> api::Schedule {
        let named = !for_operator || self.header.by_operator;
        let place = |side: usize| self.header.ends()[side].place(named.then(|| self.spec.paths[side].clone()));
        api::Schedule {
            id: self.header.id,
            tenant: self.header.tenant.name.clone(),
            state: self.lifecycle.state(),
            source: place(0),
            destination: place(1),
            cron: self.spec.recurrence.cron.clone(),
            time_zone: self.spec.recurrence.zone.name().into(),
            within_s: self.spec.within_s,
            max_rate_bps: self.spec.max_rate,
            options: named.then(|| self.spec.options.clone()),
            created_at: self.header.created_at,
            next_run_at: self.next_run,
            last_run: self.last_run.clone(),
            expected: self.expected_run(),
        }
    }

    pub(crate) fn store(&self) -> format::Schedule {
        let Self { header, spec, lifecycle, next_run, last_run, earlier_runs, run_count, advance, risk } = self;
        format::Schedule {
            id: header.id,
            tenant: header.tenant.store(),
            by_operator: header.by_operator,
            created_at: header.created_at,
            ends: header.ends().map(Stored::store),
            paths: spec.paths.store(),
            recurrence: spec.recurrence.store(),
            within_s: spec.within_s,
            max_rate: spec.max_rate,
            options: spec.options.store(),
            file_list: spec.file_list,
            state: lifecycle.state().store(),
            next_run: *next_run,
            last_run: last_run.store(),
            earlier_runs: earlier_runs.store(),
            run_count: *run_count,
            advance: advance.store(),
            risk: risk.clone(),
        }
    }

    pub(crate) fn restore(form: format::Schedule) -> Self {
        let format::Schedule { id, by_operator, created_at, paths, within_s, max_rate, file_list, next_run, .. } = form;
        let (recurrence, options) = (Stored::restore(form.recurrence), Stored::restore(form.options));
        Self {
            header: Header::new(id, Stored::restore(form.tenant), by_operator, Stored::restore(form.ends), created_at),
            spec: ScheduleSpec { paths, recurrence, within_s, max_rate, options, file_list },
            lifecycle: Lifecycle::new(Stored::restore(form.state)),
            next_run,
            last_run: Stored::restore(form.last_run),
            earlier_runs: Stored::restore(form.earlier_runs),
            run_count: form.run_count,
            advance: Stored::restore(form.advance),
            risk: form.risk,
        }
    }
}
