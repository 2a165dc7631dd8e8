//! The broker's end of an agent's connection.

use std::collections::HashMap;

use chrono::Utc;
use spanlease_api_types::service::MAX_SERVICES;
use spanlease_model::{
    Secret,
    allow_net::MAX_ALLOWED_NETS,
    gateway::Hello,
    inert,
    problem::{Code, Failure},
    progress::MAX_LISTED_PROBLEMS,
};
use spanlease_protocol::message::{PROTOCOL, Report, SignedGrant, Stage, ToAgent, ToBroker};
use sqlx::types::Json;
use uuid::Uuid;

use crate::{Broker, Changes, Error, Result, hub};

const MAX_ADDRESSES: usize = 16;
const MAX_PATHS: usize = 16;
const MAX_STAGED: usize = 1000;
const MAX_TEXT: usize = 8192;

pub struct AgentLink {
    broker: Broker,
    agent: Uuid,
    connection: Uuid,
    /// What the agent was last told. `None` before the first time.
    told: Option<Vec<SignedGrant>>,
    last_reports: HashMap<Uuid, Report>,
    /// The ids of the oldest and the newest signing key that the agent was last told of.
    keys: Option<(i32, i32)>,
}

/// Makes an agent's words safe to store and to show.
fn tame(text: &mut String) {
    *text = inert(&*text).chars().take(MAX_TEXT).collect();
}

impl Broker {
    /// Marks the agent as online. The changes say when its grants are worth reading again.
    pub async fn connect_agent(&self, agent: Uuid, mut hello: Hello) -> Result<(AgentLink, Changes)> {
        if hello.protocol != PROTOCOL {
            let older = if hello.protocol < PROTOCOL { "this agent" } else { "the broker" };
            return Err(Error::new(
                Code::InvalidRequest,
                format!(
                    "{older} is too old; upgrade it. The broker speaks protocol {PROTOCOL}, and the agent {}",
                    hello.protocol
                ),
            ));
        }
        hello.addresses.truncate(MAX_ADDRESSES);
        hello.allowed_nets.truncate(MAX_ALLOWED_NETS);
        hello.cannot_route.iter_mut().chain([&mut hello.release]).for_each(tame);
        let (connection, changes) = (Uuid::new_v4(), self.0.hub.watch(agent));
        let mut transaction = self.pool().begin().await?;
        let query = sqlx::query("UPDATE agents SET hello = $2, connection_id = $3, last_seen_at = now() WHERE id = $1");
        query.bind(agent).bind(Json(&hello)).bind(connection).execute(&mut *transaction).await?;
        hub::announce(&mut transaction, &[hub::PLAN]).await?;
        transaction.commit().await?;
        Ok((
            AgentLink { broker: self.clone(), agent, connection, told: None, last_reports: HashMap::new(), keys: None },
            changes,
        ))
    }
}

impl AgentLink {
    /// All that there is to tell the agent, in order. It is an error once the agent has been revoked.
    pub async fn news(&mut self) -> Result<Vec<ToAgent>> {
        // Each agent asks every second, so this is one query. Its keys are at least as new as its grants.
        let query = sqlx::query_as(
            "SELECT id, (SELECT min(id::integer) FROM signing_keys), (SELECT max(id::integer) FROM signing_keys),
                 ARRAY(SELECT (grant_id, token) FROM grant_holders WHERE agent_id = $1 ORDER BY task_id),
                 EXISTS (SELECT FROM questions WHERE agent_id = $1 AND NOT sent)
             FROM tokens WHERE agent_id = $1 AND role = 'agent'",
        );
        let standing = query.bind(self.agent).fetch_optional(self.broker.pool()).await?;
        let (token, oldest, newest, grants, asked) =
            standing.ok_or_else(|| Error::new(Code::Unauthenticated, "this agent has been revoked"))?;
        let mut news = Vec::from_iter(self.keys(token, (oldest, newest)).await?);
        news.extend(self.grants(grants));
        if asked {
            news.extend(self.questions().await?);
        }
        Ok(news)
    }

