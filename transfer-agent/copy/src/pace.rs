//! Keeps a copy that saves bytes from taking its gateway's storage and processors away from one that has a promise.
//!
//! The planner shares a gateway out by granted rates, and savings let a copy read and write far faster than its own. So
//! while any copy of this agent is behind its guarantee, the others move file bytes no faster than they were granted.

use std::{
    io,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use spanlease_model::Rate;

use crate::attempt::Attempt;

const JUDGED_EVERY: Duration = Duration::from_millis(500);
/// A copy that makes less than this part of its guarantee is behind.
const KEEPING_UP: f64 = 0.8;
/// What each piece is taken to cost beyond its bytes, so that a copy of tiny files does not seem to be behind.
const OVERHEAD: u64 = 256;

const LONGEST_SLEEP: Duration = Duration::from_millis(100);

/// One end of one copy.
pub(crate) struct Pace<'a> {
    attempt: &'a Attempt,
    state: Mutex<State>,
}

struct State {
    /// Its start, the guarantee at that time, and the bytes since.
    stretch: (Instant, Rate, u64),
    /// The broker takes back what savings leave unused, and that must not slow the copy further.
    most_granted: Rate,
    /// When the bytes so far would have been sent at that rate.
    due: Instant,
}

impl State {
    /// Returns whether a stretch has ended behind the guarantee.
    fn count(&mut self, bytes: u64, guaranteed: Rate, now: Instant) -> bool {
        self.stretch.2 += bytes + OVERHEAD;
        if now < self.stretch.0 + JUDGED_EVERY {
            return false;
        }
        let (began, before, moved) = std::mem::replace(&mut self.stretch, (now, guaranteed, 0));
        (moved as f64) < KEEPING_UP * guaranteed.min(before).bytes_per_second() * (now - began).as_secs_f64()
    }

    fn next_due(&mut self, bytes: u64, now: Instant) -> Instant {
        let takes = Duration::from_secs_f64(bytes as f64 / self.most_granted.bytes_per_second());
        self.due = self.due.max(now.checked_sub(JUDGED_EVERY).unwrap_or(now)) + takes;
        self.due
    }
}

impl<'a> Pace<'a> {
    pub(crate) fn new(attempt: &'a Attempt) -> Self {
        let now = Instant::now();
        Self { attempt, state: State { stretch: (now, Rate::ZERO, 0), most_granted: Rate::MIN, due: now }.into() }
    }

    /// So many file bytes have been moved. If they have `saved` some, this may wait.
    pub(crate) fn on_moved(&self, bytes: u64, saved: bool) -> io::Result<()> {
        let (permit, contention, now) =
            (*self.attempt.permit.borrow(), &self.attempt.context.contention, Instant::now());
        let Some(granted) = permit.granted else { return Ok(()) };
        let mut state = self.state.lock();
        state.most_granted = state.most_granted.max(granted);
        if state.count(bytes, permit.guaranteed, now) {
            contention.on_behind(now);
        }
        if !saved || !contention.is_on(now) {
            state.due = now;
            return Ok(());
        }
        let due = state.next_due(bytes, now);
        drop(state);
        while let Some(wait) = due.checked_duration_since(Instant::now()).filter(|_| contention.is_on(Instant::now())) {
            self.attempt.sleep(wait.min(LONGEST_SLEEP))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_is_behind_only_for_a_guarantee_that_it_has_had_throughout() {
        let (start, guaranteed) = (Instant::now(), Rate::mbit(80));
        let mut state = State { stretch: (start, Rate::ZERO, 0), most_granted: guaranteed, due: start };
        let behind = [(1, 0), (2, 9_000_000), (3, 7_000_000)]
            .map(|(second, bytes)| state.count(bytes, guaranteed, start + Duration::from_secs(second)));
        assert_eq!(behind, [false, false, true]);
    }

    #[test]
    fn one_that_yields_moves_its_bytes_at_its_granted_rate() {
        let start = Instant::now();
        let mut state = State { stretch: (start, Rate::ZERO, 0), most_granted: Rate::mbit(80), due: start };
        let due = (0..10).fold(start, |now, _| state.next_due(2_500_000, now));
        assert_eq!(due - start, Duration::from_millis(2500));
    }
}
