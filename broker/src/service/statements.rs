//! A tenant's month, from the meters.

use anyhow::Context;
use chrono::{NaiveDate, Utc};
use spanlease_api_types::{
    tariff::{Money, Prices, Tariff},
    task::TaskKind,
    tenant::Tenant,
    usage::{DayUsage, FixedLine, Month, Statement, StatementLine, Usage},
};
use spanlease_control::Record;
use spanlease_model::{Name, Page, Rate, Time, problem::Failure};
use sqlx::{PgConnection, types::Json};

use super::{Paging, tenants};
use crate::{Broker, Result, User, store::RecordRow};

/// A sum in the database can be larger than any integer here.
#[derive(sqlx::FromRow)]
struct Sums {
    bits: String,
    bytes: String,
}

impl From<Sums> for Usage {
    fn from(sums: Sums) -> Self {
        let [reserved_bit_seconds, delivered_bytes] =
            [sums.bits, sums.bytes].map(|sum| sum.parse().unwrap_or(u64::MAX));
        Self { reserved_bit_seconds, delivered_bytes }
    }
}

#[derive(sqlx::FromRow)]
struct Day {
    day: NaiveDate,
    #[sqlx(flatten)]
    sums: Sums,
}

#[derive(sqlx::FromRow)]
struct Total {
    tasks: i64,
    #[sqlx(flatten)]
    sums: Sums,
    charges: Json<Vec<Money>>,
}

#[derive(sqlx::FromRow)]
struct Line {
    #[sqlx(flatten)]
    record: RecordRow,
    kind: String,
    #[sqlx(flatten)]
    sums: Sums,
    charges: Json<Vec<Money>>,
}

/// Whose statement is meant, and the part of the month that has passed.
async fn subject(
    connection: &mut PgConnection,
    user: User,
    tenant: Option<&Name>,
    month: Month,
) -> Result<(Tenant, [Time; 2])> {
    let account = tenants::account(connection, user, tenant).await?.scope();
    let id = account.ok_or_else(|| Failure::invalid("tenant", "say whose statement you want"))?;
    let [start, end] = month.bounds();
    Ok((tenants::by_id(connection, id).await?, [start, Utc::now().clamp(start, end)]))
}

async fn fixed_lines(
    connection: &mut PgConnection,
    tenant: &Tenant,
    [start, end]: [Time; 2],
) -> Result<Vec<FixedLine>> {
    let query = sqlx::query_as(
        "SELECT to_json(sites), least(max(level), 9e18)::bigint FROM (
             SELECT sites, sum(change) OVER (PARTITION BY sites ORDER BY at) AS level
             FROM meter_spans, LATERAL (VALUES (greatest(began_at, $2), rate_bps), (ended_at, -rate_bps)) edges (at, change)
             WHERE tenant_id = $1 AND ended_at > $2 AND began_at < $3
         ) levels GROUP BY sites HAVING max(level) > 0 ORDER BY sites",
    );
    let rows: Vec<(Json<[Name; 2]>, i64)> = query.bind(tenant.id).bind(start).bind(end).fetch_all(connection).await?;
    Ok(rows.into_iter().map(|(Json(between), peak)| FixedLine { between, peak_rate_bps: Rate(peak as u64) }).collect())
}

