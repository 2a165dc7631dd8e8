//! The live records, with a copy of each one from before its first change, so that changes can be saved or taken back.

use std::collections::{BTreeMap, HashMap};

use chrono::TimeDelta;
use spanlease_model::Time;
use uuid::Uuid;

use crate::{
    record::Record,
    reservation::Reservation,
    settings::Settings,
    task::{Reconcile, Task},
    transfer::{Transfer, TreeAccess},
};

/// A booking that is at risk long before its start looks for room again after this long, and up to as long again.
const RETRY_MS: u128 = 10_000;

#[derive(Default)]
pub(super) struct Records {
    /// Oldest first, each with the time at which the reconciler has to look at it.
    all: BTreeMap<Uuid, (Record, Time)>,
    /// `None` for one that is new.
    before: BTreeMap<Uuid, Option<Record>>,
    by_tenant: HashMap<Uuid, u32>,
    /// The trees of the transfers that lock them, by endpoint and transfer.
    trees: HashMap<Uuid, BTreeMap<Uuid, TreeAccess>>,
}

fn trees(record: &Record) -> impl Iterator<Item = TreeAccess> {
    let lock = record.as_transfer().map(Transfer::tree_lock).filter(|lock| lock.is_needed());
    lock.into_iter().flat_map(|lock| lock.trees())
}

impl Records {
    pub(super) fn get(&self, id: Uuid) -> Option<&Record> {
        self.all.get(&id).map(|(record, _)| record)
    }

    pub(super) fn transfer(&self, id: Uuid) -> Option<&Transfer> {
        self.get(id)?.as_transfer()
    }

    pub(super) fn reservation(&self, id: Uuid) -> Option<&Reservation> {
        self.get(id)?.as_reservation()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Record> {
        self.all.values().map(|(record, _)| record)
    }

    pub(super) fn awake(&self, now: Time) -> Vec<Uuid> {
        self.all.iter().filter(|(_, (_, wakes_at))| *wakes_at <= now).map(|(id, _)| *id).collect()
    }

    pub(super) fn kinds<'a>(&'a self, ids: &'a [Uuid]) -> impl Iterator<Item = &'a dyn Reconcile> {
        ids.iter().filter_map(|id| self.get(*id)).flat_map(Record::kinds)
    }

    pub(super) fn tasks<'a>(&'a self, ids: &'a [Uuid]) -> impl Iterator<Item = &'a Task> {
        self.kinds(ids).map(Reconcile::task)
    }

    /// Oldest first.
    pub(super) fn in_conflict_with<'a>(&'a self, tree: &'a TreeAccess) -> impl Iterator<Item = &'a Transfer> {
        let trees = self.trees.get(&tree.endpoint).into_iter().flatten();
        trees.filter(|(_, other)| tree.conflicts_with(other)).filter_map(|(id, _)| self.transfer(*id))
    }

    pub(super) fn count(&self, tenant: Uuid) -> u32 {
        self.by_tenant.get(&tenant).copied().unwrap_or(0)
    }

    /// Those that this transaction may have changed.
    pub(super) fn edited(&self) -> Vec<Uuid> {
        self.before.keys().copied().collect()
    }

    pub(super) fn changes(&self) -> impl Iterator<Item = (Option<&Record>, &Record)> {
        let edited = self.before.iter().filter_map(|(id, before)| Some((before.as_ref(), self.get(*id)?)));
        edited.filter(|(before, after)| *before != Some(*after))
    }

    pub(super) fn edit(&mut self, id: Uuid) -> Option<&mut Record> {
        let (record, _) = self.all.get_mut(&id)?;
        self.before.entry(id).or_insert_with(|| Some(record.clone()));
        Some(record)
    }

    pub(super) fn edit_transfer(&mut self, id: Uuid) -> Option<&mut Transfer> {
        if let Record::Transfer(transfer) = self.edit(id)? { Some(transfer) } else { None }
    }

    pub(super) fn edit_reservation(&mut self, id: Uuid) -> Option<&mut Reservation> {
        if let Record::Reservation(reservation) = self.edit(id)? { Some(reservation) } else { None }
    }

    pub(super) fn edit_tasks<'a>(
        &mut self,
        ids: impl IntoIterator<Item = &'a Uuid>,
        mut change: impl FnMut(&mut dyn Reconcile),
    ) {
        for id in ids {
            self.edit(*id).into_iter().flat_map(Record::kinds_mut).for_each(&mut change);
        }
    }

    /// For one that this transaction has made.
    pub(super) fn add(&mut self, record: Record) {
        self.before.insert(record.id(), None);
        self.insert(record);
    }

    /// It is awake until [`Self::on_stored`].
    pub(super) fn insert(&mut self, record: Record) {
        *self.by_tenant.entry(record.tenant().id).or_default() += 1;
        for tree in trees(&record) {
            self.trees.entry(tree.endpoint).or_default().insert(record.id(), tree);
        }
        self.all.insert(record.id(), (record, Time::MIN_UTC));
    }

    pub(super) fn remove(&mut self, id: Uuid) -> Option<Record> {
        let (record, _) = self.all.remove(&id)?;
        self.by_tenant.entry(record.tenant().id).and_modify(|count| *count -= 1);
        for tree in trees(&record) {
            self.trees.entry(tree.endpoint).or_default().remove(&id);
        }
        Some(record)
    }

    /// Forgets a record's events, which have been stored, and works out when it next needs looking at.
    pub(super) fn on_stored(&mut self, id: Uuid, settings: &Settings, now: Time) {
        if let Some((record, wakes_at)) = self.all.get_mut(&id) {
            record.clear_events();
            let retry =
                record.risk().map(|_| now + TimeDelta::milliseconds((RETRY_MS + id.as_u128() % RETRY_MS) as i64));
            *wakes_at = record.wakes_at(settings).min(retry.unwrap_or(Time::MAX_UTC));
        }
    }

    /// Makes the changes so far final, and returns what was [`Self::edited`].
    pub(super) fn commit(&mut self) -> Vec<Uuid> {
        std::mem::take(&mut self.before).into_keys().collect()
    }

    pub(super) fn roll_back(&mut self, settings: &Settings, now: Time) {
        for (id, before) in std::mem::take(&mut self.before) {
            self.remove(id);
            before.into_iter().for_each(|record| self.insert(record));
            self.on_stored(id, settings, now);
        }
    }
}
