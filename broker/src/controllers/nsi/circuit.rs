//! What the states of a reservation at an NSI provider come to.

use spanlease_model::{Rate, Time, rates::RateStep};
use spanlease_planner::Profile;

use super::messages::Reservation;

/// One of this controller's reservations that has not been terminated.
#[derive(Debug)]
pub(super) struct Circuit {
    pub(super) id: String,
    pub(super) version: u32,
    /// `None` if it was never committed, or has failed or ended.
    pub(super) span: Option<RateStep>,
    pub(super) is_provisioned: bool,
    /// A change to it has been begun, and neither committed nor aborted.
    pub(super) is_open: bool,
    pub(super) in_force: Rate,
    /// Its data plane does not have the latest version yet.
    pub(super) is_behind: bool,
}

impl Circuit {
    pub(super) fn new(found: Reservation, now: Time) -> Self {
        let (states, latest) = (&found.connection_states, found.criteria.iter().max_by_key(|it| it.version));
        let is_provisioned = states.provision_state != "Released";
        let is_committed =
            states.lifecycle_state == "Created" && (is_provisioned || states.reservation_state == "ReserveStart");
        let span = latest.filter(|_| is_committed).map(|it| RateStep {
            start: it.schedule.start_time.unwrap_or(Time::UNIX_EPOCH),
            end: it.schedule.end_time.unwrap_or(Time::MAX_UTC),
            rate_bps: it.rate(),
        });
        Self {
            version: latest.map_or(0, |it| it.version),
            span: span.filter(|it| it.end > now),
            is_provisioned,
            is_open: matches!(states.reservation_state.as_str(), "ReserveHeld" | "ReserveFailed" | "ReserveTimeout"),
            in_force: span.filter(|_| states.data_plane_status.active).map_or(Rate::ZERO, |it| it.rate_bps),
            is_behind: latest.is_some_and(|it| it.version > states.data_plane_status.version.max(1)),
            id: found.connection_id,
        }
    }

    pub(super) fn covers(&self, wanted: RateStep) -> bool {
        Profile::from_iter(self.span).covers(&Profile::from_iter([wanted]))
    }

    pub(super) fn overlaps(&self, other: &RateStep) -> bool {
        self.span.is_some_and(|own| own.start <= other.end && other.start <= own.end)
    }
}
