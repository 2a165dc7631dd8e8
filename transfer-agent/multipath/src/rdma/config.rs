//! Whether this agent has RDMA, and on which paths it may use it.

use std::sync::Arc;

use spanlease_model::{Invalid, Name, gateway::RdmaHost, path_health::Transport};

use super::fabric::Fabric;
use crate::path_spec::PathSpec;

const TURNED_OFF: &str = "runs with --transport quic";

/// An agent's RDMA devices, and how its operator lets it use them.
#[derive(Clone)]
pub struct Rdma {
    /// The error completes "the agent".
    fabric: Result<Arc<dyn Fabric>, &'static str>,
    /// Data never moves to QUIC.
    pub(crate) required: bool,
    plaintext_links: Vec<Name>,
}

impl Default for Rdma {
    fn default() -> Self {
        Self { fabric: Err(TURNED_OFF), required: false, plaintext_links: Vec::new() }
    }
}

impl Rdma {
    /// With no `transport`, each path gets the better one.
    pub fn new(transport: Option<Transport>, plaintext_links: Vec<Name>) -> Result<Self, Invalid> {
        #[cfg(feature = "rdma")]
        let fabric = Ok(Arc::new(super::verbs::Verbs) as Arc<dyn Fabric>);
        #[cfg(not(feature = "rdma"))]
        let fabric = Err("was built without the cargo feature `rdma`");
        let fabric = match transport {
            Some(Transport::Quic) => Err(TURNED_OFF),
            Some(Transport::Tcp) => Err("runs with --transport tcp"),
            Some(Transport::Rdma) | None => fabric,
        };
        let rdma = Self { fabric, required: transport == Some(Transport::Rdma), plaintext_links };
        match rdma.describe().unavailable.filter(|_| rdma.required) {
            Some(cause) => Err(Invalid(format!("--transport rdma cannot work here: {cause}"))),
            None => Ok(rdma),
        }
    }

    #[cfg(test)]
    pub(crate) fn over(fabric: Arc<dyn Fabric>, required: bool, plaintext_links: Vec<Name>) -> Self {
        Self { fabric: Ok(fabric), required, plaintext_links }
    }

    pub fn describe(&self) -> RdmaHost {
        let fabric = self.fabric.as_ref().map_err(|cause| format!("the agent {cause}"));
        let ports = fabric.clone().and_then(|fabric| fabric.ports());
        RdmaHost {
            unavailable: ports.as_ref().err().cloned(),
            ports: ports.into_iter().flatten().take(RdmaHost::MAX_PORTS).collect(),
            lockable_bytes: fabric.ok().and_then(|fabric| fabric.lockable_bytes()),
            required: self.required,
        }
    }

    /// The devices, if the path may use them.
    pub(crate) fn fabric(&self, spec: &PathSpec) -> Result<&dyn Fabric, String> {
        let fabric = self.fabric.as_deref().map_err(|cause| format!("the agent at {} {cause}", spec.local.ip()))?;
        if spec.shared {
            Err("a link is shared, and RoCE would not yield to its other traffic".into())
        } else if spec.by_port {
            Err("a controller knows the path's packets by their ports, which RoCE cannot choose".into())
        } else {
            Ok(fabric)
        }
    }

    pub(crate) fn allows_plaintext(&self, spec: &PathSpec) -> bool {
        !spec.links.is_empty() && spec.links.iter().all(|link| self.plaintext_links.contains(link))
    }
}
