//! What a back end implements. Every call blocks.
//!
//! A [`Backend`] opens a [`Tree`] to read, or a [`Destination`] to compare with. Beginning a destination gives its
//! [`Staging`], in which each file is a [`StagedFile`] until it is placed.

use std::{
    collections::{BTreeMap, HashSet},
    io::{self, Read},
    ops::Range,
    sync::Arc,
};

use bytes::Bytes;
use spanlease_model::{Page, RootedPath, options::MetadataKind};
use uuid::Uuid;

use crate::{
    entry::{Attributes, Entry, FileId, FileVersion, Metadata, Timestamp, TreePath},
    staging_name::{AttemptId, CopyTarget},
};

/// Files are hashed, checked and resumed in blocks of this size.
pub const BLOCK: u64 = 8 << 20;

/// Only a page's first write through a memory map changes its file's times, until the page has been written back.
/// That takes half a minute by default, so the times of a file that has not changed for this long show any write.
pub const WRITEBACK_WITHIN_S: i64 = 600;

/// An endpoint's root, in one kind of storage. Paths are relative to it, and nothing outside it can be reached.
pub(crate) trait Backend: Send + Sync {
    /// Why the root is out of reach just now, in words that name no file.
    fn unavailable_reason(&self) -> Option<String>;

    /// See [`crate::Storage::volume_name`].
    fn volume_name(&self) -> Option<(String, bool)>;

    /// See [`crate::Storage::unmounted`].
    fn unmounted(&self, _: &RootedPath, _: &dyn Fn(&TreePath, bool) -> bool) -> Option<String> {
        None
    }

    /// Whether a path goes through a symbolic link.
    fn follows_link(&self, _: &RootedPath) -> bool {
        false
    }

    /// The directory at `path` or, if that names something else, its directory and its name there.
    fn tree(&self, path: &RootedPath) -> io::Result<(Box<dyn Tree>, Option<TreePath>)>;

    /// Nothing is written yet.
    fn destination(&self, copy_target: &CopyTarget, attempt_id: AttemptId) -> io::Result<Box<dyn Destination>>;

    /// Removes all of a transfer's staging, from every attempt and every pair.
    fn remove_staging(&self, copy_target: &CopyTarget) -> io::Result<()>;

    /// One page of a directory. The entries' paths are their names.
    fn list(&self, path: &RootedPath, cursor: Option<&str>, limit: usize) -> io::Result<Page<Entry>>;
}

/// Takes each entry of a walk, and says whether to go into it if it is a directory.
pub type Visitor<'a> = &'a mut dyn FnMut(Entry) -> io::Result<bool>;

/// A transfer's directory, to read. It need not exist.
pub trait Tree: Send + Sync {
    /// Visits all that is below a directory, in the order of the paths. What cannot be read is visited as such.
    /// The outer error is the visitor's, and the inner one means that this directory's own listing is incomplete.
    fn walk(&self, directory: &TreePath, visit: Visitor<'_>) -> io::Result<io::Result<()>>;

    /// From now on, a walk cannot list a directory in which another transfer is writing. The broker keeps transfers
    /// apart by their paths, and so cannot see two that meet through a link or through two endpoints.
    fn avoid_other_writers(&self, _: Uuid) {}

    /// From now on, a walk of an object store gives a file the time and mode that its listing shows, where nothing
    /// else has to be asked about it. Opening it gives the real ones.
    fn skip_attributes(&self) {}

    /// Says of each path whether nothing is at or below it, where one request can tell that of many. Any other has to
    /// be looked up.
    fn known_absent(&self, paths: &[&TreePath]) -> Vec<bool> {
        vec![false; paths.len()]
    }

    /// An object store finds no directories this way.
    fn stat(&self, path: &TreePath) -> io::Result<Option<Entry>>;

    /// Whether an object store has keys below this path.
    fn has_prefix(&self, _: &TreePath) -> io::Result<bool> {
        Ok(false)
    }

    /// For a directory. An object store makes one up from its bucket and prefix.
    fn identify(&self, directory: &Entry) -> FileId {
        directory.file_id
    }

    /// `None` if the storage has no such thing.
    fn metadata(&self, _: &Entry, _: &[MetadataKind]) -> io::Result<Option<Box<Metadata>>> {
        Ok(None)
    }

    /// Whether a directory lists both names, as they are spelt.
    fn lists_both(&self, _: &TreePath, _: [&[u8]; 2]) -> io::Result<bool> {
        Ok(true)
    }

    /// Whether a directory has the probe that [`Destination::create_probe`] has made.
    fn has_probe(&self, directory: &TreePath, id: Uuid) -> io::Result<bool>;

    /// Fails if opening the file would, and opens nothing.
    fn check_readable(&self, _: &TreePath) -> io::Result<()> {
        Ok(())
    }

    fn open(&self, path: &TreePath) -> io::Result<Box<dyn FileReader>>;

    /// Whether it has directories, holes and hard links, and can change a file's mode and time.
    fn is_file_system(&self) -> bool;

    /// Whether the part of a file that takes no space is known to be holes.
    fn counts_holes(&self) -> bool {
        true
    }

    /// Its own directory, with an empty path.
    fn root_entry(&self) -> io::Result<Entry>;

    /// Whether it has gone away since it was opened, so that errors say nothing about its files.
    fn is_unavailable(&self) -> bool;
}

pub enum Extent {
    Data(Bytes),
    Hole(u64),
    /// The file is no longer the version that was opened.
    Changed,
}

impl Extent {
    /// How many of the file's bytes it stands for.
    pub fn size(&self) -> u64 {
        match self {
            Self::Data(bytes) => bytes.len() as u64,
            Self::Hole(len) => *len,
            Self::Changed => 0,
        }
    }
}

pub trait FileReader: Send {
    fn version(&self) -> FileVersion;

