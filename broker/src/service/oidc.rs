//! Signing in through an OpenID Connect provider, by the code flow with PKCE.

use std::net::IpAddr;

use anyhow::Context;
use jsonwebtoken::dangerous::insecure_decode;
use openidconnect::{
    AsyncHttpClient, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointMaybeSet, EndpointNotSet,
    EndpointSet, HttpRequest, HttpResponse, IssuerUrl, Nonce, OAuth2TokenResponse, PkceCodeChallenge, PkceCodeVerifier,
    RedirectUrl, Scope, TokenResponse,
    core::{CoreAuthenticationFlow, CoreClient, CoreProviderMetadata, CoreUserInfoClaims},
};
use serde_json::Value;
use spanlease_api_types::{
    access::{NewOidcProvider, OidcProvider, OidcProviderChange},
    etag::{ETag, Precondition},
};
use spanlease_model::{
    Name, Secret,
    context::is_private_channel,
    inert,
    problem::{Code, Failure},
};
use url::Url;

use super::{
    Deed, sessions,
    signing_keys::{LOCKOUT, operator_gets_in},
};
use crate::{Broker, Error, Result, User, controllers::transport, secrets::Column, store};

const MAX_FIELD: usize = 2048;

type Client =
    CoreClient<EndpointSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointMaybeSet, EndpointMaybeSet>;

#[derive(sqlx::FromRow)]
struct Provider {
    issuer: String,
    client_id: String,
    #[sqlx(skip)]
    client_secret: Option<String>,
    sealed_client_secret: Option<Vec<u8>>,
    ca_pem: Option<String>,
}

#[derive(sqlx::FromRow)]
struct Flow {
    tenant: Option<String>,
    nonce: String,
    sealed_verifier: Vec<u8>,
}

struct Http(reqwest::Client);

#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
struct HttpError(anyhow::Error);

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
    fn etag(&self) -> ETag {
        ETag::of(&(&self.issuer, &self.client_id, &self.sealed_client_secret, &self.ca_pem))
    }

    /// Its keys are read anew for each sign-in, so that it can change them at any time.
    async fn discover(&self, redirect: String) -> anyhow::Result<(Client, Http)> {
        let http = Http(transport::client(&self.issuer, self.ca_pem.as_deref())?);
        let metadata = CoreProviderMetadata::discover_async(IssuerUrl::new(self.issuer.clone())?, &http).await?;
        let (id, secret) = (ClientId::new(self.client_id.clone()), self.client_secret.clone().map(ClientSecret::new));
        Ok((
            CoreClient::from_provider_metadata(metadata, id, secret).set_redirect_uri(RedirectUrl::new(redirect)?),
            http,
        ))
    }

    /// Spends the code. Returns the issuer with the subject, and the e-mail address if the provider has verified it.
    async fn identify(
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
        let identity = format!("{} {}", self.issuer, inert(claims.subject().as_str()));
        Ok((identity, email.filter(|(_, verified)| *verified).map(|(email, _)| email.into())))
    }
}

impl Broker {
    fn redirect_uri(&self) -> String {
        format!("{}/v1/oidc/callback", self.url())
    }

    async fn provider(&self) -> Result<Provider> {
        let found = sqlx::query_as("SELECT * FROM oidc_provider").fetch_optional(self.pool()).await?;
        let stored: Provider = found.ok_or_else(|| Error::new(Code::NotFound, "no OIDC provider has been set"))?;
        let open = |sealed| self.0.secrets.open_text(Column::OIDC_CLIENT_SECRET, "", sealed);
        Ok(Provider { client_secret: stored.sealed_client_secret.as_deref().map(open).transpose()?, ..stored })
    }

    pub async fn has_oidc(&self) -> Result<bool> {
        Ok(sqlx::query("SELECT FROM oidc_provider").fetch_optional(self.pool()).await?.is_some())
    }

    pub async fn oidc_provider(&self, user: User) -> Result<(ETag, OidcProvider)> {
        user.must_operate()?;
        Ok(self.tagged(self.provider().await?))
    }

