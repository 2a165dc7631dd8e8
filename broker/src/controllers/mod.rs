//! Calls a network controller: one signed POST for each change, and one to list what it holds.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use chrono::Utc;
use reqwest::{Certificate, Client, StatusCode, redirect::Policy};
use spanlease_model::{
    Secret,
    controller::{Allocation, ControllerCall, Holdings, signature_headers},
    pin,
};
use uuid::Uuid;

use crate::task::Answer;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER: usize = 16 << 20;

/// What is needed to reach a controller.
#[derive(Clone, PartialEq, Eq, sqlx::FromRow)]
pub(crate) struct Address {
    #[sqlx(try_from = "String")]
    pub(crate) name: spanlease_model::Name,
    pub(crate) url: String,
    secret: String,
    ca_pem: Option<String>,
}

#[derive(Clone)]
pub(crate) struct Driver {
    pub(crate) address: Address,
    client: Client,
}

/// A client that trusts the given authority alone or, without one, the system's.
pub(crate) fn client(url: &str, ca_pem: Option<&str>) -> anyhow::Result<Client> {
    let builder = Client::builder().timeout(TIMEOUT).redirect(Policy::none()).no_proxy();
    let builder = match ca_pem {
        Some(pem) => {
            let certificates = Certificate::from_pem_bundle(pem.as_bytes())?;
            ensure!(!certificates.is_empty(), "it holds no certificate");
            builder.tls_certs_only(certificates)
        }
        None => builder.tls_backend_preconfigured(pin::client_config(url, None)?),
    };
    Ok(builder.build()?)
}

impl Driver {
    pub(crate) fn new(address: Address) -> anyhow::Result<Self> {
        Ok(Self { client: client(&address.url, address.ca_pem.as_deref())?, address })
    }

    /// The body of a 200 answer, or `None` for 202.
    async fn post(&self, id: &str, call: &ControllerCall) -> anyhow::Result<Option<Vec<u8>>> {
        let body = serde_json::to_vec(call)?;
        let headers = signature_headers(&Secret::new(&self.address.secret), id, Utc::now(), &body)?;
        let request = headers
            .into_iter()
            .fold(self.client.post(&self.address.url), |request, (name, value)| request.header(name, value));
        // Tenants see these errors, and the URL is none of their business.
        let mut response = request.body(body).send().await.map_err(reqwest::Error::without_url)?;
        match response.status() {
            StatusCode::OK => {}
            StatusCode::ACCEPTED => return Ok(None),
            status => bail!("it answered {status}"),
        }
        let mut answer = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
            answer.extend(chunk);
            ensure!(answer.len() <= MAX_ANSWER, "its answer is longer than {MAX_ANSWER} bytes");
        }
        Ok(Some(answer))
    }

    pub(crate) async fn set(&self, allocation: Allocation, callback_url: String) -> Answer {
        // A repeated call keeps its id, as Standard Webhooks asks.
        let id = format!("{}_{}_{}", allocation.id, allocation.version.epoch, allocation.version.sequence);
        match self.post(&id, &ControllerCall::Set { allocation, callback_url }).await {
            Ok(Some(body)) => serde_json::from_slice(&body)
                .map_or_else(|error| Answer::Failed(format!("its answer is not a decision: {error}")), Answer::Decided),
            Ok(None) => Answer::Accepted,
            Err(error) => Answer::Failed(error.root_cause().to_string()),
        }
    }

    pub(crate) async fn list(&self) -> anyhow::Result<Vec<Allocation>> {
        let body = self
            .post(&Uuid::new_v4().to_string(), &ControllerCall::List)
            .await?
            .context("it answered 202 to a list")?;
        Ok(serde_json::from_slice::<Holdings>(&body).context("its answer is not a list of allocations")?.allocations)
    }
}
