//! An operator's prices, and what a task costs by them.

use std::fmt;

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use spanlease_model::{Name, Rate, problem::Failure};
use utoipa::ToSchema;

const MAX_UNIT_PRICE: u64 = 1_000_000_000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Money {
    /// A decimal number.
    #[schema(value_type = String, example = "12.50")]
    pub amount: Decimal,
    pub currency: String,
}

impl fmt::Display for Money {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.amount, self.currency)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Price {
    /// A decimal number, rounded to hundredths.
    #[schema(value_type = String, example = "12.50")]
    pub amount: Decimal,
    pub currency: String,
    pub tariff: Name,
}

/// An operator's prices. Each is a decimal number from 0 to 1,000,000,000.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Prices {
    /// Three capital letters, as in ISO 4217.
    #[schema(example = "EUR")]
    pub currency: String,
    /// For each 10^12 bytes of a transfer.
    #[serde(default)]
    #[schema(value_type = String, example = "2.00")]
    pub per_tb: Decimal,
    /// For each Gbit/s that a transfer must average to meet its deadline.
    #[serde(default)]
    #[schema(value_type = String, example = "1.50")]
    pub per_deadline_gbps: Decimal,
    /// For each guaranteed Gbit/s of a reservation, for each hour, pair and protecting path.
    #[serde(default)]
    #[schema(value_type = String, example = "0.40")]
    pub per_gbps_hour: Decimal,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Tariff {
    /// The tariff named `default` applies to every tenant that has no other.
    pub name: Name,
    pub prices: Prices,
}

impl Prices {
    pub fn validate(&self) -> Result<(), Failure> {
        if self.currency.len() != 3 || !self.currency.bytes().all(|letter| letter.is_ascii_uppercase()) {
            return Err(Failure::invalid("currency", "a currency is three capital letters, such as EUR"));
        }
        let prices = [
            ("per_tb", self.per_tb),
            ("per_deadline_gbps", self.per_deadline_gbps),
            ("per_gbps_hour", self.per_gbps_hour),
        ];
        match prices.iter().find(|(_, price)| !(Decimal::ZERO..=MAX_UNIT_PRICE.into()).contains(price)) {
            Some((field, _)) => Err(Failure::invalid(*field, format!("a price lies between 0 and {MAX_UNIT_PRICE}"))),
            None => Ok(()),
        }
    }
}

impl Tariff {
    /// `seconds` is the time from its start to its deadline, if it has one.
    pub fn of_transfer(&self, bytes: u64, seconds: Option<u64>) -> Price {
        self.price(Decimal::from(bytes) / Decimal::from(10u64.pow(12)) * self.per_terabyte(seconds).amount)
    }

    /// Not rounded. A terabyte in so many seconds takes 8000 / `seconds` Gbit/s.
    pub fn per_terabyte(&self, seconds: Option<u64>) -> Money {
        let hurry = |seconds: u64| self.prices.per_deadline_gbps * Decimal::from(8000) / Decimal::from(seconds.max(1));
        Money {
            amount: self.prices.per_tb + seconds.map_or(Decimal::ZERO, hurry),
            currency: self.prices.currency.clone(),
        }
    }

    pub fn per_gbps_hour(&self) -> Money {
        Money { amount: self.prices.per_gbps_hour, currency: self.prices.currency.clone() }
    }

    /// `paths` counts every pair, and counts it twice if it is protected.
    pub fn of_reservation(&self, rate: Rate, seconds: u64, paths: usize) -> Price {
        let gbps = Decimal::from(rate.0) / Decimal::from(10u64.pow(9)) * Decimal::from(paths);
        self.price(gbps * Decimal::from(seconds) * self.prices.per_gbps_hour / Decimal::from(3600))
    }

    fn price(&self, mut amount: Decimal) -> Price {
        amount.rescale(2);
        Price { amount, currency: self.prices.currency.clone(), tariff: self.name.clone() }
    }
}

impl fmt::Display for Price {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.amount, self.currency)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use spanlease_model::units::MAX_BYTES;

    fn tariff(per_tb: &str, per_deadline_gbps: &str, per_gbps_hour: &str) -> Tariff {
        let [per_tb, per_deadline_gbps, per_gbps_hour] =
            [per_tb, per_deadline_gbps, per_gbps_hour].map(|text| text.parse().unwrap());
        let prices = Prices { currency: "EUR".into(), per_tb, per_deadline_gbps, per_gbps_hour };
        Tariff { name: "default".parse().unwrap(), prices }
    }

    #[test]
    fn urgency_and_protection_cost_more() {
        let tariff = tariff("2", "1.5", "0.4");
        let ten_terabytes = |seconds| tariff.of_transfer(10u64.pow(13), seconds).to_string();
        assert_eq!([None, Some(80_000), Some(8000)].map(ten_terabytes), ["20.00 EUR", "21.50 EUR", "35.00 EUR"]);
        let half_a_day = |paths| tariff.of_reservation(Rate::mbit(40_000), 43_200, paths).to_string();
        assert_eq!([1, 2].map(half_a_day), ["192.00 EUR", "384.00 EUR"]);
    }

    #[test]
    fn the_largest_request_at_the_highest_price_does_not_overflow() {
        let tariff = tariff("1000000000", "1000000000", "1000000000");
        assert!(tariff.of_transfer(MAX_BYTES, Some(0)).amount > Decimal::ZERO);
        assert!(tariff.of_reservation(Rate::MAX, 366 * 86_400, 240).amount > Decimal::ZERO);
    }
}
