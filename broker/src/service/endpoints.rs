//! Endpoints, and the invites by which agents join them.

use chrono::{SubsecRound, TimeDelta, Utc};
use spanlease_api_types::{
    endpoint::{Endpoint, EndpointChange, Invite, NewInvite},
    etag::{Editable, Precondition},
    network::Impact,
};
use spanlease_control::{End, TenantRef};
use spanlease_model::{
    EndpointRef, Name, Page, Rate, Time,
    enrolment::{Enrolment, NewAgent},
    problem::{Code, Failure},
};
use sqlx::PgConnection;
use uuid::Uuid;

use super::{
    Deed, IdempotencyKey, Paging, audit,
    fields::{self, Checked},
    tasks::missing,
    tenants,
};
use crate::{
    Actor, Broker, Error, Result, User,
    auth::{Holder, TokenKind},
    hub, store,
};

const INVITE_LASTS: TimeDelta = TimeDelta::hours(24);
const MAX_AGENTS: i64 = 64;
const MAX_FILES_PER_S: u32 = 10_000_000;

#[derive(sqlx::FromRow)]
struct Row {
    id: Uuid,
    #[sqlx(try_from = "String")]
    name: Name,
    #[sqlx(try_from = "String")]
    site: Name,
    max_rate_bps: Option<i64>,
    max_files_per_s: Option<i32>,
    tenant_id: Uuid,
    #[sqlx(try_from = "String")]
    tenant_name: Name,
    tenant_number: i32,
}

impl Row {
    fn end(&self) -> End {
        End {
            endpoint: self.id,
            name: self.name.clone(),
            site: self.site.clone(),
            host: None,
            allowed: Default::default(),
        }
    }

    /// With those of `agents` that are its own.
    fn view(self, agents: &[store::AgentRow]) -> Endpoint {
        let agents =
            Vec::from_iter(agents.iter().filter(|agent| agent.endpoint_id == self.id).map(store::AgentRow::view));
        Endpoint {
            id: self.id,
            name: self.name,
            tenant: self.tenant_name,
            site: self.site,
            online: agents.iter().any(|agent| agent.online),
            max_rate_bps: self.max_rate_bps.map(|rate| Rate(rate as u64)),
            max_files_per_s: self.max_files_per_s.map(|files| files as u32),
            agents,
        }
    }

    fn tenant(&self) -> TenantRef {
        TenantRef { id: self.tenant_id, name: self.tenant_name.clone(), number: self.tenant_number as u32 }
    }
}

/// The endpoints that `user` may see, narrowed to a reference or to a page.
async fn select(
    connection: &mut PgConnection,
    user: User,
    wanted: Option<&EndpointRef>,
    paging: Option<Paging>,
) -> Result<Vec<Row>> {
    let query = sqlx::query_as(
        "SELECT e.id, e.name, e.site, e.max_rate_bps, e.max_files_per_s, t.id AS tenant_id, t.name AS tenant_name, t.number AS tenant_number
         FROM endpoints e JOIN tenants t ON t.id = e.tenant_id
         WHERE ($1::uuid IS NULL OR t.id = $1) AND ($2::text IS NULL OR t.name = $2) AND ($3::text IS NULL OR e.name = $3) AND ($4::uuid IS NULL OR e.id > $4)
         ORDER BY e.id LIMIT $5",
    );
    let query = query
        .bind(user.scope())
        .bind(wanted.and_then(|it| it.tenant.as_ref()).map(Name::as_str))
        .bind(wanted.map(|it| it.name.as_str()));
    Ok(query.bind(paging.and_then(|it| it.after)).bind(paging.map_or(2, |it| it.rows())).fetch_all(connection).await?)
}

/// Another tenant's endpoint gives the same error as one that does not exist.
async fn find(connection: &mut PgConnection, user: User, wanted: &EndpointRef) -> Result<Row> {
    let mut found = select(connection, user, Some(wanted), None).await?;
    match (found.pop(), found.is_empty()) {
        (Some(row), true) => Ok(row),
        (Some(_), false) => Err(Error::new(
            Code::InvalidRequest,
            format!("several tenants have an endpoint named {wanted}; write TENANT/{wanted}"),
        )),
        (None, _) => Err(Error::new(Code::NotFound, format!("there is no endpoint named {wanted}"))),
    }
}

