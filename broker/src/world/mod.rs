//! Everything that planning looks at. It does no I/O.
//!
//! A broker keeps its world between transactions. Each transaction ends in [`World::settle`] or [`World::roll_back`].

mod controllers;
mod records;
mod replan;
mod step;
mod survey;
#[cfg(test)]
mod tests;
mod turns;

use std::collections::{BTreeMap, BTreeSet};

use spanlease_model::{
    Time,
    problem::{Code, Failure},
    transfer::EventKind,
};
use uuid::Uuid;

use self::records::Records;
use crate::{
    desk::{Desk, Settings},
    planner::Margins,
    record::{Action, Record},
    task::{AgentState, Heard, Ports, Task},
};

/// How many re-packs one transaction may try.
const REPACKS: u32 = 4;

pub(crate) struct World {
    pub(crate) epoch: u64,
    /// The stored revision that the records reflect. `None` before they are loaded.
    pub(crate) revision: Option<i64>,
    pub(crate) desk: Desk,
    pub(crate) records: Records,
    /// The live records that cannot be read. Nothing is planned for them, and they are never written.
    pub(crate) set_aside: BTreeSet<Uuid>,
    /// The settings from before this transaction, if it has changed them.
    former_settings: Option<Settings>,
}

/// The agents that matter to an operation, and what they have said.
#[derive(Default)]
pub(crate) struct Field {
    pub(crate) agents: Vec<AgentState>,
    /// By grant and agent.
    pub(crate) heard: BTreeMap<(Uuid, Uuid), Heard>,
}

impl Default for World {
    fn default() -> Self {
        let mut desk = Desk::new(Margins::REAL);
        desk.calendar.repacks = REPACKS;
        Self {
            epoch: 0,
            revision: None,
            desk,
            records: Records::default(),
            set_aside: BTreeSet::new(),
            former_settings: None,
        }
    }
}

impl World {
    /// Takes in what is stored, in place of what this world had under the same ids.
    pub(crate) fn load(&mut self, settings: Option<Settings>, records: Vec<Record>, now: Time) {
        if let Some(settings) = settings {
            let old = self.desk.configure(settings);
            self.rest_all_if_paces_differ(&old, now);
        }
        for record in records {
            let id = record.id();
            self.forget(id);
            self.set_aside.remove(&id);
            if record.is_live() {
                for task in record.tasks() {
                    task.book(&mut self.desk, now);
                    task.book_unreleased(&mut self.desk, now);
                }
                self.records.place(record);
                self.records.rest(id, &self.desk.settings, now);
            }
        }
        self.desk.calendar.settle();
    }

    /// Goes on without a stored record that cannot be read.
    pub(crate) fn put_aside(&mut self, id: Uuid) {
        self.forget(id);
        self.set_aside.insert(id);
        self.desk.calendar.settle();
    }

    fn rest_all_if_paces_differ(&mut self, old: &Settings, now: Time) {
        if old.paces != self.desk.settings.paces {
            let ids: Vec<Uuid> = self.records.iter().map(Record::id).collect();
            ids.into_iter().for_each(|id| self.records.rest(id, &self.desk.settings, now));
        }
    }

    fn forget(&mut self, id: Uuid) {
        self.records.take(id).iter().flat_map(Record::tasks).for_each(|task| task.unbook(&mut self.desk.calendar));
    }

    /// Refuses a tenant that has too many unfinished tasks.
    pub(crate) fn check_count(&self, tenant: Uuid) -> Result<(), Failure> {
        match self.desk.settings.terms(tenant).max_tasks {
            most if self.records.count(tenant) < most => Ok(()),
            most => {
                Err(Failure::new(Code::LimitReached, format!("this tenant may have at most {most} unfinished tasks")))
            }
        }
    }

