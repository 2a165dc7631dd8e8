//! Turns a task's confirmed rates into the grant that its agents obey, and renews it.
//!
//! A grant is stored with its task before an agent sees it. If the broker is down, agents keep to it until it expires.

use chrono::{SubsecRound, TimeDelta};
use spanlease_api_types::event::EventKind;
use spanlease_model::{Rate, Time, controller::Version, rates::STANDBY_RATE};
use spanlease_planner::Booking;
use spanlease_protocol::grant::{AUDIENCE, Grant, PathGrant, Work};
use uuid::Uuid;

use super::Task;
use crate::{
    agents::{Member, Pairing},
    allocation::{Allocation, Allocations, Round},
    lifecycle::Lifecycle,
};

/// Unrenewed, how long a transfer keeps its guarantee.
const GRANT_LASTS: TimeDelta = TimeDelta::minutes(15);
/// Unrenewed, how long it keeps more than that.
pub(crate) const SPARE_LASTS: TimeDelta = TimeDelta::seconds(60);
const RENEW_EVERY: TimeDelta = TimeDelta::seconds(10);
/// How long a withdrawn grant is kept for the agents to answer. One that is away learns from its absence.
const STOP_WITHIN: TimeDelta = TimeDelta::seconds(5);

/// The part of a grant that depends on the kind of task.
pub(crate) struct GrantTerms {
    pub(crate) work: Work,
    pub(crate) uses_control_rate: bool,
    pub(crate) max_rate: Option<Rate>,
    /// The end of a reservation's window, up to which its grant lasts.
    pub(crate) until: Option<Time>,
    /// The allocations that agents use only in place of the others.
    pub(crate) backups: Vec<Uuid>,
    /// The grant of the leg that carries a transfer, or the transfer of which it is a branch.
    pub(crate) carrier: Option<Uuid>,
    /// A hop's part of its transfer's booking.
    pub(crate) booking: Option<Booking>,
}

