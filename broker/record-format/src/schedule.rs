//! A transfer that recurs.

use std::collections::BTreeMap;

use chrono_tz::Tz;
use serde::{Deserialize, Serialize};
use spanlease_model::{Rate, RootedPath, Time};
use uuid::Uuid;

use crate::{CopyOptions, End, Route, Segment, State, Tenant, Volume, is_default};

#[derive(Serialize, Deserialize)]
pub struct Schedule {
    pub id: Uuid,
    pub tenant: Tenant,
    pub by_operator: bool,
    pub created_at: Time,
    pub ends: [End; 2],
    pub paths: [RootedPath; 2],
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_destinations: Vec<End>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_paths: Vec<RootedPath>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub via: Vec<End>,
    pub recurrence: Recurrence,
    pub within_s: Option<u64>,
    /// In minutes after midnight.
    #[serde(default, skip_serializing_if = "is_default")]
    pub by: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    pub max_rate: Option<Rate>,
    #[serde(default)]
    pub options: CopyOptions,
    pub file_list: Option<Uuid>,
    pub state: State,
    pub next_run: Option<Time>,
    pub last_run: Option<Run>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_result: Option<RunResult>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_runs: Vec<(Volume, u64)>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub run_count: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub advance: Option<Advance>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub risk: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Advance {
    pub due: Time,
    pub paths: Vec<(Uuid, Route)>,
    pub booking: Vec<Segment>,
}

#[derive(Serialize, Deserialize)]
pub struct Recurrence {
    pub cron: String,
    pub zone: Tz,
}

#[derive(Serialize, Deserialize)]
pub struct Run {
    pub id: Uuid,
    pub scheduled_at: Time,
    pub state: State,
    pub late: bool,
}

#[derive(Serialize, Deserialize)]
pub struct RunResult {
    pub transfer_id: Option<Uuid>,
    pub scheduled_at: Time,
    pub state: State,
    pub late: bool,
    pub cause: Option<String>,
}
