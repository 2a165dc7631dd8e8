//! `spanlease reserve`

use std::time::Duration;

use ipnet::IpNet;
use spanlease_api_types::{
    reservation::{NewReservation, Purpose, Shape},
    state::State,
    task::{Task, TaskKind},
};
use spanlease_model::{EndpointRef, Invalid, Name, Rate, Time, units::parse_duration};

use super::tasks;
use crate::{client::Client, exit::Exit, output::Output, parse};

/// What is reserved, apart from its window.
#[derive(clap::Args)]
pub(super) struct Terms {
    /// Two or more endpoints; three or more make a mesh
    #[arg(required = true, value_name = "ENDPOINT")]
    endpoints: Vec<EndpointRef>,
    /// Guaranteed each way, for each pair, such as 40Gbit/s
    #[arg(long)]
    rate: Rate,
    /// The total to which a pair may rise while it is busy and capacity is spare
    #[arg(long, value_name = "RATE")]
    burst: Option<Rate>,
    /// Use only paths with no longer a round trip, such as 6ms
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    max_rtt: Option<Duration>,
    /// Book the full rate on two paths that share no link or risk group
    #[arg(long)]
    protect: bool,
    /// Join each endpoint only with the next, and the last with the first
    #[arg(long, conflicts_with = "pair")]
    ring: bool,
    /// Join only these two; repeat it for more pairs
    #[arg(long, value_parser = pair, value_name = "A,B")]
    pair: Vec<[EndpointRef; 2]>,
    /// Have the controllers serve these hosts' own traffic, such as native RoCE; repeat it for each endpoint
    #[arg(long, value_parser = parse::prefix, value_name = "ENDPOINT=CIDR")]
    prefix: Vec<(Name, IpNet)>,
    /// Serve only the prefixes' packets that have this DSCP; the agents mark theirs with it
    #[arg(long)]
    dscp: Option<u8>,
    /// A label for people
    #[arg(long, value_parser = ["training", "inference", "access"])]
    purpose: Option<String>,
    #[command(flatten)]
    labels: tasks::LabelArgs,
}

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    terms: Terms,
    /// How long, such as 12h
    #[arg(long = "for", value_parser = parse_duration, value_name = "DURATION", required_unless_present = "until")]
    duration: Option<Duration>,
    /// The end, in place of --for
    #[arg(long, value_parser = parse::time, value_name = "TIME", conflicts_with = "duration")]
    until: Option<Time>,
    /// Begin at 2027-01-31T06:00:00Z, or in local time "2027-01-31 06:00" or 06:00 [default: at once]
    #[arg(long, value_parser = parse::time, value_name = "TIME")]
    start: Option<Time>,
    /// Quote it, but book nothing
    #[arg(long)]
    dry_run: bool,
    /// Wait until it is in force, and not only until it is admitted
    #[arg(long)]
    wait: bool,
    /// Stop waiting after this long, with exit code 8; the reservation stays
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    timeout: Option<Duration>,
}

fn pair(text: &str) -> Result<[EndpointRef; 2], Invalid> {
    let (a, b) = text.split_once(',').ok_or_else(|| Invalid("write it as A,B, such as hq,aidc".into()))?;
    Ok([a.trim().parse()?, b.trim().parse()?])
}

impl Terms {
    pub(super) fn request(self) -> anyhow::Result<NewReservation> {
        let mut request = NewReservation {
            endpoints: self.endpoints,
            shape: self.ring.then_some(Shape::Ring),
            pairs: Some(self.pair).filter(|pairs| !pairs.is_empty()),
            rate_bps: self.rate,
            burst_bps: self.burst,
            max_rtt_us: self.max_rtt.map(|rtt| rtt.as_micros().try_into().unwrap_or(u64::MAX)),
            protect: self.protect,
            dscp: self.dscp,
            purpose: serde_json::from_value::<Option<Purpose>>(self.purpose.into())?,
            labels: self.labels.labels()?,
            ..NewReservation::default()
        };
        self.prefix
            .into_iter()
            .for_each(|(endpoint, prefix)| request.prefixes.entry(endpoint).or_default().push(prefix));
        Ok(request)
    }
}

pub(crate) async fn run(client: &Client, args: Args, output: Output) -> anyhow::Result<Exit> {
    let request = NewReservation {
        start: args.start,
        end: args.until,
        duration_s: args.duration.map(parse::seconds),
        dry_run: args.dry_run,
        ..args.terms.request()?
    };
    let task = tasks::create(client, TaskKind::Reservation, &request, output).await?;
    let waits = args.wait && !task.state().is_final();
    if waits {
        output.note(format_args!("reservation {} is admitted; it stays if you stop waiting", task.id()));
    }
    let in_force = std::cell::Cell::new(false);
    let done = |task: &Task| {
        in_force.set(task.state() == State::Running);
        !waits || in_force.get()
    };
    let exit = tasks::wait_and_print(client, task, args.timeout, false, output, done).await?;
    anyhow::ensure!(!waits || in_force.get() || exit != Exit::Done, "the reservation ended before it was in force");
    Ok(exit)
}
