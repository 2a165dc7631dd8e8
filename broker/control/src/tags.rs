//! What lists can select a record by. These words are stored, and must not change.

use std::{collections::BTreeSet, fmt};

use spanlease_model::Name;
use uuid::Uuid;

use crate::record::Record;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tag<'a> {
    Endpoint(Uuid),
    /// It has a booking or bandwidth there, has sent data or lost a booking there, or is at risk with a path there.
    Link(&'a Name),
    Schedule(Uuid),
    /// With no value, any will do.
    Label(&'a str, Option<&'a str>),
    Risk,
}

impl fmt::Display for Tag<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Endpoint(id) => write!(f, "endpoint:{id}"),
            Self::Link(name) => write!(f, "link:{name}"),
            Self::Schedule(id) => write!(f, "schedule:{id}"),
            Self::Label(name, None) => write!(f, "label:{name}"),
            Self::Label(name, Some(value)) => write!(f, "label:{name}={value}"),
            Self::Risk => f.write_str("risk"),
        }
    }
}

impl Record {
    pub fn tags(&self) -> BTreeSet<Tag<'_>> {
        let mut tags =
            BTreeSet::from_iter(self.headers().flat_map(|it| it.all_ends()).map(|end| Tag::Endpoint(end.endpoint)));
        for task in self.tasks() {
            let used = task.allocations.iter().filter(|path| {
                let is_wanted = task.booking().uses(path.id) || task.guarantee.risk().is_some();
                is_wanted || path.delivered != (0, 0) || !path.held().is_zero()
            });
            let links = used.flat_map(|path| &path.route.hops).map(|hop| &hop.link);
            tags.extend(links.chain(task.guarantee.links_ever_lost()).map(Tag::Link));
        }
        let labels =
            self.labels().iter().flat_map(|(name, value)| [None, Some(&**value)].map(|it| Tag::Label(name, it)));
        tags.extend(labels.chain(self.as_transfer().and_then(|it| it.spec().schedule).map(Tag::Schedule)));
        tags.extend(self.risk().map(|_| Tag::Risk));
        tags
    }
}
