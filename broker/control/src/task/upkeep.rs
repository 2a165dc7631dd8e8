//! Keeps a task's routes, its booking and its entry in the calendar in step with each other and with the network.

use chrono::TimeDelta;
use spanlease_api_types::event::EventKind;
use spanlease_model::{Rate, Time, controller::Enforcer};
use spanlease_planner::{self as planner, Booking, Calendar, Entry, Owner, PathDemand, Traffic};

use super::{Allocation, Task};
use crate::context::PlanContext;

const REBOOK_EVERY: TimeDelta = TimeDelta::seconds(1);

impl Task {
    pub(super) fn owner(&self) -> Owner {
        Owner { tenant: self.tenant.id, source: self.source.endpoint, destination: self.destination.endpoint }
    }

    fn traffic(&self) -> Traffic {
        match self.leg() {
            // A pair that has lost its protection has one path, which carries all of its traffic.
            Some(leg) if leg.protect && self.booking.peak() > leg.rate => Traffic::Protected,
            Some(_) => Traffic::Reservation,
            None if self.deadline().is_none() || self.status.late => Traffic::Floor,
            None => Traffic::Transfer,
        }
    }

    /// One way for each allocation, in order.
    pub(super) fn ways(&self, calendar: &mut Calendar, cap: impl Fn(&Allocation) -> Rate) -> Vec<PathDemand> {
        let (owner, traffic) = (Some(self.owner()), self.traffic());
        let way =
            |it: &Allocation| calendar.path_demand(it.id, &it.route.hops, owner, traffic).capped(self.pooled(it, &cap));
        self.allocations.iter().map(way).collect()
    }

    /// The ways on which a promise may be made.
    pub(super) fn safe_ways(&self, context: &mut PlanContext, now: Time) -> Vec<PathDemand> {
        let lead = self.lead(&context.settings);
        self.ways(&mut context.calendar, |allocation| allocation.promise_limit(lead, now))
    }

    /// Puts the booking in the calendar, or takes it out if the task has ended.
    pub fn book(&self, context: &mut PlanContext, now: Time) {
        if !self.is_booked() {
            return drop(context.calendar.remove(self.id));
        }
        let ways = self.safe_ways(context, now);
        let entry = match self.request(ways.clone(), context).filter(|_| self.status.risk.is_none()) {
            Some(request) => Entry::elastic(&request, self.booking.clone()),
            None => Entry::firm(ways, self.booking.clone()),
        };
        context.calendar.put(self.id, entry);
    }

    /// Books what should have been given back by now and has not, so that it is promised to nobody else.
    pub fn book_unreleased(&self, context: &mut PlanContext, now: Time) {
        let lead = self.lead(&context.settings);
        for allocation in &self.allocations {
            let Some((rate, until)) = allocation.unreleased(lead, now) else {
                context.calendar.remove(allocation.id);
                continue;
            };
            let traffic = if self.leg().is_some() { Traffic::Reservation } else { Traffic::Transfer };
            let way = context.calendar.path_demand(allocation.id, &allocation.route.hops, None, traffic);
            context
                .calendar
                .put(allocation.id, Entry::firm(vec![way], Booking::flat([allocation.id], rate, now, until)));
        }
    }

    pub fn unbook(&self, calendar: &mut Calendar) {
        self.allocations
            .iter()
            .map(|allocation| allocation.id)
            .chain([self.id])
            .for_each(|key| drop(calendar.remove(key)));
    }

    /// Takes over the booking from the calendar, where a re-pack for another task may have moved it.
    pub fn adopt(&mut self, calendar: &Calendar) {
        if let Some(entry) = calendar.get(self.id).filter(|entry| entry.booking != self.booking) {
            self.booking = entry.booking.clone();
        }
    }

    /// Retires the allocations whose routes have gone, and gives a transfer one on each of the best routes.
    pub fn follow_topology(&mut self, context: &mut PlanContext, now: Time) {
        self.adopt(&context.calendar);
        self.book_unreleased(context, now);
        let listed = context.route_table.routes(&self.source.site, &self.destination.site);
        for allocation in &mut self.allocations {
            let same = |route: &_| allocation.route.is_same_as(route);
            let current = listed.iter().find(|route| same(route)).cloned().or_else(|| {
                let booked =
                    context.route_table.refresh(&allocation.route).filter(|_| self.booking.uses(allocation.id));
                booked.filter(|route| same(route) && route.enforced_by == Enforcer::Controller)
            });
            allocation.retired = current.is_none();
            if allocation.retired && self.booking.uses(allocation.id) {
                self.status.lost_links.extend(allocation.route.links());
            }
            current.into_iter().for_each(|route| allocation.route = route);
        }
        self.allocations.retain(|it| !it.retired || !it.held().is_zero() || it.delivered != (0, 0));
        if self.leg().is_none() {
            for route in listed.iter() {
                if !self.allocations.iter().any(|it| it.pair == 0 && it.route.is_same_as(route)) {
                    self.allocations.push(Allocation::new(planner::new_id(now, &mut context.rng), route.clone()));
                }
            }
            self.match_allocations(&mut context.rng, now);
            self.allocations.sort_by_key(|it| (it.pair, it.retired, it.route.is_shared(), it.route.rtt_us));
        }
        self.settings_revision = context.settings.revision;
    }

