//! The portal's files, which are compiled in. Its pages call the API like any other client.

use axum::{
    Router,
    extract::Path,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Redirect, Response},
    routing::get,
};
use spanlease_broker::Broker;
use spanlease_model::problem::Code;

use crate::problem::{ApiError, Result};

#[derive(rust_embed::Embed)]
#[folder = "../portal/app"]
struct Files;

fn file(path: &str, headers: &HeaderMap) -> Result<Response> {
    let file = Files::get(path).ok_or_else(|| ApiError::new(Code::NotFound, "the portal has no such file"))?;
    let hash = hex::encode(&file.metadata.sha256_hash()[..12]);
    let tag = format!("\"{hash}\"");
    let unchanged = headers.get(header::IF_NONE_MATCH).is_some_and(|known| known == tag.as_str());
    let kind = file.metadata.mimetype();
    let kind = if kind.starts_with("text/") { format!("{kind}; charset=utf-8") } else { kind.into() };
    let about = [(header::CONTENT_TYPE, kind), (header::ETAG, tag), (header::CACHE_CONTROL, "no-cache".into())];
    Ok(if unchanged { (StatusCode::NOT_MODIFIED, about).into_response() } else { (about, file.data).into_response() })
}

pub(crate) fn routes() -> Router<Broker> {
    // Relative, since a proxy may serve the broker under a path.
    let to_portal = get(async || Redirect::temporary("portal/"));
    Router::new()
        .route("/", to_portal.clone())
        .route("/portal", to_portal)
        .route("/portal/", get(async |headers: HeaderMap| file("index.html", &headers)))
        .route("/portal/{*path}", get(async |Path(path): Path<String>, headers: HeaderMap| file(&path, &headers)))
}
