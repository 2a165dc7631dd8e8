//! The paths between two sites that packets can really be steered onto.

use std::{
    cmp::Ordering,
    collections::{BTreeSet, BinaryHeap, HashMap},
    net::IpAddr,
    sync::Arc,
};

use pathfinding::directed::yen::yen;
use spanlease_model::{
    Name, Rate,
    controller::Enforcer,
    topology::{Hop, Link},
};

const MAX_ROUTES: usize = 4;

#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    /// Empty between two endpoints of one site.
    pub hops: Vec<Hop>,
    pub rtt_us: u64,
    pub controllers: Vec<Name>,
    pub enforced_by: Enforcer,
    /// The gateways' own addresses, source first, if the route is one link that has them.
    pub addresses: Option<[IpAddr; 2]>,
    /// What the agents may send without an allocation, to compare listings.
    pub control_rate: Rate,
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
            controllers: Vec::from_iter(links().filter_map(|link| link.controller.clone()).collect::<BTreeSet<_>>()),
            enforced_by,
            addresses,
            control_rate: Rate(links().map(unbooked).min().unwrap_or(u64::MAX)).clamp(Rate::MIN, Rate::mbit(100)),
        }
    }

    pub fn is_shared(&self) -> bool {
        self.enforced_by == Enforcer::None
    }

    /// Whether an allocation on one can go on as an allocation on the other.
    pub fn is_same_as(&self, other: &Self) -> bool {
        (&self.hops, &self.controllers, self.addresses) == (&other.hops, &other.controllers, other.addresses)
    }

    /// Nothing makes packets take it: the network's own routing is only assumed to.
    pub fn is_assumed(&self) -> bool {
        self.hops.len() > 1 && self.enforced_by != Enforcer::Controller
    }

    /// Whether a controller has to tell its packets from others.
    pub fn is_steered(&self) -> bool {
        !self.controllers.is_empty()
    }

    pub fn links(&self) -> Vec<Name> {
        self.hops.iter().map(|hop| hop.link.clone()).collect()
    }

    pub fn label(&self) -> String {
        if self.hops.is_empty() {
            "local".into()
        } else {
            self.hops.iter().map(|hop| hop.link.as_str()).collect::<Vec<_>>().join("+")
        }
    }
}

/// A link's index, and the end at which it is entered.
type Edge = (usize, usize);

/// A site in a search's queue, where the cheapest comes first.
struct Reached {
    cost: u64,
    site: usize,
}

impl Ord for Reached {
    fn cmp(&self, other: &Self) -> Ordering {
        other.cost.cmp(&self.cost)
    }
}

impl PartialOrd for Reached {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Reached {
    fn eq(&self, other: &Self) -> bool {
        self.cost == other.cost
    }
}

impl Eq for Reached {}

/// The graph, and the routes found in it so far.
#[derive(Debug, Default)]
pub struct RouteTable {
    links: Vec<Link>,
    /// By link: it has failed, or is drained until further notice.
    closed: Vec<bool>,
    link_numbers: HashMap<Name, usize>,
    site_numbers: HashMap<Name, usize>,
    /// By site: each way out, and the site that it leads to.
    leaving: Vec<Vec<(Edge, usize)>>,
    known: HashMap<(Name, Name), Arc<[Route]>>,
}

impl RouteTable {
    pub fn new(links: &[Link], closed: impl Fn(&Link) -> bool) -> Self {
        let mut route_table =
            Self { links: links.to_vec(), closed: links.iter().map(closed).collect(), ..Self::default() };
        for (index, link) in links.iter().enumerate() {
            route_table.link_numbers.insert(link.name.clone(), index);
            let ends = link.between.clone().map(|site| {
                let next = route_table.site_numbers.len();
                *route_table.site_numbers.entry(site).or_insert(next)
            });
            route_table.leaving.resize(route_table.site_numbers.len(), Vec::new());
            (0..2).for_each(|end| route_table.leaving[ends[end]].push(((index, end), ends[1 - end])));
        }
        route_table
    }

    pub fn link(&self, name: &Name) -> Option<&Link> {
        self.link_numbers.get(name).map(|index| &self.links[*index])
    }

    fn route(&self, edges: &[Edge]) -> Route {
        let step = |&(index, end): &Edge| {
            let link = &self.links[index];
            let (from, to) = (link.between[end].clone(), link.between[1 - end].clone());
            (Hop { link: link.name.clone(), from, to }, link)
        };
        Route::new(&edges.iter().map(step).collect::<Vec<_>>())
    }

    /// The route over these hops as the topology has it now, if each is still there and open.
    pub fn refresh(&self, route: &Route) -> Option<Route> {
        let edge = |hop: &Hop| {
            let index = *self.link_numbers.get(&hop.link).filter(|index| !self.closed[**index])?;
            Some((index, self.links[index].hops().iter().position(|own| own == hop)?))
        };
        Some(self.route(&route.hops.iter().map(edge).collect::<Option<Vec<_>>>()?))
    }

    fn cost(&self, (index, _): Edge) -> u64 {
        self.links[index].delay_us + 1
    }

    /// Dijkstra's search, over arrays since a re-plan makes thousands. It asks about a link only if that would help.
    fn shortest(&self, from: usize, to: usize, allowed: impl Fn(usize) -> bool) -> Option<Vec<Edge>> {
        let (mut costs, mut entered) = (vec![u64::MAX; self.leaving.len()], vec![None; self.leaving.len()]);
        let mut queue = BinaryHeap::from([Reached { cost: 0, site: from }]);
        costs[from] = 0;
        loop {
            let Reached { cost, site } = queue.pop()?;
            if site == to {
                break;
            }
            if cost > costs[site] {
                continue;
            }
            for &(edge, next) in &self.leaving[site] {
                let cost = cost + self.cost(edge);
                if cost < costs[next] && allowed(edge.0) {
                    (costs[next], entered[next]) = (cost, Some((edge, site)));
                    queue.push(Reached { cost, site: next });
                }
            }
        }
        let back = std::iter::successors(entered[to], |&(_, site)| entered[site]);
        let mut edges: Vec<Edge> = back.map(|(edge, _)| edge).collect();
        edges.reverse();
        Some(edges)
    }