    /// Between 1 and `most` bytes, which must lie within the file.
    fn read(&mut self, offset: u64, most: u64) -> io::Result<Extent>;

    /// A reader for these bytes of the same version, so that several threads can read one file.
    fn range(&mut self, bytes: Range<u64>) -> Box<dyn FileReader>;

    /// Whether a change during the reads so far, those of its ranges included, might not have shown.
    fn may_have_missed_writes(&self) -> bool {
        false
    }
}

/// A directory at or above a destination, by which a source's listing may show that it holds that destination.
pub struct AncestorDir {
    pub file_id: FileId,
    /// From that directory: the destination, and where a probe for the destination's own directory lands.
    pub destination: TreePath,
    pub probe: TreePath,
}

/// What the scan has found out for writing.
#[derive(Default)]
pub struct WriteOptions {
    /// For the destination's directory, if it is new. Without one, new directories keep the usual mode.
    pub mode: Option<u32>,
    /// The directories that are other file systems.
    pub volumes: Vec<TreePath>,
    /// No directory that is there may have its mode changed, even for a while.
    pub add_only: bool,
    pub metadata: Vec<MetadataKind>,
}

/// A transfer's destination. Only probes are written until it is begun, unless an earlier attempt had begun.
pub trait Destination: Send + Sync {
    /// What is there so far.
    fn tree(&self) -> &dyn Tree;

    /// Whether an atomic copy's directory is there already.
    fn is_published(&self) -> bool;

    /// Whether it is known to hold nothing.
    fn is_empty(&self) -> bool;

    /// Whether several hosts can write different blocks of one staged file, and lose none of each other's.
    fn takes_stripes(&self) -> bool;

    /// A staged file of this size is synced in intervals of so many bytes, a multiple of [`BLOCK`].
    fn checkpoint_interval(&self, _size: u64) -> u64 {
        BLOCK
    }

    /// On the file system of this directory.
    fn free_bytes(&self, directory: &TreePath) -> io::Result<u64>;

    /// Files take space in multiples of this.
    fn block_size(&self) -> u64 {
        1
    }

    /// Whether a file's time is what this storage makes of `original`. `None` if it cannot hold that time.
    fn keeps_time(&self, existing: &Entry, original: Timestamp) -> Option<bool> {
        Some(existing.attributes.modified == original)
    }

    fn ancestor_dirs(&self) -> io::Result<Vec<AncestorDir>>;

    /// Puts an empty, hidden file into a directory, until the result is dropped.
    fn create_probe(&self, directory: &TreePath, id: Uuid) -> io::Result<Box<dyn Send>>;

    /// Fails if creating, replacing or removing this path would. The empty path stands for the staging.
    fn check_writable(&self, path: &TreePath) -> io::Result<()>;

    /// Keeps earlier attempts from placing anything more, and then hands over their journals, piece by piece.
    fn take_over(&self, read: &mut dyn FnMut(&mut dyn Read) -> io::Result<()>) -> io::Result<()>;

