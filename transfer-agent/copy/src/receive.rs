//! The destination's side of a copy, from the scan to the end.
//!
//! It writes nothing but probes until the broker admits the transfer. After a crash the next attempt scans again, and
//! the journal tells it what is stored already.

use std::{
    io,
    time::{Duration, Instant},
};

use spanlease_model::{
    inert,
    problem::{Code, Failure},
};
use spanlease_protocol::message::Stage;
use spanlease_storage::{Destination, Entry, SpillFile, Staging, Tree, TreePath, WriteOptions};

use crate::{
    attempt::Attempt,
    compare::Comparison,
    delete::{delete_extraneous, predict_deletion},
    error::{BlockReason, CopyError},
    extraneous::find_extraneous,
    finalize::{finish_directories, refuse_to_publish},
    journal::{Event, History, Journal, read_history},
    listing::ListingReader,
    overlap::OverlapCheck,
    plan::{Plan, Planner},
    requests::Requester,
    results::{ResultRecorder, forget_earlier_results, start_results},
    stripes::place_striped_files,
    wire::{self, Abilities, RecordReader, RecordWriter, protocol_error},
    write::write_files,
};

/// How long the pairs' destinations have to see each other's staging.
const PAIRS_VISIBLE_WITHIN: Duration = Duration::from_secs(10);

struct Scan {
    plan: Plan,
    extraneous: Option<SpillFile<Entry>>,
    mode: Option<u32>,
}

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
    let results = start_results(attempt)?;
    let scanned = scan(attempt, &*destination, &results);
    results.flush()?;
    let Scan { mut plan, extraneous, mode } = scanned?;
    if terms.verify {
        return finish_stage(attempt, &results, 0, Stage::Finished);
    }
    attempt.progress.set_stage(Stage::Scanned);

    attempt.wait_for(|permit| permit.admitted)?;
    let staging = begin_staging(attempt, &*destination, &plan, mode)?;
    let journal = Journal::new(attempt, &*staging);
    let stored = store(&mut plan, (&*destination, &journal), &results);
    if let Err(CopyError::Unstriped(cause)) = &stored {
        tracing::warn!(task_id = %attempt.task, "a striped file has failed: {cause}");
        let noted = journal.append([(TreePath::default(), Event::Unstriped)].into_iter());
        noted.map_err(|error| attempt.destination_error(&error, Some(staging.tree())))?;
    }
    let Some(others_failures) = stored? else { return Ok(()) };
    let failed = || others_failures + attempt.progress.update(|stats| stats.files.failed);

    extraneous
        .iter()
        .try_for_each(|extraneous| delete_extraneous(attempt, extraneous, &journal, failed(), &results))?;
    finish_directories(attempt, &plan.directories, &*staging, &results)?;
    attempt.progress.update(|stats| stats.not_kept = staging.attribute_warning());
    refuse_to_publish(attempt, failed())?;
    results.sync()?;
    attempt.check_cancelled()?;
    if copy_target.atomic && !destination.is_published() {
        staging.publish().map_err(|error| attempt.destination_error(&error, None))?;
    }
    drop(staging);
    attempt.context.staging_registry.remove(attempt.task, &attempt.context.storage);
    finish_stage(attempt, &results, 0, Stage::Finished)?;
    forget_earlier_results(attempt);
    Ok(())
}

