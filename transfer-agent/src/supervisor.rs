//! Keeps one job running for each valid grant, and no other.
//!
//! It owns the jobs, and the newest version of each grant. After a crash, reservations start again from `grants.json`,
//! and copies wait for the broker to begin their next attempt.

mod grant_cache;

use std::{collections::HashMap, sync::Arc};

use chrono::Utc;
use futures_util::future::join_all;
use spanlease_model::Secret;
use spanlease_protocol::{
    grant::{Grant, GrantError, Side},
    message::{SignedGrant, ToBroker},
};
use tokio::{sync::watch, task::JoinHandle};
use uuid::Uuid;

use self::grant_cache::GrantCache;
use crate::{agent::Agent, job};

struct Running {
    token: Secret,
    /// Dropping this ends the job.
    grant: watch::Sender<Grant>,
    job: JoinHandle<()>,
    attempt_lock: job::AttemptLock,
}

impl Running {
    async fn stop(self) {
        drop(self.grant);
        let _ = self.job.await;
    }
}

pub(crate) struct Supervisor {
    agent: Arc<Agent>,
    running: HashMap<Uuid, Running>,
    cache: GrantCache,
}

impl Supervisor {
    /// Takes up the reservations that the agent had when it last ran, until the broker says otherwise.
    pub(crate) async fn resume(agent: Arc<Agent>) -> Self {
        let (cache, grants) = GrantCache::open(&agent.config.dir);
        let mut supervisor = Self { agent, running: HashMap::new(), cache };
        for (id, token) in grants {
            if let Err(error) = supervisor.accept(id, token).await {
                tracing::debug!(grant = %id, "not resumed: {error}");
            }
        }
        supervisor
    }

    pub(crate) async fn stop(self) {
        join_all(self.running.into_values().map(Running::stop)).await;
    }

    /// `grants` is all that the broker has for this agent.
    pub(crate) async fn apply_grants(&mut self, grants: Vec<SignedGrant>) {
        let withdrawn = |id: &Uuid| !grants.iter().any(|signed| signed.id == *id && signed.token.is_some());
        join_all(self.running.extract_if(|id, _| withdrawn(id)).map(|(_, running)| running.stop())).await;
        for SignedGrant { id, token } in grants {
            let answer = match token {
                None => Some(ToBroker::Stopped { grant: id }),
                Some(token) => self.accept(id, token).await.err().map(|error| {
                    tracing::warn!(grant = %id, "refused: {error}");
                    ToBroker::GrantRefused { grant: id, reason: error.to_string() }
                }),
            };
            if let Some(answer) = answer {
                let _ = self.agent.to_broker.send(answer);
            }
        }
        self.cache.update(self.running.values().map(|running| (running.grant.borrow().clone(), &running.token)));
    }

    /// A refused grant leaves the one before it in force.
    async fn accept(&mut self, id: Uuid, token: Secret) -> Result<(), GrantError> {
        if self.running.get(&id).is_some_and(|running| running.token == token) {
            return Ok(());
        }
        let identity = &self.agent.identity;
        let (grant, side) =
            Grant::verify(token.expose(), &identity.enrolled().grant_keys, &identity.party(), Utc::now())?;
        if grant.id != id {
            return Err(GrantError::Forged);
        }
        if let Some(running) = self.running.get_mut(&id) {
            let (version, attempt) = {
                let held = running.grant.borrow();
                (held.version, held.attempt)
            };
            if grant.version < version {
                return Err(GrantError::Stale);
            }
            if grant.attempt == attempt {
                running.token = token;
                running.grant.send_replace(grant);
                return Ok(());
            }
        }
        self.restart(token, grant, side).await;
        Ok(())
    }

    async fn restart(&mut self, token: Secret, grant: Grant, side: Side) {
        let id = grant.id;
        let mut attempt_lock = job::AttemptLock::default();
        if let Some(old) = self.running.remove(&id) {
            attempt_lock = old.attempt_lock.clone();
            old.stop().await;
        }
        let (grant, updates) = watch::channel(grant);
        let job = tokio::spawn(job::run(self.agent.clone(), updates, side, attempt_lock.clone()));
        self.running.insert(id, Running { token, grant, job, attempt_lock });
    }
}
