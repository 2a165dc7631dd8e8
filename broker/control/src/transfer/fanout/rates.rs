//! Turns what a transfer's trees have been given into each hop's rates, and into the colours that it carries.

use spanlease_model::{Rate, Time};
use spanlease_planner::{Booking, Claim, Segment};
use spanlease_protocol::grant::HopTerms;
use uuid::Uuid;

use super::{
    Fanout,
    trees::{Tree, Trees},
};
use crate::{context::PlanContext, task::Load, transfer::Transfer};

/// Colours are dealt in so many bands.
const BANDS: u64 = 256;

/// By band, the tree that carries it. Each has as many as go with its rate, and with no rate there are none.
fn deal<'a>(trees: impl Iterator<Item = &'a Tree>) -> Vec<&'a Tree> {
    let (trees, mut bands, mut so_far) = (Vec::from_iter(trees), Vec::new(), 0);
    let total: u128 = trees.iter().map(|tree| u128::from(tree.rate.0)).sum();
    for tree in trees.into_iter().filter(|tree| !tree.rate.is_zero()) {
        so_far += u128::from(tree.rate.0);
        bands.resize(((so_far * u128::from(BANDS) + total / 2) / total) as usize, tree);
    }
    bands
}

/// Of the bands for which the first of their trees that has the child at all feeds it from this parent. A parcel's way up so
/// leaves one tree only for an earlier one, and cannot go round in a circle.
fn colours(trees: &Trees, choices: &[&[&Tree]], ends: [Uuid; 2]) -> Vec<(u16, u16)> {
    let (width, mut ranges) = ((1 << 16) / BANDS, Vec::<(u16, u16)>::new());
    let is_same = |bands: &[&Tree], band: u64| {
        let [this, last] = [band, band - 1].map(|it| bands.get(it as usize).map(|tree| tree.id));
        this == last
    };
    for band in 0..BANDS {
        let edge = choices.iter().find_map(|bands| trees.edge_into(bands.get(band as usize)?, ends[1]));
        let (first, last) = ((band * width) as u16, ((band + 1) * width - 1) as u16);
        match ranges.last_mut() {
            _ if edge.is_none_or(|edge| edge.ends != ends) => {}
            Some((_, end)) if *end + 1 == first && choices.iter().all(|bands| is_same(bands, band)) => *end = last,
            _ => ranges.push((first, last)),
        }
    }
    ranges
}

impl Fanout {
    /// They come after its allocations, and have only spare capacity.
    pub(in crate::transfer) fn claim_express(&self, claim: &mut Claim, load: &Load, context: &mut PlanContext) {
        let spare_limit = claim.spare_limit.first().copied().unwrap_or_default();
        for demand in self.trees.express().filter_map(|tree| load.on_tree(tree.id, &mut context.calendar)) {
            claim.paths.push(demand);
            claim.due.push(Rate::ZERO);
            claim.next.push(Rate::ZERO);
            claim.spare_limit.push(spare_limit);
        }
    }
}

impl Transfer {
    /// `rates` is what each of its trees has been given.
    pub(in crate::transfer) fn spread_over_hops(&mut self, rates: &[Rate], now: Time) {
        let is_on_track = self.open_deadline().is_some() && self.task.guarantee.risk().is_none();
        let (needs_no_bandwidth, booked) = (self.progress.needs_no_bandwidth(), self.task.booking().at(now));
        let Some(Fanout { trees, hops, branches, nodes, .. }) = self.fanout.as_deref_mut() else { return };
        trees.list.iter_mut().zip(rates).for_each(|(tree, rate)| tree.rate = *rate);
        let trees = &*trees;
        let (slow, fast): (Rate, Rate) =
            (trees.spanning().map(|it| it.rate).sum(), trees.express().map(|it| it.rate).sum());
        let (spanning, express) = (deal(trees.spanning()), deal(trees.express().filter(|_| fast > slow)));
        let (window_bytes, cache_bytes) = trees.buffer_bytes(slow.max(fast));
        let open = branches.iter().zip(&nodes[1..]).filter(|(branch, _)| !branch.state.is_final());
        let tunnels = Vec::from_iter(
            open.map(|(branch, node)| (branch, Vec::from_iter(trees.tunnel(node.end.endpoint).map(|edge| edge.ends)))),
        );
        for hop in hops.iter_mut().filter(|hop| !hop.task.is_final()) {
            let (ends, paths) = (hop.ends(), Vec::from_iter(hop.task.allocations.iter().filter(|it| !it.retired)));
            let by_path = |rate: &dyn Fn(&Tree) -> Rate| {
                let users =
                    |route| trees.list.iter().filter(move |tree| trees.edges_of(tree).any(|edge| edge.is(ends, route)));
                let sums = paths.iter().map(|path| (path.id, users(&path.route).map(rate).sum::<Rate>()));
                Vec::from_iter(sums.filter(|(_, rate)| !rate.is_zero()))
            };
            let guaranteed = |tree: &Tree| booked.map_or(Rate::ZERO, |segment| segment.rate(tree.id)).min(tree.rate);
            // Stragglers have what a promise that still holds is booked at, or all that express trees leave them.
            let for_late = |tree: &Tree| match () {
                () if !express.is_empty() && !tree.is_express => tree.rate,
                () if is_on_track => guaranteed(tree),
                () => Rate::ZERO,
            };
            let (rates, sum) = (by_path(&|tree| tree.rate), |rates: &[(Uuid, Rate)]| {
                rates.iter().map(|(_, rate)| rate.0).sum::<u64>()
            });
            let behind =
                Vec::from_iter(tunnels.iter().filter(|(_, way)| way.contains(&ends)).map(|(branch, _)| *branch));
            let guarantee = booked.map(|segment| Segment { rates: by_path(&guaranteed), ..*segment });
            hop.terms = HopTerms {
                transfer: self.task.header.id,
                branches: behind.iter().map(|branch| branch.id).collect(),
                colours: colours(trees, &[&express, &spanning], ends),
                late_colours: colours(trees, &[&spanning], ends),
                late_percent: (100 * sum(&by_path(&for_late))).div_ceil(sum(&rates).max(1)) as u8,
                rate_bps: slow.max(fast),
                window_bytes,
                cache_bytes,
            };
            hop.scans = behind.iter().any(|branch| needs_no_bandwidth || !branch.is_scanned());
            (hop.rates, hop.guarantee) =
                (rates, Booking::from_iter(guarantee.filter(|segment| !segment.rates.is_empty())));
        }
    }
}