    /// Whether the booking lies on paths that can be counted on, and overbooks nothing.
    pub fn is_sound(&self, context: &mut PlanContext, now: Time) -> bool {
        let ways = self.safe_ways(context, now);
        self.booking.fits(&ways, now) && !context.calendar.overbooks(self.id, now) && self.leg_keeps_its_terms(context)
    }

    /// Whether a transfer is booked faster than its endpoints can open and sync its files.
    pub fn is_booked_too_fast(&self, context: &PlanContext) -> bool {
        self.request(Vec::new(), context).is_some_and(|request| self.booking.peak() > request.max_rate)
    }

    /// Plans again when the booking no longer keeps the promise, and shrinks it as work is done early.
    pub fn maintain(&mut self, context: &mut PlanContext, now: Time) {
        self.adopt(&context.calendar);
        self.watch_deadline(now);
        self.watch_volume(context, now);
        self.book(context, now);
        let rested = self.status.rebooked_at.is_none_or(|at| now >= at + REBOOK_EVERY);
        let at_risk = self.status.risk.is_some();
        let broken = (rested || !at_risk) && !self.is_sound(context, now);
        if broken || (rested && (at_risk || self.is_behind(context, now))) {
            let before = self.booking.clone();
            if !self.rebook(context, now) {
                self.salvage(context, now);
            }
            if now >= self.start() && (self.booking != before || self.status.risk.is_some()) {
                self.status.rebooked_at = Some(now);
            }
        } else {
            self.trim(context, now);
            self.judge(self.status.risk.clone(), now);
        }
    }

    /// Tries for a booking that keeps the promise. If there is none, the task is left with no entry in the calendar.
    pub fn rebook(&mut self, context: &mut PlanContext, now: Time) -> bool {
        context.calendar.remove(self.id);
        let kept =
            if self.leg().is_some() { self.rebook_leg(context, now) } else { self.rebook_transfer(context, now) };
        if kept {
            self.status.lost_links.clear();
            self.judge(None, now);
            self.book(context, now);
        }
        kept
    }

    /// Books the best that can still be done, and says that the promise is at risk.
    pub fn salvage(&mut self, context: &mut PlanContext, now: Time) {
        let cause = self.cause_of_risk(context, now);
        let outlook =
            if self.leg().is_some() { self.salvage_leg(context, now) } else { self.salvage_transfer(context, now) };
        self.judge(Some(format!("{cause}; {outlook}")), now);
        self.book(context, now);
    }

    fn cause_of_risk(&self, context: &mut PlanContext, now: Time) -> String {
        let lead = self.lead(&context.settings);
        let listed = context.route_table.routes(&self.source.site, &self.destination.site);
        let hops = self.allocations.iter().map(|it| &it.route).chain(listed.iter()).flat_map(|route| &route.hops);
        let trouble =
            |link| context.route_table.link(link).map_or(Some("gone".into()), |_| context.settings.trouble(link, now));
        let links = self.status.lost_links.iter().chain(hops.map(|hop| &hop.link));
        let links = links.filter_map(|link| Some(format!("link {link} is {}", trouble(link)?)));
        let in_use = self.allocations.iter().filter(|it| !it.retired);
        let paths = in_use.filter_map(|it| Some(format!("{}: {}", it.route.label(), it.trouble(lead, now)?)));
        let slow = self
            .status
            .ceiling
            .map(|(rate, cause)| format!("the {} manages only {rate}", cause.to_string().replace('_', " ")));
        let paused = self.status.held_back.then(|| "it is paused".to_owned());
        let away = self.status.waiting_for.as_ref().map(super::view::not_connected);
        let mut causes: Vec<String> = Vec::new();
        for cause in
            paused.into_iter().chain(away).chain(self.obstacle().cloned()).chain(links).chain(paths).chain(slow)
        {
            if !causes.contains(&cause) {
                causes.push(cause);
            }
        }
        match causes.is_empty() {
            true if listed.is_empty() => "the topology has no path between its sites".into(),
            true => format!("it no longer fits, because of {}", self.obstacles(context, now).join(" and ")),
            false => causes.join("; "),
        }
    }

    fn obstacles(&self, context: &mut PlanContext, now: Time) -> Vec<String> {
        if let Some(need) = self.need(context, now) {
            let shortfall =
                planner::shortfall(&mut context.calendar, &mut context.route_table, &[need], &mut context.rng, now);
            return self.name_shortfall(&shortfall, context, now);
        }
        let ways = self.safe_ways(context, now);
        self.request(ways, context).map(|request| self.name_obstacles(&request, context, now)).unwrap_or_default()
    }

    /// A pair's guarantee has changed, or a transfer has gained or lost an estimate, which itself moves all the time.
    fn is_news(&self, old: &str, new: &str) -> bool {
        let outlook = |risk: &str| {
            risk.rsplit_once("; ")
                .map(|(_, outlook)| outlook.replace(|c: char| self.leg().is_none() && c.is_ascii_digit(), ""))
        };
        outlook(new).is_some() && outlook(old) != outlook(new)
    }

    pub(super) fn judge(&mut self, risk: Option<String>, now: Time) {
        let risk = risk.or(self.watch_force(now));
        match (&self.status.risk, &risk) {
            (None, Some(risk)) => self.note(EventKind::AtRisk, risk.clone(), now),
            (Some(old), Some(risk)) if self.is_news(old, risk) => self.note(EventKind::AtRisk, risk.clone(), now),
            (Some(_), None) if !self.status.late => {
                self.note(EventKind::OnTrack, "the promise is guaranteed again", now)
            }
            _ => {}
        }
        self.status.risk = risk;
    }
}
