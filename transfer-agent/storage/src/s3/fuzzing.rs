//! Fuzzes the keys and metadata of objects.

use chrono::DateTime;
use object_store::{Attribute, Attributes as Metadata};

use super::keys::{attributes, decode, encode, metadata};
use crate::entry::TreePath;

/// Every valid path has a key that gives it back, and attributes outlast being stored again.
pub fn object(input: &[u8]) {
    let key = encode(input);
    assert!(!key.contains(|c: char| c.is_ascii_control()));
    assert_eq!(decode(&key), Some(TreePath(input.into())).filter(TreePath::is_valid));
    let Ok(text) = str::from_utf8(input) else { return };
    assert!(decode(text).is_none_or(|path| path.is_valid()));
    let given = ["mtime", "spanlease-mode"].map(|name| (Attribute::Metadata(name.into()), text.to_owned()));
    let (read, symlink) = attributes(&Metadata::from_iter(given), DateTime::UNIX_EPOCH);
    let (again, still) = attributes(&metadata(&read, symlink), DateTime::UNIX_EPOCH);
    assert_eq!((again.modified, again.mode, still), (read.modified, read.file_mode(), symlink));
}
