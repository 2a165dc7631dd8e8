//! Rate control for a lane that knows its grant.
//!
//! The lane sends at its share of the grant until there is evidence against that: a queue, ECN marks, or loss that
//! falls when the rate does. It then follows what is delivered, and probes back up. Rates are IP bytes per second.

use std::time::{Duration, Instant};

use super::random_loss::{RandomLossDetector, Sample};

const MIN_ROUND: Duration = Duration::from_millis(5);
const MIN_ROUND_PACKETS: f64 = 8.0;
/// A standing queue hardly varies. Delay that does comes from the hosts, and a long enough round sees past it.
const JITTERS_PER_ROUND: u32 = 20;
const JITTERS_ALLOWED: u32 = 4;
const PACKET: f64 = 1500.0;
/// Above what pacing bursts and acknowledgement delay add on their own.
const QUEUE_ALLOWED: Duration = Duration::from_millis(5);

/// A busy host adds delays of its own, and needs work waiting whenever it gets the processor.
const BUSY_QUEUE_ALLOWED: Duration = Duration::from_millis(15);
/// Loss below this is never taken for congestion.
const LOSS_ALLOWED: f64 = 0.02;
/// Loss above this is never taken for random loss.
const CIRCUIT_BREAKER_LOSS: f64 = 0.25;
const FIRST_STEP: f64 = 0.02;
/// The largest step while near a capacity that was met before.
const NEAR_STEP: f64 = 0.08;
const LARGEST_STEP: f64 = 0.5;

/// What one acknowledgement covered.
#[derive(Clone, Copy, Debug)]
pub struct Acked {
    pub at: Instant,
    /// When the newest of its packets left.
    pub sent: Instant,
    pub bytes: f64,
}

/// The path as a whole.
#[derive(Clone, Copy, Debug)]
pub struct PathLoad {
    pub grant: f64,
    /// All the bytes that its lanes have ever delivered.
    pub delivered: f64,
    pub loss: f64,

    /// One of the two ends is short of processor time.
    pub cpu_bound: bool,
    /// How much this lane's round trips differ from one to the next, where that blurs a queue.
    pub jitter: Duration,
}

/// The fate of the packets sent since the rate last changed.
#[derive(Debug)]
struct Round {
    since: Instant,
    first: Option<Acked>,
    /// What the path had delivered by then.
    path_before: f64,
    acked: f64,
    lost: f64,
    marked: bool,
    app_limited: bool,
    least_rtt: Duration,
}

impl Round {
    fn new(since: Instant) -> Self {
        Self {
            since,
            first: None,
            path_before: 0.0,
            acked: 0.0,
            lost: 0.0,
            marked: false,
            app_limited: false,
            least_rtt: Duration::MAX,
        }
    }
}

/// A finished round.
struct RoundResult {
    time: Duration,
    delivered: f64,
    /// By all the path's lanes.
    path_delivered: f64,
    offered: f64,
    loss: f64,
    packets: f64,
    queue: Duration,
    /// The queue that the last packet met.
    last_queue: Duration,
    /// The time from a change of rate to its result.
    period: Duration,
    path: PathLoad,
}

/// A run of cuts for a queue. If they do not shorten it, it is another's queue or a longer route, and they are undone.
#[derive(Debug)]
struct Draining {
    limit_before: Option<f64>,
    queue: Duration,
    rounds_without_effect: u32,
}

#[derive(Debug)]
pub struct RateControl {
    /// `None` while nothing speaks against the whole grant.
    limit: Option<f64>,
    /// What the lane delivered when it last met congestion.
    capacity: f64,
    /// Where to stay once the queue has drained: at that capacity, or a little below if the path has no queue to absorb
    /// an error.
    settled: f64,
    base_rtt: Option<Duration>,
    round: Round,
    draining: Option<Draining>,
    loss_detector: RandomLossDetector,
    congested: bool,
    /// The last congestion showed as loss with no queue before it.
    shallow: bool,
    /// Loss that did not respond to the rate.
    background_loss: f64,
    loss: f64,
    step: f64,
    hold_until: Instant,
    /// Probes in a row that found the same capacity.
    failed_probes: u32,
}

impl RateControl {
    /// With a limit, the lane starts there and climbs quickly.
    pub fn new(limit: Option<f64>, now: Instant) -> Self {
        Self {
            limit,
            capacity: 0.0,
            settled: 0.0,
            base_rtt: None,
            round: Round::new(now),
            draining: None,
            loss_detector: RandomLossDetector::default(),
            congested: false,
            shallow: false,
            background_loss: 0.0,
            loss: 0.0,
            step: LARGEST_STEP,
            hold_until: now,
            failed_probes: 0,
        }
    }

    /// For an idle lane on the same path, which would otherwise have to learn at a cost what this one knows, and
    /// would take a standing queue for the path's own delay.
    pub(crate) fn for_new_lane(&self, limit: f64, now: Instant) -> Self {
        let (limit, step) = if self.shallow { (limit / 3.0, FIRST_STEP) } else { (limit, LARGEST_STEP) };
        Self {
            base_rtt: self.base_rtt,
            background_loss: self.background_loss,
            shallow: self.shallow,
            step,
            ..Self::new(Some(limit), now)
        }
    }

