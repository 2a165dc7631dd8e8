//! Keeps one IETF network slice for each allocation.
//!
//! The server knows nothing of versions. So a slice carries its own, and each edit is conditional on what was just read.
//! A deleted slice carries none, so the driver also remembers the versions that it has lately been given. What gets past
//! both, such as a request of a former leader that arrives after the release, is listed and released as an orphan.

mod datastore;
#[cfg(test)]
mod interop;
#[cfg(test)]
mod mock;
mod settings;
mod slice;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod yanglint;

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::{anyhow, bail, ensure};
use spanlease_model::controller::{Allocation, Decision, Version};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep, timeout},
};
use uuid::Uuid;

pub(crate) use self::settings::check;
use self::{
    datastore::{Datastore, Edit},
    slice::{Mapping, State},
};
use super::{Address, transport::TIMEOUT};

/// Far longer than a call can be under way.
const REMEMBER: Duration = Duration::from_secs(600);
/// A server may have one entity tag for all its data, so that any client's edit spoils ours.
const EDIT_TRIES: usize = 5;
const POLLS: usize = 12;
const POLL_EVERY: Duration = Duration::from_millis(250);

/// An allocation's newest version. Whoever holds the lock may edit its slice.
type VersionLock = Arc<Mutex<Version>>;

pub(super) struct Restconf {
    datastore: Datastore,
    mapping: Mapping,
    versions: parking_lot::Mutex<HashMap<Uuid, (VersionLock, Instant)>>,
}

fn is_release(allocation: &Allocation) -> bool {
    allocation.forward_bps.is_zero() && allocation.reverse_bps.is_zero()
}

fn superseded() -> Decision {
    Decision::Refused { reason: "a newer version has been set".into(), available_bps: None }
}

impl Restconf {
    pub(super) fn new(address: &Address) -> anyhow::Result<Self> {
        let mapping = Mapping { controller: address.name.clone(), attachments: address.attachments.clone() };
        Ok(Self { datastore: Datastore::new(address)?, mapping, versions: parking_lot::Mutex::default() })
    }

    fn version_lock(&self, id: Uuid) -> VersionLock {
        let mut versions = self.versions.lock();
        versions.retain(|_, (_, used)| used.elapsed() < REMEMBER);
        let lock = versions.remove(&id).map(|(lock, _)| lock).unwrap_or_default();
        versions.insert(id, (lock.clone(), Instant::now()));
        lock
    }

    /// Makes the server's configuration say `allocation`. Returns the refusal, if there is one.
    async fn configure(&self, id: &str, allocation: &Allocation) -> anyhow::Result<Option<Decision>> {
        let lock = self.version_lock(allocation.id);
        let mut newest = lock.lock().await;
        if allocation.version < *newest {
            return Ok(Some(superseded()));
        }
        *newest = allocation.version;
        let wanted = (!is_release(allocation)).then(|| self.mapping.slice(allocation)).transpose()?;
        for _ in 0..EDIT_TRIES {
            let found = self.datastore.find(id).await?;
            let version = found.as_ref().and_then(|found| self.mapping.written(&found.slice)).map(|it| it.version);
            if version > Some(allocation.version) {
                return Ok(Some(superseded()));
            }
            let repeated = version == Some(allocation.version);
            if repeated
                && wanted.is_some()
                && found.as_ref().is_some_and(|it| self.mapping.provides(&it.slice, allocation))
            {
                return Ok(None);
            }
            match self.datastore.edit(id, found.as_ref(), wanted.as_ref()).await? {
                Edit::Done => return Ok(None),
                Edit::Raced => {}
                // A refusal says that nothing changed, which is untrue once an earlier try has been written.
                Edit::Denied(reason) if repeated => bail!(reason),
                Edit::Denied(reason) => return Ok(Some(Decision::Refused { reason, available_bps: None })),
            }
        }
        bail!("its datastore was locked or changed {EDIT_TRIES} times in a row")
    }

    /// An edit that was taken may not be in force yet.
    async fn await_effect(&self, id: &str, allocation: &Allocation) -> anyhow::Result<()> {
        let mut waiting_for = String::new();
        for _ in 0..POLLS {
            waiting_for = match self.datastore.find(id).await? {
                None if is_release(allocation) => return Ok(()),
                None => "missing".into(),
                Some(_) if is_release(allocation) => "there".into(),
                Some(found) => {
                    let (state, word) = slice::state(&found.slice);
                    ensure!(state != State::Stopped, "the slice is {word}");
                    let kept = self.mapping.held(&found.slice).as_ref() == Some(allocation);
                    ensure!(kept, "it does not keep the slice as it was written");
                    if state == State::Up {
                        return Ok(());
                    }
                    word.into()
                }
            };
            sleep(POLL_EVERY).await;
        }
        bail!("the slice is still {waiting_for}")
    }

    pub(super) async fn set(&self, allocation: &Allocation) -> anyhow::Result<Decision> {
        let id = self.mapping.slice_id(allocation.id);
        let steps = async {
            match self.configure(&id, allocation).await? {
                Some(refusal) => Ok(refusal),
                None => {
                    self.await_effect(&id, allocation).await.map(|()| Decision::Confirmed { steering: None, tcp: true })
                }
            }
        };
        timeout(TIMEOUT, steps).await.map_err(|_| anyhow!("it did not finish within {TIMEOUT:?}"))?
    }

    pub(super) async fn list(&self) -> anyhow::Result<Vec<Allocation>> {
        Ok(self.datastore.all().await?.iter().filter_map(|slice| self.mapping.held(slice)).collect())
    }
}
