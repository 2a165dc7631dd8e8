//! The settings that an agent's operator gives it.

use std::{
    net::{IpAddr, SocketAddr},
    ops::RangeInclusive,
    path::PathBuf,
    time::Duration,
};

use ipnet::IpNet;
use spanlease_model::{Name, notification::NotificationKey, options::MetadataKind, path_health::Transport};

use crate::metrics::Monitor;

pub const DEFAULT_MAX_REPORTS_BYTES: u64 = 10_000_000_000;

/// An agent's local settings. They bound what any grant can make it do.
#[derive(Debug)]
pub struct Config {
    /// Holds the agent's key and enrolment.
    pub dir: PathBuf,
    /// Read only if the agent has not enrolled yet.
    pub invite: Option<PathBuf>,
    /// A directory, or `s3://BUCKET/PREFIX`.
    pub root: Option<PathBuf>,
    pub read_only: bool,
    /// What transfers may set on their files, beyond modes and times.
    pub allowed_metadata: Vec<MetadataKind>,
    /// The oldest reports make room beyond this.
    pub max_reports_bytes: u64,
    /// Where forwards, shares and routes may listen and connect.
    pub allowed_nets: Vec<IpNet>,
    pub ports: RangeInclusive<u16>,
    /// The address that peers dial, where the topology gives none.
    pub advertise: Option<IpAddr>,
    /// The only local address that lanes use.
    pub bind: Option<IpAddr>,
    pub notifications: Option<(SocketAddr, NotificationKey)>,
    pub bfd: Vec<BfdPeer>,
    pub bfd_interval: Duration,
    /// The only transport to use. Without one, each path gets the one that does best.
    pub transport: Option<Transport>,
    /// For the data in flight, over all tasks.
    pub memory_bytes: u64,
    /// Links on which RDMA goes unencrypted, if the peer says the same.
    pub rdma_plaintext: Vec<Name>,
    /// The agent keeps this up to date, for whoever has a clone.
    pub monitor: Monitor,
}

/// A BFD session that stands for a link.
#[derive(Clone, Debug)]
pub struct BfdPeer {
    pub link: Name,
    pub local: IpAddr,
    /// The next-hop router.
    pub peer: IpAddr,
}
