//! Makes a repeated create give the first one's answer. The key is stored in the transaction that does the work.

use std::sync::Arc;

use anyhow::Context;
use aws_lc_rs::digest::{SHA256, digest};
use serde::{Serialize, de::DeserializeOwned};
use spanlease_model::problem::{Code, Failure};
use sqlx::PgConnection;
use uuid::Uuid;

use crate::{
    Broker, Error, Result, User,
    secrets::{Column, SecretsKey},
};

const MAX_KEY: usize = 255;

/// The `Idempotency-Key` of a request, which may have none.
#[derive(Clone)]
pub struct IdempotencyKey {
    key: Option<String>,
    /// An answer may hold a token or a secret.
    secrets: Arc<SecretsKey>,
}

impl Broker {
    pub fn idempotency_key(&self, header: Option<&[u8]>) -> Result<IdempotencyKey> {
        let secrets = self.0.secrets.clone();
        match header {
            None => Ok(IdempotencyKey { key: None, secrets }),
            Some(key) if (1..=MAX_KEY).contains(&key.len()) && key.iter().all(|byte| (b' '..=b'~').contains(byte)) => {
                Ok(IdempotencyKey { key: Some(String::from_utf8_lossy(key).into()), secrets })
            }
            Some(_) => {
                Err(Failure::invalid("Idempotency-Key", format!("a key is 1 to {MAX_KEY} printable ASCII characters"))
                    .into())
            }
        }
    }
}

impl IdempotencyKey {
    /// The earlier answer, if the key has been used. A concurrent use waits here until the first has committed.
    pub(super) async fn claim<T: DeserializeOwned>(
        &self,
        connection: &mut PgConnection,
        user: User,
        request: &impl Serialize,
    ) -> Result<Option<T>> {
        let Some(key) = &self.key else { return Ok(None) };
        let fingerprint = digest(&SHA256, &serde_json::to_vec(request).context("a request")?);
        let (same, response): (bool, Option<Vec<u8>>) = sqlx::query_as(
            "INSERT INTO idempotency_keys AS old (owner, key, fingerprint) VALUES ($1, $2, $3)
             ON CONFLICT (owner, key) DO UPDATE SET key = old.key RETURNING fingerprint = $3, sealed_response",
        )
        .bind(owner(user))
        .bind(key)
        .bind(fingerprint.as_ref())
        .fetch_one(connection)
        .await?;
        if !same {
            return Err(Error::new(Code::IdempotencyMismatch, "this Idempotency-Key was used for a different request"));
        }
        let Some(sealed) = response else { return Ok(None) };
        let answer = self.secrets.open(Column::STORED_ANSWER, &row(user, key), &sealed)?;
        // The parser's message could quote the answer.
        Ok(Some(serde_json::from_slice(&answer).ok().context("a stored answer is not understood")?))
    }

    pub(super) async fn remember(
        &self,
        connection: &mut PgConnection,
        user: User,
        response: &(impl Serialize + Sync),
    ) -> Result<()> {
        if let Some(key) = &self.key {
            let answer = serde_json::to_vec(response).context("an answer")?;
            let sealed = self.secrets.seal(Column::STORED_ANSWER, &row(user, key), answer)?;
            let query = sqlx::query("UPDATE idempotency_keys SET sealed_response = $3 WHERE owner = $1 AND key = $2");
            query.bind(owner(user)).bind(key).bind(sealed).execute(connection).await?;
        }
        Ok(())
    }
}

fn row(user: User, key: &str) -> String {
    format!("{} {key}", owner(user))
}

fn owner(user: User) -> Uuid {
    user.scope().unwrap_or_default()
}
