//! Which agents take part in a transfer's trees, which of them have been lost, and which edges are best avoided.

use chrono::TimeDelta;
use spanlease_api_types::{event::EventKind, state::State};
use spanlease_model::{
    Name, Time,
    path_health::PathState,
    problem::{Code, Failure},
};
use spanlease_planner::{Route, new_id};
use uuid::Uuid;

use super::{Fanout, hop::Hop};
use crate::{
    agents::{AgentState, Member, StorageNeed},
    allocation::Allocation,
    context::PlanContext,
    header::{End, Header},
    stored::stored_struct,
    task::{Observation, Task},
    transfer::Transfer,
};

/// An edge that has failed is tried again after this long, and after twice as long each further time.
const AVOID_FOR: TimeDelta = TimeDelta::seconds(30);
const MAX_DOUBLINGS: u32 = 7;
const MAX_AVOIDED: usize = 256;
/// Hops that have ended are forgotten beyond this many in all.
const MAX_HOPS_KEPT: usize = 96;
/// A transfer that is at risk looks for better trees this often.
const REPACK_EVERY: TimeDelta = TimeDelta::seconds(5);

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Node {
    pub(super) end: End,
    /// One agent does all of an endpoint's part.
    pub(super) member: Option<Member>,
    is_online: bool,
    /// Since when it has been unable to pass data on.
    pub(super) lost_at: Option<Time>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Avoided {
    ends: [Uuid; 2],
    route: Route,
    /// `None` once it may be tried again.
    until: Option<Time>,
    times: u32,
}

stored_struct!(Node as Node { end, member, is_online, lost_at });
stored_struct!(Avoided as Avoided { ends, route, until, times });

/// Many degraded edges with no link in common have another cause, such as a busy gateway. Other trees would only add to its load.
fn stand_out(degraded: &[Vec<Name>], in_use: usize) -> bool {
    degraded.len() <= (in_use / 3).max(1) || degraded[0].iter().any(|link| degraded.iter().all(|it| it.contains(link)))
}

impl Fanout {
    /// The tenant's relays are among them only if they have ever had an agent.
    pub(super) fn list_nodes(&mut self, header: &Header, context: &PlanContext) {
        let is_named = |end: &End| header.all_ends().any(|named| named.endpoint == end.endpoint);
        let allowed = context.settings.relays_of(header.tenant.id).iter();
        let relays = allowed.filter(|end| !is_named(end) && context.capacities.get(end.endpoint).gateways().len() > 0);
        let node = |end: &End| match self.node(end.endpoint) {
            Some(known) => Node { end: end.clone(), ..known.clone() },
            None => Node { end: end.clone(), member: None, is_online: true, lost_at: None },
        };
        self.nodes = header.all_ends().chain(relays).map(node).collect();
    }

    /// For a new transfer: those with no agent connected are not counted on.
    pub(super) fn note_absent(&mut self, agents: &[AgentState], now: Time) {
        for node in &mut self.nodes {
            node.is_online = agents.iter().any(|agent| agent.endpoint == node.end.endpoint && agent.online);
            node.lost_at = (!node.is_online).then_some(now);
        }
    }

    pub(super) fn avoids(&self, ends: [Uuid; 2], route: &Route) -> bool {
        self.avoided.iter().any(|it| it.ends == ends && it.route.is_same_as(route) && it.until.is_some())
    }

    pub(in crate::transfer) fn has_agent(&self, agent: Uuid) -> bool {
        self.nodes.iter().filter_map(|node| node.member.as_ref()).any(|member| member.party.agent == agent)
    }

    pub(in crate::transfer) fn forget_agent(&mut self, agent: Uuid) {
        self.nodes.iter_mut().for_each(|node| _ = node.member.take_if(|member| member.party.agent == agent));
    }

    /// Returns whether any has been lost, or is back.
    fn follow_nodes(&mut self, needs: [StorageNeed; 2], seen: &Observation) -> bool {
        let (now, mut has_changed) = (seen.now, false);
        for (index, node) in self.nodes.iter_mut().enumerate() {
            let need = if index > self.branches.len() { StorageNeed::Nothing } else { needs[index.min(1)] };
            let member =
                Member::successor(node.member.as_ref(), (&node.end, need), seen.agents(), seen.watching_since, now);
            let is_online =
                seen.agents().iter().any(|it| it.online && member.as_ref().is_some_and(|own| own.party.agent == it.id));
            let side_of = |hop: &Hop| hop.ends().iter().position(|endpoint| *endpoint == node.end.endpoint);
            let own = Vec::from_iter(
                self.hops.iter().filter(|hop| !hop.task.is_final()).filter_map(|hop| Some((hop, side_of(hop)?))),
            );
            let is_heard = own.iter().any(|(hop, side)| hop.hears(*side));
            let is_silent =
                own.iter().any(|(hop, side)| hop.is_silent(*side, now)) && !own.iter().any(|(hop, _)| hop.is_up());
            let is_lost = match node.lost_at {
                _ if member.is_none() => true,
                None => is_silent || (!is_online && !is_heard),
                Some(_) if is_online && (member != node.member || !node.is_online) => false,
                Some(_) if own.iter().any(|(hop, _)| hop.is_up()) => false,
                Some(at) => !is_online || !own.is_empty() || now < at + AVOID_FOR,
            };
            has_changed |= is_lost != node.lost_at.is_some();
            (node.member, node.is_online, node.lost_at) =
                (member, is_online, is_lost.then(|| node.lost_at.unwrap_or(now)));
        }
        has_changed
    }

    /// Returns whether any is to be avoided that was not, or the other way round.
    fn follow_edges(&mut self, seen: &Observation) -> bool {
        let is_there = |endpoint: &Uuid| self.node(*endpoint).is_some_and(|node| node.lost_at.is_none());
        let hops = self.live_hops().filter(|hop| hop.task.issued().is_some() && hop.ends().iter().all(is_there));
        let paths = Vec::from_iter(
            hops.flat_map(|hop| hop.task.allocations.iter().filter(|it| !it.retired).map(move |path| (hop, path))),
        );
        let is_degraded = |path: &Allocation| path.health.state == PathState::Degraded;
        let degraded =
            Vec::from_iter(paths.iter().filter(|(_, path)| is_degraded(path)).map(|(_, path)| path.route.links()));
        let blames_links = stand_out(&degraded, paths.len());
        let is_failing = |(hop, path): &&(&Hop, &Allocation)| {
            let is_to_blame = blames_links || !is_degraded(path) || self.avoids(hop.ends(), &path.route);
            hop.is_failing(path, seen) || (hop.is_slow(path, seen) && is_to_blame)
        };
        let failing =
            Vec::from_iter(paths.iter().filter(is_failing).map(|(hop, path)| (hop.ends(), path.route.clone())));
        let mut has_changed = false;
        for (ends, route) in &failing {
            if !self.avoided.iter().any(|it| it.ends == *ends && it.route.is_same_as(route)) {
                self.avoided.push(Avoided { ends: *ends, route: route.clone(), until: None, times: 0 });
            }
        }
        self.avoided.drain(..self.avoided.len().saturating_sub(MAX_AVOIDED));
        for avoided in &mut self.avoided {
            let was_avoided = avoided.until.is_some();
            if failing.iter().any(|(ends, route)| *ends == avoided.ends && route.is_same_as(&avoided.route)) {
                avoided.times += u32::from(!was_avoided);
                avoided.until.take_if(|until| *until <= seen.now);
                avoided.until.get_or_insert(seen.now + AVOID_FOR * (1 << (avoided.times - 1).min(MAX_DOUBLINGS)));
            } else {
                let own =
                    self.hops.iter().filter(|hop| !hop.task.is_final() && hop.ends() == avoided.ends && hop.is_up());
                let works = own.filter_map(|hop| hop.allocation(&avoided.route)).any(|path| !path.is_unanswered());
                avoided.until.take_if(|until| works || *until <= seen.now);
            }
            has_changed |= was_avoided != avoided.until.is_some();
        }
        has_changed
    }

    /// Gives each pair that the trees join a hop with their routes, and ends the other hops.
    pub(super) fn follow_trees(&mut self, (header, start): (&Header, Time), context: &mut PlanContext, now: Time) {
        let planned = self
            .planned_hops()
            .into_iter()
            .map(|(ends, routes)| (ends.map(End::clone), Vec::from_iter(routes.into_iter().cloned())));
        let planned = Vec::from_iter(planned);
        let is_planned =
            |hop: &Hop| planned.iter().any(|(ends, _)| ends.each_ref().map(|end| end.endpoint) == hop.ends());
        self.hops
            .iter_mut()
            .filter(|hop| !is_planned(hop))
            .for_each(|hop| _ = hop.task.enter(State::Cancelled, "", now));
        for ([from, to], routes) in &planned {
            let known =
                self.hops.iter().position(|hop| !hop.task.is_final() && hop.ends() == [from.endpoint, to.endpoint]);
            let index = known.unwrap_or_else(|| {
                let header = header.part(new_id(now, &mut context.rng), [from, to], now);
                self.hops.push(Hop::new(Task::new(header, false, &mut context.rng), start));
                self.hops.len() - 1
            });
            let hop = &mut self.hops[index];
            let has_them = routes.iter().all(|route| hop.allocation(route).is_some_and(|it| it.route == *route));
            if !has_them
                || hop.task.allocations.iter().filter(|it| !it.retired).count() != routes.len()
                || hop.task.allocations.settings_revision() != context.settings.revision
            {
                hop.task.follow_routes(routes, context, now);
            }
        }
    }

    fn forget_old_hops(&mut self, context: &mut PlanContext) {
        let mut excess = self.hops.len().saturating_sub(MAX_HOPS_KEPT);
        self.hops.retain(|hop| {
            let is_kept =
                hop.task.is_live() || (excess == 0 && hop.task.allocations.iter().any(|it| it.delivered != (0, 0)));
            if !is_kept {
                excess = excess.saturating_sub(1);
                hop.task.unbook(&mut context.calendar);
            }
            is_kept
        });
    }
}

impl Transfer {
    /// One that begins now needs its source and a destination. A dry run needs them all.
    pub(crate) fn check_members(&self, agents: &[AgentState], now: Time) -> Result<(), Failure> {
        let (header, [reading, writing]) = (self.header(), self.storage_needs());
        Member::choose(&header.source, agents, reading, now)?;
        let lacks =
            Vec::from_iter(header.destinations().filter_map(|end| Member::choose(end, agents, writing, now).err()));
        let needs_all = self.spec.dry_run || lacks.len() == header.destinations().count();
        lacks.into_iter().find(|lack| needs_all || lack.code != Code::EndpointOffline).map_or(Ok(()), Err)
    }

    /// Its part in a step, in place of finding pairs of agents.
    pub(in crate::transfer) fn follow_members(&mut self, seen: &mut Observation) {
        let (needs, start, now) = (self.storage_needs(), self.spec.start.unwrap_or_default(), seen.now);
        let (Some(fanout), task) = (&mut self.fanout, &self.task) else { return };
        fanout.forget_old_hops(seen.context);
        fanout.list_nodes(&task.header, seen.context);
        let is_due = task.guarantee.risk().is_some() && now >= fanout.trees.packed_at + REPACK_EVERY;
        let (before, is_gone) = (fanout.trees.edges.clone(), |endpoint| fanout.node(endpoint).is_none());
        let has_changed = before.iter().flat_map(|edge| edge.ends).any(is_gone)
            | fanout.follow_nodes(needs, seen)
            | fanout.follow_edges(seen);
        if has_changed || is_due || fanout.feeds_an_ended_branch() {
            self.repack(has_changed || is_due, seen.context, now);
        }
        self.suit_trees(seen.context, now);
        let (Some(fanout), task) = (&mut self.fanout, &mut self.task) else { return };
        if !fanout.hops.is_empty() && fanout.trees.edges.iter().any(|edge| !before.contains(edge)) {
            task.lifecycle.note(EventKind::Replanned, "its data now goes along other trees", now);
        }
        fanout.follow_trees((&task.header, start), seen.context, now);
        for hop in fanout.hops.iter_mut().filter(|hop| !hop.task.is_final()) {
            let member = |endpoint| fanout.nodes.iter().find(|node| node.end.endpoint == endpoint)?.member.clone();
            if let [Some(parent), Some(child)] = hop.ends().map(member) {
                hop.take_members([parent, child], seen);
            }
        }
    }
}