    pub fn limit(&self) -> Option<f64> {
        self.limit
    }

    pub(crate) fn base_rtt(&self) -> Option<Duration> {
        self.base_rtt
    }

    pub(crate) fn loss(&self) -> f64 {
        self.loss
    }

    /// Whether the bottleneck drops packets without warning, so that every probe for more costs some.
    pub(crate) fn is_shallow(&self) -> bool {
        self.shallow
    }

    /// The part of the loss that a lower rate would not cure.
    pub(crate) fn random_loss(&self) -> f64 {
        self.loss.min(self.background_loss)
    }

    /// Lowers the limit without taking that for congestion.
    pub(crate) fn cap(&mut self, rate: f64) {
        self.limit = Some(self.limit.map_or(rate, |limit| limit.min(rate)));
        self.settled = self.settled.min(rate);
    }

    /// A router said that the lane's queue drains at `rate`.
    pub(crate) fn on_congestion_notice(&mut self, rate: f64, now: Instant) {
        self.cap(rate * 0.9);
        (self.capacity, self.settled) = (rate, rate);
        self.hold(now, self.base_rtt.unwrap_or_default() + MIN_ROUND);
        self.round = Round::new(now);
    }

    /// The packets were too large, so their loss was no congestion, and the lane may climb straight back.
    pub(crate) fn on_mtu_reduced(&mut self, now: Instant) {
        *self = Self { base_rtt: self.base_rtt, background_loss: self.background_loss, ..Self::new(self.limit, now) };
    }

    /// Forgets the limit.
    pub(crate) fn clear_limit(&mut self) {
        (self.limit, self.shallow) = (None, false);
    }

    /// The lane ran out of data, so this round says little about what it could carry.
    pub fn on_app_limited(&mut self) {
        self.round.app_limited = true;
    }

    /// Zero bytes means an ECN mark.
    pub fn on_congestion(&mut self, sent: Instant, lost_bytes: f64) {
        if sent >= self.round.since {
            self.round.lost += lost_bytes;
            self.round.marked |= lost_bytes == 0.0;
        }
    }

    /// Returns the base round trip. This is all that a lane with a congestion control of its own needs.
    pub(crate) fn on_rtt(&mut self, rtt: Duration) -> Duration {
        *self.base_rtt.insert(self.base_rtt.map_or(rtt, |base| base.min(rtt)))
    }

    pub fn acked(&mut self, ack: Acked, path: PathLoad) {
        let rtt = ack.at.saturating_duration_since(ack.sent);
        let base = self.on_rtt(rtt);
        let round = &mut self.round;
        if ack.sent < round.since {
            return;
        }
        round.least_rtt = round.least_rtt.min(rtt);
        let span = (base / 2).max(MIN_ROUND).max(path.jitter * JITTERS_PER_ROUND);
        // A lane with only heartbeats on it keeps starting over, so that idleness never dilutes a measurement.
        let idle =
            round.acked < PACKET && round.app_limited && round.first.is_some_and(|first| ack.at > first.at + 2 * span);
        let Some(first) = round.first.filter(|_| !idle) else {
            *round = Round {
                first: Some(ack),
                path_before: path.delivered,
                least_rtt: rtt,
                marked: round.marked,
                ..Round::new(round.since)
            };
            return;
        };
        round.acked += ack.bytes;
        let (sending, acking) =
            (ack.sent.saturating_duration_since(first.sent), ack.at.saturating_duration_since(first.at));
        let total = round.acked + round.lost;
        if sending < span || acking < span || total < MIN_ROUND_PACKETS * PACKET {
            return;
        }
        let result = RoundResult {
            time: acking,
            delivered: round.acked / acking.as_secs_f64(),
            path_delivered: (path.delivered - round.path_before) / acking.as_secs_f64(),
            offered: total / sending.as_secs_f64(),
            loss: round.lost / total,
            packets: total / PACKET,
            queue: round.least_rtt - base,
            last_queue: rtt - base,
            period: rtt + span,
            path,
        };
        let before = self.limit;
        self.evaluate_round(&result, ack.at, path.grant);
        self.round = if self.limit == before {
            Round { first: Some(ack), path_before: path.delivered, ..Round::new(self.round.since) }
        } else {
            Round::new(ack.at)
        };
    }

