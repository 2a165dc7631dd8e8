//! Shards a path's QUIC over several lanes, and so over several cores, when one is not enough.
//!
//! The lanes draw on the path's one token bucket. For the length of a turn, each has an equal part of it.

use std::time::{Duration, Instant};

use quinn_proto::Transmit;
use spanlease_model::path_health::Transport;

use super::Path;
use crate::{
    cores::Cores,
    lane::{Lane, SocketId},
    scheduler::EcmpExplorer,
};

/// In bytes per second. One core fills a grant of this much, and has no trouble with a lane of that much.
const LEAST_GRANT: f64 = 2e9 / 8.0;
const RATE_PER_LANE: f64 = 1e9 / 8.0;
/// TCP is tried first, where it may be.
const BEGINS_AFTER: Duration = Duration::from_millis(300);
const ENDS_AFTER: Duration = Duration::from_secs(5);
/// What a lane sends in one turn, at most.
pub(crate) const BATCHES_PER_TURN: usize = 8;

#[derive(Default)]
pub(crate) struct Sharding {
    short_since: Option<Instant>,
    /// Set while it lasts, to when it was last needed.
    last_needed: Option<Instant>,
    pub(crate) next_dial: Option<Instant>,
}

impl Path {
    pub(crate) fn is_sharded(&self) -> bool {
        self.sharding.last_needed.is_some() && self.carrier() == Transport::Quic
    }

    /// `is_short` says that data is waiting, and that one of the two ends is short of processor time.
    pub(crate) fn review_sharding(&mut self, is_short: bool, now: Instant) {
        let may = self.carrier() == Transport::Quic && !self.spec.shared && self.allowed_rate() >= LEAST_GRANT;
        let (is_fast, Sharding { short_since, last_needed, .. }) =
            (self.meter.rate() > RATE_PER_LANE, &mut self.sharding);
        *short_since = (may && is_short && is_fast).then(|| short_since.unwrap_or(now));
        if short_since.is_some_and(|since| now > since + BEGINS_AFTER) || (last_needed.is_some() && is_fast) {
            *last_needed = Some(now);
        }
        last_needed.take_if(|at| !may || now > *at + ENDS_AFTER);
    }

    pub(crate) fn lacks_shards(&self, cores: &Cores) -> bool {
        let wanted =
            ((self.allowed_rate() / RATE_PER_LANE).ceil() as usize).min(cores.count()).min(EcmpExplorer::LANES);
        self.is_sharded()
            && self.lanes.iter().filter(|lane| lane.is(Transport::Quic) && !lane.retiring).count() < wanted
    }

    /// Gives every lane a turn at once, and returns the most batches that one has sent. `None` if it is not worth it.
    pub(crate) fn transmit_sharded(
        &mut self,
        cores: &Cores,
        now: Instant,
        send: &(impl Fn(SocketId, &Transmit, &[u8]) + Sync),
    ) -> Option<usize> {
        let has_data = |lane: &&Lane| lane.pending && lane.transport.backlog() > 0;
        let shards =
            self.is_sharded().then(|| self.lanes.iter().filter(has_data).count()).filter(|count| *count > 1)?;
        let (allowed_debt, heartbeat_interval) = (self.allowed_debt(), self.heartbeat_interval);
        let part = self.bucket.part(shards, now);
        let take_turn = |lane: &mut Lane| {
            let (mut bucket, mut buffer, mut on_wire) = (part.clone(), Vec::with_capacity(1 << 16), Vec::new());
            while on_wire.len() < BATCHES_PER_TURN
                && let Some(sent) = lane.transmit(now, &mut bucket, allowed_debt, heartbeat_interval, &mut buffer)
            {
                sent.datagrams.inspect(|transmit| send(lane.socket, transmit, &buffer[..transmit.size]));
                on_wire.push(sent.on_wire);
            }
            on_wire
        };
        let (busy, idle): (Vec<_>, Vec<_>) = self.lanes.iter_mut().partition(|lane| has_data(&&**lane));
        let mut turns = Vec::from_iter(idle.into_iter().map(take_turn));
        turns.extend(cores.map(busy, take_turn));
        self.bucket.charge(turns.iter().flatten().sum(), now);
        turns.iter().map(Vec::len).max()
    }
}
