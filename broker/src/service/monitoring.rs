//! How the broker and its network are doing, for monitoring. It names no tenant.

use std::{collections::BTreeMap, time::Duration};

use chrono::Utc;
use spanlease_api_types::network::LinkStatus;
use spanlease_model::problem::Code;
use spanlease_store::{self as store, Store};

use crate::{Error, Result, plan::Plan, reconciler::LeaderStatus};

const DATABASE_WITHIN: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub struct Metrics {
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
    /// How many of the last 30 days were kept, missed and failed.
    pub deadlines: [u64; 3],
}

async fn with_timeout<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| Error::new(Code::Unavailable, "the database does not answer");
    tokio::time::timeout(DATABASE_WITHIN, work).await.map_err(late)?
}

pub struct Monitoring<'a> {
    pub(crate) store: &'a Store,
    pub(crate) plan: &'a Plan,
    pub(crate) leader: &'a LeaderStatus,
}

impl Monitoring<'_> {
    /// Whether this broker is the one that plans, how many steps it has made, and how far it is behind.
    pub fn leadership(&self) -> (bool, u64, Duration) {
        self.leader.get()
    }

    /// Whether it is worth sending requests here.
    pub async fn check_ready(&self) -> Result<()> {
        match with_timeout(async { Ok(self.store.is_standby().await?) }).await? {
            true => Err(Error::new(Code::Unavailable, "the database is a standby")),
            false => Ok(()),
        }
    }

    pub async fn metrics(&self) -> Result<Metrics> {
        with_timeout(self.read_metrics()).await
    }

    async fn read_metrics(&self) -> Result<Metrics> {
        let agents = store::agents::count(self.store).await?;
        let pending = store::deliveries::count_pending(self.store).await?;
        let controllers = store::controllers::all(&mut *self.store.connection().await?).await?;
        let controllers = controllers.iter().map(|row| (row.name.to_string(), row.error.is_none())).collect();
        let deadlines = store::deadlines::count(self.store).await?.map(|count| count as u64);
        let mut state = self.plan.snapshot().await?;
        let mut metrics = Metrics {
            tasks: BTreeMap::new(),
            at_risk: 0,
            late: 0,
            set_aside: state.set_aside().len() as u64,
            links: state.links(Utc::now()),
            agents_online: agents.online as u64,
            agents_offline: (agents.enrolled - agents.online) as u64,
            controllers,
            deliveries_pending: pending as u64,
            deadlines,
        };
        for record in state.records().filter(|record| !record.state().is_final() && !record.is_branch()) {
            *metrics.tasks.entry((record.kind_name(), record.state().to_string())).or_default() += 1;
            metrics.at_risk += u64::from(record.risk().is_some());
            metrics.late += u64::from(record.as_transfer().is_some_and(|transfer| transfer.is_late()));
        }
        Ok(metrics)
    }
}
