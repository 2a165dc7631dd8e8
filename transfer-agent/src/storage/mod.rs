//! The endpoint's files, in a file system or an object store. Nothing outside the root can be touched.

mod entry;
mod local;
pub(crate) mod s3;
mod tree;

use std::{io, os::unix::ffi::OsStrExt, sync::Arc};

use spanlease_model::{
    Page, RootedPath,
    problem::{Code, Failure},
};
use uuid::Uuid;

pub(crate) use self::{
    entry::*,
    local::{Folder, file_type},
    tree::*,
};
use crate::{Config, spool::Scratch};

/// Files are hashed, checked and resumed in blocks of this size.
pub(crate) const BLOCK: u64 = 8 << 20;

/// Only a page's first write through a memory map changes its file's times, until the page has been written back.
/// That takes half a minute by default, so the times of a file that has not changed for this long show any write.
pub(crate) const WRITEBACK_WITHIN_S: i64 = 600;

pub(crate) struct Storage {
    root: Option<Root>,
    read_only: bool,
    pub(crate) scratch: Scratch,
}

enum Root {
    Local(Arc<local::Root>),
    S3(Arc<s3::Bucket>),
}

/// Where a transfer writes.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct Site {
    pub(crate) task: Uuid,
    pub(crate) destination: RootedPath,
    pub(crate) atomic: bool,
}

impl Site {
    fn staging_name(&self) -> String {
        hidden_name(self.task)
    }
}

/// For a staging or a probe. Listings leave it out.
fn hidden_name(id: Uuid) -> String {
    format!("{STAGING_PREFIX}{id}")
}

/// Explains a storage error about `what`.
pub(crate) fn failure(what: impl std::fmt::Display, error: &io::Error) -> Failure {
    let code = match error.kind() {
        io::ErrorKind::NotFound => Code::NotFound,
        io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => Code::Forbidden,
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Code::NoSpace,
        io::ErrorKind::NotADirectory | io::ErrorKind::Unsupported => Code::InvalidRequest,
        io::ErrorKind::AlreadyExists => Code::AlreadyExists,
        _ => Code::StorageError,
    };
    Failure::new(code, format!("{what}: {error}"))
}

/// What is not there is `None`.
fn if_there<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

impl Storage {
    pub(crate) async fn open(config: &Config) -> anyhow::Result<Self> {
        let scratch = Scratch(config.dir.clone());
        let root = match &config.root {
            None => None,
            Some(root) => {
                let opened = match root.as_os_str().as_bytes().split_at_checked(5) {
                    Some((scheme, rest)) if scheme.eq_ignore_ascii_case(b"s3://") => {
                        s3::Bucket::open(rest, &scratch).await.map(|bucket| Root::S3(bucket.into()))
                    }
                    _ => local::Root::open(root, &scratch).map(|root| Root::Local(root.into())),
                };
                let unusable =
                    |error| Failure::new(Code::InvalidRequest, format!("--root {}: {error}", root.display()));
                Some(opened.map_err(unusable)?)
            }
        };
        Ok(Self { root, read_only: config.read_only, scratch })
    }

    #[cfg(test)]
    pub(crate) fn with_bucket(self, endpoint: &str, root: &str) -> Self {
        Self { root: Some(Root::S3(s3::Bucket::at(endpoint, root, &self.scratch).into())), ..self }
    }

    fn root(&self) -> io::Result<&Root> {
        self.root.as_ref().ok_or_else(|| io::Error::new(io::ErrorKind::PermissionDenied, "the agent has no --root"))
    }

    /// Why the root is out of reach just now, in words that name no file.
    pub(crate) fn absence(&self) -> Option<String> {
        match self.root.as_ref()? {
            Root::Local(root) => root.absence(),
            Root::S3(bucket) => bucket.absence(),
        }
    }

    /// Why a transfer's directory is out of reach: a file system that was mounted at, above or below it has gone.
    ///
    /// One below it counts if it `matters`, which is told its path from there and whether its mount point is left.
    pub(crate) fn unmounted(&self, path: &RootedPath, matters: &dyn Fn(&TreePath, bool) -> bool) -> Option<String> {
        match self.root.as_ref()? {
            Root::Local(root) => root.unmounted(path, matters),
            Root::S3(_) => None,
        }
    }

    /// For a guest, whom a link in an inbox would lead out of it.
    pub(crate) fn refuse_links(&self, path: &RootedPath) -> io::Result<()> {
        match self.root()? {
            Root::Local(root) if root.real_path(path.relative()) != root.real_path(".").join(path.relative()) => Err(
                io::Error::new(io::ErrorKind::PermissionDenied, "a guest's path may not go through a symbolic link"),
            ),
            _ => Ok(()),
        }
    }

    /// The directory at `path` or, if that names something else, its directory and its name there.
    pub(crate) fn source<'p>(&self, path: &'p RootedPath) -> io::Result<(Folder, Option<&'p str>)> {
        match self.root()? {
            Root::Local(root) => root.source(path),
            Root::S3(_) => {
                Err(io::Error::new(io::ErrorKind::Unsupported, "this needs a root in a file system, and not in S3"))
            }
        }
    }

    /// The same as [`Self::source`], in any storage.
    pub(crate) fn tree(&self, path: &RootedPath) -> io::Result<(Box<dyn Tree>, Option<TreePath>)> {
        match self.root()? {
            Root::Local(root) => root.tree(path),
            Root::S3(bucket) => bucket.tree(path),
        }
    }

    /// Nothing is written yet. `writes` is false for a destination that will only be read.
    pub(crate) fn destination(&self, site: &Site, turn: Turn, writes: bool) -> io::Result<Box<dyn Destination>> {
        if writes && self.read_only {
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, "the agent runs with --read-only"));
        }
        // Otherwise one transfer could write another's journal, which is trusted.
        if site.destination.components().any(|name| is_staging(name.as_bytes())) {
            return Err(io::Error::new(
                io::ErrorKind::PermissionDenied,
                "this is inside a transfer's staging directory",
            ));
        }
        match self.root()? {
            Root::Local(root) => root.destination(site, turn),
            Root::S3(bucket) => bucket.destination(site, turn),
        }
    }

    /// Removes all of a transfer's staging, from every attempt and every pair.
    pub(crate) fn remove_staging(&self, site: &Site) -> io::Result<()> {
        match self.root()? {
            Root::Local(root) => root.remove_staging(site),
            Root::S3(bucket) => bucket.remove_staging(site),
        }
    }

    /// One page of a directory. The entries' paths are their names.
    pub(crate) fn list(&self, path: &RootedPath, cursor: Option<&str>, limit: usize) -> io::Result<Page<Entry>> {
        match self.root()? {
            Root::Local(root) => root.list(path, cursor, limit),
            Root::S3(bucket) => bucket.list(path, cursor, limit),
        }
    }
}
