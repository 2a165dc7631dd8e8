//! A tenant's webhooks, and the log of their deliveries.

use base64::{Engine, prelude::BASE64_STANDARD};
use chrono::Utc;
use spanlease_api_types::{
    event::EventKind,
    webhook::{Attempt, Delivery, DeliveryState, NewWebhook, Webhook, WebhookCall},
};
use spanlease_model::{
    Page, Secret, Time,
    problem::{Code, Failure},
};
use sqlx::{PgConnection, types::Json};
use url::Url;
use uuid::Uuid;

use super::{IdempotencyKey, Paging, tasks::missing};
use crate::{
    Broker, Error, Result, User,
    secrets::{Column, SecretsKey},
    webhooks::{enqueue, guard},
};

const MAX_WEBHOOKS: usize = 16;
const MAX_URL: usize = 2048;
const MAX_KINDS: usize = 64;
/// A test or a retry is refused while a webhook has this many deliveries waiting.
const MAX_PENDING: i64 = 1000;
/// Retries on request stop here.
const MAX_ATTEMPTS: usize = 30;

#[derive(sqlx::FromRow)]
struct Row {
    id: Uuid,
    sealed_url: Vec<u8>,
    events: Option<Json<Vec<EventKind>>>,
    created_at: Time,
    pending: i64,
    failed: i64,
}

#[derive(sqlx::FromRow)]
struct DeliveryRow {
    id: Uuid,
    r#type: String,
    task_id: Option<Uuid>,
    created_at: Time,
    state: Json<DeliveryState>,
    next_attempt_at: Option<Time>,
    attempts: Json<Vec<Attempt>>,
}

/// A secret of the form that Standard Webhooks specifies.
pub(super) fn new_secret() -> Secret {
    Secret::new(format!("whsec_{}", BASE64_STANDARD.encode(rand::random::<[u8; 32]>())))
}

impl Row {
    fn view(self, key: &SecretsKey) -> Result<Webhook> {
        let Self { id, sealed_url, events, created_at, pending, failed } = self;
        let url = key.open_text(Column::WEBHOOK_URL, &id.to_string(), &sealed_url)?;
        let (events, pending, failed) = (events.map(|kinds| kinds.0), pending as u64, failed as u64);
        Ok(Webhook { id, url, events, created_at, pending, failed, secret: None })
    }
}

async fn select(connection: &mut PgConnection, user: User) -> Result<Vec<Row>> {
    let query = sqlx::query_as(
        "SELECT w.id, sealed_url, events, w.created_at, count(*) FILTER (WHERE state = 'pending') AS pending, count(*) FILTER (WHERE state = 'failed') AS failed
         FROM webhooks w LEFT JOIN deliveries ON webhook_id = w.id WHERE tenant_id = $1 GROUP BY w.id ORDER BY w.id",
    );
    Ok(query.bind(user.must_be_tenant()?).fetch_all(connection).await?)
}

async fn find(connection: &mut PgConnection, user: User, id: Uuid) -> Result<Row> {
    select(connection, user).await?.into_iter().find(|it| it.id == id).ok_or_else(|| missing("webhook", id))
}

async fn find_with_room(connection: &mut PgConnection, user: User, id: Uuid) -> Result<()> {
    match find(connection, user, id).await?.pending < MAX_PENDING {
        true => Ok(()),
        false => Err(Error::new(Code::LimitReached, format!("the webhook has {MAX_PENDING} deliveries waiting"))),
    }
}

