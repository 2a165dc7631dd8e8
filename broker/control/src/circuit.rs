//! One link's circuit at a carrier: what is ordered, and what the carrier has confirmed and refused.
//!
//! It is stored before the carrier hears of an order. A driver is told the whole of the orders each time, and compares them
//! with what the carrier has, so a crash or a lost answer leaves nothing to remember.

use chrono::TimeDelta;
use spanlease_model::{Name, Rate, Time, carrier, excerpt, rates::RateStep};
use spanlease_planner::{Profile, Tiers};
use uuid::Uuid;

use crate::stored::{Stored, stored_struct};

/// How long the planner keeps to a refusal.
const DENIAL_LASTS: TimeDelta = TimeDelta::minutes(15);
/// With so many, the next one stands for all times, so that a carrier that refuses everything is not asked without end.
const MOST_DENIALS: usize = 32;
/// A carrier that has failed for this long, and for its lead time if it has no calendar, is no longer counted on.
const FAILING_AFTER: TimeDelta = TimeDelta::seconds(10);
/// For how long a request that waits for the carrier has its circuit. A client that has given up may be back meanwhile.
const AWAITED_FOR: TimeDelta = TimeDelta::minutes(5);
/// Such a request is planned again when the carrier has answered, and may then end this much later.
const AWAITED_SLACK: TimeDelta = TimeDelta::seconds(30);
const MAX_REASON: usize = 300;
const MAX_SHOWN: usize = 100;

/// Its controller and its link.
pub type CircuitId = (Name, Name);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Circuit {
    orders: Profile,
    in_force: Rate,
    /// What a carrier with a calendar has confirmed.
    booked: Profile,
    awaited: Vec<Awaited>,
    denials: Vec<Denial>,
    /// With since when there has been one.
    error: Option<(String, Time)>,
    is_failing: bool,
    /// The carrier has not been seen to come to rest since the orders changed, so a call may yet take effect.
    is_unsettled: bool,
}

/// What a task needs, whose admission waits for the carrier's word.
#[derive(Clone, Debug, PartialEq)]
struct Awaited {
    by: Uuid,
    /// `by` is a stored transfer, and not a request that has been rolled back.
    is_transfer: bool,
    demand: Profile,
    until: Time,
}

/// For a span, the carrier gives no more than a rate, or than it has booked already.
#[derive(Clone, Debug, PartialEq)]
struct Denial {
    most: RateStep,
    reason: String,
    until: Time,
}

stored_struct!(Circuit as Circuit { orders, in_force, booked, awaited, denials, error, is_failing, is_unsettled });
stored_struct!(Awaited as Awaited { by, is_transfer, demand, until });
stored_struct!(Denial as Denial { most, reason, until });

/// What a driver is to bring about on one link.
#[derive(Clone, Debug, PartialEq)]
pub struct CircuitOrder {
    pub link: Name,
    /// Zero wherever it rests.
    pub orders: Profile,
    /// As last reported.
    pub in_force: Rate,
    /// Some guarantee depends on it now, so it may not be interrupted.
    pub is_in_use: bool,
}

/// What a driver has found on one link.
#[derive(Clone, Debug, Default)]
pub struct CircuitReport {
    /// What it carries, and what is booked. `None` if the carrier could not be asked.
    pub found: Option<(Rate, Profile)>,
    pub refusals: Vec<CarrierRefusal>,
    pub error: Option<String>,
    /// The orders that the driver had, if it found nothing to do and nothing under way.
    pub settled_on: Option<Profile>,
}

#[derive(Clone, Debug)]
pub struct CarrierRefusal {
    pub asked: RateStep,
    /// A lower tier may yet be had.
    pub is_of_rate: bool,
    pub reason: String,
}

fn clean(text: &str) -> String {
    excerpt(text, MAX_REASON)
}

impl Circuit {
    pub fn to_json(&self) -> serde_json::Result<String> {
        serde_json::to_string(&self.store())
    }

    pub fn from_json(text: &str) -> serde_json::Result<Self> {
        serde_json::from_str(text).map(Stored::restore)
    }

    pub fn view(&self, link: Name, tiers: &Tiers, now: Time) -> carrier::Circuit {
        let shown = |profile: &Profile| profile.iter().filter(|it| it.end > now).take(MAX_SHOWN).copied().collect();
        carrier::Circuit {
            link,
            rate_bps: self.in_force,
            ordered_bps: self.orders.at(now).max(tiers.resting()),
            planned: shown(&self.orders),
            booked: shown(&self.booked),
            refusal: self.denials.last().map(|it| it.reason.clone()),
            error: self.error.as_ref().map(|(error, _)| error.clone()),
        }
    }

    /// Nothing is ordered, booked or raised.
    pub fn is_at_rest(&self, tiers: &Tiers) -> bool {
        !self.is_unsettled && self.orders.is_empty() && self.booked.is_empty() && self.in_force <= tiers.resting()
    }

    pub(crate) fn state(&self) -> (&Profile, Rate) {
        (&self.orders, self.in_force)
    }

    /// The most of its present order that the carrier may have given. One that neither fails nor refuses is taken at its word.
    pub(crate) fn given(&self, now: Time) -> Rate {
        if self.error.is_none() && self.denials.is_empty() { Rate::MAX } else { self.in_force.max(self.booked.at(now)) }
    }

