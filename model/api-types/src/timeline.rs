//! Rates over time: what a task has had, what is booked on a link, and what is free.

use serde::{Deserialize, Serialize};
use spanlease_model::{Name, Rate, Time, path_health::PathState, rates::RateStep};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::task::TaskKind;

/// A task at one moment. Its values hold until the next sample.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Sample {
    #[schema(value_type = String, format = DateTime)]
    pub at: Time,
    pub delivered_bytes: u64,
    pub paths: Vec<PathSample>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PathSample {
    pub allocation_id: Uuid,
    pub links: Vec<Name>,
    pub granted_bps: Rate,
    pub rate_bps: Rate,
    pub state: PathState,
}

/// What a reservation between two endpoints could have, without moving any transfer.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Availability {
    /// If nothing were booked.
    pub capacity_bps: Rate,
    /// Each with the least that is free within it.
    pub steps: Vec<RateStep>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct LinkCalendar {
    pub capacity_bps: Rate,
    #[schema(value_type = Vec<Name>, min_items = 2, max_items = 2)]
    pub between: [Name; 2],
    pub steps: Vec<CalendarStep>,
    /// The first 100 that are booked on the link in this time.
    pub tasks: Vec<LinkBooking>,
}

/// Rates are the most at any moment of the step: from the link's first site, then from its second.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CalendarStep {
    #[schema(value_type = String, format = DateTime)]
    pub start: Time,
    #[schema(value_type = String, format = DateTime)]
    pub end: Time,
    /// A drain covers some of it.
    pub drained: bool,
    #[schema(value_type = Vec<Rate>, min_items = 2, max_items = 2)]
    pub booked_bps: [Rate; 2],
    /// The part that the planner cannot move to make room.
    #[schema(value_type = Vec<Rate>, min_items = 2, max_items = 2)]
    pub fixed_bps: [Rate; 2],
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct LinkBooking {
    pub id: Uuid,
    pub kind: TaskKind,
    pub tenant: Name,
    #[schema(value_type = String, format = DateTime)]
    pub start: Time,
    #[schema(value_type = String, format = DateTime)]
    pub end: Time,
    pub peak_rate_bps: Rate,
}