    fn tagged(&self, provider: Provider) -> (ETag, OidcProvider) {
        let (etag, Provider { issuer, client_id, .. }) = (provider.etag(), provider);
        (etag, OidcProvider { issuer, client_id, redirect_uri: self.redirect_uri() })
    }

    pub async fn change_oidc_provider(
        &self,
        user: User,
        change: OidcProviderChange,
        condition: &Precondition,
    ) -> Result<(ETag, OidcProvider)> {
        user.must_operate()?;
        let old = self.provider().await?;
        condition.check(Some(old.etag()))?;
        let moves = change.issuer.as_ref().is_some_and(|issuer| *issuer != old.issuer);
        if moves && old.client_secret.is_some() && change.client_secret.is_none() {
            return Err(Failure::invalid("client_secret", "another issuer needs its client secret to be given").into());
        }
        // No lock is held while the provider is asked, so what is kept here must still be current at the write.
        let unchanged = Precondition { if_match: Some(old.etag().to_string()), if_none_match: None };
        let request = NewOidcProvider {
            issuer: change.issuer.unwrap_or(old.issuer),
            client_id: change.client_id.unwrap_or(old.client_id),
            client_secret: change
                .client_secret
                .or(old.client_secret.map(Secret::new))
                .filter(|it| !it.expose().is_empty()),
            ca_pem: change.ca_pem.or(old.ca_pem).filter(|pem| !pem.is_empty()),
        };
        self.set_oidc_provider(user, request, &unchanged).await
    }

