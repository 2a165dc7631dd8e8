//! Where a tenant's data may go: into other tenants' inboxes, and no further than it allows itself.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::{Name, RootedPath, Time};

/// What a guest may do in an inbox, beside listing it. Each allows all that the one before it does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Permission {
    /// Add files. What is there stays as it is.
    #[default]
    Add,
    /// Also replace files, whoever wrote them.
    Replace,
    /// Also delete, as a mirror does.
    Delete,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewInbox {
    /// One of the caller's own.
    pub endpoint: Name,
    pub path: RootedPath,
    /// The tenant that may list, write and delete under the path.
    pub guest: Name,
}

/// A directory at one tenant's endpoint that another may copy into, as `HOST/ENDPOINT:PATH`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Inbox {
    pub id: Uuid,
    pub host: Name,
    pub endpoint: Name,
    pub site: Name,
    /// Null for an operator.
    pub path: Option<RootedPath>,
    pub guest: Name,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Time,
}

/// A tenant's limit on its transfers' destinations and its reservations' endpoints.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Destinations {
    /// Null for any site.
    pub sites: Option<Vec<Name>>,
    /// The other tenants whose inboxes may be used. Null for any.
    pub tenants: Option<Vec<Name>>,
}
