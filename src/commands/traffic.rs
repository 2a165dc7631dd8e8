//! `spanlease link traffic`

use std::{collections::BTreeMap, path::Path};

use spanlease_api_types::network::{
    Impact, LinkHistory, MAX_READINGS, TrafficHistory, TrafficReading, TrafficReadings,
};
use spanlease_model::{Invalid, Rate, decode};

use crate::{
    client::Client,
    input::read_up_to,
    output::{Output, table},
    parse, render,
};

const MAX_FILE: u64 = 64 << 20;
const COLUMNS: [&str; 3] = ["link", "time", "rate"];

fn reading([link, time, rate]: [&str; 3]) -> Result<TrafficReading, Invalid> {
    // A time of day alone would be read as its next occurrence.
    if !time.contains('-') {
        return Err(Invalid("the time needs a date, as in 2027-01-31T06:00:00Z".into()));
    }
    let is_zero = rate.starts_with('0') && !rate.contains(|c: char| ('1'..='9').contains(&c));
    let rate_bps = if is_zero { 0 } else { rate.parse::<Rate>()?.0 };
    Ok(TrafficReading { link: link.parse()?, at: parse::time(time)?, rate_bps })
}

fn readings(file: &[u8]) -> Result<Vec<TrafficReading>, Invalid> {
    let (text, invalid) = (decode(file)?, |error: csv::Error| Invalid(error.to_string()));
    let with_separator = |separator: u8| {
        let mut rows = csv::ReaderBuilder::new()
            .delimiter(separator)
            .trim(csv::Trim::All)
            .flexible(true)
            .from_reader(text.as_bytes());
        let header = rows.headers().ok()?;
        let [link, time, rate] = COLUMNS.map(|name| header.iter().position(|it| it.eq_ignore_ascii_case(name)));
        Some(([link?, time?, rate?], header.len(), rows))
    };
    let Some((columns, width, mut rows)) = b",;\t".iter().copied().find_map(with_separator) else {
        return Err(Invalid("the first line must name the columns link, time and rate".into()));
    };
    let mut found = Vec::new();
    for row in rows.records() {
        let row = row.map_err(invalid)?;
        let read = match row.len() {
            _ if row.iter().all(str::is_empty) => continue,
            len if len == width => reading(columns.map(|column| &row[column])),
            len => Err(Invalid(format!("it has {len} fields, and the first line {width}"))),
        };
        found.push(
            read.map_err(|error| Invalid(format!("line {}: {error}", row.position().map_or(0, csv::Position::line))))?,
        );
    }
    if found.is_empty() { Err(Invalid("it has no readings".into())) } else { Ok(found) }
}

pub(super) async fn run(client: &Client, file: &Path, output: Output) -> anyhow::Result<()> {
    let (mut links, mut impact) = (BTreeMap::new(), Impact::default());
    for readings in read_up_to(file, MAX_FILE, readings)?.chunks(MAX_READINGS) {
        let known: TrafficHistory = client.post("/traffic", &TrafficReadings { readings: readings.into() }).await?;
        links.extend(known.links.into_iter().map(|link| (link.name.clone(), link)));
        (impact.moved, impact.at_risk) = (impact.moved + known.impact.moved, impact.at_risk + known.impact.at_risk);
        impact.recovered += known.impact.recovered;
        impact.risks.extend(known.impact.risks);
    }
    let known = TrafficHistory { links: links.into_values().collect(), impact };
    let row = |link: &LinkHistory| {
        let forecast = if link.has_forecast { "yes" } else { "no: it needs 168 hours, one of them in the last week" };
        [link.name.to_string(), link.hours.to_string(), forecast.into()]
    };
    output.result(&known, known.links.iter().map(|link| &link.name), || {
        format!(
            "{}\n{}",
            table(["LINK", "HOURS", "FORECAST"], known.links.iter().map(row)),
            render::impact(&known.impact)
        )
    });
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_in_any_order_and_between_any_usual_separator_give_the_same_reading() {
        for file in [
            "link,time,rate\nab,2027-01-31T06:00:00Z,3.2Gbit/s\n",
            "\u{feff}Rate;Link;Time\r\n3,2Gbit/s;ab;2027-01-31T06:00:00Z\r\n;;\r\n",
            "link\ttime\trate\nab\t2027-01-31T07:00:00+01:00\t400MB/s",
        ] {
            let [TrafficReading { link, at, rate_bps }] = &readings(file.as_bytes()).unwrap()[..] else {
                panic!("{file}")
            };
            assert_eq!((link.as_str(), at.timestamp(), *rate_bps), ("ab", 1_801_375_200, 3_200_000_000));
        }
        let error = readings(b"link;time;rate\nab;2027-01-31T06:00:00Z;3.2G").unwrap_err();
        assert!(error.to_string().starts_with("line 2"), "{error}");
    }
}
