//! The right to plan: an advisory lock, held by a connection that must keep showing signs of life.

use std::{convert::Infallible, time::Duration};

use anyhow::Context;
use sqlx::{Connection, PgConnection, PgPool};
use tokio::time::{sleep, timeout};

use crate::{Result, database};

pub(super) const ELECTION_EVERY: Duration = Duration::from_millis(500);
const ANSWER_WITHIN: Duration = Duration::from_secs(10);
/// "spanleas" in ASCII.
pub(crate) const LEADER_LOCK: i64 = 0x7370_616e_6c65_6173;

/// Waits for the lock, and starts a new epoch.
pub(super) async fn take(pool: &PgPool) -> Result<(PgConnection, u64)> {
    // A pooler's mode can be changed under a broker that is running.
    timeout(ANSWER_WITHIN, database::check_sessions(pool)).await.context("the database does not answer")??;
    let connecting = timeout(ANSWER_WITHIN, PgConnection::connect_with(&pool.connect_options())).await;
    let mut seat = connecting.context("the database does not answer")??;
    // The lock passes on when this connection ends: at once if the process dies, and by this if it stalls or is cut off.
    sqlx::query("SET idle_session_timeout = '3s'").execute(&mut seat).await?;
    loop {
        let query = sqlx::query_scalar("SELECT pg_try_advisory_lock($1)").bind(LEADER_LOCK);
        if timeout(ANSWER_WITHIN, query.fetch_one(&mut seat)).await.context("the database does not answer")?? {
            break;
        }
        sleep(ELECTION_EVERY).await;
    }
    // A leader that stalled inside a transaction still holds the planner's row.
    sqlx::query(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
         WHERE (datname, usename, application_name) = (current_database(), session_user, current_setting('application_name'))
             AND xact_start IS NOT NULL AND wait_event_type = 'Client' AND state_change < now() - interval '2 s'",
    )
    .execute(&mut seat)
    .await?;
    // Never below the clock, so that a database restored from a backup still starts a newer epoch.
    let epoch: i64 = sqlx::query_scalar(
        "UPDATE planner SET epoch = greatest(epoch + 1, extract(epoch FROM now())::bigint) RETURNING epoch",
    )
    .fetch_one(&mut seat)
    .await?;
    Ok((seat, epoch as u64))
}

/// Returns when the lock is lost. It needs a task of its own, since a planning step can take seconds.
pub(super) async fn keep(mut seat: PgConnection) -> Result<Infallible> {
    loop {
        timeout(ANSWER_WITHIN, seat.ping()).await.context("the database does not answer")??;
        sleep(ELECTION_EVERY).await;
    }
}
