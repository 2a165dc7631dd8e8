//! Byte streams between two agents, over all granted paths at once.
//!
//! A stream is cut into flowlets. Each goes whole on one lane, and the receiver puts them in order by offset. This is
//! multipath above QUIC, not the IETF multipath extension: every lane is an ordinary QUIC or TCP connection,
//! or a path's RDMA queue pairs.
//!
//! | Modules, from the top down | Hold |
//! |---|---|
//! | `session`, `channel`, `config` | The handles that other crates use |
//! | `driver`, `run_queue`, `cores`, `commands`, `waker`, `socket`, `stream_io`, `write_queue` | The session's thread, and its I/O |
//! | `listeners`, `addressing` | The ports that an agent's sessions share |
//! | `engine` | The state machine, which has no sockets and no clock |
//! | `path`, `lane`, `lane_transport` | A granted path, its lanes, and what a lane runs on |
//! | `quic`, `tcp`, `rdma`, `tls` | The transports |
//! | `streams`, `scheduler`, `congestion`, `liveness`, `memory`, `frame`, `partial_frame` | The parts that know no transport |
//!
//! A session owns its sockets, its queue pairs and the bytes that the peer has yet to acknowledge, all in memory. A
//! crash loses them, and the peer sees every channel break. Resuming is for whoever uses the channels.

// The engine and all that it is made of take the time as an argument.
#![deny(clippy::disallowed_methods)]

mod addressing;
mod channel;
mod commands;
mod config;
mod congestion;
mod cores;
mod crowd;
#[allow(clippy::disallowed_methods)]
mod driver;
mod engine;
mod frame;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod lane;
mod lane_event;
mod lane_transport;
mod listeners;
mod liveness;
mod memory;
mod partial_frame;
mod path;
mod path_spec;
mod quic;
mod rdma;
mod run_queue;
#[cfg(test)]
#[allow(clippy::disallowed_methods)]
mod scenarios;
mod scheduler;
#[allow(clippy::disallowed_methods)]
mod session;
mod socket;
mod status;
mod stream_io;
mod streams;
mod tcp;
mod tls;
mod waker;
mod write_queue;

pub use self::{
    channel::{Channel, StreamReader, StreamWriter},
    config::SessionConfig,
    congestion::rate_control::{Acked, PathLoad, RateControl},
    cores::Cores,
    crowd::Crowd,
    listeners::Listeners,
    memory::MemoryBudget,
    path_spec::{NOTICE_LIFETIME, PathSpec},
    rdma::Rdma,
    session::Session,
    socket::{UNROUTED, buffer_sizes, keep_unrouted, largest_datagram},
    status::SessionStatus,
    tls::Credentials,
};
