//! Two engines and the lab between them. The first sends a numbered stream, and the second checks it.

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use bytes::{Bytes, BytesMut};
use parking_lot::Mutex;
use quinn_proto::EcnCodepoint;
use spanlease_lab::{Burst, Change, Traffic, Wan};
use spanlease_model::{
    Name, Rate,
    notification::LinkEvent,
    path_health::PathHealth,
    rates::{STANDBY_RATE, reverse_of},
    topology::{Link, Topology},
};
use uuid::Uuid;

use super::{
    roce::{Device, ROCE_PORT},
    tcp_model::TcpLink,
};
use crate::{
    channel::CONSUMED_STEP,
    config::SessionConfig,
    engine::{Engine, Listen, Output},
    frame::StreamId,
    lane::SocketId,
    path_spec::PathSpec,
    quic::Connector,
    status::SessionStatus,
    streams::send_buffer::StreamClass,
    tls::Credentials,
};

/// The stream repeats this. Its length is prime, so a misplaced flowlet cannot match.
static PATTERN: LazyLock<Bytes> =
    LazyLock::new(|| (0..1_000_003u32).map(|at| (at.wrapping_mul(2_654_435_761) >> 24) as u8).collect());

const LISTEN_PORT: u16 = 4433;
const STREAM: StreamId = StreamId { channel: 0, number: 0 };
/// A second stream, for small messages.
const MESSAGES: StreamId = StreamId { channel: 0, number: 1 };

pub(super) fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// Fixed keys, since a certificate's length changes the timing of everything after it.
pub(super) fn credentials(seed: u8) -> Credentials {
    const PKCS8_ED25519: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
    Credentials::new(rcgen::KeyPair::try_from([PKCS8_ED25519, &[seed; 32]].concat()).unwrap())
}

fn name(index: usize) -> Name {
    format!("link{index}").parse().unwrap()
}

fn link_of(address: SocketAddr) -> usize {
    let std::net::IpAddr::V4(address) = address.ip() else { unreachable!() };
    address.octets()[2].into()
}

pub(super) struct Host {
    pub(super) engine: Engine,
    /// Unused until the engine is given it.
    pub(super) device: Device,
    sockets: BTreeMap<SocketId, SocketAddr>,
    next_port: u16,
    /// By link.
    tcp_listeners: BTreeMap<usize, SocketId>,
    /// A firewall drops what comes to the listening port.
    pub(super) blocks_inbound: bool,
    /// Added to the ports that it dials from, as a NAT that has forgotten its mappings would.
    pub(super) port_shift: u16,
    pub(super) sent_by_socket: BTreeMap<SocketId, usize>,
    /// Its process is off the processor until then.
    pub(super) paused_until: Instant,
    waiting: Vec<Burst>,
    /// Until then its thread would sleep, as the real driver's does, unless something arrives or is written.
    wakes_at: Instant,
}

pub(super) struct Rig {
    pub(super) now: Instant,
    pub(super) hosts: [Host; 2],
    /// As the sender has them.
    pub(super) specs: Vec<PathSpec>,
    pub(super) wan: Wan,
    topology: Topology,
    /// Empty unless TCP gets through.
    pub(super) tcp_links: Vec<Arc<Mutex<TcpLink>>>,
    /// When each handshake will be over, its link, and the end that has dialled.
    tcp_handshakes: Vec<(Instant, usize, usize)>,
    pub(super) drops_udp: bool,
    /// The link that carries all that the receiver sends, if that is not the path's own.
    way_back: Option<usize>,
    /// How much the sender will write in all.
    pub(super) volume: usize,
    pub(super) received: usize,
    /// The receiver's application takes nothing while this is set.
    pub(super) reader_stalled: bool,
    /// When each message arrived.
    messages: Vec<Instant>,
    /// The channels that each end has lost.
    pub(super) closed: [usize; 2],
    longest_gap: Duration,
    last_delivery: Instant,
    written: usize,
    queued: usize,
    unconsumed: usize,
    packet_buffer: Vec<u8>,
}

