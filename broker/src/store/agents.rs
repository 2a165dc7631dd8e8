//! Agents, the grants that they hold, and what they have said about them.

use std::collections::BTreeMap;

use serde::Deserialize;
use spanlease_api_types::endpoint::Agent;
use spanlease_control::{AgentState, LastReport, Record, Task};
use spanlease_model::{Time, gateway::Hello, options::MAX_PAIRS};
use spanlease_protocol::message::{KEEP_ALIVE, Report};
use sqlx::{PgConnection, types::Json};
use uuid::Uuid;

use crate::{Result, auth::Key};

#[derive(sqlx::FromRow)]
pub(crate) struct AgentRow {
    id: Uuid,
    pub(crate) endpoint_id: Uuid,
    #[sqlx(try_from = "String")]
    key: spanlease_model::pin::Pin,
    hello: Option<Json<serde_json::Value>>,
    online: bool,
    last_seen_at: Option<Time>,
    clock_offset_ms: i64,
}

impl AgentRow {
    /// One that cannot be read is one agent's trouble, and is replaced when that connects again.
    fn hello(&self) -> Option<Hello> {
        Hello::deserialize(&self.hello.as_ref()?.0).ok()
    }

    /// `None` if it has never connected.
    pub(super) fn into_state(self) -> Option<AgentState> {
        let Self { id, endpoint_id, key, online, last_seen_at, clock_offset_ms, .. } = self;
        Some(AgentState {
            id,
            endpoint: endpoint_id,
            key,
            hello: self.hello()?,
            online,
            last_seen: last_seen_at?,
            clock_offset_ms,
        })
    }

    pub(crate) fn view(&self) -> Agent {
        Agent { id: self.id, key: self.key, online: self.online, last_seen_at: self.last_seen_at, host: self.hello() }
    }
}

pub(crate) async fn agents_of(connection: &mut PgConnection, endpoints: &[Uuid]) -> Result<Vec<AgentRow>> {
    let query = sqlx::query_as(
        "SELECT id, endpoint_id, key, hello, last_seen_at, clock_offset_ms,
                connection_id IS NOT NULL AND last_seen_at > now() - make_interval(secs => $2) AS online
         FROM agents WHERE endpoint_id = ANY($1) AND revoked_at IS NULL ORDER BY id",
    );
    Ok(query.bind(endpoints).bind(3.0 * KEEP_ALIVE.as_secs_f64()).fetch_all(connection).await?)
}

#[derive(sqlx::FromRow)]
struct HolderRow {
    grant_id: Uuid,
    agent_id: Uuid,
    report: Option<String>,
    reported_at: Option<Time>,
    refusal: Option<String>,
    stopped: bool,
}

pub(super) async fn heard(connection: &mut PgConnection) -> Result<BTreeMap<(Uuid, Uuid), LastReport>> {
    let rows: Vec<HolderRow> =
        sqlx::query_as("SELECT grant_id, agent_id, report::text, reported_at, refusal, stopped FROM grant_holders")
            .fetch_all(connection)
            .await?;
    let entry = |row: HolderRow| {
        // A report that cannot be read is one agent's trouble, and must not stop planning for all.
        let report: Option<Report> = row.report.and_then(|text| serde_json::from_str(&text).ok());
        (
            (row.grant_id, row.agent_id),
            LastReport { report: report.zip(row.reported_at), refusal: row.refusal, stopped: row.stopped },
        )
    };
    Ok(rows.into_iter().map(entry).collect())
}

/// Signs and stores, or withdraws, each of a record's grants that has changed. Returns the agents to tell.
pub(super) async fn save_grants(
    connection: &mut PgConnection,
    key: &Key,
    before: Option<&Record>,
    after: &Record,
) -> Result<Vec<Uuid>> {
    let terms = |task: &Task| task.pairing.issued.as_ref().map(|grant| (grant.version, task.is_final()));
    let mut told = Vec::new();
    for (index, task) in after.tasks().iter().enumerate() {
        if terms(task) != before.and_then(|before| terms(before.tasks().get(index)?)) {
            told.extend(save_grant(connection, key, after.id(), task).await?);
        }
    }
    Ok(told)
}

/// Their agents learn of it when they next ask.
pub(super) async fn withdraw_grants(connection: &mut PgConnection, records: &[Uuid]) -> Result<()> {
    sqlx::query("DELETE FROM grant_holders WHERE task_id = ANY($1)").bind(records).execute(connection).await?;
    Ok(())
}

async fn save_grant(connection: &mut PgConnection, key: &Key, record: Uuid, task: &Task) -> Result<Vec<Uuid>> {
    let (mut ids, mut holders, mut tokens) = (Vec::new(), Vec::new(), Vec::new());
    for grant in task.grants() {
        let token = (!task.is_final()).then(|| key.sign(&grant)).transpose()?;
        // The destination hears first, so that it is ready for a higher rate when the source begins.
        for party in [&grant.destination, &grant.source] {
            ids.push(grant.id);
            holders.push(party.agent);
            tokens.push(token.as_ref().map(|token| token.expose().to_owned()));
        }
    }
    let former: Vec<Uuid> = sqlx::query_scalar(
        "DELETE FROM grant_holders WHERE task_id = $1 AND grant_id = ANY($2)
             AND (grant_id, agent_id) NOT IN (SELECT * FROM unnest($3::uuid[], $4::uuid[])) RETURNING agent_id",
    )
    .bind(record)
    .bind(Vec::from_iter((0..MAX_PAIRS).map(|pair| task.pairing.grant_of(pair))))
    .bind(&ids)
    .bind(&holders)
    .fetch_all(&mut *connection)
    .await?;
    sqlx::query(
        "INSERT INTO grant_holders (grant_id, agent_id, token, task_id)
         SELECT *, $4 FROM unnest($1::uuid[], $2::uuid[], $3::text[])
         ON CONFLICT (agent_id, grant_id) DO UPDATE SET token = excluded.token",
    )
    .bind(&ids)
    .bind(&holders)
    .bind(&tokens)
    .bind(record)
    .execute(connection)
    .await?;
    holders.extend(former);
    Ok(holders)
}
