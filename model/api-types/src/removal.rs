//! Removing files at an endpoint.

use serde::{Deserialize, Serialize};
use spanlease_model::{EndpointRef, RootedPath};
use utoipa::ToSchema;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewRemoval {
    pub endpoint: EndpointRef,
    /// A file, a link, or a directory with all that is in it. It cannot be the root.
    pub path: RootedPath,
    /// If more than this would be deleted, nothing is. The default is 1,000.
    pub max_delete: Option<u64>,
    /// Count it, and delete nothing.
    #[serde(default)]
    pub dry_run: bool,
}
