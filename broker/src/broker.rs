//! Starts a broker, and hands each service the parts that it uses.

use std::sync::Arc;

use spanlease_store::{self as store, ConnectOptions, Store};

use crate::{
    Config, Result,
    auth::{Authenticator, KeyCache},
    change_feed::ChangeFeed,
    plan::Plan,
    reconciler::{LeaderStatus, Reconciler},
    secrets::{KeyFile, SecretsKey},
    service::{
        Agents, Audit, Callbacks, Checkups, Controllers, DestinationLimits, Endpoints, Files, IdempotencyKey, Inboxes,
        LiveServices, Monitoring, Network, Oidc, Reservations, Schedules, Sessions, SigningKeys, Statements, Tariffs,
        Tasks, Tenants, Timeline, Tokens, Transfers, Users, Webhooks,
    },
    status_relay::StatusRelay,
    webhooks::Dispatcher,
};

/// Clones share one broker.
#[derive(Clone)]
pub struct Broker(Arc<Parts>);

struct Parts {
    config: Config,
    store: Store,
    secrets: Arc<SecretsKey>,
    keys: Arc<KeyCache>,
    feed: Arc<ChangeFeed>,
    plan: Arc<Plan>,
    statuses: Arc<StatusRelay>,
    leader: LeaderStatus,
}

impl Broker {
    /// Connects, brings the schema up to date, and opens the secrets. `own_server` is true of a
    /// [`store::LocalPostgres`].
    pub async fn open(
        options: ConnectOptions,
        own_server: bool,
        key: &KeyFile,
        config: Config,
    ) -> anyhow::Result<Self> {
        key.check()?;
        let store = Store::connect(options).await?;
        store.migrate().await?;
        let secrets = Arc::new(SecretsKey::unlock(&store, key).await?);
        store::plaintext_upgrade::erase(&store, own_server).await?;
        let keys = Arc::new(KeyCache::load(&store, secrets.clone()).await?);
        let (feed, statuses, leader): (Arc<ChangeFeed>, _, _) = Default::default();
        let plan = Plan::new(store.clone(), keys.clone(), feed.clone()).into();
        Ok(Self(Arc::new(Parts { config, store, secrets, keys, feed, plan, statuses, leader })))
    }

    /// Relays changes between replicas, calls webhooks, and reconciles whenever this one leads. It never returns.
    pub async fn run(&self) {
        let Parts { config, store, secrets, feed, plan, leader, .. } = &*self.0;
        // In a task of its own, so that a step holds up neither hints nor reports.
        let (parts, mut relays) = (self.0.clone(), tokio::task::JoinSet::new());
        relays.spawn(async move { tokio::join!(parts.feed.relay(&parts.store), parts.statuses.run(&parts.store)) });
        let reconciler = Reconciler { config, store, secrets, feed, plan, leader };
        let webhooks = Dispatcher::new(store.clone(), secrets.clone(), config.webhook_nets.clone());
        tokio::join!(reconciler.run(), webhooks.run());
    }

    pub async fn close(&self) {
        self.0.store.close().await;
    }

    pub fn config(&self) -> &Config {
        &self.0.config
    }

    pub fn idempotency_key(&self, header: Option<&[u8]>) -> Result<IdempotencyKey> {
        IdempotencyKey::new(header, self.0.secrets.clone())
    }

    pub fn auth(&self) -> Authenticator<'_> {
        Authenticator { store: &self.0.store, keys: &self.0.keys }
    }

    pub fn agents(&self) -> Agents<'_> {
        Agents {
            store: &self.0.store,
            keys: &self.0.keys,
            feed: &self.0.feed,
            plan: &self.0.plan,
            statuses: &self.0.statuses,
        }
    }

    pub fn audit(&self) -> Audit<'_> {
        Audit { store: &self.0.store }
    }

    pub fn callbacks(&self) -> Callbacks<'_> {
        Callbacks { store: &self.0.store, secrets: &self.0.secrets, plan: &self.0.plan }
    }

    pub fn checkups(&self) -> Checkups<'_> {
        Checkups { store: &self.0.store, plan: &self.0.plan }
    }

    pub fn controllers(&self) -> Controllers<'_> {
        Controllers { store: &self.0.store, secrets: &self.0.secrets, plan: &self.0.plan }
    }

    pub fn destinations(&self) -> DestinationLimits<'_> {
        DestinationLimits { store: &self.0.store, plan: &self.0.plan }
    }

    pub fn endpoints(&self) -> Endpoints<'_> {
        Endpoints { store: &self.0.store, keys: &self.0.keys, plan: &self.0.plan, config: &self.0.config }
    }

    pub fn files(&self) -> Files<'_> {
        Files { store: &self.0.store, feed: &self.0.feed, plan: &self.0.plan }
    }

    pub fn inboxes(&self) -> Inboxes<'_> {
        Inboxes { store: &self.0.store, plan: &self.0.plan }
    }

    pub fn live_services(&self) -> LiveServices<'_> {
        LiveServices { store: &self.0.store, keys: &self.0.keys, plan: &self.0.plan }
    }

    pub fn monitoring(&self) -> Monitoring<'_> {
        Monitoring { store: &self.0.store, plan: &self.0.plan, leader: &self.0.leader }
    }

    pub fn network(&self) -> Network<'_> {
        Network { store: &self.0.store, plan: &self.0.plan }
    }

    pub fn oidc(&self) -> Oidc<'_> {
        Oidc { store: &self.0.store, secrets: &self.0.secrets, keys: &self.0.keys, config: &self.0.config }
    }

    pub fn reservations(&self) -> Reservations<'_> {
        Reservations { store: &self.0.store, plan: &self.0.plan }
    }

    pub fn schedules(&self) -> Schedules<'_> {
        Schedules { store: &self.0.store, plan: &self.0.plan, files: self.files() }
    }

    pub fn sessions(&self) -> Sessions<'_> {
        Sessions { store: &self.0.store, secrets: &self.0.secrets, keys: &self.0.keys, config: &self.0.config }
    }

    pub fn signing_keys(&self) -> SigningKeys<'_> {
        SigningKeys { store: &self.0.store, secrets: &self.0.secrets, plan: &self.0.plan }
    }

    pub fn statements(&self) -> Statements<'_> {
        Statements { store: &self.0.store }
    }

    pub fn tariffs(&self) -> Tariffs<'_> {
        Tariffs { store: &self.0.store, plan: &self.0.plan }
    }

    pub fn tasks(&self) -> Tasks<'_> {
        Tasks { store: &self.0.store, feed: &self.0.feed, plan: &self.0.plan }
    }

    pub fn tenants(&self) -> Tenants<'_> {
        Tenants { store: &self.0.store, keys: &self.0.keys, plan: &self.0.plan }
    }

    pub fn timeline(&self) -> Timeline<'_> {
        Timeline { store: &self.0.store, plan: &self.0.plan }
    }

    pub fn tokens(&self) -> Tokens<'_> {
        Tokens { store: &self.0.store, keys: &self.0.keys, config: &self.0.config }
    }

    pub fn transfers(&self) -> Transfers<'_> {
        Transfers { store: &self.0.store, plan: &self.0.plan }
    }

    pub fn users(&self) -> Users<'_> {
        Users { store: &self.0.store, secrets: &self.0.secrets }
    }

    pub fn webhooks(&self) -> Webhooks<'_> {
        Webhooks { store: &self.0.store, secrets: &self.0.secrets, config: &self.0.config }
    }
}
