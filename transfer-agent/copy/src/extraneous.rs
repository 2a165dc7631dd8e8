//! Finds, during the scan, what the destination has and the source lacks. A mirror deletes these entries.

use std::{collections::BTreeMap, io};

use spanlease_model::{
    filter::{Filters, Verdict},
    inert,
    options::DEFAULT_MAX_DELETE,
    problem::{Code, Failure},
};
use spanlease_storage::{Entry, EntryKind, Lookahead, SpillFile, SpillReader, SpillWriter, Tree, TreePath};

use crate::{attempt::Attempt, error::CopyError, overlap::OverlapCheck, requests::Requester, results::ResultRecorder};

/// One file that is found under another spelling is enough to stop all deletion.
const MAX_RESPELLED: usize = 10_000;

/// Stands for the whole transfer in a report.
pub(crate) fn whole_transfer() -> Entry {
    Entry::bare(TreePath(".".into()), EntryKind::Directory)
}

/// Storage that ignores letter case, or how an accent is spelt, may list a source's file under another name. That looks
/// like an extraneous file, and deleting it would delete the copy. `unseen` are the source's paths that the walk did
/// not show.
fn fail_respelled(
    tree: &dyn Tree,
    unseen: &SpillFile<TreePath>,
    extraneous: &SpillFile<Entry>,
    results: &ResultRecorder,
) -> io::Result<()> {
    let found = unseen.read().filter_map(|path| path.map(|path| tree.stat(&path).ok().flatten()).transpose());
    let by_attributes = found.take(MAX_RESPELLED).map(|it| it.map(|it| ((it.kind, it.attributes), it.path)));
    let respelled = by_attributes.collect::<io::Result<BTreeMap<_, _>>>()?;
    for entry in extraneous.read().take_while(|_| !respelled.is_empty()) {
        let entry = entry?;
        if let Some(path) = respelled.get(&(entry.kind.clone(), entry.attributes)) {
            let reason = format!("the destination takes it for the source's {}; rename it to that", inert(&path.0));
            results.record_unlisted_failure(&entry, reason)?;
        }
    }
    Ok(())
}

/// A walk of the destination, beside the source's paths.
struct Search<'a> {
    attempt: &'a Attempt,
    tree: &'a dyn Tree,
    results: &'a ResultRecorder,
    filters: Filters,
    source: Lookahead<(TreePath, bool), SpillReader<(TreePath, bool)>>,
    source_has_files: bool,
    last: TreePath,
    unseen: SpillWriter<TreePath>,
    /// A directory comes after all that is in it.
    extraneous: SpillWriter<Entry>,
    /// The directories that lead here, and that go if all in them does.
    deletable_dirs: Vec<Entry>,
}

