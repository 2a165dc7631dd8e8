//! Rate control for a lane that knows its grant.
//!
//! The lane sends at its share of the grant until there is evidence against that: a queue, ECN marks, or loss that
//! falls when the rate does. It then follows what is delivered, and probes back up. Rates are IP bytes per second.

use std::time::{Duration, Instant};

const MIN_ROUND: Duration = Duration::from_millis(5);
const MIN_ROUND_PACKETS: f64 = 8.0;
const PACKET: f64 = 1500.0;
/// Above what pacing bursts and acknowledgement delay add on their own.
const QUEUE_ALLOWED: Duration = Duration::from_millis(5);
/// Loss below this is never taken for congestion.
const LOSS_ALLOWED: f64 = 0.02;
/// Loss above this is never taken for noise.
const BREAKER_LOSS: f64 = 0.25;
const FIRST_STEP: f64 = 0.02;
const LARGEST_STEP: f64 = 0.5;

/// What one acknowledgement covered.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Acked {
    pub(crate) at: Instant,
    /// When the newest of its packets left.
    pub(crate) sent: Instant,
    pub(crate) bytes: f64,
}

/// The fate of the packets sent since the rate last changed.
#[derive(Debug)]
struct Round {
    since: Instant,
    first: Option<Acked>,
    acked: f64,
    lost: f64,
    marked: bool,
    starved: bool,
    least_rtt: Duration,
}

impl Round {
    fn new(since: Instant) -> Self {
        Self { since, first: None, acked: 0.0, lost: 0.0, marked: false, starved: false, least_rtt: Duration::MAX }
    }
}

/// A finished round.
struct Outcome {
    delivered: f64,
    offered: f64,
    loss: f64,
    packets: f64,
    queue: Duration,
    /// The time from a change of rate to the verdict on it.
    period: Duration,
}

/// A run of cuts. If they do not relieve the symptom, this lane is not its cause, and they are undone.
#[derive(Debug)]
struct Episode {
    limit_before: Option<f64>,
    queue: Duration,
    loss: f64,
    unrelieved: u32,
}

#[derive(Debug)]
pub(crate) struct RateControl {
    /// `None` while nothing speaks against the whole grant.
    limit: Option<f64>,
    /// What the lane delivered when it last met congestion.
    capacity: f64,
    base_rtt: Option<Duration>,
    round: Round,
    episode: Option<Episode>,
    /// Loss that did not respond to the rate.
    ambient_loss: f64,
    loss: f64,
    step: f64,
    hold_until: Instant,
    /// Probes in a row that found the same capacity.
    failed_probes: u32,
}

impl RateControl {
    /// With a limit, the lane starts there and climbs quickly.
    pub(crate) fn new(limit: Option<f64>, base_rtt: Option<Duration>, now: Instant) -> Self {
        Self {
            limit,
            capacity: 0.0,
            base_rtt,
            round: Round::new(now),
            episode: None,
            ambient_loss: 0.0,
            loss: 0.0,
            step: LARGEST_STEP,
            hold_until: now,
            failed_probes: 0,
        }
    }

    pub(crate) fn limit(&self) -> Option<f64> {
        self.limit
    }

    pub(crate) fn base_rtt(&self) -> Option<Duration> {
        self.base_rtt
    }

    pub(crate) fn loss(&self) -> f64 {
        self.loss
    }

    /// Lowers the limit without taking that for congestion.
    pub(crate) fn cap(&mut self, rate: f64) {
        self.limit = Some(self.limit.map_or(rate, |limit| limit.min(rate)));
    }

    /// A router said that the lane's queue drains at `rate`.
    pub(crate) fn advised(&mut self, rate: f64, now: Instant) {
        self.capacity = rate;
        self.cap(rate * 0.9);
        self.hold(now, self.base_rtt.unwrap_or_default() + MIN_ROUND);
        self.round = Round::new(now);
    }

    /// The lane ran out of data, so this round says little about what it could carry.
    pub(crate) fn starved(&mut self) {
        self.round.starved = true;
    }

    /// Zero bytes means an ECN mark.
    pub(crate) fn congestion(&mut self, sent: Instant, lost_bytes: f64) {
        if sent >= self.round.since {
            self.round.lost += lost_bytes;
            self.round.marked |= lost_bytes == 0.0;
        }
    }

