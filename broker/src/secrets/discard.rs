//! The way back from a lost secrets key: forget what it sealed, and keep the rest.

use anyhow::{Context, ensure};
use spanlease_model::Invalid;
use sqlx::postgres::PgConnectOptions;

use super::KeyFile;
use crate::{database, reconciler::LEADER_LOCK};

/// What must be set again.
#[derive(Debug, sqlx::FromRow)]
pub struct Discarded {
    pub controllers: Vec<String>,
    /// The provider's issuer and client id, if it had a secret.
    pub oidc: Option<(String, String)>,
    /// Each tenant that has webhooks, with their number.
    pub webhooks: Vec<(String, i64)>,
}

/// Changes nothing unless `confirmed`. The next broker to start brings a new secrets key, and adds a signing key. The
/// public halves of the old ones stay, so tokens, agents and grants go on working.
pub async fn discard_secrets(options: PgConnectOptions, file: &KeyFile, confirmed: bool) -> anyhow::Result<Discarded> {
    let pool = database::connect(options).await?;
    let mut transaction = pool.begin().await?;
    let query = sqlx::query_scalar("SELECT secrets_key_fingerprint FROM planner FOR UPDATE");
    let fingerprint: Option<Vec<u8>> =
        query.fetch_one(&mut *transaction).await.context("cannot find sealed secrets")?;
    let fingerprint = fingerprint.ok_or(Invalid("this database has no sealed secrets; start the broker".into()))?;
    ensure!(
        file.read()?.is_none_or(|key| key.fingerprint != fingerprint),
        Invalid("the secrets key is the right one, so nothing is discarded; start the broker".into())
    );
    let query = sqlx::query_scalar::<_, bool>("SELECT pg_try_advisory_xact_lock($1)").bind(LEADER_LOCK);
    ensure!(
        query.fetch_one(&mut *transaction).await?,
        Invalid("a broker is running on this database; copy its secrets key, or else stop it first".into())
    );
    let query = sqlx::query_as(
        "SELECT ARRAY(SELECT name FROM controllers ORDER BY 1) AS controllers,
             (SELECT (issuer, client_id) FROM oidc_provider WHERE sealed_client_secret IS NOT NULL) AS oidc,
             ARRAY(SELECT (name, count(*)) FROM webhooks JOIN tenants t ON t.id = tenant_id GROUP BY name ORDER BY name) AS webhooks",
    );
    let discarded = query.fetch_one(&mut *transaction).await?;
    if confirmed {
        sqlx::raw_sql(
            "UPDATE signing_keys SET sealed_private_key = NULL;
             UPDATE controllers SET sealed_secret = NULL, sealed_credentials = NULL;
             DELETE FROM oidc_provider WHERE sealed_client_secret IS NOT NULL;
             DELETE FROM oidc_flows;
             DELETE FROM webhooks;
             DELETE FROM idempotency_keys;
             UPDATE planner SET secrets_key_fingerprint = NULL",
        )
        .execute(&mut *transaction)
        .await?;
        transaction.commit().await?;
    }
    Ok(discarded)
}
