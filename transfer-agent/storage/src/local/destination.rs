//! A destination in a file system, before anything is written to it.

use std::{
    collections::HashSet,
    io::{self, BufReader, Read},
    sync::Arc,
};

use rustix::{
    fs::{Access, AtFlags, StatxAttributes},
    io::Errno,
};
use spanlease_model::RootedPath;
use uuid::Uuid;

use super::{
    folder::{Folder, fresh_stat},
    root::Root,
    staging::LocalStaging,
    staging_layout::{JOURNAL, TREE, VOLUMES, clear_volumes, fence, old_areas, volumes},
    timestamps::{Clocks, Probe},
    tree::{LocalTree, entry},
};
use crate::{
    entry::{Entry, Stamp, TreePath},
    error::if_there,
    staging_name::{Site, Turn},
    traits::{Anchor, Destination, Layout, Staging, Tree},
};

struct LocalDestination {
    root: Arc<Root>,
    site: Site,
    turn: Turn,
    tree: LocalTree,
    published: bool,
    clocks: Clocks,
}

/// The directory that holds a transfer's staging.
fn holder(site: &Site) -> RootedPath {
    site.destination.split_last().filter(|_| site.atomic).map_or(site.destination.clone(), |(parent, _)| parent)
}

fn hidden_tree(site: &Site) -> String {
    format!("{}/{}/{TREE}", holder(site).relative(), site.staging_name())
}

pub(super) fn open(root: &Arc<Root>, site: &Site, turn: Turn) -> io::Result<Box<dyn Destination>> {
    let path = site.destination.relative();
    let existing = if_there(root.folder(path))?;
    let (published, hidden) = (site.atomic && existing.is_some(), hidden_tree(site));
    let tree = match site.atomic && !published {
        true => LocalTree::new(root, &hidden, if_there(root.folder(&hidden))?),
        false => LocalTree::new(root, path, existing),
    };
    let (root, site, clocks) = (root.clone(), site.clone(), Clocks::default());
    Ok(Box::new(LocalDestination { root, site, turn, tree, published, clocks }))
}

pub(super) fn remove_staging(root: &Arc<Root>, site: &Site) -> io::Result<()> {
    let (path, name) = (holder(site), site.staging_name());
    if let Some(absence) = root.absence().or_else(|| root.unmounted(&path, &|_, _| false)) {
        return Err(io::Error::other(absence));
    }
    let tree = LocalTree::new(root, path.relative(), if_there(root.folder(path.relative()))?);
    let Some(holder) = &tree.base else { return Ok(()) };
    let Some(staging) = if_there(holder.child(name.as_bytes()))? else { return Ok(()) };
    let volumes = volumes(&staging)?;
    if let Some(absence) = root.unmounted(&path, &|mount, _| volumes.contains(mount)) {
        return Err(io::Error::other(absence));
    }
    clear_volumes(&staging, &name, |volume| tree.folder(volume))?;
    if_there(holder.remove_all(name.as_bytes()))?.map_or(Ok(()), |()| holder.sync())
}

impl LocalDestination {
    fn staging(&self) -> io::Result<Option<Folder>> {
        let holder = self.root.folder(holder(&self.site).relative());
        if_there(holder.and_then(|holder| holder.child(self.site.staging_name().as_bytes())))
    }

    /// Each staging with its directory, the outermost first.
    fn stagings(&self) -> io::Result<impl Iterator<Item = (TreePath, Folder)>> {
        let main = self.staging()?;
        let open = |volume: TreePath| {
            let staging = self.tree.folder(&volume).and_then(|it| it.child(self.site.staging_name().as_bytes()));
            Some((volume, staging.ok()?))
        };
        let others = main.as_ref().map(volumes).transpose()?.into_iter().flatten().filter_map(open);
        Ok(main.map(|main| (TreePath::default(), main)).into_iter().chain(others))
    }

    /// The destination's directory or else the nearest one above it, and the path from there.
    fn nearest(&self) -> io::Result<(Arc<Folder>, TreePath)> {
        let (mut path, mut rest) = (self.site.destination.clone(), Vec::new());
        loop {
            if let Some(folder) = if_there(self.root.folder(path.relative()))? {
                return Ok((folder.into(), TreePath(rest.join("/").into())));
            }
            let (parent, name) = path.split_last().ok_or(io::ErrorKind::NotFound)?;
            rest.insert(0, name.to_owned());
            path = parent;
        }
    }

    /// The same for a directory below the destination's. The flag says that it is that one, or above it.
    fn nearest_to(&self, directory: &TreePath) -> io::Result<(Arc<Folder>, bool)> {
        match directory.is_empty() {
            true => Ok((self.nearest()?.0, true)),
            false => match if_there(self.tree.folder(directory))? {
                Some(folder) => Ok((folder, false)),
                None => self.nearest_to(&directory.parent()),
            },
        }
    }
}

