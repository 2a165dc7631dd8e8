//! Tenants, and what an operator allows each.

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use spanlease_model::{Name, Rate, Secret, Time};
use utoipa::{
    ToSchema,
    openapi::{ArrayBuilder, ObjectBuilder, Type, schema::SchemaType},
};
use uuid::Uuid;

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
