//! Any of the things that a tenant submits.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::{reservation::Reservation, schedule::Schedule, state::State, transfer::Transfer};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Task {
    Transfer(Box<Transfer>),
    Reservation(Box<Reservation>),
    Schedule(Box<Schedule>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum TaskKind {
    Transfer,
    Reservation,
    Schedule,
}

impl Task {
    pub fn id(&self) -> Uuid {
        match self {
            Self::Transfer(it) => it.id,
            Self::Reservation(it) => it.id,
            Self::Schedule(it) => it.id,
        }
    }

    pub fn kind(&self) -> TaskKind {
        match self {
            Self::Transfer(_) => TaskKind::Transfer,
            Self::Reservation(_) => TaskKind::Reservation,
            Self::Schedule(_) => TaskKind::Schedule,
        }
    }

    pub fn state(&self) -> State {
        match self {
            Self::Transfer(it) => it.state,
            Self::Reservation(it) => it.state,
            Self::Schedule(it) => it.state,
        }
    }

    /// It serialises as its own kind's routes show it, without `kind`.
    pub fn untagged(&self) -> impl Serialize {
        #[derive(Serialize)]
        #[serde(untagged)]
        enum Untagged<'a> {
            Transfer(&'a Transfer),
            Reservation(&'a Reservation),
            Schedule(&'a Schedule),
        }
        match self {
            Self::Transfer(it) => Untagged::Transfer(it),
            Self::Reservation(it) => Untagged::Reservation(it),
            Self::Schedule(it) => Untagged::Schedule(it),
        }
    }
}

impl TaskKind {
    /// Reads what [`Task::untagged`] wrote.
    pub fn parse(self, json: &str) -> serde_json::Result<Task> {
        match self {
            Self::Transfer => serde_json::from_str(json).map(Task::Transfer),
            Self::Reservation => serde_json::from_str(json).map(Task::Reservation),
            Self::Schedule => serde_json::from_str(json).map(Task::Schedule),
        }
    }
}

spanlease_model::display_as_json!(TaskKind);