    pub(crate) fn has_booked(&self, demand: &Profile) -> bool {
        self.booked.covers(demand)
    }

    pub(crate) fn awaited(&self) -> Profile {
        self.awaited.iter().flat_map(|it| it.demand.iter().copied()).collect()
    }

    /// Why it has less than its orders, or may not be counted on for more.
    pub(crate) fn trouble(&self, tiers: &Tiers, now: Time) -> Option<String> {
        let cause = match (&self.error, self.denials.last()) {
            (Some((error, _)), _) => format!("fails: {error}"),
            (None, Some(denial)) => format!("has refused {}", denial.reason),
            _ if self.in_force >= tiers.due(&self.orders, now) => return None,
            _ if self.in_force.is_zero() => "has not confirmed any rate yet".into(),
            _ => format!("gives only {}", self.in_force),
        };
        Some(format!("held back by its carrier, which {cause}"))
    }

    fn within_denials(&self, mut profile: Profile, tiers: &Tiers, late_by: TimeDelta) -> Profile {
        let usable = |it: &RateStep| RateStep { start: it.start + late_by.min(tiers.lead), ..*it };
        let booked: Profile = self.booked.iter().map(usable).collect();
        for RateStep { start, end, rate_bps } in self.denials.iter().map(|it| it.most) {
            let end = end + late_by;
            profile = profile.capped((start, end), &booked.max(&Profile::flat(start, end, rate_bps)));
        }
        profile
    }

    /// Takes what has been refused out of orders.
    pub(crate) fn orderable(&self, orders: Profile, tiers: &Tiers) -> Profile {
        let lowered = self.within_denials(orders, tiers, TimeDelta::zero());
        lowered.combine(&Profile::default(), |rate, _| if rate > tiers.resting() { rate } else { Rate::ZERO })
    }

    /// Takes what cannot be counted on out of the most that could be promised.
    pub(crate) fn promisable(&self, most: Profile, tiers: &Tiers) -> Profile {
        let (most, always) = (self.within_denials(most, tiers, tiers.notice()), (Time::MIN_UTC, Time::MAX_UTC));
        match (self.is_failing, tiers.has_calendar) {
            (false, _) => most,
            (true, true) => most.capped(always, &self.booked),
            (true, false) => most.capped(always, &Profile::flat(always.0, always.1, self.in_force)),
        }
    }

    pub(crate) fn set_orders(&mut self, orders: Profile) {
        self.is_unsettled |= self.orders != orders;
        self.orders = orders;
    }

    /// Asking again for what is awaited already changes nothing.
    pub(crate) fn await_booking(&mut self, (by, is_transfer): (Uuid, bool), demand: &Profile, now: Time) {
        if !self.awaited.iter().any(|it| it.by == by && it.demand.covers(demand)) {
            self.stop_awaiting(by);
            let demand = demand.iter().map(|it| RateStep { end: it.end + AWAITED_SLACK, ..*it }).collect();
            self.awaited.push(Awaited { by, is_transfer, demand, until: now + AWAITED_FOR });
        }
    }

    pub(crate) fn stop_awaiting(&mut self, by: Uuid) {
        self.awaited.retain(|it| it.by != by);
    }

    pub(crate) fn on_report(&mut self, report: CircuitReport, tiers: &Tiers, now: Time) {
        if let Some(found) = report.found {
            (self.in_force, self.booked) = found;
        }
        self.is_unsettled &= report.settled_on.as_ref() != Some(&self.orders);
        let since = self.error.as_ref().map_or(now, |(_, since)| *since);
        self.error = report.error.map(|error| (clean(&error), since));
        for CarrierRefusal { asked, is_of_rate, reason } in report.refusals {
            let until = now + DENIAL_LASTS.max(tiers.notice() * 2);
            let lower = tiers.rates().rfind(|rate| is_of_rate && *rate < asked.rate_bps).unwrap_or(tiers.resting());
            let most = match tiers.has_calendar {
                false => RateStep { start: now, end: until, rate_bps: lower.max(self.in_force) },
                true if self.denials.len() < MOST_DENIALS => RateStep { rate_bps: lower, ..asked },
                true => RateStep { start: now, end: now + crate::FURTHEST * 20, rate_bps: Rate::ZERO },
            };
            // They are tried again, and must not be given a lower tier meanwhile that they may have no use for.
            self.awaited.retain(|it| it.demand.between(asked.start, asked.end).is_empty());
            self.denials.retain(|earlier| earlier.most != most);
            self.denials.push(Denial { most, reason: format!("{}: {}", asked.rate_bps, clean(&reason)), until });
        }
    }

    /// Brings about what depends on the clock, and on which transfers are still `undecided`.
    pub(crate) fn watch(&mut self, tiers: &Tiers, undecided: impl Fn(Uuid) -> bool, now: Time) {
        self.awaited.retain(|it| now < it.until && (!it.is_transfer || undecided(it.by)));
        self.denials.retain(|it| now < it.until);
        let patience = if tiers.has_calendar { FAILING_AFTER } else { FAILING_AFTER.max(tiers.lead) };
        self.is_failing = self.error.as_ref().is_some_and(|(_, since)| now >= *since + patience);
    }
}
