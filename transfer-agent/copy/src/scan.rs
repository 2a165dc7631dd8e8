//! The destination's scan: from the source's listing to a plan, and the reasons for which there can be none.

use std::io;

use spanlease_model::problem::{Code, Failure};
use spanlease_storage::{Destination, Entry, EntryKind, SpillFile, SpillWriter, TreePath};

use crate::{
    attempt::Attempt,
    compare::Comparison,
    delete::predict_deletion,
    delta::BaseSurvey,
    error::{BlockReason, CopyError},
    extraneous::find_extraneous,
    finalize::refuse_to_publish,
    journal::{History, read_history},
    listing::{Item, ListingHeader, ListingReader},
    markers::{Doubts, Stale, predict_markers},
    overlap::OverlapCheck,
    plan::{Plan, Planner},
    publish::{Publication, differs},
    requests::Requester,
    results::ResultRecorder,
    wire::{self, Abilities, RecordReader, RecordWriter, protocol_error},
};

pub(crate) struct Scan<'a> {
    pub(crate) plan: Plan,
    pub(crate) extraneous: Option<SpillFile<Entry>>,
    pub(crate) header: ListingHeader,
    pub(crate) publication: Option<Publication<'a>>,
    /// What the plan is for, if it is to take the place of the destination that was scanned.
    pub(crate) replacement: Option<Box<dyn Destination>>,
}

fn send_abilities(attempt: &Attempt, destination: &dyn Destination, history: &History) -> io::Result<Abilities> {
    let terms = &attempt.terms;
    let copies = !terms.dry_run && !terms.verify;
    let abilities = Abilities {
        takes_stripes: copies && terms.other_pairs > 0 && history.allows_stripes && destination.takes_stripes(),
        is_empty: copies && attempt.number == 1 && destination.is_empty(),
    };
    let mut out = RecordWriter::new(attempt.carrier.writer(wire::ABILITIES, true)?, 0);
    out.record(&abilities).and_then(|()| out.finish()).map(|()| abilities)
}

/// Says what a user may not have meant.
fn warn(attempt: &Attempt, files: u64, outside_links: u64) {
    let (terms, progress) = (&attempt.terms, &attempt.progress);
    if terms.verify || !attempt.is_first_pair() {
        return;
    }
    if files == 0 {
        progress.warn(match () {
            () if !terms.options.filters.is_empty() => "the filters select no file",
            () if terms.file_list.is_some() || terms.options.files_from.is_some() => "the list selects no file",
            () => "the source has no files",
        });
    }
    if outside_links > 0 {
        let count = if outside_links == 1 { "1 link points".into() } else { format!("{outside_links} links point") };
        progress.warn(format!(
            "{count} outside the source, and may dangle at the destination; --links outside sends the contents"
        ));
    }
    if !terms.guest && attempt.context.storage.without_root(&attempt.to).is_some() {
        progress.warn(
            "the destination's path begins with its agent's --root; a path starts at that root, so leave that part out",
        );
    }
}

/// Of several file systems, the one that lacks most: its directory, what it needs, and what it has free.
fn tightest_volume(plan: &Plan, destination: &dyn Destination) -> io::Result<(TreePath, u64, u64)> {
    let mut tightest = (&plan.space[0], destination.free_bytes(&plan.space[0].0)?);
    for volume in plan.space[1..].iter().filter(|(_, needed)| *needed > 0) {
        let free = destination.free_bytes(&volume.0)?;
        if i128::from(volume.1) - i128::from(free) > i128::from(tightest.0.1) - i128::from(tightest.1) {
            tightest = (volume, free);
        }
    }
    Ok((tightest.0.0.clone(), tightest.0.1, tightest.1))
}

