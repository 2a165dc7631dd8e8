//! Notices a file system that has gone from the root or below it.
//!
//! What is left looks like an ordinary directory, so the agent remembers each mount point that it has seen.
//!
//! It owns `mounts.json`. If a crash loses the latest change, the mount is recorded again the next time that it is
//! seen.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    fs,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::{entry::TreePath, private_file::write_private};

const MOUNTS_FILE: &str = "mounts.json";

/// As the kernel's table spells them.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct MountPoints(BTreeSet<String>);

#[derive(Serialize, Deserialize)]
struct StoredMounts {
    version: u32,
    mounts: MountPoints,
}

/// The table writes a space, tab, newline or backslash as a backslash and three octal digits.
fn path_of(escaped: &str) -> PathBuf {
    let mut pieces = escaped.split('\\');
    let mut path = Vec::from(pieces.next().unwrap_or_default());
    for (digits, rest) in pieces.filter_map(|piece| piece.split_at_checked(3)) {
        path.extend(u8::from_str_radix(digits, 8).into_iter().chain(rest.bytes()));
    }
    OsString::from_vec(path).into()
}

/// Snapshots are mounted when they are looked at, and go by themselves.
fn is_snapshot(path: &Path) -> bool {
    path.iter().any(|name| name == ".zfs" || name == ".snapshot")
}

impl MountPoints {
    fn now() -> Self {
        let table = fs::read("/proc/self/mountinfo").unwrap_or_default();
        Self(String::from_utf8_lossy(&table).lines().filter_map(|line| Some(line.split(' ').nth(4)?.into())).collect())
    }

    /// Those at, above and below a directory.
    pub(super) fn around(directory: &Path) -> Self {
        let is_near =
            |path: PathBuf| directory.starts_with(&path) || path.starts_with(directory) && !is_snapshot(&path);
        Self(Self::now().0.into_iter().filter(|escaped| is_near(path_of(escaped))).collect())
    }

    pub(super) fn are_all_there(&self) -> bool {
        self.0.is_subset(&Self::now().0)
    }
}

/// The mount points that have been seen within an agent's root, which it keeps in `mounts.json`.
pub(super) struct MountHistory {
    file: PathBuf,
}

impl MountHistory {
    pub(super) fn new(state_dir: &Path) -> Self {
        Self { file: state_dir.join(MOUNTS_FILE) }
    }

    /// Returns those that it remembers and that are not mounted now.
    pub(super) fn update(&self, root: &Path) -> Vec<String> {
        let (file, MountPoints(now)) = (&self.file, MountPoints::now());
        let stored = fs::read(file).ok().and_then(|json| serde_json::from_slice::<StoredMounts>(&json).ok());
        let MountPoints(mut known) = stored.map(|stored| stored.mounts).unwrap_or_default();
        let is_inside = |escaped: &&String| path_of(escaped).strip_prefix(root).is_ok_and(|below| !is_snapshot(below));
        let (gone, count) = (known.difference(&now).filter(is_inside).cloned().collect(), known.len());
        known.extend(now.iter().filter(is_inside).cloned());
        if known.len() > count {
            let stored = StoredMounts { version: 1, mounts: MountPoints(known) };
            let _ = serde_json::to_vec_pretty(&stored).map(|json| write_private(file, &json));
        }
        gone
    }

    /// See [`crate::Storage::unmounted`]. Neither path may have a link in it.
    pub(super) fn unmounted(
        &self,
        root: &Path,
        directory: &Path,
        matters: &dyn Fn(&TreePath, bool) -> bool,
    ) -> Option<String> {
        let gone = self.update(root);
        let is_missed = |escaped: &String| {
            let mount = path_of(escaped);
            let below = mount.strip_prefix(directory).ok().map(|below| TreePath(below.as_os_str().as_bytes().into()));
            let holds_it = directory.starts_with(&mount);
            if !holds_it && below.is_none() {
                return false;
            }
            // Opening it also brings back one that an automounter has let go.
            let is_left = fs::read_dir(&mount).is_ok();
            (holds_it || below.is_some_and(|below| matters(&below, is_left))) && !MountPoints::now().0.contains(escaped)
        };
        gone.iter().any(is_missed).then(|| {
            format!(
                "a file system that was mounted in the agent's root has gone; \
                 mount it, or if that is meant, remove {MOUNTS_FILE} from the agent's --dir"
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_point_is_read_as_the_kernel_escapes_it() {
        assert_eq!(path_of(r"/mnt/my\040disk/a\134040"), Path::new(r"/mnt/my disk/a\040"));
    }
}
