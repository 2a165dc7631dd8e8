//! The real binary, with real Postgres, sockets and files.
#![allow(clippy::unwrap_used)]

mod access;
mod controllers;
mod feedback;
mod files;
mod grants;
#[cfg(target_os = "linux")]
mod namespaces;
mod recovery;
mod rest;
#[cfg(target_os = "linux")]
mod router;
mod server;
mod support;
mod transfers;
