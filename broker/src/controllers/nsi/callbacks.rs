//! Listens for a provider's answers and notifications, over TLS in which both sides show a certificate.
//!
//! An answer is matched with its request by an id that nobody else knows. A notification only has the circuits looked at
//! again, so nothing that it says is taken on trust.

use std::{
    collections::HashMap,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener},
    sync::Arc,
};

use anyhow::{Context, anyhow};
use axum::{
    body::Bytes,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use parking_lot::Mutex;
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use spanlease_model::pin;
use tokio::{
    sync::{Notify, oneshot},
    task::JoinSet,
};
use url::{Host, Url};

use super::messages::{Message, Parties, acknowledgment, parse};

pub(super) const XML: &str = "text/xml; charset=utf-8";

/// `identity` is a certificate chain and its key.
pub(super) fn server_config(identity: &str, authority: &str) -> anyhow::Result<ServerConfig> {
    let (identity, mut roots) = (identity.as_bytes(), RootCertStore::empty());
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(authority.as_bytes()).flatten());
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), pin::provider()).build()?;
    // A parser's message could quote the key.
    let key = PrivateKeyDer::from_pem_slice(identity).ok().context("there is no private key, or it is encrypted")?;
    let builder = ServerConfig::builder_with_provider(pin::provider()).with_safe_default_protocol_versions()?;
    let chain = CertificateDer::pem_slice_iter(identity).flatten().collect();
    Ok(builder.with_client_cert_verifier(clients).with_single_cert(chain, key)?)
}

/// Every address, unless the URL is on loopback.
fn addresses(url: &Url) -> Vec<SocketAddr> {
    let hosts: Vec<IpAddr> = match url.host() {
        Some(Host::Ipv4(host)) if host.is_loopback() => vec![host.into()],
        Some(Host::Ipv6(host)) if host.is_loopback() => vec![host.into()],
        Some(Host::Domain("localhost")) => vec![Ipv4Addr::LOCALHOST.into()],
        _ => vec![Ipv6Addr::UNSPECIFIED.into(), Ipv4Addr::UNSPECIFIED.into()],
    };
    hosts.into_iter().map(|host| SocketAddr::new(host, url.port().unwrap_or(443))).collect()
}

struct Shared {
    parties: Parties,
    /// By correlation id.
    awaited: Mutex<HashMap<String, oneshot::Sender<Message>>>,
    notified: Arc<Notify>,
}

async fn receive(State(shared): State<Arc<Shared>>, body: Bytes) -> Response {
    let Ok((correlation_id, message)) = parse(&body) else {
        return (StatusCode::BAD_REQUEST, "this is not an NSI message").into_response();
    };
    match shared.awaited.lock().remove(&correlation_id) {
        Some(request) => drop(request.send(message)),
        None => shared.notified.notify_one(),
    }
    ([(CONTENT_TYPE, XML)], acknowledgment(&shared.parties, &correlation_id)).into_response()
}

pub(super) struct Callbacks {
    shared: Arc<Shared>,
    tls: Arc<ServerConfig>,
    /// Dropping it closes the port.
    server: JoinSet<()>,
}

impl Callbacks {
    pub(super) fn new(parties: Parties, tls: ServerConfig, notified: Arc<Notify>) -> Self {
        Self {
            shared: Arc::new(Shared { parties, awaited: Mutex::default(), notified }),
            tls: tls.into(),
            server: JoinSet::new(),
        }
    }

    /// The port may be busy for a moment, after another driver or another broker had it.
    pub(super) fn listen(&mut self) -> anyhow::Result<()> {
        while self.server.try_join_next().is_some() {}
        if self.server.is_empty() {
            let addresses = addresses(&Url::parse(&self.shared.parties.reply_to)?);
            let listener = TcpListener::bind(&addresses[..]).map_err(|error| {
                anyhow!("the broker cannot listen for its answers on port {}: {error}", addresses[0].port())
            })?;
            listener.set_nonblocking(true)?;
            let server = axum_server::from_tcp(listener)?
                .acceptor(RustlsAcceptor::new(RustlsConfig::from_config(self.tls.clone())));
            let app = axum::Router::new().fallback(axum::routing::post(receive)).with_state(self.shared.clone());
            self.server.spawn(async move { drop(server.serve(app.into_make_service()).await) });
        }
        Ok(())
    }

    /// Call it before the request is sent, since the answer may overtake its acknowledgment.
    pub(super) fn expect(&self, correlation_id: &str) -> oneshot::Receiver<Message> {
        let ((sender, receiver), mut awaited) = (oneshot::channel(), self.shared.awaited.lock());
        awaited.retain(|_, request| !request.is_closed());
        awaited.insert(correlation_id.into(), sender);
        receiver
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_on_loopback_is_served_on_loopback_alone() {
        let first = |url: &str| addresses(&url.parse().unwrap())[0].to_string();
        let urls = ["https://127.0.0.2:9/", "https://localhost:9/nsi", "https://[::1]:9", "https://broker.example/nsi"];
        assert_eq!(urls.map(first), ["127.0.0.2:9", "127.0.0.1:9", "[::1]:9", "[::]:443"]);
    }
}
