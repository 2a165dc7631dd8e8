//! Packs trees from one source to several terminals, so that together they carry the most.
//!
//! Where all members are terminals, the best packing reaches the least of the max-flows to each (Edmonds). Here a few dozen
//! trees are grown, each under prices that rise on what the earlier ones have used, and a linear programme shares the
//! capacity out among them. Member 0 is the source.

mod growth;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use microlp::{OptimizationDirection, Problem};
use spanlease_model::{Name, Rate};
use uuid::Uuid;

use crate::{
    Calendar, FreeCapacity, PathDemand, Route, RouteTable, Slot, demand::UNLIMITED, linear_program::add_limit,
};

/// How many trees are grown, and for one terminal, how many paths.
const ROUNDS: (usize, usize) = (64, 12);
/// The logarithm of what a tree that fills a resource multiplies its price by.
const PRICE_RISE: f64 = 0.5;
/// Each hop of each tree may be a session, so there are fewer trees for more terminals.
const MAX_TREES: (usize, usize) = (2, 8);
const MAX_HOPS: usize = 64;
/// A tree that would carry less of the whole is not worth its hops.
const LEAST_PART: f64 = 0.02;
/// Of two packings that carry the same, the one with fewer links wins by this much for each.
const PER_LINK: f64 = 1e-4;
/// A gateway is likely to manage so many times its figures.
const BEYOND_FIGURES: u64 = 2;
/// A member's parent is the source, one of so many nearest members, or one of the so many nearest on the source's side.
const NEAREST: (usize, usize) = (6, 2);

/// One way from a member to another.
pub struct Edge {
    pub from: usize,
    pub to: usize,
    pub demand: PathDemand,
    /// It is used only where nothing with less will do, whatever that costs in rate.
    pub reluctance: u32,
}

pub struct Multicast<'a> {
    pub edges: &'a [Edge],
    pub terminals: &'a [usize],
    /// What any tree takes beside its edges.
    pub ends: &'a PathDemand,
}

/// A tree's edges, each after its parent's, and the most that it is to carry.
pub type Packed = (Vec<usize>, Rate);

/// The routes that are worth looking at, between members at these sites.
pub fn possible_edges(
    table: &mut RouteTable,
    sites: &[&Name],
    can_send: impl Fn(usize) -> bool,
) -> Vec<(usize, usize, Route)> {
    let mut distance =
        |from: usize, to: usize| table.routes(sites[from], sites[to]).first().map(|it| (it.is_assumed(), it.rtt_us));
    let (count, mut pairs) = (sites.len(), Vec::new());
    let from_source = Vec::from_iter((0..count).map(|member| distance(0, member).map(|(_, rtt_us)| rtt_us)));
    for to in 1..count {
        // Among equals, each member has others for its nearest.
        let senders = (1..count).filter(|from| *from != to && can_send(*from));
        let mut near =
            Vec::from_iter(senders.filter_map(|from| Some((distance(from, to)?, (to + count - from) % count, from))));
        near.sort_unstable();
        let farther = near.split_off(NEAREST.0.min(near.len())).into_iter().map(|(.., from)| from);
        let upstream = farther.filter(|from| from_source[*from] < from_source[to]).take(NEAREST.1);
        pairs.extend(
            [0].into_iter().chain(near.into_iter().map(|(.., from)| from)).chain(upstream).map(|from| (from, to)),
        );
    }
    let edges = |(from, to): (usize, usize)| {
        Vec::from_iter(table.routes(sites[from], sites[to]).iter().map(|route| (from, to, route.clone())))
    };
    pairs.into_iter().flat_map(edges).collect()
}

/// Each limited resource, and the part of it that one bit a second takes.
fn parts(demand: &PathDemand, free: &FreeCapacity) -> Vec<(Slot, f64)> {
    let limited = demand.usages.iter().filter(|(slot, _)| free.0[slot.0] != UNLIMITED);
    limited.map(|(slot, usage)| (*slot, usage.slope() / free.0[slot.0].max(1) as f64)).collect()
}

fn alone(parts: &[(Slot, f64)]) -> f64 {
    parts.iter().map(|(_, part)| 1.0 / part).fold(Rate::MAX.0 as f64, f64::min)
}

/// The rates at which these carry most together.
fn share_out(trees: &[(Vec<usize>, PathDemand)], free: &FreeCapacity) -> Option<Vec<f64>> {
    let parts = Vec::from_iter(trees.iter().map(|(_, demand)| parts(demand, free)));
    let (most, mut problem) =
        (Vec::from_iter(parts.iter().map(|it| alone(it))), Problem::new(OptimizationDirection::Maximize));
    let (widest, mut rows, mut variables) =
        (most.iter().copied().fold(0.0, f64::max), BTreeMap::<Slot, Vec<_>>::new(), Vec::new());
    for (((_, demand), parts), most) in trees.iter().zip(&parts).zip(&most) {
        let variable = problem.add_var(most / widest / (1.0 + PER_LINK * demand.hops as f64), (0.0, 1.0));
        parts.iter().for_each(|(slot, part)| rows.entry(*slot).or_default().push((variable, part * most)));
        variables.push(variable);
    }
    rows.into_values().for_each(|terms| add_limit(&mut problem, terms, 1, 0.0));
    let solution = problem.solve().ok()?.into_solution().ok()?;
    Some(variables.into_iter().zip(most).map(|(variable, most)| solution.var_value(variable) * most).collect())
}

