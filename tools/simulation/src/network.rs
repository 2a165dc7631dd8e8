//! Links with a queue each way, and lanes that send into them under the real rate control.

use std::time::{Duration, Instant};

use spanlease_model::{
    Rate,
    path_health::{PathHealth, PathState},
};
use spanlease_multipath::{Acked, PathLoad, RateControl};

pub(crate) const STEP: Duration = Duration::from_millis(20);
/// A link's buffer holds this many seconds.
const BUFFER: f64 = 0.04;
const STEPS_TO_NOTICE_A_CUT: u32 = 3;

/// Twice a link's index, plus its direction.
pub(crate) type Hop = usize;

/// One task's sending on one path.
pub(crate) struct Lane {
    hops: Vec<Hop>,
    control: RateControl,
    delivered: f64,
    /// In bytes per second, smoothed.
    rate: f64,
    loss: f64,

    silent_steps: u32,
}

/// What a lane would send in this step, in bytes per second.
pub(crate) struct Offer<'a> {
    pub(crate) lane: &'a mut Lane,
    pub(crate) rtt: Duration,
    pub(crate) grant: f64,
    /// What its gateways have for it.
    pub(crate) supply: f64,
    /// What the controller lets through.
    pub(crate) policed: f64,
    /// The bytes that arrive.
    pub(crate) arrived: f64,
}

impl Lane {
    pub(crate) fn new(hops: Vec<Hop>, now: Instant) -> Self {
        Self { hops, control: RateControl::new(None, now), delivered: 0.0, rate: 0.0, loss: 0.0, silent_steps: 0 }
    }

    pub(crate) fn is_down(&self) -> bool {
        self.silent_steps >= STEPS_TO_NOTICE_A_CUT
    }

    pub(crate) fn is_throttled(&self, grant: f64) -> bool {
        self.control.limit().is_some_and(|limit| limit < 0.8 * grant)
    }

    pub(crate) fn delivered(&self) -> u64 {
        self.delivered as u64
    }

    pub(crate) fn health(&self, grant: f64) -> PathHealth {
        let bits = |bytes: f64| Rate((bytes * 8.0) as u64);
        let (state, usable_bps) = match self.control.limit().filter(|_| self.is_throttled(grant)) {
            _ if self.is_down() => (PathState::Down, None),
            Some(limit) => (PathState::Degraded, Some(bits(limit))),
            None => (PathState::Up, None),
        };
        let rtt_us = (self.delivered > 0.0).then_some(1);
        PathHealth { state, usable_bps, rtt_us, rate_bps: bits(self.rate), loss: self.loss, ..PathHealth::default() }
    }
}

#[derive(Default)]
pub(crate) struct Network {
    /// What each link really carries, whatever the broker has been told. In bytes per second.
    pub(crate) capacity: Vec<f64>,
    queues: Vec<f64>,
}

impl Network {
    /// Sends for one step.
    pub(crate) fn carry(&mut self, offers: &mut [Offer], now: Instant) {
        let (seconds, mut load) = (STEP.as_secs_f64(), vec![0.0; 2 * self.capacity.len()]);
        self.queues.resize(load.len(), 0.0);
        let sent = |it: &Offer| {
            if it.lane.is_down() {
                0.0
            } else {
                it.grant.min(it.supply).min(it.lane.control.limit().unwrap_or(f64::MAX))
            }
        };
        for offer in offers.iter() {
            offer.lane.hops.iter().for_each(|hop| load[*hop] += sent(offer).min(offer.policed));
        }
        // By hop: the part of its load that it forwards, the part that it drops, and its delay.
        let mut fates = Vec::new();
        for (hop, load) in load.into_iter().enumerate() {
            let (capacity, queue) = (self.capacity[hop / 2], &mut self.queues[hop]);
            let backlog = (*queue + (load - capacity) * seconds).max(0.0);
            *queue = backlog.min(capacity * BUFFER);
            let part = |bytes: f64| (bytes / (load * seconds).max(1.0)).min(1.0);
            fates.push((part(capacity * seconds), part(backlog - *queue), *queue / capacity.max(1.0)));
        }
        for offer in offers {
            let (sent, is_cut) = (sent(offer), offer.lane.hops.iter().any(|hop| self.capacity[hop / 2] == 0.0));
            let (passed, lane) = (sent.min(offer.policed), &mut *offer.lane);
            let fates = || lane.hops.iter().map(|hop| fates[*hop]);
            lane.silent_steps = if is_cut { lane.silent_steps + 1 } else { 0 };
            offer.arrived = passed * seconds * fates().map(|it| it.0).fold(1.0, f64::min);
            (lane.delivered, lane.rate) =
                (lane.delivered + offer.arrived, 0.8 * lane.rate + 0.2 * offer.arrived / seconds);
            if is_cut {
                lane.control = RateControl::new(None, now);
                continue;
            }
            let lost = (sent - passed + passed * fates().map(|it| it.1).fold(0.0, f64::max)) * seconds;
            let left_at = now - offer.rtt - Duration::from_secs_f64(fates().map(|it| it.2).sum());
            if lost >= 1.0 {
                lane.control.on_congestion(left_at, lost);
            }
            if offer.supply <= sent && sent < offer.grant {
                lane.control.on_app_limited();
            }
            let loss = lost / (sent * seconds).max(1.0);
            lane.loss = 0.95 * lane.loss + 0.05 * loss;
            let path = PathLoad {
                grant: offer.grant,
                delivered: lane.delivered,
                loss,
                cpu_bound: false,
                jitter: Duration::ZERO,
            };
            lane.control.acked(Acked { at: now, sent: left_at, bytes: offer.arrived }, path);
        }
    }
}