/// One of the tenant's own endpoints, or another's at which it has an inbox.
pub(super) async fn find_destination(
    connection: &mut PgConnection,
    user: User,
    tenant: Uuid,
    wanted: &EndpointRef,
) -> Result<End> {
    let query = sqlx::query(
        "SELECT FROM inboxes JOIN endpoints e ON e.id = endpoint_id JOIN tenants t ON t.id = e.tenant_id
         WHERE guest_id = $1 AND t.name = $2 AND e.name = $3 LIMIT 1",
    );
    let query = query.bind(tenant).bind(wanted.tenant.as_ref().map(Name::as_str)).bind(wanted.name.as_str());
    if wanted.tenant.is_some() && query.fetch_optional(&mut *connection).await?.is_some() {
        return Ok(End { host: wanted.tenant.clone(), ..find(connection, User::Operator, wanted).await?.end() });
    }
    let row = find(connection, user, wanted).await?;
    if row.tenant_id == tenant { Ok(row.end()) } else { Err(of_different_tenants()) }
}

fn of_different_tenants() -> Error {
    Error::new(Code::Forbidden, "the endpoints belong to different tenants")
}

/// The tenant and the ends of a task. They must be different endpoints of one tenant, except that with `to_inbox`
/// the second may be another's.
pub(super) async fn find_all(
    connection: &mut PgConnection,
    user: User,
    wanted: &[&EndpointRef],
    to_inbox: bool,
) -> Result<(TenantRef, Vec<End>)> {
    let (mut tenant, mut ends) = (None::<TenantRef>, Vec::new());
    for name in wanted {
        let end = match &tenant {
            Some(tenant) if to_inbox => find_destination(connection, user, tenant.id, name).await?,
            _ => {
                let row = find(connection, user, name).await?;
                if *tenant.get_or_insert_with(|| row.tenant()) != row.tenant() {
                    return Err(of_different_tenants());
                }
                row.end()
            }
        };
        if ends.contains(&end) {
            return Err(Failure::invalid("destination", format!("the same endpoint, {name}, is given twice")).into());
        }
        ends.push(end);
    }
    Ok((tenant.ok_or_else(|| Failure::invalid("endpoints", "give two endpoints"))?, ends))
}

async fn by_id(connection: &mut PgConnection, user: User, id: Uuid) -> Result<Endpoint> {
    let query = sqlx::query_as(
        "SELECT e.*, t.name AS tenant_name, t.number AS tenant_number FROM endpoints e JOIN tenants t ON t.id = e.tenant_id
         WHERE e.id = $1 AND ($2::uuid IS NULL OR t.id = $2)",
    );
    let row: Option<Row> = query.bind(id).bind(user.scope()).fetch_optional(&mut *connection).await?;
    Ok(row.ok_or_else(|| missing("endpoint", id))?.view(&store::agents_of(connection, &[id]).await?))
}

/// As they are stored.
fn limits(rate: Option<Rate>, files_per_s: Option<u32>) -> Checked<(Option<i64>, Option<i32>)> {
    if files_per_s.is_some_and(|files| !(1..=MAX_FILES_PER_S).contains(&files)) {
        return Err(Failure::invalid("max_files_per_s", format!("this lies between 1 and {MAX_FILES_PER_S}")));
    }
    Ok((fields::rate("max_rate_bps", rate)?.map(|rate| rate.0 as i64), files_per_s.map(|files| files as i32)))
}

