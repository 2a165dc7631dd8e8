//! A lane's pacing, rate control and heartbeats, around its transport.

use std::time::{Duration, Instant};

use spanlease_model::path_health::Transport;

use crate::{
    congestion::{rate_control::RateControl, token_bucket::TokenBucket},
    crowd::Slowdown,
    lane_transport::{LaneTransport, SendBudget, Sent},
    liveness::Heartbeat,
    path_spec::PathSpec,
    scheduler::LaneEstimate,
    streams::send_buffer::LaneId,
};

/// The most that one system call sends.
const LARGEST_BATCH: f64 = 65_000.0;
/// The pace of a lane that is not answering, in bytes per second.
const SILENT_LANE_RATE: f64 = 32_000.0;
/// Allows for the scheduling of the two processes, on top of the path's own round trip.
const WINDOW_SLACK: Duration = Duration::from_millis(5);

const LEAST_WINDOW: f64 = 64_000.0;
/// On a shared link, the pace is this many times CUBIC's window in a round trip.
const CUBIC_GAIN: f64 = 1.5;

/// Names one of the UDP sockets that the driver opens for the engine.
pub(crate) type SocketId = u64;

pub(crate) struct Lane {
    pub(crate) id: LaneId,
    pub(crate) socket: SocketId,
    pub(crate) transport: Box<dyn LaneTransport>,
    pub(crate) dialled: bool,
    pub(crate) opened: Instant,
    pub(crate) connected: bool,
    pub(crate) closed: bool,
    /// Takes no new flowlets, and closes once it has delivered the old.
    pub(crate) retiring: bool,
    /// Connected, and known to answer since the last alarm on its path.
    pub(crate) usable: bool,
    /// Another transport carries the path's data, so its heartbeats may be slow.
    pub(crate) standby: bool,
    /// The transport may have something to send.
    pub(crate) pending: bool,
    pub(crate) heartbeat: Heartbeat,
    pub(crate) rate: RateControl,
    /// Its part of the path's grant, in bytes per second.
    pub(crate) share: f64,
    /// From this time it takes no flowlet until it has run empty, which is the only time that quinn probes the MTU.
    drain_at: Instant,
    bucket: TokenBucket,
    /// The most data in flight. Unless the link is shared, this is only a safety bound.
    window: f64,
    pub(crate) slowdown: Slowdown,
}

/// About a millisecond of `rate`, in bytes. It is less beside messages, which wait behind it, and in a crowd up to 20 ms.
pub(crate) fn batch(rate: f64, slowdown: Slowdown) -> f64 {
    let alone = (rate * if slowdown.has_messages { 0.0004 } else { 0.001 }).max(3000.0);
    let slowed = (alone * f64::from(slowdown.batches)).max(rate * slowdown.turn.as_secs_f64());
    slowed.min(rate * 0.02).max(alone).min(LARGEST_BATCH)
}

impl Lane {
    pub(crate) fn new(
        id: LaneId,
        socket: SocketId,
        transport: Box<dyn LaneTransport>,
        dialled: bool,
        now: Instant,
    ) -> Self {
        Self {
            id,
            socket,
            transport,
            dialled,
            opened: now,
            connected: false,
            closed: false,
            retiring: false,
            usable: false,
            standby: false,
            pending: true,
            heartbeat: Heartbeat::new(now),
            rate: RateControl::new(None, now),
            share: 0.0,
            window: LEAST_WINDOW,
            slowdown: Slowdown::NONE,
            drain_at: now,
            bucket: TokenBucket::pacer(SILENT_LANE_RATE, now),
        }
    }

    pub(crate) fn is(&self, transport: Transport) -> bool {
        self.transport.kind() == transport
    }

    /// The most that it is known to carry, in bytes per second.
    pub(crate) fn limit(&self) -> Option<f64> {
        self.transport.throughput().map_or(self.rate.limit(), |throughput| throughput.limit)
    }

    pub(crate) fn is_silent(&self) -> bool {
        self.heartbeat.silent_since().is_some()
    }

    /// Whether it can take a frame that sets up QUIC or RDMA on its own path.
    pub(crate) fn is_control(&self) -> bool {
        self.usable && !self.retiring && self.is(Transport::Quic)
    }

