//! Whether a file at the destination is the source's, and whether it may be replaced. The scan and the rename both ask.

use serde::{Deserialize, Serialize};
use spanlease_model::{
    files::{FileKind, Outcome},
    options::{Compare, Overwrite},
};
use spanlease_storage::{Destination, Entry, EntryKind};

use crate::{attempt::Attempt, digest::Hash, reports::ReportRow};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum CompareResult {
    Same,
    /// The destination cannot hold the source's time, so only the contents can tell.
    Unknown,
    OtherTarget,
    OtherSize,
    OtherTime,
    OtherContents,
}

impl CompareResult {
    pub(crate) fn difference(self) -> Option<&'static str> {
        match self {
            Self::Same | Self::Unknown => None,
            Self::OtherTarget => Some("its target differs"),
            Self::OtherSize => Some("its size differs"),
            Self::OtherTime => Some("its time differs"),
            Self::OtherContents => Some("its contents differ"),
        }
    }

    /// Of two files, or two symbolic links.
    pub(crate) fn of(
        (source, hash): (&Entry, Option<Hash>),
        (existing, their_hash): (&Entry, Option<Hash>),
        compare: Compare,
        keeps_time: impl FnOnce() -> Option<bool>,
    ) -> Self {
        let unless = |differs: bool, how| if differs { how } else { Self::Same };
        match (&source.kind, compare) {
            (_, Compare::Existence) => Self::Same,
            (EntryKind::Symlink(_), _) => unless(existing.kind != source.kind, Self::OtherTarget),
            _ if existing.size() != source.size() => Self::OtherSize,
            (_, Compare::Size) => Self::Same,
            (_, Compare::SizeAndTime) => keeps_time().map_or(Self::Unknown, |kept| unless(!kept, Self::OtherTime)),
            (_, Compare::Checksum) => unless(hash.is_none() || hash != their_hash, Self::OtherContents),
        }
    }
}

/// Nothing is ever replaced by a different type of thing.
pub(crate) fn conflict(source: FileKind, existing: &Entry) -> Option<String> {
    let describe = |kind| match kind {
        FileKind::Directory => "a directory",
        FileKind::File => "a file",
        FileKind::Symlink => "a symbolic link",
        FileKind::Other => "a special file",
    };
    (source != existing.file_kind()).then(|| {
        format!("the destination has {} where the source has {}", describe(existing.file_kind()), describe(source))
    })
}

/// If `existing` may not be changed: the result for a source's file that differs from it.
pub(crate) fn refuse_overwrite(
    attempt: &Attempt,
    source: &Entry,
    existing: &Entry,
    destination: &dyn Destination,
) -> Option<ReportRow> {
    let modified = source.attributes.modified;
    let is_newer =
        || existing.attributes.modified > modified && destination.keeps_time(existing, modified) != Some(true);
    let (outcome, reason) = match attempt.terms.options.overwrite {
        Overwrite::Never => (Outcome::Skipped, "it differs, and nothing may be overwritten"),
        Overwrite::UnlessNewer if is_newer() => (Outcome::Skipped, "the destination's is newer"),
        _ if attempt.terms.add_only => (Outcome::Failed, "it differs, and the inbox's host lets nothing be replaced"),
        _ => return None,
    };
    Some(ReportRow::new(source, outcome).because(outcome, reason))
}

/// The result for a file that has arrived, if what has its name `now` is to stay. The scan has not seen that.
pub(crate) fn keep_existing(
    attempt: &Attempt,
    source: &Entry,
    now: &Entry,
    destination: &dyn Destination,
) -> Option<ReportRow> {
    if let Some(conflict) = conflict(source.file_kind(), now) {
        return Some(ReportRow::failed(source, conflict));
    }
    // An edit may have kept the time, so a time says nothing here.
    match CompareResult::of((source, None), (now, None), attempt.compare_by(), || Some(false)) {
        CompareResult::Same => Some(ReportRow::new(source, Outcome::Unchanged)),
        _ => refuse_overwrite(attempt, source, now, destination),
    }
}