    /// Adds a transfer or a checkup. One that states its volume, or has no path, is admitted or refused here.
    /// One that has to wait for another is promised nothing until its turn. With `agents`, it must find its two among them now.
    pub(crate) fn submit(&mut self, mut task: Task, agents: Option<&[AgentState]>, now: Time) -> Result<(), Failure> {
        self.check_count(task.tenant.id)?;
        task.note(EventKind::Submitted, format!("from {} to {}", task.source.name, task.destination.name), now);
        if let Err(refusal) = self.check_overlap(&task, now) {
            task.refuse(refusal, now);
            self.records.add(Record::Task(Box::new(task)));
            return Ok(());
        }
        if task.ride().is_some() {
            agents.map_or(Ok(()), |agents| task.pair(agents, now))?;
            // That was only a check: its agents are its reservation's.
            task.pairing.members = None;
            let id = task.id;
            self.records.add(Record::Task(Box::new(task)));
            self.follow_carrier(id, now);
            return Ok(());
        }
        task.follow_topology(&mut self.desk, now);
        if let Some(agents) = agents {
            task.pair(agents, now)?;
            task.steer(&mut Ports::in_use(self.records.tasks(&self.records.awake(now))))?;
        }
        if let Some(overlap) = self.first_in_line(&task, now) {
            task.try_out(&mut self.desk, now);
            task.wait_behind(Some(overlap), now);
            task.settle_state(now);
        } else if task.transfer().is_some() {
            task.decide(&mut self.desk, now);
        }
        self.records.add(Record::Task(Box::new(task)));
        Ok(())
    }

    /// Brings a transfer that a reservation carries up to date with it. Any other record is left alone.
    fn follow_carrier(&mut self, id: Uuid, now: Time) {
        let Some(Record::Task(rider)) = self.records.get(id) else { return };
        let Some(ride) = rider.ride().filter(|ride| !self.set_aside.contains(&ride.reservation)) else { return };
        let legs = self.records.get(ride.reservation).map_or(&[][..], Record::tasks);
        let carriage = legs.iter().find_map(|leg| leg.carriage(rider, now));
        if let Some(Record::Task(rider)) = self.records.edit(id) {
            rider.follow_carrier(carriage, &self.desk, now);
        }
    }

    /// Adds a reservation, admitted or refused, or a schedule.
    pub(crate) fn add(&mut self, mut record: Record, now: Time) -> Result<(), Failure> {
        self.check_count(record.tenant().id)?;
        if let Record::Reservation(reservation) = &mut record {
            reservation.decide(&mut self.desk, now);
        }
        let id = record.id();
        self.records.add(record);
        self.check_prefixes(id)
    }

    /// Refuses a reservation if a controller could not tell its packets from another's.
    pub(crate) fn check_prefixes(&self, id: Uuid) -> Result<(), Failure> {
        let Some(Record::Reservation(own)) = self.records.get(id) else { return Ok(()) };
        if own.prefixes.is_empty() {
            return Ok(());
        }
        let collides = |task: &Task| {
            task.leg().is_some_and(|leg| own.legs.iter().filter_map(Task::leg).any(|own| own.collides_with(leg)))
        };
        let others =
            self.records.iter().filter(|it| it.id() != id && it.tenant().id == own.tenant.id && !it.state().is_final());
        match others.into_iter().find(|other| other.tasks().iter().any(collides)) {
            Some(other) => Err(Failure::invalid(
                "prefixes",
                format!(
                    "reservation {} serves some of the same packets at that time; use other prefixes or another DSCP",
                    other.id()
                ),
            )),
            None => Ok(()),
        }
    }

    /// The unfinished copies that a reservation carries, oldest first.
    fn riders(&self, reservation: Uuid) -> impl Iterator<Item = Uuid> {
        let rides = move |task: &&Task| task.ride().is_some_and(|ride| ride.reservation == reservation);
        let tasks = self.records.iter().flat_map(Record::tasks).filter(rides);
        tasks.filter(|task| !task.is_final() && task.takes_turns()).map(|task| task.id)
    }