async fn log(connection: &mut PgConnection, webhook: Uuid, id: Option<Uuid>, paging: Paging) -> Result<Vec<Delivery>> {
    let query = sqlx::query_as(
        "SELECT id, type, task_id, created_at, to_json(state) AS state, next_attempt_at, attempts FROM deliveries
         WHERE webhook_id = $1 AND ($2::uuid IS NULL OR id = $2) AND ($3::uuid IS NULL OR id < $3) ORDER BY id DESC LIMIT $4",
    );
    let rows: Vec<DeliveryRow> =
        query.bind(webhook).bind(id).bind(paging.after).bind(paging.rows()).fetch_all(connection).await?;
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

async fn delivery(connection: &mut PgConnection, webhook: Uuid, id: Uuid) -> Result<Delivery> {
    log(connection, webhook, Some(id), Paging::new(None, None)?).await?.pop().ok_or_else(|| missing("delivery", id))
}

impl Broker {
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
        guard::check_url(&url, &self.0.front.webhook_nets).map_err(|cause| Failure::invalid("url", cause))?;
        Ok(url)
    }

    /// It hears of the events that come after this.
    pub async fn create_webhook(&self, user: User, key: IdempotencyKey, request: NewWebhook) -> Result<Webhook> {
        let tenant = user.must_be_tenant()?;
        let url = self.checked_url(&request)?;
        let mut transaction = self.pool().begin().await?;
        if let Some(earlier) = key.claim(&mut transaction, user, &("webhook", &request)).await? {
            return Ok(earlier);
        }
        if select(&mut transaction, user).await?.len() >= MAX_WEBHOOKS {
            return Err(Error::new(Code::LimitReached, format!("a tenant has at most {MAX_WEBHOOKS} webhooks")));
        }
        let (id, secret) = (Uuid::now_v7(), new_secret());
        let query = sqlx::query(
            "INSERT INTO webhooks (id, tenant_id, sealed_url, sealed_secret, events, after_event) SELECT $1, $2, $3, $4, $5, coalesce(max(id), 0) FROM events",
        );
        let seal = |column, text: &str| self.0.secrets.seal(column, &id.to_string(), text);
        let query = query.bind(id).bind(tenant).bind(seal(Column::WEBHOOK_URL, url.as_str())?);
        let query = query.bind(seal(Column::WEBHOOK_SECRET, secret.expose())?);
        query.bind(request.events.map(Json)).execute(&mut *transaction).await?;
        let webhook =
            Webhook { secret: Some(secret), ..find(&mut transaction, user, id).await?.view(&self.0.secrets)? };
        key.remember(&mut transaction, user, &webhook).await?;
        transaction.commit().await?;
        Ok(webhook)
    }

    pub async fn webhooks(&self, user: User) -> Result<Vec<Webhook>> {
        let rows = select(&mut *self.pool().acquire().await?, user).await?;
        rows.into_iter().map(|row| row.view(&self.0.secrets)).collect()
    }

    pub async fn remove_webhook(&self, user: User, id: Uuid) -> Result<()> {
        let mut connection = self.pool().acquire().await?;
        find(&mut connection, user, id).await?;
        sqlx::query("DELETE FROM webhooks WHERE id = $1").bind(id).execute(&mut *connection).await?;
        Ok(())
    }

    pub async fn test_webhook(&self, user: User, id: Uuid) -> Result<Delivery> {
        let mut connection = self.pool().acquire().await?;
        find_with_room(&mut connection, user, id).await?;
        let call = WebhookCall { r#type: "webhook.test".into(), timestamp: Utc::now(), data: None };
        let queued = enqueue(&mut connection, id, &call).await?;
        delivery(&mut connection, id, queued).await
    }

    /// Newest first.
    pub async fn deliveries(&self, user: User, webhook: Uuid, paging: Paging) -> Result<Page<Delivery>> {
        let mut connection = self.pool().acquire().await?;
        find(&mut connection, user, webhook).await?;
        Ok(paging.page(log(&mut connection, webhook, None, paging).await?, |delivery| delivery.id))
    }

    /// Tries it again now, whatever has become of it.
    pub async fn retry_delivery(&self, user: User, webhook: Uuid, id: Uuid) -> Result<Delivery> {
        let mut connection = self.pool().acquire().await?;
        find_with_room(&mut connection, user, webhook).await?;
        if delivery(&mut connection, webhook, id).await?.attempts.len() >= MAX_ATTEMPTS {
            return Err(Error::new(Code::WrongState, format!("a delivery is tried at most {MAX_ATTEMPTS} times")));
        }
        let query = sqlx::query("UPDATE deliveries SET state = 'pending', next_attempt_at = now() WHERE id = $1");
        query.bind(id).execute(&mut *connection).await?;
        delivery(&mut connection, webhook, id).await
    }
}
