//! Turns stored events into deliveries, and makes them.
//!
//! Every broker does so, and row locks keep two from making the same attempt. The queue is in the database, so a crash
//! loses no delivery, though one may then be made twice.

pub(crate) mod address_filter;

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::{Context, anyhow};
use base64::{Engine, prelude::BASE64_STANDARD};
use chrono::Utc;
use ipnet::IpNet;
use spanlease_api_types::{
    event::{Event, EventKind},
    webhook::{Attempt, DeliveryState, TaskEvent, WebhookCall},
};
use spanlease_control::{Header, Record};
use spanlease_model::{Name, Secret, controller::signature_headers, pin};
use spanlease_store::{self as store, Store, deliveries::Claimed, secrets::Column};
use tokio::task::JoinSet;
use url::Url;
use uuid::Uuid;

use crate::{Result, plan::read_record, secrets::SecretsKey};

const POLL_EVERY: Duration = Duration::from_millis(500);
const TIMEOUT: Duration = Duration::from_secs(10);
/// The seconds before each further attempt: about a day in all.
const BACKOFF_S: [u32; 9] = [1, 5, 30, 300, 1800, 3600, 10_800, 21_600, 43_200];
const EVENTS_AT_ONCE: i64 = 2000;
/// One broker calls this many webhooks at once, each one call after another, for one batch.
const WEBHOOKS_AT_ONCE: usize = 64;
const CALLS_PER_BATCH: usize = 100;

/// A secret of the form that Standard Webhooks specifies.
pub(crate) fn new_secret() -> Secret {
    Secret::new(format!("whsec_{}", BASE64_STANDARD.encode(rand::random::<[u8; 32]>())))
}

/// Reading the system's authorities takes a while, so it is done once.
fn tls(url: &Url) -> anyhow::Result<rustls::ClientConfig> {
    static TRUSTING: OnceLock<rustls::ClientConfig> = OnceLock::new();
    match (url.scheme(), TRUSTING.get()) {
        ("https", Some(config)) => Ok(config.clone()),
        ("https", None) => {
            Ok(pin::client_config(url.as_str(), None).map(|config| TRUSTING.get_or_init(|| config).clone())?)
        }
        _ => Ok(pin::client_config(url.as_str(), None)?),
    }
}

pub(crate) struct Dispatcher {
    sender: Arc<Sender>,
    batches: JoinSet<()>,
    /// The webhooks that are being called, by the task that calls each.
    busy: HashMap<tokio::task::Id, Uuid>,
}

impl Dispatcher {
    pub(crate) fn new(store: Store, secrets: Arc<SecretsKey>, allowed_nets: Vec<IpNet>) -> Self {
        Self {
            sender: Arc::new(Sender { store, secrets, allowed_nets }),
            batches: JoinSet::new(),
            busy: HashMap::new(),
        }
    }

    pub(crate) async fn run(mut self) {
        loop {
            if let Err(error) = enqueue_new_events(&self.sender.store).await.and(self.start_due().await) {
                tracing::debug!(%error, "not calling webhooks");
            }
            tokio::time::sleep(POLL_EVERY).await;
        }
    }

    async fn start_due(&mut self) -> Result<()> {
        while let Some(done) = self.batches.try_join_next_with_id() {
            self.busy.remove(&done.map_or_else(|error| error.id(), |(id, ())| id));
        }
        let (busy, room) = (Vec::from_iter(self.busy.values().copied()), WEBHOOKS_AT_ONCE - self.busy.len());
        for webhook in store::deliveries::due_webhooks(&self.sender.store, &busy, room as i64).await? {
            self.busy.insert(self.batches.spawn(self.sender.clone().send_batch(webhook)).id(), webhook);
        }
        Ok(())
    }
}

fn schedule_of(record: &Record) -> Option<Uuid> {
    record.as_schedule().map(|_| record.id()).or_else(|| record.as_transfer()?.spec().schedule)
}

fn endpoints_of(record: &Record) -> Vec<Name> {
    match record.as_reservation() {
        Some(reservation) => reservation.endpoints().into(),
        None => record.headers().next().map(Header::endpoint_names).unwrap_or_default(),
    }
}

