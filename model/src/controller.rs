//! The contract between the broker and a network controller. Requests are signed both ways as Standard Webhooks.

use std::net::{IpAddr, SocketAddr};

use base64::{Engine, prelude::BASE64_STANDARD};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use standardwebhooks::{Webhook, WebhookError};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::{
    Invalid, Name, Rate, Secret, Time,
    carrier::{CarrierSettings, Circuit},
    topology::Hop,
};

/// Refuses a secret that cannot sign calls.
pub fn check_secret(secret: &Secret) -> Result<(), Invalid> {
    match secret.expose().strip_prefix("whsec_").and_then(|key| BASE64_STANDARD.decode(key).ok()) {
        Some(key) if (24..=64).contains(&key.len()) => Ok(()),
        _ => Err(Invalid("a secret is whsec_ and 24 to 64 bytes in base64, as `controller register` writes it".into())),
    }
}

/// How the broker talks to a controller.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum DriverKind {
    /// Signed posts of `ControllerCall`.
    #[default]
    Webhook,
    /// The IETF network slice service, over RESTCONF.
    Restconf,
    /// A requester of OGF's NSI Connection Service 2.1.
    Nsi,
    /// The bandwidth of Equinix Fabric's connections.
    Fabric,
}

impl DriverKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Webhook => "webhook",
            Self::Restconf => "restconf",
            Self::Nsi => "nsi",
            Self::Fabric => "fabric",
        }
    }

    /// It buys one circuit for each link, and knows nothing of allocations.
    pub fn is_carrier(self) -> bool {
        matches!(self, Self::Nsi | Self::Fabric)
    }
}

impl TryFrom<String> for DriverKind {
    type Error = crate::Invalid;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let kind = [Self::Webhook, Self::Restconf, Self::Nsi, Self::Fabric]
            .into_iter()
            .find(|kind| text.eq_ignore_ascii_case(kind.as_str()));
        kind.ok_or_else(|| crate::Invalid("a driver is webhook, restconf, nsi or fabric".into()))
    }
}

/// Where one end of a link meets the carrier's network.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct AttachmentPoint {
    pub link: Name,
    pub site: Name,
    /// The carrier's id for its edge node. For NSI, the STP with its VLAN.
    pub node: String,
    /// The carrier's id for the port on that node.
    pub port: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ControllerSettings {
    /// It cannot be changed later.
    #[serde(default)]
    pub driver: DriverKind,
    /// Where calls are posted, the RESTCONF root, the NSI provider's endpoint, or the root of Equinix's API.
    pub url: String,
    /// For RESTCONF: `USER:PASSWORD`, or `Bearer TOKEN`. For NSI: a certificate chain and its key, in PEM. For Fabric:
    /// `CLIENT_ID:CLIENT_SECRET`. No answer ever holds it.
    pub credentials: Option<Secret>,
    /// For RESTCONF and NSI: both ends of each of the controller's links.
    #[serde(default)]
    pub attachments: Vec<AttachmentPoint>,
    /// For NSI and Fabric.
    pub carrier: Option<CarrierSettings>,
    /// `whsec_` and 24 to 64 bytes in base64. If this is absent, a new controller gets one and an old one keeps its own.
    pub secret: Option<Secret>,
    /// How long the controller usually needs for a change. At most two minutes, or six hours for NSI and Fabric.
    #[serde(default)]
    pub lead_time_ms: u64,
    /// The least time between two changes to one allocation. At most two minutes.
    #[serde(default)]
    pub min_interval_ms: u64,
    /// The only certificate authority to trust for this controller, in PEM.
    pub ca_pem: Option<String>,
    /// Permits plain HTTP off loopback. Calls are still signed, but answers can be forged. Only for webhooks.
    #[serde(default)]
    pub allow_http: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Controller {
    pub name: Name,
    pub driver: DriverKind,
    pub url: String,
    pub attachments: Vec<AttachmentPoint>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub carrier: Option<CarrierSettings>,
    /// A carrier has one for each of its links.
    #[serde(default)]
    pub circuits: Vec<Circuit>,
    pub lead_time_ms: u64,
    pub min_interval_ms: u64,
    /// How many allocations it has been told to release because no task owned them.
    pub orphans_released: u64,
    /// Allocations that it holds and that may date from after the database's last backup. They are left alone.
    pub unknown_allocations: Vec<Uuid>,
    /// Why it last failed to list its allocations, or to read or change a circuit. Null while it answers.
    pub error: Option<String>,
    /// Present only in the answer to a registration.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<Secret>,
}

/// Which packets belong to an allocation, both ways.
///
/// Either agent may dial, from a port that changes, to the other's listening port. So a UDP packet matches when it
/// travels between the two addresses and uses `source_port` at the source end or `destination_port` at the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Steering {
    #[schema(value_type = String)]
    pub source_address: IpAddr,
    #[schema(maximum = 65_535)]
    pub source_port: u16,
    #[schema(value_type = String)]
    pub destination_address: IpAddr,
    #[schema(maximum = 65_535)]
    pub destination_port: u16,
    #[schema(maximum = 63)]
    pub dscp: u8,
    /// RoCE belongs here too: UDP to port 4791 between the two addresses, with this DSCP. Only a controller sets it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub roce: bool,
}

