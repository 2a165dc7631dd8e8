//! Finds two of the source's names that the destination takes for one, as storage does that ignores letter case, how an
//! accent is spelt, or a dot at the end. The second would overwrite the first.

use std::{
    borrow::Cow,
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    io,
};

use spanlease_model::inert;
use spanlease_storage::{Entry, ScratchDir, SpillFile, SpillWriter, Tree, TreePath};
use unicode_normalization::UnicodeNormalization;

/// The same for all the spellings of a path that some storage is known to take for one.
fn folded(path: &[u8]) -> Cow<'_, [u8]> {
    let is_padded = |name: &[u8]| name.ends_with(b".") || name.ends_with(b" ");
    if path.iter().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase())
        && !path.split(|&it| it == b'/').any(is_padded)
    {
        return path.into();
    }
    let text = String::from_utf8_lossy(path).nfkd().collect::<String>().to_uppercase().to_lowercase();
    text.split('/').map(|name| name.trim_end_matches(['.', ' '])).collect::<Vec<_>>().join("/").into_bytes().into()
}

/// Whether looking up two paths has found one entry of one directory.
fn is_same_entry(tree: &dyn Tree, a: &Entry, b: &Entry) -> io::Result<bool> {
    let visible_attributes =
        |it: &Entry| (it.file_kind(), it.size(), it.attributes, it.file_id.changed, it.file_id.device);
    let Some((depth, names)) = a.path.names().zip(b.path.names()).enumerate().find(|(_, (a, b))| a != b) else {
        return Ok(false);
    };
    if visible_attributes(a) != visible_attributes(b) {
        return Ok(false);
    }
    if a.file_id.inode == b.file_id.inode && a.linked_inode().is_none() && !a.file_id.is_volume {
        return Ok(true);
    }
    // They may be hard links, or the storage may make up an inode number for each spelling.
    let directory = a.path.ancestors().take(depth).last().unwrap_or_default();
    Ok(folded(&a.path) == folded(&b.path) && !tree.lists_both(&directory, names.into())?)
}

/// An entry shares one of these with any other name that leads to it.
fn keys(hasher: &RandomState, entry: &Entry) -> (Option<u64>, u64) {
    let by_inode = entry.linked_inode().is_none().then(|| hasher.hash_one((entry.file_id.device, entry.file_id.inode)));
    (by_inode, hasher.hash_one(folded(&entry.path)))
}

pub(crate) fn collision_message(first: &TreePath) -> String {
    format!("the destination takes it for the source's {}; rename one of them", inert(&first.0))
}

/// Takes what a destination has under the source's names, in order. Each entry of an open directory costs about 40
/// bytes.
pub(crate) struct CollisionDetector {
    hasher: RandomState,
    paths: SpillWriter<TreePath>,
    /// Each directory that leads here, with the places of its entries in `paths`.
    open: Vec<(TreePath, HashMap<u64, u64>)>,
}

impl CollisionDetector {
    pub(crate) fn new(scratch: &ScratchDir) -> io::Result<Self> {
        Ok(Self { hasher: RandomState::new(), paths: SpillWriter::new(scratch)?, open: Vec::new() })
    }

    /// The earlier name under which it has been found already.
    pub(crate) fn earlier_name(&mut self, tree: &dyn Tree, existing: &Entry) -> io::Result<Option<TreePath>> {
        while self.open.pop_if(|(directory, _)| !existing.path.is_below(directory)).is_some() {}
        if self.open.last().is_none_or(|(directory, _)| **directory != *existing.path.split().0) {
            self.open.push((existing.path.parent(), HashMap::new()));
        }
        let ((by_inode, by_name), depth) = (keys(&self.hasher, existing), self.open.len() - 1);
        let known = &mut self.open[depth].1;
        for offset in by_inode.iter().chain([&by_name]).filter_map(|key| known.get(key)) {
            let path = self.paths.get(*offset)?;
            // The directory may be changing, so both are looked at again.
            if let [Ok(Some(first)), Ok(Some(second))] = [&path, &existing.path].map(|path| tree.stat(path))
                && is_same_entry(tree, &first, &second)?
            {
                return Ok(Some(path));
            }
        }
        // A name that is as it folds sorts after its capitals, and needs no second key.
        let needs_name = by_inode.is_none() || *folded(&existing.path) != *existing.path;
        known.extend(by_inode.into_iter().chain(needs_name.then_some(by_name)).map(|key| (key, self.paths.offset())));
        self.paths.push(&existing.path).map(|()| None)
    }
}

/// For each of these entries of the destination, another of the source's `paths` that leads to it.
pub(crate) fn other_names(
    tree: &dyn Tree,
    entries: &[&Entry],
    paths: &SpillFile<(TreePath, bool)>,
) -> io::Result<Vec<Option<TreePath>>> {
    let (hasher, mut sought, mut found) =
        (RandomState::new(), HashMap::<u64, Vec<usize>>::new(), vec![None; entries.len()]);
    for (number, entry) in entries.iter().enumerate() {
        let (by_inode, by_name) = keys(&hasher, entry);
        by_inode.into_iter().chain([by_name]).for_each(|key| sought.entry(key).or_default().push(number));
    }
    for path in paths.read() {
        let Ok(Some(other)) = tree.stat(&path?.0) else { continue };
        let (by_inode, by_name) = keys(&hasher, &other);
        for &number in by_inode.iter().chain([&by_name]).filter_map(|key| sought.get(key)).flatten() {
            if found[number].is_none() && is_same_entry(tree, entries[number], &other)? {
                found[number] = Some(other.path.clone());
            }
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_that_storage_takes_for_one_fold_alike() {
        for (a, b) in [("A.jpg", "a.jpg"), ("caf\u{e9}", "CAFE\u{301}"), ("a./b ", "a/b"), ("Straße", "STRASSE")] {
            assert_eq!(folded(a.as_bytes()), folded(b.as_bytes()));
        }
        assert_ne!(folded(b"cafe"), folded("café".as_bytes()));
    }
}
