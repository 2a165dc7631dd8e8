//! The loop that converges controllers and agents on the stored plan. One broker at a time runs it.

mod calls;
mod orphans;
mod seat;

use std::{sync::atomic::Ordering, time::Duration};

use anyhow::Context;
use chrono::Utc;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

pub(crate) use self::seat::LEADER_LOCK;
use self::{calls::Calls, orphans::Orphans};
use crate::{Broker, Result, store};

/// The backstop for lost hints, and the pace of progress.
const TICK: Duration = Duration::from_millis(200);
const TIDY_EVERY: Duration = Duration::from_secs(3600);

pub(crate) async fn run(broker: &Broker) {
    let mut last_complaint = String::new();
    loop {
        let complaint = lead(broker).await.err().map(|error| error.to_string()).unwrap_or_default();
        if !complaint.is_empty() && complaint != last_complaint {
            tracing::warn!("not planning: {complaint}");
        }
        broker.0.leads.store(false, Ordering::Relaxed);
        last_complaint = complaint;
        sleep(seat::ELECTION_EVERY).await;
    }
}

/// Waits for the lead, and returns when it is lost.
async fn lead(broker: &Broker) -> Result<()> {
    let (mut seat, epoch) = seat::take(broker.pool()).await?;
    let orphans = Orphans::on_takeover(&mut seat, epoch).await?;
    tracing::info!(epoch, "planning");
    broker.0.leads.store(true, Ordering::Relaxed);
    let mut keeper = JoinSet::new();
    keeper.spawn(seat::keep(seat));
    tokio::select! {
        Some(lost) = keeper.join_next() => lost.context("keeping the lead")?.map(drop),
        ended = reconcile(broker, epoch, Calls::new(broker.clone(), orphans)) => ended,
    }
}

async fn reconcile(broker: &Broker, epoch: u64, mut calls: Calls) -> Result<()> {
    let (since, mut tidy_at) = (Utc::now(), Instant::now());
    loop {
        let mut planning = broker.plan().await?;
        if planning.state.epoch != epoch {
            tracing::info!("another broker has taken over planning");
            return Ok(());
        }
        let awake = planning.state.records.awake(Utc::now());
        let endpoints = planning.state.endpoints_of(&awake);
        let field = planning.agent_snapshot(&endpoints, true).await?;
        calls.apply_answers(&mut planning.state);
        let due = planning.state.step(&awake, &field, since, Utc::now());
        let audit = calls.audit_if_due(&planning.state);
        planning.commit(&broker.0.keys, false).await?;
        // Only now, so that a controller never holds what the database does not know of.
        calls.start(due, audit).await?;
        broker.0.steps.fetch_add(1, Ordering::Relaxed);

        if Instant::now() >= tidy_at {
            let pool = broker.pool().clone();
            tokio::spawn(
                async move { store::tidy(&pool).await.inspect_err(|error| tracing::warn!("not tidied: {error}")) },
            );
            tidy_at += TIDY_EVERY;
        }
        let _ = timeout(TICK, broker.0.hub.plan.notified()).await;
    }
}