impl Steering {
    pub fn source(&self) -> SocketAddr {
        SocketAddr::new(self.source_address, self.source_port)
    }

    pub fn destination(&self) -> SocketAddr {
        SocketAddr::new(self.destination_address, self.destination_port)
    }

    /// Whether a packet between these two sockets, whichever way it goes, belongs here.
    pub fn matches(&self, source_end: SocketAddr, destination_end: SocketAddr) -> bool {
        (source_end.ip(), destination_end.ip()) == (self.source_address, self.destination_address)
            && (source_end.port() == self.source_port || destination_end.port() == self.destination_port)
    }
}

/// Traffic between hosts that bypasses the agents, such as native RoCE.
///
/// A packet matches when it travels between a `source` and a `destination` prefix, either way, and has the DSCP if
/// one is given.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Prefixes {
    #[schema(value_type = Vec<String>)]
    pub source: Vec<IpNet>,
    #[schema(value_type = Vec<String>)]
    pub destination: Vec<IpNet>,
    #[schema(maximum = 63)]
    pub dscp: Option<u8>,
    /// Where several allocations match a packet, it takes the one with the lowest number whose links are up.
    pub preference: u8,
}

/// Orders the changes to one allocation or grant. A receiver refuses a version below the one it holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct Version {
    /// Rises whenever another broker process takes over planning.
    pub epoch: u64,
    pub sequence: u64,
}

/// The whole wanted state of one allocation. Rates of zero release it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Allocation {
    pub id: Uuid,
    #[serde(flatten)]
    pub version: Version,
    pub tenant_number: u32,
    /// The whole path from source to destination, other controllers' links included.
    pub hops: Vec<Hop>,
    /// The agents' own packets. Null for a reservation whose endpoints have no agents connected.
    pub steering: Option<Steering>,
    /// Other packets that belong here too. They share the rates.
    #[serde(default)]
    pub prefixes: Option<Prefixes>,
    pub forward_bps: Rate,
    pub reverse_bps: Rate,
    /// The controller releases the allocation by itself at this time.
    #[schema(value_type = String, format = DateTime)]
    pub until: Time,
}

/// What the broker posts to a controller.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type")]
#[allow(clippy::large_enum_variant, reason = "a call is made, sent and dropped")]
pub enum ControllerCall {
    /// Answered by 200 with a `Decision`, or by 202 and a callback later.
    #[serde(rename = "allocation.set")]
    Set { allocation: Allocation, callback_url: String },
    /// Answered by 200 with `Holdings`.
    #[serde(rename = "allocation.list")]
    List,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "status", rename_all = "snake_case")]
pub enum Decision {
    /// The change is in force.
    Confirmed {
        /// Addresses, ports or a DSCP that the agents must use instead of the proposed ones.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        steering: Option<Steering>,
        /// TCP packets match the steering just as UDP packets do.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        tcp: bool,
    },
    /// Nothing changed.
    Refused {
        reason: String,
        /// A forward rate that would be confirmed.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        available_bps: Option<Rate>,
    },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Holdings {
    pub allocations: Vec<Allocation>,
}

/// What a controller posts to the broker.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type")]
pub enum ControllerCallback {
    #[serde(rename = "allocation.decided")]
    Decided {
        allocation_id: Uuid,
        #[serde(flatten)]
        version: Version,
        decision: Decision,
    },
    /// The whole present condition of one of this controller's links.
    #[serde(rename = "link.changed")]
    LinkChanged {
        link: Name,
        up: bool,
        /// What it can carry each way, if that is less than the topology says.
        #[serde(default)]
        capacity_bps: Option<Rate>,
    },
    /// What an allocation carries or is offered now, in its busier direction. A reservation bursts on this.
    #[serde(rename = "allocation.usage")]
    Usage { allocation_id: Uuid, rate_bps: Rate },
}

/// The Standard Webhooks headers that sign `body` as message `id`.
pub fn signature_headers(
    secret: &Secret,
    id: &str,
    now: Time,
    body: &[u8],
) -> Result<[(&'static str, String); 4], WebhookError> {
    let signature = Webhook::new(secret.expose())?.sign(id, now.timestamp(), body)?;
    Ok([
        ("content-type", "application/json".into()),
        (standardwebhooks::HEADER_WEBHOOK_ID, id.into()),
        (standardwebhooks::HEADER_WEBHOOK_TIMESTAMP, now.timestamp().to_string()),
        (standardwebhooks::HEADER_WEBHOOK_SIGNATURE, signature),
    ])
}

/// Whether a message has a right signature that is at most five minutes off.
pub fn is_signed(secret: &Secret, headers: &http::HeaderMap, body: &[u8]) -> bool {
    Webhook::new(secret.expose()).and_then(|webhook| webhook.verify(body, headers)).is_ok()
}

/// Who keeps other traffic out of a booking.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Enforcer {
    /// Every link has a controller.
    Controller,
    /// On some link, only the agents' own pacing.
    Agents,
    /// Nobody: a link is shared.
    None,
}

crate::display_as_json!(Enforcer);
