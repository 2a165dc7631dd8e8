//! What all the services of one agent share.

use std::{net::IpAddr, sync::Arc};

use ipnet::IpNet;
use spanlease_storage::Storage;
use uuid::Uuid;

use crate::{multiplexer::ReservationSessions, redirect::RedirectTables};

/// Gives a secret for a purpose and an id, which is the same after a restart.
pub type DeriveSecret = Box<dyn Fn(&str, Uuid) -> [u8; 32] + Send + Sync>;

pub struct LiveContext {
    pub storage: Arc<Storage>,
    /// Where services may listen and connect.
    pub allowed_nets: Vec<IpNet>,
    /// The gateway's address as others see it, if the operator has given one.
    pub advertise: Option<IpAddr>,
    pub derive_secret: DeriveSecret,
    pub sessions: ReservationSessions,
    pub redirects: RedirectTables,
}
