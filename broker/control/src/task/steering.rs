//! At which addresses and ports a task's agents meet.

use std::{collections::BTreeSet, net::IpAddr};

use rand::{Rng, SeedableRng, rngs::StdRng};
use spanlease_model::{
    controller::Steering,
    problem::{Code, Failure},
};
use uuid::Uuid;

use super::{Allocation, Pairing, Task, pairing::Member};

const PORTS_TRIED: usize = 256;
const MAX_BUSY_PORTS: usize = 64;

/// The listening ports in use, by agent and by address, since several agents may share a host.
pub struct Ports {
    rng: StdRng,
    by_agent: BTreeSet<(Uuid, u16)>,
    by_address: BTreeSet<(IpAddr, u16)>,
}

impl Ports {
    pub fn in_use<'a>(tasks: impl Iterator<Item = &'a Task>, rng: &mut impl Rng) -> Self {
        let mut ports = Self { rng: StdRng::from_rng(rng), by_agent: BTreeSet::new(), by_address: BTreeSet::new() };
        for task in tasks.filter(|task| task.is_live()) {
            for allocation in &task.allocations {
                if let Some((members, steering)) =
                    task.pairing.pairs().nth(allocation.pair.into()).zip(allocation.steering)
                {
                    ports.take(members.each_ref(), &steering);
                }
            }
        }
        ports
    }

    /// The search starts at a random port, so that one just freed is rarely taken again at once.
    fn find(&mut self, member: &Member, address: IpAddr, busy: &[u16]) -> Option<u16> {
        let range = member.hello.first_port..=member.hello.last_port;
        let skip = self.rng.random_range(0..range.len().max(1));
        let free = |port: &u16| !busy.contains(port) && !self.by_agent.contains(&(member.party.agent, *port));
        let mut ports = range.clone().skip(skip).chain(range.take(skip)).filter(free);
        // Anyone can claim an address, so a port that is in use there is only a last resort.
        ports
            .clone()
            .take(PORTS_TRIED)
            .find(|port| !self.by_address.contains(&(address, *port)))
            .or_else(|| ports.next())
    }

    fn take(&mut self, members: [&Member; 2], steering: &Steering) {
        for (member, socket) in members.iter().zip([steering.source(), steering.destination()]) {
            self.by_agent.insert((member.party.agent, socket.port()));
            self.by_address.insert((socket.ip(), socket.port()));
        }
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
fn meeting_addresses(source: &[IpAddr], destination: &[IpAddr]) -> Option<[IpAddr; 2]> {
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

impl Member {
    /// Its address on a link for which the topology gives this one: one of several agents uses its own beside that.
    fn address_near(&self, given: IpAddr) -> IpAddr {
        let near =
            |own: &IpAddr| self.one_of_several && common_bits(*own, given) >= if given.is_ipv4() { 24 } else { 64 };
        self.hello.addresses.iter().copied().filter(near).max_by_key(|own| common_bits(*own, given)).unwrap_or(given)
    }
}

impl Pairing {
    pub(super) fn can_use(&self, pair: u8, steering: &Steering) -> bool {
        let sockets = [steering.source(), steering.destination()];
        let listens = (self.pairs().nth(pair.into()).into_iter().flatten())
            .zip(sockets)
            .all(|(it, socket)| (it.hello.first_port..=it.hello.last_port).contains(&socket.port()));
        listens && steering.dscp < 64 && sockets[0].is_ipv4() == sockets[1].is_ipv4()
    }
}

impl Task {
    /// Gives addresses and ports to the allocations that have none, or whose port turned out to be taken.
    pub fn steer(&mut self, ports: &mut Ports) -> Result<(), Failure> {
        let busy_ports = &self.pairing.busy_ports;
        let dscp = self.leg().and_then(|leg| leg.dscp).unwrap_or(0);
        let mut lack = None;
        for allocation in self.allocations.iter_mut().filter(|allocation| !allocation.retired) {
            let Some([source, destination]) = self.pairing.pairs().nth(allocation.pair.into()) else { continue };
            let given =
                allocation.route.addresses.map(|[from, to]| [source.address_near(from), destination.address_near(to)]);
            let reported = || meeting_addresses(&source.hello.addresses, &destination.hello.addresses);
            let Some([from, to]) = given.or_else(reported) else {
                lack = Some(Failure::new(
                    Code::Unreachable,
                    "the two agents have no address family in common; give one --advertise",
                ));
                continue;
            };
            let busy = |steering: &Steering| {
                busy_ports.contains(&steering.source_port) || busy_ports.contains(&steering.destination_port)
            };
            if allocation
                .steering
                .is_some_and(|steering| !busy(&steering) && self.pairing.can_use(allocation.pair, &steering))
            {
                continue;
            }
            let at_source = ports.find(source, from, busy_ports);
            // Two agents on one host must not be given the same port.
            let taken: Vec<u16> = busy_ports.iter().copied().chain(at_source.filter(|_| from == to)).collect();
            let at_destination = at_source
                .and_then(|_| ports.find(destination, to, &taken).or_else(|| ports.find(destination, to, busy_ports)));
            match [at_source, at_destination] {
                [Some(source_port), Some(destination_port)] => {
                    let steering = Steering {
                        source_address: from,
                        source_port,
                        destination_address: to,
                        destination_port,
                        dscp,
                        roce: false,
                    };
                    ports.take([source, destination], allocation.steering.insert(steering));
                }
                [at_source, _] => {
                    let end = if at_source.is_none() { &self.source.name } else { &self.destination.name };
                    lack = Some(Failure::new(
                        Code::LimitReached,
                        format!(
                            "endpoint {end} has no free port: each path of each running task takes one of its agent's --ports"
                        ),
                    ));
                }
            }
        }
        lack.map_or(Ok(()), Err)
    }

    /// The old steering stays wherever no new one can be found, since controllers are told in terms of it.
    pub(super) fn steer_anew(&mut self, moved: impl Fn(&Allocation) -> bool, ports: &mut Ports) {
        let take = |allocation: &mut Allocation| if moved(allocation) { allocation.steering.take() } else { None };
        let old: Vec<_> = self.allocations.iter_mut().map(take).collect();
        let _ = self.steer(ports);
        self.allocations
            .iter_mut()
            .zip(old)
            .for_each(|(allocation, old)| allocation.steering = allocation.steering.or(old));
    }

    pub(super) fn avoid_ports(&mut self, ports: &[u16]) {
        for port in ports {
            if !self.pairing.busy_ports.contains(port) && self.pairing.busy_ports.len() < MAX_BUSY_PORTS {
                self.pairing.busy_ports.push(*port);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn meet(source: &[&str], destination: &[&str]) -> Option<[String; 2]> {
        let parse = |list: &[&str]| list.iter().map(|text| text.parse().unwrap()).collect::<Vec<IpAddr>>();
        meeting_addresses(&parse(source), &parse(destination)).map(|pair| pair.map(|ip| ip.to_string()))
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
