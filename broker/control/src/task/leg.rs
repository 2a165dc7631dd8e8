//! One pair of a reservation: the paths that it is booked on, its standby, and its demand.

use chrono::{SubsecRound, TimeDelta};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use spanlease_api_types::reservation::Pair;
use spanlease_model::{
    Name, Rate, Time,
    controller::Prefixes,
    path_health::{PathHealth, PathState},
};
use spanlease_planner::{self as planner, Booking, Entry, PairRequest, Placement};
use spanlease_protocol::message::Report;

use super::{Allocation, LastReport, Task, timestamp, view::not_connected};
use crate::context::PlanContext;

/// A controller keeps a reservation this long past its window, if it is not told to release it.
const LEASE_OUTLASTS: TimeDelta = TimeDelta::seconds(5);
/// A pair may burst for this long after it was last seen using nine tenths of its guarantee.
const BUSY_FOR: TimeDelta = TimeDelta::seconds(10);
/// A pair whose rate is out of force for this long is at risk.
const SHORT_FOR: TimeDelta = TimeDelta::seconds(1);
pub(crate) const NOT_IN_FORCE: &str =
    "its rate is booked, but the controllers have yet to put it in force on a path that works";
/// How many paths that have failed a pair remembers, so as not to go back to them.
const MAX_TROUBLED: usize = 4;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LegSpec {
    pub rate: Rate,
    pub burst: Option<Rate>,
    pub start: Time,
    pub end: Time,
    pub max_rtt_us: Option<u64>,
    pub protect: bool,
    /// The source's, then the destination's.
    pub prefixes: Option<[Vec<IpNet>; 2]>,
    pub dscp: Option<u8>,
}

impl LegSpec {
    pub(super) fn lease_end(&self) -> Time {
        self.end + LEASE_OUTLASTS
    }

    pub(super) fn prefixes(&self, preference: u8) -> Option<Prefixes> {
        self.prefixes.clone().map(|[source, destination]| Prefixes { source, destination, dscp: self.dscp, preference })
    }

    /// What is left of the window.
    fn window(&self, now: Time) -> (Time, Time) {
        (self.start.max(now.trunc_subsecs(3)), self.end)
    }

    /// Whether some packet would belong to both.
    pub fn collides_with(&self, other: &Self) -> bool {
        let overlap = |a: &[IpNet], b: &[IpNet]| a.iter().any(|a| b.iter().any(|b| a.contains(b) || b.contains(a)));
        let (Some([a, b]), Some([c, d])) = (&self.prefixes, &other.prefixes) else { return false };
        (self.start < other.end && other.start < self.end)
            && self.dscp.zip(other.dscp).is_none_or(|(own, other)| own == other)
            && ((overlap(a, c) && overlap(b, d)) || (overlap(a, d) && overlap(b, c)))
    }
}

impl Task {
    fn booked_paths(&self) -> impl Iterator<Item = &Allocation> {
        self.allocations.iter().filter(|allocation| self.booking.uses(allocation.id))
    }

    /// Whether it is a standby that takes what the booked path has no room for of a burst. One that is still connecting
    /// does, since its handshakes are slow at a probe's rate.
    pub(super) fn takes_overflow(&self, allocation: &Allocation) -> bool {
        self.leg().is_some_and(|leg| leg.burst.is_some() && !leg.protect && leg.prefixes.is_none())
            && !self.booking.uses(allocation.id)
            && allocation.needs_probe
            && matches!(allocation.health.state, PathState::Up | PathState::Connecting)
    }

    fn overflow_paths(&self) -> impl Iterator<Item = &Allocation> {
        self.allocations.iter().filter(|it| self.takes_overflow(it) && it.granted > it.probe_rate(false))
    }

    /// Whether a leg's agents use this path only in place of the others.
    pub(super) fn is_backup(&self, allocation: &Allocation) -> bool {
        let rank = self.booked_paths().position(|it| it.id == allocation.id);
        self.leg().is_some_and(|leg| rank.is_none_or(|rank| leg.protect && rank > 0))
            && !self.overflow_paths().any(|it| it.id == allocation.id)
    }

