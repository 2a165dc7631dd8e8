//! Calls to controllers. They run beside the reconciler, which never waits for one.

use std::{collections::HashMap, sync::Arc, time::Duration};

use chrono::Utc;
use parking_lot::Mutex;
use spanlease_control::{Answer, BrokerState, Holdings};
use spanlease_model::{
    Name,
    controller::{Allocation, Version},
    inert,
};
use spanlease_store::{self as store, Store};
use tokio::{sync::Notify, task::JoinSet, time::Instant};
use uuid::Uuid;

use super::orphans::Orphans;
use crate::{
    Result,
    controllers::{Address, Driver},
    secrets::SecretsKey,
};

const AUDIT_EVERY: Duration = Duration::from_secs(10);

enum Outcome {
    Answered(Uuid, Version, Answer),
    /// What the controller listed, and what it was thought to hold before it was asked.
    Listed(Vec<Allocation>, Holdings),
}

pub(super) struct Calls<'a> {
    store: &'a Store,
    secrets: &'a SecretsKey,
    broker_url: &'a str,
    wake_reconciler: Arc<Notify>,
    orphans: Orphans,
    drivers: HashMap<Name, Driver>,
    running: JoinSet<()>,
    /// An outcome that is lost here is simply asked for again.
    outcomes: Arc<Mutex<Vec<(Name, Outcome)>>>,
    audit_at: Instant,
    /// What each controller has just listed and no task owns.
    unowned: Vec<(Name, Vec<Allocation>)>,
}

impl<'a> Calls<'a> {
    pub(super) fn new(
        store: &'a Store,
        secrets: &'a SecretsKey,
        broker_url: &'a str,
        wake_reconciler: Arc<Notify>,
        orphans: Orphans,
    ) -> Self {
        Self {
            store,
            secrets,
            broker_url,
            wake_reconciler,
            orphans,
            drivers: HashMap::new(),
            running: JoinSet::new(),
            outcomes: Arc::default(),
            audit_at: Instant::now(),
            unowned: Vec::new(),
        }
    }

    /// What every controller should hold, if it is time to ask them.
    pub(super) fn audit_if_due(&self, state: &BrokerState) -> Option<HashMap<Name, Holdings>> {
        let expected = |name: &Name| (name.clone(), state.holdings(name));
        (Instant::now() >= self.audit_at).then(|| state.settings().timings.keys().map(expected).collect())
    }

    pub(super) fn apply_answers(&mut self, state: &mut BrokerState) {
        while self.running.try_join_next().is_some() {}
        let (now, mut answers) = (Utc::now(), Vec::new());
        for (controller, outcome) in std::mem::take(&mut *self.outcomes.lock()) {
            match outcome {
                Outcome::Answered(id, version, answer) => answers.push((controller, id, version, answer)),
                Outcome::Listed(listed, before) => {
                    self.unowned.push((controller.clone(), state.audit(&controller, listed, &before, now)))
                }
            }
        }
        state.controllers_answered(answers, now);
    }

    async fn refresh(&mut self) -> Result<()> {
        let mut old = std::mem::take(&mut self.drivers);
        let rows = store::controllers::all(&mut *self.store.connection().await?).await?;
        for row in rows {
            let name = row.name.0.clone();
            let is_carrier = row.driver.is_carrier();
            let address = Address::open(row, self.secrets);
            if is_carrier && address.is_ok() {
                continue;
            }
            let driver = address.and_then(|address| {
                old.remove(&name).filter(|driver| driver.address == address).map_or_else(|| Driver::new(address), Ok)
            });
            match driver {
                Ok(driver) => drop(self.drivers.insert(name, driver)),
                Err(error) => {
                    if store::controllers::set_error(self.store, &name, Some(&inert(format!("{error:#}")))).await? {
                        tracing::warn!("controller {name} cannot be called: {error:#}");
                    }
                }
            }
        }
        Ok(())
    }

    fn spawn(&mut self, controller: Name, call: impl Future<Output = Option<Outcome>> + Send + 'static) {
        let (wake_reconciler, outcomes) = (self.wake_reconciler.clone(), self.outcomes.clone());
        self.running.spawn(async move {
            if let Some(outcome) = call.await {
                outcomes.lock().push((controller, outcome));
                wake_reconciler.notify_one();
            }
        });
    }

    /// With `audit`, also asks every controller what it holds.
    pub(super) async fn start(
        &mut self,
        mut due: Vec<(Name, Allocation)>,
        audit: Option<HashMap<Name, Holdings>>,
    ) -> Result<()> {
        for (controller, unowned) in std::mem::take(&mut self.unowned) {
            let releases = self.orphans.releases(self.store, &controller, unowned).await?;
            due.extend(releases.into_iter().map(|release| (controller.clone(), release)));
        }
        if due.is_empty() && audit.is_none() {
            return Ok(());
        }
        self.refresh().await?;
        for (controller, allocation) in due {
            let (driver, id, version) = (self.drivers.get(&controller).cloned(), allocation.id, allocation.version);
            let callback_url = format!("{}/v1/controllers/{controller}/callbacks", self.broker_url);
            self.spawn(controller, async move {
                let answer = match driver {
                    Some(driver) => driver.set(allocation, callback_url).await,
                    None => Answer::Failed("it is not registered, or its settings cannot be used".into()),
                };
                Some(Outcome::Answered(id, version, answer))
            });
        }
        let Some(mut expected) = audit else { return Ok(()) };
        self.audit_at = Instant::now() + AUDIT_EVERY;
        for (controller, driver) in self.drivers.clone() {
            let (before, store, name) =
                (expected.remove(&controller).unwrap_or_default(), self.store.clone(), controller.clone());
            self.spawn(controller, async move {
                let listed = driver.list().await;
                let error = listed.as_ref().err().map(|error| inert(error.root_cause().to_string()));
                let _ = store::controllers::set_error(&store, &name, error.as_deref()).await;
                Some(Outcome::Listed(listed.ok()?, before))
            });
        }
        Ok(())
    }
}
