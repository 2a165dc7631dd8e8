//! Agents: their keys, their connections, and what each said of its host.

use serde::Deserialize;
use spanlease_model::{Time, gateway::Hello, pin::Pin};
use spanlease_protocol::message::KEEP_ALIVE;
use sqlx::{query, query_as, query_scalar};
use uuid::Uuid;

use crate::{Connection, Json, Result, Store, Text};

/// A broker that is killed cannot close its agents' connections, so they lapse after this many silent seconds.
const LAPSES_AFTER: f64 = 3.0 * KEEP_ALIVE.as_secs_f64();

pub struct AgentRow {
    pub id: Uuid,
    pub endpoint_id: Uuid,
    pub key: Text<Pin>,
    hello: Option<serde_json::Value>,
    pub online: bool,
    pub last_seen_at: Option<Time>,
    pub clock_offset_ms: i64,
    /// An older agent whose root had nothing in common with its own.
    pub differs_from: Option<Uuid>,
}

impl AgentRow {
    /// One that cannot be read is one agent's trouble, and is replaced when that connects again.
    pub fn hello(&self) -> Option<Hello> {
        Hello::deserialize(self.hello.as_ref()?).ok()
    }
}

pub struct EnrolledKey {
    pub agent_id: Uuid,
    /// Its agent has connected, or has been revoked.
    pub used: bool,
}

/// What an agent is to be sent.
pub struct Outbox {
    pub token_id: Uuid,
    pub oldest_key: i32,
    pub newest_key: i32,
    /// How many grants it holds, and the sum of their stamps.
    pub grant_count: i64,
    pub stamp_sum: i64,
    pub changed_grants: Vec<HeldGrant>,
    /// Only if they were asked for.
    pub all_grants: Vec<Uuid>,
    pub has_questions: bool,
    pub report_every_ms: i32,
    pub is_due_a_self_test: bool,
}

/// A grant's id, its task's, its stamp, and its token unless it is withdrawn.
pub type HeldGrant = (Uuid, Uuid, i64, Option<String>);

pub struct Counts {
    pub online: i64,
    pub enrolled: i64,
}

/// Without those that have been revoked.
pub async fn of_endpoints(connection: &mut Connection, endpoints: &[Uuid]) -> Result<Vec<AgentRow>> {
    query_as!(
        AgentRow,
        r#"SELECT id, endpoint_id, key AS "key: Text<Pin>", hello, last_seen_at, clock_offset_ms, differs_from,
               (connection_id IS NOT NULL AND last_seen_at > now() - make_interval(secs => $2)) IS TRUE AS "online!"
           FROM agents WHERE endpoint_id = ANY($1) AND revoked_at IS NULL ORDER BY id"#,
        endpoints,
        LAPSES_AFTER,
    )
    .fetch_all(connection)
    .await
}

pub async fn count(store: &Store) -> Result<Counts> {
    query_as!(
        Counts,
        r#"SELECT count(*) AS "enrolled!", count(*) FILTER (
               WHERE connection_id IS NOT NULL AND last_seen_at > now() - make_interval(secs => $1)
           ) AS "online!"
           FROM agents WHERE revoked_at IS NULL"#,
        LAPSES_AFTER,
    )
    .fetch_one(&store.pool)
    .await
}

pub async fn find_by_key(connection: &mut Connection, key: Pin) -> Result<Option<EnrolledKey>> {
    query_as!(
        EnrolledKey,
        r#"SELECT id AS agent_id, hello IS NOT NULL OR revoked_at IS NOT NULL AS "used!" FROM agents WHERE key = $1"#,
        key.to_string(),
    )
    .fetch_optional(connection)
    .await
}

/// Returns its id, or `None` if the endpoint has `limit` agents already.
pub async fn insert(connection: &mut Connection, endpoint: Uuid, key: Pin, limit: i64) -> Result<Option<Uuid>> {
    query_scalar!(
        "INSERT INTO agents (id, endpoint_id, key) SELECT $1, $2::uuid, $3
         WHERE (SELECT count(*) FROM agents WHERE endpoint_id = $2 AND revoked_at IS NULL) < $4 RETURNING id",
        Uuid::now_v7(),
        endpoint,
        key.to_string(),
        limit,
    )
    .fetch_optional(connection)
    .await
}

/// Deletes its token and its invite too. Returns whether there is such an agent.
pub async fn revoke(transaction: &mut Connection, scope: Option<Uuid>, id: Uuid) -> Result<bool> {
    let revoked = query!(
        "UPDATE agents SET revoked_at = coalesce(revoked_at, now()) FROM endpoints e
         WHERE agents.id = $1 AND e.id = endpoint_id AND ($2::uuid IS NULL OR tenant_id = $2)",
        id,
        scope,
    );
    if revoked.execute(&mut *transaction).await?.rows_affected() == 0 {
        return Ok(false);
    }
    query!("DELETE FROM tokens WHERE agent_id = $1", id).execute(transaction).await?;
    Ok(true)
}