    fn evaluate_round(&mut self, result: &RoundResult, now: Instant, grant: f64) {
        let weight = (result.packets / 400.0).clamp(0.02, 0.3);
        self.loss += (result.loss - self.loss) * weight;
        self.background_loss += (result.loss - self.background_loss).min(0.0) * weight / 8.0;
        // Below the grant, loss is how a policer answers a probe, so much less of it counts.
        let allowed_loss = if self.shallow { LOSS_ALLOWED / 8.0 } else { LOSS_ALLOWED };
        let expected = allowed_loss.max(self.background_loss * 1.5).min(CIRCUIT_BREAKER_LOSS) * result.packets;
        // Three standard deviations, so that a small round is not taken for congestion by chance.
        let lossy = result.loss * result.packets > expected + 3.0 * expected.sqrt() + 1.0;
        // At a low rate, a few packets and a paced acknowledgement are already a long wait.
        let allowed = (self.base_rtt.unwrap_or_default() / 8).max(Duration::from_secs_f64(6.0 * PACKET / grant));
        let busy_host = result.path.cpu_bound && result.path.loss < LOSS_ALLOWED / 8.0;
        let allowed = allowed.max(if busy_host { BUSY_QUEUE_ALLOWED } else { QUEUE_ALLOWED });
        let allowed = allowed.max(result.path.jitter * JITTERS_ALLOWED);
        let queued = result.queue > allowed;
        if queued {
            self.loss_detector = RandomLossDetector::default();
            if self.queue_is_not_ours(result) && !lossy {
                return;
            }
        } else {
            self.draining = None;
            if self.loss_is_random(result) {
                return;
            }
        }
        let congested = lossy || queued || self.round.marked;
        if congested {
            self.shallow = result.last_queue <= allowed && (lossy || self.shallow);
            self.back_off(result, now, lossy, grant);
        } else {
            self.recover(result, now, result.last_queue > allowed, grant);
        }
        self.congested = congested;
    }

    /// If so, the cuts that it caused are undone.
    fn loss_is_random(&mut self, result: &RoundResult) -> bool {
        let round = Sample {
            seconds: result.time.as_secs_f64(),
            packets: result.packets,
            loss: result.loss,
            path_rate: result.path_delivered,
            limit: self.limit,
        };
        let Some(random) = self.loss_detector.add(round).filter(|random| random.loss < CIRCUIT_BREAKER_LOSS) else {
            return false;
        };
        self.limit = self.limit.zip(random.limit).map(|(now, before)| now.max(before));
        (self.background_loss, self.step, self.shallow) = (random.loss, LARGEST_STEP, false);
        true
    }

    fn queue_is_not_ours(&mut self, result: &RoundResult) -> bool {
        let run = self.draining.get_or_insert(Draining {
            limit_before: self.limit,
            queue: result.queue * 2,
            rounds_without_effect: 0,
        });
        run.rounds_without_effect =
            if result.queue.abs_diff(run.queue) > run.queue / 16 { 0 } else { run.rounds_without_effect + 1 };
        run.queue = result.queue;
        let Some(run) = self.draining.take_if(|run| {
            run.rounds_without_effect >= 3 && result.loss < LOSS_ALLOWED.max(self.background_loss * 2.0)
        }) else {
            return false;
        };
        (self.base_rtt, self.limit) = (Some(self.round.least_rtt), run.limit_before);
        true
    }

    fn back_off(&mut self, result: &RoundResult, now: Instant, lossy: bool, grant: f64) {
        let pace = self.limit.unwrap_or(grant).min(grant);
        // One burst of loss, as when the MTU shrinks, must not bring the lane to a crawl.
        let mut capacity = result.delivered.clamp(pace / 4.0, grant);
        if self.round.app_limited && !lossy {
            capacity = capacity.max(pace * 0.7);
        }
        if !self.congested {
            let same = (capacity - self.capacity).abs() < self.capacity * 0.15;
            self.failed_probes = if same { (self.failed_probes + 1).min(3) } else { 0 };
        }
        (self.capacity, self.settled) = (capacity, capacity * if result.queue < QUEUE_ALLOWED { 0.97 } else { 1.0 });
        // Aim to drain most of the queue in two periods. The bottleneck stays busy meanwhile, so this costs nothing.
        let excess = result.queue.saturating_sub(QUEUE_ALLOWED * 3 / 4);
        let drain = (excess.as_secs_f64() / (2.0 * result.period.as_secs_f64())).clamp(0.04, 0.3);
        let floor = (grant / 100.0).max(10.0 * PACKET).min(grant);
        self.limit = Some((capacity * (1.0 - drain)).min(pace * 0.98).max(floor));
        self.hold(now, result.period);
    }

    fn hold(&mut self, now: Instant, period: Duration) {
        let (step, rounds) = if self.shallow { (FIRST_STEP / 2.0, 6) } else { (FIRST_STEP, 2) };
        (self.step, self.hold_until) = (step, now + period * (rounds << self.failed_probes));
    }

    fn recover(&mut self, result: &RoundResult, now: Instant, filling: bool, grant: f64) {
        let Some(limit) = self.limit else { return };
        // A small lane sees too few of the losses that its growth causes to notice them itself.
        let filling = filling || (self.shallow && result.path.loss > self.background_loss * 1.5 + LOSS_ALLOWED / 8.0);
        if limit < self.settled {
            self.limit = Some(self.settled);
        } else if now >= self.hold_until && !filling && result.offered > limit * 0.8 {
            self.limit = Some(limit * (1.0 + self.step)).filter(|raised| *raised < grant);
            self.shallow &= self.limit.is_some();
            self.step = (self.step * if self.shallow { 1.4 } else { 2.0 }).min(if limit < self.capacity * 1.5 {
                NEAR_STEP
            } else {
                LARGEST_STEP
            });
        }
    }
}
