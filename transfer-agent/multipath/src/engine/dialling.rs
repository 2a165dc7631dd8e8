//! Opens and replaces QUIC lanes, and closes lanes of any kind.
//!
//! Both ends dial every path, so it comes up at once whichever of them a firewall or NAT lets through.

use std::{
    net::{IpAddr, SocketAddr},
    time::{Duration, Instant},
};

use quinn_proto::Incoming;
use spanlease_model::path_health::Transport;

use super::{Engine, Listen, Output};
use crate::{
    frame::Header,
    lane::{Lane, SocketId},
    path::Path,
    path_spec::PathSpec,
    quic::QuicLane,
    rdma::RdmaLane,
    scheduler::EcmpExplorer,
    tls::HANDSHAKE_BYTES,
};

/// Per path, handshakes included.
const MAX_LANES: usize = 24;
/// A lane that takes this long to connect, or is silent this long, is replaced by one from a new port.
const GIVE_UP_AFTER: Duration = Duration::from_secs(1);
/// Tries of new ports are apart by the time that so many handshakes take.
const HANDSHAKES_PER_TRY: f64 = 10.0;
/// What the bursts of both ends can leave in shapers that hold them to a narrow grant. An answer waits behind that,
/// and dialling again meanwhile would keep the queues full for ever.
const SHAPED_BYTES: f64 = 24_000.0;

impl Engine {
    fn open_socket(&mut self, address: IpAddr, dscp: u8) -> SocketId {
        self.last_id += 1;
        self.outputs.push_back(Output::OpenSocket { socket: self.last_id, address, dscp });
        self.last_id
    }

    /// Each QUIC lane that the peer has dialled, and proven its own: its listener, this end's address, and the peer's.
    pub(crate) fn accepted_lanes(&self) -> impl Iterator<Item = (SocketId, SocketAddr, SocketAddr)> {
        let lanes = self.paths.iter().flat_map(|path| path.lanes.iter().map(|lane| (path.spec.local, lane)));
        lanes.filter(|(_, lane)| !lane.dialled && lane.connected).filter_map(|(local, lane)| {
            let (own, remote) = lane.transport.downcast::<QuicLane>()?.addresses();
            Some((lane.socket, SocketAddr::new(own.unwrap_or(local.ip()), local.port()), remote))
        })
    }

    pub(super) fn open_path(&mut self, spec: PathSpec, now: Instant) -> Path {
        self.last_id += 1;
        let path = Path::new(spec, self.last_id, now);
        for (transport, is_udp) in [(Transport::Quic, true), (Transport::Tcp, false)] {
            let listen = Listen { listener: path.listener, ends: path.tcp_ends(), is_udp };
            self.outputs.extend(self.may_use(transport).then_some(Output::Listen(listen)));
        }
        path
    }

    pub(super) fn dial(&mut self, index: usize, now: Instant) {
        let path = &self.paths[index];
        if self.may_use(Transport::Quic)
            && path.lane_count(Transport::Quic) < MAX_LANES
            && let Some(transport) = self.connector.dial(now, &path.spec)
        {
            let socket = self.open_socket(path.spec.local.ip(), path.spec.dscp);
            self.paths[index].lanes.push(Lane::new(socket, socket, Box::new(transport), true, now));
        }
    }

    pub(super) fn accept(&mut self, now: Instant, socket: SocketId, incoming: Incoming) {
        let Some(index) = self.paths.iter().position(|path| path.listener == socket) else {
            return self.connector.ignore(incoming);
        };
        // Anybody can start a handshake, so a full path drops the oldest one and never a working lane. After a pause
        // there are many that the peer has given up, and answering them all would fill a narrow grant.
        let path = &self.paths[index];
        let incoming_handshakes =
            || path.lanes.iter().filter(|lane| !lane.connected && !lane.dialled && lane.is(Transport::Quic));
        let max_handshakes = (path.allowed_rate() / HANDSHAKE_BYTES).max(2.0) as usize;
        if path.lane_count(Transport::Quic) >= MAX_LANES / 2 || incoming_handshakes().count() >= max_handshakes {
            let oldest = incoming_handshakes().map(|lane| lane.id).min();
            self.close_lanes(index, now, |lane| Some(lane.id) == oldest);
        }
        let path = &mut self.paths[index];
        if path.lane_count(Transport::Quic) >= MAX_LANES {
            self.connector.ignore(incoming);
        } else if let Some(transport) = self.connector.accept(now, incoming, &path.spec) {
            self.last_id += 1;
            path.lanes.push(Lane::new(self.last_id, socket, Box::new(transport), false, now));
        }
    }

