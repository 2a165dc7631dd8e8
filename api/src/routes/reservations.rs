use axum::extract::State;
use serde::Deserialize;
use spanlease_api_types::{
    reservation::{NewReservation, Reservation, ReservationChange},
    task::TaskKind::Reservation as KIND,
};
use spanlease_broker::{Action, Broker};
use spanlease_model::Page;
use utoipa::IntoParams;
use uuid::Uuid;

use super::{
    tasks::{Filter, Shown, changed, created, listed, shown},
    write_options::{Conditional, DryRun},
};
use crate::extract::{Authorized, Body, Id, Idempotency, Options, PageOptions};

/// Reserve bandwidth
///
/// It is admitted or `refused` at once, for all its pairs or none. A dry run is answered as `succeeded` or `refused`,
/// and is not stored.
#[utoipa::path(post, path = "/v1/reservations", tag = "reservations", request_body = NewReservation, responses((status = 201, description = "The reservation", body = Reservation)))]
pub(super) async fn create_reservation(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Idempotency(key): Idempotency,
    Body(request): Body<NewReservation>,
) -> Shown {
    created(broker.reservations().create(account, key, request).await?)
}

/// List reservations
///
/// Newest first.
#[utoipa::path(get, path = "/v1/reservations", tag = "reservations", params(Filter, PageOptions), responses((status = 200, description = "A page", body = Page<Reservation>)))]
pub(super) async fn list_reservations(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Options(filter): Options<Filter>,
    Options(page): Options<PageOptions>,
) -> Shown {
    listed(broker.tasks().list(account, KIND, filter.try_into()?, page.paging()?).await?)
}

/// Show a reservation
#[utoipa::path(get, path = "/v1/reservations/{id}", tag = "reservations", params(("id" = Uuid, Path)), responses((status = 200, description = "The reservation", body = Reservation, headers(("ETag" = String, description = "For `If-Match`")))))]
pub(super) async fn get_reservation(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Id(id): Id<Uuid>,
) -> Shown {
    shown(broker.tasks().get(account, Some(KIND), id).await?)
}

/// Change a reservation's rate or window
///
/// A change that does not fit is answered with `no_capacity`, and the reservation stays as it was. A dry run shows it
/// as it would be, with its new price.
#[utoipa::path(patch, path = "/v1/reservations/{id}", tag = "reservations", params(("id" = Uuid, Path), DryRun, Conditional), request_body = ReservationChange, responses((status = 200, description = "The reservation", body = Reservation)))]
pub(super) async fn change_reservation(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Id(id): Id<Uuid>,
    Options(DryRun { dry_run }): Options<DryRun>,
    Conditional(condition): Conditional,
    Body(change): Body<ReservationChange>,
) -> Shown {
    changed(broker.reservations().change(account, id, change, dry_run, &condition).await?, dry_run)
}

/// Renew a reservation's lease
///
/// With `extend_s`, a renewal near the end also extends it if there is room, and otherwise `notice` says so. One that has
/// already ended is left as it is.
#[utoipa::path(post, path = "/v1/reservations/{id}/renew", tag = "reservations", params(("id" = Uuid, Path)), responses((status = 200, description = "As it is now", body = Reservation)))]
pub(super) async fn renew_reservation(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Id(id): Id<Uuid>,
) -> Shown {
    shown(broker.reservations().renew(account, id).await?)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Release {
    /// End it now, and let the copies that it carries fail.
    #[serde(default)]
    force: bool,
}

/// Release a reservation early
///
/// It ends as `succeeded`. While it carries copies, it is answered with `releasing` set, takes no new ones, and ends
/// when they have. One that has already ended is left as it is.
#[utoipa::path(post, path = "/v1/reservations/{id}/release", tag = "reservations", params(("id" = Uuid, Path), Release), responses((status = 200, description = "As it is now", body = Reservation)))]
pub(super) async fn release_reservation(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Id(id): Id<Uuid>,
    Options(Release { force }): Options<Release>,
) -> Shown {
    shown(broker.tasks().act(account, KIND, id, if force { Action::ForceRelease } else { Action::Release }).await?)
}

action!(
    /// Cancel a reservation
    ///
    /// It ends as `cancelled` at once, and the copies that it carries fail. One that has already ended is left as it is.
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
