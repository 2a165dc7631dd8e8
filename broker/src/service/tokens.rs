//! API tokens.

use chrono::{SubsecRound, TimeDelta, Utc};
use spanlease_api_types::access::{IssuedToken, NewToken, Role, Token};
use spanlease_model::{
    Name, Page,
    problem::{Code, Failure},
};
use spanlease_store::{
    self as store, Connection, PageRange, Store,
    tokens::{ApiTokenRow, TokenKind},
};
use uuid::Uuid;

use super::{accounts, idempotency::IdempotencyKey, paging::Paging};
use crate::{
    Account, Actor, Config, Error, Result,
    auth::{Holder, KeyCache, Rights},
    error::missing,
};

const DEFAULT_LIFE: TimeDelta = TimeDelta::days(90);
const LONGEST_LIFE: TimeDelta = TimeDelta::days(732);
/// API tokens and unused sign-in links, of one account.
const MAX_TOKENS: i64 = 1000;

/// The API tokens that the actor may see and revoke. An admin has the account's, and anybody else their own.
/// Without an account, an operator has every account's.
async fn select(
    connection: &mut Connection,
    actor: &Actor,
    (account, id): (Option<Account>, Option<Uuid>),
    page: PageRange,
) -> Result<Vec<Token>> {
    let account = account.or(actor.account.scope().map(Account::Tenant));
    let filter = store::tokens::Filter {
        every_account: account.is_none(),
        tenant_id: account.and_then(Account::scope),
        whole_account: actor.session.role == Role::Admin,
        user_id: actor.session.user_id.filter(|_| actor.api_token.is_none()),
        token_id: actor.api_token,
        id,
    };
    let rows = store::tokens::list(connection, filter, page).await?;
    let view = |row: ApiTokenRow| Token {
        id: row.id,
        tenant: row.tenant.map(|name| name.0),
        name: row.name,
        role: row.access.0,
        scopes: row.scopes.map(|scopes| scopes.0),
        user: row.user_name,
        created_at: row.created_at,
        expires_at: row.expires_at,
        last_used_at: row.last_used_at,
        current: actor.api_token == Some(row.id),
    };
    Ok(rows.into_iter().map(view).collect())
}

async fn find(connection: &mut Connection, actor: &Actor, id: Uuid) -> Result<Token> {
    select(connection, actor, (None, Some(id)), PageRange::first(1)).await?.pop().ok_or_else(|| missing("token", id))
}

pub(super) async fn check_count(connection: &mut Connection, account: Account) -> Result<()> {
    match store::tokens::count(connection, account.scope()).await? < MAX_TOKENS {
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

pub struct Tokens<'a> {
    pub(crate) store: &'a Store,
    pub(crate) keys: &'a KeyCache,
    pub(crate) config: &'a Config,
}

impl Tokens<'_> {
    pub async fn create(&self, actor: &Actor, key: IdempotencyKey, request: NewToken) -> Result<IssuedToken> {
        let rights = rights(actor, &request)?;
        let mut transaction = self.store.begin().await?;
        // Keys are shared within an account, and the answer is only for the one who asked.
        if let Some(earlier) = key.claim(&mut transaction, actor.account, &("api token", actor.token, &request)).await?
        {
            return Ok(earlier);
        }
        check_count(&mut transaction, actor.account).await?;
        let (id, token) = self.keys.issue(&mut transaction, Holder::User(rights)).await?;
        let issued = IssuedToken {
            about: find(&mut transaction, actor, id).await?,
            context: self.config.context(&token),
            token,
        };
        key.remember(&mut transaction, actor.account, &issued).await?;
        transaction.commit().await?;
        Ok(issued)
    }

    pub async fn list(&self, actor: &Actor, tenant: Option<&Name>, paging: Paging) -> Result<Page<Token>> {
        let mut connection = self.store.connection().await?;
        let account = accounts::target_account(&mut connection, actor.account, tenant).await?;
        Ok(paging.page(select(&mut connection, actor, (Some(account), None), paging.range()).await?, |token| token.id))
    }

    /// The tokens and sessions that were made with it go too.
    pub async fn revoke(&self, actor: &Actor, id: Uuid) -> Result<()> {
        let mut connection = self.store.connection().await?;
        find(&mut connection, actor, id).await?;
        store::tokens::delete(&mut connection, id).await?;
        Ok(())
    }
}
