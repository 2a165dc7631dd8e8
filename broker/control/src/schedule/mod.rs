//! A transfer that recurs. Its runs never overlap, and each one that goes wrong raises an event.
//!
//! A run is stored in the same transaction as the time of the next, so a crash neither doubles nor hides one.

mod advance;
mod recurrence;
mod stored;
mod view;

use rand::Rng;
use spanlease_api_types::{
    event::EventKind,
    schedule::{Run, RunResult},
    sharing::Permission,
    state::State,
};
use spanlease_model::{
    Rate, RootedPath, Time,
    labels::Labels,
    options::CopyOptions,
    problem::{Code, Failure},
};
use spanlease_planner::new_id;
use uuid::Uuid;

use self::advance::Advance;
pub use self::recurrence::{Recurrence, RunDeadline};
use crate::{
    context::PlanContext,
    header::{Header, Renaming},
    lifecycle::{Action, Lifecycle, timestamp},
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
    /// At its other destinations.
    pub other_paths: Vec<RootedPath>,
    pub recurrence: Recurrence,
    pub deadline: Option<RunDeadline>,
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
    last_result: Option<RunResult>,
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
    /// What went wrong, or is doubtful. It names no file.
    cause: Option<String>,
    scanned: Option<(Volume, u64)>,
}

impl ScheduleSpec {
    pub fn destination_paths(&self) -> impl Iterator<Item = &RootedPath> {
        self.paths[1..].iter().chain(&self.other_paths)
    }
}

impl RunStatus {
    pub(crate) fn of(transfer: &Transfer) -> Self {
        let shown = transfer.is_final().then(|| transfer.view_without_names());
        let cause = shown.and_then(|it| it.cause().or(it.warnings.into_iter().next()));
        Self {
            id: transfer.header().id,
            state: transfer.task().lifecycle.state(),
            late: transfer.is_late(),
            cause,
            scanned: transfer.scanned(),
        }
    }
}

