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
    controller::{Controller, Links},
};

const TIMEOUT: Duration = Duration::from_secs(3);
const AT_ONCE: usize = 16;
const EVERY: Duration = Duration::from_secs(1);
/// Callbacks carry no version, so one that timed out may arrive after its successor. Saying it all again mends that.
const RESTATE_LINKS: Duration = Duration::from_secs(60);

struct Poster {
    controller: Arc<Controller>,
    secret: Secret,
    client: Option<(Url, Client)>,
    last_complaint: Option<Instant>,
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

impl Poster {
    fn new(controller: Arc<Controller>, secret: Secret) -> Self {
        Self { controller, secret, client: None, last_complaint: None }
    }

    fn complain(&mut self, error: &anyhow::Error) {
        if self.last_complaint.is_none_or(|at| at.elapsed() > Duration::from_secs(60)) {
            self.last_complaint = Some(Instant::now());
            tracing::warn!("the broker did not take a callback: {error:#}");
        }
    }

    /// Says for each callback, in order, whether the broker took it. Empty if its address is unknown or unusable.
    async fn post_all(&mut self, callbacks: Vec<ControllerCallback>) -> Vec<bool> {
        let Some(url) = self.controller.callback_url() else { return Vec::new() };
        let known = self.client.take().filter(|(known, _)| *known == url).map(|(_, client)| Ok(client));
        let client = known.unwrap_or_else(|| client(&url, &self.controller.config));
        let Ok(client) = client.inspect_err(|error| self.complain(error)) else { return Vec::new() };
        let posts: Vec<_> =
            callbacks.into_iter().map(|it| post(client.clone(), url.clone(), self.secret.clone(), it)).collect();
        let results: Vec<_> = stream::iter(posts).buffered(AT_ONCE).collect().await;
        self.client = Some((url, client));
        results.into_iter().map(|result| result.inspect_err(|error| self.complain(error)).is_ok()).collect()
    }
}

/// Posts each link's present state until the broker has taken it.
pub(crate) async fn report_links(controller: Arc<Controller>, secret: Secret) {
    let mut links = controller.links.subscribe();
    let (mut poster, mut taken, mut restated) = (Poster::new(controller, secret), Links::new(), Instant::now());
    loop {
        if restated.elapsed() > RESTATE_LINKS {
            (taken, restated) = (Links::new(), Instant::now());
        }
        let mut news = links.borrow_and_update().clone();
        news.retain(|link, up| taken.get(link) != Some(up));
        // A callback that seems to fail may still arrive.
        taken.retain(|link, _| !news.contains_key(link));
        let callback = |(link, up)| ControllerCallback::LinkChanged { link, up, capacity_bps: None };
        let results = poster.post_all(news.clone().into_iter().map(callback).collect()).await;
        for ((link, up), _) in news.into_iter().zip(results).filter(|(_, taken)| *taken) {
            tracing::debug!("the broker knows that link {link} is {}", if up { "up" } else { "down" });
            taken.insert(link, up);
        }
        if let Ok(Err(_)) = timeout(EVERY, links.changed()).await {
            return;
        }
    }
}

/// Posts each allocation's usage at its busiest queue while there is any, and then one zero.
pub(crate) async fn report_usage(controller: Arc<Controller>, secret: Secret) {
    let (mut poster, mut busy, mut ticks) = (Poster::new(controller.clone(), secret), Vec::new(), interval(EVERY));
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
        poster.post_all(usage.into_iter().map(callback).collect()).await;
    }
}
