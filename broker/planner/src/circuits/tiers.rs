//! What a carrier sells, what it bills, and the cheapest orders that meet a demand.
//!
//! Orders are a [`Profile`] of the tier that is asked for at each moment, which is zero while the circuit rests. They are
//! reckoned in layers: each tier adds its price over the one below, for as long as the circuit is at or above it, and
//! for at least the minimum period each time.

use chrono::TimeDelta;
use rust_decimal::prelude::ToPrimitive;
use spanlease_model::{Rate, Time, carrier::CarrierSettings, controller::DriverKind, rates::RateStep};

use super::Profile;

/// How late an order may be planned, after the booking that needs it.
const PLANNED_WITHIN: TimeDelta = TimeDelta::seconds(2);
/// Added to each price for each bit/s, so that a carrier that is free is not asked for more than is needed.
const LEAST_PRICE: f64 = 1e-16;
/// One raise serves at most this many separate needs.
const MOST_JOINED: usize = 256;

#[derive(Clone, Debug, PartialEq)]
pub struct Tiers {
    /// Rates and their prices for an hour, in order. The first is where the circuit rests, which may be nothing.
    levels: Vec<(Rate, f64)>,
    min_period: TimeDelta,
    /// How long the carrier needs for one change.
    pub lead: TimeDelta,
    /// Its circuits are booked ahead, each at one rate from its start to its end.
    pub has_calendar: bool,
}

fn hours(span: TimeDelta) -> f64 {
    span.as_seconds_f64() / 3600.0
}

impl Tiers {
    /// How long grants get to come down before their circuit does.
    pub const WIND_DOWN: TimeDelta = TimeDelta::seconds(2);

    /// The settings must have passed their check.
    pub fn new(driver: DriverKind, settings: &CarrierSettings, lead: TimeDelta) -> Self {
        let has_calendar = driver == DriverKind::Nsi;
        let sold = settings.tiers.iter().map(|it| (it.rate_bps, it.price_per_hour.to_f64().unwrap_or_default()));
        let mut levels = Vec::from_iter(sold.chain(has_calendar.then_some((Rate::ZERO, 0.0))));
        levels.sort_by_key(|(rate, _)| *rate);
        levels.iter_mut().for_each(|(rate, price)| *price += rate.0 as f64 * LEAST_PRICE);
        Self { levels, min_period: TimeDelta::milliseconds(settings.min_period_ms as i64), lead, has_calendar }
    }

    /// From the lowest, at which it rests.
    pub fn rates(&self) -> impl DoubleEndedIterator<Item = Rate> {
        self.levels.iter().map(|(rate, _)| *rate)
    }

    pub fn resting(&self) -> Rate {
        self.levels[0].0
    }

    /// The lowest that carries anything.
    pub fn lowest(&self) -> Rate {
        self.rates().find(|rate| !rate.is_zero()).unwrap_or_default()
    }

    pub fn highest(&self) -> Rate {
        self.levels[self.levels.len() - 1].0
    }

    /// How long before it is needed a rate is ordered. Without a calendar, another change may have to finish first.
    pub fn notice(&self) -> TimeDelta {
        self.lead * if self.has_calendar { 1 } else { 2 } + PLANNED_WITHIN
    }

    /// What these orders have made available by now.
    pub fn due(&self, orders: &Profile, now: Time) -> Rate {
        orders.least(now - self.notice(), now).max(self.resting())
    }

    /// What grants may use, which leaves them time to come down first.
    pub fn usable(&self, orders: &Profile, in_force: Rate, now: Time) -> Rate {
        orders.least(now, now + Self::WIND_DOWN).max(self.resting()).min(in_force)
    }

    /// The most that can be promised from now until a new order could take effect. It is the highest tier from then on.
    pub fn within_notice(&self, orders: &Profile, in_force: Rate, now: Time) -> Profile {
        let end = now + self.notice();
        if in_force < self.due(orders, now) {
            return Profile::flat(now, end, in_force);
        }
        let starts = orders.iter().map(|step| step.start).filter(|start| now - self.notice() < *start && *start <= now);
        let step = |ordered: Time| RateStep {
            start: ordered + self.notice(),
            end,
            rate_bps: orders.least(ordered, now + Self::WIND_DOWN).max(self.resting()),
        };
        let at_hand = RateStep { start: now, end, rate_bps: self.usable(orders, in_force, now) };
        starts.chain([now - self.notice()]).map(step).chain([at_hand]).collect()
    }

    /// When each tier of a demand has to be on order.
    pub(crate) fn needs(&self, demand: &Profile, now: Time) -> Profile {
        let raised = demand.iter().filter(|step| step.rate_bps > self.resting() && step.end > now);
        let order = |step: &RateStep| RateStep {
            start: (step.start - self.notice()).max(now - PLANNED_WITHIN),
            end: step.end + Self::WIND_DOWN,
            rate_bps: self.rates().find(|rate| *rate >= step.rate_bps).unwrap_or(self.highest()),
        };
        raised.map(order).collect()
    }

