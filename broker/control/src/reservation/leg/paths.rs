//! What can be read of a leg: which of its paths carry, stand by or overflow, and what it asks for and offers.

use std::time::Duration;

use chrono::{SubsecRound, TimeDelta};
use spanlease_api_types::reservation::Pair;
use spanlease_model::{Rate, Time, gateway::Hello, path_health::PathState, problem::Failure, units::format_duration};
use spanlease_planner::{Booking, Claim, PairRequest, Shortfall, Traffic};
use uuid::Uuid;

use super::Leg;
use crate::{
    agents::{AgentState, Member, StorageNeed, not_connected},
    allocation::Allocation,
    context::PlanContext,
    header::End,
    lifecycle::timestamp,
    task::{ClaimState, blocked_ports, causes_of_risk, describe_slots},
    transfer::ReservationOffer,
};

impl Leg {
    /// In order of preference.
    pub(super) fn booked_paths(&self) -> impl Iterator<Item = &Allocation> {
        self.task.allocations.iter().filter(|allocation| self.task.booking().uses(allocation.id))
    }

    fn rank(&self, allocation: &Allocation) -> Option<usize> {
        self.booked_paths().position(|it| it.id == allocation.id)
    }

    /// Whether it is a standby that takes what the booked path has no room for of a burst. One that is still connecting
    /// does, since its handshakes are slow at a probe's rate.
    fn takes_overflow(&self, allocation: &Allocation) -> bool {
        (self.spec.burst.is_some() && !self.spec.protect && self.spec.prefixes.is_none())
            && !self.task.booking().uses(allocation.id)
            && allocation.needs_probe
            && matches!(allocation.health.state, PathState::Up | PathState::Connecting)
    }

    fn has_overflow(&self, allocation: &Allocation) -> bool {
        self.takes_overflow(allocation) && allocation.granted > allocation.probe_rate(false)
    }

    /// The allocations that its agents use only in place of the others.
    pub(super) fn backups(&self) -> Vec<Uuid> {
        let is_backup =
            |it: &&Allocation| self.rank(it).is_none_or(|rank| self.spec.protect && rank > 0) && !self.has_overflow(it);
        self.task.allocations.iter().filter(is_backup).map(|it| it.id).collect()
    }

    /// Each allocation's rank among those that carry the reservation's prefixes. Empty if none does.
    pub(super) fn preferences(&self, lead: TimeDelta, now: Time) -> Vec<Option<u8>> {
        let carrying = self.task.allocations.iter().filter(|_| self.spec.prefixes.is_some() && !self.task.is_paused());
        carrying.map(|it| self.rank(it).filter(|_| !it.is_down(lead, now)).map(|rank| rank as u8)).collect()
    }

    pub(super) fn traffic(&self) -> Traffic {
        // A pair that has lost its protection has one path, which carries all of its traffic.
        if self.spec.protect && self.task.booking().peak() > self.spec.rate {
            Traffic::Protected
        } else {
            Traffic::Reservation
        }
    }

    /// Whether the booked paths are still short and disjoint enough.
    pub(super) fn keeps_its_terms(&self, context: &PlanContext) -> bool {
        let routes: Vec<_> = self.booked_paths().map(|allocation| &allocation.route).collect();
        routes.iter().all(|route| self.spec.max_rtt_us.is_none_or(|most| route.rtt_us <= most))
            && (!self.spec.protect || matches!(routes[..], [a, b] if context.route_table.are_disjoint(a, b)))
    }

    /// Whether all that is booked for this moment on paths that work is in force, and that is something.
    pub(crate) fn is_in_force(&self, now: Time) -> bool {
        let working = || self.task.allocations.iter().filter(|it| it.down_since.is_none());
        self.task.booking().at(now).filter(|_| now >= self.spec.start).is_some_and(|due| {
            working().any(|it| !due.rate(it.id).is_zero()) && working().all(|it| it.in_force(now) >= due.rate(it.id))
        })
    }

