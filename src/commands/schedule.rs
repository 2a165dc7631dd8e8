//! `spanlease schedule` and `trigger`

use std::time::Duration;

use reqwest::Method;
use spanlease_api_types::{
    quote::{Monthly, NewQuote, Offer},
    schedule::{NewSchedule, Schedule, ScheduleChange},
    task::{Task, TaskKind},
    transfer::{Location, NewTransfer},
};
use spanlease_model::{Invalid, Rate, units::parse_duration};

use super::{
    copy,
    selection::{Policy, Selection},
    tasks,
};
use crate::{
    client::Client,
    event_stream::EventStream,
    exit::Exit,
    output::Output,
    parse,
    progress::Progress,
    render::{self, Fields},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// ENDPOINT:/PATH, as for `copy`
    #[arg(value_parser = parse::location)]
    source: Location,
    /// ENDPOINT:/PATH, or several, as for `copy`
    #[arg(value_parser = parse::location, required = true, value_name = "DESTINATION")]
    destinations: Vec<Location>,
    #[command(flatten)]
    relays: copy::Relays,
    /// Minute, hour, day of month, month and day of week, such as "30 2 * * *"
    #[arg(long, value_name = "PATTERN")]
    cron: String,
    /// The IANA time zone whose clock the pattern follows, such as Europe/Berlin
    #[arg(long, visible_alias = "tz", default_value = "UTC", value_name = "ZONE")]
    time_zone: String,
    /// Finish each run within this long of its scheduled time
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    within: Option<Duration>,
    /// Finish each run by this time of day in that zone, such as 06:00
    #[arg(long, value_name = "HH:MM", conflicts_with = "within")]
    by: Option<String>,
    /// Never go faster than this
    #[arg(long, value_name = "RATE")]
    max_rate: Option<Rate>,
    #[command(flatten)]
    labels: tasks::LabelArgs,
    /// Take it although its source is not there yet, or an endpoint has never had an agent
    #[arg(long)]
    unchecked: bool,
    /// Check it, scan for its first run and price a month, but store and copy nothing
    #[arg(long)]
    dry_run: bool,
    /// Give this schedule all these terms and options in place of its own, and make no new one
    #[arg(long, value_name = "ID")]
    amend: Option<String>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    policy: Policy,
}

#[derive(clap::Args)]
pub(crate) struct TriggerArgs {
    /// The schedule
    id: String,
    /// Scan and quote, but book nothing and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Wait until the run ends, and not only until it is admitted
    #[arg(long)]
    wait: bool,
    /// Stop waiting after this long, with exit code 8; the run goes on
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    timeout: Option<Duration>,
}

async fn amend(client: &Client, id: String, request: NewSchedule) -> anyhow::Result<Schedule> {
    let route = format!("/schedules/{}", tasks::Id::from(id).whole(client).await?);
    let before: Schedule = client.get(&route).await?;
    if !request.via.iter().map(|it| &it.name).eq(&before.via) {
        return Err(Invalid("--amend cannot change --via; give it as it was, or make another schedule".into()).into());
    }
    if request.files.is_some() || before.has_file_list {
        let cause = "--amend cannot give, replace or drop a list of files or a range; make another schedule, or use --source-list";
        return Err(Invalid(cause.into()).into());
    }
    let change = ScheduleChange {
        source: Some(request.source),
        destination: None,
        destinations: request.destinations,
        cron: Some(request.cron),
        time_zone: Some(request.time_zone),
        within_s: request.within_s.or(request.by.is_none().then_some(0)),
        by: request.by,
        max_rate_bps: Some(request.max_rate_bps.unwrap_or_default()),
        options: Some(request.options),
        labels: Some(request.labels),
        unchecked: request.unchecked,
    };
    client.exchange(Method::PATCH, &format!("{route}?dry_run={}", request.dry_run), &change).await
}

/// Shows what a run would do now, and what a month of such runs would cost.
async fn rehearse(client: &Client, request: NewSchedule, schedule: Schedule, output: Output) -> anyhow::Result<Exit> {
    let NewSchedule { source, destinations, via, cron, time_zone, within_s, by, max_rate_bps, options, files, .. } =
        request;
    let mut quote = NewQuote {
        source: source.endpoint.clone(),
        destination: None,
        destinations: destinations.iter().map(|it| it.endpoint.clone()).collect(),
        via: via.clone(),
        size_bytes: 1,
        file_count: None,
        start: None,
        deadline: None,
        within_s,
        max_rate_bps,
        cron: Some(cron),
        time_zone: Some(time_zone),
        by,
    };
    let within_s = client.post::<Offer>("/quotes", &quote).await?.monthly.and_then(|month| month.within_s);
    let run = NewTransfer {
        dry_run: true,
        within_s,
        max_rate_bps,
        options,
        files,
        via,
        ..NewTransfer::new(source, destinations)
    };
    let mut run = tasks::create(client, TaskKind::Transfer, &run, output).await?;
    if !run.state().is_final() {
        let mut stream = EventStream::new(client, run.kind(), run.id(), true);
        run = Progress::new(output, false).until(&mut stream, |_| false).await?;
    }
    let mut monthly: Option<Monthly> = None;
    if let Task::Transfer(scanned) = &run
        && let Some(size) = scanned.size_bytes.filter(|size| *size > 0)
    {
        // A quote is for what each destination lacks.
        let count = quote.destinations.len() as u64;
        (quote.size_bytes, quote.file_count) =
            (size.div_ceil(count), Some(scanned.files_to_copy.div_ceil(count).max(1)));
        monthly = client.post::<Offer>("/quotes", &quote).await?.monthly;
    }
    let all = serde_json::json!({ "schedule": schedule, "run": run.untagged(), "monthly": monthly });
    output.result(&all, [run.id()], || {
        let mut month = Fields::default();
        month.monthly(monthly.as_ref());
        [render::schedule(&schedule, false), render::task(&run, None), month.text()].join("\n\n").trim_end().into()
    });
    Ok(Exit::from(&run))
}

pub(crate) async fn run(client: &Client, args: Args, output: Output) -> anyhow::Result<Exit> {
    let (options, files) = args.selection.apply(args.policy.into())?;
    let request = NewSchedule {
        source: args.source,
        destination: None,
        destinations: args.destinations,
        via: args.relays.via,
        cron: args.cron,
        time_zone: args.time_zone,
        within_s: args.within.map(parse::seconds),
        by: args.by,
        max_rate_bps: args.max_rate,
        options,
        files,
        labels: args.labels.labels()?,
        unchecked: args.unchecked,
        dry_run: args.dry_run,
    };
    let schedule = match args.amend {
        Some(id) => amend(client, id, request.clone()).await?,
        None => client.post("/schedules", &request).await?,
    };
    if args.dry_run {
        return rehearse(client, request, schedule, output).await;
    }
    tasks::print_task(&Task::Schedule(schedule.into()), output);
    Ok(Exit::Done)
}

pub(crate) async fn trigger(client: &Client, args: TriggerArgs, output: Output) -> anyhow::Result<Exit> {
    let route = format!("/schedules/{}/run?dry_run={}", tasks::Id::from(args.id).whole(client).await?, args.dry_run);
    let run = client.submit(TaskKind::Transfer, &route, &()).await?;
    copy::follow(client, run, args.wait, args.timeout, output).await
}
