//! What storage errors mean to a user.

use std::io;

use spanlease_model::problem::{Code, Failure};

/// Explains a storage error about `what`.
pub fn failure(what: impl std::fmt::Display, error: &io::Error) -> Failure {
    let code = match error.kind() {
        io::ErrorKind::NotFound => Code::NotFound,
        io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => Code::Forbidden,
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Code::NoSpace,
        io::ErrorKind::NotADirectory | io::ErrorKind::Unsupported => Code::InvalidRequest,
        io::ErrorKind::AlreadyExists => Code::AlreadyExists,
        _ => Code::StorageError,
    };
    Failure::new(code, format!("{what}: {error}"))
}

/// What is not there is `None`.
pub(crate) fn if_exists<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