    async fn keys(&mut self, token: Uuid, span: (i32, i32)) -> Result<Option<ToAgent>> {
        if self.keys == Some(span) {
            return Ok(None);
        }
        let ring = self.broker.0.keys.current(&mut *self.broker.pool().acquire().await?).await?;
        self.keys = Some(ring.span());
        let token = ring.newest().token(token, "agent", Some(self.agent), None)?;
        Ok(Some(ToAgent::Keys { grant_keys: ring.public(), token }))
    }

    /// All of the agent's grants, if they differ from what it was last told.
    fn grants(&mut self, rows: Vec<(Uuid, Option<String>)>) -> Option<ToAgent> {
        let grants: Vec<SignedGrant> =
            rows.into_iter().map(|(id, token)| SignedGrant { id, token: token.map(Secret::new) }).collect();
        self.last_reports.retain(|id, _| grants.iter().any(|grant| grant.id == *id));
        (self.told.replace(grants.clone()).as_ref() != Some(&grants)).then_some(ToAgent::Grants { grants })
    }

    /// What users have asked of the agent since the last time.
    async fn questions(&self) -> Result<Vec<ToAgent>> {
        let query =
            sqlx::query_as("UPDATE questions SET sent = true WHERE agent_id = $1 AND NOT sent RETURNING id, question");
        let rows: Vec<(Uuid, String)> = query.bind(self.agent).fetch_all(self.broker.pool()).await?;
        let ask =
            |(id, question): (Uuid, String)| Some(ToAgent::Ask { id, question: serde_json::from_str(&question).ok()? });
        Ok(rows.into_iter().filter_map(ask).collect())
    }

    /// Returns the reply, if the message has one.
    pub async fn heard(&mut self, message: ToBroker) -> Result<Option<ToAgent>> {
        match message {
            ToBroker::Answer { id, answer } => {
                let query = sqlx::query("UPDATE questions SET answer = $3 WHERE id = $1 AND agent_id = $2");
                query
                    .bind(id)
                    .bind(self.agent)
                    .bind(serde_json::json!(answer).to_string())
                    .execute(self.broker.pool())
                    .await?;
                hub::announce(&mut *self.broker.pool().acquire().await?, &[id]).await?;
                Ok(None)
            }
            ToBroker::KeysStored { kid } => {
                let told = self.keys.map(|(_, newest)| newest).filter(|newest| newest.to_string() == kid);
                let query =
                    sqlx::query("UPDATE tokens SET key_id = $2 WHERE agent_id = $1 AND role = 'agent' AND key_id < $2");
                query.bind(self.agent).bind(told).execute(self.broker.pool()).await?;
                Ok(None)
            }
            // To an agent, the task of a tenant that is neither its own nor its guest is as good as gone.
            ToBroker::Staged { mut tasks } => {
                tasks.truncate(MAX_STAGED);
                let query = sqlx::query_scalar(
                    "SELECT tasks.id FROM tasks, agents a JOIN endpoints e ON e.id = a.endpoint_id
                     WHERE (tasks.tenant_id = e.tenant_id OR tasks.tenant_id IN (SELECT guest_id FROM inboxes WHERE endpoint_id = e.id))
                         AND a.id = $1 AND tasks.id = ANY($2) AND state IN ('scanning', 'scheduled', 'running', 'paused')",
                );
                let going_on: Vec<Uuid> = query.bind(self.agent).bind(&tasks).fetch_all(self.broker.pool()).await?;
                tasks.retain(|task| !going_on.contains(task));
                Ok((!tasks.is_empty()).then_some(ToAgent::Ended { tasks }))
            }
            message => self.take_note(message).await.map(|()| None),
        }
    }

