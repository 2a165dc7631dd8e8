//! Endpoints, and the invites by which agents join them.

use std::collections::HashMap;

use chrono::{SubsecRound, TimeDelta, Utc};
use spanlease_api_types::{
    endpoint::{Agent, Endpoint, EndpointChange, Invite, NewInvite},
    etag::{Editable, Precondition},
    network::Impact,
};
use spanlease_control::{EndpointCapacity, EndpointLimits};
use spanlease_model::{
    EndpointRef, Page, Rate, Time,
    capacity::Figure,
    problem::{Code, Failure},
};
use spanlease_store::{
    self as store, Connection, PageRange, Store,
    agents::AgentRow,
    endpoints::{EndpointRow, Limits},
    tokens::TokenKind,
};
use uuid::Uuid;

use super::{
    capacities,
    fields::{self, Checked},
    idempotency::IdempotencyKey,
    paging::Paging,
    tenants,
};
use crate::{
    Account, Actor, Config, Error, Result,
    auth::{Holder, KeyCache},
    error::missing,
    plan::Plan,
};

const INVITE_LASTS: TimeDelta = TimeDelta::hours(24);

const MAX_FILES_PER_S: u32 = 10_000_000;

/// With their agents, capacities and deadlines.
async fn describe(connection: &mut Connection, rows: Vec<EndpointRow>) -> Result<Vec<Endpoint>> {
    let ids = Vec::from_iter(rows.iter().map(|row| row.id));
    let agents = store::agents::of_endpoints(connection, &ids).await?;
    let mut capacities: HashMap<_, _> = capacities::of_endpoints(connection, &ids).await?.into_iter().collect();
    let deadlines: HashMap<_, _> = store::deadlines::of_endpoints(connection, &ids).await?.into_iter().collect();
    let agent = |row: &AgentRow| {
        let AgentRow { id, online, last_seen_at, .. } = *row;
        Agent { id, key: row.key.0, online, last_seen_at, host: row.hello() }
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

fn checked_limits(rate: Option<Rate>, files_per_s: Option<u32>) -> Checked<Limits> {
    if files_per_s.is_some_and(|files| !(1..=MAX_FILES_PER_S).contains(&files)) {
        return Err(Failure::invalid("max_files_per_s", format!("this lies between 1 and {MAX_FILES_PER_S}")));
    }
    let rate_bps = fields::rate("max_rate_bps", rate)?.map(|rate| rate.0 as i64);
    Ok(Limits { rate_bps, files_per_s: files_per_s.map(|files| files as i32) })
}

/// Creates the endpoint if it is new, as only an operator may. The transaction must have the planning lock.
async fn declare(connection: &mut Connection, request: &NewInvite) -> Result<()> {
    let tenant = request.tenant.as_ref().ok_or_else(|| Failure::invalid("tenant", "say whose endpoint it is"))?;
    let tenant = tenants::find(connection, Account::Operator, tenant).await?;
    let limits = checked_limits(request.max_rate_bps, request.max_files_per_s)?;
    let Some(site) = &request.site else { return Ok(()) };
    if !store::topology::get(connection).await?.has_site(site) {
        return Err(Error::new(Code::NotFound, format!("the topology has no site named {site}")));
    }
    Ok(store::endpoints::insert(connection, tenant.id, &request.endpoint, site, limits).await?)
}

/// Tasks were admitted on the endpoint as it is, so an invite may repeat its settings but not differ from them.
fn check_same(request: &NewInvite, endpoint: &Endpoint) -> Checked<()> {
    let Endpoint { tenant, name, site, max_rate_bps, max_files_per_s, .. } = endpoint;
    let differs = |declared: Option<String>, what: &str| {
        let has = declared.unwrap_or_else(|| format!("no declared {what}"));
        format!("exists already, with {has}; an invite does not change that, but `spanlease endpoint set` does")
    };
    let (field, cause) = if request.site.as_ref().is_some_and(|wanted| wanted != site) {
        ("site", format!("is already at site {site}"))
    } else if request.max_rate_bps.is_some() && request.max_rate_bps != *max_rate_bps {
        ("max_rate_bps", differs(max_rate_bps.map(|rate| rate.to_string()), "rate"))
    } else if request.max_files_per_s.is_some() && request.max_files_per_s != *max_files_per_s {
        ("max_files_per_s", differs(max_files_per_s.map(|files| format!("{files} files/s")), "files per second"))
    } else {
        return Ok(());
    };
    let failure = Failure::new(Code::AlreadyExists, format!("endpoint {tenant}/{name} {cause}"));
    Err(Failure { field: Some(field.into()), ..failure })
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
            return Err(
                Failure::invalid("max_rate_bps", "give a rate or a number of files per second to change").into()
            );
        }
        let mut planning = self.plan.begin().await?;
        let old = find(&mut planning.transaction, account, id).await?;
        condition.check(Some(old.etag()))?;
        let limits = checked_limits(
            change.max_rate_bps.or(old.max_rate_bps).filter(|rate| !rate.is_zero()),
            change.max_files_per_s.or(old.max_files_per_s).filter(|files| *files > 0),
        )?;
        store::endpoints::set_limits(&mut planning.transaction, id, limits).await?;
        planning.apply(dry_run).await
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

    /// A tenant may invite more agents to an endpoint that it has. Only an operator creates one.
    pub async fn invite(&self, actor: &Actor, key: IdempotencyKey, request: NewInvite) -> Result<Invite> {
        let account = actor.account;
        let mut transaction = self.store.begin().await?;
        if let Some(earlier) = key.claim(&mut transaction, account, &("invite", &request)).await? {
            return Ok(earlier);
        }
        if account == Account::Operator {
            store::planner::revise_settings(&mut transaction).await?;
            declare(&mut transaction, &request).await?;
        } else if request.max_rate_bps.is_some() || request.max_files_per_s.is_some() {
            return Err(Error::new(Code::Forbidden, "only an operator may declare an endpoint's limits"));
        }
        let wanted = EndpointRef { tenant: request.tenant.clone(), name: request.endpoint.clone() };
        let found =
            store::endpoints::list(&mut transaction, account.scope(), Some(&wanted), PageRange::first(2)).await?;
        let Some(endpoint) = describe(&mut transaction, found).await?.pop() else {
            let forbidden = format!("you have no endpoint named {wanted}, and only an operator may create one");
            return Err(match account {
                Account::Operator => Failure::invalid("site", "a new endpoint needs a site").into(),
                Account::Tenant(_) => Error::new(Code::Forbidden, forbidden),
            });
        };

        check_same(&request, &endpoint)?;
        let own_end = actor.session.expires_at.filter(|_| actor.kind == TokenKind::Api);
        let expires_at = (Utc::now() + INVITE_LASTS).min(own_end.unwrap_or(Time::MAX_UTC)).trunc_subsecs(0);
        let rights = actor.delegate(TokenKind::Api, "invite".into(), expires_at);
        let (id, token) = self.keys.issue(&mut transaction, Holder::Invite(endpoint.id, rights)).await?;
        let invite =
            Invite { id, endpoint: endpoint.name, context: Some(self.config.context(&token)), token, expires_at };
        key.remember(&mut transaction, account, &invite).await?;
        transaction.commit().await?;
        Ok(invite)
    }
}
