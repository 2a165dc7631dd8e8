//! Deletes what has been kept for long enough. The leader does this every hour, beside its planning.

use std::time::Duration;

use chrono::{Datelike, NaiveTime, TimeDelta, Utc};
use spanlease_model::Time;
use spanlease_store::{self as store, Store};

use crate::{Result, Retention, plan::subject_of};

const EVERY: Duration = Duration::from_secs(3600);

pub(crate) async fn run(store: Store, retention: Retention) {
    loop {
        if let Err(error) = delete_expired(&store, retention).await {
            tracing::warn!("cannot delete expired rows: {error}");
        }
        tokio::time::sleep(EVERY).await;
    }
}

async fn delete_expired(store: &Store, retention: Retention) -> Result<()> {
    let cutoff = |kept: Option<TimeDelta>| kept.map(|kept| Utc::now() - kept);
    store::retention::delete_expired(store).await?;
    let mut transaction = store.begin().await?;
    // Whoever replaces a history has the planning lock already, so it is taken first here too.
    store::planner::lock(&mut transaction).await?;
    if store::traffic::delete_stale(&mut transaction).await? {
        store::planner::revise_settings(&mut transaction).await?;
    }
    transaction.commit().await?;
    if let Some(before) = cutoff(retention.ended_tasks) {
        while delete_some_tasks(store, before).await? {}
    }
    // A statement is whole or gone.
    if let Some(month) = cutoff(retention.usage).and_then(|before| before.date_naive().with_day(1)) {
        store::retention::delete_usage(store, month.and_time(NaiveTime::MIN).and_utc()).await?;
    }
    if let Some(before) = cutoff(retention.audit_entries) {
        while store::retention::delete_some_audit_entries(store, before).await? {}
    }
    Ok(())
}

/// Returns whether there were any.
async fn delete_some_tasks(store: &Store, before: Time) -> Result<bool> {
    let mut transaction = store.begin().await?;
    let rows = store::retention::ended_tasks(&mut transaction, before).await?;
    let subjects = Vec::from_iter(rows.iter().filter_map(|(row, kind)| Some((row.id, subject_of(row, kind)?))));
    let ids = Vec::from_iter(rows.iter().map(|(row, _)| row.id));
    store::retention::delete_tasks(&mut transaction, &ids, &subjects).await?;
    transaction.commit().await?;
    Ok(!ids.is_empty())
}
