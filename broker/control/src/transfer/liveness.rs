//! Judges a transfer's agents: whether one is away or silent, whether they can meet, and whether others should step in.

use std::collections::BTreeSet;

use chrono::TimeDelta;
use spanlease_model::{
    Name, Time,
    options::MAX_PAIRS,
    problem::{Code, Failure},
};
use spanlease_protocol::message::{Report, Stage};

use super::{Transfer, waits::not_answering};
use crate::{
    agents::{AgentSnapshot, AgentState, Member},
    task::{Booked, Observation, SPARE_LASTS, blocked_ports},
};

/// An agent reports as soon as it has a grant, and then at least every second, or as seldom as it is told to.
const FIRST_REPORT_WITHIN: TimeDelta = TimeDelta::seconds(1);
const REPORT_WITHIN: TimeDelta = TimeDelta::seconds(3);
/// Beyond the controllers' lead time, how long a new transfer's agents have to reach each other.
pub(super) const MEET_WITHIN: TimeDelta = TimeDelta::seconds(6);
/// A transfer that has been neither scanned nor admitted yet waits this long for an agent.
pub(super) const SCAN_WAITS: TimeDelta = TimeDelta::seconds(60);
/// An agent that turns up is worth a new attempt if this many seconds of work are left, and the attempt is not new.
const JOIN_IF_LEFT: f64 = 60.0;
const JOIN_AFTER: TimeDelta = TimeDelta::seconds(10);

pub(super) struct Liveness {
    pub(super) absent: Option<Name>,
    pub(super) long_absent: bool,
    pub(super) silent: Option<Name>,
    /// The agent that was missed is back, and only now can the two begin to look for each other.
    pub(super) returned: bool,
    /// A pair that has met while others cannot, and that should do all the work.
    pub(super) only_pair: Option<u8>,
    /// What ends the transfer unless it still has time.
    pub(super) failure: Option<Failure>,
}

pub(super) fn assess(transfer: &Transfer, seen: &Observation) -> Liveness {
    let (Transfer { task, progress, waits, .. }, now) = (transfer, seen.now);
    let (reports, name) = (task.reports(seen.snapshot), |side: usize| &task.header.ends()[side].name);
    let away = task.pairing.absence(seen.agents(), seen.watching_since, now);
    let present = away.iter().all(TimeDelta::is_zero);
    let before_scan = progress.remaining().is_none();
    let never_met = before_scan && task.allocations.iter().all(|it| it.delivered == (0, 0) && it.is_unanswered());
    // A pause changes the paths that the peer reports, so only the agent's return ends it.
    let gone = reports.gone(away, |side| never_met || waits.absent() == Some(name(side)));
    let is_silent = |side: usize| {
        let first_due = task.pairing.attempt_began().max(seen.watching_since) + FIRST_REPORT_WITHIN;
        reports.last()[side].refusal.is_none()
            && now > reports.timed(side).map_or(first_due, |(_, at)| *at + REPORT_WITHIN + seen.context.report_every)
    };
    let silent = (0..2).find(|&side| (never_met || reports.is_cut_off(side)) && is_silent(side));
    let returned = never_met && gone.or(silent).is_none() && waits.misses_an_agent();

    let began = if returned { now } else { task.pairing.attempt_began() }.max(seen.watching_since);
    let settings = &seen.context.settings;
    let set_up = task.allocations.lead(settings) + settings.time_to_light(task.allocations.links());
    let overdue = present && now > began + MEET_WITHIN + seen.context.report_every + set_up;
    let is_apart = |pair: &u8| {
        let mut own = task.allocations.iter().filter(|it| it.pair == *pair && !it.retired);
        own.all(|it| it.delivered.1 == 0 && it.is_unanswered())
    };
    let pairs = || 0..=task.pairing.other_pairs();
    let some_apart = overdue && !progress.is_scanned() && pairs().any(|pair| is_apart(&pair));

    // One that has a promise waits for its agents, however far its scan has come.
    let may_give_up = before_scan && !transfer.is_booked();
    let failure = match ((0..2).find(|&side| away[side] > SCAN_WAITS), silent) {
        (Some(side), _) if may_give_up => {
            Some(Failure::new(Code::EndpointOffline, format!("endpoint {} has no agent connected", name(side))))
        }
        (_, Some(side)) if may_give_up && never_met && present && now > began + SCAN_WAITS => {
            Some(Failure::new(Code::EndpointOffline, not_answering(name(side))))
        }
        (_, None) if never_met && overdue => {
            let mut circuits = task.allocations.links().filter(|link| settings.tiers(link).is_some());
            let of_carrier =
                || circuits.find_map(|link| Some(format!("link {link} is {}", settings.trouble(link, now)?)));
            Some(Failure::new(
                Code::Unreachable,
                task.grants.refusal().cloned().or_else(of_carrier).unwrap_or_else(|| blocked_ports(task)),
            ))
        }
        _ => None,
    };
    Liveness {
        absent: gone.map(name).cloned(),
        long_absent: away.iter().any(|away| *away > SPARE_LASTS),
        silent: silent.map(name).cloned(),
        returned,
        only_pair: pairs().find(|pair| some_apart && !is_apart(pair)),
        failure,
    }
}

