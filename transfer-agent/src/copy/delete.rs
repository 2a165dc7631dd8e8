//! Deletes the extras, last of all. Each deletion is in the journal before it is made, so that a crash hides none.

use std::io;

use spanlease_model::{files::Outcome, problem::Code};

use super::{
    Attempt, Halt,
    extras::whole,
    journal::{Event, Journal},
    results::{Results, Row},
};
use crate::{
    pool::Pool,
    spool::{Lookahead, Spooled},
    storage::{Destination, Entry, TreePath, failure},
};

const BATCH: usize = 256;

impl Attempt {
    /// `failed` counts the failures of all pairs.
    fn may_delete(&self, extras: &Spooled<Entry>, failed: u64) -> bool {
        if failed > 0 && extras.read().next().is_some() {
            let tense = if self.terms.dry_run { "would be" } else { "was" };
            self.progress.mention(&whole().path, false, &format!("nothing {tense} deleted, since something failed"));
        }
        failed == 0
    }

    /// Records what [`Self::delete`] would do.
    pub(super) fn foresee_deletion(
        &self,
        extras: &Spooled<Entry>,
        destination: &dyn Destination,
        results: &Results,
    ) -> io::Result<()> {
        let (proceeds, mut kept) =
            (self.may_delete(extras, self.progress.count(|tally| tally.files.failed)), None::<TreePath>);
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

    pub(super) fn delete(
        &self,
        extras: &Spooled<Entry>,
        journal: &Journal<'_>,
        failed: u64,
        results: &Results,
    ) -> Result<(), Halt> {
        let (staging, mut pool) = (journal.staging, Pool::default());
        let (proceeds, mut extras) = (self.may_delete(extras, failed), Lookahead::new(extras.read()));
        while proceeds && extras.peek()?.is_some() {
            self.go_on()?;
            let batch = extras.batch(BATCH, 1, |_| 0)?;
            let events = batch.iter().map(|extra| (extra.path.clone(), Event::Done(Row::new(extra, Outcome::Deleted))));
            let noted = self
                .agent
                .leftovers
                .remember(&self.site())
                .and_then(|()| staging.enter())
                .and_then(|()| journal.note(events));
            match noted {
                // Deleting is how a full volume gets room, and needs no right to the destination's own directory.
                Err(error) if !matches!(failure("", &error).code, Code::NoSpace | Code::Forbidden) => {
                    return Err(self.about_destination(&error, Some(staging.tree())));
                }
                _ => {}
            }
            let removed = pool.map(&batch, |extra| (!extra.is_directory()).then(|| staging.remove(extra)));
            for (extra, removed) in batch.iter().zip(removed) {
                match removed.unwrap_or_else(|| staging.remove(extra)) {
                    Ok(true) => results.record(&Row::new(extra, Outcome::Deleted))?,
                    Ok(false) => {}
                    Err(error) => {
                        self.check(&error, staging.tree())?;
                        results.also_failed(extra, format_args!("it cannot be deleted: {error}"))?;
                    }
                }
            }
            results.flush()?;
        }
        Ok(())
    }
}
