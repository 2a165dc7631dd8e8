//! How a copy stands: its files' counts and problems, and what limits its rate.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// How many files a transfer lists by name as failed or skipped. All of them are counted.
pub const MAX_LISTED_PROBLEMS: usize = 100;

/// Everything but directories, plus directories that failed. At the end, `found` is the sum of the rest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct FileCounts {
    pub found: u64,
    /// Verified and durable under their final names.
    pub copied: u64,
    /// Already there, as far as the comparison goes.
    pub unchanged: u64,
    /// Devices, sockets and FIFOs, files that are too young, and those that may not be overwritten.
    pub skipped: u64,
    pub failed: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct FileProblem {
    /// Below the transfer's directory. Control characters and bytes that are not UTF-8 are spelt out.
    pub path: String,
    pub skipped: bool,
    pub reason: String,
}

/// File bytes that have arrived without crossing the WAN.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct Savings {
    pub compression_bytes: u64,
    /// Made from what the destination had: its own copy of a file, or the base.
    pub delta_bytes: u64,
}

impl Savings {
    pub fn total(self) -> u64 {
        self.compression_bytes.saturating_add(self.delta_bytes)
    }

    pub fn combine(self, other: Self, with: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            compression_bytes: with(self.compression_bytes, other.compression_bytes),
            delta_bytes: with(self.delta_bytes, other.delta_bytes),
        }
    }
}

impl std::ops::AddAssign for Savings {
    fn add_assign(&mut self, other: Self) {
        *self = self.combine(other, u64::saturating_add);
    }
}

/// What keeps a running transfer from going faster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    Grant,
    Path,
    SourceDisk,
    DestinationDisk,
    Cpu,
}

crate::display_as_json!(Limit);
