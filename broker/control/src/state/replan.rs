//! Plans again after a change to the network or to a limit, and says what that did.

use std::collections::{BTreeMap, BTreeSet};

use spanlease_api_types::{
    event::EventKind,
    network::{Impact, MAX_LISTED_RISKS, Risk},
    task::TaskKind,
};
use spanlease_model::{Name, Time};
use uuid::Uuid;

use super::BrokerState;
use crate::{
    context::PlanContext,
    record::Record,
    reservation::NOT_IN_FORCE,
    settings::Settings,
    task::{Booked, Task},
};

/// A record's id, and the index of one of its tasks.
type TaskKey = (Uuid, usize);

/// What became of a task. A record counts by the last of these that any of its tasks has.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    Moved,
    Recovered,
    /// It was at risk, and has no less than it had.
    Unchanged,
    Harmed(String),
}

fn crosses(task: &Task, links: &BTreeSet<Name>) -> bool {
    !links.is_empty() && task.allocations.iter().flat_map(|it| &it.route.hops).any(|hop| links.contains(&hop.link))
}

impl BrokerState {
    fn task(&self, (id, index): TaskKey) -> Option<&Task> {
        self.records.get(id)?.tasks().nth(index)
    }

    fn edit_booked(&mut self, (id, index): TaskKey) -> Option<(&mut dyn Booked, &mut PlanContext)> {
        Some((self.records.edit(id)?.bookable_mut().nth(index)?, &mut self.context))
    }

    /// Puts new settings in force. Transfers give way before reservations, and newer promises before older ones.
    pub fn reconfigure(&mut self, settings: Settings, now: Time) -> Impact {
        let old = self.context.configure(settings);
        let altered = self.context.settings.altered_since(&old);
        self.book_again_at(&self.context.settings.redeclared_since(&old), now);
        let in_the_way = self.records.iter().filter(|it| {
            it.as_schedule().is_some_and(|it| it.crosses(&altered) || it.is_in_the_way(&self.context, now))
        });
        for id in Vec::from_iter(in_the_way.map(Record::id)) {
            self.records.edit_schedule(id).into_iter().for_each(|schedule| schedule.release(&mut self.context));
        }
        let (new, tenants) = (&self.context.settings, old.relays.keys());
        let lost_relays = BTreeSet::from_iter(tenants.copied().filter(|it| old.relays_of(*it) != new.relays_of(*it)));
        let touched = |task: &Task| crosses(task, &altered) || lost_relays.contains(&task.header().tenant.id);
        let drained = |settings: &Settings| BTreeSet::from_iter(settings.drained(now).cloned());
        let displaced = self.sending_on(&(&drained(&self.context.settings) - &drained(&old)));
        self.former_settings.get_or_insert(old);

        let overbooked = self.context.calendar.on_overbooked_resources(now);
        let mut affected: Vec<(bool, TaskKey)> = Vec::new();
        for record in self.records.iter() {
            for (index, it) in record.bookable().enumerate().filter(|(_, it)| it.is_booked()) {
                let task = it.task();
                if task.guarantee.risk().is_some() || overbooked.contains(&task.header().id) || touched(task) {
                    affected.push((record.as_transfer().is_some(), (record.id(), index)));
                }
            }
        }
        affected.sort_unstable();

        // Each one that has to be planned again, and if it was at risk already, how much it had left.
        let mut unplanned: Vec<(TaskKey, Option<u128>)> = Vec::new();
        for &(is_transfer, key) in affected.iter().rev() {
            let Some(task) = self.task(key) else { continue };
            let (id, left) = (task.header().id, task.guarantee.risk().map(|_| task.booking().bits_after(now)));
            if left.is_none() && !touched(task) && !self.context.calendar.overbooks(id, now) {
                continue;
            }
            let Some((it, context)) = self.edit_booked(key) else { continue };
            it.follow_topology(context, now);
            let sound = it.is_sound(context, now);
            // What a transfer has kept of a broken promise must not stand in the way of a whole one.
            if sound && !(is_transfer && left.is_some()) {
                it.book(context, now);
            } else {
                context.calendar.remove(id);
            }
            unplanned.extend((!sound || left.is_some()).then_some((key, left)));
        }

        unplanned.reverse();
        let mut broken = Vec::new();
        for &(key, _) in &unplanned {
            let is_transfer = self.records.transfer(key.0).is_some();
            let Some((it, context)) = self.edit_booked(key) else { continue };
            match it.rebook(context, now) {
                true => {}
                false if is_transfer => broken.push(key),
                false => it.book_best_effort(context, now),
            }
        }
        for key in broken {
            self.edit_booked(key).into_iter().for_each(|(it, context)| it.book_best_effort(context, now));
        }
        let planned = BTreeSet::from_iter(unplanned.iter().map(|(key, _)| *key));
        unplanned.extend(displaced.into_iter().filter(|key| !planned.contains(key)).map(|key| (key, None)));
        self.impact(&unplanned, now)
    }

