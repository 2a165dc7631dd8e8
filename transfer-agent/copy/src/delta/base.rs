//! The base at both ends. The destination describes a few files of its own, and the source looks for a directory that has
//! the same. A wrong find costs bytes and nothing else, since every delta is checked.

use std::{cmp::Reverse, io};

use spanlease_codec::Layout;
use spanlease_model::{RootedPath, files::FileKind};
use spanlease_storage::{BatchRunner, Entry, Tree, TreePath};

use crate::{attempt::Attempt, digest::Hash, range_reader::RangeReader, wire::Fingerprint};

const FINGERPRINTS: usize = 4;
const SLICES: u64 = 8;
const SLICE: u64 = 4 << 10;
/// A smaller file has too little to gain from an XOR.
pub(super) const LEAST_XORED: u64 = 64 << 10;
/// Below these sizes, a basis costs more to open than to send.
const LEAST_BASIS: u64 = 1 << 10;
const LEAST_BASIS_IN_A_BUCKET: u64 = 1 << 20;
const MAX_WALKED: usize = 20_000;
const MAX_NEIGHBOURS: usize = 1000;
/// How many places with files of the right sizes the source reads in.
const MAX_COMPARED: usize = 32;

/// A directory, or one file.
pub(crate) struct Base {
    pub(super) tree: Box<dyn Tree>,
    only: Option<TreePath>,
}

impl Base {
    pub(super) fn open(attempt: &Attempt, path: &RootedPath) -> Option<Self> {
        let (tree, only) = attempt.context.storage.tree(path).ok()?;
        let is_there = only.as_ref().is_none_or(|name| tree.stat(name).is_ok_and(|entry| entry.is_some()));
        is_there.then_some(Self { tree, only })
    }

    /// `None` unless it is a file that can be read at no great cost. Storage that keeps files on tape shows no blocks.
    pub(super) fn file(&self, path: &TreePath) -> Option<Entry> {
        let entry = self.tree.stat(self.only.as_ref().or(Some(path).filter(|it| it.is_valid()))?).ok()??;
        let is_offline = !self.tree.counts_holes() && entry.allocated_bytes() < entry.size() / 64;
        Some(entry).filter(|it| it.file_kind() == FileKind::File && !is_offline && !it.file_id.is_archived)
    }

    pub(super) fn read(&self, path: &TreePath) -> io::Result<RangeReader> {
        RangeReader::open(&*self.tree, &self.file(path).ok_or(io::ErrorKind::NotFound)?.path)
    }

    /// Its files that are large enough for an XOR, as far as a short walk finds them.
    pub(super) fn large_files(&self) -> Vec<(TreePath, u64)> {
        if self.only.is_some() {
            return Vec::from_iter(self.file(&TreePath::default()).map(|it| (TreePath::default(), it.size())));
        }
        let (mut found, mut walked) = (Vec::new(), 0);
        self.tree.skip_attributes();
        let _ = self.tree.walk(&TreePath::default(), &mut |entry| {
            found.extend((entry.size() >= LEAST_XORED).then(|| (entry.path.clone(), entry.size())));
            walked += 1;
            if walked < MAX_WALKED { Ok(true) } else { Err(io::ErrorKind::Interrupted.into()) }
        });
        found
    }

    fn sample(&self, file: &Entry) -> Option<Hash> {
        let (mut reader, mut hasher) = (RangeReader::new(self.tree.open(&file.path).ok()?, 0), blake3::Hasher::new());
        let last = file.size().checked_sub(SLICE)?;
        for slice in 1..=SLICES {
            hasher.update(&reader.read_at(last / SLICES * slice, SLICE).ok()?);
        }
        Some(hasher.finalize().into())
    }

    fn fingerprint(&self, path: &TreePath) -> Option<Fingerprint> {
        let file = self.file(path)?;
        Some(Fingerprint {
            path: path.clone(),
            size: file.size(),
            modified: file.attributes.modified,
            hash: self.sample(&file)?,
        })
    }
}

/// What the destination's scan finds out for deltas.
pub(crate) struct BaseSurvey<'a> {
    attempt: &'a Attempt,
    /// The base that was named, if it is there.
    named: Option<Base>,
    /// An atomic copy is planned as if the directory that it replaces were not there.
    replaces: bool,
    least: u64,
    /// The first checkpoints that will be replaced, with their sizes. They stand for a base that nobody has named.
    replaced: Vec<(TreePath, u64)>,
}

impl<'a> BaseSurvey<'a> {
    pub(crate) fn new(attempt: &'a Attempt, destination: &dyn Tree, replaces: bool) -> Self {
        let terms = &attempt.terms;
        let wanted = terms.options.base.as_ref().filter(|_| !terms.verify);
        let named = wanted.filter(|_| !terms.guest).and_then(|path| Base::open(attempt, path));
        if wanted.is_some() && named.is_none() {
            attempt.progress.warn(match terms.guest {
                true => "an inbox takes no deltas, so the base is not used",
                false => "the base is not at the destination, or cannot be read, and so is not used",
            });
        }
        let least = if destination.is_file_system() { LEAST_BASIS } else { LEAST_BASIS_IN_A_BUCKET };
        Self { attempt, named, replaces, least, replaced: Vec::new() }
    }

    /// For a file that will be sent, and what has its name now. Returns whether it may have a basis.
    pub(crate) fn note(&mut self, entry: &Entry, seen: Option<&Entry>) -> bool {
        let has_own = self.replaces || seen.is_some_and(|seen| seen.size() >= self.least);
        if has_own
            && self.replaced.len() < 16 * FINGERPRINTS
            && entry.size() >= LEAST_XORED
            && Layout::may_have(&entry.path)
        {
            self.replaced.push((entry.path.clone(), entry.size()));
        }
        self.attempt.uses_deltas() && entry.size() >= self.least && (has_own || self.named.is_some())
    }