impl Rig {
    /// Each link is Mbit/s and a round trip in ms. The grant is 99% of it, as the broker would give.
    pub(super) fn new(links: &[(u64, u64)], seed: u64) -> Self {
        let keys = [1, 2].map(credentials);
        let connector = |own: usize| Connector::new(&keys[own], keys[1 - own].pin, "test", Default::default()).unwrap();
        Self::between([connector(0), connector(1)], links, seed)
    }

    /// One path, which shapers hold to exactly its grant each way, as a controller's would.
    pub(super) fn shaped(link: (u64, u64), seed: u64) -> Self {
        let mut rig = Self { way_back: Some(1), ..Self::new(&[link; 2], seed) };
        rig.specs.truncate(1);
        rig.update_grant();
        for (link, rate) in [rig.specs[0].send_rate, rig.specs[0].receive_rate].into_iter().enumerate() {
            rig.change(link, Change { rate_bps: Some(rate), ..Change::default() });
        }
        rig
    }

    pub(super) fn between(connectors: [Connector; 2], links: &[(u64, u64)], seed: u64) -> Self {
        let now = Instant::now();
        let link = |(index, &(mbit, rtt)): (usize, &(u64, u64))| Link {
            name: name(index),
            between: ["a", "b"].map(|site| site.parse().unwrap()),
            capacity_bps: Rate::mbit(mbit),
            delay_us: rtt * 500,
            addresses: None,
            risk_groups: vec![],
            base_rate_bps: None,
            controller: None,
            shared: false,
        };
        let spec = |(index, &(mbit, rtt)): (usize, &(u64, u64))| PathSpec {
            id: Uuid::from_u128(index as u128),
            links: vec![name(index)],
            local: ([127, 0, index as u8, 1], LISTEN_PORT).into(),
            remote: ([127, 0, index as u8, 2], LISTEN_PORT).into(),
            dscp: 0,
            rtt: ms(rtt),
            shared: false,
            by_port: false,
            udp_only: false,
            allocated: true,
            backup: false,
            send_rate: Rate(mbit * 990_000),
            receive_rate: reverse_of(Rate(mbit * 990_000)).max(STANDBY_RATE),
            largest_datagram: 1472,
        };
        let topology = Topology { sites: vec![], links: links.iter().enumerate().map(link).collect() };
        let host = |connector| Host {
            engine: Engine::new(connector, SessionConfig::default(), now),
            device: Device::new(now),
            sockets: BTreeMap::new(),
            next_port: 20_000,
            tcp_listeners: BTreeMap::new(),
            blocks_inbound: false,
            port_shift: 0,
            sent_by_socket: BTreeMap::new(),
            paused_until: now,
            waiting: vec![],
            wakes_at: now,
        };
        let mut rig = Self {
            now,
            hosts: connectors.map(host),
            specs: links.iter().enumerate().map(spec).collect(),
            wan: Wan::new(&topology, seed),
            topology,
            tcp_links: Vec::new(),
            tcp_handshakes: Vec::new(),
            drops_udp: false,
            way_back: None,
            volume: usize::MAX,
            received: 0,
            reader_stalled: false,
            messages: Vec::new(),
            closed: [0; 2],
            longest_gap: Duration::ZERO,
            last_delivery: now,
            written: 0,
            queued: 0,
            unconsumed: 0,
            packet_buffer: Vec::new(),
        };
        rig.hosts[0].engine.send_buffer().open(STREAM, StreamClass::Bulk);
        rig.hosts[0].engine.send_buffer().open(MESSAGES, StreamClass::Live);
        rig.update_grant();
        rig
    }

    pub(super) fn with_tcp(mut self) -> Self {
        let link =
            |(link, spec): (&Link, &PathSpec)| TcpLink::new(link.capacity_bps.bytes_per_second(), spec.rtt, self.now);
        self.tcp_links = self.topology.links.iter().zip(&self.specs).map(link).collect();
        self
    }

