//! Parsers for the kinds of argument that several commands take.

use std::time::Duration;

use chrono::{DateTime, Local, MappedLocalTime, NaiveDateTime, NaiveTime, TimeZone};
use ipnet::IpNet;
use rust_decimal::Decimal;
use spanlease_api_types::transfer::Location;
use spanlease_model::{EndpointRef, Invalid, Name, Rate, RootedPath, Time, inert, units::parse_duration};

pub(crate) fn cidr(text: &str) -> Result<IpNet, Invalid> {
    text.trim().parse().map_err(|_| Invalid(format!("\"{}\" is not a prefix; write it like 10.1.0.0/16", inert(text))))
}

pub(crate) fn prefix(text: &str) -> Result<(Name, IpNet), Invalid> {
    let (endpoint, prefix) =
        text.split_once('=').ok_or_else(|| Invalid("write it as ENDPOINT=CIDR, such as hq=10.1.0.0/16".into()))?;
    Ok((endpoint.parse::<EndpointRef>()?.name, cidr(prefix)?))
}

pub(crate) fn location(text: &str) -> Result<Location, Invalid> {
    let (endpoint, path) =
        text.split_once(':').ok_or_else(|| Invalid("write it as ENDPOINT:/PATH, such as hq:/samples".into()))?;
    Ok(Location { endpoint: endpoint.parse()?, path: path.parse()? })
}

/// One at an endpoint that other arguments name.
pub(crate) fn path(text: &str) -> Result<RootedPath, Invalid> {
    match text.split_once(":/").filter(|(endpoint, _)| endpoint.parse::<EndpointRef>().is_ok()) {
        Some((_, path)) => Err(Invalid(format!("leave the endpoint out, and write /{}", inert(path)))),
        None if text.trim().is_empty() => {
            Err(Invalid("write a path from the endpoint's root, such as /models/step-100".into()))
        }
        None => text.parse(),
    }
}

/// `none` is read as zero.
pub(crate) fn rate_or_none(text: &str) -> Result<Rate, Invalid> {
    if text.eq_ignore_ascii_case("none") { Ok(Rate::ZERO) } else { text.parse() }
}

pub(crate) fn label(text: &str) -> Result<(String, String), Invalid> {
    let (name, value) =
        text.split_once('=').ok_or_else(|| Invalid("write it as NAME=VALUE, such as team=vision".into()))?;
    Ok((name.trim().into(), value.trim().into()))
}

/// A decimal comma could also be one between thousands.
pub(crate) fn price(text: &str) -> Result<Decimal, Invalid> {
    text.trim()
        .parse()
        .map_err(|_| Invalid("write it as a number with a point and no commas, such as 1.5 or 1500".into()))
}

/// A deadline that may also be a schedule's, which has no date.
#[derive(Clone)]
pub(crate) struct Deadline {
    pub(crate) at: Time,
    text: String,
}

impl Deadline {
    /// As it was typed, for the broker to read in the schedule's zone.
    pub(crate) fn time_of_day(self) -> String {
        self.text
    }
}

pub(crate) fn deadline(text: &str) -> Result<Deadline, Invalid> {
    time(text).map(|at| Deadline { at, text: text.into() })
}

/// A time, or how long ago that was. A date is its midnight, and a time of day is its last occurrence.
pub(crate) fn past_time(text: &str) -> Result<Time, Invalid> {
    let (text, now) = (text.trim(), Local::now());
    if let Ok(ago) = parse_duration(text) {
        return Ok(now.to_utc() - ago.min(Duration::from_secs(u32::MAX.into())));
    }
    let at = time(text).or_else(|_| time(&format!("{text} 00:00"))).map_err(|_| {
        Invalid(format!("\"{}\" is not a time; write it like 24h, 2027-01-31 or \"2027-01-31 06:00\"", inert(text)))
    })?;
    Ok(if NaiveTime::parse_from_str(text, "%R").is_ok() { at - chrono::Days::new(1) } else { at })
}

pub(crate) fn time(text: &str) -> Result<Time, Invalid> {
    time_from(text, &Local::now())
}

/// The API counts whole seconds.
pub(crate) fn seconds(duration: Duration) -> u64 {
    duration.as_secs_f64().ceil() as u64
}

/// A time of day alone means its next occurrence.
fn time_from<Zone: TimeZone>(text: &str, now: &DateTime<Zone>) -> Result<Time, Invalid> {
    let (typed, mut text) = (text.trim(), text.trim().to_uppercase());
    for (word, days) in [("YESTERDAY", -1), ("TODAY", 0), ("TOMORROW", 1)] {
        text = text.replacen(word, &(now.date_naive() + chrono::TimeDelta::days(days)).to_string(), 1);
    }
    let text = text.replacen(" AT ", " ", 1).replacen('T', " ", 1);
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
            "\"{}\" is not a time; write it like 2027-01-31T06:00:00Z, \"2027-01-31 06:00\", \"tomorrow 06:00\" or 06:00",
            inert(typed)
        ))
    })?;
    match now.timezone().from_local_datetime(&local) {
        MappedLocalTime::Single(time) => Ok(time.to_utc()),
        _ => Err(Invalid(format!(
            "the clocks change around {local}, so it happens twice or never; add an offset such as +01:00"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_read_in_the_local_zone_unless_it_has_an_offset() {
        let now = DateTime::parse_from_rfc3339("2027-01-30T22:00:00+01:00").unwrap();
        for text in [
            "06:00",
            "2027-01-31 06:00",
            "2027-01-31T05:00:00Z",
            "2027-01-31t07:00+02:00",
            "2027-01-31 06:00:00",
            "tomorrow 06:00",
            "Tomorrow at 6:00",
        ] {
            assert_eq!(
                time_from(text, &now).map(|time| time.to_rfc3339()).as_deref(),
                Ok("2027-01-31T05:00:00+00:00"),
                "{text}"
            );
        }
        assert_eq!(time_from("23:00", &now).unwrap().to_rfc3339(), "2027-01-30T22:00:00+00:00");
        assert!(time_from("01/02/2027", &now).is_err() && time_from("2027-01-31", &now).is_err());
    }
}
