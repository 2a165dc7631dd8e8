//! Signing a browser in, by password or by link, and out.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use chrono::{SubsecRound, TimeDelta, Utc};
use spanlease_api_types::access::{SignIn, SignInLink};
use spanlease_model::{Name, Secret, problem::Code};
use spanlease_store::{self as store, Connection, Store, tokens::TokenKind, users::LoginRow};

use super::{
    audit::{self, AuditedRequest},
    fields::user_name,
    idempotency::IdempotencyKey,
    throttle, tokens,
};
use crate::{
    Account, Actor, Caller, Config, Error, Result,
    auth::{Authenticator, Holder, KeyCache, Rights, password},
    secrets::SecretsKey,
};

const SESSION_LASTS: TimeDelta = TimeDelta::hours(12);
const LINK_LASTS: TimeDelta = TimeDelta::minutes(15);
/// A user's oldest session ends when there would be more.
const MAX_SESSIONS: i64 = 20;

pub(super) async fn find_login(
    connection: &mut Connection,
    tenant: Option<&str>,
    name: &str,
) -> Result<Option<LoginRow>> {
    let Some(name) = user_name(name) else { return Ok(None) };
    Ok(store::users::find_login(connection, tenant, &name).await?)
}

/// Records a sign-in, and returns the session's cookie unless there is a refusal.
pub(super) async fn start(
    store: &Store,
    keys: &KeyCache,
    (person, refusal): (Option<LoginRow>, Option<Error>),
    audited: AuditedRequest,
) -> Result<Secret> {
    let mut transaction = store.begin().await?;
    let account = Account::of(person.as_ref().and_then(|person| person.tenant_id));
    // What was typed for an unknown name may be a password, and is not kept.
    let name = person.as_ref().map_or("an unknown user", |person| &person.name);
    let entry = audit::begin(&mut transaction, (account, name, None), &audited).await?;
    let person = person.filter(|_| refusal.is_none());
    audit::end(&mut transaction, entry, if person.is_some() { 200 } else { 401 }, None).await?;
    let Some(person) = person else {
        transaction.commit().await?;
        return Err(refusal.unwrap_or_else(wrong));
    };
    store::users::record_sign_in(&mut transaction, person.id, MAX_SESSIONS).await?;
    // The user's own role caps the session's, at each request.
    let rights = Rights {
        kind: TokenKind::Session,
        user_id: Some(person.id),
        until: Some(Utc::now() + SESSION_LASTS),
        ..Rights::full(account)
    };
    let (_, cookie) = keys.issue(&mut transaction, Holder::User(rights)).await?;
    transaction.commit().await?;
    Ok(cookie)
}

pub struct Sessions<'a> {
    pub(crate) store: &'a Store,
    pub(crate) secrets: &'a SecretsKey,
    pub(crate) keys: &'a KeyCache,
    pub(crate) config: &'a Config,
}

impl Sessions<'_> {
    pub async fn sign_in(&self, request: SignIn, audited: AuditedRequest) -> Result<Secret> {
        let SignIn { tenant, name, password } = request;
        let tries = throttle::count(self.store, self.secrets, Some((tenant.as_ref(), &name)), audited.address).await?;
        let found = find_login(&mut *self.store.connection().await?, tenant.as_ref().map(Name::as_str), &name).await?;
        let right = password::matches(password, found.as_ref().and_then(|it| it.password_hash.clone())).await?;
        let cookie = start(self.store, self.keys, (found, (!right).then(wrong)), audited).await?;
        throttle::refund(self.store, tries).await.map(|()| cookie)
    }

    pub async fn create_link(&self, actor: &Actor, key: IdempotencyKey) -> Result<SignInLink> {
        if actor.kind != TokenKind::Api {
            return Err(Error::new(Code::Forbidden, "a sign-in link is made with an API token, and not in a browser"));
        }
        let mut transaction = self.store.begin().await?;
        if let Some(earlier) = key.claim(&mut transaction, actor.account, &("link", actor.token)).await? {
            return Ok(earlier);
        }
        tokens::check_count(&mut transaction, actor.account).await?;
        let expires_at = (Utc::now() + LINK_LASTS).trunc_subsecs(0);
        let rights = actor.delegate(TokenKind::Link, token_name(actor), expires_at);
        let (id, _) = self.keys.issue(&mut transaction, Holder::User(rights)).await?;
        let code = Secret::new(BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 18]>()));
        store::tokens::set_link_code(&mut transaction, id, &code.digest()).await?;
        // A browser sends nothing after the # to any server, so the code reaches no log.
        let url = Secret::new(format!("{}/portal/#/link/{}", self.config.url(), code.expose()));
        let link = SignInLink { url, expires_at };
        key.remember(&mut transaction, actor.account, &link).await?;
        transaction.commit().await?;
        Ok(link)
    }

    pub async fn sign_in_by_link(&self, code: &Secret, audited: AuditedRequest) -> Result<Secret> {
        let spent =
            || Error::new(Code::Unauthenticated, "this link has been used or has expired; run `spanlease portal`");
        let tries = throttle::count(self.store, self.secrets, None, audited.address).await?;
        let link = store::tokens::find_link(self.store, &code.digest()).await?.ok_or_else(spent)?;
        let auth = Authenticator { store: self.store, keys: self.keys };
        let actor = match auth.identify(link).await {
            Ok(Caller::User(actor)) => actor,
            Ok(_) | Err(Error::Refused(_)) => return Err(spent()),
            Err(error) => return Err(error),
        };
        let mut transaction = self.store.begin().await?;
        if !store::tokens::delete(&mut transaction, actor.token).await? {
            return Err(spent());
        }
        let rights = actor.delegate(TokenKind::Session, token_name(&actor), Utc::now() + SESSION_LASTS);
        let (_, cookie) = self.keys.issue(&mut transaction, Holder::User(rights)).await?;
        let entry =
            audit::begin(&mut transaction, (actor.account, &actor.session.name, actor.api_token), &audited).await?;
        audit::end(&mut transaction, entry, 200, None).await?;
        transaction.commit().await?;
        throttle::refund(self.store, tries).await.map(|()| cookie)
    }

    pub async fn sign_out(&self, actor: &Actor) -> Result<()> {
        Ok(store::tokens::delete_session(self.store, actor.token).await?)
    }
}

fn wrong() -> Error {
    Error::new(Code::Unauthenticated, "the tenant, name or password is wrong")
}

fn token_name(actor: &Actor) -> String {
    actor.session.name.strip_prefix("token ").unwrap_or("link").into()
}
