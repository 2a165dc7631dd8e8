//! The grants of reservations, kept in `grants.json`, so that they outlast a restart while the broker is away.
//!
//! They are signed, and are checked again when they are read. A crash can lose only the latest change.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use spanlease_model::Secret;
use spanlease_protocol::grant::Grant;
use spanlease_storage::write_private;
use tokio::sync::watch;
use uuid::Uuid;

use crate::identity::signer;

const VERSION: u32 = 1;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Stored {
    version: u32,
    grants: BTreeMap<Uuid, Secret>,
}

pub(super) struct GrantCache {
    /// What is stored, apart from what a mere renewal changes. `None` while that is unknown.
    terms: Option<BTreeMap<Uuid, (Grant, String)>>,
    stored: watch::Sender<Stored>,
}

fn read(path: &Path) -> anyhow::Result<BTreeMap<Uuid, Secret>> {
    let stored: Stored = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(BTreeMap::new()),
        file => serde_json::from_slice(&file?)?,
    };
    anyhow::ensure!(stored.version == VERSION, "it is version {}, and this release reads {VERSION}", stored.version);
    Ok(stored.grants)
}

/// A slow disk must not hold up the next grant.
async fn write_behind(path: PathBuf, mut stored: watch::Receiver<Stored>) {
    while stored.changed().await.is_ok() {
        let (path, stored) = (path.clone(), stored.borrow_and_update().clone());
        let written = tokio::task::spawn_blocking(move || write_private(&path, &serde_json::to_vec(&stored)?)).await;
        if let Ok(Err(error)) = written {
            tracing::warn!(%error, "cannot keep the grants; after a restart, reservations will wait for the broker");
        }
    }
}

impl GrantCache {
    /// Also returns what is kept.
    pub(super) fn open(dir: &Path) -> (Self, BTreeMap<Uuid, Secret>) {
        let path = dir.join("grants.json");
        let grants = read(&path).unwrap_or_else(|error| {
            tracing::warn!("{} is not used: {error}", path.display());
            BTreeMap::new()
        });
        let (stored, changes) = watch::channel(Stored::default());
        tokio::spawn(write_behind(path, changes));
        (Self { terms: grants.is_empty().then(BTreeMap::new), stored }, grants)
    }

    pub(super) fn update<'a>(&mut self, held: impl Iterator<Item = (Grant, &'a Secret)>) {
        let (mut terms, mut grants) = (BTreeMap::new(), BTreeMap::new());
        for (grant, token) in held {
            grants.insert(grant.id, token.clone());
            let lasting = Grant { version: Default::default(), spare_until: grant.exp, ..grant };
            terms.insert(lasting.id, (lasting, signer(token).into()));
        }
        if self.terms.as_ref() != Some(&terms) {
            self.terms = Some(terms);
            self.stored.send_replace(Stored { version: VERSION, grants });
        }
    }
}
