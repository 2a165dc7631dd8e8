//! Makes tokens: a row in the database, and a JWT that names it.

use chrono::Utc;
use serde::{Deserialize, Serialize};
use spanlease_model::{Secret, Time};
use spanlease_store::{self as store, Connection, tokens::NewToken};
use uuid::Uuid;

use super::{
    actor::{Account, Rights},
    keys::{Key, KeyCache},
};
use crate::Result;

pub(super) const AUDIENCE: &str = "spanlease:api";

/// Whom a new token is for.
pub(crate) enum Holder {
    User(Rights),
    Agent(Uuid),
    /// With the rights of whoever asks for it, so that it is revoked with them.
    Invite(Uuid, Rights),
}

/// The role is for readers of the token. The broker goes by the token's row.
#[derive(Serialize, Deserialize)]
pub(super) struct Claims {
    aud: String,
    pub(super) jti: Uuid,
    iat: i64,
    pub(super) role: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) sub: Option<Uuid>,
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

impl KeyCache {
    pub(crate) async fn issue(&self, connection: &mut Connection, holder: Holder) -> Result<(Uuid, Secret)> {
        let (role, agent, endpoint, rights) = match holder {
            Holder::User(rights) => (rights.account.scope().map_or("operator", |_| "tenant"), None, None, rights),
            Holder::Agent(id) => ("agent", Some(id), None, Rights::full(Account::Operator)),
            Holder::Invite(endpoint, rights) => {
                ("invite", None, Some(endpoint), Rights { account: Account::Operator, ..rights })
            }
        };
        let (id, ring) = (Uuid::now_v7(), self.current(connection).await?);
        let row = NewToken {
            id,
            role,
            tenant_id: rights.account.scope(),
            agent_id: agent,
            endpoint_id: endpoint,
            kind: rights.kind,
            name: rights.name,
            access: rights.role,
            scopes: rights.scopes,
            user_id: rights.user_id,
            key_id: ring.newest().id,
            parent_id: rights.parent,
            expires_at: rights.until,
        };
        let until = store::tokens::insert(connection, row).await?;
        Ok((id, ring.newest().token(id, role, rights.account.scope().or(agent).or(endpoint), until)?))
    }
}
