use axum::{
    Json,
    extract::State,
    http::{HeaderMap, StatusCode},
};
use spanlease_broker::Broker;
use spanlease_model::{
    Name, Page,
    controller::{Controller, ControllerCallback, ControllerSettings},
    problem::Problem,
};

use super::Reply;
use crate::{
    extract::{Authorized, Body, Id, RawBody},
    problem::Result,
};

/// List controllers (operators)
#[utoipa::path(get, path = "/v1/controllers", tag = "controllers", responses((status = 200, description = "All of them, on one page", body = Page<Controller>)))]
pub(super) async fn list_controllers(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
) -> Reply<Page<Controller>> {
    Ok(Json(Page { items: broker.controllers().list(account).await?, next_cursor: None }))
}

/// Register a controller, or change its settings (operators)
///
/// With the `webhook` driver, the broker makes the `controller_call` webhook to its URL. With `restconf`, it keeps a
/// network slice for each allocation there. With `nsi` and `fabric`, it buys one circuit for each link, in the carrier's tiers.
#[utoipa::path(
    put, path = "/v1/controllers/{name}", tag = "controllers", params(("name" = String, Path)), request_body = ControllerSettings,
    responses((status = 200, description = "The controller and its secret", body = Controller)),
)]
pub(super) async fn register_controller(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Id(name): Id<Name>,
    Body(settings): Body<ControllerSettings>,
) -> Reply<Controller> {
    Ok(Json(broker.controllers().register(account, &name, settings).await?))
}

/// Remove a controller that no link names (operators)
#[utoipa::path(delete, path = "/v1/controllers/{name}", tag = "controllers", params(("name" = String, Path)), responses((status = 204, description = "Removed")))]
pub(super) async fn remove_controller(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Id(name): Id<Name>,
) -> Result<StatusCode> {
    broker.controllers().remove(account, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Give a decision that was put off with 202, or report a link's state or an allocation's usage (controllers)
///
/// It carries no bearer token, and is signed with the controller's secret as Standard Webhooks specifies.
#[utoipa::path(
    post, path = "/v1/controllers/{name}/callbacks", tag = "controllers", security(()), request_body = ControllerCallback,
    params(("name" = String, Path), ("webhook-id" = String, Header), ("webhook-timestamp" = String, Header), ("webhook-signature" = String, Header)),
    responses(
        (status = 204, description = "Taken, or no longer needed"),
        (status = 401, description = "The signature is missing, wrong, or more than five minutes off", body = Problem, content_type = "application/problem+json"),
        (status = 404, description = "The link is not this controller's", body = Problem, content_type = "application/problem+json"),
    ),
)]
pub(super) async fn controller_callback(
    State(broker): State<Broker>,
    Id(name): Id<Name>,
    headers: HeaderMap,
    RawBody(body): RawBody,
) -> Result<StatusCode> {
    broker.callbacks().receive(&name, &headers, &body).await?;
    Ok(StatusCode::NO_CONTENT)
}
