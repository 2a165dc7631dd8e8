//! Everything that planning looks at. It does no I/O.
//!
//! A broker keeps its state between transactions. Each transaction ends in [`BrokerState::settle`] or [`BrokerState::roll_back`].

mod controllers;
mod records;
mod replan;
mod step;
mod survey;
#[cfg(test)]
mod tests;
mod turns;

use std::collections::{BTreeMap, BTreeSet};

use rand::{SeedableRng, rngs::StdRng};
use spanlease_api_types::event::EventKind;
use spanlease_model::{
    Time,
    problem::{Code, Failure},
};
use spanlease_planner::Margins;
use uuid::Uuid;

use self::records::Records;
use crate::{
    context::{PlanContext, Settings},
    record::{Action, Record},
    task::{AgentState, LastReport, Ports, Task},
};

/// How many re-packs one transaction may try.
const REPACKS: u32 = 4;

pub struct BrokerState {
    pub epoch: u64,
    /// The stored revision that the records reflect. `None` before they are loaded.
    pub revision: Option<i64>,
    pub context: PlanContext,
    pub records: Records,
    /// The live records that cannot be read. Nothing is planned for them, and they are never written.
    pub set_aside: BTreeSet<Uuid>,
    /// The settings from before this transaction, if it has changed them.
    former_settings: Option<Settings>,
}

/// The agents that matter to an operation, and what they have said.
#[derive(Default)]
pub struct AgentSnapshot {
    pub agents: Vec<AgentState>,
    /// By grant and agent.
    pub reports: BTreeMap<(Uuid, Uuid), LastReport>,
}

impl BrokerState {
    /// Every id and port that it chooses follows from `seed`, which must be unpredictable outside tests.
    pub fn new(seed: [u8; 32]) -> Self {
        let mut context = PlanContext::new(Margins::REAL, StdRng::from_seed(seed));
        context.calendar.repacks = REPACKS;
        Self {
            epoch: 0,
            revision: None,
            context,
            records: Records::default(),
            set_aside: BTreeSet::new(),
            former_settings: None,
        }
    }

    /// Takes in what is stored, in place of what this state had under the same ids.
    pub fn load(&mut self, settings: Option<Settings>, records: Vec<Record>, now: Time) {
        if let Some(settings) = settings {
            let old = self.context.configure(settings);
            self.rest_all_if_paces_differ(&old, now);
        }
        for record in records {
            let id = record.id();
            self.forget(id);
            self.set_aside.remove(&id);
            if record.is_live() {
                for task in record.tasks() {
                    task.book(&mut self.context, now);
                    task.book_unreleased(&mut self.context, now);
                }
                self.records.place(record);
                self.records.rest(id, &self.context.settings, now);
            }
        }
        self.context.calendar.commit();
    }

    /// Goes on without a stored record that cannot be read.
    pub fn set_record_aside(&mut self, id: Uuid) {
        self.forget(id);
        self.set_aside.insert(id);
        self.context.calendar.commit();
    }

    fn rest_all_if_paces_differ(&mut self, old: &Settings, now: Time) {
        if old.timings != self.context.settings.timings {
            let ids: Vec<Uuid> = self.records.iter().map(Record::id).collect();
            ids.into_iter().for_each(|id| self.records.rest(id, &self.context.settings, now));
        }
    }

    fn forget(&mut self, id: Uuid) {
        self.records.take(id).iter().flat_map(Record::tasks).for_each(|task| task.unbook(&mut self.context.calendar));
    }

    /// Refuses a tenant that has too many unfinished tasks.
    pub fn check_count(&self, tenant: Uuid) -> Result<(), Failure> {
        match self.context.settings.terms(tenant).max_tasks {
            most if self.records.count(tenant) < most => Ok(()),
            most => {
                Err(Failure::new(Code::LimitReached, format!("this tenant may have at most {most} unfinished tasks")))
            }
        }
    }

    /// Adds a transfer or a checkup. One that states its volume, or has no path, is admitted or refused here.
    /// One that has to wait for another is promised nothing until its turn. With `agents`, it must find its two among them now.
    pub fn submit(&mut self, mut task: Task, agents: Option<&[AgentState]>, now: Time) -> Result<(), Failure> {
        self.check_count(task.tenant.id)?;
        task.note(EventKind::Submitted, format!("from {} to {}", task.source.name, task.destination.name), now);
        if let Err(refusal) = self.check_overlap(&task, now) {
            task.refuse(refusal, now);
            self.records.add(Record::Task(Box::new(task)));
            return Ok(());
        }
        if task.on_reservation().is_some() {
            agents.map_or(Ok(()), |agents| task.pair(agents, &mut self.context.rng, now))?;
            // That was only a check: its agents are its reservation's.
            task.pairing.members = None;
            let id = task.id;
            self.records.add(Record::Task(Box::new(task)));
            self.follow_carrier(id, now);
            return Ok(());
        }
        task.follow_topology(&mut self.context, now);
        if let Some(agents) = agents {
            task.pair(agents, &mut self.context.rng, now)?;
            task.steer(&mut Ports::in_use(self.records.tasks(&self.records.awake(now)), &mut self.context.rng))?;
        }
        if let Some(overlap) = self.first_in_line(&task, now) {
            task.try_out(&mut self.context, now);
            task.wait_behind(Some(overlap), now);
            task.settle_state(now);
        } else if task.transfer().is_some() {
            task.decide(&mut self.context, now);
        }
        self.records.add(Record::Task(Box::new(task)));
        Ok(())
    }

