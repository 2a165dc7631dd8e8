use std::time::Duration;

use pathfinding::directed::edmonds_karp::edmonds_karp_sparse;
use rand::{Rng, SeedableRng, rngs::StdRng};
use spanlease_model::{Rate, topology::Link};

use super::*;
use crate::{
    Margins, Resource, Traffic,
    fixtures::{name, topology},
};

/// Each link is two sites' numbers and its Mbit/s, and has a controller.
struct Network {
    calendar: Calendar,
    edges: Vec<Edge>,
    ends: PathDemand,
}

impl Network {
    fn new(links: &[(usize, usize, u64)], members: &[usize], margins: Margins, gateway: Option<Rate>) -> Self {
        let site = |number: usize| name(&format!("s{number}"));
        let link = |&(a, b, mbit): &(usize, usize, u64)| Link {
            name: name(&format!("l{a}-{b}")),
            between: [site(a), site(b)],
            capacity_bps: Rate::mbit(mbit),
            controller: Some(name("c")),
            ..topology(&["x a b 1 1"]).links[0].clone()
        };
        let (links, sites) =
            (Vec::from_iter(links.iter().map(link)), Vec::from_iter(members.iter().copied().map(site)));
        let mut calendar = Calendar::new(margins, Duration::from_secs(60));
        calendar.set_capacities(links.iter().map(|link| (link, link.capacity_bps)), []);
        let edge = |(from, to, route): (usize, usize, Route)| {
            let demand = calendar.path_demand(Uuid::nil(), &route.hops, None, Traffic::Transfer);
            let hosts = [from, to].map(|member| Some((Resource::Host(Uuid::from_u128(member as u128)), gateway?)));
            Edge { from, to, demand: calendar.with_loads(&demand, hosts.into_iter().flatten()), reluctance: 0 }
        };
        let found = possible_edges(&mut RouteTable::new(&links, |_| false), &Vec::from_iter(&sites), |_| true);
        let edges = found.into_iter().map(edge).collect();
        Self { calendar, edges, ends: PathDemand::combined(Uuid::nil(), []) }
    }

    fn pack(&self, terminals: &[usize]) -> (Vec<Packed>, f64) {
        let (multicast, mut free) =
            (Multicast { edges: &self.edges, terminals, ends: &self.ends }, self.calendar.capacity(|_| true));
        let trees = multicast.pack(&self.calendar, &free);
        assert!(trees.iter().all(|(edges, _)| multicast.prune(edges).as_ref() == Some(edges)));
        let rate = multicast.take(&trees, &mut free);
        (trees, rate.0 as f64 / 1e6)
    }
}

#[test]
fn on_random_meshes_it_comes_close_to_the_least_max_flow() {
    let (sites, mut parts) = ([0, 1, 2, 3, 4, 5], Vec::new());
    for seed in 0..20 {
        let mut rng = StdRng::seed_from_u64(seed);
        let pairs = (0..6).flat_map(|b| (0..b).map(move |a| (a, b)));
        let links = Vec::from_iter(
            pairs.map(|(a, b)| (a, b, rng.random_range(20..320))).filter(|&(a, b, mbit)| a + 1 == b || mbit < 200),
        );
        let capacities = || links.iter().flat_map(|&(a, b, mbit)| [((a, b), mbit as i64), ((b, a), mbit as i64)]);
        let bound = (1..6).map(|to| edmonds_karp_sparse(&sites, &0, &to, capacities()).1).min().unwrap();
        let (trees, rate) = Network::new(&links, &sites, Margins::IDEAL, None).pack(&sites[1..]);
        assert!(trees.len() <= 2 * MAX_TREES.1);
        parts.push(rate / bound as f64);
    }
    assert!(parts.iter().all(|part| (0.93..=1.0001).contains(part)), "{parts:?}");
}

#[test]
fn a_shared_uplink_is_crossed_once() {
    let links = Vec::from_iter([(0, 99, 300)].into_iter().chain((1..=32).map(|site| (99, site, 1000))));
    let members = Vec::from_iter(0..=32);
    let (_, rate) = Network::new(&links, &members, Margins::REAL, None).pack(&members[1..]);
    assert!((285.0..=297.0).contains(&rate), "{rate}");
}

#[test]
fn a_member_that_passes_nothing_on_is_fed_from_behind_though_it_is_the_nearest() {
    let mut network = Network::new(&[(0, 1, 300), (1, 2, 1000), (1, 3, 1000)], &[0, 1, 2, 3], Margins::IDEAL, None);
    network.edges.retain(|edge| edge.from != 1);
    assert_eq!(network.pack(&[1, 2, 3]).1.round(), 300.0);
}

#[test]
fn where_gateways_are_the_limit_none_feeds_many() {
    let (links, members) = (Vec::from_iter((0..=8).map(|site| (99, site, 100_000))), Vec::from_iter(0..=8));
    let (_, rate) = Network::new(&links, &members, Margins::REAL, Some(Rate::mbit(1000))).pack(&members[1..]);
    assert!(rate >= 499.0, "{rate}");
}

#[test]
fn a_reluctant_edge_is_taken_only_where_there_is_no_other_way() {
    let mut network = Network::new(&[(0, 1, 1000), (0, 2, 100), (2, 1, 100)], &[0, 1, 2], Margins::IDEAL, None);
    network.edges.retain(|edge| edge.demand.hops == 1);
    assert_eq!(network.pack(&[1]).1.round(), 1100.0);
    network.edges.iter_mut().for_each(|edge| edge.reluctance = u32::from((edge.from, edge.to) == (0, 1)));
    assert_eq!(network.pack(&[1]).1.round(), 100.0);
    network.edges.retain(|edge| edge.from == 0);
    assert_eq!(network.pack(&[1]).1.round(), 1000.0);
    network.edges.retain(|edge| edge.to != 1);
    assert!(network.pack(&[1, 2]).0.is_empty());
}
