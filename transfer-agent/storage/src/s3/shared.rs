//! The objects below a prefix, as a share reads them: a page or a range at a time, with nothing read ahead.

use std::{io, ops::Range, sync::Arc};

use bytes::{Bytes, BytesMut};
use futures_util::{StreamExt, stream::BoxStream};
use object_store::{GetOptions, ObjectStore, path::Path};

use super::{
    bucket::{Bucket, store_error},
    keys,
};
use crate::staging_name::is_staging;

#[derive(Clone, Debug, PartialEq)]
pub struct ObjectVersion {
    pub size: u64,
    /// When the store took it, in seconds since 1970.
    pub stored: i64,
    /// Without its quotes.
    pub etag: String,
}

/// Where a listing goes on.
#[derive(Clone, Copy)]
pub enum ListFrom<'a> {
    Start,
    After(&'a str),
    Token(&'a str),
}

pub struct ObjectPage {
    /// Each with its whole path. One that ends with a slash is a directory, and has no version.
    pub paths: Vec<(Vec<u8>, Option<ObjectVersion>)>,
    /// Keys that are no path.
    pub left_out: usize,
    pub next_token: Option<String>,
}

#[derive(Clone)]
pub struct SharedPrefix {
    pub(super) bucket: Arc<Bucket>,
    pub(super) prefix: String,
}

/// One version of an object.
pub struct SharedObject {
    bucket: Arc<Bucket>,
    key: Path,
    pub version: ObjectVersion,
    /// The answer that is being read, and what is left of it.
    body: Option<(BoxStream<'static, object_store::Result<Bytes>>, Range<u64>)>,
}

fn version(size: u64, stored: chrono::DateTime<chrono::Utc>, etag: Option<&str>) -> ObjectVersion {
    ObjectVersion { size, stored: stored.timestamp(), etag: etag.unwrap_or_default().trim_matches('"').into() }
}

fn check_path(path: &[u8]) -> io::Result<()> {
    let is_bad = |name: &[u8]| matches!(name, b"." | b"..") || is_staging(name);
    if path.split(|byte| *byte == b'/').any(is_bad) { Err(io::ErrorKind::NotFound.into()) } else { Ok(()) }
}

impl SharedPrefix {
    pub fn is_directory(&self, path: &[u8]) -> io::Result<bool> {
        check_path(path)?;
        self.bucket.has_any(&self.bucket.prefix_below(&self.prefix, path)?)
    }

    pub fn object(&self, path: &[u8]) -> io::Result<Option<SharedObject>> {
        check_path(path)?;
        let key = self.bucket.key_of(&self.prefix, path)?;
        let Some(head) = self.bucket.head(&key)? else { return Ok(None) };
        if keys::attributes(&head.attributes, head.meta.last_modified).1 {
            // Its body is only where the link leads.
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        let version = version(head.meta.size, head.meta.last_modified, head.meta.e_tag.as_deref());
        Ok(Some(SharedObject { bucket: self.bucket.clone(), key, version, body: None }))
    }

    /// The paths that begin with `start`, in the store's order. `shallow` gives directories in place of what is in them.
    pub fn page(&self, start: &[u8], shallow: bool, from: ListFrom, most: usize) -> io::Result<ObjectPage> {
        let (directory, name) = start.split_at(start.iter().rposition(|byte| *byte == b'/').map_or(0, |at| at + 1));
        check_path(directory)?;
        let prefix = self.bucket.prefix_below(&self.prefix, directory)? + &keys::encode_backslashes(name);
        let after = if let ListFrom::After(path) = from {
            format!("{}{}", self.prefix, keys::encode_backslashes(path.as_bytes()))
        } else {
            String::new()
        };
        let position = match from {
            ListFrom::Start => None,
            ListFrom::After(_) => Some(("start-after", &*after)),
            ListFrom::Token(token) => Some(("continuation-token", token)),
        };
        let listed = self.bucket.page_from(&prefix, shallow, position, most)?;
        let objects =
            listed.contents.iter().map(|it| (&it.key, Some(version(it.size, it.last_modified, it.e_tag.as_deref()))));
        let mut page =
            ObjectPage { paths: Vec::new(), left_out: 0, next_token: listed.next_continuation_token.clone() };
        for (rest, version) in objects.chain(listed.common_prefixes.iter().map(|it| (&it.prefix, None))) {
            let key = format!("{}{rest}", &prefix[self.prefix.len()..]);
            let is_marker = version.is_some() && (key.is_empty() || key.ends_with('/'));
            if is_marker || key.split('/').any(|name| is_staging(name.as_bytes())) || format!("{prefix}{rest}") == after
            {
                continue;
            }
            match keys::decode(key.strip_suffix('/').unwrap_or(&key)) {
                Some(path) if version.is_some() => page.paths.push((path.0, version)),
                Some(path) => page.paths.push(([&path.0[..], b"/"].concat(), None)),
                None => page.left_out += 1,
            }
        }
        Ok(page)
    }
}

impl SharedObject {
    fn changed() -> io::Error {
        io::Error::other("the object has changed")
    }

    /// Fails if its key no longer stands for this version.
    pub fn check(&self) -> io::Result<()> {
        let meta = self.bucket.head(&self.key)?.ok_or_else(Self::changed)?.meta;
        if version(meta.size, meta.last_modified, meta.e_tag.as_deref()) == self.version {
            Ok(())
        } else {
            Err(Self::changed())
        }
    }

    /// The first bytes of `wanted`, and about `most` of them. One request serves a run of such calls.
    pub fn read(&mut self, wanted: Range<u64>, most: usize) -> io::Result<Bytes> {
        let (mut body, left) = match self.body.take().filter(|(_, left)| left.start == wanted.start && !left.is_empty())
        {
            Some(open) => open,
            None => {
                let options = GetOptions { range: Some(wanted.clone().into()), ..GetOptions::default() };
                let answer = self.bucket.run(self.bucket.store.get_opts(&self.key, options))?;
                let meta = &answer.meta;
                if version(meta.size, meta.last_modified, meta.e_tag.as_deref()) != self.version {
                    return Err(Self::changed());
                }
                (answer.into_stream(), wanted)
            }
        };
        let (mut bytes, len) = (BytesMut::new(), (left.end - left.start).min(most as u64) as usize);
        self.bucket.runtime.block_on(async {
            while bytes.len() < len {
                bytes.extend_from_slice(&body.next().await.ok_or(io::ErrorKind::UnexpectedEof)?.map_err(store_error)?);
            }
            io::Result::Ok(())
        })?;
        self.body = Some((body, left.start + bytes.len() as u64..left.end));
        Ok(bytes.freeze())
    }
}
