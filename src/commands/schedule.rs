//! `spanlease schedule`

use std::time::Duration;

use spanlease_api_types::{schedule::NewSchedule, task::TaskKind, transfer::Location};
use spanlease_model::{Rate, units::parse_duration};

use super::{
    selection::{Policy, Selection},
    tasks,
};
use crate::{client::Client, output::Output, parse};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// ENDPOINT:/PATH, as for `copy`
    #[arg(value_parser = parse::location)]
    source: Location,
    /// ENDPOINT:/PATH, as for `copy`
    #[arg(value_parser = parse::location)]
    destination: Location,
    /// Minute, hour, day of month, month and day of week, such as "30 2 * * *"
    #[arg(long, value_name = "PATTERN")]
    cron: String,
    /// The IANA time zone whose clock the pattern follows, such as Europe/Berlin
    #[arg(long, visible_alias = "tz", default_value = "UTC", value_name = "ZONE")]
    time_zone: String,
    /// Finish each run within this long of its scheduled time
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    within: Option<Duration>,
    /// Never go faster than this
    #[arg(long, value_name = "RATE")]
    max_rate: Option<Rate>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    policy: Policy,
}

pub(crate) async fn run(client: &Client, args: Args, output: Output) -> anyhow::Result<()> {
    let Args { source, destination, cron, time_zone, within, max_rate, selection, policy } = args;
    let (options, files) = selection.apply(policy.into())?;
    let request = NewSchedule {
        source,
        destination,
        cron,
        time_zone,
        within_s: within.map(parse::seconds),
        max_rate_bps: max_rate,
        options,
        files,
    };
    tasks::print_task(&client.submit(TaskKind::Schedule, "/schedules", &request).await?, output);
    Ok(())
}
