//! Rates over time, for charts.

use chrono::{SubsecRound, TimeDelta, Utc};
use spanlease_api_types::timeline::{Availability, LinkCalendar, Sample};
use spanlease_model::{
    EndpointRef, Name, Time,
    problem::{Code, Failure},
};
use spanlease_store::{self as store, Store};
use uuid::Uuid;

use super::{ends, fields};
use crate::{Account, Error, Result, plan::Plan};

const DEFAULT_STEPS: u32 = 48;
const MAX_STEPS: u32 = 400;
const MAX_SAMPLES: i64 = 10_000;

/// Equal spans of time, from now or later.
pub struct TimeSteps(Vec<(Time, Time)>);

impl TimeSteps {
    pub fn new(start: Option<Time>, end: Option<Time>, steps: Option<u32>) -> Result<Self> {
        let (now, steps) = (Utc::now().trunc_subsecs(3), steps.unwrap_or(DEFAULT_STEPS));
        let start = fields::start(start.max(Some(now)), now)?.unwrap_or(now);
        let end = fields::end(("end", end), ("end", None), start, now)?.unwrap_or(start + TimeDelta::days(1));
        if !(1..=MAX_STEPS).contains(&steps) || (end - start).num_milliseconds() < steps.into() {
            return Err(Failure::invalid("steps", format!("give 1 to {MAX_STEPS} steps, of 1 ms or more")).into());
        }
        let cut = |index: u32| (start + (end - start) * index as i32 / steps as i32).trunc_subsecs(3);
        Ok(Self((0..steps).map(|index| (cut(index), cut(index + 1))).collect()))
    }
}

pub struct Timeline<'a> {
    pub(crate) store: &'a Store,
    pub(crate) plan: &'a Plan,
}

impl Timeline<'_> {
    /// Oldest first.
    pub async fn samples(&self, account: Account, id: Uuid, after: Option<Time>) -> Result<Vec<Sample>> {
        let after = after.map(|after| after.clamp(Time::UNIX_EPOCH, Utc::now()));
        Ok(store::meters::samples(self.store, account.scope(), id, after, MAX_SAMPLES).await?)
    }

    pub async fn availability(
        &self,
        account: Account,
        ends: [&EndpointRef; 2],
        protect: bool,
        steps: TimeSteps,
    ) -> Result<Availability> {
        let (tenant, ends) = ends::find_all(&mut *self.store.connection().await?, account, &ends, false).await?;
        Ok(self.plan.snapshot().await?.availability(tenant.id, [&ends[0], &ends[1]], protect, &steps.0))
    }

    pub async fn link_calendar(&self, account: Account, link: &Name, steps: TimeSteps) -> Result<LinkCalendar> {
        account.require_operator()?;
        let calendar = self.plan.snapshot().await?.link_calendar(link, &steps.0);
        calendar.ok_or_else(|| Error::new(Code::NotFound, format!("the topology has no link named {link}")))
    }
}
