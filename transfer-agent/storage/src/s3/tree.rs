//! The keys below a prefix, seen as a tree.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use object_store::{GetOptions, GetResult, ObjectStore, path::Path};
use spanlease_model::{Page, RootedPath};
use uuid::Uuid;

use super::{
    absence,
    bucket::{Bucket, has_code},
    http_client::ArchiveClass,
    keys::{self, MAX_TARGET},
    listing::Object,
    reader,
};
use crate::{
    entry::{Attributes, Entry, EntryKind, FileId, MAX_DEPTH, TreePath},
    parallel::BatchRunner,
    spill::{ExternalSorter, Lookahead},
    staging_name::{hidden_name, is_staging},
    traits::{FileReader, Tree, Visitor},
};

const BATCH: usize = 256;
const ALSO_A_DIRECTORY: &str = "its key is a directory's path too";

pub(super) struct S3Tree {
    pub(super) bucket: Arc<Bucket>,
    pub(super) prefix: String,
    /// A source's walk asks for each object's metadata, and what cannot be copied from it is shown as unreadable.
    pub(super) source: bool,
    /// Its own path is an object's key too.
    pub(super) hides_object: bool,
    /// It had no keys when it was opened, so there is no need to ask for any.
    pub(super) empty: bool,
    pub(super) skips_attributes: AtomicBool,
}

/// From an ETag, or from a bucket's name with a prefix.
pub(super) fn identity_of(text: &str) -> FileId {
    let hash = blake3::hash(text.trim_matches('"').as_bytes());
    FileId { inode: u64::from_le_bytes(hash.as_bytes().as_chunks().0[0]), ..FileId::default() }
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
        Some(path) if marker.is_some() => Entry::bare(path, EntryKind::Prefix),
        Some(path) => Entry {
            path,
            kind: EntryKind::File { size: object.size, holes: 0, linked: None },
            attributes: Attributes { mode: 0o644, modified: (object.last_modified.timestamp(), 0) },
            file_id: FileId {
                // Until it has been looked at.
                is_archived: object.storage_class.as_deref().is_some_and(|class| class != "STANDARD"),
                ..identity_of(object.e_tag.as_deref().unwrap_or_default())
            },
            metadata: None,
        },
    })
}

impl S3Tree {
    pub(super) fn new(bucket: &Arc<Bucket>, prefix: String) -> Self {
        Self {
            bucket: bucket.clone(),
            prefix,
            source: false,
            hides_object: false,
            empty: false,
            skips_attributes: false.into(),
        }
    }

    pub(super) fn key(&self, path: &TreePath) -> io::Result<Path> {
        self.bucket.key_of(&self.prefix, path)
    }

    /// The class alone does not say: the object may have been restored, and in some stores it is only a label.
    fn is_archived(&self, key: &Path, head: &GetResult) -> bool {
        let first = GetOptions { range: Some((0..1).into()), ..GetOptions::default() };
        head.extensions.get::<ArchiveClass>().is_some()
            && self
                .bucket
                .run(self.bucket.store.get_opts(key, first))
                .is_err_and(|it| has_code(&it, "InvalidObjectState"))
    }

    /// The object at a path, whatever is below that path.
    fn object(&self, path: &TreePath) -> io::Result<Option<Entry>> {
        let key = self.key(path)?;
        let Some(head) = (if self.empty { None } else { self.bucket.head(&key)? }) else { return Ok(None) };
        if !self.source {
            self.bucket.check_listed(&self.prefix, &key)?;
        }
        let (mut attributes, symlink) = keys::attributes(&head.attributes, head.meta.last_modified);
        if !self.source && !keys::has_mode(&head.attributes) {
            attributes.mode |= Attributes::NO_MODE;
        }
        let is_archived = self.source && self.is_archived(&key, &head);
        let file_id = FileId { is_archived, ..identity_of(head.meta.e_tag.as_deref().unwrap_or_default()) };
        let kind = match head.meta.size {
            ..=MAX_TARGET if symlink => EntryKind::Symlink(self.bucket.get(&key)?.into()),
            size => EntryKind::File { size, holes: 0, linked: None },
        };
        Ok(Some(Entry { path: path.clone(), kind, attributes, file_id, metadata: None }))
    }
}

/// The store's address is left out, since one store may have many.
pub(super) fn identify(bucket: &Bucket, prefix: &str) -> FileId {
    identity_of(&format!("{}/{prefix}", bucket.name))
}

