//! The destination's side of a copy, from the scan to the end.
//!
//! It writes nothing but probes until the broker admits the transfer. After a crash the next attempt scans again, and
//! the journal tells it what is stored already.

use std::{
    io,
    time::{Duration, Instant},
};

use spanlease_model::problem::{Code, Failure};
use spanlease_protocol::message::Stage;
use spanlease_storage::{Destination, Staging, Tree, TreePath, WriteOptions};

use crate::{
    attempt::Attempt,
    delete::delete_extraneous,
    error::{BlockReason, CopyError},
    finalize::{finish_directories, refuse_to_publish},
    journal::{Event, Journal},
    markers::{Doubts, Stale},
    modes::{open_top, owner},
    place::Finished,
    plan::Plan,
    results::{ResultRecorder, forget_earlier_results, start_results},
    scan::{Scan, scan},
    stripes::place_striped_files,
    write::{write_files, write_markers},
};

/// How long the pairs' destinations have to see each other's staging.
const PAIRS_VISIBLE_WITHIN: Duration = Duration::from_secs(10);

pub(crate) fn receive(attempt: &Attempt) -> Result<(), CopyError> {
    let (copy_target, terms) = (attempt.copy_target(), &attempt.terms);
    if terms.guest {
        attempt.context.storage.refuse_links(&attempt.to).map_err(|error| attempt.destination_error(&error, None))?;
    }
    let destination = attempt.context.storage.destination(&copy_target, attempt.attempt_id(), !terms.verify);
    let destination = destination.map_err(|error| match error.kind() {
        kind @ io::ErrorKind::NotADirectory => {
            let cause = "it is not a directory; a single file, too, goes into a directory under its own name";
            attempt.destination_error(&io::Error::new(kind, cause), None)
        }
        _ => attempt.destination_error(&error, None),
    })?;
    check_permissions(attempt, destination.tree())?;
    attempt.avoid_other_writers(destination.tree());
    if terms.found_before.is_some() && !terms.verify {
        // The agent that staged before may never come back to clean up.
        attempt.context.staging_registry.register(&copy_target)?;
    }
    let (owner, results) = (owner(attempt)?, start_results(attempt)?);
    let scanned = scan(attempt, &*destination, owner, &results);
    results.flush()?;
    let Scan { mut plan, extraneous, header, publication, replacement } = scanned?;
    let destination = replacement.unwrap_or(destination);
    if terms.verify {
        return finish_stage(attempt, &results, 0, Stage::Finished);
    }
    attempt.progress.set_stage(Stage::Scanned);

    attempt.wait_for(|permit| permit.admitted)?;
    let staging = begin_staging(attempt, &*destination, &plan, header.mode)?;
    let about = |error: io::Error| attempt.destination_error(&error, None);
    publication.iter().try_for_each(|it| it.check_storage()).map_err(about)?;
    let journal = Journal::new(attempt, &*staging);
    let stored = store(&mut plan, (&*destination, &journal), &results);
    if let Err(CopyError::Unstriped(cause)) = &stored {
        tracing::warn!(task_id = %attempt.task, "a striped file has failed: {cause}");
        let noted = journal.append([(TreePath::default(), Event::Unstriped)].into_iter());
        noted.map_err(|error| attempt.destination_error(&error, Some(staging.tree())))?;
    }
    let Some((others_failures, markers)) = stored? else { return Ok(()) };
    if !header.is_one_file {
        open_top(attempt, &*staging, owner).map_err(about)?;
    }
    let stale = Stale::find(extraneous.as_ref())?;
    let (late, early) = markers.into_iter().partition::<Vec<_>, _>(|(_, it)| stale.holds_up(&it.planned.entry));
    let mut doubts = Doubts { others_failures, stale_files_stay: false };
    write_markers((&plan, Some(&plan.markers), early), (&*destination, &journal), &results, doubts)?;
    let failed = || others_failures + attempt.progress.update(|stats| stats.files.failed);

    doubts.stale_files_stay = failed() > 0;
    extraneous
        .iter()
        .try_for_each(|extraneous| delete_extraneous(attempt, extraneous, &journal, failed(), &results))?;
    if !late.is_empty() {
        staging.sync_directories().map_err(about)?;
        write_markers((&plan, None, late), (&*destination, &journal), &results, doubts)?;
    }
    finish_directories(attempt, &plan.directories, &*staging, &results)?;
    attempt.progress.update(|stats| stats.not_kept = staging.attribute_warning());
    refuse_to_publish(attempt, failed())?;
    results.sync()?;
    attempt.check_cancelled()?;
    publication.iter().try_for_each(|it| it.finish(destination.is_published(), &results)).map_err(about)?;
    drop(staging);
    if !attempt.context.staging_registry.remove(attempt.task, &attempt.context.storage)
        && terms.options.deletes()
        && copy_target.atomic
    {
        attempt
            .progress
            .warn("an old version has been renamed away, and its space is not free yet; the agent's log says why");
    }
    finish_stage(attempt, &results, 0, Stage::Finished)?;
    forget_earlier_results(attempt);
    Ok(())
}

