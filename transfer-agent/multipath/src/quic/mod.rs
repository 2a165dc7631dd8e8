//! Lanes over QUIC: one quinn connection each, driven by the session so that pacing comes before packets are built.

mod connection;
mod connector;
mod controller;
mod cubic;

#[cfg(feature = "fuzzing")]
pub(crate) use self::connection::PartialFrame;
pub use self::connector::Credentials;
pub(crate) use self::{connection::QuicLane, connector::Connector};
