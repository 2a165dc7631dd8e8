//! Which two agents do a task's work, and in which attempt.

use std::collections::BTreeSet;

use chrono::TimeDelta;
use rand::Rng;
use serde::{Deserialize, Serialize};
use spanlease_api_types::event::EventKind;
use spanlease_model::{
    Time,
    controller::Enforcer,
    gateway::Hello,
    path_health::PathHealth,
    pin::Pin,
    problem::{Code, Failure},
};
use spanlease_protocol::grant::{Grant, Party, Side};
use uuid::Uuid;

use super::{Allocation, End, Ports, Task, is_default};

/// An agent that was connected this recently may still be given work, since it is probably reconnecting.
pub(super) const RECENT: TimeDelta = TimeDelta::seconds(5);
/// How long an agent gets to obey a lower rate. Then a controller enforces it, or else the old rate stays booked.
pub(super) const OBEY_WITHIN: TimeDelta = TimeDelta::seconds(2);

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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub party: Party,
    /// As it was when this attempt began.
    pub hello: Hello,
    /// Its endpoint has other agents, which cannot all have a link's one address.
    #[serde(default, skip_serializing_if = "is_default")]
    pub one_of_several: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pairing {
    pub grant_id: Uuid,
    pub attempt: u32,
    pub attempt_began: Time,
    /// Interruptions since an attempt last copied something.
    pub interruptions: u32,
    /// The source, then the destination. `None` until both endpoints have had an agent connected.
    pub members: Option<[Member; 2]>,
    /// The further pairs among which a transfer is split.
    #[serde(default, skip_serializing_if = "is_default")]
    pub partners: Vec<[Member; 2]>,
    /// The pairs that have stored all their files in this attempt.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stored: BTreeSet<u8>,
    /// Splitting it has been tried, and has not worked.
    #[serde(default, skip_serializing_if = "is_default")]
    pub alone: bool,
    /// The latest grant, with the paths of all pairs. It stays after the task ends, until the agents have stopped.
    pub issued: Option<Grant>,
    /// Ports that another program holds on one of the two hosts.
    pub(super) busy_ports: Vec<u16>,
}

pub(super) fn restarted(end: &End) -> String {
    format!("the agent of {} was restarted or replaced", end.name)
}

impl Member {
    pub(super) fn of(agent: &AgentState) -> Self {
        Self { party: Party { agent: agent.id, key: agent.key }, hello: agent.hello.clone(), one_of_several: false }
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
pub fn check_storage(ends: &[End; 2], agents: &[AgentState], now: Time) -> Result<(), Failure> {
    let mut lacks = ends
        .iter()
        .zip([Needs::Reading, Needs::Writing])
        .filter_map(|(end, needs)| Member::choose(end, agents, needs, now).err());
    lacks.find(|lack| lack.code != Code::EndpointOffline).map_or(Ok(()), Err)
}

impl Pairing {
    pub(super) fn new(rng: &mut impl Rng, now: Time) -> Self {
        Self {
            grant_id: uuid::Builder::from_random_bytes(rng.random()).into_uuid(),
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

    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().flatten()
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
    pub fn pair(&mut self, agents: &[AgentState], rng: &mut impl Rng, now: Time) -> Result<(), Failure> {
        if self.pairing.members.is_none() {
            let (ends, needs) = ([&self.source, &self.destination], self.needs());
            let [source, destination] = [0, 1].map(|side| Member::choose(ends[side], agents, needs[side], now));
            self.pairing.members = Some([source?, destination?]);
            self.pairing.attempt_began = now.max(self.start());
            if self.transfer().is_some_and(|spec| spec.on_reservation.is_none()) {
                self.gather_crew(agents, rng, now);
            }
        }
        Ok(())
    }

    /// The agent that does, or would do, one end of a leg's work.
    pub fn agent_at(&self, side: Side, agents: &[AgentState], now: Time) -> Result<Hello, Failure> {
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

    /// Starts a new attempt if an agent has restarted, or has gone and another can take its place.
    pub fn follow_agents(
        &mut self,
        agents: &[AgentState],
        ports: &mut Ports,
        rng: &mut impl Rng,
        watching_since: Time,
        now: Time,
    ) {
        if self.transfer().is_some() {
            return self.follow_crew(agents, ports, rng, watching_since, now);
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

    pub fn employs(&self, agent: Uuid) -> bool {
        let trusted = |member: &Member| member.party.agent == agent && member.party.key != Pin::of_key(&[]);
        !self.is_final() && self.pairing.pairs().flatten().any(trusted)
    }

    /// Its peers get a grant that names a key which nobody has. It then counts as away, until another takes its place.
    pub fn on_agent_revoked(&mut self, agent: Uuid, now: Time) {
        let pairs = self.pairing.members.iter_mut().chain(&mut self.pairing.partners).flatten();
        pairs.filter(|member| member.party.agent == agent).for_each(|member| member.party.key = Pin::of_key(&[]));
        self.restart("one of its agents has been revoked".into(), now);
    }

    /// The agents compare listings again, and go on from what has been stored.
    pub(super) fn restart(&mut self, why: String, now: Time) {
        let status = &mut self.status;
        let tally = std::mem::take(&mut status.tally);
        if status.scanned {
            status.carried = (tally.received_bytes, tally.files.copied);
            status.resent_bytes = status.resent_bytes.saturating_add(tally.discarded_bytes);
        }
        (status.blocked, status.retry) = (None, None);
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
