//! Units, names, and whatever else both the REST API and the agents' protocol speak of. Nothing here does I/O.
//!
//! The API's own types are in `api-types/`, and the protocol's in `protocol/`. Those two do not know each other, so a
//! change to a type that is here changes both.
#![deny(clippy::disallowed_methods)]

pub mod allow_net;
pub mod capacity;
pub mod carrier;
pub mod chmod;
pub mod context;
pub mod controller;
pub mod enrolment;
pub mod files;
pub mod filter;
pub mod gateway;
pub mod labels;
pub mod notification;
pub mod options;
pub mod path_health;
pub mod pin;
pub mod problem;
pub mod progress;
pub mod ranges;
pub mod rates;
pub mod refusal;
pub mod share_key;
pub mod topology;
pub mod units;

mod name;
mod text;

pub use name::{EndpointRef, Name, RootedPath};
pub use text::{Secret, decode, excerpt, inert};
pub use units::Rate;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// An instant, written as RFC 3339.
pub type Time = chrono::DateTime<chrono::Utc>;

/// One page of a list.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Pass this as `cursor` for the next page. Null on the last one.
    pub next_cursor: Option<String>,
}

/// Input that was refused, with the cause in words for the person who typed it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);
