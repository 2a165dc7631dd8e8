//! Forecasts the other traffic on a shared link, so that the planner promises only what is likely to be free.
//!
//! The forecast for an hour is a high quantile of what was measured near that time of day, on the same kind of day:
//! Monday to Friday, or the weekend, both in UTC. It follows no trend and does not react to the latest reading, so it
//! says what is usual, and not what is happening now. `make bench-forecast` judges it on a public trace.

use chrono::{Datelike, TimeDelta, Timelike};
use spanlease_model::{Rate, Time};

/// How much history is worth keeping. With more, bursts and levels that are long gone keep the forecast high.
pub const HISTORY: TimeDelta = TimeDelta::weeks(4);

/// How much of [`HISTORY`] must have been measured before there is a forecast. The hours need not be consecutive.
pub const MIN_HISTORY: TimeDelta = TimeDelta::weeks(1);

const QUANTILE_PERCENT: usize = 90;

/// A reading also counts for this many hours on each side. One hour of the week has only four readings of its own,
/// which is too few for a high quantile, and a daily peak does not keep to the hour.
const NEIGHBOURS: usize = 2;

/// What one whole day gives each of its hours.
const MIN_READINGS: usize = 2 * NEIGHBOURS + 1;

const DAY: usize = 24;
const WEEK: usize = 7 * DAY;

/// The hours of a working day, and then those of a weekend day.
const SLOTS: usize = 2 * DAY;

/// A cautious estimate of one link's other traffic in each hour of the week.
#[derive(Clone, Debug, PartialEq)]
pub struct Forecast {
    slots: [Rate; SLOTS],
}

impl Forecast {
    /// Learns from the start and the mean rate of each measured hour, oldest first. There may be gaps.
    ///
    /// Only the [`HISTORY`] that ends with the newest hour counts. `None` if that has less than [`MIN_HISTORY`].
    pub fn learn(history: &[(Time, Rate)]) -> Option<Self> {
        let &(newest, _) = history.last()?;
        let recent = &history[history.partition_point(|&(start, _)| newest - start >= HISTORY)..];
        if (recent.len() as i64) < MIN_HISTORY.num_hours() {
            return None;
        }
        let mut readings = [const { Vec::new() }; SLOTS];
        for &(start, rate) in recent {
            let hour = WEEK + hour_of_week(start);
            for near in hour - NEIGHBOURS..=hour + NEIGHBOURS {
                readings[slot(near % WEEK)].push(rate);
            }
        }
        let any_hour = quantile(recent.iter().map(|&(_, rate)| rate).collect());
        // An hour that was hardly ever measured must not look free.
        let floor = |readings: usize| if readings < MIN_READINGS { any_hour } else { Rate::ZERO };
        Some(Self { slots: readings.map(|rates| floor(rates.len()).max(quantile(rates))) })
    }

    /// The rate that other traffic stayed within in nine of ten hours like the one that holds `at`.
    ///
    /// It depends only on the hour of the week.
    pub fn other_traffic(&self, at: Time) -> Rate {
        self.slots[slot(hour_of_week(at))]
    }

    /// The highest [`other_traffic`](Self::other_traffic) of the week.
    pub fn peak(&self) -> Rate {
        self.slots.into_iter().fold(Rate::ZERO, Rate::max)
    }
}

/// Counted from Monday at 00:00 UTC.
fn hour_of_week(at: Time) -> usize {
    at.weekday().num_days_from_monday() as usize * DAY + at.hour() as usize
}

fn slot(hour_of_week: usize) -> usize {
    let is_weekend = hour_of_week >= 5 * DAY;
    usize::from(is_weekend) * DAY + hour_of_week % DAY
}

