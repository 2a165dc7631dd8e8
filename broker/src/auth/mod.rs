//! Tokens: making them, and finding whom one stands for. A JWT is honoured only while its row exists.

mod keys;
pub(crate) mod password;

use chrono::Utc;
use jsonwebtoken::{Algorithm, Validation, errors::ErrorKind};
use serde::{Deserialize, Serialize};
use spanlease_api_types::access::{Role, Scope, Session};
use spanlease_model::{Name, Secret, Time, problem::Code};
use sqlx::{PgConnection, types::Json};
use uuid::Uuid;

pub(crate) use self::keys::{Key, Keys, Ring};
use crate::{Broker, Error, Result};

const AUDIENCE: &str = "spanlease:api";

/// Whom a valid token stands for.
#[derive(Clone, Debug)]
pub enum Caller {
    User(Actor),
    Agent(Uuid),
    /// The id of the invite's token.
    Invite(Uuid),
}

/// An account: the operators, or one tenant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum User {
    Operator,
    Tenant(Uuid),
}

impl User {
    pub(crate) fn of(tenant: Option<Uuid>) -> Self {
        tenant.map_or(Self::Operator, Self::Tenant)
    }

    /// The one tenant whose things this user may see. `None` sees all.
    pub(crate) fn scope(self) -> Option<Uuid> {
        match self {
            Self::Operator => None,
            Self::Tenant(id) => Some(id),
        }
    }

    pub(crate) fn must_operate(self) -> Result<()> {
        if self == Self::Operator { Ok(()) } else { Err(Error::new(Code::Forbidden, "only an operator may do this")) }
    }

    pub(crate) fn must_be_tenant(self) -> Result<Uuid> {
        self.scope().ok_or_else(|| Error::new(Code::Forbidden, "only a tenant may do this; use the tenant's context"))
    }
}

/// A person or a program that acts for an account.
#[derive(Clone, Debug)]
pub struct Actor {
    pub user: User,
    pub session: Session,
    pub(crate) token: Uuid,
    pub(crate) kind: TokenKind,
    /// The API token that it rests on: its own, or the one whose link signed it in.
    pub(crate) anchor: Option<Uuid>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, sqlx::Type)]
#[sqlx(type_name = "text", rename_all = "snake_case")]
pub(crate) enum TokenKind {
    Api,
    /// Kept in a browser's cookie.
    Session,
    /// Good only for getting a session.
    Link,
}

/// What a new token for an account carries.
#[derive(Clone)]
pub(crate) struct Rights {
    pub(crate) user: User,
    pub(crate) kind: TokenKind,
    pub(crate) name: String,
    pub(crate) role: Role,
    pub(crate) scopes: Option<Vec<Scope>>,
    pub(crate) user_id: Option<Uuid>,
    /// It ends with this token, and is revoked with it.
    pub(crate) parent: Option<Uuid>,
    pub(crate) until: Option<Time>,
}

impl Rights {
    /// Everything that the account may do, for good.
    pub(crate) fn full(user: User) -> Self {
        let (kind, name, role) = (TokenKind::Api, "context".into(), Role::Admin);
        Self { user, kind, name, role, scopes: None, user_id: None, parent: None, until: None }
    }
}

impl Actor {
    pub fn has_scope(&self, scope: Scope) -> bool {
        self.session.scopes.as_ref().is_none_or(|scopes| scopes.contains(&scope))
    }

    /// All of its own rights, for a token that is made with it.
    pub(crate) fn delegate(&self, kind: TokenKind, name: String, until: Time) -> Rights {
        let Session { role, user_id, ref scopes, .. } = self.session;
        let (scopes, until) = (scopes.clone(), Some(until));
        Rights { user: self.user, kind, name, role, scopes, user_id, parent: self.anchor, until }
    }
}

/// Whom a new token is for.
pub(crate) enum Holder {
    User(Rights),
    Agent(Uuid),
    /// With the rights of whoever asks for it, so that it is revoked with them.
    Invite(Uuid, Rights),
}

/// The role is for readers of the token. The broker goes by the token's row.
#[derive(Serialize, Deserialize)]
struct Claims {
    aud: String,
    jti: Uuid,
    iat: i64,
    role: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sub: Option<Uuid>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    exp: Option<i64>,
}