    /// Why a leg's agents cannot carry traffic now.
    pub fn hold_up(&self, now: Time) -> Option<String> {
        let answers = |it: &Allocation| !matches!(it.health.state, PathState::Down | PathState::Connecting);
        Some(match (&self.status.grant_refusal, &self.status.absent) {
            _ if now < self.start() => format!("the reservation begins at {}", timestamp(self.start())),
            _ if self.status.held_back => "the reservation is paused".into(),
            (Some(refusal), _) => refusal.clone(),
            (_, Some(end)) => not_connected(end),
            _ if self.allocations.iter().any(|it| answers(it) && it.carries_data()) => return None,
            _ if self.allocations.iter().all(|it| it.health.state == PathState::Down) => self.blocked_ports(),
            _ => "the reservation's rate is not in force on a path that works".into(),
        })
    }

    /// The rank of an allocation among those that carry the reservation's prefixes.
    pub(super) fn preference(&self, index: usize, lead: TimeDelta, now: Time) -> Option<u8> {
        self.leg()?.prefixes.as_ref()?;
        let allocation = &self.allocations[index];
        let carries = !allocation.is_down(lead, now) && !self.status.held_back;
        self.booked_paths().position(|it| it.id == allocation.id).filter(|_| carries).map(|rank| rank as u8)
    }

    pub fn need(&self, context: &mut PlanContext, now: Time) -> Option<PairRequest> {
        let listed = context.route_table.routes(&self.source.site, &self.destination.site);
        let (leg, lead) = (self.leg()?, self.lead(&context.settings).max(context.settings.lead(listed.iter())));
        let known = self
            .allocations
            .iter()
            .filter(|it| !it.retired)
            .map(|it| (it.id, it.route.clone(), it.promise_limit(lead, now)));
        Some(PairRequest {
            key: self.id,
            sites: [self.source.site.clone(), self.destination.site.clone()],
            owner: self.owner(),
            rate: leg.rate,
            window: ((leg.start - lead).max(now.trunc_subsecs(3)), leg.end),
            lead,
            max_rtt_us: leg.max_rtt_us,
            protect: leg.protect,
            by_prefix: leg.prefixes.is_some(),
            known: known.collect(),
        })
    }

    /// The booked paths come first among the allocations, in the placement's order.
    pub fn settle_on(&mut self, placement: Placement) {
        self.booking = placement.booking;
        for (rank, (route, way)) in placement.paths.into_iter().enumerate() {
            let known =
                self.allocations.iter().position(|it| it.id == way.id).map(|index| self.allocations.remove(index));
            self.allocations.insert(rank, known.unwrap_or_else(|| Allocation::new(way.id, route)));
        }
    }

    /// Keeps one healthy path beside the booked ones as a standby for the agents, and drops the rest.
    pub fn keep_standby(&mut self, context: &mut PlanContext, now: Time) {
        let Some(leg) = self.leg() else { return };
        let mut wanted = self.pairing.members.is_some() && self.booked_paths().count() == 1;
        let (max_rtt_us, lead, mut troubled) = (leg.max_rtt_us.unwrap_or(u64::MAX), self.lead(&context.settings), 0);
        self.allocations.retain_mut(|it| {
            if self.booking.uses(it.id) {
                return true;
            }
            let healthy = it.promise_limit(lead, now) == Rate::MAX;
            troubled += usize::from(!healthy && !it.retired);
            let kept = if healthy { std::mem::take(&mut wanted) } else { !it.retired && troubled <= MAX_TROUBLED };
            it.needs_probe = kept && it.steering.is_some();
            kept || !it.held().is_zero()
        });
        if wanted && troubled < MAX_TROUBLED {
            let routes = context.route_table.routes(&self.source.site, &self.destination.site);
            let new = routes.iter().filter(|route| !route.is_shared() && route.rtt_us <= max_rtt_us);
            let standby = new.into_iter().find(|route| !self.allocations.iter().any(|it| it.route.is_same_as(route)));
            self.allocations
                .extend(standby.map(|route| Allocation::new(planner::new_id(now, &mut context.rng), route.clone())));
        }
    }

