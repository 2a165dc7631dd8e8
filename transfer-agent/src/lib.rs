//! The transfer agent. It runs on a storage gateway, obeys signed grants, and moves data to its peers.
//!
//! This crate talks to the broker and runs one job for each grant. The work itself is in the crates beside it:
//!
//! ```text
//! multipath, storage  <-  copy, live  <-  agent
//! ```
//!
//! It owns the agent's directory, with its key (`agent.json`) and its reservations' grants (`grants.json`). A crash
//! loses the jobs, which the broker starts again as new attempts.

mod agent;
mod broker_connection;
mod config;
mod feedback;
mod identity;
mod job;
mod metrics;
mod outbox;
mod queries;
mod self_test;
mod supervisor;

/// Each feeds any bytes to private parsers, and panics if they misbehave.
#[cfg(feature = "fuzzing")]
pub mod fuzzing {
    pub use spanlease_copy::fuzzing::{copy_wire, journal, layouts, pieces, report};
    pub use spanlease_live::fuzzing::{packet, share};
    pub use spanlease_multipath::fuzzing::{flowlets, frame};
    pub use spanlease_relay::fuzzing::{asks, tunnel};
    pub use spanlease_storage::fuzzing::object;

    pub use crate::feedback::fuzzing::bfd;
}

use std::sync::Arc;

use spanlease_multipath::Rdma;
use spanlease_storage::Storage;

use self::{agent::Agent, identity::Identity, supervisor::Supervisor};
pub use spanlease_storage::write_private;

pub use self::{
    config::{BfdPeer, Config, DEFAULT_MAX_REPORTS_BYTES},
    metrics::{Metrics, Monitor},
};

/// Enrols if need be, then serves until `stop` completes or the broker disowns the agent.
pub async fn run(config: Config, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
    let mut stop = std::pin::pin!(stop);
    let rdma = Rdma::new(config.transport, config.rdma_plaintext.clone())?;
    let lock = identity::lock(&config.dir)?;
    let storage = Storage::open(config.root.as_deref(), config.read_only, &config.dir).await?;
    let feedback = feedback::start(&config)?;
    let identity = tokio::select! {
        identity = Identity::load_or_enrol(&config) => identity?,
        () = &mut stop => return Ok(()),
    };
    let agent = Arc::new(Agent::new(config, identity, storage, feedback, rdma));
    let mut supervisor = Supervisor::resume(agent.clone()).await;
    let result = tokio::select! {
        error = broker_connection::serve(&agent, &mut supervisor) => Err(error),
        () = stop => Ok(()),
    };
    supervisor.stop().await;
    drop(lock);
    result
}
