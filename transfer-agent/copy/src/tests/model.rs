//! Random trees, options and edits, against a naive model of what a copy may and must do.
//!
//! Each case is a copy with edits to both sides after its scan, a dry run, the same copy undisturbed, and that once
//! more. `MODEL_CASES` is the number of cases for each pair of storages, and `MODEL_SEED` that of the first.

use rand::{Rng, SeedableRng, rngs::StdRng};
use spanlease_model::{
    files::Outcome,
    options::{Compare, Overwrite},
};
use spanlease_protocol::grant::CopyTerms;

use super::{
    cases::{Case, FUTURE, files},
    rig::{Ended, Rig, Root},
    trees::{Name, Node, Place, Tree, Type},
};

impl Case<'_> {
    fn is_young(&self, node: &Node) -> bool {
        self.terms.options.min_age_s.is_some() && node.of != Type::Directory && node.time == FUTURE
    }

    fn counts_as_same(&self, source: &Node, there: &Node) -> bool {
        source.of == there.of
            && match (self.terms.options.compare, source.of) {
                (Compare::Existence, _) => true,
                (Compare::Checksum, _) | (_, Type::Symlink) => source.text == there.text,
                (Compare::Size, _) => source.text.len() == there.text.len(),
                (Compare::SizeAndTime, _) => (source.text.len(), source.time) == (there.text.len(), there.time),
            }
    }

    fn is_skipped(&self, source: &Node, there: &Node) -> bool {
        let overwrite = self.terms.options.overwrite;
        overwrite == Overwrite::Never || (overwrite == Overwrite::UnlessNewer && there.time > source.time)
    }

    /// The result of a selected file in a copy that nothing disturbs.
    fn outcome(&self, name: &Name, source: &Node, destination: &Tree) -> Outcome {
        let is_blocked = name.ancestors().any(|it| destination.get(&it).is_some_and(|node| node.of != Type::Directory));
        match destination.get(name) {
            _ if self.is_young(source) => Outcome::Skipped,
            _ if is_blocked => Outcome::Failed,
            None => Outcome::Copied,
            Some(there) if there.of != source.of => Outcome::Failed,
            Some(there) if self.counts_as_same(source, there) => Outcome::Unchanged,
            Some(there) if self.is_skipped(source, there) => Outcome::Skipped,
            Some(_) if self.terms.add_only => Outcome::Failed,
            Some(_) => Outcome::Copied,
        }
    }

    /// Whether the user has asked to lose this. An object's age is that of its upload.
    fn is_extra(&self, name: &Name, node: &Node, source: &Tree) -> bool {
        let is_young = self.is_young(node) && self.destination.is_disk();
        let is_listed = |(own, _): (&Name, _)| (own == name || own.is_below(name)) && self.choice.takes(own);
        self.terms.options.delete && self.choice.takes(name) && !is_young && !source.iter().any(is_listed)
    }

    fn run(&self, dry_run: bool, after_scan: impl FnOnce()) -> Ended {
        let path = self.seed.to_string();
        self.rig.copy([&path, &path], &CopyTerms { dry_run, ..self.terms.clone() }, after_scan)
    }

    /// Makes a real copy, and checks what holds whatever is edited meanwhile.
    fn copy(&self, edit: impl FnOnce()) -> Ended {
        let read = || [&self.source, &self.destination, &self.snapshot].map(Place::read);
        let [scanned_source, scanned, snapshot] = read();
        let mut edited = [scanned_source.clone(), scanned.clone(), snapshot];
        let ended = self.run(false, || {
            edit();
            edited = read();
        });
        let ([source, before, snapshot], [source_after, after, snapshot_after]) = (edited, read());
        *self.story.borrow_mut() = [
            ("source", &scanned_source),
            ("edited", &source),
            ("destination", &scanned),
            ("edited", &before),
            ("after", &after),
        ]
        .iter()
        .flat_map(|(title, tree)| tree.iter().map(move |(name, node)| format!("{title}: {name:?} {node:?}\n")))
        .chain(ended.rows.values().map(|row| format!("{:?}: {} {:?}\n", row.path.path, row.result, row.reason)))
        .collect();
        assert!(source_after == source, "the source has changed");
        assert!(
            snapshot_after.values().map(Node::looks).eq(snapshot.values().map(Node::looks)),
            "a name outside has changed"
        );
        let result = |name: &Name| ended.rows.get(&name.bytes()).map(|row| row.result);

        // Nothing is lost, and nothing is made up.
        for (name, old) in &before {
            let Some(new) = after.get(name) else {
                let is_asked_for = self.is_extra(name, old, &scanned_source) && result(name) == Some(Outcome::Deleted);
                let is_as_scanned =
                    old.of == Type::Directory || scanned.get(name).map(Node::looks) == Some(old.looks());
                let is_implied = old.of == Type::Directory && !self.destination.is_disk();
                assert!(is_implied || (is_asked_for && is_as_scanned && ended.exit_code() == 0), "{name:?} is lost");
                continue;
            };
            assert_eq!(old.of, new.of, "{name:?}");
            if old.of != Type::Directory && old.looks() != new.looks() {
                let is_mended = old.text == new.text && scanned.get(name).map(Node::looks) == Some(old.looks());
                assert!(is_mended || result(name) == Some(Outcome::Copied), "{name:?} is changed unreported");
                assert!(!self.is_skipped(new, old) && !self.terms.add_only, "{name:?} is changed against the policy");
            }
        }
        for (name, new) in files(&after) {
            let is_copied = result(name) == Some(Outcome::Copied);
            let is_a_version =
                [&scanned_source, &source].iter().any(|tree| tree.get(name).map(Node::looks) == Some(new.looks()));
            assert!(
                if is_copied { is_a_version && self.choice.takes(name) } else { before.contains_key(name) },
                "{name:?} is made up"
            );
            let hash = ended.rows.get(&name.bytes()).and_then(|row| row.blake3.clone()).filter(|_| is_copied);
            assert!(
                !is_copied || hash == (new.of == Type::File).then(|| blake3::hash(new.text.as_bytes()).to_string()),
                "{name:?}"
            );
        }
        assert!(
            !after.keys().any(|name| name.0.iter().any(|it| it.starts_with(b".spanlease"))),
            "something is left behind"
        );
        if ended.error.is_some() {
            assert!(
                files(&after).eq(files(&before)) && (!self.terms.options.atomic || after == before),
                "a refused copy has an effect"
            );
            return ended;
        }

        // Every selected file has a result, and each result is true.
        let selected = || files(&scanned_source).filter(|(name, _)| self.choice.takes(name));
        assert!(
            !self.terms.options.atomic || (selected().count() > 0 && selected().count() == files(&after).count()),
            "it is not whole"
        );
        for (name, original) in selected() {
            let versions = || [Some(original), source.get(name)].into_iter().flatten();
            let states = || [scanned.get(name), before.get(name)].into_iter().flatten();
            let is_true = match result(name).unwrap_or_else(|| panic!("{name:?} has no result")) {
                Outcome::Copied => after.contains_key(name),
                Outcome::Unchanged => states().any(|there| versions().any(|it| self.counts_as_same(it, there))),
                Outcome::Skipped => {
                    self.is_young(original) || states().any(|there| versions().any(|it| self.is_skipped(it, there)))
                }
                outcome => outcome == Outcome::Failed && ended.exit_code() == 6,
            };
            assert!(is_true, "{name:?}");
        }
        for (name, _) in
            files(&scanned).filter(|(name, node)| self.is_extra(name, node, &scanned_source) && ended.exit_code() == 0)
        {
            // A change to another of its names spares it too.
            assert!(
                !after.contains_key(name)
                    || before.get(name) != scanned.get(name)
                    || after.get(name) != before.get(name),
                "{name:?} is not deleted"
            );
        }
        ended
    }

    fn check_undisturbed(&self, ended: &Ended, [source, before, after]: [&Tree; 3]) {
        let selected: Vec<_> = files(source).filter(|(name, _)| self.choice.takes(name)).collect();
        let is_mended = matches!(self.terms.options.compare, Compare::SizeAndTime | Compare::Checksum);
        for &(name, node) in &selected {
            let (expected, result, there) =
                (self.outcome(name, node, before), ended.rows[&name.bytes()].result, before.get(name));
            if expected == Outcome::Unchanged && there.is_some_and(|there| there.looks() != node.looks()) && is_mended {
                // It is sent again if its mode cannot be changed alone, or if reading it for a link has shown that it
                // differs.
                let is_protected = self.terms.add_only || there.is_some_and(|there| self.is_skipped(node, there));
                // An object is not sent again for its time alone.
                let is_right =
                    after[name].mode == node.mode && (after[name].time == node.time || !self.destination.is_disk());
                assert!(is_protected || node.of == Type::Symlink || is_right, "{name:?} has not been put right");
            } else {
                assert_eq!(result, expected, "{name:?}");
            }
            // A new name shares its file with another.
            let is_twin = |(other, twin): &&(&Name, &Node)| {
                *other != name && twin.id == node.id && ended.rows[&other.bytes()].result == Outcome::Copied
            };
            if result == Outcome::Copied && self.destination.is_disk() && selected.iter().any(|it| is_twin(&it)) {
                assert!(after[name].names > 1, "{name:?} is not linked");
            }
        }
        let is_whole =
            ended.exit_code() == 0 && self.source.is_disk() && self.destination.is_disk() && !self.terms.add_only;
        for (name, directory) in
            source.iter().filter(|(name, node)| is_whole && node.of == Type::Directory && self.choice.takes(name))
        {
            assert_eq!(after[name].looks(), directory.looks(), "{name:?}");
        }
    }

    fn check(&self, random: &mut StdRng) {
        if !self.terms.options.atomic || random.random() {
            self.copy(|| self.edit(random));
        }
        let (source, before) = (self.source.read(), self.destination.read());
        let dry = self.run(true, || {});
        assert!(
            files(&self.destination.read()).eq(files(&before)) && self.destination.read().len() == before.len(),
            "a dry run has an effect"
        );
        let real = self.copy(|| {});
        let after = self.destination.read();
        if real.error.is_none() {
            self.check_undisturbed(&real, [&source, &before, &after]);
        }

        let results = |ended: &Ended| {
            let real = |outcome| match outcome {
                Outcome::WouldCopy => Outcome::Copied,
                Outcome::WouldDelete => Outcome::Deleted,
                outcome => outcome,
            };
            (ended.exit_code(), Vec::from_iter(ended.rows.iter().map(|(path, row)| (Name::of(path), real(row.result)))))
        };
        // A dry run reads no file to see whether it may be linked to.
        let deceives = |(name, node): (&Name, &Node)| {
            node.names > 1 && before.get(name).is_some_and(|it| self.counts_as_same(node, it) && it.text != node.text)
        };
        if real.error.is_some() || dry.error.is_some() {
            assert_eq!(dry.error, real.error);
        } else if !files(&source).any(deceives) {
            assert_eq!(results(&dry), results(&real), "the dry run has said otherwise");
        }

        let again = self.copy(|| {});
        assert!(files(&self.destination.read()).eq(files(&after)), "a second run has an effect");
        assert_eq!((again.stats.files.copied, again.stats.deleted, again.stats.received_bytes), (0, 0, 0));
    }
}

fn check_cases(rig: Rig, first: u64) {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let first = first + number("MODEL_SEED", 0);
    for seed in first..first + number("MODEL_CASES", 120) {
        let mut random = StdRng::seed_from_u64(seed);
        let case = Case::invent(&rig, seed, &mut random);
        let checked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| case.check(&mut random)));
        assert!(checked.is_ok(), "seed {seed}, {:?}\n{}", case.terms, case.story.borrow());
    }
}

#[test]
fn between_file_systems() {
    check_cases(Rig::new([Root::Disk("from"), Root::Disk("to")]), 0);
}

#[test]
fn into_a_bucket() {
    check_cases(Rig::new([Root::Disk("from"), Root::Bucket("to")]), 1_000_000);
}

#[test]
fn out_of_a_bucket() {
    check_cases(Rig::new([Root::Bucket("from"), Root::Disk("to")]), 2_000_000);
}

#[test]
fn within_a_bucket() {
    check_cases(Rig::new([Root::Bucket("from"), Root::Bucket("to")]), 3_000_000);
}

#[test]
fn along_a_tree() {
    check_cases(Rig::new([Root::Disk("from"), Root::Disk("to")]).along_a_tree(), 4_000_000);
}
