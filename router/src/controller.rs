//! Carries out the broker's calls, and keeps every router at the desired state.
//!
//! It owns the ledger and each link's state. Changes run one at a time, and are answered only once stored, so a crash
//! loses at most the unanswered one. Link state and usage are only in memory, and are read from the routers again.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use chrono::Utc;
use futures_util::future::join_all;
use parking_lot::Mutex;
use spanlease_model::{
    Name, Rate,
    controller::{Allocation, Decision},
};
use tokio::{
    sync::{Mutex as AsyncMutex, Notify, watch},
    time::{Instant, sleep, timeout_at},
};
use url::Url;
use uuid::Uuid;

use crate::{
    admission::refusal,
    config::{Config, Router},
    egress::egresses,
    exec,
    instance::Instance,
    iproute::{Devices, IP_JSON, SHOW_DEVICES},
    kernel::Kernel,
    ledger::{Ledger, LedgerEntry},
    ruleset::Ruleset,
    store::Store,
};

/// How often a router is read in full, to put back what a reboot or an operator removed.
const RESYNC_EVERY: Duration = Duration::from_secs(10);
const RETRY_AFTER: Duration = Duration::from_secs(1);
const EXPIRE_EVERY: Duration = Duration::from_millis(250);

/// Whether each link is up. A link is absent until one of its ends has been read.
pub(crate) type LinkStates = BTreeMap<Name, bool>;

/// A router, and what is known of it.
pub(crate) struct RouterState {
    pub(crate) router: Router,
    /// What each allocation with prefixes was offered here in the last second.
    pub(crate) usage: Mutex<BTreeMap<Uuid, Rate>>,
    /// This end's view, which stays while the router does not answer.
    carrier: Mutex<LinkStates>,
    kernel: AsyncMutex<Kernel>,
    /// Why it could not be configured at the last try.
    fault: Mutex<Option<String>>,
    /// Asks for a resync, because a device came back without its routes.
    needs_resync: Mutex<bool>,
    wake: Notify,
}

pub(crate) struct Controller {
    pub(crate) config: Config,
    pub(crate) sites: Vec<Arc<RouterState>>,
    pub(crate) links: watch::Sender<LinkStates>,
    ledger: Mutex<Ledger>,
    /// What the routers should hold: the ledger's allocations, or those of the change under way.
    desired: Mutex<Arc<[LedgerEntry]>>,
    /// Held for the whole of a change to the ledger.
    store: AsyncMutex<Store>,
}

impl Controller {
    pub(crate) async fn start(config: Config, store: Store, mut ledger: Ledger) -> Self {
        ledger.expire(Utc::now());
        let site = |router: &Router| RouterState {
            router: router.clone(),
            usage: Mutex::default(),
            carrier: Mutex::default(),
            kernel: AsyncMutex::new(Kernel::new(router.clone(), config.instance)),
            fault: Mutex::default(),
            needs_resync: Mutex::default(),
            wake: Notify::new(),
        };
        let controller = Self {
            sites: config.routers.iter().map(site).map(Arc::new).collect(),
            config,
            links: watch::Sender::default(),
            desired: Mutex::new(ledger.held.values().cloned().collect()),
            ledger: Mutex::new(ledger),
            store: AsyncMutex::new(store),
        };
        // Links first, or a restart would put traffic back on a path that it had left.
        let readings = controller.sites.iter().map(async |site| {
            if let Ok(devices) = exec::query(&site.router, IP_JSON, SHOW_DEVICES).await {
                controller.update_carriers(site, &devices);
            }
        });
        join_all(readings).await;
        join_all(controller.sites.iter().map(|site| controller.converge(site))).await;
        controller
    }

    pub(crate) fn list(&self) -> Vec<Allocation> {
        let (ledger, now) = (self.ledger.lock(), Utc::now());
        ledger.held.values().map(|held| &held.allocation).filter(|it| now < it.until).cloned().collect()
    }

    pub(crate) fn desired(&self) -> Arc<[LedgerEntry]> {
        self.desired.lock().clone()
    }

    pub(crate) fn callback_url(&self) -> Option<Url> {
        self.config.callback_url.clone().or_else(|| self.ledger.lock().callback_url.clone())
    }

    fn set_desired(&self, ledger: &Ledger) {
        *self.desired.lock() = ledger.held.values().cloned().collect();
    }

