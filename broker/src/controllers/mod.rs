//! Calls network controllers. A [`Driver`] sets allocations, and lists those that its controller holds. A [`Carrier`] keeps
//! one circuit for each link at what is ordered.

mod attachments;
mod fabric;
mod nsi;
mod restconf;
pub(crate) mod transport;
mod webhook;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Context, bail};
use spanlease_control::{Answer, CircuitOrder, CircuitReport};
use spanlease_model::{
    Name,
    carrier::CarrierSettings,
    context::is_private_channel,
    controller::{Allocation, AttachmentPoint, ControllerSettings, DriverKind},
    problem::Failure,
};
use spanlease_store::{controllers::ControllerRow, secrets::Column};
use tokio::sync::Notify;
use url::Url;

pub(crate) use self::transport::client;
use self::{fabric::Fabric, nsi::Nsi, restconf::Restconf, webhook::Webhook};
use crate::secrets::SecretsKey;

/// Judges the settings that depend on the driver.
pub(crate) fn check(url: &Url, settings: &ControllerSettings) -> Result<(), Failure> {
    let invalid = |field: &str, cause: &str| Err(Failure::invalid(field, cause));
    match (settings.driver, &settings.carrier) {
        (DriverKind::Webhook | DriverKind::Restconf, Some(_)) => {
            invalid("carrier", "tiers and their terms are for the nsi and fabric drivers only")
        }
        (DriverKind::Webhook, None) if settings.credentials.is_some() || !settings.attachments.is_empty() => {
            invalid("driver", "the webhook driver takes no credentials or attachments")
        }
        (DriverKind::Webhook, None) => Ok(()),
        (DriverKind::Restconf, None) => restconf::check(url, settings),
        (_, None) => invalid("carrier", "this driver needs the tiers that its carrier sells"),
        _ if settings.min_interval_ms > 0 => invalid("min_interval_ms", "a carrier has a minimum period instead"),
        _ if settings.lead_time_ms == 0 => {
            invalid("lead_time_ms", "say how long the carrier needs for a change, since promises depend on that")
        }
        _ if !is_private_channel(url) => {
            invalid("url", "a carrier needs https off loopback, since calls carry credentials")
        }
        (DriverKind::Nsi, Some(carrier)) => carrier.check_terms().and_then(|()| nsi::check(url, settings, carrier)),
        (DriverKind::Fabric, Some(carrier)) => carrier.check_terms().and_then(|()| fabric::check(settings, carrier)),
    }
}

/// What is needed to reach a controller.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Address {
    pub(crate) name: Name,
    driver: DriverKind,
    pub(crate) url: String,
    secret: String,
    credentials: Option<String>,
    attachments: Vec<AttachmentPoint>,
    carrier: Option<CarrierSettings>,
    pub(crate) lead_time: Duration,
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
            carrier: row.carrier.map(|it| it.0),
            lead_time: Duration::from_millis(row.lead_time_ms as u64),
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
            DriverKind::Nsi | DriverKind::Fabric => bail!("it sells circuits, and holds no allocations"),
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

/// By link.
pub(crate) type Reports = BTreeMap<Name, CircuitReport>;

pub(crate) enum Carrier {
    Nsi(Nsi),
    Fabric(Fabric),
}

impl Carrier {
    /// It tells `notified` when its carrier has news.
    pub(crate) fn new(address: &Address, notified: Arc<Notify>) -> anyhow::Result<Self> {
        let settings = address.carrier.as_ref().context("it has no tiers")?;
        Ok(match address.driver {
            DriverKind::Nsi => Self::Nsi(Nsi::new(address, settings, notified)?),
            _ => Self::Fabric(Fabric::new(address, settings)?),
        })
    }

    /// Looks at the circuits and moves them toward their orders. Returns whether one is on its way there. An error is the
    /// whole carrier's, and the reports then have what was learnt before it.
    pub(crate) async fn converge(&mut self, orders: &[CircuitOrder], reports: &mut Reports) -> anyhow::Result<bool> {
        match self {
            Self::Nsi(nsi) => nsi.converge(orders, reports).await,
            Self::Fabric(fabric) => fabric.converge(orders, reports).await,
        }
    }
}
