//! Makes a repeated create give the first one's answer. The key is stored in the transaction that does the work.

use std::sync::Arc;

use anyhow::Context;
use aws_lc_rs::digest::{SHA256, digest};
use serde::{Serialize, de::DeserializeOwned};
use spanlease_model::problem::{Code, Failure};
use spanlease_store::{self as store, Connection, secrets::Column};
use uuid::Uuid;

use crate::{Account, Error, Result, secrets::SecretsKey};

const MAX_KEY: usize = 255;

/// The `Idempotency-Key` of a request, which may have none.
#[derive(Clone)]
pub struct IdempotencyKey {
    key: Option<String>,
    /// An answer may hold a token or a secret.
    secrets: Arc<SecretsKey>,
}

impl IdempotencyKey {
    pub(crate) fn new(header: Option<&[u8]>, secrets: Arc<SecretsKey>) -> Result<Self> {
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

    /// The earlier answer, if the key has been used. A concurrent use waits here until the first has committed.
    pub(super) async fn claim<T: DeserializeOwned>(
        &self,
        connection: &mut Connection,
        account: Account,
        request: &impl Serialize,
    ) -> Result<Option<T>> {
        let Some(key) = &self.key else { return Ok(None) };
        let fingerprint = digest(&SHA256, &serde_json::to_vec(request).context("a request")?);
        let claim = store::idempotency_keys::claim(connection, owner(account), key, fingerprint.as_ref()).await?;
        if !claim.same_request {
            return Err(Error::new(Code::IdempotencyMismatch, "this Idempotency-Key was used for a different request"));
        }
        let Some(sealed) = claim.sealed_response else { return Ok(None) };
        let answer = self.secrets.open(Column::STORED_ANSWER, &row(account, key), &sealed)?;
        // The parser's message could quote the answer.
        Ok(Some(serde_json::from_slice(&answer).ok().context("a stored answer is not understood")?))
    }

    pub(super) async fn remember(
        &self,
        connection: &mut Connection,
        account: Account,
        response: &(impl Serialize + Sync),
    ) -> Result<()> {
        if let Some(key) = &self.key {
            let answer = serde_json::to_vec(response).context("an answer")?;
            let sealed = self.secrets.seal(Column::STORED_ANSWER, &row(account, key), answer)?;
            store::idempotency_keys::set_response(connection, owner(account), key, &sealed).await?;
        }
        Ok(())
    }
}

fn row(account: Account, key: &str) -> String {
    format!("{} {key}", owner(account))
}

fn owner(account: Account) -> Uuid {
    account.scope().unwrap_or_default()
}
