//! A granted path, as the session is told of it.

use std::{net::SocketAddr, time::Duration};

use spanlease_model::{Name, Rate, rates::STANDBY_RATE};
use uuid::Uuid;

use crate::addressing::PathTag;

/// A granted path, as one of its two ends sees it.
#[derive(Clone, Debug, PartialEq)]
pub struct PathSpec {
    pub id: Uuid,
    pub links: Vec<Name>,
    /// Where this end listens.
    pub local: SocketAddr,
    /// Where the other end listens.
    pub remote: SocketAddr,
    pub dscp: u8,
    pub rtt: Duration,
    pub shared: bool,
    /// A controller gives the path only to packets with these ports, and so not to RoCE.
    pub by_port: bool,
    /// And not to TCP either.
    pub udp_only: bool,
    pub allocated: bool,
    /// It stands in for the other paths, and adds nothing to their rate.
    pub backup: bool,
    pub send_rate: Rate,
    pub receive_rate: Rate,
    /// The largest UDP payload to probe for.
    pub largest_datagram: u16,
}

impl PathSpec {
    /// What fits a 9,000-byte frame.
    pub(crate) const LARGEST_DATAGRAM: u16 = 8972;

    pub(crate) fn tag(&self) -> PathTag {
        PathTag::of(self.id)
    }

    /// How long so many bytes take in the slower direction.
    pub(crate) fn time_for(&self, bytes: f64) -> Duration {
        Duration::from_secs_f64(bytes / self.send_rate.min(self.receive_rate).max(STANDBY_RATE).bytes_per_second())
    }
}

/// How long a router's `down` or `capacity` notice is believed unless it is repeated.
pub const NOTICE_LIFETIME: Duration = Duration::from_secs(60);
