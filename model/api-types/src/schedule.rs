//! Transfers that recur.

use serde::{Deserialize, Serialize};
use spanlease_model::{EndpointRef, Name, Rate, Time, labels::Labels, options::CopyOptions};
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
    /// Give this or `destinations`.
    pub destination: Option<Location>,
    /// As for a transfer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub destinations: Vec<Location>,
    /// As for a transfer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub via: Vec<EndpointRef>,
    /// Minute, hour, day of month, month and day of week. A sixth field, first, is the second.
    #[schema(example = "30 2 * * *")]
    pub cron: String,
    /// An IANA time zone.
    #[schema(example = "Europe/Berlin")]
    pub time_zone: String,
    /// Each run's deadline, in seconds from its scheduled time.
    pub within_s: Option<u64>,
    /// In place of `within_s`: each run's deadline is the next such time of day, in the schedule's zone.
    #[schema(example = "06:00")]
    pub by: Option<String>,
    pub max_rate_bps: Option<Rate>,
    #[serde(default)]
    pub options: CopyOptions,
    /// Only these paths below the source, in every run.
    pub files: Option<Vec<String>>,
    /// Up to 16, such as `{"team": "vision"}`. Lists filter by them, and operators see them.
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    #[schema(value_type = BTreeMap<String, String>)]
    pub labels: Labels,
    /// Takes it although its source is not there yet, or an endpoint has never had an agent.
    #[serde(default)]
    pub unchecked: bool,
    /// Check it and show it, but store nothing.
    #[serde(default)]
    pub dry_run: bool,
}

/// What is left out stays as it is. A run that is under way keeps the terms that it began with.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ScheduleChange {
    /// Another path at the same endpoint.
    pub source: Option<Location>,
    /// Another path at the same endpoint.
    pub destination: Option<Location>,
    /// In place of `destination`: a path at each of its destinations, in their order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub destinations: Vec<Location>,
    pub cron: Option<String>,
    pub time_zone: Option<String>,
    /// Takes the place of `by` too. 0 leaves the runs without a deadline.
    pub within_s: Option<u64>,
    /// Takes the place of `within_s` too.
    pub by: Option<String>,
    /// 0 lifts the limit.
    pub max_rate_bps: Option<Rate>,
    /// Replaces them all.
    pub options: Option<CopyOptions>,
    /// Replaces them all.
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    pub labels: Option<Labels>,
    /// Takes a source that is not there yet.
    #[serde(default)]
    pub unchecked: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Schedule {
    pub id: Uuid,
    pub tenant: Name,
    /// `scheduled`, `running` while a run is under way, `paused` or `cancelled`.
    pub state: State,
    pub source: Place,
    /// The first, if there are several.
    pub destination: Place,
    /// All of them.
    #[serde(default)]
    pub destinations: Vec<Place>,
    #[serde(default)]
    pub via: Vec<Name>,
    pub cron: String,
    pub time_zone: String,
    pub within_s: Option<u64>,
    #[serde(default)]
    pub by: Option<String>,
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, String>)]
    pub labels: Labels,

    pub max_rate_bps: Option<Rate>,
    /// Null wherever the paths are.
    pub options: Option<CopyOptions>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Time,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub next_run_at: Option<Time>,
    pub last_run: Option<Run>,
    /// How the latest run that has ended, or could not begin, went.
    #[serde(default)]
    pub last_result: Option<RunResult>,
    /// It was made with `files`.
    #[serde(default)]
    pub has_file_list: bool,
    /// What could not be checked. Only the answer that makes or changes it has any.
    #[serde(default)]
    pub warnings: Vec<String>,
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
    /// Room for that much is booked already. Only a schedule with a deadline, one destination and no `via` books ahead.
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct RunResult {
    /// Null for a run that was skipped, or for which no transfer could be made. Its state is then `refused`.
    pub transfer_id: Option<Uuid>,
    #[schema(value_type = String, format = DateTime)]
    pub scheduled_at: Time,
    pub state: State,
    pub late: bool,
    /// Why it did not succeed, or what is doubtful about its success. It names no file.
    pub cause: Option<String>,
}
