//! `spanlease copy`

use std::time::Duration;

use spanlease_api_types::{
    task::{Task, TaskKind},
    transfer::{Location, NewTransfer},
};
use spanlease_model::{
    EndpointRef, Rate, Time,
    options::CopyOptions,
    units::{parse_duration, parse_size},
};

use super::{
    selection::{PUBLISHING, Policy, Selection},
    tasks,
};
use crate::{client::Client, exit::Exit, output::Output, parse};

#[derive(clap::Args)]
pub(crate) struct Timing {
    /// Finish within this long of now, or of --start, such as 3h
    #[arg(long, value_parser = parse_duration, value_name = "DURATION", conflicts_with = "by")]
    pub(super) within: Option<Duration>,
    /// Finish by this time: 2027-01-31T06:00:00Z, or in local time "2027-01-31 06:00", "tomorrow 06:00" or 06:00
    #[arg(long, value_parser = parse::deadline, value_name = "TIME")]
    pub(super) by: Option<parse::Deadline>,
    /// Book it now, and start no sooner than this; it needs --size
    #[arg(long, value_parser = parse::time, value_name = "TIME", requires = "size")]
    pub(super) start: Option<Time>,
    /// Never go faster than this, such as 2Gbit/s
    #[arg(long, value_name = "RATE")]
    pub(super) max_rate: Option<Rate>,
}

#[derive(clap::Args)]
pub(crate) struct Relays {
    /// Let these endpoints of yours pass the data on too, with commas between; they store none of it
    #[arg(long, value_name = "ENDPOINT", value_delimiter = ',')]
    pub(super) via: Vec<EndpointRef>,
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// ENDPOINT:/PATH of a directory, whose contents are copied, of one file, or of a range such as shard-{000..123}.tar
    #[arg(value_parser = parse::location)]
    source: Location,
    /// ENDPOINT:/PATH of a directory, created if it is missing; up to 32, which pass the data on to each other
    #[arg(value_parser = parse::location, required = true, value_name = "DESTINATION")]
    destinations: Vec<Location>,
    #[command(flatten)]
    relays: Relays,
    #[command(flatten)]
    timing: Timing,
    /// The volume, such as 10TB, to be admitted or refused without waiting for the scan
    #[arg(long, value_parser = parse_size)]
    size: Option<u64>,
    /// How many files that is, for the scan and the storage to be booked too [default: one for every 16 MB]
    #[arg(long, value_name = "COUNT", requires = "size")]
    file_count: Option<u64>,
    /// Send it within this reservation's rate, behind its live traffic, and book nothing more
    #[arg(long, value_name = "ID", conflicts_with = "max_rate")]
    reservation: Option<String>,
    #[command(flatten)]
    labels: tasks::LabelArgs,
    /// Scan and quote, but book nothing and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Wait until the transfer ends, and not only until it is admitted
    #[arg(long)]
    wait: bool,
    /// Stop waiting after this long, with exit code 8; the transfer goes on
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    timeout: Option<Duration>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    policy: Policy,
    /// Then remove the oldest directories beside it that --keep has published, until this many are left
    #[arg(long, value_name = "N", requires = "atomic", help_heading = PUBLISHING)]
    keep: Option<u32>,
    /// Then point a symbolic link beside it, named latest or as given, at it
    #[arg(long, value_name = "NAME", num_args = 0..=1, require_equals = true, default_missing_value = "latest")]
    #[arg(requires = "atomic", help_heading = PUBLISHING)]
    latest: Option<String>,
}

pub(crate) async fn run(client: &Client, args: Args, output: Output) -> anyhow::Result<Exit> {
    let (options, files) =
        args.selection.apply(CopyOptions { keep: args.keep, latest: args.latest, ..args.policy.into() })?;
    let reservation_id = match args.reservation {
        Some(id) => Some(tasks::Id::from(id).whole(client).await?),
        None => None,
    };
    let request = NewTransfer {
        source: args.source,
        destination: None,
        destinations: args.destinations,
        via: args.relays.via,
        start: args.timing.start,
        deadline: args.timing.by.map(|by| by.at),
        within_s: args.timing.within.map(parse::seconds),
        max_rate_bps: args.timing.max_rate,
        size_bytes: args.size,
        file_count: args.file_count,
        reservation_id,
        dry_run: args.dry_run,
        verify: false,
        options,
        files,
        labels: args.labels.labels()?,
    };
    let task = tasks::create(client, TaskKind::Transfer, &request, output).await?;
    follow(client, task, args.wait, args.timeout, output).await
}

/// Until it is admitted, or with `wait`, until it has ended.
pub(super) async fn follow(
    client: &Client,
    task: Task,
    wait: bool,
    timeout: Option<Duration>,
    output: Output,
) -> anyhow::Result<Exit> {
    if wait && !task.state().is_final() {
        output.note(format_args!("transfer {} is submitted; it goes on if you stop waiting", task.id()));
    }
    let admitted = |task: &Task| !wait && matches!(task, Task::Transfer(transfer) if transfer.quote.is_some());
    tasks::wait_and_print(client, task, timeout, false, output, admitted).await
}
