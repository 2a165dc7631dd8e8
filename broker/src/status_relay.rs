//! Takes what agents say of their grants to the broker that plans, in batches.
//!
//! It keeps only the latest of each kind for a grant and an agent, so a broker that is behind drops the reports between. A
//! batch can be lost, and agents repeat themselves.

use std::{collections::BTreeMap, time::Duration};

use chrono::{TimeDelta, Utc};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use spanlease_model::Time;
use spanlease_protocol::message::GrantStatus;
use spanlease_store::{self as store, Store};
use tokio::{sync::Notify, time::timeout};
use uuid::Uuid;

use crate::Result;

const POST_EVERY: Duration = Duration::from_millis(100);

#[derive(Serialize, Deserialize)]
pub(crate) struct Relayed {
    pub(crate) record: Uuid,
    pub(crate) agent: Uuid,
    pub(crate) urgent: bool,
    pub(crate) status: GrantStatus,
}

#[derive(Default)]
pub(crate) struct StatusRelay {
    /// By grant and agent. A report comes before a refusal, which it would otherwise lift.
    waiting: Mutex<BTreeMap<(Uuid, Uuid, bool), Relayed>>,
    urgent: Notify,
}

impl StatusRelay {
    pub(crate) fn add(&self, mut relayed: Relayed) {
        let key = (relayed.status.grant(), relayed.agent, !matches!(relayed.status, GrantStatus::Report(_)));
        let mut waiting = self.waiting.lock();
        relayed.urgent |= waiting.get(&key).is_some_and(|earlier| earlier.urgent);
        if relayed.urgent {
            self.urgent.notify_one();
        }
        waiting.insert(key, relayed);
    }

    /// It never returns.
    pub(crate) async fn run(&self, store: &Store) {
        loop {
            let _ = timeout(POST_EVERY, self.urgent.notified()).await;
            let batch = Vec::from_iter(std::mem::take(&mut *self.waiting.lock()).into_values());
            let Some(body) = serde_json::to_string(&batch).ok().filter(|_| !batch.is_empty()) else { continue };
            if let Err(error) = store::statuses::post(store, &body, batch.iter().any(|it| it.urgent)).await {
                tracing::debug!(%error, "agents' reports are dropped");
            }
        }
    }
}

/// What all brokers have posted, oldest first, each with its time.
pub(crate) async fn take(store: &Store) -> Result<Vec<(Relayed, Time)>> {
    let (batches, now) = (store::statuses::take(store).await?, Utc::now());
    let read = |(body, age): (String, f64)| {
        // One that a broker of another release has written must not stop the planning.
        let batch: Vec<Relayed> = serde_json::from_str(&body).unwrap_or_default();
        batch.into_iter().map(move |relayed| (relayed, now - TimeDelta::microseconds((age * 1e6) as i64)))
    };
    Ok(batches.into_iter().flat_map(read).collect())
}
