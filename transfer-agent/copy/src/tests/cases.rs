//! What a seed stands for: two trees, options, and edits.

use std::{cell::RefCell, collections::BTreeMap, fs};

use rand::{Rng, rngs::StdRng, seq::IndexedRandom};
use spanlease_model::{
    filter::Filter,
    options::{Compare, CopyOptions, Overwrite},
};
use spanlease_protocol::grant::{CopyTerms, Side};

use super::{
    rig::Rig,
    trees::{Name, Node, Place, Tree, Type},
};

const NAMES: [&[u8]; 12] =
    [b"a", b"A", b"a.", b"a b", b"a\nb", b"a\\b", b"b", b"caf\xe9", "猫".as_bytes(), b"x.tmp", b"-", b"zz"];
const TEXTS: [&str; 5] = ["", "one", "two", "three", "seven"];
/// The year 2200, which is younger than any minimum age.
pub(super) const FUTURE: i128 = 7_258_118_400_000_000_000;
const TIMES: [i128; 6] =
    [0, -86_400_500_000_000, 1_700_000_000_000_000_000, 1_700_000_000_700_000_000, 1_700_000_000_000_000_001, FUTURE];

#[derive(Clone, Copy, Debug)]
pub(super) enum Choice {
    All,
    NoTmp,
    NoSingleCharacters,
    NoTopB,
    OnlyTmp,
}

impl Choice {
    fn filters(self) -> Vec<Filter> {
        match self {
            Self::All => vec![],
            Self::NoTmp => vec![Filter::Exclude("*.tmp".into())],
            Self::NoSingleCharacters => vec![Filter::Exclude("?".into())],
            Self::NoTopB => vec![Filter::Exclude("/b".into())],
            Self::OnlyTmp => vec![Filter::Include("*.tmp".into())],
        }
    }

    pub(super) fn takes(self, Name(names): &Name) -> bool {
        match self {
            Self::All => true,
            Self::NoTmp => !names.iter().any(|name| name.ends_with(b".tmp")),
            Self::NoSingleCharacters => !names.iter().any(|name| String::from_utf8_lossy(name).chars().count() == 1),
            Self::NoTopB => names[0] != b"b",
            Self::OnlyTmp => names[names.len() - 1].ends_with(b".tmp"),
        }
    }
}

pub(super) struct Case<'a> {
    pub(super) rig: &'a Rig,
    pub(super) seed: u64,
    pub(super) choice: Choice,
    pub(super) terms: CopyTerms,
    pub(super) source: Place,
    pub(super) destination: Place,
    /// Other names of the destination's files, as `cp -al` makes them.
    pub(super) snapshot: Place,
    /// What the last copy has found and done, for a case that fails.
    pub(super) story: RefCell<String>,
}

fn any_node(random: &mut StdRng) -> Node {
    let of = *[Type::File, Type::File, Type::File, Type::File, Type::Symlink, Type::Directory].choose(random).unwrap();
    let text = if of == Type::Symlink { &TEXTS[1..] } else { &TEXTS }.choose(random).unwrap();
    Node::new(of, text, *[0o644, 0o644, 0o600, 0o755].choose(random).unwrap(), *TIMES.choose(random).unwrap())
}

fn any_name(random: &mut StdRng) -> Name {
    Name((0..random.random_range(1..4)).map(|_| NAMES.choose(random).unwrap().to_vec()).collect())
}

/// Whether something other than a directory can be put there without removing anything else.
fn has_room(tree: &Tree, name: &Name) -> bool {
    let is_directory = |name: &Name| tree.get(name).map(|node| node.of == Type::Directory);
    is_directory(name) != Some(true) && name.ancestors().all(|it| is_directory(&it) != Some(false))
}

pub(super) fn files(tree: &Tree) -> impl Iterator<Item = (&Name, &Node)> {
    tree.iter().filter(|(_, node)| node.of != Type::Directory)
}

/// Adds a node, or else another name for a file that is there.
fn add(place: &Place, name: &Name, node: Option<&Node>, random: &mut StdRng) {
    let tree = place.read();
    let originals: Vec<_> =
        tree.iter().filter(|(_, node)| node.of == Type::File).filter_map(|(name, _)| place.on_disk(name)).collect();
    match (node, originals.choose(random), place.on_disk(name)) {
        _ if tree.contains_key(name) || !has_room(&tree, name) => {}
        (Some(node), ..) => place.put(name, node),
        (None, Some(original), Some(path)) => {
            fs::create_dir_all(path.parent().unwrap()).and(fs::hard_link(original, path)).unwrap()
        }
        _ => {}
    }
}

