//! The bodies of the REST API's requests and responses, by resource. Doc comments here become the OpenAPI document.
#![deny(clippy::disallowed_methods)]

pub mod access;
pub mod checkup;
pub mod endpoint;
pub mod etag;
pub mod event;
pub mod network;
pub mod quote;
pub mod removal;
pub mod reservation;
pub mod schedule;
pub mod service;
pub mod sharing;
pub mod simulation;
pub mod state;
pub mod tariff;
pub mod task;
pub mod tenant;
pub mod timeline;
pub mod transfer;
pub mod tree;
pub mod usage;
pub mod webhook;
