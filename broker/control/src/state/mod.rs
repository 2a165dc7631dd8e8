//! Everything that planning looks at: the live records, the settings, and the calendar that follows from both.
//!
//! A broker keeps this between transactions, as a cache of the database. A transaction changes it by a request, a
//! controller's answer or a step, and ends in [`BrokerState::commit`] or [`BrokerState::roll_back`]. A crash loses only
//! the transaction under way.

mod agenda;
mod branches;
mod capacities;
mod circuits;
mod controllers;
mod link_usage;
mod records;
mod replan;
mod requests;
mod schedules;
mod shares;
mod step;
mod tenures;
#[cfg(test)]
mod tests;
mod tree_locks;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use rand::{SeedableRng, rngs::StdRng};
use spanlease_model::Time;
use spanlease_planner::Margins;
use uuid::Uuid;

pub use self::circuits::{CircuitChanges, Unbooked};
use self::{agenda::Agenda, records::Records, shares::Shares, tenures::Tenures};
use crate::{
    agents::{PortUse, Ports},
    capacity::EndpointCapacity,
    context::PlanContext,
    lifecycle::Action,
    record::Record,
    schedule::RunStatus,
    settings::Settings,
    task::{Reconcile, Task},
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
    // These follow from the records as they are stored.
    agenda: Agenda,
    shares: Shares,
    tenures: Tenures,
    ports: Ports,
    /// Each record's ports and allocations, and the record of each allocation.
    parts: HashMap<Uuid, (Vec<PortUse>, Vec<Uuid>)>,
    owners: HashMap<Uuid, Uuid>,
    /// What this transaction's step has looked at, in order.
    looked_at: Vec<Uuid>,
    /// The transfers that the last step would have admitted, had their carriers confirmed.
    deferred: BTreeMap<Uuid, Unbooked>,
}

impl BrokerState {
    /// Every id and port that it chooses follows from `seed`, which must be unpredictable outside tests.
    pub fn new(seed: [u8; 32]) -> Self {
        let mut context = PlanContext::new(Margins::REAL, StdRng::from_seed(seed));
        context.calendar.repacks = REPACKS;
        let ports = Ports::new(&mut context.rng);
        let (records, set_aside, former_settings, agenda, shares, tenures, parts, owners, looked_at) =
            Default::default();
        Self {
            epoch: 0,
            revision: None,
            context,
            records,
            set_aside,
            former_settings,
            agenda,
            shares,
            tenures,
            ports,
            parts,
            owners,
            looked_at,
            deferred: BTreeMap::new(),
        }
    }

