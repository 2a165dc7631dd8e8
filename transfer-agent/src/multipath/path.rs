//! One granted path: its token bucket, its health, and the division of its rate among its lanes.

use std::time::{Duration, Instant};

use spanlease_model::{
    Name, Rate,
    control::PathReport,
    grant::STANDBY_RATE,
    notification::LinkEvent,
    transfer::{PathHealth, PathState},
};

use super::{
    NOTICE_LASTS, PathSpec, SocketId,
    core::{
        bucket::Bucket,
        liveness::{Damper, Heartbeat},
        meter::Meter,
        rate::{PathLoad, RateControl},
        scheduler::Explorer,
    },
    lane::{Lane, batch},
};

/// How long a new path may take to connect before it counts as down.
const CONNECT_WITHIN: Duration = Duration::from_secs(2);
/// How long every lane must be silent before the path counts as down. Its flowlets move long before that.
const DOWN_AFTER: Duration = Duration::from_millis(50);
/// A lane with more loss than this gives way to cleaner ones.
const LOSSY: f64 = 0.04;
/// A path that reaches this part of its grant looks no further.
const ENOUGH: f64 = 0.92;
/// One that reaches this part looks further only now and then.
const NEARLY: f64 = 0.83;
/// The part of the grant at which an extra lane starts.
const PROBE_SHARE: f64 = 0.03;
/// The part of the grant at which a repaired path starts.
const RETURN_SHARE: f64 = 0.125;
/// A peer's new grant can arrive before this agent's. The policer lets that much through.
const POLICER_DEPTH: f64 = 32e6;

/// A time during which no lane of the path answers.
#[derive(Clone, Copy)]
struct Outage {
    since: Instant,
    /// Another path kept answering, so the fault is this path's and not a pause of the peer.
    isolated: bool,
}

pub(super) struct Path {
    pub(super) spec: PathSpec,
    pub(super) listener: SocketId,
    pub(super) lanes: Vec<Lane>,
    pub(super) bucket: Bucket,
    pub(super) policer: Bucket,
    pub(super) beat: Duration,
    pub(super) explorer: Explorer,
    pub(super) last_dial: Option<Instant>,
    pub(super) failed_dials: u32,
    pub(super) dialled: bool,
    pub(super) delivered: u64,
    /// Packets sent and lost on lanes that have closed.
    pub(super) past_packets: (u64, u64),
    pub(super) meter: Meter,
    /// The lane that sends first next time.
    pub(super) turn: usize,
    created: Instant,
    ever_up: bool,
    last_alarm: Option<Instant>,
    outage: Option<Outage>,
    damper: Damper,
    /// The links that a router declared down, and until when that is believed.
    declared_down: Vec<(Name, Instant)>,
    declared_capacity: Vec<(Name, f64, Instant)>,
    last_advice: Option<Instant>,
    /// Since when the path has been lossy or far below its grant.
    poor_since: Option<Instant>,
    /// Since when one lane has not been enough.
    short_since: Option<Instant>,
    /// Whether more than one lane has a share.
    pub(super) spread: bool,
}

fn policer(spec: &PathSpec, now: Instant) -> Bucket {
    let rate = spec.receive_rate.bytes_per_second();
    Bucket::full(rate * 1.1, POLICER_DEPTH + rate, now)
}

impl Path {
    pub(super) fn new(spec: PathSpec, listener: SocketId, now: Instant) -> Self {
        Self {
            bucket: Bucket::pacer(spec.send_rate.bytes_per_second(), now),
            policer: policer(&spec, now),
            spec,
            listener,
            lanes: Vec::new(),
            beat: Duration::from_millis(100),
            explorer: Explorer::default(),
            last_dial: None,
            failed_dials: 0,
            dialled: false,
            delivered: 0,
            past_packets: (0, 0),
            meter: Meter::default(),
            turn: 0,
            created: now,
            ever_up: false,
            last_alarm: None,
            outage: None,
            damper: Damper::default(),
            declared_down: Vec::new(),
            declared_capacity: Vec::new(),
            last_advice: None,
            poor_since: None,
            short_since: None,
            spread: false,
        }
    }