/// The connection takes the place of any that the agent had.
pub async fn connect(connection: &mut Connection, id: Uuid, connection_id: Uuid, hello: &Hello) -> Result<()> {
    query!(
        "UPDATE agents SET hello = $2, connection_id = $3, last_seen_at = now() WHERE id = $1",
        id,
        Json(hello) as _,
        connection_id,
    )
    .execute(connection)
    .await?;
    Ok(())
}

/// Returns whether this is still the agent's connection. It does not wait for the disk.
pub async fn keep_alive(store: &Store, id: Uuid, connection_id: Uuid, clock_offset_ms: i64) -> Result<bool> {
    let updated = query!(
        "WITH lazily AS (SELECT set_config('synchronous_commit', 'off', true))
         UPDATE agents SET last_seen_at = now(), clock_offset_ms = $3 FROM lazily WHERE id = $1 AND connection_id = $2",
        id,
        connection_id,
        clock_offset_ms,
    );
    Ok(updated.execute(&store.pool).await?.rows_affected() == 1)
}

pub async fn disconnect(store: &Store, id: Uuid, connection_id: Uuid) -> Result<()> {
    query!(
        "UPDATE agents SET connection_id = NULL, last_seen_at = now() WHERE id = $1 AND connection_id = $2",
        id,
        connection_id,
    )
    .execute(&store.pool)
    .await?;
    Ok(())
}

/// `None` once the agent is revoked. It is one query, because each agent polls every second, and so that the keys are
/// at least as new as the grants.
pub async fn outbox(store: &Store, id: Uuid, after_stamp: i64, lists_all: bool) -> Result<Option<Outbox>> {
    query_as!(
        Outbox,
        r#"SELECT t.id AS token_id,
               (SELECT min(id::integer) FROM signing_keys) AS "oldest_key!",
               (SELECT max(id::integer) FROM signing_keys) AS "newest_key!",
               held.count AS "grant_count!", coalesce(held.stamps, 0)::bigint AS "stamp_sum!",
               coalesce(held.changed, '{}') AS "changed_grants!: Vec<HeldGrant>", coalesce(held.ids, '{}') AS "all_grants!",
               EXISTS (SELECT FROM questions WHERE agent_id = $1 AND NOT sent) AS "has_questions!",
               (SELECT report_every_ms FROM planner) AS "report_every_ms!",
               EXISTS (
                   SELECT FROM agents a JOIN endpoints e ON e.id = a.endpoint_id
                   WHERE a.id = $1 AND (measured_at > now() - interval '7 days') IS NOT TRUE
                       AND (max_rate_bps IS NULL OR max_files_per_s IS NULL)
               ) AS "is_due_a_self_test!"
           FROM tokens t, (
               SELECT count(*), sum(stamp) AS stamps, array_agg(grant_id) FILTER (WHERE $3) AS ids,
                   array_agg((grant_id, task_id, stamp, token) ORDER BY task_id) FILTER (WHERE stamp > $2) AS changed
               FROM grant_holders WHERE agent_id = $1
           ) held
           WHERE t.agent_id = $1 AND role = 'agent'"#,
        id,
        after_stamp,
        lists_all,
    )
    .fetch_optional(&store.pool)
    .await
}

/// Its endpoint, and whether promises there are waiting for its first self-test. `None` once it is revoked.
pub async fn standing(connection: &mut Connection, id: Uuid) -> Result<Option<(Uuid, bool)>> {
    query!(
        r#"SELECT endpoint_id, measured_at IS NULL AND (max_rate_bps IS NULL OR max_files_per_s IS NULL) AS "unmeasured!"
           FROM agents a JOIN endpoints e ON e.id = a.endpoint_id WHERE a.id = $1 AND revoked_at IS NULL"#,
        id,
    )
    .map(|row| (row.endpoint_id, row.unmeasured))
    .fetch_optional(connection)
    .await
}

pub async fn set_measured(connection: &mut Connection, id: Uuid) -> Result<()> {
    query!("UPDATE agents SET measured_at = now() WHERE id = $1", id).execute(connection).await.map(drop)
}

/// Has each of an endpoint's agents test itself again.
pub async fn clear_measured(connection: &mut Connection, endpoint: Uuid) -> Result<()> {
    query!("UPDATE agents SET measured_at = NULL WHERE endpoint_id = $1", endpoint).execute(connection).await.map(drop)
}

pub async fn set_differs_from(store: &Store, id: Uuid, other: Option<Uuid>) -> Result<()> {
    query!("UPDATE agents SET differs_from = $2 WHERE id = $1", id, other).execute(&store.pool).await.map(drop)
}
