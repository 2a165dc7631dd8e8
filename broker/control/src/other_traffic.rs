//! What others are expected to send on a shared link. It stands in the calendar like a booking, so transfers are booked
//! around it.

use chrono::TimeDelta;
use spanlease_model::{Rate, Time};
use spanlease_planner::{Booking, Forecast, Segment};
use uuid::Uuid;

const HOUR: TimeDelta = TimeDelta::hours(1);
/// For so many hours ahead, the last reading says more than the weekly pattern does.
const HOURS_LIKE_THE_LAST: i32 = 4;
/// Beyond this many, every hour is taken to be as busy as the week's busiest.
const HOURS_IN_DETAIL: i32 = 14 * 24;

#[derive(Clone, Debug, PartialEq)]
pub struct OtherTraffic {
    forecast: Forecast,
    /// The last hour that was measured, and its mean.
    last: (Time, Rate),
}

impl OtherTraffic {
    /// From hourly means, oldest first. `None` if they are too few.
    pub fn learn(history: &[(Time, Rate)]) -> Option<Self> {
        Some(Self { forecast: Forecast::learn(history)?, last: *history.last()? })
    }

    pub(crate) fn at(&self, time: Time) -> Rate {
        match time - self.last.0 - HOUR {
            ahead if ahead < HOUR * HOURS_LIKE_THE_LAST => self.forecast.other_traffic(time).max(self.last.1),
            ahead if ahead < HOUR * HOURS_IN_DETAIL => self.forecast.other_traffic(time),
            _ => self.forecast.peak(),
        }
    }

    pub(crate) fn booking(&self, most: Rate, for_ever: TimeDelta) -> Booking {
        let starts = Vec::from_iter((0..=HOURS_IN_DETAIL + 1).map(|hours| self.last.0 + HOUR * hours));
        let ends = starts.iter().skip(1).copied().chain([self.last.0 + for_ever]);
        let segment = |(&start, end)| Segment { start, end, rates: vec![(Uuid::nil(), self.at(start).min(most))] };
        starts.iter().zip(ends).map(segment).filter(|segment| !segment.total().is_zero()).collect()
    }
}
