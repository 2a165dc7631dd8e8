//! How two agents agree on a queue pair, over an authenticated QUIC lane of the same path.
//!
//! The end with the lower key leads: it offers each pair, and each replacement. The other accepts or declines, and asks
//! when it has none. An end without RDMA speaks only when spoken to.

use std::time::{Duration, Instant};

use super::{
    fabric::{DEPTH, MAX_PAIRS, Route, SPARE_BUFFERS},
    lane::RdmaLane,
    messages::{Nonce, PairOffer, PairParameters, Proposal, Secret},
    pair::{Pair, State, buffer_len},
};
use crate::path_spec::PathSpec;

/// The least and the most data that one pair may have under way, each way.
const WINDOW: (usize, usize) = (32 << 10, 8 << 20);
const LEAST_PAIRS: usize = 4;
/// A path gets another pair for each so many bytes under way.
const BYTES_PER_PAIR: usize = 128 << 10;
/// Beyond three round trips, which allow for a resend, how long a record may wait for its receipt.
const RECEIPT_WITHIN: Duration = Duration::from_millis(30);
/// A path locks no more than this part of what its process may.
const LOCKED_PART: u64 = 4;
const MTUS: [u16; 5] = [4096, 2048, 1024, 512, 256];
/// The most that RoCE and IPv6 add to a packet's payload.
const HEADERS: usize = 84;

/// What this end brings to a new pair.
pub(crate) struct PairConfig<'a> {
    pub(crate) spec: &'a PathSpec,
    /// The measured round trip.
    pub(crate) rtt: Duration,
    /// The largest IP packet to try, if there is reason to doubt the port's own MTU.
    pub(crate) largest_packet: Option<usize>,
    pub(crate) plaintext: bool,
}

impl PairConfig<'_> {
    /// How many pairs the grant calls for, and the bytes of each for sending and for receiving.
    fn sizing(&self) -> (usize, [usize; 2]) {
        let held = (3 * self.rtt.max(self.spec.rtt) + RECEIPT_WITHIN).as_secs_f64();
        let bytes = [self.spec.send_rate, self.spec.receive_rate].map(|rate| (rate.bytes_per_second() * held) as usize);
        let pairs = (bytes[0].max(bytes[1]) / BYTES_PER_PAIR).clamp(LEAST_PAIRS, MAX_PAIRS);
        (pairs, bytes.map(|bytes| (2 * bytes / pairs).clamp(WINDOW.0, WINDOW.1)))
    }

    fn route(&self, peer: &PairParameters, flow_label: u32) -> Result<Route, String> {
        // The grant, and not the peer, says where packets may go.
        let host = self.spec.remote.ip();
        if peer.host != host {
            return Err(format!("the agent at {host} has the address {}, and RoCE cannot cross NAT", peer.host));
        }
        if !MTUS.contains(&peer.mtu) || (peer.window as usize) < WINDOW.0 {
            return Err(format!("the agent at {host} names an impossible MTU or window"));
        }
        let timeout = 2 * self.rtt.max(self.spec.rtt) + Duration::from_millis(20);
        Ok(Route { host, peer: peer.address, mtu: peer.mtu, flow_label, dscp: self.spec.dscp, timeout })
    }
}

impl RdmaLane {
    /// Shrinks a pair's two windows to what may be locked.
    fn fit_memlock_limit(&self, lens: [usize; 2]) -> [usize; 2] {
        let allowed = self.lockable_bytes.map_or(u64::MAX, |bytes| bytes / LOCKED_PART / MAX_PAIRS as u64);
        let mut lens = lens.map(|len| len.clamp(WINDOW.0, WINDOW.1));
        while (lens[0] + buffer_len(lens[1]) * (DEPTH + SPARE_BUFFERS)) as u64 > allowed && lens != [WINDOW.0; 2] {
            lens = lens.map(|len| (len - len / 8).max(WINDOW.0));
        }
        lens
    }

