//! Signing a browser in, by password or by link, and out.

use std::net::IpAddr;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use chrono::{SubsecRound, TimeDelta, Utc};
use spanlease_api_types::access::{SignIn, SignInLink};
use spanlease_model::{Name, Secret, problem::Code};
use sqlx::PgConnection;
use uuid::Uuid;

use super::{Deed, IdempotencyKey, audit, tokens, users::user_name};
use crate::{
    Actor, Broker, Caller, Error, Result, User,
    auth::{Holder, Rights, TokenKind, password},
};

const SESSION_LASTS: TimeDelta = TimeDelta::hours(12);
const LINK_LASTS: TimeDelta = TimeDelta::minutes(15);
/// A user's oldest session ends when there would be more.
const MAX_SESSIONS: i64 = 20;
/// Failures are counted for this many minutes from the first.
const WINDOW_MINUTES: i32 = 15;
const TRIES_FOR_A_NAME: i32 = 10;
const TRIES_FROM_AN_ADDRESS: i32 = 100;

/// The counts that a sign-in has raised. They stay raised unless it succeeds.
pub(super) struct Tries(Vec<String>);

impl From<Option<IpAddr>> for Tries {
    fn from(address: Option<IpAddr>) -> Self {
        Self(Vec::from_iter(address.map(|address| neighbourhood(address).to_string())))
    }
}

#[derive(sqlx::FromRow)]
pub(super) struct Person {
    pub(super) id: Uuid,
    tenant_id: Option<Uuid>,
    pub(super) name: String,
    password_hash: Option<String>,
}

pub(super) async fn person(connection: &mut PgConnection, tenant: Option<&str>, name: &str) -> Result<Option<Person>> {
    let query = sqlx::query_as(
        "SELECT u.* FROM users u LEFT JOIN tenants t ON t.id = tenant_id WHERE u.name = $1 AND t.name IS NOT DISTINCT FROM $2",
    );
    Ok(query.bind(user_name(name)).bind(tenant).fetch_optional(connection).await?)
}

/// One site has a whole /64 of IPv6 to draw from.
fn neighbourhood(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => IpAddr::V6((address.to_bits() >> 64 << 64).into()),
        address => address,
    }
}

impl Broker {
    /// Counts a sign-in as failed before it is checked, so that many at once get no more guesses than one after another.
    pub(super) async fn count_try(&self, who: Option<(Option<&Name>, &str)>, from: Option<IpAddr>) -> Result<Tries> {
        let from = from.map(|address| (neighbourhood(address).to_string(), TRIES_FROM_AN_ADDRESS));
        let who = who.map(|(tenant, name)| {
            let typed = format!("{}/{}", tenant.map_or("", Name::as_str), user_name(name).unwrap_or_default());
            // It may be a password in the wrong field.
            (self.0.secrets.digest(&typed), TRIES_FOR_A_NAME)
        });
        let mut counted = Vec::new();
        for (subject, most) in from.into_iter().chain(who) {
            let query = sqlx::query_scalar(
                "INSERT INTO sign_in_counts AS old (subject) VALUES ($1) ON CONFLICT (subject) DO UPDATE SET
                     count = CASE WHEN old.since < now() - make_interval(mins => $2) THEN 1 ELSE old.count + 1 END,
                     since = CASE WHEN old.since < now() - make_interval(mins => $2) THEN now() ELSE old.since END
                 RETURNING count",
            );
            let count: i32 = query.bind(&subject).bind(WINDOW_MINUTES).fetch_one(self.pool()).await?;
            if count > most {
                let cause = format!("too many sign-ins have failed; try again in {WINDOW_MINUTES} minutes");
                return Err(Error::new(Code::LimitReached, cause));
            }
            counted.push(subject);
        }
        Ok(Tries(counted))
    }

    pub(super) async fn forgive(&self, tries: Tries) -> Result<()> {
        for subject in tries.0 {
            let query = sqlx::query("UPDATE sign_in_counts SET count = greatest(count - 1, 0) WHERE subject = $1");
            query.bind(subject).execute(self.pool()).await?;
        }
        Ok(())
    }

