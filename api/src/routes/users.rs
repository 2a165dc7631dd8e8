use axum::{Extension, Json, extract::State};
use spanlease_api_types::access::{NewUser, User, UserChange};
use spanlease_broker::{Actor, Broker};
use spanlease_model::Page;
use uuid::Uuid;

use super::{Created, Done, Reply, Tagged, created, done, with_etag, write_options::Conditional};
use crate::extract::{Authorized, Body, Id, Idempotency, Options, PageOptions, TenantOption};

/// Add a user
#[utoipa::path(post, path = "/v1/users", tag = "access", request_body = NewUser, responses((status = 201, description = "The user", body = User)))]
pub(super) async fn create_user(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Idempotency(key): Idempotency,
    Body(request): Body<NewUser>,
) -> Created<User> {
    created(broker.users().create(account, key, request).await?)
}

/// List users
#[utoipa::path(get, path = "/v1/users", tag = "access", params(TenantOption, PageOptions), responses((status = 200, description = "A page", body = Page<User>)))]
pub(super) async fn list_users(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Options(TenantOption { tenant }): Options<TenantOption>,
    Options(page): Options<PageOptions>,
) -> Reply<Page<User>> {
    Ok(Json(broker.users().list(account, tenant.as_ref(), page.paging()?).await?))
}

/// Show a user
#[utoipa::path(get, path = "/v1/users/{id}", tag = "access", params(("id" = Uuid, Path)), responses((status = 200, description = "The user", body = User, headers(("ETag" = String, description = "For `If-Match`")))))]
pub(super) async fn get_user(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Id(id): Id<Uuid>,
) -> Tagged<User> {
    with_etag(broker.users().get(account, id).await?)
}

/// Change a user's role or password
#[utoipa::path(patch, path = "/v1/users/{id}", tag = "access", params(("id" = Uuid, Path), Conditional), request_body = UserChange, responses((status = 200, description = "The user", body = User, headers(("ETag" = String, description = "For `If-Match`")))))]
pub(super) async fn change_user(
    State(broker): State<Broker>,
    Extension(actor): Extension<Actor>,
    Id(id): Id<Uuid>,
    Conditional(condition): Conditional,
    Body(request): Body<UserChange>,
) -> Tagged<User> {
    with_etag(broker.users().change(&actor, id, request, &condition).await?)
}

/// Remove a user
///
/// Its sessions and tokens are revoked. Its tasks go on.
#[utoipa::path(delete, path = "/v1/users/{id}", tag = "access", params(("id" = Uuid, Path)), responses((status = 204, description = "It is gone")))]
pub(super) async fn remove_user(
    State(broker): State<Broker>,
    Extension(actor): Extension<Actor>,
    Id(id): Id<Uuid>,
) -> Done {
    done(broker.users().remove(&actor, id).await?)
}
