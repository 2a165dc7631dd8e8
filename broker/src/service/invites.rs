//! The invites by which agents join endpoints.

use chrono::{SubsecRound, TimeDelta, Utc};
use spanlease_api_types::endpoint::{Endpoint, Invite, NewInvite, OpenInvite};
use spanlease_model::{
    EndpointRef, Page, Time,
    problem::{Code, Failure},
};
use spanlease_store::{self as store, Connection, PageRange, tokens::TokenKind};
use uuid::Uuid;

use super::{
    accounts,
    endpoints::{Endpoints, checked_limits, describe},
    fields::Checked,
    idempotency::IdempotencyKey,
    paging::Paging,
};
use crate::{Account, Actor, Error, Result, auth::Holder};

const USUAL_LIFE_S: u64 = 86_400;
const LONGEST_LIFE_S: u64 = 30 * 86_400;

/// Creates the endpoint if it is new, as only an operator may. The transaction must have the planning lock.
async fn declare(connection: &mut Connection, request: &NewInvite) -> Result<()> {
    let tenant = request.tenant.as_ref().ok_or_else(|| Failure::invalid("tenant", "say whose endpoint it is"))?;
    let tenant = accounts::find(connection, Account::Operator, tenant).await?;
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
    Err(failure.about(field))
}

impl Endpoints<'_> {
    /// A tenant may invite more agents to an endpoint that it has. Only an operator creates one.
    pub async fn invite(&self, actor: &Actor, key: IdempotencyKey, request: NewInvite) -> Result<Invite> {
        let (account, life) = (actor.account, request.expires_in_s.unwrap_or(USUAL_LIFE_S));
        if !(1..=LONGEST_LIFE_S).contains(&life) {
            return Err(Failure::invalid("expires_in_s", "an invite lasts between 1 s and 30 days").into());
        }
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
        let expires_at =
            (Utc::now() + TimeDelta::seconds(life as i64)).min(own_end.unwrap_or(Time::MAX_UTC)).trunc_subsecs(0);
        let rights = actor.delegate(TokenKind::Api, "invite".into(), expires_at);
        let (id, token) = self.keys.issue(&mut transaction, Holder::Invite(endpoint.id, rights)).await?;
        let invite =
            Invite { id, endpoint: endpoint.name, context: Some(self.config.context(&token)), token, expires_at };
        key.remember(&mut transaction, account, &invite).await?;
        transaction.commit().await?;
        Ok(invite)
    }

    pub async fn invites(&self, account: Account, paging: Paging) -> Result<Page<OpenInvite>> {
        Ok(paging
            .page(store::tokens::open_invites(self.store, account.scope(), paging.range()).await?, |invite| invite.id))
    }

    pub async fn revoke_invite(&self, account: Account, id: Uuid) -> Result<()> {
        match store::tokens::delete_invite(self.store, account.scope(), id).await? {
            true => Ok(()),
            false => Err(Error::new(
                Code::NotFound,
                format!("there is no open invite {id}; if it has been used, revoke its agent"),
            )),
        }
    }
}