    /// The provider must answer now, so that a mistake is found here and not at a sign-in.
    pub async fn set_oidc_provider(
        &self,
        user: User,
        request: NewOidcProvider,
        condition: &Precondition,
    ) -> Result<(ETag, OidcProvider)> {
        user.must_operate()?;
        let NewOidcProvider { issuer, client_id, client_secret, ca_pem } = request;
        let client_secret = client_secret.map(|secret| secret.expose().to_owned());
        let fields =
            [("issuer", Some(&issuer)), ("client_id", Some(&client_id)), ("client_secret", client_secret.as_ref())];
        let unfit = |text: &String| !(1..=MAX_FIELD).contains(&text.len()) || text.contains(char::is_control);
        if let Some((field, _)) = fields.iter().find(|(_, text)| text.is_some_and(unfit)) {
            return Err(Failure::invalid(*field, format!("the {field} is 1 to {MAX_FIELD} bytes on one line")).into());
        }
        if !Url::parse(&issuer).is_ok_and(|url| is_private_channel(&url)) {
            return Err(Failure::invalid("issuer", "the issuer is an https URL, or http on loopback").into());
        }
        let seal = |secret| self.0.secrets.seal(Column::OIDC_CLIENT_SECRET, "", secret);
        let sealed_client_secret = client_secret.as_deref().map(seal).transpose()?;
        let provider = Provider {
            issuer,
            client_id,
            client_secret,
            sealed_client_secret,
            ca_pem: ca_pem.map(|pem| pem.replace('\0', "")),
        };
        provider
            .discover(self.redirect_uri())
            .await
            .map_err(|error| Failure::invalid("issuer", inert(format!("the provider cannot be used: {error:#}"))))?;
        let mut transaction = self.pool().begin().await?;
        store::lock(&mut transaction).await?;
        let stored: Option<Provider> =
            sqlx::query_as("SELECT * FROM oidc_provider").fetch_optional(&mut *transaction).await?;
        condition.check(stored.as_ref().map(Provider::etag))?;
        let query = sqlx::query(
            "INSERT INTO oidc_provider (issuer, client_id, sealed_client_secret, ca_pem) VALUES ($1, $2, $3, $4)
             ON CONFLICT (only_row) DO UPDATE SET issuer = $1, client_id = $2, sealed_client_secret = $3, ca_pem = $4",
        );
        let query = query.bind(&provider.issuer).bind(&provider.client_id).bind(&provider.sealed_client_secret);
        query.bind(&provider.ca_pem).execute(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(self.tagged(provider))
    }

    pub async fn remove_oidc_provider(&self, user: User) -> Result<()> {
        user.must_operate()?;
        let mut transaction = self.pool().begin().await?;
        // A key that is retired meanwhile must not count on the provider.
        store::lock(&mut transaction).await?;
        let before = operator_gets_in(&mut transaction, 0).await?;
        sqlx::query("DELETE FROM oidc_provider").execute(&mut *transaction).await?;
        if before && !operator_gets_in(&mut transaction, 0).await? {
            return Err(Error::new(Code::InUse, format!("sign-in by OIDC cannot be turned off: {LOCKOUT}")));
        }
        Ok(transaction.commit().await?)
    }

    /// Returns where to send the browser, and the state that it must keep to show that it began this flow.
    pub async fn start_oidc(&self, tenant: Option<&Name>, from: Option<IpAddr>) -> Result<(Url, Secret)> {
        let provider = self.provider().await?;
        self.count_try(None, from).await?;
        let (client, _) = provider.discover(self.redirect_uri()).await.map_err(|error| {
            tracing::warn!("the OIDC provider cannot be used: {}", inert(format!("{error:#}")));
            Error::new(Code::Unavailable, "the identity provider does not answer")
        })?;
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let (url, state, nonce) = client
            .authorize_url(CoreAuthenticationFlow::AuthorizationCode, CsrfToken::new_random, Nonce::new_random)
            .add_scope(Scope::new("email".into()))
            .set_pkce_challenge(challenge)
            .url();
        let query =
            sqlx::query("INSERT INTO oidc_flows (state, tenant, nonce, sealed_verifier) VALUES ($1, $2, $3, $4)");
        let query = query.bind(state.secret()).bind(tenant.map(Name::as_str)).bind(nonce.secret());
        let verifier = self.0.secrets.seal(Column::OIDC_VERIFIER, state.secret(), verifier.secret())?;
        query.bind(verifier).execute(self.pool()).await?;
        Ok((url, Secret::new(state.secret())))
    }

    /// Returns the session's cookie. The caller has checked that this browser began the flow.
    pub async fn finish_oidc(&self, state: &Secret, code: String, deed: Deed) -> Result<Secret> {
        let query = sqlx::query_as(
            "DELETE FROM oidc_flows WHERE state = $1 AND began_at > now() - interval '10 minutes' RETURNING *",
        );
        let flow: Option<Flow> = query.bind(inert(state.expose())).fetch_optional(self.pool()).await?;
        let flow = flow.ok_or_else(|| Error::new(Code::Unauthenticated, "this sign-in has expired; start again"))?;
        let verifier = self.0.secrets.open_text(Column::OIDC_VERIFIER, state.expose(), &flow.sealed_verifier)?;
        let identified = self.provider().await?.identify(self.redirect_uri(), code, (flow.nonce, verifier)).await;
        let (identity, email) = identified.map_err(|error| {
            // An error's causes may quote the provider's tokens.
            tracing::warn!("a sign-in by OIDC has failed: {}", inert(error.to_string()));
            Error::new(Code::Unauthenticated, "the identity provider did not confirm the sign-in")
        })?;
        let mut connection = self.pool().acquire().await?;
        let person = sessions::person(&mut connection, flow.tenant.as_deref(), &email.unwrap_or_default()).await?;
        // An address can pass to somebody else, who must not inherit the user. Another issuer starts afresh.
        let query = sqlx::query(
            "UPDATE users SET oidc_identity = $2 WHERE id = $1
             AND coalesce(oidc_identity = $2 OR split_part(oidc_identity, ' ', 1) <> split_part($2, ' ', 1), true)",
        );
        let query = query.bind(person.as_ref().map(|person| person.id)).bind(identity);
        let is_theirs = query.execute(&mut *connection).await?.rows_affected() == 1;
        drop(connection);
        let refusal = (!is_theirs)
            .then(|| Error::new(Code::Forbidden, "this account has no user with your verified e-mail address"));
        let address = deed.address;
        let cookie = self.admit((person, refusal), deed).await?;
        self.forgive(sessions::Tries::from(address)).await.map(|()| cookie)
    }
}
