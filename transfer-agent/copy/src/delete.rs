//! Deletes the extraneous files, once all data is stored. Each deletion is in the journal before it is made, so that a crash hides
//! none.

use std::io;

use spanlease_model::{files::Outcome, problem::Code};
use spanlease_storage::{BatchRunner, Destination, Entry, Lookahead, SpillFile, TreePath, failure};

use crate::{
    attempt::Attempt,
    error::CopyError,
    extraneous::whole_transfer,
    journal::{Event, Journal},
    marker_names::MarkerNames,
    reports::ReportRow,
    results::ResultRecorder,
};

const BATCH: usize = 256;

/// `failed` counts the failures of all pairs.
fn may_delete(attempt: &Attempt, extraneous: &SpillFile<Entry>, failed: u64) -> bool {
    if failed > 0 && extraneous.read().next().is_some() {
        let tense = if attempt.terms.dry_run { "would be" } else { "was" };
        attempt.progress.list_problem(
            &whole_transfer().path,
            false,
            &format!("nothing {tense} deleted, since something failed"),
        );
    }
    failed == 0
}

/// Records what [`delete_extraneous`] would do.
pub(crate) fn predict_deletion(
    attempt: &Attempt,
    extraneous: &SpillFile<Entry>,
    destination: &dyn Destination,
    results: &ResultRecorder,
) -> io::Result<()> {
    let (proceeds, mut kept) =
        (may_delete(attempt, extraneous, attempt.progress.update(|stats| stats.files.failed)), None::<TreePath>);
    for entry in extraneous.read().take_while(|_| proceeds) {
        let entry = entry?;
        match destination.check_writable(&entry.path) {
            Err(error) => {
                results.record_unlisted_failure(&entry, format_args!("it cannot be deleted: {error}"))?;
                kept = Some(entry.path);
            }
            Ok(()) if kept.as_ref().is_some_and(|kept| kept.is_below(&entry.path)) => {}
            Ok(()) => results.record(&ReportRow::new(&entry, Outcome::WouldDelete))?,
        }
    }
    Ok(())
}

pub(crate) fn delete_extraneous(
    attempt: &Attempt,
    extraneous: &SpillFile<Entry>,
    journal: &Journal<'_>,
    failed: u64,
    results: &ResultRecorder,
) -> Result<(), CopyError> {
    let (staging, mut runner, names) = (journal.staging, BatchRunner::default(), MarkerNames::of(attempt));
    // Markers go first, so that none is left to vouch for what has gone.
    let pass = |markers: bool| {
        let names = &names;
        extraneous.read().filter(move |entry| entry.as_ref().map_or(true, |it| names.is_marker(it) == markers))
    };
    let (proceeds, mut extraneous) =
        (may_delete(attempt, extraneous, failed), Lookahead::new(pass(true).chain(pass(false))));
    while proceeds && extraneous.peek()?.is_some() {
        attempt.check_cancelled()?;
        let are_markers = extraneous.peek()?.is_some_and(|next| names.is_marker(next));
        let mut batch = Vec::new();
        while batch.len() < BATCH
            && let Some(entry) = extraneous.next_if(|next| names.is_marker(next) == are_markers)?
        {
            batch.push(entry);
        }
        let events =
            batch.iter().map(|entry| (entry.path.clone(), Event::Done(ReportRow::new(entry, Outcome::Deleted))));
        let noted = attempt
            .context
            .staging_registry
            .register(&attempt.copy_target())
            .and_then(|()| staging.create_work_dir())
            .and_then(|()| journal.append(events));
        match noted {
            // Deleting is how a full volume gets room, and needs no right to the destination's own directory.
            Err(error) if !matches!(failure("", &error).code, Code::NoSpace | Code::Forbidden) => {
                return Err(attempt.destination_error(&error, Some(staging.tree())));
            }
            _ => {}
        }
        let removed = runner.map(&batch, |entry| (!entry.is_directory()).then(|| staging.remove(entry)));
        for (entry, removed) in batch.iter().zip(removed) {
            match removed.unwrap_or_else(|| staging.remove(entry)) {
                Ok(true) => results.record(&ReportRow::new(entry, Outcome::Deleted))?,
                Ok(false) => {}
                Err(error) => {
                    attempt.check_fatal(&error, staging.tree())?;
                    results.record_unlisted_failure(entry, format_args!("it cannot be deleted: {error}"))?;
                }
            }
        }
        results.flush()?;
    }
    Ok(())
}
