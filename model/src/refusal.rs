//! Why a request does not fit, and what would.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Time;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Refusal {
    pub detail: String,
    /// The links, endpoints or limits that stand in the way.
    pub bottlenecks: Vec<String>,
    /// For a transfer, the earliest deadline that fits, with a few seconds in which to submit it.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub earliest_deadline: Option<Time>,
    /// The least `within_s` that fits if it is submitted in those seconds.
    pub earliest_within_s: Option<u64>,
    pub alternatives: Vec<Alternative>,
    /// The bottlenecks in full.
    #[serde(default)]
    #[schema(value_type = Vec<Constraint>)]
    pub limits: Box<[Constraint]>,
}

/// Something that limits a promise or a rate, in words.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct Constraint {
    pub what: String,
    /// Where its figure comes from.
    pub source: String,
    /// What would raise it.
    pub remedy: String,
}

impl Constraint {
    pub fn new(what: impl Into<String>, source: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { what: what.into(), source: source.into(), remedy: remedy.into() }
    }
}

/// A request that was found to fit: the refused one with these fields replaced.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Alternative {
    pub description: String,
    /// Fields of the request. One that is null is to be left out.
    #[schema(value_type = Object)]
    pub change: serde_json::Value,
}
