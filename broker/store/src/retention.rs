//! Deletes what is kept only for a while.

use sqlx::query;

use crate::{Result, Store};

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
    ] {
        statement.execute(&store.pool).await?;
    }
    Ok(())
}
