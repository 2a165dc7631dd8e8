//! A broker's metrics. Those of tasks, links, agents and controllers are the same on every replica.

use axum::{Router, routing::get};
use spanlease_api_types::network::LinkStatus;
use spanlease_broker::{Broker, Metrics};

use super::Scrape;

type Reading = fn(&LinkStatus) -> u64;

const OF_LINKS: [(&str, &str, Reading); 6] = [
    ("link_capacity_bits_per_second", "What the topology gives the link, each way", |link| link.capacity_bps.0),
    ("link_booked_bits_per_second", "What is guaranteed now, in the busier direction", |link| link.booked_bps.0),
    ("link_granted_bits_per_second", "That with the spare capacity handed out", |link| link.load.granted_bps.0),
    ("link_rate_bits_per_second", "What the agents measure", |link| link.load.rate_bps.0),
    ("link_down", "Its controller has reported it down", |link| link.condition.down.into()),
    ("link_suspect", "Agents find a path over it down, and none up", |link| link.load.suspect.into()),
];

fn add(scrape: &mut Scrape, metrics: Metrics) {
    let tasks = metrics.tasks.into_iter().map(|((kind, state), n)| (vec![("kind", kind.into()), ("state", state)], n));
    scrape.gauges("tasks", "Tasks that have not ended", tasks);
    scrape.gauge("tasks_at_risk", "Tasks whose promise is not guaranteed", metrics.at_risk);
    scrape.gauge("tasks_late", "Transfers that are still running after their deadline", metrics.late);
    scrape.gauge("tasks_set_aside", "Unfinished tasks whose record cannot be read", metrics.set_aside);
    let outcomes = ["kept", "missed", "failed"]
        .into_iter()
        .zip(metrics.deadlines)
        .map(|(outcome, n)| (vec![("outcome", outcome.into())], n));
    scrape.gauges("deadlines", "Transfers with a deadline that have ended in the last 30 days", outcomes);
    if let [kept, missed, _] = metrics.deadlines
        && kept + missed > 0
    {
        scrape.fraction(
            "deadlines_kept_ratio",
            "Those that were kept, over those that were kept or missed",
            kept as f64 / (kept + missed) as f64,
        );
    }
    for (name, help, read) in OF_LINKS {
        scrape.gauges(name, help, metrics.links.iter().map(|link| (vec![("link", link.name.to_string())], read(link))));
    }
    let agents = [("online", metrics.agents_online), ("offline", metrics.agents_offline)];
    scrape.gauges("agents", "Agents that are enrolled", agents.map(|(state, n)| (vec![("state", state.into())], n)));
    let controllers = metrics.controllers.into_iter().map(|(name, up)| (vec![("controller", name)], up.into()));
    scrape.gauges("controller_up", "It answered when it was last asked for its list", controllers);
    scrape.gauge("webhook_deliveries_pending", "Deliveries that are still being tried", metrics.deliveries_pending);
}

pub(crate) fn of_broker(broker: Broker) -> Router {
    let metrics = async move || {
        let (metrics, (leads, steps, lag), mut scrape) =
            (broker.monitoring().metrics().await, broker.monitoring().leadership(), Scrape::new());
        spanlease_api::register_metrics(&mut scrape.0);
        scrape.gauge("leader", "This replica is the one that plans", leads);
        scrape.counter("planning_steps", "Steps of the reconciler, of which a leader makes 5 a second or more", steps);
        scrape.fraction("planning_lag_seconds", "How long work has been waiting for the reconciler", lag.as_secs_f64());
        scrape.gauge("database_up", "The database answered this scrape within 3 s", metrics.is_ok());
        metrics.into_iter().for_each(|metrics| add(&mut scrape, metrics));
        scrape.finish()
    };
    Router::new().route("/metrics", get(metrics))
}
