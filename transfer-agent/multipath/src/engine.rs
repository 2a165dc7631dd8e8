//! A session as a state machine: datagrams and time go in, and datagrams and [`Output`]s come out.
//!
//! It owns the paths, the channel table, and the buffers for sending and reordering. Nothing of that is stored: a peer
//! that finds this end restarted closes every channel. The modules below this one are parts of the same type.

mod channels;
mod dialling;
mod lane_events;
mod rdma_setup;
mod scheduling;
mod tcp_setup;
mod windows;

use std::{
    collections::VecDeque,
    net::{IpAddr, SocketAddr},
    time::{Duration, Instant},
};

use bytes::{Bytes, BytesMut};
use quinn_proto::{DatagramEvent, EcnCodepoint, Transmit};
use spanlease_model::{Name, Rate, notification::LinkEvent, path_health::Transport, progress::Limit};
use uuid::Uuid;

use self::windows::Windows;
use crate::{
    config::SessionConfig,
    crowd::Slowdown,
    frame::{ChannelId, End, Header, ProtocolViolation, StreamId},
    lane::SocketId,
    lane_event::LaneEvent,
    lane_transport::PollContext,
    path::Path,
    path_spec::PathSpec,
    quic::{Connector, QuicLane},
    status::SessionStatus,
    streams::{
        channel_table::{ChannelTable, FIRST_CHANNEL},
        reorder::Reorder,
        send_buffer::SendBuffer,
    },
    tcp::TcpEnds,
};

/// Heartbeats stay fast for this long after the last data. An overload is believed, and a message expected, for as
/// long.
const BUSY_FOR: Duration = Duration::from_secs(1);
const LONGEST_SLEEP: Duration = Duration::from_millis(100);
const LONGEST_SLEEP_IN_A_CROWD: Duration = Duration::from_secs(1);
/// Data that has waited for a lane this long would go sooner at a higher rate.
const LONG_BACKLOG: Duration = Duration::from_millis(30);
/// A thread that waits this long for a core, on average, is on a host whose cores are all taken.
const STARVED_FROM: Duration = Duration::from_micros(100);
/// It then leaves so many such waits between its turns.
const WAITS_PER_TURN: u32 = 10;
const LONGEST_TURN: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Listen {
    /// It names the path's TCP sockets as well as its UDP one.
    pub(crate) listener: SocketId,
    pub(crate) ends: TcpEnds,
    pub(crate) is_udp: bool,
}

/// What the engine needs done.
#[derive(Debug)]
pub(crate) enum Output {
    /// On any port, for a lane that is dialled.
    OpenSocket {
        socket: SocketId,
        address: IpAddr,
        dscp: u8,
    },
    Listen(Listen),
    /// Send the datagram, which is a lane's last.
    SendClose {
        socket: SocketId,
        transmit: Transmit,
        datagram: Vec<u8>,
    },
    DialTcp {
        listener: SocketId,
        ends: TcpEnds,
    },
    CloseSocket(SocketId),
    Data {
        stream: StreamId,
        data: Bytes,
        end: Option<End>,
    },
    /// The peer has opened this channel.
    ChannelOpened(ChannelId),
    /// The peer has let go of this channel. Of its streams, only those in the set `written` will come to an end.
    ChannelClosed {
        channel: ChannelId,
        written: u64,
    },
    /// This much of a stream has left the queue.
    Taken {
        stream: StreamId,
        bytes: usize,
    },
    Broken(ProtocolViolation),
}

pub(crate) struct Engine {
    connector: Connector,
    pub(crate) config: SessionConfig,
    /// The certificate of the peer's session, which is new each time that it starts.
    peer: Option<Bytes>,
    paths: Vec<Path>,
    /// The backup path that carries the data in place of the others.
    active_backup: Option<Uuid>,
    channels: ChannelTable,
    send_buffer: SendBuffer,
    reorder: Reorder,
    windows: Windows,
    outputs: VecDeque<Output>,
    events: Vec<LaneEvent>,
    /// The source of lane and socket ids.
    last_id: u64,
    last_data: Option<Instant>,
    /// Since when data has been waiting for a lane without a break.
    backlog_since: Option<Instant>,
    /// When that had last gone on for long.
    last_long_backlog: Option<Instant>,
    /// Until then, one of the two ends is taken to be short of processor time.
    cpu_bound_until: Instant,
    /// How long its thread has lately waited for a core each time.
    pub(crate) core_wait: Duration,
    last_advance: Instant,
    last_status: Instant,
    /// How long each thing has held the sender back since the last status.
    limits: Vec<(Limit, Duration)>,
}

