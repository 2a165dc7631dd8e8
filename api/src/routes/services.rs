use axum::{Json, extract::State};
use spanlease_api_types::service::{NewForward, NewRoute, NewShare, Service};
use spanlease_broker::{Broker, NewService};
use uuid::Uuid;

use super::{Created, Reply, created};
use crate::extract::{Authorized, Body, Id, Idempotency};

/// A route that adds one kind of service to a reservation.
macro_rules! create {
    ($(#[doc = $doc:tt])* $name:ident, $kind:ident, $body:ident, $path:tt) => {
        $(#[doc = $doc])*
        #[utoipa::path(post, path = $path, tag = "reservations", params(("id" = Uuid, Path)), request_body = $body, responses((status = 201, description = "It is `pending` until its agents have started it", body = Service)))]
        pub(super) async fn $name(
            State(broker): State<Broker>,
            Authorized(account): Authorized,
            Id(id): Id<Uuid>,
            Idempotency(key): Idempotency,
            Body(request): Body<$body>,
        ) -> Created<Service> {
            created(broker.live_services().create(account, key, id, NewService::$kind(request)).await?)
        }
    };
}

create!(
    /// Forward a TCP port
    ///
    /// A port at one endpoint reaches an address at another, within the reservation's rate.
    create_forward, Forward, NewForward, "/v1/reservations/{id}/forwards"
);
create!(
    /// Share a directory
    ///
    /// Another endpoint serves it read-only, over HTTP and as an S3 bucket, with TLS off loopback. Readers need its token,
    /// which only this answer has.
    create_share, Share, NewShare, "/v1/reservations/{id}/shares"
);
create!(
    /// Route between prefixes
    ///
    /// The gateways proxy every TCP connection between the hosts behind them, and carry UDP and ICMP as whole packets.
    create_route, Route, NewRoute, "/v1/reservations/{id}/routes"
);

/// Show a forward, share or route
///
/// The reservation lists them all, as `services`.
#[utoipa::path(get, path = "/v1/reservations/{id}/services/{service_id}", tag = "reservations", params(("id" = Uuid, Path), ("service_id" = Uuid, Path)), responses((status = 200, description = "The service", body = Service)))]
pub(super) async fn get_service(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Id((id, service)): Id<(Uuid, Uuid)>,
) -> Reply<Service> {
    Ok(Json(broker.live_services().get(account, id, service).await?))
}

/// Close a forward, share or route
///
/// Its connections are reset. One that has already ended is left as it is.
#[utoipa::path(post, path = "/v1/reservations/{id}/services/{service_id}/close", tag = "reservations", params(("id" = Uuid, Path), ("service_id" = Uuid, Path)), responses((status = 200, description = "As it is now", body = Service)))]
pub(super) async fn close_service(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Id((id, service)): Id<(Uuid, Uuid)>,
) -> Reply<Service> {
    Ok(Json(broker.live_services().close(account, id, service).await?))
}
