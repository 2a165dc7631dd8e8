//! Puts a transfer's members and their routes to the planner, and takes the trees that it packs.

use chrono::TimeDelta;
use spanlease_model::{Rate, Time};
use spanlease_planner::{
    self as planner, FreeCapacity, Multicast, Owner, Packed, PathDemand, Resource, Traffic, new_id,
};
use uuid::Uuid;

use super::{
    Fanout,
    trees::{Edge, Tree, Trees},
    volume::is_mostly_records,
};
use crate::{
    agents::AgentState,
    context::PlanContext,
    header::Header,
    task::{Booked, Load, PartLoad, Reconcile, TreeLoad},
    transfer::Transfer,
    workload::{Stage, Volume, Workload},
};

/// For the trees of a transfer whose volume is not known yet.
const ASSUMED: Volume = Volume { bytes: 16_000_000_000, files: 1000, hole_bytes: 0 };
const ASSUMED_MEMORY_BYTES: u64 = 1 << 30;
/// Trees for a transfer with no deadline are packed in what is free for this long.
const LOOK_AHEAD: TimeDelta = TimeDelta::minutes(10);
/// Trees that still work give way only to those that carry this much more.
const WORTH_A_CHANGE: f64 = 1.1;
/// A single destination is fed through its tenant's relays if they carry this much more than its own paths.
const WORTH_A_RELAY: f64 = 1.2;
/// A destination that could take so many times what the slowest does is fed by express trees, if they carry half more.
const EXPRESS: (f64, f64) = (2.0, 1.5);
/// With less than this left, the end of one branch is not worth new trees for the others.
const NEARLY_DONE_S: f64 = 5.0;
/// For an edge that only routing may take, that no deadline can be promised on, and that has failed.
const RELUCTANCE: [u32; 3] = [1, 64, 4096];

/// The edges among a transfer's members, as they stand now.
struct Graph {
    edges: Vec<Edge>,
    demands: Vec<planner::Edge>,
    ends: PathDemand,
    /// The destinations that have yet to finish, and that can be reached.
    terminals: Vec<usize>,
    free: FreeCapacity,
}

fn is_more(rate: Rate, times: f64, other: Rate) -> bool {
    rate.0 as f64 > times * other.0 as f64
}

impl Graph {
    fn to<'a>(&'a self, terminals: &'a [usize]) -> Multicast<'a> {
        Multicast { edges: &self.demands, terminals, ends: &self.ends }
    }

    /// `None` if the tree has an edge that is gone, or misses one of these.
    fn find(&self, trees: &Trees, tree: &Tree, terminals: &[usize]) -> Option<Packed> {
        let index = |edge: &Edge| self.edges.iter().position(|it| it.is(edge.ends, &edge.route));
        // An edge that is gone matters only if some terminal needs it.
        Some((self.to(terminals).prune(&Vec::from_iter(trees.edges_of(tree).filter_map(index)))?, tree.cap))
    }

    /// For those of `present` that are far faster than the slowest, in what the `spanning` trees leave.
    fn express(&self, spanning: &[Packed], mut present: Vec<usize>, context: &PlanContext) -> Vec<Packed> {
        let (links, calendar) = (self.free.of_links(&context.calendar), &context.calendar);
        let rate = |trees: &[Packed], free: &FreeCapacity| self.to(&[]).take(trees, &mut free.clone());
        let mut left = links.clone();
        let slowest = self.to(&[]).take(spanning, &mut left);
        // The spanning trees may have taken more than they had to, so it is the whole network that tells who is fast.
        present.retain(|it| {
            self.terminals.len() > 1
                && is_more(rate(&self.to(&[*it]).pack(calendar, &links), &links), EXPRESS.0, slowest)
        });
        if present.is_empty() || present == self.terminals {
            return Vec::new();
        }
        let trees = self.to(&present).pack(calendar, &left);
        let is_worth_it = is_more(rate(&trees, &left), EXPRESS.1, slowest)
            && self.to(&[]).reluctance(&trees) <= self.to(&[]).reluctance(spanning);
        if is_worth_it { trees } else { Vec::new() }
    }
}

impl Fanout {
    fn terminals(&self) -> impl Iterator<Item = usize> {
        (1..).zip(&self.branches).filter(|(_, branch)| !branch.state.is_final()).map(|(node, _)| node)
    }

