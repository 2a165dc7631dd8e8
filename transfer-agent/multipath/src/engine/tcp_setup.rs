//! Gives a path TCP lanes while it wants them, and closes them when neither end does.

use std::time::{Duration, Instant};

use bytes::Bytes;
use spanlease_model::path_health::Transport;

use super::{Engine, Output};
use crate::{
    frame::Header,
    lane::{Lane, SocketId},
    path::MAX_TCP_LANES,
    tcp::{TcpLane, TcpPort},
};

/// Between tries, beyond the time of a handshake. While the path works it doubles with each, seven times at most.
const REDIAL_AFTER: Duration = Duration::from_millis(200);
const UNWANTED_FOR: Duration = Duration::from_secs(5);

impl Engine {
    pub(super) fn may_use(&self, transport: Transport) -> bool {
        // QUIC also sets up RDMA's queue pairs.
        self.config.transport.is_none_or(|only| (only == Transport::Tcp) == (transport == Transport::Tcp))
    }

    pub(super) fn dial_tcp(&mut self, index: usize) {
        let path = &self.paths[index];
        if self.may_use(Transport::Tcp) && path.allows_tcp() && path.lane_count(Transport::Tcp) < MAX_TCP_LANES {
            self.outputs.push_back(Output::DialTcp { listener: path.listener, ends: path.tcp_ends() });
        }
    }

    /// What a peer sees in a handshake.
    #[cfg(test)]
    pub(crate) fn certificate(&self) -> Bytes {
        let own = self.connector.tls.client.client_auth_cert_resolver.resolve(&[], &[rustls::SignatureScheme::ED25519]);
        Bytes::copy_from_slice(&own.expect("its own certificate").cert[0])
    }

    /// Takes a connection whose peer has shown this certificate. Call [`Self::advance`] after it.
    pub(crate) fn add_tcp_lane(
        &mut self,
        (listener, dialled): (SocketId, bool),
        port: Box<dyn TcpPort>,
        certificate: Bytes,
        now: Instant,
    ) {
        let Some(path) = self.paths.iter_mut().find(|path| path.listener == listener) else { return };
        // Both ends may dial all that they want at once.
        if path.allows_tcp() && path.lane_count(Transport::Tcp) < 2 * MAX_TCP_LANES {
            self.last_id += 1;
            let like_the_best = path.lanes.iter().find_map(|lane| lane.transport.throughput()).unwrap_or_default();
            let transport = Box::new(TcpLane::new(port, certificate, like_the_best, now));
            path.lanes.push(Lane::new(self.last_id, listener, transport, dialled, now));
            (path.tcp.last_wanted, path.tcp.failed_dials) = (now, 0);
            path.tcp.next_dial = path.tcp.next_dial.min(now + REDIAL_AFTER + path.handshake_time());
        }
    }

    pub(super) fn maintain_tcp(&mut self, index: usize, now: Instant) {
        if !self.may_use(Transport::Tcp) {
            return;
        }
        let path = &mut self.paths[index];
        if path.is_tcp_cpu_bound() {
            self.cpu_bound_until = now + super::BUSY_FOR;
        }
        path.measure_tcp(self.send_buffer.queued() > 0, now < self.cpu_bound_until, now);
        let wanted = path.tcp_lanes_wanted(self.config.transport.is_some(), self.config.cores.count(), now);
        if !path.allows_tcp() || (wanted == 0 && now > path.tcp.last_wanted + UNWANTED_FOR) {
            return self.close_lanes(index, now, |lane| lane.is(Transport::Tcp));
        }
        if wanted > 0 {
            path.tcp.last_wanted = now;
        }
        let missing = wanted.saturating_sub(path.lane_count(Transport::Tcp));
        if missing == 0 || now < path.tcp.next_dial {
            return;
        }
        let backoff = if path.is_alive() { 1 << path.tcp.failed_dials.min(7) } else { 1 };
        path.tcp.next_dial = now + REDIAL_AFTER * backoff + path.handshake_time();
        // A firewall may let only the peer's dialling through.
        let asks_peer = path.tcp.failed_dials > 0;
        path.tcp.failed_dials += 1;
        let control = path.lanes.iter_mut().find(|lane| lane.usable && !lane.is(Transport::Rdma));
        if let Some(lane) = control.filter(|_| asks_peer) {
            (0..missing).for_each(|_| lane.pending |= lane.transport.send(None, &[Header::DialTcp.encode()], 2));
        }
        (0..missing).for_each(|_| self.dial_tcp(index));
    }
}
