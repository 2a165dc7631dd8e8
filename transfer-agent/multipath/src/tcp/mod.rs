//! Lanes over TCP, for paths that drop UDP and for rates at which QUIC runs out of processor time.
//!
//! `lane` and `selector` are part of the engine, and do no I/O. A `connection` encrypts and decrypts in a task of its
//! own, so a session's TCP lanes use as many cores as there are lanes.

mod connection;
mod connector;
mod lane;
mod port;
mod selector;
mod send_queue;
mod socket;

#[cfg(test)]
pub(crate) use self::port::TcpInfo;
pub(crate) use self::{
    connector::{Hello, TcpConnector, read_hello},
    lane::TcpLane,
    port::{TcpEnds, TcpPort},
    selector::{TcpSample, TcpSelector},
    socket::listen,
};
