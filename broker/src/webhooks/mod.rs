//! Turns stored events into deliveries, and makes them. Every broker does so; the database keeps them out of each other's way.

pub(crate) mod guard;

use std::{collections::HashMap, sync::OnceLock, time::Duration};

use anyhow::{Context, anyhow};
use chrono::Utc;
use spanlease_api_types::{
    event::{Event, EventKind},
    task::TaskKind,
    webhook::{Attempt, DeliveryState, TaskEvent, WebhookCall},
};
use spanlease_model::{Name, Secret, controller::signature_headers, pin};
use sqlx::{PgConnection, types::Json};
use tokio::task::JoinSet;
use url::Url;
use uuid::Uuid;

use crate::{Broker, Result, secrets::Column};

const LOOK_EVERY: Duration = Duration::from_millis(500);
const TIMEOUT: Duration = Duration::from_secs(10);
/// The seconds before each further attempt: about a day in all.
const PAUSES: [u32; 9] = [1, 5, 30, 300, 1800, 3600, 10_800, 21_600, 43_200];
const EVENTS_AT_ONCE: i64 = 2000;
/// One broker calls this many webhooks at once, each one call after another, and then gives others a turn.
const WEBHOOKS_AT_ONCE: usize = 64;
const CALLS_IN_A_TURN: usize = 100;

#[derive(sqlx::FromRow)]
struct News {
    webhook_id: Uuid,
    events: Option<Json<Vec<EventKind>>>,
    tenant: Json<Name>,
    task_id: Uuid,
    kind: Json<TaskKind>,
    event_id: i64,
    body: Json<Event>,
}

#[derive(sqlx::FromRow)]
struct Claimed {
    id: Uuid,
    body: String,
    tried: i32,
    webhook_id: Uuid,
    sealed_url: Vec<u8>,
    sealed_secret: Vec<u8>,
}

