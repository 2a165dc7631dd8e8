//! Transfers that recur.

use serde::{Deserialize, Serialize};
use spanlease_model::{Name, Rate, Time, options::CopyOptions};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::{
    state::State,
    transfer::{Location, Place},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSchedule {
    pub source: Location,
    pub destination: Location,
    /// Minute, hour, day of month, month and day of week. A sixth field, first, is the second.
    #[schema(example = "30 2 * * *")]
    pub cron: String,
    /// An IANA time zone.
    #[schema(example = "Europe/Berlin")]
    pub time_zone: String,
    /// Each run's deadline, in seconds from its scheduled time.
    pub within_s: Option<u64>,
    pub max_rate_bps: Option<Rate>,
    #[serde(default)]
    pub options: CopyOptions,
    /// Only these paths below the source, in every run.
    pub files: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Schedule {
    pub id: Uuid,
    pub tenant: Name,
    /// `scheduled`, `running` while a run is under way, `paused` or `cancelled`.
    pub state: State,
    pub source: Place,
    pub destination: Place,
    pub cron: String,
    pub time_zone: String,
    pub within_s: Option<u64>,
    pub max_rate_bps: Option<Rate>,
    /// Null wherever the paths are.
    pub options: Option<CopyOptions>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Time,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub next_run_at: Option<Time>,
    pub last_run: Option<Run>,
    /// What the next run is expected to copy, going by the earlier ones.
    #[serde(default)]
    pub expected: Option<ExpectedRun>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ExpectedRun {
    pub size_bytes: u64,
    pub files: u64,
    /// How many runs that is from.
    pub runs: u32,
    /// Room for that much is booked already. Only a schedule with `within_s` books ahead.
    pub booked: bool,
    /// Why it would not fit.
    pub risk: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Run {
    /// The transfer's id.
    pub id: Uuid,
    #[schema(value_type = String, format = DateTime)]
    pub scheduled_at: Time,
    pub state: State,
    pub late: bool,
}