impl Engine {
    pub(crate) fn new(connector: Connector, config: SessionConfig, now: Instant) -> Self {
        let mut engine = Self {
            connector,
            windows: Windows::new(&config.memory),
            channels: ChannelTable::new(config.max_channels),
            config,
            peer: None,
            paths: Vec::new(),
            active_backup: None,
            backlog_since: None,
            last_long_backlog: None,
            send_buffer: SendBuffer::default(),
            reorder: Reorder::default(),
            outputs: VecDeque::new(),
            events: Vec::new(),
            last_id: 0,
            last_data: None,
            cpu_bound_until: now,
            core_wait: Duration::ZERO,
            last_advance: now,
            last_status: now,
            limits: Vec::new(),
        };
        engine.open_channel(FIRST_CHANNEL);
        engine
    }

    /// Follows a grant. Streams carry on across any change, even to no path at all.
    pub(crate) fn set_paths(&mut self, specs: Vec<PathSpec>, now: Instant) {
        let same = |a: &PathSpec, b: &PathSpec| (a.id, a.local, a.remote, a.dscp) == (b.id, b.local, b.remote, b.dscp);
        let stays = |path: &Path| specs.iter().any(|spec| same(spec, &path.spec));
        if !self.paths.iter().all(stays) {
            // A closing lane acknowledges all that it has received, which the peer never sends again. So it is read
            // first.
            self.advance(now);
        }
        let mut delivered = Vec::new();
        for index in (0..self.paths.len()).rev() {
            if !stays(&self.paths[index]) {
                self.close_lanes(index, now, |_| true);
                let path = self.paths.remove(index);
                delivered.push((path.spec.id, path.delivered));
                self.outputs.push_back(Output::CloseSocket(path.listener));
            }
        }
        for spec in specs {
            if let Some(path) = self.paths.iter_mut().find(|path| same(&spec, &path.spec)) {
                path.update_grant(spec, now);
            } else {
                let mut path = self.open_path(spec, now);
                path.delivered = delivered.iter().find(|(id, _)| *id == path.spec.id).map_or(0, |(_, bytes)| *bytes);
                self.paths.push(path);
            }
        }
        self.review_pending_frames();
    }

    /// `granted` is what all of this agent's sessions may send on the link, among which a notified rate is divided.
    pub(crate) fn notified(&mut self, link: &Name, event: LinkEvent, granted: Rate, now: Instant) {
        for path in self.paths.iter_mut().filter(|path| path.spec.links.contains(link)) {
            let own = path.spec.send_rate;
            let part = |rate: Rate| Rate((rate.0 as f64 * own.0 as f64 / granted.max(own).0 as f64) as u64);
            let event = match event {
                LinkEvent::Congested(rate) => LinkEvent::Congested(rate.map(part)),
                LinkEvent::Capacity(rate) => LinkEvent::Capacity(part(rate)),
                other => other,
            };
            path.notified(link, event, now);
        }
        if event == LinkEvent::Down {
            self.review_pending_frames();
        }
    }

    /// This end is short of processor time. The queue that this causes is not the path's.
    pub(crate) fn overloaded(&mut self, now: Instant) {
        self.cpu_bound_until = now + BUSY_FOR;
        self.send_buffer.push_control(Header::Busy, now);
    }

    /// Whether packets may be late because of the hosts, and not of the path.
    fn waits_for_cpu(&self, now: Instant) -> bool {
        now < self.cpu_bound_until || self.config.crowd.slowdown().timers > 1
    }

    /// Whether messages are crossing, so that a short wait is worth more than processor time or the last of the rate.
    pub(crate) fn carries_messages(&self, now: Instant) -> bool {
        self.send_buffer.last_message.is_some_and(|at| now < at + BUSY_FOR)
    }

