//! Tenants' webhooks, and the cursor that says for which events deliveries have been queued.

use spanlease_api_types::{
    event::{Event, EventKind},
    task::TaskKind,
};
use spanlease_model::{Name, Time};
use sqlx::{query, query_as};
use uuid::Uuid;

use crate::{Connection, Json, Result, Store, Text};

pub struct WebhookRow {
    pub id: Uuid,
    pub sealed_url: Vec<u8>,
    /// `None` for the default kinds.
    pub events: Option<Json<Vec<EventKind>>>,
    pub created_at: Time,
    pub pending: i64,
    pub failed: i64,
}

pub struct NewWebhook<'a> {
    pub id: Uuid,
    pub tenant_id: Uuid,
    pub sealed_url: Vec<u8>,
    pub sealed_secret: Vec<u8>,
    pub events: Option<&'a [EventKind]>,
}

/// An event, paired with one of its tenant's webhooks.
pub struct EventRow {
    pub webhook_id: Uuid,
    pub wanted: Option<Json<Vec<EventKind>>>,
    pub tenant: Text<Name>,
    pub task_id: Uuid,
    pub kind: Json<TaskKind>,
    pub event_id: i64,
    pub event: Json<Event>,
}

pub async fn of_tenant(connection: &mut Connection, tenant: Uuid) -> Result<Vec<WebhookRow>> {
    query_as!(
        WebhookRow,
        r#"SELECT w.id AS "id!", sealed_url AS "sealed_url!", events AS "events: Json<Vec<EventKind>>",
               w.created_at AS "created_at!", count(*) FILTER (WHERE state = 'pending') AS "pending!",
               count(*) FILTER (WHERE state = 'failed') AS "failed!"
           FROM webhooks w LEFT JOIN deliveries ON webhook_id = w.id WHERE tenant_id = $1 GROUP BY w.id ORDER BY w.id"#,
        tenant,
    )
    .fetch_all(connection)
    .await
}

/// It gets only the events that come after it.
pub async fn insert(connection: &mut Connection, webhook: NewWebhook<'_>) -> Result<()> {
    query!(
        "INSERT INTO webhooks (id, tenant_id, sealed_url, sealed_secret, events, after_event)
         SELECT $1, $2, $3, $4, $5, coalesce(max(id), 0) FROM events",
        webhook.id,
        webhook.tenant_id,
        webhook.sealed_url,
        webhook.sealed_secret,
        webhook.events.map(Json) as _,
    )
    .execute(connection)
    .await?;
    Ok(())
}

pub async fn delete(connection: &mut Connection, id: Uuid) -> Result<()> {
    query!("DELETE FROM webhooks WHERE id = $1", id).execute(connection).await.map(drop)
}

pub async fn has_new_events(store: &Store) -> Result<bool> {
    let behind = query!("SELECT FROM webhook_cursor WHERE after_event < (SELECT max(id) FROM events)");
    Ok(behind.fetch_optional(&store.pool).await?.is_some())
}

/// Moves the cursor past up to `limit` events, and returns them. There are none while another broker has the cursor.
/// Events' ids rise in the order of commit, so it misses none.
pub async fn take_new_events(transaction: &mut Connection, limit: i64) -> Result<Vec<EventRow>> {
    let range = query!(
        r#"SELECT after_event,
               (SELECT max(id) FROM (SELECT id FROM events WHERE id > after_event ORDER BY id LIMIT $1) next) AS "last?"
           FROM webhook_cursor FOR UPDATE SKIP LOCKED"#,
        limit,
    )
    .map(|row| (row.after_event, row.last))
    .fetch_optional(&mut *transaction)
    .await?;
    let Some((after, Some(last))) = range else { return Ok(Vec::new()) };
    query_as!(
        EventRow,
        r#"WITH moved AS (UPDATE webhook_cursor SET after_event = $2)
           SELECT w.id AS webhook_id, w.events AS "wanted: Json<Vec<EventKind>>", n.name AS "tenant: Text<Name>",
               task_id, to_json(kind) AS "kind!: Json<TaskKind>", e.id AS event_id, body AS "event: Json<Event>"
           FROM events e JOIN tasks t ON t.id = task_id JOIN webhooks w USING (tenant_id)
               JOIN tenants n ON n.id = tenant_id
           WHERE e.id > $1 AND e.id <= $2 AND e.id > w.after_event AND NOT dry_run 
               AND kind NOT IN ('checkup', 'branch')
           ORDER BY e.id FOR KEY SHARE OF w"#,
        after,
        last,
    )
    .fetch_all(transaction)
    .await
}
