//! A row for each of a grant's two agents: the signed grant that it is to be sent, and what it last reported.

use spanlease_model::Time;
use spanlease_protocol::message::Report;
use sqlx::{query, query_as, query_scalar};
use uuid::Uuid;

use crate::{Connection, Json, Result, Store};

pub struct Holder {
    pub grant_id: Uuid,
    pub agent_id: Uuid,
    /// `None` once it is withdrawn.
    pub token: Option<String>,
}

pub struct ReportRow {
    pub grant_id: Uuid,
    pub agent_id: Uuid,
    /// In JSON.
    pub report: Option<String>,
    pub reported_at: Option<Time>,
    pub refusal: Option<String>,
    pub stopped: bool,
}

/// What an agent has said about one of its grants.
pub enum GrantStatus {
    Report(Box<Report>),
    Refused(String),
    Stopped,
}

pub async fn reports(connection: &mut Connection) -> Result<Vec<ReportRow>> {
    query_as!(ReportRow, "SELECT grant_id, agent_id, report::text, reported_at, refusal, stopped FROM grant_holders")
        .fetch_all(connection)
        .await
}

/// It does not wait for the disk: the agent repeats itself until the plan has moved on.
pub async fn set_status(store: &Store, agent: Uuid, grant: Uuid, status: &GrantStatus) -> Result<()> {
    let (report, refusal, stopped) = match status {
        GrantStatus::Report(report) => (Some(Json(report)), None, false),
        GrantStatus::Refused(reason) => (None, Some(reason.as_str()), false),
        GrantStatus::Stopped => (None, None, true),
    };
    query!(
        "WITH lazily AS (SELECT set_config('synchronous_commit', 'off', true))
         UPDATE grant_holders SET
             refusal = CASE WHEN $3::jsonb->'version' IS DISTINCT FROM report->'version' AND $3 IS NOT NULL THEN NULL
                 ELSE coalesce($4, refusal) END,
             report = coalesce($3, report),
             reported_at = CASE WHEN $3 IS NULL THEN reported_at ELSE clock_timestamp() END,
             stopped = stopped OR ($5 AND token IS NULL)
         FROM lazily WHERE agent_id = $1 AND grant_id = $2",
        agent,
        grant,
        report as _,
        refusal,
        stopped,
    )
    .execute(&store.pool)
    .await?;
    Ok(())
}

/// Makes `holders` the only holders of the task's `grants`. Returns the agents that have lost one.
pub async fn replace_holders(
    transaction: &mut Connection,
    task: Uuid,
    grants: &[Uuid],
    holders: &[Holder],
) -> Result<Vec<Uuid>> {
    let (ids, agents): (Vec<Uuid>, Vec<Uuid>) = holders.iter().map(|it| (it.grant_id, it.agent_id)).unzip();
    let tokens: Vec<Option<&str>> = holders.iter().map(|it| it.token.as_deref()).collect();
    let former = query_scalar!(
        "DELETE FROM grant_holders WHERE task_id = $1 AND grant_id = ANY($2)
             AND (grant_id, agent_id) NOT IN (SELECT * FROM unnest($3::uuid[], $4::uuid[])) RETURNING agent_id",
        task,
        grants,
        &ids,
        &agents,
    )
    .fetch_all(&mut *transaction)
    .await?;
    query!(
        "INSERT INTO grant_holders (grant_id, agent_id, token, task_id)
         SELECT *, $4::uuid FROM unnest($1::uuid[], $2::uuid[], $3::text[])
         ON CONFLICT (agent_id, grant_id) DO UPDATE SET token = excluded.token",
        &ids,
        &agents,
        tokens as _,
        task,
    )
    .execute(transaction)
    .await?;
    Ok(former)
}

/// Their agents learn of it when they next poll.
pub async fn delete_of_tasks(connection: &mut Connection, tasks: &[Uuid]) -> Result<()> {
    query!("DELETE FROM grant_holders WHERE task_id = ANY($1)", tasks).execute(connection).await.map(drop)
}

/// Every signed grant that has not been withdrawn.
pub async fn tokens(connection: &mut Connection) -> Result<Vec<String>> {
    query_scalar!(r#"SELECT DISTINCT token AS "token!" FROM grant_holders WHERE token IS NOT NULL"#)
        .fetch_all(connection)
        .await
}

/// Puts each of `new` in the place of the one of `old` at its index. Returns their holders.
pub async fn replace_tokens(connection: &mut Connection, old: &[String], new: &[String]) -> Result<Vec<Uuid>> {
    query_scalar!(
        "UPDATE grant_holders SET token = new FROM unnest($1::text[], $2::text[]) AS pairs (old, new)
         WHERE token = old RETURNING agent_id",
        old,
        new,
    )
    .fetch_all(connection)
    .await
}
