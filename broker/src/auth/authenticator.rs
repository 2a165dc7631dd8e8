//! Finds whom a token stands for. A JWT is honoured only while its row exists.

use jsonwebtoken::{Algorithm, Validation, errors::ErrorKind};
use spanlease_api_types::access::Session;
use spanlease_model::{Secret, problem::Code};
use spanlease_store::{
    self as store, Store,
    tokens::{IdentityRow, TokenKind},
};
use uuid::Uuid;

use super::{
    actor::{Account, Actor, Caller, Rights},
    issue::{AUDIENCE, Claims, Holder},
    keys::KeyCache,
};
use crate::{Error, Result};

impl From<IdentityRow> for Actor {
    fn from(row: IdentityRow) -> Self {
        let session = Session {
            tenant: row.tenant.map(|name| name.0),
            name: row.user_name.unwrap_or_else(|| format!("token {}", row.name)),
            user_id: row.user_id,
            role: row.user_role.map_or(row.access.0, |role| role.0.min(row.access.0)),
            scopes: row.scopes.map(|scopes| scopes.0),
            expires_at: row.expires_at,
            has_password: row.has_password,
            csrf_token: None,
        };
        let api_token = if row.kind == TokenKind::Api { Some(row.id) } else { row.parent_id };
        Self { account: Account::of(row.tenant_id), session, token: row.id, kind: row.kind, api_token }
    }
}

fn refused(why: &str) -> Error {
    Error::new(Code::Unauthenticated, format!("the token {why}"))
}

pub struct Authenticator<'a> {
    pub(crate) store: &'a Store,
    pub(crate) keys: &'a KeyCache,
}

impl Authenticator<'_> {
    /// The token's claims, and the id of the key that signed it.
    async fn decode(&self, token: &str) -> Result<(Claims, i32)> {
        let foreign = || refused("was not issued by this broker, or its signing key has been retired");
        let kid = jsonwebtoken::decode_header(token).ok().and_then(|header| header.kid?.parse().ok());
        let (kid, mut ring): (i32, _) = (kid.ok_or_else(foreign)?, self.keys.cached());
        if kid > ring.newest().id {
            ring = self.keys.current(&mut *self.store.connection().await?).await?;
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
    pub async fn signed_for(&self, token: &str) -> Option<Account> {
        let (claims, _) = self.decode(token).await.ok()?;
        ["operator", "tenant"].contains(&claims.role.as_str()).then(|| Account::of(claims.sub))
    }

    /// Whom a token's row stands for, if a key as new as this one may vouch for it.
    pub(crate) async fn identify(&self, (id, kid): (Uuid, i32)) -> Result<Caller> {
        let row = store::tokens::identity(self.store, id, kid).await?.ok_or_else(|| refused("has been revoked"))?;
        match (row.role.as_str(), row.agent_id, row.tenant_id) {
            ("agent", Some(agent), _) => Ok(Caller::Agent(agent)),
            ("invite", ..) => Ok(Caller::Invite(id)),
            ("operator", _, None) | ("tenant", _, Some(_)) => {
                if row.idle {
                    store::tokens::mark_used(self.store, id).await?;
                }
                Ok(Caller::User(row.into()))
            }
            _ => Err(refused("has been revoked")),
        }
    }

    pub async fn bearer_token(&self, token: &str) -> Result<Caller> {
        match self.identify(self.verify(token).await?).await? {
            Caller::User(actor) if actor.kind != TokenKind::Api => Err(refused("is for a browser, and no API token")),
            caller => Ok(caller),
        }
    }

    pub async fn session_cookie(&self, token: &Secret) -> Result<Actor> {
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
    pub async fn is_still_valid(&self, actor: &Actor) -> Result<bool> {
        Ok(store::tokens::is_valid(self.store, actor.token).await?)
    }

    /// For whoever runs the broker's process, who holds its database and so could do anything anyway.
    ///
    /// Replicas share one such token until it is revoked, so those that come and go leave none behind.
    pub async fn admin_token(&self) -> Result<Secret> {
        let (mut connection, name) = (self.store.connection().await?, "admin.context");
        if let Some(id) = store::tokens::find_permanent(&mut connection, name).await? {
            return self.keys.current(&mut connection).await?.newest().token(id, "operator", None, None);
        }
        let holder = Holder::User(Rights { name: name.into(), ..Rights::full(Account::Operator) });
        Ok(self.keys.issue(&mut connection, holder).await?.1)
    }
}
