//! A shared directory as S3 lists it: its files' paths in the order of their bytes, a page at a time.

use std::{
    collections::{BinaryHeap, VecDeque},
    ffi::OsStr,
    io,
    os::unix::ffi::OsStrExt,
    path::Path,
    sync::Arc,
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use rustix::fs::FileType;
use spanlease_storage::{Folder, file_type, is_staging};

use super::{
    directory::SharedDirectory,
    files::version,
    wire::{KeyPage, KeyQuery, MAX_KEY, Position, Version},
};

/// One reading of a directory keeps the first so many names that are wanted, which bounds its memory.
const RUN: usize = if cfg!(test) { 5 } else { 100_000 };
/// The latest runs of this many names or more are kept, since each page would otherwise read the whole directory again.
const WORTH_KEEPING: usize = if cfg!(test) { 3 } else { 2000 };
const KEPT_RUNS: usize = 4;
/// A directory's time says whether it has changed only once that time is older than this.
const SETTLED_AFTER: Duration = Duration::from_secs(2);
/// A page ends after so many directories, though it is not full.
const MAX_DIRECTORIES: usize = 20_000;

/// A directory's names from `from` on, in order. A subdirectory's ends with a slash.
struct Run {
    directory: Version,
    from: String,
    names: Vec<String>,
    is_last: bool,
    is_incomplete: bool,
}

#[derive(Default)]
pub(super) struct RecentRuns(Mutex<VecDeque<Arc<Run>>>);

impl RecentRuns {
    fn find(&self, directory: &Version, from: &str) -> Option<Arc<Run>> {
        let covers =
            |run: &Run| *run.from <= *from && (run.is_last || run.names.last().is_some_and(|last| **last > *from));
        self.0.lock().iter().find(|run| run.directory == *directory && covers(run)).cloned()
    }

    fn keep(&self, run: &Arc<Run>) {
        if run.names.len() >= WORTH_KEEPING && run.directory.time() + SETTLED_AFTER < SystemTime::now() {
            let mut runs = self.0.lock();
            runs.push_front(run.clone());
            runs.truncate(KEPT_RUNS);
        }
    }
}

struct Walk<'a> {
    share: &'a SharedDirectory,
    recent: &'a RecentRuns,
    query: &'a KeyQuery,
    after: &'a str,
    page: KeyPage,
    /// The devices and inodes of the directories that it is in, so that a link back to one is not followed for ever.
    inside: Vec<(u64, u64)>,
    directories: usize,
}

pub(super) fn is_gone(error: &io::Error) -> bool {
    use io::ErrorKind::*;
    matches!(error.kind(), NotFound | NotADirectory | InvalidFilename | InvalidInput)
        || error.raw_os_error() == Some(rustix::io::Errno::LOOP.raw_os_error())
}

impl Walk<'_> {
    /// What has gone, or may not be read, is left out. Any other error must not pass for a shorter listing.
    fn found<T>(&mut self, result: io::Result<T>) -> io::Result<Option<T>> {
        match result {
            Err(error) if is_gone(&error) => Ok(None),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                self.page.is_incomplete = true;
                Ok(None)
            }
            result => result.map(Some),
        }
    }

    fn read_run(&mut self, folder: &Folder, path: &Path, directory: Version, from: &str) -> io::Result<Arc<Run>> {
        let (mut first, mut is_last, mut is_incomplete) = (BinaryHeap::new(), true, false);
        for entry in rustix::fs::Dir::read_from(folder)? {
            let entry = entry?;
            let mut is_directory = entry.file_type() == FileType::Directory;
            let name = entry.file_name().to_bytes();
            if matches!(name, b"." | b"..") || is_staging(name) {
                continue;
            }
            if matches!(entry.file_type(), FileType::Symlink | FileType::Unknown) {
                let stat = self.share.stat(folder, path, name);
                is_directory = self.found(stat)?.is_some_and(|stat| file_type(&stat) == FileType::Directory);
            }
            let Ok(name) = str::from_utf8(name) else {
                is_incomplete = true;
                continue;
            };
            first.extend(Some(format!("{name}{}", if is_directory { "/" } else { "" })).filter(|name| **name >= *from));
            if first.len() > RUN {
                is_last = first.pop().is_none();
            }
        }
        let run =
            Arc::new(Run { directory, from: from.into(), names: first.into_sorted_vec(), is_last, is_incomplete });
        self.recent.keep(&run);
        Ok(run)
    }

    /// `prefix` is the directory's key, and `start` is what its names must begin with. False once the page has ended.
    fn directory(&mut self, prefix: &str, start: &str) -> io::Result<bool> {
        let path = Path::new(OsStr::from_bytes(prefix.trim_end_matches('/').as_bytes()));
        let opened = self.share.locate(path).and_then(|(folder, name)| folder.child(&name));
        let Some(folder) = self.found(opened)? else { return Ok(true) };
        let stat = rustix::fs::fstat(&folder)?;
        if self.inside.contains(&(stat.st_dev, stat.st_ino)) {
            return Ok(true);
        }
        self.inside.push((stat.st_dev, stat.st_ino));
        let resumes = self.after.strip_prefix(prefix).and_then(|rest| rest.split_inclusive('/').next());
        let (directory, mut from, mut done) = (version(&stat), resumes.unwrap_or_default().max(start).to_owned(), None);
        loop {
            let run = match self.recent.find(&directory, &from) {
                Some(run) => run,
                None => {
                    let read = self.read_run(&folder, path, directory.clone(), &from);
                    let Some(run) = self.found(read)? else { break };
                    run
                }
            };
            self.page.is_incomplete |= run.is_incomplete;
            let names = run.names[run.names.partition_point(|name| *name < from)..].iter();
            for name in names.filter(|name| Some(*name) != done.as_ref()).take_while(|name| name.starts_with(start)) {
                if !self.entry(&folder, path, format!("{prefix}{name}"), name)? {
                    return Ok(false);
                }
            }
            let Some(last) = run.names.last().filter(|last| !run.is_last && last.starts_with(start)) else { break };
            (from, done) = (last.clone(), Some(last.clone()));
        }
        self.inside.pop();
        Ok(true)
    }

    fn entry(&mut self, folder: &Folder, path: &Path, key: String, name: &str) -> io::Result<bool> {
        let (is_directory, is_new) = (name.ends_with('/'), *key > *self.after);
        if key.len() > MAX_KEY {
            self.page.is_incomplete = true;
            return Ok(true);
        }
        if is_directory && !self.query.is_shallow {
            self.directories += 1;
            if is_new && self.directories > MAX_DIRECTORIES {
                self.page.next = Some(Position::After(key));
                return Ok(false);
            }
            return if is_new || self.after.starts_with(&key) { self.directory(&key, "") } else { Ok(true) };
        }
        if !is_new {
            return Ok(true);
        }
        let stat = if is_directory { None } else { Some(self.share.stat(folder, path, name.as_bytes())) };
        let version = match stat.map(|stat| self.found(stat)).transpose()? {
            Some(Some(stat)) if file_type(&stat) == FileType::RegularFile => Some(version(&stat)),
            Some(_) => return Ok(true),
            None => None,
        };
        if self.page.keys.len() >= self.query.most {
            self.page.next = self.page.keys.last().map(|(key, _)| Position::After(key.clone()));
            return Ok(false);
        }
        self.page.keys.push((key, version));
        Ok(true)
    }
}

