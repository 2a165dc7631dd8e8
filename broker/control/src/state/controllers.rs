//! Hands what controllers say to the tasks that it concerns.

use std::collections::{BTreeMap, BTreeSet};

use spanlease_model::{
    Name, Rate, Time,
    controller::{Allocation, Version},
};
use uuid::Uuid;

use super::BrokerState;
use crate::{
    allocation::{Answer, Holdings},
    record::Record,
    task::Task,
};

impl BrokerState {
    pub fn controllers_answered(&mut self, answers: Vec<(Name, Uuid, Version, Answer)>, now: Time) {
        for answer @ (controller, allocation, ..) in &answers {
            let lead = self.context.settings.timing(controller).lead;
            self.records
                .edit_tasks(self.owners.get(allocation), |it| it.task_mut().on_controller_answer(answer, lead, now));
            self.owners.get(allocation).into_iter().for_each(|id| self.agenda.hurry(*id, now));
        }
    }

    /// A controller has measured one of its allocations.
    pub fn allocation_used(&mut self, controller: &Name, allocation: Uuid, rate: Rate, now: Time) {
        if let Some(reservation) = self.owners.get(&allocation).and_then(|id| self.records.edit_reservation(*id)) {
            reservation.on_usage(controller, allocation, rate, now);
        }
    }

    /// The allocations that a controller may be holding, each with its version if no call is under way.
    pub fn holdings(&self, controller: &Name) -> Holdings {
        let awake = self.agenda.awake().iter().filter_map(|id| self.records.get(*id));
        awake.flat_map(Record::tasks).flat_map(|task| task.allocations.holdings(controller)).collect()
    }

    /// Has the tasks repair what has drifted, and returns the listed allocations that belong to none.
    /// `before` is what [`Self::holdings`] gave just before the list was asked for.
    pub fn audit(
        &mut self,
        controller: &Name,
        listed: Vec<Allocation>,
        before: &Holdings,
        now: Time,
    ) -> Vec<Allocation> {
        // Where nothing expires, even an allocation that carries nothing has to be removed.
        let never_expires = self.context.settings.timing(controller).never_expires;
        let held =
            listed.into_iter().filter(|it| never_expires || !it.forward_bps.is_zero() || !it.reverse_bps.is_zero());
        let mut listed: BTreeMap<Uuid, Allocation> = held.map(|it| (it.id, it)).collect();
        let owners = BTreeSet::from_iter(listed.keys().chain(before.keys()).filter_map(|id| self.owners.get(id)));
        let has_drifted = |task: &Task| !task.allocations.drifted(controller, (&listed, before), now).is_empty();
        let drifted = Vec::from_iter(
            owners.into_iter().filter(|id| self.records.get(**id).is_some_and(|it| it.tasks().any(has_drifted))),
        );
        self.records.edit_tasks(drifted, |it| it.task_mut().audit(controller, &listed, before, now));
        listed.retain(|id, _| !self.owners.contains_key(id) && !before.contains_key(id));
        listed.into_values().collect()
    }
}
