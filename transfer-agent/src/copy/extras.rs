//! What the destination has and the source lacks: found during the scan, and deleted last of all.

use std::{collections::BTreeMap, io};

use spanlease_model::{
    files::Outcome,
    filter::Verdict,
    inert,
    options::DEFAULT_MAX_DELETE,
    problem::{Code, Failure},
};

use super::{
    Attempt, Halt,
    conclude::innermost_first,
    results::{Results, Row},
};
use crate::{
    pool::Pool,
    spool::{Lookahead, Spool, Spooled},
    storage::{Entry, Kind, Staging, Tree, TreePath},
};

const BATCH: usize = 128;
/// One file that is found under another spelling is enough to stop all deletion.
const MOST_RESPELT: usize = 10_000;

/// Stands for the whole transfer in a report.
fn whole() -> Entry {
    Entry::bare(TreePath(".".into()), Kind::Directory)
}

/// Storage that ignores letter case, or how an accent is spelt, may list a source's file under another name. That looks
/// like an extra, and deleting it would delete the copy. `unseen` are the source's paths that the walk did not show.
fn fail_respelt(
    tree: &dyn Tree,
    unseen: &Spooled<TreePath>,
    extras: &Spooled<Entry>,
    results: &Results,
) -> io::Result<()> {
    let found = unseen.read().filter_map(|path| path.map(|path| tree.stat(&path).ok().flatten()).transpose());
    let by_looks = found.take(MOST_RESPELT).map(|it| it.map(|it| ((it.kind, it.attributes), it.path)));
    let respelt = by_looks.collect::<io::Result<BTreeMap<_, _>>>()?;
    for extra in extras.read().take_while(|_| !respelt.is_empty()) {
        let extra = extra?;
        if let Some(path) = respelt.get(&(extra.kind.clone(), extra.attributes)) {
            let reason = format!("the destination takes it for the source's {}; rename it to that", inert(&path.0));
            results.also_failed(&extra, reason)?;
        }
    }
    Ok(())
}

impl Attempt {
    /// What the filters leave, and what is too young, is never among them. `files` is how many the source has.
    pub(super) fn find_extras(
        &self,
        tree: &dyn Tree,
        (paths, files): (&Spooled<(TreePath, bool)>, u64),
        results: &Results,
    ) -> Result<Spooled<Entry>, Halt> {
        let (filters, cutoff, terms) = (self.filters()?, self.cutoff(), &self.terms);
        let (mut source, mut extras) = (Lookahead::new(paths.read()), Spool::new(&self.agent.storage.scratch)?);
        let (mut unseen, mut last) = (Spool::new(&self.agent.storage.scratch)?, TreePath::default());
        let mut visit = |entry: Entry| {
            self.go_on()?;
            let verdict = filters.judge(&entry.path, entry.is_directory());
            while let Some((path, _)) = source.next_if(|(path, _)| *path < entry.path)? {
                if path != last {
                    unseen.push(&path)?;
                }
            }
            last.0.clone_from(&entry.path.0);
            match (&entry.kind, source.peek()?.filter(|(path, _)| *path == entry.path)) {
                (Kind::Unreadable(reason), _) => {
                    self.check(&io::Error::other(reason.clone()), tree)?;
                    results.also_failed(&entry, format_args!("at the destination: {reason}"))?;
                }
                (_, Some((_, is_directory))) => return Ok(*is_directory),
                _ if verdict != Verdict::Take || entry.kind == Kind::Prefix => {}
                _ if cutoff.is_some_and(|cutoff| !entry.is_directory() && entry.attributes.modified.0 > cutoff) => {}
                _ if terms.verify => results.also_failed(&entry, "it is only at the destination")?,
                _ if files == 0 && !terms.options.allow_empty_source => {
                    let detail = "the source has no files, so all at the destination would be deleted; \
                                  if that is meant, add --allow-empty-source";
                    return Err(Halt::from(Failure::new(Code::InvalidRequest, detail)).into());
                }
                _ => {
                    self.progress.count(|tally| tally.to_delete += 1);
                    extras.push(&entry)?;
                }
            }
            Ok(verdict != Verdict::Leave)
        };
        match tree.walk(&TreePath::default(), &mut visit)? {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                self.check(&error, tree)?;
                results.also_failed(&whole(), format_args!("at the destination: {error}"))?;
            }
            _ => {}
        }
        let (count, most) =
            (self.progress.count(|tally| tally.to_delete), terms.options.max_delete.unwrap_or(DEFAULT_MAX_DELETE));
        if count > most {
            results.also_failed(&whole(), format_args!("{count} would be deleted, and --max-delete is {most}"))?;
        }
        let extras = extras.finish()?;
        if tree.is_file_system() && extras.read().next().is_some() {
            while let Some((path, _)) = source.next_if(|_| true)? {
                if path != last {
                    unseen.push(&path)?;
                }
            }
            fail_respelt(tree, &unseen.finish()?, &extras, results)?;
        }
        for entry in extras.read().take_while(|_| terms.dry_run) {
            results.record(&Row::new(&entry?, Outcome::WouldDelete))?;
        }
        Ok(extras)
    }

    /// `failed` counts the failures of all pairs.
    pub(super) fn delete(
        &self,
        extras: &Spooled<Entry>,
        staging: &dyn Staging,
        failed: u64,
        results: &Results,
    ) -> Result<(), Halt> {
        if failed > 0 {
            if extras.read().next().is_some() {
                self.progress.mention(&whole().path, false, "nothing was deleted, since something failed");
            }
            return Ok(());
        }
        let record = |entry: &Entry, removed: io::Result<bool>| match removed {
            Ok(true) => Ok(results.record(&Row::new(entry, Outcome::Deleted))?),
            Ok(false) => Ok(()),
            Err(error) => {
                self.check(&error, staging.tree())?;
                Ok(results.also_failed(entry, format_args!("it cannot be deleted: {error}"))?)
            }
        };
        let of_kind = |directories| {
            extras.read().filter(move |it| it.as_ref().map_or(true, |it| it.is_directory() == directories))
        };
        let (mut files, mut pool) = (Lookahead::new(of_kind(false)), Pool::default());
        while files.peek()?.is_some() {
            self.go_on()?;
            let batch = files.batch(BATCH, 1, |_| 0)?;
            for (entry, removed) in batch.iter().zip(pool.map(&batch, |entry| staging.remove(entry))) {
                record(entry, removed)?;
            }
            results.flush()?;
        }
        innermost_first(of_kind(true), |directory| {
            self.go_on()?;
            record(directory, staging.remove(directory))
        })
    }
}
