//! Calls network controllers. Every driver can set an allocation, and list those that its controller holds.

mod restconf;
pub(crate) mod transport;
mod webhook;

use std::sync::Arc;

use anyhow::Context;
use spanlease_control::Answer;
use spanlease_model::{
    Name,
    controller::{Allocation, AttachmentPoint, DriverKind},
};

use self::{restconf::Restconf, webhook::Webhook};
pub(crate) use self::{restconf::check as check_restconf, transport::client};
use crate::secrets::{Column, SecretsKey};

/// What is needed to reach a controller.
#[derive(Clone, PartialEq, Eq, sqlx::FromRow)]
pub(crate) struct Address {
    #[sqlx(try_from = "String")]
    pub(crate) name: Name,
    #[sqlx(try_from = "String")]
    driver: DriverKind,
    pub(crate) url: String,
    #[sqlx(skip)]
    secret: String,
    #[sqlx(skip)]
    credentials: Option<String>,
    #[sqlx(json)]
    attachments: Vec<AttachmentPoint>,
    ca_pem: Option<String>,
}

/// A row of `controllers`.
#[derive(sqlx::FromRow)]
pub(crate) struct StoredAddress {
    #[sqlx(flatten)]
    public: Address,
    sealed_secret: Option<Vec<u8>>,
    sealed_credentials: Option<Vec<u8>>,
}

impl StoredAddress {
    pub(crate) fn name(&self) -> &Name {
        &self.public.name
    }

    pub(crate) fn open(self, key: &SecretsKey) -> anyhow::Result<Address> {
        let open = |column, sealed: Vec<u8>| key.open_text(column, self.public.name.as_str(), &sealed);
        let secret = self.sealed_secret.context("its secrets have been discarded; register it again")?;
        let secret = open(Column::CONTROLLER_SECRET, secret)?;
        let credentials = self.sealed_credentials.map(|it| open(Column::CONTROLLER_CREDENTIALS, it)).transpose()?;
        Ok(Address { secret, credentials, ..self.public })
    }
}

enum Protocol {
    Webhook(Webhook),
    Restconf(Restconf),
}

#[derive(Clone)]
pub(crate) struct Driver {
    pub(crate) address: Address,
    protocol: Arc<Protocol>,
}

impl Driver {
    pub(crate) fn new(address: Address) -> anyhow::Result<Self> {
        let protocol = match address.driver {
            DriverKind::Webhook => Protocol::Webhook(Webhook::new(&address)?),
            DriverKind::Restconf => Protocol::Restconf(Restconf::new(&address)?),
        };
        Ok(Self { address, protocol: Arc::new(protocol) })
    }

    pub(crate) async fn set(&self, allocation: Allocation, callback_url: String) -> Answer {
        let answer = match &*self.protocol {
            Protocol::Webhook(webhook) => webhook.set(allocation, callback_url).await,
            Protocol::Restconf(restconf) => restconf.set(&allocation).await.map(Answer::Decided),
        };
        answer.unwrap_or_else(|error| Answer::Failed(error.root_cause().to_string()))
    }

    pub(crate) async fn list(&self) -> anyhow::Result<Vec<Allocation>> {
        match &*self.protocol {
            Protocol::Webhook(webhook) => webhook.list().await,
            Protocol::Restconf(restconf) => restconf.list().await,
        }
    }
}
