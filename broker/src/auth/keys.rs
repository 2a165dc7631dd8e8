//! The keys that sign tokens and grants. The newest signs, and any that has not been retired verifies.

use std::sync::{
    Arc,
    atomic::{AtomicI64, Ordering},
};

use anyhow::{Context, anyhow};
use aws_lc_rs::{
    hmac,
    signature::{Ed25519KeyPair, KeyPair},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, dangerous::insecure_decode};
use parking_lot::RwLock;
use serde::Serialize;
use spanlease_model::{Secret, enrolment::GrantKey};
use sqlx::{PgConnection, PgPool};
use uuid::Uuid;

use crate::{
    Result, hub,
    secrets::{Column, SecretsKey},
    store,
};

pub(crate) struct Key {
    pub(crate) id: i32,
    signing: EncodingKey,
    deriving: hmac::Key,
}

struct PublicKey {
    id: i32,
    for_agents: GrantKey,
    verifying: DecodingKey,
}

/// Oldest first, and never empty.
pub(crate) struct Ring {
    public: Vec<PublicKey>,
    /// Without those whose private half has been discarded.
    private: Vec<Key>,
}

/// One broker's copy of the stored keys.
pub(crate) struct Keys {
    secrets: Arc<SecretsKey>,
    ring: RwLock<Arc<Ring>>,
    /// The revision of the settings at which the copy was last known to be current.
    revision: AtomicI64,
}

impl Key {
    pub(crate) fn public_half(pkcs8: &[u8]) -> anyhow::Result<String> {
        let pair = Ed25519KeyPair::from_pkcs8(pkcs8).context("a stored signing key is damaged")?;
        Ok(BASE64_URL_SAFE_NO_PAD.encode(pair.public_key()))
    }

    /// It is derived, so that a repeated create can show it again though only its digest is stored.
    pub(crate) fn share_token(&self, share: Uuid) -> Secret {
        let tag = hmac::sign(&self.deriving, format!("spanlease share {share}").as_bytes());
        Secret::new(format!("sls_{}", BASE64_URL_SAFE_NO_PAD.encode(tag)))
    }

    pub(crate) fn sign(&self, claims: &impl Serialize) -> anyhow::Result<Secret> {
        let mut header = Header::new(Algorithm::EdDSA);
        header.kid = Some(self.id.to_string());
        Ok(Secret::new(jsonwebtoken::encode(&header, claims, &self.signing)?))
    }
}

impl Ring {
    /// As the transaction sees it.
    pub(crate) async fn read(connection: &mut PgConnection, secrets: &SecretsKey) -> Result<Self> {
        let query = sqlx::query_as("SELECT id::integer, public_key, sealed_private_key FROM signing_keys ORDER BY 1");
        let rows: Vec<(i32, String, Option<Vec<u8>>)> = query.fetch_all(connection).await?;
        let mut ring = Self { public: Vec::new(), private: Vec::new() };
        for (id, mut x, sealed) in rows {
            if let Some(sealed) = sealed {
                let pkcs8 = secrets.open(Column::SIGNING_KEY, &id.to_string(), &sealed)?;
                // Unlike the stored one, this cannot have been replaced without the secrets key.
                x = Key::public_half(&pkcs8)?;
                let (signing, deriving) = (EncodingKey::from_ed_der(&pkcs8), hmac::Key::new(hmac::HMAC_SHA256, &pkcs8));
                ring.private.push(Key { id, signing, deriving });
            }
            let verifying = DecodingKey::from_ed_components(&x).context("a stored signing key is damaged")?;
            ring.public.push(PublicKey { id, verifying, for_agents: GrantKey { kid: id.to_string(), x } });
        }
        if ring.private.is_empty() { Err(anyhow!("the database has no signing key").into()) } else { Ok(ring) }
    }

