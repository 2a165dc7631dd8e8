//! The directories in which one pair stages its files during one attempt: one on each file system that it writes to.
//!
//! They own the open journal and the lock. Each is synced before it is used, so a crash leaves none that cannot be
//! found.

use std::{
    fs::File,
    io::{self, Write},
    sync::Arc,
};

use parking_lot::Mutex;

use super::{
    folder::Folder,
    group_sync::GroupSync,
    staging_layout::{JOURNAL, LOCK, VOLUMES, fence},
    tree_writer::TreeWriter,
};
use crate::{entry::TreePath, staging_name::AttemptId};

pub(super) struct WorkDir {
    pub(super) staging: Folder,
    pub(super) name: String,
    pub(super) folder: Folder,
}

impl WorkDir {
    fn create(staging_parent: &Folder, staging: &str, attempt_id: AttemptId) -> io::Result<Self> {
        let ((staging, _), name) = (staging_parent.create(staging.as_bytes(), 0o700)?, attempt_id.to_string());
        let (folder, _) = staging.create(name.as_bytes(), 0o700)?;
        fence(&staging, attempt_id)?;
        Ok(Self { staging, name, folder })
    }

    fn sync(&self, staging_parent: &Folder) -> io::Result<()> {
        self.folder.sync().and(self.staging.sync()).and(staging_parent.sync())
    }
}

/// One pair's work directories in one attempt.
pub(super) struct WorkDirs {
    pub(super) main: Arc<WorkDir>,
    pub(super) journal: File,
    /// For the files in `main`. It holds the lock.
    pub(super) group_sync: GroupSync,
    pub(super) writer: Arc<TreeWriter>,
    staging: String,
    attempt_id: AttemptId,
    others: Mutex<OtherVolumes>,
}

#[derive(Default)]
struct OtherVolumes {
    list: Option<File>,
    /// Paths come in order, so one open work directory is enough.
    last: Option<(TreePath, Arc<WorkDir>)>,
}

impl WorkDirs {
    pub(super) fn create(
        staging_parent: &Folder,
        staging: String,
        attempt_id: AttemptId,
        writer: Arc<TreeWriter>,
    ) -> io::Result<Self> {
        let main = WorkDir::create(staging_parent, &staging, attempt_id)?;
        let journal = main.folder.create_file(JOURNAL)?;
        let lock = main.folder.create_file(LOCK)?;
        let _ = lock.try_lock();
        main.sync(staging_parent)?;
        let group_sync = GroupSync::new(lock);
        Ok(Self { main: main.into(), journal, group_sync, writer, staging, attempt_id, others: Mutex::default() })
    }

    /// The one for a file with this path.
    pub(super) fn of(&self, path: &TreePath) -> io::Result<Arc<WorkDir>> {
        self.writer.volume_of(path).map_or(Ok(self.main.clone()), |volume| self.within(volume))
    }

    pub(super) fn within(&self, directory: TreePath) -> io::Result<Arc<WorkDir>> {
        let OtherVolumes { list, last } = &mut *self.others.lock();
        if let Some((_, work_dir)) = last.as_ref().filter(|(known, _)| *known == directory) {
            return Ok(work_dir.clone());
        }
        let list = match list {
            Some(list) => list,
            none => none.insert(self.main.folder.create_file(VOLUMES)?),
        };
        list.write_all(&[&directory[..], &[0]].concat())
            .and_then(|()| list.sync_data())
            .and(self.main.folder.sync())?;
        let staging_parent = self.writer.folder(&directory)?;
        let work_dir = WorkDir::create(&staging_parent, &self.staging, self.attempt_id)?;
        work_dir.sync(&staging_parent)?;
        Ok(last.insert((directory, work_dir.into())).1.clone())
    }
}
