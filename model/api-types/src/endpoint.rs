//! Endpoints, and the agents that serve them.

use serde::{Deserialize, Serialize};
use spanlease_model::{Name, Rate, Secret, Time, context::Context, gateway::Hello, pin::Pin};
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
}

/// What is left out stays as it is. 0 takes a declaration back, so that the default is assumed again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct EndpointChange {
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