    /// From when until when it has what rate: as much of its booking as is in force, on both paths if it is protected.
    /// While it is paused it has all of it.
    pub(super) fn metered(&self, now: Time) -> Option<(Time, Time, Rate)> {
        let (since, booking) = (now.max(self.spec.start).trunc_subsecs(3), self.task.booking());
        let booked = booking.at(since)?;
        // A booking that is split differently later on still has the same rate then.
        let until = if booking.least(since, self.spec.end) == booked.total() { self.spec.end } else { booked.end };
        // A path that is down has only its probe's rate, which carries nothing.
        let working = self.task.allocations.iter().filter(|it| it.down_since.is_none() || it.carries_data());
        let in_force = working.map(|it| booked.rate(it.id).min(it.in_force(now))).sum();
        Some((since, until, if self.task.is_paused() { booked.total() } else { in_force }))
    }

    pub(crate) fn request(&self, context: &mut PlanContext, now: Time) -> PairRequest {
        let (header, spec, allocations) = (self.header(), &self.spec, &self.task.allocations);
        let listed = context.routes(header);
        let lead = allocations.lead(&context.settings).max(context.settings.lead(listed.iter()));
        let known = allocations.iter().filter(|it| !it.retired);
        PairRequest {
            key: header.id,
            sites: header.ends().map(|end| end.site.clone()),
            owner: header.owner(),
            rate: spec.rate,
            window: ((spec.start - lead).max(now.trunc_subsecs(3)), spec.end),
            lead,
            max_rtt_us: spec.max_rtt_us,
            protect: spec.protect,
            by_prefix: spec.prefixes.is_some(),
            known: known.map(|it| (it.id, it.route.clone(), it.promise_limit(lead, now))).collect(),
        }
    }

    /// It asks for more than its booking only while it is busy.
    pub(super) fn claim_with_burst(&self, context: &mut PlanContext, now: Time) -> Claim {
        let (task, active) = (&self.task, !self.task.is_final());
        let sending = active && !task.is_paused();
        let base =
            task.base_claim(&self.traffic().into(), ClaimState { active, sending, scanning: false }, context, now);
        // Live traffic goes before the tenant's own transfers.
        let mut claim = Claim { deadline: Some(Time::MIN_UTC), max_rate: Rate(u64::MAX), ..base };
        let Some(burst) = self.spec.burst.filter(|_| self.observed.busy_until > Some(now)) else { return claim };
        let probes = task.allocations.iter().filter(|it| !task.booking().uses(it.id)).map(|it| it.probe_rate(false));
        claim.max_rate = Rate(burst.0 << u8::from(self.spec.protect)) + probes.sum();
        if now >= self.spec.start && claim.due.iter().any(|due| !due.is_zero()) {
            let bursts =
                task.allocations.iter().zip(&claim.due).map(|(it, due)| !due.is_zero() || self.takes_overflow(it));
            claim.spare_limit = bursts.map(|bursts| if bursts { burst } else { Rate::ZERO }).collect();
        }
        claim
    }

    /// The part of its booking that can be counted on.
    pub(super) fn sure_part(&self, request: &PairRequest, now: Time) -> Booking {
        let cap = |path| request.known.iter().find(|(id, ..)| *id == path).map_or(Rate::ZERO, |(.., cap)| *cap);
        if !request.protect && !request.by_prefix {
            return self.task.booking().capped(cap);
        }
        // It uses one path at a time.
        let alone =
            |it: &Allocation| self.task.booking().capped(|path| if path == it.id { cap(path) } else { Rate::ZERO });
        self.booked_paths().map(alone).max_by_key(|booking| booking.bits_after(now)).unwrap_or_default()
    }

    pub(super) fn cause_of_risk(&self, context: &mut PlanContext, now: Time) -> String {
        causes_of_risk(&self.task, (Vec::new(), None), context, now).unwrap_or_else(|| {
            let request = self.request(context, now);
            let shortfall = context.shortfall(&[request], now);
            format!("it no longer fits, because of {}", self.name_shortfall(&shortfall, context, now).join(" and "))
        })
    }

