//! What two agents say to each other to set up a queue pair. It travels on a QUIC lane of the same path.

use std::net::IpAddr;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::fabric::PairAddress;
use crate::frame::Header;

pub(crate) type Nonce = [u8; 16];

/// For writing, and for reading.
pub(crate) type Secret = [[u8; 32]; 2];

/// One end of a queue pair.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct PairParameters {
    pub(super) host: IpAddr,
    pub(super) address: PairAddress,
    /// How much it can have under way toward itself, which decides the size of its receive buffers.
    pub(super) window: u32,
    pub(super) staging_len: u32,
    pub(super) mtu: u16,
    /// Records go unsealed if both ends say so.
    pub(super) plaintext: bool,
    /// They are sealed with ChaCha20-Poly1305 if both say so.
    pub(super) prefers_chacha: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct PairOffer {
    /// The pair takes the place of any other in this slot.
    pub(super) slot: u8,
    pub(super) serial: u32,
    pub(super) flow_label: u32,
    /// The context under which both ends export the pair's secret from the TLS session.
    pub(crate) nonce: Nonce,
    pub(super) parameters: PairParameters,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Proposal {
    Ask,
    Offer(PairOffer),
    Accept {
        serial: u32,
        parameters: PairParameters,
    },
    /// `permanent` means that trying again soon will not help.
    Decline {
        reason: String,
        permanent: bool,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Message {
    /// The sender runs with `--transport rdma`.
    pub(crate) required: bool,
    pub(crate) proposal: Proposal,
}

impl Message {
    pub(crate) fn encode(&self) -> [Bytes; 2] {
        let payload = postcard::to_stdvec(self).unwrap_or_default();
        [Header::Rdma { len: payload.len() as u32 }.encode(), payload.into()]
    }

    /// `None` for one from a later release.
    pub(crate) fn decode(payload: &[u8]) -> Option<Self> {
        postcard::from_bytes(payload).ok()
    }
}
