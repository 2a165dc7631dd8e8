//! Rotating the signing key, and retiring old ones.

use anyhow::Context;
use spanlease_model::{Time, access::SigningKey, problem::Code};
use sqlx::PgConnection;

use super::IdempotencyKey;
use crate::{
    Broker, Error, Result, User,
    auth::Ring,
    store::{self, Planning},
};

const MAX_KEYS: usize = 16;

async fn list(connection: &mut PgConnection) -> Result<Vec<SigningKey>> {
    let rows: Vec<(i32, Time, i64, i64)> = sqlx::query_as(
        "SELECT s.id::integer, s.created_at,
                count(k.id) FILTER (WHERE kind = 'api' AND agent_id IS NULL), count(k.id) FILTER (WHERE role = 'agent')
         FROM signing_keys s LEFT JOIN tokens k ON key_id = s.id::integer AND coalesce(expires_at > now(), true)
         GROUP BY s.id ORDER BY 1",
    )
    .fetch_all(connection)
    .await?;
    let newest = rows.last().map(|row| row.0);
    let view = |(id, created_at, tokens, agents): (i32, Time, i64, i64)| SigningKey {
        id: id as u32,
        created_at,
        current: Some(id) == newest,
        tokens: tokens as u64,
        agents: agents as u64,
    };
    Ok(rows.into_iter().map(view).collect())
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
        let Planning { mut transaction, world: _world } = Planning::within(transaction, &self.0.world).await?;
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

    /// What the key has signed is no longer honoured. Without `force`, that may only be sessions and links.
    pub async fn retire_signing_key(&self, user: User, id: u32, force: bool) -> Result<()> {
        user.must_operate()?;
        let mut transaction = self.pool().begin().await?;
        store::revise(&mut transaction).await?;
        let keys = list(&mut transaction).await?;
        let key = keys.iter().find(|key| key.id == id);
        let key = key.ok_or_else(|| Error::new(Code::NotFound, format!("there is no signing key {id}")))?;
        let obstacle = if key.current {
            Some("it is the current key; rotate first".into())
        } else if keys[0].id != id {
            Some(format!("key {} is older, and goes first", keys[0].id))
        } else {
            (!force && key.tokens + key.agents > 0).then(|| {
                format!("{} tokens and {} agents depend on it; replace them, or force it", key.tokens, key.agents)
            })
        };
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