    /// Whether a tree has a leaf that needs nothing any more.
    pub(super) fn feeds_an_ended_branch(&self) -> bool {
        let mut ended = self.branches.iter().zip(&self.nodes[1..]).filter(|(branch, _)| branch.state.is_final());
        let is_leaf = |tree, endpoint| {
            self.trees.edge_into(tree, endpoint).is_some()
                && self.trees.edges_of(tree).all(|edge| edge.ends[0] != endpoint)
        };
        ended.any(|(_, node)| self.trees.list.iter().any(|tree| is_leaf(tree, node.end.endpoint)))
    }

    fn memory_bytes(&self, node: usize, context: &PlanContext) -> Option<u64> {
        context.capacities.get(self.nodes[node].end.endpoint).gateways().map(|it| it.resources.memory_bytes).min()
    }

    fn edge_load(
        &self,
        edge: &Edge,
        header: &Header,
        (volume, traffic): (Volume, Traffic),
        context: &PlanContext,
    ) -> PartLoad {
        let ends = edge.ends.map(|endpoint| self.node(endpoint).map_or(&header.source, |node| &node.end));
        let work = Workload::between(ends, volume, [1; 2], context);
        PartLoad {
            hops: edge.route.hops.clone(),
            owner: Some(Owner { tenant: header.tenant.id, source: edge.ends[0], destination: edge.ends[1] }),
            gateways: work.loads_of(|stage| !stage.is_storage, (edge.route.rtt_us, traffic), context),
        }
    }

    /// The source reads once, and each destination writes.
    fn ends_load(&self, (volume, traffic): (Volume, Traffic), context: &PlanContext) -> PartLoad {
        let mut gateways = Vec::new();
        for (count, node) in self.terminals().enumerate() {
            let work = Workload::between([&self.nodes[0].end, &self.nodes[node].end], volume, [1; 2], context);
            gateways.extend(work.loads_of(
                |stage: &Stage| stage.is_storage && (stage.side == 1 || count == 0),
                (0, traffic),
                context,
            ));
        }
        let memory = |node: usize| {
            Some((
                Resource::Memory(self.nodes[node].end.endpoint),
                self.trees.rate_within(self.memory_bytes(node, context)?),
            ))
        };
        gateways.extend(
            (0..self.nodes.len())
                .filter(|node| self.trees.has_member(self.nodes[*node].end.endpoint))
                .filter_map(memory),
        );
        PartLoad { hops: Vec::new(), owner: None, gateways }
    }

    pub(in crate::transfer) fn load(
        &self,
        header: &Header,
        (volume, traffic): (Option<Volume>, Traffic),
        context: &PlanContext,
    ) -> TreeLoad {
        let work = (volume.unwrap_or(ASSUMED), traffic);
        TreeLoad {
            edges: self.trees.edges.iter().map(|edge| self.edge_load(edge, header, work, context)).collect(),
            ends: self.ends_load(work, context),
            trees: self.trees.list.iter().map(|tree| (tree.id, tree.edges.clone(), tree.cap)).collect(),
        }
    }

    fn graph(&self, transfer: &Transfer, context: &mut PlanContext, now: Time) -> Graph {
        let (header, work) = (transfer.header(), (transfer.whole().unwrap_or(ASSUMED), Traffic::Transfer));
        // Another tenant's endpoint only ever receives.
        let can_send = |node: usize| self.nodes[node].end.host.is_none() && self.nodes[node].lost_at.is_none();
        let sites = Vec::from_iter(self.nodes.iter().map(|node| &node.end.site));
        let (mut edges, mut demands) = (Vec::new(), Vec::new());
        for (from, to, route) in planner::possible_edges(&mut context.route_table, &sites, can_send) {
            let (ends, is_bookable) =
                ([from, to].map(|node| self.nodes[node].end.endpoint), context.settings.is_bookable(&route));
            let is_closed = context.route_table.refresh(&route).is_none();
            let doubts = [
                route.is_assumed(),
                !is_bookable && transfer.spec.deadline.is_some(),
                is_closed || self.avoids(ends, &route),
            ];
            let reluctance = doubts.into_iter().zip(RELUCTANCE).map(|(holds, weight)| u32::from(holds) * weight).sum();
            let edge = Edge { ends, route, is_bookable };
            let demand = self.edge_load(&edge, header, work, context).demand(Traffic::Transfer, &mut context.calendar);
            demands.push(planner::Edge { from, to, demand, reluctance });
            edges.push(edge);
        }
        let ends = self.ends_load(work, context).demand(Traffic::Transfer, &mut context.calendar);
        let from = now.max(transfer.start());
        let window = (from, transfer.open_deadline().unwrap_or(from + LOOK_AHEAD));
        let free = context.calendar.mean_free(demands.iter().map(|edge| &edge.demand).chain([&ends]), window);
        let terminals =
            self.terminals().filter(|node| demands.iter().any(|edge| (edge.from, edge.to) == (0, *node))).collect();
        Graph { edges, demands, ends, terminals, free }
    }

