//! What a task's rate takes along any path, or along any of its trees.

use spanlease_model::{Rate, topology::Hop};
use spanlease_planner::{Calendar, Owner, PathDemand, Resource, Route, Traffic};
use uuid::Uuid;

use crate::{context::PlanContext, header::Header, workload::Workload};

pub(crate) struct Load {
    pub(crate) traffic: Traffic,
    /// For a transfer whose volume is known.
    pub(crate) work: Option<Workload>,
    pub(crate) trees: Option<TreeLoad>,
}

/// One of the things that a tree has its rate on: an edge with its two gateways, or the storage at its ends.
pub(crate) struct PartLoad {
    pub(crate) hops: Vec<Hop>,
    pub(crate) owner: Option<Owner>,
    pub(crate) gateways: Vec<(Resource, Rate)>,
}

pub(crate) struct TreeLoad {
    pub(crate) edges: Vec<PartLoad>,
    pub(crate) ends: PartLoad,
    /// Each one's id, its edges and its cap.
    pub(crate) trees: Vec<(Uuid, Vec<u16>, Rate)>,
}

impl From<Traffic> for Load {
    fn from(traffic: Traffic) -> Self {
        Self { traffic, work: None, trees: None }
    }
}

impl PartLoad {
    pub(crate) fn demand(&self, traffic: Traffic, calendar: &mut Calendar) -> PathDemand {
        let demand = calendar.path_demand(Uuid::nil(), &self.hops, self.owner, traffic);
        calendar.with_loads(&demand, self.gateways.iter().cloned())
    }
}

impl Load {
    /// `None` unless it has such a tree.
    pub(crate) fn on_tree(&self, id: Uuid, calendar: &mut Calendar) -> Option<PathDemand> {
        let TreeLoad { edges, ends, trees } = self.trees.as_ref()?;
        let (_, own, cap) = trees.iter().find(|(tree, ..)| *tree == id)?;
        let parts = own.iter().map(|edge| &edges[usize::from(*edge)]).chain([ends]);
        Some(
            PathDemand::combined(id, &Vec::from_iter(parts.map(|part| part.demand(self.traffic, calendar))))
                .capped(*cap),
        )
    }

    pub(crate) fn on(&self, path: Uuid, route: &Route, header: &Header, context: &mut PlanContext) -> PathDemand {
        if let Some(demand) = self.on_tree(path, &mut context.calendar) {
            return demand;
        }
        let demand = context.calendar.path_demand(path, &route.hops, Some(header.owner()), self.traffic);
        let Some(work) = &self.work else { return demand };
        let loads = work.loads(route.rtt_us, self.traffic, context);
        context.calendar.with_loads(&demand, loads)
    }
}