    /// The least time between its turns. Where it has to queue for each, fewer and larger ones cost less and lose nothing.
    pub(crate) fn turn(&self, now: Instant) -> Duration {
        let is_starved = self.core_wait >= STARVED_FROM && !self.carries_messages(now);
        if is_starved { (self.core_wait * WAITS_PER_TURN).min(LONGEST_TURN) } else { Duration::ZERO }
    }

    pub(crate) fn send_buffer(&mut self) -> &mut SendBuffer {
        &mut self.send_buffer
    }

    pub(crate) fn poll_output(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    /// Call [`Self::advance`] after a batch of these.
    pub(crate) fn receive(
        &mut self,
        now: Instant,
        socket: SocketId,
        from: SocketAddr,
        to: Option<IpAddr>,
        ecn: Option<EcnCodepoint>,
        datagram: BytesMut,
    ) {
        let size = datagram.len();
        match self.connector.route(now, from, to, ecn, datagram) {
            Some(DatagramEvent::ConnectionEvent(handle, event)) => {
                for path in &mut self.paths {
                    // Each end dials one, so any more may be the peer's shards.
                    let in_parallel = path.lanes.len() > 2 && self.config.cores.can_shard();
                    let mut lanes = path
                        .lanes
                        .iter_mut()
                        .filter_map(|lane| Some((lane.transport.downcast_mut::<QuicLane>()?, &mut lane.pending)));
                    if let Some((quic, pending)) = lanes.find(|(quic, _)| quic.handle() == handle) {
                        // The receiver's half of enforcing the grant.
                        if path.policer.ready_at(0.0) <= now {
                            path.policer.charge(size, now);
                            if in_parallel {
                                quic.receive_later(event)
                            } else {
                                quic.receive(event)
                            }
                            *pending = true;
                        }
                        return;
                    }
                }
            }
            Some(DatagramEvent::NewConnection(incoming)) => self.accept(now, socket, incoming),
            Some(DatagramEvent::Response(_)) | None => {}
        }
    }

    /// Acts on what has arrived and on the passing of time.
    pub(crate) fn advance(&mut self, now: Instant) {
        let lanes = self.paths.iter_mut().flat_map(|path| &mut path.lanes);
        let loaded = lanes.filter_map(|lane| lane.transport.downcast_mut::<QuicLane>()).filter(|quic| quic.is_loaded());
        self.config.cores.map(loaded.collect(), QuicLane::digest);

        let mut events = std::mem::take(&mut self.events);
        for path in 0..self.paths.len() {
            for lane in 0..self.paths[path].lanes.len() {
                let Path { lanes, policer, .. } = &mut self.paths[path];
                let (polled, endpoint) = (&mut lanes[lane], &mut self.connector.endpoint);
                polled.pending |= polled.transport.poll(now, PollContext { endpoint, policer }, &mut events);
                for event in events.drain(..) {
                    if let Err(violation) = self.handle(path, lane, event, now) {
                        self.outputs.push_back(Output::Broken(violation));
                    }
                }
            }
        }
        self.events = events;

        let busy = self.last_data.is_some_and(|at| now < at + BUSY_FOR);
        let (messages, is_delayed) = (self.carries_messages(now), self.waits_for_cpu(now));
        let slowdown = Slowdown { turn: self.turn(now), ..self.config.crowd.slowdown() };
        let slowdown = if messages { Slowdown { batches: 1, has_messages: true, ..slowdown } } else { slowdown };
        for index in 0..self.paths.len() {
            self.paths[index].set_slowdown(slowdown);
            let others_are_alive = self.paths.iter().enumerate().any(|(other, path)| other != index && path.is_alive());
            if self.paths[index].check_lanes(now, busy, others_are_alive) {
                self.review_pending_frames();
            }
            self.maintain_lanes(index, now);
            self.maintain_rdma(index, now);
            self.maintain_tcp(index, now);
            self.paths[index].bucket.catch_up(messages, slowdown.turn);
            self.paths[index].assign_rates(now, is_delayed);
        }
        self.review_overdue(now);
        self.choose_backup(now);
        self.size_windows(now);
        self.record_limit(now);
    }

    /// Gives each lane one turn to send. Returns the most batches that one has sent.
    pub(crate) fn transmit(
        &mut self,
        now: Instant,
        buffer: &mut Vec<u8>,
        send: impl Fn(SocketId, &Transmit, &[u8]) + Sync,
    ) -> usize {
        self.schedule(now);
        let mut most = 0;
        for path in &mut self.paths {
            if let Some(batches) = path.transmit_sharded(&self.config.cores, now, &send) {
                most = most.max(batches);
                continue;
            }
            let (allowed_debt, count, first) = (path.allowed_debt(), path.lanes.len(), path.next_lane);
            for index in (first..first + count).map(|index| index % count) {
                let lane = &mut path.lanes[index];
                if let Some(sent) = lane.transmit(now, &mut path.bucket, allowed_debt, path.heartbeat_interval, buffer)
                {
                    if let Some(transmit) = sent.datagrams {
                        send(lane.socket, &transmit, &buffer[..transmit.size]);
                    }
                    (most, path.next_lane) = (most.max(1), index + 1);
                }
            }
        }
        // A lane that just found itself empty takes more now, so that `next_wake` sees that it has work.
        self.schedule(now);
        self.backlog_since = self.send_buffer.next_stream().map(|_| self.backlog_since.unwrap_or(now));
        if self.backlog_since.is_some_and(|since| now >= since + LONG_BACKLOG) {
            self.last_long_backlog = Some(now);
        }
        most
    }

    /// How often it wakes and reports when nothing happens.
    pub(crate) fn idle_pace(&self) -> Duration {
        self.config.crowd.slowdown().of(LONGEST_SLEEP, LONGEST_SLEEP_IN_A_CROWD)
    }

    pub(crate) fn next_wake(&mut self) -> Instant {
        let mut wake = self.last_advance + self.idle_pace();
        for path in &mut self.paths {
            let allowed_debt = path.allowed_debt();
            wake = path
                .lanes
                .iter_mut()
                .filter_map(|lane| lane.next_wake(&path.bucket, allowed_debt, path.heartbeat_interval))
                .fold(wake, Instant::min);
        }
        wake
    }

    fn record_limit(&mut self, now: Instant) {
        let elapsed = now.saturating_duration_since(std::mem::replace(&mut self.last_advance, now));
        let granted: f64 = self.paths.iter().map(|path| path.spec.send_rate.bytes_per_second()).sum();
        let in_use = self.paths.iter().filter(|path| !path.is_suppressed(now));
        let reached: f64 = in_use.flat_map(|path| path.lanes.iter().map(|lane| lane.estimate(now).rate)).sum();
        let limit = if self.send_buffer.queued() == 0 {
            Limit::SourceDisk
        } else if self.send_buffer.next_stream().is_none() {
            // Out of window: either the reader is slow, or it is waiting for a flowlet.
            if self.overdue(now, 1).next().is_some() { Limit::Path } else { Limit::DestinationDisk }
        } else if reached < 0.9 * granted {
            if now < self.cpu_bound_until { Limit::Cpu } else { Limit::Path }
        } else {
            Limit::Grant
        };
        match self.limits.iter_mut().find(|(noted, _)| *noted == limit) {
            Some((_, total)) => *total += elapsed,
            None => self.limits.push((limit, elapsed)),
        }
    }

    /// Rates and the limit cover the time since the last call.
    pub(crate) fn status(&mut self, now: Instant) -> SessionStatus {
        let elapsed = now - std::mem::replace(&mut self.last_status, now);
        let only_tcp = !self.may_use(Transport::Quic);
        // A sender that waits a fifth of the time is well short of its grant, so that wait is the news.
        let weight = |(limit, time): &(Limit, Duration)| if *limit == Limit::Grant { *time / 4 } else { *time };
        SessionStatus {
            paths: self.paths.iter_mut().map(|path| path.report(now, elapsed, only_tcp)).collect(),
            limited_by: self.limits.drain(..).max_by_key(weight).map(|(limit, _)| limit),
            longest_stall: self.reorder.longest_stall(),
            busy_ports: Vec::new(),
            refusal: self.refusal(),
            wants_more: self.last_long_backlog.is_some_and(|at| now < at + BUSY_FOR),
            settled: self.send_buffer.next_stream().is_none() && self.send_buffer.pending_frames().next().is_none(),
        }
    }
}
