//! One request to an NSI provider at a time, with its answer.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, anyhow, bail};
use reqwest::{Client, Identity, header::CONTENT_TYPE};
use spanlease_model::carrier::CarrierSettings;
use tokio::{sync::Notify, time::timeout};
use uuid::Uuid;

use super::{
    callbacks::{Callbacks, XML, server_config},
    messages::{Failed, Message, Parties, Request, Reservation, ServiceException, parse},
};
use crate::controllers::{Address, transport};

pub(super) struct Provider {
    client: Client,
    url: String,
    parties: Parties,
    callbacks: Callbacks,
    /// How long an answer may take to follow its acknowledgment.
    patience: Duration,
}

/// What the provider has said no with is an error of the type [`ServiceException`].
fn unless_failed(message: Message) -> anyhow::Result<Message> {
    let (failed, text) = match message {
        Message::Fault { faultstring, detail } => (detail, faultstring),
        Message::Error(failed) => (Some(failed), "it gave no reason".into()),
        message => return Ok(message),
    };
    let exception = failed.and_then(|Failed { service_exception }| service_exception);
    Err(exception.unwrap_or(ServiceException { error_id: String::new(), text }).into())
}

impl Provider {
    pub(super) fn new(address: &Address, carrier: &CarrierSettings, notified: Arc<Notify>) -> anyhow::Result<Self> {
        let identity = address.credentials.as_deref().context("it has no credentials")?;
        let authority = address.ca_pem.as_deref().context("it has no certificate authority")?;
        let [requester_nsa, provider_nsa, reply_to] =
            [&carrier.requester_nsa, &carrier.provider_nsa, &carrier.reply_to].map(|it| it.clone().unwrap_or_default());
        let parties = Parties { requester_nsa, provider_nsa, reply_to };
        Ok(Self {
            callbacks: Callbacks::new(parties.clone(), server_config(identity, authority)?, notified),
            client: transport::builder(&address.url, Some(authority))?
                .identity(Identity::from_pem(identity.as_bytes())?)
                .build()?,
            url: address.url.clone(),
            parties,
            patience: address.lead_time.clamp(Duration::from_secs(5), Duration::from_secs(120)),
        })
    }

    async fn post(&mut self, request: Request<'_>, correlation_id: &str) -> anyhow::Result<Message> {
        self.callbacks.listen()?;
        let post = self.client.post(&self.url).header(CONTENT_TYPE, XML).header("SOAPAction", request.soap_action());
        let response = transport::send(post.body(request.envelope(&self.parties, correlation_id))).await?;
        let (status, operation) = (response.status(), request.operation());
        match parse(&transport::body(response).await?) {
            Ok((_, message @ Message::Fault { .. })) => unless_failed(message),
            Ok((_, message)) if status.is_success() => unless_failed(message),
            Err(error) if status.is_success() => bail!("its answer to {operation} is not understood, since {error}"),
            _ => bail!(
                "it answered {status} to {operation}, which may mean that it does not accept the broker's certificate"
            ),
        }
    }

    /// Returns the acknowledgment, and then the confirmation or the failure that follows it.
    pub(super) async fn ask(&mut self, request: Request<'_>) -> anyhow::Result<(Message, anyhow::Result<Message>)> {
        let correlation_id = Uuid::new_v4().urn().to_string();
        let answer = self.callbacks.expect(&correlation_id);
        let acknowledgment = self.post(request, &correlation_id).await?;
        let (operation, patience) = (request.operation(), self.patience);
        let silence =
            || anyhow!("it took {operation}, and no answer came to the broker's URL for replies within {patience:?}");
        let answer = timeout(patience, answer).await.ok().and_then(Result::ok).ok_or_else(silence);
        Ok((acknowledgment, answer.and_then(unless_failed)))
    }

    /// For an operation that takes nothing but a connection's id.
    pub(super) async fn order(&mut self, operation: &'static str, id: &str) -> anyhow::Result<()> {
        match self.ask(Request::On(operation, id)).await?.1? {
            Message::Other => bail!("it answered {operation} with something that is no confirmation"),
            _ => Ok(()),
        }
    }

    /// This requester's reservations: these or, without ids, all.
    pub(super) async fn query(&mut self, ids: &[String]) -> anyhow::Result<Vec<Reservation>> {
        match self.post(Request::Query(ids), &Uuid::new_v4().urn().to_string()).await? {
            Message::QuerySummarySyncConfirmed { mut reservation } => {
                reservation.retain(|it| it.requester_nsa.trim() == self.parties.requester_nsa);
                Ok(reservation)
            }
            _ => bail!("its answer to a query is no list of reservations"),
        }
    }
}
