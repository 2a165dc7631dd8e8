//! One BFD session in asynchronous mode (RFC 5880), without authentication or the echo function.

use std::time::{Duration, Instant};

use bytes::{Buf, BufMut};

pub(super) const PACKET_LEN: usize = 24;
const DETECT_MULTIPLIER: u8 = 3;
/// The RFC's least interval for a session that is not up.
const SLOW: Duration = Duration::from_secs(1);

const POLL: u8 = 0x20;
const FINAL: u8 = 0x10;
const AUTHENTICATED: u8 = 0x04;
const DEMAND: u8 = 0x02;
const MULTIPOINT: u8 = 0x01;

const DETECTION_EXPIRED: u8 = 1;
const NEIGHBOUR_DOWN: u8 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    AdminDown = 0,
    Down = 1,
    Init = 2,
    Up = 3,
}

/// What the session has learnt about the link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LinkStatus {
    /// Never up yet, or switched off at the router. Neither says that the link is broken (RFC 5882).
    Unknown,
    Up,
    Down,
}

/// The peer's last packet.
#[derive(Clone, Copy, Debug)]
pub(super) struct Packet {
    state: State,
    flags: u8,
    multiplier: u8,
    own_id: u32,
    your_id: u32,
    sends_every: Duration,
    accepts_every: Duration,
}

impl Packet {
    pub(super) fn parse(mut bytes: &[u8]) -> Option<Self> {
        let len = bytes.len();
        if len < PACKET_LEN || bytes.get_u8() >> 5 != 1 {
            return None;
        }
        let (flags, multiplier, stated) = (bytes.get_u8(), bytes.get_u8(), usize::from(bytes.get_u8()));
        let packet = Self {
            state: [State::AdminDown, State::Down, State::Init, State::Up][usize::from(flags >> 6)],
            flags,
            multiplier,
            own_id: bytes.get_u32(),
            your_id: bytes.get_u32(),
            sends_every: Duration::from_micros(bytes.get_u32().into()),
            accepts_every: Duration::from_micros(bytes.get_u32().into()),
        };
        let addressed = packet.your_id != 0 || matches!(packet.state, State::Down | State::AdminDown);
        ((PACKET_LEN..=len).contains(&stated)
            && multiplier != 0
            && flags & (MULTIPOINT | AUTHENTICATED) == 0
            && packet.own_id != 0
            && addressed)
            .then_some(packet)
    }
}

#[derive(Debug)]
pub(super) struct Session {
    id: u32,
    interval: Duration,
    state: State,
    diagnostic: u8,
    status: LinkStatus,
    /// With the time at which it expires.
    remote: Option<(Packet, Instant)>,
    polling: bool,
    owes_final: bool,
    /// When the last periodic packet left, and the fraction of the interval to wait. `None` sends at once.
    last_sent: Option<(Instant, f64)>,
}

impl Session {
    pub(super) fn new(id: u32, interval: Duration) -> Self {
        Self {
            id,
            interval,
            state: State::Down,
            diagnostic: 0,
            status: LinkStatus::Unknown,
            remote: None,
            polling: false,
            owes_final: false,
            last_sent: None,
        }
    }

    pub(super) fn status(&self) -> LinkStatus {
        self.status
    }

    fn enter(&mut self, state: State, diagnostic: u8) {
        match (self.state, state) {
            (_, State::Up) => self.status = LinkStatus::Up,
            (State::Up, _) => self.status = LinkStatus::Down,
            _ => {}
        }
        (self.state, self.diagnostic, self.last_sent) = (state, diagnostic, None);
        // Coming up shortens the interval, which the peer must acknowledge.
        self.polling = state == State::Up;
    }

    pub(super) fn receive(&mut self, bytes: &[u8], now: Instant) {
        let Some(packet) = Packet::parse(bytes).filter(|packet| [0, self.id].contains(&packet.your_id)) else { return };
        self.remote = Some((packet, now + packet.sends_every.max(self.interval) * packet.multiplier.into()));
        self.polling &= packet.flags & FINAL == 0;
        self.owes_final |= packet.flags & POLL != 0;
        match (self.state, packet.state) {
            (State::Init | State::Up, State::AdminDown) | (State::Up, State::Down) => {
                self.enter(State::Down, NEIGHBOUR_DOWN)
            }
            (State::Down, State::Down) => self.enter(State::Init, self.diagnostic),
            (State::Down, State::Init) | (State::Init, State::Init | State::Up) => self.enter(State::Up, 0),
            _ => {}
        }
        if packet.state == State::AdminDown {
            self.status = LinkStatus::Unknown;
        }
    }

    fn desired_interval(&self) -> Duration {
        if self.state == State::Up { self.interval } else { self.interval.max(SLOW) }
    }

