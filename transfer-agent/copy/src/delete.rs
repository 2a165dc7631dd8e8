//! Deletes the extras, last of all. Each deletion is in the journal before it is made, so that a crash hides none.

use std::io;

use spanlease_model::{files::Outcome, problem::Code};
use spanlease_storage::{Destination, Entry, Lookahead, Pool, Spooled, TreePath, failure};

use crate::{
    attempt::Attempt,
    error::Halt,
    extraneous::whole,
    journal::{Event, Journal},
    reports::Row,
    results::Results,
};

const BATCH: usize = 256;

/// `failed` counts the failures of all pairs.
fn may_delete(attempt: &Attempt, extras: &Spooled<Entry>, failed: u64) -> bool {
    if failed > 0 && extras.read().next().is_some() {
        let tense = if attempt.terms.dry_run { "would be" } else { "was" };
        attempt.progress.mention(&whole().path, false, &format!("nothing {tense} deleted, since something failed"));
    }
    failed == 0
}

/// Records what [`delete_extraneous`] would do.
pub(crate) fn foresee_deletion(
    attempt: &Attempt,
    extras: &Spooled<Entry>,
    destination: &dyn Destination,
    results: &Results,
) -> io::Result<()> {
    let (proceeds, mut kept) =
        (may_delete(attempt, extras, attempt.progress.count(|tally| tally.files.failed)), None::<TreePath>);
    for extra in extras.read().take_while(|_| proceeds) {
        let extra = extra?;
        match destination.check_writable(&extra.path) {
            Err(error) => {
                results.also_failed(&extra, format_args!("it cannot be deleted: {error}"))?;
                kept = Some(extra.path);
            }
            Ok(()) if kept.as_ref().is_some_and(|kept| kept.is_below(&extra.path)) => {}
            Ok(()) => results.record(&Row::new(&extra, Outcome::WouldDelete))?,
        }
    }
    Ok(())
}

pub(crate) fn delete_extraneous(
    attempt: &Attempt,
    extras: &Spooled<Entry>,
    journal: &Journal<'_>,
    failed: u64,
    results: &Results,
) -> Result<(), Halt> {
    let (staging, mut pool) = (journal.staging, Pool::default());
    let (proceeds, mut extras) = (may_delete(attempt, extras, failed), Lookahead::new(extras.read()));
    while proceeds && extras.peek()?.is_some() {
        attempt.go_on()?;
        let batch = extras.batch(BATCH, 1, |_| 0)?;
        let events = batch.iter().map(|extra| (extra.path.clone(), Event::Done(Row::new(extra, Outcome::Deleted))));
        let noted = attempt
            .context
            .leftovers
            .remember(&attempt.site())
            .and_then(|()| staging.enter())
            .and_then(|()| journal.note(events));
        match noted {
            // Deleting is how a full volume gets room, and needs no right to the destination's own directory.
            Err(error) if !matches!(failure("", &error).code, Code::NoSpace | Code::Forbidden) => {
                return Err(attempt.about_destination(&error, Some(staging.tree())));
            }
            _ => {}
        }
        let removed = pool.map(&batch, |extra| (!extra.is_directory()).then(|| staging.remove(extra)));
        for (extra, removed) in batch.iter().zip(removed) {
            match removed.unwrap_or_else(|| staging.remove(extra)) {
                Ok(true) => results.record(&Row::new(extra, Outcome::Deleted))?,
                Ok(false) => {}
                Err(error) => {
                    attempt.check(&error, staging.tree())?;
                    results.also_failed(extra, format_args!("it cannot be deleted: {error}"))?;
                }
            }
        }
        results.flush()?;
    }
    Ok(())
}
