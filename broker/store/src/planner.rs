//! The `planner` row. Locking it is the planning lock, by which changes to tasks and settings run one at a time
//! across all replicas. Its revisions tell a replica what it must read again.

use sqlx::{query, query_as};

use crate::{Connection, Result, notifications};

pub struct Revisions {
    /// Rises with each new leader.
    pub epoch: i64,
    /// Rises with each change to a task.
    pub tasks: i64,
    /// Rises with each change to the topology, links, controllers, tenants' terms, tariffs, endpoints or signing keys.
    pub settings: i64,
    /// The reconciler is behind.
    pub overloaded: bool,
}

/// Waits for the planning lock, which the transaction keeps.
pub async fn lock(transaction: &mut Connection) -> Result<Revisions> {
    query_as!(
        Revisions,
        "SELECT epoch, revision AS tasks, settings_revision AS settings, overloaded FROM planner FOR UPDATE"
    )
    .fetch_one(transaction)
    .await
}

pub async fn revisions(connection: &mut Connection) -> Result<Revisions> {
    query_as!(Revisions, "SELECT epoch, revision AS tasks, settings_revision AS settings, overloaded FROM planner")
        .fetch_one(connection)
        .await
}

/// Takes the planning lock, and tells every broker to read its settings again.
pub async fn revise_settings(transaction: &mut Connection) -> Result<()> {
    query!("UPDATE planner SET settings_revision = settings_revision + 1").execute(&mut *transaction).await?;
    notifications::send(transaction, &[notifications::PLAN, notifications::SETTINGS]).await
}

/// Tells the other brokers, and through them the agents, how busy the reconciler is.
pub async fn set_load(transaction: &mut Connection, report_every_ms: i32, overloaded: bool) -> Result<()> {
    query!("UPDATE planner SET report_every_ms = $1, overloaded = $2", report_every_ms, overloaded)
        .execute(transaction)
        .await
        .map(drop)
}