    /// What keeps it out.
    pub(crate) fn name_shortfall(&self, shortfall: &Shortfall, context: &PlanContext, now: Time) -> Vec<String> {
        vec![match shortfall {
            Shortfall::NoPath => "the lack of a path in the topology".into(),
            Shortfall::OnlyShared => "a shared link on every path, on which nothing can be guaranteed".into(),
            Shortfall::NoController => {
                "a link with no controller on every path, where prefixes cannot be served".into()
            }
            Shortfall::TooFar(rtt) => {
                format!("the shortest round trip of {}", format_duration(Duration::from_micros(*rtt)))
            }
            Shortfall::NotDisjoint => "the lack of two paths that share no link or risk group".into(),
            Shortfall::NotSteered => "a second path that cannot be steered: each of its links needs a controller, or it must be one link with addresses".into(),
Shortfall::Full(full, _) if full.is_empty() => "the rate that its paths have together".into(),
            Shortfall::Full(full, _) => {
                return describe_slots(full, (self.header(), None), context, now)
                    .into_iter()
                    .map(|it| it.what)
                    .collect();
            }
        }]
    }

    /// Why its agents cannot carry traffic now.
    pub(crate) fn hold_up(&self, now: Time) -> Option<String> {
        let (task, start) = (&self.task, self.spec.start);
        Some(match (task.grants.refusal(), &self.observed.absent) {
            _ if now < start => format!("the reservation begins at {}", timestamp(start)),
            _ if task.is_paused() => "the reservation is paused".into(),
            (Some(refusal), _) => refusal.clone(),
            (_, Some(end)) => not_connected(end),
            _ if task.allocations.iter().any(|it| !it.is_unanswered() && it.carries_data()) => return None,
            _ if task.allocations.iter().all(|it| it.health.state == PathState::Down) => blocked_ports(task),
            _ => "the reservation's rate is not in force on a path that works".into(),
        })
    }

    /// What it offers a transfer from `source`.
    pub(crate) fn offer(&self, source: &End, now: Time) -> ReservationOffer {
        let mut members = self.task.pairing.pairs().first().filter(|_| self.task.issued().is_some()).cloned();
        members.iter_mut().filter(|_| self.header().source != *source).for_each(|members| members.reverse());
        ReservationOffer {
            members,
            rate: self.spec.rate,
            window: (self.spec.start, self.spec.end),
            hold_up: self.hold_up(now),
        }
    }

    /// The agent that does, or would do, one side's work.
    pub(crate) fn agent_at(&self, side: usize, agents: &[AgentState], now: Time) -> Result<Hello, Failure> {
        let member = self.task.pairing.pairs().first().map(|pair| pair[side].party.agent);
        match agents.iter().find(|agent| Some(agent.id) == member && agent.online) {
            Some(agent) => Ok(agent.hello.clone()),
            None => Member::choose(self.header().ends()[side], agents, StorageNeed::Nothing, now).map(|it| it.hello),
        }
    }

    pub(crate) fn view(&self, now: Time) -> Pair {
        let (task, spec) = (&self.task, &self.spec);
        let overflow = task.allocations.iter().filter(|it| self.has_overflow(it));
        let overflow = overflow.map(|it| it.in_force(now).saturating_sub(it.probe_rate(false)));
        let working = || self.booked_paths().filter(|it| it.down_since.is_none());
        let rates = working().map(|allocation| allocation.in_force(now)).chain(overflow);
        let booked =
            task.booking().capped(|path| if working().any(|it| it.id == path) { Rate::MAX } else { Rate::ZERO });
        let (from, to) = spec.window(now);
        let open = !task.is_final() && from < to;
        Pair {
            between: task.header.ends().map(|end| end.name.clone()),
            booked_bps: if open { booked.least(from, to).min(spec.rate) } else { Rate::ZERO },
            in_force_bps: match (open && now >= spec.start, spec.protect) {
                (false, _) => Rate::ZERO,
                (true, true) => rates.max().unwrap_or_default(),
                (true, false) => rates.sum(),
            },
            paths: task.path_views(self.observed.absent.is_some()),
        }
    }
}
