//! Copies a tree over a channel or a tunnel.
//!
//! The source lists its tree in order, and the destination answers with the files that it wants. Once the transfer is
//! admitted, the source's workers send their blocks, in any order. The destination's workers check each block's BLAKE3
//! hash and write it into a staged file. That is synced, entered in the journal and renamed, its directory is synced, and
//! only then is it counted. Markers, deletions and directories' modes come last.
//!
//! ```text
//! run -> send       select, partition, checksum, listing -> dealer -> send_blocks -> delta, block_writer
//!     -> receive    compare -> plan -> write -> receive_blocks -> block_reader, delta -> incoming -> commit -> place
//!                   -> stripes -> markers -> delete -> finalize -> publish
//! ```
//!
//! It owns what is in a transfer's journal, and the reports and staging records in the agent's directory.
//! A crash loses what was staged and not yet in the journal, which `unsynced` bounds. The next attempt lists and compares
//! again, and learns from the journal what the transfer has stored so far.

mod attempt;
mod block_reader;
mod block_writer;
mod carrier;
mod checksum;
mod commit;
mod compare;
mod contention;
mod dealer;
mod delete;
mod delta;
mod digest;
mod error;
mod extraneous;
mod finalize;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod governor;
mod hard_links;
mod incoming;
mod journal;
mod listing;
mod marker_names;
mod markers;
mod modes;
mod name_collisions;
mod overlap;
mod pace;
mod partition;
mod place;
mod plan;
mod policy;
mod progress;
mod publish;
mod range_reader;
mod receive;
mod receive_blocks;
mod received_file;
mod remove;
mod reports;
mod requests;
mod results;
mod run;
mod scan;
mod select;
mod send;
mod send_blocks;
mod shared_blocks;
mod small_files;
mod staging_cleanup;
mod stream;
mod stripes;
mod tally;
#[cfg(test)]
mod tests;
mod unsynced;
mod wire;
mod workers;
mod write;

pub use self::{
    attempt::{Attempt, CopyContext, FetchFileList, Permit},
    carrier::Carrier,
    contention::Contention,
    progress::Progress,
    remove::remove,
    reports::report_page,
    run::run,
    shared_blocks::{SharedBlocks, SharedBlocksRegistry},
    staging_cleanup::StagingRegistry,
};
