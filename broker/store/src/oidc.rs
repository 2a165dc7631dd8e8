//! The OpenID Connect provider, and the sign-ins that are under way there. A crash forgets those sign-ins.

use sqlx::{query, query_as};

use crate::{Connection, Result, Store};

pub struct ProviderRow {
    pub issuer: String,
    pub client_id: String,
    pub sealed_client_secret: Option<Vec<u8>>,
    pub ca_pem: Option<String>,
}

pub struct FlowRow {
    pub tenant: Option<String>,
    pub nonce: String,
    pub sealed_verifier: Vec<u8>,
}

pub async fn provider(connection: &mut Connection) -> Result<Option<ProviderRow>> {
    query_as!(ProviderRow, "SELECT issuer, client_id, sealed_client_secret, ca_pem FROM oidc_provider")
        .fetch_optional(connection)
        .await
}

pub async fn set_provider(connection: &mut Connection, provider: &ProviderRow) -> Result<()> {
    query!(
        "INSERT INTO oidc_provider (issuer, client_id, sealed_client_secret, ca_pem) VALUES ($1, $2, $3, $4)
         ON CONFLICT (only_row) DO UPDATE SET issuer = $1, client_id = $2, sealed_client_secret = $3, ca_pem = $4",
        provider.issuer,
        provider.client_id,
        provider.sealed_client_secret,
        provider.ca_pem,
    )
    .execute(connection)
    .await?;
    Ok(())
}

pub async fn delete_provider(connection: &mut Connection) -> Result<()> {
    query!("DELETE FROM oidc_provider").execute(connection).await.map(drop)
}

pub async fn insert_flow(store: &Store, state: &str, flow: FlowRow) -> Result<()> {
    query!(
        "INSERT INTO oidc_flows (state, tenant, nonce, sealed_verifier) VALUES ($1, $2, $3, $4)",
        state,
        flow.tenant,
        flow.nonce,
        flow.sealed_verifier,
    )
    .execute(&store.pool)
    .await?;
    Ok(())
}

/// Returns it only once, and only for ten minutes.
pub async fn take_flow(store: &Store, state: &str) -> Result<Option<FlowRow>> {
    query_as!(
        FlowRow,
        "DELETE FROM oidc_flows WHERE state = $1 AND began_at > now() - interval '10 minutes'
         RETURNING tenant, nonce, sealed_verifier",
        state,
    )
    .fetch_optional(&store.pool)
    .await
}
