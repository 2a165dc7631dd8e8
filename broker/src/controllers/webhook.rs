//! Spanlease's own contract: one signed POST for each change, and one to list what the controller holds.

use anyhow::{Context, anyhow, bail};
use chrono::Utc;
use reqwest::{Client, StatusCode};
use spanlease_control::Answer;
use spanlease_model::{
    Secret,
    controller::{Allocation, ControllerCall, Holdings, signature_headers},
};
use uuid::Uuid;

use super::{Address, transport};

pub(super) struct Webhook {
    client: Client,
    url: String,
    secret: Secret,
}

impl Webhook {
    pub(super) fn new(address: &Address) -> anyhow::Result<Self> {
        let client = transport::client(&address.url, address.ca_pem.as_deref())?;
        Ok(Self { client, url: address.url.clone(), secret: Secret::new(&address.secret) })
    }

    /// The body of a 200 answer, or `None` for 202.
    async fn post(&self, id: &str, call: &ControllerCall) -> anyhow::Result<Option<Vec<u8>>> {
        let body = serde_json::to_vec(call)?;
        let headers = signature_headers(&self.secret, id, Utc::now(), &body)?;
        let request =
            headers.into_iter().fold(self.client.post(&self.url), |request, (name, value)| request.header(name, value));
        let response = transport::send(request.body(body)).await?;
        match response.status() {
            StatusCode::OK => Ok(Some(transport::body(response).await?)),
            StatusCode::ACCEPTED => Ok(None),
            status => bail!("it answered {status}"),
        }
    }

    pub(super) async fn set(&self, allocation: Allocation, callback_url: String) -> anyhow::Result<Answer> {
        // A repeated call keeps its id, as Standard Webhooks asks.
        let id = format!("{}_{}_{}", allocation.id, allocation.version.epoch, allocation.version.sequence);
        let Some(body) = self.post(&id, &ControllerCall::Set { allocation, callback_url }).await? else {
            return Ok(Answer::Accepted);
        };
        serde_json::from_slice(&body)
            .map(Answer::Decided)
            .map_err(|error| anyhow!("its answer is not a decision: {error}"))
    }

    pub(super) async fn list(&self) -> anyhow::Result<Vec<Allocation>> {
        let body = self
            .post(&Uuid::new_v4().to_string(), &ControllerCall::List)
            .await?
            .context("it answered 202 to a list")?;
        Ok(serde_json::from_slice::<Holdings>(&body).context("its answer is not a list of allocations")?.allocations)
    }
}
