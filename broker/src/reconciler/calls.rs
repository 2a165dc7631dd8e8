//! Calls to controllers. They run beside the reconciler, which never waits for one.

use std::{collections::HashMap, sync::Arc, time::Duration};

use chrono::Utc;
use parking_lot::Mutex;
use spanlease_model::{
    Name,
    controller::{Allocation, Version},
    inert,
};
use tokio::{task::JoinSet, time::Instant};
use uuid::Uuid;

use crate::{
    Broker, Result,
    controllers::{Address, Driver},
    task::Answer,
    world::World,
};

const AUDIT_EVERY: Duration = Duration::from_secs(10);

/// The allocations and versions that each controller has confirmed.
type Confirmed = HashMap<Name, Vec<(Uuid, Version)>>;

enum Outcome {
    Answered(Uuid, Version, Answer),
    /// What the controller listed, and what it had confirmed before it was asked.
    Listed(Vec<Allocation>, Vec<(Uuid, Version)>),
}

pub(super) struct Calls {
    broker: Broker,
    drivers: HashMap<Name, Driver>,
    running: JoinSet<()>,
    /// An outcome that is lost here is simply asked for again.
    outcomes: Arc<Mutex<Vec<(Name, Outcome)>>>,
    audit_at: Instant,
}

pub(super) fn confirmed(world: &World) -> Confirmed {
    let mut confirmed = Confirmed::new();
    for allocation in world.tasks.iter().flat_map(|task| &task.allocations) {
        for provision in &allocation.provisions {
            confirmed
                .entry(provision.controller.clone())
                .or_default()
                .extend(provision.confirmed().map(|lease| (allocation.id, lease.version)));
        }
    }
    confirmed
}

impl Calls {
    pub(super) fn new(broker: Broker) -> Self {
        Self {
            broker,
            drivers: HashMap::new(),
            running: JoinSet::new(),
            outcomes: Arc::default(),
            audit_at: Instant::now(),
        }
    }

    pub(super) fn audit_is_due(&self) -> bool {
        Instant::now() >= self.audit_at
    }

    pub(super) fn apply_answers(&mut self, world: &mut World) {
        while self.running.try_join_next().is_some() {}
        let now = Utc::now();
        for (controller, outcome) in std::mem::take(&mut *self.outcomes.lock()) {
            match outcome {
                Outcome::Answered(id, version, answer) => {
                    world.controller_answered(&controller, id, version, answer, now)
                }
                Outcome::Listed(listed, known) => {
                    world.tasks.iter_mut().for_each(|task| task.audit(&controller, &listed, &known, now))
                }
            }
        }
    }

    async fn refresh(&mut self) -> Result<()> {
        let rows: Vec<Address> = sqlx::query_as("SELECT * FROM controllers").fetch_all(self.broker.pool()).await?;
        let mut old = std::mem::take(&mut self.drivers);
        for address in rows {
            let name = address.name.clone();
            match old.remove(&name).filter(|driver| driver.address == address).map_or_else(|| Driver::new(address), Ok)
            {
                Ok(driver) => drop(self.drivers.insert(name, driver)),
                Err(error) => tracing::warn!("controller {name} cannot be called: {error:#}"),
            }
        }
        Ok(())
    }

    fn spawn(&mut self, controller: Name, call: impl Future<Output = Option<Outcome>> + Send + 'static) {
        let (broker, outcomes) = (self.broker.clone(), self.outcomes.clone());
        self.running.spawn(async move {
            if let Some(outcome) = call.await {
                outcomes.lock().push((controller, outcome));
                broker.0.hub.plan.notify_one();
            }
        });
    }

    /// With `audit`, also asks every controller what it holds.
    pub(super) async fn start(&mut self, due: Vec<(Name, Allocation)>, audit: Option<Confirmed>) -> Result<()> {
        if due.is_empty() && audit.is_none() {
            return Ok(());
        }
        self.refresh().await?;
        for (controller, allocation) in due {
            let (driver, id, version) = (self.drivers.get(&controller).cloned(), allocation.id, allocation.version);
            let callback_url = format!("{}/v1/controllers/{controller}/callbacks", self.broker.0.url);
            self.spawn(controller, async move {
                let answer = match driver {
                    Some(driver) => driver.set(allocation, callback_url).await,
                    None => Answer::Failed("it is not registered, or its settings cannot be used".into()),
                };
                Some(Outcome::Answered(id, version, answer))
            });
        }
        let Some(mut confirmed) = audit else { return Ok(()) };
        self.audit_at = Instant::now() + AUDIT_EVERY;
        for (controller, driver) in self.drivers.clone() {
            let (known, pool, name) =
                (confirmed.remove(&controller).unwrap_or_default(), self.broker.pool().clone(), controller.to_string());
            self.spawn(controller, async move {
                let listed = driver.list().await;
                let error = listed.as_ref().err().map(|error| inert(error.root_cause().to_string()));
                let _ = sqlx::query("UPDATE controllers SET error = $2 WHERE name = $1 AND error IS DISTINCT FROM $2")
                    .bind(name)
                    .bind(error)
                    .execute(&pool)
                    .await;
                Some(Outcome::Listed(listed.ok()?, known))
            });
        }
        Ok(())
    }
}
