//! Sums of a tenant's meters over a period that begins at midnight, UTC.

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};
use spanlease_api_types::{tariff::Money, usage::Usage};
use spanlease_model::{Name, Rate, Time, rates::RateStep};
use sqlx::query;
use uuid::Uuid;

use crate::{Connection, Json, PageRange, Result, tasks::RecordRow};

pub struct Total {
    pub tasks: i64,
    pub usage: Usage,
    pub charges: Vec<Money>,
}

/// What a line says of its task. It is stored once the task has been deleted.
#[derive(Debug, Serialize, Deserialize)]
pub struct Subject {
    pub is_reservation: bool,
    pub endpoints: Vec<Name>,
    /// `None` if its record could not be read.
    pub started_at: Option<Time>,
}

pub struct TaskTotal {
    pub id: Uuid,
    /// With its kind.
    pub record: Option<(RecordRow, String)>,
    pub subject: Option<Subject>,
    pub usage: Usage,
    pub charges: Vec<Money>,
}

/// The sums come as text, since one can be larger than any integer here.
fn usage(bits: &str, bytes: &str) -> Usage {
    let [reserved_bit_seconds, delivered_bytes] = [bits, bytes].map(|sum| sum.parse().unwrap_or(u64::MAX));
    Usage { reserved_bit_seconds, delivered_bytes }
}

pub async fn total(connection: &mut Connection, tenant: Uuid, [start, end]: [Time; 2]) -> Result<Total> {
    query!(
        r#"WITH used AS (SELECT * FROM usage_of($1, $2, $3))
           SELECT count(DISTINCT task_id) AS "tasks!",
               coalesce(sum(bits), 0)::text AS "bits!", coalesce(sum(bytes), 0)::text AS "bytes!", (
                   SELECT coalesce(json_agg(sums), '[]') FROM (
                       SELECT currency, sum(amount)::text AS amount FROM used WHERE currency <> '' GROUP BY 1 ORDER BY 1
                   ) sums
               ) AS "charges!: Json<Vec<Money>>"
           FROM used"#,
        tenant,
        start,
        end,
    )
    .map(|row| Total { tasks: row.tasks, usage: usage(&row.bits, &row.bytes), charges: row.charges.0 })
    .fetch_one(connection)
    .await
}

pub async fn by_day(
    connection: &mut Connection,
    tenant: Uuid,
    [start, end]: [Time; 2],
) -> Result<Vec<(NaiveDate, Usage)>> {
    query!(
        r#"SELECT (since AT TIME ZONE 'UTC')::date AS "day!",
               coalesce(sum(bits), 0)::text AS "bits!", coalesce(sum(bytes), 0)::text AS "bytes!"
           FROM generate_series($2::timestamptz, $3::timestamptz - interval '1 microsecond', interval '24 hours') since
           LEFT JOIN LATERAL usage_of($1, since, least(since + interval '24 hours', $3)) ON true
           GROUP BY 1 ORDER BY 1"#,
        tenant,
        start,
        end,
    )
    .map(|row| (row.day, usage(&row.bits, &row.bytes)))
    .fetch_all(connection)
    .await
}

/// Oldest first. The period lies within one month, and begins with it.
pub async fn by_task(
    connection: &mut Connection,
    tenant: Uuid,
    [start, end]: [Time; 2],
    page: PageRange,
) -> Result<Vec<TaskTotal>> {
    query!(
        r#"SELECT task_id AS "id!", format AS "format?", record AS "record?", kind AS "kind?", subject AS "subject?: Json<Subject>",
               bits AS "bits!", bytes AS "bytes!", charges AS "charges!: Json<Vec<Money>>"
           FROM (
               SELECT task_id, sum(bits)::text AS bits, sum(bytes)::text AS bytes, coalesce(
                   json_agg(json_build_object('currency', currency, 'amount', amount::text))
                       FILTER (WHERE currency <> ''),
                   '[]'
               ) AS charges
                              FROM usage_of($1, $2, $3) WHERE task_id = ANY(ARRAY(
                   (SELECT DISTINCT task_id FROM meter_days
                    WHERE tenant_id = $1 AND date_trunc('month', day::timestamp) = month_of($2) AND task_id > $4
                        AND day < $3 AT TIME ZONE 'UTC'
                    ORDER BY 1 LIMIT $5)
                   UNION
                   (SELECT DISTINCT task_id FROM meter_spans
                    WHERE tenant_id = $1 AND month_of(began_at) = month_of($2) AND task_id > $4
                        AND began_at < least(ended_at, $3) AND rate_bps > 0
                    ORDER BY 1 LIMIT $5)
                   UNION
                   SELECT task_id FROM meter_spans
                   WHERE tenant_id = $1 AND month_of(began_at) < month_of(ended_at) AND task_id > $4
                       AND began_at < $2 AND ended_at > $2 AND rate_bps > 0
                   ORDER BY 1 LIMIT $5
               ))
               GROUP BY 1

           ) lines LEFT JOIN tasks ON id = task_id LEFT JOIN statement_subjects USING (task_id) ORDER BY task_id"#,
        tenant,
        start,
        end,
                page.after.unwrap_or_default(),
        page.rows,
    )
    .map(|row| TaskTotal {
        id: row.id,
        record: row.format.zip(row.record).map(|(format, record)| RecordRow { id: row.id, format, record }).zip(row.kind),
        subject: row.subject.map(|it| it.0),
        usage: usage(&row.bits, &row.bytes),
        charges: row.charges.0,
    })
    .fetch_all(connection)
    .await
}