    /// Of its largest checkpoints, or else its largest files.
    pub(crate) fn fingerprints(self) -> Vec<Fingerprint> {
        let Self { attempt, named, replaced, .. } = self;
        if !attempt.uses_deltas() || attempt.progress.update(|stats| stats.needed_bytes < LEAST_XORED) {
            return Vec::new();
        }
        let own = || (!replaced.is_empty()).then(|| Base::open(attempt, &attempt.to))?.map(|base| (replaced, base));
        let Some((mut files, base)) = named.map(|base| (base.large_files(), base)).or_else(own) else {
            return Vec::new();
        };
        files.sort_by_key(|(path, size)| Reverse((Layout::may_have(path), *size)));
        files.truncate(FINGERPRINTS);
        BatchRunner::of(&*base.tree).map(&files, |(path, _)| base.fingerprint(path)).into_iter().flatten().collect()
    }
}

/// The source's own copy of the base.
pub(crate) enum Found {
    Base(Base),
    /// The destination has checkpoints in the base that was named, and the source has not.
    Missing,
    NotNeeded,
}

/// The place that stands to `from` as `base` does to `to`.
fn counterpart(from: &RootedPath, to: &RootedPath, base: &RootedPath) -> Option<RootedPath> {
    let shared = to.components().zip(base.components()).take_while(|(a, b)| a == b).count();
    let kept = from.components().count().checked_sub(to.components().count() - shared)?;
    Vec::from_iter(from.components().take(kept).chain(base.components().skip(shared))).join("/").parse().ok()
}

/// The likeliest first.
fn candidates(attempt: &Attempt, is_one_file: bool, wants_file: bool) -> Vec<RootedPath> {
    let (options, from) = (&attempt.terms.options, &attempt.from);
    if let Some(path) = &options.source_base {
        return vec![path.clone()];
    }
    let parent = |path: &RootedPath| path.split_last().map(|(parent, _)| parent);
    let (base, directory) =
        (options.base.as_ref().unwrap_or(&attempt.to), parent(from).filter(|_| is_one_file).unwrap_or(from.clone()));
    let around = if wants_file { Some(directory.clone()) } else { parent(&directory) };
    let list = |around: RootedPath| {
        let mut entries = attempt.context.storage.list(&around, None, MAX_NEIGHBOURS).ok()?.items;
        entries.retain(|entry| if wants_file { entry.size() > 0 } else { entry.is_directory() });
        entries.sort_by_key(|entry| Reverse((entry.attributes.modified, entry.path.clone())));
        let path = |entry: &Entry| format!("{around}/{}", str::from_utf8(&entry.path).ok()?).parse().ok();
        Some(Vec::from_iter(entries.iter().filter_map(path)))
    };
    let named = [counterpart(&directory, &attempt.to, base), Some(base.clone())].into_iter().flatten();
    named.chain(around.and_then(list).into_iter().flatten()).filter(|path| path != from && *path != directory).collect()
}

pub(crate) fn find_base(attempt: &Attempt, is_one_file: bool, wanted: &[Fingerprint]) -> Found {
    let wanted = &wanted[..wanted.len().min(FINGERPRINTS)];
    let Some(first) = wanted.first().filter(|_| attempt.uses_deltas()) else { return Found::NotNeeded };
    let alike = |base: &Base| {
        let files =
            wanted.iter().filter_map(|it| Some((it, base.file(&it.path).filter(|file| file.size() == it.size)?)));
        Vec::from_iter(files)
    };
    // Checkpoints of one run all have the same sizes, but a copy keeps its original's time.
    let rank = |path: &RootedPath| {
        let files = alike(&Base::open(attempt, path).filter(|_| !attempt.is_withdrawn())?);
        (!files.is_empty())
            .then(|| Reverse(files.iter().filter(|(it, file)| file.attributes.modified == it.modified).count()))
    };
    let places = candidates(attempt, is_one_file, first.path.is_empty());
    let ranks = BatchRunner::default().map(&places, rank);
    let mut ranked = Vec::from_iter(ranks.into_iter().zip(&places).filter(|(rank, _)| rank.is_some()));
    ranked.sort_by_key(|(rank, _)| *rank);
    let mut best: Option<(usize, Base)> = None;
    for base in ranked.into_iter().take(MAX_COMPARED).filter_map(|(_, path)| Base::open(attempt, path)) {
        let same = alike(&base).iter().filter(|(it, file)| base.sample(file) == Some(it.hash)).count();
        if same == wanted.len() {
            return Found::Base(base);
        }
        if same > best.as_ref().map_or(0, |(most, _)| *most) {
            best = Some((same, base));
        }
    }
    let options = &attempt.terms.options;
    let is_missed = options.source_base.is_some() || (options.base.is_some() && Layout::may_have(&first.path));
    best.map_or(if is_missed { Found::Missing } else { Found::NotNeeded }, |(_, base)| Found::Base(base))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_base_is_sought_where_it_lies_from_the_destination() {
        let cases = [
            (["/run/step-2", "/models/step-2", "/models/step-1"], Some("/run/step-1")),
            (["/a/2/hf", "/b/2/hf", "/b/1/hf"], Some("/a/1/hf")),
            (["/", "/models/2", "/old/1"], None),
        ];
        for (paths, expected) in cases {
            let [from, to, base] = paths.map(|path| path.parse().unwrap());
            assert_eq!(counterpart(&from, &to, &base).map(|path| path.to_string()).as_deref(), expected);
        }
    }
}
