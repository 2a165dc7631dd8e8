//! Deletes what is kept only for a while.

use spanlease_model::Time;
use sqlx::{query, query_scalar};
use uuid::Uuid;

use crate::{Connection, Json, Result, Store, statements::Subject, tasks::RecordRow};

/// Rows go this many at a time, so that no transaction is long.
const BATCH: i64 = 1000;

pub async fn delete_expired(store: &Store) -> Result<()> {
    for statement in [
        query!("DELETE FROM idempotency_keys WHERE created_at < now() - interval '24 hours'"),
        query!(
            "DELETE FROM tokens
             WHERE expires_at < now() - CASE kind WHEN 'api' THEN interval '30 days' ELSE interval '0' END"
        ),
        query!("DELETE FROM sign_in_counts WHERE since < now() - interval '1 hour'"),
        query!("DELETE FROM oidc_flows WHERE began_at < now() - interval '1 hour'"),
        query!("DELETE FROM deliveries WHERE created_at < now() - interval '7 days'"),
        // Ids rise with time. One that is in doubt is kept.
        query!(
            "DELETE FROM events WHERE id < coalesce(
                 (SELECT id FROM events WHERE (body->>'at')::timestamptz > now() - interval '90 days' ORDER BY id LIMIT 1),
                 (SELECT max(id) FROM events)
             )"
        ),
        query!("DELETE FROM samples WHERE slot < now() - interval '30 days'"),
        query!("DELETE FROM deadline_days WHERE day < current_date - 400"),
        query!("DELETE FROM traffic_readings WHERE at < now() - interval '35 days'"),
    ] {
        statement.execute(&store.pool).await?;
    }
    Ok(())
}

/// Some of the tasks that ended before a time, each with its kind.
pub async fn ended_tasks(connection: &mut Connection, before: Time) -> Result<Vec<(RecordRow, String)>> {
    query!(
        "SELECT id, format, record, kind FROM tasks WHERE NOT live AND changed_at < $1 ORDER BY changed_at LIMIT $2 FOR UPDATE SKIP LOCKED",
        before,
        BATCH,
    )
    .map(|row| (RecordRow { id: row.id, format: row.format, record: row.record }, row.kind))
    .fetch_all(connection)
    .await
}

/// Deletes ended tasks with their events, samples and lists of files. Their usage stays, and so do these `subjects`.
pub async fn delete_tasks(transaction: &mut Connection, tasks: &[Uuid], subjects: &[(Uuid, Subject)]) -> Result<()> {
    let (ids, subjects): (Vec<Uuid>, Vec<_>) = subjects.iter().map(|(id, subject)| (*id, Json(subject))).unzip();
    query!(
        "WITH deleted AS (DELETE FROM tasks WHERE id = ANY($1) AND NOT live RETURNING id, changed_at)
         INSERT INTO statement_subjects SELECT id, changed_at, subject FROM deleted JOIN unnest($2::uuid[], $3::jsonb[]) AS kept (id, subject) USING (id)",
        tasks,
        &ids,
        subjects as _,
    )
    .execute(transaction)
    .await
    .map(drop)
}

/// `before` must be the start of a month. Statements for earlier ones are refused before any of their usage goes.
pub async fn delete_usage(store: &Store, before: Time) -> Result<()> {
    let has_older = query_scalar!(
        r#"SELECT EXISTS (
               SELECT FROM tenants t WHERE EXISTS (SELECT FROM meter_spans WHERE tenant_id = t.id AND ended_at <= $1)
                   OR EXISTS (SELECT FROM meter_days WHERE tenant_id = t.id AND day < ($1 AT TIME ZONE 'UTC')::date)
           ) AS "found!""#,
        before,
    );
    if has_older.fetch_one(&store.pool).await? {
        for statement in [
            query!("UPDATE planner SET usage_kept_from = greatest(usage_kept_from, $1)", before),
            query!("DELETE FROM meter_spans WHERE ended_at <= $1", before),
            query!("DELETE FROM meter_days WHERE day < ($1::timestamptz AT TIME ZONE 'UTC')::date", before),
        ] {
            statement.execute(&store.pool).await?;
        }
    }
    // A day's margin, since a span is timed by a broker's clock and its task by the database's.
    query!("DELETE FROM statement_subjects WHERE ended_at < $1::timestamptz - interval '1 day'", before)
        .execute(&store.pool)
        .await
        .map(drop)
}

/// Returns whether it has deleted any. The database refuses to delete one that is not 30 days old.
pub async fn delete_some_audit_entries(store: &Store, before: Time) -> Result<bool> {
    let mut transaction = store.begin().await?;
    let old = query_scalar!(
        "SELECT id FROM audit_entries WHERE at < least($1, now() - interval '30 days') ORDER BY at LIMIT $2",
        before,
        BATCH
    );
    let old = old.fetch_all(&mut *transaction).await?;
    query!("DELETE FROM audit_outcomes WHERE id = ANY($1)", &old).execute(&mut *transaction).await?;
    query!("DELETE FROM audit_entries WHERE id = ANY($1)", &old).execute(&mut *transaction).await?;
    transaction.commit().await.map(|()| !old.is_empty())
}