async fn enqueue_new_events(store: &Store) -> Result<()> {
    if !store::webhooks::has_new_events(store).await? {
        return Ok(());
    }
    let mut transaction = store.begin().await?;
    let mut records = HashMap::new();
    for row in store::webhooks::take_new_events(&mut transaction, EVENTS_AT_ONCE).await? {
        let (kind, event) = (row.kind.0, Event { id: row.event_id as u64, ..row.event.0 });
        let names = |kind| row.wanted.as_ref().is_some_and(|wanted| wanted.contains(&kind));
        let is_named = names(event.kind) || (row.wanted.is_none() && event.kind != EventKind::RateChanged);
        if !is_named && !names(EventKind::NeedsAttention) {
            continue;
        }
        let record: &Option<Record> = match records.entry(row.task_id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let stored = store::tasks::find(&mut transaction, None, row.task_id).await?;
                unknown.insert(stored.and_then(|row| read_record(&row).ok()))
            }
        };
        let (record, r#type, timestamp) = (record.as_ref(), format!("{kind}.{}", event.kind), event.at);
        let cause = record.and_then(|record| record.attention(&event));
        if is_named || cause.is_some() {
            let data = TaskEvent {
                tenant: row.tenant.0,
                task_id: row.task_id,
                kind,
                event,
                needs_attention: cause.is_some(),
                schedule_id: record.and_then(schedule_of),
                endpoints: record.map(endpoints_of).unwrap_or_default(),
                labels: record.map(|record| record.labels().clone()).unwrap_or_default(),
                cause,
            };
            store::deliveries::enqueue(
                &mut transaction,
                row.webhook_id,
                &WebhookCall { r#type, timestamp, data: Some(data) },
            )
            .await?;
        }
    }
    Ok(transaction.commit().await?)
}

struct Sender {
    store: Store,
    secrets: Arc<SecretsKey>,
    allowed_nets: Vec<IpNet>,
}

impl Sender {
    async fn send_batch(self: Arc<Self>, webhook: Uuid) {
        let began = tokio::time::Instant::now();
        for _ in 0..CALLS_PER_BATCH {
            if began.elapsed() > TIMEOUT || !self.attempt(webhook).await.is_ok_and(|made| made) {
                break;
            }
        }
    }

    /// Makes the webhook's oldest attempt that is due. Returns whether there was one.
    async fn attempt(&self, webhook: Uuid) -> Result<bool> {
        let Some(delivery) = store::deliveries::claim(&self.store, webhook).await? else { return Ok(false) };
        let at = Utc::now();
        let (status, error) = match tokio::time::timeout(TIMEOUT, self.call(&delivery)).await {
            Ok(Ok(status)) => (Some(status), None),
            Ok(Err(error)) => (None, Some(spanlease_model::inert(error.root_cause().to_string()))),
            Err(_) => (None, Some(format!("no answer in {} s", TIMEOUT.as_secs()))),
        };
        let (state, retry_in_s) = match (status, BACKOFF_S.get(delivery.tried as usize)) {
            (Some(200..300), _) => (DeliveryState::Delivered, None),
            (_, None) => (DeliveryState::Failed, None),
            (_, Some(seconds)) => (DeliveryState::Pending, Some(f64::from(*seconds))),
        };
        let attempt = Attempt { at, status, error };
        store::deliveries::record_attempt(&self.store, delivery.id, attempt, state, retry_in_s).await?;
        Ok(true)
    }

    /// Returns the answer's status. Its body is never read.
    async fn call(&self, delivery: &Claimed) -> anyhow::Result<u16> {
        let open = |column, sealed| self.secrets.open_text(column, &delivery.webhook_id.to_string(), sealed);
        let url: Url = open(Column::WEBHOOK_URL, &delivery.sealed_url)?.parse()?;
        let (host, port) = url.host_str().zip(url.port_or_known_default()).context("it has no host")?;
        let found =
            tokio::net::lookup_host(format!("{host}:{port}")).await.map_err(|_| anyhow!("its host is not found"))?;
        let addresses =
            address_filter::permitted(&url, found.collect(), &self.allowed_nets).map_err(|it| anyhow!(it))?;
        let builder =
            reqwest::Client::builder().tls_backend_preconfigured(tls(&url)?).resolve_to_addrs(host, &addresses);
        let client = builder.no_proxy().redirect(reqwest::redirect::Policy::none()).build()?;
        let (secret, id) =
            (Secret::new(open(Column::WEBHOOK_SECRET, &delivery.sealed_secret)?), delivery.id.to_string());
        let headers = signature_headers(&secret, &id, Utc::now(), delivery.body.as_bytes())?;
        let request = headers.into_iter().fold(client.post(url), |request, (name, value)| request.header(name, value));
        Ok(request.body(delivery.body.clone()).send().await?.status().as_u16())
    }
}