    fn send_at(&self, now: Instant) -> Option<Instant> {
        let Some((sent, fraction)) = self.last_sent else { return Some(now) };
        let mut interval = self.desired_interval();
        if let Some((remote, _)) = self.remote {
            let on_demand =
                remote.flags & DEMAND != 0 && (self.state, remote.state) == (State::Up, State::Up) && !self.polling;
            if on_demand || remote.accepts_every.is_zero() {
                return None;
            }
            interval = interval.max(remote.accepts_every);
        }
        Some(sent + interval.mul_f64(fraction))
    }

    pub(super) fn next_wake(&self, now: Instant) -> Instant {
        [self.send_at(now), self.remote.map(|(_, expires)| expires)].into_iter().flatten().min().unwrap_or(now + SLOW)
    }

    /// Runs the timers. `jitter`, from 0.75 to 1, scales the wait before the next periodic packet.
    pub(super) fn poll(&mut self, now: Instant, jitter: f64) -> Option<[u8; PACKET_LEN]> {
        if self.remote.take_if(|(_, expires)| *expires <= now).is_some() && self.state != State::Down {
            self.enter(State::Down, DETECTION_EXPIRED);
        }
        let flag = if std::mem::take(&mut self.owes_final) {
            FINAL
        } else if self.send_at(now)? <= now {
            self.last_sent = Some((now, jitter));
            if self.polling { POLL } else { 0 }
        } else {
            return None;
        };
        let mut packet = [0; PACKET_LEN];
        let mut out = packet.as_mut_slice();
        out.put_slice(&[1 << 5 | self.diagnostic, (self.state as u8) << 6 | flag, DETECT_MULTIPLIER, PACKET_LEN as u8]);
        out.put_u32(self.id);
        out.put_u32(self.remote.map_or(0, |(remote, _)| remote.own_id));
        out.put_u32(self.desired_interval().as_micros() as u32);
        out.put_u32(self.interval.as_micros() as u32);
        Some(packet)
    }
}

#[cfg(test)]
#[allow(clippy::disallowed_methods)]
mod tests {
    use super::*;

    const TICK: Duration = Duration::from_millis(1);

    /// Two sessions at 10 ms, a millisecond at a time. Returns the last packet that the first one sent.
    fn run(pair: &mut [Session; 2], now: &mut Instant, ticks: u32, connected: bool) -> Option<[u8; PACKET_LEN]> {
        let mut last = None;
        for _ in 0..ticks {
            *now += TICK;
            for from in 0..2 {
                while let Some(packet) = pair[from].poll(*now, 0.9) {
                    last = if from == 0 { Some(packet) } else { last };
                    if connected {
                        pair[1 - from].receive(&packet, *now);
                    }
                }
            }
        }
        last
    }

    fn established() -> ([Session; 2], Instant, [u8; PACKET_LEN]) {
        let (mut pair, mut now) = ([1, 2].map(|id| Session::new(id, 10 * TICK)), Instant::now());
        let last = run(&mut pair, &mut now, 100, true).unwrap();
        assert_eq!(pair.each_ref().map(Session::status), [LinkStatus::Up; 2]);
        (pair, now, last)
    }

    #[test]
    fn a_cut_is_noticed_after_three_intervals_and_a_repair_within_a_second() {
        let (mut pair, mut now, _) = established();
        run(&mut pair, &mut now, 20, false);
        assert_eq!(pair[0].status(), LinkStatus::Up);
        run(&mut pair, &mut now, 11, false);
        assert_eq!(pair[0].status(), LinkStatus::Down);
        run(&mut pair, &mut now, 1000, true);
        assert_eq!(pair[0].status(), LinkStatus::Up);
    }

    #[test]
    fn a_router_that_never_answered_or_was_switched_off_does_not_condemn_the_link() {
        let (mut alone, mut now) = ([1, 2].map(|id| Session::new(id, 10 * TICK)), Instant::now());
        run(&mut alone, &mut now, 5000, false);
        assert_eq!(alone[0].status(), LinkStatus::Unknown);

        let (mut pair, now, mut packet) = established();
        packet[1] &= 0x3f;
        pair[1].receive(&packet, now);
        assert_eq!(pair[1].status(), LinkStatus::Unknown);
    }

    #[test]
    fn packets_that_the_rfc_discards_change_nothing() {
        let (mut pair, now, mut down) = established();
        down[1] = (State::Down as u8) << 6;
        for (index, value) in [
            (0, 2 << 5),
            (1, down[1] | MULTIPOINT),
            (1, down[1] | AUTHENTICATED),
            (2, 0),
            (3, 23),
            (3, 25),
            (7, 0),
            (11, 9),
        ] {
            let mut bad = down;
            bad[index] = value;
            pair[1].receive(&bad, now);
            assert_eq!(pair[1].status(), LinkStatus::Up, "byte {index}");
        }
        pair[1].receive(&down, now);
        assert_eq!(pair[1].status(), LinkStatus::Down);
    }
}
