//! The unit in which packets cross the WAN.

use std::net::SocketAddr;

use bytes::Bytes;

/// Packets of one flow, back to back, as segmentation offload hands them over.
#[derive(Clone, Debug)]
pub struct Burst {
    pub from: SocketAddr,
    pub to: SocketAddr,
    /// The packets' payloads, joined. All but the last are `segment` bytes long.
    pub payload: Bytes,
    pub segment: usize,
    /// The IP and transport headers of each packet, in bytes.
    pub overhead: usize,
    /// The two ECN bits.
    pub ecn: u8,
    /// What the attachment needs to rebuild the packets.
    pub(crate) template: Bytes,
    /// Where `payload` starts within the burst as it was injected, and that burst's length.
    pub(crate) part: (usize, usize),
}

impl Burst {
    pub fn udp(from: SocketAddr, to: SocketAddr, payload: Bytes, segment: usize, ecn: u8) -> Self {
        Self { from, to, part: (0, payload.len()), payload, segment, overhead: 28, ecn, template: Bytes::new() }
    }
}
