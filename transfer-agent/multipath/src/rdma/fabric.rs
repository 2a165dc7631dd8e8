//! What a lane needs of RDMA hardware. Errors are sentences for an operator.

use std::{net::IpAddr, ops::Range, os::fd::BorrowedFd, time::Duration};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use spanlease_model::gateway::RdmaPort;

/// The most records that a queue pair has under way in each direction. So many receive buffers are always posted.
pub(crate) const DEPTH: usize = 24;
/// Further receive buffers, which take the place of those whose data is still in use.
pub(crate) const SPARE_BUFFERS: usize = 8;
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
    /// `serial` names the pair in its completions. It is ready for [`DEPTH`] records of up to `buffer_len` bytes.
    fn create(&self, serial: u32, buffer_len: usize, staging_len: usize) -> Result<Box<dyn QueuePair>, String>;
    fn poll(&mut self, completions: &mut Vec<Completion>) -> Result<(), String>;
    /// Readable when there are new completions, until [`Self::rearm`].
    fn completion_fd(&self) -> Option<BorrowedFd<'_>>;
    /// Call it before [`Self::poll`], so that no completion falls between the two.
    fn rearm(&self) -> Result<(), String>;
}

/// A reliable connection, with a staging area that it sends from and buffers that it receives into.
pub(crate) trait QueuePair: Send {
    fn address(&self) -> PairAddress;
    fn connect(&mut self, route: &Route) -> Result<(), String>;
    fn staging(&mut self, range: Range<usize>) -> &mut [u8];
    /// Sends a part of the staging area as one record.
    fn write(&mut self, range: Range<usize>) -> Result<(), String>;
    /// Takes the oldest record that has arrived, once `open` has worked on it in place, and gets ready for another.
    fn read(&mut self, len: usize, open: OpenRecord<'_>) -> Result<Bytes, String>;
}

pub(crate) type OpenRecord<'a> = &'a mut dyn FnMut(&mut [u8]) -> Result<(), String>;

/// What the peer must know to reach a queue pair.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct PairAddress {
    pub(crate) number: u32,
    pub(crate) first_packet: u32,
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