    fn create(
        &mut self,
        id: (u8, u32),
        wanted: [usize; 2],
        config: &PairConfig<'_>,
        secret: &Secret,
        now: Instant,
    ) -> Result<Pair, String> {
        if let Some(old) = self.pairs.iter().position(|pair| pair.slot == id.0) {
            self.remove(old);
        }
        let [staging_len, window] = self.fit_memlock_limit(wanted);
        let queue = self.port.create(id.1, buffer_len(window), staging_len)?;
        let fits = |&mtu: &u16| config.largest_packet.is_none_or(|largest| usize::from(mtu) + HEADERS <= largest);
        let parameters = PairParameters {
            host: config.spec.local.ip(),
            address: queue.address(),
            window: window as u32,
            staging_len: staging_len as u32,
            mtu: MTUS.into_iter().find(fits).unwrap_or(1024).min(self.port.mtu()),
            plaintext: config.plaintext,
            prefers_chacha: *super::cipher::PREFERS_CHACHA,
        };
        let mut pair = Pair::new(id, queue, parameters, secret, now);
        pair.wanted = wanted;
        Ok(pair)
    }

    /// The slot that needs a new pair. One pair goes first to prove the way, and those that the grant has outgrown are
    /// replaced one by one, so that the others carry on.
    pub(crate) fn slot_to_fill(&self, config: &PairConfig<'_>) -> Option<u8> {
        let ((count, lens), ready) = (config.sizing(), self.ready_pairs());
        if ready == 0 {
            return self.pairs.is_empty().then_some(0);
        }
        let empty = (0..count as u8).find(|&slot| self.pairs.iter().all(|pair| pair.slot != slot));
        let outgrown = |pair: &&Pair| (0..2).any(|way| 2 * lens[way] > 3 * pair.wanted[way]);
        empty.or_else(|| self.pairs.iter().find(outgrown).filter(|_| ready == self.pairs.len()).map(|pair| pair.slot))
    }

    pub(crate) fn offer(
        &mut self,
        (slot, serial): (u8, u32),
        config: &PairConfig<'_>,
        (nonce, secret): (Nonce, Secret),
        now: Instant,
    ) -> Result<Proposal, String> {
        let pair = self.create((slot, serial), config.sizing().1, config, &secret, now)?;
        let offer = PairOffer { slot, serial, flow_label: flow_label(serial), nonce, parameters: pair.parameters };
        self.pairs.push(pair);
        Ok(Proposal::Offer(offer))
    }

    /// `None` for an offer that a later one has overtaken.
    pub(crate) fn accept(
        &mut self,
        offer: &PairOffer,
        config: &PairConfig<'_>,
        [reading, writing]: Secret,
        now: Instant,
    ) -> Result<Option<Proposal>, String> {
        let PairOffer { slot, serial, parameters, .. } = *offer;
        let later =
            |pair: &Pair| pair.serial == serial || (pair.slot == slot && pair.serial.wrapping_sub(serial) < 1024);
        if usize::from(slot) >= MAX_PAIRS || self.pairs.iter().any(later) {
            return Ok(None);
        }
        let route = config.route(&parameters, offer.flow_label)?;
        let lens = [parameters.window, parameters.staging_len].map(|len| len as usize);
        let mut pair = self.create((slot, serial), lens, config, &[writing, reading], now)?;
        pair.connect(&parameters, route)?;
        let accepted = Proposal::Accept { serial, parameters: pair.parameters };
        self.pairs.push(pair);
        Ok(Some(accepted))
    }

    pub(crate) fn accepted(&mut self, serial: u32, parameters: &PairParameters, config: &PairConfig<'_>, now: Instant) {
        let Some(index) = self.pairs.iter().position(|it| it.serial == serial && it.state == State::Offered) else {
            return;
        };
        match config
            .route(parameters, flow_label(serial))
            .and_then(|route| self.pairs[index].connect(parameters, route))
        {
            Ok(()) => self.write_first_record(index, now),
            Err(cause) => self.fail(index, cause),
        }
    }

    pub(crate) fn withdraw_offers(&mut self) {
        self.pairs.retain(|pair| pair.state != State::Offered);
    }
}

/// Devices fold a label's 20 bits into a source port of 14. Labels within 14 bits fold to themselves, so those of
/// consecutive serial numbers never share a port. Zero would leave the choice to the device.
fn flow_label(serial: u32) -> u32 {
    serial % ((1 << 14) - 1) + 1
}
