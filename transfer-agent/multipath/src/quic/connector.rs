//! Dials and accepts a session's QUIC connections.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Context;
use bytes::BytesMut;
use quinn_proto::{
    AckFrequencyConfig, ClientConfig, DatagramEvent, EcnCodepoint, Endpoint, EndpointConfig, Incoming,
    MtuDiscoveryConfig, ServerConfig, TransportConfig, VarInt,
    crypto::rustls::{QuicClientConfig, QuicServerConfig},
};
use spanlease_model::pin::Pin;

use super::{
    connection::{QuicLane, concurrent_flowlets},
    controller::FeedbackQueue,
};
use crate::{
    addressing::SessionTag,
    frame::{HEADER_LEN, MAX_FLOWLET},
    path_spec::PathSpec,
    tls::{Credentials, Tls},
};

const MIN_DATAGRAM: u16 = 1200;

pub(crate) struct Connector {
    /// True at exactly one of the two ends.
    pub(crate) is_leader: bool,
    pub(crate) endpoint: Endpoint,
    pub(crate) tls: Tls,
    client: ClientConfig,
    server: ServerConfig,
    scratch: Vec<u8>,
}

impl Connector {
    pub(crate) fn new(own: &Credentials, peer: Pin, label: &str, session: SessionTag) -> anyhow::Result<Self> {
        let tls = Tls::new(own, peer, label)?;
        let server = ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(tls.server.clone())?));

        let mut config = EndpointConfig::default();
        config.max_udp_payload_size(PathSpec::LARGEST_DATAGRAM).context("datagram size")?;
        config.cid_generator(move || Box::new(session));
        // The scenarios on a virtual clock must run the same way every time.
        let seed = cfg!(test).then_some([7; 32]);
        Ok(Self {
            is_leader: own.pin.to_string() < peer.to_string(),
            endpoint: Endpoint::new(Arc::new(config), Some(Arc::new(server.clone())), true, seed),
            client: ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls.client.clone())?)),
            server,
            tls,
            scratch: Vec::new(),
        })
    }

    pub(crate) fn dial(&mut self, now: Instant, path: &PathSpec) -> Option<QuicLane> {
        let feedback_queue = Arc::<FeedbackQueue>::default();
        let (mut config, tag) = (self.client.clone(), path.tag());
        config.initial_dst_cid_provider(Arc::new(move || tag.first_connection_id()));
        config.transport_config(transport_config(path, &feedback_queue));
        let dialled = self.endpoint.connect(now, config, path.remote, "agent");
        let (handle, connection) =
            dialled.inspect_err(|error| tracing::warn!(%error, "cannot dial {}", path.remote)).ok()?;
        Some(QuicLane::new(handle, connection, feedback_queue))
    }

    pub(crate) fn accept(&mut self, now: Instant, incoming: Incoming, path: &PathSpec) -> Option<QuicLane> {
        let feedback_queue = Arc::<FeedbackQueue>::default();
        let mut config = self.server.clone();
        config.transport_config(transport_config(path, &feedback_queue));
        self.scratch.clear();
        let accepted = self.endpoint.accept(incoming, now, &mut self.scratch, Some(Arc::new(config)));
        let (handle, connection) =
            accepted.inspect_err(|error| tracing::debug!(cause = %error.cause, "lane refused")).ok()?;
        Some(QuicLane::new(handle, connection, feedback_queue))
    }

    pub(crate) fn ignore(&mut self, incoming: Incoming) {
        self.endpoint.ignore(incoming);
    }

    /// Finds a datagram's connection. Strangers get no answer.
    pub(crate) fn route(
        &mut self,
        now: Instant,
        from: SocketAddr,
        to: Option<IpAddr>,
        ecn: Option<EcnCodepoint>,
        datagram: BytesMut,
    ) -> Option<DatagramEvent> {
        self.scratch.clear();
        self.endpoint.handle(now, from, to, ecn, datagram, &mut self.scratch)
    }
}

fn transport_config(path: &PathSpec, feedback_queue: &Arc<FeedbackQueue>) -> Arc<TransportConfig> {
    let mut discovery = MtuDiscoveryConfig::default();
    // Loss can pass for a black hole, so look again soon after falling back.
    discovery
        .upper_bound(path.largest_datagram)
        .black_hole_cooldown(Duration::from_secs(1))
        .interval(Duration::from_secs(10));
    let mut acks = AckFrequencyConfig::default();
    acks.ack_eliciting_threshold(16u32.into()).max_ack_delay(Some(Duration::from_millis(1)));
    let mut config = TransportConfig::default();
    config
        .congestion_controller_factory(feedback_queue.clone())
        // On a narrow grant, a handshake that is repeated too soon only queues behind itself.
        .initial_rtt(path.rtt.max(Duration::from_millis(10)).max(path.time_for(MIN_DATAGRAM.into())))
        .mtu_discovery_config((path.largest_datagram > MIN_DATAGRAM).then_some(discovery))
        .ack_frequency_config(Some(acks))
        // The session has its own heartbeats and flow control, across all its lanes.
        .max_idle_timeout(None)
        .receive_window(VarInt::MAX)
        .send_window(u64::MAX / 2)
        .stream_receive_window(VarInt::from_u32((MAX_FLOWLET + HEADER_LEN) as u32))
        .max_concurrent_uni_streams(concurrent_flowlets(path))
        .max_concurrent_bidi_streams(0u32.into())
        .datagram_receive_buffer_size(None)
        // Without this, quinn finishes the stream that it has begun before it looks at priorities.
        .send_fairness(true);
    Arc::new(config)
}
