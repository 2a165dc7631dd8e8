//! A reservation, with its forwards, shares and routes.

use std::{collections::BTreeMap, net::SocketAddr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use spanlease_model::{EndpointRef, Name, RootedPath, Time};
use uuid::Uuid;

use crate::{Failure, LegSpec, Price, Refusal, State, Task, Tenant, is_default};

words! {
    Purpose { Training, Inference, Access }
    ServiceState { Pending, Active, Failed, Closed }
}

#[derive(Serialize, Deserialize)]
pub struct Reservation {
    pub id: Uuid,
    pub tenant: Tenant,
    pub created_at: Time,
    pub endpoints: Vec<Name>,
    pub terms: LegSpec,
    pub prefixes: BTreeMap<Name, Vec<IpNet>>,
    pub purpose: Option<Purpose>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    pub dry_run: bool,
    pub state: State,
    pub finished_at: Option<Time>,
    pub price: Option<Price>,
    pub refusal: Option<Refusal>,
    pub legs: Vec<Task>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<Service>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub warned_of: Option<Time>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub release: Option<PendingRelease>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub lease: Option<ReservationLease>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct ReservationLease {
    pub lasts_s: u64,
    pub extend_s: Option<u64>,
    pub lapses_at: Time,
    pub no_room_after: Option<Time>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct PendingRelease {
    pub asked_by: String,
    pub waits_for: Uuid,
}

#[derive(Serialize, Deserialize)]
pub struct Service {
    pub id: Uuid,
    pub created_at: Time,
    pub by_operator: bool,
    pub terms: ServiceTerms,
    pub state: ServiceState,
    pub has_worked: bool,
    pub connections: u32,
    pub notice: Option<String>,
    pub certificate: Option<String>,
    pub error: Option<Failure>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ServiceTerms {
    Forward(Forward),
    Share {
        share: Share,
        token_digest: Option<String>,
        #[serde(default, skip_serializing_if = "is_default")]
        masked_token: Option<String>,
    },
    Route(RoutedNets),
}

#[derive(Serialize, Deserialize)]
pub struct Forward {
    pub listen: Socket,
    pub to: Socket,
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow_from: Vec<IpNet>,
}

#[derive(Serialize, Deserialize)]
pub struct Share {
    pub source: Location,
    pub listen: Socket,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tls: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub links: crate::Links,
    #[serde(default)]
    pub require_token: bool,
}

#[derive(Serialize, Deserialize)]
pub struct RoutedNets {
    pub nets: BTreeMap<Name, Vec<IpNet>>,
}

#[derive(Serialize, Deserialize)]
pub struct Socket {
    pub endpoint: EndpointRef,
    pub address: SocketAddr,
}

#[derive(Serialize, Deserialize)]
pub struct Location {
    pub endpoint: EndpointRef,
    pub path: RootedPath,
}
