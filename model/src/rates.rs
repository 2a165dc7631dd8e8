//! The rates that a task holds on a path: forward over time, in reverse, and while it has no allocation.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Rate, Time};

/// What a path with no allocation may carry each way: heartbeats and acknowledgements.
pub const STANDBY_RATE: Rate = Rate(64_000);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct RateStep {
    #[schema(value_type = String, format = DateTime)]
    pub start: Time,
    #[schema(value_type = String, format = DateTime)]
    pub end: Time,
    pub rate_bps: Rate,
}

/// A transfer's reverse rate, for acknowledgements: 2% of the forward rate, and enough for a handshake.
pub fn reverse_of(forward: Rate) -> Rate {
    if forward.is_zero() { Rate::ZERO } else { Rate(forward.0.div_ceil(50)).max(STANDBY_RATE) }
}
