//! A transfer that goes along trees: to several destinations, or through relays.
//!
//! The transfer itself has the promise, and is booked by its [`Trees`] as any other is by its paths. Each pair of members
//! that a tree joins is a [`Hop`], with allocations and a grant. Each destination is a branch: a transfer of its own with no
//! paths, which has the lock on its directory, its attempts and its report. All are stored in one transaction.

mod branches;
mod hop;
mod members;
mod packing;
mod rates;
mod trees;
mod view;
mod volume;

use rand::Rng;
use spanlease_api_types::state::State;
use spanlease_model::{Rate, Time};
use spanlease_planner::Route;
use uuid::Uuid;

pub(crate) use self::branches::BranchStatus;
use self::{
    branches::Branch,
    hop::Hop,
    members::{Avoided, Node},
    trees::Trees,
};
use super::{Transfer, TransferSpec};
use crate::{
    allocation::Allocations,
    header::{End, Header, Renaming},
    stored::stored_struct,
    task::Reconcile,
    workload::Volume,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Fanout {
    /// In the order of the destinations.
    branches: Vec<Branch>,
    /// The source, the destinations, and then the relays.
    nodes: Vec<Node>,
    trees: Trees,
    avoided: Vec<Avoided>,
    /// Those that have ended stay until they hold nothing, and for as long as there is room if they have carried data.
    hops: Vec<Hop>,
    /// What has to cross a hop that feeds every destination: at the most so far, and from now on.
    volume: Option<[Volume; 2]>,
    first_scanned_at: Option<Time>,
}

stored_struct!(Fanout as Fanout { branches, nodes, trees, avoided, hops, volume, first_scanned_at });

impl Fanout {
    fn new(header: &Header) -> Self {
        let id = |index| Uuid::from_u128(header.id.as_u128() + 1 + index as u128);
        Self {
            branches: (0..header.destinations().count()).map(|index| Branch::new(id(index))).collect(),
            ..Self::default()
        }
    }

    fn node(&self, endpoint: Uuid) -> Option<&Node> {
        self.nodes.iter().find(|node| node.end.endpoint == endpoint)
    }

    fn live_hops(&self) -> impl Iterator<Item = &Hop> {
        self.hops.iter().filter(|hop| !hop.task.is_final())
    }

    fn planned_hops(&self) -> Vec<([&End; 2], Vec<&Route>)> {
        let mut hops = Vec::<([&End; 2], Vec<&Route>)>::new();
        for edge in &self.trees.edges {
            let [Some(from), Some(to)] = edge.ends.map(|endpoint| self.node(endpoint)) else { continue };
            match hops.iter_mut().find(|(ends, _)| ends.map(|end| end.endpoint) == edge.ends) {
                Some((_, routes)) => routes.push(&edge.route),
                None => hops.push(([&from.end, &to.end], vec![&edge.route])),
            }
        }
        hops
    }

    pub(super) fn whole(&self) -> Option<Volume> {
        self.volume.map(|[whole, _]| whole)
    }

    pub(super) fn left(&self) -> Option<Volume> {
        self.volume.map(|[_, left]| left)
    }

    pub(super) fn stand_in(&self, allocations: &mut Allocations) {
        allocations.stand_for_trees(self.trees.spanning().map(|tree| (tree.id, self.trees.route_of(tree))));
    }

    pub(super) fn carries_data(&self) -> bool {
        self.live_hops().any(|hop| hop.task.allocations.iter().any(|it| it.carries_data()))
    }

    pub(super) fn failed_branches(&self) -> u64 {
        self.branches.iter().filter(|it| matches!(it.state, State::Failed | State::Refused | State::Cancelled)).count()
            as u64
    }

    pub(super) fn rate(&self) -> Rate {
        self.trees.rate()
    }
}

impl Transfer {
    /// Empty unless it goes along trees.
    pub fn branch_ids(&self) -> Vec<Uuid> {
        self.fanout.iter().flat_map(|it| &it.branches).map(|branch| branch.id).collect()
    }

    pub(crate) fn hops(&self) -> impl Iterator<Item = &dyn Reconcile> {
        self.fanout.iter().flat_map(|it| &it.hops).map(|hop| hop as _)
    }

    pub(crate) fn hops_mut(&mut self) -> impl Iterator<Item = &mut dyn Reconcile> {
        self.fanout.iter_mut().flat_map(|it| &mut it.hops).map(|hop| hop as _)
    }

    /// Each pair of members that its trees join, with the routes that they take.
    pub(crate) fn planned_hops(&self) -> Vec<([&End; 2], Vec<&Route>)> {
        self.fanout.as_ref().map(|it| it.planned_hops()).unwrap_or_default()
    }

    pub(crate) fn rename_members(&mut self, renaming: &Renaming) {
        self.fanout.iter_mut().flat_map(|it| &mut it.nodes).for_each(|node| node.end.rename(renaming));
    }

    pub(crate) fn make_branches(&self, rng: &mut impl Rng, now: Time) -> Vec<Self> {
        let (header, paths) = (self.header(), [&self.spec.to].into_iter().chain(&self.spec.other_paths));
        let branch = |((id, end), path): ((Uuid, &End), &_)| {
            let spec = TransferSpec {
                to: Clone::clone(path),
                other_paths: Vec::new(),
                part_of: Some(header.id),
                max_rate: None,
                ..self.spec.clone()
            };
            Self::new(
                Header { labels: header.labels.clone(), ..header.part(id, [&header.source, end], now) },
                spec,
                rng,
            )
        };
        self.branch_ids().into_iter().zip(header.destinations()).zip(paths).map(branch).collect()
    }
}