/// The directory at `path` or, if that names only an object, its directory and its name there.
fn find(bucket: &Arc<Bucket>, path: &RootedPath) -> io::Result<(S3Tree, Option<TreePath>)> {
    let own = S3Tree::new(bucket, bucket.prefix_of(path)?);
    let Some((parent, name)) = path.split_last() else { return Ok((own, None)) };
    let (parent, name) = (S3Tree::new(bucket, bucket.prefix_of(&parent)?), TreePath(name.into()));
    match (bucket.has_any(&own.prefix)?, bucket.head(&parent.key(&name)?)) {
        // A policy may allow what is below a prefix, and nothing else.
        (true, Err(error)) if error.kind() == io::ErrorKind::PermissionDenied => Ok((own, None)),
        (_, Err(error)) => Err(error),
        (true, Ok(object)) => Ok((S3Tree { hides_object: object.is_some(), ..own }, None)),
        (false, Ok(Some(_))) => Ok((parent, Some(name))),
        (false, Ok(None)) => Err(io::Error::new(io::ErrorKind::NotFound, "no key is or starts with that")),
    }
}

pub(super) fn open(bucket: &Arc<Bucket>, path: &RootedPath) -> io::Result<(Box<dyn Tree>, Option<TreePath>)> {
    let (tree, name) = find(bucket, path)?;
    Ok((Box::new(S3Tree { source: true, ..tree }), name))
}

pub(super) fn list(
    bucket: &Arc<Bucket>,
    path: &RootedPath,
    cursor: Option<&str>,
    limit: usize,
) -> io::Result<Page<Entry>> {
    let (tree, name) = find(bucket, path)?;
    if let Some(name) = name {
        return Ok(Page { items: Vec::from_iter(tree.object(&name)?), next_cursor: None });
    }
    let page = bucket.page(&tree.prefix, true, cursor, limit)?;
    let marker = |key| Object { key, ..Object::default() };
    let objects = page.common_prefixes.into_iter().map(|common| marker(common.prefix)).chain(page.contents);
    let mut items: Vec<Entry> = objects.filter_map(|object| listed(&TreePath::default(), &object)).collect();
    items.sort();
    items.dedup();
    Ok(Page { items, next_cursor: page.next_continuation_token })
}

/// Makes up the directories that keys only imply, and keeps out of those that the visitor declines.
struct KeyWalk<'a> {
    visit: Visitor<'a>,
    top: &'a TreePath,
    /// The innermost directory that has been visited.
    inside: TreePath,
    skipped: Option<TreePath>,
}

impl KeyWalk<'_> {
    fn is_skipped(&self, path: &TreePath) -> bool {
        self.skipped.as_ref().is_some_and(|skipped| path.is_below(skipped))
    }

    fn pass(&mut self, entry: Entry) -> io::Result<()> {
        let own = entry.is_directory().then(|| entry.path.clone());
        for directory in entry.path.ancestors().chain(own) {
            let known = directory == self.inside || self.inside.is_below(&directory) || !directory.is_below(self.top);
            if !known && directory.is_valid() && directory.depth() <= MAX_DEPTH && !self.is_skipped(&directory) {
                self.inside = directory.clone();
                if !(self.visit)(Entry::bare(directory.clone(), EntryKind::Prefix))? {
                    self.skipped = Some(directory);
                }
            }
        }
        if !entry.is_directory() && !self.is_skipped(&entry.path) {
            (self.visit)(entry)?;
        }
        Ok(())
    }
}

