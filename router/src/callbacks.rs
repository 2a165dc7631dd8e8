//! Tells the broker of link state and of usage.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use chrono::Utc;
use futures_util::{StreamExt, stream};
use reqwest::{Client, redirect::Policy};
use spanlease_model::{
    Rate, Secret,
    controller::{ControllerCallback, signature_headers},
    pin,
};
use tokio::time::{MissedTickBehavior, interval, timeout};
use url::Url;
use uuid::Uuid;

use crate::{
    config::{Config, check_callback_url},
    controller::{Controller, LinkStates},
};

const TIMEOUT: Duration = Duration::from_secs(3);
const MAX_CONCURRENT: usize = 16;
const REPORT_EVERY: Duration = Duration::from_secs(1);
/// Callbacks carry no version, so one that timed out may arrive after its successor. Resending them all corrects that.
const RESEND_LINKS_EVERY: Duration = Duration::from_secs(60);

struct CallbackSender {
    controller: Arc<Controller>,
    secret: Secret,
    client: Option<(Url, Client)>,
    last_warning: Option<Instant>,
}

fn client(url: &Url, config: &Config) -> anyhow::Result<Client> {
    check_callback_url(url, config.allow_http).map_err(anyhow::Error::msg)?;
    let tls = pin::client_config(url.as_str(), config.broker_pin)?;
    Ok(Client::builder().tls_backend_preconfigured(tls).timeout(TIMEOUT).redirect(Policy::none()).no_proxy().build()?)
}

async fn post(client: Client, url: Url, secret: Secret, callback: ControllerCallback) -> anyhow::Result<()> {
    let body = serde_json::to_vec(&callback)?;
    let headers = signature_headers(&secret, &Uuid::new_v4().to_string(), Utc::now(), &body)?;
    let request = headers.into_iter().fold(client.post(url), |request, (name, value)| request.header(name, value));
    let status = request.body(body).send().await.context("it did not answer")?.status();
    ensure!(status.is_success(), "it answered {status}");
    Ok(())
}

impl CallbackSender {
    fn new(controller: Arc<Controller>, secret: Secret) -> Self {
        Self { controller, secret, client: None, last_warning: None }
    }

    fn warn(&mut self, error: &anyhow::Error) {
        if self.last_warning.is_none_or(|at| at.elapsed() > Duration::from_secs(60)) {
            self.last_warning = Some(Instant::now());
            tracing::warn!("the broker did not take a callback: {error:#}");
        }
    }

    /// Says for each callback, in order, whether the broker took it. Empty if its address is unknown or unusable.
    async fn post_all(&mut self, callbacks: Vec<ControllerCallback>) -> Vec<bool> {
        let Some(url) = self.controller.callback_url() else { return Vec::new() };
        let known = self.client.take().filter(|(known, _)| *known == url).map(|(_, client)| Ok(client));
        let client = known.unwrap_or_else(|| client(&url, &self.controller.config));
        let Ok(client) = client.inspect_err(|error| self.warn(error)) else { return Vec::new() };
        let posts: Vec<_> =
            callbacks.into_iter().map(|it| post(client.clone(), url.clone(), self.secret.clone(), it)).collect();
        let results: Vec<_> = stream::iter(posts).buffered(MAX_CONCURRENT).collect().await;
        self.client = Some((url, client));
        results.into_iter().map(|result| result.inspect_err(|error| self.warn(error)).is_ok()).collect()
    }
}

/// Posts each link's present state until the broker has taken it.
pub(crate) async fn report_links(controller: Arc<Controller>, secret: Secret) {
    let mut links = controller.links.subscribe();
    let (mut sender, mut acknowledged, mut resent_at) =
        (CallbackSender::new(controller, secret), LinkStates::new(), Instant::now());
    loop {
        if resent_at.elapsed() > RESEND_LINKS_EVERY {
            (acknowledged, resent_at) = (LinkStates::new(), Instant::now());
        }
        let mut changes = links.borrow_and_update().clone();
        changes.retain(|link, up| acknowledged.get(link) != Some(up));
        // A callback that seems to fail may still arrive.
        acknowledged.retain(|link, _| !changes.contains_key(link));
        let callback = |(link, up)| ControllerCallback::LinkChanged { link, up, capacity_bps: None };
        let results = sender.post_all(changes.clone().into_iter().map(callback).collect()).await;
        for ((link, up), _) in changes.into_iter().zip(results).filter(|(_, acknowledged)| *acknowledged) {
            tracing::debug!("the broker knows that link {link} is {}", if up { "up" } else { "down" });
            acknowledged.insert(link, up);
        }
        if let Ok(Err(_)) = timeout(REPORT_EVERY, links.changed()).await {
            return;
        }
    }
}

/// Posts each allocation's usage at its busiest queue while there is any, and then one zero.
pub(crate) async fn report_usage(controller: Arc<Controller>, secret: Secret) {
    let (mut sender, mut busy, mut ticks) =
        (CallbackSender::new(controller.clone(), secret), Vec::new(), interval(REPORT_EVERY));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        let mut usage: BTreeMap<Uuid, Rate> = busy.iter().map(|id| (*id, Rate::ZERO)).collect();
        for (id, rate) in controller.sites.iter().flat_map(|site| site.usage.lock().clone()) {
            if !rate.is_zero() {
                usage.entry(id).and_modify(|most| *most = rate.max(*most)).or_insert(rate);
            }
        }
        busy = usage.iter().filter(|(_, rate)| !rate.is_zero()).map(|(id, _)| *id).collect();
        let callback = |(allocation_id, rate_bps)| ControllerCallback::Usage { allocation_id, rate_bps };
        sender.post_all(usage.into_iter().map(callback).collect()).await;
    }
}
