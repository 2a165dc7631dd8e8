//! `spanlease statement`

use std::collections::BTreeMap;

use chrono::Utc;
use rust_decimal::Decimal;
use serde::Serialize;
use spanlease_api_types::{
    access::Session,
    tariff::Money,
    usage::{Month, Statement, StatementLine, TenantUsage, Usage},
};
use spanlease_model::{Name, units::format_size};

use super::user::Account;
use crate::{
    client::Client,
    output::{Output, table},
    render::{self, Fields},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Such as 2027-01, in UTC [default: this month]
    month: Option<Month>,
    #[command(flatten)]
    account: Account,
}

#[derive(Serialize)]
struct FullStatement {
    #[serde(flatten)]
    statement: Statement,
    lines: Vec<StatementLine>,
}

fn reserved(usage: Usage) -> String {
    format!("{:.3} Gbit/s-hours", usage.reserved_bit_seconds as f64 / 3600e9)
}

fn row(line: &StatementLine) -> [String; 7] {
    [
        line.task_id.to_string(),
        line.kind.to_string(),
        line.endpoints.iter().map(Name::as_str).collect::<Vec<_>>().join(", "),
        render::time(line.started_at),
        reserved(line.usage),
        format_size(line.usage.delivered_bytes),
        render::money(&line.charges),
    ]
}

fn text(FullStatement { statement, lines }: &FullStatement) -> String {
    let mut fields = Fields::default();
    fields.line("tenant", &statement.tenant);
    fields.line("month", format_args!("{}{}", statement.month, if statement.closed { "" } else { ", so far" }));
    fields.line("reserved", reserved(statement.usage));
    fields.line("delivered", format_size(statement.usage.delivered_bytes));
    fields.line("total", render::money(&statement.totals));
    let peaks = statement
        .fixed_lines
        .iter()
        .map(|it| format!("{} between {} and {}", it.peak_rate_bps, it.between[0], it.between[1]));
    let compared = statement.fixed_line_price.as_ref().zip(peaks.reduce(|all, more| format!("{all}, {more}")));
    fields.maybe("fixed line", compared.map(|(price, peaks)| format!("{price} for {peaks}")));
    let header = ["ID", "KIND", "ENDPOINTS", "STARTED", "RESERVED", "DELIVERED", "CHARGE"];
    if lines.is_empty() {
        fields.text()
    } else {
        format!("{}\n\n{}", fields.text(), table(header, lines.iter().map(row)))
    }
}

fn all_tenants(tenants: &[TenantUsage]) -> String {
    let row = |name: String, tasks: u64, usage: Usage, totals: &[Money]| {
        [name, tasks.to_string(), reserved(usage), format_size(usage.delivered_bytes), render::money(totals)]
    };
    let (mut tasks, mut usage, mut totals, mut rows) =
        (0, Usage::default(), BTreeMap::<&str, Decimal>::new(), Vec::new());
    for it in tenants {
        rows.push(row(
            format!("{}{}", it.tenant, if it.removed { " (removed)" } else { "" }),
            it.tasks,
            it.usage,
            &it.totals,
        ));
        tasks += it.tasks;
        usage.reserved_bit_seconds = usage.reserved_bit_seconds.saturating_add(it.usage.reserved_bit_seconds);
        usage.delivered_bytes = usage.delivered_bytes.saturating_add(it.usage.delivered_bytes);
        for money in &it.totals {
            let total = totals.entry(&money.currency).or_default();
            *total = total.saturating_add(money.amount);
        }
    }
    let totals =
        Vec::from_iter(totals.into_iter().map(|(currency, amount)| Money { amount, currency: currency.into() }));
    rows.push(row("(all)".into(), tasks, usage, &totals));
    table(["TENANT", "TASKS", "RESERVED", "DELIVERED", "CHARGE"], rows)
}

pub(crate) async fn run(client: &Client, args: Args, output: Output) -> anyhow::Result<()> {
    let (route, filter) =
        (format!("/statements/{}", args.month.unwrap_or(Month::of(Utc::now()))), args.account.filter());
    if filter.is_empty() && client.get::<Session>("/session").await?.tenant.is_none() {
        let tenants: Vec<TenantUsage> = client.list(&format!("{route}/tenants"), &[], usize::MAX).await?;
        output.result(&tenants, tenants.iter().map(|it| &it.tenant), || all_tenants(&tenants));
        return Ok(());
    }
    let statement = client.get_with(&route, &filter).await?;
    let whole = FullStatement { statement, lines: client.list(&format!("{route}/lines"), &filter, usize::MAX).await? };
    output.result(&whole, whole.lines.iter().map(|line| line.task_id), || text(&whole));
    Ok(())
}
