//! The broker: admits tasks, stores the plan, and converges controllers and agents on it.
//!
//! All state is in Postgres. Any number of brokers may serve requests, and one at a time reconciles.

mod auth;
mod controllers;
mod error;
mod hub;
#[deny(clippy::disallowed_methods)]
mod planner;
mod postgres;
mod reconciler;
mod service;
mod store;
#[deny(clippy::disallowed_methods)]
mod task;
#[deny(clippy::disallowed_methods)]
mod world;

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use sqlx::{
    PgPool,
    postgres::{PgConnectOptions, PgPoolOptions},
};

use self::{auth::Keys, hub::Hub};
pub use self::{
    auth::{Caller, User},
    error::{Error, Result},
    hub::Changes,
    postgres::LocalPostgres,
    service::{AgentLink, IdempotencyKey, Paging, Update},
};

const CONNECTIONS: u32 = 16;

/// Clones share one broker.
#[derive(Clone)]
pub struct Broker(Arc<Shared>);

struct Shared {
    pool: PgPool,
    keys: Keys,
    hub: Hub,
    /// Where controllers reach this broker, without a trailing slash.
    url: String,
}

impl Broker {
    /// Connects, and brings the schema up to date.
    pub async fn open(database: PgConnectOptions, url: &str) -> anyhow::Result<Self> {
        let options = PgPoolOptions::new().max_connections(CONNECTIONS).acquire_timeout(Duration::from_secs(5));
        // A replica that stalls inside a transaction must not hold the planning lock for ever.
        let options = options.after_connect(|connection, _| {
            Box::pin(async {
                sqlx::query("SET idle_in_transaction_session_timeout = '10s'").execute(connection).await.map(drop)
            })
        });
        let pool = options.connect_with(database).await.context("cannot connect to PostgreSQL")?;
        sqlx::migrate!("../migrations").run(&pool).await.context("cannot migrate the database")?;
        let keys = Keys::load(&pool).await?;
        Ok(Self(Arc::new(Shared { pool, keys, hub: Hub::new(), url: url.trim_end_matches('/').into() })))
    }

    /// Relays changes between replicas, and reconciles whenever this one leads. It never returns.
    pub async fn run(&self) {
        tokio::join!(self.0.hub.relay(&self.0.pool), reconciler::run(self));
    }

    pub async fn close(&self) {
        self.0.pool.close().await;
    }

    async fn plan(&self) -> Result<store::Planning> {
        store::Planning::begin(self.pool()).await
    }

    fn pool(&self) -> &PgPool {
        &self.0.pool
    }
}
