//! Changes what is known of endpoints, and keeps the calendar in step with that.

use std::collections::BTreeSet;

use spanlease_model::Time;
use uuid::Uuid;

use super::BrokerState;
use crate::capacity::EndpointCapacity;

impl BrokerState {
    /// The reconciler then plans again for each task that no longer fits.
    pub fn edit_capacity(&mut self, endpoint: Uuid, change: impl FnOnce(&mut EndpointCapacity), now: Time) {
        if self.context.capacities.edit(endpoint, change) {
            self.book_again_at(&[endpoint], now);
        }
    }

    /// Each endpoint's that differs from what is stored.
    pub fn capacity_changes(&self) -> impl Iterator<Item = (Uuid, &EndpointCapacity)> {
        self.context.capacities.changes()
    }

    /// Counts the bookings at these endpoints by their present figures. No re-pack may have moved one in this transaction.
    pub(super) fn book_again_at(&mut self, endpoints: &[Uuid], now: Time) {
        let ids = BTreeSet::from_iter(endpoints.iter().flat_map(|endpoint| self.tenures.records_at(*endpoint)));
        for record in ids.iter().filter_map(|id| self.records.get(*id)) {
            record.book(&mut self.context, now);
            self.tenures.put(record, &self.context);
        }
        for id in ids.into_iter().filter(|id| self.context.calendar.overbooks(*id, now)) {
            self.agenda.hurry(id, now);
        }
    }
}
