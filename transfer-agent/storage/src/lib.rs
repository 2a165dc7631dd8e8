//! An endpoint's files, in a file system (`local`) or an object store (`s3`). Nothing outside the root can be touched.
//!
//! It owns each transfer's staging, and knows how to make bytes durable there. When to do so is for the copy to say.
//! A crash can lose whatever was written since the last sync. It never leaves part of a file under a final name.
//!
//! `spill` and `parallel` are for trees of any size: they keep long sequences on disk, and overlap slow calls.

mod entry;
mod error;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod local;
mod parallel;
mod private_file;
mod s3;
mod self_test;
mod spill;
mod staging_name;
mod storage;
mod traits;

pub use self::{
    entry::{Attributes, Entry, EntryKind, FileId, FileVersion, Inode, MAX_DEPTH, Metadata, Timestamp, TreePath},
    error::failure,
    local::{Folder, Version, Versions, file_type, find_owner},
    parallel::BatchRunner,
    private_file::write_private,
    s3::{ListFrom, ObjectPage, ObjectVersion, SharedObject, SharedPrefix},
    spill::{
        ExternalSorter, Lookahead, ScratchDir, Sorted, SpillFile, SpillReader, SpillWriter, is_scratch_error,
        read_frame, scratch_error, write_frame,
    },
    staging_name::{AttemptId, CopyTarget, is_staging},
    storage::Storage,
    traits::{
        AncestorDir, BLOCK, Destination, Extent, FileReader, StagedFile, Staging, Tree, Visitor, WRITEBACK_WITHIN_S,
        WriteOptions,
    },
};
