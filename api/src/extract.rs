//! Reads the parts of a request, refusing bad ones with a problem that names the cause.

use std::time::Duration;

use axum::{
    body::Bytes,
    extract::{self, FromRequest, FromRequestParts, Request},
    http::{StatusCode, header, request::Parts},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use spanlease_broker::{Account, Actor, Broker, Caller, IdempotencyKey, Paging, check_shape, with_integers};
use spanlease_model::{
    Name,
    problem::{Code, Failure},
};
use utoipa::IntoParams;

use crate::problem::{ApiError, Result};

pub(crate) const MAX_BODY: usize = 2 << 20;
const BODY_WITHIN: Duration = Duration::from_secs(30);
/// A parser's message may quote its input.
const MAX_DETAIL: usize = 500;

pub(crate) fn bearer_token(parts: &Parts) -> Option<&str> {
    let (scheme, token) = parts.headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// Whoever the bearer token stands for.
pub(crate) struct Bearer(pub(crate) Caller);

impl FromRequestParts<Broker> for Bearer {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, broker: &Broker) -> Result<Self> {
        let token = bearer_token(parts).ok_or_else(|| {
            ApiError::new(
                Code::Unauthenticated,
                "send `Authorization: Bearer TOKEN`, with the token from a context file",
            )
        })?;
        Ok(Self(broker.auth().bearer_token(token).await?))
    }
}

/// The account of the actor that has been authorised.
pub(crate) struct Authorized(pub(crate) Account);

impl FromRequestParts<Broker> for Authorized {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &Broker) -> Result<Self> {
        let actor = parts.extensions.get::<Actor>();
        actor.map(|actor| Self(actor.account)).ok_or_else(|| ApiError::new(Code::Unauthenticated, "this needs a token"))
    }
}

pub(crate) struct Idempotency(pub(crate) IdempotencyKey);

impl FromRequestParts<Broker> for Idempotency {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, broker: &Broker) -> Result<Self> {
        Ok(Self(broker.idempotency_key(parts.headers.get("idempotency-key").map(|value| value.as_bytes()))?))
    }
}

/// A path parameter. One that cannot be an id or a name finds nothing.
pub(crate) struct Id<T>(pub(crate) T);

impl<T: DeserializeOwned + Send> FromRequestParts<Broker> for Id<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, broker: &Broker) -> Result<Self> {
        let path = extract::Path::from_request_parts(parts, broker).await;
        path.map(|path| Self(path.0))
            .map_err(|_| ApiError::new(Code::NotFound, "nothing has that id or name, which is not of the right form"))
    }
}

pub(crate) struct Options<T>(pub(crate) T);

impl<T: DeserializeOwned> FromRequestParts<Broker> for Options<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &Broker) -> Result<Self> {
        let query = extract::Query::try_from_uri(&parts.uri);
        query
            .map(|query| Self(query.0))
            .map_err(|error| ApiError::new(Code::InvalidRequest, shortened(&error.body_text())))
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct PageOptions {
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
    #[param(minimum = 1, maximum = 500, default = 100)]
    limit: Option<u32>,
}

impl PageOptions {
    pub(crate) fn paging(&self) -> Result<Paging> {
        Ok(Paging::new(self.cursor.as_deref(), self.limit)?)
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct TenantOption {
    /// Lets an operator ask about a tenant.
    #[param(value_type = Option<String>)]
    pub(crate) tenant: Option<Name>,
}

pub(crate) struct RawBody(pub(crate) Bytes);

impl FromRequest<Broker> for RawBody {
    type Rejection = ApiError;

    async fn from_request(request: Request, broker: &Broker) -> Result<Self> {
        match tokio::time::timeout(BODY_WITHIN, Bytes::from_request(request, broker)).await {
            Ok(Ok(bytes)) => Ok(Self(bytes)),
            Ok(Err(error)) if error.status() == StatusCode::PAYLOAD_TOO_LARGE => {
                Err(ApiError::new(Code::TooLarge, format!("a body has at most {MAX_BODY} bytes")))
            }
            _ => Err(ApiError::new(Code::InvalidRequest, "the body did not arrive whole")),
        }
    }
}

/// Without the byte-order mark that some editors write.
pub(crate) fn without_bom(body: &[u8]) -> &[u8] {
    body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)
}

/// What is wrong with a value, without the parser's own words for types. Its field says where it is.
fn in_plain_words(error: &serde_json::Error) -> String {
    let text = error.to_string();
    if !error.is_data() {
        return text;
    }
    let text = text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause);
    let meant = match text.rsplit_once(", expected ").map_or(text, |(_, expected)| expected) {
        "u8" => "a whole number from 0 to 255",
        "u16" => "a whole number from 0 to 65535",
        "u32" | "u64" => "a whole number, such as 15",
        "invalid socket address syntax" => {
            return "write an IP address and a port, such as 127.0.0.1:80 or [::1]:80".into();
        }
        decimal if decimal.contains("Decimal") => "a number with a point, such as \"1.5\"",
        _ => return text.into(),
    };
    format!("{}, expected {meant}", text.rsplit_once(", expected ").map_or("invalid value", |(found, _)| found))
}

/// The value, and the first field that its type does not know.
async fn parse<T: DeserializeOwned + Serialize>(request: Request, broker: &Broker) -> Result<(T, Option<String>)> {
    let RawBody(bytes) = RawBody::from_request(request, broker).await?;
    let bytes = with_integers(without_bom(&bytes));
    let (mut reader, mut unknown) = (serde_json::Deserializer::from_slice(&bytes), None);
    let mut note = |path: serde_ignored::Path| {
        unknown.get_or_insert_with(|| shortened(&path.to_string().replace(".?", "")));
    };
    let value = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(&mut reader, &mut note));
    let value = value.map_err(|error| {
        let field = Some(shortened(&error.path().to_string())).filter(|path| !matches!(path.as_str(), "." | "?"));
        let misspelt = unknown.iter().map(|field| format!(" (and unknown field `{field}`)"));
        let detail = shortened(&in_plain_words(error.inner())) + &String::from_iter(misspelt);
        ApiError(Failure { field, ..Failure::new(Code::InvalidRequest, detail) })
    })?;
    reader.end().map_err(|error| ApiError::new(Code::InvalidRequest, error.to_string()))?;
    if unknown.is_none() {
        check_shape(&bytes, &value).map_err(ApiError)?;
    }
    Ok((value, unknown))
}

/// A JSON body, whatever its stated type. A cookie counts only beside a header that no other site can send.
///
/// An unknown field is refused here and not by its type, since a stored value may be from a later release.
pub(crate) struct Body<T>(pub(crate) T);

impl<T: DeserializeOwned + Serialize> FromRequest<Broker> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, broker: &Broker) -> Result<Self> {
        let (value, unknown) = parse(request, broker).await?;
        let Some(field) = unknown else { return Ok(Self(value)) };
        let failure = Failure::new(Code::InvalidRequest, format!("unknown field `{field}`"));
        Err(ApiError(failure.about(field)))
    }
}

/// A JSON body from a program that may be of a later release, and so may have added fields.
pub(crate) struct LenientBody<T>(pub(crate) T);

impl<T: DeserializeOwned + Serialize> FromRequest<Broker> for LenientBody<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, broker: &Broker) -> Result<Self> {
        Ok(Self(parse(request, broker).await?.0))
    }
}

fn shortened(text: &str) -> String {
    text.chars().take(MAX_DETAIL).collect()
}