    /// The tasks that have bandwidth on one of these links now, whether or not it is booked.
    fn sending_on(&self, links: &BTreeSet<Name>) -> Vec<TaskKey> {
        let sends = |task: &Task| {
            task.allocations
                .iter()
                .any(|it| it.carries_data() && it.route.hops.iter().any(|hop| links.contains(&hop.link)))
        };
        let records = self.agenda.awake().iter().filter(|_| !links.is_empty()).filter_map(|id| self.records.get(*id));
        let tasks =
            records.flat_map(|record| record.bookable().enumerate().map(move |(index, it)| (record, index, it)));
        let hops_send = |record: &Record| record.as_transfer().is_some() && record.tasks().skip(1).any(sends);
        let sending = tasks.filter(|(record, _, it)| it.is_booked() && (sends(it.task()) || hops_send(record)));
        sending.map(|(record, index, _)| (record.id(), index)).collect()
    }

    fn impact(&mut self, planned: &[(TaskKey, Option<u128>)], now: Time) -> Impact {
        let mut outcomes: BTreeMap<Uuid, Outcome> = BTreeMap::new();
        for &(key @ (id, _), left) in planned {
            let Some(task) = self.task(key) else { continue };
            // A booking that is whole again takes the controllers a moment, and counts as recovered.
            let outcome = match (left, task.guarantee.risk().filter(|risk| *risk != NOT_IN_FORCE)) {
                (None, None) => Outcome::Moved,
                (Some(_), None) => Outcome::Recovered,
                (Some(left), Some(_)) if task.booking().bits_after(now) >= left - left / 100 => Outcome::Unchanged,
                (_, Some(reason)) if self.records.reservation(id).is_some() => {
                    Outcome::Harmed(format!("{}: {reason}", task.header().label()))
                }
                (_, Some(reason)) => Outcome::Harmed(reason.clone()),
            };
            let worst = outcomes.remove(&id).into_iter().fold(outcome, Outcome::max);
            outcomes.insert(id, worst);
        }
        let mut impact = Impact::default();
        for (id, outcome) in outcomes {
            let Some(record) = self.records.edit(id) else { continue };
            match outcome {
                Outcome::Unchanged => impact.still_at_risk += 1,
                Outcome::Recovered => impact.recovered += 1,
                Outcome::Moved => {
                    impact.moved += 1;
                    record.note(
                        EventKind::Replanned,
                        "the network has changed, and the promise holds on a new booking",
                        now,
                    );
                }
                Outcome::Harmed(reason) => {
                    impact.at_risk += 1;
                    let kind =
                        if matches!(record, Record::Transfer(_)) { TaskKind::Transfer } else { TaskKind::Reservation };
                    if impact.risks.len() < MAX_LISTED_RISKS {
                        impact.risks.push(Risk { id, kind, tenant: record.tenant().name.clone(), reason });
                    }
                }
            }
        }
        impact
    }
}
