//! Turns an encoding off while it makes a copy slower than sending the bytes as they are.
//!
//! It holds the copy's progress against what plain sending would have made: the granted rate, or less where that has been
//! seen to be out of reach. So it needs no model of the processors at either end. An encoding that falls behind is paused,
//! for longer each time, and the pause measures the plain rate.

use std::time::{Duration, Instant};

const JUDGED_EVERY: Duration = Duration::from_millis(10);
/// Packets have headers, so plain file bytes reach no more than this part of a grant.
const PAYLOAD: f64 = 0.92;
/// A difference of less than this from the measured rate is noise.
const TOLERANCE: f64 = 0.98;
/// The lead that counts, in seconds.
const LONGEST_LEAD: f64 = 1.0;
const PAUSES: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(64));
/// An encoding that has kept up for this long starts again with the shortest pause.
const FORGIVEN_AFTER: Duration = Duration::from_secs(10);

pub(crate) struct Governor {
    /// How far it may fall behind.
    allowance: Duration,
    is_paused: bool,
    /// When it was last paused or resumed.
    since: Instant,
    pause: Duration,
    /// The stretch that is yet to be judged: its start, its bytes, and the time that encoding may have cost in it.
    stretch: (Instant, u64, Duration),
    /// When that began.
    granted: f64,
    /// In bytes.
    lead: f64,
    /// The plain rate in the last pause, and the rate that was granted then.
    measured: Option<(f64, f64)>,
}

impl Governor {
    pub(crate) fn new(allowance: Duration, now: Instant) -> Self {
        let stretch = (now, 0, Duration::ZERO);
        Self {
            allowance,
            is_paused: false,
            since: now,
            pause: Duration::ZERO,
            stretch,
            granted: 0.0,
            lead: 0.0,
            measured: None,
        }
    }

    pub(crate) fn allows(&self) -> bool {
        !self.is_paused
    }

    /// So many file bytes have been sent, in any form. Only as much of a delay as `cost` is held against the encoding.
    /// `granted` is in bytes per second.
    pub(crate) fn on_sent(&mut self, bytes: u64, cost: Duration, granted: f64, now: Instant) {
        let (began, sent, spent) = self.stretch;
        let (elapsed, sent, spent) = (now.saturating_duration_since(began), sent + bytes, spent.saturating_add(cost));
        if elapsed < if self.is_paused { self.pause } else { JUDGED_EVERY } {
            self.stretch = (began, sent, spent);
            return;
        }
        self.stretch = (now, 0, Duration::ZERO);
        let granted = std::mem::replace(&mut self.granted, granted).min(granted);
        if self.is_paused {
            (self.is_paused, self.since, self.lead) = (false, now, 0.0);
            self.measured = Some((sent as f64 / elapsed.as_secs_f64(), granted));
            return;
        }
        self.measured.take_if(|(_, then)| granted > 1.25 * *then || now > self.since + PAUSES.1);
        let plain = self.measured.map_or(f64::MAX, |(rate, _)| rate * TOLERANCE).min(granted * PAYLOAD);
        let gain = (sent as f64 - plain * elapsed.as_secs_f64()).max(-plain * spent.as_secs_f64());
        self.lead = (self.lead + gain).min(plain * LONGEST_LEAD);
        if self.lead < -plain * self.allowance.as_secs_f64() {
            let pause = if now > self.since + FORGIVEN_AFTER { Duration::ZERO } else { 2 * self.pause };
            (self.is_paused, self.since, self.pause) = (true, now, pause.clamp(PAUSES.0, PAUSES.1));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PIECE: f64 = 5e5;

    /// Sends for a minute, at one rate with the encoding and another without. Returns the mean rate, and the part encoded.
    fn run(granted: f64, [encoded, plain]: [f64; 2], cost_part: f64) -> (f64, f64) {
        let start = Instant::now();
        let (mut governor, mut now, mut pieces) = (Governor::new(Duration::from_millis(20), start), start, [0.0; 2]);
        while now < start + Duration::from_secs(60) {
            let allows = governor.allows();
            let took = Duration::from_secs_f64(PIECE / if allows { encoded } else { plain });
            (now, pieces[usize::from(allows)]) = (now + took, pieces[usize::from(allows)] + 1.0);
            governor.on_sent(PIECE as u64, took.mul_f64(if allows { cost_part } else { 0.0 }), granted, now);
        }
        ((pieces[0] + pieces[1]) * PIECE / 60.0, pieces[1] / (pieces[0] + pieces[1]))
    }

    #[test]
    fn an_encoding_that_beats_the_grant_is_never_paused() {
        assert_eq!(run(25e6, [35e6, 24e6], 0.1).1, 1.0);
    }

    #[test]
    fn one_that_the_processor_holds_back_costs_under_one_percent() {
        for encoded in [1e8, 4e8, 5.5e8] {
            let (rate, _) = run(12e9, [encoded, 6e8], 1.0);
            assert!(rate > 0.99 * 6e8, "{encoded}: {rate}");
        }
    }

    #[test]
    fn one_that_beats_a_path_which_is_slower_than_its_grant_is_paused_once() {
        assert!(run(12e9, [35e6, 24e6], 0.1).1 > 0.98);
    }

    #[test]
    fn a_delay_that_it_has_not_caused_is_not_held_against_it() {
        assert_eq!(run(25e6, [1e6, 1e6], 0.0).1, 1.0);
    }
}
