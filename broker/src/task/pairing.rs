//! Which two agents do a task's work, and at which addresses and ports they meet.

use std::{collections::BTreeSet, net::IpAddr};

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};
use spanlease_model::{
    Time,
    control::Hello,
    controller::Steering,
    grant::{Grant, Party, Side},
    pin::Pin,
    problem::{Code, Failure},
    transfer::{Enforcer, EventKind, PathHealth},
};
use uuid::Uuid;

use super::{Allocation, End, Task, is_default};

/// An agent that was connected this recently may still be given work, since it is probably reconnecting.
pub(super) const RECENT: TimeDelta = TimeDelta::seconds(5);
/// How long an agent gets to obey a lower rate. Then a controller enforces it, or else the old rate stays booked.
pub(super) const OBEY_WITHIN: TimeDelta = TimeDelta::seconds(2);
const PORTS_TRIED: usize = 256;
const MAX_BUSY_PORTS: usize = 64;

/// An agent that has connected at least once.
#[derive(Clone, Debug)]
pub(crate) struct AgentState {
    pub(crate) id: Uuid,
    pub(crate) endpoint: Uuid,
    pub(crate) key: Pin,
    pub(crate) hello: Hello,
    pub(crate) online: bool,
    pub(crate) last_seen: Time,
    pub(crate) clock_offset_ms: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Member {
    pub(crate) party: Party,
    /// As it was when this attempt began.
    pub(crate) hello: Hello,
    /// Its endpoint has other agents, which cannot all have a link's one address.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) one_of_several: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pairing {
    pub(crate) grant_id: Uuid,
    pub(crate) attempt: u32,
    pub(crate) attempt_began: Time,
    /// Interruptions since an attempt last copied something.
    pub(crate) interruptions: u32,
    /// The source, then the destination. `None` until both endpoints have had an agent connected.
    pub(crate) members: Option<[Member; 2]>,
    /// The further pairs among which a transfer is split.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) partners: Vec<[Member; 2]>,
    /// The pairs that have stored all their files in this attempt.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) stored: BTreeSet<u8>,
    /// Splitting it has been tried, and has not worked.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) alone: bool,
    /// The latest grant, with the paths of all pairs. It stays after the task ends, until the agents have stopped.
    pub(crate) issued: Option<Grant>,
    /// Ports that another program holds on one of the two hosts.
    busy_ports: Vec<u16>,
}

/// The listening ports in use, by agent and by address, since several agents may share a host.
#[derive(Default)]
pub(crate) struct Ports {
    by_agent: BTreeSet<(Uuid, u16)>,
    by_address: BTreeSet<(IpAddr, u16)>,
}

impl Ports {
    pub(crate) fn in_use<'a>(tasks: impl Iterator<Item = &'a Task>) -> Self {
        let mut ports = Self::default();
        for task in tasks.filter(|task| task.is_live()) {
            for allocation in &task.allocations {
                if let Some((members, steering)) =
                    task.pairing.crew().nth(allocation.pair.into()).zip(allocation.steering)
                {
                    ports.take(members.each_ref(), &steering);
                }
            }
        }
        ports
    }