    /// Follows a new grant for the same addresses.
    pub(super) fn regrant(&mut self, spec: PathSpec, now: Instant) {
        if spec.receive_rate != self.spec.receive_rate {
            self.policer = policer(&spec, now);
        }
        let rerouted = spec.allocated != self.spec.allocated;
        let outgrown = spec.send_rate.0 > 2 * self.spec.send_rate.0;
        self.spec = spec;
        self.bucket.pace_at(self.allowance(), now);
        if rerouted {
            // A controller has changed where these packets go, so what was measured no longer holds.
            self.restart_rates(None, now);
            self.last_dial = None;
        } else if outgrown {
            // A limit that was found under a far smaller grant would take too long to climb from.
            let least = self.allowance() * RETURN_SHARE;
            if self.lanes.first().is_some_and(|best| best.rate.limit().is_some_and(|limit| limit < least)) {
                self.restart_rates(Some(least), now);
            }
        }
    }

    fn restart_rates(&mut self, first: Option<f64>, now: Instant) {
        let probe = self.probe_rate();
        (self.short_since, self.spread) = (None, false);
        self.lanes.sort_by_key(|lane| !lane.usable);
        for (index, lane) in self.lanes.iter_mut().enumerate() {
            lane.rate = RateControl::new(if index == 0 { first } else { Some(probe) }, now);
        }
    }

    pub(super) fn connected(&mut self, index: usize, now: Instant) {
        let rate = self.lanes.iter().find(|lane| lane.usable).map(|best| best.rate.sibling(self.probe_rate(), now));
        let lane = &mut self.lanes[index];
        (lane.connected, lane.usable) = (true, true);
        lane.heartbeat = Heartbeat::new(now);
        lane.rate = rate.unwrap_or_else(|| RateControl::new(None, now));
        if lane.dialled {
            (self.dialled, self.failed_dials) = (true, 0);
        }
    }

    /// The grant, or less if a router said so. In bytes per second.
    pub(super) fn allowance(&self) -> f64 {
        let declared = self.declared_capacity.iter().map(|(_, rate, _)| rate.max(STANDBY_RATE.bytes_per_second()));
        declared.fold(self.spec.send_rate.bytes_per_second(), f64::min)
    }

    fn probe_rate(&self) -> f64 {
        (self.allowance() * PROBE_SHARE).max(32_000.0)
    }

    pub(super) fn overdraft(&self) -> f64 {
        batch(self.spec.send_rate.bytes_per_second()) + 512.0
    }

    pub(super) fn answers(&self) -> bool {
        self.lanes.iter().any(|lane| lane.usable)
    }

    pub(super) fn carries_bulk(&self) -> bool {
        self.spec.send_rate > STANDBY_RATE
    }

    /// Not to be used while another path will do.
    pub(super) fn shunned(&self, now: Instant) -> bool {
        !self.declared_down.is_empty() || self.damper.holds(now)
    }

    pub(super) fn total_share(&self) -> f64 {
        self.lanes.iter().map(|lane| lane.share).sum()
    }

    /// What the path reaches, if that is too little or too lossy to settle for.
    pub(super) fn shortfall(&self) -> Option<f64> {
        // Several lanes' limits add up to more than they deliver, since some are always probing.
        let reached = if self.spread { self.meter.rate() } else { self.total_share() };
        (self.answers() && (reached < ENOUGH * self.allowance() || self.meter.loss() > LOSSY)).then_some(reached)
    }

    pub(super) fn is_far_short(&self) -> bool {
        self.shortfall().is_some_and(|reached| reached < NEARLY * self.allowance() || self.meter.loss() > LOSSY)
    }

    pub(super) fn load(&self, cpu_bound: bool) -> PathLoad {
        PathLoad { grant: self.allowance(), rate: self.total_share(), loss: self.meter.loss(), cpu_bound }
    }

    pub(super) fn exploring_pace(&self) -> Duration {
        Explorer::pace(self.spec.rtt, self.lanes.iter().any(|lane| lane.usable && lane.rate.is_shallow()))
    }

