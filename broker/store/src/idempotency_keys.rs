//! Idempotency keys, each with a fingerprint of its first request and the sealed answer to it.

use sqlx::{query, query_as};
use uuid::Uuid;

use crate::{Connection, Result};

pub struct Claim {
    /// Whether the key's first request had this fingerprint.
    pub same_request: bool,
    /// `None` if the key is new.
    pub sealed_response: Option<Vec<u8>>,
}

/// A concurrent use of the key waits here until the first has ended.
pub async fn claim(transaction: &mut Connection, owner: Uuid, key: &str, fingerprint: &[u8]) -> Result<Claim> {
    query_as!(
        Claim,
        r#"INSERT INTO idempotency_keys AS old (owner, key, fingerprint) VALUES ($1, $2, $3)
           ON CONFLICT (owner, key) DO UPDATE SET key = old.key
           RETURNING fingerprint = $3 AS "same_request!", sealed_response"#,
        owner,
        key,
        fingerprint,
    )
    .fetch_one(transaction)
    .await
}

pub async fn set_response(transaction: &mut Connection, owner: Uuid, key: &str, sealed: &[u8]) -> Result<()> {
    query!("UPDATE idempotency_keys SET sealed_response = $3 WHERE owner = $1 AND key = $2", owner, key, sealed)
        .execute(transaction)
        .await?;
    Ok(())
}
