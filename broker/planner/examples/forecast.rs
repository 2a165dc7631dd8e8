//! Learns a forecast from standard input and prints it, for `make bench-forecast`.
//!
//! Each line of input is an hour's start in seconds since 1970 and its rate in bit/s, oldest first. The output is a
//! rate for each of the 168 hours from Monday at 00:00 UTC, or nothing if the history is too short.

use std::{error::Error, io};

use chrono::TimeDelta;
use spanlease_model::{Rate, Time};
use spanlease_planner::Forecast;

fn main() -> Result<(), Box<dyn Error>> {
    let mut history = Vec::new();
    for line in io::stdin().lines() {
        let line = line?;
        let (start, rate) = line.split_once(' ').ok_or("each line must be SECONDS RATE")?;
        let start = Time::from_timestamp(start.parse()?, 0).ok_or("a time is out of range")?;
        history.push((start, Rate(rate.parse()?)));
    }
    if let Some(forecast) = Forecast::learn(&history) {
        let monday = Time::UNIX_EPOCH + TimeDelta::days(4);
        for hour in 0..7 * 24 {
            println!("{}", forecast.other_traffic(monday + TimeDelta::hours(hour)).0);
        }
    }
    Ok(())
}
