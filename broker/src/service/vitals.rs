//! How the broker and its network are doing, for monitoring. It names no tenant.

use std::{collections::BTreeMap, sync::atomic::Ordering, time::Duration};

use chrono::Utc;
use spanlease_api_types::network::LinkStatus;
use spanlease_model::problem::Code;
use spanlease_protocol::message::KEEP_ALIVE;

use crate::{Broker, Error, Result};

const DATABASE_WITHIN: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub struct Vitals {
    /// Those that have not ended, by kind and state.
    pub tasks: BTreeMap<(&'static str, String), u64>,
    pub at_risk: u64,
    pub late: u64,
    /// Live records that cannot be read.
    pub set_aside: u64,
    pub links: Vec<LinkStatus>,
    pub agents_online: u64,
    pub agents_offline: u64,
    /// Each with whether it answered when it was last asked for its list.
    pub controllers: Vec<(String, bool)>,
    pub deliveries_pending: u64,
}

async fn promptly<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| Error::new(Code::Unavailable, "the database does not answer");
    tokio::time::timeout(DATABASE_WITHIN, work).await.map_err(late)?
}

impl Broker {
    /// Whether this broker is the one that plans, and how many steps it has made.
    pub fn leadership(&self) -> (bool, u64) {
        (self.0.leads.load(Ordering::Relaxed), self.0.steps.load(Ordering::Relaxed))
    }

    /// Whether it is worth sending requests here.
    pub async fn check_ready(&self) -> Result<()> {
        let query = sqlx::query_scalar("SELECT pg_is_in_recovery()");
        match promptly(async { Ok(query.fetch_one(self.pool()).await?) }).await? {
            true => Err(Error::new(Code::Unavailable, "the database is a standby")),
            false => Ok(()),
        }
    }

    pub async fn vitals(&self) -> Result<Vitals> {
        promptly(async {
            let query = sqlx::query_as(
                "SELECT count(*) FILTER (WHERE connection_id IS NOT NULL AND last_seen_at > now() - make_interval(secs => $1)),
                        count(*), (SELECT count(*) FROM deliveries WHERE next_attempt_at IS NOT NULL)
                 FROM agents WHERE revoked_at IS NULL",
            );
            let (online, agents, pending): (i64, i64, i64) =
                query.bind(3.0 * KEEP_ALIVE.as_secs_f64()).fetch_one(self.pool()).await?;
            let controllers = sqlx::query_as("SELECT name, error IS NULL FROM controllers").fetch_all(self.pool()).await?;
            let mut planning = self.plan().await?;
            let mut vitals = Vitals {
                tasks: BTreeMap::new(),
                at_risk: 0,
                late: 0,
                set_aside: planning.state.set_aside.len() as u64,
                links: planning.state.links(Utc::now()),
                agents_online: online as u64,
                agents_offline: (agents - online) as u64,
                controllers,
                deliveries_pending: pending as u64,
            };
            for record in planning.state.records.iter().filter(|record| !record.state().is_final()) {
                *vitals.tasks.entry((record.kind_name(), record.state().to_string())).or_default() += 1;
                vitals.at_risk += u64::from(record.risk().is_some());
                vitals.late += u64::from(record.tasks().iter().any(|task| task.status.late));
            }
            Ok(vitals)
        })
        .await
    }
}
