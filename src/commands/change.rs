//! `spanlease change`

use std::time::Duration;

use reqwest::Method;
use spanlease_api_types::{
    reservation::ReservationChange, schedule::ScheduleChange, task::Task, transfer::TransferChange,
};
use spanlease_model::{Invalid, Rate, Time, units::parse_duration};

use super::tasks;
use crate::{client::Client, output::Output, parse};

const TRANSFER: &str = "For a transfer or a schedule";
const SCHEDULE: &str = "For a schedule";
const RESERVATION: &str = "For a reservation";

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    id: tasks::Id,
    /// Finish within this long of now, or of each run's time
    #[arg(long, value_parser = parse_duration, value_name = "DURATION", conflicts_with = "by", help_heading = TRANSFER)]
    within: Option<Duration>,
    /// Finish by this time, or each run by this time of day
    #[arg(long, value_parser = parse::deadline, value_name = "TIME", help_heading = TRANSFER)]
    by: Option<parse::Deadline>,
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
    /// Its pattern
    #[arg(long, value_name = "PATTERN", help_heading = SCHEDULE)]
    cron: Option<String>,
    /// The IANA time zone of its pattern
    #[arg(long, visible_alias = "tz", value_name = "ZONE", help_heading = SCHEDULE)]
    time_zone: Option<String>,
    #[command(flatten, next_help_heading = SCHEDULE)]
    labels: tasks::LabelArgs,
}

pub(crate) async fn run(client: &Client, args: Args, output: Output) -> anyhow::Result<()> {
    let transfer = TransferChange {
        deadline: args.by.as_ref().map(|by| by.at),
        within_s: args.within.map(parse::seconds),
        max_rate_bps: args.max_rate,
    };
    let reservation = ReservationChange {
        rate_bps: args.rate,
        burst_bps: args.burst,
        start: args.start,
        end: args.until,
        duration_s: args.duration.map(parse::seconds),
    };
    let labels = Some(args.labels.labels()?).filter(|labels| !labels.is_empty());
    let schedule = ScheduleChange { cron: args.cron, time_zone: args.time_zone, labels, ..ScheduleChange::default() };
    let task = args.id.find(client).await?;
    let (kind, id) = (task.kind(), task.id());
    let refused = |advice: &str| Err(Invalid(format!("{id} is a {kind}; {advice}")).into());
    let given = [
        transfer != TransferChange::default(),
        reservation != ReservationChange::default(),
        schedule != ScheduleChange::default(),
    ];
    let body = match (&task, given) {
        (Task::Transfer(_), [true, false, false]) => serde_json::to_value(transfer)?,
        (Task::Reservation(_), [false, true, false]) => serde_json::to_value(reservation)?,
        (Task::Schedule(old), [true, false, _] | [_, false, true]) => serde_json::to_value(ScheduleChange {
            within_s: transfer.within_s,
            by: args.by.map(parse::Deadline::time_of_day),
            max_rate_bps: transfer.max_rate_bps,
            labels: schedule.labels.map(|new| old.labels.clone().into_iter().chain(new).collect()),
            ..schedule
        })?,
        (Task::Transfer(_), _) => return refused("change it with --within, --by or --max-rate"),
        (Task::Reservation(_), _) => return refused("change it with --rate, --burst, --start, --for or --until"),
        (Task::Schedule(_), _) => {
            return refused(
                "change it with --cron, --time-zone, --within, --by, --max-rate or --label, or with `schedule --amend`",
            );
        }
    };
    let route = format!("/{kind}s/{id}?dry_run={}", args.dry_run);
    let changed: serde_json::Value = client.exchange(Method::PATCH, &route, &body).await?;
    if args.dry_run {
        output.note(format_args!("nothing was changed; it would be as follows"));
    }
    tasks::print_task(&kind.parse(&changed.to_string())?, output);
    Ok(())
}
