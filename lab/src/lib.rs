//! An emulated WAN and its network controller, for the demo, the tests and the benchmarks.
//!
//! Like a router, the lab goes by addresses and ports alone. It knows nothing of grants or of QUIC. All its state
//! is in memory: a lab that is started again has no allocations, and its links are as configured.

mod burst;
mod control_socket;
mod controller;
mod forwarder;
#[deny(clippy::disallowed_methods)]
mod link;
mod nat;
#[deny(clippy::disallowed_methods)]
mod queue;
#[cfg(target_os = "linux")]
mod tun;
#[deny(clippy::disallowed_methods)]
mod wan;

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use spanlease_model::{Name, Secret, notification::NotificationKey, topology::Topology};

pub use self::{
    burst::Burst,
    control_socket::{LabCommand, Status, send_command},
    controller::Behaviour,
    link::{Change, LinkStatus, Traffic},
    wan::{Route, Wan},
};
use self::{controller::Controller, forwarder::Forwarder};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub topology: Topology,
    pub attachment: Attachment,
    /// Signs the controller's calls, both ways.
    pub secret: Secret,
    /// The agents' notification key, and where each site's agent listens for them.
    #[serde(default)]
    pub notify: Option<(Secret, BTreeMap<Name, SocketAddr>)>,
}

/// How hosts get their packets into the lab.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Attachment {
    /// UDP on loopback, with no privileges.
    Loopback(Vec<Gateway>),
    /// Any IPv4 traffic, between each site's network namespace. Each link gets a TUN device of its own name at both
    /// ends. This needs root.
    Namespaces(BTreeMap<Name, String>),
}

/// A host behind a one-to-one NAT. It binds `inside`, and others reach it at `outside`, which the lab holds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gateway {
    pub site: Name,
    pub inside: IpAddr,
    pub outside: IpAddr,
    pub first_port: u16,
    pub last_port: u16,
}

/// A running lab. It stops when dropped.
pub struct Lab {
    wan: Arc<Mutex<Wan>>,
    controller: Controller,
    _forwarder: Forwarder,
}

impl Lab {
    pub async fn start(config: Config) -> anyhow::Result<Self> {
        config.topology.validate()?;
        let wan = Arc::new(Mutex::new(Wan::new(&config.topology, rand::random())));
        let (key, listeners) = config.notify.unzip();
        let key = key.map(|key| NotificationKey::parse(key.expose().as_bytes())).transpose()?;
        let listeners = listeners.unwrap_or_default();
        anyhow::ensure!(
            listeners.values().all(|address| address.ip().is_loopback()),
            "notifications go only to loopback"
        );
        let forwarder = match config.attachment {
            Attachment::Loopback(gateways) => Forwarder::start(nat::Nat::bind(gateways)?, wan.clone(), key, listeners)?,
            #[cfg(target_os = "linux")]
            Attachment::Namespaces(sites) => {
                Forwarder::start(tun::Devices::create(&config.topology, &sites)?, wan.clone(), key, listeners)?
            }
            #[cfg(not(target_os = "linux"))]
            Attachment::Namespaces(_) => anyhow::bail!("network namespaces need Linux"),
        };
        Ok(Self { controller: Controller::start(wan.clone(), config.secret).await?, wan, _forwarder: forwarder })
    }
}
