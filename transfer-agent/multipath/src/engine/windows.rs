//! Sizes the streams' windows by rate and round trip, within the memory that each end can spare.

use std::time::Instant;

use spanlease_model::Rate;

use super::Engine;
use crate::{
    frame::{FIRST_POOL, Header, POOLED_WINDOWS},
    memory::{Claim, MemoryBudget},
    path_spec::PathSpec,
};

/// A window lasts this many seconds, so that a slow sync does not stop the sender, unless that takes more bytes than
/// this.
const STALL: f64 = 1.3;
const BYTES_FOR_A_STALL: f64 = 16e6;
/// In bytes per second. Above this, a grant that the hosts come nowhere near would only fill their memory.
const TRUSTED_RATE: f64 = 2.5e8;
/// A receiver with memory to spare offers at least this, so that a new grant seldom has to wait for its word.
const GENEROUS_POOL: u64 = 1 << 30;

pub(super) struct Windows {
    sending: Claim,
    receiving: Claim,
    /// The pool that this end has offered and the one that the peer has, each after its serial number.
    offered: (u64, u64),
    peer: (u64, u64),
}

impl Windows {
    pub(super) fn new(budget: &MemoryBudget) -> Self {
        Self { sending: budget.claim(), receiving: budget.claim(), offered: (0, FIRST_POOL), peer: (0, FIRST_POOL) }
    }

    /// Offers may overtake each other.
    pub(super) fn on_offer(&mut self, serial: u64, bytes: u64) {
        self.peer = self.peer.max((serial, bytes));
    }
}

/// Enough to keep sending through a few resends or a failover.
fn window(rate: f64, rtt: f64) -> f64 {
    (rate * (5.0 * rtt + 0.1)).max((rate * STALL).min(BYTES_FOR_A_STALL))
}

impl Engine {
    fn granted(&self, direction: fn(&PathSpec) -> Rate) -> f64 {
        self.paths.iter().map(|path| direction(&path.spec).bytes_per_second()).sum()
    }

    /// The rate that this end may well send at next, in bytes per second.
    pub(crate) fn likely_rate(&self) -> f64 {
        let reached: f64 = self.paths.iter().map(|path| path.meter.rate()).sum();
        self.granted(|spec| spec.send_rate).min(TRUSTED_RATE.max(1.5 * reached))
    }

    pub(super) fn size_windows(&mut self, now: Instant) {
        let lanes = self.paths.iter().flat_map(|path| &path.lanes).filter_map(|lane| lane.rate.base_rtt());
        let rtt = lanes.chain(self.paths.iter().map(|path| path.spec.rtt)).max().unwrap_or_default().as_secs_f64();
        let own = window(self.likely_rate(), rtt).max(2.0 * self.granted(|spec| spec.send_rate) * rtt) as u64;
        let peers = POOLED_WINDOWS * window(self.granted(|spec| spec.receive_rate), rtt) as u64;
        let Windows { sending, receiving, offered, peer } = &mut self.windows;
        let pool = POOLED_WINDOWS * own;
        (self.send_buffer.window, self.send_buffer.pool) = (own, sending.want(pool).min(pool).min(peer.1));

        let offer = receiving.want(peers).min(GENEROUS_POOL.max(peers));
        if self.peer.is_some() && offer.abs_diff(offered.1) > offered.1 / 4 {
            *offered = (offered.0 + 1, offer);
            self.reorder.allow(offer);
            self.send_buffer.push_control(Header::Pool { serial: offered.0, bytes: offer }, now);
        }
    }
}
