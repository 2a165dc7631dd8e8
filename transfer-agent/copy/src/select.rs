//! Goes through the part of the source that a transfer takes: all of it or a list, less what the filters leave.

use std::io::{self, BufRead, BufReader, Read};

use spanlease_model::{
    Invalid, RootedPath,
    filter::{Filters, MAX_LISTED_PATH, Verdict, check_nul_ended, content_of_line, listed_path},
    inert,
    problem::{Code, Failure},
    ranges::{MAX_EXPANDED, expand, has_range},
};
use spanlease_storage::{
    BatchRunner, Entry, EntryKind, Extent, ExternalSorter, FileReader, Lookahead, MAX_DEPTH, Sorted, Tree, TreePath,
    failure,
};
use uuid::Uuid;

use crate::{
    attempt::{Attempt, withdrawn},
    error::CopyError,
};

const BATCH: usize = 128;

pub(crate) type Emit<'a> = &'a mut dyn FnMut(Entry) -> io::Result<()>;

/// Applies the filters to a walk.
pub(crate) struct FilterVisitor<'a> {
    filters: Filters,
    /// The directories that lead here, and that are passed on only if something in them is.
    waiting: Vec<Entry>,
    emit: Emit<'a>,
}

impl FilterVisitor<'_> {
    fn visit(&mut self, entry: Entry) -> io::Result<bool> {
        self.waiting.retain(|directory| entry.path.is_below(&directory.path));
        let verdict = match self.filters.judge(&entry.path, entry.is_directory()) {
            // It may be a directory that has something wanted in it.
            Verdict::Leave if matches!(entry.kind, EntryKind::Unreadable(_)) => {
                if self.filters.judge(&entry.path, true) == Verdict::Leave { Verdict::Leave } else { Verdict::Take }
            }
            verdict => verdict,
        };
        match verdict {
            Verdict::Leave => {}
            Verdict::Search => self.waiting.push(entry),
            Verdict::Take => self.waiting.drain(..).chain([entry]).try_for_each(&mut self.emit)?,
        }
        Ok(verdict != Verdict::Leave)
    }

    /// Takes what has been found at a listed path, with all that is in it. Returns whether it has taken a directory.
    fn visit_listed(&mut self, tree: &dyn Tree, path: &TreePath, found: io::Result<Option<Entry>>) -> io::Result<bool> {
        let (mut missing, mut directory) = (false, None);
        match found {
            Ok(Some(entry)) if entry.is_directory() => directory = Some(entry),
            Ok(Some(entry)) => return self.visit(entry).map(|_| false),
            Ok(None) => missing = true,
            Err(error) => return self.visit(Entry::unreadable(path.clone(), error)).map(|_| false),
        }
        let mut open = directory.map(|directory| self.visit(directory)).transpose()?;
        let mut listed = Ok(());
        if open == Some(true) || (missing && !tree.is_file_system()) {
            // An object store has a directory only if there is something in it.
            listed = tree.walk(path, &mut |entry| {
                if std::mem::take(&mut missing) {
                    open = Some(self.visit(Entry::bare(path.clone(), EntryKind::Prefix))?);
                }
                if open == Some(true) { self.visit(entry) } else { Ok(false) }
            })?;
        }
        let problem = listed.err().map(|error| error.to_string());
        let hint = if path.trim_ascii().len() < path.len() { "; mind the spaces around it" } else { "" };
        if let Some(reason) = problem.or(missing.then(|| format!("it is in the list, and does not exist{hint}"))) {
            self.visit(Entry::unreadable(path.clone(), reason))?;
        }
        Ok(open.is_some())
    }

    fn visit_list(&mut self, tree: &dyn Tree, list: Sorted<TreePath>) -> io::Result<io::Result<()>> {
        let (mut list, mut runner) = (Lookahead::new(list), BatchRunner::default());
        // The path before this one, and the directory below which there is nothing more to do.
        let (mut last, mut done) = (TreePath::default(), None::<TreePath>);
        while list.peek()?.is_some() {
            let batch = list.batch(BATCH, 1, |_| 0)?;
            let found = runner.map(&batch, |path| match path.is_valid() && path.depth() <= MAX_DEPTH {
                true => tree.stat(path),
                false => Err(io::Error::other("it is in a transfer's staging, or nested too deep")),
            });
            'paths: for (path, found) in batch.into_iter().zip(found) {
                if path == last || done.as_ref().is_some_and(|done| path.is_below(done)) {
                    continue;
                }
                let before = std::mem::replace(&mut last, path.clone());
                let new = |it: &TreePath| !before.is_below(it) && it.is_valid() && it.depth() <= MAX_DEPTH;
                for ancestor in path.ancestors().filter(new) {
                    let entry = match tree.is_file_system() {
                        true => tree.stat(&ancestor).ok().flatten().filter(Entry::is_directory),
                        false => Some(Entry::bare(ancestor.clone(), EntryKind::Prefix)),
                    };
                    if entry.map(|entry| self.visit(entry)).transpose()? == Some(false) {
                        done = Some(ancestor);
                        continue 'paths;
                    }
                }
                if self.visit_listed(tree, &path, found)? {
                    done = Some(path);
                }
            }
        }
        Ok(Ok(()))
    }
}

/// A file of the source, as a stream.
struct Contents(Box<dyn FileReader>, u64);

impl Read for Contents {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let most = (self.0.version().size - self.1).min(out.len() as u64);
        if most == 0 {
            return Ok(0);
        }
        let Extent::Data(bytes) = self.0.read(self.1, most)? else {
            return Err(io::Error::other("it has holes, or changed while it was read"));
        };
        out[..bytes.len()].copy_from_slice(&bytes);
        self.1 += bytes.len() as u64;
        Ok(bytes.len())
    }
}

