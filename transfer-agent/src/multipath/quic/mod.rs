//! Lanes over QUIC: one quinn connection each, driven by the session so that pacing comes before packets are built.

mod config;
mod connection;
mod cubic;
mod window;

pub(super) use config::Connector;
pub(crate) use config::Credentials;
#[cfg(feature = "fuzzing")]
pub(super) use connection::Partial;
pub(super) use connection::QuicLane;
