//! A rate over time, which is zero wherever it has no step.

use std::ops::Deref;

use spanlease_model::{Rate, Time, rates::RateStep};

/// Its steps are in order. None is empty or zero, and two that touch have different rates.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Profile(Vec<RateStep>);

impl Deref for Profile {
    type Target = [RateStep];

    fn deref(&self) -> &[RateStep] {
        &self.0
    }
}

/// Where steps overlap, the highest holds.
impl FromIterator<RateStep> for Profile {
    fn from_iter<I: IntoIterator<Item = RateStep>>(steps: I) -> Self {
        let mut parts = Vec::from_iter(steps.into_iter().map(|it| Self::flat(it.start, it.end, it.rate_bps)));
        while parts.len() > 1 {
            let merge = |pair: &[Self]| pair[0].max(&pair[pair.len() - 1]);
            parts = parts.chunks(2).map(merge).collect();
        }
        parts.pop().unwrap_or_default()
    }
}

impl Profile {
    pub fn flat(start: Time, end: Time, rate: Rate) -> Self {
        let mut profile = Self::default();
        profile.push(start, end, rate);
        profile
    }

    /// The step must not begin before the last one ends.
    pub(crate) fn push(&mut self, start: Time, end: Time, rate_bps: Rate) {
        match self.0.last_mut() {
            _ if start >= end || rate_bps.is_zero() => {}
            Some(last) if (last.end, last.rate_bps) == (start, rate_bps) => last.end = end,
            _ => self.0.push(RateStep { start, end, rate_bps }),
        }
    }

    fn after(&self, time: Time) -> &[RateStep] {
        &self.0[self.0.partition_point(|step| step.end <= time)..]
    }

    pub fn at(&self, time: Time) -> Rate {
        self.after(time).first().filter(|step| step.start <= time).map_or(Rate::ZERO, |step| step.rate_bps)
    }

    /// The lowest rate from `from` to `to`, both included.
    pub fn least(&self, from: Time, to: Time) -> Rate {
        let ends = self.after(from).iter().map(|step| step.end).take_while(|end| *end <= to);
        ends.map(|end| self.at(end)).fold(self.at(from), Rate::min)
    }

    pub fn peak(&self) -> Rate {
        self.0.iter().map(|step| step.rate_bps).max().unwrap_or_default()
    }

    pub fn next_change(&self, time: Time) -> Option<Time> {
        self.after(time).first().map(|step| if step.start > time { step.start } else { step.end })
    }

    /// `pick` must give zero for two zeros.
    pub fn combine(&self, other: &Self, pick: impl Fn(Rate, Rate) -> Rate) -> Self {
        let mut cuts = Vec::from_iter(self.0.iter().chain(&other.0).flat_map(|step| [step.start, step.end]));
        cuts.sort_unstable();
        let mut combined = Self::default();
        cuts.windows(2).for_each(|span| combined.push(span[0], span[1], pick(self.at(span[0]), other.at(span[0]))));
        combined
    }

    pub fn max(&self, other: &Self) -> Self {
        self.combine(other, Rate::max)
    }

    pub fn between(&self, from: Time, to: Time) -> Self {
        self.combine(&Self::flat(from, to, Rate(u64::MAX)), Rate::min)
    }

    /// Inside the span it is no higher than `ceiling`.
    pub fn capped(&self, (from, to): (Time, Time), ceiling: &Self) -> Self {
        let excess = self.between(from, to).combine(ceiling, Rate::saturating_sub);
        self.combine(&excess, Rate::saturating_sub)
    }

    pub fn covers(&self, other: &Self) -> bool {
        other.combine(self, Rate::saturating_sub).is_empty()
    }

    /// Each stretch in which it is at least `rate` without a break, with its peak.
    pub fn runs(&self, rate: Rate) -> Vec<RateStep> {
        let mut runs: Vec<RateStep> = Vec::new();
        for step in self.0.iter().filter(|step| step.rate_bps >= rate) {
            match runs.last_mut().filter(|run| run.end == step.start) {
                Some(run) => (run.end, run.rate_bps) = (step.end, run.rate_bps.max(step.rate_bps)),
                None => runs.push(*step),
            }
        }
        runs
    }
}
