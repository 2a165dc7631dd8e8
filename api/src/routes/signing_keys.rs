use axum::{Json, extract::State};
use serde::Deserialize;
use spanlease_api_types::access::SigningKey;
use spanlease_broker::Broker;
use spanlease_model::Page;
use utoipa::IntoParams;

use super::{Created, Done, Reply, created, done};
use crate::extract::{Authorized, Id, Idempotency, Options};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Force {
    /// Also if tokens, agents or sessions depend on it. They are shut out.
    #[serde(default)]
    force: bool,
}

/// List the signing keys (operators)
#[utoipa::path(get, path = "/v1/signing-keys", tag = "access", responses((status = 200, description = "All of them, oldest first", body = Page<SigningKey>)))]
pub(super) async fn list_signing_keys(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
) -> Reply<Page<SigningKey>> {
    Ok(Json(Page { items: broker.signing_keys().list(account).await?, next_cursor: None }))
}

/// Rotate the signing key (operators)
///
/// The new key signs from now on. Tokens, agents and tasks go on working.
#[utoipa::path(post, path = "/v1/signing-keys", tag = "access", responses((status = 201, description = "The new key", body = SigningKey)))]
pub(super) async fn rotate_signing_key(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Idempotency(key): Idempotency,
) -> Created<SigningKey> {
    created(broker.signing_keys().rotate(account, key).await?)
}

/// Retire the oldest signing key (operators)
///
/// What it has signed is no longer honoured; the list of keys says whose that is. It is refused, even with `force`, if
/// no operator's admin could get in afterwards.
#[utoipa::path(delete, path = "/v1/signing-keys/{id}", tag = "access", params(("id" = u32, Path), Force), responses((status = 204, description = "It is gone")))]
pub(super) async fn retire_signing_key(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Id(id): Id<u32>,
    Options(options): Options<Force>,
) -> Done {
    done(broker.signing_keys().retire(account, id, options.force).await?)
}
