use axum::{
    Extension,
    extract::State,
    http::HeaderMap,
    response::{AppendHeaders, IntoResponse, Redirect, Response},
};
use serde::Deserialize;
use spanlease_api_types::access::{NewOidcProvider, OidcProvider, OidcProviderChange};
use spanlease_broker::{AuditedRequest, Broker};
use spanlease_model::{Name, Secret, problem::Code};
use utoipa::IntoParams;

use super::{Done, Tagged, done, with_etag, write_options::Conditional};
use crate::{
    browser::{OIDC_FLOW, SESSION},
    extract::{Authorized, Body, Options},
    problem::{ApiError, Result},
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Start {
    /// Left out by an operator.
    #[param(value_type = Option<String>)]
    tenant: Option<Name>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Callback {
    code: Option<String>,
    state: Option<String>,
}

/// The browser has left the portal, so an error takes it back there. Only the code goes along: a link could set any text.
fn or_back(outcome: Result<Response>, broker: &Broker) -> Response {
    outcome.unwrap_or_else(|ApiError(failure)| {
        let code = serde_json::json!(failure.code);
        Redirect::to(&format!("{}/portal/#/sign-in?error={}", broker.config().url(), code.as_str().unwrap_or_default()))
            .into_response()
    })
}

/// Begin to sign in by OIDC (no token)
#[utoipa::path(get, path = "/v1/oidc/start", tag = "sessions", security(()), params(Start), responses((status = 303, description = "To the provider, or with an error to the portal's sign-in")))]
pub(super) async fn start_oidc(
    State(broker): State<Broker>,
    Extension(audited): Extension<AuditedRequest>,
    start: Result<Options<Start>>,
) -> Response {
    let outcome = async {
        let (url, state) = broker.oidc().start_sign_in(start?.0.tenant.as_ref(), audited.address).await?;
        Ok(([OIDC_FLOW.write(Some(&state), &broker)], Redirect::to(url.as_str())).into_response())
    };
    or_back(outcome.await, &broker)
}

/// Come back from the OIDC provider (no token)
#[utoipa::path(get, path = "/v1/oidc/callback", tag = "sessions", security(()), params(Callback), responses((status = 303, description = "To the portal")))]
pub(super) async fn finish_oidc(
    State(broker): State<Broker>,
    Extension(audited): Extension<AuditedRequest>,
    headers: HeaderMap,
    callback: Result<Options<Callback>>,
) -> Response {
    let outcome = async {
        let Options(Callback { code, state }) = callback?;
        // Otherwise somebody could send a visitor here, and so sign the visitor in as themselves.
        let own = OIDC_FLOW.read(&headers, &broker).filter(|own| state.map(Secret::new).as_ref() == Some(own));
        let (state, code) = own.zip(code).ok_or_else(|| ApiError::new(Code::Unauthenticated, "start again"))?;
        let cookie = broker.oidc().finish_sign_in(&state, code, audited).await?;
        let cookies = AppendHeaders([SESSION.write(Some(&cookie), &broker), OIDC_FLOW.write(None, &broker)]);
        Ok((cookies, Redirect::to(&format!("{}/portal/", broker.config().url()))).into_response())
    };
    or_back(outcome.await, &broker)
}

/// Show the OIDC provider (operators)
#[utoipa::path(get, path = "/v1/oidc", tag = "access", responses((status = 200, description = "The provider", body = OidcProvider, headers(("ETag" = String, description = "For `If-Match`")))))]
pub(super) async fn get_oidc_provider(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
) -> Tagged<OidcProvider> {
    with_etag(broker.oidc().get(account).await?)
}

/// Change some of the OIDC provider's settings (operators)
///
/// It must answer discovery now.
#[utoipa::path(patch, path = "/v1/oidc", tag = "access", params(Conditional), request_body = OidcProviderChange, responses((status = 200, description = "The provider", body = OidcProvider, headers(("ETag" = String, description = "For `If-Match`")))))]
pub(super) async fn change_oidc_provider(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Conditional(condition): Conditional,
    Body(change): Body<OidcProviderChange>,
) -> Tagged<OidcProvider> {
    with_etag(broker.oidc().change(account, change, &condition).await?)
}

/// Set the OIDC provider (operators)
///
/// It must answer discovery now.
#[utoipa::path(put, path = "/v1/oidc", tag = "access", params(Conditional), request_body = NewOidcProvider, responses((status = 200, description = "The provider", body = OidcProvider, headers(("ETag" = String, description = "For `If-Match`")))))]
pub(super) async fn set_oidc_provider(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Conditional(condition): Conditional,
    Body(request): Body<NewOidcProvider>,
) -> Tagged<OidcProvider> {
    with_etag(broker.oidc().set(account, request, &condition).await?)
}

/// Turn sign-in by OIDC off (operators)
#[utoipa::path(delete, path = "/v1/oidc", tag = "access", responses((status = 204, description = "It is gone")))]
pub(super) async fn remove_oidc_provider(State(broker): State<Broker>, Authorized(account): Authorized) -> Done {
    done(broker.oidc().remove(account).await?)
}
