//! One granted path: its lanes, and the token bucket that they share.
//!
//! It owns the lanes and all that has been measured of the path, which a restart measures again.

mod health;
mod lane_rates;
mod sharding;
mod tcp_state;
mod transport_choice;

use std::time::{Duration, Instant};

use spanlease_model::{Name, path_health::Transport, rates::STANDBY_RATE};

pub(crate) use self::{sharding::BATCHES_PER_TURN, tcp_state::MAX_TCP_LANES};
use self::{sharding::Sharding, tcp_state::TcpState};
use crate::{
    congestion::{meter::Meter, rate_control::RateControl, token_bucket::TokenBucket},
    crowd::Slowdown,
    lane::{Lane, SocketId, batch},
    liveness::{FlapDamper, Heartbeat},
    path_spec::PathSpec,
    quic::QuicLane,
    rdma::RdmaState,
    scheduler::EcmpExplorer,
};

/// A path that reaches this part of its grant tries no further lanes.
const ENOUGH_OF_GRANT: f64 = 0.92;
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

pub(crate) struct Path {
    pub(crate) spec: PathSpec,
    pub(crate) listener: SocketId,
    pub(crate) lanes: Vec<Lane>,
    pub(crate) bucket: TokenBucket,
    pub(crate) policer: TokenBucket,
    pub(crate) heartbeat_interval: Duration,
    slowdown: Slowdown,
    pub(crate) explorer: EcmpExplorer,
    pub(crate) last_dial: Option<Instant>,
    pub(crate) failed_dials: u32,
    pub(crate) dialled: bool,
    pub(crate) delivered: u64,
    /// Packets sent and lost on lanes that have closed.
    pub(crate) past_packets: (u64, u64),
    pub(crate) meter: Meter,
    /// The lane that sends first next time.
    pub(crate) next_lane: usize,
    created: Instant,
    ever_up: bool,
    last_alarm: Option<Instant>,
    outage: Option<Outage>,
    damper: FlapDamper,
    /// The links that a router declared down, and until when that is believed.
    declared_down: Vec<(Name, Instant)>,
    declared_capacity: Vec<(Name, f64, Instant)>,
    last_congestion_notice: Option<Instant>,
    /// Since when the path has been lossy or far below its grant.
    poor_since: Option<Instant>,
    /// Since when one lane has not been enough.
    short_since: Option<Instant>,
    /// When the path last carried enough to show whether its limit still holds.
    tested: Instant,
    /// When it last had data under way.
    last_loaded: Instant,
    /// Whether more than one lane has a share.
    pub(crate) is_multi_lane: bool,
    pub(crate) rdma: RdmaState,
    pub(crate) tcp: TcpState,
    pub(crate) sharding: Sharding,
    /// The transport that has the path's share, and the limit of the lane that last had it.
    primary: (Transport, Option<f64>),
}

fn policer(spec: &PathSpec, now: Instant) -> TokenBucket {
    let rate = spec.receive_rate.bytes_per_second();
    TokenBucket::full(rate * 1.1, POLICER_DEPTH + rate, now)
}

impl Path {
    pub(crate) fn new(spec: PathSpec, listener: SocketId, now: Instant) -> Self {
        Self {
            bucket: TokenBucket::pacer(spec.send_rate.bytes_per_second(), now),
            policer: policer(&spec, now),
            spec,
            listener,
            lanes: Vec::new(),
            heartbeat_interval: Duration::from_millis(100),
            slowdown: Slowdown::NONE,
            explorer: EcmpExplorer::default(),
            last_dial: None,
            failed_dials: 0,
            dialled: false,
            delivered: 0,
            past_packets: (0, 0),
            meter: Meter::default(),
            next_lane: 0,
            created: now,
            ever_up: false,
            last_alarm: None,
            outage: None,
            damper: FlapDamper::default(),
            declared_down: Vec::new(),
            declared_capacity: Vec::new(),
            last_congestion_notice: None,
            poor_since: None,
            short_since: None,
            tested: now,
            last_loaded: now,
            is_multi_lane: false,
            rdma: RdmaState::new(),
            tcp: TcpState::new(now),
            sharding: Sharding::default(),
            primary: (Transport::Quic, None),
        }
    }

