//! What a back end implements. Every call blocks.
//!
//! A [`Backend`] opens a [`Tree`] to read, or a [`Destination`] to compare with. Beginning a destination gives its
//! [`Staging`], in which each file is a [`Draft`] until it is placed.

use std::{
    collections::HashSet,
    io::{self, Read},
    sync::Arc,
};

use bytes::Bytes;
use spanlease_model::{Page, RootedPath, options::MetadataKind};
use uuid::Uuid;

use crate::{
    entry::{Attributes, Entry, Facts, Identity, Metadata, Stamp, TreePath},
    staging_name::{Site, Turn},
};

/// Files are hashed, checked and resumed in blocks of this size.
pub const BLOCK: u64 = 8 << 20;

/// Only a page's first write through a memory map changes its file's times, until the page has been written back.
/// That takes half a minute by default, so the times of a file that has not changed for this long show any write.
pub const WRITEBACK_WITHIN_S: i64 = 600;

/// An endpoint's root, in one kind of storage. Paths are relative to it, and nothing outside it can be reached.
pub(crate) trait Backend: Send + Sync {
    /// Why the root is out of reach just now, in words that name no file.
    fn absence(&self) -> Option<String>;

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
    fn destination(&self, site: &Site, turn: Turn) -> io::Result<Box<dyn Destination>>;

    /// Removes all of a transfer's staging, from every attempt and every pair.
    fn remove_staging(&self, site: &Site) -> io::Result<()>;

    /// One page of a directory. The entries' paths are their names.
    fn list(&self, path: &RootedPath, cursor: Option<&str>, limit: usize) -> io::Result<Page<Entry>>;
}

/// Takes each entry of a walk, and says whether to go into it if it is a directory.
pub type Visit<'a> = &'a mut dyn FnMut(Entry) -> io::Result<bool>;

/// A transfer's directory, to read. It need not exist.
pub trait Tree: Send + Sync {
    /// Visits all that is below a directory, in the order of the paths. What cannot be read is visited as such.
    /// The outer error is the visitor's, and the inner one means that this directory's own listing is incomplete.
    fn walk(&self, directory: &TreePath, visit: Visit<'_>) -> io::Result<io::Result<()>>;

    /// From now on, a walk cannot list a directory in which another transfer is writing. The broker keeps transfers apart
    /// by their paths, and so cannot see two that meet through a link or through two endpoints.
    fn avoid_other_writers(&self, _: Uuid) {}

    /// An object store finds no directories this way.
    fn stat(&self, path: &TreePath) -> io::Result<Option<Entry>>;

    /// Whether an object store has keys below this path.
    fn has_prefix(&self, _: &TreePath) -> io::Result<bool> {
        Ok(false)
    }

    /// For a directory. An object store makes one up from its bucket and prefix.
    fn identify(&self, directory: &Entry) -> Identity {
        directory.identity
    }

    /// `None` if the storage has no such thing.
    fn metadata(&self, _: &Entry, _: &[MetadataKind]) -> io::Result<Option<Box<Metadata>>> {
        Ok(None)
    }

    /// Whether a directory lists both names, as they are spelt.
    fn lists_both(&self, _: &TreePath, _: [&[u8]; 2]) -> io::Result<bool> {
        Ok(true)
    }

    /// Whether a directory has the probe that [`Destination::plant_probe`] has made.
    fn has_probe(&self, directory: &TreePath, id: Uuid) -> io::Result<bool>;

    /// Fails if opening the file would, and opens nothing.
    fn check_readable(&self, _: &TreePath) -> io::Result<()> {
        Ok(())
    }

    fn open(&self, path: &TreePath) -> io::Result<Box<dyn Reading>>;

    /// Whether it has directories, holes and hard links, and can change a file's mode and time.
    fn is_file_system(&self) -> bool;

    /// Whether the part of a file that takes no space is known to be holes.
    fn counts_holes(&self) -> bool {
        true
    }

    /// Its own directory, with an empty path.
    fn top(&self) -> io::Result<Entry>;

    /// Whether it has gone away since it was opened, so that errors say nothing about its files.
    fn is_lost(&self) -> bool;
}

pub enum Piece {
    Data(Bytes),
    Hole(u64),
    /// The file is no longer the version that was opened.
    Changed,
}

pub trait Reading: Send {
    fn facts(&self) -> Facts;

    /// Between 1 and `most` bytes, which must lie within the file.
    fn read(&mut self, offset: u64, most: u64) -> io::Result<Piece>;

    /// Whether a change during the reading so far might not have shown.
    fn is_doubtful(&self) -> bool {
        false
    }
}

/// A directory at or above a destination, by which a source's listing may show that it holds that destination.
pub struct Anchor {
    pub identity: Identity,
    /// From that directory: the destination, and where a probe for the destination's own directory lands.
    pub destination: TreePath,
    pub probe: TreePath,
}

/// What the scan has found out for writing.
pub struct Layout {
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

