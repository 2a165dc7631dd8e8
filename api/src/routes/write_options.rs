//! What a request that changes something can ask for: a condition, or only a dry run.

use axum::{
    extract::FromRequestParts,
    http::{header, request::Parts},
};
use serde::Deserialize;
use spanlease_api_types::etag::Precondition;
use spanlease_broker::Broker;
use utoipa::{
    IntoParams,
    openapi::{
        ObjectBuilder, Type,
        path::{Parameter, ParameterBuilder, ParameterIn},
    },
};

use crate::problem::{ApiError, Result};

/// The conditions on which a write is to be made.
pub(super) struct Conditional(pub(super) Precondition);

impl FromRequestParts<Broker> for Conditional {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &Broker) -> Result<Self> {
        let list = |name| {
            let lines =
                parts.headers.get_all(name).iter().map(|line| String::from_utf8_lossy(line.as_bytes()).into_owned());
            lines.reduce(|all, line| format!("{all},{line}"))
        };
        Ok(Self(Precondition { if_match: list(header::IF_MATCH), if_none_match: list(header::IF_NONE_MATCH) }))
    }
}

impl IntoParams for Conditional {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        let header = |(name, description)| {
            let text = ObjectBuilder::new().schema_type(Type::String);
            let header = ParameterBuilder::new().name(name).parameter_in(ParameterIn::Header);
            header.description(Some(description)).schema(Some(text)).build()
        };
        let headers = [
            ("If-Match", "The `ETag` of a GET of this route. If its settings have changed since, the answer is 412."),
            ("If-None-Match", "With `*`, the answer is 412 if it exists already."),
        ];
        headers.map(header).into()
    }
}

/// A misspelt option must not make the change for real.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct DryRun {
    /// Say what it would do, and change nothing.
    #[serde(default)]
    pub(super) dry_run: bool,
}

/// A misspelt option must not remove it for real.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct Removing {
    /// Say what it would do, and change nothing.
    #[serde(default)]
    pub(super) dry_run: bool,
    /// Cancel its tasks that have not ended. Without this, they are answered with `in_use`.
    #[serde(default)]
    pub(super) force: bool,
}
