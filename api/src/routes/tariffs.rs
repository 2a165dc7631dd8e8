use axum::{Json, extract::State, http::StatusCode};
use spanlease_api_types::tariff::{Prices, Tariff};
use spanlease_broker::Broker;
use spanlease_model::{Name, Page};

use super::{Reply, Tagged, tagged, write_options::Conditional};
use crate::{
    extract::{Authorized, Body, Id},
    problem::Result,
};

/// List tariffs
///
/// A tenant sees only the one that applies to it.
#[utoipa::path(get, path = "/v1/tariffs", tag = "tariffs", responses((status = 200, description = "All of them, on one page", body = Page<Tariff>)))]
pub(super) async fn list_tariffs(State(broker): State<Broker>, Authorized(account): Authorized) -> Reply<Page<Tariff>> {
    Ok(Json(Page { items: broker.tariffs().list(account).await?, next_cursor: None }))
}

/// Show a tariff
#[utoipa::path(get, path = "/v1/tariffs/{name}", tag = "tariffs", params(("name" = String, Path)), responses((status = 200, description = "The tariff", body = Tariff, headers(("ETag" = String, description = "For `If-Match`")))))]
pub(super) async fn get_tariff(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Id(name): Id<Name>,
) -> Tagged<Tariff> {
    tagged(broker.tariffs().get(account, &name).await?)
}

/// Create a tariff, or replace its prices (operators)
#[utoipa::path(put, path = "/v1/tariffs/{name}", tag = "tariffs", params(("name" = String, Path), Conditional), request_body = Prices, responses((status = 200, description = "The tariff", body = Tariff, headers(("ETag" = String, description = "For `If-Match`")))))]
pub(super) async fn set_tariff(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Id(name): Id<Name>,
    Conditional(condition): Conditional,
    Body(prices): Body<Prices>,
) -> Tagged<Tariff> {
    tagged(broker.tariffs().set(account, name, prices, &condition).await?)
}

/// Remove a tariff that no tenant names (operators)
#[utoipa::path(delete, path = "/v1/tariffs/{name}", tag = "tariffs", params(("name" = String, Path)), responses((status = 204, description = "Removed")))]
pub(super) async fn remove_tariff(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Id(name): Id<Name>,
) -> Result<StatusCode> {
    broker.tariffs().remove(account, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}
