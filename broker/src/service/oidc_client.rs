//! Talks to an OpenID Connect provider: discovery, and the exchange of a code for an identity.

use anyhow::Context;
use jsonwebtoken::dangerous::insecure_decode;
use openidconnect::{
    AsyncHttpClient, AuthorizationCode, ClientId, ClientSecret, EndpointMaybeSet, EndpointNotSet, EndpointSet,
    HttpRequest, HttpResponse, IssuerUrl, Nonce, OAuth2TokenResponse, PkceCodeVerifier, RedirectUrl, TokenResponse,
    core::{CoreClient, CoreProviderMetadata, CoreUserInfoClaims},
};
use serde_json::Value;
use spanlease_model::{context::is_private_channel, inert};
use spanlease_store::oidc::ProviderRow;

use crate::controllers::transport;

type Client =
    CoreClient<EndpointSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointMaybeSet, EndpointMaybeSet>;

/// A provider as it is stored, with its secret opened.
pub(super) struct Provider {
    pub(super) row: ProviderRow,
    pub(super) client_secret: Option<String>,
}

pub(super) struct Http(reqwest::Client);

#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub(super) struct HttpError(anyhow::Error);

impl Http {
    async fn exchange(&self, request: HttpRequest) -> anyhow::Result<HttpResponse> {
        let request = reqwest::Request::try_from(request)?;
        anyhow::ensure!(is_private_channel(request.url()), "it names an endpoint that is not https");
        let response = self.0.execute(request).await.map_err(reqwest::Error::without_url)?;
        let mut answer = HttpResponse::default();
        (*answer.status_mut(), *answer.headers_mut()) = (response.status(), response.headers().clone());
        *answer.body_mut() = transport::body(response).await?;
        Ok(answer)
    }
}

impl<'c> AsyncHttpClient<'c> for Http {
    type Error = HttpError;
    type Future = std::pin::Pin<Box<dyn Future<Output = std::result::Result<HttpResponse, HttpError>> + Send + 'c>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        Box::pin(async { self.exchange(request).await.map_err(HttpError) })
    }
}

/// Microsoft Entra ID sends no `email_verified`, and lets a directory's admin give anybody any address. Its claim
/// `xms_edov` says that the owner of the address's domain has been verified. The token must have been verified already.
fn domain_owner_verified(id_token: &str) -> Option<bool> {
    let claim = insecure_decode::<Value>(id_token).ok()?.claims.get_mut("xms_edov")?.take();
    Some(claim == true || claim == "true" || claim == "1")
}

impl Provider {
    /// Its keys are read anew for each sign-in, so that it can change them at any time.
    pub(super) async fn discover(&self, redirect: String) -> anyhow::Result<(Client, Http)> {
        let http = Http(transport::client(&self.row.issuer, self.row.ca_pem.as_deref())?);
        let metadata = CoreProviderMetadata::discover_async(IssuerUrl::new(self.row.issuer.clone())?, &http).await?;
        let (id, secret) =
            (ClientId::new(self.row.client_id.clone()), self.client_secret.clone().map(ClientSecret::new));
        Ok((
            CoreClient::from_provider_metadata(metadata, id, secret).set_redirect_uri(RedirectUrl::new(redirect)?),
            http,
        ))
    }

    /// Spends the code. Returns the issuer with the subject, and the e-mail address if the provider has verified it.
    pub(super) async fn identify(
        &self,
        redirect: String,
        code: String,
        (nonce, verifier): (String, String),
    ) -> anyhow::Result<(String, Option<String>)> {
        let (client, http) = self.discover(redirect).await?;
        let request = client.exchange_code(AuthorizationCode::new(code))?;
        let tokens = request.set_pkce_verifier(PkceCodeVerifier::new(verifier)).request_async(&http).await?;
        let id_token = tokens.id_token().context("its answer has no ID token")?;
        let claims = id_token.claims(&client.id_token_verifier(), &Nonce::new(nonce))?;
        let verified = claims.email_verified().or_else(|| domain_owner_verified(&id_token.to_string()));
        let mut email = claims.email().cloned().zip(verified);
        if email.is_none() {
            let request = client.user_info(tokens.access_token().clone(), Some(claims.subject().clone()))?;
            let more: CoreUserInfoClaims = request.request_async(&http).await?;
            email = more.email().cloned().zip(more.email_verified());
        }
        if email.is_none() {
            tracing::warn!(
                "the OIDC provider sent no `email` with `email_verified`; in Microsoft Entra ID, add the optional \
                 claims `email` and `xms_edov` to the ID token"
            );
        }
        let identity = format!("{} {}", self.row.issuer, inert(claims.subject().as_str()));
        Ok((identity, email.filter(|(_, verified)| *verified).map(|(email, _)| email.into())))
    }
}
