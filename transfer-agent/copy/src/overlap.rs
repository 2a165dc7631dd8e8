//! Refuses a copy whose source and destination hold one another, on storage that two endpoints share.
//!
//! Inode numbers and ctimes only raise the suspicion, since a snapshot has the same ones. The destination then puts a
//! probe into its directory, and asks the source whether that has appeared in its own.

use spanlease_model::{
    filter::{Filters, Verdict},
    problem::{Code, Failure},
};
use spanlease_storage::{AncestorDir, Destination, Entry, FileId, TreePath};
use uuid::Uuid;

use crate::{attempt::Attempt, error::CopyError, listing::ListingHeader, requests::Requester};

pub(crate) struct OverlapCheck<'a> {
    destination: &'a dyn Destination,
    ancestor_dirs: Vec<AncestorDir>,
    source: ListingHeader,
    /// The name of the source's directory, if that is not its endpoint's root.
    source_name: Option<&'a str>,
    /// `None` if the source goes only into the directories that it lists.
    filters: Option<Filters>,
}

fn refusal(how: &str) -> CopyError {
    Failure::new(Code::InvalidRequest, format!("the two endpoints share their storage, and {how}")).into()
}

fn resembles(a: FileId, b: FileId) -> bool {
    a.inode == b.inode || (a.changed == b.changed && a.changed != (0, 0))
}

impl<'a> OverlapCheck<'a> {
    pub(crate) fn new(
        attempt: &'a Attempt,
        destination: &'a dyn Destination,
        source: ListingHeader,
    ) -> Result<Self, CopyError> {
        let ancestor_dirs = destination.ancestor_dirs().map_err(|error| attempt.destination_error(&error, None))?;
        let is_listed = attempt.terms.file_list.is_some() || attempt.terms.options.files_from.is_some();
        let filters = (!is_listed && !source.is_one_file).then(|| attempt.filters()).transpose()?;
        Ok(Self { destination, ancestor_dirs, source, source_name: attempt.from.components().next_back(), filters })
    }

    /// Whether a directory of the destination is one of the source. Without a probe, it goes by `are_equal`.
    fn confirms(
        &self,
        own: &TreePath,
        theirs: TreePath,
        are_equal: bool,
        requests: &mut Requester,
    ) -> Result<bool, CopyError> {
        let id = Uuid::new_v4();
        match self.destination.create_probe(own, id) {
            Ok(_probe) => Ok(requests.sees_probe(theirs, id)?),
            Err(_) => Ok(are_equal),
        }
    }

    pub(crate) fn check_top(&self, requests: &mut Requester) -> Result<(), CopyError> {
        self.check_source(&TreePath::default(), self.source.file_id, requests)
    }

    /// For each directory that the source lists.
    pub(crate) fn check_source(
        &self,
        path: &TreePath,
        file_id: FileId,
        requests: &mut Requester,
    ) -> Result<(), CopyError> {
        for ancestor in self.ancestor_dirs.iter().filter(|ancestor| resembles(ancestor.file_id, file_id)) {
            let below = |rest: &TreePath| if rest.is_empty() { path.clone() } else { path.join(rest) };
            let inner = below(&ancestor.destination);
            let takes = |filters: &Filters| {
                inner.ancestors().chain([inner.clone()]).all(|it| filters.judge(&it, true) != Verdict::Leave)
            };
            let are_equal = (ancestor.file_id.inode, ancestor.file_id.changed) == (file_id.inode, file_id.changed);
            if (ancestor.destination.is_empty() || self.filters.as_ref().is_some_and(takes))
                && self.confirms(&TreePath::default(), below(&ancestor.probe), are_equal, requests)?
            {
                return Err(refusal(match inner.is_empty() {
                    true => "the destination is the source",
                    false => "the destination lies within the source; copy elsewhere, or leave it out with --exclude",
                }));
            }
        }
        Ok(())
    }

    /// For each directory of the destination in which something may be replaced or, if it `is_extraneous`, deleted.
    pub(crate) fn check_destination(
        &self,
        directory: &Entry,
        is_extraneous: bool,
        requests: &mut Requester,
    ) -> Result<(), CopyError> {
        let (own, theirs) = (self.destination.tree().identify(directory), self.source.file_id);
        // A bucket that is mounted at one end has nothing else in common with itself.
        let has_same_name =
            is_extraneous && self.source_name.is_some_and(|name| name.as_bytes() == directory.path.split().1);
        let are_equal = (own.inode, own.changed) == (theirs.inode, theirs.changed);
        if (resembles(own, theirs) || has_same_name)
            && self.confirms(&directory.path, TreePath::default(), are_equal, requests)?
        {
            return Err(refusal("the source lies within the destination, and would be changed or deleted"));
        }
        Ok(())
    }
}
