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
