//! Decides what becomes of an allocation that a controller holds and no task owns.
//!
//! It is released, unless it may belong to a task that a restore from backup has lost. An allocation's id says when
//! it was made, and the database knows of the times for which it may have lost something: each one runs from a
//! leader's last change to the next leader's start.

use std::collections::{BTreeSet, HashMap};

use chrono::TimeDelta;
use spanlease_model::{
    Name, Rate, Time,
    controller::{Allocation, Version},
};
use spanlease_store::{self as store, Store};
use uuid::Uuid;

use crate::Result;

/// How many unknown allocations a controller shows.
const MAX_SHOWN: usize = 100;
/// How many orphans of one controller are released after one list.
const MAX_RELEASES: usize = 256;

pub(super) struct Orphans {
    epoch: u64,
    loss_windows: Vec<(Time, Time)>,
    /// Those that have been counted already.
    seen: HashMap<Name, BTreeSet<Uuid>>,
}

fn made_at(id: Uuid) -> Option<Time> {
    let (seconds, nanoseconds) = id.get_timestamp()?.to_unix();
    Time::from_timestamp(seconds.try_into().ok()?, nanoseconds)
}

impl Orphans {
    pub(super) fn new(epoch: u64, loss_windows: Vec<(Time, Time)>) -> Self {
        Self { epoch, loss_windows, seen: HashMap::new() }
    }

    fn may_be_lost(&self, allocation: &Allocation) -> bool {
        // An id counts whole milliseconds.
        let in_window =
            |at: Time| self.loss_windows.iter().any(|(from, to)| *from < at + TimeDelta::milliseconds(1) && at <= *to);
        allocation.version.epoch > self.epoch || made_at(allocation.id).is_some_and(in_window)
    }

    /// Records what a controller holds beyond the plan, and returns the calls that release the orphans.
    pub(super) async fn releases(
        &mut self,
        store: &Store,
        controller: &Name,
        unowned: Vec<Allocation>,
    ) -> Result<Vec<Allocation>> {
        let (unknown, mut orphans): (Vec<_>, Vec<_>) = unowned.into_iter().partition(|it| self.may_be_lost(it));
        orphans.truncate(MAX_RELEASES);
        let ids: BTreeSet<Uuid> = orphans.iter().map(|it| it.id).collect();
        let new = ids.difference(&self.seen.insert(controller.clone(), ids.clone()).unwrap_or_default()).count();
        if new > 0 {
            tracing::warn!(
                "controller {controller} holds {new} allocations that no task owns, and is told to release them"
            );
        }
        let shown = Vec::from_iter(unknown.iter().take(MAX_SHOWN).map(|it| it.id));
        store::controllers::record_unowned(store, controller, new as i64, &shown).await?;
        let release = |it: Allocation| {
            let version = Version { epoch: self.epoch, sequence: it.version.sequence.saturating_add(1) };
            Allocation { version, forward_bps: Rate::ZERO, reverse_bps: Rate::ZERO, ..it }
        };
        Ok(orphans.into_iter().map(release).collect())
    }
}