impl Multicast<'_> {
    pub fn demand(&self, id: Uuid, (edges, cap): &Packed) -> PathDemand {
        PathDemand::combined(id, edges.iter().map(|edge| &self.edges[*edge].demand).chain([self.ends])).capped(*cap)
    }

    /// Takes what these trees carry together, and returns that.
    pub fn take(&self, trees: &[Packed], free: &mut FreeCapacity) -> Rate {
        free.take_all(&Vec::from_iter(trees.iter().map(|tree| self.demand(Uuid::nil(), tree))))
    }

    /// Of the worst of them.
    pub fn reluctance(&self, trees: &[Packed]) -> u32 {
        trees.iter().map(|(edges, _)| edges.iter().map(|edge| self.edges[*edge].reluctance).sum()).max().unwrap_or(0)
    }

    /// Without the edges that lead to no terminal. `None` if it misses one.
    pub fn prune(&self, tree: &[usize]) -> Option<Vec<usize>> {
        let (mut needed, mut kept) = (self.terminals.to_vec(), Vec::new());
        for &edge in tree.iter().rev() {
            let Edge { from, to, .. } = self.edges[edge];
            if needed.contains(&to) {
                needed.retain(|member| *member != to);
                needed.push(from);
                kept.insert(0, edge);
            }
        }
        needed.iter().all(|member| *member == 0).then_some(kept)
    }

    /// Best first, and none if a terminal cannot be reached. Of several, each comes again at the end with no cap, for
    /// whatever more is free at some time.
    ///
    /// Gateways' figures are cautious, and spare capacity is not held to them. So they shape the trees only where they would
    /// otherwise cost a promise much, and the trees that suit them are likely to be no slower.
    pub fn pack(&self, calendar: &Calendar, free: &FreeCapacity) -> Vec<Packed> {
        let links = free.of_links(calendar);
        let (by_links, rate) =
            (self.pack_within(&links), |trees: &[Packed], free: &FreeCapacity| self.take(trees, &mut free.clone()).0);
        let promised = rate(&by_links, free);
        let by_all = (promised < rate(&by_links, &links) / 10 * 9).then(|| self.pack_within(free));
        let likely = free.with_gateways(calendar, |room| room.saturating_mul(BEYOND_FIGURES));
        let is_better = |trees: &Vec<Packed>| {
            rate(trees, free) / 10 * 9 > promised && rate(trees, &likely) >= rate(&by_links, &likely) / 20 * 19
        };
        by_all.filter(is_better).unwrap_or(by_links)
    }

    fn pack_within(&self, free: &FreeCapacity) -> Vec<Packed> {
        let mut trees = self.candidates(free);
        let most = (MAX_HOPS / self.terminals.len().max(1)).clamp(MAX_TREES.0, MAX_TREES.1);
        while trees.len() > 1
            && let Some(rates) = share_out(&trees, free)
        {
            let mut ranked = Vec::from_iter(rates.iter().copied().zip(trees));
            ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
            let (total, used) = (rates.iter().sum::<f64>(), rates.iter().filter(|rate| **rate >= 1.0).count());
            if used == ranked.len() && used <= most && ranked[used - 1].0 >= LEAST_PART * total {
                ranked.sort_by_key(|(_, (_, demand))| demand.hops);
                let capped = Vec::from_iter(ranked.into_iter().map(|(rate, (edges, _))| (edges, Rate(rate as u64))));
                return capped
                    .iter()
                    .cloned()
                    .chain(capped.iter().map(|(edges, _)| (edges.clone(), Rate::MAX)))
                    .collect();
            }
            ranked.truncate(used.clamp(1, ranked.len() - 1));
            trees = ranked.into_iter().map(|(_, tree)| tree).collect();
        }
        trees.into_iter().take(1).map(|(edges, _)| (edges, Rate::MAX)).collect()
    }

    fn candidates(&self, free: &FreeCapacity) -> Vec<(Vec<usize>, PathDemand)> {
        let edge_parts = Vec::from_iter(self.edges.iter().map(|edge| parts(&edge.demand, free)));
        let (mut prices, mut trees) = (vec![1.0; free.0.len()], Vec::<(Vec<usize>, PathDemand)>::new());
        for round in 0..if self.terminals.len() > 1 { ROUNDS.0 } else { ROUNDS.1 } {
            let Some(edges) = growth::grow(self, &edge_parts, &prices, round % 4 == 0) else { break };
            let demand = self.demand(Uuid::nil(), &(edges.clone(), Rate::MAX));
            let parts = parts(&demand, free);
            let rate = alone(&parts);
            parts.iter().for_each(|(slot, part)| prices[slot.0] *= (PRICE_RISE * part * rate).exp());
            if !trees.iter().any(|(known, _)| known.len() == edges.len() && known.iter().all(|it| edges.contains(it))) {
                trees.push((edges, demand));
            }
        }
        let reluctance = |edges: &[usize]| edges.iter().map(|edge| self.edges[*edge].reluctance).sum::<u32>();
        let least = trees.iter().map(|(edges, _)| reluctance(edges)).min();
        trees.retain(|(edges, _)| Some(reluctance(edges)) == least);
        trees
    }
}

impl FreeCapacity {
    /// The same, with no limit on gateways' time.
    pub fn of_links(&self, calendar: &Calendar) -> Self {
        self.with_gateways(calendar, |_| UNLIMITED)
    }

    fn with_gateways(&self, calendar: &Calendar, time: impl Fn(u64) -> u64) -> Self {
        let room = |(slot, &room)| if calendar.resource(Slot(slot)).is_time_shared() { time(room) } else { room };
        Self(self.0.iter().enumerate().map(room).collect())
    }
}
