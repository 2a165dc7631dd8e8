//! How a transfer's staging is found and named, in any back end. These names are stored, and must not change.

use std::fmt;

use spanlease_model::RootedPath;
use uuid::Uuid;

const STAGING_PREFIX: &str = ".spanlease-";

/// Where a transfer writes.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct CopyTarget {
    pub task: Uuid,
    pub destination: RootedPath,
    pub atomic: bool,
}

impl CopyTarget {
    pub(crate) fn staging_name(&self) -> String {
        hidden_name(self.task)
    }
}

/// For a staging or a probe. Listings leave it out.
pub(crate) fn hidden_name(id: Uuid) -> String {
    format!("{STAGING_PREFIX}{id}")
}

/// One pair's part in one attempt. It names that pair's work directory in the transfer's staging.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AttemptId {
    pub attempt: u32,
    pub pair: u8,
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.attempt, self.pair)
    }
}

impl AttemptId {
    pub fn parse(name: &[u8]) -> Option<Self> {
        let (attempt, pair) = str::from_utf8(name).ok()?.split_once('-')?;
        Some(Self { attempt: attempt.parse().ok()?, pair: pair.parse().ok()? })
    }
}

/// Whether this is the name of some transfer's staging directory, also on storage that ignores case.
pub fn is_staging(name: &[u8]) -> bool {
    name.split_at_checked(STAGING_PREFIX.len()).is_some_and(|(prefix, id)| {
        prefix.eq_ignore_ascii_case(STAGING_PREFIX.as_bytes()) && id.len() == 36 && Uuid::try_parse_ascii(id).is_ok()
    })
}
