//! Compares a task's allocations with what a controller says that it holds.

use std::collections::BTreeMap;

use spanlease_api_types::event::EventKind;
use spanlease_model::{
    Name, Rate, Time,
    controller::{self, Version},
    rates::reverse_of,
};
use uuid::Uuid;

use super::Task;

impl Task {
    /// The allocations that the controller may be holding, each with its version if no call is under way.
    pub fn holdings(&self, controller: &Name) -> impl Iterator<Item = (Uuid, Option<Version>)> {
        self.allocations.iter().filter_map(move |allocation| {
            let provision = allocation.provisions.get(controller).filter(|it| !it.held().is_zero())?;
            Some((allocation.id, provision.confirmed().filter(|_| provision.is_settled()).map(|lease| lease.version)))
        })
    }

    /// `before` is what [`Self::holdings`] gave just before the list was asked for. What has changed since is not judged.
    pub fn audit(
        &mut self,
        controller: &Name,
        listed: &BTreeMap<Uuid, controller::Allocation>,
        before: &BTreeMap<Uuid, Option<Version>>,
        now: Time,
    ) {
        let (since, symmetric): (BTreeMap<_, _>, _) = (self.holdings(controller).collect(), self.leg().is_some());
        for index in 0..self.allocations.len() {
            let allocation = &mut self.allocations[index];
            let (id, found) = (allocation.id, listed.get(&allocation.id));
            if before.get(&id) != since.get(&id)
                || since.get(&id) == Some(&None)
                || !allocation.route.controllers.contains(controller)
            {
                continue;
            }
            let lease =
                allocation.provisions.get(controller).and_then(|it| it.confirmed()).filter(|_| since.contains_key(&id));
            let wanted = lease
                .filter(|it| now < it.until)
                .map(|it| (it.rate, if symmetric { it.rate } else { reverse_of(it.rate) }));
            if wanted == found.map(|it| (it.forward_bps, it.reverse_bps)) {
                continue;
            }
            let (rate, until) =
                found.map_or((Rate::ZERO, now), |it| (it.forward_bps.clamp(Rate(1), Rate::MAX), it.until));
            allocation
                .route
                .controllers
                .iter()
                .for_each(|name| _ = allocation.provisions.entry(name.clone()).or_default());
            allocation.provisions.entry(controller.clone()).or_default().drifted(rate, until);
            self.sequence = self.sequence.max(found.map_or(0, |it| it.version.sequence.min(u64::MAX / 2)));
            let drift =
                if wanted.is_some() { "no longer holds what it confirmed" } else { "holds what was not asked for" };
            let message = format!("{}: controller {controller} {drift}, and is asked again", allocation.route.label());
            self.note(EventKind::ControllerFailed, message, now);
        }
    }
}
