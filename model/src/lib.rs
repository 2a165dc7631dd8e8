//! The vocabulary that Spanlease's broker, agents and clients share. Nothing here does I/O.
#![deny(clippy::disallowed_methods)]

pub mod access;
pub mod checkup;
pub mod context;
pub mod control;
pub mod controller;
pub mod directory;
pub mod etag;
pub mod files;
pub mod filter;
pub mod grant;
pub mod network;
pub mod notification;
pub mod options;
pub mod pin;
pub mod problem;
pub mod quote;
pub mod reservation;
pub mod schedule;
pub mod service;
pub mod sharing;
pub mod simulation;
pub mod task;
pub mod timeline;
pub mod topology;
pub mod transfer;
pub mod units;
pub mod usage;
pub mod webhook;

mod name;
mod text;

pub use name::{EndpointRef, Name, RootedPath};
pub use text::{Secret, decode, inert};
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
