//! What is stored under one id: a task, a reservation with a task for each pair, or a schedule.
//!
//! These types are the stored format. A new field needs `#[serde(default)]`, and any other change a migration.

mod alternatives;
mod recurrence;
mod reservation;
mod schedule;
mod services;

use serde::{Deserialize, Serialize};
use spanlease_api_types::{
    event::{Event, EventKind},
    state::State,
    task::Task as View,
};
use spanlease_model::{RootedPath, Time};
use uuid::Uuid;

pub use self::{recurrence::Recurrence, reservation::Reservation, schedule::Schedule, services::ServiceTerms};
use crate::{
    context::Settings,
    task::{End, Task, TenantRef},
};

/// The version of this layout.
pub const FORMAT: i32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    Task(Box<Task>),
    Reservation(Box<Reservation>),
    Schedule(Box<Schedule>),
}

/// What can be asked of a record that has not ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Cancel,
    /// Ends a reservation as a success, once the copies that it carries have ended.
    Release,
    /// The same at once. Those copies fail.
    ForceRelease,
    Pause,
    Resume,
}

impl Record {
    pub fn id(&self) -> Uuid {
        match self {
            Self::Task(it) => it.id,
            Self::Reservation(it) => it.id,
            Self::Schedule(it) => it.id,
        }
    }

    pub fn tenant(&self) -> &TenantRef {
        match self {
            Self::Task(it) => &it.tenant,
            Self::Reservation(it) => &it.tenant,
            Self::Schedule(it) => &it.tenant,
        }
    }

    pub fn state(&self) -> State {
        match self {
            Self::Task(it) => it.status.state,
            Self::Reservation(it) => it.state,
            Self::Schedule(it) => it.state,
        }
    }

    pub fn kind_name(&self) -> &'static str {
        match self {
            Self::Task(task) if task.transfer().is_some() => "transfer",
            Self::Task(_) => "checkup",
            Self::Reservation(_) => "reservation",
            Self::Schedule(_) => "schedule",
        }
    }

    pub fn tasks(&self) -> &[Task] {
        match self {
            Self::Task(task) => std::slice::from_ref(task),
            Self::Reservation(it) => &it.legs,
            Self::Schedule(_) => &[],
        }
    }

    pub fn tasks_mut(&mut self) -> &mut [Task] {
        match self {
            Self::Task(task) => std::slice::from_mut(task),
            Self::Reservation(it) => &mut it.legs,
            Self::Schedule(_) => &mut [],
        }
    }

    /// Where a transfer, or a schedule's runs, write.
    pub fn destination(&self) -> Option<(&End, &RootedPath)> {
        match self {
            Self::Task(task) => Some((&task.destination, &task.transfer()?.to)),
            Self::Reservation(_) => None,
            Self::Schedule(it) => Some((&it.ends[1], &it.paths[1])),
        }
    }

    /// The ends to which it can bring its tenant's data.
    pub fn receivers(&self) -> Vec<&End> {
        match self {
            Self::Reservation(it) => it.legs.iter().flat_map(|leg| [&leg.source, &leg.destination]).collect(),
            _ => Vec::from_iter(self.destination().map(|(end, _)| end)),
        }
    }

    /// Those that are yet to be stored with it.
    pub fn events(&self) -> &[Event] {
        match self {
            Self::Task(it) => &it.events,
            Self::Reservation(it) => &it.events,
            Self::Schedule(it) => &it.events,
        }
    }

    pub fn events_mut(&mut self) -> &mut Vec<Event> {
        match self {
            Self::Task(it) => &mut it.events,
            Self::Reservation(it) => &mut it.events,
            Self::Schedule(it) => &mut it.events,
        }
    }

    pub fn note(&mut self, kind: EventKind, message: impl Into<String>, now: Time) {
        let state = self.state();
        self.events_mut().push(Event { id: 0, at: now, kind, state, message: message.into() });
    }

    pub fn is_dry_run(&self) -> bool {
        match self {
            Self::Task(task) => task.transfer().is_some_and(|spec| spec.dry_run),
            Self::Reservation(it) => it.dry_run,
            Self::Schedule(_) => false,
        }
    }

    /// Whether the reconciler still has work here.
    pub fn is_live(&self) -> bool {
        !self.state().is_final() || self.tasks().iter().any(Task::is_live)
    }

    pub fn risk(&self) -> Option<String> {
        match self {
            Self::Task(task) => task.status.risk.clone(),
            Self::Reservation(it) => it.risk(),
            Self::Schedule(_) => None,
        }
    }

    /// Until then the reconciler need not look at it.
    pub fn wakes_at(&self, settings: &Settings) -> Time {
        match self {
            Self::Schedule(it) => it.next_run.unwrap_or(Time::MAX_UTC),
            _ => self.tasks().iter().map(|task| task.wakes_at(settings)).min().unwrap_or(Time::MAX_UTC),
        }
    }

    /// Asking twice changes nothing.
    pub fn act(&mut self, action: Action, who: &str, now: Time) {
        match (self, action) {
            (Self::Task(task), Action::Cancel | Action::Release | Action::ForceRelease) => {
                task.enter(State::Cancelled, format!("cancelled by {who}"), now)
            }
            (Self::Task(task), _) => {
                (task.status.held_back, task.status.rebooked_at) = (action == Action::Pause, None);
                task.settle_state(now);
            }
            (Self::Reservation(it), Action::Cancel) => it.enter(State::Cancelled, format!("cancelled by {who}"), now),
            (Self::Reservation(it), Action::Release | Action::ForceRelease) => {
                it.enter(State::Succeeded, format!("released early by {who}"), now)
            }
            (Self::Reservation(it), _) => it.hold_back(action == Action::Pause, now),
            (Self::Schedule(it), action) => it.act(action, who, now),
        }
    }

    /// Call this after each change to its tasks, before it is stored.
    pub fn conclude(&mut self, now: Time) {
        match self {
            Self::Task(task) => task.meter_transfer(now),
            Self::Reservation(reservation) => reservation.follow_legs(now),
            Self::Schedule(_) => {}
        }
        let admitted = self.tasks().iter().any(Task::was_booked);
        if !self.is_live() && admitted && !self.is_dry_run() && self.state() != State::Refused {
            self.note(EventKind::Released, "all bandwidth has been given back", now);
        }
    }

    /// `None` for a checkup. Operators see names of files only in what an operator submitted.
    pub fn view(&self, for_operator: bool, now: Time) -> Option<View> {
        Some(match self {
            Self::Task(task) => View::Transfer(Box::new(task.as_transfer(for_operator)?)),
            Self::Reservation(it) => View::Reservation(Box::new(it.view(for_operator, now))),
            Self::Schedule(it) => View::Schedule(Box::new(it.view(for_operator))),
        })
    }
}