    /// Rates in `event` are this path's own part.
    pub(super) fn notified(&mut self, link: &Name, event: LinkEvent, now: Instant) {
        match event {
            LinkEvent::Down | LinkEvent::Up => {
                let was_down = self.declared_down.extract_if(.., |(name, _)| name == link).count() > 0;
                if event == LinkEvent::Down {
                    self.declared_down.push((link.clone(), now + NOTICE_LASTS));
                } else {
                    self.declared_capacity.retain(|(name, ..)| name != link);
                    self.last_dial = None;
                    if was_down && self.outage.is_none() {
                        self.return_gradually(now);
                    }
                }
            }
            LinkEvent::Capacity(rate) => {
                self.declared_capacity.retain(|(name, ..)| name != link);
                self.declared_capacity.push((link.clone(), rate.bytes_per_second(), now + NOTICE_LASTS));
            }
            LinkEvent::Congested(rate) => {
                let total = self.total_share().max(1.0);
                // Without a rate each notice is a blind cut, so the last one gets a round trip to take effect.
                let blind = self.last_advice.is_none_or(|at| now > at + self.spec.rtt + self.beat).then_some(0.8);
                let Some(factor) = rate.map(|rate| (rate.bytes_per_second() / total).min(1.1)).or(blind) else {
                    return;
                };
                self.last_advice = Some(now);
                for lane in self.lanes.iter_mut().filter(|lane| lane.share > 0.0) {
                    lane.rate.advised((lane.share * factor).max(STANDBY_RATE.bytes_per_second()), now);
                }
            }
        }
    }

    fn return_gradually(&mut self, now: Instant) {
        self.damper.returned(now);
        self.restart_rates(Some(self.allowance() * RETURN_SHARE), now);
    }

    /// Updates which lanes are usable. True if one has just fallen silent.
    pub(super) fn check_lanes(&mut self, now: Instant, busy: bool, others_answer: bool) -> bool {
        self.declared_down.retain(|(_, until)| now < *until);
        self.declared_capacity.retain(|(.., until)| now < *until);
        let slower = self.spec.send_rate.min(self.spec.receive_rate).bytes_per_second();
        let rtt = self.lanes.iter().filter_map(|lane| lane.rate.base_rtt()).min().unwrap_or(self.spec.rtt);
        self.beat = Heartbeat::interval(rtt, self.lanes.len(), slower, busy);

        let mut alarm = false;
        for lane in self.lanes.iter_mut().filter(|lane| lane.connected) {
            alarm |= lane.heartbeat.check(now, lane.link.rtt(), self.beat);
        }
        if alarm {
            self.last_alarm = Some(now);
        }
        for lane in &mut self.lanes {
            // Lanes of one path mostly fail together, so after an alarm each must be heard from again.
            lane.usable = lane.connected
                && !lane.closed
                && !lane.is_silent()
                && Some(lane.heartbeat.last_answer()) > self.last_alarm;
        }

        if self.answers() {
            if self.outage.take().is_some_and(|outage| outage.isolated) {
                self.return_gradually(now);
            }
            self.ever_up = true;
        } else if self.ever_up {
            let outage = self.outage.get_or_insert(Outage { since: now, isolated: false });
            // Only sampled once: after a pause of the peer, another path may well be the first to answer.
            let window = DOWN_AFTER + self.beat..DOWN_AFTER + 3 * self.beat;
            outage.isolated |= others_answer && window.contains(&(now - outage.since));
        }
        alarm
    }

