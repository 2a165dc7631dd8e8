//! The keys below a prefix, seen as a tree.

use std::{io, sync::Arc};

use spanlease_model::{Page, RootedPath};

use super::{Bucket, key, keys, listing::Object, reading};
use crate::{
    pool::Pool,
    spool::{Lookahead, Sorter},
    storage::{Attributes, Entry, Kind, MAX_DEPTH, Reading, Tree, TreePath, Visit, is_staging},
};

const BATCH: usize = 256;
const MAX_TARGET: u64 = 4096;

pub(super) struct S3Tree {
    pub(super) bucket: Arc<Bucket>,
    pub(super) prefix: String,
    /// A walk asks for each object's metadata, and does not go by the listing alone.
    pub(super) detailed: bool,
    /// It had no keys when it was opened, so there is no need to ask for any.
    pub(super) empty: bool,
}

/// What a listing says of an object below `directory`. `None` for the directory's own marker, and for staging.
fn listed(directory: &TreePath, object: &Object) -> Option<Entry> {
    if (object.key.is_empty() && object.size == 0) || object.key.split('/').any(|name| is_staging(name.as_bytes())) {
        return None;
    }
    let marker = object.key.strip_suffix('/').filter(|_| object.size == 0);
    Some(match keys::decode(marker.unwrap_or(&object.key)).map(|path| directory.join(&path)) {
        None => Entry::unreadable(directory.join(object.key.as_bytes()), "its key is not a legal path"),
        Some(path) if path.depth() > MAX_DEPTH => Entry::unreadable(path, format!("nested more than {MAX_DEPTH} deep")),
        Some(path) if marker.is_some() => Entry::bare(path, Kind::Prefix),
        Some(path) => Entry {
            path,
            kind: Kind::File { size: object.size, holes: 0, shared: None },
            attributes: Attributes { mode: 0o644, modified: (object.last_modified.timestamp(), 0) },
        },
    })
}

impl Bucket {
    pub(in crate::storage) fn tree(
        self: &Arc<Self>,
        path: &RootedPath,
    ) -> io::Result<(Box<dyn Tree>, Option<TreePath>)> {
        let tree = |path| S3Tree { bucket: self.clone(), prefix: self.prefix_of(path), detailed: true, empty: false };
        let Some((parent, name)) = path.split_last() else { return Ok((Box::new(tree(path)), None)) };
        if self.has_any(&self.prefix_of(path))? {
            return Ok((Box::new(tree(path)), None));
        }
        let (tree, name) = (tree(&parent), TreePath(name.into()));
        tree.stat(&name)?.ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, "no key is or starts with that"))?;
        Ok((Box::new(tree), Some(name)))
    }

    pub(in crate::storage) fn list(
        self: &Arc<Self>,
        path: &RootedPath,
        cursor: Option<&str>,
        limit: usize,
    ) -> io::Result<Page<Entry>> {
        if let (tree, Some(name)) = self.tree(path)? {
            return Ok(Page { items: Vec::from_iter(tree.stat(&name)?), next_cursor: None });
        }
        let page = self.page(&self.prefix_of(path), true, cursor, limit)?;
        let marker = |key| Object { key, size: 0, last_modified: Default::default() };
        let objects = page.common_prefixes.into_iter().map(|common| marker(common.prefix)).chain(page.contents);
        let mut items: Vec<Entry> = objects.filter_map(|object| listed(&TreePath::default(), &object)).collect();
        items.sort();
        items.dedup();
        Ok(Page { items, next_cursor: page.next_continuation_token })
    }
}

/// Makes up the directories that keys only imply, and keeps out of those that the visitor declines.
struct Descent<'a> {
    visit: Visit<'a>,
    top: &'a TreePath,
    /// The innermost directory that has been visited.
    inside: TreePath,
    declined: Option<TreePath>,
}

impl Descent<'_> {
    fn is_declined(&self, path: &TreePath) -> bool {
        self.declined.as_ref().is_some_and(|declined| path.is_below(declined))
    }

    fn pass(&mut self, entry: Entry) -> io::Result<()> {
        let own = entry.is_directory().then(|| entry.path.clone());
        for directory in entry.path.ancestors().chain(own) {
            let known = directory == self.inside || self.inside.is_below(&directory) || !directory.is_below(self.top);
            if !known && directory.is_plain() && directory.depth() <= MAX_DEPTH && !self.is_declined(&directory) {
                self.inside = directory.clone();
                if !(self.visit)(Entry::bare(directory.clone(), Kind::Prefix))? {
                    self.declined = Some(directory);
                }
            }
        }
        if !entry.is_directory() && !self.is_declined(&entry.path) {
            (self.visit)(entry)?;
        }
        Ok(())
    }
}

