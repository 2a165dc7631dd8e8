//! Leader election: an advisory lock, held by a connection of its own that must not fall idle.
//!
//! The lock passes on when that connection ends. A former leader may not know yet, so each leader starts a new epoch,
//! which every planning step checks.

use std::{convert::Infallible, time::Duration};

use anyhow::Context;
use spanlease_model::Time;
use sqlx::{Connection as _, query, query_scalar};
use tokio::time::{sleep, timeout};

use crate::{Connection, Result, Store};

pub const ELECTION_EVERY: Duration = Duration::from_millis(500);
const ANSWER_WITHIN: Duration = Duration::from_secs(10);
/// "spanleas" in ASCII.
const LOCK_ID: i64 = 0x7370_616e_6c65_6173;

pub struct LeaderLock {
    connection: Connection,
    epoch: u64,
}

async fn with_timeout<T>(work: impl Future<Output = T>) -> anyhow::Result<T> {
    timeout(ANSWER_WITHIN, work).await.context("the database does not answer")
}

impl LeaderLock {
    /// Waits for the lock, and starts a new epoch.
    pub async fn acquire(store: &Store) -> anyhow::Result<Self> {
        // A pooler's mode can be changed under a broker that is running.
        with_timeout(store.check_sessions()).await??;
        let mut connection = with_timeout(Connection::connect_with(&store.pool.connect_options())).await??;
        // The connection ends at once if the process dies, and by this if it stalls or is cut off.
        query("SET idle_session_timeout = '3s'").execute(&mut connection).await?;
        loop {
            let attempt = query_scalar!(r#"SELECT pg_try_advisory_lock($1) AS "locked!""#, LOCK_ID);
            if with_timeout(attempt.fetch_one(&mut connection)).await?? {
                break;
            }
            sleep(ELECTION_EVERY).await;
        }
        // A leader that stalled inside a transaction still holds the planner's row.
        query!(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
             WHERE (datname, usename, application_name)
                     = (current_database(), session_user, current_setting('application_name'))
                 AND xact_start IS NOT NULL AND wait_event_type = 'Client' AND state_change < now() - interval '2 s'"
        )
        .fetch_all(&mut connection)
        .await?;
        // Never below the clock, so that a database restored from a backup still starts a newer epoch.
        let epoch = query_scalar!(
            "UPDATE planner SET epoch = greatest(epoch + 1, extract(epoch FROM now())::bigint) RETURNING epoch"
        )
        .fetch_one(&mut connection)
        .await?;
        Ok(Self { connection, epoch: epoch as u64 })
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Notes the time since the former leader's last change, and returns all such times. A restore from backup loses
    /// what was made in one of them. Each is kept for longer than any allocation lasts.
    pub async fn record_takeover(&mut self) -> Result<Vec<(Time, Time)>> {
        query!(
            "WITH old AS (DELETE FROM blind_spots WHERE ended_at < now() - interval '800 days')
             INSERT INTO blind_spots SELECT planned_at, now() FROM planner
             ON CONFLICT (began_at) DO UPDATE SET ended_at = now()"
        )
        .execute(&mut self.connection)
        .await?;
        let all = query!("SELECT began_at, ended_at FROM blind_spots").map(|row| (row.began_at, row.ended_at));
        all.fetch_all(&mut self.connection).await
    }

    /// Returns when the lock is lost. It needs a task of its own, since a planning step can take seconds.
    pub async fn keep_alive(mut self) -> anyhow::Result<Infallible> {
        loop {
            with_timeout(self.connection.ping()).await??;
            sleep(ELECTION_EVERY).await;
        }
    }
}

/// Keeps every broker from leading until the transaction ends. It is `false` if one leads now.
pub async fn try_for_transaction(transaction: &mut Connection) -> Result<bool> {
    query_scalar!(r#"SELECT pg_try_advisory_xact_lock($1) AS "locked!""#, LOCK_ID).fetch_one(transaction).await
}
