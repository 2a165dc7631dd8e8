//! What a task's rate takes along any path.

use spanlease_planner::{PathDemand, Route, Traffic};
use uuid::Uuid;

use crate::{context::PlanContext, header::Header, workload::Workload};

pub(crate) struct Load {
    pub(crate) traffic: Traffic,
    /// For a transfer whose volume is known.
    pub(crate) work: Option<Workload>,
}

impl From<Traffic> for Load {
    fn from(traffic: Traffic) -> Self {
        Self { traffic, work: None }
    }
}

impl Load {
    pub(crate) fn on(&self, path: Uuid, route: &Route, header: &Header, context: &mut PlanContext) -> PathDemand {
        let demand = context.calendar.path_demand(path, &route.hops, Some(header.owner()), self.traffic);
        let Some(work) = &self.work else { return demand };
        let loads = work.loads(route.rtt_us, self.traffic, context);
        context.calendar.with_loads(&demand, loads)
    }
}