impl Destination for LocalDestination {
    fn tree(&self) -> &dyn Tree {
        &self.tree
    }

    fn is_published(&self) -> bool {
        self.published
    }

    fn free_bytes(&self, directory: &TreePath) -> io::Result<u64> {
        self.nearest_to(directory)?.0.free_bytes()
    }

    fn block_size(&self) -> u64 {
        self.nearest().map_or(1, |(folder, _)| folder.block_size())
    }

    fn keeps_time(&self, there: &Entry, original: Stamp) -> Option<bool> {
        self.clocks.keeps_time(&self.tree, there, original)
    }

    fn anchors(&self) -> io::Result<Vec<Anchor>> {
        let (folder, destination) = self.nearest()?;
        Ok(vec![Anchor {
            identity: entry(&folder, TreePath::default())?.identity,
            destination,
            probe: TreePath::default(),
        }])
    }

    fn plant_probe(&self, directory: &TreePath, id: Uuid) -> io::Result<Box<dyn Send>> {
        Ok(Box::new(Probe::named(self.nearest_to(directory)?.0, id)?))
    }

    fn check_writable(&self, path: &TreePath) -> io::Result<()> {
        let ((folder, is_top), user) = (self.nearest_to(&path.parent())?, rustix::process::geteuid());
        let directory = fresh_stat(&folder, b"")?;
        match rustix::fs::accessat(&folder, ".", Access::WRITE_OK | Access::EXEC_OK, AtFlags::EACCESS) {
            // Its owner opens it up for the time being.
            Err(Errno::ACCESS) if !is_top && directory.stx_uid == user.as_raw() => {}
            allowed => allowed?,
        }
        let there = (!path.is_empty()).then(|| fresh_stat(self.tree.folder(path.split().0)?, path.split().1));
        let Some(there) = if_there(there.transpose())?.flatten() else { return Ok(()) };
        let is_sticky =
            directory.stx_mode & 0o1000 != 0 && ![0, directory.stx_uid, there.stx_uid].contains(&user.as_raw());
        let is_locked = there.stx_attributes.intersects(StatxAttributes::IMMUTABLE | StatxAttributes::APPEND);
        if is_sticky || is_locked { Err(Errno::PERM.into()) } else { Ok(()) }
    }

    fn take_over(&self, read: &mut dyn FnMut(&mut dyn Read) -> io::Result<()>) -> io::Result<()> {
        let Some(staging) = self.staging()? else { return Ok(()) };
        fence(&staging, self.turn)?;
        self.stagings()?.skip(1).try_for_each(|(_, staging)| fence(&staging, self.turn))?;
        for area in old_areas(&staging)? {
            if let Some(journal) = if_there(staging.child(&area).and_then(|area| area.open_file(JOURNAL)))? {
                read(&mut BufReader::new(journal))?;
            }
        }
        Ok(())
    }

    fn holds(&self, path: &TreePath, handle: &str, bytes: u64) -> Option<u64> {
        // A journal lies where others may be able to write, so its word is taken only for a name in the staging.
        if !TreePath(handle.into()).is_plain() || handle.contains('/') {
            return None;
        }
        let is_volume = |it: &TreePath| self.tree.stat(it).is_ok_and(|it| it.is_some_and(|it| it.identity.is_volume));
        let volume = path.ancestors().filter(is_volume).last().unwrap_or_default();
        let (_, staging) = self.stagings().ok()?.find(|(directory, _)| *directory == volume)?;
        let stat = |area: Vec<u8>| staging.child(&area).and_then(|area| fresh_stat(area, handle.as_bytes())).ok();
        let found = old_areas(&staging).ok()?.into_iter().find_map(stat)?;
        (found.stx_size >= bytes).then(|| found.stx_blocks.saturating_mul(512))
    }

    fn discard_drafts(&self, kept: &HashSet<String>) -> io::Result<()> {
        for (_, staging) in self.stagings()? {
            for area in old_areas(&staging)? {
                let area = staging.child(&area)?;
                for name in area.names()? {
                    let name = name?;
                    if ![JOURNAL, VOLUMES].contains(&&name[..]) && !kept.contains(&*String::from_utf8_lossy(&name)) {
                        area.remove_file(&name);
                    }
                }
            }
        }
        Ok(())
    }

    fn begin(&self, layout: Layout) -> io::Result<Box<dyn Staging>> {
        let mode = layout.mode.map_or(0o777, |mode| mode & 0o777);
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
        Ok(Box::new(LocalStaging::new(site.clone(), self.turn, holder, tree, layout)?))
    }
}