/// Zero if there are no rates.
fn quantile(mut rates: Vec<Rate>) -> Rate {
    rates.sort_unstable();
    // The hour to come is ranked as one more reading, which keeps the quantile of a few readings cautious.
    let rank = ((rates.len() + 1) * QUANTILE_PERCENT).div_ceil(100);
    rates.get(rank - 1).or(rates.last()).copied().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUIET: Rate = Rate::mbit(100);
    const BUSY: Rate = Rate::mbit(900);

    /// So many hours after the start of a Monday.
    fn at(hour: usize) -> Time {
        "2024-01-01T00:00:00Z".parse::<Time>().unwrap() + TimeDelta::hours(hour as i64)
    }

    fn history(hours: impl IntoIterator<Item = usize>, is_busy: impl Fn(usize) -> bool) -> Vec<(Time, Rate)> {
        hours.into_iter().map(|hour| (at(hour), if is_busy(hour) { BUSY } else { QUIET })).collect()
    }

    fn learn(hours: impl IntoIterator<Item = usize>, is_busy: impl Fn(usize) -> bool) -> Forecast {
        Forecast::learn(&history(hours, is_busy)).unwrap()
    }

    fn is_office_hour(hour: usize) -> bool {
        hour % WEEK < 5 * DAY && (9..17).contains(&(hour % DAY))
    }

    fn busy_hours(forecast: &Forecast, day: usize) -> Vec<usize> {
        (0..DAY).filter(|hour| forecast.other_traffic(at(day * DAY + hour)) == BUSY).collect()
    }

    #[test]
    fn there_is_no_forecast_until_a_week_of_hours_is_measured() {
        assert_eq!(Forecast::learn(&[]), None);
        assert_eq!(Forecast::learn(&history(0..WEEK - 1, is_office_hour)), None);
        assert_eq!(Forecast::learn(&history((0..2 * WEEK).step_by(3), is_office_hour)), None);
        assert!(Forecast::learn(&history(0..WEEK, is_office_hour)).is_some());
        assert!(Forecast::learn(&history((0..2 * WEEK).step_by(2), is_office_hour)).is_some());
    }

    #[test]
    fn office_hours_and_their_neighbours_are_busy_on_working_days_only() {
        let forecast = learn(0..4 * WEEK, is_office_hour);
        for day in 0..5 {
            assert_eq!(busy_hours(&forecast, day), Vec::from_iter(7..19));
        }
        for day in 5..7 {
            assert!(busy_hours(&forecast, day).is_empty());
        }
        assert_eq!(forecast.other_traffic(at(3)), QUIET);
        assert_eq!(forecast.peak(), BUSY);
    }

    #[test]
    fn neighbours_reach_across_the_end_of_the_week() {
        let forecast = learn(0..4 * WEEK, |hour| hour % DAY == 0);
        for day in 0..7 {
            assert_eq!(busy_hours(&forecast, day), [0, 1, 2, 22, 23]);
        }
    }

    #[test]
    fn only_the_hour_of_the_week_matters() {
        let forecast = learn(0..WEEK, is_office_hour);
        for hour in 0..WEEK {
            let expected = forecast.other_traffic(at(hour));
            assert_eq!(forecast.other_traffic(at(hour + 1) - TimeDelta::milliseconds(1)), expected);
            assert_eq!(forecast.other_traffic(at(hour + 100 * WEEK)), expected);
        }
    }

    #[test]
    fn one_busy_day_in_twenty_is_ignored_and_three_are_planned_for() {
        assert_eq!(learn(0..4 * WEEK, |hour| hour / DAY == 8).peak(), QUIET);
        let forecast = learn(0..4 * WEEK, |hour| [1, 8, 15].contains(&(hour / DAY)));
        assert_eq!(busy_hours(&forecast, 3).len(), DAY);
    }

    #[test]
    fn hours_older_than_the_history_are_forgotten() {
        assert_eq!(learn(0..8 * WEEK, |hour| hour < 4 * WEEK).peak(), QUIET);
        let after_an_outage = (0..2 * WEEK).chain(7 * WEEK..7 * WEEK + DAY);
        assert_eq!(Forecast::learn(&history(after_an_outage, is_office_hour)), None);
    }

    #[test]
    fn hours_that_were_never_measured_are_taken_to_be_busy() {
        let forecast = learn((0..2 * WEEK).filter(|hour| hour % WEEK < 5 * DAY), is_office_hour);
        assert_eq!(busy_hours(&forecast, 6).len(), DAY);
        assert_eq!(forecast.other_traffic(at(3)), QUIET);
    }

    #[test]
    fn the_quantile_of_few_readings_is_their_highest() {
        let of = |count: u64| quantile((1..=count).rev().map(Rate).collect()).0;
        assert_eq!([0, 1, 10, 19, 100].map(of), [0, 1, 10, 18, 91]);
    }
}
