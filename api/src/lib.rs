//! The REST API and the portal. A gate checks roles and scopes, and handlers only translate between HTTP and the broker.

mod browser;
mod extract;
mod gate;
mod policy;
mod portal;
mod problem;
mod routes;
mod spec;

use std::{
    io,
    net::{SocketAddr, TcpListener},
    sync::Arc,
    time::Duration,
};

use axum::{Router, extract::DefaultBodyLimit, middleware};
use axum_server::{
    Handle,
    accept::NoDelayAcceptor,
    tls_rustls::{RustlsAcceptor, RustlsConfig},
};
use spanlease_broker::Broker;
use spanlease_model::problem::Code;
use utoipa_swagger_ui::{Config, SwaggerUi};

use self::problem::ApiError;
pub use self::spec::openapi;

/// Event streams never end by themselves, so a stopping server waits only this long for requests.
const DRAIN: Duration = Duration::from_millis(500);

fn app(broker: Broker) -> Router {
    let docs = SwaggerUi::new("/docs").url("/openapi.json", openapi()).config(Config::default().validator_url("none"));
    Router::from(routes::all())
        .route_layer(middleware::from_fn_with_state(broker.clone(), gate::pass))
        .merge(docs)
        .merge(portal::routes())
        .fallback(async || ApiError::new(Code::NotFound, "there is no such route; see /docs/"))
        .method_not_allowed_fallback(async || {
            ApiError::new(Code::MethodNotAllowed, "this route does not take that method")
        })
        .layer(DefaultBodyLimit::max(extract::MAX_BODY))
        .layer(middleware::from_fn_with_state(broker.clone(), browser::harden))
        .with_state(broker)
}

/// Serves until `stop` completes.
pub async fn serve(
    broker: Broker,
    listener: TcpListener,
    tls: Option<rustls::ServerConfig>,
    stop: impl Future<Output = ()> + Send + 'static,
) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let handle = Handle::new();
    let server = axum_server::from_tcp(listener)?.handle(handle.clone());
    tokio::spawn(async move {
        stop.await;
        handle.graceful_shutdown(Some(DRAIN));
    });
    let service = app(broker).into_make_service_with_connect_info::<SocketAddr>();
    match tls {
        Some(tls) => {
            server
                .acceptor(RustlsAcceptor::new(RustlsConfig::from_config(Arc::new(tls))).acceptor(NoDelayAcceptor))
                .serve(service)
                .await
        }
        None => server.acceptor(NoDelayAcceptor).serve(service).await,
    }
}
