//! An agent's metrics and health.

use axum::{Router, extract::State, http::StatusCode, response::IntoResponse, routing::get};
use spanlease_agent::Monitor;

use super::Scrape;

async fn metrics(State(monitor): State<Monitor>) -> impl IntoResponse {
    let (metrics, mut scrape) = (monitor.read(), Scrape::new());
    scrape.gauge("agent_connected", "It has a connection to the broker", metrics.connected);
    scrape.gauge("agent_grants", "Grants that it is working under", metrics.grants() as u64);
    let paths =
        metrics.paths().map(|it| (vec![("state", it.state.to_string()), ("transport", it.transport.to_string())], 1));
    scrape.gauges("agent_paths", "The paths of those grants", paths);
    let rate: u64 = metrics.paths().map(|path| path.rate_bps.0).sum();
    scrape.gauge("agent_send_bits_per_second", "What it sends and has acknowledged", rate);
    scrape.counter(
        "agent_received_bytes",
        "Bytes of files and streams that have arrived here",
        metrics.delivered_bytes,
    );
    scrape.counter("agent_sent_packets", "Packets sent", metrics.sent_packets);
    scrape.counter("agent_lost_packets", "Those of them that were lost", metrics.lost_packets);
    scrape.counter("agent_path_failures", "How often a path has gone down", metrics.path_failures);
    scrape.finish()
}

async fn ready(State(monitor): State<Monitor>) -> impl IntoResponse {
    match monitor.read().connected {
        true => (StatusCode::OK, "ready\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "no connection to the broker\n"),
    }
}

pub(crate) fn of_agent(monitor: Monitor) -> Router {
    let routes = Router::new().route("/metrics", get(metrics)).route("/readyz", get(ready));
    routes.route("/healthz", get(async || "alive\n")).with_state(monitor)
}
