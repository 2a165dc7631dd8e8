use axum::{Json, extract::State};
use spanlease_api_types::network::{
    AppliedTopology, Drain, Impact, LinkStatus, Rename, TopologyFile, TrafficHistory, TrafficReadings,
};
use spanlease_broker::Broker;
use spanlease_model::{Name, Page, topology::Topology};

use super::{
    Reply, Tagged, tagged,
    write_options::{Conditional, DryRun},
};
use crate::extract::{Authorized, Body, Id, Options};

/// Show the topology (operators)
#[utoipa::path(get, path = "/v1/topology", tag = "topology", responses((status = 200, description = "The topology", body = Topology, headers(("ETag" = String, description = "For `If-Match`")))))]
pub(super) async fn get_topology(State(broker): State<Broker>, Authorized(account): Authorized) -> Tagged<Topology> {
    tagged(broker.network().topology(account).await?)
}

/// Replace the topology (operators)
///
/// Tasks are planned again before the answer. One whose promise no longer fits becomes `at_risk`.
#[utoipa::path(put, path = "/v1/topology", tag = "topology", params(DryRun, Conditional), request_body = Topology, responses((status = 200, description = "The topology, what differs, and what that did", body = AppliedTopology)))]
pub(super) async fn apply_topology(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Options(options): Options<DryRun>,
    Conditional(condition): Conditional,
    Body(topology): Body<Topology>,
) -> Reply<AppliedTopology> {
    Ok(Json(broker.network().apply_topology(account, topology, options.dry_run, &condition).await?))
}

/// List links, with their condition and bookings (operators)
#[utoipa::path(get, path = "/v1/links", tag = "topology", responses((status = 200, description = "All of them, on one page", body = Page<LinkStatus>)))]
pub(super) async fn list_links(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
) -> Reply<Page<LinkStatus>> {
    Ok(Json(Page { items: broker.network().links(account).await?, next_cursor: None }))
}

/// Show a link's drain (operators)
///
/// The answer is 404 if it has none.
#[utoipa::path(get, path = "/v1/links/{name}/drain", tag = "topology", params(("name" = String, Path)), responses((status = 200, description = "The drain", body = Drain, headers(("ETag" = String, description = "For `If-Match`")))))]
pub(super) async fn get_drain(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Id(name): Id<Name>,
) -> Tagged<Drain> {
    tagged(broker.network().drain(account, &name).await?)
}

/// Drain a link (operators)
///
/// Tasks are moved off it for that time. This replaces any drain that the link has.
#[utoipa::path(put, path = "/v1/links/{name}/drain", tag = "topology", params(("name" = String, Path), DryRun, Conditional), request_body = Drain, responses((status = 200, description = "What that did", body = Impact)))]
pub(super) async fn drain_link(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Id(name): Id<Name>,
    Options(options): Options<DryRun>,
    Conditional(condition): Conditional,
    Body(drain): Body<Drain>,
) -> Reply<Impact> {
    Ok(Json(broker.network().drain_link(account, &name, Some(drain), options.dry_run, &condition).await?))
}

/// Lift a link's drain (operators)
#[utoipa::path(delete, path = "/v1/links/{name}/drain", tag = "topology", params(("name" = String, Path), DryRun, Conditional), responses((status = 200, description = "What that did", body = Impact)))]
pub(super) async fn undrain_link(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Id(name): Id<Name>,
    Options(options): Options<DryRun>,
    Conditional(condition): Conditional,
) -> Reply<Impact> {
    Ok(Json(broker.network().drain_link(account, &name, None, options.dry_run, &condition).await?))
}

/// Report other traffic on shared links (operators)
///
/// A link with a week of readings gets a forecast, and transfers over it can then be promised a deadline. Tasks are planned
/// again before the answer.
#[utoipa::path(post, path = "/v1/traffic", tag = "topology", request_body = TrafficReadings, responses((status = 200, description = "What is now known of those links", body = TrafficHistory)))]
pub(super) async fn add_traffic(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Body(body): Body<TrafficReadings>,
) -> Reply<TrafficHistory> {
    Ok(Json(broker.network().add_traffic(account, body.readings).await?))
}

/// Export the topology as a file (operators)
#[utoipa::path(get, path = "/v1/topology/file", tag = "topology", responses((status = 200, description = "The file", body = TopologyFile)))]
pub(super) async fn export_topology(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
) -> Reply<TopologyFile> {
    Ok(Json(TopologyFile { toml: broker.network().topology(account).await?.to_toml() }))
}

/// Rename a site (operators)
///
/// Its links, endpoints and schedules follow. It is refused while a transfer or reservation uses it.
#[utoipa::path(patch, path = "/v1/sites/{name}", tag = "topology", params(("name" = String, Path), DryRun), request_body = Rename, responses((status = 200, description = "What that did", body = Impact)))]
pub(super) async fn rename_site(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Id(name): Id<Name>,
    Options(DryRun { dry_run }): Options<DryRun>,
    Body(new): Body<Rename>,
) -> Reply<Impact> {
    Ok(Json(broker.network().rename_site(account, &name, &new.name, dry_run).await?))
}

/// Remove a site and its links (operators)
///
/// It is refused while an endpoint is there.
#[utoipa::path(delete, path = "/v1/sites/{name}", tag = "topology", params(("name" = String, Path), DryRun), responses((status = 200, description = "What that did", body = Impact)))]
pub(super) async fn remove_site(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Id(name): Id<Name>,
    Options(DryRun { dry_run }): Options<DryRun>,
) -> Reply<Impact> {
    Ok(Json(broker.network().remove_site(account, &name, dry_run).await?))
}
