//! A transfer's measured rate, and what limits it.

use chrono::TimeDelta;
use spanlease_model::{Rate, Time, progress::Limit, refusal::Constraint};

use super::stopwatch::Stopwatch;
use crate::stored::stored_in_status;

/// A gateway that holds a transfer back for this long is planned for.
pub(super) const SLOW_AFTER: TimeDelta = TimeDelta::seconds(3);
/// What a transfer keeps however slow its disk is, so that it shows when the disk has recovered.
const SLOWEST: Rate = Rate::mbit(10);

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Throughput {
    rate: Rate,
    /// When the rate was last measured, and the bytes received by then.
    rate_sample: Option<(Time, u64)>,
    /// The part of the rate that has not had to cross the WAN, and the bytes saved by that time.
    saving: (Rate, u64),
    limited_by: Option<Limit>,
    longest_stall_us: u64,
    /// Since when a gateway has been what holds the transfer back.
    slow_since: Option<Time>,
    /// The IP-level rate that such a gateway has been seen to manage, and which part of it is the cause.
    ceiling: Option<(Rate, Limit)>,
    /// While it has bandwidth and nothing holds it up.
    pub(super) stopwatch: Option<Stopwatch>,
    /// Why it is granted no more.
    grant_limit: Option<Constraint>,
}

stored_in_status!(Throughput {
    rate,
    rate_sample,
    saving,
    limited_by,
    longest_stall_us,
    slow_since,
    ceiling,
    stopwatch,
    grant_limit
});

impl Throughput {
    pub(super) fn rate(&self) -> Rate {
        self.rate
    }

    pub(super) fn measured_at(&self) -> Option<Time> {
        self.rate_sample.map(|(at, _)| at)
    }

    pub(super) fn limited_by(&self) -> Option<Limit> {
        self.limited_by
    }

    pub(super) fn longest_stall_us(&self) -> u64 {
        self.longest_stall_us
    }

    pub(super) fn ceiling(&self) -> Option<(Rate, Limit)> {
        self.ceiling
    }

    /// The most that is worth granting. What a slow disk cannot take goes to others.
    pub(super) fn usable_rate(&self) -> Rate {
        self.ceiling.filter(|(_, cause)| *cause != Limit::Cpu).map_or(Rate::MAX, |(rate, _)| (rate + rate).max(SLOWEST))
    }

    /// The most spare capacity that it has a use for, while it saves so much that a gateway sets its pace.
    pub(super) fn usable_spare(&self) -> Rate {
        let is_settled = self.slow_since.zip(self.measured_at()).is_some_and(|(since, at)| at >= since + SLOW_AFTER);
        let on_wan = self.rate.saturating_sub(self.saving.0);
        // Rounded, so that the grant seldom changes.
        let usable = Rate((on_wan.0.min(Rate::MAX.0) * 2).next_power_of_two()).clamp(SLOWEST, Rate::MAX);
        if is_settled && self.saving.0.0 > self.rate.0 / 4 { usable } else { Rate::MAX }
    }

    pub(super) fn grant_limit(&self) -> Option<&Constraint> {
        self.grant_limit.as_ref()
    }

    pub(super) fn set_grant_limit(&mut self, limit: Option<Constraint>) {
        self.grant_limit = limit;
    }

    pub(super) fn on_stall(&mut self, micros: u64) {
        self.longest_stall_us = self.longest_stall_us.max(micros);
    }

    pub(super) fn on_received(&mut self, bytes: u64, saved: u64, at: Time) {
        if self.rate_sample.is_none() {
            self.saving.1 = saved;
        }
        let (since, before) = *self.rate_sample.get_or_insert((at, bytes));
        let span = (at - since).to_std().unwrap_or_default();
        if span.as_millis() >= if self.rate.is_zero() { 150 } else { 900 } {
            (self.rate, self.rate_sample) = (Rate::of(bytes.saturating_sub(before), span), Some((at, bytes)));
            self.saving = (Rate::of(saved.saturating_sub(self.saving.1), span), saved);
        }
    }

    pub(super) fn on_branches(&mut self, rate: Rate, limited_by: Option<Limit>, now: Time) {
        self.limited_by = limited_by;
        if std::mem::replace(&mut self.rate, rate) != rate {
            self.rate_sample = Some((now, 0));
        }
    }

    /// Takes in what each side is limited by, and measures a gateway that is slower than what it is `granted`.
    pub(super) fn on_limits(
        &mut self,
        [source, destination]: [Option<Limit>; 2],
        granted: Rate,
        running: bool,
        now: Time,
    ) {
        self.limited_by = destination.filter(|limit| *limit == Limit::Cpu && source != Some(Limit::Grant)).or(source);
        let Some(cause) = self.limited_by.filter(|limit| running && !matches!(limit, Limit::Grant | Limit::Path))
        else {
            self.slow_since = None;
            self.ceiling.take_if(|(rate, _)| self.limited_by == Some(Limit::Grant) && granted.0 / 3 * 2 >= rate.0);
            return;
        };
        let seen = Rate(self.rate.0.saturating_add(self.rate.0 / 20)).clamp(Rate::MIN, Rate::MAX);
        let differs = self.ceiling.is_none_or(|(rate, _)| rate.0.abs_diff(seen.0) > rate.0 / 5);
        if now >= *self.slow_since.get_or_insert(now) + SLOW_AFTER && differs {
            self.ceiling = Some((seen, cause));
        }
    }

    pub(super) fn on_new_attempt(&mut self) {
        *self = Self { limited_by: self.limited_by, longest_stall_us: self.longest_stall_us, ..Self::default() };
    }

    pub(super) fn on_ended(&mut self) {
        (self.rate, self.limited_by, self.grant_limit) = (Rate::ZERO, None, None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spare_capacity_is_given_back_only_while_savings_let_a_gateway_set_the_pace() {
        let usable = |saved_percent: u64, limit, seconds| {
            let mut throughput = Throughput::default();
            for second in 0..=seconds {
                let (now, bytes) = (Time::default() + TimeDelta::seconds(second), second as u64 * 100_000_000);
                throughput.on_received(bytes, bytes / 100 * saved_percent, now);
                throughput.on_limits([Some(limit), None], Rate::mbit(10_000), true, now);
            }
            throughput.usable_spare()
        };
        // 80 Mbit/s of the 800 cross the WAN.
        assert!((160..=320).contains(&(usable(90, Limit::Cpu, 5).0 / 1_000_000)));
        assert_eq!([usable(90, Limit::Cpu, 2), usable(10, Limit::Cpu, 5), usable(90, Limit::Grant, 5)], [Rate::MAX; 3]);
    }
}
