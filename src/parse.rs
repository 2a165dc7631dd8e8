//! Parsers for the kinds of argument that several commands take.

use std::time::Duration;

use chrono::{DateTime, Local, MappedLocalTime, NaiveDateTime, NaiveTime, TimeZone};
use ipnet::IpNet;
use spanlease_api_types::transfer::Location;
use spanlease_model::{EndpointRef, Invalid, Name, Rate, Time, inert};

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

/// `none` is read as zero.
pub(crate) fn rate_or_none(text: &str) -> Result<Rate, Invalid> {
    if text.eq_ignore_ascii_case("none") { Ok(Rate::ZERO) } else { text.parse() }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_read_in_the_local_zone_unless_it_has_an_offset() {
        let now = DateTime::parse_from_rfc3339("2027-01-30T22:00:00+01:00").unwrap();
        for text in
            ["06:00", "2027-01-31 06:00", "2027-01-31T05:00:00Z", "2027-01-31t07:00+02:00", "2027-01-31 06:00:00"]
        {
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
