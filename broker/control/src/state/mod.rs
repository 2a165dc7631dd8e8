//! Everything that planning looks at: the live records, the settings, and the calendar that follows from both.
//!
//! A broker keeps this between transactions, as a cache of the database. A transaction changes it by a request, a
//! controller's answer or a step, and ends in [`BrokerState::commit`] or [`BrokerState::roll_back`]. A crash loses only
//! the transaction under way.

mod controllers;
mod link_usage;
mod records;
mod replan;
mod requests;
mod step;
#[cfg(test)]
mod tests;
mod tree_locks;

use std::collections::BTreeSet;

use rand::{SeedableRng, rngs::StdRng};
use spanlease_model::Time;
use spanlease_planner::Margins;
use uuid::Uuid;

use self::records::Records;
use crate::{
    agents::Ports, context::PlanContext, lifecycle::Action, record::Record, schedule::RunStatus, settings::Settings,
    task::Reconcile,
};

/// How many re-packs one transaction may try.
const REPACKS: u32 = 4;

pub struct BrokerState {
    /// The leader's, which grants and calls carry.
    pub epoch: u64,
    /// The stored revision that the records reflect. `None` before they are loaded.
    pub revision: Option<i64>,
    context: PlanContext,
    records: Records,
    set_aside: BTreeSet<Uuid>,
    /// The settings from before this transaction, if it has changed them.
    former_settings: Option<Settings>,
}

impl BrokerState {
    /// Every id and port that it chooses follows from `seed`, which must be unpredictable outside tests.
    pub fn new(seed: [u8; 32]) -> Self {
        let mut context = PlanContext::new(Margins::REAL, StdRng::from_seed(seed));
        context.calendar.repacks = REPACKS;
        let (records, set_aside) = Default::default();
        Self { epoch: 0, revision: None, context, records, set_aside, former_settings: None }
    }

    pub fn settings(&self) -> &Settings {
        &self.context.settings
    }

    /// One that is live, or that this transaction has changed.
    pub fn record(&self, id: Uuid) -> Option<&Record> {
        self.records.get(id)
    }

    /// Oldest first.
    pub fn records(&self) -> impl Iterator<Item = &Record> {
        self.records.iter()
    }

    /// The live records that cannot be read. Nothing is planned for them, and they are never written.
    pub fn set_aside(&self) -> &BTreeSet<Uuid> {
        &self.set_aside
    }

    /// Takes in what is stored, in place of what it had under the same ids.
    pub fn load(&mut self, settings: Option<Settings>, records: Vec<Record>, now: Time) {
        if let Some(settings) = settings {
            let old = self.context.configure(settings);
            self.follow_timings(&old, now);
        }
        for record in records {
            let id = record.id();
            self.forget(id);
            self.set_aside.remove(&id);
            if record.is_live() {
                record.bookable().for_each(|task| task.book(&mut self.context, now));
                record.tasks().for_each(|task| task.book_unreleased(&mut self.context, now));
                self.records.insert(record);
                self.records.on_stored(id, &self.context.settings, now);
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

    /// When a record wakes depends on its controllers' lead time.
    fn follow_timings(&mut self, old: &Settings, now: Time) {
        if old.timings != self.context.settings.timings {
            let ids: Vec<Uuid> = self.records.iter().map(Record::id).collect();
            ids.into_iter().for_each(|id| self.records.on_stored(id, &self.context.settings, now));
        }
    }

    fn forget(&mut self, id: Uuid) {
        self.records.remove(id).iter().flat_map(Record::tasks).for_each(|task| task.unbook(&mut self.context.calendar));
    }

    /// The records that a step has to look at.
    pub fn awake(&self, now: Time) -> Vec<Uuid> {
        self.records.awake(now)
    }

    fn ports_in_use(&mut self, awake: &[Uuid]) -> Ports {
        let mut ports = Ports::new(&mut self.context.rng);
        self.records.tasks(awake).for_each(|task| task.mark_ports(&mut ports));
        ports
    }

    /// Brings a transfer that a reservation carries up to date with it.
    fn follow_reservation(&mut self, id: Uuid, now: Time) {
        let Some((transfer, on)) = self.records.transfer(id).and_then(|it| Some((it, it.spec().on_reservation?)))
        else {
            return;
        };
        if self.set_aside.contains(&on.reservation) {
            return;
        }
        let offer = self
            .records
            .reservation(on.reservation)
            .and_then(|it| it.offer(on.carrier, &transfer.header().source, now));
        if let Some(transfer) = self.records.edit_transfer(id) {
            transfer.follow_reservation(offer, &self.context, now);
        }
    }

    /// Carries on with the releases that wait for a copy which has ended in this transaction.
    fn follow_releases(&mut self, now: Time) {
        let ended =
            self.records.edited().into_iter().filter_map(|id| self.records.transfer(id).filter(|it| it.is_final()));
        for id in BTreeSet::from_iter(ended.filter_map(|it| Some(it.spec().on_reservation?.reservation))) {
            if let Some(who) = self.records.reservation(id).and_then(|it| it.releasing_for()).map(String::from) {
                self.act(id, Action::Release, &who, now);
            }
        }
    }

    /// Draws the consequences of this transaction's changes, which must be done once before they are stored.
    pub fn conclude(&mut self, now: Time) {
        let calendar = &self.context.calendar;
        for key in calendar.changed_since(0) {
            let booked = self.records.transfer(key).zip(calendar.get(key));
            if booked.is_some_and(|(transfer, entry)| *transfer.task().booking() != entry.booking) {
                self.records.edit_tasks([&key], |it| it.task_mut().adopt_booking(calendar));
            }
        }
        self.follow_releases(now);
        let mut runs = Vec::new();
        for id in self.records.edited() {
            let Some(record) = self.records.edit(id) else { continue };
            record.conclude(now);
            for task in record.tasks().filter(|task| task.is_final()) {
                self.context.calendar.remove(task.header().id);
            }
            runs.extend(record.as_transfer().and_then(|it| Some((it.spec().schedule?, RunStatus::of(it)))));
        }
        for (schedule, run) in runs {
            if let Some(Record::Schedule(schedule)) = self.records.edit(schedule) {
                schedule.on_run_changed(&run, now);
            }
        }
    }

    /// Each record that differs from what is stored, after what it was.
    pub fn changes(&self) -> impl Iterator<Item = (Option<&Record>, &Record)> {
        self.records.changes()
    }

    /// The changes have been stored.
    pub fn commit(&mut self, now: Time) {
        for id in self.records.commit() {
            if self.records.get(id).is_some_and(Record::is_live) {
                self.records.on_stored(id, &self.context.settings, now);
            } else {
                self.forget(id);
            }
        }
        if let Some(old) = self.former_settings.take() {
            self.follow_timings(&old, now);
        }
        self.context.calendar.commit();
        self.context.calendar.repacks = REPACKS;
    }

    /// Takes back all that has been done since the last [`Self::commit`].
    pub fn roll_back(&mut self, now: Time) {
        self.context.calendar.undo(0);
        if let Some(settings) = self.former_settings.take() {
            self.context.configure(settings);
        }
        self.records.roll_back(&self.context.settings, now);
        self.commit(now);
    }
}