    /// Stores a new key, and signs every grant again with it, so that none depends on an older one. The transaction
    /// must have revised the settings.
    pub(crate) async fn extend(connection: &mut PgConnection, secrets: &SecretsKey) -> Result<()> {
        let fresh = Ed25519KeyPair::generate().and_then(|pair| pair.to_pkcs8()).context("cannot make a signing key")?;
        let query = sqlx::query_scalar("SELECT (coalesce(max(id::integer), 0) + 1)::text FROM signing_keys");
        let id: String = query.fetch_one(&mut *connection).await?;
        let query = sqlx::query("INSERT INTO signing_keys (id, public_key, sealed_private_key) VALUES ($1, $2, $3)");
        let query = query.bind(&id).bind(Key::public_half(fresh.as_ref())?);
        query.bind(secrets.seal(Column::SIGNING_KEY, &id, fresh.as_ref())?).execute(&mut *connection).await?;

        let ring = Self::read(connection, secrets).await?;
        let query = sqlx::query_scalar("SELECT DISTINCT token FROM grant_holders WHERE token IS NOT NULL");
        let old: Vec<String> = query.fetch_all(&mut *connection).await?;
        let again = |token: &String| {
            let terms = insecure_decode::<serde_json::Value>(token).context("a stored grant")?.claims;
            anyhow::Ok(ring.newest().sign(&terms)?.expose().to_owned())
        };
        let new = old.iter().map(again).collect::<anyhow::Result<Vec<_>>>()?;
        let query = sqlx::query_scalar(
            "UPDATE grant_holders SET token = new FROM unnest($1::text[], $2::text[]) AS pairs (old, new) WHERE token = old RETURNING agent_id",
        );
        let holders: Vec<Uuid> = query.bind(old).bind(new).fetch_all(&mut *connection).await?;
        Ok(hub::announce(connection, &holders).await?)
    }

    pub(crate) fn newest(&self) -> &Key {
        &self.private[self.private.len() - 1]
    }

    /// The ids of the oldest and the newest, which say what it holds, since only the oldest is ever retired.
    pub(crate) fn span(&self) -> (i32, i32) {
        (self.public[0].id, self.newest().id)
    }

    /// Those that can sign.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Key> {
        self.private.iter()
    }

    pub(super) fn verifying(&self, id: i32) -> Option<&DecodingKey> {
        self.public.iter().find(|key| key.id == id).map(|key| &key.verifying)
    }

    pub(crate) fn public(&self) -> Vec<GrantKey> {
        self.public.iter().map(|key| key.for_agents.clone()).collect()
    }
}

impl Keys {
    /// The first broker to start on a database makes a key, as does the first after the secrets were discarded.
    pub(crate) async fn load(pool: &PgPool, secrets: Arc<SecretsKey>) -> Result<Self> {
        let can_sign = || sqlx::query("SELECT FROM signing_keys WHERE sealed_private_key IS NOT NULL LIMIT 1");
        let mut transaction = pool.begin().await?;
        if can_sign().fetch_optional(&mut *transaction).await?.is_none() {
            store::revise(&mut transaction).await?;
            // Another broker may have had the lock first.
            if can_sign().fetch_optional(&mut *transaction).await?.is_none() {
                Ring::extend(&mut transaction, &secrets).await?;
            }
        }
        let ring = RwLock::new(Ring::read(&mut transaction, &secrets).await?.into());
        transaction.commit().await?;
        Ok(Self { secrets, ring, revision: (-1).into() })
    }

    /// Another broker may have added or retired a key since.
    pub(crate) fn cached(&self) -> Arc<Ring> {
        self.ring.read().clone()
    }

    pub(crate) async fn current(&self, connection: &mut PgConnection) -> Result<Arc<Ring>> {
        let ring = Arc::new(Ring::read(connection, &self.secrets).await?);
        let mut cached = self.ring.write();
        if ring.span() >= cached.span() {
            *cached = ring.clone();
        }
        Ok(ring)
    }

    /// The same without a query, unless the settings have changed, as they do with the keys.
    pub(crate) async fn as_of(&self, revision: i64, connection: &mut PgConnection) -> Result<Arc<Ring>> {
        if self.revision.load(Ordering::Relaxed) != revision {
            self.current(connection).await?;
            self.revision.store(revision, Ordering::Relaxed);
        }
        Ok(self.cached())
    }
}
