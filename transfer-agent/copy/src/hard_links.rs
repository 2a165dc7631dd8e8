//! The files that are decided once the listing has ended: those with several names, and those that only their contents
//! can tell apart.
//!
//! A new name is linked to a file that is there already only if both ends have read it, and found the same hash.

use std::{collections::HashMap, io};

use serde::{Deserialize, Serialize};
use spanlease_model::{files::Outcome, options::Compare};
use spanlease_storage::{BatchRunner, ExternalSorter, Lookahead, ScratchDir};

use crate::{
    checksum::hash_file,
    plan::{Candidate, Decision, LinkTarget, Planner},
    policy::CompareResult,
};

/// A batch is closed at this many names.
const BATCH: usize = 128;
/// As ext4 has it. Further names share a second copy.
const MAX_NAMES: usize = 65_000;

pub(crate) struct Deferred(ExternalSorter<Candidate>);

/// A file that is to be sent, by its place in the listing.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Sent {
    index: u64,
    candidate: Candidate,
    link_target: bool,
}

/// The names of one file of the source.
type Names = Vec<Candidate>;

fn existing_inode(name: &Candidate) -> Option<(u64, u64)> {
    name.existing.as_ref().map(|existing| (existing.file_id.device, existing.file_id.inode))
}

fn heap(candidate: &Candidate) -> usize {
    let xattrs = candidate.entry.metadata.iter().flat_map(|it| &it.xattrs);
    2 * (candidate.entry.path.len() + xattrs.map(|(name, value)| name.len() + value.len()).sum::<usize>())
}

fn decisions(planner: &Planner<'_, '_>, names: &Names) -> Vec<Decision> {
    let mut counts = HashMap::<_, u64>::new();
    names.iter().for_each(|name| *counts.entry(existing_inode(name)).or_default() += 1);
    names.iter().map(|name| planner.decide(name, counts[&existing_inode(name)])).collect()
}

/// Whether what is there ends up as the source has it, so that a new name for it would be right.
fn can_be_link_target(planner: &Planner<'_, '_>, name: &Candidate, decision: &Decision) -> bool {
    let terms = &planner.attempt.terms;
    let is_kept_up = matches!(terms.options.compare, Compare::SizeAndTime | Compare::Checksum) && !terms.add_only;
    match decision {
        Decision::Keep(row) => {
            row.outcome == Outcome::Copied || (row.outcome == Outcome::Unchanged && is_kept_up && !name.is_stale)
        }
        Decision::Touch(_) => true,
        Decision::Copy => false,
    }
}

/// Compares these names of each file by their contents. Each end reads a file once.
fn compare_contents(planner: &mut Planner<'_, '_>, files: &mut [Names], chosen: &[Vec<usize>]) -> io::Result<()> {
    let asked: Vec<usize> = (0..files.len()).filter(|&file| !chosen[file].is_empty()).collect();
    if asked.is_empty() {
        return Ok(());
    }
    planner.requests.ask_for_hashes(asked.iter().map(|&file| files[file][0].index).collect())?;
    let (attempt, tree) = (planner.attempt, planner.destination.tree());
    let own = BatchRunner::default().map(&asked, |&file| {
        let mut known = HashMap::new();
        let hash = |name: &Candidate| {
            *known.entry(existing_inode(name)).or_insert_with(|| hash_file(attempt, tree, &name.entry.path).ok())
        };
        chosen[file].iter().map(|&name| &files[file][name]).map(hash).collect::<Vec<_>>()
    });
    for (&file, own) in asked.iter().zip(own) {
        let theirs = planner.requests.hash()?;
        for (&name, own) in chosen[file].iter().zip(own) {
            let (name, same) = (&mut files[file][name], own.is_some() && own == theirs);
            (name.compared, name.hash) =
                (if same { CompareResult::Same } else { CompareResult::OtherContents }, theirs);
        }
    }
    attempt.check_cancelled()
}

fn plan(planner: &mut Planner<'_, '_>, names: Names, sent: &mut ExternalSorter<Sent>) -> io::Result<()> {
    let decisions = decisions(planner, &names);
    let mut copies = decisions.iter().filter(|it| matches!(it, Decision::Copy)).count();
    let stored = names.iter().zip(&decisions).find(|(name, decision)| can_be_link_target(planner, name, decision));
    let mut link_target = stored.map(|(Candidate { index, entry, existing, hash, .. }, _)| {
        let times = [entry, existing.as_ref().unwrap_or(entry)].map(|it| it.attributes.modified);
        (*index, Some(LinkTarget { path: entry.path.clone(), size: entry.size(), times, hash: *hash }))
    });
    let (mut touched, mut is_first) = (Vec::new(), true);
    for (name, decision) in names.into_iter().zip(decisions) {
        let was_sent = std::mem::take(&mut is_first);
        match (decision, &link_target) {
            (Decision::Touch(row), _) if !touched.contains(&existing_inode(&name)) => {
                touched.push(existing_inode(&name));
                planner.touch(name, row)?;
            }
            (Decision::Keep(row) | Decision::Touch(row), _) => planner.keep(&name, &row, was_sent)?,
            (Decision::Copy, Some((index, stored))) => planner.link(name, *index, stored.clone())?,
            (Decision::Copy, None) => {
                (link_target, copies) = (Some((name.index, None)), copies - 1);
                let heap = heap(&name);
                sent.push(Sent { index: name.index, candidate: name, link_target: copies > 0 }, heap)?;
            }
        }
    }
    Ok(())
}

impl Deferred {
    pub(crate) fn new(scratch: &ScratchDir) -> Self {
        Self(ExternalSorter::new(scratch))
    }

    pub(crate) fn push(&mut self, candidate: Candidate) -> io::Result<()> {
        let heap = heap(&candidate);
        self.0.push(candidate, heap)
    }

    pub(crate) fn resolve(self, planner: &mut Planner<'_, '_>) -> io::Result<()> {
        let (mut all, mut sent) =
            (Lookahead::new(self.0.finish()?), ExternalSorter::new(&planner.attempt.context.storage.scratch));
        while all.peek()?.is_some() {
            let (mut files, mut count) = (Vec::new(), 0);
            while count < BATCH
                && let Some(first) = all.next_if(|_| true)?
            {
                let (file, mut names) = (first.file, vec![first]);
                while names.len() < MAX_NAMES
                    && let Some(name) = all.next_if(|name| file.is_some() && name.file == file)?
                {
                    names.push(name);
                }
                count += names.len();
                files.push(names);
            }

            let unknown = |names: &Names| {
                (0..names.len()).filter(|&name| names[name].compared == CompareResult::Unknown).collect()
            };
            let chosen: Vec<Vec<usize>> = files.iter().map(unknown).collect();
            compare_contents(planner, &mut files, &chosen)?;

            // A dry run opens no file for this, and takes the times' word.
            let unverified = |names: &Names| {
                let decisions = decisions(planner, names);
                let links = !planner.attempt.terms.dry_run && decisions.iter().any(|it| matches!(it, Decision::Copy));
                let is_unverified = |&name: &usize| {
                    names[name].hash.is_none() && can_be_link_target(planner, &names[name], &decisions[name])
                };
                (0..names.len()).filter(|_| links).filter(is_unverified).collect()
            };
            let chosen: Vec<Vec<usize>> = files.iter().map(unverified).collect();
            compare_contents(planner, &mut files, &chosen)?;
            files.into_iter().try_for_each(|names| plan(planner, names, &mut sent))?;
        }
        planner.requests.rewind()?;
        sent.finish()?.try_for_each(|file| file.and_then(|file| planner.copy(file.candidate, file.link_target)))
    }
}
