//! The way back from a lost secrets key: forget what it sealed, and keep the rest.

use anyhow::{Context, ensure};
use spanlease_model::Invalid;
use spanlease_store::{self as store, ConnectOptions, Store, secrets::Discarded};

use super::KeyFile;

/// Changes nothing unless `confirmed`. The next broker to start brings a new secrets key, and adds a signing key. The
/// public halves of the old ones stay, so tokens, agents and grants go on working.
pub async fn discard_secrets(options: ConnectOptions, file: &KeyFile, confirmed: bool) -> anyhow::Result<Discarded> {
    let store = Store::connect(options).await?;
    let discarded = discard(&store, file, confirmed).await;
    store.close().await;
    discarded
}

async fn discard(store: &Store, file: &KeyFile, confirmed: bool) -> anyhow::Result<Discarded> {
    let mut transaction = store.begin().await?;
    let fingerprint = store::secrets::lock_fingerprint(&mut transaction).await.context("cannot find sealed secrets")?;
    let fingerprint = fingerprint.ok_or(Invalid("this database has no sealed secrets; start the broker".into()))?;
    ensure!(
        file.read()?.is_none_or(|key| key.fingerprint != fingerprint),
        Invalid("the secrets key is the right one, so nothing is discarded; start the broker".into())
    );
    ensure!(
        store::leader_lock::try_for_transaction(&mut transaction).await?,
        Invalid("a broker is running on this database; copy its secrets key, or else stop it first".into())
    );
    let discarded = store::secrets::preview_discard(&mut transaction).await?;
    if confirmed {
        store::secrets::discard(&mut transaction).await?;
        transaction.commit().await?;
    }
    Ok(discarded)
}
