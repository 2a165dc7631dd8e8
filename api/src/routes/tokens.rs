use axum::{Extension, Json, extract::State};
use spanlease_api_types::access::{IssuedToken, NewToken, Token};
use spanlease_broker::{Actor, Broker};
use spanlease_model::Page;
use uuid::Uuid;

use super::{Created, Done, Reply, created, done};
use crate::extract::{Account, Body, Id, Once, Options, PageOptions};

/// Create an API token
#[utoipa::path(post, path = "/v1/tokens", tag = "access", request_body = NewToken, responses((status = 201, description = "The token, with its secret", body = IssuedToken)))]
pub(super) async fn create_token(
    State(broker): State<Broker>,
    Extension(actor): Extension<Actor>,
    Once(key): Once,
    Body(request): Body<NewToken>,
) -> Created<IssuedToken> {
    created(broker.create_token(&actor, key, request).await?)
}

/// List API tokens
///
/// An admin sees the account's, and anybody else their own.
#[utoipa::path(get, path = "/v1/tokens", tag = "access", params(Account, PageOptions), responses((status = 200, description = "A page", body = Page<Token>)))]
pub(super) async fn list_tokens(
    State(broker): State<Broker>,
    Extension(actor): Extension<Actor>,
    Options(account): Options<Account>,
    Options(page): Options<PageOptions>,
) -> Reply<Page<Token>> {
    Ok(Json(broker.tokens(&actor, account.tenant.as_ref(), page.paging()?).await?))
}

/// Revoke an API token
///
/// The tokens and sessions that were made with it are revoked too.
#[utoipa::path(delete, path = "/v1/tokens/{id}", tag = "access", params(("id" = Uuid, Path)), responses((status = 204, description = "It is gone")))]
pub(super) async fn revoke_token(
    State(broker): State<Broker>,
    Extension(actor): Extension<Actor>,
    Id(id): Id<Uuid>,
) -> Done {
    done(broker.revoke_token(&actor, id).await?)
}
