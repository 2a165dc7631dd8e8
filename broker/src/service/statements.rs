//! A tenant's month, from the meters.

use chrono::Utc;
use spanlease_api_types::{
    task::TaskKind,
    tenant::Tenant,
    usage::{DayUsage, FixedLine, Month, Statement, StatementLine},
};
use spanlease_control::Record;
use spanlease_model::{Name, Page, Rate, Time, problem::Failure};
use spanlease_store::{self as store, Connection, Store, statements::TaskTotal};

use super::{paging::Paging, tariffs, tenants};
use crate::{Account, Result, plan::read_record};

/// Whose statement is meant, and the part of the month that has passed.
async fn subject(
    connection: &mut Connection,
    account: Account,
    tenant: Option<&Name>,
    month: Month,
) -> Result<(Tenant, [Time; 2])> {
    let account = tenants::target_account(connection, account, tenant).await?.scope();
    let id = account.ok_or_else(|| Failure::invalid("tenant", "say whose statement you want"))?;
    let [start, end] = month.bounds();
    Ok((tenants::by_id(connection, id).await?, [start, Utc::now().clamp(start, end)]))
}

pub struct Statements<'a> {
    pub(crate) store: &'a Store,
}

impl Statements<'_> {
    pub async fn get(&self, account: Account, tenant: Option<&Name>, month: Month) -> Result<Statement> {
        let mut transaction = self.store.begin_snapshot().await?;
        let (tenant, [start, end]) = subject(&mut transaction, account, tenant, month).await?;
        let total = store::statements::total(&mut transaction, tenant.id, [start, end]).await?;
        let days = store::statements::by_day(&mut transaction, tenant.id, [start, end]).await?;
        let peak_rates = store::statements::peak_rates(&mut transaction, tenant.id, [start, end]).await?;
        let fixed_lines =
            Vec::from_iter(peak_rates.into_iter().map(|(between, peak_rate_bps)| FixedLine { between, peak_rate_bps }));
        let tariff = tariffs::of_tenant(&mut transaction, &tenant.terms).await?;
        let peaks = fixed_lines.iter().fold(0, |sum: u64, line| sum.saturating_add(line.peak_rate_bps.0));
        let seconds = (end - start).num_seconds() as u64;
        Ok(Statement {
            tenant: tenant.name,
            month,
            start,
            end,
            closed: end == month.bounds()[1],
            usage: total.usage,
            tasks: total.tasks as u64,
            totals: total.charges,
            days: days.into_iter().map(|(day, usage)| DayUsage { day, usage }).collect(),
            fixed_lines,
            fixed_line_price: tariff.map(|tariff| tariff.of_reservation(Rate(peaks), seconds, 1)),
        })
    }

    /// Oldest first.
    pub async fn lines(
        &self,
        account: Account,
        tenant: Option<&Name>,
        month: Month,
        paging: Paging,
    ) -> Result<Page<StatementLine>> {
        let mut connection = self.store.connection().await?;
        let (tenant, [start, end]) = subject(&mut connection, account, tenant, month).await?;
        let rows = store::statements::by_task(&mut connection, tenant.id, [start, end], paging.range()).await?;
        let view = |line: TaskTotal| {
            let (task_id, kind, endpoints, started_at) = match read_record(&line.record) {
                // It is still charged for, so it still has its line.
                Err(_) => {
                    let kind = if line.kind == "reservation" { TaskKind::Reservation } else { TaskKind::Transfer };
                    (line.record.id, kind, Vec::new(), start)
                }
                Ok(Record::Reservation(it)) => {
                    (line.record.id, TaskKind::Reservation, it.endpoints().to_vec(), it.terms().start)
                }
                Ok(Record::Transfer(it)) => {
                    let endpoints = it.header().ends().map(|end| end.name.clone());
                    (line.record.id, TaskKind::Transfer, endpoints.into(), it.began_at())
                }
                Ok(other) => return Err(anyhow::anyhow!("{} {} has a meter", other.kind_name(), other.id()).into()),
            };
            Ok(StatementLine { task_id, kind, endpoints, started_at, usage: line.usage, charges: line.charges })
        };
        let lines = rows.into_iter().map(view).collect::<Result<_>>()?;
        Ok(paging.page(lines, |line| line.task_id))
    }
}