impl Key {
    /// The JWT for a row of `tokens`.
    pub(crate) fn token(&self, id: Uuid, role: &str, sub: Option<Uuid>, until: Option<Time>) -> Result<Secret> {
        let (iat, exp) = (Utc::now().timestamp(), until.map(|until| until.timestamp()));
        Ok(self.sign(&Claims { aud: AUDIENCE.into(), jti: id, iat, role: role.into(), sub, exp })?)
    }
}

impl Keys {
    pub(crate) async fn issue(&self, connection: &mut PgConnection, holder: Holder) -> Result<(Uuid, Secret)> {
        let (role, agent, endpoint, rights) = match holder {
            Holder::User(rights) => (rights.user.scope().map_or("operator", |_| "tenant"), None, None, rights),
            Holder::Agent(id) => ("agent", Some(id), None, Rights::full(User::Operator)),
            Holder::Invite(endpoint, rights) => {
                ("invite", None, Some(endpoint), Rights { user: User::Operator, ..rights })
            }
        };
        let (id, ring) = (Uuid::now_v7(), self.current(connection).await?);
        let until = sqlx::query_scalar(
            "INSERT INTO tokens (id, role, tenant_id, agent_id, endpoint_id, kind, name, access, scopes, user_id, key_id, parent_id, expires_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, least($13, (SELECT expires_at FROM tokens WHERE id = $12)))
             RETURNING expires_at",
        )
        .bind(id)
        .bind(role)
        .bind(rights.user.scope())
        .bind(agent)
        .bind(endpoint)
        .bind(rights.kind)
        .bind(rights.name)
        .bind(rights.role.to_string())
        .bind(rights.scopes.map(Json))
        .bind(rights.user_id)
        .bind(ring.newest().id)
        .bind(rights.parent)
        .bind(rights.until)
        .fetch_one(connection)
        .await?;
        Ok((id, ring.newest().token(id, role, rights.user.scope().or(agent).or(endpoint), until)?))
    }
}

#[derive(sqlx::FromRow)]
struct Row {
    id: Uuid,
    role: String,
    kind: TokenKind,
    name: String,
    #[sqlx(try_from = "String")]
    access: Role,
    scopes: Option<Json<Vec<Scope>>>,
    tenant_id: Option<Uuid>,
    tenant: Option<Json<Name>>,
    agent_id: Option<Uuid>,
    parent_id: Option<Uuid>,
    expires_at: Option<Time>,
    user_id: Option<Uuid>,
    user_name: Option<String>,
    #[sqlx(try_from = "String")]
    user_role: Role,
    has_password: bool,
    idle: bool,
}

impl From<Row> for Actor {
    fn from(row: Row) -> Self {
        let session = Session {
            tenant: row.tenant.map(|name| name.0),
            name: row.user_name.unwrap_or_else(|| format!("token {}", row.name)),
            user_id: row.user_id,
            role: row.access.min(row.user_role),
            scopes: row.scopes.map(|scopes| scopes.0),
            expires_at: row.expires_at,
            has_password: row.has_password,
            csrf_token: None,
        };
        let anchor = if row.kind == TokenKind::Api { Some(row.id) } else { row.parent_id };
        Self { user: User::of(row.tenant_id), session, token: row.id, kind: row.kind, anchor }
    }
}

fn refused(why: &str) -> Error {
    Error::new(Code::Unauthenticated, format!("the token {why}"))
}

impl Broker {
    /// The token's claims, and the id of the key that signed it.
    async fn decode(&self, token: &str) -> Result<(Claims, i32)> {
        let foreign = || refused("was not issued by this broker, or its signing key has been retired");
        let kid = jsonwebtoken::decode_header(token).ok().and_then(|header| header.kid?.parse().ok());
        let (kid, mut ring): (i32, _) = (kid.ok_or_else(foreign)?, self.0.keys.cached());
        if kid > ring.newest().id {
            ring = self.0.keys.current(&mut *self.pool().acquire().await?).await?;
        }
        let key = ring.verifying(kid).ok_or_else(foreign)?;
        let mut validation = Validation::new(Algorithm::EdDSA);
        validation.set_audience(&[AUDIENCE]);
        validation.set_required_spec_claims(&["aud"]);
        validation.leeway = 0;
        match jsonwebtoken::decode::<Claims>(token, key, &validation) {
            Ok(decoded) => Ok((decoded.claims, kid)),
            Err(error) if *error.kind() == ErrorKind::ExpiredSignature => Err(refused("has expired")),
            Err(_) => Err(foreign()),
        }
    }

