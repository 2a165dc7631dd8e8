//! Carries batches of what agents have said to the broker that plans. A batch is opaque text here, and may be lost.

use sqlx::query;

use crate::{Result, Store, notifications};

/// With `urgent`, it wakes the reconciler.
pub async fn post(store: &Store, body: &str, urgent: bool) -> Result<()> {
    query!(
        "WITH posted AS (INSERT INTO status_batches (body) VALUES ($1))
         SELECT set_config('synchronous_commit', 'off', true) AS lazily, (SELECT count(pg_notify($2, $3)) WHERE $4) AS notified",
        body,
        notifications::CHANNEL,
        notifications::PLAN.to_string(),
        urgent,
    )
    .fetch_one(&store.pool)
    .await
    .map(drop)
}

/// Oldest first, each with its age in seconds. Those that agents have long repeated are dropped.
pub async fn take(store: &Store) -> Result<Vec<(String, f64)>> {
    query!(
        r#"WITH taken AS (DELETE FROM status_batches RETURNING *)
           SELECT body, extract(epoch FROM clock_timestamp() - at)::float8 AS "age!" FROM taken
           WHERE at > now() - interval '30 s' ORDER BY id"#
    )
    .map(|row| (row.body, row.age))
    .fetch_all(&store.pool)
    .await
}