    /// Whether the booked paths are still short and disjoint enough. True of any other kind of task.
    pub(super) fn leg_keeps_its_terms(&self, context: &PlanContext) -> bool {
        let Some(leg) = self.leg() else { return true };
        let routes: Vec<_> = self.booked_paths().map(|allocation| &allocation.route).collect();
        routes.iter().all(|route| leg.max_rtt_us.is_none_or(|most| route.rtt_us <= most))
            && (!leg.protect || matches!(routes[..], [a, b] if context.route_table.are_disjoint(a, b)))
    }

    pub(super) fn rebook_leg(&mut self, context: &mut PlanContext, now: Time) -> bool {
        let Some(need) = self.need(context, now) else { return false };
        let placed = planner::reserve(&mut context.calendar, &mut context.route_table, &[need], &mut context.rng, now);
        placed.map(|placements| placements.into_iter().for_each(|placement| self.settle_on(placement))).is_ok()
    }

    /// The part of its booking that can be counted on.
    fn sure_part(&self, need: &PairRequest, now: Time) -> Booking {
        let cap = |way| need.known.iter().find(|(id, ..)| *id == way).map_or(Rate::ZERO, |(.., cap)| *cap);
        if !need.protect && !need.by_prefix {
            return self.booking.capped(cap);
        }
        // It uses one path at a time.
        let alone = |it: &Allocation| self.booking.capped(|way| if way == it.id { cap(way) } else { Rate::ZERO });
        self.booked_paths().map(alone).max_by_key(|booking| booking.bits_after(now)).unwrap_or_default()
    }

    /// Enters its booking as if all its paths worked, and says whether it could then keep it.
    fn enter_as_repaired(&self, context: &mut PlanContext, now: Time) -> bool {
        let ways = self.ways(&mut context.calendar, |it| if it.retired { Rate::ZERO } else { Rate::MAX });
        let fits = self.booking.fits(&ways, now);
        context.calendar.put(self.id, Entry::firm(ways, self.booking.clone()));
        fits && !context.calendar.overbooks(self.id, now) && self.leg_keeps_its_terms(context)
    }

    /// Moves as much as fits to paths that work. Returns what is left of the guarantee, in words.
    pub(super) fn salvage_leg(&mut self, context: &mut PlanContext, now: Time) -> String {
        let Some(need) = self.need(context, now) else { return String::new() };
        let (from, to) = need.window;
        let placement =
            planner::best_effort(&mut context.calendar, &mut context.route_table, &need, &mut context.rng, now);
        let mut sure = self.sure_part(&need, now);
        // Paths that are only failing keep what cannot move, or others would take it before they are repaired.
        let intact = self.enter_as_repaired(context, now) && self.booking.least(from, to) >= need.rate;
        if !intact || placement.booking.bits_after(from) > sure.bits_after(from) {
            let before = self.booking.clone();
            sure = placement.booking.clone();
            self.settle_on(placement);
            if intact && !need.protect && !need.by_prefix {
                self.booking = sure.topped_up(&before, need.rate);
                if !self.enter_as_repaired(context, now) {
                    self.booking = sure.clone();
                }
            }
        }
        let left = sure.least(from, to);
        let partly = sure.bits_after(from) > 0;
        match left {
            left if left >= need.rate => format!("{left} is still guaranteed, but with no protection"),
            Rate::ZERO if partly => "nothing is guaranteed for part of its window".into(),
            Rate::ZERO => "nothing is guaranteed until a path has capacity again".into(),
            left => format!("{left} of {} is still guaranteed", need.rate),
        }
    }

