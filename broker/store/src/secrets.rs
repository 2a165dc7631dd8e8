//! The columns that hold sealed secrets, and the fingerprint of the key that seals them. The key is never stored.

use sqlx::{query, query_as, query_scalar};

use crate::{Connection, Result};

/// A table, and the name of one of its `sealed_` columns without that prefix.
#[derive(Clone, Copy)]
pub struct Column {
    pub table: &'static str,
    pub name: &'static str,
}

impl Column {
    pub const SIGNING_KEY: Self = Self { table: "signing_keys", name: "private_key" };
    pub const CONTROLLER_SECRET: Self = Self { table: "controllers", name: "secret" };
    pub const CONTROLLER_CREDENTIALS: Self = Self { table: "controllers", name: "credentials" };
    pub const OIDC_CLIENT_SECRET: Self = Self { table: "oidc_provider", name: "client_secret" };
    pub const OIDC_VERIFIER: Self = Self { table: "oidc_flows", name: "verifier" };
    pub const WEBHOOK_URL: Self = Self { table: "webhooks", name: "url" };
    pub const WEBHOOK_SECRET: Self = Self { table: "webhooks", name: "secret" };
    pub const STORED_ANSWER: Self = Self { table: "idempotency_keys", name: "response" };
}

/// What must be set again after the secrets have been discarded.
#[derive(Debug)]
pub struct Discarded {
    pub controllers: Vec<String>,
    /// The provider's issuer and client id, if it had a secret.
    pub oidc: Option<(String, String)>,
    /// Each tenant that has webhooks, with their number.
    pub webhooks: Vec<(String, i64)>,
}

/// The key's fingerprint. If there is none yet, the transaction now has the planning lock: of brokers that start at
/// once, the first makes a key, and the others wait here and find its fingerprint.
pub async fn fingerprint_or_lock(transaction: &mut Connection) -> Result<Option<Vec<u8>>> {
    let unset = query!("SELECT FROM planner WHERE secrets_key_fingerprint IS NULL FOR UPDATE");
    if unset.fetch_optional(&mut *transaction).await?.is_some() {
        return Ok(None);
    }
    let fingerprint = query_scalar!(r#"SELECT secrets_key_fingerprint AS "fingerprint!" FROM planner"#);
    fingerprint.fetch_one(transaction).await.map(Some)
}

/// Takes the planning lock.
pub async fn lock_fingerprint(transaction: &mut Connection) -> Result<Option<Vec<u8>>> {
    query_scalar!("SELECT secrets_key_fingerprint FROM planner FOR UPDATE").fetch_one(transaction).await
}

pub async fn set_fingerprint(transaction: &mut Connection, fingerprint: &[u8]) -> Result<()> {
    query!("UPDATE planner SET secrets_key_fingerprint = $1", fingerprint).execute(transaction).await.map(drop)
}

pub async fn preview_discard(connection: &mut Connection) -> Result<Discarded> {
    query_as!(
        Discarded,
        r#"SELECT ARRAY(SELECT name FROM controllers ORDER BY 1) AS "controllers!",
               (SELECT (issuer, client_id) FROM oidc_provider WHERE sealed_client_secret IS NOT NULL)
                   AS "oidc?: (String, String)",
               ARRAY(SELECT (name, count(*)) FROM webhooks JOIN tenants t ON t.id = tenant_id GROUP BY name ORDER BY name)
                   AS "webhooks!: Vec<(String, i64)>""#
    )
    .fetch_one(connection)
    .await
}

/// Forgets every sealed value, and the key's fingerprint.
pub async fn discard(transaction: &mut Connection) -> Result<()> {
    for statement in [
        query!("UPDATE signing_keys SET sealed_private_key = NULL"),
        query!("UPDATE controllers SET sealed_secret = NULL, sealed_credentials = NULL"),
        query!("DELETE FROM oidc_provider WHERE sealed_client_secret IS NOT NULL"),
        query!("DELETE FROM oidc_flows"),
        query!("DELETE FROM webhooks"),
        query!("DELETE FROM idempotency_keys"),
        query!("UPDATE planner SET secrets_key_fingerprint = NULL"),
    ] {
        statement.execute(&mut *transaction).await?;
    }
    Ok(())
}
