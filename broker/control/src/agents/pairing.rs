//! Which pairs of agents do a task's work, and in which attempt. All pairs begin each attempt together.

use std::collections::BTreeSet;

use chrono::TimeDelta;
use rand::Rng;
use spanlease_model::{Time, controller::Steering, pin::Pin};
use uuid::Uuid;

use super::member::{AgentState, Member, RECENT, StorageNeed};
use crate::{
    header::End,
    stored::{Stored, format},
};

/// So many attempts in a row follow each other at once.
const MAX_INTERRUPTIONS: u32 = 5;
const MAX_BUSY_PORTS: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pairing {
    grant_id: Uuid,
    attempt: u32,
    attempt_began: Time,
    /// Interruptions since an attempt last copied something.
    interruptions: u32,
    /// Each pair's source and destination. Empty until both endpoints have had an agent connected. Only a transfer
    /// has more than one.
    pairs: Vec<[Member; 2]>,
    /// The pairs that have stored all their files in this attempt.
    stored: BTreeSet<u8>,
    /// Splitting the work has been tried, and has failed.
    single_pair: bool,
    /// Ports that another program holds on one of the hosts.
    busy_ports: Vec<u16>,
}

/// How the agent at one end differs from the one before.
pub(crate) struct Succession {
    /// It is another agent, and not a new run of the same one.
    pub(crate) replaced: bool,
    /// Its packets have other addresses.
    pub(crate) moved: bool,
}

/// The key of a revoked agent, which nobody has.
fn no_key() -> Pin {
    Pin::of_key(&[])
}

impl Pairing {
    pub(crate) fn new(rng: &mut impl Rng, now: Time) -> Self {
        Self {
            grant_id: uuid::Builder::from_random_bytes(rng.random()).into_uuid(),
            attempt: 1,
            attempt_began: now,
            interruptions: 0,
            pairs: Vec::new(),
            stored: BTreeSet::new(),
            single_pair: false,
            busy_ports: Vec::new(),
        }
    }

    pub(crate) fn attempt(&self) -> u32 {
        self.attempt
    }

    pub(crate) fn attempt_began(&self) -> Time {
        self.attempt_began
    }

    pub(crate) fn pairs(&self) -> &[[Member; 2]] {
        &self.pairs
    }

    pub(crate) fn is_paired(&self) -> bool {
        !self.pairs.is_empty()
    }

    /// How many there are beside the first.
    pub(crate) fn other_pairs(&self) -> u8 {
        self.pairs.len().saturating_sub(1) as u8
    }

    pub(crate) fn busy_ports(&self) -> &[u16] {
        &self.busy_ports
    }

    pub(crate) fn grant_id(&self, pair: u8) -> Uuid {
        Uuid::from_u128(self.grant_id.as_u128() ^ u128::from(pair))
    }

    pub(crate) fn has_stored(&self, pair: u8) -> bool {
        self.stored.contains(&pair)
    }

    pub(crate) fn all_have_stored(&self) -> bool {
        self.stored.len() > self.other_pairs().into()
    }

    /// It still has files to move. The first pair stays at work until the end.
    pub(crate) fn is_at_work(&self, pair: u8) -> bool {
        pair <= self.other_pairs() && (!self.has_stored(pair) || (pair == 0 && self.all_have_stored()))
    }

    pub(crate) fn includes(&self, agent: Uuid) -> bool {
        self.pairs.iter().flatten().any(|member| member.party.agent == agent && member.party.key != no_key())
    }

    pub(crate) fn can_use(&self, pair: u8, steering: &Steering) -> bool {
        let sockets = [steering.source(), steering.destination()];
        let listens = (self.pairs.get(usize::from(pair)).into_iter().flatten())
            .zip(sockets)
            .all(|(it, socket)| (it.hello.first_port..=it.hello.last_port).contains(&socket.port()));
        listens && steering.dscp < 64 && sockets[0].is_ipv4() == sockets[1].is_ipv4()
    }

    /// By side, the longest that an agent has been away. That counts only from `watching_since`, since a broker that
    /// was down could not have seen anyone.
    pub(crate) fn absence(&self, agents: &[AgentState], watching_since: Time, now: Time) -> [TimeDelta; 2] {
        let absence = |member: &Member| match agents.iter().find(|agent| agent.id == member.party.agent) {
            Some(agent) if agent.online => TimeDelta::zero(),
            agent => now - agent.map_or(watching_since, |agent| agent.last_seen.max(watching_since)),
        };
        [0, 1].map(|side| self.pairs.iter().map(|pair| absence(&pair[side])).max().unwrap_or_default())
    }

