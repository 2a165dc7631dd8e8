//! What must hold at every moment, and at the end. It adds up rates by itself, and does not ask the calendar.

use std::{collections::BTreeMap, fmt};

use anyhow::{Result, ensure};
use chrono::TimeDelta;
use spanlease_api_types::{
    event::{Event, EventKind},
    state::State,
    task::Task,
};
use spanlease_control::{Record, Settings};
use spanlease_model::{Name, Rate, Time, problem::Code, topology::Hop};

use crate::{broker::Database, controller::Controller};

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Tally {
    pub(crate) faults: u32,
    pub(crate) seconds: i64,
    pub(crate) refused: u32,
    pub(crate) kept: u32,
    pub(crate) missed: u32,
    /// Of those, the ones that could not be announced, since no broker was running.
    missed_with_no_broker: u32,
    /// For each of the others, how many milliseconds before its deadline it was last put at risk.
    warnings: Vec<i64>,
    /// Those that failed after their deadline, since no path had ever joined their agents.
    never_met: u32,
    /// Of all the deadlines that were admitted.
    pub(crate) along_trees: u32,
    /// How often rate control has held a lane below its grant.
    pub(crate) throttled_steps: u64,
    /// The most records that were awake at once.
    pub(crate) most_awake: usize,
}

impl Tally {
    pub(crate) fn add(&mut self, other: &Self) {
        (self.faults, self.seconds) = (self.faults + other.faults, self.seconds + other.seconds);
        (self.refused, self.kept, self.missed) =
            (self.refused + other.refused, self.kept + other.kept, self.missed + other.missed);
        self.missed_with_no_broker += other.missed_with_no_broker;
        self.throttled_steps += other.throttled_steps;
        self.never_met += other.never_met;
        self.along_trees += other.along_trees;
        self.most_awake = self.most_awake.max(other.most_awake);
        self.warnings.extend(&other.warnings);
        self.warnings.sort_unstable();
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            faults,
            seconds,
            refused,
            kept,
            missed,
            missed_with_no_broker: unseen,
            most_awake,
            along_trees,
            never_met,
            ..
        } = self;
        let warning = self.warnings.get(self.warnings.len() / 2).map_or(0.0, |ms| *ms as f64 / 1e3);
        write!(
            f,
            "{faults} faults in {seconds} virtual seconds, with up to {most_awake} tasks at once. Nothing was overbooked or leaked. "
        )?;
        write!(
            f,
            "Of the deadlines, {refused} were refused, {kept} kept and {missed} missed, {along_trees} of these two along trees. {unseen} passed while no broker ran; "
        )?;
        write!(f, "every other miss was at risk before, at the median by {warning:.1} s. ")?;
        write!(f, "{never_met} of the missed ones failed, as their agents had never met.")
    }
}

fn within<'a>(
    what: &str,
    flows: impl Iterator<Item = (&'a [Hop], Rate, Rate)>,
    capacity: impl Fn(&Name) -> Rate,
) -> Result<()> {
    let mut load: BTreeMap<Hop, u64> = BTreeMap::new();
    for (hop, forward, reverse) in
        flows.flat_map(|(hops, forward, reverse)| hops.iter().map(move |hop| (hop, forward, reverse)))
    {
        *load.entry(hop.clone()).or_default() += forward.0;
        *load.entry(hop.reversed()).or_default() += reverse.0;
    }
    load.iter().try_for_each(|(hop, load)| {
        ensure!(*load <= capacity(&hop.link).0, "{load} bit/s are {what} on {hop:?}");
        Ok(())
    })
}

fn stated(settings: &Settings, link: &Name) -> Rate {
    settings.topology.link(link).map_or(Rate::ZERO, |link| link.capacity_bps)
}

pub(crate) fn controller(controller: &Controller, settings: &Settings, now: Time) -> Result<()> {
    within("provisioned", controller.held(now).map(|it| (&it.hops[..], it.forward_bps, it.reverse_bps)), |link| {
        stated(settings, link)
    })
}

/// `flows` are what tasks are booked at one time.
pub(crate) fn bookings(flows: &[(Vec<Hop>, Rate, bool)], settings: &Settings) -> Result<()> {
    let known = |link: &Name| match settings.conditions.get(link) {
        Some(condition) if condition.down => Rate::ZERO,
        condition => condition.and_then(|it| it.reported_capacity_bps).unwrap_or(stated(settings, link)),
    };
    within(
        "booked",
        flows.iter().map(|(hops, rate, both_ways)| (&hops[..], *rate, if *both_ways { *rate } else { Rate::ZERO })),
        known,
    )
}

/// `outages` are the times in which no broker ran.
pub(crate) fn at_the_end(
    database: &Database,
    controller: &Controller,
    outages: &[(Time, Time)],
    tally: &mut Tally,
    now: Time,
) -> Result<()> {
    let leaked = Vec::from_iter(controller.held(now));
    ensure!(leaked.is_empty() && database.grants.is_empty(), "these have leaked: {leaked:?} {:?}", database.grants);
    for (json, events) in database.records.values() {
        let record = Record::from_json(json)?;
        ensure!(!record.is_live(), "this has not ended: {json} {events:#?}");
        let Some(Task::Transfer(transfer)) = record.view(false, now) else { continue };
        let Some(deadline) = transfer.deadline.filter(|_| transfer.part_of.is_none()) else { continue };
        tally.along_trees += u32::from(transfer.quote.is_some() && !transfer.trees.is_empty());
        if transfer.quote.is_none() {
            tally.refused += 1;
            continue;
        }
        let is_late = transfer.finished_at > Some(deadline);
        let is_unreachable = transfer.error.as_ref().is_some_and(|it| it.code == Code::Unreachable);
        let never_met = is_unreachable && is_late && transfer.transferred_bytes == 0;
        tally.never_met += u32::from(never_met);
        let state = transfer.state;
        ensure!(state == State::Succeeded || never_met, "this was admitted, and is {state}: {events:#?}");
        ensure!(is_late == transfer.late, "this says the wrong thing of its deadline: {transfer:?}");
        let is_news = |it: &&Event| it.at < deadline && matches!(it.kind, EventKind::AtRisk | EventKind::OnTrack);
        let warned = events.iter().rfind(is_news).filter(|last| last.kind == EventKind::AtRisk);
        match (is_late, warned) {
            (false, _) => tally.kept += 1,
            (true, Some(warning)) => tally.warnings.push((deadline - warning.at).num_milliseconds()),
            (true, None) => {
                let was_down =
                    outages.iter().any(|(from, to)| *from < deadline && deadline - TimeDelta::milliseconds(200) < *to);
                ensure!(was_down, "this missed its deadline of {deadline} with no warning: {events:#?}");
                tally.missed_with_no_broker += 1;
            }
        }
        tally.missed += u32::from(is_late);
    }
    Ok(())
}
