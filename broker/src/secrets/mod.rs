//! Secrets at rest. Each is sealed with AES-256-GCM-SIV under a key that the database never sees, and opens only in
//! the column and row for which it was sealed.
//!
//! The database holds the key's fingerprint, so a broker with another key stops before it can write anything.

mod discard;
mod key_file;

use anyhow::{Context, anyhow};
use aws_lc_rs::{
    aead::{AES_256_GCM_SIV, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    hmac,
    signature::{Ed25519KeyPair, KeyPair},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use spanlease_store::{self as store, Store, secrets::Column};

pub use self::{discard::discard_secrets, key_file::KeyFile};

/// The first byte of a sealed value. The nonce and the ciphertext follow.
const FORMAT: u8 = 1;

fn binding(Column { table, name }: Column, row: &str) -> Aad<String> {
    Aad::from(format!("{table}.{name} {row}"))
}

/// What is stored in the clear beside a sealed signing key.
pub(crate) fn public_key_of(pkcs8: &[u8]) -> anyhow::Result<String> {
    let pair = Ed25519KeyPair::from_pkcs8(pkcs8).context("a stored signing key is damaged")?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(pair.public_key()))
}

pub(crate) struct SecretsKey {
    sealing: LessSafeKey,
    digesting: hmac::Key,
    fingerprint: Vec<u8>,
}

impl SecretsKey {
    fn derive(bytes: &[u8; 32]) -> anyhow::Result<Self> {
        let root = hmac::Key::new(hmac::HMAC_SHA256, bytes);
        let [sealing, digesting, fingerprint] =
            ["spanlease seal", "spanlease digest", "spanlease fingerprint"].map(|it| hmac::sign(&root, it.as_bytes()));
        Ok(Self {
            sealing: LessSafeKey::new(UnboundKey::new(&AES_256_GCM_SIV, sealing.as_ref())?),
            digesting: hmac::Key::new(hmac::HMAC_SHA256, digesting.as_ref()),
            fingerprint: fingerprint.as_ref().into(),
        })
    }

    /// The database's key. If it has none yet, this one becomes it, and seals what an earlier release stored.
    pub(crate) async fn unlock(store: &Store, file: &KeyFile) -> anyhow::Result<Self> {
        let mut transaction = store.begin().await?;
        if let Some(fingerprint) = store::secrets::fingerprint_or_lock(&mut transaction).await? {
            return file.matching(&fingerprint);
        }
        let key = file.read()?.map_or_else(|| file.create(), Ok)?;
        let seal = |column, row: &str, secret| key.seal(column, row, secret);
        let upgrade = store::plaintext_upgrade::seal_all(&mut transaction, seal, public_key_of);
        upgrade.await.context("cannot seal the stored secrets")?;
        store::secrets::set_fingerprint(&mut transaction, &key.fingerprint).await?;
        transaction.commit().await?;
        Ok(key)
    }

    /// `row` is the row's primary key, as text.
    pub(crate) fn seal(&self, column: Column, row: &str, secret: impl AsRef<[u8]>) -> anyhow::Result<Vec<u8>> {
        let (nonce, mut text): ([u8; NONCE_LEN], _) = (rand::random(), secret.as_ref().to_vec());
        self.sealing.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), binding(column, row), &mut text)?;
        Ok([&[FORMAT][..], &nonce, &text].concat())
    }

    pub(crate) fn open(&self, column: Column, row: &str, sealed: &[u8]) -> anyhow::Result<Vec<u8>> {
        let opened = sealed.strip_prefix(&[FORMAT]).and_then(<[u8]>::split_first_chunk).and_then(|(nonce, text)| {
            let (nonce, mut text) = (Nonce::assume_unique_for_key(*nonce), text.to_vec());
            self.sealing.open_in_place(nonce, binding(column, row), &mut text).ok().map(|secret| secret.to_vec())
        });
        opened.ok_or_else(|| {
            anyhow!("a stored secret ({}.{}) is damaged, or belongs elsewhere", column.table, column.name)
        })
    }

    pub(crate) fn open_text(&self, column: Column, row: &str, sealed: &[u8]) -> anyhow::Result<String> {
        String::from_utf8(self.open(column, row, sealed)?).ok().context("a stored secret is not text")
    }

    /// For what is only ever compared. Without the key, nobody can try guesses against it.
    pub(crate) fn digest(&self, text: &str) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(hmac::sign(&self.digesting, text.as_bytes()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_opens_only_whole_with_its_key_and_in_its_own_place() {
        let [key, other] = [[1; 32], [2; 32]].map(|bytes| SecretsKey::derive(&bytes).unwrap());
        let seal = || key.seal(Column::WEBHOOK_SECRET, "a", "canary").unwrap();
        let sealed = seal();
        assert_ne!(sealed, seal());
        assert_eq!(key.open_text(Column::WEBHOOK_SECRET, "a", &sealed).unwrap(), "canary");
        assert!(other.open(Column::WEBHOOK_SECRET, "a", &sealed).is_err());
        for (column, row) in
            [(Column::WEBHOOK_SECRET, "b"), (Column::WEBHOOK_URL, "a"), (Column::CONTROLLER_SECRET, "a")]
        {
            assert!(key.open(column, row, &sealed).is_err());
        }
        for index in 0..sealed.len() {
            let mut damaged = sealed.clone();
            damaged[index] ^= 1;
            for bytes in [&damaged[..], &sealed[..index]] {
                assert!(key.open(Column::WEBHOOK_SECRET, "a", bytes).is_err());
            }
        }
    }
}
