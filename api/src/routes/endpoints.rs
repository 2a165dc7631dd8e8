use axum::{Extension, Json, extract::State};
use spanlease_api_types::{
    endpoint::{Endpoint, EndpointChange, Invite, NewInvite, OpenInvite},
    network::Impact,
};
use spanlease_broker::{Actor, Broker};
use spanlease_model::Page;
use uuid::Uuid;

use super::{
    Created, Done, Reply, Tagged, created, done, tagged,
    write_options::{Conditional, DryRun, Removing},
};
use crate::extract::{Authorized, Body, Id, Idempotency, Options, PageOptions};

/// List endpoints
#[utoipa::path(get, path = "/v1/endpoints", tag = "endpoints", params(PageOptions), responses((status = 200, description = "A page", body = Page<Endpoint>)))]
pub(super) async fn list_endpoints(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Options(page): Options<PageOptions>,
) -> Reply<Page<Endpoint>> {
    Ok(Json(broker.endpoints().list(account, page.paging()?).await?))
}

/// Show an endpoint
#[utoipa::path(get, path = "/v1/endpoints/{id}", tag = "endpoints", params(("id" = Uuid, Path)), responses((status = 200, description = "The endpoint", body = Endpoint, headers(("ETag" = String, description = "For `If-Match`")))))]
pub(super) async fn get_endpoint(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Id(id): Id<Uuid>,
) -> Tagged<Endpoint> {
    tagged(broker.endpoints().get(account, id).await?)
}

/// Change an endpoint's name, site, rate or files per second (operators)
///
/// Tasks are planned again before the answer. One whose promise no longer fits becomes `at_risk`.
#[utoipa::path(patch, path = "/v1/endpoints/{id}", tag = "endpoints", params(("id" = Uuid, Path), DryRun, Conditional), request_body = EndpointChange, responses((status = 200, description = "What that did to its tasks", body = Impact)))]
pub(super) async fn change_endpoint(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Id(id): Id<Uuid>,
    Options(options): Options<DryRun>,
    Conditional(condition): Conditional,
    Body(change): Body<EndpointChange>,
) -> Reply<Impact> {
    Ok(Json(broker.endpoints().change(account, id, change, options.dry_run, &condition).await?))
}

/// Reset an endpoint's measured capacity (operators)
///
/// It forgets what transfers have shown, and its agents test themselves again once they are idle. Within a second, a task
/// whose promise no longer fits becomes `at_risk`.
#[utoipa::path(delete, path = "/v1/endpoints/{id}/capacity", tag = "endpoints", params(("id" = Uuid, Path)), responses((status = 200, description = "The endpoint", body = Endpoint)))]
pub(super) async fn reset_capacity(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Id(id): Id<Uuid>,
) -> Reply<Endpoint> {
    Ok(Json(broker.endpoints().reset_capacity(account, id).await?))
}

/// Invite an agent
///
/// The invite works once, until it expires. An invite file is a context file with this token in it. A site or a
/// limit that differs from an existing endpoint's is answered with `already_exists`.
#[utoipa::path(post, path = "/v1/invites", tag = "endpoints", request_body = NewInvite, responses((status = 201, description = "The invite", body = Invite)))]
pub(super) async fn create_invite(
    State(broker): State<Broker>,
    Extension(actor): Extension<Actor>,
    Idempotency(key): Idempotency,
    Body(request): Body<NewInvite>,
) -> Created<Invite> {
    created(broker.endpoints().invite(&actor, key, request).await?)
}

/// Revoke an agent
///
/// Its peers stop talking to it. Its tasks wait for another of the endpoint's agents.
#[utoipa::path(delete, path = "/v1/agents/{id}", tag = "endpoints", params(("id" = Uuid, Path)), responses((status = 204, description = "It is gone")))]
pub(super) async fn revoke_agent(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Id(id): Id<Uuid>,
) -> Done {
    done(broker.agents().revoke(account, id).await?)
}

/// Remove an endpoint (operators)
///
/// Its agents are revoked, and its invites and inboxes go. Its files, its tasks and their usage stay.
#[utoipa::path(delete, path = "/v1/endpoints/{id}", tag = "endpoints", params(("id" = Uuid, Path), Removing), responses((status = 200, description = "What that did", body = Impact)))]
pub(super) async fn remove_endpoint(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Id(id): Id<Uuid>,
    Options(Removing { dry_run, force }): Options<Removing>,
) -> Reply<Impact> {
    Ok(Json(broker.endpoints().remove(account, id, (dry_run, force)).await?))
}

/// List the invites that have neither been used nor expired
#[utoipa::path(get, path = "/v1/invites", tag = "endpoints", params(PageOptions), responses((status = 200, description = "A page", body = Page<OpenInvite>)))]
pub(super) async fn list_invites(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Options(page): Options<PageOptions>,
) -> Reply<Page<OpenInvite>> {
    Ok(Json(broker.endpoints().invites(account, page.paging()?).await?))
}

/// Revoke an invite
#[utoipa::path(delete, path = "/v1/invites/{id}", tag = "endpoints", params(("id" = Uuid, Path)), responses((status = 204, description = "It is gone")))]
pub(super) async fn revoke_invite(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Id(id): Id<Uuid>,
) -> Done {
    done(broker.endpoints().revoke_invite(account, id).await?)
}
