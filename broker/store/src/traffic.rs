//! What others have sent on shared links: the readings, and the hourly means that forecasts are learnt from.

use spanlease_api_types::network::TrafficReading;
use spanlease_model::{Name, Rate, Time};
use sqlx::query;

use crate::{Connection, Json, Result, Text};

pub type History = Vec<(Time, Rate)>;

pub async fn add(connection: &mut Connection, readings: &[TrafficReading]) -> Result<()> {
    query!(
        "INSERT INTO traffic_readings
         SELECT link, date_trunc('minute', at, 'UTC'), max(rate_bps) FROM jsonb_populate_recordset(NULL::traffic_readings, $1) GROUP BY 1, 2
         ON CONFLICT (link, at) DO UPDATE SET rate_bps = excluded.rate_bps",
        Json(readings) as _,
    )
    .execute(connection)
    .await
    .map(drop)
}

/// The mean of each hour from `since` on that has ended, oldest first.
pub async fn hourly(connection: &mut Connection, link: &Name, since: Time) -> Result<History> {
    query!(
        r#"SELECT date_trunc('hour', at, 'UTC') AS "hour!", avg(rate_bps)::bigint AS "mean!" FROM traffic_readings
           WHERE link = $1 AND at >= date_trunc('hour', $2::timestamptz, 'UTC') AND at < date_trunc('hour', now(), 'UTC')
           GROUP BY 1 ORDER BY 1"#,
        link.as_str(),
        since,
    )
    .map(|row| (row.hour, Rate(row.mean as u64)))
    .fetch_all(connection)
    .await
}

/// Returns whether it differs from what the link had. An empty one is not stored.
pub async fn set_history(transaction: &mut Connection, link: &Name, history: &History) -> Result<bool> {
    let Some((last_hour, _)) = history.last() else { return Ok(false) };
    let stored = query!(
        "INSERT INTO traffic_histories AS old VALUES ($1, $2, $3)
         ON CONFLICT (link) DO UPDATE SET last_hour = $2, hours = $3 WHERE old.hours <> $3",
        link.as_str(),
        last_hour,
        Json(history) as _,
    );
    Ok(stored.execute(transaction).await?.rows_affected() > 0)
}

pub async fn histories(connection: &mut Connection) -> Result<Vec<(Name, History)>> {
    query!(r#"SELECT link AS "link: Text<Name>", hours AS "hours: Json<History>" FROM traffic_histories"#)
        .map(|row| (row.link.0, row.hours.0))
        .fetch_all(connection)
        .await
}

/// Deletes the histories that have had no reading for a week, and returns whether there were any.
pub async fn delete_stale(transaction: &mut Connection) -> Result<bool> {
    let deleted = query!("DELETE FROM traffic_histories WHERE last_hour < now() - interval '7 days'");
    Ok(deleted.execute(transaction).await?.rows_affected() > 0)
}
