//! What the planner offers a transfer.

use serde::{Deserialize, Serialize};
use spanlease_model::{
    EndpointRef, Rate, Time,
    rates::RateStep,
    refusal::{Constraint, Refusal},
};
use utoipa::ToSchema;

use crate::tariff::Price;

/// Asks what a transfer of some volume would be promised. It needs no agents, and books nothing.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewQuote {
    pub source: EndpointRef,
    /// Give this or `destinations`.
    pub destination: Option<EndpointRef>,
    /// Up to 32, each of which is taken to lack all of `size_bytes`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub destinations: Vec<EndpointRef>,
    /// As for a transfer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub via: Vec<EndpointRef>,
    pub size_bytes: u64,
    /// How many files that is. Without it, one is assumed for every 16 MB.
    pub file_count: Option<u64>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub start: Option<Time>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub deadline: Option<Time>,
    pub within_s: Option<u64>,
    pub max_rate_bps: Option<Rate>,
    /// Also prices a month of such runs, by a schedule's pattern.
    pub cron: Option<String>,
    /// With `cron`. The default is UTC.
    pub time_zone: Option<String>,
    /// With `cron`, a schedule's `by`.
    pub by: Option<String>,
}

/// A schedule's next 30 days, if every run is like the one that is quoted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Monthly {
    pub runs: u32,
    /// How long the next run has.
    pub within_s: Option<u64>,
    /// Null if the tenant has no tariff, or the run would be refused.
    pub price: Option<Price>,
}

/// It has a quote or a refusal.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Offer {
    pub quote: Option<Quote>,
    pub refusal: Option<Refusal>,
    #[serde(default)]
    pub monthly: Option<Monthly>,
}

/// What the planner offered a transfer at admission, or at its last change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Quote {
    /// When the booked bandwidth alone finishes the work.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub guaranteed_finish: Option<Time>,
    /// When it finishes if it gets all that is free.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub earliest_finish: Option<Time>,
    /// The highest booked rate.
    pub peak_rate_bps: Rate,
    /// The booked rates. The planner may move them later, as long as the deadline holds.
    pub profile: Vec<RateStep>,
    /// Null if the tenant has no tariff.
    pub price: Option<Price>,
    /// What nobody has declared or measured, and the promise takes for granted.
    pub assumptions: Vec<String>,
    /// What keeps an earlier finish from being promised.
    #[serde(default)]
    pub limits: Vec<Constraint>,
}
