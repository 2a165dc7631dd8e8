//! Gives each request an id, a line in the log and a place in the metrics.

use std::{sync::LazyLock, time::Instant};

use axum::{
    extract::Request,
    http::{HeaderName, HeaderValue},
    middleware::Next,
    response::Response,
};
use prometheus_client::{
    metrics::{counter::Counter, family::Family, histogram::Histogram},
    registry::Registry,
};
use tracing::Instrument;
use uuid::Uuid;

use crate::authorize;

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const MAX_ID: usize = 64;
const SECONDS: [f64; 9] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 2.5, 10.0];

static REQUESTS: LazyLock<Family<[(&str, String); 2], Counter>> = LazyLock::new(Family::default);
static DURATIONS: LazyLock<Family<[(&str, &str); 1], Histogram>> =
    LazyLock::new(|| Family::new_with_constructor(|| Histogram::new(SECONDS)));

pub fn register_metrics(registry: &mut Registry) {
    registry.register("http_requests", "Requests to the API", REQUESTS.clone());
    registry.register("http_request_duration_seconds", "The time to the head of the answer", DURATIONS.clone());
}

/// A proxy's or a client's own id is kept, so that their logs and these can be joined.
fn id_of(request: &Request) -> String {
    let plain = |id: &&str| {
        (1..=MAX_ID).contains(&id.len())
            && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    };
    let given = request.headers().get(REQUEST_ID).and_then(|id| id.to_str().ok()).filter(plain);
    given.map_or_else(|| Uuid::now_v7().to_string(), String::from)
}

pub(crate) async fn trace_request(request: Request, next: Next) -> Response {
    let (id, began, reads) = (id_of(&request), Instant::now(), request.method().is_safe());
    let (parts, body) = request.into_parts();
    // The operation, and not the URL, whose query may hold a file's name or a provider's code.
    let operation = authorize::operation(&parts).unwrap_or("other");
    let span = tracing::error_span!("request", request_id = id);
    let mut response = next.run(Request::from_parts(parts, body)).instrument(span.clone()).await;
    let (status, seconds) = (response.status().as_u16(), began.elapsed().as_secs_f64());
    REQUESTS.get_or_create(&[("operation", operation.into()), ("status", status.to_string())]).inc();
    DURATIONS.get_or_create(&[("operation", operation)]).observe(seconds);
    span.in_scope(|| match reads && status < 500 {
        true => tracing::debug!(operation, status, seconds, "answered"),
        false => tracing::info!(operation, status, seconds, "answered"),
    });
    response.headers_mut().extend(HeaderValue::try_from(id).map(|id| (REQUEST_ID, id)));
    response
}
