//! What a comparison has found to do. It is on disk, since it may have a step for every file.

use serde::{Deserialize, Serialize};

use super::{digest::Hash, journal::Checkpoint};
use crate::{
    spool::Spooled,
    storage::{Entry, TreePath},
};

#[derive(Serialize, Deserialize)]
pub(super) enum Step {
    /// `index` counts the listing's items. An original is what its file's other names will be linked to.
    File {
        index: u64,
        entry: Entry,
        draft: Option<Box<Checkpoint>>,
        original: bool,
    },
    Symlink(Entry),
    /// Only its mode or time differs.
    Touch(Entry),
}

/// Another name for a file.
#[derive(Serialize, Deserialize)]
pub(super) struct Link {
    pub(super) entry: Entry,
    pub(super) original: Original,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Original {
    pub(super) path: TreePath,
    /// It is there already, and has this hash if that is known.
    pub(super) stored: Option<Option<Hash>>,
}

pub(super) struct Plan {
    pub(super) steps: Spooled<Step>,
    pub(super) links: Spooled<Link>,
    pub(super) directories: Spooled<Entry>,
    /// Every path that the source has and whether it is a directory, if anything may be deleted.
    pub(super) paths: Spooled<(TreePath, bool)>,
    /// The free space that the copy needs at its fullest.
    pub(super) space: u64,
}