    /// Follows a new grant for the same addresses.
    pub(crate) fn update_grant(&mut self, spec: PathSpec, now: Instant) {
        if spec.receive_rate != self.spec.receive_rate {
            self.policer = policer(&spec, now);
        }
        let rerouted = spec.allocated != self.spec.allocated;
        let outgrown = spec.send_rate.0 > 2 * self.spec.send_rate.0;
        if rerouted || (spec.shared, spec.by_port) != (self.spec.shared, self.spec.by_port) {
            self.rdma.try_at_once();
        }
        let quic = self.lanes.iter_mut().filter_map(|lane| lane.transport.downcast_mut::<QuicLane>());
        quic.for_each(|quic| quic.follow_grant(&spec));
        self.spec = spec;
        self.bucket.pace_at(self.allowed_rate(), now);
        if rerouted {
            // A controller has changed where these packets go, so what was measured no longer holds.
            self.restart_rates(None, now);
            self.last_dial = None;
        } else if outgrown {
            // A limit that was found under a far smaller grant would take too long to climb from.
            let least = self.allowed_rate() * RETURN_SHARE;
            if self.lanes.first().is_some_and(|best| best.rate.limit().is_some_and(|limit| limit < least)) {
                self.restart_rates(Some(least), now);
            }
        }
    }

    pub(crate) fn connected(&mut self, index: usize, now: Instant) {
        let best = self.lanes.iter().find(|lane| lane.usable && lane.transport.throughput().is_none());
        let rate = best.map(|best| best.rate.for_new_lane(self.probe_rate(), now));
        let was_alive = self.is_alive();
        let lane = &mut self.lanes[index];
        (lane.connected, lane.usable) = (true, true);
        lane.heartbeat = Heartbeat::new(now);
        lane.rate = rate.unwrap_or_else(|| RateControl::new(None, now));
        self.dialled |= lane.dialled;
        match lane.transport.kind() {
            Transport::Rdma => self.rdma.on_lane_up(now),
            Transport::Quic if lane.dialled => self.failed_dials = 0,
            // TCP may only have been the first to find a repair.
            Transport::Tcp if !was_alive => self.failed_dials = 0,
            _ => {}
        }
    }

    pub(crate) fn set_slowdown(&mut self, slowdown: Slowdown) {
        self.slowdown = slowdown;
        self.lanes.iter_mut().for_each(|lane| lane.slowdown = slowdown);
    }

    pub(crate) fn lane_count(&self, transport: Transport) -> usize {
        self.lanes.iter().filter(|lane| lane.is(transport)).count()
    }

    pub(crate) fn has_usable(&self, transport: Transport) -> bool {
        self.lanes.iter().any(|lane| lane.usable && lane.is(transport))
    }

    /// The grant, or less if a router said so. In bytes per second.
    pub(crate) fn allowed_rate(&self) -> f64 {
        let declared = self.declared_capacity.iter().map(|(_, rate, _)| rate.max(STANDBY_RATE.bytes_per_second()));
        declared.fold(self.spec.send_rate.bytes_per_second(), f64::min)
    }

    /// The least that its lanes have measured, or else what the grant says.
    pub(crate) fn base_rtt(&self) -> Duration {
        self.lanes.iter().filter_map(|lane| lane.rate.base_rtt()).min().unwrap_or(self.spec.rtt)
    }

    pub(crate) fn allowed_debt(&self) -> f64 {
        batch(self.spec.send_rate.bytes_per_second(), self.slowdown) + 512.0
    }

    pub(crate) fn carries_bulk(&self) -> bool {
        self.spec.send_rate > STANDBY_RATE
    }
}