    /// Joins the spans that one raise serves more cheaply than several.
    pub(super) fn join(&self, spans: &[RateStep]) -> Vec<RateStep> {
        // For each number of spans, the least time that is billed for them, and where their last raise begins.
        let mut best = vec![(TimeDelta::zero(), 0)];
        for (last, span) in spans.iter().enumerate() {
            let may_begin = |first: &usize| *first == 0 || spans[*first].start - spans[first - 1].end >= self.notice();
            let billed = |first: usize| (best[first].0 + (span.end - spans[first].start).max(self.min_period), first);
            let firsts = (last.saturating_sub(MOST_JOINED)..=last).filter(may_begin);
            best.push(firsts.map(billed).min().unwrap_or_else(|| billed(best[last].1)));
        }
        let (mut raises, mut left) = (Vec::new(), spans.len());
        while left > 0 {
            let group = &spans[best[left].1..left];
            let rate_bps = group.iter().map(|span| span.rate_bps).max().unwrap_or_default();
            raises.push(RateStep { start: group[0].start, end: spans[left - 1].end, rate_bps });
            left -= group.len();
        }
        raises
    }

    /// The cheapest orders that meet these needs, and go on from the present ones. A tier is kept while it is paid for.
    pub(crate) fn cover(&self, needs: &Profile, present: &Profile, now: Time) -> Profile {
        let in_effect = |rate| {
            let run = present.runs(rate).into_iter().find(|run| run.start <= now && now < run.end);
            run.map(|run| Profile::flat(run.start, run.end.min(now + Self::WIND_DOWN), rate)).unwrap_or_default()
        };
        let mut orders = needs.clone();
        if self.has_calendar {
            let flat: Profile = self.join(&needs.max(&in_effect(self.lowest())).runs(Rate(1))).into_iter().collect();
            orders = needs.max(&flat.between(now, Time::MAX_UTC));
        }
        for rate in self.rates().rev().filter(|rate| *rate > self.resting()) {
            let paid = |raise: RateStep| RateStep {
                end: raise.end.max(raise.start + self.min_period),
                rate_bps: rate,
                ..raise
            };
            let raises: Profile = self.join(&orders.max(&in_effect(rate)).runs(rate)).into_iter().map(paid).collect();
            // There is no time to lower it and raise it again in so short a gap.
            let gaps =
                raises.windows(2).map(|pair| RateStep { start: pair[0].end, end: pair[1].start, rate_bps: rate });
            orders = orders.max(&raises).max(&gaps.filter(|gap| gap.end - gap.start < self.notice()).collect());
        }
        orders
    }

    /// What the raises add to the resting price, from `from` on.
    pub fn cost(&self, orders: &Profile, from: Time) -> f64 {
        let billed =
            |run: &RateStep| (run.end.max(run.start + self.min_period) - run.start.max(from)).max(TimeDelta::zero());
        let layer =
            |pair: &[(Rate, f64)]| (pair[1].1 - pair[0].1) * hours(orders.runs(pair[1].0).iter().map(billed).sum());
        self.levels.windows(2).map(layer).sum()
    }

    /// Of a line that stays at the lowest tier that has this rate.
    pub fn cost_of_fixed(&self, rate: Rate, span: TimeDelta) -> f64 {
        self.levels.iter().find(|level| level.0 >= rate).map_or(0.0, |(_, price)| price * hours(span))
    }

    /// The least that raises can add to the resting price, if a line that is always full and changes at once is to carry
    /// these bits within this time. Beyond the minimum period of one tier, that is a mix of two that are no higher.
    pub fn least_cost(&self, bits: f64, time: TimeDelta) -> f64 {
        let (resting, paid) = (self.levels[0].1, self.min_period.min(time));
        let with_top = |top: usize| {
            let (rate, price) = self.levels[top];
            let (left, rest) = (bits - rate.0 as f64 * paid.as_seconds_f64(), time - paid);
            let mean = if left > 0.0 { left / rest.as_seconds_f64() } else { 0.0 };
            let mix = |(low, high): (&(Rate, f64), &(Rate, f64))| {
                let part = ((mean - low.0.0 as f64) / (high.0.0 - low.0.0).max(1) as f64).clamp(0.0, 1.0);
                (high.0.0 as f64 >= mean).then_some(low.1 + part * (high.1 - low.1) - resting)
            };
            let pairs =
                (0..=top).flat_map(|high| self.levels[..=high].iter().map(move |low| (low, &self.levels[high])));
            Some((price - resting) * hours(self.min_period) + pairs.filter_map(mix).reduce(f64::min)? * hours(rest))
        };
        (0..self.levels.len()).filter_map(with_top).reduce(f64::min).unwrap_or_default()
    }

    /// Another lower bound. Each window needs a mean rate, so each tier up to that must be had at some moment within it.
    pub fn least_cost_to_reach(&self, windows: &[RateStep]) -> f64 {
        let layer = |pair: &[(Rate, f64)]| {
            let mut apart = Vec::from_iter(windows.iter().filter(|it| it.rate_bps > pair[0].0));
            apart.sort_by_key(|it| it.end);
            apart.dedup_by(|later, kept| later.start < kept.end);
            // By number of windows, the least that is billed for them. One raise lasts from the end of its first to the start of its
            // last, and `first` is the earliest window for which that is still within the minimum period.
            let (mut best, mut first, mut longer) = (vec![TimeDelta::zero()], 0, None::<Time>);
            for last in &apart {
                while last.start - apart[first].end > self.min_period {
                    longer = longer.max(Some(apart[first].end - best[first]));
                    first += 1;
                }
                best.push(
                    longer
                        .map(|from| last.start - from)
                        .into_iter()
                        .fold(best[first] + self.min_period, TimeDelta::min),
                );
            }
            (pair[1].1 - pair[0].1) * hours(best[apart.len()])
        };
        self.levels.windows(2).map(layer).sum()
    }

    pub fn min_period(&self) -> TimeDelta {
        self.min_period
    }
}
