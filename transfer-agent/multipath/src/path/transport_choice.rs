//! Which transport carries a path's data, and why.

use std::time::{Duration, Instant};

use spanlease_model::path_health::{RdmaHealth, Transport};

use super::Path;
use crate::{
    lane::Lane,
    lane_transport::LaneTransport,
    rdma::{PathSample, RdmaLane, fabric::SILENT},
};

/// Data leaves a silent lane at once, but a silence shorter than this is not worth telling anybody.
const NOTABLE_SILENCE: Duration = Duration::from_millis(300);

impl Path {
    pub(crate) fn rdma_lane(&self) -> Option<&Lane> {
        self.lanes.iter().find(|lane| lane.is(Transport::Rdma) && !lane.closed)
    }

    pub(crate) fn prefers_rdma(&self) -> bool {
        self.rdma.selector.fallback_reason().is_none() && self.rdma_lane().is_some_and(|lane| lane.usable)
    }

    /// The transport whose lanes get the data now.
    pub(crate) fn carrier(&self) -> Transport {
        let wants_tcp = self.tcp.selector.prefers_tcp() || !self.has_usable(Transport::Quic);
        match self.prefers_rdma() {
            true => Transport::Rdma,
            false if wants_tcp && self.has_usable(Transport::Tcp) => Transport::Tcp,
            false => Transport::Quic,
        }
    }

    /// QUIC only sets up queue pairs, and carries no data. A controller that goes by ports may yet take RoCE in when it
    /// confirms an allocation, and until then the agents must be able to compare listings.
    pub(super) fn needs_rdma(&self) -> bool {
        self.rdma.required && (self.spec.allocated || !self.spec.by_port)
    }

    /// Charges the lane for what its device did unpaced, and weighs it against QUIC. `wanted` says that data is
    /// waiting.
    pub(crate) fn measure_rdma(&mut self, wanted: bool, now: Instant) {
        let quic = self.lanes.iter().filter(|lane| lane.connected && lane.is(Transport::Quic));
        self.rdma.largest_packet = quic.map(|lane| lane.transport.mtu()).fold(self.rdma.largest_packet, usize::max);
        let mut packets = None;
        for lane in self.lanes.iter_mut().filter(|lane| !lane.closed) {
            let Some(rdma) = lane.transport.downcast_mut::<RdmaLane>() else { continue };
            let unpaced = rdma.take_unpaced();
            self.bucket.charge(unpaced.sent, now);
            self.policer.charge(unpaced.arrived, now);
            rdma.withhold_receipts(self.policer.ready_at(0.0));
            if rdma.take_failed_pairs() > 0 {
                self.rdma.on_pair_failure(now);
            }
            packets = lane.connected.then(|| rdma.packets());
            // A new grant can rule RDMA out.
            if self.spec.shared || self.spec.by_port {
                (lane.closed, lane.retiring) = (true, true);
            }
        }
        match packets.filter(|_| wanted && self.spec.allocated && !self.rdma.required && !self.is_suppressed(now)) {
            Some(packets) => self.rdma.selector.observe(PathSample {
                at: now,
                delivered: self.meter.total(),
                packets,
                allowed_rate: self.allowed_rate(),
                rtt: self.base_rtt(),
            }),
            None => self.rdma.selector.interrupt(),
        }
    }

    /// What the data goes over, why that is not RDMA, and the state of RDMA if it is.
    pub(super) fn transport_status(&mut self, now: Instant) -> (Transport, Option<String>, Option<RdmaHealth>) {
        let lane = self.rdma_lane().filter(|lane| lane.connected);
        let silent = lane.and_then(|lane| lane.heartbeat.silent_since()).is_some_and(|at| now > at + NOTABLE_SILENCE);
        let fallback_reason = self.rdma.selector.fallback_reason().filter(|_| lane.is_some());
        let note = self.rdma.failure().or(silent.then_some(SILENT)).or(fallback_reason).map(String::from);
        let health = lane.and_then(|lane| lane.transport.downcast::<RdmaLane>()).filter(|_| note.is_none());
        let health = health.map(|it| RdmaHealth { queue_pairs: it.ready_pairs() as u32, encrypted: it.is_sealed() });
        let transport = if health.is_some() || self.needs_rdma() { Transport::Rdma } else { Transport::Quic };

        // Loopback, on which an agent tests itself, never has RDMA.
        let remote = self.spec.remote.ip();
        if note != self.rdma.logged_note && (note.is_some() || health.is_some()) && !remote.is_loopback() {
            match &note {
                Some(note) => tracing::info!("no RDMA to {remote}: {}", spanlease_model::inert(note)),
                None => tracing::info!("RDMA to {remote} is in use"),
            }
            self.rdma.logged_note = note.clone();
        }
        (transport, note, health)
    }
}
