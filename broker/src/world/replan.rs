//! Plans again after a change to the network or to a limit, and says what that did.

use std::collections::{BTreeMap, BTreeSet};

use spanlease_model::{
    Name, Time,
    network::{Impact, MAX_LISTED_RISKS, Risk},
    task::TaskKind,
    transfer::EventKind,
};
use uuid::Uuid;

use super::World;
use crate::{
    desk::Settings,
    record::Record,
    task::{NOT_IN_FORCE, Task},
};

/// A record's id, and the index of one of its tasks.
type Seat = (Uuid, usize);

fn crosses(task: &Task, links: &BTreeSet<Name>) -> bool {
    let mut altered = task.allocations.iter().filter(|it| it.route.hops.iter().any(|hop| links.contains(&hop.link)));
    !links.is_empty() && altered.any(|allocation| task.booking.uses(allocation.id))
}

impl World {
    fn seat(&mut self, (id, index): Seat) -> Option<(&mut Task, &mut crate::desk::Desk)> {
        Some((self.records.edit(id)?.tasks_mut().get_mut(index)?, &mut self.desk))
    }

    /// Puts new settings in force. Transfers give way before reservations, and newer promises before older ones.
    pub(crate) fn reconfigure(&mut self, settings: Settings, now: Time) -> Impact {
        let old = self.desk.configure(settings);
        let altered = self.desk.settings.altered_since(&old);
        self.former_settings.get_or_insert(old);

        let suspects = self.desk.calendar.suspects(now);
        let mut seats: Vec<(bool, Seat)> = Vec::new();
        let mut was_at_risk = BTreeMap::new();
        for record in self.records.iter() {
            for (index, task) in record.tasks().iter().enumerate().filter(|(_, task)| task.is_booked()) {
                if task.status.risk.is_some() || suspects.contains(&task.id) || crosses(task, &altered) {
                    seats.push((task.leg().is_none(), (record.id(), index)));
                }
            }
        }
        seats.sort_unstable();

        let (mut displaced, mut waiting) = (Vec::new(), Vec::new());
        for &(_, seat) in seats.iter().rev() {
            let Some(record) = self.records.get(seat.0) else { continue };
            let (task, at_risk) = (&record.tasks()[seat.1], record.risk().is_some());
            if task.status.risk.is_none() && !crosses(task, &altered) && !self.desk.calendar.overbooks(task.id, now) {
                continue;
            }
            let Some((task, desk)) = self.seat(seat) else { continue };
            task.follow_topology(desk, now);
            let sound = task.is_sound(desk, now);
            if sound {
                task.book(desk, now);
            } else {
                desk.calendar.remove(task.id);
            }
            match (task.status.risk.is_some(), sound) {
                (true, _) => waiting.push(seat),
                (false, false) => displaced.push(seat),
                (false, true) => continue,
            }
            was_at_risk.insert(seat.0, at_risk);
        }

        // Whole promises are kept first, before anything is spent on making the best of a broken one.
        let mut broken: Vec<Seat> = displaced.into_iter().rev().chain(waiting.into_iter().rev()).collect();
        broken.retain(|seat| self.seat(*seat).is_some_and(|(task, desk)| !task.rebook(desk, now)));
        for seat in broken {
            self.seat(seat).into_iter().for_each(|(task, desk)| task.salvage(desk, now));
        }
        self.impact(was_at_risk, now)
    }

    fn impact(&mut self, was_at_risk: BTreeMap<Uuid, bool>, now: Time) -> Impact {
        let mut impact = Impact::default();
        for (id, was_at_risk) in was_at_risk {
            let Some(record) = self.records.edit(id) else { continue };
            // A booking that is whole again takes the controllers a moment, and counts as recovered.
            match (was_at_risk, record.risk().filter(|risk| !risk.ends_with(NOT_IN_FORCE))) {
                (true, Some(_)) => {}
                (true, None) => impact.recovered += 1,
                (false, None) => {
                    impact.moved += 1;
                    record.note(
                        EventKind::Replanned,
                        "the network has changed, and the promise holds on a new booking",
                        now,
                    );
                }
                (false, Some(reason)) => {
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
