use axum::extract::State;
use spanlease_broker::{Action, Broker};
use spanlease_model::{
    Page,
    reservation::{NewReservation, Reservation, ReservationChange},
    task::TaskKind::Reservation as KIND,
};
use uuid::Uuid;

use super::tasks::{Filter, Shown, created, listed, shown};
use crate::extract::{Body, Id, Once, Options, PageOptions, Signed};

/// Reserve bandwidth
///
/// It is admitted or `refused` at once, for all its pairs or none. A dry run is answered as `succeeded` or `refused`,
/// and is not stored.
#[utoipa::path(post, path = "/v1/reservations", tag = "reservations", request_body = NewReservation, responses((status = 201, description = "The reservation", body = Reservation)))]
pub(super) async fn create_reservation(
    State(broker): State<Broker>,
    Signed(user): Signed,
    Once(key): Once,
    Body(request): Body<NewReservation>,
) -> Shown {
    created(broker.create_reservation(user, key, request).await?)
}

/// List reservations
///
/// Newest first.
#[utoipa::path(get, path = "/v1/reservations", tag = "reservations", params(Filter, PageOptions), responses((status = 200, description = "A page", body = Page<Reservation>)))]
pub(super) async fn list_reservations(
    State(broker): State<Broker>,
    Signed(user): Signed,
    Options(filter): Options<Filter>,
    Options(page): Options<PageOptions>,
) -> Shown {
    listed(broker.tasks(user, KIND, filter.into(), page.paging()?).await?)
}

/// Show a reservation
#[utoipa::path(get, path = "/v1/reservations/{id}", tag = "reservations", params(("id" = Uuid, Path)), responses((status = 200, description = "The reservation", body = Reservation)))]
pub(super) async fn get_reservation(State(broker): State<Broker>, Signed(user): Signed, Id(id): Id<Uuid>) -> Shown {
    shown(broker.task(user, Some(KIND), id).await?)
}

/// Change a reservation's rate or window
///
/// A change that does not fit is answered with `no_capacity`, and the reservation stays as it was.
#[utoipa::path(patch, path = "/v1/reservations/{id}", tag = "reservations", params(("id" = Uuid, Path)), request_body = ReservationChange, responses((status = 200, description = "The reservation", body = Reservation)))]
pub(super) async fn change_reservation(
    State(broker): State<Broker>,
    Signed(user): Signed,
    Id(id): Id<Uuid>,
    Body(change): Body<ReservationChange>,
) -> Shown {
    shown(broker.change_reservation(user, id, change).await?)
}

action!(
    /// Release a reservation early
    ///
    /// It ends as `succeeded`. One that has already ended is left as it is.
    release_reservation, Release, "/v1/reservations/{id}/release", "reservations", Reservation
);
action!(
    /// Cancel a reservation
    ///
    /// It ends as `cancelled`. One that has already ended is left as it is.
    cancel_reservation, Cancel, "/v1/reservations/{id}/cancel", "reservations", Reservation
);
action!(
    /// Pause a reservation
    ///
    /// Its booking stays, and its rate is spare capacity for others until it is resumed.
    pause_reservation, Pause, "/v1/reservations/{id}/pause", "reservations", Reservation
);
action!(
    /// Resume a reservation
    resume_reservation, Resume, "/v1/reservations/{id}/resume", "reservations", Reservation
);
