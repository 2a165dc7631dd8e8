//! A carrier's terms, as `controller register` and `simulate` both take them.

use std::time::Duration;

use spanlease_model::{
    carrier::{CarrierSettings, Tier},
    units::parse_duration,
};

#[derive(clap::Args)]
pub(crate) struct TierArgs {
    /// For nsi and fabric: a bandwidth that the carrier sells, with its price for an hour; give each
    #[arg(long, value_name = "RATE[=PRICE]")]
    tier: Vec<Tier>,
    /// For nsi and fabric: the least time for which a raise is billed
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    min_period: Option<Duration>,
}

pub(crate) fn milliseconds(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

impl TierArgs {
    pub(crate) fn settings(&self) -> CarrierSettings {
        let min_period_ms = self.min_period.map_or(0, milliseconds);
        CarrierSettings { tiers: self.tier.clone(), min_period_ms, ..CarrierSettings::default() }
    }
}
