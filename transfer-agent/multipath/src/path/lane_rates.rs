//! Divides a path's rate among its lanes, and says when more lanes are worth trying.

use std::time::{Duration, Instant};

use spanlease_model::path_health::Transport;

use super::{ENOUGH_OF_GRANT, Path};
use crate::{
    congestion::rate_control::{PathLoad, RateControl},
    crowd::Slowdown,
    lane::Lane,
    lane::batch,
    scheduler::EcmpExplorer,
    tcp::TcpLane,
};

/// A lane with more loss than this gives way to cleaner ones.
const LOSSY: f64 = 0.04;
/// A path that reaches this part of its grant looks further only now and then.
const MOST_OF_GRANT: f64 = 0.83;
/// The part of the grant at which an extra lane starts.
const PROBE_SHARE: f64 = 0.03;
/// Several times this is allowed as a queue, which then holds the largest batch.
const MOST_OWN_JITTER: Duration = Duration::from_millis(8);
/// A limit that no traffic has come near for this long is forgotten, so that the next burst starts at the grant.
const LIMIT_LASTS: Duration = Duration::from_secs(2);
/// A poor path gets few flowlets, and still counts as in use between them.
const LOAD_LASTS: Duration = Duration::from_millis(500);

impl Path {
    pub(super) fn restart_rates(&mut self, first: Option<f64>, now: Instant) {
        let probe = self.probe_rate();
        (self.short_since, self.is_multi_lane, self.primary.1) = (None, false, first);
        self.lanes.sort_by_key(|lane| !lane.usable);
        for (index, lane) in self.lanes.iter_mut().enumerate() {
            lane.rate = RateControl::new(if index == 0 { first } else { Some(probe) }, now);
        }
    }

    pub(super) fn probe_rate(&self) -> f64 {
        (self.allowed_rate() * PROBE_SHARE).max(32_000.0)
    }

    pub(crate) fn total_share(&self) -> f64 {
        self.lanes.iter().map(|lane| lane.share).sum()
    }

    /// What the path reaches, if that is too little or too lossy to settle for.
    pub(crate) fn shortfall(&self) -> Option<f64> {
        // Several lanes' limits add up to more than they deliver, since some are always probing.
        let reached = if self.is_multi_lane || self.is_sharded() { self.meter.rate() } else { self.total_share() };
        (self.is_alive() && (reached < ENOUGH_OF_GRANT * self.allowed_rate() || self.meter.loss() > LOSSY))
            .then_some(reached)
    }

    pub(crate) fn is_far_short(&self) -> bool {
        self.shortfall()
            .is_some_and(|reached| reached < MOST_OF_GRANT * self.allowed_rate() || self.meter.loss() > LOSSY)
    }

    pub(crate) fn load(&self, lane: usize, cpu_bound: bool) -> PathLoad {
        // The larger batches of a crowd wait behind themselves in a shaper, and that is no congestion.
        let rate = self.allowed_rate();
        let own_queue = (batch(rate, self.slowdown) - batch(rate, Slowdown::NONE)).max(0.0) / rate.max(1.0);
        let jitter = self.lanes[lane].transport.jitter().max(Duration::from_secs_f64(own_queue).min(MOST_OWN_JITTER));
        let jitter = jitter.max(self.slowdown.turn);
        PathLoad {
            grant: self.allowed_rate(),
            delivered: self.meter.total(),
            loss: self.meter.loss(),
            cpu_bound,
            jitter,
        }
    }

    pub(crate) fn exploring_pace(&self) -> Duration {
        EcmpExplorer::pace(self.spec.rtt, self.lanes.iter().any(|lane| lane.usable && lane.rate.is_shallow()))
    }

    /// When the data changes transport, the lane that takes it starts no lower than the last one had got.
    fn switch_transport(&mut self, carrier: Transport, now: Instant) {
        let allowed_rate = self.allowed_rate();
        let Some(lane) = self.lanes.first_mut().filter(|lane| lane.usable) else { return };
        let reached = self.primary.1.unwrap_or(allowed_rate);
        if carrier != self.primary.0 && lane.rate.limit().is_some_and(|limit| limit < reached) {
            lane.rate = lane.rate.for_new_lane(reached, now);
        }
        self.primary = (carrier, lane.limit());
    }

    /// Gives each lane, best first, as much of the allowed rate as it has shown that it can carry.
    fn share_best_first(&mut self, carrier: Transport, now: Instant) {
        let (mut left, probe) = (self.allowed_rate(), self.probe_rate());
        for (index, lane) in self.lanes.iter_mut().enumerate() {
            let limit = lane.limit().filter(|_| !self.spec.shared).unwrap_or(f64::MAX);
            let extra = index > 0 && lane.is(Transport::Quic);
            lane.standby = lane.usable && index > 0 && !lane.is(carrier);
            let share = if lane.usable && (index == 0 || (extra && self.is_multi_lane && !lane.retiring)) {
                left.min(limit)
            } else {
                0.0
            };
            left -= share;
            if extra && lane.usable && (share > 0.0 || lane.transport.pending_frames().next().is_none()) {
                lane.rate.cap(probe.max(2.0 * share));
            }
            lane.set_share(share, &self.spec, now);
        }
    }

