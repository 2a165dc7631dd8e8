use axum::{Json, extract::State};
use serde::Deserialize;
use spanlease_api_types::removal::NewRemoval;
use spanlease_broker::{Broker, Caller};
use spanlease_model::{
    EndpointRef, Page, RootedPath,
    files::{FileEntry, FileResult, Outcome, Removal},
    problem::Code,
};
use utoipa::IntoParams;
use uuid::Uuid;

use super::Reply;
use crate::{
    extract::{Authorized, Bearer, Body, Id, Idempotency, Options},
    problem::ApiError,
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct FilePage {
    /// The `next_cursor` of the page before. A page that is short, or even empty, need not be the last.
    cursor: Option<String>,
    #[param(minimum = 1, maximum = 4000, default = 1000)]
    limit: Option<u32>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Directory {
    #[param(value_type = String, example = "hq")]
    endpoint: EndpointRef,
    #[param(value_type = Option<String>, default = "/")]
    path: Option<RootedPath>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Results {
    /// Leaves the others out of each page.
    result: Option<Outcome>,
}

/// List a directory at an endpoint (tenants)
#[utoipa::path(get, path = "/v1/files", tag = "endpoints", params(Directory, FilePage), responses((status = 200, description = "A page", body = Page<FileEntry>)))]
pub(super) async fn list_files(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Options(Directory { endpoint, path }): Options<Directory>,
    Options(page): Options<FilePage>,
) -> Reply<Page<FileEntry>> {
    Ok(Json(
        broker
            .files()
            .directory(account, (&endpoint, path.unwrap_or_default()), page.cursor.as_deref(), page.limit)
            .await?,
    ))
}

/// List each file's result
///
/// For a transfer that has ended. The destination's agents keep this for 30 days, and must be connected. Of several
/// destinations, each has its own report, under its id in `destinations`.
#[utoipa::path(get, path = "/v1/transfers/{id}/report", tag = "transfers", params(("id" = Uuid, Path), Results, FilePage), responses((status = 200, description = "A page", body = Page<FileResult>)))]
pub(super) async fn report_transfer(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Id(id): Id<Uuid>,
    Options(Results { result }): Options<Results>,
    Options(page): Options<FilePage>,
) -> Reply<Page<FileResult>> {
    let mut page = broker.files().report(account, id, page.cursor.as_deref(), page.limit).await?;
    page.items.retain(|file| result.is_none_or(|result| file.result == result));
    Ok(Json(page))
}

/// Remove a file or a directory at an endpoint (tenants)
///
/// Everything is counted first, and nothing is deleted if that is more than `max_delete`, if a part of it is another file
/// system or may not be deleted, or while a transfer is at work there.
#[utoipa::path(post, path = "/v1/removals", tag = "endpoints", request_body = NewRemoval, responses((status = 200, description = "What was done", body = Removal)))]
pub(super) async fn remove_files(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Idempotency(key): Idempotency,
    Body(request): Body<NewRemoval>,
) -> Reply<Removal> {
    Ok(Json(broker.files().remove(account, key, request).await?))
}

/// Fetch the list of files that a grant names (agents)
#[utoipa::path(get, path = "/v1/agents/file-lists/{id}", tag = "agents", params(("id" = Uuid, Path)), responses((status = 200, description = "The paths", body = Vec<String>)))]
pub(super) async fn get_file_list(
    State(broker): State<Broker>,
    Bearer(caller): Bearer,
    Id(id): Id<Uuid>,
) -> Reply<Vec<String>> {
    let Caller::Agent(agent) = caller else {
        return Err(ApiError::new(Code::Forbidden, "this needs an agent's token"));
    };
    Ok(Json(broker.files().file_list(agent, id).await?))
}
