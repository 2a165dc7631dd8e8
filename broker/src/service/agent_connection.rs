//! The broker's end of an agent's connection.
//!
//! It holds only what it has sent, so as not to repeat it. After a crash the agent connects again, and is sent it all.

use std::{collections::HashMap, sync::Arc};

use chrono::Utc;
use spanlease_model::{Secret, problem::Code};
use spanlease_protocol::message::{Report, SignedGrant, ToAgent, ToBroker};
use spanlease_store::{self as store, Store, agents::Outbox, grants::GrantStatus};
use uuid::Uuid;

use super::agent_input;
use crate::{Error, Result, auth::KeyCache};

const MAX_STAGED: usize = 1000;

pub struct AgentConnection {
    store: Store,
    keys: Arc<KeyCache>,
    agent: Uuid,
    id: Uuid,
    /// `None` before the first time.
    sent_grants: Option<Vec<SignedGrant>>,
    /// The ids of the oldest and the newest signing key that the agent was last sent.
    sent_keys: Option<(i32, i32)>,
    last_reports: HashMap<Uuid, Report>,
}

impl AgentConnection {
    pub(super) fn new(store: Store, keys: Arc<KeyCache>, agent: Uuid, id: Uuid) -> Self {
        Self { store, keys, agent, id, sent_grants: None, sent_keys: None, last_reports: HashMap::new() }
    }

    /// All that is to be sent to the agent, in order. It is an error once the agent has been revoked.
    pub async fn outgoing(&mut self) -> Result<Vec<ToAgent>> {
        let outbox = store::agents::outbox(&self.store, self.agent).await?;
        let outbox = outbox.ok_or_else(|| Error::new(Code::Unauthenticated, "this agent has been revoked"))?;
        let mut messages = Vec::from_iter(self.changed_keys(&outbox).await?);
        messages.extend(self.changed_grants(outbox.grants));
        if outbox.has_questions {
            for (id, query) in store::questions::take_unsent(&self.store, self.agent).await? {
                messages.extend(serde_json::from_str(&query).map(|query| ToAgent::Ask { id, query }));
            }
        }
        Ok(messages)
    }

    async fn changed_keys(&mut self, outbox: &Outbox) -> Result<Option<ToAgent>> {
        if self.sent_keys == Some((outbox.oldest_key, outbox.newest_key)) {
            return Ok(None);
        }
        let ring = self.keys.current(&mut *self.store.connection().await?).await?;
        self.sent_keys = Some(ring.id_range());
        let token = ring.newest().token(outbox.token_id, "agent", Some(self.agent), None)?;
        Ok(Some(ToAgent::Keys { grant_keys: ring.public(), token }))
    }

    /// All of the agent's grants, if they differ from what it was last sent.
    fn changed_grants(&mut self, rows: Vec<(Uuid, Option<String>)>) -> Option<ToAgent> {
        let grants: Vec<SignedGrant> =
            rows.into_iter().map(|(id, token)| SignedGrant { id, token: token.map(Secret::new) }).collect();
        self.last_reports.retain(|id, _| grants.iter().any(|grant| grant.id == *id));
        (self.sent_grants.replace(grants.clone()).as_ref() != Some(&grants)).then_some(ToAgent::Grants { grants })
    }

    /// Returns the reply, if the message has one.
    pub async fn on_message(&mut self, message: ToBroker) -> Result<Option<ToAgent>> {
        match message {
            ToBroker::Answer { id, answer } => {
                let answer = serde_json::json!(answer).to_string();
                store::questions::set_answer(&self.store, id, self.agent, &answer).await?;
                self.notify(id).await?;
            }
            ToBroker::KeysStored { kid } => {
                if let Some((_, newest)) = self.sent_keys.filter(|(_, newest)| newest.to_string() == kid) {
                    store::tokens::raise_agent_key(&self.store, self.agent, newest).await?;
                }
            }
            // To an agent, the task of a tenant that is neither its own nor its guest is as good as gone.
            ToBroker::Staged { mut tasks } => {
                tasks.truncate(MAX_STAGED);
                let unfinished = store::tasks::unfinished_for_agent(&self.store, self.agent, &tasks).await?;
                tasks.retain(|task| !unfinished.contains(task));
                return Ok((!tasks.is_empty()).then_some(ToAgent::Ended { tasks }));
            }
            ToBroker::Pong { sent_at, clock } => {
                let offset = clock - (sent_at + (Utc::now() - sent_at) / 2);
                if !store::agents::keep_alive(&self.store, self.agent, self.id, offset.num_milliseconds()).await? {
                    return Err(Error::new(Code::InUse, "another process has connected with this agent's key"));
                }
            }
            ToBroker::Report(report) => {
                self.set_status(report.grant, GrantStatus::Report(agent_input::report(*report).into())).await?;
            }
            ToBroker::GrantRefused { grant, mut reason } => {
                agent_input::sanitize(&mut reason);
                self.set_status(grant, GrantStatus::Refused(reason)).await?;
            }
            ToBroker::Stopped { grant } => self.set_status(grant, GrantStatus::Stopped).await?,
            ToBroker::Hello(_) | ToBroker::Unknown => {}
        }
        Ok(None)
    }

    /// An agent can touch only the rows of grants that it holds.
    async fn set_status(&mut self, grant: Uuid, status: GrantStatus) -> Result<()> {
        if !self.sent_grants.iter().flatten().any(|held| held.id == grant) {
            return Ok(());
        }
        let urgent = match &status {
            GrantStatus::Report(report) => {
                self.last_reports.insert(grant, Report::clone(report)).is_none_or(|last| report.matters_since(&last))
            }
            GrantStatus::Refused(_) | GrantStatus::Stopped => true,
        };
        store::grants::set_status(&self.store, self.agent, grant, &status).await?;
        if urgent { self.notify(store::notifications::PLAN).await } else { Ok(()) }
    }

    async fn notify(&self, subject: Uuid) -> Result<()> {
        Ok(store::notifications::send(&mut *self.store.connection().await?, &[subject]).await?)
    }

    pub async fn close(self) -> Result<()> {
        Ok(store::agents::disconnect(&self.store, self.agent, self.id).await?)
    }
}
