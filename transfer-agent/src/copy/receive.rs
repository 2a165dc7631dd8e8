//! The destination's side of a copy, from the scan to the end.

use std::{
    io,
    time::{Duration, Instant},
};

use spanlease_model::{
    control::Stage,
    inert,
    problem::{Code, Failure},
};

use super::{
    Attempt, Halt, Obstacle,
    compare::Comparison,
    journal::Journal,
    listing::ListingReader,
    overlap::Overlap,
    plan::{Plan, Planner},
    results::Results,
    wants::Wants,
    wire::{self, Tap, nonsense},
};
use crate::{
    spool::Spooled,
    storage::{Destination, Entry, Layout, Staging, Tree, TreePath, failure},
};

/// How long the pairs' destinations have to see each other's staging.
const MEET_WITHIN: Duration = Duration::from_secs(10);

struct Scan {
    plan: Plan,
    extras: Option<Spooled<Entry>>,
    mode: Option<u32>,
}

impl Attempt {
    pub(super) fn receive(&self) -> Result<(), Halt> {
        let (site, terms) = (self.site(), &self.terms);
        if terms.guest {
            self.agent.storage.refuse_links(&self.to).map_err(|error| self.about_destination(&error, None))?;
        }
        let destination = self.agent.storage.destination(&site, self.turn(), !terms.verify);
        let destination = destination.map_err(|error| match error.kind() {
            kind @ io::ErrorKind::NotADirectory => {
                let cause = "it is not a directory; a single file, too, goes into a directory under its own name";
                self.about_destination(&io::Error::new(kind, cause), None)
            }
            _ => self.about_destination(&error, None),
        })?;
        self.check_permissions(destination.tree())?;
        self.guard_mirror(destination.tree());
        if terms.found_before.is_some() && !terms.verify {
            // The agent that staged before may never come back to clean up.
            self.agent.leftovers.remember(&site)?;
        }
        let results = self.start_results()?;
        let contents = Tap::new(self.channel.reader(wire::CONTENTS)?);
        let scanned = self.scan(&*destination, &results);
        results.flush()?;
        let Scan { mut plan, extras, mode } = scanned?;
        if terms.verify {
            return self.finish(&results, Stage::Finished);
        }
        self.progress.reach(Stage::Scanned);

        self.wait_for(|leave| leave.admitted)?;
        let staging = self.stage(&*destination, &plan, mode)?;
        let journal = Journal::new(self, &*staging);
        self.write(&mut plan, contents, (&*destination, &journal), &results)?;
        self.progress.count(|tally| tally.not_kept = staging.not_kept());
        let own_failures = self.progress.count(|tally| tally.files.failed);
        let mut failed = own_failures;
        if terms.other_pairs > 0 {
            self.finish(&results, Stage::Stored)?;
            if !self.leads() {
                return Ok(());
            }
            failed = self.wait_for(|leave| leave.all_stored.is_some())?.all_stored.unwrap_or(0).max(failed);
        }

        extras.iter().try_for_each(|extras| self.delete(extras, &journal, failed, &results))?;
        self.close_directories(&plan.directories, &*staging, &results)?;
        self.progress.count(|tally| tally.not_kept = staging.not_kept());
        self.refuse_to_publish(failed + self.progress.count(|tally| tally.files.failed) - own_failures)?;
        results.sync()?;
        self.go_on()?;
        if site.atomic && !destination.is_published() {
            staging.publish().map_err(|error| self.about_destination(&error, None))?;
        }
        drop(staging);
        self.agent.leftovers.remove(self.task, &self.agent.storage);
        self.finish(&results, Stage::Finished)?;
        self.forget_earlier_results();
        Ok(())
    }

    /// Refuses what this agent's operator or the inbox's host has not allowed, or what the storage cannot do.
    fn check_permissions(&self, tree: &dyn Tree) -> Result<(), Failure> {
        let terms = &self.terms;
        if terms.add_only && terms.options.delete && !terms.verify {
            return Err(Failure::new(Code::Forbidden, "the inbox's host lets nothing be deleted"));
        }
        for kind in terms.options.metadata().into_iter().filter(|_| !terms.verify) {
            let name = kind.name();
            let (code, why) = match () {
                () if !tree.is_file_system() => (Code::InvalidRequest, "a bucket has no place for that".into()),
                () if terms.guest => (Code::Forbidden, "an inbox does not take that".into()),
                () if self.agent.config.allowed_metadata.contains(&kind) => continue,
                () => (Code::Forbidden, format!("the agent runs without --allow-metadata {name}")),
            };
            return Err(Failure::new(code, format!("--{name} is refused: {why}")));
        }
        Ok(())
    }

