//! Keeps a broker's copy of the plan, its [`BrokerState`], in step with Postgres.
//!
//! Every planning transaction raises the revision and stamps it on the records that it writes, so a copy is brought up
//! to date by reading only what has changed. The copy is a cache, and a crash loses nothing with it.

mod grants;
mod meter;
mod records;
mod revision;
mod settings;
mod state_guard;
mod transaction;

use std::sync::Arc;

use spanlease_control::BrokerState;
use spanlease_store::{self as store, Store, Transaction};
use tokio::sync::Mutex;

use self::state_guard::StateGuard;
pub(crate) use self::{
    records::{find_record, read_record},
    transaction::PlanTransaction,
};
use crate::{Result, auth::KeyCache};

pub(crate) struct Plan {
    store: Store,
    keys: Arc<KeyCache>,
    /// Readers use it too: a copy of their own would add half to a broker's memory.
    state: Arc<Mutex<BrokerState>>,
}

impl Plan {
    pub(crate) fn new(store: Store, keys: Arc<KeyCache>) -> Self {
        Self { store, keys, state: Arc::new(Mutex::new(BrokerState::new(rand::random()))) }
    }

    /// Waits for every other planning transaction, on any replica.
    pub(crate) async fn begin(&self) -> Result<PlanTransaction> {
        self.begin_within(self.store.begin().await?).await
    }

    /// The transaction must not hold the planning lock yet, since the copy is always locked first.
    pub(crate) async fn begin_within(&self, mut transaction: Transaction) -> Result<PlanTransaction> {
        let mut state = StateGuard::lock(&self.state).await;
        let revisions = store::planner::lock(&mut transaction).await?;
        state.catch_up(&mut transaction, revisions).await?;
        Ok(PlanTransaction::new(transaction, state, self.keys.clone()))
    }

    /// The plan with all that has been committed so far. It does not take the planning lock.
    pub(crate) async fn snapshot(&self) -> Result<StateGuard> {
        // The connection first, since writers hold theirs while they wait. The snapshot dates from its first query.
        let mut transaction = self.store.begin_snapshot().await?;
        let mut state = StateGuard::lock(&self.state).await;
        let revisions = store::planner::revisions(&mut transaction).await?;
        state.catch_up(&mut transaction, revisions).await?;
        transaction.commit().await?;
        Ok(state)
    }
}
