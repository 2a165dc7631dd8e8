//! A destination in an object store. An object appears whole or not at all, so only bookkeeping is staged.
//!
//! ```text
//! .spanlease-TASK/ATTEMPT-PAIR/N    the journal, in pieces; piece 0 is empty, and says that the pair has entered
//! .spanlease-TASK/uploads/HASH      one for each multipart upload that is open
//! ```

use std::{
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
    upload::{OpenUpload, UPLOADS, Upload},
};
use crate::{
    entry::{Attributes, Entry, Facts, TreePath},
    error::if_there,
    parallel::Pool,
    staging_name::{Site, Turn, hidden_name},
    traits::{Anchor, Destination, Draft, Layout, Staging, Tree},
};

/// How many pieces of a journal are in memory at once.
const PIECES: usize = 64;

struct S3Destination {
    tree: S3Tree,
    /// What the keys of its staging start with.
    staging: String,
    turn: Turn,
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

fn staging_of(bucket: &Bucket, site: &Site) -> io::Result<String> {
    Ok(format!("{}{}/", bucket.prefix_of(&site.destination)?, site.staging_name()))
}

pub(super) fn open(bucket: &Arc<Bucket>, site: &Site, turn: Turn) -> io::Result<Box<dyn Destination>> {
    if site.atomic {
        return Err(unsupported("show a directory at once, so it takes no atomic copy"));
    }
    let prefix = bucket.prefix_of(&site.destination)?;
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
    Ok(Box::new(S3Destination { tree, staging: staging_of(bucket, site)?, turn, pieces: AtomicU64::new(0) }))
}

pub(super) fn remove_staging(bucket: &Bucket, site: &Site) -> io::Result<()> {
    let staging = staging_of(bucket, site)?;
    for page in bucket.pages(&staging) {
        let mut keys: Vec<Path> = Vec::new();
        for object in page?.iter().filter(|object| !object.key.is_empty() && !object.key.ends_with('/')) {
            let key = key(&staging, object.key.as_bytes())?;
            if object.key.starts_with(UPLOADS) {
                let abort = |record: Bytes| OpenUpload::abort_recorded(bucket, &record, object.last_modified);
                if_there(bucket.get(&key))?.map_or(Ok(()), abort)?;
            }
            keys.push(key);
        }
        bucket.run(bucket.store.delete_stream(stream::iter(keys).map(Ok).boxed()).try_collect::<Vec<_>>())?;
    }
    Ok(())
}

impl S3Destination {
    fn piece(&self, turn: Turn, number: u64) -> io::Result<Path> {
        key(&self.staging, format!("{turn}/{number}").as_bytes())
    }

    fn upload(&self, path: &TreePath, facts: &Facts) -> io::Result<Upload> {
        Upload::new(&self.tree.bucket, &self.staging, &self.tree.prefix, self.tree.key(path)?, facts)
    }
}

impl Destination for S3Destination {
    fn tree(&self) -> &dyn Tree {
        &self.tree
    }

    fn is_published(&self) -> bool {
        false
    }

    fn free_bytes(&self, _: &TreePath) -> io::Result<u64> {
        Ok(u64::MAX)
    }

    fn anchors(&self) -> io::Result<Vec<Anchor>> {
        let S3Tree { bucket, prefix, .. } = &self.tree;
        let anchor = |end: usize| {
            let rest = keys::decode(prefix[end..].trim_end_matches('/')).unwrap_or_default();
            Anchor { identity: identify(bucket, &prefix[..end]), destination: rest.clone(), probe: rest }
        };
        Ok([0].into_iter().chain(prefix.match_indices('/').map(|(at, _)| at + 1)).map(anchor).collect())
    }

    fn plant_probe(&self, directory: &TreePath, id: Uuid) -> io::Result<Box<dyn Send>> {
        let (bucket, key) = (&self.tree.bucket, self.tree.key(&directory.join(hidden_name(id).as_bytes()))?);
        bucket.put(&key, Bytes::new().into(), PutOptions::default())?;
        Ok(Box::new(Probe(bucket.clone(), key)))
    }

    /// A store tells what it allows only by doing it.
    fn check_writable(&self, path: &TreePath) -> io::Result<()> {
        if path.is_empty() { self.plant_probe(path, Uuid::new_v4()).map(drop) } else { self.tree.key(path).map(drop) }
    }

