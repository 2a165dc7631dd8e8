//! An object on its way into the store: in one request, or in parts if it is larger than one.
//!
//! Each request is signed over a SHA-256 of its body, which the store checks.

use std::{collections::BTreeMap, io, sync::Arc, time::Instant};

use bytes::Bytes;
use chrono::{DateTime, Utc};
use object_store::{
    Attribute, Attributes as Metadata, ObjectStoreExt, PutMode, PutMultipartOptions, PutOptions, PutPayload,
    multipart::{MultipartStore, PartId},
    path::Path,
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{
    bucket::{Bucket, RETRY_FOR, key},
    keys,
};
use crate::{
    entry::FileVersion,
    error::if_exists,
    traits::{BLOCK, StagedFile},
};

pub(super) const UPLOADS: &str = "uploads/";
const MAX_PARTS: u64 = 10_000;
const MAX_PART: u64 = 5 << 30;
/// Tells an object that this transfer has stored from any other.
const UPLOAD: Attribute = Attribute::Metadata(std::borrow::Cow::Borrowed("spanlease-upload"));
const ZEROS: usize = 1 << 20;

pub(super) fn part_size(size: u64) -> u64 {
    size.div_ceil(MAX_PARTS).max(1).next_multiple_of(BLOCK)
}

/// Kept in the staging while an upload is open, so that whoever cleans up can abort it.
#[derive(Serialize, Deserialize)]
pub(super) struct OpenUpload {
    version: u32,
    key: String,
    /// Empty until the store has named the upload.
    id: String,
}

impl OpenUpload {
    /// `written` is the record's time, by the store's clock.
    pub(super) fn abort_recorded(bucket: &Bucket, record: &[u8], written: DateTime<Utc>) -> io::Result<()> {
        let Ok(Self { version: 1, key, id }) = serde_json::from_slice(record) else { return Ok(()) };
        let key = Path::parse(key).map_err(io::Error::other)?;
        let abort = |id: &String| if_exists(bucket.run(bucket.store.abort_multipart(&key, id))).map(drop);
        if !id.is_empty() {
            return abort(&id);
        }
        // Its name was never heard. So it has no part, and was opened just after the record was written.
        let uploads = match bucket.uploads(&key) {
            Err(error) if error.kind() != io::ErrorKind::Other => {
                tracing::warn!("an empty upload may stay open, since uploads cannot be listed: {error}");
                return Ok(());
            }
            uploads => uploads?,
        };
        let soon = -1..=RETRY_FOR.as_secs().cast_signed();
        for upload in uploads {
            if upload.initiated.is_none_or(|initiated| soon.contains(&(initiated - written).num_seconds()))
                && if_exists(bucket.has_part(&key, &upload.upload_id))? == Some(false)
            {
                abort(&upload.upload_id)?;
            }
        }
        Ok(())
    }
}

pub(super) struct Upload {
    bucket: Arc<Bucket>,
    staging: String,
    /// That of the transfer's directory.
    prefix: String,
    key: Path,
    version: FileVersion,
    symlink: bool,
    part_size: u64,
    /// `None` if it fits one request.
    id: Option<String>,
    /// Its [`OpenUpload`]. That of an earlier attempt's upload goes with the rest of the staging.
    record: Option<Path>,
    /// The bytes that are yet to be sent, by offset.
    waiting: Mutex<BTreeMap<u64, Bytes>>,
    /// Those of the parts that have been sent.
    tags: Mutex<BTreeMap<u64, String>>,
}

impl Upload {
    pub(super) fn new(
        bucket: &Arc<Bucket>,
        staging: &str,
        prefix: &str,
        key: Path,
        version: &FileVersion,
    ) -> io::Result<Self> {
        // A store with a lower limit says so itself.
        if version.size > MAX_PARTS * MAX_PART {
            return Err(io::Error::other("an object has at most 10,000 parts of 5 GiB, which is 53.6 TB"));
        }
        Ok(Self {
            bucket: bucket.clone(),
            staging: staging.into(),
            prefix: prefix.into(),
            key,
            version: *version,
            symlink: false,
            part_size: part_size(version.size),
            id: None,
            record: None,
            waiting: Mutex::default(),
            tags: Mutex::default(),
        })
    }

    pub(super) fn of_symlink(self) -> Self {
        Self { symlink: true, ..self }
    }

    pub(super) fn started(mut self) -> io::Result<Self> {
        if self.version.size <= self.part_size {
            return Ok(self);
        }
        // The record comes first, or a crash would leave an upload that nobody knows of.
        let (mut record, began) = (self.new_record()?, Instant::now());
        self.write_record(&record)?;
        let options = PutMultipartOptions::from(self.metadata());
        self.id = Some(self.bucket.run(self.bucket.writer().create_multipart_opts(&self.key, options))?);
        if began.elapsed() >= self.bucket.timeout {
            // A try that stalled may have opened an upload too, so the record without a name stays.
            record = self.new_record()?;
        }
        self.write_record(&record).inspect_err(|_| self.discard())?;
        Ok(Self { record: Some(record), ..self })
    }

    pub(super) fn resumed(self, id: &str, tags: BTreeMap<u64, String>) -> Self {
        Self { id: Some(id.into()), tags: tags.into(), ..self }
    }

    fn new_record(&self) -> io::Result<Path> {
        key(&self.staging, format!("{UPLOADS}{:032x}", rand::random::<u128>()).as_bytes())
    }

    fn write_record(&self, record: &Path) -> io::Result<()> {
        let open = OpenUpload { version: 1, key: self.key.to_string(), id: self.handle() };
        self.bucket.put(record, serde_json::to_vec(&open)?.into(), PutOptions::default())
    }

    /// One that stays behind goes with the rest of the staging.
    fn forget_record(&self) {
        let _ = self.record.as_ref().map(|record| self.bucket.run(self.bucket.store.delete(record)));
    }

    /// The same for each attempt at one version of one file, and for nothing else.
    fn upload_marker(&self) -> String {
        // The text is spelt out, since objects hold its hash and a later release must come to the same one.
        let (FileVersion { attributes, size, change_id }, staging, key) = (self.version, &self.staging, &self.key);
        let attributes = format!("Attributes {{ mode: {}, modified: {:?} }}", attributes.mode, attributes.modified);
        let text =
            format!("{staging} {key} Facts {{ attributes: {attributes}, size: {size}, version: {change_id:?} }}");
        blake3::hash(text.as_bytes()).to_hex()[..32].into()
    }

    fn metadata(&self) -> Metadata {
        let mut metadata = keys::metadata(&self.version.attributes, self.symlink);
        metadata.insert(UPLOAD, self.upload_marker().into());
        metadata
    }

    /// A request whose answer was lost is repeated, and then refused because the first has taken effect.
    fn is_stored(&self) -> bool {
        let head = self.bucket.head(&self.key).ok().flatten();
        head.is_some_and(|head| {
            head.attributes.get(&UPLOAD).is_some_and(|upload_marker| upload_marker.as_ref() == self.upload_marker())
        })
    }

    fn store(&self, replace: bool) -> io::Result<()> {
        let Some(id) = &self.id else {
            let mode = if replace { PutMode::Overwrite } else { PutMode::Create };
            let options = PutOptions { mode, attributes: self.metadata(), ..PutOptions::default() };
            return self.bucket.put(&self.key, self.take(0)?, options);
        };
        let parts: Vec<PartId> = self.tags.lock().values().map(|tag| PartId { content_id: tag.clone() }).collect();
        if parts.len() as u64 != self.version.size.div_ceil(self.part_size) {
            return Err(io::Error::other("a part is missing"));
        }
        self.bucket.run(self.bucket.writer().complete_multipart(&self.key, id, parts)).map(drop)
    }

    fn take(&self, part: u64) -> io::Result<PutPayload> {
        let offsets = part * self.part_size..(part + 1) * self.part_size;
        let payload = PutPayload::from_iter(self.waiting.lock().extract_if(offsets, |_, _| true).map(|(_, it)| it));
        let whole = payload.content_length() as u64 == self.part_size.min(self.version.size - part * self.part_size);
        whole.then_some(payload).ok_or_else(|| io::Error::other("a part is incomplete"))
    }
}

impl StagedFile for Upload {
    fn handle(&self) -> String {
        self.id.clone().unwrap_or_default()
    }

    fn write(&self, offset: u64, bytes: Bytes) -> io::Result<()> {
        self.waiting.lock().insert(offset, bytes);
        Ok(())
    }

    fn write_hole(&self, offset: u64, len: u64) -> io::Result<()> {
        let zeros = Bytes::from(vec![0; ZEROS.min(len as usize)]);
        (0..len)
            .step_by(ZEROS)
            .try_for_each(|at| self.write(offset + at, zeros.slice(..ZEROS.min((len - at) as usize))))
    }

    fn sync_interval(&self, part: u64) -> io::Result<Option<String>> {
        let Some(id) = &self.id else { return Ok(None) };
        let sent = self.bucket.run(self.bucket.writer().put_part(&self.key, id, part as usize, self.take(part)?))?;
        self.tags.lock().insert(part, sent.content_id.clone());
        Ok(Some(sent.content_id))
    }

    fn finish(&self) -> io::Result<()> {
        Ok(())
    }

    fn place(&self, replace: bool) -> io::Result<()> {
        if !replace && self.bucket.head(&self.key)?.is_some() {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        self.store(replace).or_else(|error| if self.is_stored() { Ok(()) } else { Err(error) })?;
        self.forget_record();
        self.bucket.check_listed(&self.prefix, &self.key)
    }

    fn discard(&self) {
        let Some(id) = &self.id else { return };
        if self.bucket.run(self.bucket.store.abort_multipart(&self.key, id)).is_ok() {
            self.forget_record();
        }
    }
}
