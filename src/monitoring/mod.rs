//! Prometheus metrics, on a listener of their own since they need no token.

mod agent;
mod broker;

use std::net::SocketAddr;

use anyhow::Context;
use axum::{Router, http::header, response::IntoResponse};
use prometheus_client::{
    encoding::text,
    metrics::{counter::ConstCounter, family::Family, gauge::Gauge},
    registry::Registry,
};

pub(crate) use self::{agent::of_agent, broker::of_broker};

#[derive(clap::Args)]
pub(crate) struct Listen {
    /// Serve Prometheus metrics at /metrics on this address, by plain HTTP and without a token
    #[arg(long, value_name = "ADDR:PORT")]
    metrics_listen: Option<SocketAddr>,
}

impl Listen {
    /// Serves in the background, if that has been asked for.
    pub(crate) async fn start(&self, routes: Router) -> anyhow::Result<()> {
        let Some(address) = self.metrics_listen else { return Ok(()) };
        let listener =
            tokio::net::TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
        tracing::info!("metrics are at http://{}/metrics", listener.local_addr()?);
        tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(())
    }
}

type Labels = Vec<(&'static str, String)>;

/// One scrape's answer. It is made anew each time, so that nothing lingers of a link or a controller that has gone.
struct Scrape(Registry);

impl Scrape {
    fn new() -> Self {
        let mut scrape = Self(Registry::with_prefix("spanlease"));
        let release = vec![("version", env!("CARGO_PKG_VERSION").into())];
        scrape.gauges("build_info", "The release that is running", [(release, 1)]);
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let resident =
            status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB")?.trim().parse().ok());
        if let Some(kibibytes) = resident {
            scrape.gauge("resident_memory_bytes", "The process's memory", u64::saturating_mul(kibibytes, 1024));
        }
        scrape
    }

    fn gauge(&mut self, name: &str, help: &str, value: impl Into<u64>) {
        self.0.register(name, help, prometheus_client::metrics::gauge::ConstGauge::new(value.into() as i64));
    }

    fn fraction(&mut self, name: &str, help: &str, value: f64) {
        self.0.register(name, help, prometheus_client::metrics::gauge::ConstGauge::new(value));
    }

    fn gauges(&mut self, name: &str, help: &str, values: impl IntoIterator<Item = (Labels, u64)>) {
        let family = Family::<Labels, Gauge>::default();
        for (labels, value) in values {
            family.get_or_create(&labels).inc_by(value as i64);
        }
        self.0.register(name, help, family);
    }

    fn counter(&mut self, name: &str, help: &str, value: u64) {
        self.0.register(name, help, ConstCounter::new(value));
    }

    fn finish(self) -> impl IntoResponse {
        let mut body = String::new();
        let _ = text::encode(&mut body, &self.0);
        ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], body)
    }
}
