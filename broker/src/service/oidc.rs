//! Signing in through an OpenID Connect provider, by the code flow with PKCE.

use std::net::IpAddr;

use openidconnect::{CsrfToken, Nonce, PkceCodeChallenge, Scope, core::CoreAuthenticationFlow};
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
use spanlease_store::{
    self as store, Store,
    oidc::{FlowRow, ProviderRow},
    secrets::Column,
};
use url::Url;

use super::{audit::AuditedRequest, oidc_client::Provider, sessions, signing_keys::LOCKOUT, throttle};
use crate::{Account, Config, Error, Result, auth::KeyCache, secrets::SecretsKey};

const MAX_FIELD: usize = 2048;

fn etag(row: &ProviderRow) -> ETag {
    ETag::of(&(&row.issuer, &row.client_id, &row.sealed_client_secret, &row.ca_pem))
}

pub struct Oidc<'a> {
    pub(crate) store: &'a Store,
    pub(crate) secrets: &'a SecretsKey,
    pub(crate) keys: &'a KeyCache,
    pub(crate) config: &'a Config,
}

impl Oidc<'_> {
    fn redirect_uri(&self) -> String {
        format!("{}/v1/oidc/callback", self.config.url())
    }

    async fn provider(&self) -> Result<Provider> {
        let found = store::oidc::provider(&mut *self.store.connection().await?).await?;
        let row = found.ok_or_else(|| Error::new(Code::NotFound, "no OIDC provider has been set"))?;
        let open = |sealed| self.secrets.open_text(Column::OIDC_CLIENT_SECRET, "", sealed);
        Ok(Provider { client_secret: row.sealed_client_secret.as_deref().map(open).transpose()?, row })
    }

    pub async fn is_enabled(&self) -> Result<bool> {
        Ok(store::oidc::provider(&mut *self.store.connection().await?).await?.is_some())
    }

    pub async fn get(&self, account: Account) -> Result<(ETag, OidcProvider)> {
        account.require_operator()?;
        Ok(self.tagged(self.provider().await?.row))
    }

    fn tagged(&self, row: ProviderRow) -> (ETag, OidcProvider) {
        let (etag, ProviderRow { issuer, client_id, .. }) = (etag(&row), row);
        (etag, OidcProvider { issuer, client_id, redirect_uri: self.redirect_uri() })
    }

    pub async fn change(
        &self,
        account: Account,
        change: OidcProviderChange,
        condition: &Precondition,
    ) -> Result<(ETag, OidcProvider)> {
        account.require_operator()?;
        let Provider { row: old, client_secret: old_secret } = self.provider().await?;
        condition.check(Some(etag(&old)))?;
        let moves = change.issuer.as_ref().is_some_and(|issuer| *issuer != old.issuer);
        if moves && old_secret.is_some() && change.client_secret.is_none() {
            return Err(Failure::invalid("client_secret", "another issuer needs its client secret to be given").into());
        }
        // No lock is held while the provider is asked, so what is kept here must still be current at the write.
        let unchanged = Precondition { if_match: Some(etag(&old).to_string()), if_none_match: None };
        let request = NewOidcProvider {
            issuer: change.issuer.unwrap_or(old.issuer),
            client_id: change.client_id.unwrap_or(old.client_id),
            client_secret: change.client_secret.or(old_secret.map(Secret::new)).filter(|it| !it.expose().is_empty()),
            ca_pem: change.ca_pem.or(old.ca_pem).filter(|pem| !pem.is_empty()),
        };
        self.set(account, request, &unchanged).await
    }

    /// The provider must answer now, so that a mistake is found here and not at a sign-in.
    pub async fn set(
        &self,
        account: Account,
        request: NewOidcProvider,
        condition: &Precondition,
    ) -> Result<(ETag, OidcProvider)> {
        account.require_operator()?;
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
        let seal = |secret| self.secrets.seal(Column::OIDC_CLIENT_SECRET, "", secret);
        let sealed_client_secret = client_secret.as_deref().map(seal).transpose()?;
        let ca_pem = ca_pem.map(|pem| pem.replace('\0', ""));
        let provider = Provider { row: ProviderRow { issuer, client_id, sealed_client_secret, ca_pem }, client_secret };
        provider
            .discover(self.redirect_uri())
            .await
            .map_err(|error| Failure::invalid("issuer", inert(format!("the provider cannot be used: {error:#}"))))?;
        let mut transaction = self.store.begin().await?;
        store::planner::lock(&mut transaction).await?;
        condition.check(store::oidc::provider(&mut transaction).await?.as_ref().map(etag))?;
        store::oidc::set_provider(&mut transaction, &provider.row).await?;
        transaction.commit().await?;
        Ok(self.tagged(provider.row))
    }

    pub async fn remove(&self, account: Account) -> Result<()> {
        account.require_operator()?;
        let mut transaction = self.store.begin().await?;
        // A key that is retired meanwhile must not count on the provider.
        store::planner::lock(&mut transaction).await?;
        let before = store::signing_keys::operator_keeps_access(&mut transaction, 0).await?;
        store::oidc::delete_provider(&mut transaction).await?;
        if before && !store::signing_keys::operator_keeps_access(&mut transaction, 0).await? {
            return Err(Error::new(Code::InUse, format!("sign-in by OIDC cannot be turned off: {LOCKOUT}")));
        }
        Ok(transaction.commit().await?)
    }

    /// Returns where to send the browser, and the state that it must keep to show that it began this flow.
    pub async fn start_sign_in(&self, tenant: Option<&Name>, from: Option<IpAddr>) -> Result<(Url, Secret)> {
        let provider = self.provider().await?;
        throttle::count(self.store, self.secrets, None, from).await?;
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
        let sealed_verifier = self.secrets.seal(Column::OIDC_VERIFIER, state.secret(), verifier.secret())?;
        let flow = FlowRow { tenant: tenant.map(Name::to_string), nonce: nonce.secret().clone(), sealed_verifier };
        store::oidc::insert_flow(self.store, state.secret(), flow).await?;
        Ok((url, Secret::new(state.secret())))
    }

    /// Returns the session's cookie. The caller has checked that this browser began the flow.
    pub async fn finish_sign_in(&self, state: &Secret, code: String, audited: AuditedRequest) -> Result<Secret> {
        let flow = store::oidc::take_flow(self.store, &inert(state.expose())).await?;
        let flow = flow.ok_or_else(|| Error::new(Code::Unauthenticated, "this sign-in has expired; start again"))?;
        let verifier = self.secrets.open_text(Column::OIDC_VERIFIER, state.expose(), &flow.sealed_verifier)?;
        let identified = self.provider().await?.identify(self.redirect_uri(), code, (flow.nonce, verifier)).await;
        let (identity, email) = identified.map_err(|error| {
            // An error's causes may quote the provider's tokens.
            tracing::warn!("a sign-in by OIDC has failed: {}", inert(error.to_string()));
            Error::new(Code::Unauthenticated, "the identity provider did not confirm the sign-in")
        })?;
        let mut connection = self.store.connection().await?;
        let person = sessions::find_login(&mut connection, flow.tenant.as_deref(), &email.unwrap_or_default()).await?;
        // An address can pass to somebody else, who must not inherit the user. Another issuer starts afresh.
        let is_theirs = match &person {
            Some(person) => store::users::bind_oidc_identity(&mut connection, person.id, &identity).await?,
            None => false,
        };
        drop(connection);
        let refusal = (!is_theirs)
            .then(|| Error::new(Code::Forbidden, "this account has no user with your verified e-mail address"));
        let address = audited.address;
        let cookie = sessions::start(self.store, self.keys, (person, refusal), audited).await?;
        throttle::refund(self.store, throttle::Tries::from(address)).await.map(|()| cookie)
    }
}