/// Creates the endpoint if it is new, as only an operator may.
async fn declare(connection: &mut PgConnection, request: &NewInvite) -> Result<()> {
    let tenant = request.tenant.as_ref().ok_or_else(|| Failure::invalid("tenant", "say whose endpoint it is"))?;
    let tenant = tenants::find(connection, User::Operator, tenant).await?;
    let (rate, files) = limits(request.max_rate_bps, request.max_files_per_s)?;
    let Some(site) = &request.site else { return Ok(()) };
    if !store::lock(connection).await?.has_site(site) {
        return Err(Error::new(Code::NotFound, format!("the topology has no site named {site}")));
    }
    let query = sqlx::query(
        "INSERT INTO endpoints (id, tenant_id, name, site, max_rate_bps, max_files_per_s) VALUES ($1, $2, $3, $4, $5, $6)
         ON CONFLICT DO NOTHING",
    );
    let query = query.bind(Uuid::now_v7()).bind(tenant.id).bind(request.endpoint.as_str()).bind(site.as_str());
    query.bind(rate).bind(files).execute(connection).await?;
    Ok(())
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

impl Broker {
    pub async fn endpoints(&self, user: User, paging: Paging) -> Result<Page<Endpoint>> {
        let mut connection = self.pool().acquire().await?;
        let rows = select(&mut connection, user, None, Some(paging)).await?;
        let agents = store::agents_of(&mut connection, &rows.iter().map(|row| row.id).collect::<Vec<_>>()).await?;
        Ok(paging.page(rows.into_iter().map(|row| row.view(&agents)).collect(), |endpoint| endpoint.id))
    }

    pub async fn endpoint(&self, user: User, id: Uuid) -> Result<Endpoint> {
        by_id(&mut *self.pool().acquire().await?, user, id).await
    }

    /// Lower limits may put its tasks at risk.
    pub async fn change_endpoint(
        &self,
        user: User,
        id: Uuid,
        change: EndpointChange,
        dry_run: bool,
        condition: &Precondition,
    ) -> Result<Impact> {
        user.must_operate()?;
        if change == EndpointChange::default() {
            return Err(
                Failure::invalid("max_rate_bps", "give a rate or a number of files per second to change").into()
            );
        }
        let mut planning = self.plan().await?;
        let old = by_id(&mut planning.transaction, user, id).await?;
        condition.check(Some(old.etag()))?;
        let (rate, files) = limits(
            change.max_rate_bps.or(old.max_rate_bps).filter(|rate| !rate.is_zero()),
            change.max_files_per_s.or(old.max_files_per_s).filter(|files| *files > 0),
        )?;
        let query = sqlx::query("UPDATE endpoints SET max_rate_bps = $2, max_files_per_s = $3 WHERE id = $1");
        query.bind(id).bind(rate).bind(files).execute(&mut *planning.transaction).await?;
        planning.apply(&self.0.keys, dry_run).await
    }

    /// A tenant may invite more agents to an endpoint that it has. Only an operator creates one.
    pub async fn create_invite(&self, actor: &Actor, key: IdempotencyKey, request: NewInvite) -> Result<Invite> {
        let user = actor.user;
        let mut transaction = self.pool().begin().await?;
        if let Some(earlier) = key.claim(&mut transaction, user, &("invite", &request)).await? {
            return Ok(earlier);
        }
        if user == User::Operator {
            store::revise(&mut transaction).await?;
            declare(&mut transaction, &request).await?;
        } else if request.max_rate_bps.is_some() || request.max_files_per_s.is_some() {
            return Err(Error::new(Code::Forbidden, "only an operator may declare an endpoint's limits"));
        }
        let wanted = EndpointRef { tenant: request.tenant.clone(), name: request.endpoint.clone() };
        let Some(endpoint) = select(&mut transaction, user, Some(&wanted), None).await?.pop() else {
            let forbidden = format!("you have no endpoint named {wanted}, and only an operator may create one");
            return Err(match user {
                User::Operator => Failure::invalid("site", "a new endpoint needs a site").into(),
                User::Tenant(_) => Error::new(Code::Forbidden, forbidden),
            });
        };
        let endpoint = endpoint.view(&[]);
        check_same(&request, &endpoint)?;
        let own_end = actor.session.expires_at.filter(|_| actor.kind == TokenKind::Api);
        let expires_at = (Utc::now() + INVITE_LASTS).min(own_end.unwrap_or(Time::MAX_UTC)).trunc_subsecs(0);
        let rights = actor.delegate(TokenKind::Api, "invite".into(), expires_at);
        let (id, token) = self.0.keys.issue(&mut transaction, Holder::Invite(endpoint.id, rights)).await?;
        let invite = Invite { id, endpoint: endpoint.name, context: Some(self.context(&token)), token, expires_at };
        key.remember(&mut transaction, user, &invite).await?;
        transaction.commit().await?;
        Ok(invite)
    }

    /// Spends an invite on a key.
    pub async fn enrol(&self, invite: Uuid, request: NewAgent, deed: Deed) -> Result<Enrolment> {
        let mut transaction = self.pool().begin().await?;
        let (endpoint_id, endpoint, tenant, used_by): (Uuid, String, Uuid, Option<Uuid>) =
            sqlx::query_as("SELECT e.id, e.name, e.tenant_id, t.agent_id FROM tokens t JOIN endpoints e ON e.id = t.endpoint_id WHERE t.id = $1 FOR NO KEY UPDATE")
                .bind(invite)
                .fetch_one(&mut *transaction)
                .await?;
        let key = request.key.to_string();
        let known: Option<(Uuid, bool)> =
            sqlx::query_as("SELECT id, hello IS NOT NULL OR revoked_at IS NOT NULL FROM agents WHERE key = $1")
                .bind(&key)
                .fetch_optional(&mut *transaction)
                .await?;
        let agent_id = match (used_by, known) {
            // The answer was lost. A pin is no secret, so this works only until the agent first connects.
            (Some(user), Some((known, false))) if user == known => known,
            (Some(_), _) => {
                return Err(Error::new(Code::Forbidden, "this invite has been used; each agent needs one of its own"));
            }
            (None, Some(_)) => {
                return Err(Error::new(
                    Code::AlreadyExists,
                    "this key is enrolled already; use its first invite, or an empty --dir",
                ));
            }
            (None, None) => {
                let query = sqlx::query_scalar(
                    "INSERT INTO agents (id, endpoint_id, key) SELECT $1, $2, $3 WHERE (SELECT count(*) FROM agents WHERE endpoint_id = $2 AND revoked_at IS NULL) < $4 RETURNING id",
                );
                let id: Option<Uuid> = query
                    .bind(Uuid::now_v7())
                    .bind(endpoint_id)
                    .bind(&key)
                    .bind(MAX_AGENTS)
                    .fetch_optional(&mut *transaction)
                    .await?;
                id.ok_or_else(|| {
                    Error::new(Code::LimitReached, format!("an endpoint has at most {MAX_AGENTS} agents"))
                })?
            }
        };
        sqlx::query("UPDATE tokens SET agent_id = $2 WHERE id = $1")
            .bind(invite)
            .bind(agent_id)
            .execute(&mut *transaction)
            .await?;
        sqlx::query("DELETE FROM tokens WHERE role = 'agent' AND agent_id = $1")
            .bind(agent_id)
            .execute(&mut *transaction)
            .await?;
        let (_, token) = self.0.keys.issue(&mut transaction, Holder::Agent(agent_id)).await?;
        // An entry by itself does not wait for the disk, and the enrolment must.
        let entry = audit::begin(
            &mut transaction,
            (User::Tenant(tenant), &format!("invite for {endpoint}"), Some(invite)),
            &deed,
        )
        .await?;
        audit::end(&mut transaction, entry, 200, Some(&agent_id.to_string())).await?;
        sqlx::query("SET LOCAL synchronous_commit TO DEFAULT").execute(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(Enrolment {
            agent_id,
            endpoint: endpoint.parse().map_err(anyhow::Error::from)?,
            token,
            grant_keys: self.0.keys.cached().public(),
        })
    }

    /// Its connection ends, its peers stop talking to it, and its key can never be enrolled again.
    pub async fn revoke_agent(&self, user: User, id: Uuid) -> Result<()> {
        let mut planning = self.plan().await?;
        let query = sqlx::query(
            "UPDATE agents SET revoked_at = coalesce(revoked_at, now()) FROM endpoints e
             WHERE agents.id = $1 AND e.id = endpoint_id AND ($2::uuid IS NULL OR tenant_id = $2)",
        );
        if query.bind(id).bind(user.scope()).execute(&mut *planning.transaction).await?.rows_affected() == 0 {
            return Err(missing("agent", id));
        }
        sqlx::query("DELETE FROM tokens WHERE agent_id = $1").bind(id).execute(&mut *planning.transaction).await?;
        planning.state.on_agent_revoked(id, Utc::now());
        hub::announce(&mut planning.transaction, &[id]).await?;
        planning.commit(&self.0.keys, true).await
    }
}
