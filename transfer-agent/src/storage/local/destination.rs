//! A destination in a file system, before anything is written to it.
//!
//! ```text
//! .spanlease-TASK/            in the destination directory, or beside it for an atomic copy
//!     ATTEMPT-PAIR/           one pair's area: its drafts and its journal
//!     old-ATTEMPT-PAIR/       an area that a later attempt has taken over
//!     tree/                   an atomic copy, until it is complete
//! ```
//!
//! A draft is placed by a path that goes through its area's name. Renaming an area therefore fences its writer.

use std::{
    io::{self, BufReader, Read},
    path::Path,
    sync::Arc,
};

use spanlease_model::RootedPath;

use super::{Folder, LocalTree, Root, staging::LocalStaging};
use crate::storage::{Destination, Site, Staging, Tree, TreePath, Turn, if_there};

pub(super) const OLD: &[u8] = b"old-";
pub(super) const JOURNAL: &[u8] = b"journal";
pub(super) const TREE: &str = "tree";

struct LocalDestination {
    root: Arc<Root>,
    site: Site,
    turn: Turn,
    tree: LocalTree,
    published: bool,
}

/// The directory that holds a transfer's staging.
pub(super) fn holder(site: &Site) -> RootedPath {
    site.destination.split_last().filter(|_| site.atomic).map_or(site.destination.clone(), |(parent, _)| parent)
}

fn hidden_tree(site: &Site) -> String {
    format!("{}/{}/{TREE}", holder(site).relative(), site.staging_name())
}

/// The areas that have been taken over.
pub(super) fn old_areas(staging: &Folder) -> io::Result<Vec<Vec<u8>>> {
    staging.names()?.filter(|name| name.as_ref().map_or(true, |name| name.starts_with(OLD))).collect()
}

/// Takes over the areas of earlier attempts, and gives way to a later one.
pub(super) fn fence(staging: &Folder, own: Turn) -> io::Result<()> {
    for name in staging.names()?.collect::<io::Result<Vec<_>>>()? {
        match Turn::parse(&name) {
            Some(turn) if turn.attempt < own.attempt => {
                if_there(rustix::fs::renameat(staging, &name, staging, [OLD, &name].concat()).map_err(Into::into))?;
            }
            Some(turn) if turn.attempt > own.attempt => return Err(io::Error::other("a later attempt has taken over")),
            _ => {}
        }
    }
    Ok(())
}

impl Root {
    pub(in crate::storage) fn destination(
        self: &Arc<Self>,
        site: &Site,
        turn: Turn,
    ) -> io::Result<Box<dyn Destination>> {
        let path = site.destination.relative();
        let existing = if_there(self.folder(path))?;
        let (published, hidden) = (site.atomic && existing.is_some(), hidden_tree(site));
        let tree = match site.atomic && !published {
            true => LocalTree::new(self, &hidden, if_there(self.folder(&hidden))?),
            false => LocalTree::new(self, path, existing),
        };
        Ok(Box::new(LocalDestination { root: self.clone(), site: site.clone(), turn, tree, published }))
    }

    pub(in crate::storage) fn remove_staging(&self, site: &Site) -> io::Result<()> {
        if let Some(absence) = self.absence() {
            return Err(io::Error::other(absence));
        }
        let Some(holder) = if_there(self.folder(holder(site).relative()))? else { return Ok(()) };
        if_there(holder.remove_all(site.staging_name().as_bytes()))?.map_or(Ok(()), |()| holder.sync())
    }
}

impl LocalDestination {
    fn staging(&self) -> io::Result<Option<Folder>> {
        let holder = self.root.folder(holder(&self.site).relative());
        if_there(holder.and_then(|holder| holder.child(self.site.staging_name().as_bytes())))
    }
}

impl Destination for LocalDestination {
    fn tree(&self) -> &dyn Tree {
        &self.tree
    }

    fn is_published(&self) -> bool {
        self.published
    }

    fn free_bytes(&self) -> io::Result<u64> {
        for ancestor in Path::new(".").join(self.site.destination.relative()).ancestors() {
            if let Some(folder) = if_there(self.root.folder(ancestor))? {
                return folder.free_bytes();
            }
        }
        Err(io::ErrorKind::NotFound.into())
    }

    fn take_over(&self, read: &mut dyn FnMut(&mut dyn Read) -> io::Result<()>) -> io::Result<()> {
        let Some(staging) = self.staging()? else { return Ok(()) };
        fence(&staging, self.turn)?;
        for area in old_areas(&staging)? {
            if let Some(journal) = if_there(staging.child(&area).and_then(|area| area.open_file(JOURNAL)))? {
                read(&mut BufReader::new(journal))?;
            }
        }
        Ok(())
    }

    fn holds(&self, _: &TreePath, handle: &str, bytes: u64) -> bool {
        // A journal lies where others may be able to write, so its word is taken only for a name in the staging.
        let is_a_name = TreePath(handle.into()).is_plain() && !handle.contains('/');
        let (true, Ok(Some(staging))) = (is_a_name, self.staging()) else { return false };
        let stat = |area: Vec<u8>| staging.child(&area).and_then(|area| area.stat(handle.as_bytes())).ok();
        let found = old_areas(&staging).unwrap_or_default().into_iter().find_map(stat);
        found.is_some_and(|stat| stat.st_size as u64 >= bytes)
    }

    fn begin(&self, mode: Option<u32>) -> io::Result<Box<dyn Staging>> {
        // A directory is the owner's alone until its real mode is set.
        let (mode, new_mode) = mode.map_or((0o777, 0o777), |mode| (mode & 0o777, 0o700));
        self.tree.trail.clear();
        let (root, site) = (&self.root, &self.site);
        let holder = root.create(&holder(site), if site.atomic { 0o777 } else { mode })?;
        let tree = if site.atomic && !self.published {
            let (staging, _) = holder.create(site.staging_name().as_bytes(), 0o700)?;
            let (tree, _) = staging.create(TREE.as_bytes(), mode | 0o700)?;
            staging.sync().and(holder.sync())?;
            LocalTree::new(root, &hidden_tree(site), Some(tree))
        } else {
            LocalTree::new(root, site.destination.relative(), Some(root.folder(site.destination.relative())?))
        };
        // A root that had nothing in it may have now.
        root.absence();
        Ok(Box::new(LocalStaging::new(site.clone(), self.turn, holder, tree, new_mode)?))
    }
}
