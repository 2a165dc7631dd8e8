//! What users, agents and controllers can ask of the broker. Every check of what is whose is made here.

mod agents;
mod audit;
mod callbacks;
mod controllers;
mod endpoints;
mod fields;
mod files;
mod idempotency;
mod oidc;
mod reservations;
mod services;
mod sessions;
mod sharing;
mod signing_keys;
mod statements;
mod tasks;
mod tenants;
mod terms;
mod timeline;
mod tokens;
mod topology;
mod transfers;
mod users;
mod vitals;
mod webhooks;

use spanlease_model::{Page, problem::Failure};
use uuid::Uuid;

pub use self::{
    agents::AgentLink,
    audit::Deed,
    idempotency::IdempotencyKey,
    services::NewService,
    tasks::{Listing, Update},
    timeline::Grid,
    vitals::Vitals,
};
use crate::Result;

const DEFAULT_PAGE: u32 = 100;
const LARGEST_PAGE: u32 = 500;

/// Which page of a list is wanted.
#[derive(Clone, Copy, Debug)]
pub struct Paging {
    after: Option<Uuid>,
    size: u32,
}

impl Paging {
    pub fn new(cursor: Option<&str>, limit: Option<u32>) -> Result<Self> {
        let size = limit.unwrap_or(DEFAULT_PAGE);
        if !(1..=LARGEST_PAGE).contains(&size) {
            return Err(Failure::invalid("limit", format!("a page holds 1 to {LARGEST_PAGE} items")).into());
        }
        let after = cursor
            .map(str::parse)
            .transpose()
            .map_err(|_| Failure::invalid("cursor", "pass the `next_cursor` of the page before"))?;
        Ok(Self { after, size })
    }

    /// One more row than fits, to learn whether another page follows.
    fn rows(&self) -> i64 {
        i64::from(self.size) + 1
    }

    fn page<T>(&self, mut items: Vec<T>, id: impl Fn(&T) -> Uuid) -> Page<T> {
        let more = items.len() > self.size as usize;
        items.truncate(self.size as usize);
        Page { next_cursor: items.last().filter(|_| more).map(|last| id(last).to_string()), items }
    }
}
