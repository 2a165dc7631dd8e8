//! Whether a path does better on RDMA or on QUIC, by trying both.
//!
//! What Go-back-N costs depends on the device, the delay and the pattern of loss, so no threshold would be right
//! everywhere. QUIC is tried only while RDMA has loss and leaves part of the grant unused.

use std::time::{Duration, Instant};

use spanlease_model::Rate;

/// RDMA that reaches this part of the grant is left alone.
const ENOUGH_OF_GRANT: f64 = 0.8;
/// Fewer losses than this in one measurement are not the cause of anything.
const LEAST_LOSSES: u64 = 4;
/// QUIC takes over for this many times the rate.
const CLEARLY_BETTER: f64 = 1.15;
/// A result stands this long, and twice as long each time that it is repeated.
const RESULT_LASTS: Duration = Duration::from_secs(30);
const MOST_DOUBLINGS: u32 = 4;

/// A path at one moment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PathSample {
    pub(crate) at: Instant,
    /// Bytes acknowledged so far, on all lanes.
    pub(crate) delivered: f64,
    /// Packets sent and lost so far over RDMA.
    pub(crate) packets: (u64, u64),
    /// Bytes per second.
    pub(crate) allowed_rate: f64,
    pub(crate) rtt: Duration,
}

#[derive(Debug, Default)]
enum State {
    #[default]
    Rdma,
    /// QUIC has its turn, against RDMA's rate and loss.
    Trial {
        rate: f64,
        loss: f64,
    },
    Quic(String),
}

#[derive(Debug, Default)]
pub(crate) struct TransportSelector {
    state: State,
    /// The start of the measurement under way.
    first: Option<PathSample>,
    /// Nothing is measured before then.
    settled_at: Option<Instant>,
    /// Whether QUIC won the last trial, and how many before it ended the same way.
    results: (bool, u32),
}

impl TransportSelector {
    /// Why the path keeps off RDMA, if it does.
    pub(crate) fn fallback_reason(&self) -> Option<&str> {
        match &self.state {
            State::Rdma => None,
            State::Trial { .. } => Some("RDMA is slow under loss, so QUIC is being tried"),
            State::Quic(reason) => Some(reason),
        }
    }

    /// Nothing can be learnt now, for lack of data to send or of an RDMA lane.
    pub(crate) fn interrupt(&mut self) {
        self.first = None;
        if matches!(self.state, State::Trial { .. }) {
            self.state = State::Rdma;
        }
    }

    pub(crate) fn observe(&mut self, now: PathSample) {
        if self.settled_at.is_some_and(|at| now.at < at) {
            return;
        }
        let span = (20 * now.rtt).max(Duration::from_secs(1));
        if matches!(self.state, State::Quic(_)) {
            return self.enter(State::Rdma, now.at + span / 2);
        }
        let first = *self.first.get_or_insert(now);
        if (now.allowed_rate - first.allowed_rate).abs() > first.allowed_rate / 10.0 {
            return self.interrupt();
        }
        if now.at < first.at + span {
            return;
        }
        self.first = None;
        let reached = (now.delivered - first.delivered) / (now.at - first.at).as_secs_f64();
        let (sent, lost) =
            (now.packets.0.saturating_sub(first.packets.0), now.packets.1.saturating_sub(first.packets.1));
        if let State::Trial { rate, loss } = self.state {
            let won = reached > rate * CLEARLY_BETTER;
            let repeats = if self.results.0 == won { self.results.1 } else { 0 };
            self.results = (won, (repeats + 1).min(MOST_DOUBLINGS));
            let [rdma, quic] = [rate, reached].map(|rate| Rate((rate * 8e-3) as u64 * 1000));
            let reason = format!("under about {:.1}% loss RDMA reached {rdma}, and QUIC {quic}", loss * 100.0);
            self.enter(if won { State::Quic(reason) } else { State::Rdma }, now.at + RESULT_LASTS * (1 << repeats));
        } else if reached < ENOUGH_OF_GRANT * now.allowed_rate && lost >= LEAST_LOSSES {
            self.enter(State::Trial { rate: reached, loss: lost as f64 / sent.max(lost) as f64 }, now.at + span / 2);
        }
    }

    fn enter(&mut self, state: State, settled_at: Instant) {
        (self.state, self.first, self.settled_at) = (state, None, Some(settled_at));
    }
}

#[cfg(test)]
#[allow(clippy::disallowed_methods)]
mod tests {
    use super::*;

    /// Runs a path of 100 Mbit/s for five minutes, and gives the part of the time on QUIC and the last objection.
    fn run(rdma: f64, losses_per_tick: u64, quic: f64) -> (f64, Option<String>) {
        let (rtt, tick) = (Duration::from_millis(10), Duration::from_millis(100));
        let mut now = PathSample { at: Instant::now(), delivered: 0.0, packets: (0, 0), allowed_rate: 12.5e6, rtt };
        let (mut selector, mut on_quic) = (TransportSelector::default(), 0.0);
        for _ in 0..3000 {
            selector.observe(now);
            now.at += tick;
            if selector.fallback_reason().is_some() {
                (now.delivered, on_quic) = (now.delivered + quic * 12.5e3, on_quic + 1.0);
            } else {
                now.delivered += rdma * 12.5e3;
                now.packets = (now.packets.0 + 100, now.packets.1 + losses_per_tick);
            }
        }
        (on_quic / 3000.0, selector.fallback_reason().map(Into::into))
    }

    #[test]
    fn rdma_is_left_alone_without_loss_or_near_the_grant() {
        assert_eq!([run(30.0, 0, 95.0), run(90.0, 1, 99.0)], [(0.0, None), (0.0, None)]);
    }

    #[test]
    fn the_better_transport_gets_nearly_all_the_time_and_the_other_is_tried_again() {
        let (on_quic, reason) = run(40.0, 1, 95.0);
        assert!((0.95..0.99).contains(&on_quic), "{on_quic}");
        assert_eq!(reason.unwrap(), "under about 1.0% loss RDMA reached 40 Mbit/s, and QUIC 95 Mbit/s");
        let (on_quic, _) = run(40.0, 1, 42.0);
        assert!((0.01..0.05).contains(&on_quic), "{on_quic}");
    }
}
