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
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header};
use parking_lot::RwLock;
use serde::Serialize;
use spanlease_model::{Secret, grant::GrantKey};
use sqlx::PgConnection;
use uuid::Uuid;

use crate::Result;

pub(crate) struct Key {
    pub(crate) id: i32,
    public: GrantKey,
    signing: EncodingKey,
    pub(super) verifying: DecodingKey,
    deriving: hmac::Key,
}

/// Oldest first, and never empty.
pub(crate) struct Ring(Vec<Key>);

/// One broker's copy of the stored keys.
pub(crate) struct Keys {
    ring: RwLock<Arc<Ring>>,
    /// The revision of the settings at which the copy was last known to be current.
    revision: AtomicI64,
}

impl Key {
    /// Stores a new key under this id, unless there is one.
    pub(crate) async fn create(connection: &mut PgConnection, id: i32) -> Result<()> {
        let fresh = Ed25519KeyPair::generate()
            .and_then(|pair| pair.to_pkcs8())
            .map_err(|_| anyhow!("cannot make a signing key"))?;
        let query = sqlx::query(
            "INSERT INTO signing_keys (id, pkcs8) SELECT $1::text, $2
             WHERE NOT EXISTS (SELECT FROM signing_keys WHERE id::integer >= $1) ON CONFLICT DO NOTHING",
        );
        query.bind(id).bind(fresh.as_ref()).execute(connection).await?;
        Ok(())
    }

    fn read((id, pkcs8): (i32, Vec<u8>)) -> anyhow::Result<Self> {
        let pair = Ed25519KeyPair::from_pkcs8(&pkcs8).context("a stored signing key is damaged")?;
        let x = BASE64_URL_SAFE_NO_PAD.encode(pair.public_key());
        Ok(Self {
            id,
            signing: EncodingKey::from_ed_der(&pkcs8),
            verifying: DecodingKey::from_ed_components(&x)?,
            deriving: hmac::Key::new(hmac::HMAC_SHA256, &pkcs8),
            public: GrantKey { kid: id.to_string(), x },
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
}

impl Ring {
    /// As the transaction sees it.
    pub(crate) async fn read(connection: &mut PgConnection) -> Result<Self> {
        let rows =
            sqlx::query_as("SELECT id::integer, pkcs8 FROM signing_keys ORDER BY 1").fetch_all(connection).await?;
        let keys = rows.into_iter().map(Key::read).collect::<anyhow::Result<Vec<_>>>()?;
        if keys.is_empty() { Err(anyhow!("the database has no signing key").into()) } else { Ok(Self(keys)) }
    }

    pub(crate) fn newest(&self) -> &Key {
        &self.0[self.0.len() - 1]
    }

    /// The ids of the oldest and the newest, which say what it holds, since only the oldest is ever retired.
    pub(crate) fn span(&self) -> (i32, i32) {
        (self.0[0].id, self.newest().id)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Key> {
        self.0.iter()
    }

    pub(crate) fn public(&self) -> Vec<GrantKey> {
        self.iter().map(|key| key.public.clone()).collect()
    }
}

impl Keys {
    /// The first broker to start on a database makes the first key.
    pub(crate) async fn load(connection: &mut PgConnection) -> Result<Self> {
        Key::create(connection, 1).await?;
        Ok(Self { ring: RwLock::new(Ring::read(connection).await?.into()), revision: (-1).into() })
    }

    /// Another broker may have added or retired a key since.
    pub(crate) fn cached(&self) -> Arc<Ring> {
        self.ring.read().clone()
    }

    pub(crate) async fn current(&self, connection: &mut PgConnection) -> Result<Arc<Ring>> {
        let ring = Arc::new(Ring::read(connection).await?);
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
