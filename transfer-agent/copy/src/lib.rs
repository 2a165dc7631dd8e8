//! Copies a tree over a channel.
//!
//! The source lists its tree in order, and the destination answers with the files that it wants. Once the transfer is
//! admitted, the source sends those. The destination stages each, checks its BLAKE3 hash, syncs it, writes it in the
//! journal, renames it, syncs its directory, and only then counts it. Deletions and directories' modes come last.
//!
//! ```text
//! run -> send       select, partition, checksum, listing
//!     -> receive    compare -> plan -> write -> commit -> delete -> finalize
//! ```
//!
//! It owns what is in a transfer's journal, and the reports and staging records in the agent's directory.
//! A crash loses what was staged and not yet in the journal, which `unsynced` bounds. The next attempt lists and compares
//! again, and learns from the journal what the transfer has stored so far.

mod attempt;
mod checksum;
mod commit;
mod compare;
mod delete;
mod digest;
mod error;
mod extraneous;
mod finalize;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod hard_links;
mod journal;
mod listing;
mod name_collisions;
mod overlap;
mod partition;
mod plan;
mod policy;
mod progress;
mod receive;
mod reports;
mod requests;
mod results;
mod run;
mod select;
mod send;
mod small_files;
mod staging_cleanup;
#[cfg(test)]
mod tests;
mod unsynced;
mod wire;
mod write;

pub use self::{
    attempt::{Attempt, CopyContext, FetchFileList, Permit},
    progress::Progress,
    reports::report_page,
    run::run,
    staging_cleanup::StagingRegistry,
};
