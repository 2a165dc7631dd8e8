//! The queue of calls to webhooks, which is also their log.

use spanlease_api_types::webhook::{Attempt, DeliveryState, WebhookCall};
use spanlease_model::Time;
use sqlx::{query, query_as, query_scalar};
use uuid::Uuid;

use crate::{Connection, Error, Json, PageRange, Result, Store};

pub struct DeliveryRow {
    pub id: Uuid,
    pub r#type: String,
    pub task_id: Option<Uuid>,
    pub created_at: Time,
    pub state: Json<DeliveryState>,
    pub next_attempt_at: Option<Time>,
    pub attempts: Json<Vec<Attempt>>,
}

/// A delivery that one broker is about to attempt.
pub struct Claimed {
    pub id: Uuid,
    pub body: String,
    /// How many attempts have been made before.
    pub tried: i32,
    pub webhook_id: Uuid,
    pub sealed_url: Vec<u8>,
    pub sealed_secret: Vec<u8>,
}

pub async fn enqueue(connection: &mut Connection, webhook: Uuid, call: &WebhookCall) -> Result<Uuid> {
    let (id, body) = (Uuid::now_v7(), serde_json::to_string(call).map_err(|error| Error::Encode(error.into()))?);
    query!(
        "INSERT INTO deliveries (id, webhook_id, type, task_id, body) VALUES ($1, $2, $3, $4, $5)",
        id,
        webhook,
        call.r#type,
        call.data.as_ref().map(|data| data.task_id),
        body,
    )
    .execute(connection)
    .await?;
    Ok(id)
}

/// Newest first. With `id`, only that one.
pub async fn list(
    connection: &mut Connection,
    webhook: Uuid,
    id: Option<Uuid>,
    page: PageRange,
) -> Result<Vec<DeliveryRow>> {
    query_as!(
        DeliveryRow,
        r#"SELECT id, type, task_id, created_at, to_json(state) AS "state!: Json<DeliveryState>", next_attempt_at,
               attempts AS "attempts: Json<Vec<Attempt>>"
           FROM deliveries WHERE webhook_id = $1 AND ($2::uuid IS NULL OR id = $2) AND ($3::uuid IS NULL OR id < $3)
           ORDER BY id DESC LIMIT $4"#,
        webhook,
        id,
        page.after,
        page.rows,
    )
    .fetch_all(connection)
    .await
}

pub async fn count_pending(store: &Store) -> Result<i64> {
    query_scalar!(r#"SELECT count(*) AS "count!" FROM deliveries WHERE next_attempt_at IS NOT NULL"#)
        .fetch_one(&store.pool)
        .await
}

/// Up to `limit` of the webhooks that have a delivery due, chosen at random.
pub async fn due_webhooks(store: &Store, except: &[Uuid], limit: i64) -> Result<Vec<Uuid>> {
    query_scalar!(
        "SELECT webhook_id FROM deliveries WHERE next_attempt_at <= now() AND webhook_id <> ALL($1)
         GROUP BY 1 ORDER BY random() LIMIT $2",
        except,
        limit,
    )
    .fetch_all(&store.pool)
    .await
}

/// The webhook's oldest delivery that is due. If this broker dies, another takes it up after 30 s.
pub async fn claim(store: &Store, webhook: Uuid) -> Result<Option<Claimed>> {
    query_as!(
        Claimed,
        r#"UPDATE deliveries d SET next_attempt_at = now() + interval '30 seconds' FROM webhooks w
           WHERE w.id = $1 AND d.id = (
               SELECT id FROM deliveries WHERE webhook_id = $1 AND next_attempt_at <= now()
               ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED
           )
           RETURNING d.id, body, jsonb_array_length(attempts) AS "tried!", webhook_id, sealed_url AS "sealed_url!",
               sealed_secret AS "sealed_secret!""#,
        webhook,
    )
    .fetch_optional(&store.pool)
    .await
}

/// Without `retry_in_s`, it is not tried again.
pub async fn record_attempt(
    store: &Store,
    id: Uuid,
    attempt: Attempt,
    state: DeliveryState,
    retry_in_s: Option<f64>,
) -> Result<()> {
    query!(
        "UPDATE deliveries SET state = $2, next_attempt_at = now() + make_interval(secs => $3), attempts = attempts || $4
         WHERE id = $1",
        id,
        state.to_string(),
        retry_in_s,
        Json([attempt]) as _,
    )
    .execute(&store.pool)
    .await?;
    Ok(())
}

pub async fn retry_now(connection: &mut Connection, id: Uuid) -> Result<()> {
    query!("UPDATE deliveries SET state = 'pending', next_attempt_at = now() WHERE id = $1", id)
        .execute(connection)
        .await?;
    Ok(())
}