    /// Changes every router on the path, or none. It must run to its end.
    pub(crate) async fn set(&self, allocation: Allocation, callback_url: Url) -> anyhow::Result<Decision> {
        let store = self.store.lock().await;
        let (id, now, before) = (allocation.id, Utc::now(), self.ledger.lock().clone());
        let mut after = before.clone();
        let mut decision = after.set(&allocation, &self.config, now);
        if after == before {
            return Ok(decision);
        }
        let (old, new) = (before.held.get(&id), after.held.get(&id));
        let crosses = |site: &RouterState| {
            old.iter().chain(&new).any(|it| egresses(&site.router, &it.allocation).next().is_some())
        };
        let sites: Vec<&RouterState> =
            self.sites.iter().map(Arc::as_ref).filter(|site| old != new && crosses(site)).collect();

        // Waiting for a router that is known to be unreachable would hold up the calls for all others.
        let mut failed = sites.iter().copied().find(|site| site.fault.lock().is_some());
        if failed.is_none() {
            failed = self.apply_ledger(&after, &sites).await;
            if failed.is_some() {
                self.apply_ledger(&before, &sites).await;
            }
        }
        if let Some(site) = failed {
            after = before.clone();
            after.failed(&allocation, now);
            decision = refusal(format!("the router at {} could not be configured", site.router.site));
        }
        after.callback_url = Some(callback_url);
        if let Err(error) = store.save(&after).await {
            self.apply_ledger(&before, &sites).await;
            return Err(error);
        }
        *self.ledger.lock() = after;
        match &decision {
            Decision::Refused { reason, .. } => tracing::warn!("allocation {id} is refused: {reason}"),
            Decision::Confirmed { .. } => {
                tracing::info!("allocation {id} is at {} and {} back", allocation.forward_bps, allocation.reverse_bps);
            }
        }
        Ok(decision)
    }

    /// Returns a site that failed to follow.
    async fn apply_ledger<'a>(&self, ledger: &Ledger, sites: &[&'a RouterState]) -> Option<&'a RouterState> {
        self.set_desired(ledger);
        let converged = join_all(sites.iter().map(|site| self.converge(site))).await;
        let failed: Vec<_> = sites.iter().zip(converged).filter(|(_, converged)| !converged).map(|it| *it.0).collect();
        failed.iter().for_each(|site| site.wake.notify_one());
        failed.first().copied()
    }

    /// True if the router now holds the desired state.
    async fn converge(&self, site: &RouterState) -> bool {
        let mut kernel = site.kernel.lock().await;
        let down: BTreeSet<Name> = self.links.borrow().iter().filter(|(_, up)| !**up).map(|it| it.0.clone()).collect();
        if std::mem::take(&mut *site.needs_resync.lock()) {
            kernel.invalidate();
        }
        let ruleset = Ruleset::new(&site.router, Instance(self.config.instance), &self.desired(), &down);
        let fault = kernel.apply(ruleset).await.err().map(|error| format!("{error:#}"));
        let earlier = std::mem::replace(&mut *site.fault.lock(), fault.clone());
        match &fault {
            _ if fault == earlier => {}
            Some(cause) => tracing::warn!("the router at {} cannot be configured: {cause}", site.router.site),
            None => tracing::info!("the router at {} is in order again", site.router.site),
        }
        fault.is_none()
    }

    pub(crate) async fn reconcile(self: Arc<Self>, site: Arc<RouterState>) {
        let mut resync_at = Instant::now() + RESYNC_EVERY;
        loop {
            let due = if site.fault.lock().is_some() { Instant::now() + RETRY_AFTER } else { resync_at };
            if timeout_at(due, site.wake.notified()).await.is_err() || Instant::now() >= resync_at {
                (*site.needs_resync.lock(), resync_at) = (true, Instant::now() + RESYNC_EVERY);
            }
            self.converge(&site).await;
        }
    }

    pub(crate) async fn expire(self: Arc<Self>) {
        loop {
            sleep(EXPIRE_EVERY).await;
            // Nothing is saved, since a start drops the same allocations.
            let _no_change_under_way = self.store.lock().await;
            let mut ledger = self.ledger.lock();
            let expired = ledger.expire(Utc::now());
            if !expired.is_empty() {
                self.set_desired(&ledger);
                self.sites.iter().for_each(|site| site.wake.notify_one());
                expired.iter().for_each(|id| tracing::info!("allocation {id} has expired"));
            }
        }
    }

    /// Takes a reading of a router's devices. A link is up if no end has seen it down.
    pub(crate) fn update_carriers(&self, site: &RouterState, devices: &Devices) {
        let now: LinkStates =
            site.router.links.iter().map(|it| (it.name.clone(), devices.has_carrier(&it.device))).collect();
        let before = std::mem::replace(&mut *site.carrier.lock(), now.clone());
        if now == before {
            return;
        }
        for link in &site.router.links {
            let (name, at) = (&link.name, &site.router.site);
            match (before.get(name), now[name]) {
                (Some(false), true) => {
                    *site.needs_resync.lock() = true;
                    tracing::info!("link {name} is up at {at}");
                }
                (Some(true) | None, false) => {
                    let lack = if devices.get(&link.device).is_some() { "has no carrier" } else { "does not exist" };
                    tracing::warn!("link {name} is down at {at}: device {} {lack}", link.device);
                }
                _ => {}
            }
        }
        self.links.send_if_modified(|links| {
            let mut all = LinkStates::new();
            for (link, up) in self.sites.iter().flat_map(|site| site.carrier.lock().clone()) {
                *all.entry(link).or_insert(true) &= up;
            }
            std::mem::replace(links, all) != *links
        });
        self.sites.iter().for_each(|site| site.wake.notify_one());
    }
}
