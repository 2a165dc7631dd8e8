//! File bytes that are known by their hash, and the ticket with which they are asked for.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::sync::SetOnce;

/// Fewer bytes go through each destination's tunnel, since asking for them would cost too much.
pub const LEAST_PARCEL: usize = 1 << 10;
/// A member passes a parcel on only once it has all of it.
pub(crate) const MAX_PARCEL: usize = 128 << 10;
/// What keeping track of a parcel is taken to cost, in bytes.
const OVERHEAD: u64 = 256;

/// The first half of a BLAKE3 hash. The destination checks each block's whole hash too.
pub(crate) type Id = [u8; 16];

#[derive(Clone)]
pub struct Parcel {
    pub(crate) id: Id,
    pub(crate) bytes: Bytes,
}

/// With the colour in it, no two trees can wait for each other's copy of a parcel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Key {
    pub(crate) id: Id,
    /// It says which of the transfer's trees brings the parcel.
    pub(crate) colour: u16,
    pub(crate) len: u32,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Ticket {
    pub(crate) key: Key,
    /// It is sent again, for a destination that has fallen behind the caches.
    pub(crate) is_late: bool,
    /// Its place in the listing. The lowest goes first, so that destinations which lack different files fall into step.
    pub(crate) rank: u32,
}

/// A parcel that a member has, or waits for.
pub(crate) struct Slot {
    pub(crate) ticket: Ticket,
    pub(crate) bytes: SetOnce<Bytes>,
}

impl Parcel {
    pub(crate) fn new(bytes: Bytes) -> Self {
        Self { id: blake3::hash(&bytes).as_bytes().as_chunks().0[0], bytes }
    }

    /// As few as will hold the bytes, all of about one size.
    pub fn split(bytes: &Bytes) -> Vec<Self> {
        let size = bytes.len().div_ceil(bytes.len().div_ceil(MAX_PARCEL).max(1)).max(1);
        bytes.chunks(size).map(|chunk| Self::new(bytes.slice_ref(chunk))).collect()
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }
}

impl Key {
    /// The memory that its parcel takes.
    pub(crate) fn cost(self) -> u64 {
        u64::from(self.len) + OVERHEAD
    }

    pub(crate) fn is_valid(self) -> bool {
        (LEAST_PARCEL..=MAX_PARCEL).contains(&(self.len as usize))
    }
}

impl Slot {
    pub(crate) fn new(ticket: Ticket) -> Arc<Self> {
        Arc::new(Self { ticket, bytes: SetOnce::new() })
    }
}