impl Tree for S3Tree {
    /// Stores differ in the order of their listings, so the whole of it is sorted first.
    fn walk(&self, directory: &TreePath, visit: Visitor<'_>) -> io::Result<io::Result<()>> {
        let prefix = match self.bucket.prefix_below(&self.prefix, directory) {
            Ok(prefix) => prefix,
            Err(error) => return Ok(Err(error)),
        };
        let mut sorter = ExternalSorter::new(&self.bucket.scratch);
        if self.hides_object && directory.is_empty() {
            let reason = "an object has this directory's path as its key, and is not copied";
            sorter.push(Entry::unreadable(TreePath(".".into()), reason), 1)?;
        }
        for page in self.bucket.pages(&prefix) {
            let Ok(objects) = page else { return Ok(page.map(drop)) };
            for entry in objects.iter().filter_map(|object| listed(directory, object)) {
                let heap = entry.path.len();
                sorter.push(entry, heap)?;
            }
        }
        let (mut entries, mut runner) = (Lookahead::new(sorter.finish()?), BatchRunner::of(self));
        let mut walk = KeyWalk { visit, top: directory, inside: directory.clone(), skipped: None };
        while entries.peek()?.is_some() {
            let batch = entries.batch(BATCH, 1, |_| 0)?;
            let (skipped, skips_attributes) = (walk.skipped.clone(), self.skips_attributes.load(Relaxed));
            let described = runner.map(&batch, |entry| match entry.kind {
                // A smaller object may stand for a symbolic link.
                EntryKind::File { size, .. } if skips_attributes && size > MAX_TARGET && !entry.file_id.is_archived => {
                    Some(entry.clone())
                }
                EntryKind::File { .. } if self.source && !skipped.iter().any(|it| entry.path.is_below(it)) => {
                    self.object(&entry.path).unwrap_or_else(|error| Some(Entry::unreadable(entry.path.clone(), error)))
                }
                _ => Some(entry.clone()),
            });
            let following = batch.iter().skip(1).map(Some).chain([entries.peek()?]);
            for (entry, next) in described.into_iter().zip(following) {
                let Some(entry) = entry else { continue };
                let hides = |next: &Entry| next.path.is_below(&entry.path) || next.path == entry.path;
                let copyable = matches!(entry.kind, EntryKind::File { .. } | EntryKind::Symlink(_));
                let marked = entry.path == walk.inside;
                walk.pass(match copyable && self.source && (marked || next.is_some_and(hides)) {
                    true => Entry::unreadable(entry.path, ALSO_A_DIRECTORY),
                    false => entry,
                })?;
            }
        }
        Ok(Ok(()))
    }

    fn skip_attributes(&self) {
        self.skips_attributes.store(true, Relaxed);
    }

    fn known_absent(&self, paths: &[&TreePath]) -> Vec<bool> {
        if self.empty {
            vec![true; paths.len()]
        } else {
            absence::known_absent(&self.bucket, &self.prefix, paths, BatchRunner::of(self))
        }
    }

    fn stat(&self, path: &TreePath) -> io::Result<Option<Entry>> {
        let object = self.object(path)?;
        if self.source && object.is_some() && self.bucket.has_any(&self.bucket.prefix_below(&self.prefix, path)?)? {
            return Ok(Some(Entry::unreadable(path.clone(), ALSO_A_DIRECTORY)));
        }
        Ok(object)
    }

    fn has_prefix(&self, path: &TreePath) -> io::Result<bool> {
        Ok(!self.empty && self.bucket.has_any(&self.bucket.prefix_below(&self.prefix, path)?)?)
    }

    fn identify(&self, directory: &Entry) -> FileId {
        let slash = if directory.path.is_empty() { "" } else { "/" };
        identify(&self.bucket, &format!("{}{}{slash}", self.prefix, keys::encode(&directory.path)))
    }

    fn has_probe(&self, directory: &TreePath, id: Uuid) -> io::Result<bool> {
        Ok(self.bucket.head(&self.key(&directory.join(hidden_name(id).as_bytes()))?)?.is_some())
    }

    fn open(&self, path: &TreePath) -> io::Result<Box<dyn FileReader>> {
        reader::open(&self.bucket, self.key(path)?)
    }

    fn is_file_system(&self) -> bool {
        false
    }

    fn root_entry(&self) -> io::Result<Entry> {
        Ok(Entry::bare(TreePath::default(), EntryKind::Prefix))
    }

    fn is_unavailable(&self) -> bool {
        self.bucket.unavailable_reason().is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_become_a_tree_and_those_that_are_no_path_fail_alone() {
        let keys = ["", "a/", "a/b/c", "a//d", "a/../e", "skip/x", "skip/y/z", "z\n", "z/ok"];
        let object = |key: &&str| Object { key: (*key).into(), ..Object::default() };
        let top = TreePath::default();
        let mut entries: Vec<Entry> = keys.iter().filter_map(|key| listed(&top, &object(key))).collect();
        entries.sort();
        let mut seen = Vec::new();
        let mut visit = |entry: Entry| {
            seen.push(format!("{} {}", entry.file_kind(), String::from_utf8_lossy(&entry.path)));
            Ok(*entry.path != *b"skip")
        };
        let mut walk = KeyWalk { visit: &mut visit, top: &top, inside: top.clone(), skipped: None };
        entries.into_iter().for_each(|entry| walk.pass(entry).unwrap());
        let expected = "directory a,other a//d,other a/../e,directory a/b,file a/b/c,directory skip,directory z,file z/ok,other z\n";
        assert_eq!(seen.join(","), expected);
    }
}
