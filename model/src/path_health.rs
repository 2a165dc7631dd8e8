//! A path's state, rate, delay and loss, as agents report them and the API shows them.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Rate;

/// A path as the sending agent measures it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PathHealth {
    pub state: PathState,
    /// IP-level bits being acknowledged.
    pub rate_bps: Rate,
    /// Set while congestion holds the path below its grant.
    pub usable_bps: Option<Rate>,
    pub rtt_us: Option<u64>,
    /// The share of recent packets that were lost, from 0 to 1.
    pub loss: f64,
    /// The largest IP packet known to pass.
    pub mtu_bytes: Option<u16>,
    pub lanes: u32,
    /// Whether dialling out from this end has worked.
    pub dialled: bool,
    pub sent_packets: u64,
    pub lost_packets: u64,
    /// What carries the path's data.
    #[serde(default)]
    pub transport: Transport,
    /// Why RDMA is not in use.
    #[serde(default)]
    pub transport_note: Option<String>,
    /// Why TCP is in use, unless this end runs with `--transport tcp`.
    #[serde(default)]
    pub tcp_note: Option<String>,
    /// Present while RDMA is in use.
    #[serde(default)]
    pub rdma: Option<RdmaHealth>,
}

impl PathHealth {
    /// Why a path that may use only RDMA does not have it.
    pub fn missing_rdma(&self) -> Option<&str> {
        self.transport_note.as_deref().filter(|_| self.transport == Transport::Rdma)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Transport {
    #[default]
    Quic,
    Tcp,
    Rdma,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct RdmaHealth {
    pub queue_pairs: u32,
    /// False only where both agents run with `--rdma-plaintext` for every link of the path.
    pub encrypted: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum PathState {
    #[default]
    Connecting,
    Up,
    /// Heavy loss, or far less capacity than granted.
    Degraded,
    /// Answering again, but left unused for a while because it failed.
    Recovering,
    Down,
    /// Nobody is trying it: the task has not begun, or has ended without it.
    Unused,
    /// An agent is away, so nothing can be said of the path.
    Unknown,
}

crate::display_as_json!(PathState, Transport);
