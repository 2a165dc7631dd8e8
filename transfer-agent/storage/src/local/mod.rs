//! A root in a file system.
//!
//! A transfer's own path may go through links that stay within the root. Below it, no link is followed, unless a
//! source asks for that (`links`).
//!
//! It owns the `.spanlease-TASK` directories, which `staging_layout` describes. A crash leaves them for the next
//! attempt, and can lose a staged file's bytes since its last sync.

mod destination;
mod folder;
mod folder_cache;
mod group_sync;
mod links;
mod listing;
mod metadata;
mod mounts;
mod reader;
mod root;
mod self_test;
mod staged_file;
mod staging;
mod staging_layout;
mod timestamps;
mod tree;
mod tree_writer;
mod versions;
mod work_dirs;

use std::{io, sync::Arc};

use spanlease_model::{Page, RootedPath};

pub(crate) use self::{destination::open as open_destination, links::FollowingTree, root::Root, self_test::by_writing};
pub use self::{
    folder::{Folder, file_type},
    metadata::find_owner,
    versions::{Version, Versions},
};
use self::{listing::ListingCache, tree::LocalTree};
use crate::{
    entry::{Entry, TreePath},
    staging_name::{AttemptId, CopyTarget},
    traits::{Backend, Destination, Tree},
};

pub(crate) struct LocalBackend {
    root: Arc<Root>,
    listings: ListingCache,
}

impl LocalBackend {
    pub(crate) fn new(root: Arc<Root>) -> Self {
        Self { root, listings: ListingCache::default() }
    }
}

impl Backend for LocalBackend {
    fn unavailable_reason(&self) -> Option<String> {
        self.root.unavailable_reason()
    }

    fn volume_name(&self) -> Option<(String, bool)> {
        Some((self.root.folder(".").ok()?.device().to_string(), true))
    }

    fn unmounted(&self, path: &RootedPath, matters: &dyn Fn(&TreePath, bool) -> bool) -> Option<String> {
        self.root.unmounted(path, matters)
    }

    fn follows_link(&self, path: &RootedPath) -> bool {
        self.root.real_path(path.relative()) != self.root.real_path(".").join(path.relative())
    }

    fn tree(&self, path: &RootedPath) -> io::Result<(Box<dyn Tree>, Option<TreePath>)> {
        let (folder, name) = self.root.source(path)?;
        let path = path.split_last().filter(|_| name.is_some()).map_or(path.clone(), |(parent, _)| parent);
        Ok((
            Box::new(LocalTree::new(&self.root, path.relative(), Some(folder))),
            name.map(|name| TreePath(name.into())),
        ))
    }

    fn destination(&self, copy_target: &CopyTarget, attempt_id: AttemptId) -> io::Result<Box<dyn Destination>> {
        destination::open(&self.root, copy_target, attempt_id, false)
    }

    fn remove_staging(&self, copy_target: &CopyTarget) -> io::Result<()> {
        destination::remove_staging(&self.root, copy_target)
    }

    fn list(&self, path: &RootedPath, cursor: Option<&str>, limit: usize) -> io::Result<Page<Entry>> {
        self.listings.page(&self.root, path, cursor, limit)
    }
}
