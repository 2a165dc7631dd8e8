//! Enrolling, connecting and revoking agents.

use std::sync::Arc;

use chrono::Utc;
use spanlease_model::{
    capacity::Resources,
    enrolment::{Enrolment, NewAgent},
    gateway::Hello,
    problem::Code,
};
use spanlease_protocol::message::PROTOCOL;
use spanlease_store::{self as store, Store};
use uuid::Uuid;

use super::{
    agent_connection::AgentConnection,
    agent_input,
    audit::{self, AuditedRequest},
    capacities,
};
use crate::{
    Account, Error, Result, Subscription,
    auth::{Holder, KeyCache},
    change_feed::ChangeFeed,
    error::missing,
    plan::{Plan, PlanTransaction},
    status_relay::StatusRelay,
};

const MAX_AGENTS: i64 = 64;

pub(super) async fn revoke(planning: &mut PlanTransaction, scope: Option<Uuid>, id: Uuid) -> Result<()> {
    let standing = store::agents::standing(&mut planning.transaction, id).await?;
    if !store::agents::revoke(&mut planning.transaction, scope, id).await? {
        return Err(missing("agent", id));
    }

    planning.state.on_agent_revoked(id, Utc::now());
    if let Some((endpoint, _)) = standing {
        planning.state.edit_capacity(endpoint, |capacity| capacity.on_revoked(id), Utc::now());
    }
    store::notifications::send(&mut planning.transaction, &[id]).await?;
    Ok(())
}

pub struct Agents<'a> {
    pub(crate) store: &'a Store,
    pub(crate) keys: &'a Arc<KeyCache>,
    pub(crate) feed: &'a ChangeFeed,
    pub(crate) plan: &'a Arc<Plan>,
    pub(crate) statuses: &'a Arc<StatusRelay>,
}

impl Agents<'_> {
    /// Spends an invite on a key.
    pub async fn enrol(&self, invite: Uuid, request: NewAgent, audited: AuditedRequest) -> Result<Enrolment> {
        let mut transaction = self.store.begin().await?;
        let invited = store::tokens::lock_invite(&mut transaction, invite).await?;
        let known = store::agents::find_by_key(&mut transaction, request.key).await?;
        let agent_id = match (invited.agent_id, known) {
            // The answer was lost. A pin is no secret, so this works only until the agent first connects.
            (Some(agent), Some(known)) if agent == known.agent_id && !known.used => agent,
            (Some(_), _) => {
                return Err(Error::new(Code::Forbidden, "this invite has been used; each agent needs one of its own"));
            }
            (None, Some(_)) => {
                return Err(Error::new(
                    Code::AlreadyExists,
                    "this key is enrolled already; use its first invite, or an empty --dir",
                ));
            }
            (None, None) => {
                let id = store::agents::insert(&mut transaction, invited.endpoint_id, request.key, MAX_AGENTS).await?;
                id.ok_or_else(|| {
                    Error::new(Code::LimitReached, format!("an endpoint has at most {MAX_AGENTS} agents"))
                })?
            }
        };
        store::tokens::use_invite(&mut transaction, invite, agent_id).await?;
        let (_, token) = self.keys.issue(&mut transaction, Holder::Agent(agent_id)).await?;
        let (account, endpoint) = (Account::Tenant(invited.tenant_id), invited.endpoint.0);
        let entry =
            audit::begin(&mut transaction, (account, &format!("invite for {endpoint}"), Some(invite)), &audited)
                .await?;
        audit::end(&mut transaction, entry, 200, Some(&agent_id.to_string())).await?;
        store::audit::make_durable(&mut transaction).await?;
        transaction.commit().await?;
        Ok(Enrolment { agent_id, endpoint, token, grant_keys: self.keys.cached().public() })
    }

    /// Its connection ends, its peers stop talking to it, and its key can never be enrolled again.
    pub async fn revoke(&self, account: Account, id: Uuid) -> Result<()> {
        let mut planning = self.plan.begin().await?;
        revoke(&mut planning, account.scope(), id).await?;
        planning.commit().await
    }

    /// Takes in what an agent says of itself. It is not online until its connection is opened.
    pub async fn greet(&self, agent: Uuid, hello: Hello, resources: Resources) -> Result<AgentConnection> {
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

        let hello = agent_input::hello(hello);
        let is_unmeasured = capacities::on_hello(self.store, self.plan, agent, &hello, resources).await?;
        let parts = (self.store.clone(), self.keys.clone(), self.plan.clone(), self.statuses.clone());
        Ok(AgentConnection::new(parts, agent, hello, is_unmeasured))
    }

    /// It says when an agent's grants are worth reading again.
    pub fn subscribe(&self, agent: Uuid) -> Subscription {
        self.feed.subscribe(agent)
    }
}
