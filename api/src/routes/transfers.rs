use axum::{Json, extract::State};
use spanlease_broker::{Action, Broker};
use spanlease_model::{
    Page,
    quote::{NewQuote, Offer},
    task::TaskKind::Transfer as KIND,
    transfer::{NewTransfer, Transfer, TransferChange},
};
use uuid::Uuid;

use super::{
    Reply,
    tasks::{Filter, Shown, created, listed, shown},
};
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
) -> Shown {
    created(broker.create_transfer(user, key, request).await?)
}

/// Quote a transfer
///
/// Its finish time, rate profile and price, or what stands in the way. Nothing is booked or stored.
#[utoipa::path(post, path = "/v1/quotes", tag = "transfers", request_body = NewQuote, responses((status = 200, description = "A quote or a refusal", body = Offer)))]
pub(super) async fn quote_transfer(
    State(broker): State<Broker>,
    Signed(user): Signed,
    Body(request): Body<NewQuote>,
) -> Reply<Offer> {
    Ok(Json(broker.quote(user, request).await?))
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
) -> Shown {
    listed(broker.tasks(user, KIND, filter.into(), page.paging()?).await?)
}

/// Show a transfer
#[utoipa::path(get, path = "/v1/transfers/{id}", tag = "transfers", params(("id" = Uuid, Path)), responses((status = 200, description = "The transfer", body = Transfer)))]
pub(super) async fn get_transfer(State(broker): State<Broker>, Signed(user): Signed, Id(id): Id<Uuid>) -> Shown {
    shown(broker.task(user, Some(KIND), id).await?)
}

/// Change a transfer's deadline or rate limit
///
/// A change that does not fit is answered with `no_capacity`, and the transfer stays as it was.
#[utoipa::path(patch, path = "/v1/transfers/{id}", tag = "transfers", params(("id" = Uuid, Path)), request_body = TransferChange, responses((status = 200, description = "The transfer", body = Transfer)))]
pub(super) async fn change_transfer(
    State(broker): State<Broker>,
    Signed(user): Signed,
    Id(id): Id<Uuid>,
    Body(change): Body<TransferChange>,
) -> Shown {
    shown(broker.change_transfer(user, id, change).await?)
}

action!(
    /// Cancel a transfer
    ///
    /// Files that have arrived stay. A transfer that has already ended is left as it is.
    cancel_transfer, Cancel, "/v1/transfers/{id}/cancel", "transfers", Transfer
);
action!(
    /// Pause a transfer
    ///
    /// It keeps its progress, and its promise for as long as the rest still fits before the deadline.
    pause_transfer, Pause, "/v1/transfers/{id}/pause", "transfers", Transfer
);
action!(
    /// Resume a transfer
    resume_transfer, Resume, "/v1/transfers/{id}/resume", "transfers", Transfer
);

/// Run a transfer again
///
/// A new transfer with the same paths, options and time to its deadline.
#[utoipa::path(post, path = "/v1/transfers/{id}/repeat", tag = "transfers", params(("id" = Uuid, Path)), responses((status = 201, description = "The new transfer", body = Transfer)))]
pub(super) async fn repeat_transfer(
    State(broker): State<Broker>,
    Signed(user): Signed,
    Once(key): Once,
    Id(id): Id<Uuid>,
) -> Shown {
    created(broker.repeat_transfer(user, key, id).await?)
}
