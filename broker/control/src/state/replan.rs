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
    context::{ASSUMED_FILES_PER_S, Settings},
    record::Record,
    task::{NOT_IN_FORCE, Task},
};

/// A record's id, and the index of one of its tasks.
type Seat = (Uuid, usize);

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
    fn seat(&mut self, (id, index): Seat) -> Option<(&mut Task, &mut crate::context::PlanContext)> {
        Some((self.records.edit(id)?.tasks_mut().get_mut(index)?, &mut self.context))
    }

    /// Puts new settings in force. Transfers give way before reservations, and newer promises before older ones.
    pub fn reconfigure(&mut self, settings: Settings, now: Time) -> Impact {
        let old = self.context.configure(settings);
        let altered = self.context.settings.altered_since(&old);
        // The calendar does not count files, so it cannot tell which promises a lower rate of them breaks.
        let files_per_s =
            |settings: &Settings, id: Uuid| settings.limits(id).files_per_s.unwrap_or(ASSUMED_FILES_PER_S);
        let endpoints = self.context.settings.endpoints.keys().copied();
        let slower = BTreeSet::from_iter(
            endpoints.filter(|id| files_per_s(&self.context.settings, *id) < files_per_s(&old, *id)),
        );
        let slowed = |task: &Task| [&task.source, &task.destination].iter().any(|end| slower.contains(&end.endpoint));
        let touched = |task: &Task| crosses(task, &altered) || slowed(task);
        self.former_settings.get_or_insert(old);

        let suspects = self.context.calendar.on_overbooked_resources(now);
        let mut seats: Vec<(bool, Seat)> = Vec::new();
        for record in self.records.iter() {
            for (index, task) in record.tasks().iter().enumerate().filter(|(_, task)| task.is_booked()) {
                if task.status.risk.is_some() || suspects.contains(&task.id) || touched(task) {
                    seats.push((task.leg().is_none(), (record.id(), index)));
                }
            }
        }
        seats.sort_unstable();

        // Each one that has to be planned again, and if it was at risk already, how much it had left.
        let mut loose: Vec<(Seat, Option<u128>)> = Vec::new();
        for &(is_transfer, seat) in seats.iter().rev() {
            let Some(task) = self.records.get(seat.0).and_then(|record| record.tasks().get(seat.1)) else { continue };
            let left = task.status.risk.as_ref().map(|_| task.booking.bits_after(now));
            if left.is_none() && !touched(task) && !self.context.calendar.overbooks(task.id, now) {
                continue;
            }
            let Some((task, context)) = self.seat(seat) else { continue };
            task.follow_topology(context, now);
            let sound = task.is_sound(context, now) && !(slowed(task) && task.is_booked_too_fast(context));
            // What a transfer has salvaged of a broken promise must not stand in the way of a whole one.
            if sound && !(is_transfer && left.is_some()) {
                task.book(context, now);
            } else {
                context.calendar.remove(task.id);
            }
            loose.extend((!sound || left.is_some()).then_some((seat, left)));
        }

        loose.reverse();
        let mut broken = Vec::new();
        for &(seat, _) in &loose {
            let Some((task, context)) = self.seat(seat) else { continue };
            match (task.rebook(context, now), task.leg()) {
                (true, _) => {}
                (false, Some(_)) => task.salvage(context, now),
                (false, None) => broken.push(seat),
            }
        }
        for seat in broken {
            self.seat(seat).into_iter().for_each(|(task, context)| task.salvage(context, now));
        }
        self.impact(&loose, now)
    }

    fn impact(&mut self, planned: &[(Seat, Option<u128>)], now: Time) -> Impact {
        let mut outcomes: BTreeMap<Uuid, Outcome> = BTreeMap::new();
        for &((id, index), left) in planned {
            let Some(task) = self.records.get(id).and_then(|record| record.tasks().get(index)) else { continue };
            // A booking that is whole again takes the controllers a moment, and counts as recovered.
            let outcome = match (left, task.status.risk.as_ref().filter(|risk| *risk != NOT_IN_FORCE)) {
                (None, None) => Outcome::Moved,
                (Some(_), None) => Outcome::Recovered,
                (Some(left), Some(_)) if task.booking.bits_after(now) >= left - left / 100 => Outcome::Unchanged,
                (_, Some(reason)) if task.leg().is_some() => Outcome::Harmed(format!("{}: {reason}", task.label())),
                (_, Some(reason)) => Outcome::Harmed(reason.clone()),
            };
            let worst = outcomes.remove(&id).into_iter().fold(outcome, Outcome::max);
            outcomes.insert(id, worst);
        }
        let mut impact = Impact::default();
        for (id, outcome) in outcomes {
            let Some(record) = self.records.edit(id) else { continue };
            match outcome {
                Outcome::Unchanged => {}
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
                        if matches!(record, Record::Task(_)) { TaskKind::Transfer } else { TaskKind::Reservation };
                    if impact.risks.len() < MAX_LISTED_RISKS {
                        impact.risks.push(Risk { id, kind, tenant: record.tenant().name.clone(), reason });
                    }
                }
            }
        }
        impact
    }
}
