//! Records and their events.

use anyhow::{Context, ensure};
use spanlease_control::{FORMAT, Record};
use spanlease_model::problem::Code;
use sqlx::PgConnection;
use uuid::Uuid;

use crate::{Error, Result, hub};

#[derive(sqlx::FromRow)]
pub(crate) struct RecordRow {
    pub(crate) id: Uuid,
    format: i32,
    record: String,
}

impl RecordRow {
    fn decode(&self) -> anyhow::Result<Record> {
        ensure!(
            self.format == FORMAT,
            "it is stored in format {}, and this release reads format {FORMAT}",
            self.format
        );
        Ok(serde_json::from_str(&self.record)?)
    }

    pub(crate) fn read(&self) -> Result<Record> {
        self.decode().map_err(|error| {
            tracing::warn!(task_id = %self.id, "its record cannot be read: {error}");
            Error::new(Code::Internal, format!("the record of task {} cannot be read; tell an operator", self.id))
        })
    }
}

/// Those that have changed after a revision, or without one, all that are live. Then the ids of the unreadable ones.
pub(super) async fn since(connection: &mut PgConnection, revision: Option<i64>) -> Result<(Vec<Record>, Vec<Uuid>)> {
    let query = match revision {
        Some(revision) => sqlx::query_as("SELECT id, format, record FROM tasks WHERE revision > $1").bind(revision),
        None => sqlx::query_as("SELECT id, format, record FROM tasks WHERE live"),
    };
    let (rows, mut records, mut unreadable): (Vec<RecordRow>, _, _) =
        (query.fetch_all(connection).await?, Vec::new(), Vec::new());
    for row in rows {
        match row.decode() {
            Ok(record) => records.push(record),
            Err(error) => {
                tracing::error!(task_id = %row.id, "the task is set aside, because its record cannot be read: {error}");
                unreadable.push(row.id);
            }
        }
    }
    Ok((records, unreadable))
}

/// With a tenant, only that tenant's record is found.
pub(crate) async fn record(connection: &mut PgConnection, id: Uuid, tenant: Option<Uuid>) -> Result<Option<Record>> {
    let query =
        sqlx::query_as("SELECT id, format, record FROM tasks WHERE id = $1 AND ($2::uuid IS NULL OR tenant_id = $2)");
    query.bind(id).bind(tenant).fetch_optional(connection).await?.as_ref().map(RecordRow::read).transpose()
}

/// What one transaction writes, in one statement.
pub(super) struct Batch<'a> {
    pub(super) revision: i64,
    pub(super) records: Vec<&'a Record>,
    pub(super) hints: Vec<Uuid>,
    /// The reconciler made it.
    pub(super) leading: bool,
    /// It must survive a crash of the database.
    pub(super) durable: bool,
}

impl Batch<'_> {
    fn column<T>(&self, value: impl Fn(&Record) -> T) -> Vec<T> {
        self.records.iter().map(|record| value(record)).collect()
    }

    /// The planning lock is held, so events' ids rise in the order of commit, and a stream that resumes misses nothing.
    pub(super) async fn save(&self, connection: &mut PgConnection) -> Result<()> {
        let records = self.column(serde_json::to_string).into_iter().collect::<serde_json::Result<Vec<_>>>();
        let events = self.records.iter().flat_map(|record| record.events().iter().map(|event| (record.id(), event)));
        let (owners, events): (Vec<Uuid>, Vec<_>) = events.map(|(id, event)| (id, sqlx::types::Json(event))).unzip();
        // The subselects hide the arrays' lengths, or Postgres would plan the statement anew each time.
        sqlx::query(
            "WITH saved AS (
                 INSERT INTO tasks (id, tenant_id, kind, state, dry_run, live, record, format, revision)
                 SELECT *, $8, $9 FROM unnest(
                     (SELECT $1::uuid[]), (SELECT $2::uuid[]), (SELECT $3::text[]), (SELECT $4::text[]),
                     (SELECT $5::boolean[]), (SELECT $6::boolean[]), (SELECT $7::text[])
                 )
                 ON CONFLICT (id) DO UPDATE SET state = excluded.state, live = excluded.live, record = excluded.record, format = $8, revision = $9
             ), noted AS (
                 INSERT INTO events (task_id, body)
                 SELECT task, body FROM unnest((SELECT $10::uuid[]), (SELECT $11::jsonb[]))
                     WITH ORDINALITY AS new (task, body, place) ORDER BY place
             ), revised AS (
                 UPDATE planner SET revision = $9, planned_at = CASE WHEN $12 THEN now() ELSE planned_at END
             )
             SELECT (SELECT count(pg_notify($13, id::text)) FROM unnest((SELECT $14::uuid[])) id),
                    CASE WHEN NOT $15 THEN set_config('synchronous_commit', 'off', true) END",
        )
        .bind(self.column(Record::id))
        .bind(self.column(|record| record.tenant().id))
        .bind(self.column(Record::kind_name))
        .bind(self.column(|record| record.state().to_string()))
        .bind(self.column(Record::is_dry_run))
        .bind(self.column(Record::is_live))
        .bind(records.context("a record")?)
        .bind(FORMAT)
        .bind(self.revision)
        .bind(owners)
        .bind(events)
        .bind(self.leading)
        .bind(hub::CHANNEL)
        .bind(&self.hints)
        .bind(self.durable)
        .execute(connection)
        .await?;
        Ok(())
    }
}
