//! What a tree holds, in terms that suit a file system and an object store alike.

use std::{cmp::Ordering, collections::BTreeMap, ops::Deref};

use rustix::fs::{Statx, Timespec, Timestamps, UTIME_OMIT};
use serde::{Deserialize, Serialize};
use spanlease_model::files::FileKind;

use crate::staging_name::is_staging;

/// The deepest that directories may nest below a transfer's own.
pub const MAX_DEPTH: usize = 100;

/// Names joined by slashes, below a tree's directory. A directory sorts just before all that is in it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TreePath(#[serde(with = "serde_bytes")] pub Vec<u8>);

impl Ord for TreePath {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let rank = |byte: u8| if byte == b'/' { 0 } else { u16::from(byte) + 1 };
        let differing = self.iter().zip(other.iter()).find(|(a, b)| a != b);
        differing.map_or(self.len().cmp(&other.len()), |(a, b)| rank(*a).cmp(&rank(*b)))
    }
}

impl PartialOrd for TreePath {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Deref for TreePath {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl TreePath {
    pub fn join(&self, name: &[u8]) -> Self {
        Self(if self.is_empty() { name.into() } else { [self, b"/".as_slice(), name].concat() })
    }

    /// Its directory's path, and its name.
    #[inline]
    pub fn split(&self) -> (&[u8], &[u8]) {
        self.iter().rposition(|&byte| byte == b'/').map_or((&[], self), |at| (&self[..at], &self[at + 1..]))
    }

    pub fn names(&self) -> impl Iterator<Item = &[u8]> {
        self.0.split(|&byte| byte == b'/')
    }

    pub fn parent(&self) -> Self {
        Self(self.split().0.into())
    }

    /// The directories that lead to it, outermost first.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> {
        (0..self.len()).filter(|&at| self[at] == b'/').map(|at| Self(self[..at].into()))
    }

    #[inline]
    pub fn is_below(&self, directory: &Self) -> bool {
        self.strip_prefix(&**directory).is_some_and(|rest| directory.is_empty() || rest.starts_with(b"/"))
    }

    /// Whether it names something below the tree and outside any staging, in the one way that there is to name it.
    pub fn is_valid(&self) -> bool {
        !self.contains(&0) && self.names().all(|name| !matches!(name, b"" | b"." | b"..") && !is_staging(name))
    }

    /// Where a symbolic link at this path leads, going by its text. `None` if that is out of the tree.
    pub fn link_target(&self, target: &[u8]) -> Option<Self> {
        let mut names = Vec::from_iter(self.names());
        names.pop();
        for name in target.split(|&byte| byte == b'/') {
            match name {
                b"" | b"." => {}
                b".." => _ = names.pop()?,
                _ => names.push(name),
            }
        }
        (!target.starts_with(b"/")).then(|| Self(names.join(&b'/')))
    }

    pub fn depth(&self) -> usize {
        self.names().count()
    }
}

/// Seconds and nanoseconds since 1970.
pub type Timestamp = (i64, u32);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Attributes {
    pub mode: u32,
    pub modified: Timestamp,
}

impl Attributes {
    /// Set in the mode of a destination's object that has none of its own.
    pub const NO_MODE: u32 = 0o10000;

    pub fn of(stat: &Statx) -> Self {
        Self { mode: u32::from(stat.stx_mode) & 0o7777, modified: (stat.stx_mtime.tv_sec, stat.stx_mtime.tv_nsec) }
    }

    pub(crate) fn timestamps(&self) -> Timestamps {
        Timestamps {
            last_access: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
            last_modification: Timespec { tv_sec: self.modified.0, tv_nsec: self.modified.1.min(999_999_999).into() },
        }
    }

    /// Set-user-id and set-group-id are dropped, since the copy belongs to the agent's user.
    #[inline]
    pub fn file_mode(&self) -> u32 {
        self.mode & 0o1777
    }
}

/// Which thing in its storage an entry is. An object's inode is made from its ETag.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FileId {
    pub device: u64,
    pub inode: u64,
    /// The ctime.
    pub changed: Timestamp,
    /// It is the top of another file system than its directory's.
    pub is_volume: bool,
    /// It cannot be read until somebody restores it.
    pub is_archived: bool,
}

