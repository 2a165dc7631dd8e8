//! `spanlease copy`

use std::time::Duration;

use chrono::{DateTime, Local, MappedLocalTime, NaiveDateTime, NaiveTime, TimeZone};
use spanlease_model::{
    Invalid, Rate, Time, inert,
    transfer::{Location, NewTransfer, Transfer},
    units::{parse_duration, parse_size},
};

use super::transfers;
use crate::{client::Client, exit::Exit, output::Output};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// ENDPOINT:/PATH of a directory, whose contents are copied, or of one file
    #[arg(value_parser = location)]
    source: Location,
    /// ENDPOINT:/PATH of a directory, created if it is missing; nothing in it is deleted
    #[arg(value_parser = location)]
    destination: Location,
    /// Finish within this long of now, such as 3h
    #[arg(long, value_parser = parse_duration, value_name = "DURATION", conflicts_with = "by")]
    within: Option<Duration>,
    /// Finish by this time: 2027-01-31T06:00:00Z, or in local time "2027-01-31 06:00" or 06:00
    #[arg(long, value_parser = |text: &str| deadline(text, &Local::now()), value_name = "TIME")]
    by: Option<Time>,
    /// Never go faster than this, such as 2Gbit/s
    #[arg(long, value_name = "RATE")]
    max_rate: Option<Rate>,
    /// The volume, such as 10TB, to be admitted or refused without waiting for the scan
    #[arg(long, value_parser = parse_size)]
    size: Option<u64>,
    /// Scan and quote, but book nothing and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Wait until the transfer ends, and not only until it is admitted
    #[arg(long)]
    wait: bool,
    /// Stop waiting after this long, with exit code 8; the transfer goes on
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    timeout: Option<Duration>,
}

fn location(text: &str) -> Result<Location, Invalid> {
    let (endpoint, path) =
        text.split_once(':').ok_or_else(|| Invalid("write it as ENDPOINT:/PATH, such as hq:/samples".into()))?;
    Ok(Location { endpoint: endpoint.parse()?, path: path.parse()? })
}

/// A time of day alone means its next occurrence.
fn deadline<Zone: TimeZone>(text: &str, now: &DateTime<Zone>) -> Result<Time, Invalid> {
    let text = text.trim().to_uppercase().replacen('T', " ", 1);
    if let Some(exact) =
        ["%F %T%.f%#z", "%F %R%#z"].iter().find_map(|format| DateTime::parse_from_str(&text, format).ok())
    {
        return Ok(exact.to_utc());
    }
    let dated = ["%F %T", "%F %R"].iter().find_map(|format| NaiveDateTime::parse_from_str(&text, format).ok());
    let next = ["%T", "%R"]
        .iter()
        .find_map(|format| NaiveTime::parse_from_str(&text, format).ok())
        .map(|time| now.date_naive().and_time(time) + chrono::Days::new(u64::from(time <= now.time())));
    let local = dated.or(next).ok_or_else(|| {
        Invalid(format!(
            "\"{}\" is not a time; write it like 2027-01-31T06:00:00Z, \"2027-01-31 06:00\" or 06:00",
            inert(&text)
        ))
    })?;
    match now.timezone().from_local_datetime(&local) {
        MappedLocalTime::Single(time) => Ok(time.to_utc()),
        _ => Err(Invalid(format!(
            "the clocks change around {local}, so it happens twice or never; add an offset such as +01:00"
        ))),
    }
}

pub(crate) async fn run(client: &Client, args: Args, output: Output) -> anyhow::Result<Exit> {
    let request = NewTransfer {
        source: args.source,
        destination: args.destination,
        deadline: args.by,
        within_s: args.within.map(|within| within.as_secs_f64().ceil() as u64),
        max_rate_bps: args.max_rate,
        size_bytes: args.size,
        dry_run: args.dry_run,
    };
    let transfer: Transfer = client.post("/transfers", &request).await?;
    if args.wait && !transfer.state.is_final() {
        output.note(format_args!("transfer {} is submitted; it goes on if you stop waiting", transfer.id));
    }
    transfers::conclude(client, transfer.id, args.timeout, false, output, |transfer| {
        !args.wait && transfer.quote.is_some()
    })
    .await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deadline_is_read_in_the_local_zone_unless_it_has_an_offset() {
        let now = DateTime::parse_from_rfc3339("2027-01-30T22:00:00+01:00").unwrap();
        for text in
            ["06:00", "2027-01-31 06:00", "2027-01-31T05:00:00Z", "2027-01-31t07:00+02:00", "2027-01-31 06:00:00"]
        {
            assert_eq!(
                deadline(text, &now).map(|time| time.to_rfc3339()).as_deref(),
                Ok("2027-01-31T05:00:00+00:00"),
                "{text}"
            );
        }
        assert_eq!(deadline("23:00", &now).unwrap().to_rfc3339(), "2027-01-30T22:00:00+00:00");
        assert!(deadline("01/02/2027", &now).is_err() && deadline("2027-01-31", &now).is_err());
    }
}
