//! What an agent says of itself and its gateway when it connects.

use std::net::{IpAddr, Ipv6Addr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

/// An agent's description of itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Hello {
    pub protocol: u32,
    pub release: String,
    /// New at each start of the process.
    pub boot_id: Uuid,
    /// Where peers may reach it, the likeliest first.
    #[schema(value_type = Vec<String>)]
    pub addresses: Vec<IpAddr>,
    /// The UDP and TCP ports on which it may listen.
    pub first_port: u16,
    pub last_port: u16,
    pub has_root: bool,
    pub read_only: bool,
    /// The UDP socket buffers that the kernel gives it.
    pub receive_buffer_bytes: u64,
    pub send_buffer_bytes: u64,
    #[serde(default)]
    pub rdma: RdmaHost,
    /// Where it may listen and connect for forwards, shares and routes.
    #[serde(default)]
    #[schema(value_type = Vec<String>)]
    pub allowed_nets: Vec<IpNet>,
    /// What it lacks for a route, if it has such prefixes.
    #[serde(default)]
    pub cannot_route: Option<String>,
    /// The same for a route's UDP and ICMP.
    #[serde(default)]
    pub cannot_route_packets: Option<String>,
}

/// What a gateway has for RDMA, as of its agent's connecting.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct RdmaHost {
    /// Why it has no ports.
    pub unavailable: Option<String>,
    pub ports: Vec<RdmaPort>,
    /// How much memory the agent may lock. Null if there is no limit.
    pub lockable_bytes: Option<u64>,
    /// The agent runs with `--transport rdma`.
    pub required: bool,
}

impl RdmaHost {
    /// An agent lists no more than this, though it can use all that it has.
    pub const MAX_PORTS: usize = 64;
}

/// One RoCE v2 address of a device's port.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct RdmaPort {
    pub device: String,
    pub port: u8,
    pub gid_index: u8,
    #[schema(value_type = String)]
    pub gid: Ipv6Addr,
    /// The most payload in one packet.
    pub mtu_bytes: u16,
}

impl RdmaPort {
    pub fn address(&self) -> IpAddr {
        self.gid.to_canonical()
    }
}