/// What a transfer keeps only on request.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Metadata {
    /// The user's and the group's numbers.
    pub(crate) owner: Option<(u32, u32)>,
    /// By name. ACLs are among them.
    pub xattrs: BTreeMap<Vec<u8>, Vec<u8>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Entry {
    pub path: TreePath,
    pub kind: EntryKind,
    pub attributes: Attributes,
    pub file_id: FileId,
    pub metadata: Option<Box<Metadata>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum EntryKind {
    Directory,
    /// A directory of an object store, which has no mode or time.
    Prefix,
    File {
        size: u64,
        /// How much of the size takes no space. That is holes, or data that is compressed or on tape.
        holes: u64,
        /// Set if the file has other names too.
        linked: Option<Inode>,
    },
    Symlink(Vec<u8>),
    Special,
    /// It could not be read, or if it is a directory, not all of it.
    Unreadable(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Inode {
    pub device: u64,
    pub number: u64,
    pub link_count: u64,
}

impl Entry {
    pub fn bare(path: TreePath, kind: EntryKind) -> Self {
        Self { path, kind, attributes: Attributes::default(), file_id: FileId::default(), metadata: None }
    }

    pub fn unreadable(path: TreePath, reason: impl ToString) -> Self {
        Self::bare(path, EntryKind::Unreadable(reason.to_string().chars().take(1024).collect()))
    }

    #[inline]
    pub fn is_directory(&self) -> bool {
        matches!(self.kind, EntryKind::Directory | EntryKind::Prefix)
    }

    #[inline]
    pub fn size(&self) -> u64 {
        if let EntryKind::File { size, .. } = self.kind { size } else { 0 }
    }

    /// The bytes that it takes in its storage.
    #[inline]
    pub fn allocated_bytes(&self) -> u64 {
        if let EntryKind::File { size, holes, .. } = self.kind { size.saturating_sub(holes) } else { 0 }
    }

    /// Set for a file that has other names too.
    #[inline]
    pub fn linked_inode(&self) -> Option<Inode> {
        if let EntryKind::File { linked, .. } = self.kind { linked } else { None }
    }

    /// The user's and the group's numbers.
    pub fn set_owner(&mut self, owner: (u32, u32)) {
        self.metadata.get_or_insert_default().owner = Some(owner);
    }

    /// Whether nothing has been done to it since it was `earlier`.
    pub fn is_unchanged_since(&self, earlier: &Self) -> bool {
        let same_file = match (earlier.linked_inode(), &earlier.kind) {
            // What happens to its other names shows in its ctime.
            (Some(_), _) => self.file_id.inode == earlier.file_id.inode,
            (None, EntryKind::Symlink(_)) => self.kind == earlier.kind,
            // An object.
            _ if earlier.file_id.changed == (0, 0) => self.file_id == earlier.file_id,
            (None, _) => self.file_id.changed == earlier.file_id.changed,
        };
        same_file
            && (self.file_kind(), self.size(), self.attributes)
                == (earlier.file_kind(), earlier.size(), earlier.attributes)
    }

    #[inline]
    pub fn file_kind(&self) -> FileKind {
        match self.kind {
            EntryKind::Directory | EntryKind::Prefix => FileKind::Directory,
            EntryKind::File { .. } => FileKind::File,
            EntryKind::Symlink(_) => FileKind::Symlink,
            EntryKind::Special | EntryKind::Unreadable(_) => FileKind::Other,
        }
    }
}

/// One version of a file, as it was when it was opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FileVersion {
    pub attributes: Attributes,
    pub size: u64,
    /// Changes whenever the contents may have.
    pub change_id: (u64, Timestamp),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directory_s_contents_follow_it_at_once() {
        let paths = ["a", "a/b", "a/b/c", "a/z", "a b", "a.txt", "ab"].map(|path| TreePath(path.into()));
        assert!(paths.is_sorted());
        assert!(paths[2].is_below(&paths[0]) && !paths[6].is_below(&paths[0]) && !paths[0].is_below(&paths[0]));
    }

    #[test]
    fn a_link_leaves_the_tree_if_it_is_absolute_or_climbs_above_the_top() {
        let target = |text: &str| TreePath("a/link".into()).link_target(text.as_bytes()).map(|it| it.0);
        assert_eq!([target("./b/"), target("../c//d"), target("..")], ["a/b", "c/d", ""].map(|it| Some(it.into())));
        assert_eq!([target("/a"), target("../.."), target("../../top/a")], [None, None, None]);
    }

    #[test]
    fn only_a_path_below_the_tree_is_valid() {
        assert!(TreePath(b"a/caf\xe9\n".into()).is_valid());
        for path in ["", ".", "a/../b", "/etc", "a/", "a\0b", "a/.spanlease-00000000-0000-0000-0000-000000000000/b"] {
            assert!(!TreePath(path.into()).is_valid(), "{path:?}");
        }
    }
}