/// The first pair waits until all have stored their files, and returns how many of the others' have failed.
fn store(
    plan: &mut Plan,
    (destination, journal): (&dyn Destination, &Journal<'_>),
    results: &ResultRecorder,
) -> Result<Option<u64>, CopyError> {
    let (attempt, striped) = (journal.attempt, write_files(plan, (destination, journal), results)?);
    attempt.progress.update(|stats| stats.not_kept = journal.staging.attribute_warning());
    if attempt.terms.other_pairs == 0 {
        return Ok(Some(0));
    }
    finish_stage(attempt, results, if attempt.is_first_pair() { striped.len() } else { 0 }, Stage::Stored)?;
    if !attempt.is_first_pair() {
        return Ok(None);
    }
    let all_failures = attempt.wait_for(|permit| permit.all_stored.is_some())?.all_stored.unwrap_or(0);
    let others_failures = all_failures.saturating_sub(attempt.progress.update(|stats| stats.files.failed));
    place_striped_files((destination, journal), plan, striped, results).map(|()| Some(others_failures))
}

fn send_abilities(attempt: &Attempt, destination: &dyn Destination, history: &History) -> io::Result<Abilities> {
    let terms = &attempt.terms;
    let copies = !terms.dry_run && !terms.verify;
    let abilities = Abilities {
        takes_stripes: copies && terms.other_pairs > 0 && history.allows_stripes && destination.takes_stripes(),
        is_empty: copies && attempt.number == 1 && destination.is_empty(),
    };
    let mut out = RecordWriter::new(attempt.channel.writer(wire::ABILITIES, true)?, 0);
    out.record(&abilities).and_then(|()| out.finish()).map(|()| abilities)
}

/// Refuses what this agent's operator or the inbox's host has not allowed, or what the storage cannot do.
fn check_permissions(attempt: &Attempt, tree: &dyn Tree) -> Result<(), Failure> {
    let terms = &attempt.terms;
    if terms.add_only && terms.options.delete && !terms.verify {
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
        return Err(Failure::new(code, format!("--{name} is refused: {why}")));
    }
    Ok(())
}

fn scan(attempt: &Attempt, destination: &dyn Destination, results: &ResultRecorder) -> Result<Scan, CopyError> {
    let (terms, tree) = (&attempt.terms, destination.tree());
    let about = |error: io::Error| attempt.destination_error(&error, Some(tree));
    let taken = || {
        let detail =
            format!("destination {} exists, and an atomic copy makes a new directory", inert(attempt.to.to_string()));
        Err(Failure::new(Code::AlreadyExists, detail).into())
    };
    if destination.is_published() && terms.found_before.is_none() {
        return taken();
    }
    let history = read_history(attempt, destination).map_err(about)?;
    let Abilities { takes_stripes, .. } = send_abilities(attempt, destination, &history)?;
    let (header, mut listing) = ListingReader::new(RecordReader::new(attempt.channel.reader(wire::LISTING)?))?;
    let (mut requests, overlap) = (
        Requester::new(&attempt.channel)?,
        (!terms.verify).then(|| OverlapCheck::new(attempt, destination, header)).transpose()?,
    );
    overlap.iter().try_for_each(|overlap| overlap.check_top(&mut requests))?;
    let planner = Planner::new(attempt, destination, results, &mut requests, header.counts_holes)?;
    let plan = Comparison::new(planner, overlap.as_ref(), takes_stripes)?.run(&mut listing, history)?;
    let trailer = listing.trailer.ok_or_else(|| protocol_error("a listing with no end"))?;
    let find_extraneous =
        || find_extraneous(attempt, tree, (&plan.paths, trailer.files), (overlap.as_ref(), &mut requests), results);
    let extraneous = (terms.options.delete && attempt.is_first_pair()).then(find_extraneous).transpose()?;
    requests.finish()?;
    if terms.dry_run && !terms.verify {
        if attempt.progress.update(|stats| stats.needed_files + stats.files.failed > 0) || tree.root_entry().is_err() {
            destination.check_writable(&TreePath::default()).map_err(about)?;
        }
        extraneous.iter().try_for_each(|extraneous| predict_deletion(attempt, extraneous, destination, results))?;
    } else if attempt.number > 1 && !terms.verify {
        destination.discard_staged_files(&plan.staged_handles).map_err(about)?;
    }

    // Of several file systems, the one that lacks most is reported.
    let mut tightest = (&plan.space[0], destination.free_bytes(&plan.space[0].0).map_err(about)?);
    for volume in plan.space[1..].iter().filter(|(_, needed)| *needed > 0) {
        let free = destination.free_bytes(&volume.0).map_err(about)?;
        if i128::from(volume.1) - i128::from(free) > i128::from(tightest.0.1) - i128::from(tightest.1) {
            tightest = (volume, free);
        }
    }
    let ((volume, needed), free) = (tightest.0.clone(), tightest.1);
    let stats = attempt.progress.update(|stats| {
        (stats.space_bytes, stats.listing_digest) = ((needed, free), Some(trailer.digest));
        stats.listed = trailer.files;
        stats.clone()
    });
    refuse_to_publish(attempt, stats.files.failed)?;
    if terms.options.atomic && trailer.files == 0 && !terms.verify {
        return Err(Failure::new(Code::InvalidRequest, "no file is selected, so the atomic copy is not made").into());
    }
    // An earlier attempt may have published it, just before a crash.
    if destination.is_published() && stats.files.copied < stats.needed_files {
        return taken();
    }
    // After the first scan, it is for the broker to add up what all the pairs need.
    if needed > free && terms.found_before.is_some() {
        return Err(CopyError::Blocked(BlockReason::Full(volume, needed)));
    }
    Ok(Scan { plan, extraneous, mode: header.mode })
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
