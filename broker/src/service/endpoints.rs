//! Showing, changing and removing endpoints. The first invite makes one.

use std::collections::HashMap;

use chrono::Utc;
use spanlease_api_types::{
    endpoint::{Agent, Endpoint, EndpointChange},
    etag::{Editable, Precondition},
    network::Impact,
};
use spanlease_control::{EndpointCapacity, EndpointLimits};
use spanlease_model::{Page, Rate, capacity::Figure, problem::Failure};
use spanlease_store::{
    self as store, Connection, Store,
    agents::AgentRow,
    endpoints::{EndpointRow, Limits},
};
use uuid::Uuid;

use super::{
    capacities,
    fields::{self, Checked},
    paging::Paging,
    removals, renames,
};
use crate::{Account, Config, Result, auth::KeyCache, error::missing, plan::Plan};

const MAX_FILES_PER_S: u32 = 10_000_000;

/// With their agents, capacities and deadlines.
pub(super) async fn describe(connection: &mut Connection, rows: Vec<EndpointRow>) -> Result<Vec<Endpoint>> {
    let ids = Vec::from_iter(rows.iter().map(|row| row.id));
    let agents = store::agents::of_endpoints(connection, &ids).await?;
    let mut capacities: HashMap<_, _> = capacities::of_endpoints(connection, &ids).await?.into_iter().collect();
    let deadlines: HashMap<_, _> = store::deadlines::of_endpoints(connection, &ids).await?.into_iter().collect();
    let agent = |row: &AgentRow| {
        let AgentRow { id, online, last_seen_at, .. } = *row;
        let other = row.differs_from.filter(|other| agents.iter().any(|it| it.id == *other));
        let problem = other.map(|other| {
            format!(
                "its --root has nothing in common with that of agent {other}; give it the same storage, and restart it"
            )
        });
        Agent { id, key: row.key.0, online, last_seen_at, host: row.hello(), problem }
    };
    let endpoint = |row: EndpointRow| {
        let agents = Vec::from_iter(agents.iter().filter(|agent| agent.endpoint_id == row.id).map(agent));
        let (rate, files_per_s) =
            (row.max_rate_bps.map(|rate| Rate(rate as u64)), row.max_files_per_s.map(|files| files as u32));
        let capacity = capacities.remove(&row.id).unwrap_or_default();
        Endpoint {
            id: row.id,
            name: row.name.0,
            tenant: row.tenant_name.0,
            site: row.site.0,
            online: agents.iter().any(|agent| agent.online),
            max_rate_bps: rate,
            max_files_per_s: files_per_s,
            agents,
            capacity: Figure::ALL.map(|figure| capacity.figure(figure, EndpointLimits { rate, files_per_s })).into(),
            max_tasks: capacity.max_tasks(),
            deadlines: deadlines.get(&row.id).copied().unwrap_or_default(),
        }
    };
    Ok(rows.into_iter().map(endpoint).collect())
}

async fn find(connection: &mut Connection, account: Account, id: Uuid) -> Result<Endpoint> {
    let rows = Vec::from_iter(store::endpoints::find(connection, account.scope(), id).await?);
    describe(connection, rows).await?.pop().ok_or_else(|| missing("endpoint", id))
}

pub(super) fn checked_limits(rate: Option<Rate>, files_per_s: Option<u32>) -> Checked<Limits> {
    if files_per_s.is_some_and(|files| !(1..=MAX_FILES_PER_S).contains(&files)) {
        return Err(Failure::invalid("max_files_per_s", format!("this lies between 1 and {MAX_FILES_PER_S}")));
    }
    let rate_bps = fields::rate("max_rate_bps", rate)?.map(|rate| rate.0 as i64);
    Ok(Limits { rate_bps, files_per_s: files_per_s.map(|files| files as i32) })
}

pub struct Endpoints<'a> {
    pub(crate) store: &'a Store,
    pub(crate) keys: &'a KeyCache,
    pub(crate) plan: &'a Plan,
    pub(crate) config: &'a Config,
}

impl Endpoints<'_> {
    pub async fn list(&self, account: Account, paging: Paging) -> Result<Page<Endpoint>> {
        let mut connection = self.store.connection().await?;
        let rows = store::endpoints::list(&mut connection, account.scope(), None, paging.range()).await?;
        Ok(paging.page(describe(&mut connection, rows).await?, |endpoint| endpoint.id))
    }

    pub async fn get(&self, account: Account, id: Uuid) -> Result<Endpoint> {
        find(&mut *self.store.connection().await?, account, id).await
    }

    /// Lower limits may put its tasks at risk.
    pub async fn change(
        &self,
        account: Account,
        id: Uuid,
        change: EndpointChange,
        dry_run: bool,
        condition: &Precondition,
    ) -> Result<Impact> {
        account.require_operator()?;
        if change == EndpointChange::default() {
            return Err(Failure::invalid(
                "max_rate_bps",
                "give a name, a site, a rate or a number of files per second to change",
            )
            .into());
        }
        let mut planning = self.plan.begin().await?;
        let old = find(&mut planning.transaction, account, id).await?;
        condition.check(Some(old.etag()))?;
        let limits = checked_limits(
            change.max_rate_bps.or(old.max_rate_bps).filter(|rate| !rate.is_zero()),
            change.max_files_per_s.or(old.max_files_per_s).filter(|files| *files > 0),
        )?;
        store::endpoints::set_limits(&mut planning.transaction, id, limits).await?;
        let effects = renames::endpoint(&mut planning, &old, change.name, change.site).await?;
        Ok(Impact { effects, ..planning.apply(dry_run).await? })
    }

    /// Forgets what its transfers have shown, and has its agents test themselves again once they are idle.
    pub async fn reset_capacity(&self, account: Account, id: Uuid) -> Result<Endpoint> {
        account.require_operator()?;
        let mut planning = self.plan.begin().await?;
        find(&mut planning.transaction, account, id).await?;
        store::agents::clear_measured(&mut planning.transaction, id).await?;
        planning.state.edit_capacity(id, EndpointCapacity::reset, Utc::now());
        planning.commit().await?;
        self.get(account, id).await
    }

    /// Its agents are revoked, and its invites and inboxes go. What it has stored, its tasks and their usage stay.
    pub async fn remove(&self, account: Account, id: Uuid, (dry_run, force): (bool, bool)) -> Result<Impact> {
        account.require_operator()?;
        let mut planning = self.plan.begin().await?;
        find(&mut planning.transaction, account, id).await?;
        let mut effects = removals::cancel_tasks(&mut planning, &[id], "the removal of its endpoint", force)?;
        effects.extend(removals::remove_endpoints(&mut planning, &[id]).await?);
        Ok(Impact { effects, ..planning.apply(dry_run).await? })
    }
}