    /// On the file system of this directory.
    fn free_bytes(&self, directory: &TreePath) -> io::Result<u64>;

    /// Files take space in multiples of this.
    fn block_size(&self) -> u64 {
        1
    }

    /// Whether a file's time is what this storage makes of `original`. `None` if it cannot hold that time.
    fn keeps_time(&self, there: &Entry, original: Stamp) -> Option<bool> {
        Some(there.attributes.modified == original)
    }

    fn anchors(&self) -> io::Result<Vec<Anchor>>;

    /// Puts an empty, hidden file into a directory, until the result is dropped.
    fn plant_probe(&self, directory: &TreePath, id: Uuid) -> io::Result<Box<dyn Send>>;

    /// Fails if creating, replacing or removing this path would. The empty path stands for the staging.
    fn check_writable(&self, path: &TreePath) -> io::Result<()>;

    /// Keeps earlier attempts from placing anything more, and then hands over their journals, piece by piece.
    fn take_over(&self, read: &mut dyn FnMut(&mut dyn Read) -> io::Result<()>) -> io::Result<()>;

    /// The space that an earlier attempt's draft takes, if it is still there with at least this many bytes.
    fn holds(&self, path: &TreePath, handle: &str, bytes: u64) -> Option<u64>;

    /// Frees the space of the earlier attempts' drafts, but for those with these handles.
    fn discard_drafts(&self, _: &HashSet<String>) -> io::Result<()> {
        Ok(())
    }

    /// Creates the directory if need be.
    fn begin(&self, layout: Layout) -> io::Result<Box<dyn Staging>>;
}

/// A destination that is being written. Placed files are durable once it has been settled.
pub trait Staging: Send + Sync {
    fn tree(&self) -> &dyn Tree;

    /// Makes this pair's area, which has to be there for any draft or note.
    fn enter(&self) -> io::Result<()>;

    /// Whether another pair of this attempt has entered.
    fn sees(&self, pair: u8) -> bool;

    /// Adds to the journal, durably.
    fn note(&self, notes: &[u8]) -> io::Result<()>;

    fn create(&self, path: &TreePath, facts: &Facts) -> io::Result<Arc<dyn Draft>>;

    /// `receipts` are those of all the strides that were secured, in order.
    fn reopen(&self, path: &TreePath, facts: &Facts, handle: &str, receipts: &[String]) -> io::Result<Arc<dyn Draft>>;

    fn symlink(&self, path: &TreePath, target: &[u8], attributes: Attributes) -> io::Result<Arc<dyn Draft>>;

    /// Another name for the file at `original`.
    fn hard_link(&self, path: &TreePath, original: &TreePath) -> io::Result<Arc<dyn Draft>>;

    fn settle(&self) -> io::Result<()>;

    /// Gives a file the entry's mode, time and metadata, unless it has changed since it was `seen`.
    fn touch(&self, entry: &Entry, seen: &Entry) -> io::Result<()>;

    /// Says whether the storage has refused modes or times, which fails no file.
    fn not_kept(&self) -> Option<String> {
        None
    }

    /// Removes the staging that lies in directories below the destination's own. Every pair must be done.
    fn clear_volumes(&self) -> io::Result<()> {
        Ok(())
    }

    /// Creates a directory if it is missing, and gives it its mode and time, durably. `sync` is for one that an
    /// earlier attempt may have changed.
    fn close_directory(&self, entry: &Entry, sync: bool) -> io::Result<()>;

    /// Removes what a walk has found. False if it is kept, since it has changed or is a directory with something in it.
    fn remove(&self, entry: &Entry) -> io::Result<bool>;

    /// Gives an atomic copy its name.
    fn publish(&self) -> io::Result<()>;
}

/// A file that does not have its final name yet. It outlives the attempt unless it is placed or discarded.
///
/// One thread writes it from front to back, while others secure what has been written.
pub trait Draft: Send + Sync {
    /// What a later attempt finds it by.
    fn handle(&self) -> String;

    /// It can be secured at each multiple of this, which is a multiple of [`BLOCK`].
    fn stride(&self) -> u64;

    fn write(&self, offset: u64, bytes: Bytes) -> io::Result<()>;

    fn write_hole(&self, offset: u64, len: u64) -> io::Result<()>;

    /// Makes the stride that ends here durable, and returns a receipt if storage gives one.
    fn secure(&self, end: u64) -> io::Result<Option<String>>;

    /// Only for a file system, and before it is sealed.
    fn set_metadata(&self, _: &Metadata) {}

    /// Makes the rest durable, with its mode and time.
    fn seal(&self) -> io::Result<()>;

    /// Without `replace`, a name that is taken is an error of kind `AlreadyExists`, and it can be placed again.
    fn place(&self, replace: bool) -> io::Result<()>;

    fn discard(&self);
}
