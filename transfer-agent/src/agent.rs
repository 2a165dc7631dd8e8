//! What every job of a running agent shares.

use std::{sync::Arc, time::Duration};

use spanlease_copy::{CopyContext, StagingRegistry};
use spanlease_live::LiveContext;
use spanlease_model::problem::{Code, Failure};
use spanlease_multipath::{Cores, MemoryBudget, Rdma, SessionConfig};
use spanlease_protocol::message::ToBroker;
use spanlease_relay::Nodes;
use spanlease_storage::Storage;
use tokio::sync::broadcast;
use uuid::Uuid;

use crate::{config::Config, feedback::Feedback, identity::Identity, outbox::Outbox};

pub(crate) struct Agent {
    pub(crate) config: Config,
    pub(crate) identity: Arc<Identity>,
    pub(crate) feedback: Arc<Feedback>,
    pub(crate) sessions: SessionConfig,
    pub(crate) copies: Arc<CopyContext>,
    pub(crate) live: Arc<LiveContext>,
    pub(crate) relays: Nodes,
    /// Messages are dropped while the broker is away, and their senders repeat them.
    pub(crate) to_broker: broadcast::Sender<ToBroker>,
    pub(crate) outbox: Arc<Outbox>,
}

impl Agent {
    pub(crate) fn new(
        config: Config,
        identity: Identity,
        storage: Storage,
        feedback: Arc<Feedback>,
        rdma: Rdma,
    ) -> Self {
        let (identity, storage, to_broker) = (Arc::new(identity), Arc::new(storage), broadcast::channel(1024).0);
        let (for_lists, for_secrets) = (identity.clone(), identity.clone());
        let copies = CopyContext {
            storage: storage.clone(),
            staging_registry: StagingRegistry::load(&config.dir, to_broker.clone()),
            state_dir: config.dir.clone(),
            max_reports_bytes: config.max_reports_bytes,
            memory_bytes: config.memory_bytes,
            allowed_metadata: config.allowed_metadata.clone(),
            contention: Default::default(),
            shared_blocks: Default::default(),
            fetch_file_list: Box::new(move |id| Box::pin(fetch_file_list(for_lists.clone(), id))),
        };
        let live = LiveContext {
            storage,
            allowed_nets: config.allowed_nets.clone(),
            advertise: config.advertise,
            derive_secret: Box::new(move |purpose, id| for_secrets.derive(purpose, id)),
            sessions: Default::default(),
            redirects: Default::default(),
        };
        let sessions = SessionConfig {
            transport: config.transport,
            rdma,
            memory: MemoryBudget::new(config.memory_bytes),
            cores: Cores::new(tokio::runtime::Handle::current().metrics().num_workers()),
            ..SessionConfig::default()
        };
        Self {
            relays: Nodes::new(config.memory_bytes),
            config,
            identity,
            feedback,
            sessions,
            copies: copies.into(),
            live: live.into(),
            to_broker,
            outbox: Arc::default(),
        }
    }
}

/// Tries until the broker gives the list or refuses it.
async fn fetch_file_list(identity: Arc<Identity>, id: Uuid) -> Result<Vec<String>, Failure> {
    let failed =
        |error: &dyn std::fmt::Display| Failure::new(Code::Internal, format!("the file list cannot be had: {error}"));
    let broker = identity.enrolled().broker;
    let builder =
        reqwest::Client::builder().tls_backend_preconfigured(broker.tls_config().map_err(|error| failed(&error))?);
    let client = builder.no_proxy().timeout(Duration::from_secs(60)).build().map_err(|error| failed(&error))?;
    loop {
        let request =
            client.get(format!("{}/v1/agents/file-lists/{id}", broker.url)).bearer_auth(broker.token.expose());
        match async { request.send().await?.error_for_status()?.json().await }.await {
            Ok(paths) => return Ok(paths),
            Err(error) if error.status().is_some_and(|status| status.is_client_error()) => return Err(failed(&error)),
            Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
        }
    }
}
