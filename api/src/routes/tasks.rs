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
    usage::TaskUsage,
};
use spanlease_broker::{Actor, Broker, TaskFilter};
use spanlease_model::{EndpointRef, Name, Page, Time, problem::Failure};
use utoipa::IntoParams;
use uuid::Uuid;

use super::{Reply, with_etag};
use crate::{
    extract::Id,
    policy::Rule,
    problem::{ApiError, Result},
};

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
    /// Any of these, with commas between.
    #[param(value_type = Option<Vec<state::State>>, style = Form, explode = false)]
    state: Option<String>,
    /// Only those that have not ended.
    #[serde(default)]
    unfinished: bool,
    /// Only those whose promise is at risk now.
    #[serde(default)]
    at_risk: bool,
    /// All of these, with commas between. Each is `NAME=VALUE`, or `NAME` for any value.
    label: Option<String>,
    /// Submitted at or after this time.
    #[param(value_type = Option<String>, format = DateTime)]
    since: Option<Time>,
    /// Submitted before this time.
    #[param(value_type = Option<String>, format = DateTime)]
    until: Option<Time>,
    /// At either end.
    #[param(value_type = Option<String>)]
    endpoint: Option<EndpointRef>,
    /// Those that are booked on this link, have sent over it, or have lost their booking on it.
    #[param(value_type = Option<String>)]
    link: Option<Name>,
    /// Lets an operator list one tenant's.
    #[param(value_type = Option<String>)]
    tenant: Option<Name>,
    /// The runs of this schedule.
    schedule_id: Option<Uuid>,
}

impl TryFrom<Filter> for TaskFilter {
    type Error = ApiError;

    fn try_from(filter: Filter) -> Result<Self> {
        let Filter { state, unfinished, at_risk, label, since, until, endpoint, link, tenant, schedule_id: schedule } =
            filter;
        let items = |list: Option<String>| {
            Vec::from_iter(list.iter().flat_map(|it| it.split(',')).filter(|it| !it.is_empty()).map(String::from))
        };
        let states = serde_json::from_value(items(state).into())
            .map_err(|_| ApiError(Failure::invalid("state", "write states such as running or failed,partial")))?;
        Ok(Self { states, unfinished, at_risk, labels: items(label), since, until, endpoint, link, tenant, schedule })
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
/// For an id whose kind is not known, or for the first 4 or more characters of one, if no other has those.
#[utoipa::path(get, path = "/v1/tasks/{id}", tag = "tasks", params(("id" = String, Path)), responses((status = 200, description = "The task, with its `kind`", body = Task)))]
pub(super) async fn get_task(
    State(broker): State<Broker>,
    Extension(actor): Extension<Actor>,
    Id(id): Id<String>,
) -> Reply<Task> {
    in_scope(&broker, &actor, broker.tasks().complete_id(actor.account, &id).await?).await.map(Json)
}

/// Show what a task has held, and what it is charged
///
/// So far, and as its statements have it.
#[utoipa::path(get, path = "/v1/tasks/{id}/usage", tag = "tasks", params(("id" = Uuid, Path)), responses((status = 200, description = "Its usage", body = TaskUsage)))]
pub(super) async fn get_task_usage(
    State(broker): State<Broker>,
    Extension(actor): Extension<Actor>,
    Id(id): Id<Uuid>,
) -> Reply<TaskUsage> {
    in_scope(&broker, &actor, id).await?;
    Ok(Json(broker.statements().of_task(actor.account, id).await?))
}