    /// The shortest few, which may overlap. Links are nodes too, so that the search can tell parallel ones apart.
    fn several(&self, from: usize, to: usize, allowed: impl Fn(usize) -> bool) -> Vec<Vec<Edge>> {
        let allowed = &allowed;
        let onward = |&(site, over): &(usize, Option<Edge>)| {
            let leaving = if over.is_some() { &[] } else { &self.leaving[site][..] };
            let open = leaving.iter().filter(move |((index, _), _)| allowed(*index));
            open.map(|(edge, next)| ((*next, Some(*edge)), self.cost(*edge))).chain(over.map(|_| ((site, None), 0)))
        };
        let found = yen(&(from, None), onward, |node| *node == (to, None), MAX_ROUTES);
        found.into_iter().map(|(nodes, _)| nodes.into_iter().filter_map(|(_, edge)| edge).collect()).collect()
    }

    /// Up to four routes, shortest first.
    ///
    /// A route can be steered if a controller runs each of its links, or if it is one link with addresses of its own.
    /// Where there is no such route, the network's own routing is taken to follow the shortest one. Closed links
    /// are used only where there is no other way, so that a task waits for them.
    pub fn routes(&mut self, from: &Name, to: &Name) -> Arc<[Route]> {
        let key = (from.clone(), to.clone());
        if !self.known.contains_key(&key) {
            let mut found = match (self.site_numbers.get(from), self.site_numbers.get(to)) {
                _ if from == to => vec![self.route(&[])],
                (Some(&from), Some(&to)) => Some(self.search(from, to, |index| !self.closed[index]))
                    .filter(|found| !found.is_empty())
                    .unwrap_or_else(|| self.search(from, to, |_| true)),
                _ => Vec::new(),
            };
            found.sort_by_key(|route| (route.is_shared(), route.rtt_us));
            found.truncate(MAX_ROUTES);
            self.known.insert(key.clone(), found.into());
        }
        self.known[&key].clone()
    }

    fn search(&self, from: usize, to: usize, open: impl Fn(usize) -> bool) -> Vec<Route> {
        let steerable = |index: usize| open(index) && self.links[index].controller.is_some();
        let direct = self.leaving[from]
            .iter()
            .filter(|((index, _), next)| *next == to && open(*index) && self.links[*index].addresses.is_some());
        let mut found: Vec<Vec<Edge>> = direct.map(|(edge, _)| vec![*edge]).collect();
        // Disjoint routes come first, since they add both capacity and safety.
        while found.len() < MAX_ROUTES {
            let unused = |index| steerable(index) && !found.iter().flatten().any(|(used, _)| *used == index);
            let Some(edges) = self.shortest(from, to, unused) else { break };
            found.push(edges);
        }
        if found.len() < MAX_ROUTES {
            let more: Vec<_> =
                self.several(from, to, steerable).into_iter().filter(|edges| !found.contains(edges)).collect();
            found.extend(more.into_iter().take(MAX_ROUTES - found.len()));
        }
        if found.is_empty() {
            // Routing goes round a link that has failed, but knows nothing of a drain, so neither is assumed.
            found.extend(self.shortest(from, to, |_| true).filter(|edges| edges.iter().all(|(index, _)| open(*index))));
        }
        found.iter().map(|edges| self.route(edges)).collect()
    }

    /// The shortest route that controllers can steer over links of a kind.
    pub(crate) fn detour(&self, from: &Name, to: &Name, allowed: impl Fn(&Link) -> bool) -> Option<Route> {
        let usable = |index: usize| {
            let link = &self.links[index];
            !self.closed[index] && link.controller.is_some() && !link.shared && allowed(link)
        };
        let edges = self.shortest(*self.site_numbers.get(from)?, *self.site_numbers.get(to)?, usable)?;
        Some(self.route(&edges))
    }

    /// Whether one failure could take both a route and a link.
    pub(crate) fn shares_fate(&self, route: &Route, link: &Link) -> bool {
        let mut own = route.hops.iter().filter_map(|hop| self.link(&hop.link));
        own.any(|own| own.name == link.name || own.risk_groups.iter().any(|group| link.risk_groups.contains(group)))
    }

    /// Whether only a path with a link that has no controller is disjoint from this route.
    pub(crate) fn has_unsteered_partner(&self, route: &Route, [from, to]: &[Name; 2]) -> bool {
        let is_apart = |index: usize| {
            !self.closed[index] && !self.links[index].shared && !self.shares_fate(route, &self.links[index])
        };
        let ends = self.site_numbers.get(from).zip(self.site_numbers.get(to));
        let is_listed = |edges: &[Edge]| {
            let partner = self.route(edges);
            self.known
                .get(&(from.clone(), to.clone()))
                .is_some_and(|known| known.iter().any(|it| it.is_same_as(&partner)))
        };
        ends.and_then(|(from, to)| self.shortest(*from, *to, is_apart)).is_some_and(|edges| !is_listed(&edges))
            && self.detour(from, to, |link| !self.shares_fate(route, link)).is_none()
    }

    pub fn are_disjoint(&self, a: &Route, b: &Route) -> bool {
        a.hops != b.hops && !b.hops.iter().filter_map(|hop| self.link(&hop.link)).any(|link| self.shares_fate(a, link))
    }
}