/// Entries come in order. The inner error means that the source's own directory could not be listed.
pub(crate) fn select_files(
    attempt: &Attempt,
    tree: &dyn Tree,
    only: Option<&TreePath>,
    emit: Emit<'_>,
) -> Result<io::Result<()>, CopyError> {
    let mut visitor = FilterVisitor { filters: attempt.filters()?, waiting: Vec::new(), emit };
    let list = match (attempt.terms.file_list, &attempt.terms.options.files_from) {
        (Some(id), _) => Some(fetch_list(attempt, tree, id)?),
        (None, Some(path)) => Some(read_list(attempt, tree, path)?),
        (None, None) => None,
    };
    Ok(match (only, list) {
        (Some(_), list) if list.is_some() || attempt.terms.options.delete => {
            Err(io::Error::new(io::ErrorKind::NotADirectory, "a file list or deletion needs a directory as the source"))
        }
        (Some(name), _) => match tree.stat(name) {
            Ok(Some(entry)) => visitor.visit(entry).map(|_| Ok(()))?,
            Ok(None) => Err(io::Error::new(io::ErrorKind::NotFound, "No such file or directory")),
            Err(error) => Err(error),
        },
        (None, Some(list)) => visitor.visit_list(tree, list)?,
        (None, None) => tree.walk(&TreePath::default(), &mut |entry| visitor.visit(entry))?,
    })
}

pub(crate) fn source_has_files(attempt: &Attempt) -> bool {
    let Ok((tree, only)) = attempt.source_tree() else { return false };
    let mut found = false;
    let mut stop_at_one = |entry: Entry| {
        found = !entry.is_directory();
        if found { Err(io::ErrorKind::Interrupted.into()) } else { Ok(()) }
    };
    let _ = select_files(attempt, &*tree, only.as_ref(), &mut stop_at_one);
    found
}

/// The paths of a list, with its ranges spelt out.
struct ListSorter<'a> {
    source: &'a dyn Tree,
    sorter: ExternalSorter<TreePath>,
    allowance: u64,
}

impl<'a> ListSorter<'a> {
    fn new(attempt: &Attempt, source: &'a dyn Tree) -> Self {
        Self { source, sorter: ExternalSorter::new(&attempt.context.storage.scratch), allowance: MAX_EXPANDED }
    }

    fn push(&mut self, item: &[u8]) -> Result<io::Result<()>, Invalid> {
        let (path, sorter) = (TreePath(listed_path(item)?), &mut self.sorter);
        let is_a_name = || path.is_valid() && self.source.stat(&path).is_ok_and(|found| found.is_some());
        match str::from_utf8(&path).ok().filter(|text| has_range(text) && !is_a_name()) {
            Some(text) => expand(text, &mut self.allowance, &mut |name| sorter.push(TreePath(name.into()), name.len())),
            None => Ok(sorter.push(path.clone(), path.len())),
        }
    }
}

fn fetch_list(attempt: &Attempt, source: &dyn Tree, id: Uuid) -> Result<Sorted<TreePath>, CopyError> {
    let mut permit = attempt.permit.clone();
    let paths = attempt.runtime.block_on(async {
        tokio::select! {
            paths = (attempt.context.fetch_file_list)(id) => Ok(paths),
            _ = permit.wait_for(|_| false) => Err(withdrawn()),
        }
    })??;
    let mut list = ListSorter::new(attempt, source);
    for path in paths {
        let bad = |Invalid(why)| Failure::new(Code::InvalidRequest, format!("the file list: {why}"));
        list.push(path.as_bytes()).map_err(bad)??;
    }
    Ok(list.sorter.finish()?)
}

fn read_list(attempt: &Attempt, source: &dyn Tree, path: &RootedPath) -> Result<Sorted<TreePath>, CopyError> {
    let what = format!("the file list {}", inert(path.to_string()));
    let about = |error: io::Error| failure(&what, &error);
    let (tree, name) = attempt.context.storage.tree(path).map_err(about)?;
    let name = name.ok_or_else(|| Failure::new(Code::InvalidRequest, format!("{what} is a directory")))?;
    let mut input = BufReader::with_capacity(64 << 10, Contents(tree.open(&name).map_err(about)?, 0));
    let head = input.fill_buf().map_err(about)?;
    if head.starts_with(b"\xff\xfe") || head.starts_with(b"\xfe\xff") {
        return Err(Failure::new(Code::InvalidRequest, format!("{what} is UTF-16; save it as UTF-8")).into());
    }
    let end = [0, b'\n', b'\r'].into_iter().find(|end| head.contains(end)).unwrap_or(b'\n');
    let (mut list, mut line) = (ListSorter::new(attempt, source), Vec::new());
    for number in 1u64.. {
        line.clear();
        if input.by_ref().take(2 * MAX_LISTED_PATH as u64).read_until(end, &mut line).map_err(about)? == 0 {
            break;
        }
        let line = line.strip_suffix(&[end]).unwrap_or(&line);
        let item = if end == 0 || line.len() > MAX_LISTED_PATH { Some(line) } else { content_of_line(line) };
        if let Some(item) = item.filter(|item| !item.is_empty()) {
            let bad = |Invalid(why)| Failure::new(Code::InvalidRequest, format!("{what}, line {number}: {why}"));
            if end == 0 {
                check_nul_ended(item).map_err(bad)?;
            }
            list.push(item).map_err(bad)??;
        }
    }
    Ok(list.sorter.finish()?)
}