    /// Before it has run.
    pub(super) fn restart_with(&mut self, configs: [SessionConfig; 2]) {
        for (side, config) in (0..).zip(configs) {
            let connector =
                Connector::new(&credentials(1 + side), credentials(2 - side).pin, "test", Default::default()).unwrap();
            self.hosts[usize::from(side)].engine = Engine::new(connector, config, self.now);
        }
        self.hosts[0].engine.send_buffer().open(STREAM, StreamClass::Bulk);
        self.update_grant();
    }

    /// Sends a small message, and runs until it has arrived. Returns how long that took.
    pub(super) fn message(&mut self) -> Duration {
        let sent = self.now;
        self.hosts[0].engine.send_buffer().write(MESSAGES, Bytes::from_static(&[0; 200]));
        while self.messages.is_empty() {
            assert!(self.now < sent + ms(10_000), "the message never arrives");
            self.run(ms(1));
        }
        self.messages.remove(0) - sent
    }

    /// Kills the receiver's process, and starts another under the same grant.
    pub(super) fn restart_receiver(&mut self) {
        let connector = Connector::new(&credentials(2), credentials(1).pin, "test", Default::default()).unwrap();
        self.hosts[1].engine = Engine::new(connector, SessionConfig::default(), self.now);
        self.hosts[1].sockets.clear();
        self.unconsumed = 0;
        self.update_grant();
    }

    /// Gives both ends `specs`.
    pub(super) fn update_grant(&mut self) {
        let mirror = |spec: &PathSpec| PathSpec {
            local: spec.remote,
            remote: spec.local,
            send_rate: spec.receive_rate,
            receive_rate: spec.send_rate,
            largest_datagram: 0,
            ..spec.clone()
        };
        self.hosts[0].engine.set_paths(self.specs.clone(), self.now);
        self.hosts[1].engine.set_paths(self.specs.iter().map(mirror).collect(), self.now);
    }

    pub(super) fn change(&mut self, link: usize, change: Change) {
        self.wan.change(&name(link), &change, self.now).unwrap();
    }

    pub(super) fn cut(&mut self, link: usize, cut: bool) {
        self.change(link, Change { cut: Some(cut), ..Change::default() });
        self.tcp_links.get(link).inspect(|tcp| tcp.lock().is_cut = cut);
    }

    pub(super) fn notify(&mut self, link: usize, event: LinkEvent) {
        self.hosts[0].engine.notified(&name(link), event, Rate::ZERO, self.now);
    }

    pub(super) fn traffic(&self, link: usize) -> Traffic {
        self.wan.links()[link].forward
    }

    pub(super) fn status(&mut self) -> SessionStatus {
        self.hosts[0].engine.status(self.now)
    }

    pub(super) fn health(&mut self, link: usize) -> PathHealth {
        self.status().paths[link].health.clone()
    }

    fn inject(&mut self, burst: Burst, way: usize) {
        if self.drops_udp {
            return;
        }
        let link = self.way_back.filter(|_| way == 1).unwrap_or(link_of(burst.to));
        let hop = self.topology.links[link].hops()[way].clone();
        self.wan.inject(self.now, self.wan.route(&[hop]).unwrap(), burst);
    }

    /// Runs for a time, and returns the stream's rate over it in Mbit/s.
    pub(super) fn run(&mut self, time: Duration) -> f64 {
        let (end, before) = (self.now + time, self.received);
        // The scenario may have changed anything since the last run.
        self.hosts.iter_mut().for_each(|host| host.wakes_at = self.now);
        while self.now < end {
            self.advance_tcp();
            self.step();
            let tcp_due = self.advance_tcp();
            let wakes = self.hosts.iter().map(|host| host.wakes_at.max(host.paused_until));
            self.now = wakes
                .chain(self.wan.next_due())
                .chain(tcp_due)
                .fold(end, Instant::min)
                .max(self.now + Duration::from_micros(50));
        }
        (self.received - before) as f64 * 8e-6 / time.as_secs_f64()
    }

    /// The longest wait for the next in-order byte within the next `time`.
    pub(super) fn longest_gap(&mut self, time: Duration) -> Duration {
        self.longest_gap = Duration::ZERO;
        self.run(time);
        self.longest_gap.max(self.now - self.last_delivery)
    }

