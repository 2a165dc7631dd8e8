//! Files that all pairs of a transfer copy together, each pair one stripe of blocks.
//!
//! The first pair stages such a file, and names it in its journal. The others write their stripes into it, and journal
//! them as usual. Once every pair has stored its files, the first reads those journals, and places the file if they hold
//! all its blocks.
//!
//! Whatever goes wrong with one alone ends the attempt. The next ones give each file to one pair, which goes on from the blocks
//! that are there, and deals with the trouble as with any other file's.

use std::{collections::BTreeMap, io, sync::Arc, time::Duration};

use spanlease_storage::{Destination, TreePath};

use crate::{
    attempt::Attempt,
    commit::{CommitOp, Committer},
    digest::{Hash, hash_mismatch},
    error::CopyError,
    journal::{Event, Journal, Staged},
    place::Placement,
    plan::{Plan, Stripe},
    received_file::ReceivedFile,
    results::ResultRecorder,
};

const LONGEST_PAUSE: Duration = Duration::from_millis(500);

pub(crate) struct SharedFile<'a> {
    pub(crate) stripe: &'a Stripe,
    pub(crate) received: Arc<ReceivedFile>,
}

fn unstriped(attempt: &Attempt, journal: &Journal<'_>, error: io::Error) -> CopyError {
    attempt.check_fatal(&error, journal.staging.tree()).err().unwrap_or(CopyError::Unstriped(error))
}

/// Opens the staged file of each stripe.
pub(crate) fn open_shared_files<'a>(
    (destination, journal): (&dyn Destination, &Journal<'_>),
    plan: &'a Plan,
) -> Result<Vec<SharedFile<'a>>, CopyError> {
    let attempt = journal.attempt;
    let has_less_than = |needed| {
        let mut volumes = plan.space.iter().filter(|(_, needed)| *needed > 0);
        volumes.any(|(volume, _)| destination.free_bytes(volume).is_ok_and(|free| free < needed))
    };
    let lacks_space = plan.space_with_stripes.is_some_and(has_less_than);
    let opened = match attempt.is_first_pair() {
        true if lacks_space => Err(io::Error::other("there is no room to keep what they replace until the end")),
        true if attempt.terms.other_pairs > 0 => share(journal, &plan.stripes),
        _ if plan.stripes.is_empty() => Ok(Vec::new()),
        _ => join(journal, &plan.stripes),
    };
    attempt.check_cancelled()?;
    let opened = opened.map_err(|error| unstriped(attempt, journal, error))?;
    Ok(plan.stripes.iter().zip(opened).map(|(stripe, received)| SharedFile { stripe, received }).collect())
}

fn share(journal: &Journal<'_>, stripes: &[Stripe]) -> io::Result<Vec<Arc<ReceivedFile>>> {
    let open = |stripe: &Stripe| {
        let staged = match &stripe.staged {
            Some(staged) => journal.staging.reopen(stripe.path(), &stripe.version, &staged.handle, &staged.part_tags),
            None => journal.staging.create(stripe.path(), &stripe.version),
        }?;
        staged.share().map(|()| ReceivedFile::new(staged))
    };
    let files = stripes.iter().map(open).collect::<io::Result<Vec<_>>>()?;
    let shared = stripes.iter().zip(&files).map(|(stripe, file)| {
        (stripe.path().clone(), Event::Shared { handle: file.staged.handle(), version: stripe.version })
    });
    journal.append(shared.chain([(TreePath::default(), Event::AllShared)]))?;
    Ok(files)
}

fn join(journal: &Journal<'_>, stripes: &[Stripe]) -> io::Result<Vec<Arc<ReceivedFile>>> {
    let (mut shared, mut are_all_there, mut pause) = (BTreeMap::new(), false, Duration::from_millis(2));
    while !are_all_there {
        journal.attempt.sleep(pause)?;
        pause = LONGEST_PAUSE.min(2 * pause);
        journal.read_pair(0, |record| match record.event {
            Event::Shared { handle, version } => _ = shared.insert(record.path, (handle, version)),
            Event::AllShared => are_all_there = true,
            _ => {}
        })?;
    }
    let open = |stripe: &Stripe| match shared.get(stripe.path()) {
        Some((handle, version))
            if *version == stripe.version && stripe.staged.as_ref().is_none_or(|it| it.handle == *handle) =>
        {
            journal.staging.join(stripe.path(), version, handle).map(ReceivedFile::new)
        }
        _ => Err(io::Error::other("the gateways do not see it alike")),
    };
    stripes.iter().map(open).collect()
}

/// Once this pair's stripes are synced. Returns the staged files' handles, and closes them.
pub(crate) fn close_shared_files(journal: &Journal<'_>, files: Vec<SharedFile<'_>>) -> Result<Vec<String>, CopyError> {
    let close = |SharedFile { received, .. }| match received.error.get() {
        Some(error) => Err(unstriped(journal.attempt, journal, io::Error::new(error.kind(), error.to_string()))),
        None => Ok(received.staged.handle()),
    };
    files.into_iter().map(close).collect()
}

/// For the first pair, once every pair has stored its stripes.
pub(crate) fn place_striped_files(
    (destination, journal): (&dyn Destination, &Journal<'_>),
    plan: &Plan,
    handles: Vec<String>,
    results: &ResultRecorder,
) -> Result<(), CopyError> {
    if plan.stripes.is_empty() {
        return Ok(());
    }
    let ops = assemble(journal, &plan.stripes, handles).map_err(|error| unstriped(journal.attempt, journal, error))?;
    let mut committer = Committer::new(journal, destination, results);
    committer.commit(ops)?;
    committer.placer.resolve_name_conflicts(&plan.paths)
}

fn assemble(journal: &Journal<'_>, stripes: &[Stripe], handles: Vec<String>) -> io::Result<Vec<CommitOp>> {
    let start = |(stripe, handle): (&Stripe, String)| {
        (stripe.path().clone(), (stripe.staged.clone().unwrap_or(Staged::new(handle, stripe.version)), Vec::new()))
    };
    let mut files: BTreeMap<TreePath, (Staged, Vec<Hash>)> = stripes.iter().zip(handles).map(start).collect();
    for pair in 0..=journal.attempt.terms.other_pairs {
        journal.read_pair(pair, |record| match (record.event, files.get_mut(&record.path)) {
            (Event::Interval(interval), Some((staged, _))) if staged.is_file_of(&interval) => staged.add(interval),
            (Event::Vouched(hash), Some((_, vouched))) => vouched.push(hash),
            _ => {}
        })?;
    }
    let place = |stripe: &Stripe| {
        let (staged, vouched) = &files[stripe.path()];
        let hash = staged.blocks.root().ok_or_else(|| io::Error::other("some of its blocks are in no journal"))?;
        if vouched.iter().any(|vouched| *vouched != hash) {
            return Err(hash_mismatch());
        }
        let reopened = journal.staging.reopen(stripe.path(), &stripe.version, &staged.handle, &staged.part_tags)?;
        let placement =
            Placement { planned: stripe.planned.clone(), hash: Some(hash), link_target: None, savings: staged.savings }
                .into();
        Ok(CommitOp::Place { received: ReceivedFile::new(reopened), placement, turn: None, held: None })
    };
    stripes.iter().map(place).collect()
}