/// Everything is to have `owner`, if that is given.
pub(crate) fn scan<'a>(
    attempt: &'a Attempt,
    found: &dyn Destination,
    owner: Option<(u32, u32)>,
    results: &ResultRecorder,
) -> Result<Scan<'a>, CopyError> {
    let (terms, storage, mut publication) = (&attempt.terms, &attempt.context.storage, Publication::of(attempt)?);
    let about = |error: io::Error| attempt.destination_error(&error, Some(found.tree()));
    let history = read_history(attempt, found).map_err(about)?;
    let Abilities { takes_stripes, .. } = send_abilities(attempt, found, &history)?;
    let (header, mut listing) = ListingReader::new(RecordReader::new(attempt.carrier.reader(wire::LISTING)?))?;
    let mut requests = Requester::new(&attempt.carrier)?;
    let overlap = (!terms.verify).then(|| OverlapCheck::new(attempt, found, header)).transpose()?;
    overlap.iter().try_for_each(|overlap| overlap.check_top(&mut requests))?;

    let mut surveyed = None;
    if let Some((publication, overlap)) = publication.as_mut().zip(overlap.as_ref()).filter(|_| found.is_published()) {
        let mut items = SpillWriter::new(&storage.scratch)?;
        listing.try_for_each(|item| items.push(&item?))?;
        publication.survey(found, surveyed.insert(items.finish()?), (overlap, &mut requests))?;
    }
    let replaces = publication.as_ref().is_some_and(Publication::replaces);
    let replacement = replaces.then(|| storage.replacement(&attempt.copy_target(), attempt.attempt_id()));
    let replacement = replacement.transpose().map_err(about)?;
    let destination = replacement.as_deref().unwrap_or(found);

    let mut outside_links = 0;
    let items = surveyed.iter().flat_map(SpillFile::read).chain(&mut listing).map(|item: io::Result<Item>| {
        let mut item = item?;
        if let EntryKind::Symlink(target) = &item.entry.kind {
            outside_links += u64::from(header.is_one_file || item.entry.path.link_target(target).is_none());
        }
        owner.into_iter().for_each(|owner| item.entry.set_owner(owner));
        Ok(item)
    });
    let base = BaseSurvey::new(attempt, destination.tree(), replaces);
    let planner = Planner::new(attempt, destination, results, &mut requests, (header.counts_holes, base))?;
    let plan = Comparison::new(planner, overlap.as_ref(), takes_stripes)?.run(items, history)?;
    let trailer = listing.trailer.ok_or_else(|| protocol_error("a listing with no end"))?;
    let tree = destination.tree();
    let find_extraneous =
        || find_extraneous(attempt, tree, (&plan.paths, trailer.files), (overlap.as_ref(), &mut requests), results);
    let extraneous = (terms.options.delete && attempt.is_first_pair()).then(find_extraneous).transpose()?;
    publication.iter_mut().try_for_each(|it| it.find_surplus(header, &mut requests))?;
    requests.finish()?;
    warn(attempt, trailer.files, if terms.guest { 0 } else { outside_links });

    if terms.dry_run && !terms.verify {
        if attempt.progress.update(|stats| stats.needed_files + stats.files.failed > 0) || tree.root_entry().is_err() {
            destination.check_writable(&TreePath::default()).map_err(about)?;
        }
        let stale = &Stale::find(extraneous.as_ref())?;
        let markers = |late: bool| {
            plan.markers.read().filter(move |it| it.as_ref().map_or(true, |it| stale.holds_up(&it.entry) == late))
        };
        predict_markers(attempt, markers(false), destination, results, Doubts::default())?;
        let doubts =
            Doubts { others_failures: 0, stale_files_stay: attempt.progress.update(|stats| stats.files.failed > 0) };
        extraneous.iter().try_for_each(|extraneous| predict_deletion(attempt, extraneous, destination, results))?;
        predict_markers(attempt, markers(true), destination, results, doubts)?;
    } else if attempt.number > 1 && !terms.verify {
        destination.discard_staged_files(&plan.staged_handles).map_err(about)?;
    }
    let (volume, needed, free) = tightest_volume(&plan, destination).map_err(about)?;
    // Pairs must also agree on the directory that they write in.
    let digest =
        if replaces { format!("{}+", trailer.digest.chars().take(31).collect::<String>()) } else { trailer.digest };
    let stats = attempt.progress.update(|stats| {
        (stats.space_bytes, stats.listing_digest, stats.listed) = ((needed, free), Some(digest), trailer.files);
        stats.clone()
    });
    refuse_to_publish(attempt, stats.files.failed)?;
    if terms.options.atomic && trailer.files == 0 && !terms.verify {
        return Err(Failure::new(Code::InvalidRequest, "no file is selected, so the atomic copy is not made").into());
    }
    if destination.is_published() && stats.files.copied < stats.needed_files {
        return Err(differs(attempt, "some files' contents or hard links are not the source's"));
    }
    if terms.dry_run {
        publication.iter().try_for_each(|it| it.predict(results))?;
    }
    // After the first scan, it is for the broker to add up what all the pairs need.
    if needed > free && terms.found_before.is_some() {
        return Err(CopyError::Blocked(BlockReason::Full(volume, needed)));
    }
    Ok(Scan { plan, extraneous, header, publication, replacement })
}
