//! Carries out a plan, but for directories and deletions: files, modes and times, hard links, and at the end markers.

use std::{
    collections::BTreeMap,
    io,
    sync::{Arc, mpsc},
    thread,
};

use spanlease_model::progress::Savings;
use spanlease_storage::{Destination, Entry, EntryKind, Lookahead, SpillFile, StagedFile, Staging};

use crate::{
    commit::{CommitOp, Committer},
    digest::Hash,
    error::CopyError,
    incoming::Sink,
    journal::Journal,
    markers::{Doubts, in_order, open_directories, withheld},
    pace::Pace,
    place::{Finished, Placement},
    plan::{HardLink, LinkTarget, Plan, PlannedFile, Touch},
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

/// Returns what is yet to be placed: the handles of the striped files, and the marker files.
pub(crate) fn write_files(
    plan: &mut Plan,
    (destination, journal): (&dyn Destination, &Journal<'_>),
    results: &ResultRecorder,
) -> Result<(Vec<String>, Vec<Finished>), CopyError> {
    let (&Journal { attempt, staging, .. }, mut committer) = (journal, Committer::new(journal, destination, results));
    committer.placer.hold_markers();
    let (shared_files, workers) = (open_shared_files((destination, journal), plan)?, Workers::of(attempt));
    thread::scope(|scope| {
        let ((commits, queue), committer, workers) =
            (mpsc::sync_channel(committer.round_size()), &mut committer, &workers);
        // The queue outlasts an error of the committer's, so that it is the first.
        thread::Builder::new()
            .name("commit".into())
            .spawn_scoped(scope, move || workers.run(|| committer.run(&queue)))?;
        let sink = Sink {
            attempt,
            destination,
            staging,
            results,
            shared_files: &shared_files,
            commits,
            pace: Pace::new(attempt),
        };
        receive_blocks(sink, workers, plan.files.read());
        io::Result::Ok(())
    })?;
    workers.result()?;
    let handles = close_shared_files(journal, shared_files)?;

    let mut writer = LinkWriter { journal, results, committer, batch: Vec::new() };
    plan.touches.read().try_for_each(|touch| writer.touch(touch?))?;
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
    writer.finish(plan).map(|()| (handles, writer.committer.placer.take_markers()))
}

/// Places the symbolic links and the staged marker `files`, once every pair has stored all else.
pub(crate) fn write_markers(
    (plan, links, files): (&Plan, Option<&SpillFile<PlannedFile>>, Vec<Finished>),
    (destination, journal): (&dyn Destination, &Journal<'_>),
    results: &ResultRecorder,
    doubts: Doubts,
) -> Result<(), CopyError> {
    let Journal { attempt, staging, .. } = *journal;
    let all = || links.iter().flat_map(|it| it.read()).chain(files.iter().map(|(_, it)| Ok(it.planned.clone())));
    open_directories(all(), &plan.directories, staging)?;
    let sorted = in_order(attempt, all(), staging.tree())?;
    let mut files = BTreeMap::from_iter(files.iter().map(|file| (file.1.planned.entry.path.clone(), file.clone())));
    let committer = Committer::new(journal, destination, results);
    let (mut writer, mut staged_files, mut last) =
        (LinkWriter { journal, results, committer, batch: Vec::new() }, Vec::new(), None);
    for marker in sorted {
        let (rank, planned) = marker?;
        attempt.check_cancelled()?;
        if last.replace(rank) != Some(rank) || staged_files.len() >= writer.committer.round_size() {
            writer.committer.placer.place_all(std::mem::take(&mut staged_files))?;
            writer.finish(plan)?;
        }
        let (entry, file) = (&planned.entry, files.remove(&planned.entry.path));
        match (withheld(entry, results, doubts), &entry.kind) {
            (Some(row), _) => {
                file.iter().for_each(|(received, _)| received.staged.discard());
                results.record(&row)?;
            }
            (None, EntryKind::Symlink(target)) => {
                let staged = staging.symlink(&entry.path, target, entry.attributes);
                writer.add(planned, staged, None)?;
            }
            (None, _) => staged_files.extend(file),
        }
    }
    writer.committer.placer.place_all(staged_files)?;
    writer.finish(plan)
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
    fn touch(&self, Touch { entry, seen, row }: Touch) -> Result<(), CopyError> {
        let Journal { attempt, staging, .. } = *self.journal;
        attempt.check_cancelled()?;
        let Err(error) = staging.set_attributes(&entry, &seen) else { return Ok(self.results.record(&row)?) };
        attempt.check_fatal(&error, staging.tree())?;
        let reason = format_args!("its mode and time are not set: {error}");
        Ok(self.results.record(&ReportRow::failed(&entry, reason))?)
    }

    fn add(
        &mut self,
        planned: PlannedFile,
        staged: io::Result<Arc<dyn StagedFile>>,
        hash: Option<Hash>,
    ) -> Result<(), CopyError> {
        match staged.map(ReceivedFile::new) {
            Ok(received) => {
                let placement = Placement { planned, hash, link_target: None, savings: Savings::default() }.into();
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
        if self.batch.is_empty() { Ok(()) } else { self.committer.commit(std::mem::take(&mut self.batch)) }
    }

    fn finish(&mut self, plan: &Plan) -> Result<(), CopyError> {
        self.commit().and_then(|()| self.committer.placer.resolve_name_conflicts(&plan.paths))
    }
}
