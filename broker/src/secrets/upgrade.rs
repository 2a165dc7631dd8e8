//! Seals the secrets that schema 3 kept in the clear, and erases them from the database's files.

use sqlx::{AssertSqlSafe, PgConnection, PgPool};

use super::{Column, SecretsKey};
use crate::auth::Key;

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

/// Does nothing the second time.
pub(super) async fn seal_plaintext(transaction: &mut PgConnection, key: &SecretsKey) -> anyhow::Result<()> {
    let query = sqlx::query(
        "SELECT FROM pg_attribute WHERE attrelid = 'signing_keys'::regclass AND attname = 'plain_private_key'",
    );
    if query.fetch_optional(&mut *transaction).await?.is_none() {
        return Ok(());
    }
    // A day's stored answers can take longer to seal than a transaction may otherwise stand idle.
    sqlx::raw_sql("SET LOCAL idle_in_transaction_session_timeout = '10min'").execute(&mut *transaction).await?;
    let query = sqlx::query_as("SELECT id, plain_private_key FROM signing_keys");
    let signing_keys: Vec<(String, Vec<u8>)> = query.fetch_all(&mut *transaction).await?;
    for (id, pkcs8) in &signing_keys {
        let query = sqlx::query("UPDATE signing_keys SET public_key = $2 WHERE id = $1");
        query.bind(id).bind(Key::public_half(pkcs8)?).execute(&mut *transaction).await?;
    }
    for (column @ Column(table, name), row, plain) in COLUMNS {
        let select = format!("SELECT {row}, {plain} FROM {table} WHERE plain_{name} IS NOT NULL");
        let found: Vec<(String, Vec<u8>)> = sqlx::query_as(AssertSqlSafe(select)).fetch_all(&mut *transaction).await?;
        let sealed = found.into_iter().map(|(row, secret)| Ok((key.seal(column, &row, secret)?, row)));
        let (sealed, rows): (Vec<_>, Vec<_>) = sealed.collect::<anyhow::Result<_>>()?;
        let drop = format!("ALTER TABLE {table} DROP plain_{name}");
        sqlx::raw_sql(AssertSqlSafe(drop)).execute(&mut *transaction).await?;
        let update = format!(
            "UPDATE {table} SET sealed_{name} = sealed FROM unnest($1::text[], $2::bytea[]) AS new (place, sealed) WHERE {row} = place"
        );
        sqlx::query(AssertSqlSafe(update)).bind(rows).bind(sealed).execute(&mut *transaction).await?;
    }
    // A database without a signing key has never served, and so has nothing to erase.
    sqlx::raw_sql(
        "ALTER TABLE signing_keys ALTER public_key SET NOT NULL;
         ALTER TABLE webhooks ALTER sealed_url SET NOT NULL, ALTER sealed_secret SET NOT NULL;
         UPDATE planner SET plaintext_lingers = EXISTS (SELECT FROM signing_keys)",
    )
    .execute(transaction)
    .await?;
    Ok(())
}

/// A dropped column stays in its table's file until that is rewritten. If this is interrupted, the next start does it.
pub(crate) async fn erase_plaintext(pool: &PgPool, own_server: bool) -> anyhow::Result<()> {
    if !sqlx::query_scalar::<_, bool>("SELECT plaintext_lingers FROM planner").fetch_one(pool).await? {
        return Ok(());
    }
    // The planner's statistics hold samples of each column.
    let rewrite = "VACUUM FULL signing_keys, controllers, oidc_provider, webhooks, idempotency_keys, pg_statistic";
    sqlx::raw_sql(rewrite).execute(pool).await?;
    if own_server {
        overwrite_wal(pool).await?;
    }
    sqlx::query("UPDATE planner SET plaintext_lingers = false").execute(pool).await?;
    let copies = if own_server { "Earlier backups" } else { "Earlier backups and PostgreSQL's write-ahead log" };
    tracing::warn!("the stored secrets are now sealed. {copies} still hold them in the clear");
    Ok(())
}

/// PostgreSQL keeps a finished segment for reuse, with its contents. Switching away from one fills it with zeros.
async fn overwrite_wal(pool: &PgPool) -> sqlx::Result<()> {
    // A switch does nothing unless something has been written since the last.
    let switch = async || {
        sqlx::query("UPDATE planner SET plaintext_lingers = true").execute(pool).await?;
        sqlx::query_scalar::<_, String>("SELECT pg_walfile_name(pg_switch_wal())").fetch_one(pool).await
    };
    switch().await?;
    sqlx::raw_sql("CHECKPOINT").execute(pool).await?;
    let query = sqlx::query_scalar("SELECT max(name) FROM pg_ls_waldir() WHERE name ~ '^[0-9A-F]{24}$'");
    let last: String = query.fetch_one(pool).await?;
    while switch().await? < last {}
    Ok(())
}
