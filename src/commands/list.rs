//! `spanlease list`

use serde::Serialize;
use spanlease_api_types::{
    access::Session,
    reservation::Reservation,
    schedule::Schedule,
    task::Task,
    transfer::{Place, Transfer},
};
use spanlease_model::{EndpointRef, Name, Time, units::format_size};

use super::tasks::Id;
use crate::{
    client::Client,
    output::{Output, table_without},
    parse, render,
};

const STATES: [&str; 9] =
    ["scanning", "scheduled", "running", "paused", "succeeded", "partial", "failed", "refused", "cancelled"];

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Kinds {
    Transfers,
    Reservations,
    Schedules,
}

#[derive(clap::Args)]
pub(crate) struct Args {
    #[arg(default_value = "transfers")]
    kind: Kinds,
    /// Only those in one of these states, with commas between
    #[arg(long, value_parser = STATES, value_delimiter = ',')]
    state: Vec<String>,
    /// Only those whose promise is at risk now
    #[arg(long)]
    at_risk: bool,
    /// Only those with this label, or with any value under this name; repeatable
    #[arg(long, value_name = "NAME[=VALUE]")]
    label: Vec<String>,
    /// Only those submitted from then on, such as 24h for a day ago, or 2027-01-31
    #[arg(long, value_parser = parse::past_time, value_name = "TIME")]
    since: Option<Time>,
    /// Only those submitted before then
    #[arg(long, value_parser = parse::past_time, value_name = "TIME")]
    until: Option<Time>,
    /// Only those with this at either end
    #[arg(long, value_name = "[TENANT/]ENDPOINT")]
    endpoint: Option<EndpointRef>,
    /// Only those that are booked on this link, have sent over it, or have lost their booking on it
    #[arg(long)]
    link: Option<Name>,
    /// For an operator: only this tenant's
    #[arg(long)]
    tenant: Option<Name>,
    /// Only the runs of this schedule
    #[arg(long, value_name = "ID")]
    schedule: Option<String>,
    /// The most to list
    #[arg(long, default_value_t = 50)]
    limit: usize,
}

/// The first column has the id, and the last the labels. A tenant is spared its own name.
async fn print_list<T: Serialize, const N: usize>(
    client: &Client,
    items: &[T],
    header: [&str; N],
    row: impl Fn(&T) -> [String; N],
    output: Output,
) -> anyhow::Result<()> {
    let (rows, session) = (Vec::from_iter(items.iter().map(row)), client.get::<Session>("/session").await?);
    let unneeded = [("TENANT", session.tenant.is_some()), ("LABELS", rows.iter().all(|row| row[N - 1].is_empty()))];
    let hidden = Vec::from_iter(unneeded.into_iter().filter_map(|(column, unneeded)| unneeded.then_some(column)));
    output.result(&items, rows.iter().map(|row| &row[0]), || table_without(&hidden, header, rows.clone()));
    Ok(())
}

fn time(time: Option<Time>) -> String {
    time.map_or("-".into(), render::time)
}

fn transfer_row(it: &Transfer) -> [String; 9] {
    let size = if it.verify { "(verify)".into() } else { it.size_bytes.map_or("-".into(), format_size) };
    let done = match it.files.failed {
        0 => format!("{:.0}%", (render::fraction(it) * 100.0).floor()),
        failed => format!("{failed} of {} failed", it.files.found),
    };
    let (state, [from, to]) =
        (render::state(&Task::Transfer(it.clone().into())), ends(&it.source, &it.destination, it.destinations.len()));
    [
        it.id.to_string(),
        it.tenant.to_string(),
        state,
        from,
        to,
        size,
        done,
        time(it.deadline),
        render::labels(&it.labels),
    ]
}

fn reservation_row(it: &Reservation) -> [String; 8] {
    let names = Vec::from_iter(it.endpoints.iter().map(Name::as_str)).join(", ");
    let (state, [start, end]) =
        (render::state(&Task::Reservation(it.clone().into())), [it.start, render::end_of(it)].map(render::time));
    [
        it.id.to_string(),
        it.tenant.to_string(),
        state,
        names,
        it.rate_bps.to_string(),
        start,
        end,
        render::labels(&it.labels),
    ]
}

fn ends(source: &Place, first: &Place, count: usize) -> [String; 2] {
    let more = if count > 1 { format!(" and {} more", count - 1) } else { String::new() };
    [render::place(source), render::place(first) + &more]
}

fn schedule_row(it: &Schedule) -> [String; 9] {
    let (state, [from, to]) =
        (render::state(&Task::Schedule(it.clone().into())), ends(&it.source, &it.destination, it.destinations.len()));
    let (when, last) =
        (format!("{} {}", it.cron, it.time_zone), it.last_result.as_ref().map_or("-".into(), render::run_result));
    [
        it.id.to_string(),
        it.tenant.to_string(),
        state,
        from,
        to,
        when,
        last,
        time(it.next_run_at),
        render::labels(&it.labels),
    ]
}

pub(crate) async fn run(client: &Client, args: Args, output: Output) -> anyhow::Result<()> {
    let schedule = match args.schedule {
        Some(id) => Some(Id::from(id).whole(client).await?.to_string()),
        None => None,
    };
    let joined = |items: Vec<String>| (!items.is_empty()).then(|| items.join(","));
    let filter = [
        ("state", joined(args.state)),
        ("at_risk", args.at_risk.then(|| "true".into())),
        ("label", joined(args.label)),
        ("since", args.since.map(|time| time.to_rfc3339())),
        ("until", args.until.map(|time| time.to_rfc3339())),
        ("endpoint", args.endpoint.map(String::from)),
        ("link", args.link.map(String::from)),
        ("tenant", args.tenant.map(String::from)),
        ("schedule_id", schedule),
    ];
    let filter = Vec::from_iter(filter.into_iter().filter_map(|(name, value)| Some((name, value?))));
    match args.kind {
        Kinds::Transfers => {
            let header = ["ID", "TENANT", "STATE", "FROM", "TO", "SIZE", "DONE", "DEADLINE", "LABELS"];
            print_list(client, &client.list("/transfers", &filter, args.limit).await?, header, transfer_row, output)
                .await
        }
        Kinds::Reservations => {
            let header = ["ID", "TENANT", "STATE", "BETWEEN", "RATE", "START", "END", "LABELS"];
            print_list(
                client,
                &client.list("/reservations", &filter, args.limit).await?,
                header,
                reservation_row,
                output,
            )
            .await
        }
        Kinds::Schedules => {
            let header = ["ID", "TENANT", "STATE", "FROM", "TO", "WHEN", "LAST RESULT", "NEXT RUN", "LABELS"];
            print_list(client, &client.list("/schedules", &filter, args.limit).await?, header, schedule_row, output)
                .await
        }
    }
}
