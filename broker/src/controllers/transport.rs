//! HTTP as every driver uses it: verified TLS, no redirects, and answers bounded in time and size.

use std::time::Duration;

use anyhow::ensure;
use reqwest::{Certificate, Client, RequestBuilder, Response, redirect::Policy};
use spanlease_model::pin;

pub(super) const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER: usize = 16 << 20;

/// A client that trusts the given authority alone or, without one, the system's.
pub(crate) fn client(url: &str, ca_pem: Option<&str>) -> anyhow::Result<Client> {
    let builder = Client::builder().timeout(TIMEOUT).redirect(Policy::none()).no_proxy();
    let builder = match ca_pem {
        Some(pem) => {
            let certificates = Certificate::from_pem_bundle(pem.as_bytes())?;
            ensure!(!certificates.is_empty(), "it holds no certificate");
            builder.tls_certs_only(certificates)
        }
        None => builder.tls_backend_preconfigured(pin::client_config(url, None)?),
    };
    Ok(builder.build()?)
}

/// Tenants see these errors, and the URL is none of their business.
pub(super) async fn send(request: RequestBuilder) -> reqwest::Result<Response> {
    request.send().await.map_err(reqwest::Error::without_url)
}

pub(crate) async fn body(mut response: Response) -> anyhow::Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        body.extend(chunk);
        ensure!(body.len() <= MAX_ANSWER, "its answer is longer than {MAX_ANSWER} bytes");
    }
    Ok(body)
}
