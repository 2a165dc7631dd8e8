use axum::{Json, extract::State};
use spanlease_api_types::webhook::{Delivery, NewWebhook, Webhook};
use spanlease_broker::Broker;
use spanlease_model::Page;
use uuid::Uuid;

use super::{Created, Done, Reply, created, done};
use crate::extract::{Authorized, Body, Id, Idempotency, Options, PageOptions};

/// Create a webhook (tenants)
///
/// Each event is posted to it as a `WebhookCall`, signed as Standard Webhooks specifies.
#[utoipa::path(post, path = "/v1/webhooks", tag = "webhooks", request_body = NewWebhook, responses((status = 201, description = "The webhook, with its secret", body = Webhook)))]
pub(super) async fn create_webhook(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Idempotency(key): Idempotency,
    Body(request): Body<NewWebhook>,
) -> Created<Webhook> {
    created(broker.webhooks().create(account, key, request).await?)
}

/// List webhooks (tenants)
#[utoipa::path(get, path = "/v1/webhooks", tag = "webhooks", responses((status = 200, description = "All of them, on one page", body = Page<Webhook>)))]
pub(super) async fn list_webhooks(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
) -> Reply<Page<Webhook>> {
    Ok(Json(Page { items: broker.webhooks().list(account).await?, next_cursor: None }))
}

/// Remove a webhook and its log (tenants)
#[utoipa::path(delete, path = "/v1/webhooks/{id}", tag = "webhooks", params(("id" = Uuid, Path)), responses((status = 204, description = "It is gone")))]
pub(super) async fn remove_webhook(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Id(id): Id<Uuid>,
) -> Done {
    done(broker.webhooks().remove(account, id).await?)
}

/// Send a test to a webhook (tenants)
#[utoipa::path(post, path = "/v1/webhooks/{id}/test", tag = "webhooks", params(("id" = Uuid, Path)), responses((status = 200, description = "The delivery, which is pending", body = Delivery)))]
pub(super) async fn test_webhook(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Id(id): Id<Uuid>,
) -> Reply<Delivery> {
    Ok(Json(broker.webhooks().send_test(account, id).await?))
}

/// List a webhook's deliveries (tenants)
///
/// Newest first, for 7 days.
#[utoipa::path(get, path = "/v1/webhooks/{id}/deliveries", tag = "webhooks", params(("id" = Uuid, Path), PageOptions), responses((status = 200, description = "A page", body = Page<Delivery>)))]
pub(super) async fn list_deliveries(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Id(id): Id<Uuid>,
    Options(page): Options<PageOptions>,
) -> Reply<Page<Delivery>> {
    Ok(Json(broker.webhooks().deliveries(account, id, page.paging()?).await?))
}

/// Try a delivery again now (tenants)
#[utoipa::path(post, path = "/v1/webhooks/{id}/deliveries/{delivery}/retry", tag = "webhooks", params(("id" = Uuid, Path), ("delivery" = Uuid, Path)), responses((status = 200, description = "The delivery", body = Delivery)))]
pub(super) async fn retry_delivery(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Id((id, delivery)): Id<(Uuid, Uuid)>,
) -> Reply<Delivery> {
    Ok(Json(broker.webhooks().retry(account, id, delivery).await?))
}
