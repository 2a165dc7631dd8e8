//! One agent: as the broker knows it now, and as a task chose it.

use chrono::TimeDelta;
use spanlease_model::{
    Name, Time,
    gateway::Hello,
    pin::Pin,
    problem::{Code, Failure},
};
use spanlease_protocol::grant::Party;
use uuid::Uuid;

use crate::{header::End, stored::stored_struct};

/// An agent that was connected this recently may still be given work, since it is probably reconnecting.
pub(super) const RECENT: TimeDelta = TimeDelta::seconds(5);

/// An agent that has connected at least once.
#[derive(Clone, Debug)]
pub struct AgentState {
    pub id: Uuid,
    pub endpoint: Uuid,
    pub key: Pin,
    pub hello: Hello,
    pub online: bool,
    pub last_seen: Time,
    pub clock_offset_ms: i64,
}

impl AgentState {
    /// The only one of its endpoint, with the ports from 1000 to 1200.
    #[cfg(test)]
    pub(crate) fn example(id: Uuid, host: u8, last_seen: Time) -> Self {
        let hello = Hello {
            protocol: 1,
            release: String::new(),
            boot_id: id,
            addresses: vec![[10, 0, 0, host].into()],
            first_port: 1000,
            last_port: 1200,
            has_root: true,
            read_only: false,
            receive_buffer_bytes: 0,
            send_buffer_bytes: 0,
            rdma: Default::default(),
            allowed_nets: vec![],
            cannot_route: None,
            cannot_route_packets: None,
        };
        AgentState { id, endpoint: id, key: Pin::of_key(b""), hello, online: true, last_seen, clock_offset_ms: 0 }
    }

    pub(super) fn is_present(&self, now: Time) -> bool {
        self.online || now < self.last_seen + RECENT
    }
}

/// The agent at one end of a pair.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Member {
    pub(crate) party: Party,
    /// As it was when this attempt began.
    pub(crate) hello: Hello,
    /// Its endpoint has other agents, which cannot all have a link's one address.
    pub(super) one_of_several: bool,
}

stored_struct!(Member as Member { party, hello, one_of_several });

impl Member {
    pub(super) fn of(agent: &AgentState) -> Self {
        Self { party: Party { agent: agent.id, key: agent.key }, hello: agent.hello.clone(), one_of_several: false }
    }

    /// A port may be `busy` at either end. An agent that has no other keeps its own, and waits for it.
    pub(crate) fn should_leave(&self, port: u16, busy: &[u16]) -> bool {
        busy.contains(&port) && self.hello.first_port < self.hello.last_port
    }

    /// The endpoint's agent that is best placed for this end of the work.
    pub(crate) fn choose(end: &End, agents: &[AgentState], need: StorageNeed, now: Time) -> Result<Self, Failure> {
        let present = agents.iter().filter(|agent| agent.endpoint == end.endpoint && agent.is_present(now));
        let lack = |agent: &AgentState| need.check(end, &agent.hello).err();
        match present.min_by_key(|agent| (lack(agent).is_some(), !agent.online, agent.id)) {
            None => Err(Failure::new(Code::EndpointOffline, format!("endpoint {} has no agent connected", end.name))),
            Some(agent) => lack(agent).map_or(Ok(Self::of(agent)), Err),
        }
    }

    /// Who does an endpoint's part in a transfer's trees now: the `known` agent in its latest run, unless it has gone and there
    /// is another. One that lacks storage can still relay.
    pub(crate) fn successor(
        known: Option<&Self>,
        (end, need): (&End, StorageNeed),
        agents: &[AgentState],
        watching_since: Time,
        now: Time,
    ) -> Option<Self> {
        let own = || agents.iter().filter(|agent| agent.endpoint == end.endpoint);
        let stays = |agent: &&AgentState| {
            known.is_some_and(|it| it.party.agent == agent.id)
                && (agent.is_present(now) || now < watching_since + RECENT)
        };
        let other = || {
            Self::choose(end, agents, need, now).or_else(|_| Self::choose(end, agents, StorageNeed::Nothing, now)).ok()
        };
        let found = own().find(stays).map(Self::of).or_else(other);
        let new = found.filter(|new| known.is_none_or(|known| known.hello.boot_id != new.hello.boot_id));
        new.map(|new| Self { one_of_several: own().count() > 1, ..new }).or(known.cloned())
    }

    pub(crate) fn choose_pair(
        [source, destination]: [&End; 2],
        agents: &[AgentState],
        needs: [StorageNeed; 2],
        now: Time,
    ) -> Result<[Self; 2], Failure> {
        Ok([Self::choose(source, agents, needs[0], now)?, Self::choose(destination, agents, needs[1], now)?])
    }
}

#[derive(Clone, Copy)]
pub(crate) enum StorageNeed {
    Nothing,
    Reading,
    Writing,
}

impl StorageNeed {
    pub(crate) fn check(self, end: &End, hello: &Hello) -> Result<(), Failure> {
        let lack = match self {
            Self::Reading | Self::Writing if !hello.has_root => "has no storage: its agent runs without --root",
            Self::Writing if hello.read_only => "cannot be written to: its agent runs with --read-only",
            _ => return Ok(()),
        };
        Err(Failure::new(Code::Forbidden, format!("endpoint {} {lack}", end.name)))
    }
}

/// Refuses a copy that the agents now connected could not do. Those that are away are not held against it.
pub fn check_storage(ends: [&End; 2], agents: &[AgentState], now: Time) -> Result<(), Failure> {
    let mut lacks = ends
        .into_iter()
        .zip([StorageNeed::Reading, StorageNeed::Writing])
        .filter_map(|(end, need)| Member::choose(end, agents, need, now).err());
    lacks.find(|lack| lack.code != Code::EndpointOffline).map_or(Ok(()), Err)
}

pub(crate) fn not_connected(end: &Name) -> String {
    format!("the agent of {end} is not connected")
}
