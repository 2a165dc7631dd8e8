//! A link whose bandwidth is a carrier's circuit, which comes in tiers, takes time to change and costs money.

mod profile;
#[cfg(test)]
mod tests;
mod tiers;

use spanlease_model::{Rate, rates::RateStep};
use uuid::Uuid;

pub use self::{profile::Profile, tiers::Tiers};
use crate::{Booking, PathDemand, Segment, Slot};

#[derive(Clone, Debug)]
pub(crate) struct Circuit {
    pub(crate) tiers: Tiers,
    /// By direction.
    pub(crate) slots: [Slot; 2],
    pub(crate) link_slots: [Slot; 2],
    /// Of the entry that stands for what it cannot have.
    pub(crate) key: Uuid,
    pub(crate) orders: Profile,
    pub(crate) usable: Rate,
}

impl Circuit {
    pub(crate) fn slot(&self, link_slot: Slot) -> Slot {
        self.slots[usize::from(self.link_slots[1] == link_slot)]
    }

    pub(crate) fn is_on(&self, path: &PathDemand) -> bool {
        path.slots().any(|slot| self.slots.contains(&slot))
    }

    /// What a booking puts on it, if it is alone there.
    pub(crate) fn load_of(&self, paths: &[PathDemand], booking: &Booking) -> Profile {
        let step = |it: &Segment| {
            let rate_bps = paths.iter().filter(|path| self.is_on(path)).map(|path| it.rate(path.id)).sum();
            RateStep { start: it.start, end: it.end, rate_bps }
        };
        booking.segments().iter().map(step).collect()
    }
}
