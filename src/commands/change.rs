//! `spanlease change`

use std::time::Duration;

use reqwest::Method;
use spanlease_api_types::{reservation::ReservationChange, task::TaskKind, transfer::TransferChange};
use spanlease_model::{Invalid, Rate, Time, units::parse_duration};

use super::tasks;
use crate::{client::Client, output::Output, parse};

const TRANSFER: &str = "For a transfer";
const RESERVATION: &str = "For a reservation";

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    id: tasks::Id,
    /// Finish within this long of now
    #[arg(long, value_parser = parse_duration, value_name = "DURATION", conflicts_with = "by", help_heading = TRANSFER)]
    within: Option<Duration>,
    /// Finish by this time
    #[arg(long, value_parser = parse::time, value_name = "TIME", help_heading = TRANSFER)]
    by: Option<Time>,
    /// Never go faster than this; `none` lifts the limit
    #[arg(long, value_parser = parse::rate_or_none, value_name = "RATE", help_heading = TRANSFER)]
    max_rate: Option<Rate>,
    /// The guaranteed rate
    #[arg(long, help_heading = RESERVATION)]
    rate: Option<Rate>,
    /// The total to which it may rise; the guaranteed rate turns that off
    #[arg(long, value_name = "RATE", help_heading = RESERVATION)]
    burst: Option<Rate>,
    /// The start, if it has not begun
    #[arg(long, value_parser = parse::time, value_name = "TIME", help_heading = RESERVATION)]
    start: Option<Time>,
    /// How long it lasts, from its start
    #[arg(long = "for", value_parser = parse_duration, value_name = "DURATION", help_heading = RESERVATION)]
    duration: Option<Duration>,
    /// The end
    #[arg(long, value_parser = parse::time, value_name = "TIME", conflicts_with = "duration", help_heading = RESERVATION)]
    until: Option<Time>,
    /// Show it as it would be, with its new price, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub(crate) async fn run(client: &Client, args: Args, output: Output) -> anyhow::Result<()> {
    let transfer =
        TransferChange { deadline: args.by, within_s: args.within.map(parse::seconds), max_rate_bps: args.max_rate };
    let reservation = ReservationChange {
        rate_bps: args.rate,
        burst_bps: args.burst,
        start: args.start,
        end: args.until,
        duration_s: args.duration.map(parse::seconds),
    };
    let task = args.id.find(client).await?;
    let (kind, id) = (task.kind(), task.id());
    let refused = |advice: &str| Err(Invalid(format!("{id} is a {kind}; {advice}")).into());
    let body = match (kind, transfer != TransferChange::default(), reservation != ReservationChange::default()) {
        (TaskKind::Transfer, true, false) => serde_json::to_value(transfer)?,
        (TaskKind::Reservation, false, true) => serde_json::to_value(reservation)?,
        (TaskKind::Transfer, ..) => return refused("change it with --within, --by or --max-rate"),
        (TaskKind::Reservation, ..) => return refused("change it with --rate, --burst, --start, --for or --until"),
        (TaskKind::Schedule, ..) => return refused("cancel it and make a new one"),
    };
    let route = format!("/{kind}s/{id}?dry_run={}", args.dry_run);
    let changed: serde_json::Value = client.exchange(Method::PATCH, &route, &body).await?;
    if args.dry_run {
        output.note(format_args!("nothing was changed; it would be as follows"));
    }
    tasks::print_task(&kind.parse(&changed.to_string())?, output);
    Ok(())
}
