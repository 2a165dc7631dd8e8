//! The paths between two sites that packets can really be steered onto.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use pathfinding::directed::{dijkstra::dijkstra, yen::yen};
use serde::{Deserialize, Serialize};
use spanlease_model::{
    Name, Rate,
    topology::{Hop, Link, Topology},
    transfer::Enforcer,
};

const MAX_ROUTES: usize = 4;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Route {
    /// Empty between two endpoints of one site.
    pub(crate) hops: Vec<Hop>,
    pub(crate) rtt_us: u64,
    pub(crate) controllers: Vec<Name>,
    pub(crate) enforced_by: Enforcer,
    /// The gateways' own addresses, source first, if the route is one link that has them.
    pub(crate) addresses: Option<[IpAddr; 2]>,
    /// What the agents may send without an allocation, to compare listings.
    pub(crate) control_rate: Rate,
}

impl Route {
    fn new(steps: &[(Hop, &Link)]) -> Self {
        let links = || steps.iter().map(|(_, link)| *link);
        let enforced_by = if links().any(|link| link.shared) {
            Enforcer::None
        } else if !steps.is_empty() && links().all(|link| link.controller.is_some()) {
            Enforcer::Controller
        } else {
            Enforcer::Agents
        };
        let addresses = match steps {
            [(hop, link)] => link.addresses.map(|[a, b]| if hop.from == link.between[0] { [a, b] } else { [b, a] }),
            _ => None,
        };
        // Half of what the line carries unbooked, or else the 1% that is never booked.
        let unbooked = |link: &Link| link.base_rate_bps.map_or(link.capacity_bps.0 / 100, |base| base.0 / 2);
        Self {
            hops: steps.iter().map(|(hop, _)| hop.clone()).collect(),
            rtt_us: 2 * links().map(|link| link.delay_us).sum::<u64>(),
            controllers: links()
                .filter_map(|link| link.controller.clone())
                .collect::<BTreeSet<_>>()
                .into_iter()
                .collect(),
            enforced_by,
            addresses,
            control_rate: Rate(links().map(unbooked).min().unwrap_or(u64::MAX)).clamp(Rate::MIN, Rate::mbit(100)),
        }
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.enforced_by == Enforcer::None
    }

    pub(crate) fn links(&self) -> Vec<Name> {
        self.hops.iter().map(|hop| hop.link.clone()).collect()
    }

    pub(crate) fn label(&self) -> String {
        if self.hops.is_empty() {
            "local".into()
        } else {
            self.hops.iter().map(|hop| hop.link.as_str()).collect::<Vec<_>>().join("+")
        }
    }
}

/// Links are nodes too, so that the search can tell parallel links apart.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Node<'a> {
    Site(&'a Name),
    /// A link's index, and the end at which it is entered.
    Link(usize, usize),
}

struct Graph<'a> {
    links: &'a [Link],
    leaving: BTreeMap<&'a Name, Vec<(usize, usize)>>,
}

impl<'a> Graph<'a> {
    fn new(links: &'a [Link]) -> Self {
        let mut leaving: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (index, link) in links.iter().enumerate() {
            for (end, site) in link.between.iter().enumerate() {
                leaving.entry(site).or_default().push((index, end));
            }
        }
        Self { links, leaving }
    }

    fn onward(&self, node: &Node<'a>, allowed: impl Fn(&Link) -> bool) -> Vec<(Node<'a>, u64)> {
        match *node {
            Node::Link(index, end) => vec![(Node::Site(&self.links[index].between[1 - end]), 0)],
            Node::Site(site) => {
                let open =
                    self.leaving.get(site).into_iter().flatten().filter(|(index, _)| allowed(&self.links[*index]));
                open.map(|&(index, end)| (Node::Link(index, end), self.links[index].delay_us + 1)).collect()
            }
        }
    }

    fn route(&self, nodes: &[Node<'a>]) -> Route {
        let step = |node: &Node<'_>| match *node {
            Node::Link(index, end) => Some((self.links[index].hops()[end].clone(), &self.links[index])),
            Node::Site(_) => None,
        };
        Route::new(&nodes.iter().filter_map(step).collect::<Vec<_>>())
    }

    fn shortest(&self, from: &'a Name, to: &Name, allowed: impl Fn(&Link) -> bool) -> Option<Route> {
        dijkstra(&Node::Site(from), |node| self.onward(node, &allowed), |node| *node == Node::Site(to))
            .map(|(nodes, _)| self.route(&nodes))
    }
}

/// Up to four routes, shortest first.
///
/// A route can be steered if a controller runs each of its links, or if it is one link with addresses of its own.
/// Where there is no such route, the network's own routing is taken to follow the shortest one.
pub(crate) fn routes(topology: &Topology, from: &Name, to: &Name) -> Vec<Route> {
    let graph = Graph::new(&topology.links);
    let controlled = |link: &Link| link.controller.is_some();
    let direct =
        graph.leaving.get(from).into_iter().flatten().map(|&(index, end)| graph.route(&[Node::Link(index, end)]));
    let mut found: Vec<Route> = direct.filter(|route| route.addresses.is_some() && route.hops[0].to == *to).collect();
    // Disjoint routes come first, since they add both capacity and safety.
    while from != to && found.len() < MAX_ROUTES {
        let unused = |link: &Link| {
            controlled(link) && !found.iter().flat_map(|route| &route.hops).any(|hop| hop.link == link.name)
        };
        let Some(route) = graph.shortest(from, to, unused) else { break };
        found.push(route);
    }
    for (nodes, _) in
        yen(&Node::Site(from), |node| graph.onward(node, controlled), |node| *node == Node::Site(to), MAX_ROUTES)
    {
        let route = graph.route(&nodes);
        if found.len() < MAX_ROUTES && !found.contains(&route) {
            found.push(route);
        }
    }
    if found.is_empty() {
        found.extend(graph.shortest(from, to, |_| true));
    }
    found.sort_by_key(|route| (route.is_shared(), route.rtt_us));
    found.truncate(MAX_ROUTES);
    found
}
