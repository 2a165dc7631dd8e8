//! The broker's state, and the rules by which it changes. There is no I/O, and the time and random numbers are arguments.

#![deny(clippy::disallowed_methods)]

mod context;
#[cfg(test)]
#[path = "../../planner/src/fixtures.rs"]
mod fixtures;
mod record;
mod simulation;
mod state;
mod task;

use std::time::Duration;

use chrono::TimeDelta;

pub use self::{
    context::{ControllerTiming, EndpointLimits, PlanContext, Settings},
    record::{Action, FORMAT, Record, Recurrence, Reservation, Schedule, ServiceTerms},
    simulation::{Conditions, simulate},
    state::{AgentSnapshot, BrokerState},
    task::{
        AgentState, Answer, End, Kind, LastReport, LegSpec, Meter, OnReservation, Span, Task, TenantRef, TransferSpec,
        check_storage, timestamp,
    },
};

/// How far ahead anything may start, and how long after its start it may end.
pub const FURTHEST: TimeDelta = TimeDelta::days(366);
/// How long one re-pack may spend in the solver. Tests must not depend on how busy the machine is.
const SOLVER_LIMIT: Duration = Duration::from_millis(if cfg!(test) { 60_000 } else { 25 });
