//! A root in an S3-compatible object store. Its address and credentials come from the agent's environment.
//!
//! It owns the keys below `.spanlease-TASK/` and the open multipart uploads. A crash loses the parts that were still in
//! memory. An upload is recorded before it is opened, so none is left that cannot be found and aborted.

mod absence;
mod bucket;
mod destination;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzzing;
mod http_client;
mod key_lookup;
mod keys;
mod listing;
mod reader;
mod shared;
mod tree;
mod upload;

use std::{io, sync::Arc};

use object_store::aws::AmazonS3Builder;
use spanlease_model::{Page, RootedPath};

use self::bucket::Bucket;
pub use self::shared::{ListFrom, ObjectPage, ObjectVersion, SharedObject, SharedPrefix};
use crate::{
    entry::{Entry, TreePath},
    spill::ScratchDir,
    staging_name::{AttemptId, CopyTarget},
    traits::{Backend, Destination, Tree},
};

#[derive(Clone)]
pub(crate) struct S3Backend(Arc<Bucket>);

impl S3Backend {
    /// `root` is what follows `s3://`. A store that is down is waited for, but one that refuses is an error.
    pub(crate) async fn open(root: &[u8], client: AmazonS3Builder, scratch: &ScratchDir) -> io::Result<Self> {
        let bucket = Bucket::configure(str::from_utf8(root).map_err(io::Error::other)?, client, scratch)?;
        match bucket.probe().await {
            Err(error) if error.kind() != io::ErrorKind::Other => return Err(error),
            Err(error) => tracing::warn!("{error}; transfers will wait for it"),
            Ok(()) => {}
        }
        Ok(Self(bucket.into()))
    }

    pub(crate) fn shared_prefix(&self, path: &RootedPath) -> io::Result<SharedPrefix> {
        Ok(SharedPrefix { bucket: self.0.clone(), prefix: self.0.prefix_of(path)? })
    }
}

impl Backend for S3Backend {
    fn unavailable_reason(&self) -> Option<String> {
        self.0.unavailable_reason()
    }

    fn volume_name(&self) -> Option<(String, bool)> {
        Some((format!("{} {}", self.0.url, self.0.name), false))
    }

    fn tree(&self, path: &RootedPath) -> io::Result<(Box<dyn Tree>, Option<TreePath>)> {
        tree::open(&self.0, path)
    }

    fn destination(&self, copy_target: &CopyTarget, attempt_id: AttemptId) -> io::Result<Box<dyn Destination>> {
        destination::open(&self.0, copy_target, attempt_id)
    }

    fn remove_staging(&self, copy_target: &CopyTarget) -> io::Result<()> {
        destination::remove_staging(&self.0, copy_target)
    }

    fn list(&self, path: &RootedPath, cursor: Option<&str>, limit: usize) -> io::Result<Page<Entry>> {
        tree::list(&self.0, path, cursor, limit)
    }
}
