//! The broker's errors: a refusal that the caller can act on, or a fault of the broker's own.

use spanlease_model::problem::{Code, Failure};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Failure),
    #[error("database: {0}")]
    Database(#[from] sqlx::Error),
    #[error("{0:#}")]
    Internal(#[from] anyhow::Error),
}

impl Error {
    pub(crate) fn new(code: Code, detail: impl Into<String>) -> Self {
        Failure::new(code, detail).into()
    }

    /// What the caller is told. The details of a fault go to the log alone.
    pub fn into_failure(self) -> Failure {
        let passing = match &self {
            Self::Refused(failure) => return failure.clone(),
            // Connection trouble, a conflict between transactions, lack of resources, or a server shutting down.
            Self::Database(sqlx::Error::Database(error)) => {
                error.code().is_some_and(|code| ["08", "40", "53", "57"].iter().any(|class| code.starts_with(class)))
            }
            Self::Database(error) => {
                matches!(error, sqlx::Error::Io(_) | sqlx::Error::PoolTimedOut | sqlx::Error::PoolClosed)
            }
            Self::Internal(_) => false,
        };
        tracing::error!("{self}");
        if passing {
            Failure::new(Code::Unavailable, "the broker cannot reach its database; try again")
        } else {
            Failure::new(Code::Internal, "the broker failed; its log has the cause")
        }
    }
}
