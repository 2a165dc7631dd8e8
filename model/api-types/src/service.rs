//! Forwards, shares and routes: the services that a reservation's agents run, as the API takes and shows them.

use std::{collections::BTreeMap, net::SocketAddr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use spanlease_model::{EndpointRef, Name, Secret, Time, problem::Failure};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::transfer::{Location, Place};

/// How many a reservation may have open. As many again that have ended are remembered.
pub const MAX_SERVICES: usize = 64;

/// A TCP address as an endpoint's gateway sees it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Socket {
    pub endpoint: EndpointRef,
    #[schema(value_type = String, example = "127.0.0.1:7100")]
    pub address: SocketAddr,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct NewForward {
    pub listen: Socket,
    /// Where the other endpoint's agent connects to.
    pub to: Socket,
    /// The prefixes whose hosts may connect. With none, they are the listening agent's `--allow-net` prefixes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<String>, example = json!(["10.1.0.0/24"]))]
    pub allow_from: Vec<IpNet>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct NewShare {
    /// The directory that is read.
    pub source: Location,
    /// Where the other endpoint's agent serves it, over HTTP and as an S3 bucket.
    pub listen: Socket,
    /// Asks for TLS on loopback too. Any other address always has it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tls: bool,
    /// Links within the share are always followed. Anything but `keep` also follows those that leave it, within the root.
    #[serde(default)]
    pub links: spanlease_model::options::Links,
    /// Has no effect, since every share needs its token.
    #[serde(default)]
    #[schema(deprecated)]
    pub require_token: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct NewRoute {
    /// For each of two or more endpoints, the prefixes of the hosts behind its gateway.
    #[schema(value_type = BTreeMap<String, Vec<String>>, example = json!({"hq": ["10.1.0.0/24"], "aidc": ["10.2.0.0/24"]}))]
    pub nets: BTreeMap<Name, Vec<IpNet>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ServiceKind {
    Forward,
    Share,
    Route,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ServiceState {
    /// Not in force now. `notice` says why.
    Pending,
    Active,
    /// An agent could not start it. `error` says why.
    Failed,
    /// On request, or with its reservation.
    Closed,
}

impl ServiceState {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Failed | Self::Closed)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Service {
    pub id: Uuid,
    pub reservation_id: Uuid,
    pub kind: ServiceKind,
    pub state: ServiceState,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Time,
    /// Of a forward or a share.
    pub listen: Option<Socket>,
    /// Of a forward.
    pub to: Option<Socket>,
    /// Of a forward: who may connect. With none, those within the listening agent's `--allow-net`.
    #[serde(default)]
    #[schema(value_type = Vec<String>)]
    pub allow_from: Vec<IpNet>,
    /// Of a share.
    pub source: Option<Place>,
    /// Of a share.
    pub url: Option<String>,
    /// Of a share with TLS, once its agent has started it: the authority that its clients are to trust, in PEM.
    pub certificate: Option<String>,
    /// Of a route.
    #[schema(value_type = BTreeMap<String, Vec<String>>)]
    pub nets: BTreeMap<Name, Vec<IpNet>>,
    pub requires_token: bool,
    /// A share's token. Only the answer to its creation has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<Secret>,
    /// What else an S3 client needs. Only the answer that has the token has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub s3: Option<S3Access>,
    /// The connections that its listeners have now.
    pub connections: u32,
    /// Why it is pending, what it cannot carry, or why its latest connection or packet failed.
    pub notice: Option<String>,
    pub error: Option<Failure>,
}

/// The endpoint is the share's `url`, and the secret key is its `token`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct S3Access {
    pub bucket: String,
    pub region: String,
    pub access_key_id: String,
}

spanlease_model::display_as_json!(ServiceKind, ServiceState);
