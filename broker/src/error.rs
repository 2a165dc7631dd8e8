//! The broker's errors: a refusal that the caller can act on, or a fault of the broker's own.

use spanlease_control::Unbooked;
use spanlease_model::problem::{Code, Failure};
use uuid::Uuid;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Failure),
    /// The request needs circuits that have not been confirmed.
    #[error("a carrier has yet to confirm the circuit that this needs, so nothing is promised; try again in a minute")]
    AwaitsCarriers(Unbooked),
    #[error("database: {0}")]
    Database(#[from] spanlease_store::Error),
    #[error("{0:#}")]
    Internal(#[from] anyhow::Error),
}

impl Error {
    pub(crate) fn new(code: Code, detail: impl Into<String>) -> Self {
        Failure::new(code, detail).into()
    }

    /// What the caller is told. The details of a fault go to the log alone.
    pub fn into_failure(self) -> Failure {
        let transient = match &self {
            Self::Refused(failure) => return failure.clone(),
            Self::AwaitsCarriers(_) => return Failure::new(Code::Unavailable, self.to_string()),
            Self::Database(error) => spanlease_store::is_transient(error),
            Self::Internal(_) => false,
        };
        tracing::error!("{self}");
        if transient {
            Failure::new(Code::Unavailable, "the broker cannot reach its database; try again")
        } else {
            Failure::new(Code::Internal, "the broker failed; its log has the cause")
        }
    }
}

pub(crate) fn missing(kind: impl std::fmt::Display, id: Uuid) -> Error {
    Error::new(Code::NotFound, format!("there is no {kind} {id}"))
}
