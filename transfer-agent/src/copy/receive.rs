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
    listing::ListingReader,
    plan::Plan,
    results::Results,
    wire::{self, Sink, Tap, nonsense},
};
use crate::{
    spool::Spooled,
    storage::{Destination, Entry, Staging, Tree, failure},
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
        let destination = self.agent.storage.destination(&site, self.turn(), !terms.verify);
        let destination = destination.map_err(|error| match error.kind() {
            kind @ io::ErrorKind::NotADirectory => {
                let cause = "it is not a directory; a single file, too, goes into a directory under its own name";
                self.about_destination(&io::Error::new(kind, cause), None)
            }
            _ => self.about_destination(&error, None),
        })?;
        if terms.found_before.is_some() && !terms.verify {
            // The agent that staged before may never come back to clean up.
            self.agent.leftovers.remember(&site)?;
        }
        let results = self.start_results()?;
        let contents = Tap::new(self.channel.reader(wire::CONTENTS)?);
        let scanned = self.scan(&*destination, &results);
        results.flush()?;
        let Scan { plan, extras, mode } = scanned?;
        if terms.verify {
            return self.finish(&results, Stage::Finished);
        }
        self.progress.reach(Stage::Scanned);

        self.wait_for(|leave| leave.admitted)?;
        let staging = self.stage(&*destination, mode)?;
        self.write(&plan, contents, &*staging, &results)?;
        let own_failures = self.progress.count(|tally| tally.files.failed);
        let mut failed = own_failures;
        if terms.other_pairs > 0 {
            self.finish(&results, Stage::Stored)?;
            if !self.leads() {
                return Ok(());
            }
            failed = self.wait_for(|leave| leave.all_stored.is_some())?.all_stored.unwrap_or(0).max(failed);
        }

        extras.iter().try_for_each(|extras| self.delete(extras, &*staging, failed, &results))?;
        self.close_directories(&plan.directories, &*staging, &results)?;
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
        let wants = Sink::new(self.channel.writer(wire::WANTS, true)?, 1 << 10);
        let plan = Comparison::new(self, destination, results, wants)?.run(&mut listing, history)?;
        let closing = listing.closing.ok_or_else(|| nonsense("a listing with no end"))?;
        let deletes = terms.options.delete && self.leads();
        let extras = deletes.then(|| self.find_extras(tree, (&plan.paths, closing.files), results)).transpose()?;

        let free = destination.free_bytes().map_err(about)?;
        let tally = self.progress.count(|tally| {
            (tally.space_bytes, tally.listing_digest) = ((plan.space, free), Some(closing.digest));
            tally.listed = closing.files;
            tally.clone()
        });
        self.refuse_to_publish(tally.files.failed)?;
        // An earlier attempt may have published it, just before a crash.
        if destination.is_published() && tally.files.copied < tally.needed_files {
            return taken();
        }
        // After the first scan, it is for the broker to add up what all the pairs need.
        if plan.space > free && terms.found_before.is_some() {
            return Err(Halt::Blocked(Obstacle::Full(plan.space)));
        }
        Ok(Scan { plan, extras, mode: opening.mode })
    }

    fn stage(&self, destination: &dyn Destination, mode: Option<u32>) -> Result<Box<dyn Staging>, Halt> {
        let about = |error: io::Error| self.about_destination(&error, Some(destination.tree()));
        let stages = self.terms.other_pairs > 0 || self.progress.count(|tally| tally.needed_files > tally.files.copied);
        if stages || self.terms.options.atomic {
            self.agent.leftovers.remember(&self.site())?;
        }
        // The storage may have gone while the transfer waited for its turn.
        if destination.tree().is_lost() {
            return Err(Halt::Blocked(Obstacle::StorageLost));
        }
        let staging = destination.begin(mode).map_err(about)?;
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
            None if self.agent.storage.absence().is_some() => Halt::Blocked(Obstacle::StorageLost),
            None => failure(format_args!("destination {}", inert(self.to.to_string())), error).into(),
        }
    }
}
