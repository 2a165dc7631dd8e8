//! A network controller for Linux routers: an HTB class and a policy route for each allocation.
//!
//! The ledger on disk says what has been confirmed, and the routers are made to follow it. A change reaches the routers
//! first, then the ledger, then the broker. So a crash can lose only a change that the broker is going to repeat, and
//! the next start removes whatever that change left behind.

#[deny(clippy::disallowed_methods)]
mod admission;
mod callbacks;
mod config;
mod controller;
#[deny(clippy::disallowed_methods)]
mod egress;
mod exec;
#[cfg(test)]
mod fixtures;
mod http;
mod instance;
mod iproute;
mod kernel;
#[deny(clippy::disallowed_methods)]
mod ledger;
mod monitor;
mod notify;
mod policy_routes;
#[deny(clippy::disallowed_methods)]
mod queue_stats;
#[deny(clippy::disallowed_methods)]
mod roce;
mod ruleset;
mod store;

use std::{
    net::{IpAddr, TcpListener},
    sync::Arc,
};

use anyhow::Context;
use futures_util::future::{join_all, try_join_all};
use serde::Serialize;
use spanlease_model::{Name, Rate, Secret, notification::NotificationKey};
use standardwebhooks::Webhook;
use tokio::task::JoinSet;

pub use self::config::{Agent, Config, Tls};
use self::{controller::Controller, kernel::Kernel, ledger::Ledger, notify::Notifier, store::Store};

/// The contents of the files that the configuration names.
pub struct Credentials {
    pub secret: Secret,
    pub tls: Option<rustls::ServerConfig>,
    pub agents: Vec<(Agent, NotificationKey)>,
}

/// One end of a link, as configured and as found.
#[derive(Debug, Serialize)]
pub struct LinkEnd {
    pub site: Name,
    pub link: Name,
    pub device: String,
    pub next_hops: Vec<IpAddr>,
    pub capacity_bps: Rate,
    pub up: bool,
}

/// Checks that every router answers, and has its devices free for this controller. It changes nothing.
pub async fn check(config: &Config) -> anyhow::Result<Vec<LinkEnd>> {
    let routers = config.routers.iter().map(async |router| {
        let devices = Kernel::new(router.clone(), config.instance).inspect().await;
        let devices = devices.with_context(|| format!("the router at {}", router.site))?;
        let ends = router.links.iter().map(|link| LinkEnd {
            site: router.site.clone(),
            link: link.name.clone(),
            device: link.device.to_string(),
            next_hops: link.next_hops.clone(),
            capacity_bps: link.capacity,
            up: devices.has_carrier(&link.device),
        });
        anyhow::Ok(ends.collect::<Vec<_>>())
    });
    Ok(try_join_all(routers).await?.into_iter().flatten().collect())
}

/// Removes all that this controller put on its routers. The ledger stays, so the next start puts it back.
pub async fn clean(config: &Config) -> anyhow::Result<()> {
    let _lock = Store::open(&config.state_dir)?;
    let routers = config.routers.iter().map(async |router| {
        let cleaned = Kernel::new(router.clone(), config.instance).clean().await;
        cleaned.with_context(|| format!("the router at {}", router.site))
    });
    join_all(routers).await.into_iter().collect()
}

/// Serves until `stop` completes. Allocations stay in force afterwards, until they expire.
pub async fn serve(config: Config, credentials: Credentials, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
    let webhook = Webhook::new(credentials.secret.expose())?;
    let store = Store::open(&config.state_dir)?;
    let listener = TcpListener::bind(config.listen).with_context(|| format!("cannot listen on {}", config.listen))?;
    let ledger = match store.load()? {
        Some(ledger) => ledger,
        // Only the first start insists on every router. Later, one that is unreachable must not keep the rest from being served.
        None => {
            check(&config).await?;
            store.save(&Ledger::default()).await?;
            Ledger::default()
        }
    };
    let notifier = Arc::new(Notifier::new(credentials.agents)?);
    let controller = Arc::new(Controller::start(config, store, ledger).await);

    let mut tasks = JoinSet::new();
    for site in &controller.sites {
        tasks.spawn(controller.clone().reconcile(site.clone()));
        tasks.spawn(monitor::run(controller.clone(), site.clone(), notifier.clone()));
    }
    tasks.spawn(controller.clone().expire());
    tasks.spawn(notifier.announce_links(controller.links.subscribe()));
    tasks.spawn(callbacks::report_links(controller.clone(), credentials.secret.clone()));
    tasks.spawn(callbacks::report_usage(controller.clone(), credentials.secret));

    let scheme = if credentials.tls.is_some() { "https" } else { "http" };
    tracing::info!("serving {scheme}://{}/ with {} allocations", listener.local_addr()?, controller.list().len());
    tokio::select! {
        served = http::serve(controller, webhook, listener, credentials.tls) => Ok(served?),
        ended = tasks.join_next() => anyhow::bail!("a part of the controller stopped: {ended:?}"),
        () = stop => Ok(()),
    }
}
