//! The pool of connections to PostgreSQL, direct or through a pooler in session mode.

use std::time::Duration;

use anyhow::{Context, ensure};
use spanlease_model::Invalid;
use sqlx::{
    PgPool, Postgres, Row,
    pool::PoolConnection,
    postgres::{PgConnectOptions, PgPoolOptions},
    query_scalar,
};

use crate::{Result, Transaction};

const CONNECTIONS: u32 = 16;

/// A replica that stalls inside a transaction must not hold the planning lock for ever. And every query is short, yet once a
/// table is large, PostgreSQL would start workers and compile code even for the parts that its arguments switch off.
const SETTINGS: &str =
    "SET idle_in_transaction_session_timeout = '10s'; SET max_parallel_workers_per_gather = 0; SET jit = off";

/// Clones share one pool.
#[derive(Clone)]
pub struct Store {
    pub(crate) pool: PgPool,
}

impl Store {
    pub async fn connect(options: PgConnectOptions) -> anyhow::Result<Self> {
        let pool = PgPoolOptions::new().max_connections(CONNECTIONS).acquire_timeout(Duration::from_secs(5));

        let pool = pool.after_connect(|connection, _| {
            Box::pin(async { sqlx::raw_sql(SETTINGS).execute(connection).await.map(drop) })
        });
        // PgBouncer refuses this parameter, and since PostgreSQL 12 floats are exact without it.
        let options = options.application_name("spanlease").extra_float_digits(None);
        let store = Self { pool: pool.connect_with(options).await.context("cannot connect to PostgreSQL")? };
        store.check_sessions().await?;
        Ok(store)
    }

    /// Fails unless each connection has a server session to itself, as the leader's lock and `LISTEN` need.
    ///
    /// A pooler that hands sessions out by the transaction gives two connections the same one, or one connection
    /// several. These statements are not prepared, since that would fail there with a message that names no cause.
    pub(crate) async fn check_sessions(&self) -> anyhow::Result<()> {
        let second = "cannot open a second session in PostgreSQL";
        let mut connections = [self.pool.acquire().await?, self.pool.acquire().await.context(second)?];
        let mut sessions: [Option<i32>; 2] = [None; 2];
        for index in [0, 1, 1, 0].repeat(4) {
            let row = sqlx::raw_sql("SELECT pg_backend_pid()").fetch_one(&mut *connections[index]).await?;
            let session = row.try_get(0)?;
            ensure!(
                *sessions[index].get_or_insert(session) == session && sessions[1 - index] != Some(session),
                Invalid(
                    "the database is behind a pooler that shares sessions between connections, and a broker needs its \
                     own; set pool_mode = session in PgBouncer, or connect to PostgreSQL directly"
                        .into()
                )
            );
        }
        Ok(())
    }

    pub async fn migrate(&self) -> anyhow::Result<()> {
        sqlx::migrate!("../../migrations").run(&self.pool).await.context("cannot migrate the database")
    }

    pub async fn connection(&self) -> Result<PoolConnection<Postgres>> {
        self.pool.acquire().await
    }

    pub async fn begin(&self) -> Result<Transaction> {
        self.pool.begin().await
    }

    /// A read-only transaction, whose queries all see the database as the first one does.
    pub async fn begin_snapshot(&self) -> Result<Transaction> {
        self.pool.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await
    }

    pub async fn is_standby(&self) -> Result<bool> {
        query_scalar!(r#"SELECT pg_is_in_recovery() AS "standby!""#).fetch_one(&self.pool).await
    }

    pub async fn close(&self) {
        self.pool.close().await;
    }
}
