//! Chooses the back end for an agent's `--root`, and makes the checks that hold for every back end.

use std::{io, os::unix::ffi::OsStrExt, path::Path, sync::Arc};

use object_store::aws::AmazonS3Builder;
use spanlease_model::{
    Page, RootedPath,
    capacity::SelfTest,
    inert,
    options::Links,
    problem::{Code, Failure},
};

use crate::{
    entry::{Entry, TreePath},
    error::failure,
    local::{Folder, FollowingTree, LocalBackend, Root, Versions, by_writing, open_destination},
    s3::{S3Backend, SharedPrefix},
    self_test::by_reading,
    spill::ScratchDir,
    staging_name::{AttemptId, CopyTarget, is_staging},
    traits::{Backend, Destination, Tree},
};

pub struct Storage {
    backend: Option<Box<dyn Backend>>,
    /// Set if the back end is a file system, whose descriptors a share reads directly.
    local_root: Option<Arc<Root>>,
    /// The same for a bucket.
    bucket: Option<S3Backend>,
    read_only: bool,
    pub scratch: ScratchDir,
}

impl Storage {
    /// `root` is a directory, or `s3://BUCKET/PREFIX`. `state_dir` is the agent's own directory.
    pub async fn open(root: Option<&Path>, read_only: bool, state_dir: &Path) -> Result<Self, Failure> {
        let mut storage =
            Self { backend: None, local_root: None, bucket: None, read_only, scratch: ScratchDir(state_dir.into()) };
        let Some(root) = root else { return Ok(storage) };
        let unusable = |error| Failure::new(Code::InvalidRequest, format!("--root {}: {error}", root.display()));
        storage.backend = Some(match root.as_os_str().as_bytes().split_at_checked(5) {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case(b"s3://") => {
                let bucket = S3Backend::open(rest, AmazonS3Builder::from_env(), &storage.scratch).await;
                Box::new(storage.bucket.insert(bucket.map_err(unusable)?).clone())
            }
            _ => {
                let root = Arc::new(Root::open(root, &storage.scratch).map_err(unusable)?);
                storage.local_root = Some(root.clone());
                Box::new(LocalBackend::new(root))
            }
        });
        Ok(storage)
    }

    /// Opens `BUCKET/PREFIX` with this client's address and credentials, and not those of the environment.
    pub async fn open_bucket(root: &str, client: AmazonS3Builder, state_dir: &Path) -> io::Result<Self> {
        let scratch = ScratchDir(state_dir.into());
        let backend = S3Backend::open(root.as_bytes(), client, &scratch).await?;
        Ok(Self {
            backend: Some(Box::new(backend.clone())),
            local_root: None,
            bucket: Some(backend),
            read_only: false,
            scratch,
        })
    }

    fn backend(&self) -> io::Result<&dyn Backend> {
        self.backend
            .as_deref()
            .ok_or_else(|| io::Error::new(io::ErrorKind::PermissionDenied, "the agent has no --root"))
    }

    /// Why the root is out of reach just now, in words that name no file.
    pub fn unavailable_reason(&self) -> Option<String> {
        self.backend.as_ref()?.unavailable_reason()
    }

    /// What the root is on, and whether that name means something on this machine alone.
    pub fn volume_name(&self) -> Option<(String, bool)> {
        self.backend.as_ref()?.volume_name()
    }