    /// The space that an earlier attempt's staged file takes, if it is still there with at least this many bytes.
    fn staged_bytes(&self, path: &TreePath, handle: &str, bytes: u64) -> Option<u64>;

    /// Frees the space of the earlier attempts' staged files, but for those with these handles.
    fn discard_staged_files(&self, _: &HashSet<String>) -> io::Result<()> {
        Ok(())
    }

    /// Creates the directory if need be.
    fn begin(&self, options: WriteOptions) -> io::Result<Box<dyn Staging>>;
}

/// A destination that is being written. Placed files are durable once it has synced its directories.
pub trait Staging: Send + Sync {
    fn tree(&self) -> &dyn Tree;

    /// Makes this pair's work directory, which has to be there for any staged file or journal record.
    fn create_work_dir(&self) -> io::Result<()>;

    /// Whether another pair of this attempt has made its work directory.
    fn sees_pair(&self, pair: u8) -> bool;

    /// Adds to the journal, durably.
    fn append_journal(&self, notes: &[u8]) -> io::Result<()>;

    /// Hands over what a pair of this attempt has journalled so far, piece by piece.
    fn read_journal(&self, pair: u8, read: &mut dyn FnMut(&mut dyn Read) -> io::Result<()>) -> io::Result<()>;

    fn create(&self, path: &TreePath, version: &FileVersion) -> io::Result<Arc<dyn StagedFile>>;

    /// `part_tags` are those of all the intervals that were synced.
    fn reopen(
        &self,
        path: &TreePath,
        version: &FileVersion,
        handle: &str,
        part_tags: &BTreeMap<u64, String>,
    ) -> io::Result<Arc<dyn StagedFile>>;

    /// Opens a file that the first pair has [shared](StagedFile::share), to write and sync some of its intervals.
    fn join(&self, path: &TreePath, version: &FileVersion, handle: &str) -> io::Result<Arc<dyn StagedFile>>;

    fn symlink(&self, path: &TreePath, target: &[u8], attributes: Attributes) -> io::Result<Arc<dyn StagedFile>>;

    /// Another name for the file at `original`.
    fn hard_link(&self, path: &TreePath, original: &TreePath) -> io::Result<Arc<dyn StagedFile>>;

    fn sync_directories(&self) -> io::Result<()>;

    /// Gives a file the entry's mode, time and metadata, unless it has changed since it was `seen`.
    fn set_attributes(&self, entry: &Entry, seen: &Entry) -> io::Result<()>;

    /// Says whether the storage has refused modes or times, which fails no file.
    fn attribute_warning(&self) -> Option<String> {
        None
    }

    /// Removes the staging that lies in directories below the destination's own. Every pair must be done.
    fn clear_volumes(&self) -> io::Result<()> {
        Ok(())
    }

    /// Creates a directory if it is missing, and gives it its mode and time, durably. `sync` is for one that an
    /// earlier attempt may have changed.
    fn finish_directory(&self, entry: &Entry, sync: bool) -> io::Result<()>;

    /// Removes what a walk has found. False if it is kept, since it has changed or is a directory with something in it.
    fn remove(&self, entry: &Entry) -> io::Result<bool>;
}

/// A file that does not have its final name yet. It outlives the attempt unless it is placed or discarded.
///
/// Its blocks are written in any order and by several threads, while others sync the intervals that are whole.
pub trait StagedFile: Send + Sync {
    /// What a later attempt finds it by.
    fn handle(&self) -> String;

    /// Lets the other pairs [join](Staging::join) in writing it.
    fn share(&self) -> io::Result<()> {
        Ok(())
    }

    fn write(&self, offset: u64, bytes: Bytes) -> io::Result<()>;

    fn write_hole(&self, offset: u64, len: u64) -> io::Result<()>;

    /// Makes an interval durable, and returns the part's tag if storage gives one.
    fn sync_interval(&self, index: u64) -> io::Result<Option<String>>;

    /// Only for a file system, and before it is closed or finished.
    fn set_metadata(&self, _: &Metadata) {}

    /// For a small file that is whole. It gives up its descriptor, and may become durable together with others when it
    /// is finished.
    fn close(&self) -> io::Result<()> {
        Ok(())
    }

    /// Makes it durable, with its mode and time. If it has several intervals, each must have been synced.
    fn finish(&self) -> io::Result<()>;

    /// Without `replace`, a name that is taken is an error of kind `AlreadyExists`, and it can be placed again.
    fn place(&self, replace: bool) -> io::Result<()>;

    fn discard(&self);
}
