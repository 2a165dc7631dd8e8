//! The addresses and ports at which a pair's agents reach each other.
//!
//! A controller tells a path's packets by their ports, so such a path has a port to itself at each end. All others share
//! their agent's first.
//!
//! The ports in use are collected from the tasks for each operation, so there is nothing here that a crash could lose.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use rand::{Rng, SeedableRng, rngs::StdRng};
use spanlease_model::controller::Steering;
use uuid::Uuid;

use super::member::Member;

const PORTS_TRIED: usize = 256;
/// Each has threads and descriptors at its agent.
pub(crate) const MAX_SHARING_PATHS: usize = 1000;

/// The listening ports in use, by agent and by address, since several agents may share a host.
pub(crate) struct Ports {
    rng: StdRng,
    /// Whether it is one path's own.
    by_agent: BTreeMap<(Uuid, u16), bool>,
    by_address: BTreeSet<(IpAddr, u16, Uuid)>,
    sharing_paths: BTreeMap<Uuid, usize>,
}

impl Ports {
    pub(crate) fn new(rng: &mut impl Rng) -> Self {
        let (by_agent, by_address, sharing_paths) = Default::default();
        Self { rng: StdRng::from_rng(rng), by_agent, by_address, sharing_paths }
    }

    fn find(&mut self, member: &Member, address: IpAddr, busy: &[u16], is_steered: bool) -> Option<u16> {
        let (agent, first) = (member.party.agent, member.hello.first_port);
        if !is_steered && self.sharing_paths.get(&agent) >= Some(&MAX_SHARING_PATHS) {
            return None;
        }
        // A path's own port is looked for from a random one, so that one just freed is rarely taken again at once.
        let others = (first..=member.hello.last_port).skip(1);
        let skip = if is_steered { self.rng.random_range(0..others.len().max(1)) } else { 0 };
        let others = others.clone().skip(skip).chain(others.take(skip));
        let ports = (!is_steered).then_some(first).into_iter().chain(others).chain(is_steered.then_some(first));
        let is_free = |port: &u16| self.by_agent.get(&(agent, *port)).is_none_or(|is_own| !is_own && !is_steered);
        let mut ports = ports.filter(|port| !member.should_leave(*port, busy) && is_free(port));
        // Anyone can claim an address, so a port that another agent uses there is only a last resort.
        let users = |port| self.by_address.range((address, port, Uuid::nil())..=(address, port, Uuid::max()));
        ports.clone().take(PORTS_TRIED).find(|port| users(*port).all(|user| user.2 == agent)).or_else(|| ports.next())
    }

    pub(crate) fn take(&mut self, members: &[Member; 2], steering: &Steering, is_steered: bool) {
        for (member, socket) in members.iter().zip([steering.source(), steering.destination()]) {
            *self.by_agent.entry((member.party.agent, socket.port())).or_default() |= is_steered;
            *self.sharing_paths.entry(member.party.agent).or_default() += usize::from(!is_steered);
            self.by_address.insert((socket.ip(), socket.port(), member.party.agent));
        }
    }

    /// Takes a port at each end. An error is the side that has none free.
    pub(crate) fn assign(
        &mut self,
        members: &[Member; 2],
        [source_address, destination_address]: [IpAddr; 2],
        busy: &[u16],
        (dscp, is_steered): (u8, bool),
    ) -> Result<Steering, usize> {
        let source_port = self.find(&members[0], source_address, busy, is_steered).ok_or(0usize)?;
        // Two agents on one host must not be given the same port.
        let same_host = (source_address == destination_address).then_some(source_port);
        let taken: Vec<u16> = busy.iter().copied().chain(same_host).collect();
        let mut find = |busy| self.find(&members[1], destination_address, busy, is_steered);
        let destination_port = find(&taken).or_else(|| find(busy)).ok_or(1usize)?;
        let steering =
            Steering { source_address, source_port, destination_address, destination_port, dscp, roce: false };
        self.take(members, &steering, is_steered);
        Ok(steering)
    }
}

