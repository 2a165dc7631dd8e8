//! Writes meters' changes and samples, in the transaction that stores their tasks, so that none is lost or counted twice.

use chrono::{DurationRound, TimeDelta};
use rust_decimal::Decimal;
use serde_json::{Value, json};
use spanlease_api_types::{state::State, tariff::Money, timeline::Sample};
use spanlease_control::{Meter, Record, Span, Task};
use spanlease_model::Time;
use sqlx::PgConnection;

use crate::Result;

/// A task keeps about this many samples for each doubling of its age.
const SAMPLES_KEPT: i64 = 256;

#[derive(Default)]
pub(super) struct Readings {
    spans: Vec<Value>,
    days: Vec<Value>,
    samples: Vec<Value>,
}

fn columns(price: Option<&Money>) -> (&str, Decimal) {
    price.map_or(("", Decimal::ZERO), |price| (&price.currency, price.amount))
}

fn sample(record: &Record, at: Time) -> Sample {
    let delivered = |task: &Task| if task.leg().is_some() { task.meter.delivered } else { task.transferred_bytes() };
    Sample {
        at,
        delivered_bytes: record.tasks().iter().map(delivered).fold(0, u64::saturating_add),
        paths: record.tasks().iter().flat_map(Task::path_samples).collect(),
    }
}

impl Readings {
    pub(super) fn take(&mut self, before: Option<&Record>, after: &Record, now: Time) {
        let unread = Meter::default();
        for (index, task) in after.tasks().iter().enumerate() {
            let old = before.and_then(|before| before.tasks().get(index)).map_or(&unread, |task| &task.meter);
            self.take_spans(after, task, old, now);
            if task.meter.delivered != old.delivered {
                // It falls when what had arrived must be sent again. The statement multiplies by the price.
                let bytes = Decimal::from(task.meter.delivered) - Decimal::from(old.delivered);
                let (currency, per_tb) = columns(task.meter.price.as_ref().filter(|_| task.leg().is_none()));
                self.days.push(json!({
                    "task_id": after.id(), "day": now.date_naive(), "currency": currency, "tenant_id": task.tenant.id,
                    "delivered_bytes": bytes, "amount": per_tb,
                }));
            }
        }
        let (Some(before), Some(first)) = (before, after.tasks().first()) else { return };
        if [before, after].iter().any(|it| it.state() == State::Running) {
            let new = sample(after, now);
            if new != sample(before, now) || before.state() != State::Running {
                let age = (now - first.created_at.max(first.start())).num_seconds();
                let every = TimeDelta::seconds(1 << (age / SAMPLES_KEPT).max(1).ilog2());
                let slot = now.duration_trunc(every).unwrap_or(now);
                self.samples.push(json!({"task_id": after.id(), "slot": slot, "body": new}));
            }
        }
    }

    fn take_spans(&mut self, record: &Record, task: &Task, old: &Meter, now: Time) {
        let mut sites = [&task.source.site, &task.destination.site];
        sites.sort();
        let changed = old.spans.iter().zip(&task.meter.spans).enumerate().filter(|(_, (old, new))| old != new);
        for (layer, (old, new)) in changed {
            let over = old.as_ref().filter(|old| new.as_ref().is_none_or(|new| new.since != old.since));
            let ended = |old: &Span| old.until.min(new.as_ref().map_or(now, |new| new.since.min(now))).max(old.since);
            for (span, until) in
                over.map(|old| (old, ended(old))).into_iter().chain(new.iter().map(|it| (it, it.until)))
            {
                let (currency, per_gbps_hour) = columns(span.per_gbps_hour.as_ref());
                self.spans.push(json!({
                    "part_id": task.id, "layer": layer, "began_at": span.since, "ended_at": until, "task_id": record.id(),
                    "tenant_id": task.tenant.id, "sites": sites, "rate_bps": span.rate, "currency": currency,
                    "per_gbps_hour": per_gbps_hour,
                }));
            }
        }
    }

    /// After the records, to which its rows refer.
    pub(super) async fn save(self, connection: &mut PgConnection) -> Result<()> {
        if self.spans.is_empty() && self.days.is_empty() && self.samples.is_empty() {
            return Ok(());
        }
        sqlx::query(
            "WITH spans AS (
                 INSERT INTO meter_spans SELECT * FROM jsonb_populate_recordset(NULL::meter_spans, $1)
                 ON CONFLICT (part_id, layer, began_at) DO UPDATE SET ended_at = excluded.ended_at,
                     rate_bps = excluded.rate_bps, currency = excluded.currency, per_gbps_hour = excluded.per_gbps_hour
             ), days AS (
                 INSERT INTO meter_days AS old
                 SELECT task_id, day, currency, tenant_id, sum(delivered_bytes), sum(delivered_bytes * amount * 1e-12)
                 FROM jsonb_populate_recordset(NULL::meter_days, $2) GROUP BY 1, 2, 3, 4
                 ON CONFLICT (task_id, day, currency) DO UPDATE
                 SET delivered_bytes = old.delivered_bytes + excluded.delivered_bytes, amount = old.amount + excluded.amount
             )
             INSERT INTO samples SELECT * FROM jsonb_populate_recordset(NULL::samples, $3)
             ON CONFLICT (task_id, slot) DO UPDATE SET body = excluded.body",
        )
        .bind(Value::from(self.spans))
        .bind(Value::from(self.days))
        .bind(Value::from(self.samples))
        .execute(connection)
        .await?;
        Ok(())
    }
}