    /// `share` is the rate at which the lane is being paced, and `grant` is its path's.
    pub(crate) fn acked(&mut self, ack: Acked, share: f64, grant: f64) {
        let rtt = ack.at.saturating_duration_since(ack.sent);
        let base = self.base_rtt.map_or(rtt, |base| base.min(rtt));
        self.base_rtt = Some(base);
        let round = &mut self.round;
        if ack.sent < round.since {
            return;
        }
        round.least_rtt = round.least_rtt.min(rtt);
        let span = (base / 2).max(MIN_ROUND);
        // A lane with only heartbeats on it keeps starting over, so that idleness never dilutes a measurement.
        let idle =
            round.acked < PACKET && round.starved && round.first.is_some_and(|first| ack.at > first.at + 2 * span);
        let Some(first) = round.first.filter(|_| !idle) else {
            *round = Round { first: Some(ack), least_rtt: rtt, marked: round.marked, ..Round::new(round.since) };
            return;
        };
        round.acked += ack.bytes;
        let (sending, acking) =
            (ack.sent.saturating_duration_since(first.sent), ack.at.saturating_duration_since(first.at));
        let total = round.acked + round.lost;
        if sending < span || acking < span || total < MIN_ROUND_PACKETS * PACKET {
            return;
        }
        let outcome = Outcome {
            delivered: round.acked / acking.as_secs_f64(),
            offered: total / sending.as_secs_f64(),
            loss: round.lost / total,
            packets: total / PACKET,
            queue: round.least_rtt - base,
            period: rtt + span,
        };
        let before = self.limit;
        self.judge(&outcome, ack.at, share, grant);
        self.round = if self.limit == before {
            Round { first: Some(ack), ..Round::new(self.round.since) }
        } else {
            Round::new(ack.at)
        };
    }

    fn judge(&mut self, outcome: &Outcome, now: Instant, share: f64, grant: f64) {
        self.loss += (outcome.loss - self.loss) * (outcome.packets / 400.0).clamp(0.02, 0.3);
        let expected = LOSS_ALLOWED.max(self.ambient_loss * 1.5).min(BREAKER_LOSS) * outcome.packets;
        // Three standard deviations, so that a small round is not condemned by chance.
        let lossy = outcome.loss * outcome.packets > expected + 3.0 * expected.sqrt() + 1.0;
        // At a low rate, a few packets and a paced acknowledgement are already a long wait.
        let allowed =
            QUEUE_ALLOWED.max(self.base_rtt.unwrap_or_default() / 8).max(Duration::from_secs_f64(6.0 * PACKET / grant));
        let queued = outcome.queue > allowed;
        if lossy || queued || self.round.marked {
            self.back_off(outcome, now, lossy, queued, share, grant);
        } else {
            self.recover(outcome, now, grant);
        }
    }

    fn back_off(&mut self, outcome: &Outcome, now: Instant, lossy: bool, queued: bool, share: f64, grant: f64) {
        let fresh = self.episode.is_none();
        let episode = self.episode.get_or_insert(Episode {
            limit_before: self.limit,
            queue: Duration::MAX,
            loss: 1.0,
            unrelieved: 0,
        });
        let relieved = if lossy {
            outcome.loss < episode.loss * 0.6
        } else {
            !queued || outcome.queue < episode.queue.mul_f64(0.45).saturating_mul(2)
        };
        episode.unrelieved = if relieved { 0 } else { episode.unrelieved + 1 };
        (episode.queue, episode.loss) = (outcome.queue, outcome.loss);
        if episode.unrelieved >= 3 && outcome.loss < BREAKER_LOSS {
            if lossy {
                (self.ambient_loss, self.loss) = (outcome.loss, outcome.loss);
            } else {
                self.base_rtt = Some(self.round.least_rtt);
            }
            self.limit = episode.limit_before;
            self.episode = None;
            return;
        }

        let mut capacity = outcome.delivered.min(grant);
        if self.round.starved && !lossy {
            capacity = capacity.max(share * 0.7);
        }
        if fresh {
            let same = (capacity - self.capacity).abs() < self.capacity * 0.15;
            self.failed_probes = if same { (self.failed_probes + 1).min(3) } else { 0 };
        }
        self.capacity = capacity;
        // Aim to drain the queue in two periods. The bottleneck stays busy meanwhile, so this costs nothing.
        let drain = (outcome.queue.as_secs_f64() / (2.0 * outcome.period.as_secs_f64())).clamp(0.04, 0.3);
        let floor = (grant / 200.0).max(10.0 * PACKET).min(grant);
        self.limit = Some((capacity * (1.0 - drain)).min(share.max(floor) * 0.98).max(floor));
        self.hold(now, outcome.period);
    }

    fn hold(&mut self, now: Instant, period: Duration) {
        self.step = FIRST_STEP;
        self.hold_until = now + period * (2 << self.failed_probes);
    }

    fn recover(&mut self, outcome: &Outcome, now: Instant, grant: f64) {
        self.episode = None;
        self.ambient_loss = self.ambient_loss.min(self.loss * 1.5);
        let Some(limit) = self.limit else { return };
        let settled = self.capacity * 0.97;
        if limit < settled {
            self.limit = Some(settled);
        } else if now >= self.hold_until && outcome.offered > limit * 0.8 {
            self.limit = Some(limit * (1.0 + self.step)).filter(|raised| *raised < grant);
            self.step = (self.step * 2.0).min(LARGEST_STEP);
        }
    }
}
