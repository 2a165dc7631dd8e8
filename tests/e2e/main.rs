//! The real binary, with real Postgres, sockets and files.
#![allow(clippy::unwrap_used)]

mod access;
mod carriers;
mod controller_check;
mod controllers;
#[cfg(target_os = "linux")]
mod datasets;
mod example;
mod feedback;
mod files;
mod grants;
mod import;
mod live;
#[cfg(target_os = "linux")]
mod namespaces;
mod patience;
mod planning;
mod ports;
mod production;
mod promises;
mod provider;
mod recovery;
mod reservations;
mod rest;
mod restconf;
#[cfg(target_os = "linux")]
mod router;
mod server;
mod simulate;
mod support;
mod tcp;
mod transfers;
mod trees;
mod turns;
