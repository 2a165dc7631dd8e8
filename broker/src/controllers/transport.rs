//! HTTP as every driver uses it: verified TLS, no redirects, answers bounded in time and size, and rate limits obeyed.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::{bail, ensure};
use chrono::{DateTime, Utc};
use parking_lot::Mutex;
use reqwest::{
    Certificate, Client, ClientBuilder, RequestBuilder, Response, StatusCode, header::RETRY_AFTER, redirect::Policy,
};
use spanlease_model::pin;

pub(super) const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER: usize = 16 << 20;
/// How long a server that answers 429 is left alone, if it does not say, and at most.
const PAUSE: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(300));

/// By origin, since a server's limit is on all controllers that it serves together.
static PAUSED_UNTIL: Mutex<BTreeMap<String, Instant>> = Mutex::new(BTreeMap::new());

/// A client that trusts the given authority alone or, without one, the system's.
pub fn client(url: &str, ca_pem: Option<&str>) -> anyhow::Result<Client> {
    Ok(builder(url, ca_pem)?.build()?)
}

pub(super) fn builder(url: &str, ca_pem: Option<&str>) -> anyhow::Result<ClientBuilder> {
    let builder = Client::builder().timeout(TIMEOUT).redirect(Policy::none()).no_proxy();
    Ok(match ca_pem {
        Some(pem) => {
            let certificates = Certificate::from_pem_bundle(pem.as_bytes())?;
            ensure!(!certificates.is_empty(), "it holds no certificate");
            builder.tls_certs_only(certificates)
        }
        None => builder.tls_backend_preconfigured(pin::client_config(url, None)?),
    })
}

/// `Retry-After` is a number of seconds or a date.
fn pause(response: &Response) -> Duration {
    let asked = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()).and_then(|text| {
        let until_date = || (DateTime::parse_from_rfc2822(text).ok()?.to_utc() - Utc::now()).to_std().ok();
        text.parse().map(Duration::from_secs).ok().or_else(until_date)
    });
    asked.unwrap_or(PAUSE.0).min(PAUSE.1)
}

/// Tenants see these errors, and the URL is none of their business.
pub(super) async fn send(request: RequestBuilder) -> anyhow::Result<Response> {
    const LIMITED: &str = "it has answered 429 Too Many Requests, and is left alone for as long as it asks";
    let (client, request) = request.build_split();
    let request = request.map_err(reqwest::Error::without_url)?;
    let origin = request.url().origin().ascii_serialization();
    ensure!(PAUSED_UNTIL.lock().get(&origin).is_none_or(|until| Instant::now() >= *until), LIMITED);
    let response = client.execute(request).await.map_err(reqwest::Error::without_url)?;
    if response.status() == StatusCode::TOO_MANY_REQUESTS {
        PAUSED_UNTIL.lock().insert(origin, Instant::now() + pause(&response));
        bail!(LIMITED);
    }
    Ok(response)
}

pub async fn body(mut response: Response) -> anyhow::Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        body.extend(chunk);
        ensure!(body.len() <= MAX_ANSWER, "its answer is longer than {MAX_ANSWER} bytes");
    }
    Ok(body)
}