    /// A file system that may be written to gets this staging, once `before_writing` has succeeded. A bucket is only read, since
    /// it may keep every version of an object.
    pub fn self_test(
        &self,
        copy_target: &CopyTarget,
        before_writing: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<SelfTest> {
        if self.backend.is_none() {
            return Ok(SelfTest::new());
        }
        self.unavailable_reason().map_or(Ok(()), |reason| Err(io::Error::other(reason)))?;
        let writable = self.local_root.as_ref().filter(|_| !self.read_only);
        match writable.map(|root| by_writing(root, copy_target, before_writing)).transpose()?.flatten() {
            Some(figures) => Ok(figures),
            None => Ok(by_reading(&*self.tree(&RootedPath::default())?.0)),
        }
    }

    /// Why a transfer's directory is out of reach: a file system that was mounted at, above or below it has gone.
    ///
    /// One below it counts if it `matters`, which is told its path from there and whether its mount point is left.
    pub fn unmounted(&self, path: &RootedPath, matters: &dyn Fn(&TreePath, bool) -> bool) -> Option<String> {
        self.backend.as_ref()?.unmounted(path, matters)
    }

    /// For a guest, whom a link in an inbox would lead out of it.
    pub fn refuse_links(&self, path: &RootedPath) -> io::Result<()> {
        if self.backend()?.follows_link(path) {
            return Err(io::Error::new(
                io::ErrorKind::PermissionDenied,
                "a guest's path may not go through a symbolic link",
            ));
        }
        Ok(())
    }

    /// The directory at `path` or, if that names something else, its directory and its name there.
    pub fn tree(&self, path: &RootedPath) -> io::Result<(Box<dyn Tree>, Option<TreePath>)> {
        self.backend()?.tree(path)
    }

    /// The same, with these of its links replaced by what they lead to. A bucket's stay as they are.
    pub fn tree_following(&self, path: &RootedPath, links: Links) -> io::Result<(Box<dyn Tree>, Option<TreePath>)> {
        let (plain, only) = self.tree(path)?;
        let Some(root) = self.local_root.as_ref().filter(|_| links != Links::Keep) else { return Ok((plain, only)) };
        // Whatever a single link leads to is outside what is copied.
        let (directory, links) = match path.split_last().filter(|_| only.is_some()) {
            Some((parent, _)) => (parent, Links::Follow),
            None => (path.clone(), links),
        };
        Ok((Box::new(FollowingTree::new(root, &directory, plain, links)?), only))
    }

    /// What a path below `directory` leads to, from the root and with no link on the way.
    pub fn resolve(&self, directory: &RootedPath, below: &[u8]) -> io::Result<TreePath> {
        self.local_root()?.resolve(&[directory.relative().as_bytes(), b"/", below].concat())
    }

    /// For a path that begins with the root's own, and so was most likely written as the gateway knows it: what was meant.
    pub fn without_root(&self, path: &RootedPath) -> Option<RootedPath> {
        self.local_root.as_ref()?.without_own_path(path)
    }

    /// Explains an error about a path that a user gave.
    pub fn path_failure(&self, what: &str, path: &RootedPath, error: &io::Error) -> Failure {
        let mut failure = failure(format_args!("{what}{}", inert(path.to_string())), error);
        if let Some(meant) = self.without_root(path).filter(|_| failure.code == Code::NotFound) {
            failure.detail += &format!("; a path starts at the agent's --root, so try {}", inert(meant.to_string()));
        }
        failure
    }

    fn local_root(&self) -> io::Result<&Arc<Root>> {
        self.backend()?;
        let unsupported =
            || io::Error::new(io::ErrorKind::Unsupported, "this needs a root in a file system, and not in S3");
        self.local_root.as_ref().ok_or_else(unsupported)
    }

    /// The directories beside an atomic copy's, whose [destination](Self::destination) has been opened.
    pub fn versions(&self, copy_target: &CopyTarget) -> io::Result<Versions> {
        Ok(Versions::new(self.local_root()?, copy_target))
    }

    /// The same as that destination, as if its directory were not there yet.
    pub fn replacement(&self, copy_target: &CopyTarget, attempt_id: AttemptId) -> io::Result<Box<dyn Destination>> {
        open_destination(self.local_root()?, copy_target, attempt_id, true)
    }

    /// The same as [`Self::tree`], as a descriptor. Only a file system has one.
    pub fn open_folder<'p>(&self, path: &'p RootedPath) -> io::Result<(Folder, Option<&'p str>)> {
        self.local_root()?.source(path)
    }

    /// What a bucket has in its place. `None` in a file system.
    pub fn shared_prefix(&self, path: &RootedPath) -> io::Result<Option<SharedPrefix>> {
        self.bucket.as_ref().map(|bucket| bucket.shared_prefix(path)).transpose()
    }

    /// Nothing is written yet. `writes` is false for a destination that will only be read.
    pub fn destination(
        &self,
        copy_target: &CopyTarget,
        attempt_id: AttemptId,
        writes: bool,
    ) -> io::Result<Box<dyn Destination>> {
        if writes && self.read_only {
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, "the agent runs with --read-only"));
        }
        // Otherwise one transfer could write another's journal, which is trusted.
        if copy_target.destination.components().any(|name| is_staging(name.as_bytes())) {
            return Err(io::Error::new(
                io::ErrorKind::PermissionDenied,
                "this is inside a transfer's staging directory",
            ));
        }
        self.backend()?.destination(copy_target, attempt_id)
    }

    /// Removes all of a transfer's staging, from every attempt and every pair.
    pub fn remove_staging(&self, copy_target: &CopyTarget) -> io::Result<()> {
        self.backend()?.remove_staging(copy_target)
    }

    /// One page of a directory. The entries' paths are their names.
    pub fn list(&self, path: &RootedPath, cursor: Option<&str>, limit: usize) -> io::Result<Page<Entry>> {
        self.backend()?.list(path, cursor, limit)
    }
}