/// The first pair waits until all have stored their files, and returns how many of the others' have failed,
/// and the marker files.
fn store(
    plan: &mut Plan,
    (destination, journal): (&dyn Destination, &Journal<'_>),
    results: &ResultRecorder,
) -> Result<Option<(u64, Vec<Finished>)>, CopyError> {
    let (attempt, (striped, markers)) = (journal.attempt, write_files(plan, (destination, journal), results)?);
    attempt.progress.update(|stats| stats.not_kept = journal.staging.attribute_warning());
    if attempt.terms.other_pairs == 0 {
        return Ok(Some((0, markers)));
    }
    finish_stage(
        attempt,
        results,
        if attempt.is_first_pair() { striped.len() + markers.len() + plan.marker_count } else { 0 },
        Stage::Stored,
    )?;
    if !attempt.is_first_pair() {
        return Ok(None);
    }
    let all_failures = attempt.wait_for(|permit| permit.all_stored.is_some())?.all_stored.unwrap_or(0);
    let others_failures = all_failures.saturating_sub(attempt.progress.update(|stats| stats.files.failed));
    place_striped_files((destination, journal), plan, striped, results).map(|()| Some((others_failures, markers)))
}

/// Refuses what this agent's operator or the inbox's host has not allowed, or what the storage cannot do.
fn check_permissions(attempt: &Attempt, tree: &dyn Tree) -> Result<(), Failure> {
    let terms = &attempt.terms;
    if terms.guest && terms.options.latest.is_some() {
        return Err(Failure::new(Code::Forbidden, "--latest is refused: an inbox takes no symbolic links"));
    }
    if terms.add_only && terms.options.deletes() && !terms.verify {
        return Err(Failure::new(Code::Forbidden, "the inbox's host lets nothing be deleted"));
    }
    for kind in terms.options.metadata().into_iter().filter(|_| !terms.verify) {
        let name = kind.name();
        let (code, why) = match () {
            () if !tree.is_file_system() => (Code::InvalidRequest, "a bucket has no place for that".into()),
            () if terms.guest => (Code::Forbidden, "an inbox does not take that".into()),
            () if attempt.context.allowed_metadata.contains(&kind) => continue,
            () => (Code::Forbidden, format!("the agent runs without --allow-metadata {name}")),
        };
        let flag = if name == "owner" && terms.options.chown.is_some() { "chown" } else { name };
        return Err(Failure::new(code, format!("--{flag} is refused: {why}")));
    }
    Ok(())
}

fn begin_staging(
    attempt: &Attempt,
    destination: &dyn Destination,
    plan: &Plan,
    mode: Option<u32>,
) -> Result<Box<dyn Staging>, CopyError> {
    let about = |error: io::Error| attempt.destination_error(&error, Some(destination.tree()));
    let stages =
        attempt.terms.other_pairs > 0 || attempt.progress.update(|stats| stats.needed_files > stats.files.copied);
    if stages || attempt.terms.options.atomic {
        attempt.context.staging_registry.register(&attempt.copy_target())?;
    }
    // The storage may have gone while the transfer waited for its turn.
    if destination.tree().is_unavailable()
        || (destination.tree().is_file_system() && attempt.unavailable_reason().is_some())
    {
        return Err(CopyError::Blocked(BlockReason::StorageLost));
    }
    let volumes = plan.space[1..].iter().map(|(volume, _)| volume.clone()).collect();
    let options =
        WriteOptions { mode, volumes, add_only: attempt.terms.add_only, metadata: attempt.terms.options.metadata() };
    let staging = destination.begin(options).map_err(about)?;
    if stages {
        staging.create_work_dir().map_err(about)?;
    }
    // Agents that only seem to share their storage would each be left with a part of the dataset.
    let since = Instant::now();
    for pair in (0..=attempt.terms.other_pairs).filter(|pair| *pair != attempt.terms.pair) {
        while !staging.sees_pair(pair) {
            if since.elapsed() > PAIRS_VISIBLE_WITHIN {
                return Err(CopyError::Unshared);
            }
            attempt.sleep((since.elapsed() / 4).max(Duration::from_millis(5)))?;
        }
    }
    Ok(staging)
}

/// `unplaced` files will have their results later.
fn finish_stage(attempt: &Attempt, results: &ResultRecorder, unplaced: usize, stage: Stage) -> Result<(), CopyError> {
    let files = attempt.progress.update(|stats| stats.files);
    if files.found != files.copied + files.unchanged + files.skipped + files.failed + unplaced as u64 {
        return Err(io::Error::other("not every listed file was accounted for").into());
    }
    results.sync()?;
    attempt.progress.set_stage(stage);
    Ok(())
}
