//! What keeps a browser safe: its cookies, the check against forged requests, and the headers on every answer.

use axum::{
    extract::{Request, State},
    http::{HeaderMap, HeaderName, HeaderValue, header, request::Parts},
    middleware::Next,
    response::Response,
};
use cookie::{Cookie, SameSite, time::Duration};
use spanlease_broker::Broker;
use spanlease_model::{Secret, problem::Code};

use crate::problem::{ApiError, Result};

const STRICT: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'self'; frame-ancestors 'none'";
/// Swagger UI styles its elements in place, and draws with data URLs.
const FOR_DOCS: &str = "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; \
                        connect-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'";

pub(crate) struct CookieSpec {
    name: &'static str,
    same_site: SameSite,
}

pub(crate) const SESSION: CookieSpec = CookieSpec { name: "spanlease", same_site: SameSite::Strict };
/// It has to come along when the identity provider sends the browser back.
pub(crate) const OIDC_FLOW: CookieSpec = CookieSpec { name: "spanlease-oidc", same_site: SameSite::Lax };

fn is_secure(broker: &Broker) -> bool {
    broker.config().url().starts_with("https:")
}

impl CookieSpec {
    /// A browser shares cookies among a host's ports, so two brokers on one host need different names.
    fn name(&self, broker: &Broker) -> String {
        let port =
            broker.config().url().parse::<axum::http::Uri>().ok().and_then(|url| url.port_u16()).unwrap_or_default();
        format!("{}{}-{port}", if is_secure(broker) { "__Host-" } else { "" }, self.name)
    }

    pub(crate) fn read(&self, headers: &HeaderMap, broker: &Broker) -> Option<Secret> {
        let (name, lines) = (self.name(broker), headers.get_all(header::COOKIE));
        let mut cookies = lines.iter().filter_map(|line| line.to_str().ok()).flat_map(Cookie::split_parse).flatten();
        cookies.find(|cookie| cookie.name() == name).map(|cookie| Secret::new(cookie.value()))
    }

    /// Without a value, it is removed.
    pub(crate) fn write(&self, value: Option<&Secret>, broker: &Broker) -> (HeaderName, String) {
        let mut cookie = Cookie::build((self.name(broker), value.map_or("", Secret::expose)))
            .path("/")
            .http_only(true)
            .secure(is_secure(broker))
            .same_site(self.same_site)
            .build();
        cookie.set_max_age(value.is_none().then_some(Duration::ZERO));
        (header::SET_COOKIE, cookie.to_string())
    }
}

/// For a request that a cookie authorises. Another site can make a browser send the cookie, but cannot read the token.
/// A read needs none, but one that it has must be right: a tab then never shows what belongs to a later sign-in.
pub(crate) fn check_csrf(parts: &Parts, token: Option<&Secret>) -> Result<()> {
    let given = parts.headers.get("x-csrf-token").and_then(|value| value.to_str().ok());
    // Digests are compared, so that the time taken says nothing about the token.
    let right = given.zip(token).is_some_and(|(given, token)| Secret::new(given).digest() == token.digest());
    match right || (parts.method.is_safe() && given.is_none()) {
        true => Ok(()),
        false => Err(ApiError::new(Code::Forbidden, "send the session's `csrf_token` as X-CSRF-Token")),
    }
}

/// Another site's form or script cannot send this type without asking first, and so cannot sign a visitor in.
pub(crate) fn check_is_json(headers: &HeaderMap) -> Result<()> {
    let stated = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
    match stated.is_some_and(|stated| stated.trim().eq_ignore_ascii_case("application/json")) {
        true => Ok(()),
        false => Err(ApiError::new(Code::InvalidRequest, "a sign-in needs Content-Type: application/json")),
    }
}

pub(crate) async fn security_headers(State(broker): State<Broker>, request: Request, next: Next) -> Response {
    let policy = if request.uri().path().starts_with("/docs") { FOR_DOCS } else { STRICT };
    let mut response = next.run(request).await;
    let headers = response.headers_mut();
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    let always = [
        (header::CONTENT_SECURITY_POLICY, policy),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
    ];
    // With a self-signed certificate, this would take away the browser's way to accept it.
    let trusted = is_secure(&broker) && broker.config().pin.is_none();
    for (name, value) in
        always.into_iter().chain(trusted.then_some((header::STRICT_TRANSPORT_SECURITY, "max-age=31536000")))
    {
        headers.insert(name, HeaderValue::from_static(value));
    }
    response
}
