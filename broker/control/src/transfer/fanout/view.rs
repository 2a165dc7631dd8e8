//! What the API shows of a transfer's destinations, trees and hops.

use spanlease_api_types::{state::State, transfer as api, tree};
use spanlease_model::Rate;

use super::{Fanout, branches::Branch, hop::Hop, members::Node};
use crate::{
    task::{Reconcile, path_notice, without_names},
    transfer::Transfer,
};

impl Fanout {
    fn paths(&self, hop: &Hop) -> Vec<api::TransferPath> {
        let is_lost = |endpoint| self.node(endpoint).is_some_and(|node| node.lost_at.is_some());
        let [from, to] = hop.task.header.ends().map(|end| Some(end.reference()));
        let paths = hop.task.path_views(hop.ends().into_iter().any(is_lost)).into_iter();
        paths.map(|path| api::TransferPath { from: from.clone(), to: to.clone(), ..path }).collect()
    }

    /// Those with the same edges are shown as one.
    fn tree_views(&self, has_ended: bool) -> Vec<tree::Tree> {
        let mut views = Vec::<tree::Tree>::new();
        for own in &self.trees.list {
            let hop = |edge: &super::trees::Edge| {
                let [from, to] = edge.ends.map(|endpoint| self.node(endpoint).map(|node| node.end.reference()));
                Some(tree::TreeHop { from: from?, to: to?, links: edge.route.links() })
            };
            let (hops, rate_bps) = (
                Vec::from_iter(self.trees.edges_of(own).filter_map(hop)),
                if has_ended { Rate::ZERO } else { own.rate },
            );
            match views.iter_mut().find(|it| (&it.hops, it.express) == (&hops, own.is_express)) {
                Some(same) => same.rate_bps = same.rate_bps + rate_bps,
                None => views.push(tree::Tree { rate_bps, express: own.is_express, hops }),
            }
        }
        views
    }

    /// What the controllers and the paths have to do with a promise that is at risk.
    pub(in crate::transfer) fn troubles(&self) -> impl Iterator<Item = String> {
        let of_hop = |hop: &Hop| {
            let [from, to] = hop.task.header.ends().map(|end| &end.name);
            Some(format!("from {from} to {to}, {}", hop.task.allocations.iter().find_map(|it| it.controller_error())?))
        };
        self.notices().chain(self.live_hops().filter_map(of_hop))
    }
}

impl Transfer {
    /// Those whose rates add up to what its source sends.
    pub(crate) fn paths_from_source(&self) -> Vec<api::TransferPath> {
        let Some(fanout) = &self.fanout else { return self.task.path_views(self.misses_an_agent()) };
        let own = fanout.live_hops().filter(|hop| hop.ends()[0] == self.header().source.endpoint);
        own.flat_map(|hop| fanout.paths(hop)).collect()
    }

    /// Adds them to a view of the transfer itself.
    pub(in crate::transfer) fn show_branches(&self, view: &mut api::Transfer, named: bool) {
        let Some(fanout) = &self.fanout else { return };
        let branch = |((branch, node), path): ((&Branch, &Node), &_)| api::Branch {
            id: branch.id,
            place: node.end.place(named.then(|| Clone::clone(path))),
            state: branch.state,
            size_bytes: branch.has_size.then_some(branch.stats.needed_bytes),
            transferred_bytes: branch.stats.received_bytes,
            wan_bytes: branch.wan_bytes(),
            files: branch.stats.files,
            rate_bps: branch.rate,
            finished_at: branch.finish.filter(|_| branch.state.is_final()),
            notice: branch
                .error
                .as_ref()
                .map(|it| if named { it.detail.clone() } else { without_names(it).detail })
                .or(branch.notice.clone()),
        };
        let paths = [&self.spec.to].into_iter().chain(&self.spec.other_paths);
        view.destinations = fanout.branches.iter().zip(&fanout.nodes[1..]).zip(paths).map(branch).collect();
        (view.trees, view.pair_count) = (fanout.tree_views(self.is_final()), 1);
        view.paths = fanout.hops.iter().flat_map(|hop| fanout.paths(hop)).collect();
        if !self.progress.is_scanned() {
            view.size_bytes = self.stated_total();
        }
        if view.state == State::Running {
            let open = fanout.branches.iter().filter(|it| !it.state.is_final());
            view.estimated_finish =
                open.map(|it| it.finish).collect::<Option<Vec<_>>>().and_then(|all| all.into_iter().max());
        }
        let held = || fanout.hops.iter().filter(|hop| hop.task.is_final()).find_map(|hop| path_notice(&hop.task, None));
        view.notice = view.notice.take().or_else(|| fanout.troubles().next()).or_else(held);
    }
}
