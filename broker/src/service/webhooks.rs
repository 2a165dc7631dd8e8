//! A tenant's webhooks, and the log of their deliveries.

use chrono::Utc;
use spanlease_api_types::{
    event::EventKind,
    webhook::{Delivery, NewWebhook, Webhook, WebhookCall},
};
use spanlease_model::{
    Page,
    problem::{Code, Failure},
};
use spanlease_store::{
    self as store, Connection, PageRange, Store, deliveries::DeliveryRow, secrets::Column, webhooks::WebhookRow,
};
use url::Url;
use uuid::Uuid;

use super::{idempotency::IdempotencyKey, paging::Paging};
use crate::{
    Account, Config, Error, Result,
    error::missing,
    secrets::SecretsKey,
    webhooks::{address_filter, new_secret},
};

const MAX_WEBHOOKS: usize = 16;
const MAX_URL: usize = 2048;
const MAX_KINDS: usize = 64;
/// A test or a retry is refused while a webhook has this many deliveries waiting.
const MAX_PENDING: i64 = 1000;
/// Retries on request stop here.
const MAX_ATTEMPTS: usize = 30;

fn webhook(row: WebhookRow, key: &SecretsKey) -> Result<Webhook> {
    let WebhookRow { id, sealed_url, events, created_at, pending, failed } = row;
    let url = key.open_text(Column::WEBHOOK_URL, &id.to_string(), &sealed_url)?;
    let (events, pending, failed) = (events.map(|kinds| kinds.0), pending as u64, failed as u64);
    Ok(Webhook { id, url, events, created_at, pending, failed, secret: None })
}

async fn select(connection: &mut Connection, account: Account) -> Result<Vec<WebhookRow>> {
    Ok(store::webhooks::of_tenant(connection, account.require_tenant()?).await?)
}

async fn find(connection: &mut Connection, account: Account, id: Uuid) -> Result<WebhookRow> {
    select(connection, account).await?.into_iter().find(|it| it.id == id).ok_or_else(|| missing("webhook", id))
}

async fn find_with_room(connection: &mut Connection, account: Account, id: Uuid) -> Result<()> {
    match find(connection, account, id).await?.pending < MAX_PENDING {
        true => Ok(()),
        false => Err(Error::new(Code::LimitReached, format!("the webhook has {MAX_PENDING} deliveries waiting"))),
    }
}

async fn log(connection: &mut Connection, webhook: Uuid, id: Option<Uuid>, page: PageRange) -> Result<Vec<Delivery>> {
    let rows = store::deliveries::list(connection, webhook, id, page).await?;
    let view = |DeliveryRow { id, r#type, task_id, created_at, state, next_attempt_at, attempts }| Delivery {
        id,
        r#type,
        task_id,
        created_at,
        state: state.0,
        next_attempt_at,
        attempts: attempts.0,
    };
    Ok(rows.into_iter().map(view).collect())
}

async fn delivery(connection: &mut Connection, webhook: Uuid, id: Uuid) -> Result<Delivery> {
    log(connection, webhook, Some(id), PageRange::first(1)).await?.pop().ok_or_else(|| missing("delivery", id))
}

pub struct Webhooks<'a> {
    pub(crate) store: &'a Store,
    pub(crate) secrets: &'a SecretsKey,
    pub(crate) config: &'a Config,
}

impl Webhooks<'_> {
    fn checked_url(&self, request: &NewWebhook) -> std::result::Result<Url, Failure> {
        let unfit =
            |kinds: &Vec<EventKind>| !(1..=MAX_KINDS).contains(&kinds.len()) || kinds.contains(&EventKind::Other);
        if request.events.as_ref().is_some_and(unfit) {
            let cause = format!("name 1 to {MAX_KINDS} kinds of event, such as state_changed, at_risk or late");
            return Err(Failure::invalid("events", cause));
        }
        if request.url.len() > MAX_URL {
            return Err(Failure::invalid("url", format!("a URL has at most {MAX_URL} bytes")));
        }
        let url =
            Url::parse(&request.url).map_err(|error| Failure::invalid("url", format!("this is no URL: {error}")))?;
        address_filter::check_url(&url, &self.config.webhook_nets).map_err(|cause| Failure::invalid("url", cause))?;
        Ok(url)
    }

    /// It hears of the events that come after this.
    pub async fn create(&self, account: Account, key: IdempotencyKey, request: NewWebhook) -> Result<Webhook> {
        let tenant = account.require_tenant()?;
        let url = self.checked_url(&request)?;
        let mut transaction = self.store.begin().await?;
        if let Some(earlier) = key.claim(&mut transaction, account, &("webhook", &request)).await? {
            return Ok(earlier);
        }
        if select(&mut transaction, account).await?.len() >= MAX_WEBHOOKS {
            return Err(Error::new(Code::LimitReached, format!("a tenant has at most {MAX_WEBHOOKS} webhooks")));
        }
        let (id, secret) = (Uuid::now_v7(), new_secret());

        let seal = |column, text: &str| self.secrets.seal(column, &id.to_string(), text);
        let row = store::webhooks::NewWebhook {
            id,
            tenant_id: tenant,
            sealed_url: seal(Column::WEBHOOK_URL, url.as_str())?,
            sealed_secret: seal(Column::WEBHOOK_SECRET, secret.expose())?,
            events: request.events.as_deref(),
        };
        store::webhooks::insert(&mut transaction, row).await?;
        let webhook =
            Webhook { secret: Some(secret), ..webhook(find(&mut transaction, account, id).await?, self.secrets)? };
        key.remember(&mut transaction, account, &webhook).await?;
        transaction.commit().await?;
        Ok(webhook)
    }

    pub async fn list(&self, account: Account) -> Result<Vec<Webhook>> {
        let rows = select(&mut *self.store.connection().await?, account).await?;
        rows.into_iter().map(|row| webhook(row, self.secrets)).collect()
    }

    pub async fn remove(&self, account: Account, id: Uuid) -> Result<()> {
        let mut connection = self.store.connection().await?;
        find(&mut connection, account, id).await?;
        Ok(store::webhooks::delete(&mut connection, id).await?)
    }

    pub async fn send_test(&self, account: Account, id: Uuid) -> Result<Delivery> {
        let mut connection = self.store.connection().await?;
        find_with_room(&mut connection, account, id).await?;
        let call = WebhookCall { r#type: "webhook.test".into(), timestamp: Utc::now(), data: None };
        let queued = store::deliveries::enqueue(&mut connection, id, &call).await?;
        delivery(&mut connection, id, queued).await
    }

    /// Newest first.
    pub async fn deliveries(&self, account: Account, webhook: Uuid, paging: Paging) -> Result<Page<Delivery>> {
        let mut connection = self.store.connection().await?;
        find(&mut connection, account, webhook).await?;
        Ok(paging.page(log(&mut connection, webhook, None, paging.range()).await?, |delivery| delivery.id))
    }

    /// Tries it again now, whatever has become of it.
    pub async fn retry(&self, account: Account, webhook: Uuid, id: Uuid) -> Result<Delivery> {
        let mut connection = self.store.connection().await?;
        find_with_room(&mut connection, account, webhook).await?;
        if delivery(&mut connection, webhook, id).await?.attempts.len() >= MAX_ATTEMPTS {
            return Err(Error::new(Code::WrongState, format!("a delivery is tried at most {MAX_ATTEMPTS} times")));
        }
        store::deliveries::retry_now(&mut connection, id).await?;
        delivery(&mut connection, webhook, id).await
    }
}
