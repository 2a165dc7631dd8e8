use axum::{Json, extract::State};
use spanlease_api_types::sharing::{Destinations, Inbox, InboxChange, NewInbox};
use spanlease_broker::Broker;
use spanlease_model::Page;
use uuid::Uuid;

use super::{Created, Done, Reply, Tagged, created, done, tagged, write_options::Conditional};
use crate::extract::{Authorized, Body, Id, Idempotency, Options, PageOptions};

/// Let another tenant write under a path (tenants)
#[utoipa::path(post, path = "/v1/inboxes", tag = "endpoints", request_body = NewInbox, responses((status = 201, description = "The inbox", body = Inbox)))]
pub(super) async fn create_inbox(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Idempotency(key): Idempotency,
    Body(request): Body<NewInbox>,
) -> Created<Inbox> {
    created(broker.inboxes().create(account, key, request).await?)
}

/// List inboxes
///
/// A tenant sees those that it hosts, and those that it may write to.
#[utoipa::path(get, path = "/v1/inboxes", tag = "endpoints", params(PageOptions), responses((status = 200, description = "A page", body = Page<Inbox>)))]
pub(super) async fn list_inboxes(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Options(page): Options<PageOptions>,
) -> Reply<Page<Inbox>> {
    Ok(Json(broker.inboxes().list(account, page.paging()?).await?))
}

/// Show an inbox
#[utoipa::path(get, path = "/v1/inboxes/{id}", tag = "endpoints", params(("id" = Uuid, Path)), responses((status = 200, description = "The inbox", body = Inbox, headers(("ETag" = String, description = "For `If-Match`")))))]
pub(super) async fn get_inbox(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Id(id): Id<Uuid>,
) -> Tagged<Inbox> {
    tagged(broker.inboxes().get(account, id).await?)
}

/// Change what an inbox's guest may do (tenants)
///
/// The guest's transfers that count on what is taken away fail, and so do its schedules' runs.
#[utoipa::path(patch, path = "/v1/inboxes/{id}", tag = "endpoints", params(("id" = Uuid, Path), Conditional), request_body = InboxChange, responses((status = 200, description = "The inbox", body = Inbox, headers(("ETag" = String, description = "For `If-Match`")))))]
pub(super) async fn change_inbox(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Id(id): Id<Uuid>,
    Conditional(condition): Conditional,
    Body(change): Body<InboxChange>,
) -> Tagged<Inbox> {
    tagged(broker.inboxes().change(account, id, change, &condition).await?)
}

/// Remove an inbox
///
/// The guest's transfers and schedules to it are cancelled. What has arrived stays.
#[utoipa::path(delete, path = "/v1/inboxes/{id}", tag = "endpoints", params(("id" = Uuid, Path)), responses((status = 204, description = "It is gone")))]
pub(super) async fn remove_inbox(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Id(id): Id<Uuid>,
) -> Done {
    done(broker.inboxes().remove(account, id).await?)
}

/// Show where data may go (tenants)
#[utoipa::path(get, path = "/v1/destinations", tag = "endpoints", responses((status = 200, description = "The limit", body = Destinations, headers(("ETag" = String, description = "For `If-Match`")))))]
pub(super) async fn get_destinations(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
) -> Tagged<Destinations> {
    tagged(broker.destinations().get(account).await?)
}

/// Limit where data may go (tenants)
///
/// It is refused with `in_use` while a task that has not ended would break it.
#[utoipa::path(put, path = "/v1/destinations", tag = "endpoints", params(Conditional), request_body = Destinations, responses((status = 200, description = "The limit", body = Destinations, headers(("ETag" = String, description = "For `If-Match`")))))]
pub(super) async fn set_destinations(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Conditional(condition): Conditional,
    Body(request): Body<Destinations>,
) -> Tagged<Destinations> {
    tagged(broker.destinations().set(account, request, &condition).await?)
}
