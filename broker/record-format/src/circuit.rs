//! The JSON in the `circuits.record` column.

use serde::{Deserialize, Serialize};
use spanlease_model::{Rate, Time};
use uuid::Uuid;

use crate::RateStep;

#[derive(Serialize, Deserialize)]
pub struct Circuit {
    pub orders: Vec<RateStep>,
    pub in_force: Rate,
    pub booked: Vec<RateStep>,
    pub awaited: Vec<Awaited>,
    pub denials: Vec<Denial>,
    pub error: Option<(String, Time)>,
    pub is_failing: bool,
    pub is_unsettled: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Awaited {
    pub by: Uuid,
    pub is_transfer: bool,
    pub demand: Vec<RateStep>,
    pub until: Time,
}

#[derive(Serialize, Deserialize)]
pub struct Denial {
    pub most: RateStep,
    pub reason: String,
    pub until: Time,
}
