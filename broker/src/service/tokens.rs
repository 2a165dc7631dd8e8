//! API tokens.

use chrono::{SubsecRound, TimeDelta, Utc};
use spanlease_api_types::access::{IssuedToken, NewToken, Role, Scope, Token};
use spanlease_model::{
    Name, Page, Time,
    problem::{Code, Failure},
};
use sqlx::{PgConnection, types::Json};
use uuid::Uuid;

use super::{IdempotencyKey, Paging, tasks::missing, tenants};
use crate::{
    Actor, Broker, Error, Result, User,
    auth::{Holder, Rights, TokenKind},
};

const DEFAULT_LIFE: TimeDelta = TimeDelta::days(90);
const LONGEST_LIFE: TimeDelta = TimeDelta::days(732);
/// API tokens and unused sign-in links, of one account.
const MAX_TOKENS: i64 = 1000;

#[derive(sqlx::FromRow)]
struct Row {
    id: Uuid,
    tenant: Option<Json<Name>>,
    name: String,
    #[sqlx(try_from = "String")]
    access: Role,
    scopes: Option<Json<Vec<Scope>>>,
    user_name: Option<String>,
    created_at: Time,
    expires_at: Option<Time>,
    last_used_at: Option<Time>,
}

/// The API tokens that the actor may see and revoke. An admin has the account's, and anybody else their own.
/// Without an account, an operator has every account's.
async fn select(
    connection: &mut PgConnection,
    actor: &Actor,
    (account, id): (Option<User>, Option<Uuid>),
    paging: Paging,
) -> Result<Vec<Token>> {
    let account = account.or(actor.user.scope().map(User::Tenant));
    let rows: Vec<Row> = sqlx::query_as(
        "SELECT k.*, to_json(t.name) AS tenant, u.name AS user_name
         FROM tokens k LEFT JOIN tenants t ON t.id = k.tenant_id LEFT JOIN users u ON u.id = user_id
         WHERE kind = 'api' AND k.role IN ('operator', 'tenant') AND ($1 OR k.tenant_id IS NOT DISTINCT FROM $2)
             AND ($3 OR user_id = $4 OR $5 IN (k.id, parent_id)) AND ($6::uuid IS NULL OR k.id = $6) AND ($7::uuid IS NULL OR k.id > $7)
         ORDER BY k.id LIMIT $8",
    )
    .bind(account.is_none())
    .bind(account.and_then(User::scope))
    .bind(actor.session.role == Role::Admin)
    .bind(actor.session.user_id.filter(|_| actor.anchor.is_none()))
    .bind(actor.anchor)
    .bind(id)
    .bind(paging.after)
    .bind(paging.rows())
    .fetch_all(connection)
    .await?;
    let view = |row: Row| Token {
        id: row.id,
        tenant: row.tenant.map(|name| name.0),
        name: row.name,
        role: row.access,
        scopes: row.scopes.map(|scopes| scopes.0),
        user: row.user_name,
        created_at: row.created_at,
        expires_at: row.expires_at,
        last_used_at: row.last_used_at,
        current: actor.anchor == Some(row.id),
    };
    Ok(rows.into_iter().map(view).collect())
}

async fn find(connection: &mut PgConnection, actor: &Actor, id: Uuid) -> Result<Token> {
    select(connection, actor, (None, Some(id)), Paging::new(None, None)?)
        .await?
        .pop()
        .ok_or_else(|| missing("token", id))
}

pub(super) async fn check_count(connection: &mut PgConnection, user: User) -> Result<()> {
    let query = sqlx::query_scalar(
        "SELECT count(*) FROM tokens WHERE (kind <> 'session' OR parent_id IS NOT NULL) AND role IN ('operator', 'tenant')
         AND tenant_id IS NOT DISTINCT FROM $1 AND coalesce(expires_at > now(), true)",
    );
    let count: i64 = query.bind(user.scope()).fetch_one(connection).await?;
    match count < MAX_TOKENS {
        true => Ok(()),
        false => Err(Error::new(Code::LimitReached, format!("an account has at most {MAX_TOKENS} tokens and links"))),
    }
}

fn rights(actor: &Actor, request: &NewToken) -> Result<Rights> {
    let life = request.expires_in_s.map_or(DEFAULT_LIFE, |s| TimeDelta::seconds(s.min(u32::MAX.into()) as i64));
    if life.is_zero() || life > LONGEST_LIFE {
        let cause = format!("a token lasts between 1 s and {} days", LONGEST_LIFE.num_days());
        return Err(Failure::invalid("expires_in_s", cause).into());
    }
    let mut rights = actor.delegate(TokenKind::Api, request.name.to_string(), (Utc::now() + life).trunc_subsecs(0));
    let beyond = |what| Error::new(Code::Forbidden, format!("you cannot give a token {what}, which you lack"));
    if let Some(role) = request.role {
        rights.role = if role <= rights.role { role } else { return Err(beyond(format!("the role {role}"))) };
    }
    if let Some(mut scopes) = request.scopes.clone() {
        if scopes.is_empty() {
            return Err(Failure::invalid("scopes", "name at least one scope, or leave this out").into());
        }
        if let Some(scope) = scopes.iter().find(|scope| !actor.has_scope(**scope)) {
            return Err(beyond(format!("the scope {scope}")));
        }
        scopes.sort();
        scopes.dedup();
        rights.scopes = Some(scopes);
    }
    Ok(rights)
}

impl Broker {
    pub async fn create_token(&self, actor: &Actor, key: IdempotencyKey, request: NewToken) -> Result<IssuedToken> {
        let rights = rights(actor, &request)?;
        let mut transaction = self.pool().begin().await?;
        // Keys are shared within an account, and the answer is only for the one who asked.
        if let Some(earlier) = key.claim(&mut transaction, actor.user, &("api token", actor.token, &request)).await? {
            return Ok(earlier);
        }
        check_count(&mut transaction, actor.user).await?;
        let (id, token) = self.0.keys.issue(&mut transaction, Holder::User(rights)).await?;
        let issued =
            IssuedToken { about: find(&mut transaction, actor, id).await?, context: self.context(&token), token };
        key.remember(&mut transaction, actor.user, &issued).await?;
        transaction.commit().await?;
        Ok(issued)
    }

    pub async fn tokens(&self, actor: &Actor, tenant: Option<&Name>, paging: Paging) -> Result<Page<Token>> {
        let mut connection = self.pool().acquire().await?;
        let account = tenants::account(&mut connection, actor.user, tenant).await?;
        Ok(paging.page(select(&mut connection, actor, (Some(account), None), paging).await?, |token| token.id))
    }

    /// The tokens and sessions that were made with it go too.
    pub async fn revoke_token(&self, actor: &Actor, id: Uuid) -> Result<()> {
        let mut connection = self.pool().acquire().await?;
        find(&mut connection, actor, id).await?;
        sqlx::query("DELETE FROM tokens WHERE id = $1").bind(id).execute(&mut *connection).await?;
        Ok(())
    }
}
