//! A task's booking, and what it holds on each path.

use std::{collections::BTreeMap, net::IpAddr};

use chrono::serde::ts_milliseconds;
use serde::{Deserialize, Serialize};
use spanlease_model::{Name, Rate, Time};
use uuid::Uuid;

use crate::is_default;

words! {
    Enforcer { Controller, Agents, None }
    #[derive(Default)]
    PathState { #[default] Connecting, Up, Degraded, Recovering, Down, Unused, Unknown }
    #[derive(Default)]
    Transport { #[default] Quic, Tcp, Rdma }
}

#[derive(Serialize, Deserialize)]
pub struct Segment {
    #[serde(with = "ts_milliseconds")]
    pub start: Time,
    #[serde(with = "ts_milliseconds")]
    pub end: Time,
    pub rates: Vec<(Uuid, Rate)>,
}

#[derive(Serialize, Deserialize)]
pub struct Allocation {
    pub id: Uuid,
    pub route: Route,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pair: u8,
    pub steering: Option<Steering>,
    pub retired: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_forecast: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_dark: bool,
    pub granted: Rate,
    pub lingering: Option<Lingering>,
    pub provisions: BTreeMap<Name, Provision>,
    pub needs_probe: bool,
    pub down_since: Option<Time>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub health: PathHealth,
    pub dialled_back: bool,
    pub delivered: (u64, u64),
}

#[derive(Serialize, Deserialize)]
pub struct Route {
    /// The first site, and then each link and the site after it.
    pub hops: Vec<Name>,
    pub rtt_us: u64,
    pub controllers: Vec<Name>,
    pub enforced_by: Enforcer,
    #[serde(default, skip_serializing_if = "is_default")]
    pub addresses: Option<[IpAddr; 2]>,
    pub control_rate: Rate,
}

#[derive(Serialize, Deserialize)]
pub struct Steering {
    pub source_address: IpAddr,
    pub source_port: u16,
    pub destination_address: IpAddr,
    pub destination_port: u16,
    pub dscp: u8,
    #[serde(default, skip_serializing_if = "is_default")]
    pub roce: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Lingering {
    pub rate: Rate,
    pub since: Time,
    pub until: Time,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Provision {
    pub pending: Option<Pending>,
    pub changed_at: Time,
    pub confirmed: Option<Lease>,
    pub ceiling: (Rate, Time),
    pub refused_above: Option<(Rate, Time)>,
    pub setbacks: u32,
    pub error: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub steers_tcp: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Pending {
    pub lease: Lease,
    pub since: Time,
    pub call_at: Time,
    pub ceiling_before: Rate,
}

#[derive(Serialize, Deserialize)]
pub struct Lease {
    pub version: Version,
    pub rate: Rate,
    pub aim: Classifier,
    pub until: Time,
}

#[derive(Serialize, Deserialize)]
pub struct Version {
    pub epoch: u64,
    pub sequence: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Classifier {
    pub steering: Option<Steering>,
    pub preference: Option<u8>,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct PathHealth {
    pub state: PathState,
    pub rate_bps: Rate,
    pub usable_bps: Option<Rate>,
    pub rtt_us: Option<u64>,
    pub loss: f64,
    pub mtu_bytes: Option<u16>,
    pub lanes: u32,
    pub dialled: bool,
    pub sent_packets: u64,
    pub lost_packets: u64,
    #[serde(default)]
    pub transport: Transport,
    pub transport_note: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tcp_note: Option<String>,
    pub rdma: Option<RdmaHealth>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct RdmaHealth {
    pub queue_pairs: u32,
    pub encrypted: bool,
}
