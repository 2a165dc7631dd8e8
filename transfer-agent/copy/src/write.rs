//! Carries out a plan, but for directories and deletions: files, then symbolic links, modes and times, then hard links.

use std::{
    io,
    sync::{Arc, mpsc},
    thread,
};

use spanlease_storage::{Destination, Entry, EntryKind, Lookahead, StagedFile, Staging};

use crate::{
    commit::{CommitOp, Committer},
    digest::Hash,
    error::CopyError,
    incoming::Sink,
    journal::Journal,
    place::Placement,
    plan::{HardLink, LinkTarget, Plan, PlannedFile, Step},
    receive_blocks::receive_blocks,
    received_file::ReceivedFile,
    reports::ReportRow,
    results::ResultRecorder,
    stripes::{close_shared_files, open_shared_files},
    workers::Workers,
};

/// Stages and places what needs nothing from the source.
struct LinkWriter<'a> {
    journal: &'a Journal<'a>,
    results: &'a ResultRecorder,
    committer: Committer<'a>,
    batch: Vec<CommitOp>,
}

/// Returns the handles of the striped files, which are yet to be placed.
pub(crate) fn write_files(
    plan: &mut Plan,
    (destination, journal): (&dyn Destination, &Journal<'_>),
    results: &ResultRecorder,
) -> Result<Vec<String>, CopyError> {
    let (&Journal { attempt, staging, .. }, mut committer) = (journal, Committer::new(journal, destination, results));
    let (shared_files, workers) = (open_shared_files((destination, journal), plan)?, Workers::of(attempt));
    thread::scope(|scope| {
        let ((commits, queue), committer, workers) =
            (mpsc::sync_channel(committer.round_size()), &mut committer, &workers);
        // The queue outlasts an error of the committer's, so that it is the first.
        thread::Builder::new()
            .name("commit".into())
            .spawn_scoped(scope, move || workers.run(|| committer.run(&queue)))?;
        let sink = Sink { attempt, destination, staging, results, shared_files: &shared_files, commits };
        receive_blocks(sink, workers, plan.files.read());
        io::Result::Ok(())
    })?;
    workers.result()?;
    let handles = close_shared_files(journal, shared_files)?;

    let mut writer = LinkWriter { journal, results, committer, batch: Vec::new() };
    plan.steps.read().try_for_each(|step| writer.take(step?))?;
    writer.finish(plan)?;
    let mut placed = Lookahead::new(writer.committer.placer.take_link_targets()?);
    for link in &mut plan.links {
        let HardLink { index, planned, stored } = link?;
        while placed.next_if(|(earlier, _)| *earlier < index)?.is_some() {}
        let sent = placed.peek()?.filter(|(own, _)| *own == index).map(|(_, link_target)| link_target);
        let link_target = stored.as_ref().or(sent);
        let staged = link_target.ok_or_else(|| io::Error::other("its file was not copied under its first name"));
        let staged = staged.and_then(|link_target| hard_link(destination, staging, &planned.entry, link_target));
        writer.add(planned, staged, link_target.and_then(|link_target| link_target.hash))?;
    }
    writer.finish(plan).map(|()| handles)
}

/// Stages another name for a file, unless somebody has changed that file since its bytes were verified.
fn hard_link(
    destination: &dyn Destination,
    staging: &dyn Staging,
    entry: &Entry,
    link_target: &LinkTarget,
) -> io::Result<Arc<dyn StagedFile>> {
    let staged = staging.hard_link(&entry.path, &link_target.path)?;
    let is_intact = |now: Entry| {
        let has_time =
            |time: &_| now.attributes.modified == *time || destination.keeps_time(&now, *time) != Some(false);
        matches!(now.kind, EntryKind::File { size, .. } if size == link_target.size)
            && link_target.times.iter().any(has_time)
    };
    if staging.tree().stat(&link_target.path).is_ok_and(|now| now.is_some_and(is_intact)) {
        return Ok(staged);
    }
    staged.discard();
    Err(io::Error::other("its file has changed at the destination, under another name"))
}

impl LinkWriter<'_> {
    fn take(&mut self, step: Step) -> Result<(), CopyError> {
        let Journal { attempt, staging, .. } = *self.journal;
        attempt.check_cancelled()?;
        match step {
            Step::Symlink(planned, target) => {
                let staged = staging.symlink(&planned.entry.path, &target, planned.entry.attributes);
                self.add(planned, staged, None)
            }
            Step::Touch { entry, seen, row } => {
                let Err(error) = staging.set_attributes(&entry, &seen) else { return Ok(self.results.record(&row)?) };
                attempt.check_fatal(&error, staging.tree())?;
                let reason = format_args!("its mode and time are not set: {error}");
                Ok(self.results.record(&ReportRow::failed(&entry, reason))?)
            }
        }
    }

    fn add(
        &mut self,
        planned: PlannedFile,
        staged: io::Result<Arc<dyn StagedFile>>,
        hash: Option<Hash>,
    ) -> Result<(), CopyError> {
        match staged.map(ReceivedFile::new) {
            Ok(received) => {
                let placement = Placement { planned, hash, link_target: None }.into();
                self.batch.push(CommitOp::Place { received, placement, turn: None, held: None });
            }
            Err(error) => {
                self.journal.attempt.check_fatal(&error, self.journal.staging.tree())?;
                self.results.record(&ReportRow::failed(&planned.entry, error))?;
            }
        }
        if self.batch.len() < self.committer.round_size() { Ok(()) } else { self.commit() }
    }

    fn commit(&mut self) -> Result<(), CopyError> {
        self.committer.commit(std::mem::take(&mut self.batch))
    }

    fn finish(&mut self, plan: &Plan) -> Result<(), CopyError> {
        self.commit().and_then(|()| self.committer.placer.resolve_name_conflicts(&plan.paths))
    }
}
