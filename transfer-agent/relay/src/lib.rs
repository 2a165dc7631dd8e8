//! Carries the copies of one transfer along trees of agents.
//!
//! Each destination has a copy of its own with the source, through a [`Tunnel`] that outlasts the hops beneath it. File
//! bytes do not go through the tunnel. It carries a ticket for each [`Parcel`] of them, with which the destination asks its
//! parent. That asks its own, unless it has the parcel or has asked already. So a parcel crosses a hop once, however many
//! destinations lie behind it, and one that is slow holds nothing up but itself.
//!
//! ```text
//! tunnel -> dial -> node -> publisher, store -> outbox
//! hop ------'
//! ```
//!
//! All of it is in memory. What a member's crash loses, the destinations ask for again.

mod dial;
mod framing;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod hop;
mod node;
mod outbox;
mod parcel;
mod publisher;
mod store;
#[cfg(test)]
mod tests;
mod tunnel;

pub use self::{
    hop::Hop,
    node::Nodes,
    parcel::{LEAST_PARCEL, Parcel},
    tunnel::{Tunnel, TunnelReader, TunnelWriter},
};