    /// Each TCP lane or shard has a core of its own, so all are used. What the slow ones leave goes to the others.
    fn share_evenly(&mut self, carrier: Transport, now: Instant) {
        let carries = |lane: &Lane| lane.usable && lane.is(carrier) && !lane.retiring;
        let (mut left, mut count) = (self.allowed_rate(), self.lanes.iter().filter(|lane| carries(lane)).count());
        for lane in self.lanes.iter_mut().rev() {
            let mut share = 0.0;
            if carries(lane) {
                share = (left / count as f64).min(lane.limit().unwrap_or(f64::MAX));
                (left, count) = (left - share, count - 1);
            }
            lane.standby = lane.usable && !lane.is(carrier);
            lane.set_share(share, &self.spec, now);
        }
    }

    /// Puts the lanes in order, best first, and divides the allowed rate among them.
    pub(crate) fn assign_rates(&mut self, now: Instant, cpu_bound: bool) {
        let (allowed_rate, probe) = (self.allowed_rate(), self.probe_rate());
        self.bucket.pace_at(allowed_rate, now);
        if self.is_suppressed(now) || !self.is_alive() || self.meter.rate() > self.total_share() / 4.0 {
            self.tested = now;
        } else if now > self.tested + LIMIT_LASTS {
            self.lanes[0].rate.clear_limit();
        }
        // A brief dip is better waited out on one lane than spread over slow ones.
        // RDMA and TCP spread in their own ways, and never share a path with QUIC.
        let carrier = self.carrier();
        let enough = |lane: &Lane| {
            if !lane.is(Transport::Quic) {
                return lane.is(carrier);
            }
            lane.rate.random_loss() <= LOSSY
                && lane.rate.limit().is_none_or(|limit| limit >= ENOUGH_OF_GRANT * allowed_rate)
        };
        let short = !self.spec.shared && !self.lanes.iter().any(|lane| lane.usable && !lane.retiring && enough(lane));
        self.short_since = short.then(|| self.short_since.unwrap_or(now));
        // More lanes cost processor time, but those that already carry their part are kept.
        let is_multi_lane = self.short_since.is_some_and(|since| now > since + self.exploring_pace())
            && (self.is_multi_lane || !cpu_bound);
        self.lanes.sort_by(|a, b| {
            let class = |lane: &Lane| {
                let lossy = (is_multi_lane || !short) && lane.rate.random_loss() > LOSSY;
                (!lane.usable || lane.retiring, !lane.is(carrier), lossy)
            };
            // On a shared link the order stays put, since CUBIC's state does not move between lanes.
            let limit = |lane: &Lane| lane.limit().unwrap_or(f64::MAX);
            if self.spec.shared {
                (class(a).0, class(a).1).cmp(&(class(b).0, class(b).1))
            } else {
                class(a).cmp(&class(b)).then(limit(b).total_cmp(&limit(a)))
            }
        });
        if let Some((best, rest)) = self.lanes.split_first_mut().filter(|_| is_multi_lane && !self.is_multi_lane) {
            for lane in rest.iter_mut().filter(|lane| lane.share == 0.0) {
                lane.rate = best.rate.for_new_lane(probe, now);
            }
        }
        self.is_multi_lane = is_multi_lane;
        self.switch_transport(carrier, now);
        if carrier == Transport::Tcp || self.is_sharded() {
            self.share_evenly(carrier, now);
        } else {
            self.share_best_first(carrier, now);
        }
        for tcp in self.lanes.iter_mut().filter_map(|lane| lane.transport.downcast_mut::<TcpLane>()) {
            tcp.set_pace(allowed_rate, now);
        }
        if cpu_bound {
            self.poor_since = None;
        } else if self.is_alive() {
            // Once poor, a path must do clearly better to count as well again.
            let (least, most_loss) = if self.poor_since.is_some() { (0.85, LOSSY / 2.0) } else { (0.7, LOSSY) };
            // A limit or loss that is left over from a brief dip says nothing while no data tests it.
            if self.lanes.iter().any(|lane| lane.transport.pending_frames().next().is_some()) {
                self.last_loaded = now;
            }
            let is_measured = self.is_degraded(now) || now < self.last_loaded + LOAD_LASTS;
            let slow = self.total_share() < least * self.spec.send_rate.bytes_per_second();
            let poor = is_measured && (slow || self.meter.loss() > most_loss);
            self.poor_since = poor.then(|| self.poor_since.unwrap_or(now));
        }
    }
}
