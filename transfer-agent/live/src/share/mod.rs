//! Read-only HTTP access at one end to a directory at the other.
//!
//! Each read has a channel. The source answers with what the path is, and then sends a file's bytes as far as it has
//! been asked to, or a directory's entries. The serving end keeps nothing but in memory.

mod cursor;
mod directory;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod http;
mod listing;
mod source;
mod tls;
mod wire;

pub(super) use self::{http::serve, source::serve_files};
