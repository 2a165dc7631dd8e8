use axum::{Extension, Json, extract::State};
use spanlease_api_types::access::{NewUser, User, UserChange};
use spanlease_broker::{Actor, Broker};
use spanlease_model::Page;
use uuid::Uuid;

use super::{Created, Done, Reply, Tagged, created, done, with_etag, writes::If};
use crate::extract::{Account, Body, Id, Once, Options, PageOptions, Signed};

/// Add a user
#[utoipa::path(post, path = "/v1/users", tag = "access", request_body = NewUser, responses((status = 201, description = "The user", body = User)))]
pub(super) async fn create_user(
    State(broker): State<Broker>,
    Signed(user): Signed,
    Once(key): Once,
    Body(request): Body<NewUser>,
) -> Created<User> {
    created(broker.create_user(user, key, request).await?)
}

/// List users
#[utoipa::path(get, path = "/v1/users", tag = "access", params(Account, PageOptions), responses((status = 200, description = "A page", body = Page<User>)))]
pub(super) async fn list_users(
    State(broker): State<Broker>,
    Signed(user): Signed,
    Options(account): Options<Account>,
    Options(page): Options<PageOptions>,
) -> Reply<Page<User>> {
    Ok(Json(broker.users(user, account.tenant.as_ref(), page.paging()?).await?))
}

/// Show a user
#[utoipa::path(get, path = "/v1/users/{id}", tag = "access", params(("id" = Uuid, Path)), responses((status = 200, description = "The user", body = User, headers(("ETag" = String, description = "For `If-Match`")))))]
pub(super) async fn get_user(State(broker): State<Broker>, Signed(user): Signed, Id(id): Id<Uuid>) -> Tagged<User> {
    with_etag(broker.user(user, id).await?)
}

/// Change a user's role or password
#[utoipa::path(patch, path = "/v1/users/{id}", tag = "access", params(("id" = Uuid, Path), If), request_body = UserChange, responses((status = 200, description = "The user", body = User, headers(("ETag" = String, description = "For `If-Match`")))))]
pub(super) async fn change_user(
    State(broker): State<Broker>,
    Extension(actor): Extension<Actor>,
    Id(id): Id<Uuid>,
    If(condition): If,
    Body(request): Body<UserChange>,
) -> Tagged<User> {
    with_etag(broker.change_user(&actor, id, request, &condition).await?)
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
    done(broker.remove_user(&actor, id).await?)
}
