//! What tasks have reserved and delivered, for statements, and samples of their rates, for charts.

use chrono::NaiveDate;
use rust_decimal::Decimal;
use serde::Serialize;
use spanlease_api_types::timeline::Sample;
use spanlease_model::{Name, Rate, Time};
use sqlx::{query, query_scalar};
use uuid::Uuid;

use crate::{Connection, Json, Result, Store, deadlines};

/// A row of `meter_spans`. The fields have the columns' names.
#[derive(Serialize)]
pub struct SpanRow {
    pub part_id: Uuid,
    pub layer: usize,
    pub began_at: Time,
    pub ended_at: Time,
    pub task_id: Uuid,
    pub tenant_id: Uuid,
    pub sites: [Name; 2],
    pub rate_bps: Rate,
    pub currency: String,
    pub per_gbps_hour: Decimal,
}

/// What is to be added to a row of `meter_days`.
#[derive(Serialize)]
pub struct DayDelta {
    pub task_id: Uuid,
    pub day: NaiveDate,
    pub currency: String,
    pub tenant_id: Uuid,
    /// It is negative when what had arrived must be sent again.
    pub delivered_bytes: Decimal,
    #[serde(rename = "amount")]
    pub per_tb: Decimal,
}

/// A row of `samples`.
#[derive(Serialize)]
pub struct SampleRow {
    pub task_id: Uuid,
    pub slot: Time,
    pub body: Sample,
}

#[derive(Default)]
pub struct Readings {
    pub spans: Vec<SpanRow>,
    pub days: Vec<DayDelta>,
    pub samples: Vec<SampleRow>,
    pub deadlines: Vec<deadlines::DayDelta>,
}

impl Readings {
    /// Call this after the tasks have been saved, and in the same transaction, so that nothing is counted twice.
    pub async fn save(&self, transaction: &mut Connection) -> Result<()> {
        deadlines::add(transaction, &self.deadlines).await?;
        if self.spans.is_empty() && self.days.is_empty() && self.samples.is_empty() {
            return Ok(());
        }
        query!(
            "WITH spans AS (
                 INSERT INTO meter_spans SELECT * FROM jsonb_populate_recordset(NULL::meter_spans, $1)
                 ON CONFLICT (part_id, layer, began_at) DO UPDATE SET ended_at = excluded.ended_at,
                     rate_bps = excluded.rate_bps, currency = excluded.currency, per_gbps_hour = excluded.per_gbps_hour
             ), days AS (
                 INSERT INTO meter_days AS old
                 SELECT task_id, day, currency, tenant_id, sum(delivered_bytes), sum(delivered_bytes * amount * 1e-12)
                 FROM jsonb_populate_recordset(NULL::meter_days, $2) GROUP BY 1, 2, 3, 4
                 ON CONFLICT (task_id, day, currency) DO UPDATE
                 SET delivered_bytes = old.delivered_bytes + excluded.delivered_bytes,
                     amount = old.amount + excluded.amount
             )
             INSERT INTO samples SELECT * FROM jsonb_populate_recordset(NULL::samples, $3)
             ON CONFLICT (task_id, slot) DO UPDATE SET body = excluded.body",
            Json(&self.spans) as _,
            Json(&self.days) as _,
            Json(&self.samples) as _,
        )
        .execute(transaction)
        .await?;
        Ok(())
    }
}

/// The last `limit`, oldest first.
pub async fn samples(
    store: &Store,
    scope: Option<Uuid>,
    task: Uuid,
    after: Option<Time>,
    limit: i64,
) -> Result<Vec<Sample>> {
    let rows = query_scalar!(
        r#"SELECT body AS "body: Json<Sample>" FROM samples JOIN tasks ON tasks.id = task_id
           WHERE task_id = $1 AND ($2::uuid IS NULL OR tenant_id = $2)
               AND ($3::text IS NULL OR (body->>'at')::timestamptz > $3::timestamptz)
           ORDER BY slot DESC LIMIT $4"#,
        task,
        scope,
        // As text, so that PostgreSQL rounds both times alike. Bound as a time, this one would be cut short instead.
        after.map(|after| after.to_rfc3339()),
        limit,
    )
    .fetch_all(&store.pool)
    .await?;
    Ok(rows.into_iter().rev().map(|sample| sample.0).collect())
}