impl Schedule {
    pub(crate) fn new(header: Header, spec: ScheduleSpec, now: Time) -> Self {
        let (mut lifecycle, next_run) = (Lifecycle::new(State::Scheduled), spec.recurrence.after(now).next());
        let first = next_run.map(timestamp).unwrap_or_default();
        lifecycle.note(EventKind::Submitted, format!("its first run is at {first}"), now);
        let (last_run, last_result, earlier_runs, run_count, advance, risk) = Default::default();
        Self { header, spec, lifecycle, next_run, last_run, last_result, earlier_runs, run_count, advance, risk }
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    pub fn spec(&self) -> &ScheduleSpec {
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
    pub(crate) fn follow_inbox(&mut self, endpoint: Uuid, allowed: Permission) {
        self.header.destinations_mut().filter(|end| end.endpoint == endpoint).for_each(|end| end.allowed = allowed);
    }

    pub(crate) fn rename(&mut self, renaming: &Renaming) {
        self.header.rename(renaming);
    }

    /// Whether it does the same copy at the same times.
    pub(crate) fn duplicates(&self, other: &Self) -> bool {
        let (own, theirs) = (&self.spec, &other.spec);
        let ends = |it: &Self| {
            Vec::from_iter([&it.header.source].into_iter().chain(it.header.destinations()).map(|end| end.endpoint))
        };
        (ends(self), &own.other_paths) == (ends(other), &theirs.other_paths)
            && (&own.paths, &own.recurrence, &own.options, own.file_list)
                == (&theirs.paths, &theirs.recurrence, &theirs.options, theirs.file_list)
    }

    /// Gives it other terms from the next run on. `allowed` is what the host of an inbox allows, at each destination.
    pub(crate) fn amend(
        &mut self,
        spec: ScheduleSpec,
        (labels, allowed, by_operator): (Labels, Vec<Permission>, bool),
        context: &mut PlanContext,
        now: Time,
    ) {
        if (&spec.paths, &spec.other_paths, &spec.options)
            != (&self.spec.paths, &self.spec.other_paths, &self.spec.options)
        {
            (self.earlier_runs, self.run_count) = (Vec::new(), 0);
            // Operators see only the paths that they have written themselves.
            self.header.by_operator &= by_operator;
        }
        if spec.recurrence != self.spec.recurrence && self.next_run.is_some() {
            self.next_run = spec.recurrence.after(now).next();
        }
        (self.spec, self.header.labels, self.risk) = (spec, labels, None);
        self.header.destinations_mut().zip(allowed).for_each(|(end, allowed)| end.allowed = allowed);
        self.release(context);
        let next = self.next_run.map(|at| format!("; the next run is at {}", timestamp(at)));
        self.lifecycle.note(EventKind::Changed, format!("its terms are changed{}", next.unwrap_or_default()), now);
    }

    fn run_with(&self, id: Uuid, deadline: Option<Time>, now: Time) -> (Header, TransferSpec) {
        let [from, to] = self.spec.paths.clone();
        let spec = TransferSpec {
            from,
            to,
            other_paths: self.spec.other_paths.clone(),
            schedule: Some(self.header.id),
            deadline,
            max_rate: self.spec.max_rate,
            options: self.spec.options.clone(),
            file_list: self.spec.file_list,
            ..TransferSpec::default()
        };
        (Header { id, created_at: now, ..self.header.clone() }, spec)
    }

    /// A run beside the scheduled ones, with as long as the next of those has. A dry run is none of its runs.
    pub(crate) fn extra_run(&self, id: Uuid, dry_run: bool, now: Time) -> Result<(Header, TransferSpec), Failure> {
        if let Some(run) = self.running().filter(|_| !dry_run) {
            return Err(Failure::new(
                Code::WrongState,
                format!("run {} has not finished, and runs never overlap", run.id),
            ));
        }
        let allowance = self.spec.deadline.and_then(|deadline| self.spec.recurrence.allowance(deadline, now));
        let (header, spec) = self.run_with(id, allowance.map(|allowance| now + allowance), now);
        Ok((header, TransferSpec { dry_run, schedule: spec.schedule.filter(|_| !dry_run), ..spec }))
    }

    fn on_run_missed(&mut self, scheduled_at: Time, cause: String) {
        self.last_result =
            Some(RunResult { transfer_id: None, scheduled_at, state: State::Refused, late: false, cause: Some(cause) });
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
        let deadline = self.spec.deadline.and_then(|deadline| self.spec.recurrence.deadline(deadline, due));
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
            self.on_run_missed(due, format!("it was skipped: {obstacle}"));
            return None;
        }
        let (header, spec) = self.run_with(new_id(now, rng), deadline, now);
        Some((header, spec, due))
    }

    /// The run that was due has been submitted as a transfer, or could not be.
    pub(crate) fn on_run_submitted(&mut self, submitted: Result<Uuid, Failure>, scheduled_at: Time, now: Time) {
        let due = timestamp(scheduled_at);
        match submitted {
            Ok(id) => {
                if self.lifecycle.state() == State::Scheduled {
                    self.lifecycle.set_state(State::Running);
                }
                self.last_run = Some(Run { id, scheduled_at, state: State::Scanning, late: false });
                self.lifecycle.note(EventKind::RunStarted, format!("the run at {due} is transfer {id}"), now);
            }
            Err(failure) => {
                self.on_run_missed(scheduled_at, failure.detail.clone());
                self.lifecycle.note(EventKind::RunRefused, format!("the run at {due} is refused: {failure}"), now)
            }
        }
    }

    pub(crate) fn has_yet_to_follow(&self, transfer: &RunStatus) -> bool {
        self.running()
            .is_some_and(|run| run.id == transfer.id && (run.state, run.late) != (transfer.state, transfer.late))
    }

    /// Follows a run. Operators see events too, so they name no file.
    pub(crate) fn on_run_changed(&mut self, transfer: &RunStatus, now: Time) {
        let Some(run) = self.last_run.as_mut().filter(|run| run.id == transfer.id && !run.state.is_final()) else {
            return;
        };
        let (id, scheduled_at, state, turned_late) =
            (run.id, run.scheduled_at, transfer.state, transfer.late && !run.late);
        (run.state, run.late) = (state, transfer.late);
        if turned_late {
            self.lifecycle.note(EventKind::RunLate, format!("run {id} has passed its deadline"), now);
        }
        if state.is_final() {
            transfer.scanned.into_iter().for_each(|scanned| self.on_run_scanned(scanned));
            if self.lifecycle.state() == State::Running {
                self.lifecycle.set_state(State::Scheduled);
            }
            let (late, cause) = (transfer.late, transfer.cause.clone());
            let because = cause.as_ref().map(|cause| format!(": {cause}")).unwrap_or_default();
            let (kind, outcome) = match state {
                State::Refused => (EventKind::RunRefused, format!("is refused{because}")),
                State::Succeeded => (EventKind::RunSucceeded, "has succeeded".into()),
                _ => (EventKind::RunFailed, format!("has ended as {state}{because}")),
            };
            self.last_result = Some(RunResult { transfer_id: Some(id), scheduled_at, state, late, cause });
            self.lifecycle.note(kind, format!("run {id} {outcome}"), now);
        }
    }
}
