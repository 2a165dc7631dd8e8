//! Finds the key of a path, where that depends on the store.
//!
//! Some stores take a backslash for a slash, so a new name has it escaped. Others keep it, and hold such names from
//! other tools and earlier releases. A name that the store lists with its backslash therefore stays as it is.

use std::io;

use object_store::path::Path;
use spanlease_model::RootedPath;

use super::{
    bucket::{Bucket, checked_key},
    keys,
};

impl Bucket {
    /// `prefix` is that of the name's directory.
    fn escape(&self, prefix: &str, name: &[u8]) -> io::Result<String> {
        let plain = format!("{prefix}{}", keys::encode(name));
        if !name.contains(&b'\\') {
            return Ok(plain);
        }
        let escaped = format!("{prefix}{}", keys::encode_backslashes(name));
        match self.is_listed(&plain)? {
            false => Ok(escaped),
            true if self.is_listed(&escaped)? => {
                Err(io::Error::other("the bucket has this name twice, with its backslash escaped and not"))
            }
            true => Ok(plain),
        }
    }

    /// What the keys below a directory start with. `path` leads to it from `prefix`, and may be empty.
    pub(super) fn prefix_below(&self, prefix: &str, path: &[u8]) -> io::Result<String> {
        let mut names = path.split(|&byte| byte == b'/').filter(|name| !name.is_empty());
        names.try_fold(prefix.into(), |prefix: String, name| Ok(self.escape(&prefix, name)? + "/"))
    }

    pub(super) fn prefix_of(&self, directory: &RootedPath) -> io::Result<String> {
        self.prefix_below(&self.prefix, directory.components().collect::<Vec<_>>().join("/").as_bytes())
    }

    /// The key of a file, whether or not it exists.
    pub(super) fn key_of(&self, prefix: &str, path: &[u8]) -> io::Result<Path> {
        let mut key = self.prefix_below(prefix, path)?;
        key.pop();
        checked_key(key)
    }

    /// SeaweedFS stores an object below a directory with one of these names, but leaves the directory out of listings,
    /// so a copy back would lack it. `key` must exist, and start with `prefix`.
    pub(super) fn check_listed(&self, prefix: &str, key: &Path) -> io::Result<()> {
        let key = key.as_ref();
        for (end, _) in key.match_indices('/').filter(|(end, _)| *end >= prefix.len()) {
            let name = key[..end].rsplit('/').next().unwrap_or_default();
            if (name == ".uploads" || name.ends_with(".versions")) && !self.is_listed(&key[..end])? {
                return Err(io::Error::other(
                    "the object store hides directories named .uploads or *.versions, so it could not be copied back",
                ));
            }
        }
        Ok(())
    }
}
