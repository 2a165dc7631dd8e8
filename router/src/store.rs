//! The ledger on disk, in a directory that one controller has to itself.
//!
//! A save replaces the file by a synced rename, so a crash leaves the old ledger or the new one.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize, de::IgnoredAny};

use crate::ledger::Ledger;

const VERSION: u32 = 1;
const FILE: &str = "ledger.json";

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u32,
    ledger: T,
}

pub(crate) struct Store {
    dir: PathBuf,
    _lock: File,
}

impl Store {
    pub(crate) fn open(dir: &Path) -> anyhow::Result<Self> {
        let created = DirBuilder::new().recursive(true).mode(0o700).create(dir);
        let lock = created.and_then(|()| File::create(dir.join("lock")));
        let lock = lock.with_context(|| format!("cannot write in {}", dir.display()))?;
        ensure!(lock.try_lock().is_ok(), "another controller is running in {}", dir.display());
        Ok(Self { dir: dir.into(), _lock: lock })
    }

    pub(crate) fn load(&self) -> anyhow::Result<Option<Ledger>> {
        let path = self.dir.join(FILE);
        let file = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let damaged = || format!("{} is damaged; remove it, and the broker sets its allocations again", path.display());
        let version = serde_json::from_slice::<Stored<IgnoredAny>>(&file).with_context(damaged)?.version;
        ensure!(version == VERSION, "{} is of version {version}, and this release reads {VERSION}", path.display());
        Ok(Some(serde_json::from_slice::<Stored<Ledger>>(&file).with_context(damaged)?.ledger))
    }

    pub(crate) async fn save(&self, ledger: &Ledger) -> anyhow::Result<()> {
        let (dir, contents) = (self.dir.clone(), serde_json::to_vec(&Stored { version: VERSION, ledger })?);
        let write = move || {
            let staged = dir.join("ledger.new");
            let mut file = File::create(&staged)?;
            file.write_all(&contents)?;
            file.sync_all()?;
            fs::rename(staged, dir.join(FILE))?;
            File::open(dir)?.sync_all()
        };
        tokio::task::spawn_blocking(write).await?.with_context(|| format!("cannot write in {}", self.dir.display()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{TRANSIT, allocation};

    #[test]
    fn a_ledger_of_the_first_release_is_read() {
        let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/formats/1");
        let ledger = Store { _lock: File::open(&dir).unwrap(), dir }.load().unwrap().unwrap();
        assert_eq!(Vec::from_iter(ledger.held.values().map(|it| &it.allocation)), [&allocation(1, TRANSIT, 10, 5)]);
    }
}
