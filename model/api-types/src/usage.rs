//! What a tenant has used, and what that costs.

use std::{fmt, str::FromStr};

use chrono::{Datelike, Months, NaiveDate, NaiveTime};
use serde::{Deserialize, Serialize};
use spanlease_model::{Invalid, Name, Rate, Time, rates::RateStep};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::{
    tariff::{Money, Price},
    task::TaskKind,
};

/// A calendar month in UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "String", into = "String")]
#[schema(value_type = String, pattern = "^20[0-9]{2}-(0[1-9]|1[0-2])$", example = "2027-01")]
pub struct Month(NaiveDate);

impl Month {
    pub fn of(time: Time) -> Self {
        Self(time.date_naive() - chrono::Days::new(time.day0().into()))
    }

    /// Its first instant, and the next month's.
    pub fn bounds(self) -> [Time; 2] {
        [self.0, self.0 + Months::new(1)].map(|day| day.and_time(NaiveTime::MIN).and_utc())
    }
}

impl FromStr for Month {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let first = NaiveDate::parse_from_str(&format!("{text}-01"), "%Y-%m-%d").ok();
        let first = first.filter(|day| (2000..2100).contains(&day.year()));
        first.map(Self).ok_or_else(|| Invalid("a month is written like 2027-01".into()))
    }
}

impl fmt::Display for Month {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.format("%Y-%m").fmt(f)
    }
}

spanlease_model::text_form!(Month);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Usage {
    /// The reserved rate, summed over time.
    pub reserved_bit_seconds: u64,
    /// What has crossed the WAN, after compression and deltas.
    pub delivered_bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Statement {
    pub tenant: Name,
    pub month: Month,
    #[schema(value_type = String, format = DateTime)]
    pub start: Time,
    /// The month's end, or now if that is sooner.
    #[schema(value_type = String, format = DateTime)]
    pub end: Time,
    /// The month is over, and its usage and totals will not change.
    pub closed: bool,
    #[serde(flatten)]
    pub usage: Usage,
    /// How many lines it has.
    pub tasks: u64,
    /// The sum of the lines' charges, in each currency.
    pub totals: Vec<Money>,
    pub days: Vec<DayUsage>,
    /// For each pair of sites, the line that would have had room for all that was guaranteed at once, and for the
    /// busiest day.
    pub fixed_lines: Vec<FixedLine>,
    /// Those lines from `start` to `end`, at the present tariff's price for a Gbit/s and an hour.
    pub fixed_line_price: Option<Price>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct DayUsage {
    #[schema(value_type = String, format = Date)]
    pub day: NaiveDate,
    #[serde(flatten)]
    pub usage: Usage,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct FixedLine {
    #[schema(value_type = Vec<Name>, min_items = 2, max_items = 2)]
    pub between: [Name; 2],
    pub peak_rate_bps: Rate,
}

/// One tenant's line in the statement over all tenants.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TenantUsage {
    pub tenant_id: Uuid,
    pub tenant: Name,
    pub removed: bool,
    pub tasks: u64,
    #[serde(flatten)]
    pub usage: Usage,
    pub totals: Vec<Money>,
}

/// What a task has had so far, as its statements have it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TaskUsage {
    #[serde(flatten)]
    pub usage: Usage,
    /// Empty if the tenant had no tariff, and one for each currency otherwise.
    pub charges: Vec<Money>,
    /// The first 100 guaranteed rates that were metered, over all its pairs and paths. Oldest first.
    pub held: Vec<RateStep>,
}

/// One task's usage within a month.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct StatementLine {
    pub task_id: Uuid,
    pub kind: TaskKind,
    pub endpoints: Vec<Name>,
    #[schema(value_type = String, format = DateTime)]
    pub started_at: Time,
    #[serde(flatten)]
    pub usage: Usage,
    /// Rounded to hundredths. Empty if the tenant had no tariff, and one for each currency otherwise.
    pub charges: Vec<Money>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_month_runs_to_the_first_instant_of_the_next() {
        let bounds = |text: &str| text.parse::<Month>().map(|month| month.bounds().map(|at| at.to_rfc3339()));
        assert_eq!(bounds("2026-12").unwrap(), ["2026-12-01T00:00:00+00:00", "2027-01-01T00:00:00+00:00"]);
        assert_eq!(Month::of("2028-02-29T23:59:59Z".parse().unwrap()).to_string(), "2028-02");
        assert!(["2026-13", "2026", "26-01", "2026-12-01", "+262142-12"].iter().all(|bad| bounds(bad).is_err()));
    }
}
