use axum::{Json, extract::State};
use spanlease_broker::Broker;
use spanlease_model::topology::Topology;

use super::Reply;
use crate::extract::{Body, Signed};

/// Show the topology (operators)
#[utoipa::path(get, path = "/v1/topology", tag = "topology", responses((status = 200, description = "The topology", body = Topology)))]
pub(super) async fn get_topology(State(broker): State<Broker>, Signed(user): Signed) -> Reply<Topology> {
    Ok(Json(broker.topology(user).await?))
}

/// Replace the topology (operators)
///
/// Running transfers follow it. One whose deadline no longer fits becomes `at_risk`.
#[utoipa::path(put, path = "/v1/topology", tag = "topology", request_body = Topology, responses((status = 200, description = "The topology", body = Topology)))]
pub(super) async fn apply_topology(
    State(broker): State<Broker>,
    Signed(user): Signed,
    Body(topology): Body<Topology>,
) -> Reply<Topology> {
    Ok(Json(broker.apply_topology(user, topology).await?))
}
