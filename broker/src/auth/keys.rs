//! The keys that sign tokens and grants. The newest signs, and any that has not been retired verifies.
//!
//! Each broker caches them, and reads them again when it meets a newer key or the settings change.

use std::sync::{
    Arc,
    atomic::{AtomicI64, Ordering},
};

use anyhow::{Context, anyhow};
use aws_lc_rs::{hmac, signature::Ed25519KeyPair};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, dangerous::insecure_decode};
use parking_lot::RwLock;
use serde::Serialize;
use spanlease_model::{Secret, enrolment::GrantKey};
use spanlease_store::{self as store, Connection, Store, secrets::Column, signing_keys::KeyRow};
use uuid::Uuid;

use crate::{
    Result,
    secrets::{SecretsKey, public_key_of},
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
pub(crate) struct KeyRing {
    public: Vec<PublicKey>,
    /// Without those whose private half has been discarded.
    private: Vec<Key>,
}

/// One broker's copy of the stored keys.
pub(crate) struct KeyCache {
    secrets: Arc<SecretsKey>,
    ring: RwLock<Arc<KeyRing>>,
    /// The revision of the settings at which the copy was last known to be current.
    revision: AtomicI64,
}

impl Key {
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

impl KeyRing {
    /// As the transaction sees it.
    pub(crate) async fn read(connection: &mut Connection, secrets: &SecretsKey) -> Result<Self> {
        let mut ring = Self { public: Vec::new(), private: Vec::new() };
        for KeyRow { id, public_key: mut x, sealed_private_key, .. } in store::signing_keys::all(connection).await? {
            if let Some(sealed) = sealed_private_key {
                let pkcs8 = secrets.open(Column::SIGNING_KEY, &id.to_string(), &sealed)?;
                // Unlike the stored one, this cannot have been replaced without the secrets key.
                x = public_key_of(&pkcs8)?;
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
    pub(crate) async fn rotate(connection: &mut Connection, secrets: &SecretsKey) -> Result<()> {
        let fresh = Ed25519KeyPair::generate().and_then(|pair| pair.to_pkcs8()).context("cannot make a signing key")?;
        let id = store::signing_keys::next_id(connection).await?;
        let sealed = secrets.seal(Column::SIGNING_KEY, &id, fresh.as_ref())?;
        store::signing_keys::insert(connection, &id, &public_key_of(fresh.as_ref())?, &sealed).await?;

        let ring = Self::read(connection, secrets).await?;
        let old = store::grants::tokens(connection).await?;
        let again = |token: &String| {
            let terms = insecure_decode::<serde_json::Value>(token).context("a stored grant")?.claims;
            anyhow::Ok(ring.newest().sign(&terms)?.expose().to_owned())
        };
        let new = old.iter().map(again).collect::<anyhow::Result<Vec<_>>>()?;
        let holders = store::grants::replace_tokens(connection, &old, &new).await?;
        Ok(store::notifications::send(connection, &holders).await?)
    }

    pub(crate) fn newest(&self) -> &Key {
        &self.private[self.private.len() - 1]
    }

    /// The ids of the oldest and the newest, which say what it holds, since only the oldest is ever retired.
    pub(crate) fn id_range(&self) -> (i32, i32) {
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

impl KeyCache {
    /// The first broker to start on a database makes a key, as does the first after the secrets were discarded.
    pub(crate) async fn load(store: &Store, secrets: Arc<SecretsKey>) -> Result<Self> {
        let mut transaction = store.begin().await?;
        if !store::signing_keys::any_can_sign(&mut transaction).await? {
            store::planner::revise_settings(&mut transaction).await?;
            // Another broker may have had the lock first.
            if !store::signing_keys::any_can_sign(&mut transaction).await? {
                KeyRing::rotate(&mut transaction, &secrets).await?;
            }
        }
        let ring = RwLock::new(KeyRing::read(&mut transaction, &secrets).await?.into());
        transaction.commit().await?;
        Ok(Self { secrets, ring, revision: (-1).into() })
    }

    /// Another broker may have added or retired a key since.
    pub(crate) fn cached(&self) -> Arc<KeyRing> {
        self.ring.read().clone()
    }

    pub(crate) async fn current(&self, connection: &mut Connection) -> Result<Arc<KeyRing>> {
        let ring = Arc::new(KeyRing::read(connection, &self.secrets).await?);
        let mut cached = self.ring.write();
        if ring.id_range() >= cached.id_range() {
            *cached = ring.clone();
        }
        Ok(ring)
    }

    /// The same without a query, unless the settings have changed, as they do with the keys.
    pub(crate) async fn as_of(&self, revision: i64, connection: &mut Connection) -> Result<Arc<KeyRing>> {
        if self.revision.load(Ordering::Relaxed) != revision {
            self.current(connection).await?;
            self.revision.store(revision, Ordering::Relaxed);
        }
        Ok(self.cached())
    }
}
