//! The one place where an error becomes HTTP.

use axum::{
    Json,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use spanlease_model::problem::{Code, Failure, Problem};

pub(crate) type Result<T> = std::result::Result<T, ApiError>;

pub(crate) struct ApiError(pub(crate) Failure);

impl ApiError {
    pub(crate) fn new(code: Code, detail: impl Into<String>) -> Self {
        Self(Failure::new(code, detail))
    }
}

impl From<spanlease_broker::Error> for ApiError {
    fn from(error: spanlease_broker::Error) -> Self {
        Self(error.into_failure())
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.0.code.status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let advice = match self.0.code {
            Code::Unauthenticated => Some([(header::WWW_AUTHENTICATE, "Bearer")]),
            Code::LimitReached | Code::Unavailable => Some([(header::RETRY_AFTER, "5")]),
            _ => None,
        };
        let problem = Problem {
            status: status.as_u16(),
            title: status.canonical_reason().unwrap_or_default().into(),
            failure: self.0,
        };
        (status, advice, [(header::CONTENT_TYPE, "application/problem+json")], Json(problem)).into_response()
    }
}
