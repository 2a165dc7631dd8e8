//! Rotating the signing key, and retiring old ones.

use anyhow::Context;
use spanlease_api_types::access::{DependentKind, KeyDependent, SigningKey};
use spanlease_model::{Time, problem::Code};
use sqlx::{PgConnection, types::Json};

use super::IdempotencyKey;
use crate::{
    Broker, Error, Result, User,
    auth::Ring,
    store::{self, Planning},
};

const MAX_KEYS: usize = 16;
const MAX_DEPENDENTS: usize = 200;
pub(super) const LOCKOUT: &str = "no operator's admin could get in afterwards; first give one a password, or make an \
    operator's admin token with all scopes that lasts over a day";

/// Whether somebody can still do everything once this key and all older ones are gone. A session does not count,
/// since it soon ends, and nor does a user whom the OIDC provider has never signed in.
pub(super) async fn operator_gets_in(connection: &mut PgConnection, retired: i32) -> Result<bool> {
    let query = sqlx::query_scalar(
        "SELECT EXISTS (
             SELECT FROM users WHERE tenant_id IS NULL AND role = 'admin'
                 AND (password_hash IS NOT NULL OR split_part(oidc_identity, ' ', 1) = (SELECT issuer FROM oidc_provider))
         ) OR EXISTS (
             SELECT FROM tokens k LEFT JOIN users u ON u.id = user_id
             WHERE k.role = 'operator' AND kind = 'api' AND access = 'admin' AND coalesce(u.role, 'admin') = 'admin'
                 AND scopes IS NULL AND key_id > $1 AND coalesce(expires_at > now() + interval '1 day', true)
         )",
    );
    Ok(query.bind(retired).fetch_one(connection).await?)
}

/// Each with the oldest key that it needs. A session that a link began ends with the token that made the link.
async fn dependents(connection: &mut PgConnection) -> Result<Vec<(i32, Json<KeyDependent>)>> {
    let query = sqlx::query_as(
        "SELECT key, json_build_object('kind', kind, 'tenant', tenant, 'name', name, 'count', count(*)) FROM (
             SELECT CASE k.kind WHEN 'api' THEN k.key_id ELSE least(k.key_id, parent.key_id) END AS key,
                 CASE WHEN k.kind <> 'api' THEN 'session' WHEN k.role IN ('agent', 'invite') THEN k.role ELSE 'token' END AS kind,
                 t.name AS tenant, coalesce(e.name, CASE WHEN k.kind <> 'api' THEN u.name END, k.name) AS name
             FROM tokens k LEFT JOIN tokens parent ON parent.id = k.parent_id LEFT JOIN users u ON u.id = k.user_id
                 LEFT JOIN agents a ON a.id = k.agent_id LEFT JOIN endpoints e ON e.id = coalesce(k.endpoint_id, a.endpoint_id)
                 LEFT JOIN tenants t ON t.id = coalesce(k.tenant_id, e.tenant_id)
             WHERE coalesce(k.expires_at > now(), true) AND (k.role = 'agent' OR k.agent_id IS NULL)
         ) honoured GROUP BY key, tenant, kind, name ORDER BY tenant NULLS FIRST, kind, name",
    );
    Ok(query.fetch_all(connection).await?)
}

async fn list(connection: &mut PgConnection) -> Result<Vec<SigningKey>> {
    let query = sqlx::query_as("SELECT id::integer, created_at FROM signing_keys ORDER BY 1");
    let rows: Vec<(i32, Time)> = query.fetch_all(&mut *connection).await?;
    let (all, mut keys) = (dependents(connection).await?, Vec::new());
    for (index, &(id, created_at)) in rows.iter().enumerate() {
        let own = || all.iter().filter(|(key, _)| *key == id).map(|(_, dependent)| &dependent.0);
        let count = |kind| own().filter(|it| it.kind == kind).map(|it| it.count).sum::<u64>();
        let current = index + 1 == rows.len();
        let obstacle = if current {
            Some("it is the current key; rotate first".into())
        } else if index > 0 {
            Some(format!("key {} is older, and goes first", rows[0].0))
        } else {
            (!operator_gets_in(connection, id).await?).then(|| LOCKOUT.into())
        };
        keys.push(SigningKey {
            id: id as u32,
            created_at,
            current,
            tokens: count(DependentKind::Token) + count(DependentKind::Invite),
            agents: count(DependentKind::Agent),
            sessions: count(DependentKind::Session),
            dependents: own().take(if current { 0 } else { MAX_DEPENDENTS }).cloned().collect(),
            obstacle,
        });
    }
    Ok(keys)
}

impl Broker {
    /// Oldest first.
    pub async fn signing_keys(&self, user: User) -> Result<Vec<SigningKey>> {
        user.must_operate()?;
        list(&mut *self.pool().acquire().await?).await
    }

    /// Nothing stops working: agents are given the new key before any grant that it has signed.
    pub async fn rotate_signing_key(&self, user: User, key: IdempotencyKey) -> Result<SigningKey> {
        user.must_operate()?;
        let mut transaction = self.pool().begin().await?;
        if let Some(earlier) = key.claim(&mut transaction, user, &"signing key").await? {
            return Ok(earlier);
        }
        // Under the planning lock, no grant is being signed meanwhile.
        let Planning { mut transaction, state: _state } = Planning::within(transaction, &self.0.state).await?;
        if list(&mut transaction).await?.len() >= MAX_KEYS {
            return Err(Error::new(Code::LimitReached, format!("there are {MAX_KEYS} keys; retire the oldest first")));
        }
        store::revise(&mut transaction).await?;
        Ring::extend(&mut transaction, &self.0.secrets).await?;
        let created = list(&mut transaction).await?.pop().context("the new key")?;
        key.remember(&mut transaction, user, &created).await?;
        transaction.commit().await?;
        Ok(created)
    }

    /// What the key has signed is no longer honoured. Without `force`, nothing may depend on it.
    pub async fn retire_signing_key(&self, user: User, id: u32, force: bool) -> Result<()> {
        user.must_operate()?;
        let mut transaction = self.pool().begin().await?;
        store::revise(&mut transaction).await?;
        let keys = list(&mut transaction).await?;
        let key = keys.iter().find(|key| key.id == id);
        let key = key.ok_or_else(|| Error::new(Code::NotFound, format!("there is no signing key {id}")))?;
        let SigningKey { tokens, agents, sessions, .. } = key;
        let obstacle = key.obstacle.clone().or_else(|| {
            (!force && tokens + agents + sessions > 0).then(|| {
                format!("{tokens} tokens and {agents} agents depend on it, and {sessions} sessions; replace them, or force it")
            })
        });
        if let Some(obstacle) = obstacle {
            return Err(Error::new(Code::InUse, format!("signing key {id} cannot be retired: {obstacle}")));
        }
        // The tokens that replace its tokens were made with them, and must outlive them.
        for statement in [
            "UPDATE tokens SET parent_id = NULL WHERE kind = 'api' AND parent_id IN (SELECT id FROM tokens WHERE key_id <= $1)",
            "DELETE FROM tokens WHERE key_id <= $1",
            "DELETE FROM signing_keys WHERE id::integer = $1",
        ] {
            sqlx::query(statement).bind(id as i32).execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }
}
