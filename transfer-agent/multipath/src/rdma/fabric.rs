//! What a lane needs of RDMA hardware. Errors are sentences for an operator.

use std::{net::IpAddr, ops::Range, os::fd::BorrowedFd, time::Duration};

use serde::{Deserialize, Serialize};
use spanlease_model::gateway::RdmaPort;

/// The most writes that a queue pair has under way in each direction.
pub(crate) const DEPTH: usize = 128;
/// Of one path.
pub(crate) const MAX_PAIRS: usize = 16;

pub(crate) const SILENT: &str = "RoCE packets, on UDP port 4791, get no answer";
pub(crate) const UNANSWERED: &str = "the peer does not answer an offer of RDMA";

/// A host's RoCE v2 devices.
pub(crate) trait Fabric: Send + Sync {
    /// One entry for each IP address of each port that is up.
    fn ports(&self) -> Result<Vec<RdmaPort>, String>;
    fn open(&self, address: IpAddr) -> Result<Box<dyn Port>, String>;
    /// How much memory this process may register, if there is a limit.
    fn lockable_bytes(&self) -> Option<u64>;
}

/// One address of a device, with a completion queue for all the queue pairs made from it.
pub(crate) trait Port: Send {
    /// The most payload in one packet.
    fn mtu(&self) -> u16;
    /// `serial` names the pair in its completions. It is ready for [`DEPTH`] writes of the peer.
    fn create(&self, serial: u32, ring_len: usize, staging_len: usize) -> Result<Box<dyn QueuePair>, String>;
    fn poll(&mut self, completions: &mut Vec<Completion>) -> Result<(), String>;
    /// Readable when there are new completions, until [`Self::rearm`].
    fn completion_fd(&self) -> Option<BorrowedFd<'_>>;
    /// Call it before [`Self::poll`], so that no completion falls between the two.
    fn rearm(&self) -> Result<(), String>;
}

/// A reliable connection with two buffers: a ring that only its peer can write, and a staging area that it writes from.
/// Dropping it ends the peer's access.
pub(crate) trait QueuePair: Send {
    fn address(&self) -> PairAddress;
    fn connect(&mut self, route: &Route) -> Result<(), String>;
    fn staging(&mut self, range: Range<usize>) -> &mut [u8];
    /// Writes a part of the staging area to the same place in the peer's ring, with its length as the immediate.
    fn write(&mut self, range: Range<usize>) -> Result<(), String>;
    /// Appends a copy, since the peer could change the ring under a reader.
    fn read(&self, range: Range<usize>, into: &mut Vec<u8>);
    /// Gets ready for one more write of the peer.
    fn post_receive(&mut self) -> Result<(), String>;
}

/// What the peer must know to reach a queue pair and its ring.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct PairAddress {
    pub(crate) number: u32,
    pub(crate) first_packet: u32,
    pub(crate) ring: u64,
    pub(crate) ring_key: u32,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Route {
    pub(crate) host: IpAddr,
    pub(crate) peer: PairAddress,
    pub(crate) mtu: u16,
    /// It chooses the UDP source port, and so the ECMP member.
    pub(crate) flow_label: u32,
    pub(crate) dscp: u8,
    /// How long to wait for an acknowledgement before sending again.
    pub(crate) timeout: Duration,
}

#[derive(Debug)]
pub(crate) struct Completion {
    pub(crate) serial: u32,
    pub(crate) outcome: Outcome,
}

#[derive(Debug)]
pub(crate) enum Outcome {
    /// The peer's device has acknowledged the oldest write.
    Written,
    /// The peer has written this many bytes.
    Arrived(usize),
    Failed(String),
}
