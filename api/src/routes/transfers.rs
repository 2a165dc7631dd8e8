use axum::{Json, extract::State};
use serde::Deserialize;
use spanlease_broker::Broker;
use spanlease_model::{
    Page,
    transfer::{self, NewTransfer, Transfer},
};
use utoipa::IntoParams;
use uuid::Uuid;

use super::{Created, Reply, created};
use crate::extract::{Body, Id, Once, Options, PageOptions, Signed};

/// Submit a transfer
///
/// It starts in `scanning`, and is admitted or `refused` once its volume is known: at once if `size_bytes` is given.
/// A dry run ends as `succeeded` with a quote, or as `refused`.
#[utoipa::path(post, path = "/v1/transfers", tag = "transfers", request_body = NewTransfer, responses((status = 201, description = "The transfer", body = Transfer)))]
pub(super) async fn create_transfer(
    State(broker): State<Broker>,
    Signed(user): Signed,
    Once(key): Once,
    Body(request): Body<NewTransfer>,
) -> Created<Transfer> {
    created(broker.create_transfer(user, key, request).await?)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Filter {
    state: Option<transfer::State>,
}

/// List transfers
///
/// Newest first, without dry runs.
#[utoipa::path(get, path = "/v1/transfers", tag = "transfers", params(Filter, PageOptions), responses((status = 200, description = "A page", body = Page<Transfer>)))]
pub(super) async fn list_transfers(
    State(broker): State<Broker>,
    Signed(user): Signed,
    Options(filter): Options<Filter>,
    Options(page): Options<PageOptions>,
) -> Reply<Page<Transfer>> {
    Ok(Json(broker.transfers(user, filter.state, page.paging()?).await?))
}

/// Show a transfer
#[utoipa::path(get, path = "/v1/transfers/{id}", tag = "transfers", params(("id" = Uuid, Path)), responses((status = 200, description = "The transfer", body = Transfer)))]
pub(super) async fn get_transfer(
    State(broker): State<Broker>,
    Signed(user): Signed,
    Id(id): Id<Uuid>,
) -> Reply<Transfer> {
    Ok(Json(broker.transfer(user, id).await?))
}

/// Cancel a transfer
///
/// Files that have arrived stay. A transfer that has already ended is left as it is.
#[utoipa::path(post, path = "/v1/transfers/{id}/cancel", tag = "transfers", params(("id" = Uuid, Path)), responses((status = 200, description = "The transfer", body = Transfer)))]
pub(super) async fn cancel_transfer(
    State(broker): State<Broker>,
    Signed(user): Signed,
    Id(id): Id<Uuid>,
) -> Reply<Transfer> {
    Ok(Json(broker.cancel_transfer(user, id).await?))
}
