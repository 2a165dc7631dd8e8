//! The broker's end of an agent's connection.
//!
//! It holds only what it has sent, so as not to repeat it. After a crash the agent connects again, and is sent it all.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use chrono::Utc;
use spanlease_model::{Secret, gateway::Hello, problem::Code};
use spanlease_protocol::message::{SignedGrant, ToAgent, ToBroker};
use spanlease_store::{self as store, Store, agents::Outbox};
use uuid::Uuid;

use super::{agent_input, capacities};
use crate::{
    Error, Result,
    auth::KeyCache,
    plan::Plan,
    status_relay::{Relayed, StatusRelay},
};

const MAX_STAGED: usize = 1000;
const GRANTS_IN_A_MESSAGE: usize = 128;

pub struct AgentConnection {
    store: Store,
    keys: Arc<KeyCache>,
    plan: Arc<Plan>,
    statuses: Arc<StatusRelay>,
    agent: Uuid,
    hello: Hello,
    id: Uuid,
    /// Each grant that the agent has been sent, with its record and its stamp. `None` before the first time.
    sent_grants: Option<HashMap<Uuid, (Uuid, i64)>>,
    /// The ids of the oldest and the newest signing key that the agent was last sent.
    sent_keys: Option<(i32, i32)>,
    sent_pace: Option<i32>,
    /// It owes a self-test. One that it was not asked for is ignored.
    is_measuring: bool,
}

impl AgentConnection {
    pub(super) fn new(
        (store, keys, plan, statuses): (Store, Arc<KeyCache>, Arc<Plan>, Arc<StatusRelay>),
        agent: Uuid,
        hello: Hello,
        is_measuring: bool,
    ) -> Self {
        let (id, (sent_grants, sent_keys, sent_pace)) = (Uuid::new_v4(), Default::default());
        Self { store, keys, plan, statuses, agent, hello, id, sent_grants, sent_keys, sent_pace, is_measuring }
    }

    /// Before it is opened, this says that the agent is to be asked for its first self-test.
    pub fn is_measuring(&self) -> bool {
        self.is_measuring
    }

    /// Marks the agent as online.
    pub async fn open(&self) -> Result<()> {
        let mut transaction = self.store.begin().await?;
        store::agents::connect(&mut transaction, self.agent, self.id, &self.hello).await?;
        store::notifications::send(&mut transaction, &[store::notifications::PLAN]).await?;
        Ok(transaction.commit().await?)
    }

    /// All that is to be sent to the agent, in order. It is an error once the agent has been revoked.
    pub async fn outgoing(&mut self) -> Result<Vec<ToAgent>> {
        let (outbox, grants) = self.read_outbox().await?;
        let mut messages = Vec::from_iter(self.changed_keys(&outbox).await?);
        if self.sent_pace.replace(outbox.report_every_ms) != Some(outbox.report_every_ms) {
            messages.push(ToAgent::Pace { every_ms: outbox.report_every_ms as u32 });
        }
        messages.extend(grants);
        // Work beside it would make the figures too low.
        if outbox.is_due_a_self_test && outbox.grant_count == 0 && !std::mem::replace(&mut self.is_measuring, true) {
            messages.push(ToAgent::Measure);
        }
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

    /// Also returns the messages that bring the agent's grants up to date.
    ///
    /// It asks for those with new stamps. If the sums then differ, one has gone, and it asks for every id. If they still do, the
    /// database has been restored, and it asks for everything.
    async fn read_outbox(&mut self) -> Result<(Outbox, Vec<ToAgent>)> {
        let (mut lists_all, sent) = (self.sent_grants.is_none(), self.sent_grants.get_or_insert_default());
        let (mut after, mut changed) = (sent.values().map(|(_, stamp)| *stamp).max().unwrap_or(0), Vec::new());
        loop {
            let mut outbox = store::agents::outbox(&self.store, self.agent, after, lists_all)
                .await?
                .ok_or_else(capacities::revoked)?;

            changed.clear();
            for (id, record, stamp, token) in std::mem::take(&mut outbox.changed_grants) {
                sent.insert(id, (record, stamp));
                changed.push(SignedGrant { id, token: token.map(Secret::new) });
            }

            if lists_all {
                let all: HashSet<&Uuid> = outbox.all_grants.iter().collect();
                sent.retain(|id, _| all.contains(id));
            }
            let sums = (sent.len() as i64, sent.values().map(|(_, stamp)| stamp).sum());
            if sums == (outbox.grant_count, outbox.stamp_sum) || (lists_all && after == 0) {
                let holds = lists_all.then(|| ToAgent::Holds { grants: std::mem::take(&mut outbox.all_grants) });
                let grants =
                    changed.chunks(GRANTS_IN_A_MESSAGE).map(|grants| ToAgent::Grants { grants: grants.into() });
                return Ok((outbox, holds.into_iter().chain(grants).collect()));
            }
            (after, lists_all) = (if lists_all { 0 } else { after }, true);
        }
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
            ToBroker::Statuses { statuses, urgent } => {
                // An agent can speak only of grants that it holds.
                for status in statuses {
                    if let Some(&(record, _)) = self.sent_grants.as_ref().and_then(|sent| sent.get(&status.grant())) {
                        self.statuses.add(Relayed {
                            record,
                            agent: self.agent,
                            urgent,
                            status: agent_input::status(status),
                        });
                    }
                }
            }
            ToBroker::Measured { figures } if self.is_measuring => {
                self.is_measuring = false;
                capacities::on_self_test(&self.plan, self.agent, &figures).await?;
            }
            ToBroker::Hello { .. } | ToBroker::Measured { .. } | ToBroker::Unknown => {}
        }
        Ok(None)
    }

    async fn notify(&self, subject: Uuid) -> Result<()> {
        Ok(store::notifications::send(&mut *self.store.connection().await?, &[subject]).await?)
    }

    pub async fn close(self) -> Result<()> {
        Ok(store::agents::disconnect(&self.store, self.agent, self.id).await?)
    }
}
