//! Rotating the signing key, and retiring old ones.

use anyhow::Context;
use spanlease_api_types::access::{DependentKind, SigningKey};
use spanlease_model::problem::Code;
use spanlease_store::{self as store, Connection, Store, signing_keys::KeyRow};

use super::idempotency::IdempotencyKey;
use crate::{
    Account, Error, Result,
    auth::KeyRing,
    plan::{Plan, PlanTransaction},
    secrets::SecretsKey,
};

const MAX_KEYS: usize = 16;
const MAX_DEPENDENTS: usize = 200;
pub(super) const LOCKOUT: &str = "no operator's admin could get in afterwards; first give one a password, or make an \
    operator's admin token with all scopes that lasts over a day";

async fn list(connection: &mut Connection) -> Result<Vec<SigningKey>> {
    let rows = store::signing_keys::all(connection).await?;
    let (all, mut keys) = (store::signing_keys::dependents(connection).await?, Vec::new());
    for (index, &KeyRow { id, created_at, .. }) in rows.iter().enumerate() {
        let own = || all.iter().filter(|(key, _)| *key == id).map(|(_, dependent)| dependent);
        let count = |kind| own().filter(|it| it.kind == kind).map(|it| it.count).sum::<u64>();
        let current = index + 1 == rows.len();
        let obstacle = if current {
            Some("it is the current key; rotate first".into())
        } else if index > 0 {
            Some(format!("key {} is older, and goes first", rows[0].id))
        } else {
            (!store::signing_keys::operator_keeps_access(connection, id).await?).then(|| LOCKOUT.into())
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

pub struct SigningKeys<'a> {
    pub(crate) store: &'a Store,
    pub(crate) secrets: &'a SecretsKey,
    pub(crate) plan: &'a Plan,
}

impl SigningKeys<'_> {
    /// Oldest first.
    pub async fn list(&self, account: Account) -> Result<Vec<SigningKey>> {
        account.require_operator()?;
        list(&mut *self.store.connection().await?).await
    }

    /// Nothing stops working: agents are given the new key before any grant that it has signed.
    pub async fn rotate(&self, account: Account, key: IdempotencyKey) -> Result<SigningKey> {
        account.require_operator()?;
        let mut transaction = self.store.begin().await?;
        if let Some(earlier) = key.claim(&mut transaction, account, &"signing key").await? {
            return Ok(earlier);
        }
        // Under the planning lock, no grant is being signed meanwhile.
        let PlanTransaction { mut transaction, state: _state, .. } = self.plan.begin_within(transaction).await?;
        if list(&mut transaction).await?.len() >= MAX_KEYS {
            return Err(Error::new(Code::LimitReached, format!("there are {MAX_KEYS} keys; retire the oldest first")));
        }
        store::planner::revise_settings(&mut transaction).await?;
        KeyRing::rotate(&mut transaction, self.secrets).await?;
        let created = list(&mut transaction).await?.pop().context("the new key")?;
        key.remember(&mut transaction, account, &created).await?;
        transaction.commit().await?;
        Ok(created)
    }

    /// What the key has signed is no longer honoured. Without `force`, nothing may depend on it.
    pub async fn retire(&self, account: Account, id: u32, force: bool) -> Result<()> {
        account.require_operator()?;
        let mut transaction = self.store.begin().await?;
        store::planner::revise_settings(&mut transaction).await?;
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
        store::signing_keys::delete(&mut transaction, id as i32).await?;
        Ok(transaction.commit().await?)
    }
}
