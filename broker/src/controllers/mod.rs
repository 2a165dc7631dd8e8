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

use spanlease_store::{controllers::ControllerRow, secrets::Column};

use self::{restconf::Restconf, webhook::Webhook};
pub(crate) use self::{restconf::check as check_restconf, transport::client};
use crate::secrets::SecretsKey;

/// What is needed to reach a controller.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Address {
    pub(crate) name: Name,
    driver: DriverKind,
    pub(crate) url: String,
    secret: String,
    credentials: Option<String>,
    attachments: Vec<AttachmentPoint>,
    ca_pem: Option<String>,
}

impl Address {
    pub(crate) fn open(row: ControllerRow, key: &SecretsKey) -> anyhow::Result<Self> {
        let open = |column, sealed: Vec<u8>| key.open_text(column, row.name.as_str(), &sealed);
        let secret = row.sealed_secret.context("its secrets have been discarded; register it again")?;
        Ok(Self {
            secret: open(Column::CONTROLLER_SECRET, secret)?,
            credentials: row.sealed_credentials.map(|it| open(Column::CONTROLLER_CREDENTIALS, it)).transpose()?,
            name: row.name.0,
            driver: row.driver.0,
            url: row.url,
            attachments: row.attachments.0,
            ca_pem: row.ca_pem,
        })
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
