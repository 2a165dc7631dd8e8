use axum::{Extension, Json, extract::State};
use serde::Deserialize;
use spanlease_api_types::timeline::{Availability, LinkCalendar, Sample};
use spanlease_broker::{Actor, Broker, TimeSteps};
use spanlease_model::{EndpointRef, Name, Page, Time};
use utoipa::IntoParams;
use uuid::Uuid;

use super::{Reply, tasks::in_scope};
use crate::extract::{Authorized, Id, Options};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Window {
    /// The default, and the earliest, is now.
    #[param(value_type = Option<String>, format = DateTime)]
    start: Option<Time>,
    /// The default is a day after the start.
    #[param(value_type = Option<String>, format = DateTime)]
    end: Option<Time>,
    #[param(minimum = 1, maximum = 400, default = 48)]
    steps: Option<u32>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Between {
    #[param(value_type = String, example = "hq")]
    source: EndpointRef,
    #[param(value_type = String, example = "aidc")]
    destination: EndpointRef,
    /// What a protected reservation could have.
    #[serde(default)]
    protect: bool,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct After {
    #[param(value_type = Option<String>, format = DateTime)]
    after: Option<Time>,
}

/// List a task's rates over time
///
/// About one a second while something changes, and fewer as the task ages. They are kept for 30 days.
#[utoipa::path(get, path = "/v1/tasks/{id}/samples", tag = "tasks", params(("id" = Uuid, Path), After), responses((status = 200, description = "The last 10,000, oldest first", body = Page<Sample>)))]
pub(super) async fn list_samples(
    State(broker): State<Broker>,
    Extension(actor): Extension<Actor>,
    Id(id): Id<Uuid>,
    Options(After { after }): Options<After>,
) -> Reply<Page<Sample>> {
    in_scope(&broker, &actor, id).await?;
    Ok(Json(Page { items: broker.timeline().samples(actor.account, id, after).await?, next_cursor: None }))
}

/// Show when bandwidth is free between two endpoints
#[utoipa::path(get, path = "/v1/availability", tag = "reservations", params(Between, Window), responses((status = 200, description = "The free rate, step by step", body = Availability)))]
pub(super) async fn get_availability(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Options(ends): Options<Between>,
    Options(Window { start, end, steps }): Options<Window>,
) -> Reply<Availability> {
    Ok(Json(
        broker
            .timeline()
            .availability(account, [&ends.source, &ends.destination], ends.protect, TimeSteps::new(start, end, steps)?)
            .await?,
    ))
}

/// Show what is booked on a link (operators)
#[utoipa::path(get, path = "/v1/links/{name}/calendar", tag = "topology", params(("name" = String, Path), Window), responses((status = 200, description = "Its calendar", body = LinkCalendar)))]
pub(super) async fn get_link_calendar(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Id(name): Id<Name>,
    Options(Window { start, end, steps }): Options<Window>,
) -> Reply<LinkCalendar> {
    Ok(Json(broker.timeline().link_calendar(account, &name, TimeSteps::new(start, end, steps)?).await?))
}
