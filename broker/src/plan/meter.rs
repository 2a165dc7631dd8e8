//! Works out the meter readings and the samples that follow from a change to a record.

use chrono::{DurationRound, TimeDelta};
use rust_decimal::Decimal;
use spanlease_api_types::{state::State, tariff::Money};
use spanlease_control::{End, Meter, Record, Span, Task};
use spanlease_model::Time;
use spanlease_store::{
    deadlines,
    meters::{DayDelta, Readings, SampleRow, SpanRow},
};

/// A task keeps about this many samples for each doubling of its age.
const SAMPLES_KEPT: i64 = 256;

fn columns(price: Option<&Money>) -> (String, Decimal) {
    price.map(|price| (price.currency.clone(), price.amount)).unwrap_or_default()
}

pub(super) fn read(readings: &mut Readings, before: Option<&Record>, after: &Record, now: Time) {
    let unread = Meter::default();

    for task in after.tasks() {
        let old = before.and_then(|it| it.task(task.header().id)).map_or(&unread, Task::meter);
        read_spans(readings, after, task, old, now);
        if task.meter().delivered() != old.delivered() {
            let delivered_bytes = Decimal::from(task.meter().delivered()) - Decimal::from(old.delivered());
            let (currency, per_tb) = columns(task.meter().price().filter(|_| after.as_transfer().is_some()));
            readings.days.push(DayDelta {
                task_id: after.id(),
                day: now.date_naive(),
                currency,
                tenant_id: task.header().tenant.id,
                delivered_bytes,
                per_tb,
            });
        }
    }
    let has_just_ended = before.is_some_and(|before| !before.state().is_final());
    if let Some((transfer, outcome)) =
        after.as_transfer().filter(|_| has_just_ended).and_then(|it| Some((it, it.deadline_outcome()?)))
    {
        let delta = |(end, is_source): (&End, bool)| deadlines::DayDelta {
            endpoint_id: end.endpoint,
            day: now.date_naive(),
            is_source,
            outcome,
        };
        let (header, destinations) = (transfer.header(), transfer.header().destinations().map(|end| (end, false)));
        readings.deadlines.extend([(&header.source, true)].into_iter().chain(destinations).map(delta));
    }
    let (Some(before), Some(began_at)) = (before, after.began_at()) else { return };
    if [before, after].iter().any(|it| it.state() == State::Running) {
        let new = after.sample(now);
        if new != before.sample(now) || before.state() != State::Running {
            let age = (now - began_at).num_seconds();
            let every = TimeDelta::seconds(1 << (age / SAMPLES_KEPT).max(1).ilog2());
            let slot = now.duration_trunc(every).unwrap_or(now);
            readings.samples.push(SampleRow { task_id: after.id(), slot, body: new });
        }
    }
}

fn read_spans(readings: &mut Readings, record: &Record, task: &Task, old: &Meter, now: Time) {
    let mut sites = task.header().ends().map(|end| &end.site);
    sites.sort();
    let changed = old.spans().iter().zip(task.meter().spans()).enumerate().filter(|(_, (old, new))| old != new);
    for (layer, (old, new)) in changed {
        let over = old.as_ref().filter(|old| new.as_ref().is_none_or(|new| new.since != old.since));
        let ended = |old: &Span| old.until.min(new.as_ref().map_or(now, |new| new.since.min(now))).max(old.since);
        for (span, until) in over.map(|old| (old, ended(old))).into_iter().chain(new.iter().map(|it| (it, it.until))) {
            let (currency, per_gbps_hour) = columns(span.per_gbps_hour.as_ref());
            readings.spans.push(SpanRow {
                part_id: task.header().id,
                layer,
                began_at: span.since,
                ended_at: until,
                task_id: record.id(),
                tenant_id: task.header().tenant.id,
                sites: sites.map(Clone::clone),
                rate_bps: span.rate,
                currency,
                per_gbps_hour,
            });
        }
    }
}
