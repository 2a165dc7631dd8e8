//! Rates over time, for charts.

use chrono::{SubsecRound, TimeDelta, Utc};
use spanlease_api_types::timeline::{Availability, LinkCalendar, Sample};
use spanlease_model::{
    EndpointRef, Name, Time,
    problem::{Code, Failure},
};
use sqlx::types::Json;
use uuid::Uuid;

use super::{endpoints, fields};
use crate::{Broker, Error, Result, User, store::Planning};

const DEFAULT_STEPS: u32 = 48;
const MAX_STEPS: u32 = 400;
const MAX_SAMPLES: i64 = 10_000;

/// Equal spans of time, from now or later.
pub struct Grid(Vec<(Time, Time)>);

impl Grid {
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

impl Broker {
    /// Oldest first.
    pub async fn samples(&self, user: User, id: Uuid, after: Option<Time>) -> Result<Vec<Sample>> {
        let query = sqlx::query_scalar(
            "SELECT body FROM samples JOIN tasks ON tasks.id = task_id
             WHERE task_id = $1 AND ($2::uuid IS NULL OR tenant_id = $2)
                 AND ($3::text IS NULL OR (body->>'at')::timestamptz > $3::timestamptz)
             ORDER BY slot DESC LIMIT $4",
        );
        // As text, so that PostgreSQL rounds both times alike. Bound as a time, this one would be cut short instead.
        let after = after.map(|after| after.clamp(Time::UNIX_EPOCH, Utc::now()).to_rfc3339());
        let rows: Vec<Json<Sample>> =
            query.bind(id).bind(user.scope()).bind(after).bind(MAX_SAMPLES).fetch_all(self.pool()).await?;
        Ok(rows.into_iter().rev().map(|sample| sample.0).collect())
    }

    pub async fn availability(&self, user: User, ends: [&EndpointRef; 2], grid: Grid) -> Result<Availability> {
        let mut transaction = self.pool().begin().await?;
        let (tenant, ends) = endpoints::find_all(&mut transaction, user, &ends, false).await?;
        let mut planning = Planning::within(transaction, &self.0.state).await?;
        Ok(planning.state.availability(tenant.id, [&ends[0], &ends[1]], &grid.0))
    }

    pub async fn link_calendar(&self, user: User, link: &Name, grid: Grid) -> Result<LinkCalendar> {
        user.must_operate()?;
        let calendar = self.plan().await?.state.link_calendar(link, &grid.0);
        calendar.ok_or_else(|| Error::new(Code::NotFound, format!("the topology has no link named {link}")))
    }
}
