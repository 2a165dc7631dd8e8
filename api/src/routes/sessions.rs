use axum::{
    Extension, Json,
    extract::State,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
};
use spanlease_api_types::access::{LinkCode, PasswordChange, Session, SignIn, SignInLink, SignInMethods};
use spanlease_broker::{Actor, AuditedRequest, Broker};
use spanlease_model::Secret;

use super::{Created, Done, Reply, created, done};
use crate::{
    browser::{SESSION, check_is_json},
    extract::{Body, Idempotency},
    problem::Result,
};

async fn signed_in(broker: &Broker, cookie: Secret) -> Result<Response> {
    let session = broker.auth().session_cookie(&cookie).await?.session;
    Ok(([SESSION.write(Some(&cookie), broker)], Json(session)).into_response())
}

/// Show how users can sign in (no token)
#[utoipa::path(get, path = "/v1/sign-in", tag = "sessions", security(()), responses((status = 200, description = "The methods", body = SignInMethods)))]
pub(super) async fn get_sign_in_methods(State(broker): State<Broker>) -> Reply<SignInMethods> {
    Ok(Json(SignInMethods { oidc: broker.oidc().is_enabled().await? }))
}

/// Sign in with a password (no token)
#[utoipa::path(post, path = "/v1/session", tag = "sessions", security(()), request_body = SignIn, responses((status = 200, description = "The session, with its cookie", body = Session)))]
pub(super) async fn sign_in(
    State(broker): State<Broker>,
    Extension(audited): Extension<AuditedRequest>,
    headers: HeaderMap,
    Body(request): Body<SignIn>,
) -> Result<Response> {
    check_is_json(&headers)?;
    signed_in(&broker, broker.sessions().sign_in(request, audited).await?).await
}

/// Sign in with a link (no token)
#[utoipa::path(post, path = "/v1/session/link", tag = "sessions", security(()), request_body = LinkCode, responses((status = 200, description = "The session, with its cookie", body = Session)))]
pub(super) async fn sign_in_by_link(
    State(broker): State<Broker>,
    Extension(audited): Extension<AuditedRequest>,
    headers: HeaderMap,
    Body(request): Body<LinkCode>,
) -> Result<Response> {
    check_is_json(&headers)?;
    signed_in(&broker, broker.sessions().sign_in_by_link(&request.code, audited).await?).await
}

/// Make a link that signs in to the portal
///
/// It works once, within 15 minutes.
#[utoipa::path(post, path = "/v1/sign-in-links", tag = "sessions", responses((status = 201, description = "The link", body = SignInLink)))]
pub(super) async fn create_sign_in_link(
    State(broker): State<Broker>,
    Extension(actor): Extension<Actor>,
    Idempotency(key): Idempotency,
) -> Created<SignInLink> {
    created(broker.sessions().create_link(&actor, key).await?)
}

/// Show whom the token or cookie stands for
#[utoipa::path(get, path = "/v1/session", tag = "sessions", responses((status = 200, description = "The caller", body = Session)))]
pub(super) async fn get_session(Extension(actor): Extension<Actor>) -> Json<Session> {
    Json(actor.session)
}

/// Sign out
///
/// An API token is left as it is.
#[utoipa::path(delete, path = "/v1/session", tag = "sessions", responses((status = 204, description = "The session has ended")))]
pub(super) async fn sign_out(State(broker): State<Broker>, Extension(actor): Extension<Actor>) -> Result<Response> {
    broker.sessions().sign_out(&actor).await?;
    Ok((StatusCode::NO_CONTENT, [SESSION.write(None, &broker)]).into_response())
}

/// Change one's own password
///
/// The user's other sessions end.
#[utoipa::path(put, path = "/v1/session/password", tag = "sessions", request_body = PasswordChange, responses((status = 204, description = "It is changed")))]
pub(super) async fn change_password(
    State(broker): State<Broker>,
    Extension(actor): Extension<Actor>,
    Body(request): Body<PasswordChange>,
) -> Done {
    done(broker.users().change_password(&actor, request).await?)
}
