//! What the routes of transfers, reservations and schedules share.

use axum::{
    Extension, Json,
    extract::State,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde::Deserialize;
use spanlease_api_types::{
    access::{Role, Scope},
    etag::Editable,
    state,
    task::{Task, TaskKind},
};
use spanlease_broker::{Actor, Broker, TaskFilter};
use spanlease_model::Page;
use utoipa::IntoParams;
use uuid::Uuid;

use super::{Reply, with_etag};
use crate::{extract::Id, policy::Rule, problem::Result};

pub(super) type Shown = Result<Response>;

pub(super) fn shown(task: Task) -> Shown {
    Ok(with_etag((task.etag(), task.untagged()))?.into_response())
}

/// What a dry run shows was never stored, and so has no tag.
pub(super) fn changed(task: Task, dry_run: bool) -> Shown {
    if dry_run { Ok(Json(task.untagged()).into_response()) } else { shown(task) }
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
    state: Option<state::State>,
    /// Only those that have not ended.
    #[serde(default)]
    unfinished: bool,
}

impl From<Filter> for TaskFilter {
    fn from(Filter { state, unfinished }: Filter) -> Self {
        Self { state, unfinished }
    }
}

/// A task of any kind, if the actor has that kind's scope.
pub(super) async fn in_scope(broker: &Broker, actor: &Actor, id: Uuid) -> Result<Task> {
    let task = broker.tasks().get(actor.account, None, id).await?;
    let scope = if task.kind() == TaskKind::Reservation { Scope::Reservations } else { Scope::Transfers };
    Rule::In(scope, Role::Viewer).check(actor).map(|()| task)
}

/// A route that asks for an `Action` on a task of the calling module's `KIND`.
macro_rules! action {
    ($(#[doc = $doc:tt])* $name:ident, $action:ident, $path:tt, $tag:tt, $body:ident) => {
        $(#[doc = $doc])*
        #[utoipa::path(post, path = $path, tag = $tag, params(("id" = Uuid, Path)), responses((status = 200, description = "As it is now", body = $body)))]
        pub(super) async fn $name(State(broker): State<Broker>, Authorized(account): Authorized, Id(id): Id<Uuid>) -> Shown {
            shown(broker.tasks().act(account, KIND, id, Action::$action).await?)
        }
    };
}

/// Show a transfer, reservation or schedule
///
/// For an id whose kind is not known.
#[utoipa::path(get, path = "/v1/tasks/{id}", tag = "tasks", params(("id" = Uuid, Path)), responses((status = 200, description = "The task, with its `kind`", body = Task)))]
pub(super) async fn get_task(
    State(broker): State<Broker>,
    Extension(actor): Extension<Actor>,
    Id(id): Id<Uuid>,
) -> Reply<Task> {
    in_scope(&broker, &actor, id).await.map(Json)
}
