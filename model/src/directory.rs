//! Tenants, their endpoints, and the agents that serve them.

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use utoipa::{
    ToSchema,
    openapi::{ArrayBuilder, ObjectBuilder, Type, schema::SchemaType},
};
use uuid::Uuid;

use crate::{Name, Rate, Secret, Time, context::Context, control::Hello, grant::GrantKey, pin::Pin};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewTenant {
    pub name: Name,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Tenant {
    pub id: Uuid,
    pub name: Name,
    /// Stands for the tenant in calls to controllers.
    pub number: u32,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Time,
    pub terms: Terms,
}

/// What an operator allows a tenant. What is left out takes its default.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Terms {
    /// Its part of spare capacity, against other tenants' weights.
    #[schema(minimum = 1, maximum = 1000)]
    pub weight: u32,
    /// The most that all its tasks together may have at one time.
    pub quota_bps: Option<Rate>,
    /// The most unfinished transfers, reservations and schedules.
    #[schema(minimum = 0, maximum = 100_000)]
    pub max_tasks: u32,
    /// Null for the tariff named `default`.
    pub tariff: Option<Name>,
    /// Its reservations may name these and parts of them.
    #[schema(value_type = Vec<String>)]
    pub prefixes: Vec<IpNet>,
    #[schema(schema_with = dscps)]
    pub dscps: Vec<u8>,
}

fn dscps() -> ArrayBuilder {
    let dscp = ObjectBuilder::new().schema_type(Type::Integer).minimum(Some(0)).maximum(Some(63));
    ArrayBuilder::new().items(dscp).description(Some("The DSCPs that its reservations may name."))
}

impl Default for Terms {
    fn default() -> Self {
        Self { weight: 1, quota_bps: None, max_tasks: 25_000, tariff: None, prefixes: Vec::new(), dscps: Vec::new() }
    }
}

/// What is left out stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TermsChange {
    #[schema(minimum = 1, maximum = 1000)]
    pub weight: Option<u32>,
    /// 0 lifts the quota.
    pub quota_bps: Option<Rate>,
    #[schema(minimum = 0, maximum = 100_000)]
    pub max_tasks: Option<u32>,
    /// `default` takes its own tariff away.
    pub tariff: Option<Name>,
    /// Replaces them all.
    #[schema(value_type = Option<Vec<String>>)]
    pub prefixes: Option<Vec<IpNet>>,
    #[schema(schema_with = dscps_or_null)]
    pub dscps: Option<Vec<u8>>,
}

fn dscps_or_null() -> ArrayBuilder {
    dscps().schema_type(SchemaType::Array(vec![Type::Array, Type::Null]))
}

impl TermsChange {
    pub fn applied_to(self, old: Terms) -> Terms {
        Terms {
            weight: self.weight.unwrap_or(old.weight),
            quota_bps: self.quota_bps.or(old.quota_bps).filter(|quota| !quota.is_zero()),
            max_tasks: self.max_tasks.unwrap_or(old.max_tasks),
            tariff: self.tariff.or(old.tariff).filter(|tariff| tariff.as_str() != "default"),
            prefixes: self.prefixes.unwrap_or(old.prefixes),
            dscps: self.dscps.unwrap_or(old.dscps),
        }
    }
}

/// A tenant, with a new bearer token that acts for it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TenantCredential {
    #[serde(flatten)]
    pub tenant: Tenant,
    pub token: Secret,
}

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

/// Sent with an invite as the bearer token. Repeating it with the same key gives the same agent.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct NewAgent {
    pub key: Pin,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Enrolment {
    pub agent_id: Uuid,
    pub endpoint: Name,
    pub token: Secret,
    /// The agent obeys only grants signed by these.
    pub grant_keys: Vec<GrantKey>,
}
