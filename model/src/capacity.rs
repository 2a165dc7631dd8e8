//! What a gateway and its storage can do, and what they have only so much of.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::Rate;

/// Something that an endpoint does at a limited speed. `packets`, `hashing`, `reading` and `writing` are in bit/s, and the
/// others in files per second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Figure {
    /// What one gateway's processors can hash, encrypt and send, or receive.
    Packets,
    /// How fast they get through the holes of sparse files, which are hashed but not sent.
    Hashing,
    Reading,
    Writing,
    ReadingFiles,
    WritingFiles,
    Listing,
}

crate::display_as_json!(Figure);

impl Figure {
    pub const ALL: [Self; 7] = [
        Self::Packets,
        Self::Hashing,
        Self::Reading,
        Self::Writing,
        Self::ReadingFiles,
        Self::WritingFiles,
        Self::Listing,
    ];

    pub fn counts_files(self) -> bool {
        matches!(self, Self::ReadingFiles | Self::WritingFiles | Self::Listing)
    }

    /// With its unit.
    pub fn format(self, value: u64) -> String {
        if self.counts_files() { format!("{value} files/s") } else { Rate(value).to_string() }
    }
}

/// What an agent has measured of itself. It leaves out what it could not.
pub type SelfTest = BTreeMap<Figure, u64>;

/// What an agent's tasks draw on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resources {
    /// The same for all agents on one machine.
    pub host: Uuid,
    /// The same for all agents whose roots are on one file system of that machine, or in one bucket.
    pub volume: Option<Uuid>,
    /// For the data in flight.
    pub memory_bytes: u64,
    /// How many tasks its memory and its descriptors allow at once.
    pub max_tasks: u32,
}
