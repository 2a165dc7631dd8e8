//! A check of the network and the hosts between two endpoints.

use serde::{Deserialize, Serialize};
use spanlease_model::EndpointRef;
use utoipa::ToSchema;
use uuid::Uuid;

use crate::transfer::TransferPath;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewCheckup {
    pub source: EndpointRef,
    pub destination: EndpointRef,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Checkup {
    pub id: Uuid,
    /// False while the agents are still probing, which takes a few seconds.
    pub done: bool,
    pub findings: Vec<Finding>,
    pub paths: Vec<TransferPath>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Finding {
    pub check: Check,
    pub verdict: Verdict,
    /// The path or endpoint that was checked.
    pub subject: String,
    pub detail: String,
    pub fix: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Check {
    Reachability,
    Delay,
    Mtu,
    Buffers,
    Clock,
    Rdma,
    LockedMemory,
    /// What a route needs of a gateway and of the hosts behind it.
    Routing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Ok,
    Warning,
    Failed,
}
