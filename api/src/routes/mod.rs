//! The route table.

#[macro_use]
mod tasks;

mod agents;
mod checkups;
mod controllers;
mod endpoints;
mod events;
mod files;
mod reservations;
mod schedules;
mod services;
mod tariffs;
mod tenants;
mod topology;
mod transfers;

use axum::{Json, http::StatusCode};
use spanlease_broker::Broker;
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::problem::Result;

type Reply<T> = Result<Json<T>>;
type Created<T> = Result<(StatusCode, Json<T>)>;

fn created<T>(value: T) -> Created<T> {
    Ok((StatusCode::CREATED, Json(value)))
}

pub(crate) fn all() -> OpenApiRouter<Broker> {
    OpenApiRouter::default()
        .routes(routes!(transfers::create_transfer, transfers::list_transfers))
        .routes(routes!(transfers::get_transfer, transfers::change_transfer))
        .routes(routes!(transfers::cancel_transfer))
        .routes(routes!(transfers::pause_transfer))
        .routes(routes!(transfers::resume_transfer))
        .routes(routes!(transfers::quote_transfer))
        .routes(routes!(events::follow_transfer))
        .routes(routes!(files::report_transfer))
        .routes(routes!(reservations::create_reservation, reservations::list_reservations))
        .routes(routes!(reservations::get_reservation, reservations::change_reservation))
        .routes(routes!(reservations::release_reservation))
        .routes(routes!(reservations::cancel_reservation))
        .routes(routes!(reservations::pause_reservation))
        .routes(routes!(reservations::resume_reservation))
        .routes(routes!(events::follow_reservation))
        .routes(routes!(services::create_forward))
        .routes(routes!(services::create_share))
        .routes(routes!(services::create_route))
        .routes(routes!(services::get_service))
        .routes(routes!(services::close_service))
        .routes(routes!(schedules::create_schedule, schedules::list_schedules))
        .routes(routes!(schedules::get_schedule))
        .routes(routes!(schedules::cancel_schedule))
        .routes(routes!(schedules::pause_schedule))
        .routes(routes!(schedules::resume_schedule))
        .routes(routes!(events::follow_schedule))
        .routes(routes!(tasks::get_task))
        .routes(routes!(checkups::create_checkup))
        .routes(routes!(checkups::get_checkup))
        .routes(routes!(endpoints::list_endpoints))
        .routes(routes!(files::list_files))
        .routes(routes!(endpoints::create_invite))
        .routes(routes!(agents::enrol_agent))
        .routes(routes!(agents::connect_agent))
        .routes(routes!(files::get_file_list))
        .routes(routes!(tenants::create_tenant, tenants::list_tenants))
        .routes(routes!(tenants::create_tenant_token))
        .routes(routes!(tenants::get_tenant))
        .routes(routes!(tenants::set_tenant_terms))
        .routes(routes!(tariffs::list_tariffs))
        .routes(routes!(tariffs::set_tariff, tariffs::remove_tariff))
        .routes(routes!(topology::get_topology, topology::apply_topology))
        .routes(routes!(topology::list_links))
        .routes(routes!(topology::drain_link, topology::undrain_link))
        .routes(routes!(controllers::list_controllers))
        .routes(routes!(controllers::register_controller, controllers::remove_controller))
        .routes(routes!(controllers::controller_callback))
}
