//! Keeps one job running for each valid grant, and no other.
//!
//! It owns the jobs, and the newest version of each grant. After a crash, reservations start again from `grants.json`,
//! and copies wait for the broker to begin their next attempt.

mod grant_cache;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use chrono::Utc;
use futures_util::future::join_all;
use spanlease_model::Secret;
use spanlease_protocol::{
    grant::{Grant, GrantError, Side, Work},
    message::{GrantStatus, SignedGrant},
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
    /// The grants that are withdrawn or refused, until the broker replaces or drops them.
    unused: HashMap<Uuid, Option<Secret>>,
    cache: GrantCache,
}

impl Supervisor {
    /// Takes up the reservations that the agent had when it last ran, until the broker says otherwise.
    pub(crate) async fn resume(agent: Arc<Agent>) -> Self {
        let (cache, grants) = GrantCache::open(&agent.config.dir);
        let mut supervisor = Self { agent, running: HashMap::new(), unused: HashMap::new(), cache };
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

    /// `held` is all that the broker has for this agent.
    pub(crate) async fn keep_only(&mut self, held: Vec<Uuid>) {
        let held: HashSet<Uuid> = held.into_iter().collect();
        self.unused.retain(|id, _| held.contains(id));
        join_all(self.running.extract_if(|id, _| !held.contains(id)).map(|(_, running)| running.stop())).await;
        self.store();
    }

    pub(crate) async fn apply_grants(&mut self, grants: Vec<SignedGrant>) {
        let withdrawn =
            grants.iter().filter(|signed| signed.token.is_none()).filter_map(|signed| self.running.remove(&signed.id));
        join_all(withdrawn.map(Running::stop)).await;
        for signed in grants {
            self.apply(signed, true).await;
        }
        self.store();
    }

    /// Says again which grants it has stopped, and tries again those that it has refused.
    pub(crate) async fn repeat(&mut self) {
        let unused = std::mem::take(&mut self.unused);
        let any = !unused.is_empty();
        for (id, token) in unused {
            self.apply(SignedGrant { id, token }, false).await;
        }
        any.then(|| self.store());
    }

    async fn apply(&mut self, SignedGrant { id, token }: SignedGrant, is_new: bool) {
        let status = match token.clone() {
            None => GrantStatus::Stopped { grant: id },
            Some(token) => match self.accept(id, token).await {
                Ok(()) => return drop(self.unused.remove(&id)),
                Err(error) => {
                    is_new.then(|| tracing::warn!(grant = %id, "refused: {error}"));
                    GrantStatus::GrantRefused { grant: id, reason: error.to_string() }
                }
            },
        };
        self.unused.insert(id, token);
        self.agent.outbox.add(status, is_new);
    }

    fn store(&mut self) {
        let is_live = |running: &&Running| matches!(running.grant.borrow().work, Work::Live { .. });
        self.cache.update(
            self.running.values().filter(is_live).map(|running| (running.grant.borrow().clone(), &running.token)),
        );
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
