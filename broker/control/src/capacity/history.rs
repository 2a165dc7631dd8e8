//! What transfers have shown of one figure of one endpoint, and the cautious value that follows.

use chrono::TimeDelta;
use spanlease_model::Time;

use crate::stored::stored_struct;

const KEPT: usize = 20;

pub(super) const FORGOTTEN_AFTER: TimeDelta = TimeDelta::days(30);

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct History {
    /// From transfers that it held back, oldest first.
    limits: Vec<(Time, u64)>,
    /// Until there is one of those, the most that a transfer has reached.
    reached: Option<(Time, u64)>,
}

stored_struct!(History as History { limits, reached });

impl History {
    pub(super) fn samples(&self) -> usize {
        self.limits.len()
    }

    pub(super) fn latest(&self) -> Option<(Time, u64)> {
        self.limits.last().copied().or(self.reached)
    }

    /// The tenth percentile, or the latest if that is lower.
    fn low(&self) -> Option<u64> {
        let mut values = Vec::from_iter(self.limits.iter().map(|(_, value)| *value));
        let latest = *values.last()?;
        values.sort_unstable();
        Some(values[(values.len() - 1) / 10].min(latest))
    }

    /// A few samples say little of how much it varies, and so leave a wider margin.
    pub(super) fn planned(&self) -> Option<u64> {
        let (value, percent) = match self.limits.len() {
            0 => (self.reached?.1, 80),
            1 => (self.low()?, 75),
            2..5 => (self.low()?, 85),
            _ => (self.low()?, 95),
        };
        Some((value * percent / 100).max(1))
    }

    /// Stretches that overlap or join, and end in the same minute, are one sample. Otherwise one bad minute could be all.
    fn take_joined(&mut self, (since, now): (Time, Time)) -> Option<u64> {
        let joined = self.limits.pop_if(|(at, _)| since <= *at && at.timestamp() / 60 == now.timestamp() / 60);
        joined.map(|(_, value)| value)
    }

    fn push(&mut self, value: u64, now: Time) {
        self.limits.push((now, value));
        self.limits.drain(..self.limits.len().saturating_sub(KEPT));
        self.reached = None;
    }

    pub(super) fn on_limit(&mut self, value: u64, stretch @ (_, now): (Time, Time)) {
        self.take_joined(stretch);
        self.push(value, now);
    }

    /// It could have done more, so this is news only if it is above what was thought.
    pub(super) fn on_reached(&mut self, value: u64, stretch @ (_, now): (Time, Time)) {
        match self.low() {
            Some(low) if value > low => {
                let value = value.max(self.take_joined(stretch).unwrap_or(0));
                self.push(value, now);
            }
            None if self.reached.is_none_or(|(_, before)| value > before) => self.reached = Some((now, value)),
            _ => {}
        }
    }

    pub(super) fn forget_old(&mut self, now: Time) {
        self.limits.retain(|(at, _)| now < *at + FORGOTTEN_AFTER);
        self.reached.take_if(|(at, _)| now >= *at + FORGOTTEN_AFTER);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::at;

    fn moment(second: i64) -> (Time, Time) {
        (at(second), at(second))
    }

    #[test]
    fn one_slow_spell_is_one_sample_however_many_transfers_it_has_held_back() {
        let mut history = History::default();
        (-20..0).for_each(|second| history.on_limit(1000, moment(second)));
        (1..40).for_each(|second| history.on_limit(200, (at(1), at(second))));
        assert_eq!(history.planned(), Some(190));
        history.on_reached(1000, moment(50));
        assert_eq!(history.planned(), Some(950));
    }

    #[test]
    fn a_slow_transfer_lowers_it_at_once_and_a_single_one_is_outgrown() {
        let mut history = History::default();
        (-20..0).for_each(|second| history.on_limit(1000, moment(second)));
        assert_eq!(history.planned(), Some(950));
        history.on_limit(200, moment(1));
        assert_eq!(history.planned(), Some(190));
        history.on_limit(1000, moment(2));
        assert_eq!(history.planned(), Some(950));
    }

    #[test]
    fn a_transfer_that_something_else_held_back_never_lowers_it() {
        let mut history = History::default();
        [100, 1000, 10].into_iter().for_each(|value| history.on_reached(value, moment(0)));
        assert_eq!(history.planned(), Some(800));
        history.on_limit(400, moment(1));
        history.on_reached(10, moment(2));
        assert_eq!(history.planned(), Some(300));
        history.forget_old(at(1) + FORGOTTEN_AFTER);
        assert_eq!(history.planned(), None);
    }
}