impl<'a> Case<'a> {
    pub(super) fn invent(rig: &'a Rig, seed: u64, random: &mut StdRng) -> Self {
        let [source, destination] = [Side::Source, Side::Destination].map(|side| rig.place(side, &seed.to_string()));
        let snapshot = Place::Disk(rig.dir.path().join(format!("snapshot-{seed}")));
        source.put(&Name::of(b"first"), &Node::file("first"));
        for _ in 0..random.random_range(0..14) {
            add(&source, &any_name(random), random.random_bool(0.7).then(|| any_node(random)).as_ref(), random);
        }
        let atomic = destination.is_disk() && random.random_bool(0.1);
        let mut inodes = BTreeMap::new();
        for (name, node) in source.read().iter().filter(|_| !atomic) {
            let other = any_node(random);
            let node = match random.random_range(0..12) {
                0..3 => continue,
                3 => other,
                4 if !other.text.is_empty() => Node { text: other.text, ..node.clone() },
                5 => Node { time: other.time, ..node.clone() },
                6 => Node::new(node.of, &node.text, other.mode, node.time),
                _ => node.clone(),
            };
            // Most names that are linked at the source are linked here too.
            match (inodes.get(&node.id), destination.on_disk(name)) {
                (Some(first), Some(path)) if node.names > 1 && random.random_bool(0.7) => {
                    drop(fs::hard_link(first, path))
                }
                (_, path) => {
                    add(&destination, name, Some(&node), random);
                    inodes.extend(path.filter(|_| node.of == Type::File).map(|path| (node.id, path)));
                }
            }
        }
        for _ in 0..if atomic { 0 } else { random.random_range(0..6) } {
            add(&destination, &any_name(random), random.random_bool(0.8).then(|| any_node(random)).as_ref(), random);
        }
        for (number, (name, _)) in destination.read().iter().filter(|(_, node)| node.of == Type::File).enumerate() {
            if let Some(path) = destination.on_disk(name).filter(|_| random.random_bool(0.2)) {
                let link = snapshot.on_disk(&Name::of(number.to_string().as_bytes())).unwrap();
                fs::create_dir_all(link.parent().unwrap()).and(fs::hard_link(path, link)).unwrap();
            }
        }

        let choices =
            [Choice::All, Choice::All, Choice::NoTmp, Choice::NoSingleCharacters, Choice::NoTopB, Choice::OnlyTmp];
        let (choice, add_only) = (*choices.choose(random).unwrap(), random.random_bool(0.1));
        let delete = !atomic && !add_only && random.random_bool(0.6);
        let compares =
            [Compare::SizeAndTime, Compare::SizeAndTime, Compare::Checksum, Compare::Size, Compare::Existence];
        let options = CopyOptions {
            compare: *compares.choose(random).unwrap(),
            overwrite: *[Overwrite::Always, Overwrite::Always, Overwrite::UnlessNewer, Overwrite::Never]
                .choose(random)
                .unwrap(),
            filters: choice.filters(),
            min_age_s: random.random_bool(0.3).then_some(0),
            delete,
            max_delete: (delete && random.random_bool(0.15)).then_some(1),
            allow_empty_source: delete && random.random_bool(0.3),
            atomic,
            ..CopyOptions::default()
        };
        Self {
            rig,
            seed,
            choice,
            terms: CopyTerms { options, add_only, ..CopyTerms::default() },
            source,
            destination,
            snapshot,
            story: RefCell::default(),
        }
    }

    /// Each edit has contents and a size that nothing else has.
    pub(super) fn edit(&self, random: &mut StdRng) {
        for number in 0..random.random_range(0..5) {
            let place = if self.terms.options.atomic || random.random() { &self.source } else { &self.destination };
            let known: Vec<Name> =
                [&self.source, &self.destination].iter().flat_map(|it| it.read().into_keys()).collect();
            let Some(name) = known.choose(random).filter(|name| has_room(&place.read(), name)) else { continue };
            let node = any_node(random);
            let node = Node::new(
                if node.of == Type::Symlink { node.of } else { Type::File },
                &"edited".repeat(number + 1),
                node.mode,
                node.time,
            );
            match random.random_range(0..4) {
                0 => place.remove(name),
                1 => {
                    place.remove(name);
                    place.put(name, &node);
                }
                _ => place.put(name, &node),
            }
        }
    }
}