    /// Up to `most` pairs of the agents that there are now. Those that have the work already come first.
    pub(crate) fn possible_pairs(
        &self,
        (ends, needs): ([&End; 2], [StorageNeed; 2]),
        most: u8,
        agents: &[AgentState],
        watching_since: Time,
        now: Time,
    ) -> Vec<[Member; 2]> {
        let most = usize::from(if self.single_pair { 1 } else { most });
        let [sources, destinations] = [0, 1].map(|side| {
            let rank = |agent: &AgentState| self.pairs.iter().position(|pair| pair[side].party.agent == agent.id);
            let awaited =
                |agent: &AgentState| rank(agent).is_some() && now < agent.last_seen.max(watching_since) + RECENT;
            let own = agents.iter().filter(|agent| agent.endpoint == ends[side].endpoint);
            let able = |agent: &&AgentState| needs[side].check(ends[side], &agent.hello).is_ok();
            let mut present: Vec<_> = own.clone().filter(able).filter(|agent| agent.online || awaited(agent)).collect();
            if present.is_empty() {
                present = own.clone().filter(|agent| rank(agent).is_some()).collect();
            }
            present.sort_by_key(|agent| (rank(agent).unwrap_or(usize::MAX), agent.id));
            let one_of_several = own.count() > 1;
            Vec::from_iter(present.into_iter().take(most).map(|agent| Member { one_of_several, ..Member::of(agent) }))
        });
        let pairs = sources.iter().cycle().zip(destinations.iter().cycle()).take(sources.len().max(destinations.len()));
        pairs.map(|(source, destination)| [source.clone(), destination.clone()]).collect()
    }

    /// Returns the pairs whose packets will have other addresses. With no pairs, the old ones stay.
    pub(crate) fn set_pairs(&mut self, pairs: Vec<[Member; 2]>) -> Vec<u8> {
        let location =
            |pair: &[Member; 2]| pair.each_ref().map(|it| (it.party.agent, it.hello.addresses.first().copied()));
        let moved = (0..pairs.len()).filter(|&pair| self.pairs.get(pair).map(location) != Some(location(&pairs[pair])));
        let moved = moved.map(|pair| pair as u8).collect();
        if !pairs.is_empty() {
            self.pairs = pairs;
        }
        moved
    }

    /// From now on, this pair does all the work. Returns whether the first pair's addresses have changed.
    pub(crate) fn keep_only(&mut self, pair: usize) -> bool {
        self.single_pair = true;
        !self.set_pairs(Vec::from_iter(self.pairs.get(pair).cloned())).is_empty()
    }

    /// For a task with one pair and no storage: takes on an agent's new run, or another agent if it has gone.
    pub(crate) fn follow_agent(
        &mut self,
        side: usize,
        end: &End,
        agents: &[AgentState],
        now: Time,
    ) -> Option<Succession> {
        let member = &mut self.pairs.first_mut()?[side];
        let successor = match agents.iter().find(|agent| agent.id == member.party.agent) {
            Some(agent) if agent.is_present(now) => Some(Member::of(agent)),
            _ => Member::choose(end, agents, StorageNeed::Nothing, now).ok(),
        };
        let successor = successor.filter(|successor| successor.hello.boot_id != member.hello.boot_id)?;
        let replaced = successor.party != member.party;
        let moved = replaced || successor.hello.addresses.first() != member.hello.addresses.first();
        *member = successor;
        Some(Succession { replaced, moved })
    }

    /// Its peers get a grant that names a key which nobody has. It then counts as away, until another takes its place.
    pub(crate) fn revoke(&mut self, agent: Uuid) {
        let revoked = self.pairs.iter_mut().flatten().filter(|member| member.party.agent == agent);
        revoked.for_each(|member| member.party.key = no_key());
    }

    pub(crate) fn next_attempt(&mut self, now: Time) {
        self.stored.clear();
        (self.attempt, self.attempt_began) = (self.attempt + 1, now);
    }

    /// The agents could not begin this attempt before `at`, so its timeouts count from then.
    pub(crate) fn begin_attempt_at(&mut self, at: Time) {
        self.attempt_began = at;
    }

    /// One that is `excused` starts the count again. Returns how many in a row there were, and how many too many.
    pub(crate) fn count_interruption(&mut self, excused: bool) -> (u32, u32) {
        self.interruptions = if excused { 1 } else { self.interruptions + 1 };
        (self.interruptions, self.interruptions.saturating_sub(MAX_INTERRUPTIONS))
    }

    pub(crate) fn mark_stored(&mut self, pairs: Vec<u8>) {
        self.stored.extend(pairs);
    }

    pub(crate) fn avoid_ports(&mut self, ports: impl Iterator<Item = u16>) {
        for port in ports {
            if !self.busy_ports.contains(&port) && self.busy_ports.len() < MAX_BUSY_PORTS {
                self.busy_ports.push(port);
            }
        }
    }

    /// The latest grant is stored among its fields.
    pub(crate) fn store(&self, issued: Option<format::Grant>) -> format::Pairing {
        let Self { grant_id, attempt, attempt_began, interruptions, single_pair: alone, .. } = *self;
        let mut pairs = self.pairs.iter().map(Stored::store);
        let (members, partners) = (pairs.next(), pairs.collect());
        let (stored, busy_ports) = (self.stored.clone(), self.busy_ports.clone());
        format::Pairing {
            grant_id,
            attempt,
            attempt_began,
            interruptions,
            members,
            partners,
            stored,
            alone,
            issued,
            busy_ports,
        }
    }

    pub(crate) fn restore(form: format::Pairing) -> Self {
        let format::Pairing { grant_id, attempt, attempt_began, interruptions, stored, busy_ports, .. } = form;
        let pairs = form.members.into_iter().chain(form.partners).map(Stored::restore).collect();
        Self { grant_id, attempt, attempt_began, interruptions, pairs, stored, single_pair: form.alone, busy_ports }
    }
}
