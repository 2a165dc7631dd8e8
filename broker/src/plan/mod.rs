//! Keeps a broker's copy of the plan, its [`BrokerState`], in step with Postgres.
//!
//! Every planning transaction raises the revision and stamps it on the records that it writes, so a copy is brought up
//! to date by reading only what has changed. The copy is a cache, and a crash loses nothing with it.

mod carriers;
mod grants;
mod meter;
mod records;
mod revision;
mod settings;
mod state_guard;
mod transaction;

use std::{sync::Arc, time::Duration};

use spanlease_control::BrokerState;
use spanlease_model::problem::Code;
use spanlease_store::{self as store, Store, Transaction};
use tokio::{
    sync::{Mutex, Semaphore, SemaphorePermit},
    time::timeout,
};

use self::state_guard::StateGuard;
pub(crate) use self::{
    records::{find_record, read_capacities, read_record, subject_of},
    settings::{read_circuits, tiers_of},
    transaction::PlanTransaction,
};
use crate::{Error, Result, auth::KeyCache, change_feed::ChangeFeed};

/// So many new tasks may wait for the planning lock, each with a connection to the database. Others wait without one.
const SUBMISSIONS_AT_ONCE: usize = 4;
const SUBMIT_WITHIN: Duration = Duration::from_secs(10);

pub(crate) struct Plan {
    store: Store,
    keys: Arc<KeyCache>,
    feed: Arc<ChangeFeed>,
    state: Arc<Mutex<BrokerState>>,
    /// A second copy, so that readers and the planner never wait for each other.
    for_readers: Arc<Mutex<BrokerState>>,
    submissions: Semaphore,
}

pub(crate) fn overloaded() -> Error {
    Error::new(
        Code::Unavailable,
        "the broker is too busy to take a new task, and keeps to those that it has admitted; try again",
    )
}

impl Plan {
    pub(crate) fn new(store: Store, keys: Arc<KeyCache>, feed: Arc<ChangeFeed>) -> Self {
        let [state, for_readers] = [(); 2].map(|()| Arc::new(Mutex::new(BrokerState::new(rand::random()))));
        Self { store, keys, feed, state, for_readers, submissions: Semaphore::new(SUBMISSIONS_AT_ONCE) }
    }

    /// A new task keeps this until it is decided, so that a flood of them leaves the reconciler its turn.
    pub(crate) async fn queue_submission(&self) -> Result<SemaphorePermit<'_>> {
        timeout(SUBMIT_WITHIN, self.submissions.acquire())
            .await
            .ok()
            .and_then(|permit| permit.ok())
            .ok_or_else(overloaded)
    }

    /// Waits for every other planning transaction, on any replica.
    pub(crate) async fn begin(&self) -> Result<PlanTransaction> {
        self.begin_within(self.store.begin().await?).await
    }

    /// The transaction must not hold the planning lock yet, since the copy is always locked first.
    pub(crate) async fn begin_within(&self, mut transaction: Transaction) -> Result<PlanTransaction> {
        let mut state = StateGuard::lock(&self.state).await;
        let revisions = store::planner::lock(&mut transaction).await?;
        let is_overloaded = revisions.overloaded;
        state.catch_up(&mut transaction, revisions).await?;
        Ok(PlanTransaction::new(transaction, state, self.keys.clone(), is_overloaded))
    }

    /// The plan with all that has been committed so far. It does not take the planning lock.
    pub(crate) async fn snapshot(&self) -> Result<StateGuard> {
        // The copy first, so that readers who wait for it hold no connection.
        let mut state = StateGuard::lock(&self.for_readers).await;
        let mut transaction = self.store.begin_snapshot().await?;
        let revisions = store::planner::revisions(&mut transaction).await?;
        state.catch_up(&mut transaction, revisions).await?;
        transaction.commit().await?;
        Ok(state)
    }
}