pub(crate) async fn enqueue(connection: &mut PgConnection, webhook: Uuid, call: &WebhookCall) -> Result<Uuid> {
    let id = Uuid::now_v7();
    let query = sqlx::query("INSERT INTO deliveries (id, webhook_id, type, task_id, body) VALUES ($1, $2, $3, $4, $5)");
    let query = query.bind(id).bind(webhook).bind(&call.r#type).bind(call.data.as_ref().map(|data| data.task_id));
    query.bind(serde_json::to_string(call).context("a call")?).execute(connection).await?;
    Ok(id)
}

/// Events' ids rise in the order of commit, so the cursor passes none by.
async fn fan_out(broker: &Broker) -> Result<()> {
    let behind = sqlx::query("SELECT FROM webhook_cursor WHERE after_event < (SELECT max(id) FROM events)");
    if behind.fetch_optional(broker.pool()).await?.is_none() {
        return Ok(());
    }
    let mut transaction = broker.pool().begin().await?;
    let query = sqlx::query_as(
        "SELECT after_event, (SELECT max(id) FROM (SELECT id FROM events WHERE id > after_event ORDER BY id LIMIT $1) next)
         FROM webhook_cursor FOR UPDATE SKIP LOCKED",
    );
    let range: Option<(i64, Option<i64>)> = query.bind(EVENTS_AT_ONCE).fetch_optional(&mut *transaction).await?;
    let Some((after, Some(last))) = range else { return Ok(()) };
    let query = sqlx::query_as(
        "WITH moved AS (UPDATE webhook_cursor SET after_event = $2)
         SELECT w.id AS webhook_id, w.events, to_json(n.name) AS tenant, task_id, to_json(kind) AS kind, e.id AS event_id, body
         FROM events e JOIN tasks t ON t.id = task_id JOIN webhooks w USING (tenant_id) JOIN tenants n ON n.id = tenant_id
         WHERE e.id > $1 AND e.id <= $2 AND e.id > w.after_event AND NOT dry_run AND kind <> 'checkup'
         ORDER BY e.id FOR KEY SHARE OF w",
    );
    let all: Vec<News> = query.bind(after).bind(last).fetch_all(&mut *transaction).await?;
    for News { webhook_id, events, tenant: Json(tenant), task_id, kind: Json(kind), event_id, body: Json(event) } in all
    {
        if events.map_or(event.kind != EventKind::RateChanged, |wanted| wanted.contains(&event.kind)) {
            let (r#type, timestamp) = (format!("{kind}.{}", event.kind), event.at);
            let data = Some(TaskEvent { tenant, task_id, kind, event: Event { id: event_id as u64, ..event } });
            enqueue(&mut transaction, webhook_id, &WebhookCall { r#type, timestamp, data }).await?;
        }
    }
    Ok(transaction.commit().await?)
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

/// Returns the answer's status. Its body is never read.
async fn call(broker: &Broker, delivery: &Claimed) -> anyhow::Result<u16> {
    let open = |column, sealed| broker.0.secrets.open_text(column, &delivery.webhook_id.to_string(), sealed);
    let url: Url = open(Column::WEBHOOK_URL, &delivery.sealed_url)?.parse()?;
    let (host, port) = url.host_str().zip(url.port_or_known_default()).context("it has no host")?;
    let found =
        tokio::net::lookup_host(format!("{host}:{port}")).await.map_err(|_| anyhow!("its host is not found"))?;
    let addresses = guard::permitted(&url, found.collect(), &broker.0.front.webhook_nets).map_err(|it| anyhow!(it))?;
    let builder = reqwest::Client::builder().tls_backend_preconfigured(tls(&url)?).resolve_to_addrs(host, &addresses);
    let client = builder.no_proxy().redirect(reqwest::redirect::Policy::none()).build()?;
    let (secret, id) = (Secret::new(open(Column::WEBHOOK_SECRET, &delivery.sealed_secret)?), delivery.id.to_string());
    let headers = signature_headers(&secret, &id, Utc::now(), delivery.body.as_bytes())?;
    let request = headers.into_iter().fold(client.post(url), |request, (name, value)| request.header(name, value));
    Ok(request.body(delivery.body.clone()).send().await?.status().as_u16())
}

/// Makes the webhook's oldest attempt that is due. Returns whether there was one.
async fn attempt(broker: &Broker, webhook: Uuid) -> Result<bool> {
    // If this broker dies, another takes the delivery up when the hold has run out.
    let query = sqlx::query_as(
        "UPDATE deliveries d SET next_attempt_at = now() + interval '30 seconds' FROM webhooks w WHERE w.id = $1 AND d.id = (
             SELECT id FROM deliveries WHERE webhook_id = $1 AND next_attempt_at <= now() ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED
         ) RETURNING d.id, body, jsonb_array_length(attempts) AS tried, webhook_id, sealed_url, sealed_secret",
    );
    let claimed: Option<Claimed> = query.bind(webhook).fetch_optional(broker.pool()).await?;
    let Some(delivery) = claimed else { return Ok(false) };
    let at = Utc::now();
    let (status, error) = match tokio::time::timeout(TIMEOUT, call(broker, &delivery)).await {
        Ok(Ok(status)) => (Some(status), None),
        Ok(Err(error)) => (None, Some(spanlease_model::inert(error.root_cause().to_string()))),
        Err(_) => (None, Some(format!("no answer in {} s", TIMEOUT.as_secs()))),
    };
    let (state, pause) = match (status, PAUSES.get(delivery.tried as usize)) {
        (Some(200..300), _) => (DeliveryState::Delivered, None),
        (_, None) => (DeliveryState::Failed, None),
        (_, Some(pause)) => (DeliveryState::Pending, Some(f64::from(*pause))),
    };
    let query = sqlx::query(
        "UPDATE deliveries SET state = $2, next_attempt_at = now() + make_interval(secs => $3), attempts = attempts || $4 WHERE id = $1",
    );
    let query = query.bind(delivery.id).bind(state.to_string()).bind(pause).bind(Json([Attempt { at, status, error }]));
    query.execute(broker.pool()).await?;
    Ok(true)
}

/// The webhooks that are being called, by the task that calls each.
#[derive(Default)]
struct Turns {
    tasks: JoinSet<()>,
    webhooks: HashMap<tokio::task::Id, Uuid>,
}

impl Turns {
    async fn start_due(&mut self, broker: &Broker) -> Result<()> {
        while let Some(done) = self.tasks.try_join_next_with_id() {
            self.webhooks.remove(&done.map_or_else(|error| error.id(), |(id, ())| id));
        }
        let query = sqlx::query_scalar(
            "SELECT webhook_id FROM deliveries WHERE next_attempt_at <= now() AND webhook_id <> ALL($1)
             GROUP BY 1 ORDER BY random() LIMIT $2",
        );
        let (busy, room) = (Vec::from_iter(self.webhooks.values().copied()), WEBHOOKS_AT_ONCE - self.webhooks.len());
        for webhook in query.bind(busy).bind(room as i64).fetch_all(broker.pool()).await? {
            let broker = broker.clone();
            let turn = async move {
                let began = tokio::time::Instant::now();
                for _ in 0..CALLS_IN_A_TURN {
                    if began.elapsed() > TIMEOUT || !attempt(&broker, webhook).await.is_ok_and(|made| made) {
                        break;
                    }
                }
            };
            self.webhooks.insert(self.tasks.spawn(turn).id(), webhook);
        }
        Ok(())
    }
}

pub(crate) async fn run(broker: &Broker) {
    let mut turns = Turns::default();
    loop {
        if let Err(error) = fan_out(broker).await.and(turns.start_due(broker).await) {
            tracing::debug!(%error, "not calling webhooks");
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
}
