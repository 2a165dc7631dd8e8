//! How many TCP lanes a path should have, and why.

use std::time::{Duration, Instant};

use spanlease_model::path_health::Transport;

use super::Path;
use crate::path_spec::PathSpec;
use crate::{
    scheduler::EcmpExplorer,
    tcp::{TcpEnds, TcpSample, TcpSelector},
    tls::HANDSHAKE_BYTES,
};

/// QUIC's head start on a new path, beyond the time of its handshake.
const HEAD_START: Duration = Duration::from_millis(200);
/// A path on which QUIC has worked is more likely cut than newly filtered.
const FILTERED_AFTER: Duration = Duration::from_secs(1);
/// In bytes: what one connection keeps in flight with Linux's default buffers, and what one core encrypts in a second.
const WINDOW_PER_LANE: f64 = 1.5e6;
const RATE_PER_LANE: f64 = 6e8;
pub(crate) const MAX_TCP_LANES: usize = 16;

pub(crate) struct TcpState {
    pub(crate) selector: TcpSelector,
    quic_ever_worked: bool,
    quic_missing_since: Option<Instant>,
    /// The lanes that a search for more ECMP members has come to.
    explored: usize,
    pub(crate) next_dial: Instant,
    pub(crate) failed_dials: u32,
    /// When either end last wanted the lanes.
    pub(crate) last_wanted: Instant,
}

impl TcpState {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            selector: TcpSelector::default(),
            quic_ever_worked: false,
            quic_missing_since: Some(now),
            explored: 0,
            next_dial: now,
            failed_dials: 0,
            last_wanted: now,
        }
    }
}

impl Path {
    pub(crate) fn tcp_ends(&self) -> TcpEnds {
        let PathSpec { local, remote, dscp, shared, .. } = self.spec;
        TcpEnds { path: self.spec.tag(), local, remote, dscp, shared }
    }

    fn is_tcp_steered(&self) -> bool {
        !(self.spec.udp_only && self.spec.allocated)
    }

    /// TCP that no controller steers would get round a cut by ordinary routing, and so hide it. But where UDP has never
    /// got through, bandwidth that is not reserved is better than none.
    pub(crate) fn allows_tcp(&self) -> bool {
        self.is_tcp_steered() || !self.tcp.quic_ever_worked
    }

    pub(crate) fn handshake_time(&self) -> Duration {
        3 * self.spec.rtt + self.spec.time_for(HANDSHAKE_BYTES)
    }

    fn lacks_quic(&self, now: Instant) -> bool {
        let patience = if self.tcp.quic_ever_worked { FILTERED_AFTER } else { HEAD_START };
        self.tcp
            .quic_missing_since
            .is_some_and(|since| now > since + self.slowdown.of(patience, 5 * FILTERED_AFTER) + self.handshake_time())
    }

    /// `has_data` says that some is waiting to be sent.
    pub(crate) fn measure_tcp(&mut self, has_data: bool, cpu_bound: bool, now: Instant) {
        let has_quic = self.has_usable(Transport::Quic);
        self.tcp.quic_ever_worked |= has_quic;
        self.tcp.quic_missing_since = (!has_quic).then(|| self.tcp.quic_missing_since.unwrap_or(now));
        if !self.is_tcp_steered() || self.prefers_rdma() {
            return self.tcp.selector.stop();
        }
        self.tcp.selector.observe(TcpSample {
            at: now,
            delivered: self.meter.total(),
            allowed_rate: self.allowed_rate(),
            rtt: self.base_rtt(),
            loss: self.meter.loss(),
            has_data,
            cpu_bound,
            tcp_is_full: (self.carrier() == Transport::Tcp).then(|| self.total_share() < 0.9 * self.allowed_rate()),
        });
    }

    /// Whether its TCP lanes are short of the grant at a rate that takes real work, with no sign of congestion.
    pub(crate) fn is_tcp_cpu_bound(&self) -> bool {
        let mut lanes = self.lanes.iter().filter_map(|lane| lane.transport.throughput());
        self.carrier() == Transport::Tcp
            && (RATE_PER_LANE / 4.0..0.9 * self.allowed_rate()).contains(&self.total_share())
            && lanes.all(|throughput| !throughput.is_congested)
    }

    pub(crate) fn explore_with_tcp(&mut self) {
        self.tcp.explored = (self.lane_count(Transport::Tcp) + 1).min(EcmpExplorer::LANES);
    }

    /// `only_tcp` is for `--transport tcp`.
    pub(crate) fn tcp_lanes_wanted(&self, only_tcp: bool, cores: usize, now: Instant) -> usize {
        if !(only_tcp || self.lacks_quic(now) || self.tcp.selector.prefers_tcp()) {
            return 0;
        }
        let rate = self.allowed_rate();
        let for_cores = ((rate / RATE_PER_LANE).ceil() as usize).min(cores);
        let for_window = (rate * self.base_rtt().as_secs_f64() / WINDOW_PER_LANE).ceil() as usize;
        // One is enough to find out whether the path works.
        let most = if self.is_alive() { MAX_TCP_LANES } else { 1 };
        for_cores.max(for_window).max(self.tcp.explored).clamp(1, most)
    }

    /// `None` unless the data is on TCP for more than a moment. Then why, unless an operator has asked for it.
    pub(super) fn tcp_status(&self, only_tcp: bool, now: Instant) -> Option<Option<&'static str>> {
        if !self.lanes.iter().any(|lane| lane.is(Transport::Tcp) && lane.connected) {
            return None;
        }
        match (self.is_tcp_steered(), only_tcp) {
            (false, _) => {
                Some(Some("it has no UDP, and its controller steers nothing else, so its rate is not reserved"))
            }
            (true, true) => Some(None),
            _ if self.lacks_quic(now) => {
                Some(Some("no UDP gets through, or the other agent runs with --transport tcp"))
            }
            _ => self
                .tcp
                .selector
                .prefers_tcp()
                .then_some(Some("QUIC fell short of the grant, and TCP takes less CPU time")),
        }
    }
}