    /// Brings a transfer that a reservation carries up to date with it. Any other record is left alone.
    fn follow_carrier(&mut self, id: Uuid, now: Time) {
        let Some(Record::Task(rider)) = self.records.get(id) else { return };
        let Some(on_reservation) =
            rider.on_reservation().filter(|on_reservation| !self.set_aside.contains(&on_reservation.reservation))
        else {
            return;
        };
        let legs = self.records.get(on_reservation.reservation).map_or(&[][..], Record::tasks);
        let carriage = legs.iter().find_map(|leg| leg.carriage(rider, now));
        if let Some(Record::Task(rider)) = self.records.edit(id) {
            rider.follow_carrier(carriage, &self.context, now);
        }
    }

    /// Adds a reservation, admitted or refused, or a schedule.
    pub fn add(&mut self, mut record: Record, now: Time) -> Result<(), Failure> {
        self.check_count(record.tenant().id)?;
        if let Record::Reservation(reservation) = &mut record {
            reservation.decide(&mut self.context, now);
        }
        let id = record.id();
        self.records.add(record);
        self.check_prefixes(id)
    }

    /// Refuses a reservation if a controller could not tell its packets from another's.
    pub fn check_prefixes(&self, id: Uuid) -> Result<(), Failure> {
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
        let rides = move |task: &&Task| {
            task.on_reservation().is_some_and(|on_reservation| on_reservation.reservation == reservation)
        };
        let tasks = self.records.iter().flat_map(Record::tasks).filter(rides);
        tasks.filter(|task| !task.is_final() && task.takes_turns()).map(|task| task.id)
    }

    /// A release that is not forced lets the reservation's copies finish first.
    pub fn act(&mut self, id: Uuid, action: Action, who: &str, now: Time) {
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
        let left: BTreeSet<Uuid> = changed
            .filter(|task| task.is_final())
            .filter_map(|task| Some(task.on_reservation()?.reservation))
            .collect();
        for id in left {
            if let Some(Record::Reservation(reservation)) = self.records.get(id)
                && let Some(release) = reservation.release.clone()
            {
                self.act(id, Action::Release, &release.asked_by, now);
            }
        }
    }

    /// Takes a revoked agent off all its work.
    pub fn on_agent_revoked(&mut self, agent: Uuid, now: Time) {
        let employers = self.records.iter().filter(|record| record.tasks().iter().any(|task| task.employs(agent)));
        self.records.edit_tasks(&Vec::from_iter(employers.map(Record::id)), |task| {
            if task.employs(agent) {
                task.on_agent_revoked(agent, now);
            }
        });
    }

    /// Draws the consequences of this transaction's changes, which must be done once before they are stored.
    pub fn conclude(&mut self, now: Time) {
        for key in self.context.calendar.changed_since(0) {
            let stale = |record: &Record| matches!((record, self.context.calendar.get(key)), (Record::Task(task), Some(entry)) if task.booking != entry.booking);
            if self.records.get(key).is_some_and(stale) {
                self.records.edit_tasks([&key], |task| task.adopt(&self.context.calendar));
            }
        }
        self.follow_releases(now);
        let mut runs = Vec::new();
        for id in Vec::from_iter(self.records.before.keys().copied()) {
            let Some(record) = self.records.edit(id) else { continue };
            record.conclude(now);
            for task in record.tasks() {
                if task.is_final() {
                    self.context.calendar.remove(task.id);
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
    pub fn changes(&self) -> impl Iterator<Item = (Option<&Record>, &Record)> {
        let edited =
            self.records.before.iter().filter_map(|(id, before)| Some((before.as_ref(), self.records.get(*id)?)));
        edited.filter(|(before, after)| *before != Some(*after))
    }

    /// The changes have been stored.
    pub fn settle(&mut self, now: Time) {
        for id in std::mem::take(&mut self.records.before).into_keys() {
            if self.records.get(id).is_some_and(Record::is_live) {
                self.records.rest(id, &self.context.settings, now);
            } else {
                self.forget(id);
            }
        }
        if let Some(old) = self.former_settings.take() {
            self.rest_all_if_paces_differ(&old, now);
        }
        self.context.calendar.commit();
        self.context.calendar.repacks = REPACKS;
    }

    /// Takes back all that has been done since the last [`Self::settle`].
    pub fn roll_back(&mut self, now: Time) {
        self.context.calendar.undo(0);
        if let Some(settings) = self.former_settings.take() {
            self.context.configure(settings);
        }
        for (id, before) in std::mem::take(&mut self.records.before) {
            self.records.take(id);
            before.into_iter().for_each(|record| self.records.place(record));
            self.records.rest(id, &self.context.settings, now);
        }
        self.settle(now);
    }
}