    /// Records a sign-in, and returns the session's cookie unless there is a refusal.
    pub(super) async fn admit(&self, (person, refusal): (Option<Person>, Option<Error>), deed: Deed) -> Result<Secret> {
        let mut transaction = self.pool().begin().await?;
        let user = User::of(person.as_ref().and_then(|person| person.tenant_id));
        // What was typed for an unknown name may be a password, and is not kept.
        let name = person.as_ref().map_or("an unknown user", |person| &person.name);
        let entry = audit::begin(&mut transaction, (user, name, None), &deed).await?;
        let person = person.filter(|_| refusal.is_none());
        audit::end(&mut transaction, entry, if person.is_some() { 200 } else { 401 }, None).await?;
        let Some(person) = person else {
            transaction.commit().await?;
            return Err(refusal.unwrap_or_else(wrong));
        };
        let query = sqlx::query(
            "WITH seen AS (UPDATE users SET last_sign_in_at = now() WHERE id = $1) DELETE FROM tokens WHERE id IN (
                 SELECT id FROM tokens WHERE user_id = $1 AND kind = 'session' ORDER BY id DESC OFFSET $2 - 1
             )",
        );
        query.bind(person.id).bind(MAX_SESSIONS).execute(&mut *transaction).await?;
        // The user's own role caps the session's, at each request.
        let rights = Rights {
            kind: TokenKind::Session,
            user_id: Some(person.id),
            until: Some(Utc::now() + SESSION_LASTS),
            ..Rights::full(user)
        };
        let (_, cookie) = self.0.keys.issue(&mut transaction, Holder::User(rights)).await?;
        transaction.commit().await?;
        Ok(cookie)
    }

    pub async fn sign_in(&self, request: SignIn, deed: Deed) -> Result<Secret> {
        let SignIn { tenant, name, password } = request;
        let tries = self.count_try(Some((tenant.as_ref(), &name)), deed.address).await?;
        let found = person(&mut *self.pool().acquire().await?, tenant.as_ref().map(Name::as_str), &name).await?;
        let right = password::matches(password, found.as_ref().and_then(|it| it.password_hash.clone())).await?;
        let cookie = self.admit((found, (!right).then(wrong)), deed).await?;
        self.forgive(tries).await.map(|()| cookie)
    }

    pub async fn create_sign_in_link(&self, actor: &Actor, key: IdempotencyKey) -> Result<SignInLink> {
        if actor.kind != TokenKind::Api {
            return Err(Error::new(Code::Forbidden, "a sign-in link is made with an API token, and not in a browser"));
        }
        let mut transaction = self.pool().begin().await?;
        if let Some(earlier) = key.claim(&mut transaction, actor.user, &("link", actor.token)).await? {
            return Ok(earlier);
        }
        tokens::check_count(&mut transaction, actor.user).await?;
        let expires_at = (Utc::now() + LINK_LASTS).trunc_subsecs(0);
        let rights = actor.delegate(TokenKind::Link, token_name(actor), expires_at);
        let (id, _) = self.0.keys.issue(&mut transaction, Holder::User(rights)).await?;
        let code = Secret::new(BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 18]>()));
        let query = sqlx::query("UPDATE tokens SET code_digest = $2 WHERE id = $1");
        query.bind(id).bind(code.digest()).execute(&mut *transaction).await?;
        // A browser sends nothing after the # to any server, so the code reaches no log.
        let url = Secret::new(format!("{}/portal/#/link/{}", self.url(), code.expose()));
        let link = SignInLink { url, expires_at };
        key.remember(&mut transaction, actor.user, &link).await?;
        transaction.commit().await?;
        Ok(link)
    }

    pub async fn sign_in_by_link(&self, code: &Secret, deed: Deed) -> Result<Secret> {
        let spent =
            || Error::new(Code::Unauthenticated, "this link has been used or has expired; run `spanlease portal`");
        let tries = self.count_try(None, deed.address).await?;
        let query = sqlx::query_as("SELECT id, key_id FROM tokens WHERE code_digest = $1 AND expires_at > now()");
        let link = query.bind(code.digest()).fetch_optional(self.pool()).await?.ok_or_else(spent)?;
        let actor = match self.identify(link).await {
            Ok(Caller::User(actor)) => actor,
            Ok(_) | Err(Error::Refused(_)) => return Err(spent()),
            Err(error) => return Err(error),
        };
        let mut transaction = self.pool().begin().await?;
        let query = sqlx::query("DELETE FROM tokens WHERE id = $1").bind(actor.token);
        if query.execute(&mut *transaction).await?.rows_affected() == 0 {
            return Err(spent());
        }
        let rights = actor.delegate(TokenKind::Session, token_name(&actor), Utc::now() + SESSION_LASTS);
        let (_, cookie) = self.0.keys.issue(&mut transaction, Holder::User(rights)).await?;
        let entry = audit::begin(&mut transaction, (actor.user, &actor.session.name, actor.anchor), &deed).await?;
        audit::end(&mut transaction, entry, 200, None).await?;
        transaction.commit().await?;
        self.forgive(tries).await.map(|()| cookie)
    }

    pub async fn sign_out(&self, actor: &Actor) -> Result<()> {
        let query = sqlx::query("DELETE FROM tokens WHERE id = $1 AND kind = 'session'");
        query.bind(actor.token).execute(self.pool()).await?;
        Ok(())
    }
}

fn wrong() -> Error {
    Error::new(Code::Unauthenticated, "the tenant, name or password is wrong")
}

fn token_name(actor: &Actor) -> String {
    actor.session.name.strip_prefix("token ").unwrap_or("link").into()
}
