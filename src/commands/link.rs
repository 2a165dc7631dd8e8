//! `spanlease link`

use std::{path::PathBuf, time::Duration};

use chrono::{TimeDelta, Utc};
use reqwest::Method;
use spanlease_api_types::network::{Drain, Impact, LinkStatus};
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
    },
}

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
    let state = if state.is_empty() { "up".into() } else { state.join(", ") };
    let state = state + &link.forecast_bps.map(|rate| format!(", with {rate} forecast for others")).unwrap_or_default();
    let [used, booked, peak] = [link.load.rate_bps, link.booked_bps, link.peak_booked_bps].map(share);
    [link.name.to_string(), link.capacity_bps.to_string(), booked, peak, used, state]
}

pub(crate) async fn run(client: &Client, command: Command, output: Output) -> anyhow::Result<()> {
    let impact: Impact = match command {
        Command::List => {
            let links: Vec<LinkStatus> = client.list("/links", &[], usize::MAX).await?;
            let header = ["LINK", "CAPACITY", "BOOKED NOW", "BOOKED AT MOST", "IN USE", "STATE"];
            output.result(&links, links.iter().map(|link| &link.name), || table(header, links.iter().map(row)));
            return Ok(());
        }
        Command::Drain { name, start, duration, dry_run } => {
            let length = duration.map(|it| TimeDelta::seconds(parse::seconds(it).min(u32::MAX.into()) as i64));
            let end = length.map(|length| start.unwrap_or_else(Utc::now) + length);
            client.put(&format!("/links/{name}/drain?dry_run={dry_run}"), &Drain { start, end }).await?
        }
        Command::Traffic { file } => return super::traffic::run(client, &file, output).await,
        Command::Undrain { name } => client.exchange(Method::DELETE, &format!("/links/{name}/drain"), &()).await?,
    };
    output.result(&impact, impact.risks.iter().map(|risk| risk.id), || render::impact(&impact));
    Ok(())
}
