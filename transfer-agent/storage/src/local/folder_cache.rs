//! Keeps the directories on the way to a path open, so that the next path needs few calls.

use std::{io, sync::Arc};

use parking_lot::Mutex;

use super::folder::Folder;

/// The directories that lead to the last path. Paths come in order, so the next one is near.
#[derive(Default)]
pub(super) struct FolderCache(Mutex<Vec<(Vec<u8>, Arc<Folder>)>>);

impl FolderCache {
    /// Goes from `base` to a directory below it. `step` opens each one that is not open yet, given its name and path.
    pub(super) fn open(
        &self,
        base: &Arc<Folder>,
        directory: &[u8],
        step: impl Fn(&Arc<Folder>, &[u8], &[u8]) -> io::Result<Folder>,
    ) -> io::Result<Arc<Folder>> {
        let (mut open, mut reached, mut end) = (self.0.lock(), base.clone(), 0);
        for (depth, name) in directory.split(|&byte| byte == b'/').filter(|name| !name.is_empty()).enumerate() {
            end += name.len() + usize::from(depth > 0);
            if open.get(depth).is_none_or(|(known, _)| known != name) {
                open.truncate(depth);
                open.push((name.into(), Arc::new(step(&reached, name, &directory[..end])?)));
            }
            reached = open[depth].1.clone();
        }
        Ok(reached)
    }

    pub(super) fn clear(&self) {
        self.0.lock().clear();
    }
}
