//! The destination's side of a copy, from the scan to the end.

use std::{
    io,
    time::{Duration, Instant},
};

use spanlease_model::{
    inert,
    problem::{Code, Failure},
};
use spanlease_protocol::message::Stage;
use spanlease_storage::{Destination, Entry, Layout, Spooled, Staging, Tree, TreePath};

use crate::{
    attempt::Attempt,
    compare::Comparison,
    delete::{delete_extraneous, foresee_deletion},
    error::{Halt, Obstacle},
    extraneous::find_extras,
    finalize::{close_directories, refuse_to_publish},
    journal::{Journal, read_history},
    listing::ListingReader,
    overlap::Overlap,
    plan::{Plan, Planner},
    requests::Wants,
    results::{Results, forget_earlier_results, start_results},
    wire::{self, Tap, nonsense},
    write::write_files,
};

/// How long the pairs' destinations have to see each other's staging.
const MEET_WITHIN: Duration = Duration::from_secs(10);

struct Scan {
    plan: Plan,
    extras: Option<Spooled<Entry>>,
    mode: Option<u32>,
}

pub(crate) fn receive(attempt: &Attempt) -> Result<(), Halt> {
    let (site, terms) = (attempt.site(), &attempt.terms);
    if terms.guest {
        attempt.context.storage.refuse_links(&attempt.to).map_err(|error| attempt.about_destination(&error, None))?;
    }
    let destination = attempt.context.storage.destination(&site, attempt.turn(), !terms.verify);
    let destination = destination.map_err(|error| match error.kind() {
        kind @ io::ErrorKind::NotADirectory => {
            let cause = "it is not a directory; a single file, too, goes into a directory under its own name";
            attempt.about_destination(&io::Error::new(kind, cause), None)
        }
        _ => attempt.about_destination(&error, None),
    })?;
    check_permissions(attempt, destination.tree())?;
    attempt.guard_mirror(destination.tree());
    if terms.found_before.is_some() && !terms.verify {
        // The agent that staged before may never come back to clean up.
        attempt.context.leftovers.remember(&site)?;
    }
    let results = start_results(attempt)?;
    let contents = Tap::new(attempt.channel.reader(wire::CONTENTS)?);
    let scanned = scan(attempt, &*destination, &results);
    results.flush()?;
    let Scan { mut plan, extras, mode } = scanned?;
    if terms.verify {
        return finish_stage(attempt, &results, Stage::Finished);
    }
    attempt.progress.reach(Stage::Scanned);

    attempt.wait_for(|leave| leave.admitted)?;
    let staging = begin_staging(attempt, &*destination, &plan, mode)?;
    let journal = Journal::new(attempt, &*staging);
    write_files(attempt, &mut plan, contents, (&*destination, &journal), &results)?;
    attempt.progress.count(|tally| tally.not_kept = staging.not_kept());
    let own_failures = attempt.progress.count(|tally| tally.files.failed);
    let mut failed = own_failures;
    if terms.other_pairs > 0 {
        finish_stage(attempt, &results, Stage::Stored)?;
        if !attempt.leads() {
            return Ok(());
        }
        failed = attempt.wait_for(|leave| leave.all_stored.is_some())?.all_stored.unwrap_or(0).max(failed);
    }

    extras.iter().try_for_each(|extras| delete_extraneous(attempt, extras, &journal, failed, &results))?;
    close_directories(attempt, &plan.directories, &*staging, &results)?;
    attempt.progress.count(|tally| tally.not_kept = staging.not_kept());
    refuse_to_publish(attempt, failed + attempt.progress.count(|tally| tally.files.failed) - own_failures)?;
    results.sync()?;
    attempt.go_on()?;
    if site.atomic && !destination.is_published() {
        staging.publish().map_err(|error| attempt.about_destination(&error, None))?;
    }
    drop(staging);
    attempt.context.leftovers.remove(attempt.task, &attempt.context.storage);
    finish_stage(attempt, &results, Stage::Finished)?;
    forget_earlier_results(attempt);
    Ok(())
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

fn scan(attempt: &Attempt, destination: &dyn Destination, results: &Results) -> Result<Scan, Halt> {
    let (terms, tree) = (&attempt.terms, destination.tree());
    let about = |error: io::Error| attempt.about_destination(&error, Some(tree));
    let taken = || {
        let detail =
            format!("destination {} exists, and an atomic copy makes a new directory", inert(attempt.to.to_string()));
        Err(Failure::new(Code::AlreadyExists, detail).into())
    };
    if destination.is_published() && terms.found_before.is_none() {
        return taken();
    }
    let history = read_history(attempt, destination).map_err(about)?;
    let (opening, mut listing) = ListingReader::new(Tap::new(attempt.channel.reader(wire::LISTING)?))?;
    let (mut wants, overlap) = (
        Wants::new(&attempt.channel)?,
        (!terms.verify).then(|| Overlap::new(attempt, destination, opening)).transpose()?,
    );
    overlap.iter().try_for_each(|overlap| overlap.check_top(&mut wants))?;
    let planner = Planner::new(attempt, destination, results, &mut wants, opening.counts_holes)?;
    let plan = Comparison::new(planner, overlap.as_ref())?.run(&mut listing, history)?;
    let closing = listing.closing.ok_or_else(|| nonsense("a listing with no end"))?;
    let find_extras =
        || find_extras(attempt, tree, (&plan.paths, closing.files), (overlap.as_ref(), &mut wants), results);
    let extras = (terms.options.delete && attempt.leads()).then(find_extras).transpose()?;
    wants.finish()?;
    if terms.dry_run && !terms.verify {
        if attempt.progress.count(|tally| tally.needed_files + tally.files.failed > 0) || tree.top().is_err() {
            destination.check_writable(&TreePath::default()).map_err(about)?;
        }
        extras.iter().try_for_each(|extras| foresee_deletion(attempt, extras, destination, results))?;
    } else if attempt.number > 1 && !terms.verify {
        destination.discard_drafts(&plan.drafts).map_err(about)?;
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
    let tally = attempt.progress.count(|tally| {
        (tally.space_bytes, tally.listing_digest) = ((needed, free), Some(closing.digest));
        tally.listed = closing.files;
        tally.clone()
    });
    refuse_to_publish(attempt, tally.files.failed)?;
    if terms.options.atomic && closing.files == 0 && !terms.verify {
        return Err(Failure::new(Code::InvalidRequest, "no file is selected, so the atomic copy is not made").into());
    }
    // An earlier attempt may have published it, just before a crash.
    if destination.is_published() && tally.files.copied < tally.needed_files {
        return taken();
    }
    // After the first scan, it is for the broker to add up what all the pairs need.
    if needed > free && terms.found_before.is_some() {
        return Err(Halt::Blocked(Obstacle::Full(volume, needed)));
    }
    Ok(Scan { plan, extras, mode: opening.mode })
}

fn begin_staging(
    attempt: &Attempt,
    destination: &dyn Destination,
    plan: &Plan,
    mode: Option<u32>,
) -> Result<Box<dyn Staging>, Halt> {
    let about = |error: io::Error| attempt.about_destination(&error, Some(destination.tree()));
    let stages =
        attempt.terms.other_pairs > 0 || attempt.progress.count(|tally| tally.needed_files > tally.files.copied);
    if stages || attempt.terms.options.atomic {
        attempt.context.leftovers.remember(&attempt.site())?;
    }
    // The storage may have gone while the transfer waited for its turn.
    if destination.tree().is_lost() || (destination.tree().is_file_system() && attempt.absence().is_some()) {
        return Err(Halt::Blocked(Obstacle::StorageLost));
    }
    let volumes = plan.space[1..].iter().map(|(volume, _)| volume.clone()).collect();
    let layout = Layout { mode, volumes, add_only: attempt.terms.add_only, metadata: attempt.terms.options.metadata() };
    let staging = destination.begin(layout).map_err(about)?;
    if stages {
        staging.enter().map_err(about)?;
    }
    // Agents that only seem to share their storage would each be left with a part of the dataset.
    let since = Instant::now();
    for pair in (0..=attempt.terms.other_pairs).filter(|pair| *pair != attempt.terms.pair) {
        while !staging.sees(pair) {
            if since.elapsed() > MEET_WITHIN {
                return Err(Halt::Unshared);
            }
            attempt.sleep((since.elapsed() / 4).max(Duration::from_millis(5)))?;
        }
    }
    Ok(staging)
}

fn finish_stage(attempt: &Attempt, results: &Results, stage: Stage) -> Result<(), Halt> {
    let files = attempt.progress.count(|tally| tally.files);
    if files.found != files.copied + files.unchanged + files.skipped + files.failed {
        return Err(io::Error::other("not every listed file was accounted for").into());
    }
    results.sync()?;
    attempt.progress.reach(stage);
    Ok(())
}
