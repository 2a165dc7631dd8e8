//! Counts of the sign-ins that have failed or are under way. A crash forgets them.

use sqlx::{query, query_scalar};

use crate::{Result, Store};

/// Returns the new count. It starts again once `window_minutes` have passed since the first.
pub async fn increment(store: &Store, subject: &str, window_minutes: i32) -> Result<i32> {
    query_scalar!(
        "INSERT INTO sign_in_counts AS old (subject) VALUES ($1) ON CONFLICT (subject) DO UPDATE SET
             count = CASE WHEN old.since < now() - make_interval(mins => $2) THEN 1 ELSE old.count + 1 END,
             since = CASE WHEN old.since < now() - make_interval(mins => $2) THEN now() ELSE old.since END
         RETURNING count",
        subject,
        window_minutes,
    )
    .fetch_one(&store.pool)
    .await
}

pub async fn decrement(store: &Store, subject: &str) -> Result<()> {
    query!("UPDATE sign_in_counts SET count = greatest(count - 1, 0) WHERE subject = $1", subject)
        .execute(&store.pool)
        .await?;
    Ok(())
}

pub async fn clear(store: &Store, subject: &str) -> Result<()> {
    query!("DELETE FROM sign_in_counts WHERE subject = $1", subject).execute(&store.pool).await.map(drop)
}
