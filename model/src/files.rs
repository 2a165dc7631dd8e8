//! Files one by one: a directory's entries, and a transfer's results. Agents keep these, and the broker relays pages.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Time, progress::FileProblem};

/// The most entries on one page. A page with long names holds fewer.
pub const LARGEST_FILE_PAGE: u32 = 4000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum FileKind {
    File,
    Directory,
    Symlink,
    /// A device, socket or FIFO, or something that could not be read.
    Other,
}

/// Reports store these by position, so a new one goes at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Copied,
    Unchanged,
    Skipped,
    Failed,
    Deleted,
    /// Only in a dry run.
    WouldCopy,
    /// Only in a dry run.
    WouldDelete,
}

/// A name or path, which may be any bytes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct FilePath {
    /// Bytes that are not UTF-8 are shown as U+FFFD.
    pub path: String,
    /// The exact bytes, if they are not UTF-8.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path_base64: Option<String>,
}

impl FilePath {
    pub fn new(bytes: &[u8]) -> Self {
        let path_base64 = str::from_utf8(bytes).is_err().then(|| STANDARD.encode(bytes));
        Self { path: String::from_utf8_lossy(bytes).into(), path_base64 }
    }

    pub fn bytes(&self) -> Vec<u8> {
        let exact = self.path_base64.as_ref().and_then(|text| STANDARD.decode(text).ok());
        exact.unwrap_or_else(|| self.path.clone().into())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FileEntry {
    /// Its name in the directory.
    #[serde(flatten)]
    pub name: FilePath,
    pub kind: FileKind,
    pub size_bytes: u64,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub modified_at: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FileResult {
    /// Below the transfer's directory.
    #[serde(flatten)]
    pub path: FilePath,
    pub kind: FileKind,
    pub result: Outcome,
    pub size_bytes: u64,
    /// How much of it did not have to cross the WAN, for compression and deltas.
    #[serde(default)]
    pub saved_bytes: u64,
    /// In hex. Null unless the transfer read the whole file.
    pub blake3: Option<String>,
    pub reason: Option<String>,
}

/// What removing a path has done, or in a dry run would do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Removal {
    pub dry_run: bool,
    /// Files, links and directories at and below the path.
    pub found: u64,
    pub size_bytes: u64,
    /// The first 20 of them, from the path's own name on.
    pub paths: Vec<String>,
    /// How many are no longer there.
    pub deleted: u64,
    /// How many there was no time for. The same request goes on with them.
    pub remaining: u64,
    /// How many could not be deleted, or had changed since they were found.
    pub failed: u64,
    /// The first 100 of those.
    pub problems: Vec<FileProblem>,
    /// The directory has been renamed away, and not all of its space is free yet. The agent goes on with that.
    pub freeing: bool,
}

crate::display_as_json!(FileKind, Outcome);