/// The pairs that the agents now make.
pub(super) fn possible_pairs(
    transfer: &Transfer,
    agents: &[AgentState],
    watching_since: Time,
    now: Time,
) -> Vec<[Member; 2]> {
    let (ends, most) = (transfer.header().ends(), transfer.spec.options.max_pairs.unwrap_or(MAX_PAIRS));
    transfer.task.pairing.possible_pairs((ends, transfer.storage_needs()), most, agents, watching_since, now)
}

/// New pairs and the reason, if an agent has restarted, has gone while others can do its part, or has come to help.
pub(super) fn better_pairs(transfer: &Transfer, seen: &Observation) -> Option<(Vec<[Member; 2]>, String)> {
    let (task, rate) = (&transfer.task, transfer.throughput.rate());
    let pairs =
        Some(possible_pairs(transfer, seen.agents(), seen.watching_since, seen.now)).filter(|it| !it.is_empty())?;
    let runs = |pairs: &[[Member; 2]], side: usize| {
        BTreeSet::from_iter(pairs.iter().map(|pair| (pair[side].party.agent, pair[side].hello.boot_id)))
    };
    let changes = [0, 1].map(|side| (runs(task.pairing.pairs(), side), runs(&pairs, side)));
    if let Some(side) = changes.iter().position(|(old, new)| !old.is_subset(new)) {
        return Some((pairs, task.agent_restarted(side)));
    }
    let left = transfer.progress.remaining().map_or(0.0, |left| left.bytes as f64 / rate.bytes_per_second());
    let worth_it = !rate.is_zero() && left > JOIN_IF_LEFT && seen.now > task.pairing.attempt_began() + JOIN_AFTER;
    let side = changes.iter().position(|(old, new)| worth_it && old != new)?;
    Some((pairs, format!("another agent of {} joins in", task.header.ends()[side].name)))
}

/// Of a split transfer: the pairs that have stored their files and, if the sources have not all seen the same tree,
/// the pair that has seen most.
pub(super) fn compare_pairs(transfer: &Transfer, snapshot: &AgentSnapshot) -> (Vec<u8>, Option<usize>) {
    let pairing = &transfer.task.pairing;
    let reports: Vec<Option<&Report>> = snapshot
        .by_pair(pairing)
        .iter()
        .map(|[_, last]| last.of_attempt(pairing.attempt()).map(|(it, _)| it))
        .collect();
    let stored = (0..).zip(&reports).filter(|(_, it)| it.is_some_and(|it| it.stage == Stage::Stored));
    let mut digests: Vec<_> = reports.iter().map(|it| it.and_then(|it| it.stats.listing_digest.as_ref())).collect();
    digests.dedup();
    let fullest = (0..reports.len()).rev().max_by_key(|&pair| reports[pair].map(|it| it.stats.listed));
    (stored.map(|(pair, _)| pair).collect(), fullest.filter(|_| digests.len() > 1 && !digests.contains(&None)))
}
