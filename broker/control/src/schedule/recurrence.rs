//! A cron pattern in a time zone.
//!
//! The pattern is matched against the wall clock alone. A time that happens twice when the clocks go back runs the
//! first time, and one that is left out when they go forward runs as soon as the gap ends.

use chrono::{Days, NaiveDateTime, NaiveTime, SubsecRound, TimeDelta, TimeZone, Timelike};
use chrono_tz::Tz;
use croner::Cron;
use spanlease_model::{Time, inert, problem::Failure};

use crate::stored::stored_struct;

const MAX_PATTERN: usize = 256;
const LEAST_GAP: TimeDelta = TimeDelta::seconds(5);
/// The gaps between this many runs are checked, which covers any pattern of seconds.
const CHECKED_RUNS: usize = 62;
/// No clock has ever jumped forward by more than a day.
const LONGEST_JUMP_MINUTES: i64 = 25 * 60;

/// A month of runs is counted up to this, which is more than one each minute.
const MAX_COUNTED: usize = 50_000;

/// When each run has to be done.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RunDeadline {
    /// In seconds from its scheduled time.
    Within(u64),
    /// At the first such time of day after that.
    By(NaiveTime),
}

impl RunDeadline {
    pub fn by(text: &str) -> Result<Self, Failure> {
        let unread = |_| Failure::invalid("by", "write it as a time of day, such as 06:00 or 18:30");
        NaiveTime::parse_from_str(text.trim(), "%R").map(Self::By).map_err(unread)
    }

    pub(super) fn within_s(self) -> Option<u64> {
        if let Self::Within(seconds) = self { Some(seconds) } else { None }
    }

