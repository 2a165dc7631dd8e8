//! Lanes over QUIC: one quinn connection each, driven by the session so that pacing comes before packets are built.

mod connection;
mod connector;
mod controller;
mod cubic;

pub(crate) use self::{connection::QuicLane, connector::Connector};
