use axum::{Json, extract::State};
use serde::Deserialize;
use spanlease_api_types::{
    quote::{NewQuote, Offer},
    task::TaskKind::Transfer as KIND,
    transfer::{NewTransfer, Transfer, TransferChange},
};
use spanlease_broker::{Action, Broker};
use spanlease_model::Page;
use utoipa::IntoParams;
use uuid::Uuid;

use super::{
    Reply,
    tasks::{Filter, Shown, changed, created, listed, shown},
    write_options::{Conditional, DryRun},
};
use crate::extract::{Authorized, Body, Id, Idempotency, Options, PageOptions};

/// Submit a transfer
///
/// It starts in `scanning`, and is admitted or `refused` once its volume is known: at once if `size_bytes` is given.
/// A dry run ends as `succeeded` with a quote, or as `refused`.
#[utoipa::path(post, path = "/v1/transfers", tag = "transfers", request_body = NewTransfer, responses((status = 201, description = "The transfer", body = Transfer)))]
pub(super) async fn create_transfer(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Idempotency(key): Idempotency,
    Body(request): Body<NewTransfer>,
) -> Shown {
    created(broker.transfers().create(account, key, request).await?)
}

/// Quote a transfer
///
/// Its finish time, rate profile and price, or what stands in the way. Nothing is booked or stored.
#[utoipa::path(post, path = "/v1/quotes", tag = "transfers", request_body = NewQuote, responses((status = 200, description = "A quote or a refusal", body = Offer)))]
pub(super) async fn quote_transfer(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Body(request): Body<NewQuote>,
) -> Reply<Offer> {
    Ok(Json(broker.transfers().quote(account, request).await?))
}

/// List transfers
///
/// Newest first, without dry runs.
#[utoipa::path(get, path = "/v1/transfers", tag = "transfers", params(Filter, PageOptions), responses((status = 200, description = "A page", body = Page<Transfer>)))]
pub(super) async fn list_transfers(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Options(filter): Options<Filter>,
    Options(page): Options<PageOptions>,
) -> Shown {
    listed(broker.tasks().list(account, KIND, filter.try_into()?, page.paging()?).await?)
}

/// Show a transfer
#[utoipa::path(get, path = "/v1/transfers/{id}", tag = "transfers", params(("id" = Uuid, Path)), responses((status = 200, description = "The transfer", body = Transfer, headers(("ETag" = String, description = "For `If-Match`")))))]
pub(super) async fn get_transfer(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Id(id): Id<Uuid>,
) -> Shown {
    shown(broker.tasks().get(account, Some(KIND), id).await?)
}

/// Change a transfer's deadline or rate limit
///
/// A change that does not fit is answered with `no_capacity`, and the transfer stays as it was. A dry run shows it as
/// it would be, with its new quote.
#[utoipa::path(patch, path = "/v1/transfers/{id}", tag = "transfers", params(("id" = Uuid, Path), DryRun, Conditional), request_body = TransferChange, responses((status = 200, description = "The transfer", body = Transfer)))]
pub(super) async fn change_transfer(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Id(id): Id<Uuid>,
    Options(DryRun { dry_run }): Options<DryRun>,
    Conditional(condition): Conditional,
    Body(change): Body<TransferChange>,
) -> Shown {
    changed(broker.transfers().change(account, id, change, dry_run, &condition).await?, dry_run)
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

/// A misspelt option must not start it for real.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct Repeat {
    /// Scan and quote, but book nothing and write nothing.
    #[serde(default)]
    dry_run: bool,
    /// Takes the place of a mirror's `options.max_delete`.
    max_delete: Option<u64>,
    /// Compare the same files at both ends by their hashes, and copy nothing. It goes with no other option.
    #[serde(default)]
    verify: bool,
}

/// Run a transfer again
///
/// A new transfer with the same paths, options and time to its deadline. It is booked and priced by itself, also if a
/// reservation carried the first.
#[utoipa::path(post, path = "/v1/transfers/{id}/repeat", tag = "transfers", params(("id" = Uuid, Path), Repeat), responses((status = 201, description = "The new transfer", body = Transfer)))]
pub(super) async fn repeat_transfer(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Idempotency(key): Idempotency,
    Id(id): Id<Uuid>,
    Options(Repeat { dry_run, max_delete, verify }): Options<Repeat>,
) -> Shown {
    created(broker.transfers().repeat(account, key, id, (dry_run, verify), max_delete).await?)
}
