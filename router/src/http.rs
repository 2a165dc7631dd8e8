//! Takes the broker's signed calls.

use std::{io, net::TcpListener, sync::Arc};

use axum::{
    Json, Router,
    body::Bytes,
    extract::{DefaultBodyLimit, State},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::post,
};
use axum_server::{
    accept::NoDelayAcceptor,
    tls_rustls::{RustlsAcceptor, RustlsConfig},
};
use spanlease_model::controller::{ControllerCall, Holdings};
use standardwebhooks::Webhook;

use crate::controller::Controller;

const MAX_BODY: usize = 256 << 10;

async fn answer(
    State((controller, webhook)): State<(Arc<Controller>, Arc<Webhook>)>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response, (StatusCode, String)> {
    webhook.verify(&body, &headers).map_err(|error| (StatusCode::UNAUTHORIZED, error.to_string()))?;
    match serde_json::from_slice(&body).map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))? {
        ControllerCall::List => Ok(Json(Holdings { allocations: controller.list() }).into_response()),
        ControllerCall::Set { allocation, callback_url } => {
            let callback_url =
                callback_url.parse().map_err(|error| (StatusCode::BAD_REQUEST, format!("callback_url: {error}")))?;
            // In a task of its own, so that a caller who hangs up does not stop it half way.
            let change = tokio::spawn(async move { controller.set(allocation, callback_url).await });
            let decision = change.await.unwrap_or_else(|error| Err(error.into())).map_err(|error| {
                tracing::error!("a change could not be recorded: {error:#}");
                (StatusCode::SERVICE_UNAVAILABLE, "the change could not be recorded".into())
            })?;
            Ok(Json(decision).into_response())
        }
    }
}

pub(crate) async fn serve(
    controller: Arc<Controller>,
    webhook: Webhook,
    listener: TcpListener,
    tls: Option<rustls::ServerConfig>,
) -> io::Result<()> {
    let app = Router::new().route("/", post(answer)).layer(DefaultBodyLimit::max(MAX_BODY));
    let service = app.with_state((controller, Arc::new(webhook))).into_make_service();
    listener.set_nonblocking(true)?;
    let server = axum_server::from_tcp(listener)?;
    match tls.map(|tls| RustlsAcceptor::new(RustlsConfig::from_config(Arc::new(tls)))) {
        Some(tls) => server.acceptor(tls.acceptor(NoDelayAcceptor)).serve(service).await,
        None => server.acceptor(NoDelayAcceptor).serve(service).await,
    }
}
