//! A destination in an object store. An object appears whole or not at all, so only bookkeeping is staged.
//!
//! ```text
//! .spanlease-TASK/ATTEMPT-PAIR/N    the journal, in pieces; piece 0 is empty, and says that the pair has made its work directory
//! .spanlease-TASK/uploads/HASH      one for each multipart upload that is open
//! ```

use std::{
    collections::BTreeMap,
    io::{self, Read},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::{GetResult, ObjectStore, ObjectStoreExt, PutOptions, path::Path};
use uuid::Uuid;

use super::{
    bucket::{Bucket, checked_key, key},
    keys,
    tree::{S3Tree, identify, identity_of},
    upload::{OpenUpload, UPLOADS, Upload, part_size},
};
use crate::{
    entry::{Attributes, Entry, FileVersion, TreePath},
    error::if_exists,
    parallel::BatchRunner,
    staging_name::{AttemptId, CopyTarget, hidden_name},
    traits::{AncestorDir, Destination, StagedFile, Staging, Tree, WriteOptions},
};

/// How many pieces of a journal are in memory at once.
const PIECES: usize = 64;

struct S3Destination {
    tree: S3Tree,
    /// What the keys of its staging start with.
    staging: String,
    attempt_id: AttemptId,
    pieces: AtomicU64,
}

/// An empty object, which is deleted when this is dropped.
struct Probe(Arc<Bucket>, Path);

impl Drop for Probe {
    fn drop(&mut self) {
        let _ = self.0.run(self.0.store.delete(&self.1));
    }
}

fn unsupported(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, format!("an object store cannot {what}"))
}

fn staging_of(bucket: &Bucket, copy_target: &CopyTarget) -> io::Result<String> {
    Ok(format!("{}{}/", bucket.prefix_of(&copy_target.destination)?, copy_target.staging_name()))
}

pub(super) fn open(
    bucket: &Arc<Bucket>,
    copy_target: &CopyTarget,
    attempt_id: AttemptId,
) -> io::Result<Box<dyn Destination>> {
    if copy_target.atomic {
        return Err(unsupported("show a directory at once, so it takes no atomic copy"));
    }
    let prefix = bucket.prefix_of(&copy_target.destination)?;
    // Some stores destroy an object when a key is written below it.
    for (end, _) in prefix.match_indices('/').filter(|(end, _)| *end >= bucket.prefix.len()) {
        match bucket.head(&checked_key(prefix[..end].into())?) {
            Ok(Some(_)) => return Err(io::ErrorKind::NotADirectory.into()),
            // A policy may allow what is below a prefix, and nothing else.
            Err(error) if error.kind() != io::ErrorKind::PermissionDenied => return Err(error),
            _ => {}
        }
    }
    let tree = S3Tree { empty: !bucket.has_any(&prefix)?, ..S3Tree::new(bucket, prefix) };
    Ok(Box::new(S3Destination {
        tree,
        staging: staging_of(bucket, copy_target)?,
        attempt_id,
        pieces: AtomicU64::new(0),
    }))
}

pub(super) fn remove_staging(bucket: &Bucket, copy_target: &CopyTarget) -> io::Result<()> {
    let staging = staging_of(bucket, copy_target)?;
    for page in bucket.pages(&staging) {
        let mut keys: Vec<Path> = Vec::new();
        for object in page?.iter().filter(|object| !object.key.is_empty() && !object.key.ends_with('/')) {
            let key = key(&staging, object.key.as_bytes())?;
            if object.key.starts_with(UPLOADS) {
                let abort = |record: Bytes| OpenUpload::abort_recorded(bucket, &record, object.last_modified);
                if_exists(bucket.get(&key))?.map_or(Ok(()), abort)?;
            }
            keys.push(key);
        }
        bucket.run(bucket.store.delete_stream(stream::iter(keys).map(Ok).boxed()).try_collect::<Vec<_>>())?;
    }
    Ok(())
}

impl S3Destination {
    fn piece(&self, attempt_id: AttemptId, number: u64) -> io::Result<Path> {
        key(&self.staging, format!("{attempt_id}/{number}").as_bytes())
    }

    fn read_pieces(&self, prefix: &str, read: &mut dyn FnMut(&mut dyn Read) -> io::Result<()>) -> io::Result<()> {
        let (bucket, mut runner) = (&self.tree.bucket, BatchRunner::of(&self.tree));
        for page in bucket.pages(prefix) {
            let mut pieces = page?;
            pieces.retain(|piece| piece.size > 0 && !piece.key.starts_with(UPLOADS));
            for pieces in pieces.chunks(PIECES) {
                for piece in runner.map(pieces, |piece| if_exists(bucket.get(&key(prefix, piece.key.as_bytes())?))) {
                    read(&mut &*piece?.unwrap_or_default())?;
                }
            }
        }
        Ok(())
    }

    fn upload(&self, path: &TreePath, version: &FileVersion) -> io::Result<Upload> {
        Upload::new(&self.tree.bucket, &self.staging, &self.tree.prefix, self.tree.key(path)?, version)
    }
}

impl Destination for S3Destination {
    fn tree(&self) -> &dyn Tree {
        &self.tree
    }

    fn is_published(&self) -> bool {
        false
    }

    fn is_empty(&self) -> bool {
        self.tree.empty
    }

    fn takes_stripes(&self) -> bool {
        true
    }

    fn checkpoint_interval(&self, size: u64) -> u64 {
        part_size(size)
    }

    fn free_bytes(&self, _: &TreePath) -> io::Result<u64> {
        Ok(u64::MAX)
    }

