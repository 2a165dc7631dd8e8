//! Reservations as the API takes and shows them.

use std::collections::BTreeMap;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use spanlease_model::{EndpointRef, Name, Rate, Time, labels::Labels, refusal::Refusal};
use utoipa::{
    ToSchema,
    openapi::{ArrayBuilder, Ref, Type, schema::SchemaType},
};
use uuid::Uuid;

use crate::{service::Service, state::State, tariff::Price, transfer::TransferPath};

pub const MAX_ENDPOINTS: usize = 16;
pub const MAX_PREFIXES: usize = 16;

fn pairs() -> ArrayBuilder {
    let pair = ArrayBuilder::new().items(Ref::from_schema_name("EndpointRef")).min_items(Some(2)).max_items(Some(2));
    ArrayBuilder::new()
        .schema_type(SchemaType::Array(vec![Type::Array, Type::Null]))
        .items(pair)
        .description(Some("Joins only these, which are named as in `endpoints`."))
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewReservation {
    /// 2 to 16 endpoints of one tenant.
    pub endpoints: Vec<EndpointRef>,
    /// Which endpoints are joined. The default is a mesh, unless `pairs` is given.
    pub shape: Option<Shape>,
    #[schema(schema_with = pairs)]
    pub pairs: Option<Vec<[EndpointRef; 2]>>,
    /// Guaranteed each way, for each pair.
    pub rate_bps: Rate,
    /// The total to which a pair may rise while it is busy and capacity is spare.
    pub burst_bps: Option<Rate>,
    /// At most 366 days ahead. The default is as soon as the controllers can.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub start: Option<Time>,
    /// Give this or `duration_s`.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub end: Option<Time>,
    pub duration_s: Option<u64>,
    /// From 10 to 3600. It is cancelled unless it is renewed this often, so that it does not outlive whoever needs it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lease_s: Option<u64>,
    /// With `lease_s`: a renewal near the end moves the end later by this much, or by a part of it, if there is room.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub extend_s: Option<u64>,
    /// Uses only paths whose round trip, by the topology, is no longer.
    pub max_rtt_us: Option<u64>,
    /// Books the full rate on two paths that share no link or risk group.
    #[serde(default)]
    pub protect: bool,
    /// For each endpoint, the hosts whose traffic the controllers are to serve without the agents.
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, Vec<String>>, example = json!({}))]
    pub prefixes: BTreeMap<Name, Vec<IpNet>>,
    /// With `prefixes`, serves only packets that have this DSCP.
    #[schema(maximum = 63)]
    pub dscp: Option<u8>,
    pub purpose: Option<Purpose>,
    /// Up to 16, such as `{"team": "vision"}`. Lists filter by them, and operators see them.
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    #[schema(value_type = BTreeMap<String, String>)]
    pub labels: Labels,
    /// Quote it, but book and store nothing.
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Shape {
    /// Every endpoint with every other.
    Mesh,
    /// Each with the next, and the last with the first.
    Ring,
}

/// A label for people. It does not change how a reservation is planned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    Training,
    Inference,
    Access,
}

/// What is left out stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ReservationChange {
    pub rate_bps: Option<Rate>,
    /// The guaranteed rate here turns bursting off.
    pub burst_bps: Option<Rate>,
    /// Only before it has begun. The duration stays, unless that or the end is given too.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub start: Option<Time>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub end: Option<Time>,
    /// Counted from the start.
    pub duration_s: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Reservation {
    pub id: Uuid,
    pub tenant: Name,
    /// `scheduled` until every pair is in force, then `running`, and `succeeded` after its window or its release.
    pub state: State,
    /// Some of the guarantee cannot be kept. `notice` says why, and what is left.
    pub at_risk: bool,
    /// It has been asked to release, and ends as soon as the copies that it carries have.
    #[serde(default)]
    pub releasing: bool,
    pub dry_run: bool,
    pub purpose: Option<Purpose>,
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, String>)]
    pub labels: Labels,
    pub endpoints: Vec<Name>,
    pub rate_bps: Rate,
    pub burst_bps: Option<Rate>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Time,
    #[schema(value_type = String, format = DateTime)]
    pub start: Time,
    #[schema(value_type = String, format = DateTime)]
    pub end: Time,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub finished_at: Option<Time>,
    pub lease_s: Option<u64>,
    pub extend_s: Option<u64>,
    /// When it is cancelled, unless it is renewed first.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub lapses_at: Option<Time>,
    pub max_rtt_us: Option<u64>,
    pub protect: bool,
    #[schema(value_type = BTreeMap<String, Vec<String>>)]
    pub prefixes: BTreeMap<Name, Vec<IpNet>>,
    pub dscp: Option<u8>,
    /// For what it has booked so far, and the rest of its window at the present rate. Null if the tenant has no tariff.
    pub price: Option<Price>,
    pub notice: Option<String>,
    pub refusal: Option<Refusal>,
    pub pairs: Vec<Pair>,
    /// Its forwards, shares and routes, oldest first.
    pub services: Vec<Service>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Pair {
    #[schema(value_type = Vec<Name>, min_items = 2, max_items = 2)]
    pub between: [Name; 2],
    /// The least that is booked at any time in the rest of the window.
    pub booked_bps: Rate,
    /// What the pair may carry now, each way.
    pub in_force_bps: Rate,
    pub paths: Vec<TransferPath>,
}

spanlease_model::display_as_json!(Purpose);
