//! The live records, with a copy of each one from before its first change, so that changes can be saved or taken back.

use std::collections::{BTreeMap, HashMap};

use uuid::Uuid;

use crate::{
    record::Record,
    reservation::Reservation,
    schedule::Schedule,
    task::{Reconcile, Task},
    transfer::{Transfer, TreeAccess},
};

#[derive(Default)]
pub(super) struct Records {
    /// Oldest first.
    all: BTreeMap<Uuid, Record>,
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
        self.all.get(&id)
    }

    pub(super) fn transfer(&self, id: Uuid) -> Option<&Transfer> {
        self.get(id)?.as_transfer()
    }

    pub(super) fn reservation(&self, id: Uuid) -> Option<&Reservation> {
        self.get(id)?.as_reservation()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Record> {
        self.all.values()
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
        let record = self.all.get_mut(&id)?;
        self.before.entry(id).or_insert_with(|| Some(record.clone()));
        Some(record)
    }

    pub(super) fn edit_transfer(&mut self, id: Uuid) -> Option<&mut Transfer> {
        if let Record::Transfer(transfer) = self.edit(id)? { Some(transfer) } else { None }
    }

    pub(super) fn edit_reservation(&mut self, id: Uuid) -> Option<&mut Reservation> {
        if let Record::Reservation(reservation) = self.edit(id)? { Some(reservation) } else { None }
    }

    pub(super) fn edit_schedule(&mut self, id: Uuid) -> Option<&mut Schedule> {
        self.get(id)?.as_schedule()?;
        if let Record::Schedule(schedule) = self.edit(id)? { Some(schedule) } else { None }
    }

    pub(super) fn edit_tasks<'a>(
        &mut self,
        ids: impl IntoIterator<Item = &'a Uuid>,
        mut change: impl FnMut(&mut dyn Reconcile),
    ) {
        for id in ids {
            self.edit(*id).into_iter().for_each(|record| record.edit_kinds(&mut change));
        }
    }

    /// For one that this transaction has made.
    pub(super) fn add(&mut self, record: Record) {
        self.before.insert(record.id(), None);
        self.insert(record);
    }

    pub(super) fn insert(&mut self, record: Record) {
        *self.by_tenant.entry(record.tenant().id).or_default() += u32::from(!record.is_branch());
        for tree in trees(&record) {
            self.trees.entry(tree.endpoint).or_default().insert(record.id(), tree);
        }
        self.all.insert(record.id(), record);
    }

    pub(super) fn remove(&mut self, id: Uuid) -> Option<Record> {
        let record = self.all.remove(&id)?;
        self.by_tenant.entry(record.tenant().id).and_modify(|count| *count -= u32::from(!record.is_branch()));
        for tree in trees(&record) {
            self.trees.entry(tree.endpoint).or_default().remove(&id);
        }
        Some(record)
    }

    /// Makes the changes so far final, and returns what was [`Self::edited`]. Their events have been stored.
    pub(super) fn commit(&mut self) -> Vec<Uuid> {
        let edited = Vec::from_iter(std::mem::take(&mut self.before).into_keys());
        edited.iter().for_each(|id| self.all.get_mut(id).into_iter().for_each(Record::clear_events));
        edited
    }

    /// Returns the records as they had become.
    pub(super) fn roll_back(&mut self) -> Vec<Record> {
        let mut undone = Vec::new();
        for (id, before) in std::mem::take(&mut self.before) {
            undone.extend(self.remove(id));
            before.into_iter().for_each(|record| self.insert(record));
        }
        undone
    }
}
