//! The broker: admits tasks, stores the plan, and converges controllers and agents on it.
//!
//! All state is in Postgres. Any number of brokers may serve requests, and one at a time reconciles.

mod auth;
mod controllers;
mod database;
mod error;
mod hub;
mod postgres;
mod reconciler;
mod secrets;
mod service;
#[deny(clippy::disallowed_methods)]
mod shape;
mod store;
mod webhooks;

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU64},
};

use anyhow::Context;
use ipnet::IpNet;
use spanlease_control::BrokerState;
pub use spanlease_control::{Action, Conditions, simulate};
use spanlease_model::{Secret, Time, pin::Pin};
use sqlx::{PgPool, postgres::PgConnectOptions};
use uuid::Uuid;

use self::{auth::Keys, hub::Hub, secrets::SecretsKey};
pub use self::{
    auth::{Actor, Caller, User},
    error::{Error, Result},
    hub::Changes,
    postgres::LocalPostgres,
    secrets::{Discarded, KeyFile, discard_secrets},
    service::{AgentLink, Deed, Grid, IdempotencyKey, Listing, NewService, Paging, Update, Vitals},
    shape::{check_shape, with_integers},
};

/// An id that sorts by `now`, and from which that can be read back to the millisecond.
fn new_id(now: Time) -> Uuid {
    spanlease_planner::new_id(now, &mut rand::rng())
}

/// Clones share one broker.
#[derive(Clone)]
pub struct Broker(Arc<Shared>);

struct Shared {
    pool: PgPool,
    secrets: Arc<SecretsKey>,
    keys: Keys,
    hub: Hub,
    state: Arc<tokio::sync::Mutex<BrokerState>>,
    front: Front,
    /// Whether this broker plans, and how many steps it has made.
    leads: AtomicBool,
    steps: AtomicU64,
}

/// How a broker meets the outside.
#[derive(Clone, Debug)]
pub struct Front {
    /// Where clients, agents and controllers reach it.
    pub url: String,
    /// The key of its certificate, if that is self-signed.
    pub pin: Option<Pin>,
    /// Every request comes through a proxy, which says in `X-Forwarded-For` whose it is.
    pub behind_proxy: bool,
    /// The private addresses that webhooks may have.
    pub webhook_nets: Vec<IpNet>,
}

impl Broker {
    /// Connects, brings the schema up to date, and opens the secrets. `own_server` is true of a [`LocalPostgres`].
    pub async fn open(
        options: PgConnectOptions,
        own_server: bool,
        key: &KeyFile,
        front: Front,
    ) -> anyhow::Result<Self> {
        key.check()?;
        let pool = database::connect(options).await?;
        sqlx::migrate!("../migrations").run(&pool).await.context("cannot migrate the database")?;
        let secrets = Arc::new(SecretsKey::unlock(&pool, key).await?);
        secrets::erase_plaintext(&pool, own_server).await?;
        let keys = Keys::load(&pool, secrets.clone()).await?;
        let (hub, leads, steps) = Default::default();
        let state = Arc::new(BrokerState::new(rand::random()).into());
        Ok(Self(Arc::new(Shared { pool, secrets, keys, hub, state, front, leads, steps })))
    }

    pub fn front(&self) -> &Front {
        &self.0.front
    }

    /// Without a trailing slash.
    pub fn url(&self) -> &str {
        self.0.front.url.trim_end_matches('/')
    }

    pub fn context(&self, token: &Secret) -> spanlease_model::context::Context {
        spanlease_model::context::Context::new(self.url(), self.0.front.pin, token.clone())
    }

    /// Relays changes between replicas, calls webhooks, and reconciles whenever this one leads. It never returns.
    pub async fn run(&self) {
        tokio::join!(self.0.hub.relay(&self.0.pool), reconciler::run(self), webhooks::run(self));
    }

    pub async fn close(&self) {
        self.0.pool.close().await;
    }

    async fn plan(&self) -> Result<store::Planning> {
        store::Planning::within(self.pool().begin().await?, &self.0.state).await
    }

    fn pool(&self) -> &PgPool {
        &self.0.pool
    }
}
