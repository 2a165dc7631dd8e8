//! The addresses and ports at which a pair's agents reach each other.
//!
//! A controller tells a path's packets by their ports, so such a path has a port to itself at each end. All others share
//! their agent's first.
//!
//! The ports in use follow from the tasks, so there is nothing here that a crash could lose.

use std::{
    collections::{BTreeMap, HashMap},
    net::IpAddr,
};

use rand::{Rng, SeedableRng, rngs::StdRng};
use spanlease_model::controller::Steering;
use uuid::Uuid;

use super::member::Member;

const PORTS_TRIED: usize = 256;

/// An agent's listening port on one path.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct PortUse {
    agent: Uuid,
    address: IpAddr,
    port: u16,
    /// The path has it to itself.
    is_own: bool,
}

impl PortUse {
    pub(crate) fn of(members: &[Member; 2], steering: &Steering, is_own: bool) -> [Self; 2] {
        let at = |side: usize, socket: std::net::SocketAddr| Self {
            agent: members[side].party.agent,
            address: socket.ip(),
            port: socket.port(),
            is_own,
        };
        [at(0, steering.source()), at(1, steering.destination())]
    }
}

/// The listening ports in use, by agent and by address, since several agents may share a host.
pub(crate) struct Ports {
    rng: StdRng,
    /// How many paths use it, and how many of those as their own.
    by_agent: HashMap<(Uuid, u16), (i32, i32)>,
    by_address: BTreeMap<(IpAddr, u16, Uuid), i32>,
    /// Assigned in this transaction, and not yet counted with their records.
    tentative: Vec<PortUse>,
}

impl Ports {
    pub(crate) fn new(rng: &mut impl Rng) -> Self {
        let (by_agent, by_address, tentative) = Default::default();
        Self { rng: StdRng::from_rng(rng), by_agent, by_address, tentative }
    }

    /// Adds them with 1, and takes them away with -1.
    pub(crate) fn count(&mut self, uses: &[PortUse], change: i32) {
        for &PortUse { agent, address, port, is_own } in uses {
            let (all, own) = self.by_agent.remove(&(agent, port)).unwrap_or_default();
            self.by_agent.extend(
                (all + change > 0).then_some(((agent, port), (all + change, own + change * i32::from(is_own)))),
            );
            let users = self.by_address.remove(&(address, port, agent)).unwrap_or(0) + change;
            self.by_address.extend((users > 0).then_some(((address, port, agent), users)));
        }
    }

    pub(crate) fn end_transaction(&mut self) {
        let tentative = std::mem::take(&mut self.tentative);
        self.count(&tentative, -1);
    }

    fn find(&mut self, member: &Member, address: IpAddr, busy: &[u16], is_steered: bool) -> Option<u16> {
        let (agent, first) = (member.party.agent, member.hello.first_port);
        // A path's own port is looked for from a random one, so that one just freed is rarely taken again at once.
        let others = (first..=member.hello.last_port).skip(1);
        let skip = if is_steered { self.rng.random_range(0..others.len().max(1)) } else { 0 };
        let others = others.clone().skip(skip).chain(others.take(skip));
        let ports = (!is_steered).then_some(first).into_iter().chain(others).chain(is_steered.then_some(first));
        let is_free = |port: &u16| self.by_agent.get(&(agent, *port)).is_none_or(|(_, own)| *own == 0 && !is_steered);
        let mut ports = ports.filter(|port| !member.should_leave(*port, busy) && is_free(port));
        // Anyone can claim an address, so a port that another agent uses there is only a last resort.
        let users = |port| self.by_address.range((address, port, Uuid::nil())..=(address, port, Uuid::max()));
        ports
            .clone()
            .take(PORTS_TRIED)
            .find(|port| users(*port).all(|(user, _)| user.2 == agent))
            .or_else(|| ports.next())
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
        let uses = PortUse::of(members, &steering, is_steered);
        self.count(&uses, 1);
        self.tentative.extend(uses);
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
    use std::collections::BTreeSet;

    use super::{super::member::AgentState, *};

    #[test]
    fn paths_with_no_controller_share_the_first_port_and_others_have_their_own() {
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
        assert_eq!([assign(&[], false), assign(&[], true)], [Ok(1000), Err(0)]);
        ports.end_transaction();
        assert!(ports.by_agent.is_empty() && ports.by_address.is_empty());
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
