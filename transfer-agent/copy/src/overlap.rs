//! Refuses a copy whose source and destination hold one another, on storage that two endpoints share.
//!
//! Inode numbers and ctimes only raise the suspicion, since a snapshot has the same ones. The destination then puts a
//! probe into its directory, and asks the source whether that has appeared in its own.

use spanlease_model::{
    filter::{Filters, Verdict},
    problem::{Code, Failure},
};
use spanlease_storage::{Anchor, Destination, Entry, Identity, TreePath};
use uuid::Uuid;

use crate::{attempt::Attempt, error::Halt, listing::Opening, requests::Wants};

pub(crate) struct Overlap<'a> {
    destination: &'a dyn Destination,
    anchors: Vec<Anchor>,
    source: Opening,
    /// The name of the source's directory, if that is not its endpoint's root.
    source_name: Option<&'a str>,
    /// `None` if the source goes only into the directories that it lists.
    filters: Option<Filters>,
}

fn refusal(how: &str) -> Halt {
    Failure::new(Code::InvalidRequest, format!("the two endpoints share their storage, and {how}")).into()
}

fn resembles(a: Identity, b: Identity) -> bool {
    a.inode == b.inode || (a.changed == b.changed && a.changed != (0, 0))
}

impl<'a> Overlap<'a> {
    pub(crate) fn new(attempt: &'a Attempt, destination: &'a dyn Destination, source: Opening) -> Result<Self, Halt> {
        let anchors = destination.anchors().map_err(|error| attempt.about_destination(&error, None))?;
        let is_listed = attempt.terms.file_list.is_some() || attempt.terms.options.files_from.is_some();
        let filters = (!is_listed && !source.is_one_file).then(|| attempt.filters()).transpose()?;
        Ok(Self { destination, anchors, source, source_name: attempt.from.components().next_back(), filters })
    }

    /// Whether a directory of the destination is one of the source. Without a probe, it goes by `are_equal`.
    fn confirms(&self, own: &TreePath, theirs: TreePath, are_equal: bool, wants: &mut Wants) -> Result<bool, Halt> {
        let id = Uuid::new_v4();
        match self.destination.plant_probe(own, id) {
            Ok(_probe) => Ok(wants.sees_probe(theirs, id)?),
            Err(_) => Ok(are_equal),
        }
    }

    pub(crate) fn check_top(&self, wants: &mut Wants) -> Result<(), Halt> {
        self.check_source(&TreePath::default(), self.source.identity, wants)
    }

    /// For each directory that the source lists.
    pub(crate) fn check_source(&self, path: &TreePath, identity: Identity, wants: &mut Wants) -> Result<(), Halt> {
        for anchor in self.anchors.iter().filter(|anchor| resembles(anchor.identity, identity)) {
            let below = |rest: &TreePath| if rest.is_empty() { path.clone() } else { path.join(rest) };
            let inner = below(&anchor.destination);
            let takes = |filters: &Filters| {
                inner.ancestors().chain([inner.clone()]).all(|it| filters.judge(&it, true) != Verdict::Leave)
            };
            let are_equal = (anchor.identity.inode, anchor.identity.changed) == (identity.inode, identity.changed);
            if (anchor.destination.is_empty() || self.filters.as_ref().is_some_and(takes))
                && self.confirms(&TreePath::default(), below(&anchor.probe), are_equal, wants)?
            {
                return Err(refusal(match inner.is_empty() {
                    true => "the destination is the source",
                    false => "the destination lies within the source; copy elsewhere, or leave it out with --exclude",
                }));
            }
        }
        Ok(())
    }

    /// For each directory of the destination in which something may be replaced or, if it is `doomed`, deleted.
    pub(crate) fn check_destination(&self, directory: &Entry, doomed: bool, wants: &mut Wants) -> Result<(), Halt> {
        let (own, theirs) = (self.destination.tree().identify(directory), self.source.identity);
        // A bucket that is mounted at one end has nothing else in common with itself.
        let is_namesake = doomed && self.source_name.is_some_and(|name| name.as_bytes() == directory.path.split().1);
        let are_equal = (own.inode, own.changed) == (theirs.inode, theirs.changed);
        if (resembles(own, theirs) || is_namesake)
            && self.confirms(&directory.path, TreePath::default(), are_equal, wants)?
        {
            return Err(refusal("the source lies within the destination, and would be changed or deleted"));
        }
        Ok(())
    }
}
