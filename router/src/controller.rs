//! Carries out the broker's calls, and keeps every router at what is wanted.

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
    admit::refusal,
    config::{Config, Router},
    kernel::Kernel,
    ledger::{Held, Ledger},
    plan::{Owner, Plan, legs},
    readings::{Devices, IP_JSON, SHOW_DEVICES},
    shell,
    store::Store,
};

/// How often a router is surveyed, to put back what a reboot or an operator removed.
const AUDIT_EVERY: Duration = Duration::from_secs(10);
const RETRY_AFTER: Duration = Duration::from_secs(1);
const EXPIRE_EVERY: Duration = Duration::from_millis(250);

/// Whether each link is up. A link is absent until one of its ends has been read.
pub(crate) type Links = BTreeMap<Name, bool>;

/// A router, and what is known of it.
pub(crate) struct Site {
    pub(crate) router: Router,
    /// What each allocation with prefixes was offered here in the last second.
    pub(crate) usage: Mutex<BTreeMap<Uuid, Rate>>,
    /// This end's view, which stays while the router does not answer.
    carrier: Mutex<Links>,
    kernel: AsyncMutex<Kernel>,
    /// Why it could not be configured at the last try.
    fault: Mutex<Option<String>>,
    /// Asks for a survey, because a device came back without its routes.
    survey: Mutex<bool>,
    wake: Notify,
}

pub(crate) struct Controller {
    pub(crate) config: Config,
    pub(crate) sites: Vec<Arc<Site>>,
    pub(crate) links: watch::Sender<Links>,
    ledger: Mutex<Ledger>,
    /// What the routers should hold: the ledger's allocations, or those of the change under way.
    wanted: Mutex<Arc<[Held]>>,
    /// Held for the whole of a change to the ledger.
    store: AsyncMutex<Store>,
}

impl Controller {
    pub(crate) async fn start(config: Config, store: Store, mut ledger: Ledger) -> Self {
        ledger.expire(Utc::now());
        let site = |router: &Router| Site {
            router: router.clone(),
            usage: Mutex::default(),
            carrier: Mutex::default(),
            kernel: AsyncMutex::new(Kernel::new(router.clone(), config.instance)),
            fault: Mutex::default(),
            survey: Mutex::default(),
            wake: Notify::new(),
        };
        let controller = Self {
            sites: config.routers.iter().map(site).map(Arc::new).collect(),
            config,
            links: watch::Sender::default(),
            wanted: Mutex::new(ledger.held.values().cloned().collect()),
            ledger: Mutex::new(ledger),
            store: AsyncMutex::new(store),
        };
        // Links first, or a restart would put traffic back on a path that it had left.
        let readings = controller.sites.iter().map(async |site| {
            if let Ok(devices) = shell::ask(&site.router, IP_JSON, SHOW_DEVICES).await {
                controller.saw(site, &devices);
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

    pub(crate) fn wanted(&self) -> Arc<[Held]> {
        self.wanted.lock().clone()
    }

    pub(crate) fn callback_url(&self) -> Option<Url> {
        self.config.callback_url.clone().or_else(|| self.ledger.lock().callback_url.clone())
    }

    fn want(&self, ledger: &Ledger) {
        *self.wanted.lock() = ledger.held.values().cloned().collect();
    }

    /// Changes every router on the path, or none. It must run to its end.
    pub(crate) async fn set(&self, allocation: Allocation, callback_url: Url) -> anyhow::Result<Decision> {
        let store = self.store.lock().await;
        let (id, now, before) = (allocation.id, Utc::now(), self.ledger.lock().clone());
        let mut after = before.clone();
        let mut decision = after.set(&allocation, &self.config.routers, now);
        if after == before {
            return Ok(decision);
        }
        let (old, new) = (before.held.get(&id), after.held.get(&id));
        let crosses =
            |site: &Site| old.iter().chain(&new).any(|it| legs(&site.router, &it.allocation).next().is_some());
        let sites: Vec<&Site> = self.sites.iter().map(Arc::as_ref).filter(|site| old != new && crosses(site)).collect();

        // Waiting for a router that is known to be out would hold up the calls for all others.
        let mut failed = sites.iter().copied().find(|site| site.fault.lock().is_some());
        if failed.is_none() {
            failed = self.move_to(&after, &sites).await;
            if failed.is_some() {
                self.move_to(&before, &sites).await;
            }
        }
        if let Some(site) = failed {
            after = before.clone();
            after.failed(&allocation, now);
            decision = refusal(format!("the router at {} could not be configured", site.router.site));
        }
        after.callback_url = Some(callback_url);
        if let Err(error) = store.save(&after).await {
            self.move_to(&before, &sites).await;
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
    async fn move_to<'a>(&self, ledger: &Ledger, sites: &[&'a Site]) -> Option<&'a Site> {
        self.want(ledger);
        let followed = join_all(sites.iter().map(|site| self.converge(site))).await;
        let failed: Vec<_> = sites.iter().zip(followed).filter(|(_, followed)| !followed).map(|it| *it.0).collect();
        failed.iter().for_each(|site| site.wake.notify_one());
        failed.first().copied()
    }

    /// True if the router now holds what is wanted.
    async fn converge(&self, site: &Site) -> bool {
        let mut kernel = site.kernel.lock().await;
        let down: BTreeSet<Name> = self.links.borrow().iter().filter(|(_, up)| !**up).map(|it| it.0.clone()).collect();
        if std::mem::take(&mut *site.survey.lock()) {
            kernel.distrust();
        }
        let plan = Plan::new(&site.router, Owner(self.config.instance), &self.wanted(), &down);
        let fault = kernel.apply(plan).await.err().map(|error| format!("{error:#}"));
        let earlier = std::mem::replace(&mut *site.fault.lock(), fault.clone());
        match &fault {
            _ if fault == earlier => {}
            Some(cause) => tracing::warn!("the router at {} cannot be configured: {cause}", site.router.site),
            None => tracing::info!("the router at {} is in order again", site.router.site),
        }
        fault.is_none()
    }

    pub(crate) async fn maintain(self: Arc<Self>, site: Arc<Site>) {
        let mut audit_at = Instant::now() + AUDIT_EVERY;
        loop {
            let due = if site.fault.lock().is_some() { Instant::now() + RETRY_AFTER } else { audit_at };
            if timeout_at(due, site.wake.notified()).await.is_err() || Instant::now() >= audit_at {
                (*site.survey.lock(), audit_at) = (true, Instant::now() + AUDIT_EVERY);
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
                self.want(&ledger);
                self.sites.iter().for_each(|site| site.wake.notify_one());
                expired.iter().for_each(|id| tracing::info!("allocation {id} has expired"));
            }
        }
    }

    /// Takes a reading of a router's devices. A link is up if no end has seen it down.
    pub(crate) fn saw(&self, site: &Site, devices: &Devices) {
        let now: Links =
            site.router.links.iter().map(|it| (it.name.clone(), devices.has_carrier(&it.device))).collect();
        let before = std::mem::replace(&mut *site.carrier.lock(), now.clone());
        if now == before {
            return;
        }
        for link in &site.router.links {
            let (name, at) = (&link.name, &site.router.site);
            match (before.get(name), now[name]) {
                (Some(false), true) => {
                    *site.survey.lock() = true;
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
            let mut all = Links::new();
            for (link, up) in self.sites.iter().flat_map(|site| site.carrier.lock().clone()) {
                *all.entry(link).or_insert(true) &= up;
            }
            std::mem::replace(links, all) != *links
        });
        self.sites.iter().for_each(|site| site.wake.notify_one());
    }
}
