//! Whether a path works, by its lanes' heartbeats and by what routers say.

use std::time::{Duration, Instant};

use spanlease_model::{
    Name, Rate,
    notification::LinkEvent,
    path_health::{PathHealth, PathState, Transport},
    rates::STANDBY_RATE,
};
use spanlease_protocol::message::PathReport;

use super::{ENOUGH_OF_GRANT, Outage, Path, RETURN_SHARE};
use crate::{liveness::Heartbeat, path_spec::NOTICE_LIFETIME};

/// How long a new path may take to connect before it counts as down.
const CONNECT_WITHIN: Duration = Duration::from_secs(2);
/// How long every lane must be silent before the path counts as down. Its flowlets move long before that.
const DOWN_AFTER: Duration = Duration::from_millis(50);

impl Path {
    pub(crate) fn is_alive(&self) -> bool {
        self.lanes.iter().any(|lane| lane.usable && (lane.is(Transport::Rdma) || !self.needs_rdma()))
    }

    /// Not to be used while another path will do.
    pub(crate) fn is_suppressed(&self, now: Instant) -> bool {
        !self.declared_down.is_empty() || self.damper.holds(now)
    }

    /// Rates in `event` are this path's own part.
    pub(crate) fn notified(&mut self, link: &Name, event: LinkEvent, now: Instant) {
        match event {
            LinkEvent::Down | LinkEvent::Up => {
                let was_down = self.declared_down.extract_if(.., |(name, _)| name == link).count() > 0;
                if event == LinkEvent::Down {
                    self.declared_down.push((link.clone(), now + NOTICE_LIFETIME));
                } else {
                    self.declared_capacity.retain(|(name, ..)| name != link);
                    self.last_dial = None;
                    if was_down && self.outage.is_none() {
                        self.return_gradually(now);
                    }
                }
            }
            LinkEvent::Capacity(rate) => {
                self.declared_capacity.retain(|(name, ..)| name != link);
                self.declared_capacity.push((link.clone(), rate.bytes_per_second(), now + NOTICE_LIFETIME));
            }
            LinkEvent::Congested(rate) => {
                let total = self.total_share().max(1.0);
                // Without a rate each notice is a blind cut, so the last one gets a round trip to take effect.
                let blind = self
                    .last_congestion_notice
                    .is_none_or(|at| now > at + self.spec.rtt + self.heartbeat_interval)
                    .then_some(0.8);
                let Some(factor) = rate.map(|rate| (rate.bytes_per_second() / total).min(1.1)).or(blind) else {
                    return;
                };
                self.last_congestion_notice = Some(now);
                for lane in self.lanes.iter_mut().filter(|lane| lane.share > 0.0) {
                    lane.rate.on_congestion_notice((lane.share * factor).max(STANDBY_RATE.bytes_per_second()), now);
                }
            }
        }
    }

    fn return_gradually(&mut self, now: Instant) {
        self.damper.returned(now);
        self.restart_rates(Some(self.allowed_rate() * RETURN_SHARE), now);
    }

    /// Updates which lanes are usable. True if one has just fallen silent.
    pub(crate) fn check_lanes(&mut self, now: Instant, busy: bool, others_are_alive: bool) -> bool {
        self.declared_down.retain(|(_, until)| now < *until);
        self.declared_capacity.retain(|(.., until)| now < *until);
        let slower = self.spec.send_rate.min(self.spec.receive_rate).bytes_per_second();
        // Where UDP is dropped, QUIC's handshakes go on for ever, and never come to any heartbeats.
        let on_tcp = self.carrier() == Transport::Tcp;
        let lanes = self.lanes.iter().filter(|lane| lane.connected || !on_tcp).count();
        self.heartbeat_interval = Heartbeat::interval(self.base_rtt(), lanes, slower, busy, self.slowdown);

        let mut alarm = false;
        for lane in self.lanes.iter_mut().filter(|lane| lane.connected) {
            alarm |= lane.heartbeat.check(
                now,
                lane.transport.longest_rtt(),
                lane.heartbeat_interval(self.heartbeat_interval),
            );
        }
        if alarm {
            self.last_alarm = Some(now);
        }
        for lane in &mut self.lanes {
            // Lanes of one path mostly fail together, so after an alarm each must be heard from again.
            lane.usable = lane.connected
                && !lane.closed
                && !lane.is_silent()
                && Some(lane.heartbeat.last_answer()) > self.last_alarm;
        }

        if self.is_alive() {
            if self.outage.take().is_some_and(|outage| outage.isolated) {
                self.return_gradually(now);
            }
            self.ever_up = true;
        } else if self.ever_up {
            let outage = self.outage.get_or_insert(Outage { since: now, isolated: false });
            // Only sampled once: after a pause of the peer, another path may well be the first to answer.
            let window = DOWN_AFTER + self.heartbeat_interval..DOWN_AFTER + 3 * self.heartbeat_interval;
            outage.isolated |= others_are_alive && window.contains(&(now - outage.since));
        }
        alarm
    }

    pub(super) fn is_degraded(&self, now: Instant) -> bool {
        self.poor_since.is_some_and(|since| now > since + Duration::from_secs(1) + 20 * self.spec.rtt)
    }

    fn state(&self, now: Instant) -> PathState {
        match self.outage {
            _ if !self.declared_down.is_empty() => PathState::Down,
            _ if !self.ever_up && now < self.created + self.slowdown.of(CONNECT_WITHIN, 5 * CONNECT_WITHIN) => {
                PathState::Connecting
            }
            _ if !self.ever_up => PathState::Down,
            Some(outage) if outage.isolated || now > outage.since + 10 * DOWN_AFTER + 3 * self.heartbeat_interval => {
                PathState::Down
            }
            _ if self.damper.holds(now) => PathState::Recovering,
            _ if self.is_degraded(now) => PathState::Degraded,
            _ => PathState::Up,
        }
    }

    /// `elapsed` is the time since the last report.
    pub(crate) fn report(&mut self, now: Instant, elapsed: Duration, only_tcp: bool) -> PathReport {
        let (transport, transport_note, rdma) = self.transport_status(now);
        let on_tcp = self.tcp_status(only_tcp, now).filter(|_| transport != Transport::Rdma);
        let transport = if on_tcp.is_some() || only_tcp { Transport::Tcp } else { transport };
        let best = self.lanes.first().filter(|lane| lane.usable);
        let (sent_packets, lost_packets) = self
            .lanes
            .iter()
            .map(|lane| lane.transport.packets())
            .fold(self.past_packets, |sum, lane| (sum.0 + lane.0, sum.1 + lane.1));
        let share = self.total_share();
        let health = PathHealth {
            state: self.state(now),
            rate_bps: self.meter.take_rate(elapsed),
            usable_bps: (self.is_alive() && share < ENOUGH_OF_GRANT * self.spec.send_rate.bytes_per_second())
                .then_some(Rate(share as u64 * 8)),
            rtt_us: best.map(|lane| lane.transport.rtt().as_micros() as u64),
            loss: (self.meter.loss() * 1e4).round() / 1e4,
            mtu_bytes: best.map(|lane| lane.transport.mtu().try_into().unwrap_or(u16::MAX)),
            lanes: self.lanes.iter().filter(|lane| lane.usable).count() as u32,
            dialled: self.dialled,
            sent_packets,
            lost_packets,
            transport,
            transport_note,
            tcp_note: on_tcp.flatten().map(String::from),
            rdma,
        };
        PathReport { allocation: self.spec.id, health, delivered_bytes: self.delivered }
    }
}
