//! An endpoint as text for people: what promises count on, and how they have held.

use std::time::Duration;

use spanlease_api_types::endpoint::{Capacity, CapacitySource, Deadlines, Endpoint};
use spanlease_model::Rate;

use super::{Fields, time};
use crate::output::table;

fn row(capacity: &Capacity) -> [String; 5] {
    let source = match capacity.source {
        CapacitySource::Declared => "declared".into(),
        CapacitySource::Assumed => "assumed".into(),
        CapacitySource::SelfTest => "self-test".into(),
        CapacitySource::Reached => "reached by a transfer".into(),
        CapacitySource::Transfers => format!("transfers ({})", capacity.samples),
    };
    [
        capacity.figure.to_string().replace('_', " "),
        capacity.figure.format(capacity.planned),
        source,
        capacity.measured.map_or("-".into(), |value| capacity.figure.format(value)),
        capacity.measured_at.map_or("-".into(), time),
    ]
}

pub(crate) fn endpoint(endpoint: &Endpoint) -> String {
    let Deadlines { kept, missed, failed, delivered_bytes, promised_ms, taken_ms } = endpoint.deadlines;
    let (mut fields, online) = (Fields::default(), endpoint.agents.iter().filter(|agent| agent.online).count());
    fields.line("endpoint", format!("{}/{} at site {}", endpoint.tenant, endpoint.name, endpoint.site));
    fields.line("agents", format!("{online} of {} online", endpoint.agents.len()));
    fields.maybe("tasks", endpoint.max_tasks.map(|most| format!("at most {most} at once")));
    fields.line("deadlines", format!("{kept} kept, {missed} missed and {failed} failed in the last 30 days"));
    let [promised, delivered] =
        [promised_ms, taken_ms].map(|ms| Rate::of(delivered_bytes, Duration::from_millis(ms.max(1))));
    fields.maybe("rate", (delivered_bytes > 0).then(|| format!("{promised} promised, and {delivered} delivered")));
    fields.block(table(["FIGURE", "PLANNED", "FROM", "LAST MEASURED", "AT"], endpoint.capacity.iter().map(row)));
    fields.text()
}