    /// An agent can touch only the rows of grants that it holds.
    async fn take_note(&mut self, message: ToBroker) -> Result<()> {
        let (grant, report, refusal, stopped) = match message {
            ToBroker::Pong { sent_at, clock } => {
                let offset = clock - (sent_at + (Utc::now() - sent_at) / 2);
                let query = sqlx::query(
                    "WITH lazily AS (SELECT set_config('synchronous_commit', 'off', true))
                     UPDATE agents SET last_seen_at = now(), clock_offset_ms = $3 FROM lazily WHERE id = $1 AND connection_id = $2",
                );
                let updated = query
                    .bind(self.agent)
                    .bind(self.connection)
                    .bind(offset.num_milliseconds())
                    .execute(self.broker.pool())
                    .await?;
                return if updated.rows_affected() == 1 {
                    Ok(())
                } else {
                    Err(Error::new(Code::InUse, "another process has connected with this agent's key"))
                };
            }
            ToBroker::Report(report) => (report.grant, Some(tamed(*report)), None, false),
            ToBroker::GrantRefused { grant, mut reason } => {
                tame(&mut reason);
                (grant, None, Some(reason), false)
            }
            ToBroker::Stopped { grant } => (grant, None, None, true),
            ToBroker::Hello(_)
            | ToBroker::KeysStored { .. }
            | ToBroker::Answer { .. }
            | ToBroker::Staged { .. }
            | ToBroker::Unknown => return Ok(()),
        };
        if !self.told.iter().flatten().any(|held| held.id == grant) {
            return Ok(());
        }
        let urgent = report.as_ref().is_none_or(|report| {
            self.last_reports.insert(grant, report.clone()).is_none_or(|last| report.matters_since(&last))
        });
        // This need not be durable: the agent repeats itself until the plan has moved on.
        sqlx::query(
            "WITH lazily AS (SELECT set_config('synchronous_commit', 'off', true))
             UPDATE grant_holders SET
                 refusal = CASE WHEN $3::jsonb->'version' IS DISTINCT FROM report->'version' AND $3 IS NOT NULL THEN NULL ELSE coalesce($4, refusal) END,
                 report = coalesce($3, report), reported_at = CASE WHEN $3 IS NULL THEN reported_at ELSE clock_timestamp() END,
                 stopped = stopped OR ($5 AND token IS NULL)
             FROM lazily WHERE agent_id = $1 AND grant_id = $2",
        )
        .bind(self.agent)
        .bind(grant)
        .bind(report.map(Json))
        .bind(refusal)
        .bind(stopped)
        .execute(self.broker.pool())
        .await?;
        if urgent {
            hub::announce(&mut *self.broker.pool().acquire().await?, &[hub::PLAN]).await?;
        }
        Ok(())
    }

    pub async fn close(self) -> Result<()> {
        let query = sqlx::query(
            "UPDATE agents SET connection_id = NULL, last_seen_at = now() WHERE id = $1 AND connection_id = $2",
        );
        query.bind(self.agent).bind(self.connection).execute(self.broker.pool()).await?;
        Ok(())
    }
}

fn tamed(mut report: Report) -> Report {
    report.busy_ports.truncate(MAX_PATHS);
    report.paths.truncate(MAX_PATHS);
    report.paths.sort_by_key(|path| path.allocation);
    report.paths.dedup_by_key(|path| path.allocation);
    for path in &mut report.paths {
        path.health.loss = (path.health.loss.clamp(0.0, 1.0) * 1e4).round() / 1e4;
    }
    report.tally.problems.truncate(MAX_LISTED_PROBLEMS);
    for problem in &mut report.tally.problems {
        tame(&mut problem.path);
        tame(&mut problem.reason);
    }
    report.duties.truncate(MAX_SERVICES);
    for duty in &mut report.duties {
        duty.error = duty.error.take().map(|error| Failure::new(error.code, error.detail));
        duty.error.iter_mut().map(|error| &mut error.detail).chain(&mut duty.trouble).for_each(tame);
        // It is printed as it is.
        let pem = |c: char| c.is_ascii_alphanumeric() || "+/=- \n".contains(c);
        duty.certificate.take_if(|text| text.len() > 2048 || !text.chars().all(pem));
    }
    report.tally.blocked.iter_mut().chain(&mut report.tally.listing_digest).for_each(tame);
    match &mut report.stage {
        Stage::Interrupted(reason) => tame(reason),
        Stage::Failed(failure) => {
            failure.field = None;
            tame(&mut failure.detail);
        }
        Stage::Scanning | Stage::Scanned | Stage::Stored | Stage::Unshared | Stage::Finished => {}
    }
    report
}
