//! A reservation's live traffic: forwards, shares and routes, each connection on a channel of the pair's session.
//!
//! It owns the listeners, the TCP connections and the routes' devices and nftables rules, and stores nothing. A crash resets every
//! connection and removes the rules. The services start again from the grant.

mod context;
mod forward;
mod multiplexer;
mod nft;
mod redirect;
mod route;
mod service;
mod services;
mod share;
mod splice;

#[cfg(feature = "fuzzing")]
pub mod fuzzing {
    pub use crate::{route::fuzz_packet as packet, share::fuzzing::share};
}
pub use self::{
    context::{DeriveSecret, LiveContext},
    multiplexer::{MAX_CONNECTIONS, ReservationSessions},
    redirect::{RedirectTables, cannot_route, connect_unrouted},
    route::cannot_route_packets,
    services::Services,
};
