//! How many deadlines were kept, by endpoint and day.

use chrono::NaiveDate;
use serde::Serialize;
use spanlease_api_types::endpoint::Deadlines;
use sqlx::query;
use uuid::Uuid;

use crate::{Connection, Json, Result, Store};

/// What is to be added to a row of `deadline_days`. The fields have the columns' names.
#[derive(Serialize)]
pub struct DayDelta {
    pub endpoint_id: Uuid,
    pub day: NaiveDate,
    pub is_source: bool,
    #[serde(flatten)]
    pub outcome: Deadlines,
}

/// Call this in the transaction that ends the transfers, so that none is counted twice.
pub(crate) async fn add(transaction: &mut Connection, deltas: &[DayDelta]) -> Result<()> {
    if !deltas.is_empty() {
        query!(
            "INSERT INTO deadline_days AS old
             SELECT endpoint_id, day, is_source, sum(kept), sum(missed), sum(failed), sum(delivered_bytes), sum(promised_ms), sum(taken_ms)
             FROM jsonb_populate_recordset(NULL::deadline_days, $1) GROUP BY 1, 2, 3
             ON CONFLICT (endpoint_id, day, is_source) DO UPDATE SET
                 kept = old.kept + excluded.kept, missed = old.missed + excluded.missed, failed = old.failed + excluded.failed,
                 delivered_bytes = old.delivered_bytes + excluded.delivered_bytes,
                 promised_ms = old.promised_ms + excluded.promised_ms, taken_ms = old.taken_ms + excluded.taken_ms",
            Json(deltas) as _,
        )
        .execute(transaction)
        .await?;
    }
    Ok(())
}

/// Of the last 30 days. An endpoint that has had none is left out.
pub async fn of_endpoints(connection: &mut Connection, endpoints: &[Uuid]) -> Result<Vec<(Uuid, Deadlines)>> {
    query!(
        r#"SELECT endpoint_id, to_json(sums) AS "sums!: Json<Deadlines>" FROM (
               SELECT endpoint_id, sum(kept) AS kept, sum(missed) AS missed, sum(failed) AS failed,
                   least(sum(delivered_bytes), 9e18)::bigint AS delivered_bytes, sum(promised_ms) AS promised_ms, sum(taken_ms) AS taken_ms
               FROM deadline_days WHERE endpoint_id = ANY($1) AND day > (now() AT TIME ZONE 'UTC')::date - 30 GROUP BY 1
           ) sums"#,
        endpoints,
    )
    .map(|row| (row.endpoint_id, row.sums.0))
    .fetch_all(connection)
    .await
}

/// How many of the last 30 days were kept, missed and failed.
pub async fn count(store: &Store) -> Result<[i64; 3]> {
    query!(
        r#"SELECT coalesce(sum(kept), 0)::bigint AS "kept!", coalesce(sum(missed), 0)::bigint AS "missed!",
               coalesce(sum(failed), 0)::bigint AS "failed!"
           FROM deadline_days WHERE is_source AND day > (now() AT TIME ZONE 'UTC')::date - 30"#
    )
    .map(|row| [row.kept, row.missed, row.failed])
    .fetch_one(&store.pool)
    .await
}
