//! Connecting to PostgreSQL, directly or through a pooler in session mode.

use std::time::Duration;

use anyhow::{Context, ensure};
use spanlease_model::Invalid;
use sqlx::{
    PgPool, Row,
    postgres::{PgConnectOptions, PgPoolOptions},
};

const CONNECTIONS: u32 = 16;

pub(crate) async fn connect(options: PgConnectOptions) -> anyhow::Result<PgPool> {
    let pool = PgPoolOptions::new().max_connections(CONNECTIONS).acquire_timeout(Duration::from_secs(5));
    // A replica that stalls inside a transaction must not hold the planning lock for ever.
    let pool = pool.after_connect(|connection, _| {
        Box::pin(async {
            sqlx::raw_sql("SET idle_in_transaction_session_timeout = '10s'").execute(connection).await.map(drop)
        })
    });
    // PgBouncer refuses this parameter, and since PostgreSQL 12 floats are exact without it.
    let options = options.application_name("spanlease").extra_float_digits(None);
    let pool = pool.connect_with(options).await.context("cannot connect to PostgreSQL")?;
    check_sessions(&pool).await?;
    Ok(pool)
}

/// Fails unless each connection has a server session to itself, as the leader's lock and `LISTEN` need.
///
/// A pooler that hands sessions out by the transaction gives two connections the same one, or one connection several.
/// These statements are not prepared, since that would fail there with a message that names no cause.
pub(crate) async fn check_sessions(pool: &PgPool) -> anyhow::Result<()> {
    let second = "cannot open a second session in PostgreSQL";
    let mut connections = [pool.acquire().await?, pool.acquire().await.context(second)?];
    let mut sessions: [Option<i32>; 2] = [None; 2];
    for turn in [0, 1, 1, 0].repeat(4) {
        let session = sqlx::raw_sql("SELECT pg_backend_pid()").fetch_one(&mut *connections[turn]).await?.try_get(0)?;
        ensure!(
            *sessions[turn].get_or_insert(session) == session && sessions[1 - turn] != Some(session),
            Invalid(
                "the database is behind a pooler that shares sessions between connections, and a broker needs its \
                 own; set pool_mode = session in PgBouncer, or connect to PostgreSQL directly"
                    .into()
            )
        );
    }
    Ok(())
}
