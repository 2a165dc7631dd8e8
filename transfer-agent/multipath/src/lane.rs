//! A lane's pacing, rate control and heartbeats, around its transport.

use std::time::{Duration, Instant};

use quinn_proto::Transmit;

use crate::{
    congestion::{rate_control::RateControl, token_bucket::Bucket},
    lane_transport::Link,
    liveness::Heartbeat,
    path_spec::PathSpec,
    scheduler::Offer,
    streams::send_buffer::LaneId,
};

/// The most that one system call sends.
const LARGEST_BATCH: f64 = 65_000.0;
/// The pace of a lane that is not answering, in bytes per second.
const TRICKLE: f64 = 32_000.0;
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
    pub(crate) link: Link,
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
    bucket: Bucket,
    /// The most data in flight. Unless the link is shared, this is only a safety bound.
    window: f64,
}

/// About a millisecond of `rate`, in bytes.
pub(crate) fn batch(rate: f64) -> f64 {
    (rate * 0.001).clamp(3000.0, LARGEST_BATCH)
}

impl Lane {
    pub(crate) fn new(id: LaneId, socket: SocketId, link: Link, dialled: bool, now: Instant) -> Self {
        Self {
            id,
            socket,
            link,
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
            drain_at: now,
            bucket: Bucket::pacer(TRICKLE, now),
        }
    }

    pub(crate) fn is_silent(&self) -> bool {
        self.heartbeat.silent_since().is_some()
    }

    /// Whether it can take a frame that is meant for its own path alone.
    pub(crate) fn is_control(&self) -> bool {
        self.usable && !self.retiring && !self.link.is_rdma()
    }

    pub(crate) fn set_share(&mut self, share: f64, path: &PathSpec, now: Instant) {
        let rtt = self.link.rtt().as_secs_f64();
        let limit =
            if path.shared { Some(CUBIC_GAIN * self.link.cubic_window() / rtt.max(1e-4)) } else { self.rate.limit() };
        // What a lane has taken holds up the receiver, so it goes as fast as the lane can, whatever the share is now.
        let pace = if self.usable { limit.unwrap_or(f64::MAX).min(path.send_rate.bytes_per_second()) } else { TRICKLE };
        self.bucket.pace_at(pace, now);
        self.share = share;

        let longest_rtt = (2 * self.rate.base_rtt().unwrap_or(path.rtt) + WINDOW_SLACK).as_secs_f64();
        let bound = (2.0 * pace * (rtt.min(longest_rtt) + WINDOW_SLACK.as_secs_f64())).max(LEAST_WINDOW);
        self.window = if path.shared { bound.min(self.link.cubic_window()) } else { bound };
    }

    pub(crate) fn is_draining(&self, now: Instant) -> bool {
        self.pending && now >= self.drain_at && !self.link.is_rdma()
    }

    /// `beat` is the path's.
    pub(crate) fn beat(&self, beat: Duration) -> Duration {
        if self.standby { beat.max(Heartbeat::IDLE) } else { beat }
    }

    pub(crate) fn offer(&self, now: Instant) -> Offer {
        let rate = self.share.min(self.bucket.rate());
        let backlog = self.link.backlog() as f64;
        Offer {
            rate,
            backlog,
            rtt: self.link.rtt(),
            loss: self.rate.loss(),
            has_room: backlog < 1.5 * batch(rate) && !self.is_draining(now),
        }
    }

    /// When the lane may next send. Data waits for the path's bucket to be out of debt; acknowledgements and
    /// heartbeats may overdraw it by a batch, so that they never queue behind data.
    fn turns(&self, path: &Bucket, overdraft: f64, beat: Duration) -> (Option<Instant>, Option<Instant>) {
        let small = path.ready_at(overdraft);
        let regular = match self.link.backlog() {
            0 if self.connected && !self.link.is_rdma() => small.max(path.next_acknowledgement()),
            0 => small,
            _ => path.ready_at(0.0).max(self.bucket.ready_at(0.0)),
        };
        let open = self.link.backlog() == 0 || self.link.in_flight() < self.window;
        let receipt = self.link.rdma().and_then(|rdma| rdma.receipt_due());
        let ping = receipt.into_iter().fold(self.heartbeat.due_at(self.beat(beat)), Instant::min);
        ((self.pending && open).then_some(regular), self.connected.then(|| ping.max(small)))
    }

    pub(crate) fn next_wake(&mut self, path: &Bucket, overdraft: f64, beat: Duration) -> Option<Instant> {
        let (regular, ping) = self.turns(path, overdraft, beat);
        let timeout = self.link.quic().and_then(|quic| quic.timeout());
        [regular, ping, self.heartbeat.suspect_at(self.link.longest_rtt(), self.beat(beat)), timeout]
            .into_iter()
            .flatten()
            .min()
    }

    /// `None` if it sent nothing. A device sends its own packets, so only QUIC gives datagrams.
    pub(crate) fn transmit(
        &mut self,
        now: Instant,
        path: &mut Bucket,
        overdraft: f64,
        beat: Duration,
        buffer: &mut Vec<u8>,
    ) -> Option<Option<Transmit>> {
        let (regular, ping) = self.turns(path, overdraft, beat);
        let [regular, ping] = [regular, ping].map(|turn| turn.is_some_and(|at| at <= now));
        if ping {
            self.link.ping();
            self.heartbeat.sent(now);
        } else if !regular {
            return None;
        }
        let had_data = self.link.backlog() > 0;
        let packets = if regular {
            (batch(self.bucket.rate()).min(self.window - self.link.in_flight()) as usize / self.link.mtu()).max(1)
        } else {
            1
        };
        let sent = match &mut self.link {
            Link::Quic(quic) => quic.transmit(now, packets, buffer).map(|(transmit, size)| (Some(transmit), size)),
            Link::Rdma(rdma) => rdma.transmit(now, self.bucket.rate()).map(|size| (None, size)),
        };
        self.pending = sent.is_some();
        if sent.is_none() {
            self.drain_at = now + self.link.rtt().max(Duration::from_millis(10));
        }
        let (transmit, on_wire) = sent?;
        path.charge(on_wire, now);
        if had_data {
            self.bucket.charge(on_wire, now);
        } else if transmit.is_some() {
            path.acknowledged(on_wire, now);
        }
        Some(transmit)
    }
}
