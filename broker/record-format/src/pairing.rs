//! A task's agents, and the latest grant that they were given.

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv6Addr, SocketAddr},
};

use chrono::serde::ts_seconds;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use spanlease_model::{Name, Rate, RootedPath, Time, pin::Pin};
use uuid::Uuid;

use crate::{CopyOptions, Steering, Version, is_default};

words! {
    Side { Source, Destination }
}

#[derive(Serialize, Deserialize)]
pub struct Pairing {
    pub grant_id: Uuid,
    pub attempt: u32,
    pub attempt_began: Time,
    pub interruptions: u32,
    /// The first pair.
    pub members: Option<[Member; 2]>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub partners: Vec<[Member; 2]>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stored: BTreeSet<u8>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub alone: bool,
    pub issued: Option<Grant>,
    pub busy_ports: Vec<u16>,
}

#[derive(Serialize, Deserialize)]
pub struct Member {
    pub party: Party,
    pub hello: Hello,
    #[serde(default, skip_serializing_if = "is_default")]
    pub one_of_several: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Party {
    pub agent: Uuid,
    pub key: Pin,
}

#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub protocol: u32,
    pub release: String,
    pub boot_id: Uuid,
    pub addresses: Vec<IpAddr>,
    pub first_port: u16,
    pub last_port: u16,
    pub has_root: bool,
    pub read_only: bool,
    pub receive_buffer_bytes: u64,
    pub send_buffer_bytes: u64,
    #[serde(default)]
    pub rdma: RdmaHost,
    #[serde(default)]
    pub allowed_nets: Vec<IpNet>,
    pub cannot_route: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cannot_route_packets: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RdmaHost {
    pub unavailable: Option<String>,
    pub ports: Vec<RdmaPort>,
    pub lockable_bytes: Option<u64>,
    pub required: bool,
}

#[derive(Serialize, Deserialize)]
pub struct RdmaPort {
    pub device: String,
    pub port: u8,
    pub gid_index: u8,
    pub gid: Ipv6Addr,
    pub mtu_bytes: u16,
}

#[derive(Serialize, Deserialize)]
pub struct Grant {
    pub aud: String,
    #[serde(with = "ts_seconds")]
    pub exp: Time,
    pub id: Uuid,
    pub task: Uuid,
    pub attempt: u32,
    #[serde(flatten)]
    pub version: Version,
    pub source: Party,
    pub destination: Party,
    pub work: Work,
    pub max_rate_bps: Option<Rate>,
    pub spare_until: Time,
    pub paths: Vec<PathGrant>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub carrier: Option<Uuid>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub paused: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Work {
    Copy {
        from: RootedPath,
        to: RootedPath,
        admitted: bool,
        #[serde(default)]
        terms: Box<CopyTerms>,
    },
    Probe,
    Relay {
        terms: Box<HopTerms>,
    },
    Live {
        #[serde(rename = "duties")]
        services: Vec<ServiceGrant>,
    },
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CopyTerms {
    pub options: CopyOptions,
    pub dry_run: bool,
    pub verify: bool,
    pub file_list: Option<Uuid>,
    pub began_at: Time,
    pub pair: u8,
    pub other_pairs: u8,
    pub found_before: Option<u64>,
    pub all_stored: Option<u64>,
    pub guest: bool,
    pub add_only: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub is_branch: bool,
}

#[derive(Serialize, Deserialize)]
pub struct ServiceGrant {
    pub service: Uuid,
    #[serde(flatten)]
    pub terms: ServiceSpec,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum ServiceSpec {
    Forward {
        listener: Side,
        listen: SocketAddr,
        to: SocketAddr,
        #[serde(default)]
        allow_from: Vec<IpNet>,
    },
    Share {
        listener: Side,
        listen: SocketAddr,
        path: RootedPath,
        token_digest: Option<String>,
        #[serde(default, skip_serializing_if = "crate::is_default")]
        masked_token: Option<String>,
        #[serde(default)]
        tls: bool,
        #[serde(default, skip_serializing_if = "crate::is_default")]
        links: crate::Links,
    },
    Route {
        nets: [Vec<IpNet>; 2],
    },
    #[serde(other)]
    Unknown,
}

#[derive(Serialize, Deserialize)]
pub struct PathGrant {
    pub allocation: Uuid,
    pub links: Vec<Name>,
    pub steering: Steering,
    pub rtt_us: u64,
    pub shared: bool,
    pub allocated: bool,
    pub forward_bps: Rate,
    pub reverse_bps: Rate,
    pub guaranteed_bps: Rate,
    pub guaranteed_until: Time,
    #[serde(default)]
    pub symmetric: bool,
    #[serde(default)]
    pub controlled: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tcp: bool,
    #[serde(default)]
    pub backup: bool,
}

#[derive(Serialize, Deserialize)]
pub struct HopTerms {
    pub transfer: Uuid,
    pub branches: Vec<Uuid>,
    pub colours: Vec<(u16, u16)>,
    pub late_colours: Vec<(u16, u16)>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub late_percent: u8,
    pub rate_bps: Rate,
    pub window_bytes: u64,
    pub cache_bytes: u64,
}