    pub(super) fn time_of_day(self) -> Option<NaiveTime> {
        if let Self::By(time) = self { Some(time) } else { None }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Recurrence {
    pub(super) cron: String,
    pub(super) zone: Tz,
}

stored_struct!(Recurrence as Recurrence { cron, zone });

impl Recurrence {
    pub fn new(cron: &str, zone: &str, now: Time) -> Result<Self, Failure> {
        let zone = Tz::from_str_insensitive(zone.trim()).map_err(|_| {
            let zone: String = zone.chars().take(64).collect();
            Failure::invalid(
                "time_zone",
                format!("\"{}\" is not an IANA time zone, such as Europe/Berlin or UTC", inert(zone)),
            )
        })?;
        let refused = |why: String| Failure::invalid("cron", format!("the cron pattern {why}"));
        if cron.len() > MAX_PATTERN || !cron.is_ascii() {
            return Err(refused(format!("is at most {MAX_PATTERN} ASCII characters")));
        }
        let recurrence = Self { cron: cron.split_whitespace().collect::<Vec<_>>().join(" "), zone };
        if let Err(error) = recurrence.cron.parse::<Cron>() {
            return Err(refused(format!(
                "is not understood ({}); write it like \"30 2 * * *\"",
                inert(error.to_string())
            )));
        }
        let runs: Vec<Time> = recurrence.after(now).take(CHECKED_RUNS).collect();
        if runs.is_empty() {
            return Err(refused("never matches".into()));
        }
        if runs.windows(2).any(|pair| pair[1] - pair[0] < LEAST_GAP) {
            return Err(refused(format!("must leave {} s between runs", LEAST_GAP.num_seconds())));
        }
        Ok(recurrence)
    }

    fn instant(&self, local: NaiveDateTime) -> Option<Time> {
        let later =
            (1..=LONGEST_JUMP_MINUTES).filter_map(|minutes| (local + TimeDelta::minutes(minutes)).with_second(0));
        [local]
            .into_iter()
            .chain(later)
            .find_map(|local| self.zone.from_local_datetime(&local).earliest())
            .map(|it| it.to_utc())
    }

    pub fn cron(&self) -> &str {
        &self.cron
    }

    pub fn zone(&self) -> &str {
        self.zone.name()
    }

    /// For the run that is scheduled at `due`.
    pub(super) fn deadline(&self, deadline: RunDeadline, due: Time) -> Option<Time> {
        let time = match deadline {
            RunDeadline::Within(seconds) => return Some(due + TimeDelta::seconds(seconds as i64)),
            RunDeadline::By(time) => time,
        };
        let day = due.with_timezone(&self.zone).date_naive();
        (0..3).filter_map(|days| self.instant((day + Days::new(days)).and_time(time))).find(|at| *at > due)
    }

    /// How long the next run has.
    pub fn allowance(&self, deadline: RunDeadline, now: Time) -> Option<TimeDelta> {
        let due = self.after(now).next()?;
        Some(self.deadline(deadline, due)? - due)
    }

    /// In the next 30 days.
    pub fn runs_in_a_month(&self, now: Time) -> Result<u32, Failure> {
        let runs = self.after(now).take_while(|at| *at <= now + TimeDelta::days(30)).take(MAX_COUNTED + 1).count();
        let too_many = || Failure::invalid("cron", format!("a month is priced for at most {MAX_COUNTED} runs"));
        Some(runs as u32).filter(|_| runs <= MAX_COUNTED).ok_or_else(too_many)
    }

    /// The runs after a time, in order.
    pub(super) fn after(&self, mut last: Time) -> impl Iterator<Item = Time> {
        let cron = self.cron.parse::<Cron>().ok();
        let next = move |local: &NaiveDateTime| cron.as_ref()?.find_next_occurrence(local, false).ok();
        let first = next(&last.trunc_subsecs(0).with_timezone(&self.zone).naive_local());
        let instants = std::iter::successors(first, next).filter_map(|local| self.instant(local));
        instants.filter(move |at| {
            *at > last && {
                last = *at;
                true
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn runs(cron: &str, after: &str, count: usize) -> Vec<String> {
        let mut at: Time = after.parse().unwrap();
        let recurrence = Recurrence::new(cron, "europe/berlin", at).unwrap();
        // One at a time, as a schedule asks.
        let next = || {
            at = recurrence.after(at).next().unwrap();
            at.with_timezone(&recurrence.zone).format("%d %R%:::z").to_string()
        };
        std::iter::repeat_with(next).take(count).collect()
    }

    #[test]
    fn a_daily_run_happens_once_on_the_days_when_the_clocks_change() {
        assert_eq!(runs("30 2 * * *", "2027-03-27T00:00:00Z", 3), ["27 02:30+01", "28 03:00+02", "29 02:30+02"]);
        assert_eq!(runs("30 2 * * *", "2027-10-30T00:00:00Z", 3), ["30 02:30+02", "31 02:30+02", "01 02:30+01"]);
    }

    #[test]
    fn lists_and_ranges_neither_skip_nor_double() {
        assert_eq!(runs("30 1-3 * * *", "2027-03-28T00:00:00Z", 3), ["28 01:30+01", "28 03:00+02", "28 03:30+02"]);
        assert_eq!(runs("15,45 2,3 * * *", "2027-10-31T00:00:00Z", 3), ["31 02:15+02", "31 02:45+02", "31 03:15+01"]);
        assert_eq!(runs("30 2 * * *", "2027-10-31T01:10:00Z", 1), ["01 02:30+01"]);
    }

    #[test]
    fn a_time_of_day_is_the_next_one_by_the_wall_clock() {
        let hours = |cron: &str, by: &str, now: &str| {
            let recurrence = Recurrence::new(cron, "Europe/Berlin", Time::UNIX_EPOCH).unwrap();
            recurrence.allowance(RunDeadline::by(by).unwrap(), now.parse().unwrap()).unwrap().num_hours()
        };
        assert_eq!(hours("0 22 * * *", "06:00", "2027-01-10T12:00:00Z"), 8);
        assert_eq!(hours("0 22 * * *", "6:00", "2027-03-27T12:00:00Z"), 7);
        assert_eq!(hours("0 22 * * *", "06:00", "2027-10-30T12:00:00Z"), 9);
        assert_eq!(hours("0 6 * * *", "06:00", "2027-01-10T12:00:00Z"), 24);
        assert!(RunDeadline::by("6am").is_err() && RunDeadline::by("24:00").is_err());
    }

    #[test]
    fn a_bad_pattern_or_zone_is_named() {
        for (cron, zone, cause) in [
            ("30 25 * * *", "UTC", "not understood"),
            ("daily", "UTC", "not understood"),
            ("0 0 30 2 *", "UTC", "never matches"),
            ("* * * * * *", "UTC", "5 s between runs"),
            ("30 2 * * *", "Berlin", "not an IANA time zone"),
        ] {
            let detail = Recurrence::new(cron, zone, Time::UNIX_EPOCH).unwrap_err().detail;
            assert!(detail.contains(cause), "{cron}: {detail}");
        }
    }
}
