//! A transfer that goes along trees: to several destinations, or through relays.

use serde::{Deserialize, Serialize};
use spanlease_model::{EndpointRef, Name, Rate};
use utoipa::ToSchema;

pub const MAX_DESTINATIONS: usize = 32;
/// That one transfer names.
pub const MAX_VIA: usize = 8;
/// That a tenant allows for all its transfers.
pub const MAX_RELAYS: usize = 16;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Tree {
    /// What it has been given on each of its hops.
    pub rate_bps: Rate,
    /// It leaves out the destinations on slow links, and has only spare capacity.
    pub express: bool,
    /// Each comes after the one that feeds it.
    pub hops: Vec<TreeHop>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TreeHop {
    pub from: EndpointRef,
    pub to: EndpointRef,
    pub links: Vec<Name>,
}
