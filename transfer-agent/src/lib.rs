//! The transfer agent. It runs on a storage gateway, obeys signed grants, and moves data to its peers.

mod answers;
mod copy;
mod feedback;
mod identity;
mod job;
mod live;
mod multipath;
mod pool;
mod spool;
mod storage;
mod supervisor;
mod uplink;
mod vitals;

/// Each feeds any bytes to private parsers, and panics if they misbehave.
#[cfg(feature = "fuzzing")]
pub mod fuzzing {
    pub use crate::{
        copy::fuzzing::{copy_wire, journal, report},
        feedback::fuzzing::bfd,
        live::share::fuzzing::share,
        multipath::fuzzing::{flowlets, frame},
        storage::s3::fuzzing::object,
    };
}

use std::{
    net::{IpAddr, SocketAddr},
    ops::RangeInclusive,
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use ipnet::IpNet;
use spanlease_model::{Name, notification::NotificationKey, options::MetadataKind, transfer::Transport};
use tokio::sync::broadcast;

use self::{
    copy::Leftovers,
    feedback::Feedback,
    identity::Identity,
    live::{Captures, Carriers},
    storage::Storage,
    supervisor::Supervisor,
};
pub use self::{
    feedback::BfdPeer,
    identity::write_private,
    vitals::{Monitor, Vitals},
};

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
    /// The only transport to use. Without one, each path gets RDMA where that does well, and otherwise QUIC.
    pub transport: Option<Transport>,
    /// Links on which RDMA goes unencrypted, if the peer says the same.
    pub rdma_plaintext: Vec<Name>,
    /// The agent keeps this up to date, for whoever has a clone.
    pub monitor: Monitor,
}

/// What every part of a running agent shares.
struct Agent {
    config: Config,
    identity: Identity,
    storage: Storage,
    leftovers: Leftovers,
    feedback: Arc<Feedback>,
    rdma: multipath::Rdma,
    carriers: Carriers,
    captures: Captures,
    /// Messages for the broker. They are dropped while it is away, and said again later.
    uplink: broadcast::Sender<spanlease_model::control::ToBroker>,
}

/// Enrols if need be, then serves until `stop` completes or the broker disowns the agent.
pub async fn run(config: Config, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
    let mut stop = std::pin::pin!(stop);
    let rdma = multipath::Rdma::new(config.transport, config.rdma_plaintext.clone())?;
    let lock = identity::lock(&config.dir)?;
    let storage = Storage::open(&config).await?;
    let feedback = Feedback::start(&config)?;
    let identity = tokio::select! {
        identity = Identity::load_or_enrol(&config) => identity?,
        () = &mut stop => return Ok(()),
    };
    let leftovers = Leftovers::load(&config.dir);
    let (carriers, captures, uplink) = (Carriers::default(), Captures::default(), broadcast::channel(1024).0);
    let agent = Arc::new(Agent { config, identity, storage, leftovers, feedback, rdma, carriers, captures, uplink });
    let mut supervisor = Supervisor::resume(agent.clone()).await;
    let result = tokio::select! {
        error = uplink::serve(&agent, &mut supervisor) => Err(error),
        () = stop => Ok(()),
    };
    supervisor.stop().await;
    drop(lock);
    result
}