    /// The share of packets that a link drops within the next `time`, and the stream's rate.
    pub(super) fn loss_and_rate(&mut self, link: usize, time: Duration) -> (f64, f64) {
        let (before, rate, after) = (self.traffic(link), self.run(time), self.traffic(link));
        (
            (after.dropped_packets - before.dropped_packets) as f64
                / (after.offered_packets - before.offered_packets) as f64,
            rate,
        )
    }

    /// Returns when it next has something to do. The hosts look at their connections each time.
    fn advance_tcp(&mut self) -> Option<Instant> {
        let now = self.now;
        for (_, link, dialler) in Vec::from_iter(self.tcp_handshakes.extract_if(.., |(at, ..)| *at <= now)) {
            let answers = |host: &Host| host.tcp_listeners.contains_key(&link) && host.paused_until <= now;
            if self.tcp_links[link].lock().is_cut || !self.hosts.iter().all(answers) {
                continue;
            }
            let certificates = self.hosts.each_ref().map(|host| host.engine.certificate());
            for (side, port) in TcpLink::connect(&self.tcp_links[link]).into_iter().enumerate() {
                let (host, peer) = (&mut self.hosts[side], certificates[1 - side].clone());
                host.engine.add_tcp_lane((host.tcp_listeners[&link], side == dialler), port, peer, now);
            }
        }
        if !self.tcp_links.is_empty() {
            self.hosts.iter_mut().for_each(|host| host.wakes_at = host.wakes_at.min(now + Duration::from_micros(200)));
        }
        let due = self.tcp_links.iter().filter_map(|link| link.lock().advance(now));
        due.chain(self.tcp_handshakes.iter().map(|(at, ..)| *at)).min()
    }

    fn step(&mut self) {
        while let Some((burst, _)) = self.wan.arrival(self.now) {
            let std::net::IpAddr::V4(to) = burst.to.ip() else { unreachable!() };
            let host = &mut self.hosts[usize::from(to.octets()[3]) - 1];
            host.wakes_at = self.now;
            if burst.to.port() == ROCE_PORT { host.device.receive(burst, self.now) } else { host.waiting.push(burst) }
        }
        for (site, link, event) in self.wan.notices() {
            let host = &mut self.hosts[usize::from(site.as_str() == "b")];
            host.engine.notified(&link, event, Rate::ZERO, self.now);
            host.wakes_at = self.now;
        }
        while self.queued < 8 << 20 && self.written < self.volume {
            let start = self.written % PATTERN.len();
            let piece = PATTERN.slice(start..PATTERN.len().min(start.saturating_add(self.volume - self.written)));
            (self.written, self.queued) = (self.written + piece.len(), self.queued + piece.len());
            self.hosts[0].engine.send_buffer().write(STREAM, piece);
            self.hosts[0].wakes_at = self.now;
        }
        if !self.reader_stalled && self.unconsumed >= CONSUMED_STEP {
            self.hosts[1].engine.consumed(STREAM, std::mem::take(&mut self.unconsumed), self.now);
            self.hosts[1].wakes_at = self.now;
        }
        for side in 0..2 {
            if self.hosts[side].wakes_at.max(self.hosts[side].paused_until) <= self.now {
                self.drive(side);
                self.hosts[side].wakes_at = self.hosts[side].engine.next_wake();
            }
            self.hosts[side].device.advance(self.now).into_iter().for_each(|burst| self.inject(burst, side));
        }
    }

