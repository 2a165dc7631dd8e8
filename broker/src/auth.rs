//! The signing key, the tokens made with it, and who a token stands for.

use anyhow::{Context, anyhow};
use aws_lc_rs::{
    hmac,
    signature::{Ed25519KeyPair, KeyPair},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use chrono::Utc;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use serde::{Deserialize, Serialize};
use spanlease_model::{Secret, Time, grant::GrantKey, problem::Code};
use sqlx::{PgConnection, PgPool};
use uuid::Uuid;

use crate::{Broker, Error, Result};

const AUDIENCE: &str = "spanlease:api";

/// Whom a valid token stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    User(User),
    Agent(Uuid),
    /// The id of the invite's token.
    Invite(Uuid),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum User {
    Operator,
    Tenant(Uuid),
}

impl User {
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
}

/// Whom a new token is for.
pub(crate) enum Holder {
    User(User),
    Agent(Uuid),
    Invite { endpoint: Uuid, until: Time },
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

pub(crate) struct Keys {
    pub(crate) public: GrantKey,
    signing: EncodingKey,
    verifying: DecodingKey,
    deriving: hmac::Key,
}

impl Keys {
    /// The first broker to start on a database makes the key.
    pub(crate) async fn load(pool: &PgPool) -> anyhow::Result<Self> {
        let fresh = Ed25519KeyPair::generate()
            .and_then(|pair| pair.to_pkcs8())
            .map_err(|_| anyhow!("cannot make a signing key"))?;
        sqlx::query("INSERT INTO signing_keys (id, pkcs8) VALUES ('1', $1) ON CONFLICT DO NOTHING")
            .bind(fresh.as_ref())
            .execute(pool)
            .await?;
        let (kid, pkcs8): (String, Vec<u8>) =
            sqlx::query_as("SELECT id, pkcs8 FROM signing_keys ORDER BY created_at DESC LIMIT 1")
                .fetch_one(pool)
                .await?;
        let pair = Ed25519KeyPair::from_pkcs8(&pkcs8).context("the stored signing key is damaged")?;
        let x = BASE64_URL_SAFE_NO_PAD.encode(pair.public_key());
        Ok(Self {
            signing: EncodingKey::from_ed_der(&pkcs8),
            verifying: DecodingKey::from_ed_components(&x)?,
            deriving: hmac::Key::new(hmac::HMAC_SHA256, &pkcs8),
            public: GrantKey { kid, x },
        })
    }

    /// It is derived, so that a repeated create can show it again though only its digest is stored.
    pub(crate) fn share_token(&self, share: Uuid) -> Secret {
        let tag = hmac::sign(&self.deriving, format!("spanlease share {share}").as_bytes());
        Secret::new(format!("sls_{}", BASE64_URL_SAFE_NO_PAD.encode(tag)))
    }

    pub(crate) fn sign(&self, claims: &impl Serialize) -> anyhow::Result<Secret> {
        let mut header = Header::new(Algorithm::EdDSA);
        header.kid = Some(self.public.kid.clone());
        Ok(Secret::new(jsonwebtoken::encode(&header, claims, &self.signing)?))
    }

    pub(crate) async fn issue(&self, connection: &mut PgConnection, holder: Holder) -> Result<(Uuid, Secret)> {
        let (role, tenant, agent, endpoint, until) = match holder {
            Holder::User(User::Operator) => ("operator", None, None, None, None),
            Holder::User(User::Tenant(id)) => ("tenant", Some(id), None, None, None),
            Holder::Agent(id) => ("agent", None, Some(id), None, None),
            Holder::Invite { endpoint, until } => ("invite", None, None, Some(endpoint), Some(until)),
        };
        let id = Uuid::new_v4();
        sqlx::query("INSERT INTO tokens (id, role, tenant_id, agent_id, endpoint_id, expires_at) VALUES ($1, $2, $3, $4, $5, $6)")
            .bind(id)
            .bind(role)
            .bind(tenant)
            .bind(agent)
            .bind(endpoint)
            .bind(until)
            .execute(connection)
            .await?;
        let (sub, exp) = (tenant.or(agent).or(endpoint), until.map(|until| until.timestamp()));
        Ok((
            id,
            self.sign(&Claims {
                aud: AUDIENCE.into(),
                jti: id,
                iat: Utc::now().timestamp(),
                role: role.into(),
                sub,
                exp,
            })?,
        ))
    }
}

impl Broker {
    pub async fn authenticate(&self, token: &str) -> Result<Caller> {
        let refused = |why: &str| Error::new(Code::Unauthenticated, format!("the token {why}"));
        let mut validation = Validation::new(Algorithm::EdDSA);
        validation.set_audience(&[AUDIENCE]);
        validation.set_required_spec_claims(&["aud"]);
        validation.leeway = 0;
        let claims =
            jsonwebtoken::decode::<Claims>(token, &self.0.keys.verifying, &validation).map_err(|error| match error
                .kind()
            {
                jsonwebtoken::errors::ErrorKind::ExpiredSignature => refused("has expired"),
                _ => refused("was not issued by this broker"),
            })?;
        let id = claims.claims.jti;
        let row: Option<(String, Option<Uuid>, Option<Uuid>)> =
            sqlx::query_as("SELECT role, tenant_id, agent_id FROM tokens WHERE id = $1")
                .bind(id)
                .fetch_optional(self.pool())
                .await?;
        match row.as_ref().map(|(role, tenant, agent)| (role.as_str(), *tenant, *agent)) {
            Some(("operator", ..)) => Ok(Caller::User(User::Operator)),
            Some(("tenant", Some(tenant), _)) => Ok(Caller::User(User::Tenant(tenant))),
            Some(("agent", _, Some(agent))) => Ok(Caller::Agent(agent)),
            Some(("invite", ..)) => Ok(Caller::Invite(id)),
            _ => Err(refused("has been revoked")),
        }
    }

    /// For whoever runs the broker's process, who holds its database and so could do anything anyway.
    pub async fn new_operator_token(&self) -> Result<Secret> {
        Ok(self.0.keys.issue(&mut *self.pool().acquire().await?, Holder::User(User::Operator)).await?.1)
    }
}
