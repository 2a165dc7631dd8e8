//! Errors as the API reports them (RFC 9457).

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::refusal::Refusal;

/// What went wrong, for programs. A code keeps its meaning; new ones may appear.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    InvalidRequest,
    Unauthenticated,
    Forbidden,
    NotFound,
    MethodNotAllowed,
    AlreadyExists,
    /// The change would remove something that is in use.
    InUse,
    /// An `Idempotency-Key` came again with a different request.
    IdempotencyMismatch,
    /// An `If-Match` or `If-None-Match` does not hold, and nothing was changed.
    PreconditionFailed,
    TooLarge,
    /// A documented count has been reached. Try again once other work has ended.
    LimitReached,
    EndpointOffline,
    /// A change does not fit, and the task keeps its old terms.
    NoCapacity,
    /// The task's state does not allow this.
    WrongState,
    /// The agents cannot exchange packets.
    Unreachable,
    NoSpace,
    StorageError,
    Unavailable,
    #[serde(other)]
    Internal,
}

impl Code {
    pub fn status(self) -> u16 {
        match self {
            Self::InvalidRequest => 400,
            Self::Unauthenticated => 401,
            Self::Forbidden => 403,
            Self::NotFound => 404,
            Self::MethodNotAllowed => 405,
            Self::AlreadyExists | Self::InUse | Self::EndpointOffline | Self::NoCapacity | Self::WrongState => 409,
            Self::PreconditionFailed => 412,
            Self::TooLarge => 413,
            Self::IdempotencyMismatch => 422,
            Self::LimitReached => 429,
            Self::Unavailable => 503,
            Self::Unreachable | Self::NoSpace | Self::StorageError | Self::Internal => 500,
        }
    }
}

/// Why a request or a task failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, thiserror::Error)]
#[error("{detail}")]
pub struct Failure {
    pub code: Code,
    /// The cause, for people.
    pub detail: String,
    /// The request field at fault, such as `source.path`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    /// With `no_capacity`, what stands in the way and what would fit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<Box<Refusal>>,
}

impl Failure {
    pub fn new(code: Code, detail: impl Into<String>) -> Self {
        Self { code, detail: detail.into(), field: None, refusal: None }
    }

    pub fn invalid(field: impl Into<String>, detail: impl ToString) -> Self {
        Self::new(Code::InvalidRequest, detail.to_string()).about(field)
    }

    /// Names the field of the request that is its cause.
    pub fn about(self, field: impl Into<String>) -> Self {
        Self { field: Some(field.into()), ..self }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let failure = Self::new(Code::NoCapacity, &refusal.detail);
        Self { refusal: Some(Box::new(refusal)), ..failure }
    }
}

/// The body of every error response.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    pub status: u16,
    pub title: String,
    #[serde(flatten)]
    pub failure: Failure,
}
