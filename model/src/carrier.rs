//! Carriers that sell one circuit for each link, in fixed tiers of bandwidth.

use std::{collections::BTreeMap, str::FromStr};

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::{Invalid, Name, Rate, inert, problem::Failure, rates::RateStep};

pub const MAX_LEAD_TIME_MS: u64 = 6 * 3_600_000;
const MAX_TIERS: usize = 32;
const MAX_PRICE: u64 = 1_000_000_000;
const MAX_MIN_PERIOD_MS: u64 = 31 * 86_400_000;

/// A bandwidth that a carrier sells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Tier {
    /// Each way, in whole Mbit/s.
    pub rate_bps: Rate,
    /// A decimal number, in one currency for all carriers.
    #[serde(default)]
    #[schema(value_type = String, example = "2.40")]
    pub price_per_hour: Decimal,
}

impl FromStr for Tier {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (rate, price) = text.split_once('=').unwrap_or((text, "0"));
        let unclear = |_| Invalid(format!("\"{}\" is not a price; write a tier like 10Gbit/s=2.40", inert(price)));
        Ok(Self { rate_bps: rate.trim().parse()?, price_per_hour: price.trim().parse().map_err(unclear)? })
    }
}

/// What a carrier sells, and how its driver finds its circuits.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CarrierSettings {
    /// 1 to 32, in any order. A Fabric connection rests at the lowest, and an NSI circuit is then gone.
    pub tiers: Vec<Tier>,
    /// Each raise is billed for at least this long. At most 31 days.
    #[serde(default)]
    pub min_period_ms: u64,
    /// For Fabric: each link's connection.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schema(value_type = BTreeMap<String, Uuid>)]
    pub connections: BTreeMap<Name, Uuid>,
    /// For NSI: the URN of the provider's agent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provider_nsa: Option<String>,
    /// For NSI: the URN under which the provider knows this broker.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requester_nsa: Option<String>,
    /// For NSI: where the provider sends its answers. The broker that plans listens on this URL's port.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reply_to: Option<String>,
}

impl CarrierSettings {
    /// Judges the tiers and the minimum period.
    pub fn check_terms(&self) -> Result<(), Failure> {
        if self.min_period_ms > MAX_MIN_PERIOD_MS {
            return Err(Failure::invalid("carrier.min_period_ms", "the minimum period is at most 31 days"));
        }
        let invalid = |cause: String| Err(Failure::invalid("carrier.tiers", cause));
        if !(1..=MAX_TIERS).contains(&self.tiers.len()) {
            return invalid(format!("give 1 to {MAX_TIERS} tiers"));
        }
        for (index, Tier { rate_bps: rate, price_per_hour: price }) in self.tiers.iter().enumerate() {
            if rate.checked().is_err() || !rate.0.is_multiple_of(Rate::mbit(1).0) {
                return invalid(format!("a tier is a whole number of Mbit/s, and {} bit/s is not", rate.0));
            }
            if !(Decimal::ZERO..=MAX_PRICE.into()).contains(price) {
                return invalid(format!("the price of {rate} must lie between 0 and {MAX_PRICE}"));
            }
            if self.tiers[..index].iter().any(|other| other.rate_bps == *rate) {
                return invalid(format!("{rate} is given twice"));
            }
            if let Some(lower) = self.tiers.iter().find(|it| it.rate_bps < *rate && it.price_per_hour > *price) {
                return invalid(format!("{rate} costs less than {}; leave the lower tier out", lower.rate_bps));
            }
        }
        Ok(())
    }
}

/// One link's circuit at a carrier.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Circuit {
    pub link: Name,
    /// What the carrier last said that it carries.
    pub rate_bps: Rate,
    /// What it is asked for now. The two differ while a change is under way.
    pub ordered_bps: Rate,
    /// The raises that have not ended, each from when it is ordered. At most the first 100.
    pub planned: Vec<RateStep>,
    /// What a carrier with a calendar has confirmed. At most the first 100.
    pub booked: Vec<RateStep>,
    /// Its last refusal, while the planner still keeps to that.
    pub refusal: Option<String>,
    /// Why it cannot be read or changed.
    pub error: Option<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tiers_that_make_no_sense_are_refused_with_the_cause() {
        let check = |tiers: &str| {
            let tiers = tiers.split_whitespace().map(str::parse).collect::<Result<_, Invalid>>().map_err(|it| it.0)?;
            CarrierSettings { tiers, ..CarrierSettings::default() }.check_terms().map_err(|it| it.detail)
        };
        assert_eq!(check("10Gbit/s=2.40 50Mbit/s 1Gbit/s=0.5"), Ok(()));
        for (tiers, cause) in [
            ("", "1 to 32 tiers"),
            ("1500kbit/s", "whole number of Mbit/s"),
            ("1Gbit/s=2,40", "is not a price"),
            ("1Gbit/s=-1", "between 0 and"),
            ("1Gbit/s 1000Mbit/s", "given twice"),
            ("1Gbit/s=2 2Gbit/s=1", "2 Gbit/s costs less than 1 Gbit/s"),
        ] {
            assert!(check(tiers).unwrap_err().contains(cause), "{tiers}");
        }
    }
}
