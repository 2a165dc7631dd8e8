//! Exclusive use of a copy of the plan. What has not been committed when it ends is rolled back.

use std::{
    ops::{Deref, DerefMut},
    sync::Arc,
};

use chrono::Utc;
use spanlease_control::BrokerState;
use spanlease_store::{self as store, Connection, planner::Revisions};
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::{records, revision::durable_commits_between, settings};
use crate::Result;

/// A copy that is further behind than this starts afresh, and so does not read every task that has ended meanwhile.
const MAX_COMMITS_BEHIND: i64 = 20_000;

pub(crate) struct StateGuard(OwnedMutexGuard<BrokerState>);

impl StateGuard {
    pub(super) async fn lock(state: &Arc<Mutex<BrokerState>>) -> Self {
        Self(state.clone().lock_owned().await)
    }

    /// Reads what has changed. The transaction must go on seeing the database as it is at `stored`.
    pub(super) async fn catch_up(&mut self, transaction: &mut Connection, stored: Revisions) -> Result<()> {
        let state = &mut *self.0;
        // It is ahead if the database has crashed or been restored, and has lost what this copy has.
        let follows =
            |own: i64| own <= stored.tasks && durable_commits_between(own, stored.tasks) <= MAX_COMMITS_BEHIND;
        if state.epoch != stored.epoch as u64 || !state.revision.is_none_or(follows) {
            *state = BrokerState::new(rand::random());
            state.epoch = stored.epoch as u64;
        }
        let stale = state.revision.is_none() || state.settings().revision != stored.settings;
        let settings = if stale { Some(settings::load(transaction).await?) } else { None };
        let (capacities, (records, unreadable)) = if state.revision == Some(stored.tasks) {
            Default::default()
        } else {
            let capacities = store::capacities::changed_after(transaction, state.revision).await?;
            (records::read_capacities(capacities), records::since(transaction, state.revision).await?)
        };
        state.load(settings, capacities, records, Utc::now());
        unreadable.into_iter().for_each(|id| state.set_record_aside(id));
        state.revision = Some(stored.tasks);
        Ok(())
    }
}

impl Deref for StateGuard {
    type Target = BrokerState;
    fn deref(&self) -> &BrokerState {
        &self.0
    }
}

impl DerefMut for StateGuard {
    fn deref_mut(&mut self) -> &mut BrokerState {
        &mut self.0
    }
}

impl Drop for StateGuard {
    fn drop(&mut self) {
        if std::thread::panicking() {
            *self.0 = BrokerState::new(rand::random());
        } else {
            self.0.roll_back(Utc::now());
        }
    }
}