    /// The solver times itself, so a run that must repeat gives it long enough never to be cut short.
    pub fn set_solver_limit(&mut self, limit: std::time::Duration) {
        self.context.calendar.solver_limit = limit;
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
    pub fn load(
        &mut self,
        settings: Option<Settings>,
        capacities: Vec<(Uuid, EndpointCapacity)>,
        records: Vec<Record>,
        now: Time,
    ) {
        let mut changed = Vec::new();
        self.context.follow_circuits(now);
        if let Some(settings) = settings {
            let old = self.context.configure(settings);
            changed = self.context.settings.redeclared_since(&old);
            self.follow_settings(&old, now);
        }
        for (endpoint, capacity) in capacities {
            changed.extend(self.context.capacities.load(endpoint, capacity).then_some(endpoint));
        }
        for record in records {
            let id = record.id();
            self.forget(id);
            self.set_aside.remove(&id);
            if record.is_live() {
                record.book(&mut self.context, now);
                record.tasks().for_each(|task| task.book_unreleased(&mut self.context, now));
                self.records.insert(record);
                self.index(id, false, now);
            }
        }
        self.book_again_at(&changed, now);
        self.context.calendar.commit();
    }

    /// Goes on without a stored record that cannot be read.
    pub fn set_record_aside(&mut self, id: Uuid) {
        self.forget(id);
        self.set_aside.insert(id);
        self.context.calendar.commit();
    }

    /// Every claim depends on the settings, and when a record wakes on its controllers' lead time.
    fn follow_settings(&mut self, old: &Settings, now: Time) {
        let ids = match old.timings == self.context.settings.timings {
            true => Vec::from_iter(self.agenda.awake().iter().copied()),
            false => self.records.iter().map(Record::id).collect(),
        };
        ids.into_iter().for_each(|id| self.index(id, false, now));
    }

    /// For a record as it is stored. `looked` says that a step has just dealt with it.
    fn index(&mut self, id: Uuid, looked: bool, now: Time) {
        self.forget_parts(id);
        let Some(record) = self.records.get(id) else { return };
        let was_awake = self.agenda.awake().contains(&id);
        self.agenda.plan(record, looked, &self.context.settings, now);
        let is_awake = self.agenda.awake().contains(&id);
        if (is_awake, looked) != (true, true) && (is_awake || was_awake || looked) {
            self.shares.on_changed(id);
        }
        self.tenures.put(record, &self.context);
        let ports = Vec::from_iter(record.tasks().filter(|task| task.is_live()).flat_map(Task::ports));
        let allocations = Vec::from_iter(record.tasks().flat_map(|task| task.allocations.iter()).map(|it| it.id));
        self.ports.count(&ports, 1);
        self.owners.extend(allocations.iter().map(|allocation| (*allocation, id)));
        self.parts.insert(id, (ports, allocations));
    }

    fn forget_parts(&mut self, id: Uuid) {
        let (ports, allocations) = self.parts.remove(&id).unwrap_or_default();
        self.ports.count(&ports, -1);
        allocations.iter().for_each(|allocation| _ = self.owners.remove(allocation));
    }

    fn forget(&mut self, id: Uuid) {
        let Some(record) = self.records.remove(id) else { return };
        record.tasks().for_each(|task| task.unbook(&mut self.context.calendar));
        self.context.calendar.remove(id);
        self.tenures.remove(&record);
        self.shares.remove(id);
        self.agenda.remove(id);
        self.forget_parts(id);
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
        self.follow_branches(&self.records.edited(), now);
        self.follow_releases(now);
        let mut runs = Vec::new();
        for id in self.records.edited() {
            let Some(record) = self.records.edit(id) else { continue };
            record.conclude(now);
            for task in record.tasks().filter(|task| task.is_final()) {
                self.context.calendar.remove(task.header().id);
            }
            record.as_schedule().into_iter().for_each(|schedule| schedule.book(&mut self.context));
            runs.extend(record.as_transfer().and_then(|it| Some((it.spec().schedule?, RunStatus::of(it)))));
        }
        runs.retain(|(schedule, run)| {
            self.records.get(*schedule).and_then(Record::as_schedule).is_some_and(|it| it.has_yet_to_follow(run))
        });
        for (schedule, run) in runs {
            // It may have to book the next run.
            self.looked_at.retain(|id| *id != schedule);
            if let Some(schedule) = self.records.edit_schedule(schedule) {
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
        self.ports.end_transaction();
        for id in self.records.commit() {
            if self.records.get(id).is_some_and(Record::is_live) {
                self.index(id, self.looked_at.binary_search(&id).is_ok(), now);
            } else {
                self.forget(id);
            }
        }
        if let Some(old) = self.former_settings.take() {
            self.follow_settings(&old, now);
        }
        self.looked_at.clear();
        self.context.capacities.commit();
        self.context.calendar.commit();
        self.context.calendar.repacks = REPACKS;
    }

    /// Takes back all that has been done since the last [`Self::commit`].
    pub fn roll_back(&mut self, now: Time) {
        self.context.calendar.undo(0);
        self.context.capacities.roll_back();
        if let Some(settings) = self.former_settings.take() {
            self.context.configure(settings);
        }
        for undone in self.records.roll_back() {
            self.tenures.remove(&undone);
            self.shares.remove(undone.id());
            self.index(undone.id(), false, now);
        }
        self.commit(now);
    }
}