    /// There is no fence here. A writer that lives on can add only whole, verified objects.
    fn take_over(&self, read: &mut dyn FnMut(&mut dyn Read) -> io::Result<()>) -> io::Result<()> {
        let (bucket, mut pool) = (&self.tree.bucket, Pool::default());
        for page in bucket.pages(&self.staging).take(if self.turn.attempt > 1 { usize::MAX } else { 0 }) {
            let mut pieces = page?;
            pieces.retain(|piece| piece.size > 0 && !piece.key.starts_with(UPLOADS));
            for pieces in pieces.chunks(PIECES) {
                for piece in pool.map(pieces, |piece| if_there(bucket.get(&key(&self.staging, piece.key.as_bytes())?)))
                {
                    read(&mut &*piece?.unwrap_or_default())?;
                }
            }
        }
        Ok(())
    }

    fn holds(&self, path: &TreePath, handle: &str, bytes: u64) -> Option<u64> {
        self.tree.key(path).and_then(|key| self.tree.bucket.has_part(&key, handle)).ok()?.then_some(bytes)
    }

    fn begin(&self, _: Layout) -> io::Result<Box<dyn Staging>> {
        let tree = S3Tree::new(&self.tree.bucket, self.tree.prefix.clone());
        Ok(Box::new(Self { tree, staging: self.staging.clone(), turn: self.turn, pieces: AtomicU64::new(0) }))
    }
}

impl Staging for S3Destination {
    fn tree(&self) -> &dyn Tree {
        &self.tree
    }

    fn enter(&self) -> io::Result<()> {
        if self.pieces.load(Ordering::Relaxed) == 0 { self.note(&[]) } else { Ok(()) }
    }

    fn sees(&self, pair: u8) -> bool {
        let entered = self.piece(Turn { pair, ..self.turn }, 0).and_then(|piece| self.tree.bucket.head(&piece));
        entered.is_ok_and(|head| head.is_some())
    }

    fn note(&self, notes: &[u8]) -> io::Result<()> {
        let (bucket, piece) = (&self.tree.bucket, self.piece(self.turn, self.pieces.fetch_add(1, Ordering::Relaxed))?);
        bucket.put(&piece, notes.to_vec().into(), PutOptions::default())
    }

    fn create(&self, path: &TreePath, facts: &Facts) -> io::Result<Arc<dyn Draft>> {
        Ok(Arc::new(self.upload(path, facts)?.started()?))
    }

    fn reopen(&self, path: &TreePath, facts: &Facts, handle: &str, receipts: &[String]) -> io::Result<Arc<dyn Draft>> {
        Ok(Arc::new(self.upload(path, facts)?.resumed(handle, receipts)))
    }

    fn symlink(&self, path: &TreePath, target: &[u8], attributes: Attributes) -> io::Result<Arc<dyn Draft>> {
        let facts = Facts { attributes, size: target.len() as u64, version: Default::default() };
        let upload = self.upload(path, &facts)?.of_symlink();
        upload.write(0, Bytes::copy_from_slice(target))?;
        Ok(Arc::new(upload))
    }

    fn hard_link(&self, _: &TreePath, _: &TreePath) -> io::Result<Arc<dyn Draft>> {
        Err(unsupported("give an object a second name"))
    }

    /// An object is durable once the store has acknowledged it.
    fn settle(&self) -> io::Result<()> {
        Ok(())
    }

    fn touch(&self, _: &Entry, _: &Entry) -> io::Result<()> {
        Err(unsupported("change an object's metadata"))
    }

    /// Directories exist only in the keys of what is in them.
    fn close_directory(&self, _: &Entry, _: bool) -> io::Result<()> {
        Ok(())
    }

    fn remove(&self, entry: &Entry) -> io::Result<bool> {
        let (bucket, key) = (&self.tree.bucket, self.tree.key(&entry.path)?);
        let listed = (entry.size(), entry.attributes.modified.0);
        // Not every store lists ETags.
        let has_tag = |tag: &str| [identity_of(tag), identity_of("")].contains(&entry.identity);
        let same = bucket.head(&key)?.is_some_and(|GetResult { meta, .. }| {
            (meta.size, meta.last_modified.timestamp()) == listed && has_tag(meta.e_tag.as_deref().unwrap_or_default())
        });
        if same { bucket.run(bucket.store.delete(&key)).map(|()| true) } else { Ok(false) }
    }

    fn publish(&self) -> io::Result<()> {
        Err(unsupported("rename a directory"))
    }
}
