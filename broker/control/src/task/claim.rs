//! What a task asks of the capacity that there is now, and the state that follows from what it gets.

use chrono::TimeDelta;
use spanlease_api_types::state::State;
use spanlease_model::{Rate, Time, progress::Limit};
use spanlease_planner::{Calendar, Claim, PathDemand, Traffic};

use super::{Allocation, Task, promise::LOOK_AHEAD};
use crate::context::PlanContext;

/// What a transfer keeps however slow its disk is, so that it shows when the disk has recovered.
const SLOWEST: Rate = Rate::mbit(10);

impl Task {
    /// The ways on which it is worth having a rate now.
    pub(super) fn open_ways(&self, calendar: &mut Calendar, lead: TimeDelta, now: Time) -> Vec<PathDemand> {
        let way = |it: &Allocation| {
            let cap = self.pooled(it, |it| it.share_limit(lead, now));
            calendar.path_demand(it.id, &it.route.hops, Some(self.owner()), Traffic::Transfer).capped(cap)
        };
        self.allocations.iter().map(way).collect()
    }

    /// The most that it can use in all, and whether it can use more than its guarantee.
    fn appetite(&self, now: Time) -> (Rate, bool) {
        let status = &self.status;
        match (self.leg(), status.ceiling) {
            (Some(leg), _) => match leg.burst.filter(|_| status.busy_until > Some(now)) {
                Some(burst) => {
                    let probes =
                        self.allocations.iter().filter(|it| !self.booking.uses(it.id)).map(|it| it.probe_rate(false));
                    (Rate(burst.0 << u8::from(leg.protect)) + probes.sum(), true)
                }
                None => (Rate(u64::MAX), false),
            },
            // What a slow disk cannot take goes to others.
            (None, ceiling) => {
                let slow =
                    ceiling.filter(|(_, cause)| *cause != Limit::Cpu).map(|(rate, _)| (rate + rate).max(SLOWEST));
                (self.max_rate().min(slow.unwrap_or(Rate::MAX)), !status.unattended && status.remaining.is_some())
            }
        }
    }

    pub fn claim(&self, context: &mut PlanContext, now: Time) -> Claim {
        let (lead, leg) = (self.lead(&context.settings), self.leg());
        let active = !self.is_final() && !self.is_stalled();
        let working = active && self.is_booked() && !self.status.held_back && !self.needs_no_bandwidth();
        let (max_rate, elastic) = self.appetite(now);
        let booked =
            |it: &Allocation, until| if working { self.booking.peak_on(it.id, now, until) } else { Rate::ZERO };
        let is_due = |it: &Allocation| !booked(it, now).is_zero();
        let overflows = |it: &Allocation| self.takes_overflow(it) && self.allocations.iter().any(is_due);
        let scanning = leg.is_none() && !self.status.scanned;
        let appetite = |it: &Allocation| match leg {
            _ if !working || !elastic || now < self.start() => Rate::ZERO,
            Some(leg) => leg.burst.filter(|_| is_due(it) || overflows(it)).unwrap_or_default(),
            None => Rate::MAX,
        };
        // Only a reservation has any use for a path on which no agents meet.
        let cap = |it: &Allocation| {
            if active && (leg.is_some() || it.steering.is_some()) { it.share_limit(lead, now) } else { Rate::ZERO }
        };
        Claim {
            tenant: self.tenant.id,
            weight: context.settings.tenants.get(&self.tenant.id).map_or(1, |terms| terms.weight),
            // Live traffic goes before the tenant's own transfers.
            deadline: leg.map(|_| Time::MIN_UTC).or(self.deadline()),
            paths: self.ways(&mut context.calendar, cap),
            due: self.allocations.iter().map(|it| booked(it, now)).collect(),
            next: self
                .allocations
                .iter()
                .map(|it| booked(it, now + lead + LOOK_AHEAD).max(self.pooled(it, |it| it.probe_rate(scanning))))
                .collect(),
            max_rate,
            spare_limit: self.allocations.iter().map(appetite).collect(),
        }
    }

    /// Derives the state of a transfer from what holds it up and what it has been granted.
    pub fn settle_state(&mut self, now: Time) {
        if self.transfer().is_none() {
            return;
        }
        let away = self.status.waiting_for.as_ref().map(|end| format!("waiting for the agent of {end}"));
        if let Some(cause) = self.obstacle().or(self.status.unreachable.as_ref()).cloned() {
            return self.enter(State::Paused, cause, now);
        }
        if self.status.quote.is_none() {
            let state = if away.is_some() { State::Paused } else { State::Scanning };
            return self.enter(state, away.unwrap_or("nothing holds it up any more".into()), now);
        }
        let carries = match self.on_reservation() {
            Some(_) => self.status.hold_up.is_none(),
            None => self.needs_no_bandwidth() || self.allocations.iter().any(Allocation::carries_data),
        };
        let (state, message) = match away {
            _ if self.status.held_back => (State::Paused, "paused on request".into()),
            Some(away) => (State::Paused, away),
            None if carries && now >= self.start() => (State::Running, "bandwidth is in force".into()),
            None => (State::Scheduled, "waiting for bandwidth".into()),
        };
        self.enter(state, message, now);
    }
}
