//! Lanes over RoCE v2: several reliable-connected queue pairs for each path, set up and keyed over its QUIC lanes.
//!
//! Only `verbs` touches a device. The rest is built without the `rdma` feature too, since every agent must be able to
//! tell a peer why it declines.

mod choice;
#[cfg_attr(not(feature = "rdma"), allow(dead_code))]
pub(super) mod fabric;
mod lane;
mod pair;
mod ring;
mod seal;
mod setup;
mod standing;
#[cfg(feature = "rdma")]
mod verbs;

use std::sync::Arc;

use spanlease_model::{Invalid, Name, control::RdmaHost, transfer::Transport};

use self::fabric::Fabric;
#[cfg(feature = "fuzzing")]
pub(super) use self::lane::receiving::decode as decode_frame;
pub(super) use self::{
    choice::Reading,
    lane::RdmaLane,
    setup::{Message, Nonce, Proposal, Secret, Site},
    standing::Standing,
};
use super::PathSpec;

pub(super) const SILENT: &str = "RoCE packets, on UDP port 4791, get no answer";
pub(super) const UNANSWERED: &str = "the peer does not answer an offer of RDMA";
const TURNED_OFF: &str = "runs with --transport quic";

/// An agent's RDMA devices, and how its operator lets it use them.
#[derive(Clone)]
pub(crate) struct Rdma {
    /// The error completes "the agent".
    fabric: Result<Arc<dyn Fabric>, &'static str>,
    /// Data never moves to QUIC.
    pub(super) required: bool,
    plaintext_links: Vec<Name>,
}

impl Default for Rdma {
    fn default() -> Self {
        Self { fabric: Err(TURNED_OFF), required: false, plaintext_links: Vec::new() }
    }
}

impl Rdma {
    /// With no `transport`, each path gets the better one.
    pub(crate) fn new(transport: Option<Transport>, plaintext_links: Vec<Name>) -> Result<Self, Invalid> {
        #[cfg(feature = "rdma")]
        let fabric = Ok(Arc::new(verbs::Verbs) as Arc<dyn Fabric>);
        #[cfg(not(feature = "rdma"))]
        let fabric = Err("was built without the cargo feature `rdma`");
        let fabric = if transport == Some(Transport::Quic) { Err(TURNED_OFF) } else { fabric };
        let rdma = Self { fabric, required: transport == Some(Transport::Rdma), plaintext_links };
        match rdma.describe().unavailable.filter(|_| rdma.required) {
            Some(cause) => Err(Invalid(format!("--transport rdma cannot work here: {cause}"))),
            None => Ok(rdma),
        }
    }

    #[cfg(test)]
    pub(super) fn over(fabric: Arc<dyn Fabric>, required: bool, plaintext_links: Vec<Name>) -> Self {
        Self { fabric: Ok(fabric), required, plaintext_links }
    }

    pub(crate) fn describe(&self) -> RdmaHost {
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
    pub(super) fn fabric(&self, spec: &PathSpec) -> Result<&dyn Fabric, String> {
        let fabric = self.fabric.as_deref().map_err(|cause| format!("the agent at {} {cause}", spec.local.ip()))?;
        if spec.shared {
            Err("a link is shared, and RoCE would not yield to its other traffic".into())
        } else if spec.by_port {
            Err("a controller knows the path's packets by their ports, which RoCE cannot choose".into())
        } else {
            Ok(fabric)
        }
    }

    pub(super) fn allows_plaintext(&self, spec: &PathSpec) -> bool {
        !spec.links.is_empty() && spec.links.iter().all(|link| self.plaintext_links.contains(link))
    }
}