    fn ancestor_dirs(&self) -> io::Result<Vec<AncestorDir>> {
        let S3Tree { bucket, prefix, .. } = &self.tree;
        let ancestor = |end: usize| {
            let rest = keys::decode(prefix[end..].trim_end_matches('/')).unwrap_or_default();
            AncestorDir { file_id: identify(bucket, &prefix[..end]), destination: rest.clone(), probe: rest }
        };
        Ok([0].into_iter().chain(prefix.match_indices('/').map(|(at, _)| at + 1)).map(ancestor).collect())
    }

    fn create_probe(&self, directory: &TreePath, id: Uuid) -> io::Result<Box<dyn Send>> {
        let (bucket, key) = (&self.tree.bucket, self.tree.key(&directory.join(hidden_name(id).as_bytes()))?);
        bucket.put(&key, Bytes::new().into(), PutOptions::default())?;
        Ok(Box::new(Probe(bucket.clone(), key)))
    }

    /// A store tells what it allows only by doing it.
    fn check_writable(&self, path: &TreePath) -> io::Result<()> {
        if path.is_empty() { self.create_probe(path, Uuid::new_v4()).map(drop) } else { self.tree.key(path).map(drop) }
    }

    /// There is no fence here. A writer that lives on can add only whole, verified objects.
    fn take_over(&self, read: &mut dyn FnMut(&mut dyn Read) -> io::Result<()>) -> io::Result<()> {
        if self.attempt_id.attempt > 1 { self.read_pieces(&self.staging, read) } else { Ok(()) }
    }

    fn staged_bytes(&self, path: &TreePath, handle: &str, bytes: u64) -> Option<u64> {
        self.tree.key(path).and_then(|key| self.tree.bucket.has_part(&key, handle)).ok()?.then_some(bytes)
    }

    fn begin(&self, _: WriteOptions) -> io::Result<Box<dyn Staging>> {
        let tree = S3Tree::new(&self.tree.bucket, self.tree.prefix.clone());
        Ok(Box::new(Self {
            tree,
            staging: self.staging.clone(),
            attempt_id: self.attempt_id,
            pieces: AtomicU64::new(0),
        }))
    }
}

impl Staging for S3Destination {
    fn tree(&self) -> &dyn Tree {
        &self.tree
    }

    fn create_work_dir(&self) -> io::Result<()> {
        if self.pieces.load(Ordering::Relaxed) == 0 { self.append_journal(&[]) } else { Ok(()) }
    }

    fn sees_pair(&self, pair: u8) -> bool {
        let entered =
            self.piece(AttemptId { pair, ..self.attempt_id }, 0).and_then(|piece| self.tree.bucket.head(&piece));
        entered.is_ok_and(|head| head.is_some())
    }

    fn append_journal(&self, notes: &[u8]) -> io::Result<()> {
        let (bucket, piece) =
            (&self.tree.bucket, self.piece(self.attempt_id, self.pieces.fetch_add(1, Ordering::Relaxed))?);
        bucket.put(&piece, notes.to_vec().into(), PutOptions::default())
    }

    fn read_journal(&self, pair: u8, read: &mut dyn FnMut(&mut dyn Read) -> io::Result<()>) -> io::Result<()> {
        self.read_pieces(&format!("{}{}/", self.staging, AttemptId { pair, ..self.attempt_id }), read)
    }

    fn create(&self, path: &TreePath, version: &FileVersion) -> io::Result<Arc<dyn StagedFile>> {
        Ok(Arc::new(self.upload(path, version)?.started()?))
    }

    fn reopen(
        &self,
        path: &TreePath,
        version: &FileVersion,
        handle: &str,
        part_tags: &BTreeMap<u64, String>,
    ) -> io::Result<Arc<dyn StagedFile>> {
        Ok(Arc::new(self.upload(path, version)?.resumed(handle, part_tags.clone())))
    }

    fn join(&self, path: &TreePath, version: &FileVersion, handle: &str) -> io::Result<Arc<dyn StagedFile>> {
        self.reopen(path, version, handle, &BTreeMap::new())
    }

    fn symlink(&self, path: &TreePath, target: &[u8], attributes: Attributes) -> io::Result<Arc<dyn StagedFile>> {
        let version = FileVersion { attributes, size: target.len() as u64, change_id: Default::default() };
        let upload = self.upload(path, &version)?.of_symlink();
        upload.write(0, Bytes::copy_from_slice(target))?;
        Ok(Arc::new(upload))
    }

    fn hard_link(&self, _: &TreePath, _: &TreePath) -> io::Result<Arc<dyn StagedFile>> {
        Err(unsupported("give an object a second name"))
    }

    /// An object is durable once the store has acknowledged it.
    fn sync_directories(&self) -> io::Result<()> {
        Ok(())
    }

    fn set_attributes(&self, _: &Entry, _: &Entry) -> io::Result<()> {
        Err(unsupported("change an object's metadata"))
    }

    /// Directories exist only in the keys of what is in them.
    fn finish_directory(&self, _: &Entry, _: bool) -> io::Result<()> {
        Ok(())
    }

    fn remove(&self, entry: &Entry) -> io::Result<bool> {
        let (bucket, key) = (&self.tree.bucket, self.tree.key(&entry.path)?);
        let listed = (entry.size(), entry.attributes.modified.0);
        // Not every store lists ETags.
        let has_tag = |tag: &str| [tag, ""].map(|tag| identity_of(tag).inode).contains(&entry.file_id.inode);
        let same = bucket.head(&key)?.is_some_and(|GetResult { meta, .. }| {
            (meta.size, meta.last_modified.timestamp()) == listed && has_tag(meta.e_tag.as_deref().unwrap_or_default())
        });
        if same { bucket.run(bucket.store.delete(&key)).map(|()| true) } else { Ok(false) }
    }
}
