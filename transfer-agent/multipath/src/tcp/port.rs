//! What a lane needs of a TCP connection. The scenarios put a model of one behind it.

use std::{net::SocketAddr, time::Duration};

use bytes::Bytes;

use crate::addressing::PathTag;
use crate::lane_event::LaneEvent;

/// Where a path's connections run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TcpEnds {
    pub(crate) path: PathTag,
    pub(crate) local: SocketAddr,
    pub(crate) remote: SocketAddr,
    pub(crate) dscp: u8,
    /// The path has other traffic, so the host's usual congestion control is kept.
    pub(crate) shared: bool,
}

/// The kernel's view of a connection.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct TcpInfo {
    pub(crate) rtt: Duration,
    pub(crate) least_rtt: Duration,
    /// The payload of a full packet, and the IP and TCP headers in front of it.
    pub(crate) mss: usize,
    pub(crate) headers: usize,
    pub(crate) unsent_bytes: usize,
    /// The counts from here on only grow.
    pub(crate) acked_bytes: u64,
    pub(crate) received_bytes: u64,
    /// With those that are acknowledged beyond a gap. These three wrap around.
    pub(crate) delivered_packets: u32,
    pub(crate) sent_packets: u32,
    pub(crate) resent_packets: u32,
}

/// A connection whose peer has shown the pinned key. Dropping it resets the connection.
pub(crate) trait TcpPort: Send {
    fn write(&mut self, frame: Vec<Bytes>);

    /// Whether less than this is waiting to go into the socket. If not, the engine is woken when some has.
    fn has_room(&self, bytes: usize) -> bool;

    /// What has been written and has yet to leave this host.
    fn unsent(&self) -> usize;

    /// The next frame, or the end of the connection.
    fn read(&mut self) -> Option<LaneEvent>;

    fn info(&self) -> Option<TcpInfo>;

    /// Has the kernel send no more payload than this, in bytes per second.
    fn set_pace(&mut self, rate: f64);
}
