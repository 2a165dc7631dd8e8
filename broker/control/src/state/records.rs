//! The live records, with a copy of each one from before its first change, so that changes can be saved or taken back.

use std::collections::{BTreeMap, HashMap};

use chrono::TimeDelta;
use spanlease_model::Time;
use uuid::Uuid;

use crate::{
    context::Settings,
    record::Record,
    task::{Task, Tree},
};

/// A booking that is at risk long before its start looks for room again after this long, and up to as long again.
const RETRY_MS: u128 = 10_000;

#[derive(Default)]
pub struct Records {
    /// Oldest first, each with the time at which the reconciler has to look at it.
    all: BTreeMap<Uuid, (Record, Time)>,
    /// `None` for one that is new.
    pub(super) before: BTreeMap<Uuid, Option<Record>>,
    by_tenant: HashMap<Uuid, u32>,
    /// The trees of the transfers that take turns, by endpoint and transfer.
    trees: HashMap<Uuid, BTreeMap<Uuid, Tree>>,
}

fn trees(record: &Record) -> impl Iterator<Item = Tree> {
    record.tasks().iter().filter(|task| task.takes_turns()).flat_map(Task::trees)
}

impl Records {
    pub fn get(&self, id: Uuid) -> Option<&Record> {
        self.all.get(&id).map(|(record, _)| record)
    }

    pub fn edit(&mut self, id: Uuid) -> Option<&mut Record> {
        let (record, _) = self.all.get_mut(&id)?;
        self.before.entry(id).or_insert_with(|| Some(record.clone()));
        Some(record)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Record> {
        self.all.values().map(|(record, _)| record)
    }

    pub fn awake(&self, now: Time) -> Vec<Uuid> {
        self.all.iter().filter(|(_, (_, wakes_at))| *wakes_at <= now).map(|(id, _)| *id).collect()
    }

    pub fn tasks<'a>(&'a self, ids: &'a [Uuid]) -> impl Iterator<Item = &'a Task> {
        ids.iter().filter_map(|id| self.get(*id)).flat_map(Record::tasks)
    }

    pub(super) fn edit_tasks<'a>(
        &mut self,
        ids: impl IntoIterator<Item = &'a Uuid>,
        mut change: impl FnMut(&mut Task),
    ) {
        for id in ids {
            self.edit(*id).into_iter().flat_map(Record::tasks_mut).for_each(&mut change);
        }
    }

    /// Oldest first.
    pub(super) fn in_conflict_with<'a>(&'a self, tree: &'a Tree) -> impl Iterator<Item = &'a Task> {
        let trees = self.trees.get(&tree.endpoint).into_iter().flatten();
        trees.filter(|(_, other)| tree.conflicts_with(other)).filter_map(|(id, _)| self.get(*id)?.tasks().first())
    }

    pub(super) fn count(&self, tenant: Uuid) -> u32 {
        self.by_tenant.get(&tenant).copied().unwrap_or(0)
    }

    pub(super) fn add(&mut self, record: Record) {
        self.before.insert(record.id(), None);
        self.place(record);
    }

    /// It is awake until it is put to rest.
    pub(super) fn place(&mut self, record: Record) {
        *self.by_tenant.entry(record.tenant().id).or_default() += 1;
        for tree in trees(&record) {
            self.trees.entry(tree.endpoint).or_default().insert(record.id(), tree);
        }
        self.all.insert(record.id(), (record, Time::MIN_UTC));
    }

    pub(super) fn take(&mut self, id: Uuid) -> Option<Record> {
        let (record, _) = self.all.remove(&id)?;
        self.by_tenant.entry(record.tenant().id).and_modify(|count| *count -= 1);
        for tree in trees(&record) {
            self.trees.entry(tree.endpoint).or_default().remove(&id);
        }
        Some(record)
    }

    /// Forgets a record's events, which have been stored, and works out when it next needs looking at.
    pub(super) fn rest(&mut self, id: Uuid, settings: &Settings, now: Time) {
        if let Some((record, wakes_at)) = self.all.get_mut(&id) {
            record.events_mut().clear();
            let retry =
                record.risk().map(|_| now + TimeDelta::milliseconds((RETRY_MS + id.as_u128() % RETRY_MS) as i64));
            *wakes_at = record.wakes_at(settings).min(retry.unwrap_or(Time::MAX_UTC));
        }
    }
}
