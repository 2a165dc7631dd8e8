//! A tenant's month, from the meters.

use anyhow::Context;
use chrono::Utc;
use spanlease_api_types::{
    task::TaskKind,
    tenant::Tenant,
    usage::{DayUsage, FixedLine, Month, Statement, StatementLine, TaskUsage, TenantUsage},
};
use spanlease_model::{
    Name, Page, Rate, Time,
    problem::{Code, Failure},
};
use spanlease_store::{
    self as store, Connection, Store,
    statements::{Subject, TaskTotal, Total},
};
use uuid::Uuid;

use super::{accounts, paging::Paging, tariffs};
use crate::{
    Account, Result,
    error::missing,
    plan::{find_record, subject_of},
};

const MAX_HELD: i64 = 100;

/// Whose statement is meant, and the part of the month that has passed.
async fn subject(
    connection: &mut Connection,
    account: Account,
    tenant: Option<&Name>,
    month: Month,
) -> Result<(Tenant, [Time; 2])> {
    let tenant = match (tenant, account.scope()) {
        (Some(name), _) => accounts::find_even_removed(connection, account, name).await?,
        (None, Some(id)) => accounts::by_id(connection, id).await?,
        (None, None) => return Err(Failure::invalid("tenant", "say whose statement you want").into()),
    };
    Ok((tenant, period(connection, month).await?))
}

async fn period(connection: &mut Connection, month: Month) -> Result<[Time; 2]> {
    let ([start, end], kept_from) = (month.bounds(), store::statements::kept_from(connection).await?);
    if start < kept_from && kept_from > Time::UNIX_EPOCH {
        let detail =
            format!("usage from before {} has been deleted, by the broker's --keep-usage", kept_from.format("%Y-%m"));
        return Err(Failure::new(Code::NotFound, detail).into());
    }
    Ok([start, Utc::now().clamp(start, end)])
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

    /// A line for each tenant, oldest first. A removed one has a line only for a month in which it has usage.
    pub async fn of_all_tenants(&self, account: Account, month: Month, paging: Paging) -> Result<Page<TenantUsage>> {
        account.require_operator()?;
        let mut transaction = self.store.begin_snapshot().await?;
        let period = period(&mut transaction, month).await?;
        let tenants = paging.page(store::tenants::names(&mut transaction, paging.range()).await?, |it| it.0);
        let mut items = Vec::new();
        for (tenant_id, tenant, removed) in tenants.items {
            let Total { tasks, usage, charges: totals } =
                store::statements::total(&mut transaction, tenant_id, period).await?;
            items.extend((tasks > 0 || !removed).then_some(TenantUsage {
                tenant_id,
                tenant,
                removed,
                tasks: tasks as u64,
                usage,
                totals,
            }));
        }
        Ok(Page { items, next_cursor: tenants.next_cursor })
    }

    pub async fn of_task(&self, account: Account, id: Uuid) -> Result<TaskUsage> {
        let (mut transaction, now) = (self.store.begin_snapshot().await?, Utc::now());
        let record = find_record(&mut transaction, account, id).await?.ok_or_else(|| missing("task", id))?;
        let first = record.headers().map(|header| header.created_at).min().unwrap_or(now);
        let (usage, charges) =
            store::statements::of_task(&mut transaction, (record.tenant().id, id), [first, now]).await?;
        Ok(TaskUsage { usage, charges, held: store::statements::held(&mut transaction, id, now, MAX_HELD).await? })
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
            let subject = line.subject.or_else(|| line.record.and_then(|(row, kind)| subject_of(&row, &kind)));
            let Subject { is_reservation, endpoints, started_at } =
                subject.with_context(|| format!("task {} has usage and no record", line.id))?;
            let kind = if is_reservation { TaskKind::Reservation } else { TaskKind::Transfer };
            Ok(StatementLine {
                task_id: line.id,
                kind,
                endpoints,
                started_at: started_at.unwrap_or(start),
                usage: line.usage,
                charges: line.charges,
            })
        };
        let lines = rows.into_iter().map(view).collect::<Result<_>>()?;
        Ok(paging.page(lines, |line| line.task_id))
    }
}
