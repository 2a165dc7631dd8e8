//! The route table.

#[macro_use]
mod tasks;

mod agents;
mod audit;
mod checkups;
mod controllers;
mod endpoints;
mod events;
mod files;
mod oidc;
mod reservations;
mod schedules;
mod services;
mod sessions;
mod sharing;
mod signing_keys;
mod statements;
mod tariffs;
mod tenants;
mod timeline;
mod tokens;
mod topology;
mod transfers;
mod users;
mod webhooks;
mod write_options;

use axum::{
    Json,
    http::{HeaderName, StatusCode, header},
};
use spanlease_api_types::etag::{ETag, Editable};
use spanlease_broker::Broker;
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::problem::Result;

type Reply<T> = Result<Json<T>>;
type Created<T> = Result<(StatusCode, Json<T>)>;
type Done = Result<StatusCode>;
type Tagged<T> = Result<([(HeaderName, String); 1], Json<T>)>;

fn with_etag<T>((etag, value): (ETag, T)) -> Tagged<T> {
    Ok(([(header::ETAG, etag.to_string())], Json(value)))
}

fn tagged<T: Editable>(value: T) -> Tagged<T> {
    with_etag((value.etag(), value))
}

fn done((): ()) -> Done {
    Ok(StatusCode::NO_CONTENT)
}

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
        .routes(routes!(transfers::repeat_transfer))
        .routes(routes!(transfers::quote_transfer))
        .routes(routes!(events::follow_transfer))
        .routes(routes!(files::report_transfer))
        .routes(routes!(reservations::create_reservation, reservations::list_reservations))
        .routes(routes!(reservations::get_reservation, reservations::change_reservation))
        .routes(routes!(reservations::renew_reservation))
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
        .routes(routes!(schedules::get_schedule, schedules::change_schedule))
        .routes(routes!(schedules::run_schedule))
        .routes(routes!(schedules::cancel_schedule))
        .routes(routes!(schedules::pause_schedule))
        .routes(routes!(schedules::resume_schedule))
        .routes(routes!(events::follow_schedule))
        .routes(routes!(tasks::get_task))
        .routes(routes!(tasks::get_task_usage))
        .routes(routes!(checkups::create_checkup))
        .routes(routes!(checkups::get_checkup))
        .routes(routes!(endpoints::list_endpoints))
        .routes(routes!(endpoints::get_endpoint, endpoints::change_endpoint, endpoints::remove_endpoint))
        .routes(routes!(files::list_files))
        .routes(routes!(files::remove_files))
        .routes(routes!(endpoints::reset_capacity))
        .routes(routes!(endpoints::create_invite, endpoints::list_invites))
        .routes(routes!(endpoints::revoke_invite))
        .routes(routes!(agents::enrol_agent))
        .routes(routes!(agents::connect_agent))
        .routes(routes!(files::get_file_list))
        .routes(routes!(tenants::create_tenant, tenants::list_tenants))
        .routes(routes!(tenants::create_tenant_token))
        .routes(routes!(tenants::get_tenant, tenants::rename_tenant, tenants::remove_tenant))
        .routes(routes!(tenants::get_tenant_terms, tenants::set_tenant_terms, tenants::change_tenant_terms))
        .routes(routes!(tariffs::list_tariffs))
        .routes(routes!(tariffs::get_tariff, tariffs::set_tariff, tariffs::remove_tariff))
        .routes(routes!(topology::get_topology, topology::apply_topology))
        .routes(routes!(topology::export_topology))
        .routes(routes!(topology::rename_site, topology::remove_site))
        .routes(routes!(topology::list_links))
        .routes(routes!(topology::add_traffic))
        .routes(routes!(topology::get_drain, topology::drain_link, topology::undrain_link))
        .routes(routes!(controllers::list_controllers))
        .routes(routes!(controllers::register_controller, controllers::remove_controller))
        .routes(routes!(controllers::controller_callback))
        .routes(routes!(timeline::list_samples))
        .routes(routes!(timeline::get_availability))
        .routes(routes!(timeline::get_link_calendar))
        .routes(routes!(endpoints::revoke_agent))
        .routes(routes!(sharing::create_inbox, sharing::list_inboxes))
        .routes(routes!(sharing::get_inbox, sharing::change_inbox, sharing::remove_inbox))
        .routes(routes!(sharing::get_destinations, sharing::set_destinations))
        .routes(routes!(statements::get_statement))
        .routes(routes!(statements::list_statement_lines))
        .routes(routes!(statements::list_tenant_usage))
        .routes(routes!(webhooks::create_webhook, webhooks::list_webhooks))
        .routes(routes!(webhooks::remove_webhook))
        .routes(routes!(webhooks::test_webhook))
        .routes(routes!(webhooks::list_deliveries))
        .routes(routes!(webhooks::retry_delivery))
        .routes(routes!(sessions::get_sign_in_methods))
        .routes(routes!(sessions::sign_in, sessions::get_session, sessions::sign_out))
        .routes(routes!(sessions::sign_in_by_link))
        .routes(routes!(sessions::change_password))
        .routes(routes!(sessions::create_sign_in_link))
        .routes(routes!(oidc::start_oidc))
        .routes(routes!(oidc::finish_oidc))
        .routes(routes!(
            oidc::get_oidc_provider,
            oidc::set_oidc_provider,
            oidc::change_oidc_provider,
            oidc::remove_oidc_provider
        ))
        .routes(routes!(users::create_user, users::list_users))
        .routes(routes!(users::get_user, users::change_user, users::remove_user))
        .routes(routes!(tokens::create_token, tokens::list_tokens))
        .routes(routes!(tokens::revoke_token))
        .routes(routes!(signing_keys::list_signing_keys, signing_keys::rotate_signing_key))
        .routes(routes!(signing_keys::retire_signing_key))
        .routes(routes!(audit::list_audit_entries))
}