    /// Also says whether the old trees would have done. Unless it is `thorough`, those are only pruned.
    fn pack(
        &self,
        graph: &Graph,
        (thorough, just_one): (bool, bool),
        context: &mut PlanContext,
        now: Time,
    ) -> (Trees, bool) {
        let (all, old) = (graph.to(&graph.terminals), &self.trees);
        let kept: Option<Vec<Packed>> = old.spanning().map(|tree| graph.find(old, tree, &graph.terminals)).collect();
        let kept = kept.filter(|kept| kept.len() == 1 || (!kept.is_empty() && !just_one));
        let mut new = if thorough || kept.is_none() { all.pack(&context.calendar, &graph.free) } else { Vec::new() };
        if just_one {
            let alone = |tree: &Packed| all.take(std::slice::from_ref(tree), &mut graph.free.clone());
            new = Vec::from_iter(new.into_iter().filter(|(_, cap)| *cap == Rate::MAX).rev().max_by_key(alone));
        }
        let kept = kept.filter(|kept| new.is_empty() || all.reluctance(kept) <= all.reluctance(&new));
        let gains = |kept: &[Packed], free: &FreeCapacity, times| {
            is_more(all.take(&new, &mut free.clone()), times, all.take(kept, &mut free.clone()))
        };
        let is_better = |kept: &[Packed]| {
            gains(kept, &graph.free, WORTH_A_CHANGE)
                || (gains(kept, &graph.free, 1.0 / WORTH_A_CHANGE)
                    && gains(kept, &graph.free.of_links(&context.calendar), WORTH_A_CHANGE))
        };
        let (would_do, kept) = (kept.is_some(), kept.filter(|kept| !is_better(kept)));
        let ids = Vec::from_iter(old.spanning().map(|tree| (tree.id, tree.rate)).filter(|_| kept.is_some()));
        let (spanning, mut present) = (kept.unwrap_or(new), graph.terminals.clone());
        present.retain(|node| self.nodes[*node].lost_at.is_none());
        let express = graph.express(&spanning, present, context);
        let (mut trees, mut used) = (Trees { packed_at: now, ..Trees::default() }, Vec::new());
        for (place, (edges, cap)) in spanning.iter().chain(&express).enumerate() {
            used.extend(Vec::from_iter(edges.iter().copied().filter(|edge| !used.contains(edge))));
            let edges = edges.iter().filter_map(|edge| Some(used.iter().position(|it| it == edge)? as u16)).collect();
            let (id, rate) = ids.get(place).copied().unwrap_or_else(|| (new_id(now, &mut context.rng), Rate::ZERO));
            trees.list.push(Tree { id, edges, cap: *cap, is_express: place >= spanning.len(), rate });
        }
        trees.edges = used.into_iter().map(|edge: usize| graph.edges[edge].clone()).collect();
        let members = (0..self.nodes.len()).filter(|node| trees.has_member(self.nodes[*node].end.endpoint));
        trees.memory_bytes =
            members.filter_map(|node| self.memory_bytes(node, context)).min().unwrap_or(ASSUMED_MEMORY_BYTES);
        (trees, would_do)
    }
}

impl Transfer {
    fn set_trees(&mut self, trees: Trees) {
        let Some(fanout) = &mut self.fanout else { return };
        fanout.trees = trees;
        fanout.stand_in(&mut self.task.allocations);
    }

    fn needs_one_tree(&self) -> bool {
        self.whole().is_some_and(|whole| is_mostly_records(whole, self.header().destinations().count()))
    }

