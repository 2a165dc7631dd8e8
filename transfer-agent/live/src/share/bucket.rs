//! A share's files and directories in a bucket.

use std::io;

use spanlease_storage::{ListFrom, ObjectVersion, SharedPrefix};

use super::wire::{Entry, KeyPage, KeyQuery, MAX_KEYS, Position, Version};

pub(super) fn version(object: &ObjectVersion) -> Version {
    Version::new(object.size, object.stored, (object.size, &object.etag))
}

pub(super) struct Listing {
    share: SharedPrefix,
    /// Empty, or ends with a slash.
    path: Vec<u8>,
    /// `None` at the end.
    token: Option<Option<String>>,
}

impl Listing {
    pub(super) fn new(share: SharedPrefix, path: &[u8]) -> Self {
        Self { share, path: if path.is_empty() { Vec::new() } else { [path, b"/"].concat() }, token: Some(None) }
    }

    /// Empty at the end.
    pub(super) fn next_run(&mut self) -> io::Result<Vec<Entry>> {
        while let Some(token) = self.token.take() {
            let page = self.share.page(
                &self.path,
                true,
                token.as_deref().map_or(ListFrom::Start, ListFrom::Token),
                MAX_KEYS,
            )?;
            self.token = page.next_token.map(Some);
            let entry = |(path, object): (Vec<u8>, Option<ObjectVersion>)| {
                let name = path.strip_prefix(&self.path[..])?;
                let (size, modified) = object.map_or((None, 0), |it| (Some(it.size), it.stored));
                Some(Entry { name: name.strip_suffix(b"/").unwrap_or(name).into(), size, modified })
            };
            let mut run = Vec::from_iter(page.paths.into_iter().filter_map(entry));
            if !run.is_empty() {
                run.sort_unstable_by(|a, b| a.name.cmp(&b.name));
                return Ok(run);
            }
        }
        Ok(Vec::new())
    }
}

/// A page that is not the last has a key, after which an older client can go on.
pub(super) fn keys(share: &SharedPrefix, query: &KeyQuery) -> io::Result<KeyPage> {
    let mut page = KeyPage { next: Some(query.from.clone()), ..KeyPage::default() };
    while let Some(position) = page.next.take_if(|_| page.keys.is_empty()) {
        let from = match &position {
            Position::After(key) if key.is_empty() => ListFrom::Start,
            Position::After(key) => ListFrom::After(key),
            Position::Token(token) => ListFrom::Token(token),
        };
        let found = share.page(query.prefix.as_bytes(), query.is_shallow, from, query.most)?;
        let count = found.paths.len() + found.left_out;
        let key = |(path, object): (Vec<u8>, Option<ObjectVersion>)| {
            Some((String::from_utf8(path).ok()?, object.as_ref().map(version)))
        };
        page.keys.extend(found.paths.into_iter().filter_map(key));
        page.is_incomplete |= page.keys.len() < count;
        page.next = found.next_token.map(Position::Token);
    }
    Ok(page)
}
