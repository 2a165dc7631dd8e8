//! The broker's state, and the rules by which it changes.
//!
//! [`BrokerState`] holds every live [`Record`], and is the only way to change one from outside this crate. A record is
//! a [`Transfer`], a [`Reservation`], a [`Checkup`] or a [`Schedule`], each in a folder of its own with private state.
//! What the first three share is in `task/`, `allocation/` and `agents/`.
//!
//! There is no I/O. The time is an argument, and random numbers follow from a seed that is one too.

#![deny(clippy::disallowed_methods)]

mod agents;
mod allocation;
mod attention;
mod capacity;
mod checkup;
mod circuit;
mod context;
#[cfg(test)]
#[path = "../../planner/src/fixtures.rs"]
mod fixtures;
mod header;
mod lifecycle;
mod other_traffic;
mod record;
mod reservation;
mod schedule;
mod settings;
mod simulation;
mod state;
mod stored;
mod tags;
mod task;
mod transfer;
mod workload;

use std::time::Duration;

use chrono::TimeDelta;
pub use spanlease_record_format::FORMAT;

pub use self::{
    agents::{AgentSnapshot, AgentState, LastReport, check_storage},
    allocation::{Answer, Holdings},
    capacity::EndpointCapacity,
    checkup::Checkup,
    circuit::{CarrierRefusal, Circuit, CircuitId, CircuitOrder, CircuitReport},
    header::{End, Header, Renaming, TenantRef},
    lifecycle::{Action, ITS_TENANT, timestamp},
    other_traffic::OtherTraffic,
    record::Record,
    reservation::{LegSpec, Reservation, ServiceTerms},
    schedule::{Recurrence, RunDeadline, Schedule, ScheduleSpec},
    settings::{ControllerTiming, EndpointLimits, Settings},
    simulation::{Bill, Conditions, Simulated, simulate},
    state::{BrokerState, CircuitChanges, Unbooked},
    tags::Tag,
    task::{Meter, Span, Task},
    transfer::{OnReservation, Transfer, TransferSpec},
};

/// How far ahead anything may start, and how long after its start it may end.
pub const FURTHEST: TimeDelta = TimeDelta::days(366);
/// How long one re-pack may spend in the solver. Tests must not depend on how busy the machine is.
const SOLVER_LIMIT: Duration = Duration::from_millis(if cfg!(test) { 60_000 } else { 25 });