impl Tree for S3Tree {
    /// Stores differ in the order of their listings, so the whole of it is sorted first.
    fn walk(&self, directory: &TreePath, visit: Visit<'_>) -> io::Result<io::Result<()>> {
        let prefix =
            format!("{}{}{}", self.prefix, keys::encode(directory), if directory.is_empty() { "" } else { "/" });
        let mut sorter = Sorter::new(&self.bucket.scratch);
        for page in self.bucket.pages(&prefix) {
            let Ok(objects) = page else { return Ok(page.map(drop)) };
            for entry in objects.iter().filter_map(|object| listed(directory, object)) {
                let heap = entry.path.len();
                sorter.push(entry, heap)?;
            }
        }
        let (mut entries, mut pool) = (Lookahead::new(sorter.finish()?), Pool::default());
        let mut descent = Descent { visit, top: directory, inside: directory.clone(), declined: None };
        while entries.peek()?.is_some() {
            let batch = entries.batch(BATCH, 1, |_| 0)?;
            let declined = descent.declined.clone();
            let described = pool.map(&batch, |entry| match entry.kind {
                Kind::File { .. } if self.detailed && !declined.iter().any(|it| entry.path.is_below(it)) => {
                    self.stat(&entry.path).unwrap_or_else(|error| Some(Entry::unreadable(entry.path.clone(), error)))
                }
                _ => Some(entry.clone()),
            });
            let following = batch.iter().skip(1).map(Some).chain([entries.peek()?]);
            for (entry, next) in described.into_iter().zip(following) {
                let Some(entry) = entry else { continue };
                let hides = |next: &Entry| next.path.is_below(&entry.path) || next.path == entry.path;
                let marked = entry.path == descent.inside;
                descent.pass(match !entry.is_directory() && self.detailed && (marked || next.is_some_and(hides)) {
                    true => Entry::unreadable(entry.path, "its key is a directory's path too"),
                    false => entry,
                })?;
            }
        }
        Ok(Ok(()))
    }

    fn stat(&self, path: &TreePath) -> io::Result<Option<Entry>> {
        let key = key(&self.prefix, path)?;
        let Some(head) = (if self.empty { None } else { self.bucket.head(&key)? }) else { return Ok(None) };
        let (attributes, symlink) = keys::attributes(&head.attributes, head.meta.last_modified);
        let kind = match head.meta.size {
            ..=MAX_TARGET if symlink => Kind::Symlink(self.bucket.get(&key)?.into()),
            size => Kind::File { size, holes: 0, shared: None },
        };
        Ok(Some(Entry { path: path.clone(), kind, attributes }))
    }

    fn open(&self, path: &TreePath) -> io::Result<Box<dyn Reading>> {
        reading::open(&self.bucket, key(&self.prefix, path)?)
    }

    fn is_file_system(&self) -> bool {
        false
    }

    fn mode(&self) -> Option<u32> {
        None
    }

    fn is_lost(&self) -> bool {
        self.bucket.absence().is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_become_a_tree_and_those_that_are_no_path_fail_alone() {
        let keys = ["", "a/", "a/b/c", "a//d", "a/../e", "skip/x", "skip/y/z", "z\n", "z/ok"];
        let object = |key: &&str| Object { key: (*key).into(), size: 0, last_modified: Default::default() };
        let top = TreePath::default();
        let mut entries: Vec<Entry> = keys.iter().filter_map(|key| listed(&top, &object(key))).collect();
        entries.sort();
        let mut seen = Vec::new();
        let mut visit = |entry: Entry| {
            seen.push(format!("{} {}", entry.file_kind(), String::from_utf8_lossy(&entry.path)));
            Ok(*entry.path != *b"skip")
        };
        let mut descent = Descent { visit: &mut visit, top: &top, inside: top.clone(), declined: None };
        entries.into_iter().for_each(|entry| descent.pass(entry).unwrap());
        let expected = "directory a,other a//d,other a/../e,directory a/b,file a/b/c,directory skip,directory z,file z/ok,other z\n";
        assert_eq!(seen.join(","), expected);
    }
}
