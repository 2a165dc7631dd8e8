//! Endpoints, and the agents that serve them.

use serde::{Deserialize, Serialize};
use spanlease_model::{Name, Rate, Secret, Time, capacity::Figure, context::Context, gateway::Hello, pin::Pin};
use utoipa::ToSchema;
use uuid::Uuid;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Endpoint {
    pub id: Uuid,
    pub name: Name,
    pub tenant: Name,
    pub site: Name,
    /// At least one of its agents is connected.
    pub online: bool,
    /// What its gateway and storage can do each way, if declared.
    pub max_rate_bps: Option<Rate>,
    pub max_files_per_s: Option<u32>,
    pub agents: Vec<Agent>,
    /// What promises count on.
    #[serde(default)]
    pub capacity: Vec<Capacity>,
    /// How many tasks its agents take at once. Null until one has connected.
    #[serde(default)]
    pub max_tasks: Option<u32>,
    #[serde(default)]
    pub deadlines: Deadlines,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Capacity {
    pub figure: Figure,
    /// What the planner uses.
    pub planned: u64,
    pub source: CapacitySource,
    /// The latest measurement, before any margin. A declaration overrides it.
    pub measured: Option<u64>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub measured_at: Option<Time>,
    /// How many measurements from transfers it rests on.
    pub samples: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CapacitySource {
    /// By an operator.
    Declared,
    /// Nothing is known yet.
    Assumed,
    SelfTest,
    /// A transfer has been this fast, and something else was its limit.
    Reached,
    /// From transfers that it has held back.
    Transfers,
}

spanlease_model::display_as_json!(CapacitySource);

/// The transfers that were promised a deadline, and have ended in the last 30 days.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Deadlines {
    /// They had copied everything in time.
    pub kept: u64,
    /// They were still running at their deadlines.
    pub missed: u64,
    /// They ended in time, but some or all files failed.
    pub failed: u64,
    /// What those that succeeded, in time or not, have copied.
    pub delivered_bytes: u64,
    /// Their times from start to deadline, added up.
    pub promised_ms: u64,
    /// Their times from start to end, added up.
    pub taken_ms: u64,
}

/// What is left out stays as it is. 0 takes a declaration back, so that what is measured counts again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct EndpointChange {
    /// Refused while a reservation that has not ended names the endpoint.
    pub name: Option<Name>,
    /// Refused while a transfer or reservation that has not ended uses the endpoint.
    pub site: Option<Name>,
    pub max_rate_bps: Option<Rate>,
    #[schema(minimum = 0, maximum = 10_000_000)]
    pub max_files_per_s: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Agent {
    pub id: Uuid,
    pub key: Pin,
    pub online: bool,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub last_seen_at: Option<Time>,
    /// What it said of itself when it last connected.
    pub host: Option<Hello>,
    /// Why it gets no transfers while the others are connected.
    #[serde(default)]
    pub problem: Option<String>,
}

/// Asks for a single-use invite. An operator's request creates the endpoint if it is new, and never changes one.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewInvite {
    pub endpoint: Name,
    /// Needed for a new endpoint.
    pub site: Option<Name>,
    /// Needed from an operator.
    pub tenant: Option<Name>,
    /// Declares what a new endpoint's gateway and storage can do each way.
    pub max_rate_bps: Option<Rate>,
    #[schema(minimum = 1, maximum = 10_000_000)]
    pub max_files_per_s: Option<u32>,
    /// The default is 24 hours, and the most 30 days.
    #[schema(minimum = 1, maximum = 2_592_000)]
    pub expires_in_s: Option<u64>,
}

/// One that has neither been used nor expired.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct OpenInvite {
    pub id: Uuid,
    pub tenant: Name,
    pub endpoint: Name,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Time,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Time,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Invite {
    pub id: Uuid,
    pub endpoint: Name,
    pub token: Secret,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Time,
    /// The contents of the file that `agent run --invite` takes.
    #[serde(default)]
    #[schema(value_type = Option<Object>)]
    pub context: Option<Context>,
}
