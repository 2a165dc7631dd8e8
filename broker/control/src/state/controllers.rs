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
};

impl BrokerState {
    /// The records that hold each allocation. Only one that is awake holds any.
    fn holders(&self, now: Time) -> BTreeMap<Uuid, Uuid> {
        let awake = self.records.awake(now).into_iter().filter_map(|id| self.records.get(id));
        awake
            .flat_map(|record| record.tasks().flat_map(|task| task.allocations.iter()).map(|it| (it.id, record.id())))
            .collect()
    }

    pub fn controllers_answered(&mut self, answers: Vec<(Name, Uuid, Version, Answer)>, now: Time) {
        let holders = if answers.is_empty() { BTreeMap::new() } else { self.holders(now) };
        for answer @ (controller, allocation, ..) in &answers {
            let lead = self.context.settings.timing(controller).lead;
            self.records
                .edit_tasks(holders.get(allocation), |it| it.task_mut().on_controller_answer(answer, lead, now));
        }
    }

    /// A controller has measured one of its allocations.
    pub fn allocation_used(&mut self, controller: &Name, allocation: Uuid, rate: Rate, now: Time) {
        if let Some(reservation) = self.holders(now).get(&allocation).and_then(|id| self.records.edit_reservation(*id))
        {
            reservation.on_usage(controller, allocation, rate, now);
        }
    }

    /// The allocations that a controller may be holding, each with its version if no call is under way.
    pub fn holdings(&self, controller: &Name, now: Time) -> Holdings {
        self.records.tasks(&self.records.awake(now)).flat_map(|task| task.allocations.holdings(controller)).collect()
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
        let own = |record: &Record| -> Vec<Uuid> {
            let allocations = record.tasks().flat_map(|task| task.allocations.iter());
            allocations
                .filter(|it| listed.contains_key(&it.id) || before.contains_key(&it.id))
                .map(|it| it.id)
                .collect()
        };
        let (mut concerned, mut owned) = (Vec::new(), BTreeSet::new());
        for record in self.records.iter().filter(|_| !listed.is_empty() || !before.is_empty()) {
            let own = own(record);
            concerned.extend((!own.is_empty()).then(|| record.id()));
            owned.extend(own);
        }
        self.records.edit_tasks(&concerned, |it| it.task_mut().audit(controller, &listed, before, now));
        listed.retain(|id, _| !owned.contains(id) && !before.contains_key(id));
        listed.into_values().collect()
    }
}
