//! An object on its way into the store: in one request, or in parts if it is larger than one.
//!
//! Each request is signed over a SHA-256 of its body, which the store checks.

use std::{collections::BTreeMap, io, sync::Arc};

use bytes::Bytes;
use object_store::{
    ObjectStore, ObjectStoreExt, PutMode, PutMultipartOptions, PutOptions, PutPayload,
    multipart::{MultipartStore, PartId},
    path::Path,
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Bucket, key, keys};
use crate::storage::{BLOCK, Draft, Facts, if_there};

pub(super) const UPLOADS: &str = "uploads/";
const MAX_PARTS: u64 = 10_000;
const MAX_OBJECT: u64 = 5 << 40;
const ZEROS: usize = 1 << 20;

/// Kept in the staging while an upload is open, so that whoever cleans up can abort it.
#[derive(Serialize, Deserialize)]
pub(super) struct OpenUpload {
    version: u32,
    key: String,
    id: String,
}

impl OpenUpload {
    pub(super) fn abort_recorded(bucket: &Bucket, record: &[u8]) -> io::Result<()> {
        let Ok(Self { version: 1, key, id }) = serde_json::from_slice(record) else { return Ok(()) };
        let key = Path::parse(key).map_err(io::Error::other)?;
        if_there(bucket.run(bucket.store.abort_multipart(&key, &id))).map(drop)
    }
}

pub(super) struct Upload {
    bucket: Arc<Bucket>,
    staging: String,
    key: Path,
    facts: Facts,
    symlink: bool,
    part_size: u64,
    /// `None` if it fits one request.
    id: Option<String>,
    /// By part: the bytes that are yet to be sent, and the tags of those that have been.
    waiting: Mutex<BTreeMap<u64, Vec<Bytes>>>,
    tags: Mutex<BTreeMap<u64, String>>,
}

impl Upload {
    pub(super) fn new(bucket: &Arc<Bucket>, staging: &str, key: Path, facts: &Facts) -> io::Result<Self> {
        if facts.size > MAX_OBJECT {
            return Err(io::Error::other("an object has at most 5 TiB"));
        }
        Ok(Self {
            bucket: bucket.clone(),
            staging: staging.into(),
            key,
            facts: *facts,
            symlink: false,
            part_size: facts.size.div_ceil(MAX_PARTS).max(1).next_multiple_of(BLOCK),
            id: None,
            waiting: Mutex::default(),
            tags: Mutex::default(),
        })
    }

    pub(super) fn of_symlink(self) -> Self {
        Self { symlink: true, ..self }
    }

    pub(super) fn started(mut self) -> io::Result<Self> {
        if self.facts.size > self.part_size {
            let Bucket { store, .. } = &*self.bucket;
            let options = PutMultipartOptions::from(keys::metadata(&self.facts.attributes, false));
            let id = self.bucket.run(store.create_multipart_opts(&self.key, options))?;
            let record = serde_json::to_vec(&OpenUpload { version: 1, key: self.key.to_string(), id: id.clone() })?;
            self.id = Some(id);
            self.bucket.run(store.put(&self.record()?, record.into())).inspect_err(|_| self.discard())?;
        }
        Ok(self)
    }

    pub(super) fn resumed(self, id: &str, tags: &[String]) -> Self {
        Self { id: Some(id.into()), tags: Mutex::new((0..).zip(tags.iter().cloned()).collect()), ..self }
    }

    fn record(&self) -> io::Result<Path> {
        let name = blake3::hash(self.handle().as_bytes()).to_hex();
        key(&self.staging, format!("{UPLOADS}{}", &name[..32]).as_bytes())
    }

    /// One that stays behind goes with the rest of the staging.
    fn forget_record(&self) {
        let _ = self.record().and_then(|record| self.bucket.run(self.bucket.store.delete(&record)));
    }

    fn take(&self, part: u64) -> io::Result<PutPayload> {
        let payload = PutPayload::from_iter(self.waiting.lock().remove(&part).unwrap_or_default());
        let whole = payload.content_length() as u64 == self.part_size.min(self.facts.size - part * self.part_size);
        whole.then_some(payload).ok_or_else(|| io::Error::other("a part is incomplete"))
    }
}

impl Draft for Upload {
    fn handle(&self) -> String {
        self.id.clone().unwrap_or_default()
    }

    fn stride(&self) -> u64 {
        self.part_size
    }

    fn write(&self, offset: u64, bytes: Bytes) -> io::Result<()> {
        self.waiting.lock().entry(offset / self.part_size).or_default().push(bytes);
        Ok(())
    }

    fn write_hole(&self, offset: u64, len: u64) -> io::Result<()> {
        let zeros = Bytes::from(vec![0; ZEROS.min(len as usize)]);
        (0..len)
            .step_by(ZEROS)
            .try_for_each(|at| self.write(offset + at, zeros.slice(..ZEROS.min((len - at) as usize))))
    }

    fn secure(&self, end: u64) -> io::Result<Option<String>> {
        let (Some(id), part) = (&self.id, end.saturating_sub(1) / self.part_size) else { return Ok(None) };
        let sent = self.bucket.run(self.bucket.store.put_part(&self.key, id, part as usize, self.take(part)?))?;
        self.tags.lock().insert(part, sent.content_id.clone());
        Ok(Some(sent.content_id))
    }

    fn seal(&self) -> io::Result<()> {
        self.secure(self.facts.size).map(drop)
    }

    fn place(&self, replace: bool) -> io::Result<()> {
        let (bucket, store) = (&self.bucket, &self.bucket.store);
        if !replace && bucket.head(&self.key)?.is_some() {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        let Some(id) = &self.id else {
            let options = PutOptions {
                mode: if replace { PutMode::Overwrite } else { PutMode::Create },
                attributes: keys::metadata(&self.facts.attributes, self.symlink),
                ..PutOptions::default()
            };
            return bucket.run(store.put_opts(&self.key, self.take(0)?, options)).map(drop);
        };
        let parts: Vec<PartId> = self.tags.lock().values().map(|tag| PartId { content_id: tag.clone() }).collect();
        if parts.len() as u64 != self.facts.size.div_ceil(self.part_size) {
            return Err(io::Error::other("a part is missing"));
        }
        bucket.run(store.complete_multipart(&self.key, id, parts))?;
        self.forget_record();
        Ok(())
    }

    fn discard(&self) {
        let Some(id) = &self.id else { return };
        if self.bucket.run(self.bucket.store.abort_multipart(&self.key, id)).is_ok() {
            self.forget_record();
        }
    }
}
