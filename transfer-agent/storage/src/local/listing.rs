//! A directory's entries for `ls`, a page at a time.
//!
//! A directory is read and sorted once, for its first page. A cursor is the last name of a page, so it is still good
//! when that listing has been dropped.

use std::{
    collections::VecDeque,
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use spanlease_model::{Page, RootedPath};

use super::{folder::Folder, root::Root, tree::entry};
use crate::{
    entry::{Entry, TreePath},
    error::if_exists,
    spill::{ExternalSorter, SpillFile, SpillWriter},
    staging_name::is_staging,
};

const MAX_POSITIONS: usize = 64;
const POSITION_LIFETIME: Duration = Duration::from_secs(60);

/// Where in a directory's sorted names a page has ended.
struct PagePosition {
    directory: (u64, u64),
    after: TreePath,
    names: Arc<SpillFile<TreePath>>,
    offset: u64,
    made: Instant,
}

/// The newest position is first.
#[derive(Default)]
pub(super) struct ListingCache(Mutex<VecDeque<PagePosition>>);

impl ListingCache {
    pub(super) fn page(
        &self,
        root: &Root,
        path: &RootedPath,
        cursor: Option<&str>,
        limit: usize,
    ) -> io::Result<Page<Entry>> {
        let (folder, only) = root.source(path)?;
        if let Some(name) = only {
            return Ok(Page { items: vec![entry(&folder, TreePath(name.into()))?], next_cursor: None });
        }
        let (directory, after) =
            (folder.identity()?, TreePath(percent_decode_str(cursor.unwrap_or_default()).collect()));
        let (names, offset) = match self.find(directory, &after) {
            Some(found) => found,
            None => (Arc::new(sorted_names(root, &folder, &after)?), 0),
        };
        let mut rest = names.read_from(offset);
        let page = rest.by_ref().take(limit).collect::<io::Result<Vec<_>>>()?;
        let offset = rest.offset();
        let next_cursor = page.last().filter(|_| rest.next().is_some()).map(|last| {
            self.add(PagePosition { directory, after: last.clone(), names, offset, made: Instant::now() });
            percent_encode(last, NON_ALPHANUMERIC).to_string()
        });
        let found = |name: TreePath| {
            if_exists(entry(&folder, name.clone())).unwrap_or_else(|error| Some(Entry::unreadable(name, error)))
        };
        Ok(Page { items: page.into_iter().filter_map(found).collect(), next_cursor })
    }

    fn find(&self, directory: (u64, u64), after: &TreePath) -> Option<(Arc<SpillFile<TreePath>>, u64)> {
        let mut positions = self.0.lock();
        positions.retain(|it| it.made.elapsed() < POSITION_LIFETIME);
        positions
            .iter()
            .find(|it| (it.directory, &it.after) == (directory, after))
            .map(|it| (it.names.clone(), it.offset))
    }

    fn add(&self, position: PagePosition) {
        let mut positions = self.0.lock();
        positions.push_front(position);
        positions.truncate(MAX_POSITIONS);
    }
}

fn sorted_names(root: &Root, folder: &Folder, after: &TreePath) -> io::Result<SpillFile<TreePath>> {
    let (mut sorter, mut names) = (ExternalSorter::new(&root.scratch), SpillWriter::new(&root.scratch)?);
    for name in folder.names()? {
        let name = TreePath(name?);
        if name > *after && !is_staging(&name) {
            let heap = name.len();
            sorter.push(name, heap)?;
        }
    }
    sorter.finish()?.try_for_each(|name| names.push(&name?))?;
    names.finish()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::{local::LocalBackend, spill::ScratchDir, traits::Backend};

    #[tokio::test]
    async fn a_directory_is_read_once_for_all_its_pages_and_a_cursor_outlasts_the_agent() {
        let (dir, state) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let open = || LocalBackend::new(Root::open(dir.path(), &ScratchDir(state.path().into())).unwrap().into());
        let (root, top) = (open(), "/".parse().unwrap());
        let names: Vec<String> = (100..200).map(|number| number.to_string()).collect();
        names.iter().for_each(|name| fs::write(dir.path().join(name), "").unwrap());
        let rest_from = |root: &LocalBackend, mut cursor: Option<String>| {
            let mut listed = Vec::new();
            while let Some(after) = cursor {
                let page = root.list(&top, Some(&after), 7).unwrap();
                listed.extend(page.items.into_iter().map(|entry| String::from_utf8(entry.path.0).unwrap()));
                cursor = page.next_cursor;
            }
            listed
        };
        let cursor = root.list(&top, None, 7).unwrap().next_cursor;
        fs::write(dir.path().join("late"), "").unwrap();
        assert_eq!(rest_from(&root, cursor.clone()), names[7..]);
        assert_eq!(rest_from(&open(), cursor), [&names[7..], &["late".into()]].concat());
    }
}
