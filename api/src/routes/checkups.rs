use axum::{Json, extract::State};
use spanlease_api_types::checkup::{Checkup, NewCheckup};
use spanlease_broker::Broker;
use uuid::Uuid;

use super::{Created, Reply, created};
use crate::extract::{Authorized, Body, Id, Idempotency};

/// Start a checkup
///
/// The two endpoints' agents probe every path between them. Read the checkup until it is `done`.
#[utoipa::path(post, path = "/v1/checkups", tag = "checkups", request_body = NewCheckup, responses((status = 201, description = "The checkup", body = Checkup)))]
pub(super) async fn create_checkup(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Idempotency(key): Idempotency,
    Body(request): Body<NewCheckup>,
) -> Created<Checkup> {
    created(broker.checkups().create(account, key, request).await?)
}

/// Show a checkup
#[utoipa::path(get, path = "/v1/checkups/{id}", tag = "checkups", params(("id" = Uuid, Path)), responses((status = 200, description = "The checkup", body = Checkup)))]
pub(super) async fn get_checkup(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Id(id): Id<Uuid>,
) -> Reply<Checkup> {
    Ok(Json(broker.checkups().get(account, id).await?))
}