/// The prefix has no empty name, and none that is `.` or `..`, before its last slash.
pub(super) fn keys(share: &SharedDirectory, recent: &RecentRuns, query: &KeyQuery) -> io::Result<KeyPage> {
    let Position::After(after) = &query.from else {
        return Err(io::Error::other("the continuation token is another share's"));
    };
    let (directory, start) = query.prefix.split_at(query.prefix.rfind('/').map_or(0, |at| at + 1));
    let mut walk = Walk { share, recent, query, after, page: KeyPage::default(), inside: Vec::new(), directories: 0 };
    walk.directory(directory, start).map(|_| walk.page)
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeSet, fs};

    use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};
    use spanlease_model::{RootedPath, options::Links};
    use spanlease_storage::Storage;

    use super::*;

    #[tokio::test]
    async fn pages_of_any_size_give_what_a_sorted_list_of_the_paths_would() {
        let (dir, state, mut rng) =
            (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap(), StdRng::seed_from_u64(1));
        let path = |rng: &mut StdRng| {
            let names = ["a", "a-1", "a.b", "a0", "b", "b b", "ab", "é", "z", "Z"];
            Vec::from_iter((0..rng.random_range(1..4)).map(|_| *names.choose(rng).unwrap())).join("/")
        };
        let mut files = BTreeSet::new();
        for key in Vec::from_iter((0..400).map(|_| path(&mut rng))) {
            let file = dir.path().join(&key);
            if key.contains('/')
                && fs::create_dir_all(file.parent().unwrap()).and_then(|()| fs::write(&file, "")).is_ok()
            {
                files.insert(key);
            }
        }
        // Old enough for their runs to be kept.
        for key in files.iter().flat_map(|key| Path::new(key).ancestors().skip(1)) {
            fs::File::open(dir.path().join(key)).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        }
        let storage = Arc::new(Storage::open(Some(dir.path()), true, state.path()).await.unwrap());
        let (share, recent) =
            (SharedDirectory::open(storage, RootedPath::default(), Links::Keep).unwrap(), RecentRuns::default());
        for _ in 0..300 {
            let (prefix, after, is_shallow) = (path(&mut rng) + "/", path(&mut rng), rng.random());
            let prefix = String::from_iter(prefix.chars().take(rng.random_range(0..6)));
            let after = if rng.random() { after } else { String::new() };
            let fold = |key: &String| {
                let rest = key.strip_prefix(&prefix)?;
                Some(format!(
                    "{prefix}{}",
                    if is_shallow { rest.split_inclusive('/').next().unwrap_or_default() } else { rest }
                ))
            };
            let expected =
                Vec::from_iter(BTreeSet::from_iter(files.iter().filter_map(fold).filter(|key| *key > after)));
            let (mut listed, mut next, most) =
                (Vec::new(), Some(Position::After(after.clone())), rng.random_range(1..20));
            while let Some(from) = next {
                let page = keys(&share, &recent, &KeyQuery { prefix: prefix.clone(), is_shallow, from, most }).unwrap();
                assert!(page.keys.len() == most || (page.next.is_none() && page.keys.len() < most));
                listed.extend(page.keys.into_iter().map(|(key, _)| key));
                next = page.next;
            }
            assert_eq!(listed, expected, "{prefix:?} after {after:?}");
        }
    }
}
