use axum::extract::State;
use spanlease_api_types::{
    schedule::{NewSchedule, Schedule, ScheduleChange},
    task::TaskKind::Schedule as KIND,
    transfer::Transfer,
};
use spanlease_broker::{Action, Broker};
use spanlease_model::Page;
use uuid::Uuid;

use super::{
    tasks::{Filter, Shown, changed, created, listed, shown},
    write_options::{Conditional, DryRun},
};
use crate::extract::{Authorized, Body, Id, Idempotency, Options, PageOptions};

/// Schedule a recurring transfer
///
/// Each run is a transfer of its own, and is admitted when its time comes. Runs never overlap. A source that does
/// not exist, an endpoint that has never had an agent, and a duplicate are refused.
#[utoipa::path(post, path = "/v1/schedules", tag = "schedules", request_body = NewSchedule, responses((status = 201, description = "The schedule", body = Schedule)))]
pub(super) async fn create_schedule(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Idempotency(key): Idempotency,
    Body(request): Body<NewSchedule>,
) -> Shown {
    created(broker.schedules().create(account, key, request).await?)
}

/// List schedules
///
/// Newest first.
#[utoipa::path(get, path = "/v1/schedules", tag = "schedules", params(Filter, PageOptions), responses((status = 200, description = "A page", body = Page<Schedule>)))]
pub(super) async fn list_schedules(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Options(filter): Options<Filter>,
    Options(page): Options<PageOptions>,
) -> Shown {
    listed(broker.tasks().list(account, KIND, filter.try_into()?, page.paging()?).await?)
}

/// Show a schedule
#[utoipa::path(get, path = "/v1/schedules/{id}", tag = "schedules", params(("id" = Uuid, Path)), responses((status = 200, description = "The schedule", body = Schedule, headers(("ETag" = String, description = "For `If-Match`")))))]
pub(super) async fn get_schedule(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Id(id): Id<Uuid>,
) -> Shown {
    shown(broker.tasks().get(account, Some(KIND), id).await?)
}

action!(
    /// End a schedule
    ///
    /// A run that is under way goes on.
    cancel_schedule, Cancel, "/v1/schedules/{id}/cancel", "schedules", Schedule
);
action!(
    /// Pause a schedule
    ///
    /// A run that is under way goes on.
    pause_schedule, Pause, "/v1/schedules/{id}/pause", "schedules", Schedule
);
action!(
    /// Resume a schedule
    ///
    /// Runs that fell in the pause are not made up.
    resume_schedule, Resume, "/v1/schedules/{id}/resume", "schedules", Schedule
);

/// Change a schedule
///
/// It keeps its id and its history. A dry run shows it as it would be.
#[utoipa::path(patch, path = "/v1/schedules/{id}", tag = "schedules", params(("id" = Uuid, Path), DryRun, Conditional), request_body = ScheduleChange, responses((status = 200, description = "The schedule", body = Schedule)))]
pub(super) async fn change_schedule(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Id(id): Id<Uuid>,
    Options(DryRun { dry_run }): Options<DryRun>,
    Conditional(condition): Conditional,
    Body(change): Body<ScheduleChange>,
) -> Shown {
    changed(broker.schedules().change(account, id, change, dry_run, &condition).await?, dry_run)
}

/// Run a schedule now
///
/// One more run, with as long to its deadline as the next scheduled one has. It works for a paused schedule too.
#[utoipa::path(post, path = "/v1/schedules/{id}/run", tag = "schedules", params(("id" = Uuid, Path), DryRun), responses((status = 201, description = "The run's transfer", body = Transfer)))]
pub(super) async fn run_schedule(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Idempotency(key): Idempotency,
    Id(id): Id<Uuid>,
    Options(DryRun { dry_run }): Options<DryRun>,
) -> Shown {
    created(broker.schedules().run(account, key, id, dry_run).await?)
}
