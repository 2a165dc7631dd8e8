//! A controller that does what it is told in the order of the versions, and forgets an allocation when its time has passed.

use std::collections::BTreeMap;

use spanlease_control::Answer;
use spanlease_model::{
    Time,
    controller::{Allocation, Decision},
};
use uuid::Uuid;

#[derive(Default)]
pub(crate) struct Controller {
    allocations: BTreeMap<Uuid, Allocation>,
}

impl Controller {
    pub(crate) fn set(&mut self, call: Allocation) -> Answer {
        if self.allocations.get(&call.id).is_some_and(|held| held.version > call.version) {
            return Answer::Failed("it has a newer version".into());
        }
        self.allocations.insert(call.id, call);
        Answer::Decided(Decision::Confirmed { steering: None, tcp: false })
    }

    /// Those that carry something.
    pub(crate) fn held(&self, now: Time) -> impl Iterator<Item = &Allocation> {
        self.allocations.values().filter(move |it| now < it.until && !it.forward_bps.is_zero())
    }

    /// In bytes per second.
    pub(crate) fn rate(&self, id: Uuid, now: Time) -> f64 {
        self.allocations.get(&id).filter(|it| now < it.until).map_or(0.0, |it| it.forward_bps.bytes_per_second())
    }

    /// As after a restart with no state.
    pub(crate) fn forget(&mut self) {
        self.allocations.clear();
    }
}
