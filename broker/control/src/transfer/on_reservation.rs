//! A transfer that one leg of a reservation carries. It books nothing, and has the leg's agents and rate.

use chrono::TimeDelta;
use spanlease_api_types::quote::Quote;
use spanlease_model::{Rate, Time};
use uuid::Uuid;

use super::Transfer;
use crate::{
    agents::Member, context::PlanContext, lifecycle::timestamp, stored::stored_struct, task::Reconcile,
    workload::Volume,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct OnReservation {
    pub reservation: Uuid,
    /// The leg's grant.
    pub carrier: Uuid,
}

stored_struct!(OnReservation as OnReservation { reservation, carrier });

/// What a leg offers a transfer now.
pub(crate) struct ReservationOffer {
    /// In the transfer's order. `None` until they have the leg's grant.
    pub(crate) members: Option<[Member; 2]>,
    pub(crate) rate: Rate,
    pub(crate) window: (Time, Time),
    /// Why nothing moves.
    pub(crate) hold_up: Option<String>,
}

impl ReservationOffer {
    /// When the transfer can finish and, if that is too late, why. `None` until its volume is known.
    pub(super) fn estimate(
        &self,
        transfer: &Transfer,
        context: &PlanContext,
        now: Time,
    ) -> Option<(Time, Option<String>)> {
        let Volume { bytes, files, .. } = transfer.remaining()?;
        let milliseconds = context.calendar.margins.wire_bits(bytes, files) * 1000 / u128::from(self.rate.0.max(1));
        let finish =
            now.max(self.window.0).max(transfer.start()) + TimeDelta::milliseconds(milliseconds.min(1 << 47) as i64);
        let (limit, what) = match transfer.open_deadline().filter(|deadline| *deadline < self.window.1) {
            Some(deadline) => (deadline, "its deadline"),
            None => (self.window.1, "the reservation's end"),
        };
        let shortfall = (finish > limit).then(|| {
            let [finish, limit] = [finish, limit].map(timestamp);
            format!("it cannot finish by {what}, {limit}; at the reserved {} it needs until {finish}", self.rate)
        });
        Some((finish, shortfall))
    }

    pub(super) fn quote(&self, finish: Time) -> Quote {
        Quote {
            guaranteed_finish: None,
            earliest_finish: Some(finish),
            peak_rate_bps: self.rate,
            profile: Vec::new(),
            price: None,
            limits: Vec::new(),
            assumptions: vec!["it gets what the reservation's other traffic leaves, so no finish is guaranteed".into()],
        }
    }
}
