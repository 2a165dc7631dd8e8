//! The loop that converges controllers and agents on the stored plan. One broker at a time, the leader, runs it.
//!
//! A call to a controller is stored before it is made. A crash loses only the answers that have not been applied, and
//! the next leader makes those calls again. Agents' latest reports are in the leader's memory alone, and they repeat them.

mod calls;
mod circuits;
mod orphans;

use std::{
    collections::HashSet,
    sync::atomic::{AtomicBool, AtomicU64, Ordering},
    time::Duration,
};

use anyhow::Context;
use chrono::{TimeDelta, Utc};
use spanlease_control::AgentSnapshot;
use spanlease_store::{
    self as store, Store,
    leader_lock::{ELECTION_EVERY, LeaderLock},
};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

use uuid::Uuid;

use self::{calls::Calls, circuits::Circuits, orphans::Orphans};
use crate::{
    Config, Result,
    change_feed::ChangeFeed,
    plan::Plan,
    retention,
    secrets::SecretsKey,
    status_relay::{self, Relayed},
};

/// The backstop for lost hints, and for what is due by the clock.
const TICK: Duration = Duration::from_millis(200);
/// How often the reports of grants that have gone are forgotten.
const PRUNE_EVERY: Duration = Duration::from_secs(10);
/// New tasks are turned away while admitted ones wait this long for a step.
const OVERLOADED_AT: TimeDelta = TimeDelta::seconds(2);

#[derive(Default)]
pub(crate) struct LeaderStatus {
    leads: AtomicBool,
    steps: AtomicU64,
    lag_ms: AtomicU64,
}

impl LeaderStatus {
    /// Whether this broker plans, how many steps it has made, and how long work has been waiting for the next.
    pub(crate) fn get(&self) -> (bool, u64, Duration) {
        let leads = self.leads.load(Ordering::Relaxed);
        let lag = Duration::from_millis(if leads { self.lag_ms.load(Ordering::Relaxed) } else { 0 });
        (leads, self.steps.load(Ordering::Relaxed), lag)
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
        let (mut keep_alive, mut cleaning) = (JoinSet::new(), JoinSet::new());
        cleaning.spawn(retention::run(self.store.clone(), self.config.retention));
        keep_alive.spawn(lock.keep_alive());
        tokio::select! {
            Some(lost) = keep_alive.join_next() => Ok(lost.context("keeping the lead")?.map(drop)?),
            ended = self.reconcile(epoch, calls) => ended,
        }
    }

    async fn reconcile(&self, epoch: u64, mut calls: Calls<'_>) -> Result<()> {
        let (since, mut snapshot, mut pruned_at) = (Utc::now(), AgentSnapshot::default(), Instant::now());
        let (mut announced, mut is_behind) = (None, false);
        let mut circuits = Circuits::new(self.store, self.secrets, self.feed.plan.clone());
        loop {
            let statuses = status_relay::take(self.store).await?;
            let mut planning = self.plan.begin().await?;
            if planning.state.epoch != epoch {
                tracing::info!("another broker has taken over planning");
                return Ok(());
            }
            // A booking must have its order before a step judges whether it can be kept.
            if circuits.advance(&mut planning).await? {
                planning.commit().await?;
                planning = self.plan.begin().await?;
                if planning.state.epoch != epoch {
                    return Ok(());
                }
            }
            for (Relayed { record, agent, urgent, status }, at) in statuses {
                snapshot.reports.entry((status.grant(), agent)).or_default().update(status, at);
                urgent.then(|| planning.state.on_urgent_report(record, at));
            }
            calls.apply_answers(&mut planning.state);
            let began = Utc::now();
            let due = planning.state.due(began);
            let endpoints = planning.state.endpoints_of(&due);
            snapshot.agents = planning.agents(&endpoints).await?;
            let owed = planning.state.step(&due, &snapshot, since, Utc::now());
            let load = (planning.state.report_every().num_milliseconds() as i32, is_behind);
            if announced.replace(load) != Some(load) {
                store::planner::set_load(&mut planning.transaction, load.0, load.1).await?;
            }
            let state = planning.commit_step().await?;
            let (audit, backlog) = (calls.audit_if_due(&state), state.backlog_since(began));
            if pruned_at.elapsed() >= PRUNE_EVERY {
                let grants: HashSet<Uuid> = state.grant_ids().collect();
                snapshot.reports.retain(|(grant, _), _| grants.contains(grant));
                pruned_at = Instant::now();
            }
            drop(state);
            // Only now, so that a controller never holds what the database does not know of.
            calls.start(owed, audit).await?;
            let lag = backlog.map_or(TimeDelta::zero(), |waiting_since| began - waiting_since.max(since));
            is_behind = lag > OVERLOADED_AT;
            self.leader.steps.fetch_add(1, Ordering::Relaxed);
            self.leader.lag_ms.store(lag.num_milliseconds().max(0) as u64, Ordering::Relaxed);
            if backlog.is_none() {
                let _ = timeout(TICK, self.feed.plan.notified()).await;
            }
        }
    }
}
