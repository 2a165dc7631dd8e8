//! Which entries are [markers](crate::markers).

use spanlease_model::filter::{Filters, Verdict};
use spanlease_storage::{Entry, EntryKind};

use crate::attempt::Attempt;

const ALWAYS: &[u8] = b"_SUCCESS";

pub(crate) struct MarkerNames(Option<Filters>);

impl MarkerNames {
    pub(crate) fn of(attempt: &Attempt) -> Self {
        let options = &attempt.terms.options;
        Self((!options.markers.is_empty()).then(|| options.marker_filters().ok()).flatten())
    }

    /// Those that need no naming.
    pub(crate) fn usual() -> Self {
        Self(None)
    }

    pub(crate) fn is_marker(&self, entry: &Entry) -> bool {
        let is_named = |names: &Filters| names.judge(&entry.path, false) == Verdict::Take;
        match entry.kind {
            EntryKind::Symlink(_) => true,
            EntryKind::File { .. } => entry.path.split().1 == ALWAYS || self.0.as_ref().is_some_and(is_named),
            _ => false,
        }
    }
}
