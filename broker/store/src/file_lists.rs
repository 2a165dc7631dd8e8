//! The paths that a transfer or schedule was submitted with, as a JSON array.

use sqlx::{query, query_scalar};
use uuid::Uuid;

use crate::{Connection, Result, Store};

pub async fn insert(transaction: &mut Connection, task: Uuid, paths: &str) -> Result<()> {
    query!("INSERT INTO file_lists (task_id, paths) VALUES ($1, $2)", task, paths).execute(transaction).await.map(drop)
}

pub async fn find(store: &Store, task: Uuid) -> Result<Option<String>> {
    query_scalar!("SELECT paths FROM file_lists WHERE task_id = $1", task).fetch_optional(&store.pool).await
}

/// Only if the agent is of the task's own tenant.
pub async fn find_for_agent(store: &Store, agent: Uuid, task: Uuid) -> Result<Option<String>> {
    query_scalar!(
        "SELECT paths FROM file_lists JOIN tasks ON tasks.id = task_id WHERE task_id = $1 AND tenant_id IN (
             SELECT tenant_id FROM agents JOIN endpoints ON endpoints.id = endpoint_id WHERE agents.id = $2
         )",
        task,
        agent,
    )
    .fetch_optional(&store.pool)
    .await
}
