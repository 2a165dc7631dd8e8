use axum::{Extension, Json, extract::State};
use spanlease_api_types::access::{IssuedToken, NewToken, Token};
use spanlease_broker::{Actor, Broker};
use spanlease_model::Page;
use uuid::Uuid;

use super::{Created, Done, Reply, created, done};
use crate::extract::{Body, Id, Idempotency, Options, PageOptions, TenantOption};

/// Create an API token
#[utoipa::path(post, path = "/v1/tokens", tag = "access", request_body = NewToken, responses((status = 201, description = "The token, with its secret", body = IssuedToken)))]
pub(super) async fn create_token(
    State(broker): State<Broker>,
    Extension(actor): Extension<Actor>,
    Idempotency(key): Idempotency,
    Body(request): Body<NewToken>,
) -> Created<IssuedToken> {
    created(broker.tokens().create(&actor, key, request).await?)
}

/// List API tokens
///
/// An admin sees the account's, and anybody else their own.
#[utoipa::path(get, path = "/v1/tokens", tag = "access", params(TenantOption, PageOptions), responses((status = 200, description = "A page", body = Page<Token>)))]
pub(super) async fn list_tokens(
    State(broker): State<Broker>,
    Extension(actor): Extension<Actor>,
    Options(TenantOption { tenant }): Options<TenantOption>,
    Options(page): Options<PageOptions>,
) -> Reply<Page<Token>> {
    Ok(Json(broker.tokens().list(&actor, tenant.as_ref(), page.paging()?).await?))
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
    done(broker.tokens().revoke(&actor, id).await?)
}
