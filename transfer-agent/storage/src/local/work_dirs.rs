//! The directories in which one pair stages its files during one attempt: one on each file system that it writes to.
//!
//! They own the open journal and the lock. Each is synced before it is used, so a crash leaves none that cannot be found.

use std::{
    fs::File,
    io::{self, Write},
    sync::Arc,
};

use parking_lot::Mutex;

use super::{
    folder::Folder,
    staging_layout::{JOURNAL, LOCK, VOLUMES, fence},
    tree_writer::Target,
};
use crate::{entry::TreePath, staging_name::Turn};

pub(super) struct Area {
    pub(super) staging: Folder,
    pub(super) name: String,
    pub(super) folder: Folder,
}

impl Area {
    fn create(holder: &Folder, staging: &str, turn: Turn) -> io::Result<Self> {
        let ((staging, _), name) = (holder.create(staging.as_bytes(), 0o700)?, turn.to_string());
        let (folder, _) = staging.create(name.as_bytes(), 0o700)?;
        fence(&staging, turn)?;
        Ok(Self { staging, name, folder })
    }

    fn sync(&self, holder: &Folder) -> io::Result<()> {
        self.folder.sync().and(self.staging.sync()).and(holder.sync())
    }
}

/// One pair's areas in one attempt.
pub(super) struct Areas {
    pub(super) main: Arc<Area>,
    pub(super) journal: File,
    _lock: File,
    pub(super) target: Arc<Target>,
    staging: String,
    turn: Turn,
    others: Mutex<Others>,
}

#[derive(Default)]
struct Others {
    list: Option<File>,
    /// Paths come in order, so one open area is enough.
    last: Option<(TreePath, Arc<Area>)>,
}

impl Areas {
    pub(super) fn enter(holder: &Folder, staging: String, turn: Turn, target: Arc<Target>) -> io::Result<Self> {
        let main = Area::create(holder, &staging, turn)?;
        let journal = main.folder.create_file(JOURNAL)?;
        let lock = main.folder.create_file(LOCK)?;
        let _ = lock.try_lock();
        main.sync(holder)?;
        Ok(Self { main: main.into(), journal, _lock: lock, target, staging, turn, others: Mutex::default() })
    }

    /// The one for a file with this path.
    pub(super) fn of(&self, path: &TreePath) -> io::Result<Arc<Area>> {
        self.target.volume_of(path).map_or(Ok(self.main.clone()), |volume| self.within(volume))
    }

    pub(super) fn within(&self, directory: TreePath) -> io::Result<Arc<Area>> {
        let Others { list, last } = &mut *self.others.lock();
        if let Some((_, area)) = last.as_ref().filter(|(known, _)| *known == directory) {
            return Ok(area.clone());
        }
        let list = match list {
            Some(list) => list,
            none => none.insert(self.main.folder.create_file(VOLUMES)?),
        };
        list.write_all(&[&directory[..], &[0]].concat())
            .and_then(|()| list.sync_data())
            .and(self.main.folder.sync())?;
        let holder = self.target.folder(&directory)?;
        let area = Area::create(&holder, &self.staging, self.turn)?;
        area.sync(&holder)?;
        Ok(last.insert((directory, area.into())).1.clone())
    }
}