    pub(crate) fn set_share(&mut self, share: f64, path: &PathSpec, now: Instant) {
        let rtt = self.transport.rtt().as_secs_f64();
        let limit = if self.transport.throughput().is_some() {
            None
        } else if path.shared {
            Some(CUBIC_GAIN * self.transport.cubic_window() / rtt.max(1e-4))
        } else {
            self.rate.limit()
        };
        // What a lane has taken holds up the receiver, so it goes as fast as the lane can, whatever the share is now.
        let pace = if self.usable {
            limit.unwrap_or(f64::MAX).min(path.send_rate.bytes_per_second())
        } else {
            SILENT_LANE_RATE
        };
        self.bucket.catch_up(false, self.slowdown.turn);
        self.bucket.pace_at(pace, now);
        self.share = share;

        let slack = WINDOW_SLACK + 2 * self.slowdown.turn;
        let longest_rtt = (2 * self.rate.base_rtt().unwrap_or(path.rtt) + slack).as_secs_f64();
        let bound = (2.0 * pace * (rtt.min(longest_rtt) + slack.as_secs_f64())).max(LEAST_WINDOW);
        self.window = if path.shared && self.transport.throughput().is_none() {
            bound.min(self.transport.cubic_window())
        } else {
            bound
        };
    }

    pub(crate) fn is_draining(&self, now: Instant) -> bool {
        self.pending && now >= self.drain_at && self.transport.probes_mtu_when_idle()
    }

    /// `heartbeat_interval` is the path's.
    pub(crate) fn heartbeat_interval(&self, heartbeat_interval: Duration) -> Duration {
        if self.standby { heartbeat_interval.max(Heartbeat::IDLE) } else { heartbeat_interval }
    }

    pub(crate) fn estimate(&self, now: Instant) -> LaneEstimate {
        let rate = self.share.min(self.bucket.rate());
        let backlog = self.transport.backlog() as f64;
        LaneEstimate {
            rate,
            backlog,
            rtt: self.transport.rtt(),
            loss: self.rate.loss(),
            has_room: backlog < 1.5 * batch(rate, self.slowdown) && !self.is_draining(now),
        }
    }

    /// When the lane may next send. Data waits for the path's bucket to be out of debt; acknowledgements and
    /// heartbeats may overdraw it by a batch, so that they never queue behind data.
    fn send_times(
        &self,
        path: &TokenBucket,
        allowed_debt: f64,
        heartbeat_interval: Duration,
    ) -> (Option<Instant>, Option<Instant>) {
        let small = path.ready_at(allowed_debt);
        let regular = match self.transport.backlog() {
            0 if self.connected && self.is(Transport::Quic) => small.max(path.next_acknowledgement()),
            0 => small,
            _ => path.ready_at(0.0).max(self.bucket.ready_at(0.0)),
        };
        let open = self.transport.backlog() == 0 || self.transport.is_open(self.window);
        let receipt = self.transport.ping_due();
        let ping =
            receipt.into_iter().fold(self.heartbeat.due_at(self.heartbeat_interval(heartbeat_interval)), Instant::min);
        ((self.pending && open).then_some(regular), self.connected.then(|| ping.max(small)))
    }

    pub(crate) fn next_wake(
        &mut self,
        path: &TokenBucket,
        allowed_debt: f64,
        heartbeat_interval: Duration,
    ) -> Option<Instant> {
        let (regular, ping) = self.send_times(path, allowed_debt, heartbeat_interval);
        let timeout = self.transport.timeout();
        [
            regular,
            ping,
            self.heartbeat.suspect_at(self.transport.longest_rtt(), self.heartbeat_interval(heartbeat_interval)),
            timeout,
        ]
        .into_iter()
        .flatten()
        .min()
    }

    /// `None` if it sent nothing.
    pub(crate) fn transmit(
        &mut self,
        now: Instant,
        path: &mut TokenBucket,
        allowed_debt: f64,
        heartbeat_interval: Duration,
        buffer: &mut Vec<u8>,
    ) -> Option<Sent> {
        let (regular, ping) = self.send_times(path, allowed_debt, heartbeat_interval);
        let [regular, ping] = [regular, ping].map(|time| time.is_some_and(|at| at <= now));
        if ping {
            self.transport.ping();
            self.heartbeat.sent(now);
        } else if !regular {
            return None;
        }
        let had_data = self.transport.backlog() > 0;
        let packets = if regular {
            (batch(self.bucket.rate(), self.slowdown).min(self.window - self.transport.in_flight()) as usize
                / self.transport.mtu().max(1))
            .max(1)
        } else {
            0
        };
        let sent = self.transport.transmit(now, SendBudget { packets, rate: self.bucket.rate() }, buffer);
        self.pending = sent.is_some();
        if sent.is_none() {
            self.drain_at = now + self.transport.rtt().max(Duration::from_millis(10));
        }
        let Sent { ref datagrams, on_wire } = *sent.as_ref()?;
        path.charge(on_wire, now);
        if had_data {
            self.bucket.charge(on_wire, now);
        } else if datagrams.is_some() {
            path.acknowledged(on_wire, now);
        }
        sent
    }
}
