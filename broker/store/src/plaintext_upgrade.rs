//! Seals the secrets that schema 3 kept in the clear, and erases them from the database's files.
//!
//! This finishes migration 4, which cannot do it in SQL because the database never has the key. It drops the `plain_`
//! columns, so no other query may name one, though the check at compile time still sees them.

use sqlx::{AssertSqlSafe, query, query_as, query_scalar, raw_sql};

use crate::{Connection, Result, Store, secrets::Column};

/// Each with the SQL for its row's primary key, and for its plaintext as bytes.
const COLUMNS: [(Column, &str, &str); 7] = [
    (Column::SIGNING_KEY, "id", "plain_private_key"),
    (Column::CONTROLLER_SECRET, "name", "convert_to(plain_secret, 'UTF8')"),
    (Column::CONTROLLER_CREDENTIALS, "name", "convert_to(plain_credentials, 'UTF8')"),
    (Column::OIDC_CLIENT_SECRET, "''::text", "convert_to(plain_client_secret, 'UTF8')"),
    (Column::WEBHOOK_URL, "id::text", "convert_to(plain_url, 'UTF8')"),
    (Column::WEBHOOK_SECRET, "id::text", "convert_to(plain_secret, 'UTF8')"),
    (Column::STORED_ANSWER, "owner::text || ' ' || key", "convert_to(plain_response::text, 'UTF8')"),
];

/// `seal` is given a column, a row's key and the secret. Does nothing the second time.
pub async fn seal_all(
    transaction: &mut Connection,
    seal: impl Fn(Column, &str, Vec<u8>) -> anyhow::Result<Vec<u8>>,
    public_key_of: impl Fn(&[u8]) -> anyhow::Result<String>,
) -> anyhow::Result<()> {
    let pending =
        query!("SELECT FROM pg_attribute WHERE attrelid = 'signing_keys'::regclass AND attname = 'plain_private_key'");
    if pending.fetch_optional(&mut *transaction).await?.is_none() {
        return Ok(());
    }
    // A day's stored answers can take longer to seal than a transaction may otherwise stand idle.
    raw_sql("SET LOCAL idle_in_transaction_session_timeout = '10min'").execute(&mut *transaction).await?;
    for key in query!("SELECT id, plain_private_key FROM signing_keys").fetch_all(&mut *transaction).await? {
        let public_key = public_key_of(&key.plain_private_key)?;
        query!("UPDATE signing_keys SET public_key = $2 WHERE id = $1", key.id, public_key)
            .execute(&mut *transaction)
            .await?;
    }
    for (column @ Column { table, name }, row, plain) in COLUMNS {
        let select = format!("SELECT {row}, {plain} FROM {table} WHERE plain_{name} IS NOT NULL");
        let found: Vec<(String, Vec<u8>)> = query_as(AssertSqlSafe(select)).fetch_all(&mut *transaction).await?;
        let sealed = found.into_iter().map(|(row, secret)| Ok((seal(column, &row, secret)?, row)));
        let (sealed, rows): (Vec<_>, Vec<_>) = sealed.collect::<anyhow::Result<_>>()?;
        raw_sql(AssertSqlSafe(format!("ALTER TABLE {table} DROP plain_{name}"))).execute(&mut *transaction).await?;
        let update = format!(
            "UPDATE {table} SET sealed_{name} = sealed FROM unnest($1::text[], $2::bytea[]) AS new (place, sealed)
             WHERE {row} = place"
        );
        query(AssertSqlSafe(update)).bind(rows).bind(sealed).execute(&mut *transaction).await?;
    }
    // A database without a signing key has never served, and so has nothing to erase.
    raw_sql(
        "ALTER TABLE signing_keys ALTER public_key SET NOT NULL;
         ALTER TABLE webhooks ALTER sealed_url SET NOT NULL, ALTER sealed_secret SET NOT NULL;
         UPDATE planner SET plaintext_lingers = EXISTS (SELECT FROM signing_keys)",
    )
    .execute(transaction)
    .await?;
    Ok(())
}

/// A dropped column stays in its table's file until that is rewritten. If this is interrupted, the next start does it.
/// Only on the broker's `own_server` can the write-ahead log be overwritten too.
pub async fn erase(store: &Store, own_server: bool) -> Result<()> {
    if !query_scalar!("SELECT plaintext_lingers FROM planner").fetch_one(&store.pool).await? {
        return Ok(());
    }
    // The planner's statistics hold samples of each column.
    let rewrite = "VACUUM FULL signing_keys, controllers, oidc_provider, webhooks, idempotency_keys, pg_statistic";
    raw_sql(rewrite).execute(&store.pool).await?;
    if own_server {
        overwrite_wal(store).await?;
    }
    query!("UPDATE planner SET plaintext_lingers = false").execute(&store.pool).await?;
    let copies = if own_server { "Earlier backups" } else { "Earlier backups and PostgreSQL's write-ahead log" };
    tracing::warn!("the stored secrets are now sealed. {copies} still hold them in the clear");
    Ok(())
}

/// PostgreSQL keeps a finished segment for reuse, with its contents. Switching away from one fills it with zeros.
async fn overwrite_wal(Store { pool }: &Store) -> Result<()> {
    // A switch does nothing unless something has been written since the last.
    let switch = async || {
        query!("UPDATE planner SET plaintext_lingers = true").execute(pool).await?;
        query_scalar!(r#"SELECT pg_walfile_name(pg_switch_wal()) AS "segment!""#).fetch_one(pool).await
    };
    switch().await?;
    raw_sql("CHECKPOINT").execute(pool).await?;
    let last = query_scalar!(r#"SELECT max(name) AS "segment!" FROM pg_ls_waldir() WHERE name ~ '^[0-9A-F]{24}$'"#);
    let last = last.fetch_one(pool).await?;
    while switch().await? < last {}
    Ok(())
}
