//! The trees along which a transfer's data goes.

use std::collections::BTreeSet;

use spanlease_model::{Rate, Time, controller::Enforcer};
use spanlease_planner::Route;
use uuid::Uuid;

use crate::stored::stored_struct;

/// A destination's window covers this many seconds, beyond so many round trips to the source.
const WINDOW: (f64, f64) = (0.15, 3.0);
const LEAST_WINDOW_BYTES: u64 = 16 << 20;
/// Long enough for those behind a member that has died to be fed another way.
const CACHE_S: f64 = 4.0;
/// The caches' part of an agent's memory, as a divisor. A window is at most half of that.
const PART_OF_MEMORY: u64 = 4;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Trees {
    /// Each once, however many trees have it.
    pub(super) edges: Vec<Edge>,
    /// Best first, and the express ones last.
    pub(super) list: Vec<Tree>,
    pub(super) packed_at: Time,
    /// Of the member that has least.
    pub(super) memory_bytes: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Edge {
    /// The parent's endpoint, and the child's.
    pub(super) ends: [Uuid; 2],
    pub(super) route: Route,
    pub(super) is_bookable: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Tree {
    pub(super) id: Uuid,
    /// Each after its parent's.
    pub(super) edges: Vec<u16>,
    pub(super) cap: Rate,
    /// It reaches only the destinations that can take far more than the slowest, and is never booked.
    pub(super) is_express: bool,
    /// What it has been given for now.
    pub(super) rate: Rate,
}

stored_struct!(Trees as Trees { edges, list, packed_at, memory_bytes });
stored_struct!(Edge as Edge { ends, route, is_bookable });
stored_struct!(Tree as Tree { id, edges, cap, is_express, rate });

impl Edge {
    pub(super) fn is(&self, ends: [Uuid; 2], route: &Route) -> bool {
        self.ends == ends && self.route.is_same_as(route)
    }
}

impl Trees {
    pub(super) fn spanning(&self) -> impl Iterator<Item = &Tree> {
        self.list.iter().filter(|tree| !tree.is_express)
    }

    pub(super) fn express(&self) -> impl Iterator<Item = &Tree> {
        self.list.iter().filter(|tree| tree.is_express)
    }

    pub(super) fn edges_of<'a>(&'a self, tree: &'a Tree) -> impl Iterator<Item = &'a Edge> {
        tree.edges.iter().filter_map(|edge| self.edges.get(usize::from(*edge)))
    }

    pub(super) fn edge_into<'a>(&'a self, tree: &'a Tree, endpoint: Uuid) -> Option<&'a Edge> {
        self.edges_of(tree).find(|edge| edge.ends[1] == endpoint)
    }

    fn way_up<'a>(&'a self, tree: &'a Tree, endpoint: Uuid) -> impl Iterator<Item = &'a Edge> {
        let edges = std::iter::successors(self.edge_into(tree, endpoint), |edge| self.edge_into(tree, edge.ends[0]));
        edges.take(tree.edges.len())
    }

    /// The way of a destination's tunnel, from its own end. It is empty if there is none. It is along the first tree that is about as
    /// fast as any, so that it seldom moves.
    pub(super) fn tunnel(&self, endpoint: Uuid) -> impl Iterator<Item = &Edge> {
        let own = || self.list.iter().filter(|tree| self.edge_into(tree, endpoint).is_some());
        let fastest = own().map(|tree| tree.rate.0).max().unwrap_or(0);
        own().find(|tree| tree.rate.0 >= fastest / 2).into_iter().flat_map(move |tree| self.way_up(tree, endpoint))
    }

    /// What its fastest destinations have been given.
    pub(super) fn rate(&self) -> Rate {
        self.spanning().map(|it| it.rate).sum::<Rate>().max(self.express().map(|it| it.rate).sum())
    }

    pub(super) fn has_member(&self, endpoint: Uuid) -> bool {
        self.edges.iter().any(|edge| edge.ends.contains(&endpoint))
    }

    /// To its farthest member.
    fn rtt_us(&self, tree: &Tree) -> u64 {
        let mut reached = Vec::<(Uuid, u64)>::new();
        for edge in self.edges_of(tree) {
            let parent =
                reached.iter().find(|(endpoint, _)| *endpoint == edge.ends[0]).map_or(0, |(_, rtt_us)| *rtt_us);
            reached.push((edge.ends[1], parent + edge.route.rtt_us));
        }
        reached.into_iter().map(|(_, rtt_us)| rtt_us).max().unwrap_or(0)
    }

    /// All its links, as if they were one path.
    pub(super) fn route_of(&self, tree: &Tree) -> Route {
        let routes = || self.edges_of(tree).map(|edge| &edge.route);
        Route {
            hops: routes().flat_map(|route| route.hops.clone()).collect(),
            rtt_us: self.rtt_us(tree),
            controllers: Vec::from_iter(BTreeSet::from_iter(routes().flat_map(|route| route.controllers.clone()))),
            enforced_by: if self.edges_of(tree).all(|edge| edge.is_bookable) {
                Enforcer::Agents
            } else {
                Enforcer::None
            },
            addresses: None,
            control_rate: Rate::MIN,
        }
    }

    fn window_s(&self) -> f64 {
        WINDOW.0 + WINDOW.1 * self.list.iter().map(|tree| self.rtt_us(tree)).max().unwrap_or(0) as f64 / 1e6
    }

    /// The rate whose window takes all that a member with so much memory can spare for one.
    pub(super) fn rate_within(&self, memory_bytes: u64) -> Rate {
        Rate(((memory_bytes / PART_OF_MEMORY / 2) as f64 * 8.0 / self.window_s()) as u64)
    }

    /// A window's and a cache's, at this rate. They are rounded, so that grants seldom change.
    pub(super) fn buffer_bytes(&self, rate: Rate) -> (u64, u64) {
        let bytes = |seconds: f64| ((rate.bytes_per_second() * seconds) as u64).next_power_of_two();
        let window = bytes(self.window_s()).max(LEAST_WINDOW_BYTES);
        let cache = bytes(CACHE_S).max(4 * window).min(self.memory_bytes / PART_OF_MEMORY);
        (window.min(cache / 2), cache)
    }
}