impl Search<'_> {
    /// Moves on to `path`, or without one to the end. Returns whether the source has it, and has it as a directory.
    fn advance(&mut self, path: Option<&TreePath>) -> io::Result<Option<bool>> {
        while let Some(directory) =
            self.deletable_dirs.pop_if(|directory| path.is_none_or(|path| !path.is_below(&directory.path)))
        {
            self.add(&directory)?;
        }
        while let Some((passed, _)) = self.source.next_if(|(next, _)| path.is_none_or(|path| next < path))? {
            if passed != self.last {
                self.unseen.push(&passed)?;
            }
        }
        path.into_iter().for_each(|path| self.last.0.clone_from(&path.0));
        Ok(self.source.peek()?.filter(|(next, _)| Some(next) == path).map(|(_, is_directory)| *is_directory))
    }

    fn add(&mut self, entry: &Entry) -> io::Result<()> {
        self.attempt.progress.update(|stats| stats.to_delete += 1);
        self.extraneous.push(entry)
    }

    /// Whether the source has something in the directory that the walk has just reached.
    fn source_fills(&mut self, directory: &TreePath) -> io::Result<bool> {
        while self.source.next_if(|(path, _)| path == directory)?.is_some() {}
        Ok(self.source.peek()?.is_some_and(|(path, _)| path.is_below(directory)))
    }

    /// Returns whether to go into it. `check` is told of each such directory, and whether the source lacks it.
    fn visit(
        &mut self,
        entry: Entry,
        check: &mut dyn FnMut(&Entry, bool) -> Result<(), CopyError>,
    ) -> Result<bool, CopyError> {
        let (attempt, terms) = (self.attempt, &self.attempt.terms);
        attempt.check_cancelled()?;
        let (verdict, at_source) =
            (self.filters.judge(&entry.path, entry.is_directory()), self.advance(Some(&entry.path))?);
        // A bucket may have keys below an object's own. They are extraneous, once that object is the source's file.
        let enters =
            at_source.map_or(verdict != Verdict::Leave, |is_directory| is_directory || entry.kind == EntryKind::Prefix);
        let is_mounted = entry.file_id.is_volume && enters && !terms.verify;
        // An empty directory at the source may be a mount point with nothing on it.
        if is_mounted
            && !(at_source.is_some() && (terms.options.allow_empty_source || self.source_fills(&entry.path)?))
        {
            attempt.progress.list_problem(
                &entry.path,
                true,
                "it is another file system, which the source lacks; nothing in it is deleted",
            );
            self.deletable_dirs.clear();
            return Ok(false);
        }
        if enters && entry.is_directory() {
            check(&entry, at_source.is_none())?;
        }
        let is_too_recent =
            attempt.cutoff().is_some_and(|cutoff| !entry.is_directory() && entry.attributes.modified.0 > cutoff);
        match &entry.kind {
            EntryKind::Unreadable(reason) => {
                attempt.check_fatal(&io::Error::other(reason.clone()), self.tree)?;
                self.results.record_unlisted_failure(&entry, format_args!("at the destination: {reason}"))?;
                self.deletable_dirs.clear();
            }
            _ if at_source.is_some()
                || verdict != Verdict::Take
                || entry.kind == EntryKind::Prefix
                || is_too_recent =>
            {
                self.deletable_dirs.clear()
            }
            _ if terms.verify => self.results.record_unlisted_failure(&entry, "it is only at the destination")?,
            _ if !self.source_has_files && !terms.options.allow_empty_source => {
                let detail = "the source has no files, so all at the destination would be deleted; \
                              if that is meant, add --allow-empty-source";
                return Err(Failure::new(Code::InvalidRequest, detail).into());
            }
            EntryKind::Directory => self.deletable_dirs.push(entry),
            _ => self.add(&entry)?,
        }
        Ok(enters)
    }
}

/// What the filters leave, what is too recent, and the directories that hold such things are never among them.
/// `files` is how many the source has.
pub(crate) fn find_extraneous(
    attempt: &Attempt,
    tree: &dyn Tree,
    (paths, files): (&SpillFile<(TreePath, bool)>, u64),
    (overlap, requests): (Option<&OverlapCheck<'_>>, &mut Requester),
    results: &ResultRecorder,
) -> Result<SpillFile<Entry>, CopyError> {
    let scratch = &attempt.context.storage.scratch;
    let mut search = Search {
        attempt,
        tree,
        results,
        filters: attempt.filters()?,
        source: Lookahead::new(paths.read()),
        source_has_files: files > 0,
        last: TreePath::default(),
        unseen: SpillWriter::new(scratch)?,
        extraneous: SpillWriter::new(scratch)?,
        deletable_dirs: Vec::new(),
    };
    let mut check = |directory: &Entry, is_extraneous| {
        overlap.map_or(Ok(()), |it| it.check_destination(directory, is_extraneous, requests))
    };
    match tree.walk(&TreePath::default(), &mut |entry| Ok(search.visit(entry, &mut check)?))? {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            attempt.check_fatal(&error, tree)?;
            results.record_unlisted_failure(&whole_transfer(), format_args!("at the destination: {error}"))?;
        }
        _ => {}
    }
    search.advance(None)?;
    let (count, most) = (
        attempt.progress.update(|stats| stats.to_delete),
        attempt.terms.options.max_delete.unwrap_or(DEFAULT_MAX_DELETE),
    );
    if count > most {
        results.record_unlisted_failure(
            &whole_transfer(),
            format_args!("{count} would be deleted, and --max-delete is {most}"),
        )?;
    }
    let extraneous = search.extraneous.finish()?;
    if tree.is_file_system() && extraneous.read().next().is_some() {
        fail_respelled(tree, &search.unseen.finish()?, &extraneous, results)?;
    }
    Ok(extraneous)
}