    /// Takes in the reports of the source and the destination, unless one of them is `absent`. A reservation needs no
    /// agents, so their absence says nothing about its paths. With prefixes, neither does a firewall between them.
    pub(super) fn watch_leg(&mut self, heard: [&LastReport; 2], absent: Option<Name>, now: Time) {
        let reports = heard.map(|heard| {
            let report = heard.report.as_ref().map(|(report, _)| report);
            report.filter(|report| absent.is_none() && report.attempt == self.pairing.attempt)
        });
        self.status.absent = absent;
        self.status.duties = reports.map(|report| report.map(|it| it.duties.clone()).unwrap_or_default());
        for (side, report) in (0..2).filter_map(|side| Some((side, reports[side]?))) {
            self.meter.hear(side, report.paths.iter().map(|path| path.delivered_bytes).fold(0, u64::saturating_add));
            let used = report.paths.iter().fold(0, |sum: u64, path| sum.saturating_add(path.health.rate_bps.0));
            self.observe_usage(if report.wants_more { Rate::MAX } else { Rate(used) }, now);
        }
        let report = reports[0];
        let only_agents = self.leg().is_some_and(|leg| leg.prefixes.is_none());
        let any_up = |report: &Report| report.paths.iter().any(|path| path.health.state == PathState::Up);
        self.status.met = report.is_some_and(|report| only_agents || self.status.met || any_up(report));
        match report.filter(|_| self.status.met) {
            Some(report) => {
                self.absorb_health(report, now);
                self.add_other_direction(report, reports[1]);
            }
            None => {
                self.allocations.iter_mut().for_each(|it| (it.health, it.down_since) = (PathHealth::default(), None))
            }
        }
    }

    /// A leg's path shows its busier direction's rate, and the bytes of both.
    fn add_other_direction(&mut self, source: &Report, destination: Option<&Report>) {
        for back in destination.iter().flat_map(|report| &report.paths) {
            let forth = source.paths.iter().find(|path| path.allocation == back.allocation);
            if let Some((path, forth)) = self.allocations.iter_mut().find(|it| it.id == back.allocation).zip(forth) {
                path.health.rate_bps = forth.health.rate_bps.max(back.health.rate_bps);
                path.delivered.1 = forth.delivered_bytes.saturating_add(back.delivered_bytes);
            }
        }
    }

    pub fn observe_usage(&mut self, rate: Rate, now: Time) {
        if self.leg().is_some_and(|leg| leg.burst.is_some() && rate.0 >= leg.rate.0 / 10 * 9) {
            // In whole seconds, so that it is not stored again at every report.
            self.status.busy_until = Some((now + BUSY_FOR).trunc_subsecs(0));
        }
    }

    /// Whether all that is booked for this moment on paths that work is in force, and that is something.
    pub fn is_in_force(&self, now: Time) -> bool {
        let due = self.booking.at(now).filter(|_| now >= self.start());
        let working = || self.allocations.iter().filter(|it| it.down_since.is_none());
        due.is_some_and(|due| {
            working().any(|it| !due.rate(it.id).is_zero()) && working().all(|it| it.in_force(now) >= due.rate(it.id))
        })
    }

    /// A risk that no booking can mend: the rate is due, and for a while has not been there.
    pub(super) fn watch_force(&mut self, now: Time) -> Option<String> {
        let due = self.leg().is_some() && now >= self.start() && !self.status.held_back;
        let short = due && (!self.is_in_force(now) || self.booked_paths().any(|it| it.down_since.is_some()));
        self.status.short_since = short.then(|| self.status.short_since.unwrap_or(now));
        let overdue = self.status.short_since.is_some_and(|since| now >= since + SHORT_FOR);
        overdue.then(|| NOT_IN_FORCE.into())
    }

    pub fn as_pair(&self, now: Time) -> Option<Pair> {
        let leg = self.leg()?;
        let overflow = self.overflow_paths().map(|it| it.in_force(now).saturating_sub(it.probe_rate(false)));
        let working = || self.booked_paths().filter(|it| it.down_since.is_none());
        let rates = working().map(|allocation| allocation.in_force(now)).chain(overflow);
        let booked = self.booking.capped(|way| if working().any(|it| it.id == way) { Rate::MAX } else { Rate::ZERO });
        let (from, to) = leg.window(now);
        let open = !self.is_final() && from < to;
        Some(Pair {
            between: [self.source.name.clone(), self.destination.name.clone()],
            booked_bps: if open { booked.least(from, to).min(leg.rate) } else { Rate::ZERO },
            in_force_bps: match (open && now >= leg.start, leg.protect) {
                (false, _) => Rate::ZERO,
                (true, true) => rates.max().unwrap_or_default(),
                (true, false) => rates.sum(),
            },
            paths: self.paths(),
        })
    }
}
