//! Whether a lane still answers, and when a path that failed may be trusted again.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use crate::crowd::Slowdown;

/// One lane's heartbeats. Any acknowledgement of a packet sent since a heartbeat answers it.
#[derive(Debug)]
pub(crate) struct Heartbeat {
    unanswered: VecDeque<Instant>,
    last_sent: Option<Instant>,
    last_answer: Instant,
    silent_since: Option<Instant>,
}

impl Heartbeat {
    /// The most heartbeats remembered. Only the oldest matter.
    const REMEMBERED: usize = 1024;
    pub(crate) const IDLE: Duration = Duration::from_millis(100);
    const IN_A_CROWD: Duration = Duration::from_secs(2);

    pub(crate) fn new(now: Instant) -> Self {
        Self { unanswered: VecDeque::new(), last_sent: None, last_answer: now, silent_since: None }
    }

    /// Half the round trip, within 4 to 25 ms, and never more than a quarter of the slower direction's rate. A crowd slows
    /// those of idle and narrow paths.
    pub(crate) fn interval(rtt: Duration, lanes: usize, slower_rate: f64, busy: bool, slowdown: Slowdown) -> Duration {
        const HEARTBEAT_AND_ACK_BYTES: f64 = 160.0;
        let least = Duration::from_secs_f64(lanes as f64 * HEARTBEAT_AND_ACK_BYTES * 4.0 / slower_rate);
        let least = slowdown.of(if busy { least } else { least.max(Self::IDLE) }, Self::IN_A_CROWD);
        (rtt / 2).clamp(Duration::from_millis(4), Duration::from_millis(25)).max(least).max(3 * slowdown.turn)
    }

    pub(crate) fn due_at(&self, interval: Duration) -> Instant {
        self.last_sent.map_or(self.last_answer, |sent| sent + interval)
    }

    pub(crate) fn sent(&mut self, now: Instant) {
        self.last_sent = Some(now);
        if self.unanswered.len() < Self::REMEMBERED {
            self.unanswered.push_back(now);
        }
    }

    pub(crate) fn answered(&mut self, now: Instant, packet_sent: Instant) {
        while self.unanswered.pop_front_if(|heartbeat_interval| *heartbeat_interval <= packet_sent).is_some() {}
        self.last_answer = now;
        self.silent_since = None;
    }

    /// When the lane becomes suspect if nothing answers. Going by heartbeats really sent keeps this process's own
    /// pauses from raising an alarm, and two must be overdue, since one may simply have been lost.
    pub(crate) fn suspect_at(&self, rtt: Duration, interval: Duration) -> Option<Instant> {
        let second = *self.unanswered.get(1).filter(|_| self.silent_since.is_none())?;
        Some((second + rtt + interval).max(self.last_answer + 3 * interval))
    }

    /// True at the moment the lane becomes suspect.
    pub(crate) fn check(&mut self, now: Instant, rtt: Duration, interval: Duration) -> bool {
        let alarm = self.suspect_at(rtt, interval).is_some_and(|at| at <= now);
        if alarm {
            self.silent_since = Some(now);
        }
        alarm
    }

    pub(crate) fn silent_since(&self) -> Option<Instant> {
        self.silent_since
    }

    pub(crate) fn last_answer(&self) -> Instant {
        self.last_answer
    }
}

/// Keeps a path out of use after it fails, twice as long for each recent failure.
#[derive(Debug, Default)]
pub(crate) struct FlapDamper {
    failures: u32,
    last_failure: Option<Instant>,
    held_until: Option<Instant>,
}

impl FlapDamper {
    const FIRST_HOLD: Duration = Duration::from_millis(250);
    const LONGEST_HOLD: Duration = Duration::from_secs(30);
    /// One failure is forgotten for each such time without another.
    const DECAY_EVERY: Duration = Duration::from_secs(60);

    pub(crate) fn returned(&mut self, now: Instant) {
        let decayed = self.last_failure.map_or(0, |last| (now - last).as_secs() / Self::DECAY_EVERY.as_secs());
        self.failures = (u64::from(self.failures).saturating_sub(decayed) as u32 + 1).min(8);
        self.last_failure = Some(now);
        self.held_until = Some(now + (Self::FIRST_HOLD * (1 << (self.failures - 1))).min(Self::LONGEST_HOLD));
    }

    pub(crate) fn holds(&self, now: Instant) -> bool {
        self.held_until.is_some_and(|until| now < until)
    }
}
