//! Read-only access at one end, by HTTP or S3, to a directory or a prefix at the other.
//!
//! Each read has a channel. The source answers with what the path is, and then sends a file's bytes as far as it has
//! been asked to, or a directory's entries. The serving end keeps nothing but in memory.

mod bucket;
mod conditions;
mod cursor;
mod directory;
mod files;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzzing;
mod http;
mod keys;
mod listing;
mod s3;
mod source;
mod tls;
mod wire;

pub(super) use self::{http::serve, source::serve_files};