    /// A release that is not forced lets the reservation's copies finish first.
    pub(crate) fn act(&mut self, id: Uuid, action: Action, who: &str, now: Time) {
        let rider = (action == Action::Release).then(|| self.riders(id).next()).flatten();
        match (self.records.edit(id), rider) {
            (Some(Record::Reservation(reservation)), Some(rider)) => reservation.release_after(rider, who, now),
            (Some(record), _) => record.act(action, who, now),
            (None, _) => {}
        }
    }

    /// Carries on with the releases that wait for a copy which has ended in this transaction.
    fn follow_releases(&mut self, now: Time) {
        let changed = self.records.before.keys().filter_map(|id| self.records.get(*id)).flat_map(Record::tasks);
        let left: BTreeSet<Uuid> =
            changed.filter(|task| task.is_final()).filter_map(|task| Some(task.ride()?.reservation)).collect();
        for id in left {
            if let Some(Record::Reservation(reservation)) = self.records.get(id)
                && let Some(release) = reservation.release.clone()
            {
                self.act(id, Action::Release, &release.asked_by, now);
            }
        }
    }

    /// Takes a revoked agent off all its work.
    pub(crate) fn disown(&mut self, agent: Uuid, now: Time) {
        let employers = self.records.iter().filter(|record| record.tasks().iter().any(|task| task.employs(agent)));
        self.records.edit_tasks(&Vec::from_iter(employers.map(Record::id)), |task| {
            if task.employs(agent) {
                task.disown(agent, now);
            }
        });
    }

    /// Draws the consequences of this transaction's changes, which must be done once before they are stored.
    pub(crate) fn conclude(&mut self, now: Time) {
        for key in self.desk.calendar.changed_since(0) {
            let stale = |record: &Record| matches!((record, self.desk.calendar.get(key)), (Record::Task(task), Some(entry)) if task.booking != entry.booking);
            if self.records.get(key).is_some_and(stale) {
                self.records.edit_tasks([&key], |task| task.adopt(&self.desk.calendar));
            }
        }
        self.follow_releases(now);
        let mut runs = Vec::new();
        for id in Vec::from_iter(self.records.before.keys().copied()) {
            let Some(record) = self.records.edit(id) else { continue };
            record.conclude(now);
            for task in record.tasks() {
                if task.is_final() {
                    self.desk.calendar.remove(task.id);
                }
                runs.extend(task.transfer().and_then(|spec| spec.schedule).map(|schedule| (schedule, task.clone())));
            }
        }
        for (schedule, run) in runs {
            if let Some(Record::Schedule(schedule)) = self.records.edit(schedule) {
                schedule.observe(&run, now);
            }
        }
    }

    /// Each record that differs from what is stored, after what it was.
    pub(crate) fn changes(&self) -> impl Iterator<Item = (Option<&Record>, &Record)> {
        let edited =
            self.records.before.iter().filter_map(|(id, before)| Some((before.as_ref(), self.records.get(*id)?)));
        edited.filter(|(before, after)| *before != Some(*after))
    }

    /// The changes have been stored.
    pub(crate) fn settle(&mut self, now: Time) {
        for id in std::mem::take(&mut self.records.before).into_keys() {
            if self.records.get(id).is_some_and(Record::is_live) {
                self.records.rest(id, &self.desk.settings, now);
            } else {
                self.forget(id);
            }
        }
        if let Some(old) = self.former_settings.take() {
            self.rest_all_if_paces_differ(&old, now);
        }
        self.desk.calendar.settle();
        self.desk.calendar.repacks = REPACKS;
    }

    /// Takes back all that has been done since the last [`Self::settle`].
    pub(crate) fn roll_back(&mut self, now: Time) {
        self.desk.calendar.undo(0);
        if let Some(settings) = self.former_settings.take() {
            self.desk.configure(settings);
        }
        for (id, before) in std::mem::take(&mut self.records.before) {
            self.records.take(id);
            before.into_iter().for_each(|record| self.records.place(record));
            self.records.rest(id, &self.desk.settings, now);
        }
        self.settle(now);
    }
}
