//! `spanlease link`

use std::{path::PathBuf, time::Duration};

use chrono::{TimeDelta, Utc};
use reqwest::Method;
use spanlease_api_types::{
    network::{Drain, Impact, LinkStatus},
    state::State,
    task::Task,
    timeline::LinkCalendar,
};
use spanlease_model::{Name, Rate, Time, units::parse_duration};

use crate::{
    client::Client,
    output::{Output, table},
    parse, render,
};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List links, with their condition and what is booked on them
    List,
    /// Show who uses a link, and when
    Show {
        /// The link
        name: Name,
        /// How far ahead to look
        #[arg(long = "for", value_parser = parse_duration, default_value = "7d", value_name = "DURATION")]
        duration: Duration,
    },
    /// Move all tasks off a link, now or for a time to come
    Drain {
        /// The link
        name: Name,
        /// Begin at this time [default: now]
        #[arg(long, value_parser = parse::time, value_name = "TIME")]
        start: Option<Time>,
        /// End after this long [default: on `link undrain`]
        #[arg(long = "for", value_parser = parse_duration, value_name = "DURATION")]
        duration: Option<Duration>,
        /// Show what would move and what would be at risk, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Report what others have sent on shared links, so that it can be forecast and deadlines promised over them
    Traffic {
        /// A CSV file with the columns link, time and rate, such as `ab,2027-01-31T06:00:00Z,3.2Gbit/s`
        file: PathBuf,
    },
    /// Put a drained link back in use
    Undrain {
        /// The link
        name: Name,
        /// Show what would recover, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
}

const HEADER: [&str; 6] = ["LINK", "CAPACITY", "BOOKED NOW", "BOOKED AT MOST", "IN USE", "STATE"];
/// Of each kind of task.
const MOST_SHOWN: usize = 500;

fn row(link: &LinkStatus) -> [String; 6] {
    let share = |rate: Rate| {
        if rate.is_zero() {
            "-".into()
        } else {
            format!("{rate} ({:.0}%)", rate.0 as f64 * 100.0 / link.capacity_bps.0 as f64)
        }
    };
    let drain = link.condition.drain.map(|Drain { start, end }| {
        let edges =
            [("from", start), ("until", end)].map(|(word, at)| at.map(|at| format!(" {word} {}", render::time(at))));
        format!("drained{}", edges.into_iter().flatten().collect::<String>())
    });
    let reported = link.condition.reported_capacity_bps.map(|rate| format!("down to {rate}"));
    let state: Vec<String> = link.condition.down.then(|| "down".into()).or(reported).into_iter().chain(drain).collect();
    let observed = if link.load.answers {
        "up"
    } else if link.load.suspect {
        "not answering"
    } else {
        "idle"
    };
    let state = if state.is_empty() { observed.into() } else { state.join(", ") };
    let state = state + &link.forecast_bps.map(|rate| format!(", with {rate} forecast for others")).unwrap_or_default();
    let [used, booked, peak] = [link.load.rate_bps, link.booked_bps, link.peak_booked_bps].map(share);
    [link.name.to_string(), link.capacity_bps.to_string(), booked, peak, used, state]
}

/// `None` for one that is booked for later than was asked about.
fn user_row(task: &Task, link: &Name, calendar: &LinkCalendar) -> Option<[String; 8]> {
    let (tenant, paths, at_risk) = match task {
        Task::Transfer(it) => (&it.tenant, Vec::from_iter(&it.paths), it.at_risk),
        Task::Reservation(it) => (&it.tenant, it.pairs.iter().flat_map(|pair| &pair.paths).collect(), it.at_risk),
        Task::Schedule(_) => return None,
    };
    let granted: Rate = paths.iter().filter(|path| path.links.contains(link)).map(|path| path.granted_bps).sum();
    let booking = calendar.tasks.iter().find(|it| it.id == task.id());
    let has_left = booking.is_none() && granted.is_zero();
    if has_left && !at_risk && task.state() == State::Scheduled {
        return None;
    }
    let state = render::state(task) + if has_left && !at_risk { ", moved off" } else { "" };
    let [now, booked, from, until] = [
        (!granted.is_zero()).then(|| granted.to_string()),
        booking.map(|it| it.peak_rate_bps.to_string()),
        booking.map(|it| render::time(it.start)),
        booking.map(|it| render::time(it.end)),
    ]
    .map(|cell| cell.unwrap_or("-".into()));
    Some([task.id().to_string(), task.kind().to_string(), tenant.to_string(), state, now, booked, from, until])
}

async fn show(client: &Client, name: &Name, ahead: Duration, output: Output) -> anyhow::Result<()> {
    let end = Utc::now() + ahead.min(Duration::from_secs(u32::MAX.into()));
    let window = [("end", end.to_rfc3339()), ("steps", "1".into())];
    let calendar: LinkCalendar = client.get_with(&format!("/links/{name}/calendar"), &window).await?;
    let links: Vec<LinkStatus> = client.list("/links", &[], usize::MAX).await?;
    let (link, filter) =
        (links.iter().find(|it| it.name == *name), [("link", name.to_string()), ("unfinished", "true".into())]);
    let mut tasks =
        Vec::from_iter(client.list("/reservations", &filter, MOST_SHOWN).await?.into_iter().map(Task::Reservation));
    tasks.extend(client.list("/transfers", &filter, MOST_SHOWN).await?.into_iter().map(Task::Transfer));
    let rows = Vec::from_iter(tasks.iter().filter_map(|task| user_row(task, name, &calendar)));
    let all = serde_json::json!({ "link": link, "bookings": calendar.tasks, "tasks": tasks });
    output.result(&all, rows.iter().map(|row| &row[0]), || {
        let header = ["ID", "KIND", "TENANT", "STATE", "GRANTED NOW", "BOOKED", "FROM", "UNTIL"];
        let users =
            if rows.is_empty() { "no task uses it, or is booked on it".into() } else { table(header, rows.clone()) };
        format!("{}\n\n{users}", table(HEADER, link.map(row)))
    });
    Ok(())
}

pub(crate) async fn run(client: &Client, command: Command, output: Output) -> anyhow::Result<()> {
    let impact: Impact = match command {
        Command::List => {
            let links: Vec<LinkStatus> = client.list("/links", &[], usize::MAX).await?;

            output.result(&links, links.iter().map(|link| &link.name), || table(HEADER, links.iter().map(row)));
            return Ok(());
        }
        Command::Drain { name, start, duration, dry_run } => {
            let length = duration.map(|it| TimeDelta::seconds(parse::seconds(it).min(u32::MAX.into()) as i64));
            let end = length.map(|length| start.unwrap_or_else(Utc::now) + length);
            client.put(&format!("/links/{name}/drain?dry_run={dry_run}"), &Drain { start, end }).await?
        }
        Command::Traffic { file } => return super::traffic::run(client, &file, output).await,
        Command::Show { name, duration } => return show(client, &name, duration, output).await,
        Command::Undrain { name, dry_run } => {
            client.exchange(Method::DELETE, &format!("/links/{name}/drain?dry_run={dry_run}"), &()).await?
        }
    };
    super::impact::print(&impact, output);
    Ok(())
}