    fn drive(&mut self, side: usize) {
        let (now, host) = (self.now, &mut self.hosts[side]);
        for burst in std::mem::take(&mut host.waiting) {
            let listening = burst.to.port() == LISTEN_PORT;
            let to = SocketAddr::new(burst.to.ip(), burst.to.port() - if listening { 0 } else { host.port_shift });
            let Some((&socket, _)) =
                host.sockets.iter().find(|(_, local)| **local == to && !(listening && host.blocks_inbound))
            else {
                continue;
            };
            let (mut batch, ecn) = (BytesMut::from(burst.payload), EcnCodepoint::from_bits(burst.ecn));
            while !batch.is_empty() {
                host.engine.receive(now, socket, burst.from, None, ecn, batch.split_to(burst.segment.min(batch.len())));
            }
        }
        host.engine.advance(now);
        self.handle_outputs(side);
        let sent = Mutex::new(Vec::new());
        while self.hosts[side].engine.transmit(now, &mut self.packet_buffer, |socket, transmit, contents| {
            sent.lock().push((
                socket,
                transmit.destination,
                transmit.segment_size,
                transmit.ecn,
                Bytes::copy_from_slice(contents),
            ))
        }) > 0
        {}
        for (socket, to, segment, ecn, payload) in sent.into_inner() {
            self.send(side, socket, to, segment, ecn, payload);
        }
        self.handle_outputs(side);
    }

    fn send(
        &mut self,
        side: usize,
        socket: SocketId,
        to: SocketAddr,
        segment: Option<usize>,
        ecn: Option<EcnCodepoint>,
        payload: Bytes,
    ) {
        let mut from = self.hosts[side].sockets[&socket];
        if from.port() != LISTEN_PORT {
            from.set_port(from.port() + self.hosts[side].port_shift);
        }
        let segment = segment.unwrap_or(payload.len());
        *self.hosts[side].sent_by_socket.entry(socket).or_default() += payload.len();
        self.inject(Burst::udp(from, to, payload, segment, ecn.map_or(0, |ecn| ecn as u8)), side);
    }

    fn handle_outputs(&mut self, side: usize) {
        while let Some(output) = self.hosts[side].engine.poll_output() {
            let host = &mut self.hosts[side];
            match output {
                Output::Listen(Listen { listener, ends, is_udp: true }) => {
                    _ = host.sockets.insert(listener, ends.local)
                }
                Output::OpenSocket { socket, address, .. } => {
                    host.next_port += 1;
                    let local = SocketAddr::new(address, host.next_port);
                    host.sockets.insert(socket, local);
                }
                Output::SendClose { socket, transmit, datagram } => {
                    self.send(side, socket, transmit.destination, None, None, datagram.into())
                }
                Output::Listen(Listen { listener, ends, .. }) => {
                    _ = host.tcp_listeners.insert(link_of(ends.local), listener)
                }
                Output::DialTcp { .. } if self.tcp_links.is_empty() => {}
                Output::DialTcp { ends, .. } => {
                    let link = link_of(ends.local);
                    self.tcp_handshakes.push((self.now + 2 * self.specs[link].rtt, link, side));
                }
                Output::CloseSocket(socket) => drop(host.sockets.remove(&socket)),
                Output::Taken { stream: STREAM, bytes } => self.queued -= bytes,
                Output::Taken { .. } | Output::ChannelOpened(_) => {}
                Output::ChannelClosed { .. } => self.closed[side] += 1,
                Output::Data { stream: MESSAGES, .. } => self.messages.push(self.now),
                Output::Broken(violation) => panic!("{violation}"),
                Output::Data { data, .. } => {
                    let start = self.received % PATTERN.len();
                    let (first, wrapped) = data.split_at(data.len().min(PATTERN.len() - start));
                    let is_right = PATTERN[start..].starts_with(first)
                        && wrapped.chunks(PATTERN.len()).all(|it| PATTERN.starts_with(it));
                    assert!(is_right, "wrong bytes at {}", self.received);
                    (self.received, self.unconsumed) = (self.received + data.len(), self.unconsumed + data.len());
                    self.longest_gap =
                        self.longest_gap.max(self.now - std::mem::replace(&mut self.last_delivery, self.now));
                }
            }
        }
    }
}

/// Asserts a comparison, and shows the measured side when it fails.
macro_rules! measured {
    ($value:expr, $op:tt $bound:expr) => {{
        let (value, bound) = ($value, $bound);
        assert!(value $op bound, "{} is {value:?}, and should be {} {bound:?}", stringify!($value), stringify!($op));
    }};
}
pub(super) use measured;