    async fn verify(&self, token: &str) -> Result<(Uuid, i32)> {
        self.decode(token).await.map(|(claims, kid)| (claims.jti, kid))
    }

    /// The account for which a token was signed, which takes no query. The token may have been revoked since.
    pub async fn signed_for(&self, token: &str) -> Option<User> {
        let (claims, _) = self.decode(token).await.ok()?;
        ["operator", "tenant"].contains(&claims.role.as_str()).then(|| User::of(claims.sub))
    }

    /// Whom a token's row stands for, if a key as new as this one may vouch for it.
    pub(crate) async fn identify(&self, (id, kid): (Uuid, i32)) -> Result<Caller> {
        let query = sqlx::query_as(
            "SELECT k.*, to_json(t.name) AS tenant, u.name AS user_name, coalesce(u.role, 'admin') AS user_role,
                    u.password_hash IS NOT NULL AS has_password,
                    coalesce(k.last_used_at < now() - interval '1 minute', true) AS idle
             FROM tokens k LEFT JOIN tenants t ON t.id = k.tenant_id LEFT JOIN users u ON u.id = k.user_id
             WHERE k.id = $1 AND k.key_id <= $2",
        );
        let row: Option<Row> = query.bind(id).bind(kid).fetch_optional(self.pool()).await?;
        let row = row.ok_or_else(|| refused("has been revoked"))?;
        match (row.role.as_str(), row.agent_id, row.tenant_id) {
            ("agent", Some(agent), _) => Ok(Caller::Agent(agent)),
            ("invite", ..) => Ok(Caller::Invite(id)),
            ("operator", _, None) | ("tenant", _, Some(_)) => {
                if row.idle {
                    let query = sqlx::query("UPDATE tokens SET last_used_at = now() WHERE id = $1");
                    query.bind(id).execute(self.pool()).await?;
                }
                Ok(Caller::User(row.into()))
            }
            _ => Err(refused("has been revoked")),
        }
    }

    /// For a bearer token.
    pub async fn authenticate(&self, token: &str) -> Result<Caller> {
        match self.identify(self.verify(token).await?).await? {
            Caller::User(actor) if actor.kind != TokenKind::Api => Err(refused("is for a browser, and no API token")),
            caller => Ok(caller),
        }
    }

    /// For a cookie.
    pub async fn authenticate_session(&self, token: &Secret) -> Result<Actor> {
        match async { self.identify(self.verify(token.expose()).await?).await }.await {
            Ok(Caller::User(mut actor)) if actor.kind == TokenKind::Session => {
                actor.session.csrf_token = Some(Secret::new(token.digest()));
                Ok(actor)
            }
            Ok(_) | Err(Error::Refused(_)) => Err(Error::new(Code::Unauthenticated, "the session has ended; sign in")),
            Err(error) => Err(error),
        }
    }

    /// For a request that lasts: whether its token has neither expired nor been revoked.
    pub async fn still_honours(&self, actor: &Actor) -> Result<bool> {
        let query = sqlx::query("SELECT FROM tokens WHERE id = $1 AND coalesce(expires_at > now(), true)");
        Ok(query.bind(actor.token).fetch_optional(self.pool()).await?.is_some())
    }

    /// For whoever runs the broker's process, who holds its database and so could do anything anyway.
    ///
    /// Replicas share one such token until it is revoked, so those that come and go leave none behind.
    pub async fn own_token(&self) -> Result<Secret> {
        let (mut connection, name) = (self.pool().acquire().await?, "admin.context");
        let query =
            sqlx::query_scalar("SELECT id FROM tokens WHERE role = 'operator' AND name = $1 AND expires_at IS NULL");
        if let Some(id) = query.bind(name).fetch_optional(&mut *connection).await? {
            return self.0.keys.current(&mut connection).await?.newest().token(id, "operator", None, None);
        }
        let holder = Holder::User(Rights { name: name.into(), ..Rights::full(User::Operator) });
        Ok(self.0.keys.issue(&mut connection, holder).await?.1)
    }
}
