//! Finds out from one listing that many neighbouring names are free, which would take two requests for each.

use std::collections::{BTreeMap, HashSet};

use super::{bucket::Bucket, keys, listing::LARGEST_PAGE};
use crate::{entry::TreePath, parallel::BatchRunner};

/// What all the names start with. A store takes a prefix only in whole characters.
fn common_start(names: &[String]) -> &str {
    let (Some(first), Some(last)) = (names.iter().min(), names.iter().max()) else { return "" };
    let shared = first.chars().zip(last.chars()).take_while(|(a, b)| a == b);
    &first[..shared.map(|(shared, _)| shared.len_utf8()).sum()]
}

/// Those of one directory's names that are taken. `None` if one page does not say. Stores differ in the order of their
/// listings, so only a whole one proves anything.
fn taken(bucket: &Bucket, prefix: &str, directory: &[u8], names: &[String]) -> Option<HashSet<String>> {
    let (directory, start) = (bucket.prefix_below(prefix, directory).ok()?, common_start(names));
    let page = bucket.page(&format!("{directory}{start}"), true, None, LARGEST_PAGE).ok()?;
    let found = page.contents.iter().map(|it| &it.key).chain(page.common_prefixes.iter().map(|it| &it.prefix));
    let found = found.map(|rest| format!("{start}{}", rest.trim_end_matches('/')));
    page.next_continuation_token.is_none().then(|| found.collect())
}

pub(super) fn known_absent(bucket: &Bucket, prefix: &str, paths: &[&TreePath], mut runner: BatchRunner) -> Vec<bool> {
    // A backslash has two spellings, and some stores hide directories with names like the others here.
    let is_plain = |name: &[u8]| !name.contains(&b'\\') && !name.starts_with(b".") && !name.ends_with(b".versions");
    let mut directories = BTreeMap::<&[u8], (Vec<usize>, Vec<String>)>::new();
    for (index, path) in paths.iter().enumerate().filter(|(_, path)| path.names().all(is_plain)) {
        let (indexes, names) = directories.entry(path.split().0).or_default();
        indexes.push(index);
        names.push(keys::encode(path.split().1));
    }
    let directories = Vec::from_iter(directories);
    let found = runner.map(&directories, |(directory, (_, names))| taken(bucket, prefix, directory, names));
    let mut absent = vec![false; paths.len()];
    for ((_, (indexes, names)), taken) in directories.iter().zip(found) {
        for (&index, name) in indexes.iter().zip(names) {
            absent[index] = taken.as_ref().is_some_and(|taken| !taken.contains(name));
        }
    }
    absent
}
