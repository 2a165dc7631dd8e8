//! What the routes of transfers, reservations and schedules share.

use axum::{
    Json,
    extract::State,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde::Deserialize;
use spanlease_broker::Broker;
use spanlease_model::{Page, task::Task, transfer};
use utoipa::IntoParams;
use uuid::Uuid;

use super::Reply;
use crate::{
    extract::{Id, Signed},
    problem::Result,
};

pub(super) type Shown = Result<Response>;

pub(super) fn shown(task: Task) -> Shown {
    Ok(Json(task.untagged()).into_response())
}

pub(super) fn created(task: Task) -> Shown {
    Ok((StatusCode::CREATED, Json(task.untagged())).into_response())
}

pub(super) fn listed(Page { items, next_cursor }: Page<Task>) -> Shown {
    Ok(Json(Page { items: items.iter().map(Task::untagged).collect(), next_cursor }).into_response())
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Filter {
    pub(super) state: Option<transfer::State>,
}

/// A route that asks for an `Action` on a task of the calling module's `KIND`.
macro_rules! action {
    ($(#[doc = $doc:tt])* $name:ident, $action:ident, $path:tt, $tag:tt, $body:ident) => {
        $(#[doc = $doc])*
        #[utoipa::path(post, path = $path, tag = $tag, params(("id" = Uuid, Path)), responses((status = 200, description = "As it is now", body = $body)))]
        pub(super) async fn $name(State(broker): State<Broker>, Signed(user): Signed, Id(id): Id<Uuid>) -> Shown {
            shown(broker.act(user, KIND, id, Action::$action).await?)
        }
    };
}

/// Show a transfer, reservation or schedule
///
/// For an id whose kind is not known.
#[utoipa::path(get, path = "/v1/tasks/{id}", tag = "tasks", params(("id" = Uuid, Path)), responses((status = 200, description = "The task, with its `kind`", body = Task)))]
pub(super) async fn get_task(State(broker): State<Broker>, Signed(user): Signed, Id(id): Id<Uuid>) -> Reply<Task> {
    Ok(Json(broker.task(user, None, id).await?))
}
