//! A transfer that recurs. Its runs never overlap, and each one that goes wrong raises an event.

use chrono::TimeDelta;
use rand::Rng;
use serde::{Deserialize, Serialize};
use spanlease_api_types::{
    event::{Event, EventKind},
    schedule::{self as api, Run},
    state::State,
};
use spanlease_model::{Rate, RootedPath, Time, options::CopyOptions};
use uuid::Uuid;

use super::{Action, Recurrence};
use crate::task::{End, Kind, Task, TenantRef, TransferSpec, timestamp};

/// How many missed runs are counted at once.
const MAX_MISSED: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Schedule {
    pub id: Uuid,
    pub tenant: TenantRef,
    pub by_operator: bool,
    pub created_at: Time,
    pub ends: [End; 2],
    pub paths: [RootedPath; 2],
    pub recurrence: Recurrence,
    pub within_s: Option<u64>,
    pub max_rate: Option<Rate>,
    #[serde(default)]
    pub options: CopyOptions,
    #[serde(default)]
    pub file_list: Option<Uuid>,
    pub state: State,
    /// `None` while it is paused, and once it has ended.
    pub next_run: Option<Time>,
    pub last_run: Option<Run>,
    #[serde(skip)]
    pub events: Vec<Event>,
}

impl Schedule {
    pub fn note(&mut self, kind: EventKind, message: String, now: Time) {
        self.events.push(Event { id: 0, at: now, kind, state: self.state, message });
    }

    fn running(&self) -> Option<&Run> {
        self.last_run.as_ref().filter(|run| !run.state.is_final())
    }

    /// A run that is under way goes on, whatever is asked.
    pub(super) fn act(&mut self, action: Action, who: &str, now: Time) {
        let (state, done) = match action {
            Action::Cancel | Action::Release | Action::ForceRelease => (State::Cancelled, "cancelled"),
            Action::Pause => (State::Paused, "paused"),
            Action::Resume if self.state != State::Paused => return,
            Action::Resume => (if self.running().is_some() { State::Running } else { State::Scheduled }, "resumed"),
        };
        if !self.state.is_final() && state != self.state {
            self.state = state;
            self.next_run = self.recurrence.after(now).next().filter(|_| action == Action::Resume);
            self.note(EventKind::StateChanged, format!("{done} by {who}"), now);
        }
    }

    /// The transfer to submit now and its scheduled time, if one is due. Of runs that were missed, only the last is made up.
    pub fn take_run(&mut self, rng: &mut impl Rng, now: Time) -> Option<(Task, Time)> {
        let first = self.next_run.filter(|at| *at <= now)?;
        let missed: Vec<Time> = self.recurrence.after(first).take_while(|at| *at <= now).take(MAX_MISSED).collect();
        let due = missed.last().copied().unwrap_or(first);
        let next = self.recurrence.after(due).next();
        self.next_run = next;
        if !missed.is_empty() {
            let message =
                format!("{} runs from {} on were missed while the broker was down", missed.len(), timestamp(first));
            self.note(EventKind::RunSkipped, message, now);
        }
        let deadline = self.within_s.map(|seconds| due + TimeDelta::seconds(seconds as i64));
        let obstacle = match self.running() {
            Some(run) => Some(format!("run {} has not finished", run.id)),
            None => (deadline.into_iter().chain(self.next_run).any(|at| at <= now))
                .then(|| "the broker was down until too late".into()),
        };
        if let Some(obstacle) = obstacle {
            self.note(EventKind::RunSkipped, format!("the run at {} is skipped: {obstacle}", timestamp(due)), now);
            return None;
        }
        let [from, to] = self.paths.clone();
        let spec = TransferSpec {
            from,
            to,
            schedule: Some(self.id),
            deadline,
            max_rate: self.max_rate,
            options: self.options.clone(),
            file_list: self.file_list,
            ..TransferSpec::default()
        };
        let owner = (self.tenant.clone(), self.by_operator);
        Some((
            Task::new(spanlease_planner::new_id(now, rng), owner, self.ends.clone(), Kind::Transfer(spec), rng, now),
            due,
        ))
    }

    pub fn started(&mut self, id: Uuid, scheduled_at: Time, now: Time) {
        (self.state, self.last_run) =
            (State::Running, Some(Run { id, scheduled_at, state: State::Scanning, late: false }));
        self.note(EventKind::RunStarted, format!("the run at {} is transfer {id}", timestamp(scheduled_at)), now);
    }

    /// Follows a run. Operators see events too, so its error is given only by its id.
    pub fn observe(&mut self, task: &Task, now: Time) {
        let Some(run) = self.last_run.as_mut().filter(|run| run.id == task.id && !run.state.is_final()) else { return };
        let (id, state, turned_late) = (run.id, task.status.state, task.status.late && !run.late);
        (run.state, run.late) = (state, task.status.late);
        if turned_late {
            self.note(EventKind::RunLate, format!("run {id} has passed its deadline"), now);
        }
        if state.is_final() {
            if self.state == State::Running {
                self.state = State::Scheduled;
            }
            let (kind, outcome) = match &task.status.refusal {
                Some(refusal) => (EventKind::RunRefused, format!("is refused: {}", refusal.detail)),
                None if state == State::Succeeded => (EventKind::RunSucceeded, "has succeeded".into()),
                None => (EventKind::RunFailed, format!("has ended as {state}")),
            };
            self.note(kind, format!("run {id} {outcome}"), now);
        }
    }

    pub(super) fn view(&self, for_operator: bool) -> api::Schedule {
        let named = !for_operator || self.by_operator;
        let place = |side: usize| self.ends[side].place(named.then(|| self.paths[side].clone()));
        api::Schedule {
            id: self.id,
            tenant: self.tenant.name.clone(),
            state: self.state,
            source: place(0),
            destination: place(1),
            cron: self.recurrence.cron.clone(),
            time_zone: self.recurrence.zone.name().into(),
            within_s: self.within_s,
            max_rate_bps: self.max_rate,
            options: named.then(|| self.options.clone()),
            created_at: self.created_at,
            next_run_at: self.next_run,
            last_run: self.last_run.clone(),
        }
    }
}