    /// Gives each lane, best first, as much of the allowance as it has shown that it can carry.
    pub(super) fn divide(&mut self, now: Instant, cpu_bound: bool) {
        let (allowance, probe) = (self.allowance(), self.probe_rate());
        self.bucket.pace_at(allowance, now); // A brief dip is better waited out on one lane than spread over slow ones.
        let enough = |lane: &Lane| {
            lane.rate.noise() <= LOSSY && lane.rate.limit().is_none_or(|limit| limit >= ENOUGH * allowance)
        };
        let short = !self.spec.shared && !self.lanes.iter().any(|lane| lane.usable && !lane.retiring && enough(lane));
        self.short_since = short.then(|| self.short_since.unwrap_or(now));
        // More lanes cost processor time, but those that already carry their part are kept.
        let spread =
            self.short_since.is_some_and(|since| now > since + self.exploring_pace()) && (self.spread || !cpu_bound);
        self.lanes.sort_by(|a, b| {
            let class = |lane: &Lane| (!lane.usable || lane.retiring, (spread || !short) && lane.rate.noise() > LOSSY);
            // On a shared link the order stays put, since CUBIC's state does not move between lanes.
            let limit = |lane: &Lane| lane.rate.limit().unwrap_or(f64::MAX);
            if self.spec.shared {
                class(a).0.cmp(&class(b).0)
            } else {
                class(a).cmp(&class(b)).then(limit(b).total_cmp(&limit(a)))
            }
        });
        if let Some((best, rest)) = self.lanes.split_first_mut().filter(|_| spread && !self.spread) {
            for lane in rest.iter_mut().filter(|lane| lane.share == 0.0) {
                lane.rate = best.rate.sibling(probe, now);
            }
        }
        self.spread = spread;
        let mut left = allowance;
        for (index, lane) in self.lanes.iter_mut().enumerate() {
            let limit = lane.rate.limit().filter(|_| !self.spec.shared).unwrap_or(f64::MAX);
            let share = if lane.usable && (index == 0 || !lane.retiring) && (index == 0 || spread) {
                left.min(limit)
            } else {
                0.0
            };
            left -= share;
            if index > 0 && lane.usable && (share > 0.0 || lane.link.flights().next().is_none()) {
                lane.rate.cap(probe.max(2.0 * share));
            }
            lane.set_share(share, &self.spec, now);
        }
        if cpu_bound {
            self.poor_since = None;
        } else if self.answers() {
            // Once poor, a path must do clearly better to count as well again.
            let (least, most_loss) = if self.poor_since.is_some() { (0.85, LOSSY / 2.0) } else { (0.7, LOSSY) };
            let poor =
                self.total_share() < least * self.spec.send_rate.bytes_per_second() || self.meter.loss() > most_loss;
            self.poor_since = poor.then(|| self.poor_since.unwrap_or(now));
        }
    }

    fn state(&self, now: Instant) -> PathState {
        match self.outage {
            _ if !self.declared_down.is_empty() => PathState::Down,
            _ if !self.ever_up && now < self.created + CONNECT_WITHIN => PathState::Connecting,
            _ if !self.ever_up => PathState::Down,
            Some(outage) if outage.isolated || now > outage.since + 10 * DOWN_AFTER + 3 * self.beat => PathState::Down,
            _ if self.damper.holds(now) => PathState::Recovering,
            _ if self.poor_since.is_some_and(|since| now > since + Duration::from_secs(1) + 20 * self.spec.rtt) => {
                PathState::Degraded
            }
            _ => PathState::Up,
        }
    }

    /// `elapsed` is the time since the last report.
    pub(super) fn report(&mut self, now: Instant, elapsed: Duration) -> PathReport {
        let best = self.lanes.first().filter(|lane| lane.usable);
        let (sent_packets, lost_packets) = self
            .lanes
            .iter()
            .map(|lane| lane.link.packets())
            .fold(self.past_packets, |sum, lane| (sum.0 + lane.0, sum.1 + lane.1));
        let share = self.total_share();
        let health = PathHealth {
            state: self.state(now),
            rate_bps: self.meter.take_rate(elapsed),
            usable_bps: (self.answers() && share < ENOUGH * self.spec.send_rate.bytes_per_second())
                .then_some(Rate(share as u64 * 8)),
            rtt_us: best.map(|lane| lane.link.rtt().as_micros() as u64),
            loss: (self.meter.loss() * 1e4).round() / 1e4,
            mtu_bytes: best.map(|lane| lane.link.mtu() as u16),
            lanes: self.lanes.iter().filter(|lane| lane.usable).count() as u32,
            dialled: self.dialled,
            sent_packets,
            lost_packets,
        };
        PathReport { allocation: self.spec.id, health, delivered_bytes: self.delivered }
    }
}