    fn scan(&self, destination: &dyn Destination, results: &Results) -> Result<Scan, Halt> {
        let (terms, tree) = (&self.terms, destination.tree());
        let about = |error: io::Error| self.about_destination(&error, Some(tree));
        let taken = || {
            let detail =
                format!("destination {} exists, and an atomic copy makes a new directory", inert(self.to.to_string()));
            Err(Failure::new(Code::AlreadyExists, detail).into())
        };
        if destination.is_published() && terms.found_before.is_none() {
            return taken();
        }
        let history = self.history(destination).map_err(about)?;
        let (opening, mut listing) = ListingReader::new(Tap::new(self.channel.reader(wire::LISTING)?))?;
        let (mut wants, overlap) = (
            Wants::new(&self.channel)?,
            (!terms.verify).then(|| Overlap::new(self, destination, opening)).transpose()?,
        );
        overlap.iter().try_for_each(|overlap| overlap.check_top(&mut wants))?;
        let planner = Planner::new(self, destination, results, &mut wants, opening.counts_holes)?;
        let plan = Comparison::new(planner, overlap.as_ref())?.run(&mut listing, history)?;
        let closing = listing.closing.ok_or_else(|| nonsense("a listing with no end"))?;
        let find_extras =
            || self.find_extras(tree, (&plan.paths, closing.files), (overlap.as_ref(), &mut wants), results);
        let extras = (terms.options.delete && self.leads()).then(find_extras).transpose()?;
        wants.finish()?;
        if terms.dry_run && !terms.verify {
            if self.progress.count(|tally| tally.needed_files + tally.files.failed > 0) || tree.top().is_err() {
                destination.check_writable(&TreePath::default()).map_err(about)?;
            }
            extras.iter().try_for_each(|extras| self.foresee_deletion(extras, destination, results))?;
        } else if self.number > 1 && !terms.verify {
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
        let tally = self.progress.count(|tally| {
            (tally.space_bytes, tally.listing_digest) = ((needed, free), Some(closing.digest));
            tally.listed = closing.files;
            tally.clone()
        });
        self.refuse_to_publish(tally.files.failed)?;
        if terms.options.atomic && closing.files == 0 && !terms.verify {
            return Err(
                Failure::new(Code::InvalidRequest, "no file is selected, so the atomic copy is not made").into()
            );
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

    fn stage(&self, destination: &dyn Destination, plan: &Plan, mode: Option<u32>) -> Result<Box<dyn Staging>, Halt> {
        let about = |error: io::Error| self.about_destination(&error, Some(destination.tree()));
        let stages = self.terms.other_pairs > 0 || self.progress.count(|tally| tally.needed_files > tally.files.copied);
        if stages || self.terms.options.atomic {
            self.agent.leftovers.remember(&self.site())?;
        }
        // The storage may have gone while the transfer waited for its turn.
        if destination.tree().is_lost() || (destination.tree().is_file_system() && self.absence().is_some()) {
            return Err(Halt::Blocked(Obstacle::StorageLost));
        }
        let volumes = plan.space[1..].iter().map(|(volume, _)| volume.clone()).collect();
        let layout = Layout { mode, volumes, add_only: self.terms.add_only, metadata: self.terms.options.metadata() };
        let staging = destination.begin(layout).map_err(about)?;
        if stages {
            staging.enter().map_err(about)?;
        }
        // Agents that only seem to share their storage would each be left with a part of the dataset.
        let since = Instant::now();
        for pair in (0..=self.terms.other_pairs).filter(|pair| *pair != self.terms.pair) {
            while !staging.sees(pair) {
                if since.elapsed() > MEET_WITHIN {
                    return Err(Halt::Unshared);
                }
                self.sleep((since.elapsed() / 4).max(Duration::from_millis(5)))?;
            }
        }
        Ok(staging)
    }

    fn finish(&self, results: &Results, stage: Stage) -> Result<(), Halt> {
        let files = self.progress.count(|tally| tally.files);
        if files.found != files.copied + files.unchanged + files.skipped + files.failed {
            return Err(io::Error::other("not every listed file was accounted for").into());
        }
        results.sync()?;
        self.progress.reach(stage);
        Ok(())
    }

    /// For an error that stops the whole copy.
    pub(super) fn about_destination(&self, error: &io::Error, tree: Option<&dyn Tree>) -> Halt {
        match tree.and_then(|tree| self.check(error, tree).err()) {
            Some(halt) => halt,
            None if self.absence().is_some() => Halt::Blocked(Obstacle::StorageLost),
            None => failure(format_args!("destination {}", inert(self.to.to_string())), error).into(),
        }
    }
}
