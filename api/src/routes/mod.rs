//! The route table.

mod agents;
mod checkups;
mod controllers;
mod endpoints;
mod events;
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
        .routes(routes!(transfers::get_transfer))
        .routes(routes!(transfers::cancel_transfer))
        .routes(routes!(events::follow_transfer))
        .routes(routes!(checkups::create_checkup))
        .routes(routes!(checkups::get_checkup))
        .routes(routes!(endpoints::list_endpoints))
        .routes(routes!(endpoints::create_invite))
        .routes(routes!(agents::enrol_agent))
        .routes(routes!(agents::connect_agent))
        .routes(routes!(tenants::create_tenant, tenants::list_tenants))
        .routes(routes!(tenants::create_tenant_token))
        .routes(routes!(topology::get_topology, topology::apply_topology))
        .routes(routes!(controllers::list_controllers))
        .routes(routes!(controllers::register_controller, controllers::remove_controller))
        .routes(routes!(controllers::controller_callback))
}
