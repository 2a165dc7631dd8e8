//! Whether a file at the destination is the source's, and whether it may be replaced. The scan and the rename both ask.

use serde::{Deserialize, Serialize};
use spanlease_model::{
    files::{FileKind, Outcome},
    options::{Compare, Overwrite},
};

use super::{Attempt, digest::Hash, results::Row};
use crate::storage::{Destination, Entry, Kind};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Likeness {
    Same,
    /// The destination cannot hold the source's time, so only the contents can tell.
    Unknown,
    OtherTarget,
    OtherSize,
    OtherTime,
    OtherContents,
}

impl Likeness {
    pub(super) fn difference(self) -> Option<&'static str> {
        match self {
            Self::Same | Self::Unknown => None,
            Self::OtherTarget => Some("its target differs"),
            Self::OtherSize => Some("its size differs"),
            Self::OtherTime => Some("its time differs"),
            Self::OtherContents => Some("its contents differ"),
        }
    }

    /// Of two files, or two symbolic links.
    pub(super) fn of(
        (source, hash): (&Entry, Option<Hash>),
        (there, their_hash): (&Entry, Option<Hash>),
        compare: Compare,
        keeps_time: impl FnOnce() -> Option<bool>,
    ) -> Self {
        let unless = |differs: bool, how| if differs { how } else { Self::Same };
        match (&source.kind, compare) {
            (_, Compare::Existence) => Self::Same,
            (Kind::Symlink(_), _) => unless(there.kind != source.kind, Self::OtherTarget),
            _ if there.size() != source.size() => Self::OtherSize,
            (_, Compare::Size) => Self::Same,
            (_, Compare::SizeAndTime) => keeps_time().map_or(Self::Unknown, |kept| unless(!kept, Self::OtherTime)),
            (_, Compare::Checksum) => unless(hash.is_none() || hash != their_hash, Self::OtherContents),
        }
    }
}

/// Nothing is ever replaced by a different type of thing.
pub(super) fn conflict(source: FileKind, there: &Entry) -> Option<String> {
    let describe = |kind| match kind {
        FileKind::Directory => "a directory",
        FileKind::File => "a file",
        FileKind::Symlink => "a symbolic link",
        FileKind::Other => "a special file",
    };
    (source != there.file_kind()).then(|| {
        format!("the destination has {} where the source has {}", describe(there.file_kind()), describe(source))
    })
}

impl Attempt {
    pub(super) fn compare_by(&self) -> Compare {
        if self.terms.verify { Compare::Checksum } else { self.terms.options.compare }
    }

    /// If `there` may not be changed: the result for a source's file that differs from it.
    pub(super) fn protects(&self, source: &Entry, there: &Entry, destination: &dyn Destination) -> Option<Row> {
        let modified = source.attributes.modified;
        let is_newer = || there.attributes.modified > modified && destination.keeps_time(there, modified) != Some(true);
        let (outcome, reason) = match self.terms.options.overwrite {
            Overwrite::Never => (Outcome::Skipped, "it differs, and nothing may be overwritten"),
            Overwrite::UnlessNewer if is_newer() => (Outcome::Skipped, "the destination's is newer"),
            _ if self.terms.add_only => (Outcome::Failed, "it differs, and the inbox's host lets nothing be replaced"),
            _ => return None,
        };
        Some(Row::new(source, outcome).because(outcome, reason))
    }

    /// The result for a file that has arrived, if what has its name `now` is to stay. The scan has not seen that.
    pub(super) fn spares(&self, source: &Entry, now: &Entry, destination: &dyn Destination) -> Option<Row> {
        if let Some(conflict) = conflict(source.file_kind(), now) {
            return Some(Row::failed(source, conflict));
        }
        // An edit may have kept the time, so a time says nothing here.
        match Likeness::of((source, None), (now, None), self.compare_by(), || Some(false)) {
            Likeness::Same => Some(Row::new(source, Outcome::Unchanged)),
            _ => self.protects(source, now, destination),
        }
    }
}