fn common_bits(a: IpAddr, b: IpAddr) -> u32 {
    match (a, b) {
        (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
        (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
        _ => 0,
    }
}

/// The addresses at which two agents most likely reach each other, where the topology gives none.
fn best_addresses(source: &[IpAddr], destination: &[IpAddr]) -> Option<[IpAddr; 2]> {
    let pairs = source
        .iter()
        .enumerate()
        .flat_map(|(i, &a)| destination.iter().enumerate().map(move |(j, &b)| (a, b, i == 0, j == 0)));
    // An agent on the broker's own host comes from loopback, which means nothing to a peer elsewhere.
    let possible = pairs.filter(|(a, b, ..)| a.is_ipv4() == b.is_ipv4()).rev();
    possible
        .max_by_key(|&(a, b, first_a, first_b)| {
            (a.is_loopback() == b.is_loopback(), u8::from(first_a) + u8::from(first_b), common_bits(a, b))
        })
        .map(|(a, b, ..)| [a, b])
}

/// A member's address on a link for which the topology gives this one: one of several agents uses its own beside that.
fn address_near(member: &Member, given: IpAddr) -> IpAddr {
    let near =
        |own: &IpAddr| member.one_of_several && common_bits(*own, given) >= if given.is_ipv4() { 24 } else { 64 };
    member.hello.addresses.iter().copied().filter(near).max_by_key(|own| common_bits(*own, given)).unwrap_or(given)
}

/// A pair's addresses on a route, for which the topology may have `given` some. `None` if they share no address family.
pub(crate) fn data_addresses([source, destination]: &[Member; 2], given: Option<[IpAddr; 2]>) -> Option<[IpAddr; 2]> {
    let given = given.map(|[from, to]| [address_near(source, from), address_near(destination, to)]);
    given.or_else(|| best_addresses(&source.hello.addresses, &destination.hello.addresses))
}

#[cfg(test)]
mod tests {
    use super::{super::member::AgentState, *};

    #[test]
    fn paths_with_no_controller_share_the_first_port_up_to_a_limit_and_others_have_their_own() {
        let members =
            [1, 2].map(|host| Member::of(&AgentState::example(Uuid::from_u128(host.into()), host, Default::default())));
        let (mut ports, addresses) =
            (Ports::new(&mut StdRng::seed_from_u64(1)), [1, 2].map(|it| [10, 0, 0, it].into()));
        let mut assign = |busy: &[u16], is_steered| {
            ports.assign(&members, addresses, busy, (0, is_steered)).map(|steering| steering.destination_port)
        };
        assert_eq!([assign(&[1000], false), assign(&[], false)], [Ok(1001), Ok(1000)]);
        let own = BTreeSet::from_iter(std::iter::from_fn(|| assign(&[], true).ok()));
        assert_eq!(own, BTreeSet::from_iter(1002..=1200));
        assert!((2..MAX_SHARING_PATHS).all(|_| assign(&[], false) == Ok(1000)));
        assert_eq!(assign(&[], false), Err(0));
    }

    fn meet(source: &[&str], destination: &[&str]) -> Option<[String; 2]> {
        let parse = |list: &[&str]| list.iter().map(|text| text.parse().unwrap()).collect::<Vec<IpAddr>>();
        best_addresses(&parse(source), &parse(destination)).map(|pair| pair.map(|ip| ip.to_string()))
    }

    #[test]
    fn agents_meet_where_they_reach_the_broker_unless_that_is_one_side_s_loopback() {
        assert_eq!(
            meet(&["192.0.2.1", "198.51.100.1"], &["203.0.113.2", "198.51.100.2"]).unwrap(),
            ["192.0.2.1", "203.0.113.2"]
        );
        assert_eq!(meet(&["127.0.0.1", "192.0.2.1"], &["127.0.0.1", "192.0.2.1"]).unwrap(), ["127.0.0.1"; 2]);
        assert_eq!(
            meet(&["127.0.0.1", "192.0.2.1", "198.51.100.1"], &["198.51.100.2"]).unwrap(),
            ["198.51.100.1", "198.51.100.2"]
        );
        assert_eq!(meet(&["2001:db8::1"], &["192.0.2.1"]), None);
    }
}
