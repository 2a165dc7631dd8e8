//! Measures what a destination makes of a modification time, by giving that time to a probe.

use std::{collections::HashMap, fs::File, io, ops::Range, sync::Arc};

use parking_lot::Mutex;
use rustix::fs::{Mode, OFlags};
use uuid::Uuid;

use super::{
    folder::{Folder, fresh_stat},
    tree::LocalTree,
};
use crate::{
    entry::{Attributes, Entry, Timestamp},
    staging_name::hidden_name,
};

/// FAT's unit, which is the coarsest there is.
const COARSEST_NS: i128 = 2_000_000_000;
/// 1981 to 2037, which every file system holds.
const ORDINARY: Range<i64> = 347_155_200..2_114_380_800;
/// One nanosecond before a multiple of every unit.
const SAMPLE: Timestamp = (1_000_000_001, 999_999_999);

/// An empty file that no listing shows, and that is removed when this is dropped.
pub(super) struct Probe {
    file: Option<File>,
    name: Option<(Arc<Folder>, String)>,
}

impl Probe {
    pub(super) fn named(folder: Arc<Folder>, id: Uuid) -> io::Result<Self> {
        let name = hidden_name(id);
        Ok(Self { file: Some(folder.create_file(name.as_bytes())?), name: Some((folder, name)) })
    }

    /// Where the storage can, it leaves the directory untouched.
    fn any(folder: Arc<Folder>) -> io::Result<Self> {
        match rustix::fs::openat(&folder, ".", OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC, Mode::RUSR) {
            Ok(file) => Ok(Self { file: Some(file.into()), name: None }),
            Err(_) => Self::named(folder, Uuid::new_v4()),
        }
    }

    fn store(&self, modified: Timestamp) -> Option<Timestamp> {
        let file = self.file.as_ref()?;
        rustix::fs::futimens(file, &Attributes { mode: 0, modified }.timestamps()).ok()?;
        Some(Attributes::of(&fresh_stat(file, b"").ok()?).modified)
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        // NFS would keep a file that is open under another name.
        self.file = None;
        self.name.iter().for_each(|(folder, name)| folder.remove_file(name.as_bytes()));
    }
}

fn nanos((seconds, nanos): Timestamp) -> i128 {
    i128::from(seconds) * 1_000_000_000 + i128::from(nanos)
}

/// Each device's unit in nanoseconds, or `None` if it takes no times.
#[derive(Default)]
pub(super) struct TimeResolutions(Mutex<HashMap<u64, Option<i128>>>);

impl TimeResolutions {
    /// See [`crate::Destination::keeps_time`].
    pub(super) fn keeps_time(&self, tree: &LocalTree, existing: &Entry, original: Timestamp) -> Option<bool> {
        let (kept, wanted) = (nanos(existing.attributes.modified), nanos(original));
        if kept == wanted {
            return Some(true);
        }
        let folder = tree.folder(existing.path.split().0).ok()?;
        let top = tree.base.clone().filter(|top| top.device() == folder.device());
        let probe = || top.iter().chain([&folder]).find_map(|folder| Probe::any(folder.clone()).ok());
        let unit = match self.0.lock().entry(folder.device()) {
            std::collections::hash_map::Entry::Occupied(known) => *known.get(),
            std::collections::hash_map::Entry::Vacant(unknown) => {
                let unit = probe()?.store(SAMPLE).map(|stored| (nanos(SAMPLE) - nanos(stored)).abs() + 1);
                *unknown.insert(unit.filter(|unit| *unit <= COARSEST_NS))
            }
        }?;
        let is_near = (kept - wanted).abs() <= COARSEST_NS;
        if kept == wanted - wanted.rem_euclid(unit) {
            Some(true)
        } else if (ORDINARY.contains(&original.0) && (unit == 1 || !is_near))
            || probe()?.store(original)? != existing.attributes.modified
        {
            Some(false)
        } else {
            // It has been rounded up, or else it is out of range, and any other such time would look the same.
            is_near.then_some(true)
        }
    }
}
