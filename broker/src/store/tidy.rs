//! Forgets what is kept only for a while.

use sqlx::PgPool;

use crate::Result;

pub(crate) async fn tidy(pool: &PgPool) -> Result<()> {
    for statement in [
        "DELETE FROM idempotency_keys WHERE created_at < now() - interval '24 hours'",
        "DELETE FROM tokens WHERE expires_at < now() - CASE kind WHEN 'api' THEN interval '30 days' ELSE interval '0' END",
        "DELETE FROM sign_in_counts WHERE since < now() - interval '1 hour'",
        "DELETE FROM oidc_flows WHERE began_at < now() - interval '1 hour'",
        "DELETE FROM deliveries WHERE created_at < now() - interval '7 days'",
        // Ids rise with time. One that is in doubt is kept.
        "DELETE FROM events WHERE id < coalesce(
             (SELECT id FROM events WHERE (body->>'at')::timestamptz > now() - interval '90 days' ORDER BY id LIMIT 1),
             (SELECT max(id) FROM events)
         )",
        "DELETE FROM samples WHERE slot < now() - interval '30 days'",
    ] {
        sqlx::query(statement).execute(pool).await?;
    }
    Ok(())
}
