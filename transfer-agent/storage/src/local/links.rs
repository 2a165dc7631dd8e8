//! A source in which some symbolic links stand for what they lead to.
//!
//! A link is resolved to a path from the root, and that is opened like any other, one name at a time and through no link.
//! So a link that is changed in between cannot lead out of the root either.

use std::{io, sync::Arc};

use spanlease_model::{
    RootedPath,
    options::{Links, MetadataKind},
};
use uuid::Uuid;

use super::{root::Root, tree::LocalTree};
use crate::{
    entry::{Entry, EntryKind, MAX_DEPTH, Metadata, TreePath},
    traits::{FileReader, Tree, Visitor},
};

pub(crate) struct FollowingTree {
    root: Arc<Root>,
    /// The same directory, with its links as they are.
    plain: Box<dyn Tree>,
    /// The whole root, and the directory's path in that.
    whole: LocalTree,
    top: TreePath,
    links: Links,
}

/// Where a path of the tree really is.
struct Located {
    real: TreePath,
    /// The real paths of the links on the way. Beyond one, a link's text says nothing about this tree, so all are followed.
    through: Vec<TreePath>,
}

impl FollowingTree {
    pub(crate) fn new(root: &Arc<Root>, path: &RootedPath, plain: Box<dyn Tree>, links: Links) -> io::Result<Self> {
        let (whole, top) =
            (LocalTree::new(root, ".", Some(root.folder(".")?)), root.resolve(path.relative().as_bytes())?);
        Ok(Self { root: root.clone(), plain, whole, top, links })
    }

    /// What stands in for `entry`, if that is a link to follow. It is at `path` in this tree.
    fn follow(&self, entry: &Entry, path: &TreePath, through: &[TreePath]) -> Option<io::Result<Entry>> {
        let EntryKind::Symlink(text) = &entry.kind else { return None };
        let target = || {
            let real = self
                .root
                .resolve(&entry.path)
                .map_err(|error| io::Error::other(format!("it is a link, and {error}")))?;
            if through.iter().chain([&entry.path]).any(|link| link.is_below(&real)) {
                return Err(io::Error::other("it is a link to a directory that holds it"));
            }
            let mut target = self.whole.stat(&real)?.ok_or(io::ErrorKind::NotFound)?;
            if let EntryKind::File { linked, .. } = &mut target.kind {
                *linked = None;
            }
            Ok(target)
        };
        (!through.is_empty() || self.links.follows(path.link_target(text).is_none())).then(target)
    }

    fn locate(&self, path: &TreePath) -> io::Result<Located> {
        let (mut real, mut through) = (self.top.clone(), Vec::new());
        for reached in path.ancestors().chain([path.clone()]).filter(|it| !it.is_empty()) {
            real = real.join(reached.split().1);
            if let Some(target) = self.whole.stat(&real)?.and_then(|entry| self.follow(&entry, &reached, &through)) {
                through.push(std::mem::replace(&mut real, target?.path));
            }
        }
        Ok(Located { real, through })
    }

    fn walk_at(&self, directory: &TreePath, at: &Located, visit: Visitor<'_>) -> io::Result<io::Result<()>> {
        self.whole.walk(&at.real, &mut |entry| {
            let path = directory.join(&entry.path[at.real.len() + usize::from(!at.real.is_empty())..]);
            if path.depth() > MAX_DEPTH {
                return visit(Entry::unreadable(path, format_args!("nested more than {MAX_DEPTH} deep")))
                    .map(|_| false);
            }
            let target = match self.follow(&entry, &path, &at.through) {
                None => return visit(Entry { path, ..entry }),
                Some(Err(error)) => return visit(Entry::unreadable(path, error)).map(|_| false),
                Some(Ok(target)) => target,
            };
            let inner = Located { real: target.path.clone(), through: [&at.through[..], &[entry.path]].concat() };
            let is_directory = target.is_directory();
            if visit(Entry { path: path.clone(), ..target })?
                && is_directory
                && let Err(error) = self.walk_at(&path, &inner, visit)?
            {
                visit(Entry::unreadable(path, error))?;
            }
            Ok(false)
        })
    }
}

impl Tree for FollowingTree {
    fn walk(&self, directory: &TreePath, visit: Visitor<'_>) -> io::Result<io::Result<()>> {
        self.locate(directory).map_or_else(|error| Ok(Err(error)), |at| self.walk_at(directory, &at, visit))
    }

    fn avoid_other_writers(&self, task: Uuid) {
        self.whole.avoid_other_writers(task);
    }

    fn stat(&self, path: &TreePath) -> io::Result<Option<Entry>> {
        Ok(self.whole.stat(&self.locate(path)?.real)?.map(|entry| Entry { path: path.clone(), ..entry }))
    }

    fn metadata(&self, entry: &Entry, kinds: &[MetadataKind]) -> io::Result<Option<Box<Metadata>>> {
        self.whole.metadata(&Entry { path: self.locate(&entry.path)?.real, ..entry.clone() }, kinds)
    }

    fn has_probe(&self, directory: &TreePath, id: Uuid) -> io::Result<bool> {
        self.whole.has_probe(&self.locate(directory)?.real, id)
    }

    fn check_readable(&self, path: &TreePath) -> io::Result<()> {
        self.whole.check_readable(&self.locate(path)?.real)
    }

    fn open(&self, path: &TreePath) -> io::Result<Box<dyn FileReader>> {
        self.whole.open(&self.locate(path)?.real)
    }

    fn is_file_system(&self) -> bool {
        true
    }

    fn counts_holes(&self) -> bool {
        self.plain.counts_holes()
    }

    fn root_entry(&self) -> io::Result<Entry> {
        self.plain.root_entry()
    }

    fn is_unavailable(&self) -> bool {
        self.plain.is_unavailable()
    }
}
