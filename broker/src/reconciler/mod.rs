//! The loop that converges controllers and agents on the stored plan. One broker at a time runs it.

mod calls;
mod orphans;

use std::time::Duration;

use chrono::Utc;
use sqlx::{Connection, PgConnection};
use tokio::time::{Instant, sleep, timeout};

use self::{calls::Calls, orphans::Orphans};
use crate::{Broker, Result, store};

/// The backstop for lost hints, and the pace of progress.
const TICK: Duration = Duration::from_millis(200);
const ELECTION_EVERY: Duration = Duration::from_millis(500);
const TIDY_EVERY: Duration = Duration::from_secs(3600);
/// The advisory lock that the leader's connection holds: "spanleas" in ASCII.
const LEADER_LOCK: i64 = 0x7370_616e_6c65_6173;

pub(crate) async fn run(broker: &Broker) {
    let mut last_complaint = String::new();
    loop {
        let complaint = lead(broker).await.err().map(|error| error.to_string()).unwrap_or_default();
        if !complaint.is_empty() && complaint != last_complaint {
            tracing::warn!("not planning: {complaint}");
        }
        last_complaint = complaint;
        sleep(ELECTION_EVERY).await;
    }
}

/// Waits for the lead, and returns when it is lost.
async fn lead(broker: &Broker) -> Result<()> {
    // The lock lasts as long as this connection, so it passes on when this process dies.
    let mut seat = PgConnection::connect_with(&broker.pool().connect_options()).await?;
    while !sqlx::query_scalar::<_, bool>("SELECT pg_try_advisory_lock($1)")
        .bind(LEADER_LOCK)
        .fetch_one(&mut seat)
        .await?
    {
        sleep(ELECTION_EVERY).await;
    }
    // Never below the clock, so that a database restored from a backup still starts a newer epoch.
    let epoch: i64 = sqlx::query_scalar(
        "UPDATE planner SET epoch = greatest(epoch + 1, extract(epoch FROM now())::bigint) RETURNING epoch",
    )
    .fetch_one(&mut seat)
    .await?;
    tracing::info!(epoch, "planning");

    let mut calls = Calls::new(broker.clone(), Orphans::on_takeover(&mut seat, epoch as u64).await?);
    let (since, mut tidy_at) = (Utc::now(), Instant::now());
    loop {
        let mut planning = broker.plan().await?;
        if planning.world.epoch != epoch as u64 {
            tracing::info!("another broker has taken over planning");
            return Ok(());
        }
        let awake = planning.world.records.awake(Utc::now());
        let endpoints = planning.world.endpoints_of(&awake);
        let field = planning.field(&endpoints, true).await?;
        calls.apply_answers(&mut planning.world);
        let due = planning.world.step(&awake, &field, since, Utc::now());
        let audit = calls.audit_if_due(&planning.world);
        planning.commit(&broker.0.keys, false).await?;
        // Only now, so that a controller never holds what the database does not know of.
        calls.start(due, audit).await?;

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
