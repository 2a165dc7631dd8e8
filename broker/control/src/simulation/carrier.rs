//! A carrier in a simulation: it makes one change at a time, takes its whole lead time for each, and sends a bill.

use chrono::TimeDelta;
use spanlease_model::{Name, Rate, Time, rates::RateStep};
use spanlease_planner::{Backlog, Calendar, Profile, Tiers};

const MOMENT: TimeDelta = TimeDelta::milliseconds(1);

/// What one link has cost, in the currency of its tiers.
#[derive(Clone, Debug)]
pub struct Bill {
    pub link: Name,
    /// What was in force, wherever that was more than at rest.
    pub raised: Profile,
    pub cost: f64,
    /// Of a line that stays at the highest tier that was used.
    pub fixed_cost: f64,
    /// No plan could carry the same volumes within their windows for less.
    pub least_cost: f64,
}

/// What one request has sent on a link in each direction, in bits, and its window.
pub(super) type Carried = ([f64; 2], (Time, Time));

pub(super) struct Line {
    pub(super) link: Name,
    tiers: Tiers,
    orders: Profile,
    /// With since when.
    in_force: (Rate, Time),
    /// The rate to which it is being changed, and when that is done.
    change: Option<(Rate, Time)>,
    raised: Vec<RateStep>,
}

impl Line {
    pub(super) fn new(link: Name, tiers: &Tiers) -> Self {
        let in_force = (tiers.resting(), Time::UNIX_EPOCH);
        Self { link, tiers: tiers.clone(), orders: Profile::default(), in_force, change: None, raised: Vec::new() }
    }

    /// For an admission.
    pub(super) fn limit(&self, calendar: &mut Calendar, now: Time) {
        calendar.limit_circuit(&self.link, (&self.orders, self.in_force.0), |most| most, now);
    }

    /// Plans and places its orders. The calendar then has as much of this moment free as is in force.
    pub(super) fn advance(&mut self, calendar: &mut Calendar, backlog: Backlog<'_>, now: Time) {
        self.limit(calendar, now);
        let nothing = Profile::default();
        if let Some(orders) =
            calendar.plan_circuit(&self.link, (&nothing, &nothing), backlog, (|orders| orders, Rate::MAX), now)
        {
            self.orders = orders;
        }
        let wanted = self.orders.at(now).max(self.tiers.resting());
        for _ in 0..2 {
            if let Some(done) = self.change.take_if(|(_, at)| *at <= now) {
                let (rate_bps, start) = std::mem::replace(&mut self.in_force, done);
                self.raised.extend((rate_bps > self.tiers.resting()).then_some(RateStep { start, end: now, rate_bps }));
            }
            self.change = self.change.or((wanted != self.in_force.0).then(|| (wanted, now + self.tiers.lead)));
        }
        let usable = Profile::flat(now, now + MOMENT, self.tiers.usable(&self.orders, self.in_force.0, now));
        let exactly = |most: Profile| most.capped((now, now + MOMENT), &usable).max(&usable);
        calendar.limit_circuit(&self.link, (&self.orders, self.in_force.0), exactly, now);
    }

    /// The broker plans all the time, so this one does just before each order too.
    pub(super) fn wakes_at(&self, now: Time) -> Option<Time> {
        let changes = self.orders.iter().flat_map(|step| [step.start, step.end]);
        let moments = changes.flat_map(|at| [at - Tiers::WIND_DOWN, at - MOMENT, at]);
        moments.chain(self.change.map(|(_, at)| at)).filter(|at| *at > now).min()
    }

    /// Requests whose windows are a minimum period apart cannot share a raise. Within a group of others, any moment of
    /// any window is taken to serve them all.
    fn least_cost(&self, mut carried: Vec<Carried>) -> f64 {
        carried.sort_by_key(|(_, window)| *window);
        let mean = |&([there, back], (start, end)): &Carried| RateStep {
            start,
            end,
            rate_bps: Rate((there.max(back) / (end - start).as_seconds_f64()) as u64),
        };
        let to_reach = self.tiers.least_cost_to_reach(&Vec::from_iter(carried.iter().map(mean)));
        let mut groups: Vec<([f64; 2], TimeDelta, Time)> = Vec::new();
        for (bits, (start, end)) in carried {
            match groups.last_mut().filter(|(.., last)| start < *last + self.tiers.min_period()) {
                Some((total, time, last)) => {
                    *total = [0, 1].map(|way| total[way] + bits[way]);
                    (*time, *last) = (*time + (end.max(*last) - start.max(*last)), end.max(*last));
                }
                None => groups.push((bits, end - start, end)),
            }
        }
        groups
            .into_iter()
            .map(|([there, back], time, _)| self.tiers.least_cost(there.max(back), time))
            .sum::<f64>()
            .max(to_reach)
    }

    /// `span` is from the first arrival to the last deadline.
    pub(super) fn bill(&self, carried: Vec<Carried>, span: TimeDelta) -> Bill {
        let raised: Profile = self.raised.iter().copied().collect();
        let at_rest = self.tiers.cost_of_fixed(Rate::ZERO, span);
        Bill {
            link: self.link.clone(),
            cost: at_rest + self.tiers.cost(&raised, Time::MIN_UTC),
            fixed_cost: self.tiers.cost_of_fixed(raised.peak(), span),
            least_cost: at_rest + self.least_cost(carried),
            raised,
        }
    }
}