/// For each pair of sites, the most that was guaranteed between them at one time, or if that is more, the mean of all that
/// was reserved on the busiest day. A burst on spare capacity could have waited.
pub async fn peak_rates(
    connection: &mut Connection,
    tenant: Uuid,
    [start, end]: [Time; 2],
) -> Result<Vec<([Name; 2], Rate)>> {
    query!(
        r#"WITH spans AS (SELECT * FROM meter_spans WHERE tenant_id = $1 AND ended_at > $2 AND began_at < $3)
           SELECT to_json(sites) AS "pair!: Json<[Name; 2]>", least(ceil(max(level)), 9e18)::bigint AS "peak!" FROM (
               SELECT sites, sum(change) OVER (PARTITION BY sites ORDER BY at) AS level
               FROM spans, LATERAL (VALUES (greatest(began_at, $2), rate_bps), (ended_at, -rate_bps)) edges (at, change)
               WHERE layer = 0
               UNION ALL
               SELECT sites, sum(rate_bps * extract(epoch FROM least(ended_at, $3, day + interval '24 hours')
                                                             - greatest(began_at, day))) / 86400
               FROM spans, generate_series(
                   date_trunc('day', greatest(began_at, $2), 'UTC'), least(ended_at, $3), interval '24 hours'
               ) day
               GROUP BY sites, day
           ) levels GROUP BY sites HAVING max(level) > 0 ORDER BY sites"#,
        tenant,
        start,
        end,
    )
    .map(|row| (row.pair.0, Rate(row.peak as u64)))
    .fetch_all(connection)
    .await
}

/// Usage from before this has been deleted.
pub async fn kept_from(connection: &mut Connection) -> Result<Time> {
    query!("SELECT usage_kept_from FROM planner").map(|row| row.usage_kept_from).fetch_one(connection).await
}

/// The sum of one task's lines, in the months from `first` until `now`.
pub async fn of_task(
    connection: &mut Connection,
    (tenant, task): (Uuid, Uuid),
    [first, now]: [Time; 2],
) -> Result<(Usage, Vec<Money>)> {
    query!(
r#"WITH used AS (
               SELECT line.* FROM generate_series(month_of($3), month_of($4), interval '1 month') month,
                   usage_of($1, month AT TIME ZONE 'UTC', least((month + interval '1 month') AT TIME ZONE 'UTC', $4)) line
               WHERE task_id = $2
           )
           SELECT coalesce(sum(bits), 0)::text AS "bits!", coalesce(sum(bytes), 0)::text AS "bytes!", (
               SELECT coalesce(json_agg(sums), '[]') FROM (
                   SELECT currency, sum(amount)::text AS amount FROM used WHERE currency <> '' GROUP BY 1 ORDER BY 1
               ) sums
           ) AS "charges!: Json<Vec<Money>>"
           FROM used"#,
tenant,
task,
first,
now,
)
.map(|row| (usage(&row.bits, &row.bytes), row.charges.0))
.fetch_one(connection)
.await
}

/// The guaranteed rates of all a task's parts together, until `now`.
pub async fn held(connection: &mut Connection, task: Uuid, now: Time, limit: i64) -> Result<Vec<RateStep>> {
    query!(
        r#"SELECT at AS "start!", until AS "end!", least(level, 9e18)::bigint AS "rate!" FROM (
               SELECT at, lead(at) OVER (ORDER BY at) AS until, sum(sum(change)) OVER (ORDER BY at) AS level
               FROM meter_spans,
                    LATERAL (VALUES (began_at, rate_bps), (least(ended_at, $2), -rate_bps)) edges (at, change)
               WHERE task_id = $1 AND layer = 0 AND began_at < least(ended_at, $2)
               GROUP BY at HAVING sum(change) <> 0
           ) steps WHERE level > 0 AND until IS NOT NULL ORDER BY at LIMIT $3"#,
        task,
        now,
        limit,
    )
    .map(|row| RateStep { start: row.start, end: row.end, rate_bps: Rate(row.rate as u64) })
    .fetch_all(connection)
    .await
}
