//! Plans carriers' circuits, and has a task for each carrier that brings its orders about. The reconciler never waits for one.
//!
//! A task is told only of orders that have been stored.

use std::{collections::HashMap, sync::Arc, time::Duration};

use chrono::Utc;
use parking_lot::Mutex;
use spanlease_control::{CircuitId, CircuitOrder, CircuitReport};
use spanlease_model::{Name, excerpt};
use spanlease_store::{self as store, Store};
use tokio::{
    sync::{Notify, watch},
    task::JoinSet,
    time::{Instant, sleep},
};

use crate::{
    Result,
    controllers::{Address, Carrier, Reports},
    plan::PlanTransaction,
    secrets::SecretsKey,
};

const PLAN_EVERY: Duration = Duration::from_millis(500);
/// How often a carrier is looked at while it has something raised or booked, and otherwise.
const AUDIT_EVERY: (Duration, Duration) = (Duration::from_secs(10), Duration::from_secs(60));
/// While a change is under way, it is looked at twenty times in its lead time, and no more often than this.
const LEAST_PAUSE: Duration = Duration::from_millis(250);

const MAX_ERROR: usize = 400;

type Inbox = Arc<Mutex<Vec<(CircuitId, CircuitReport)>>>;

/// What a carrier's task has.
struct Worker {
    address: Address,
    orders: watch::Receiver<Vec<CircuitOrder>>,
    inbox: Inbox,
    store: Store,
    wake_reconciler: Arc<Notify>,
}

impl Worker {
    /// Returns whether a change is under way, or `None` after an error.
    async fn round(&self, carrier: &mut anyhow::Result<Carrier>, orders: &[CircuitOrder]) -> Option<bool> {
        let (mut reports, name) = (Reports::new(), &self.address.name);
        let outcome = match carrier {
            Ok(carrier) => carrier.converge(orders, &mut reports).await.map_err(|error| error.root_cause().to_string()),
            Err(error) => Err(format!("its settings cannot be used: {error:#}")),
        };
        let of_link =
            || reports.iter().find_map(|(link, report)| Some(format!("link {link}: {}", report.error.as_ref()?)));
        let error = outcome.clone().err().or_else(of_link).map(|error| excerpt(error, MAX_ERROR));
        if store::controllers::set_error(&self.store, name, error.as_deref()).await.unwrap_or(false)
            && let Some(error) = &error
        {
            tracing::warn!("controller {name} fails: {error}");
        }
        self.inbox.lock().extend(orders.iter().map(|order| {
            let mut report = reports.remove(&order.link).unwrap_or_default();
            report.error = report.error.or(outcome.clone().err());
            report.settled_on = (outcome == Ok(false)).then(|| order.orders.clone());
            ((name.clone(), order.link.clone()), report)
        }));
        self.wake_reconciler.notify_one();
        outcome.ok().filter(|_| error.is_none())
    }

    async fn run(mut self) {
        let notified = Arc::new(Notify::new());
        let (mut carrier, mut failures) = (Carrier::new(&self.address, notified.clone()), 0u32);
        loop {
            let (orders, began) = (self.orders.borrow_and_update().clone(), Utc::now());
            let outcome = self.round(&mut carrier, &orders).await;
            failures = if outcome.is_some() { 0 } else { failures.saturating_add(1) };
            let pause = match outcome {
                Some(true) => (self.address.lead_time / 20).clamp(LEAST_PAUSE, AUDIT_EVERY.0),
                Some(false) if orders.iter().all(|it| it.orders.is_empty()) => AUDIT_EVERY.1,
                Some(false) => AUDIT_EVERY.0,
                None => (LEAST_PAUSE * (1 << failures.min(8))).min(AUDIT_EVERY.1),
            };
            let next_order = orders.iter().filter_map(|it| it.orders.next_change(began)).min();
            let pause = next_order.map_or(pause, |at| (at - Utc::now()).to_std().unwrap_or_default().min(pause));
            // However much news comes, the carrier gets a rest.
            let least = LEAST_PAUSE.min(pause) / 2;
            sleep(least).await;
            tokio::select! {
                () = sleep(pause - least) => {}
                () = notified.notified() => {}
                changed = self.orders.changed() => if changed.is_err() { return },
            }
        }
    }
}

struct Running {
    address: Address,
    orders: watch::Sender<Vec<CircuitOrder>>,
    /// Dropping it ends the task.
    _task: JoinSet<()>,
}

pub(super) struct Circuits<'a> {
    store: &'a Store,
    secrets: &'a SecretsKey,
    wake_reconciler: Arc<Notify>,
    running: HashMap<Name, Running>,
    /// A report that is lost here is made again.
    inbox: Inbox,
    /// That of the settings which the tasks have.
    revision: Option<i64>,
    plan_at: Instant,
}

impl<'a> Circuits<'a> {
    pub(super) fn new(store: &'a Store, secrets: &'a SecretsKey, wake_reconciler: Arc<Notify>) -> Self {
        let (running, inbox) = Default::default();
        Self { store, secrets, wake_reconciler, running, inbox, revision: None, plan_at: Instant::now() }
    }

    /// Gives each carrier's task its orders, and starts or replaces it if need be.
    async fn hand_out(&mut self, planning: &mut PlanTransaction) -> Result<()> {
        let mut orders = planning.state.circuit_orders(Utc::now());
        if self.revision.replace(planning.state.settings().revision) != Some(planning.state.settings().revision) {
            let rows = store::controllers::all(&mut planning.transaction).await?;
            // The calls to controllers report an address that cannot be opened.
            let carriers = rows.into_iter().filter(|row| row.driver.is_carrier());
            let addresses = Vec::from_iter(carriers.filter_map(|row| Address::open(row, self.secrets).ok()));
            self.running.retain(|_, running| addresses.contains(&running.address));
            for address in addresses {
                self.running.entry(address.name.clone()).or_insert_with(|| {
                    let (sender, orders) = watch::channel(orders.get(&address.name).cloned().unwrap_or_default());
                    let (inbox, store, wake_reconciler) =
                        (self.inbox.clone(), self.store.clone(), self.wake_reconciler.clone());
                    let worker = Worker { address: address.clone(), orders, inbox, store, wake_reconciler };
                    Running { address, orders: sender, _task: JoinSet::from_iter([worker.run()]) }
                });
            }
        }
        for (name, running) in &self.running {
            let new = orders.remove(name).unwrap_or_default();
            // What is in force is the task's own news, and no reason for it to look again.
            running.orders.send_if_modified(|held| {
                let old = std::mem::replace(held, new);
                !old.iter().map(|it| (&it.link, &it.orders)).eq(held.iter().map(|it| (&it.link, &it.orders)))
            });
        }
        Ok(())
    }

    /// Returns whether it has changed the plan, which must then be committed before anything else is done.
    pub(super) async fn advance(&mut self, planning: &mut PlanTransaction) -> Result<bool> {
        let (settings, now) = (planning.state.settings(), Utc::now());
        let reports = std::mem::take(&mut *self.inbox.lock());
        let is_due = Instant::now() >= self.plan_at || self.revision != Some(settings.revision) || !reports.is_empty();
        if (settings.carriers.is_empty() && self.running.is_empty()) || !(is_due || planning.state.needs_circuits(now))
        {
            return Ok(false);
        }
        self.plan_at = Instant::now() + PLAN_EVERY;
        self.hand_out(planning).await?;
        let changes = planning.state.plan_circuits(reports, now);
        planning.save_circuits(changes).await
    }
}
