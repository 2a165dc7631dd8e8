//! Makes a repeated create give the first one's answer. The key is stored in the transaction that does the work.

use anyhow::Context;
use aws_lc_rs::digest::{SHA256, digest};
use serde::{Serialize, de::DeserializeOwned};
use spanlease_model::problem::{Code, Failure};
use sqlx::{PgConnection, types::Json};
use uuid::Uuid;

use crate::{Error, Result, User};

const MAX_KEY: usize = 255;

/// The `Idempotency-Key` of a request, which may have none.
#[derive(Clone, Debug, Default)]
pub struct IdempotencyKey(Option<String>);

impl IdempotencyKey {
    pub fn new(header: Option<&[u8]>) -> Result<Self> {
        match header {
            None => Ok(Self(None)),
            Some(key) if (1..=MAX_KEY).contains(&key.len()) && key.iter().all(|byte| (b' '..=b'~').contains(byte)) => {
                Ok(Self(Some(String::from_utf8_lossy(key).into())))
            }
            Some(_) => {
                Err(Failure::invalid("Idempotency-Key", format!("a key is 1 to {MAX_KEY} printable ASCII characters"))
                    .into())
            }
        }
    }

    /// The earlier answer, if the key has been used. A concurrent use waits here until the first has committed.
    pub(super) async fn claim<T: DeserializeOwned>(
        &self,
        connection: &mut PgConnection,
        user: User,
        request: &impl Serialize,
    ) -> Result<Option<T>> {
        let Some(key) = &self.0 else { return Ok(None) };
        let fingerprint = digest(&SHA256, &serde_json::to_vec(request).context("a request")?);
        let (same, response): (bool, Option<serde_json::Value>) = sqlx::query_as(
            "INSERT INTO idempotency_keys AS old (owner, key, fingerprint) VALUES ($1, $2, $3)
             ON CONFLICT (owner, key) DO UPDATE SET key = old.key RETURNING fingerprint = $3, response",
        )
        .bind(owner(user))
        .bind(key)
        .bind(fingerprint.as_ref())
        .fetch_one(connection)
        .await?;
        if !same {
            return Err(Error::new(Code::IdempotencyMismatch, "this Idempotency-Key was used for a different request"));
        }
        Ok(response.map(serde_json::from_value).transpose().context("a stored answer")?)
    }

    pub(super) async fn remember(
        &self,
        connection: &mut PgConnection,
        user: User,
        response: &(impl Serialize + Sync),
    ) -> Result<()> {
        if let Some(key) = &self.0 {
            let query = sqlx::query("UPDATE idempotency_keys SET response = $3 WHERE owner = $1 AND key = $2");
            query.bind(owner(user)).bind(key).bind(Json(response)).execute(connection).await?;
        }
        Ok(())
    }
}

fn owner(user: User) -> Uuid {
    user.scope().unwrap_or_default()
}
