//! Carriers that sell circuits, as mocks that the real broker calls. `make check-carriers` has their traffic validated too.

mod fabric;
mod fabric_mock;
mod nsi;
mod nsi_mock;

use std::time::{Duration, Instant};

use axum::{
    http::StatusCode,
    response::{IntoResponse, Response},
};
use chrono::{SecondsFormat, TimeDelta, Utc};
use serde_json::Value;

use crate::support::*;

const LINE: &str = "line hq aidc 100 controller = 'carrier'";
const TERMS: &str = "--tier 1Mbit/s=0.1 --tier 20Mbit/s=1 --tier 100Mbit/s=3 --lead-time 500ms";

/// What becomes of the next call of some kind.
#[derive(Clone, Copy, PartialEq)]
enum Fault {
    /// It takes effect, and a proxy answers 502.
    Lost,
    /// It takes effect, and is never answered.
    Hangs,
    /// It is answered 429, as is every call for a second.
    Limited,
}

#[derive(Default)]
struct Faults {
    next: Option<(&'static str, Fault)>,
    limited_until: Option<Instant>,
    /// What the broker or the mock has done wrong.
    violations: Vec<String>,
}

impl Faults {
    fn take(&mut self, call: &str) -> Option<Fault> {
        if self.limited_until.is_some_and(|until| Instant::now() < until) {
            self.violations.push(format!("{call} came before Retry-After had passed"));
        }
        let (_, fault) = self.next.take_if(|(kind, _)| *kind == call)?;
        self.limited_until = (fault == Fault::Limited).then(|| Instant::now() + Duration::from_secs(1));
        Some(fault)
    }
}

impl Fault {
    async fn answer(self) -> Response {
        match self {
            Self::Lost => StatusCode::BAD_GATEWAY.into_response(),
            Self::Hangs => std::future::pending().await,
            Self::Limited => (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "1")]).into_response(),
        }
    }
}

/// Reservations need no agents.
fn add_endpoints(cluster: &Cluster, links: &[&str]) {
    cluster.apply(&topology(links)).exits(0);
    cluster.admin("tenant create acme --out acme.context").exits(0);
    for name in ["hq", "aidc"] {
        cluster.admin(&format!("agent invite {name} --site {name} --tenant acme {DECLARED}")).exits(0);
    }
}

fn controller(cluster: &Cluster) -> Value {
    serde_json::from_str::<Value>(&cluster.curl("broker/admin.context", "GET", "/v1/controllers", &[]).1).unwrap()["items"][0].take()
}

fn wait_for_task(cluster: &Cluster, id: &str, what: &str, check: impl Fn(&Value) -> bool) -> Value {
    wait_for(what, || Some(cluster.show(id)).filter(&check))
}

fn wait_until_running(cluster: &Cluster, id: &str) {
    wait_for_task(cluster, id, "its rate", |it| it["state"] == "running" && it["at_risk"] == false);
}

fn wait_for_risk(cluster: &Cluster, id: &str, cause: &str) {
    wait_for_task(cluster, id, cause, |it| it["at_risk"] == true && it["notice"].to_string().contains(cause));
}

fn start_in(seconds: i64) -> String {
    format!("--start {}", (Utc::now() + TimeDelta::seconds(seconds)).to_rfc3339_opts(SecondsFormat::Millis, true))
}

fn start_in_days(days: usize) -> String {
    start_in(days as i64 * 86_400)
}