impl GrantTerms {
    pub(crate) fn new(work: Work, uses_control_rate: bool) -> Self {
        Self { work, uses_control_rate, max_rate: None, until: None, backups: Vec::new(), carrier: None, booking: None }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Grants {
    issued: Option<Grant>,
    /// Why an agent will not take it.
    refusal: Option<String>,
}

impl Grants {
    pub(super) fn new(issued: Option<Grant>, refusal: Option<String>) -> Self {
        Self { issued, refusal }
    }

    pub(super) fn issued(&self) -> Option<&Grant> {
        self.issued.as_ref()
    }

    pub(crate) fn refusal(&self) -> Option<&String> {
        self.refusal.as_ref()
    }

    pub(super) fn by_pair(&self, pairing: &Pairing, allocations: &[Allocation]) -> Vec<Grant> {
        let Some(issued @ Grant { work: Work::Copy { .. }, carrier: None, .. }) = &self.issued else {
            return Vec::from_iter(self.issued.clone());
        };
        let part = |(pair, [source, destination]): (u8, &[Member; 2])| {
            let (source, destination) = (source.party.clone(), destination.party.clone());
            let mut grant = Grant { id: pairing.grant_id(pair), source, destination, ..issued.clone() };
            grant.paths.retain(|path| allocations.iter().any(|it| (it.id, it.pair) == (path.allocation, pair)));
            if let Work::Copy { terms, .. } = &mut grant.work {
                terms.pair = pair;
            }
            grant
        };
        (0..).zip(pairing.pairs()).map(part).collect()
    }

    pub(super) fn set_refusal(&mut self, refusal: Option<String>, lifecycle: &mut Lifecycle, now: Time) {
        if let Some(message) = refusal.as_ref().filter(|_| self.refusal.is_none()) {
            lifecycle.note(EventKind::GrantRefused, message, now);
        }
        self.refusal = refusal;
    }

    /// Issues the draft under the next version, unless the last grant says the same and is recent.
    pub(super) fn renew(&mut self, draft: Grant, allocations: &mut Allocations, now: Time) {
        let is_current = |old: &Grant| {
            let recent = now + SPARE_LASTS < old.spare_until + RENEW_EVERY;
            // A reservation's expiry is fixed, so a new one is a change of terms.
            let slides = !matches!(draft.work, Work::Live { .. });
            let fresh = if old.exp == draft.exp { recent || old.spare_until == draft.exp } else { recent && slides };
            fresh
                && (old.attempt, old.version.epoch, old.paused, old.max_rate_bps)
                    == (draft.attempt, draft.version.epoch, draft.paused, draft.max_rate_bps)
                && (&old.work, &old.paths) == (&draft.work, &draft.paths)
        };
        if !self.issued.as_ref().is_some_and(is_current) {
            self.issued = Some(Grant { version: allocations.next_version(draft.version.epoch), ..draft });
        }
    }

    /// Forgets the grant once the agents have `stopped`, or have had the time to.
    pub(super) fn withdraw(&mut self, stopped: bool, ended_at: Option<Time>, now: Time) {
        self.issued.take_if(|_| stopped || ended_at.is_some_and(|at| now > at + STOP_WITHIN));
    }
}

fn path_grant(task: &Task, allocation: &Allocation, terms: &GrantTerms, round: &Round) -> Option<PathGrant> {
    let (allocated, route) = (!allocation.granted.is_zero(), &allocation.route);
    let users = route.hops.iter().filter_map(|hop| round.control_users.get(&hop.link)).max().map_or(1, |count| *count);
    // Rounded in a crowd, so that one more seldom changes every grant.
    let users = if users > 8 { users.next_power_of_two() } else { users };
    let control_rate = Rate(route.control_rate.0 / users).min(terms.max_rate.unwrap_or(Rate::MAX)).max(Rate::MIN);
    let unbooked = if terms.uses_control_rate { control_rate } else { STANDBY_RATE };
    let booking = terms.booking.as_ref().unwrap_or(task.booking());
    Some(PathGrant {
        allocation: allocation.id,
        links: route.links(),
        steering: allocation.steering.filter(|_| !allocation.retired)?,
        rtt_us: route.rtt_us,
        shared: route.is_shared(),
        allocated,
        forward_bps: if allocated { allocation.granted } else { unbooked },
        reverse_bps: if allocated { task.allocations.reverse_rate(allocation.granted) } else { unbooked },
        guaranteed_bps: task.split().guarantee(allocation, booking, round.now),
        guaranteed_until: booking.at(round.now).map_or(Time::UNIX_EPOCH, |segment| segment.end),
        symmetric: task.allocations.is_symmetric(),
        controlled: route.is_steered(),
        tcp: allocated && route.is_steered() && allocation.steers_tcp(),
        backup: terms.backups.contains(&allocation.id),
    })
}

/// The grant that a task should have now, but for its sequence number. `None` while it has no agents.
pub(super) fn draft(task: &Task, terms: GrantTerms, round: &Round) -> Option<Grant> {
    let [source, destination] = task.pairing.pairs().first()?.each_ref().map(|member| member.party.clone());
    let granted = task.allocations.iter().filter(|allocation| !allocation.granted.is_zero());
    let longest = terms.until.map_or(round.now + GRANT_LASTS, |end| end + TimeDelta::milliseconds(999));
    let exp = granted.filter_map(Allocation::confirmed_until).fold(longest, Time::min).trunc_subsecs(0);
    Some(Grant {
        aud: AUDIENCE.into(),
        exp,
        id: task.grant_id(0),
        task: task.header.id,
        attempt: task.pairing.attempt(),
        version: Version { epoch: round.epoch, sequence: 0 },
        source,
        destination,
        max_rate_bps: terms.max_rate,
        spare_until: exp.min(round.now + SPARE_LASTS),
        paths: task.allocations.iter().filter_map(|it| path_grant(task, it, &terms, round)).collect(),
        carrier: terms.carrier,
        // Any other task is paused by giving it no rate.
        paused: terms.carrier.is_some() && task.paused,
        work: terms.work,
    })
}
