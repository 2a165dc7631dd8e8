//! The loop that converges controllers and agents on the stored plan. One broker at a time, the leader, runs it.
//!
//! A call to a controller is stored before it is made. A crash loses only the answers that have not been applied, and
//! the next leader makes those calls again.

mod calls;
mod orphans;

use std::{
    sync::atomic::{AtomicBool, AtomicU64, Ordering},
    time::Duration,
};

use anyhow::Context;
use chrono::Utc;
use spanlease_store::{
    self as store, Store,
    leader_lock::{ELECTION_EVERY, LeaderLock},
};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

use self::{calls::Calls, orphans::Orphans};
use crate::{Config, Result, change_feed::ChangeFeed, plan::Plan, secrets::SecretsKey};

/// The backstop for lost hints, and how often progress is stored.
const TICK: Duration = Duration::from_millis(200);
const DELETE_EXPIRED_EVERY: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(crate) struct LeaderStatus {
    leads: AtomicBool,
    steps: AtomicU64,
}

impl LeaderStatus {
    /// Whether this broker plans, and how many steps it has made.
    pub(crate) fn get(&self) -> (bool, u64) {
        (self.leads.load(Ordering::Relaxed), self.steps.load(Ordering::Relaxed))
    }
}

pub(crate) struct Reconciler<'a> {
    pub(crate) config: &'a Config,
    pub(crate) store: &'a Store,
    pub(crate) secrets: &'a SecretsKey,
    pub(crate) feed: &'a ChangeFeed,
    pub(crate) plan: &'a Plan,
    pub(crate) leader: &'a LeaderStatus,
}

impl Reconciler<'_> {
    pub(crate) async fn run(&self) {
        let mut last_error = String::new();
        loop {
            let error = self.lead().await.err().map(|error| error.to_string()).unwrap_or_default();
            if !error.is_empty() && error != last_error {
                tracing::warn!("not planning: {error}");
            }
            self.leader.leads.store(false, Ordering::Relaxed);
            last_error = error;
            sleep(ELECTION_EVERY).await;
        }
    }

    /// Waits for the leader's lock, and returns when it is lost.
    async fn lead(&self) -> Result<()> {
        let mut lock = LeaderLock::acquire(self.store).await?;
        let epoch = lock.epoch();
        let orphans = Orphans::new(epoch, lock.record_takeover().await?);
        let calls = Calls::new(self.store, self.secrets, self.config.url(), self.feed.plan.clone(), orphans);
        tracing::info!(epoch, "planning");
        self.leader.leads.store(true, Ordering::Relaxed);
        let mut keep_alive = JoinSet::new();
        keep_alive.spawn(lock.keep_alive());
        tokio::select! {
            Some(lost) = keep_alive.join_next() => Ok(lost.context("keeping the lead")?.map(drop)?),
            ended = self.reconcile(epoch, calls) => ended,
        }
    }

    async fn reconcile(&self, epoch: u64, mut calls: Calls<'_>) -> Result<()> {
        let (since, mut delete_expired_at) = (Utc::now(), Instant::now());
        loop {
            let mut planning = self.plan.begin().await?;
            if planning.state.epoch != epoch {
                tracing::info!("another broker has taken over planning");
                return Ok(());
            }
            let awake = planning.state.awake(Utc::now());
            let endpoints = planning.state.endpoints_of(&awake);
            let agents = planning.agent_snapshot(&endpoints, true).await?;
            calls.apply_answers(&mut planning.state);
            let due = planning.state.step(&awake, &agents, since, Utc::now());
            let audit = calls.audit_if_due(&planning.state);
            planning.commit_step().await?;
            // Only now, so that a controller never holds what the database does not know of.
            calls.start(due, audit).await?;
            self.leader.steps.fetch_add(1, Ordering::Relaxed);

            if Instant::now() >= delete_expired_at {
                tokio::spawn(delete_expired(self.store.clone()));
                delete_expired_at += DELETE_EXPIRED_EVERY;
            }
            let _ = timeout(TICK, self.feed.plan.notified()).await;
        }
    }
}

async fn delete_expired(store: Store) {
    if let Err(error) = store::retention::delete_expired(&store).await {
        tracing::warn!("cannot delete expired rows: {error}");
    }
}
