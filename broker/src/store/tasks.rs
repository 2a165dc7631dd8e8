//! Tasks and their events.

use anyhow::{Context, anyhow};
use sqlx::{PgConnection, types::Json};
use uuid::Uuid;

use crate::{
    Result,
    task::{FORMAT, Task},
};

#[derive(sqlx::FromRow)]
pub(crate) struct TaskRow {
    id: Uuid,
    format: i32,
    record: String,
}

impl TaskRow {
    pub(crate) fn read(self) -> Result<Task> {
        if self.format != FORMAT {
            return Err(anyhow!(
                "task {} is stored in format {}, and this release reads format {FORMAT}",
                self.id,
                self.format
            )
            .into());
        }
        Ok(serde_json::from_str(&self.record).with_context(|| format!("task {} cannot be read", self.id))?)
    }
}

pub(super) async fn live(connection: &mut PgConnection) -> Result<Vec<Task>> {
    let rows: Vec<TaskRow> = sqlx::query_as("SELECT id, format, record::text FROM tasks WHERE live ORDER BY id")
        .fetch_all(connection)
        .await?;
    rows.into_iter().map(TaskRow::read).collect()
}

/// With a tenant, only that tenant's task is found.
pub(crate) async fn task(connection: &mut PgConnection, id: Uuid, tenant: Option<Uuid>) -> Result<Option<Task>> {
    let query = sqlx::query_as(
        "SELECT id, format, record::text FROM tasks WHERE id = $1 AND ($2::uuid IS NULL OR tenant_id = $2)",
    );
    query.bind(id).bind(tenant).fetch_optional(connection).await?.map(TaskRow::read).transpose()
}

pub(super) async fn save(connection: &mut PgConnection, task: &Task) -> Result<()> {
    sqlx::query(
        "INSERT INTO tasks (id, tenant_id, kind, state, dry_run, live, format, record) VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
         ON CONFLICT (id) DO UPDATE SET state = $4, live = $6, format = $7, record = $8",
    )
    .bind(task.id)
    .bind(task.tenant.id)
    .bind(task.kind_name())
    .bind(task.status.state.to_string())
    .bind(task.transfer().is_some_and(|spec| spec.dry_run))
    .bind(task.is_live())
    .bind(FORMAT)
    .bind(Json(task))
    .execute(&mut *connection)
    .await?;
    // The planning lock is held, so ids rise in the order of commit, and a stream that resumes misses nothing.
    for event in &task.events {
        sqlx::query("INSERT INTO events (task_id, body) VALUES ($1, $2)")
            .bind(task.id)
            .bind(Json(event))
            .execute(&mut *connection)
            .await?;
    }
    Ok(())
}