    pub(super) fn close_lanes(&mut self, index: usize, now: Instant, mut should_close: impl FnMut(&Lane) -> bool) {
        let path = &mut self.paths[index];
        for mut lane in path.lanes.extract_if(.., |lane| should_close(lane)) {
            self.send_buffer.needs_lane.extend(lane.transport.pending_frames());
            let (sent, lost) = lane.transport.packets();
            path.past_packets = (path.past_packets.0 + sent, path.past_packets.1 + lost);
            if let Some(rdma) = lane.transport.downcast::<RdmaLane>().filter(|_| !lane.retiring) {
                path.rdma.failed(&rdma.diagnosis(), false, now);
            }
            let Some(quic) = lane.transport.downcast_mut::<QuicLane>() else { continue };
            let close_packet = quic.close(now, &mut self.connector.endpoint);
            if let Some((transmit, datagram)) = close_packet.filter(|_| lane.connected) {
                path.bucket.charge(datagram.len(), now);
                self.outputs.push_back(Output::SendClose { socket: lane.socket, transmit, datagram });
            }
            if lane.dialled {
                self.outputs.push_back(Output::CloseSocket(lane.socket));
            }
        }
    }

    pub(super) fn maintain_lanes(&mut self, index: usize, now: Instant) {
        let path = &self.paths[index];
        let queueing = path.spec.time_for(SHAPED_BYTES);
        let timeout = (GIVE_UP_AFTER + queueing).max(10 * path.heartbeat_interval) + 4 * path.spec.rtt;
        self.close_lanes(index, now, |lane| {
            let waiting_since = if lane.connected { lane.heartbeat.silent_since() } else { Some(lane.opened) };
            lane.closed
                || waiting_since.is_some_and(|since| now > since + timeout)
                || (lane.retiring && lane.transport.pending_frames().next().is_none())
        });

        let path = &mut self.paths[index];
        // A brief silence is more often a pause of the peer than a dead lane.
        let brief = queueing.max(GIVE_UP_AFTER / 5);
        let may_recover = |lane: &Lane| lane.heartbeat.silent_since().is_none_or(|since| now < since + brief);
        // Where only the peer's dialling gets through, try less and less often.
        let pause = if path.is_alive() { GIVE_UP_AFTER * (1 << path.failed_dials.min(5)) } else { GIVE_UP_AFTER / 5 };
        if !path.lanes.iter().any(|lane| lane.dialled && lane.is(Transport::Quic) && may_recover(lane))
            && path.last_dial.is_none_or(|at| now >= at + pause)
        {
            path.last_dial = Some(now);
            path.failed_dials += 1;
            self.dial(index, now);
        }
        self.explore(index, now);
        self.shard(index, now);
    }

    fn shard(&mut self, index: usize, now: Instant) {
        let (path, cores) = (&mut self.paths[index], &self.config.cores);
        path.review_sharding(cores.can_shard() && self.send_buffer.queued() > 0 && now < self.cpu_bound_until, now);
        if path.lacks_shards(cores) && path.sharding.next_dial.is_none_or(|at| now >= at) {
            path.sharding.next_dial = Some(now + path.exploring_pace());
            self.add_lane(index, now);
        }
    }

    fn add_lane(&mut self, index: usize, now: Instant) {
        let path = &mut self.paths[index];
        if path.dialled {
            self.dial(index, now);
        } else if let Some(lane) = path.lanes.iter_mut().find(|lane| lane.is_control()) {
            lane.pending |= lane.transport.send(None, &[Header::Dial.encode()], 2);
        }
    }

    fn explore(&mut self, index: usize, now: Instant) {
        let (wanted, is_delayed) = (self.send_buffer.queued() > 0, self.waits_for_cpu(now));
        let path = &mut self.paths[index];
        let wanted = wanted && (path.is_multi_lane || !is_delayed);
        let wanted = wanted && !path.prefers_rdma();
        let shortfall =
            path.shortfall().filter(|_| wanted && path.spec.allocated && !path.spec.shared && !path.is_suppressed(now));
        // On a narrow grant each handshake holds up the acknowledgements, which looks like congestion.
        let pace = path.exploring_pace().max(path.spec.time_for(HANDSHAKES_PER_TRY * HANDSHAKE_BYTES));
        if !path.explorer.due(now, pace, shortfall, path.is_far_short()) {
            return;
        }
        if path.carrier() == Transport::Tcp {
            return path.explore_with_tcp();
        }
        if path.lanes.iter().filter(|lane| !lane.retiring && !lane.is(Transport::Tcp)).count() >= EcmpExplorer::LANES {
            // The slowest lane most likely shares its member with another. A young one has not had its chance, and
            // the peer would only dial again if its one lane were closed.
            let old_enough = now.checked_sub(3 * pace);
            let candidates = path
                .lanes
                .iter_mut()
                .filter(|lane| lane.is(Transport::Quic))
                .filter(|lane| !lane.retiring && lane.dialled == path.dialled && Some(lane.opened) < old_enough);
            let Some(slowest) = candidates.min_by(|a, b| a.share.total_cmp(&b.share)) else { return };
            slowest.retiring = true;
        }
        self.add_lane(index, now);
    }
}
