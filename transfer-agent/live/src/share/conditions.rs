//! The `If-` headers of a request.

use std::time::SystemTime;

use axum::http::{HeaderMap, StatusCode};
use headers::{ETag, HeaderMapExt, IfMatch, IfModifiedSince, IfNoneMatch, IfUnmodifiedSince};

/// What the request's conditions make of this version, if not a normal answer.
pub(super) fn precondition(headers: &HeaderMap, tag: &ETag, modified: SystemTime) -> Option<StatusCode> {
    let holds = match headers.typed_get::<IfMatch>() {
        Some(condition) => condition.precondition_passes(tag),
        None => headers.typed_get::<IfUnmodifiedSince>().is_none_or(|it| it.precondition_passes(modified)),
    };
    let differs = match headers.typed_get::<IfNoneMatch>() {
        Some(condition) => condition.precondition_passes(tag),
        None => headers.typed_get::<IfModifiedSince>().is_none_or(|it| it.is_modified(modified)),
    };
    (!holds).then_some(StatusCode::PRECONDITION_FAILED).or((!differs).then_some(StatusCode::NOT_MODIFIED))
}