    /// Call this before it is promised anything, since its scan may have found what its trees do not suit.
    pub(in crate::transfer) fn suit_trees(&mut self, context: &mut PlanContext, now: Time) {
        if self.fanout.as_ref().is_some_and(|it| it.trees.spanning().count() > 1) && self.needs_one_tree() {
            self.repack(true, context, now);
        }
    }

    /// Packs its trees anew. A promise that holds is never given up for better ones.
    pub(in crate::transfer) fn repack(&mut self, has_changed: bool, context: &mut PlanContext, now: Time) {
        let (id, mark) = (self.header().id, context.calendar.mark());
        self.task.adopt_booking(&context.calendar);
        self.task.allocations.set_settings_revision(context.settings.revision);
        self.fanout.iter_mut().for_each(|fanout| fanout.list_nodes(&self.task.header, context));
        let Some(fanout) = &self.fanout else { return };
        context.calendar.remove(id);
        let (graph, rate) =
            (fanout.graph(self, context, now), fanout.trees.spanning().map(|tree| tree.rate).sum::<Rate>());
        let is_nearly_done =
            fanout.left().is_some_and(|left| (left.bytes as f64) < NEARLY_DONE_S * rate.bytes_per_second());
        let (trees, would_do) =
            fanout.pack(&graph, (has_changed || !is_nearly_done, self.needs_one_tree()), context, now);
        let is_new = trees.list.first().map(|tree| tree.id) != fanout.trees.list.first().map(|tree| tree.id);
        let holds = self.is_booked() && self.open_deadline().is_some() && self.task.guarantee.risk().is_none();
        let fallback =
            (is_new && would_do && holds).then(|| fanout.pack(&graph, (false, self.needs_one_tree()), context, now).0);
        let booked = fanout.trees.spanning().filter(|tree| self.task.booking().uses(tree.id));
        let edges = booked.flat_map(|tree| fanout.trees.edges_of(tree));
        let gone = edges.filter(|edge| context.route_table.refresh(&edge.route).is_none());
        self.task.guarantee.on_links_lost(gone.flat_map(|edge| edge.route.links()).collect());
        self.set_trees(trees);
        match fallback {
            Some(_) if self.rebook(context, now) => return,
            Some(old) => self.set_trees(old),
            None if is_new => self.task.guarantee.rebook_soon(),
            None => {}
        }
        context.calendar.undo(mark);
    }

    /// For a new one. It goes along trees if it names several destinations or a relay, or if its tenant's relays help.
    pub(crate) fn choose_trees(&mut self, agents: Option<&[AgentState]>, context: &mut PlanContext, now: Time) -> bool {
        let header = self.header();
        let is_named = header.all_ends().count() > 2;
        let is_split = header.ends().iter().any(|end| context.capacities.get(end.endpoint).gateways().len() > 1);
        let has_relays = !context.settings.relays_of(header.tenant.id).is_empty();
        if !self.has_own_paths() || !(is_named || (has_relays && !is_split)) {
            return false;
        }
        let mut fanout = Fanout::new(header);
        fanout.list_nodes(header, context);
        agents.into_iter().for_each(|agents| fanout.note_absent(agents, now));
        let mut along_trees = Self { fanout: Some(fanout.into()), ..self.clone() };
        along_trees.repack(true, context, now);
        let is_chosen = is_named || along_trees.gains_by_relays(context);
        if is_chosen {
            *self = along_trees;
        }
        is_chosen
    }

    fn gains_by_relays(&self, context: &mut PlanContext) -> bool {
        let (Some(fanout), header) = (&self.fanout, self.header()) else { return false };
        let (volume, routes) = (self.whole().unwrap_or(ASSUMED), context.routes(header));
        let direct = Load { work: Some(Workload::new(header, volume, [1; 2], context)), ..Traffic::Transfer.into() };
        let direct = Vec::from_iter(
            routes.iter().filter(|it| !it.is_assumed()).map(|route| direct.on(Uuid::nil(), route, header, context)),
        );
        let load = Load {
            trees: Some(fanout.load(header, (Some(volume), Traffic::Transfer), context)),
            ..Traffic::Transfer.into()
        };
        let relayed = self.task.demands(&load, context, |_| Rate::MAX);
        let has_relay = fanout.trees.edges.iter().any(|edge| edge.ends[0] != header.source.endpoint);
        has_relay && is_more(context.calendar.free(&relayed, None), WORTH_A_RELAY, context.calendar.free(&direct, None))
    }
}