    /// The search starts at a random port, so that one just freed is rarely taken again at once.
    fn find(&self, member: &Member, address: IpAddr, busy: &[u16]) -> Option<u16> {
        let range = member.hello.first_port..=member.hello.last_port;
        let skip = rand::random_range(0..range.len().max(1));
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

pub(super) fn restarted(end: &End) -> String {
    format!("the agent of {} was restarted or replaced", end.name)
}

impl Member {
    pub(super) fn of(agent: &AgentState) -> Self {
        Self { party: Party { agent: agent.id, key: agent.key }, hello: agent.hello.clone(), one_of_several: false }
    }

    /// Its address on a link for which the topology gives this one: one of several agents uses its own beside that.
    fn address_near(&self, given: IpAddr) -> IpAddr {
        let near =
            |own: &IpAddr| self.one_of_several && common_bits(*own, given) >= if given.is_ipv4() { 24 } else { 64 };
        self.hello.addresses.iter().copied().filter(near).max_by_key(|own| common_bits(*own, given)).unwrap_or(given)
    }

    /// The endpoint's agent that is best placed for this end of the work.
    fn choose(end: &End, agents: &[AgentState], needs: Needs, now: Time) -> Result<Self, Failure> {
        let present = agents
            .iter()
            .filter(|agent| agent.endpoint == end.endpoint && (agent.online || now < agent.last_seen + RECENT));
        let lack = |agent: &AgentState| needs.check(end, &agent.hello).err();
        match present.min_by_key(|agent| (lack(agent).is_some(), !agent.online, agent.id)) {
            None => Err(Failure::new(Code::EndpointOffline, format!("endpoint {} has no agent connected", end.name))),
            Some(agent) => lack(agent).map_or(Ok(Self::of(agent)), Err),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Needs {
    Nothing,
    Reading,
    Writing,
}

impl Needs {
    pub(super) fn check(self, end: &End, hello: &Hello) -> Result<(), Failure> {
        let lack = match self {
            Self::Reading | Self::Writing if !hello.has_root => "has no storage: its agent runs without --root",
            Self::Writing if hello.read_only => "cannot be written to: its agent runs with --read-only",
            _ => return Ok(()),
        };
        Err(Failure::new(Code::Forbidden, format!("endpoint {} {lack}", end.name)))
    }
}

/// Refuses a copy that the agents now connected could not do. Those that are away get the benefit of the doubt.
pub(crate) fn check_storage(ends: &[End; 2], agents: &[AgentState], now: Time) -> Result<(), Failure> {
    let mut lacks = ends
        .iter()
        .zip([Needs::Reading, Needs::Writing])
        .filter_map(|(end, needs)| Member::choose(end, agents, needs, now).err());
    lacks.find(|lack| lack.code != Code::EndpointOffline).map_or(Ok(()), Err)
}

impl Pairing {
    pub(super) fn new(now: Time) -> Self {
        Self {
            grant_id: Uuid::new_v4(),
            attempt: 1,
            attempt_began: now,
            interruptions: 0,
            members: None,
            partners: Vec::new(),
            stored: BTreeSet::new(),
            alone: false,
            issued: None,
            busy_ports: Vec::new(),
        }
    }

    pub(crate) fn members(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().flatten()
    }

    pub(super) fn can_use(&self, pair: u8, steering: &Steering) -> bool {
        let sockets = [steering.source(), steering.destination()];
        let listens = (self.crew().nth(pair.into()).into_iter().flatten())
            .zip(sockets)
            .all(|(it, socket)| (it.hello.first_port..=it.hello.last_port).contains(&socket.port()));
        listens && steering.dscp < 64 && sockets[0].is_ipv4() == sockets[1].is_ipv4()
    }

    /// Until when an agent that hears nothing more could go on using this allocation's present rate.
    pub(super) fn usable_until(&self, allocation: &Allocation, now: Time) -> Time {
        let Some(grant) = &self.issued else { return now };
        let guaranteed =
            grant.paths.iter().filter(|path| path.allocation == allocation.id && !path.guaranteed_bps.is_zero());
        let lapses = guaranteed.map(|path| path.guaranteed_until).fold(grant.spare_until, Time::max).min(grant.exp);
        if allocation.route.enforced_by == Enforcer::Controller { lapses.min(now + OBEY_WITHIN) } else { lapses }
    }
}

impl Task {
    pub(super) fn needs(&self) -> [Needs; 2] {
        match self.transfer() {
            Some(spec) => [Needs::Reading, if spec.verify { Needs::Reading } else { Needs::Writing }],
            None => [Needs::Nothing; 2],
        }
    }

    /// Chooses the agents, unless that has been done.
    pub(crate) fn pair(&mut self, agents: &[AgentState], now: Time) -> Result<(), Failure> {
        if self.pairing.members.is_none() {
            let (ends, needs) = ([&self.source, &self.destination], self.needs());
            let [source, destination] = [0, 1].map(|side| Member::choose(ends[side], agents, needs[side], now));
            self.pairing.members = Some([source?, destination?]);
            self.pairing.attempt_began = now.max(self.start());
            if self.transfer().is_some_and(|spec| spec.ride.is_none()) {
                self.gather_crew(agents, now);
            }
        }
        Ok(())
    }

    /// The agent that does, or would do, one end of a leg's work.
    pub(crate) fn agent_at(&self, side: Side, agents: &[AgentState], now: Time) -> Result<Hello, Failure> {
        let side = usize::from(side == Side::Destination);
        let member = self.pairing.members().nth(side).map(|member| member.party.agent);
        match agents.iter().find(|agent| Some(agent.id) == member && agent.online) {
            Some(agent) => Ok(agent.hello.clone()),
            None => {
                Member::choose([&self.source, &self.destination][side], agents, Needs::Nothing, now).map(|it| it.hello)
            }
        }
    }

    /// Gives a transfer the agents of the leg that carries it.
    pub(super) fn take_members(&mut self, members: [Member; 2], now: Time) -> Result<(), Failure> {
        let ends = [&self.source, &self.destination];
        (0..2).try_for_each(|side| self.needs()[side].check(ends[side], &members[side].hello))?;
        let former = self.pairing.members.replace(members.clone());
        if let Some(side) = (0..2).find(|&side| former.as_ref().is_some_and(|former| former[side] != members[side])) {
            self.restart(restarted(ends[side]), now);
        }
        Ok(())
    }

    /// Gives addresses and ports to the allocations that have none, or whose port turned out to be taken.
    pub(crate) fn steer(&mut self, ports: &mut Ports) -> Result<(), Failure> {
        let busy_ports = &self.pairing.busy_ports;
        let dscp = self.leg().and_then(|leg| leg.dscp).unwrap_or(0);
        let mut lack = None;
        for allocation in self.allocations.iter_mut().filter(|allocation| !allocation.retired) {
            let Some([source, destination]) = self.pairing.crew().nth(allocation.pair.into()) else { continue };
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

    /// Starts a new attempt if an agent has restarted, or has gone and another can take its place.
    pub(crate) fn follow_agents(&mut self, agents: &[AgentState], ports: &mut Ports, watching_since: Time, now: Time) {
        if self.transfer().is_some() {
            return self.follow_crew(agents, ports, watching_since, now);
        }
        for side in 0..2 {
            let (end, needs) = ([&self.source, &self.destination][side], self.needs()[side]);
            let Some(member) = self.pairing.members.as_mut().map(|members| &mut members[side]) else { return };
            let successor = match agents.iter().find(|agent| agent.id == member.party.agent) {
                Some(agent) if agent.online || now < agent.last_seen + RECENT => Some(Member::of(agent)),
                _ => Member::choose(end, agents, needs, now).ok(),
            };
            let Some(successor) = successor.filter(|successor| successor.hello.boot_id != member.hello.boot_id) else {
                continue;
            };
            let (message, replaced) = (restarted(end), successor.party != member.party);
            let moved = replaced || successor.hello.addresses.first() != member.hello.addresses.first();
            *member = successor;
            if moved {
                self.steer_anew(|_| true, ports);
            }
            // A leg's agents find each other again by themselves, maybe long before the broker hears of it.
            if self.leg().is_some() && !replaced {
                self.note(EventKind::Restarted, message, now);
            } else {
                self.restart(message, now);
            }
        }
    }

    /// The agents compare listings again, and go on from what has been stored.
    pub(super) fn restart(&mut self, why: String, now: Time) {
        let status = &mut self.status;
        let tally = std::mem::take(&mut status.tally);
        if status.scanned {
            status.carried = (tally.received_bytes, tally.files.copied);
            status.resent_bytes = status.resent_bytes.saturating_add(tally.discarded_bytes);
        }
        status.blocked = None;
        self.pairing.stored.clear();
        (status.scanned, status.rate_sample, status.rate) = (false, None, Default::default());
        for allocation in &mut self.allocations {
            allocation.delivered = (allocation.delivered.0.saturating_add(allocation.delivered.1), 0);
            (allocation.health, allocation.down_since) = (PathHealth::default(), None);
        }
        (status.slow_since, status.ceiling, status.met) = (None, None, false);
        (self.pairing.attempt, self.pairing.attempt_began) = (self.pairing.attempt + 1, now);
        self.note(EventKind::Restarted, format!("attempt {}: {why}", self.pairing.attempt), now);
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
