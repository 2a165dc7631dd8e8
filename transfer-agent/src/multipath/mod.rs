//! Byte streams between two agents, over all granted paths at once.
//!
//! A stream is cut into flowlets. Each goes whole on one lane, and the receiver puts them in order by offset. This is
//! multipath above QUIC, not the IETF multipath extension: every lane is an ordinary connection on its own 4-tuple,
//! or a path's RDMA queue pairs.

mod channel;
#[deny(clippy::disallowed_methods)]
mod core;
mod driver;
#[deny(clippy::disallowed_methods)]
mod engine;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzzing;
mod handles;
#[deny(clippy::disallowed_methods)]
mod lane;
#[deny(clippy::disallowed_methods)]
mod link;
#[deny(clippy::disallowed_methods)]
mod path;
#[deny(clippy::disallowed_methods)]
mod quic;
#[deny(clippy::disallowed_methods)]
mod rdma;
#[cfg(test)]
mod scenarios;
mod session;
mod socket;

use std::{net::SocketAddr, time::Duration};

use spanlease_model::{Name, Rate, control::PathReport, grant::STANDBY_RATE, transfer::Limit};
use uuid::Uuid;

pub(crate) use self::{
    channel::{Channel, StreamReader, StreamWriter},
    quic::Credentials,
    rdma::Rdma,
    session::Session,
    socket::{buffer_sizes, largest_datagram},
};

type SocketId = u64;

/// How long a router's `down` or `capacity` notice is believed unless it is repeated.
pub(crate) const NOTICE_LASTS: Duration = Duration::from_secs(60);

/// A granted path, as one of its two ends sees it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PathSpec {
    pub(crate) id: Uuid,
    pub(crate) links: Vec<Name>,
    /// Where this end listens.
    pub(crate) local: SocketAddr,
    /// Where the other end listens.
    pub(crate) remote: SocketAddr,
    pub(crate) dscp: u8,
    pub(crate) rtt: Duration,
    pub(crate) shared: bool,
    /// A controller gives the path only to packets with these ports, and so not to RoCE.
    pub(crate) by_port: bool,
    pub(crate) allocated: bool,
    /// It stands in for the other paths, and adds nothing to their rate.
    pub(crate) backup: bool,
    pub(crate) send_rate: Rate,
    pub(crate) receive_rate: Rate,
    /// The largest UDP payload to probe for.
    pub(crate) largest_datagram: u16,
}

impl PathSpec {
    /// What fits a 9,000-byte frame.
    const LARGEST_DATAGRAM: u16 = 8972;

    /// How long so many bytes take in the slower direction.
    fn time_for(&self, bytes: f64) -> Duration {
        Duration::from_secs_f64(bytes / self.send_rate.min(self.receive_rate).max(STANDBY_RATE).bytes_per_second())
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct SessionStatus {
    pub(crate) paths: Vec<PathReport>,
    /// What holds this end's sending back.
    pub(crate) limited_by: Option<Limit>,
    pub(crate) longest_stall: Duration,
    pub(crate) busy_ports: Vec<u16>,
    /// Why no path will ever carry data.
    pub(crate) refusal: Option<String>,
    /// Within the last second, data has had to wait for the paths.
    pub(crate) wants_more: bool,
    /// The peer has all that may be sent.
    pub(crate) settled: bool,
}
