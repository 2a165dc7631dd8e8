//! The REST API and the portal. `authorize` checks each request against the roles and scopes of `policy`, and the
//! handlers in `routes` only translate between HTTP and the broker's services.

mod authorize;
mod browser;
mod concurrency;
mod extract;
mod policy;
mod portal;
mod problem;
mod routes;
mod schemas;
mod spec;
mod telemetry;

use std::{
    io,
    net::{SocketAddr, TcpListener},
    sync::Arc,
    time::Duration,
};

use axum::{
    Extension, Router,
    extract::{DefaultBodyLimit, State},
    middleware,
    routing::get,
};
use axum_server::{
    Handle,
    accept::NoDelayAcceptor,
    tls_rustls::{RustlsAcceptor, RustlsConfig},
};
use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use hyper_util::rt::TokioTimer;
use spanlease_broker::Broker;
use spanlease_model::problem::Code;
use utoipa_swagger_ui::{Config, SwaggerUi};

use self::problem::ApiError;
pub use self::{spec::openapi, telemetry::register_metrics};

/// How long a stopping server waits for the requests that it has begun.
const DRAIN: Duration = Duration::from_secs(10);
/// For a request's head, and so also for an idle connection. It is longer than proxies and clients keep one.
const HEAD_WITHIN: Duration = Duration::from_secs(120);

/// Completes when the server begins to stop. Event streams end then, and their clients resume elsewhere.
type Stopping = Shared<BoxFuture<'static, ()>>;

async fn ready(State(broker): State<Broker>) -> problem::Result<&'static str> {
    Ok(broker.monitoring().check_ready().await.map(|()| "ready\n")?)
}

fn app(broker: Broker, stopping: Stopping) -> Router {
    let docs = SwaggerUi::new("/docs").url("/openapi.json", openapi()).config(Config::default().validator_url("none"));
    Router::from(routes::all())
        .route_layer(middleware::from_fn_with_state(broker.clone(), authorize::authorize))
        .route("/healthz", get(async || "alive\n"))
        .route("/readyz", get(ready))
        .merge(docs)
        .merge(portal::routes())
        .fallback(async || ApiError::new(Code::NotFound, "there is no such route; see /docs/"))
        .method_not_allowed_fallback(async || {
            ApiError::new(Code::MethodNotAllowed, "this route does not take that method")
        })
        .layer(DefaultBodyLimit::max(extract::MAX_BODY))
        .layer(middleware::from_fn_with_state(broker.clone(), browser::security_headers))
        .layer(middleware::from_fn(telemetry::trace_request))
        .layer(Extension(stopping))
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
    let mut server = axum_server::from_tcp(listener)?.handle(handle.clone());
    server.http_builder().http1().timer(TokioTimer::new()).header_read_timeout(HEAD_WITHIN);
    // HTTP/2 is not offered, but a client may speak it unasked.
    let (half, mut builder) = (HEAD_WITHIN / 2, server.http_builder().http2());
    builder.timer(TokioTimer::new()).keep_alive_interval(half).keep_alive_timeout(half);
    let stop = stop.boxed().shared();
    let service = app(broker, stop.clone()).into_make_service_with_connect_info::<SocketAddr>();
    tokio::spawn(async move {
        stop.await;
        tracing::info!("stopping, once the requests under way are answered");
        handle.graceful_shutdown(Some(DRAIN));
    });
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