impl Broker {
    pub async fn statement(&self, user: User, tenant: Option<&Name>, month: Month) -> Result<Statement> {
        let mut transaction = self.pool().begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await?;
        let (tenant, [start, end]) = subject(&mut transaction, user, tenant, month).await?;
        let query = sqlx::query_as(
            "WITH used AS (SELECT * FROM usage_of($1, $2, $3))
             SELECT count(DISTINCT task_id) AS tasks, coalesce(sum(bits), 0)::text AS bits, coalesce(sum(bytes), 0)::text AS bytes, (
                 SELECT coalesce(json_agg(sums), '[]')
                 FROM (SELECT currency, sum(amount)::text AS amount FROM used WHERE currency <> '' GROUP BY 1 ORDER BY 1) sums
             ) AS charges FROM used",
        );
        let total: Total = query.bind(tenant.id).bind(start).bind(end).fetch_one(&mut *transaction).await?;
        let query = sqlx::query_as(
            "SELECT (since AT TIME ZONE 'UTC')::date AS day, coalesce(sum(bits), 0)::text AS bits, coalesce(sum(bytes), 0)::text AS bytes
             FROM generate_series($2, $3 - interval '1 microsecond', interval '24 hours') since
             LEFT JOIN LATERAL usage_of($1, since, least(since + interval '24 hours', $3)) ON true GROUP BY 1 ORDER BY 1",
        );
        let days: Vec<Day> = query.bind(tenant.id).bind(start).bind(end).fetch_all(&mut *transaction).await?;
        let fixed_lines = fixed_lines(&mut transaction, &tenant, [start, end]).await?;
        let name = tenant.terms.tariff.clone().map_or_else(|| "default".parse(), Ok).context("a tariff's name")?;
        let query = sqlx::query_scalar("SELECT prices FROM tariffs WHERE name = $1").bind(name.as_str());
        let prices: Option<Json<Prices>> = query.fetch_optional(&mut *transaction).await?;
        let peaks = fixed_lines.iter().fold(0, |sum: u64, line| sum.saturating_add(line.peak_rate_bps.0));
        let seconds = (end - start).num_seconds() as u64;
        Ok(Statement {
            tenant: tenant.name,
            month,
            start,
            end,
            closed: end == month.bounds()[1],
            usage: total.sums.into(),
            tasks: total.tasks as u64,
            totals: total.charges.0,
            days: days.into_iter().map(|Day { day, sums }| DayUsage { day, usage: sums.into() }).collect(),
            fixed_lines,
            fixed_line_price: prices
                .map(|Json(prices)| Tariff { name, prices }.of_reservation(Rate(peaks), seconds, 1)),
        })
    }

    /// Oldest first.
    pub async fn statement_lines(
        &self,
        user: User,
        tenant: Option<&Name>,
        month: Month,
        paging: Paging,
    ) -> Result<Page<StatementLine>> {
        let mut connection = self.pool().acquire().await?;
        let (tenant, [start, end]) = subject(&mut connection, user, tenant, month).await?;
        let query = sqlx::query_as(
            "SELECT id, format, record, kind, bits, bytes, charges FROM (
                 SELECT task_id, sum(bits)::text AS bits, sum(bytes)::text AS bytes, coalesce(
                     json_agg(json_build_object('currency', currency, 'amount', amount::text)) FILTER (WHERE currency <> ''), '[]'
                 ) AS charges
                 FROM usage_of($1, $2, $3) WHERE $4::uuid IS NULL OR task_id > $4 GROUP BY 1 ORDER BY 1 LIMIT $5
             ) lines JOIN tasks ON id = task_id ORDER BY id",
        );
        let query = query.bind(tenant.id).bind(start).bind(end).bind(paging.after).bind(paging.rows());
        let view = |line: Line| {
            let (task_id, kind, endpoints, started_at) = match line.record.read() {
                // It is still charged for, so it still has its line.
                Err(_) => {
                    let kind = if line.kind == "reservation" { TaskKind::Reservation } else { TaskKind::Transfer };
                    (line.record.id, kind, Vec::new(), start)
                }
                Ok(Record::Reservation(it)) => (it.id, TaskKind::Reservation, it.endpoints, it.terms.start),
                Ok(Record::Task(it)) => {
                    let started_at = it.created_at.max(it.start());
                    (it.id, TaskKind::Transfer, vec![it.source.name, it.destination.name], started_at)
                }
                Ok(Record::Schedule(it)) => return Err(anyhow::anyhow!("schedule {} has a meter", it.id).into()),
            };
            Ok(StatementLine { task_id, kind, endpoints, started_at, usage: line.sums.into(), charges: line.charges.0 })
        };
        let lines = query.fetch_all(&mut *connection).await?.into_iter().map(view).collect::<Result<_>>()?;
        Ok(paging.page(lines, |line| line.task_id))
    }
}
